use std::sync::Arc;

use tailrace_conformance::{Check, Result, Subject, check};
use tailrace_core::BatchBuilder;
use tailrace_core::plan::SinkPlan;
use tailrace_core::settings::Settings;
use tailrace_core::testing::configure;
use tailrace_disk::{Fault, SimDisk};
use tailrace_file_sinks::{FILE_ROLL, hdfs_on_disk};

fn numbers(file: &[u8]) -> Result<Vec<u64>> {
    str::from_utf8(file)?.lines().map(|line| Ok(line.parse()?)).collect()
}

struct Hdfs {
    disk: SimDisk,
    roll_count: &'static str,
}

impl Subject for Hdfs {
    fn plan(&mut self) -> Result<SinkPlan> {
        let keys =
            [("hdfs.path", "/out/%Y"), ("hdfs.fileType", "DataStream"), ("hdfs.rollCount", self.roll_count)];
        Ok(hdfs_on_disk(&mut Settings::of(keys), Arc::new(self.disk.clone())))
    }

    fn good_event(&self, number: u64, batch: &mut BatchBuilder) {
        batch.push(number.to_string().as_bytes());
    }

    fn bad_event(&self, batch: &mut BatchBuilder) {
        batch.push(b"an event without a time");
        batch.header("timestamp", "yesterday");
    }

    fn delivered(&mut self) -> Result<Vec<u64>> {
        let finished =
            self.disk.files("/out").into_iter().filter(|(path, _)| !path.to_string_lossy().ends_with(".tmp"));
        Ok(finished.map(|(_, bytes)| numbers(&bytes)).collect::<Result<Vec<_>>>()?.concat())
    }

    fn take_down(&mut self) -> Result {
        self.disk.plan_fault(Some((0, Fault::Halt)));
        Ok(())
    }

    fn bring_up(&mut self) -> Result {
        self.disk.power_cut();
        Ok(())
    }
}

#[test]
fn the_hdfs_sink_conforms() -> Result {
    ["0", "1", "5"]
        .into_iter()
        .try_for_each(|roll_count| check(&mut Hdfs { disk: SimDisk::new(1), roll_count }))
}

struct FileRoll(tempfile::TempDir);

impl Subject for FileRoll {
    fn plan(&mut self) -> Result<SinkPlan> {
        Ok(configure(&FILE_ROLL, &[("sink.directory", &self.0.path().to_string_lossy())])?)
    }

    fn good_event(&self, number: u64, batch: &mut BatchBuilder) {
        batch.push(number.to_string().as_bytes());
    }

    fn bad_event(&self, _: &mut BatchBuilder) {}

    fn delivered(&mut self) -> Result<Vec<u64>> {
        let files = std::fs::read_dir(self.0.path())?.map(|entry| numbers(&std::fs::read(entry?.path())?));
        Ok(files.collect::<Result<Vec<_>>>()?.concat())
    }

    fn take_down(&mut self) -> Result {
        Err("a test cannot take a real disk down".into())
    }

    fn bring_up(&mut self) -> Result {
        Ok(())
    }
}

/// It shares its commit code with `hdfs`, which meets the outage on a simulated disk.
#[test]
fn the_file_roll_sink_conforms() -> Result {
    let mut subject = FileRoll(tempfile::tempdir()?);
    Check::ALL
        .into_iter()
        .filter(|check| *check != Check::DestinationDown)
        .try_for_each(|check| check.run(&mut subject))
}
