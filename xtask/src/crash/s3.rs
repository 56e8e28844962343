//! Kills on the way from a tailed file to real S3 servers.
//!
//! Nothing is visible until a file rolls, so the kills are aimed by the staging folder: each life dies
//! either while it stages a burst, or once an upload in parts has begun.

use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use tailrace_testkit::s3::{S3, Server};
use tailrace_testkit::{Agent, BASELINE, Process, amend, key_lines, prefixed};

use super::kills::spin;
use crate::input::Feed;
use crate::probe;
use crate::scenario::Run;

const KILLS: u64 = 20;
/// More than one part of an upload.
const ROLL_BYTES: u64 = 12 << 20;

pub fn crash(run: &mut Run, server: Server) -> Result<()> {
    let mut s3 = S3::start(server)?;
    let agent = run.agent("tailrace", &config(&s3))?;
    let (mut feed, mut rng) = (run.input.feed(&agent.path("in/access.log"))?, run.rng());
    // A kill during an upload takes a whole roll of lines, so a small input allows fewer.
    let roll_lines = ROLL_BYTES * run.input.lines / run.input.bytes;
    let (mut staging, mut uploading, mut partial) = (0, 0, 0);
    while (staging < KILLS / 2 || uploading < KILLS / 2) && feed.left() > roll_lines * 5 / 4 {
        let process = agent.start()?;
        spin("the backlog to be staged", || is_caught_up(&agent, &mut feed))?;
        if staging <= uploading {
            let before = probe::delivered(&agent.path("staging"));
            feed.append(roll_lines / 4)?;
            spin("the burst to arrive", || Ok(probe::delivered(&agent.path("staging")) > before))?;
            sleep(Duration::from_millis(rng.u64(..150)));
            process.kill()?;
            staging += u64::from(!agent.files("staging").is_empty());
        } else {
            feed.append(roll_lines * 11 / 10)?;
            uploading += u64::from(kill_in_upload(&agent, process, &mut rng)?);
        }
        if (staging, uploading) == (2, 1) {
            partial += s3.audit(run.input.lines, "out/")?.damaged;
            restart_under(&agent, &mut s3)?;
        }
    }
    feed.append(feed.left())?;
    agent.run_until_idle()?;

    let figure = format!("{staging} with staged files, {uploading} during uploads");
    run.judge("kills", figure, format!("{} of each", KILLS / 2), staging.min(uploading) >= KILLS / 2);
    run.at_most("damaged lines seen midway", partial as f64, 0.0, "");
    run.at_most("files left in staging", agent.files("staging").len() as f64, 0.0, "");
    s3.download("out/", &agent.path("out"))?;
    run.exactly_once(&agent.path("out"))
}

fn config(s3: &S3) -> String {
    let (bucket, access) = (S3::BUCKET, key_lines(&s3.sink_keys()));
    let keys = format!(
        "hdfs.path = s3a://{bucket}/out\nhdfs.stagingDir = staging\nhdfs.rollSize = {ROLL_BYTES}
        checkpointInterval = 100ms\n{access}"
    );
    amend(BASELINE, &prefixed("agent.sinks.sink", &keys))
}

/// Whether the last line sent is staged. If it is not, a roll may have taken it away, so another follows.
fn is_caught_up(agent: &Agent, feed: &mut Feed) -> Result<bool> {
    feed.append(1)?;
    sleep(Duration::from_millis(100));
    Ok(probe::delivered(&agent.path("staging")) == feed.sent && notes(agent).is_empty())
}

/// The files that name an upload in parts.
fn notes(agent: &Agent) -> Vec<PathBuf> {
    agent
        .files("staging")
        .into_iter()
        .filter(|file| file.extension().is_some_and(|end| end == "upload"))
        .collect()
}

/// Returns whether the upload was still unsettled after the kill.
fn kill_in_upload(agent: &Agent, process: Process, rng: &mut Rng) -> Result<bool> {
    spin("an upload to begin", || Ok(!notes(agent).is_empty()))?;
    sleep(Duration::from_millis(rng.u64(..60)));
    process.kill()?;
    Ok(!notes(agent).is_empty())
}

/// Starts the agent while the server is dead, and leaves it once it has published what it had staged.
fn restart_under(agent: &Agent, s3: &mut S3) -> Result<()> {
    let left = agent.files("staging");
    s3.kill()?;
    println!("killed the server");
    let mut process = agent.start()?;
    process.wait_for_log("that the server is up")?;
    s3.resume()?;
    process.wait_for("recovery after the outage", || !left.iter().any(|file| file.exists()))?;
    process.kill().map(drop)
}
