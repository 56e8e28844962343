mod structured;
mod text;
mod upgrade;
mod writers;

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;

use tailrace_core::channel::{SourceRecord, SourceUpdate, StreamUpdate};
use tailrace_core::settings::Settings;
use tailrace_core::testing::{SimHost, source_context};
use tailrace_core::{Batch, Count, Tally};
use tailrace_formats::avro::{put_bytes, put_long};

use super::*;

/// A source, and a model of the runtime and channel behind it.
struct Rig {
    dir: tempfile::TempDir,
    keys: Vec<(&'static str, &'static str)>,
    host: Arc<SimHost>,
    tally: Tally,
    writers_of: fn(&File) -> Writers,
    source: Option<Spooldir>,
    /// What the channel held before the first put.
    stored: SourceRecord,
    /// Every put that the channel holds. The first `safe` of them are synced.
    puts: Vec<Put>,
    safe: usize,
}

impl Rig {
    /// For files that are whole when they arrive.
    fn new(keys: &[(&'static str, &'static str)]) -> Self {
        Self::with_writers(|_| Writers::No, &[keys, &[("lastLineTimeout", "0")]].concat())
    }

    fn with_writers(writers_of: fn(&File) -> Writers, keys: &[(&'static str, &'static str)]) -> Self {
        Self {
            dir: tempfile::tempdir().unwrap(),
            keys: [keys, &[("settleTime", "0")]].concat(),
            host: SimHost::new(1),
            tally: Tally::default(),
            writers_of,
            source: None,
            stored: SourceRecord::default(),
            puts: Vec::new(),
            safe: 0,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    /// Moves a whole file in, as a good producer does.
    fn drop_in(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(".new"), bytes).unwrap();
        fs::rename(self.path(".new"), self.path(name)).unwrap();
    }

    /// Opens a file as `>>` does.
    fn writer(&self, name: &str) -> File {
        File::options().create(true).append(true).open(self.path(name)).unwrap()
    }

    fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        self.writer(name).write_all(bytes.as_ref()).unwrap();
    }

