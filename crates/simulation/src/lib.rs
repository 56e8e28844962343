//! A seeded model test of the channel and the commit protocol.
//!
//! One thread steps the real source drivers, channels, sink drivers and `hdfs` sink in a random order
//! on a simulated disk, through I/O errors, a full disk, kills and power cuts. Then the faults stop,
//! the agent drains, and the output must equal the input. The seed also picks the topology.
//!
//! `cargo test -p tailrace-simulation` runs a few hundred seeds. `SEEDS=5000..6000` picks others.

mod remote;
mod sources;
mod topology;
mod world;

pub use world::{Run, run};

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::ops::Range;

    use super::run;

    fn seeds() -> Range<u64> {
        let Ok(range) = std::env::var("SEEDS") else { return 0..300 };
        let (start, end) = range.split_once("..").expect("SEEDS looks like 0..300");
        start.parse().unwrap()..end.parse().unwrap()
    }

    #[test]
    fn nothing_is_lost_or_repeated() {
        let mut trace = String::new();
        for seed in seeds() {
            let run = run(seed, None);
            if let Err(why) = run.verdict {
                let path = std::env::temp_dir().join(format!("tailrace-seed-{seed}.txt"));
                std::fs::write(&path, run.trace.join("\n")).unwrap();
                panic!("seed {seed}: {why}; the trace is in {}", path.display());
            }
            trace.extend(run.trace.into_iter().filter(|_| seed < seeds().start + 100));
        }
        for event in ["power cut", "kill", "Error", "Halt", "Aborted", "refused", "disk full"] {
            assert!(trace.contains(event), "no seed came to \"{event}\"");
        }
    }

    #[test]
    fn a_seed_gives_the_same_trace_twice() {
        for seed in 0..10 {
            assert!(run(seed, None).trace == run(seed, None).trace, "seed {seed}");
        }
        assert!(run(0, None).trace != run(1, None).trace);
    }

    #[test]
    fn it_fails_when_any_one_sync_is_removed() {
        let sites: BTreeSet<_> = (0..60).flat_map(|seed| run(seed, None).sync_sites).collect();
        assert!(sites.len() >= 8, "{sites:?}");
        let mut needless = Vec::new();
        for site in &sites {
            match (0..1000).find_map(|seed| Some((seed, run(seed, Some(site)).verdict.err()?))) {
                Some((seed, why)) => {
                    assert_eq!(run(seed, None).verdict, Ok(()), "seed {seed} fails with every sync in place");
                    println!("without the sync at {site}, seed {seed}: {why:.150}");
                }
                None => needless.push(site),
            }
        }
        assert!(needless.is_empty(), "no seed misses the syncs at {needless:?}");
    }
}
