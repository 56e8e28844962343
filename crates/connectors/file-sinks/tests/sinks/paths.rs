//! Where events go, and which can go nowhere.

use tailrace_core::settings::{Settings, Severity};
use tailrace_core::testing::configure;
use tailrace_core::{Batch, Result};
use tailrace_file_sinks::HDFS;

use crate::driver::{Driver, assert_files, simulated, with_header};

#[test]
fn time_is_rounded_in_the_given_zone_and_a_bad_one_is_rejected() -> Result<()> {
    let (mut sink, disk) = simulated(&[
        ("hdfs.path", "file:/out//%Y%m%d/%H%M/"),
        ("hdfs.timeZone", "GMT+8"),
        ("hdfs.round", "true"),
        ("hdfs.roundUnit", "minute"),
        ("hdfs.roundValue", "10"),
    ]);
    sink.write(&with_header("timestamp", &[("0", "a"), ("soon", "b"), ("599999", "c"), ("600000", "d")]))?;
    sink.write(&Batch::of(["e", "f"]))?;
    sink.checkpoint(true)?;
    let expected =
        [("/out/19700101/0800/FlumeData.T001", "a\nc\n"), ("/out/19700101/0810/FlumeData.T002", "d\n")];
    assert_files(&disk, &expected);
    let rejected = &sink.recorder.rejected;
    assert_eq!(rejected.iter().map(|(body, _)| &body[..]).collect::<Vec<_>>(), [b"b", b"e", b"f"]);
    assert!(rejected.iter().all(|(_, reason)| reason.contains("timestamp")));
    Ok(())
}

#[test]
fn a_header_cannot_leave_the_root_or_block_the_sink() -> Result<()> {
    let (mut sink, disk) = simulated(&[("hdfs.path", "/out/.%{to}"), ("hdfs.filePrefix", "%{to}")]);
    let (long, deep) = ("x".repeat(230), "x/".repeat(300));
    let bad = [".", "/../../etc", "a/../..", "a\0b", "a\nb", &long, &deep];
    let events: Vec<_> = bad.iter().map(|to| (*to, "bad")).chain([("/etc", "good")]).collect();
    sink.write(&with_header("to", &events))?;
    sink.checkpoint(true)?;
    assert_files(&disk, &[("/out/etc/etc.T001", "good\n")]);
    assert_eq!(sink.recorder.rejected.len(), bad.len());
    Ok(())
}

#[test]
fn a_file_in_a_folders_place_rejects_events_only_if_a_header_names_it() -> Result<()> {
    let dir = tempfile::tempdir().unwrap();
    let (root, path) = (dir.path().join("out"), format!("file:{}/out/to-%{{to}}", dir.path().display()));
    let mut sink =
        Driver::new(configure(&HDFS, &[("hdfs.path", &path), ("hdfs.fileType", "DataStream")])?, 1);
    let events = with_header("to", &[("file", "a"), ("file/below", "b"), ("dir/new", "c"), ("new", "d")]);
    std::fs::write(&root, "").unwrap();
    assert!(sink.write(&events).and_then(|()| sink.checkpoint(true)).is_err());
    assert!(sink.recorder.rejected.is_empty());

    std::fs::remove_file(&root).unwrap();
    std::fs::create_dir_all(root.join("to-dir")).unwrap();
    std::fs::write(root.join("to-file"), "").unwrap();
    sink.write(&events)?;
    sink.checkpoint(true)?;
    assert_eq!(sink.recorder.rejected.iter().map(|(body, _)| &body[..]).collect::<Vec<_>>(), [b"a", b"b"]);
    assert_eq!(["to-dir/new", "to-new"].map(|dir| root.join(dir).read_dir().unwrap().count()), [1, 1]);
    Ok(())
}

#[test]
fn describes_an_events_path_without_a_cluster() -> Result<()> {
    let keys = [("hdfs.path", "hdfs://127.0.0.1:1/logs/%{to}/%Y"), ("hdfs.useLocalTimeStamp", "true")];
    let plan = configure(&HDFS, &[&keys[..], &[("hdfs.codeC", "gzip"), ("hdfs.timeZone", "UTC")]].concat())?;
    let (host, batch) =
        (tailrace_core::testing::SimHost::new(0), with_header("to", &[("web", ""), ("a:b", "")]));
    let described: Vec<_> =
        batch.iter().map(|event| plan.describe.as_ref().unwrap()(event, &*host)).collect();
    assert_eq!(described[0].as_deref(), Ok("hdfs://127.0.0.1:1/logs/web/2026/FlumeData.<counter>.gz"));
    assert!(described[1].as_ref().unwrap_err().contains("colon"));
    assert_eq!(plan.destination.address, "hdfs://127.0.0.1:1");
    Ok(())
}

#[test]
fn reports_settings_that_cannot_work_or_will_surprise() {
    use Severity::{Error, Warning};
    for (key, value, severity, words) in [
        ("hdfs.path", "wasb://KEY:SECRET@bucket/logs", Error, "not to wasb"),
        ("hdfs.path", "s3a://KEY:SECRET@bucket/logs", Error, "s3"),
        ("hdfs.path", "hdfs:///logs", Error, "HADOOP_CONF_DIR"),
        ("hdfs.path", "hdfs://127.0.0.1/logs/%H:%M", Error, "colon"),
        ("hdfs.path", "%{dir}/logs", Error, "starts with a header"),
        ("hdfs.path", "/logs/%Y/../x", Error, ".."),
        ("hdfs.path", "/logs/%[home]", Error, "%[home]"),
        ("hdfs.path", "/logs/%q", Warning, "%q"),
        ("hdfs.kerberosPrincipal", "flume@EXAMPLE.COM", Error, "without hdfs.kerberosKeytab"),
        ("hdfs.proxyUser", "hive", Warning, "local disk"),
        ("hdfs.timeZone", "UTC+8", Warning, "using GMT"),
        ("hdfs.roundValue", "10", Warning, "without hdfs.round"),
        ("hdfs.rollInterval", "60", Warning, "rollCount is left at 10"),
        ("hdfs.rollCount", "0", Warning, "rollSize is left at 1024"),
    ] {
        let mut settings = Settings::of([("hdfs.path", "/logs"), (key, value)]);
        (HDFS.configure)(&mut settings);
        let problems = settings.problems;
        let is_reported =
            problems.iter().any(|found| found.severity == severity && found.message.contains(words));
        assert!(is_reported && !format!("{problems:?}").contains("SECRET"), "{key} = {value}: {problems:?}");
    }
}

#[test]
fn open_files_that_hive_would_read_get_a_warning() {
    for (key, value, is_visible) in [
        ("hdfs.path", "hdfs://127.0.0.1:1/logs", true),
        ("hdfs.inUseSuffix", "._open", true),
        ("hdfs.emptyInUseSuffix", "true", true),
        ("hdfs.inUsePrefix", "open_", true),
        ("hdfs.inUsePrefix", "tmp/", true),
        ("hdfs.inUsePrefix", "_", false),
        ("hdfs.inUsePrefix", ".", false),
        ("hdfs.inUsePrefix", "_tmp/", false),
        ("hdfs.inUsePrefix", "tmp/.", false),
        ("hdfs.path", "s3a://bucket/logs", false),
    ] {
        let mut settings = Settings::of([("hdfs.path", "/logs"), (key, value)]);
        (HDFS.configure)(&mut settings);
        let warns = settings.problems.iter().any(|problem| problem.message.contains("Hive"));
        assert_eq!(warns, is_visible, "{key} = {value}");
    }
}
