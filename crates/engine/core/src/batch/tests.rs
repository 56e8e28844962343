use std::collections::BTreeMap;

use super::*;

type Plain = Vec<(Vec<u8>, BTreeMap<String, String>)>;

fn plain(batch: &Batch) -> Plain {
    let event = |event: Event<'_>| {
        let headers: BTreeMap<_, _> = event.headers().map(|(k, v)| (k.to_owned(), v.into_owned())).collect();
        assert_eq!(headers.len(), event.headers().count(), "a header is listed twice");
        (event.body().to_vec(), headers)
    };
    batch.iter().map(event).collect()
}

fn lines() -> Batch {
    let mut builder = BatchBuilder::over(b"one\ntwo\nsecret\nfour and a good deal more text\n".to_vec());
    for range in [0..3, 4..7, 8..14, 15..45] {
        builder.push_range(range.clone(), 100 + range.start as u64);
    }
    builder.common_header("a", "common");
    builder.origin(Origin { id_prefix: "h:f".into(), offset_header: Some("b".into()), id_header: None });
    builder.finish()
}

#[test]
fn derived_headers_and_ids_follow_the_offset() {
    let batch = lines().slice(1..3);
    let event = batch.get(0).unwrap();
    assert_eq!((event.id().as_str(), event.header("b").as_deref()), ("h:f:104", Some("104")));
    assert_eq!(batch.as_lines(), Some(&b"two\nsecret\n"[..]));
    assert!(batch.shares_header("a") && !batch.shares_header("b"));
}

#[test]
fn a_filtered_event_is_not_stored() {
    let batch = lines().filter(|event| event.body() != b"secret");
    assert_eq!(batch.as_lines(), None);
    assert_eq!(batch.encode(&mut Vec::new()).unwrap(), "one\ntwo\nfour and a good deal more text\n");
}

#[test]
fn the_partition_survives_every_edit_and_is_not_stored() {
    let batch = lines().in_partition(Some(7)).slice(1..4).filter(|event| event.body() != b"secret");
    let batch =
        batch.rewrite(|_, edit| edit.set_header("c", "own")).with_header("c", "common").numbered("n", 0);
    assert_eq!(batch.partition(), Some(7));

    let mut index = Vec::new();
    let bodies = batch.encode(&mut index).unwrap();
    assert_eq!(Batch::decode(&index, bodies).unwrap().partition(), None);
}

#[test]
fn random_edits_match_a_plain_model() {
    for seed in 0..300 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut batch = lines();
        let mut model = plain(&batch);
        for step in 0..8 {
            let (name, value) = (["a", "b", "c"][rng.usize(..3)], format!("v{step}"));
            let chosen = rng.usize(..4);
            let on_chosen = |batch: &Batch, change: &dyn Fn(&mut Edit)| {
                let mut indexes = 0..;
                batch.rewrite(|_, edit| {
                    if indexes.next() == Some(chosen) {
                        change(edit)
                    }
                })
            };
            match rng.u8(..8) {
                0 => {
                    batch = batch.with_header(name, &value);
                    model.iter_mut().for_each(|event| drop(event.1.insert(name.into(), value.clone())));
                }
                1 => {
                    batch = batch.with_default_header(name, &value);
                    model
                        .iter_mut()
                        .for_each(|event| _ = event.1.entry(name.into()).or_insert(value.clone()));
                }
                2 => {
                    batch = batch.without_headers(|header| header == name);
                    model.iter_mut().for_each(|event| drop(event.1.remove(name)));
                }
                3 => {
                    batch = on_chosen(&batch, &|edit| edit.set_header(name, &value));
                    model.get_mut(chosen).map(|event| event.1.insert(name.into(), value.clone()));
                }
                4 => {
                    batch = on_chosen(&batch, &|edit| edit.remove_header(name));
                    model.get_mut(chosen).map(|event| event.1.remove(name));
                }
                5 => {
                    batch = on_chosen(&batch, &|edit| edit.set_body(value.as_bytes()));
                    model.iter_mut().skip(chosen).take(1).for_each(|event| event.0 = value.clone().into());
                }
                6 => {
                    batch = on_chosen(&batch, &Edit::discard);
                    (chosen < model.len()).then(|| model.remove(chosen));
                }
                _ => {
                    let mut index = Vec::new();
                    let bodies = batch.slice(chosen / 3..9).encode(&mut index).unwrap();
                    batch = Batch::decode(&index, bodies).unwrap();
                    model.drain(..model.len().min(chosen / 3));
                }
            }
            assert_eq!(plain(&batch), model, "seed {seed}, step {step}");
        }
    }
}

#[test]
fn a_cut_or_altered_index_never_points_outside_the_bodies() {
    let mut index = Vec::new();
    let bodies = lines().rewrite(|_, edit| edit.set_header("c", "d")).encode(&mut index).unwrap();
    for at in 0..index.len() {
        assert!(Batch::decode(&index[..at], bodies.clone()).is_err());
        let mut altered = index.clone();
        altered[at] ^= 0xc1;
        if let Ok(batch) = Batch::decode(&altered, bodies.clone()) {
            assert!(batch.iter().map(|event| event.body().len()).sum::<usize>() <= bodies.len());
        }
    }
}
