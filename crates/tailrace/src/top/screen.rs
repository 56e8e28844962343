//! Borrowing the whole terminal, and giving it back as it was.

use std::io::{self, Write};

use console::{Term, truncate_str};
use rustix::termios::{LocalModes, OptionalActions, SpecialCodeIndex, Termios, tcgetattr, tcsetattr};

/// To the alternate screen, without a cursor or wrapping.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[?7h\x1b[?25h\x1b[?1049l";

/// While it lives, keys arrive one by one and are not echoed. Ctrl-C and Ctrl-Z still send their signals.
pub struct Screen {
    /// `None` if standard input is no terminal.
    original: Option<Termios>,
}

impl Screen {
    pub fn enter() -> io::Result<Self> {
        let screen = Self { original: tcgetattr(io::stdin()).ok() };
        if let Some(mut modes) = screen.original.clone() {
            modes.local_modes -= LocalModes::ICANON | LocalModes::ECHO;
            modes.special_codes[SpecialCodeIndex::VMIN] = 1;
            tcsetattr(io::stdin(), OptionalActions::Now, &modes)?;
        }
        send(ENTER)?;
        Ok(screen)
    }

    pub fn has_keys(&self) -> bool {
        self.original.is_some()
    }

    /// Rows and columns.
    pub fn size(&self) -> (usize, usize) {
        let (rows, columns) = Term::stdout().size();
        (rows.into(), columns.into())
    }

    /// Replaces what is shown, without clearing it first, which would flicker.
    pub fn draw(&self, lines: &[String]) -> io::Result<()> {
        let (_, columns) = self.size();
        let lines: Vec<_> = lines.iter().map(|line| truncate_str(line, columns.max(2) - 1, "…")).collect();
        send(&format!("\x1b[H{}\x1b[J", lines.join("\x1b[K\r\n")))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        // After a hang-up there is no terminal to restore.
        _ = send(LEAVE);
        if let Some(original) = &self.original {
            _ = tcsetattr(io::stdin(), OptionalActions::Now, original);
        }
    }
}

fn send(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes())?;
    out.flush()
}