    fn names(&self) -> Vec<String> {
        let names = self
            .dir
            .path()
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().file_name().into_string().unwrap());
        let mut names: Vec<_> = names.filter(|name| name != ".flumespool").collect();
        names.sort();
        names
    }

    fn record(&self) -> SourceRecord {
        let mut record = self.stored.clone();
        for put in &self.puts {
            if let Some(Progress { stream, end, .. }) = &put.progress {
                let start = record.streams.get(stream).expect("an announced stream").cursor.position;
                assert!(put.batch.iter().all(|event| (start..end.position).contains(&event.offset())));
            }
            let ends = put.progress.iter().map(|progress| (progress.stream.clone(), progress.end.clone()));
            let cursors =
                put.cursors.iter().cloned().chain(ends).map(|(name, at)| (name, StreamUpdate::Cursor(at)));
            let retired = put.retired.iter().map(|name| (name.clone(), StreamUpdate::Retire));
            record.apply(&SourceUpdate {
                streams: cursors.chain(retired).collect(),
                ..SourceUpdate::default()
            });
        }
        record
    }

    /// Polls once, and says whether that gave a put.
    fn step(&mut self) -> bool {
        if self.source.is_none() {
            let keys = [&self.keys[..], &[("spoolDir", self.dir.path().to_str().unwrap())]].concat();
            let mut settings = Settings::of(keys);
            let config = Arc::new(Config::read(&mut settings));
            assert!(
                settings.problems.is_empty()
                    && settings.entries.keys().all(|key| settings.used.contains(key))
            );
            let mut context = source_context(self.host.clone());
            for (name, stream) in self.record().streams {
                context.marks.insert(name.clone(), [stream.mark].into());
                context.resume.insert(name, stream.cursor);
            }
            context.has_history = !self.puts.is_empty() || !context.resume.is_empty();
            context.tally = self.tally.clone();
            self.source =
                Some(Spooldir { writers_of: self.writers_of, ..Spooldir::open(config, context).unwrap() });
        }
        let Poll::Put(put) = self.source.as_mut().unwrap().poll(Duration::ZERO).unwrap() else {
            return false;
        };
        self.puts.push(put);
        true
    }

    fn sync(&mut self) {
        let receipt = self.puts[self.safe..].iter().filter_map(|put| put.receipt).next_back();
        self.safe = self.puts.len();
        if let (Some(source), Some(receipt)) = (&mut self.source, receipt) {
            source.on_safe(receipt);
        }
    }

    /// Loses all but `kept` of the puts that were not synced.
    fn crash(&mut self, kept: usize) {
        self.source = None;
        self.puts.truncate(self.safe + kept);
        self.sync();
    }

    /// Runs for a simulated minute, and returns every body so far.
    fn run(&mut self) -> Vec<String> {
        self.run_for(Duration::from_secs(60))
    }

    fn run_for(&mut self, time: Duration) -> Vec<String> {
        for _ in 0..20 {
            while self.step() {}
            self.sync();
            self.host.advance(time / 20);
        }
        self.record();
        self.bodies().iter().map(|body| String::from_utf8_lossy(body).into()).collect()
    }

    /// The events that the channel has taken. Like a real one, it ignores those below a mark.
    fn bodies(&self) -> Vec<Vec<u8>> {
        let mut bodies = Vec::new();
        for put in &self.puts {
            let stream = put.progress.as_ref().and_then(|progress| self.stored.streams.get(&progress.stream));
            let taken =
                put.batch.iter().filter(|event| stream.is_none_or(|stream| event.offset() >= stream.mark));
            bodies.extend(taken.map(crate::tests::body_or_flaw));
        }
        bodies
    }

    fn batches(&self) -> impl Iterator<Item = &Batch> {
        self.puts.iter().map(|put| &put.batch).filter(|batch| !batch.is_empty())
    }
}

fn events_of(bytes: impl AsRef<[u8]>, keys: &[(&'static str, &'static str)]) -> Vec<String> {
    let mut rig = Rig::new(keys);
    rig.drop_in("a", bytes);
    rig.run()
}

