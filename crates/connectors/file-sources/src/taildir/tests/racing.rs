//! Rotations on another thread, which unlike the seeded mix also land in the middle of a scan or a read.

use super::*;

const ROTATIONS: usize = 25;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Style {
    Rename,
    Copytruncate,
}

/// Writes numbered lines and rotates as logrotate does, and returns how many lines there are.
fn write_and_rotate(files: &Rig, style: Style, compress: bool) -> usize {
    let (mut written, suffix) = (0, if compress { ".gz" } else { "" });
    for rotation in 1..=ROTATIONS {
        for _ in 0..rotation % 7 * 20 + 1 {
            files.append("app.log", format!("{written:08} of the race\n"));
            written += 1;
        }
        for number in (1..rotation).rev() {
            files.rename(&format!("app.log.{number}{suffix}"), &format!("app.log.{}{suffix}", number + 1));
        }
        if style == Style::Rename {
            files.rename("app.log", "app.log.1");
        } else {
            files.copy("app.log", "app.log.1");
            files.truncate("app.log");
        }
        if compress {
            files.compress("app.log.1", "app.log.1.gz");
        }
        std::thread::sleep(Duration::from_micros(rotation as u64 % 5 * 700));
    }
    written
}

#[test]
fn every_line_arrives_once() {
    for pattern in [r"app\.log", r"app\.log.*"] {
        for (style, compress) in
            [Style::Rename, Style::Copytruncate].into_iter().flat_map(|style| [(style, false), (style, true)])
        {
            let mut rig = Rig::new(pattern);
            rig.append("app.log", "");
            rig.drain();
            let logs = rig.path("");
            let writer = std::thread::spawn(move || {
                let files = Rig::new("");
                fs::remove_dir(files.dir.path().join("logs")).unwrap();
                std::os::unix::fs::symlink(logs, files.dir.path().join("logs")).unwrap();
                write_and_rotate(&files, style, compress)
            });
            while !writer.is_finished() {
                rig.step();
            }
            let written = writer.join().unwrap();
            rig.settle();
            let mut lines = rig.lines();
            lines.sort();
            let read = lines.len();
            lines.dedup();
            assert_eq!((read, lines.len()), (written, written), "{style:?}, gzip {compress}, {pattern}");
        }
    }
}
