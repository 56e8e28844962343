//! What it costs to look inside each event.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

use anyhow::Result;
use tailrace_testkit::{BASELINE, amend, files_under};

use super::timing::compare;
use crate::scenario::Run;

const ROUTED: &str = "
    agent.channels = ch posts
    agent.sinks = sink posts
    agent.sources.src.channels = ch posts
    agent.sources.src.interceptors = json
    agent.sources.src.interceptors.json.type = json_header
    agent.sources.src.interceptors.json.timeField = ts
    agent.sources.src.interceptors.json.headers.method = method
    agent.sources.src.selector.type = multiplexing
    agent.sources.src.selector.header = method
    agent.sources.src.selector.mapping.POST = posts
    agent.sources.src.selector.default = ch
    agent.sinks.sink.hdfs.path = file://${env:WORK}/out/other/%Y-%m-%d/%H%M";

pub fn run(run: &mut Run) -> Result<()> {
    // The second channel and sink are copies of the first, with folders of their own.
    let copied =
        BASELINE.lines().filter(|line| line.contains(".channels.ch.") || line.contains(".sinks.sink."));
    let posts = (copied.collect::<Vec<_>>().join("\n"))
        .replace(".ch.", ".posts.")
        .replace(".sink.", ".posts.")
        .replace("= ch", "= posts")
        .replace("/state/", "/state/posts-")
        .replace("/out", "/out/posts/%Y-%m-%d/%H%M");
    let config = amend(BASELINE, &format!("{ROUTED}\n{posts}"));
    let [plain, routed] = compare(run, [("plain", BASELINE), ("routed", &config)])?;

    let sent = digest(std::slice::from_ref(&run.input.path))?;
    let delivered = |folder: &str| digest(&files_under(&run.folder.path(folder)));
    let (all, posts) = (delivered("routed/out")?, delivered("routed/out/posts")?);
    let met = all == sent
        && delivered("plain/out")? == sent
        && (posts.lines, posts.posts) == (sent.posts, sent.posts);
    let figure = format!("{} lines, {} of them routed as posts", all.lines, posts.lines);
    run.judge("audit", figure, "the input's lines, each in its own channel's folder", met);
    run.at_least("rate", plain.wall.div_duration_f64(routed.wall), 0.5, "times the plain rate");
    Ok(())
}

/// JSON lines carry no checksum, so copies are compared by figures that do not depend on order.
#[derive(Default, PartialEq)]
pub struct Digest {
    pub lines: u64,
    posts: u64,
    /// The sum of each line's CRC-32.
    pub checksums: u64,
}

pub fn digest(files: &[PathBuf]) -> Result<Digest> {
    let post = memchr::memmem::Finder::new(r#""method":"POST""#);
    let mut digest = Digest::default();
    for path in files {
        for line in BufReader::new(File::open(path)?).split(b'\n') {
            let line = line?;
            digest.lines += 1;
            digest.posts += u64::from(post.find(&line).is_some());
            digest.checksums += u64::from(crc32fast::hash(&line));
        }
    }
    Ok(digest)
}