fn gzip(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// An Avro container of longs, one to a block.
fn container(file: &str, longs: &[i64]) -> Vec<u8> {
    let mut out = b"Obj\x01\x04".to_vec();
    ["avro.schema", "\"long\"", "file", file].iter().for_each(|text| put_bytes(&mut out, text.as_bytes()));
    out.extend([0; 17]);
    for &long in longs {
        let mut datum = Vec::new();
        put_long(&mut datum, long);
        put_long(&mut out, 1);
        put_bytes(&mut out, &datum);
        out.extend([0; 16]);
    }
    out
}

#[test]
fn blobs_and_avro_data_are_events() {
    let class = "org.apache.flume.sink.solr.morphline.BlobDeserializer$Builder";
    assert_eq!(
        events_of("a\nb\nc", &[("deserializer", class), ("deserializer.maxBlobLength", "4")]),
        ["a\nb\n", "c"]
    );
    let mut rig = Rig::new(&[("deserializer", "avro"), ("basenameHeader", "true")]);
    rig.drop_in("a", container("", &[1, 2]));
    assert_eq!(rig.run(), ["\x02", "\x04"]);
    let headers: Vec<_> = rig.batches().next().unwrap().get(0).unwrap().headers().collect();
    assert_eq!(headers, [("flume.avro.schema.hash", "b71df49344e154d0".into()), ("basename", "a".into())]);
}

#[test]
fn files_are_chosen_and_ordered() {
    for (order, expected) in [("oldest", ["z", "sub/b", "a"]), ("youngest", ["a", "sub/b", "z"])] {
        let mut rig = Rig::new(&[
            ("consumeOrder", order),
            ("recursiveDirectorySearch", "true"),
            ("includePattern", "[a-z.]+"),
            ("ignorePattern", "tmp|.*[.]part"),
        ]);
        for (age, name) in (1..).zip(["z", "sub/b", "a", ".hidden", ".git/c", "tmp/d", "e.part", "9"]) {
            rig.drop_in(name, name);
            let time = std::time::UNIX_EPOCH + Duration::from_secs(age);
            fs::File::open(rig.path(name)).unwrap().set_modified(time).unwrap();
        }
        assert_eq!(rig.run(), expected);
    }
}

#[test]
fn a_file_is_finished_only_once_safe_and_holds_up_no_other() {
    let mut rig = Rig::new(&[]);
    rig.drop_in("a", "1");
    rig.drop_in("b", "2");
    while rig.step() {}
    assert_eq!((rig.batches().count(), rig.names()), (2, vec!["a".to_owned(), "b".to_owned()]));
    assert_eq!(rig.run(), ["1", "2"]);
    assert_eq!(rig.names(), ["a.COMPLETED", "b.COMPLETED"]);
    assert_eq!(rig.record().streams, BTreeMap::new());
}

#[test]
fn a_bad_file_waits_while_others_go_on_and_continues_once_mended() {
    let mut rig = Rig::new(&[("decodeErrorPolicy", "FAIL")]);
    let zipped = gzip("z1\nz2\n");
    rig.drop_in("a", b"a1\na\xff2\na3\n");
    rig.drop_in("b", "b1\n");
    rig.drop_in("c", &zipped[..5]);
    assert_eq!(rig.run(), ["a1", "b1"]);
    assert_eq!(
        (rig.names().join(" "), rig.tally.get(Count::figure("files_set_aside"))),
        ("a b.COMPLETED c".to_owned(), 2)
    );
    rig.crash(0);
    rig.drop_in("a", "a1\na2\na3\n");
    assert_eq!(rig.run()[2..], ["a2", "a3"]);
    rig.append("c", &zipped[5..]);
    assert_eq!(rig.run()[4..], ["z1", "z2"]);
}

#[test]
fn a_file_that_is_set_aside_is_blamed_only_for_its_content() {
    let mut rig = Rig::new(&[]);
    rig.step();
    let source = rig.source.as_mut().unwrap();
    let denied = io::Error::from(rustix::io::Errno::ACCESS);
    for (cause, kind) in
        [(denied, ErrorKind::PermissionDenied), (io::Error::other("torn"), ErrorKind::BadInput)]
    {
        source.fail("a".as_ref(), Stamp::default(), &cause).unwrap();
        assert_eq!(source.known.files[Path::new("a")].problem.as_ref().unwrap().kind, kind);
    }
}

#[test]
fn a_file_that_grows_or_is_renamed_continues_where_it_was() {
    let mut rig = Rig::new(&[]);
    rig.drop_in("a.part", "1\n2");
    rig.step();
    rig.append("a.part", "2\n");
    while rig.step() {}
    assert_eq!((rig.batches().count(), rig.tally.get(Count::figure("files_set_aside"))), (0, 1));
    while rig.batches().count() == 0 {
        rig.host.advance(REST);
        rig.step();
    }
    rig.append("a.part", "3\n");
    fs::rename(rig.path("a.part"), rig.path("a")).unwrap();
    assert_eq!(rig.run(), ["1", "22", "3"]);
    assert_eq!(rig.names(), ["a.COMPLETED"]);
}

#[test]
fn removing_a_half_read_file_is_counted() {
    let mut rig = Rig::new(&[("decodeErrorPolicy", "FAIL")]);
    rig.drop_in("a", b"1\n\xff");
    rig.run();
    fs::remove_file(rig.path("a")).unwrap();
    rig.run();
    assert_eq!((rig.tally.get(Count::loss("files")), rig.record().streams.len()), (1, 0));
}

#[test]
fn a_finished_file_that_is_renamed_back_is_sent_again() {
    for writers_of in [|_: &File| Writers::No, |_: &File| Writers::Unknown] {
        let mut rig = Rig::with_writers(writers_of, &[]);
        rig.drop_in("a", "1\n");
        while rig.step() {}
        rig.sync();
        rig.source.take().unwrap().close();
        fs::rename(rig.path("a.COMPLETED"), rig.path("a")).unwrap();
        assert_eq!(rig.run(), ["1", "1"]);
        fs::rename(rig.path("a.COMPLETED"), rig.path("a")).unwrap();
        assert_eq!(rig.run(), ["1", "1", "1"]);
    }
}

#[test]
fn marked_files_stay_and_only_new_content_is_read() {
    let mut rig = Rig::new(&[("trackingPolicy", "tracker_dir")]);
    rig.drop_in("by-flume", "0\n");
    rig.drop_in(".flumespool/by-flume.COMPLETED", "");
    for (content, all) in [("1\n", "1"), ("1\n", "1"), ("1\n2\n", "12"), ("3\n", "123")] {
        rig.drop_in("a", content);
        assert_eq!(rig.run().concat(), all);
    }
    assert_eq!(rig.names(), ["a", "by-flume"]);
}

#[test]
fn flumes_offset_is_honoured_once() {
    let mut rig = Rig::new(&[("inputCharset", "GBK")]);
    rig.drop_in("a", b"1\n\xc8\xd5\n3\n");
    let tracker = container(rig.path("a").to_str().unwrap(), &[2, 5, 7]);
    rig.drop_in(".flumespool/.flumespool-main.meta", &tracker[..tracker.len() - 3]);
    rig.step();
    rig.crash(1);
    assert_eq!(rig.run(), ["3"]);
    rig.drop_in("a", "4\n5\n6\n");
    (rig.source, rig.puts, rig.safe) = (None, Vec::new(), 0);
    assert_eq!(rig.run(), ["4", "5", "6"]);
}

#[test]
fn an_avro_file_continues_at_flumes_block() {
    let mut rig = Rig::new(&[("deserializer", "AVRO")]);
    rig.drop_in("a", container("", &[1, 2, 3]));
    let sync_marker = container("", &[1]).len() as i64 - 16;
    rig.drop_in(".flumespool/.flumespool-main.meta", container("spool/a", &[sync_marker]));
    assert_eq!(rig.run(), ["\x04", "\x06"]);
}

#[test]
fn every_line_arrives_once_through_crashes_and_reused_names() {
    for seed in 0..24 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut rig = Rig::new(&[("deletePolicy", ["never", "immediate"][seed as usize % 2])]);
        let (mut written, mut files) = (Vec::new(), 0);
        for _ in 0..200 {
            let name = ["a", "b", "c"][rng.usize(..3)];
            match rng.u8(..10) {
                0..3 if !rig.path(name).exists() => {
                    // Some files span puts, and others have the very content of an earlier one.
                    let lines: Vec<_> = match rng.u8(..20) {
                        0 => (0..700).map(|line| format!("{files} {line:2000}")).collect(),
                        _ => (0..rng.u8(1..3)).map(|line| line.to_string()).collect(),
                    };
                    let text = (lines.join("\n") + "\n").into_bytes();
                    rig.drop_in(name, if rng.u8(..4) == 0 { gzip(text) } else { text });
                    written.extend(lines);
                    files += 1;
                }
                3 => rig.crash(rng.usize(..4)),
                4 | 5 => rig.sync(),
                6 => rig.host.advance(Duration::from_secs(1)),
                _ => drop(rig.step()),
            }
        }
        let mut read = rig.run();
        read.sort();
        written.sort();
        assert!(read == written, "seed {seed}: read {} of {}", read.len(), written.len());
        assert_eq!(rig.names().len(), if seed % 2 == 0 { files } else { 0 }, "seed {seed}");
        assert_eq!((rig.record().streams.len(), rig.tally.get(Count::loss("files"))), (0, 0), "seed {seed}");
    }
}
