//! The jdbc sink beside `psql`'s `\copy`, into the same table of the same server.

use std::fs::File;
use std::time::Duration;

use anyhow::{Result, ensure};
use tailrace_testkit::postgres::Postgres;
use tailrace_testkit::{BASELINE, Process, Usage, amend, prefixed, run};

use super::timing::{time_tailrace, typical};
use crate::crash::databases::jdbc_keys;
use crate::scenario::Run;

const DATABASE: &str = "postgres";
const NEW_TABLE: &str = "DROP TABLE IF EXISTS events, tailrace_commits; CHECKPOINT;
    CREATE TABLE events (seq bigint, ts timestamptz, client text, method text, path text, status int, bytes int,
                         referer text, agent text, seconds float8, trace text)";

pub fn postgres(run: &mut Run) -> Result<()> {
    let server = Postgres::start()?;
    let keys = jdbc_keys(&server.url(DATABASE), Postgres::USER, Postgres::PASSWORD);
    let config = amend(BASELINE, &prefixed("agent.sinks.sink", &format!("hdfs\n{keys}\nformat = json")));
    let (mut ours, mut theirs) = (Vec::new(), Vec::new());
    for round in 0..run.options.rounds {
        server.psql(DATABASE, NEW_TABLE)?;
        let agent = run.agent_with_input("agent", &config)?;
        run.settle()?;
        let usage = time_tailrace(&agent)?;
        check(run, &server)?;
        if round == 0 {
            export(run, &server)?;
        }
        let copy = time_copy(run, &server)?;
        println!("tailrace: {usage}\n   \\copy: {copy}");
        ours.push(usage);
        theirs.push(copy);
    }
    let (ours, theirs) = (typical(&ours)?, typical(&theirs)?);
    let rate = |wall: Duration| run.input.lines as f64 / wall.as_secs_f64();
    println!("median of tailrace: {ours}, {:.0} rows/s", rate(ours.wall));
    println!("median of \\copy: {theirs}, {:.0} rows/s", rate(theirs.wall));
    run.at_least("rows a second", 100.0 * theirs.wall.div_duration_f64(ours.wall), 70.0, "% of \\copy's");
    Ok(())
}

/// Gives `psql` its best case: a file that is already in the format of COPY.
fn export(at: &Run, server: &Postgres) -> Result<()> {
    let file = File::create(at.folder.path("rows.tsv"))?;
    run(server.psql_command(DATABASE).args(["-c", "COPY events TO STDOUT"]).stdout(file)).map(drop)
}

fn time_copy(run: &Run, server: &Postgres) -> Result<Usage> {
    server.psql(DATABASE, NEW_TABLE)?;
    run.settle()?;
    std::io::copy(&mut File::open(run.folder.path("rows.tsv"))?, &mut std::io::sink())?;
    let mut psql = server.psql_command(DATABASE);
    psql.args(["-c", "\\copy events FROM rows.tsv"]).current_dir(run.folder.root());
    let usage = Process::spawn(&mut psql, run.folder.root(), "psql")?.measure()?;
    check(run, server).map(|()| usage)
}

fn check(run: &Run, server: &Postgres) -> Result<()> {
    let found = server.psql(DATABASE, "SELECT count(trace), count(DISTINCT seq) FROM events")?;
    ensure!(found == format!("{0}|{0}", run.input.lines), "the table has {found} rows and distinct numbers");
    Ok(())
}
