//! Spark deletes rows, compacts and expires while an agent appends and merges.

use anyhow::{Result, anyhow};
use tailrace_testkit::spark;

use super::stream::Stream;
use crate::scenario::Run;

const KEYS: &[&str] = &["checkpointInterval = 2s", "partitionBy = bucket(2, client)"];

/// Deletes the rows below `settled` whose last digit is 1, 2 or 3.
fn statements(settled: u64) -> Vec<String> {
    let mode = |mode: &str| format!("ALTER TABLE db.logs SET TBLPROPERTIES ('write.delete.mode' = '{mode}')");
    let delete = |digit: u8| format!("DELETE FROM db.logs WHERE seq < {settled} AND seq % 10 = {digit}");
    let call = |procedure: &str, more: &str| format!("CALL system.{procedure}(table => 'db.logs'{more})");
    vec![
        mode("merge-on-read"),
        delete(1),
        "SELECT count(*) > 0 FROM db.logs.delete_files".to_owned(),
        call("rewrite_manifests", ""),
        mode("copy-on-write"),
        delete(2),
        call("rewrite_data_files", ", options => map('min-input-files', '2')"),
        mode("merge-on-read"),
        delete(3),
        call("expire_snapshots", ", older_than => TIMESTAMP '2999-01-01 00:00:00', retain_last => 20"),
        format!("SELECT count(*) FROM db.logs WHERE seq < {settled}"),
    ]
}

pub fn run(run: &mut Run) -> Result<()> {
    spark::install()?;
    let mut stream = Stream::start(run, KEYS)?;
    let table = stream.feed_until(|table| table.commits() >= run.input.lines)?;
    let settled = table.snapshots().last().map_or(0, |newest| newest.rows) / 10 * 10;
    let (warehouse, statements) = (stream.agent.path("warehouse"), statements(settled));
    let (answers, commits) = std::thread::scope(|scope| {
        let spark = scope.spawn(|| spark::sql(&warehouse, &statements));
        let commits = stream.feed_until(|_| spark.is_finished()).map(|table| table.commits());
        anyhow::Ok((spark.join().map_err(|_| anyhow!("Spark's thread panicked"))??, commits?))
    })?;
    for (statement, answer) in statements.iter().zip(&answers) {
        println!("{statement}\n  {} after {} attempts", answer.rows, answer.attempts);
    }
    let mut expect = |what: &str, index: usize, rows: String| {
        let found = answers.get(index).map_or("no answer", |answer| &answer.rows);
        run.judge(what, found, &rows, found == rows);
    };
    expect("Spark wrote delete files", 2, "[(True,)]".to_owned());
    expect("rows that Spark counts", statements.len() - 1, format!("[({},)]", settled / 10 * 7));

    // Upkeep goes on, on top of what Spark has left.
    stream.feed_until(|table| table.commits() >= commits + run.input.lines)?;
    let eager = "--set upkeep.orphanAge=0 --set upkeep.keepSnapshots=1 --set upkeep.gracePeriod=0";
    print!("{}", stream.agent.output(&format!("iceberg maintain {eager}"))?);
    stream.finish(run, |seq| seq < settled && (1..=3).contains(&(seq % 10))).map(drop)
}
