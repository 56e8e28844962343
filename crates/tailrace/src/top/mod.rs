//! `tailrace top`.

mod frame;
mod screen;

use std::io::{self, IsTerminal, Read, Write};
use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use console::Style;
use screen::Screen;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH};
use signal_hook::iterator::Signals;
use tailrace_core::counted;
use tailrace_core::settings::parse_duration;
use tailrace_monitor::{Client, Snapshot};

use crate::options::ConfigArgs;

/// The width of frames that go to a pipe or a file.
const PLAIN_COLUMNS: usize = 100;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    config: ConfigArgs,
    /// The time between updates, such as 500ms or 5s
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = interval)]
    interval: Duration,
    /// Print this many frames as plain text and exit [default: 1, unless the output is a terminal]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
}

/// Why the screen changes.
enum Wake {
    /// `None` if the agent did not answer.
    Answer(Option<Box<Snapshot>>),
    Scroll(isize),
    Resize,
    Suspend,
    Quit,
}

pub fn run(args: &Args, jvm_options: &[String]) -> Result<()> {
    let client = crate::status::connect(&args.config, jvm_options)?;
    let has_screen = io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
    match args.count {
        None if has_screen => watch(client, args.interval),
        count => print(&client, count.unwrap_or(1), args.interval),
    }
}

fn print(client: &Client, frames: u64, interval: Duration) -> Result<()> {
    for frame in 0..frames {
        if frame > 0 {
            thread::sleep(interval);
            writeln!(io::stdout())?;
        }
        writeln!(io::stdout(), "{}", frame::lines(&client.snapshot()?, PLAIN_COLUMNS).join("\n"))?;
    }
    Ok(())
}

fn watch(client: Client, interval: Duration) -> Result<()> {
    let mut snapshot = client.snapshot()?;
    let (wake, wakes) = mpsc::channel();
    forward_signals(wake.clone())?;
    let mut screen = Screen::enter()?;
    if screen.has_keys() {
        forward_keys(wake.clone());
    }
    // On a thread of its own, so that an agent that hangs does not hold up the keys.
    thread::spawn(move || {
        while wake.send(Wake::Answer(client.snapshot().ok().map(Box::new))).is_ok() {
            thread::sleep(interval);
        }
    });
    let (mut is_answering, mut first_line) = (true, 0);
    loop {
        draw(&screen, &snapshot, is_answering, &mut first_line)?;
        match wakes.recv()? {
            Wake::Answer(Some(answer)) => (snapshot, is_answering) = (*answer, true),
            Wake::Answer(None) => is_answering = false,
            Wake::Scroll(lines) => first_line = first_line.saturating_add_signed(lines),
            Wake::Resize => {}
            Wake::Suspend => {
                drop(screen);
                signal_hook::low_level::emulate_default_handler(SIGTSTP)?;
                screen = Screen::enter()?;
            }
            Wake::Quit => return Ok(()),
        }
    }
}

/// Draws as much as fits from `first_line` on, which is moved back if it lies too far down.
fn draw(screen: &Screen, snapshot: &Snapshot, is_answering: bool, first_line: &mut usize) -> io::Result<()> {
    let (rows, columns) = screen.size();
    let (mut lines, room) = (frame::lines(snapshot, columns), rows.saturating_sub(2));
    let mut body = lines.split_off(1);
    if !is_answering {
        let text = "The agent does not answer. These are its last figures.";
        lines = vec![frame::paint(Style::new().red().bold(), text)];
    }
    let hidden = body.len().saturating_sub(room);
    *first_line = hidden.min(*first_line);
    body.drain(..*first_line);
    body.resize(room, String::new());
    let keys = if hidden > 0 {
        format!("q quits; ↑ and ↓ show {}", counted(hidden, "more line"))
    } else {
        "q quits".into()
    };
    lines.extend(body);
    lines.push(frame::paint(Style::new().dim(), &keys));
    screen.draw(&lines)
}

fn forward_signals(wake: Sender<Wake>) -> io::Result<()> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH])?;
    let meaning = |signal| match signal {
        SIGWINCH => Wake::Resize,
        SIGTSTP => Wake::Suspend,
        _ => Wake::Quit,
    };
    thread::spawn(move || signals.forever().all(|signal| wake.send(meaning(signal)).is_ok()));
    Ok(())
}

fn forward_keys(wake: Sender<Wake>) {
    // An arrow key's sequence ends in A or B.
    let meaning = |key| match key {
        b'q' | b'Q' => Some(Wake::Quit),
        b'k' | b'A' => Some(Wake::Scroll(-1)),
        b'j' | b'B' => Some(Wake::Scroll(1)),
        _ => None,
    };
    thread::spawn(move || {
        io::stdin().lock().bytes().map_while(Result::ok).filter_map(meaning).all(|key| wake.send(key).is_ok())
    });
}

fn interval(text: &str) -> Result<Duration, String> {
    let interval = parse_duration(text, Duration::from_secs(1))?;
    if interval < Duration::from_millis(100) {
        Err("it must be at least 100ms".to_owned())
    } else {
        Ok(interval)
    }
}
