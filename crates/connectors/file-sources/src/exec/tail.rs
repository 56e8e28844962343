//! Recognises a command that is a plain `tail -F`, whose file the source can follow by itself.
//!
//! The options are those of GNU tail. A command that tail would refuse, or for which it would print anything
//! but the file's own bytes, is not recognised.

use std::path::{Path, PathBuf};

use crate::taildir::Begin;

/// Where the system's `tail` lies. A program of that name elsewhere may do anything.
const PROGRAM_FOLDERS: [&str; 4] = ["", "/bin", "/usr/bin", "/usr/local/bin"];

/// All of tail's long options, since a prefix may stand for one if it fits no other.
const LONG_OPTIONS: [&str; 14] = [
    "bytes",
    "debug",
    "follow",
    "help",
    "lines",
    "max-unchanged-stats",
    "pid",
    "quiet",
    "retry",
    "silent",
    "sleep-interval",
    "verbose",
    "version",
    "zero-terminated",
];

/// What a plain `tail` follows.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Tail {
    pub files: Vec<PathBuf>,
    pub begin: Begin,
}

#[derive(Clone, Copy)]
enum Unit {
    Lines,
    Bytes,
}

/// What the arguments so far have said.
struct Options {
    tail: Tail,
    follows: bool,
    is_quiet: bool,
}

impl Tail {
    /// `words` are the program and its arguments.
    pub fn recognise(words: &[String]) -> Option<Self> {
        let words: Vec<&str> = words.iter().map(String::as_str).collect();
        let (program, arguments) = words.split_first()?;
        let program = Path::new(program);
        if !PROGRAM_FOLDERS.map(Path::new).contains(&program.parent()?) {
            return None;
        }
        let tail = Self { files: Vec::new(), begin: Begin::LastLines(10) };
        let mut options = Options { tail, follows: false, is_quiet: false };
        match (program.file_name()?.to_str()?, arguments) {
            ("tail", [first, file] | [first, "--", file])
                if !file.starts_with('-')
                    && let Some(begin) = traditional_begin(first) =>
            {
                options.follows = true;
                options.tail = Self { files: vec![file.into()], begin };
            }
            ("tail", _) => options.read(arguments)?,
            ("tailf", [count, file]) if let Some(lines) = count.strip_prefix('-').and_then(number) => {
                options.read(&["-f", "-n", &lines.to_string(), file])?;
            }
            ("tailf", _) => options.read(&[&["-f"], arguments].concat())?,
            _ => return None,
        }
        // With several files tail prints a heading at each change of file, unless it is told to be quiet.
        let files = &options.tail.files;
        let prints_only_files = files.len() == 1 || (files.len() > 1 && options.is_quiet);
        (options.follows && prints_only_files && files.iter().all(|file| is_ordinary(file)))
            .then_some(options.tail)
    }
}

impl Options {
    fn read(&mut self, arguments: &[&str]) -> Option<()> {
        let mut arguments = arguments.iter().copied();
        while let Some(argument) = arguments.next() {
            if argument == "--" {
                self.tail.files.extend(arguments.by_ref().map(PathBuf::from));
            } else if let Some(option) = argument.strip_prefix("--") {
                self.read_long(option, &mut arguments)?;
            } else if let Some(letters) = argument.strip_prefix('-').filter(|letters| !letters.is_empty()) {
                self.read_short(letters, &mut arguments)?;
            } else {
                self.tail.files.push(argument.into());
            }
        }
        Some(())
    }

    fn read_long<'a>(&mut self, option: &'a str, rest: &mut impl Iterator<Item = &'a str>) -> Option<()> {
        let (prefix, attached) = match option.split_once('=') {
            Some((prefix, value)) => (prefix, Some(value)),
            None => (option, None),
        };
        let fitting: Vec<_> = LONG_OPTIONS.into_iter().filter(|name| name.starts_with(prefix)).collect();
        let mut value = || attached.or_else(|| rest.next());
        match (&fitting[..], attached) {
            (["follow"], None) => self.follows = true,
            (["follow"], Some(how))
                if !how.is_empty() && ("name".starts_with(how) || "descriptor".starts_with(how)) =>
            {
                self.follows = true;
            }
            (["retry"], None) => {}
            (["quiet" | "silent"], None) => self.is_quiet = true,
            (["lines"], _) => self.tail.begin = begin(Unit::Lines, value()?)?,
            (["bytes"], _) => self.tail.begin = begin(Unit::Bytes, value()?)?,
            // These only say how often tail looks.
            (["sleep-interval" | "max-unchanged-stats"], _) if is_interval(value()?) => {}
            _ => return None,
        }
        Some(())
    }

    fn read_short<'a>(&mut self, letters: &'a str, rest: &mut impl Iterator<Item = &'a str>) -> Option<()> {
        for (at, letter) in letters.char_indices() {
            match letter {
                'f' | 'F' => self.follows = true,
                'q' => self.is_quiet = true,
                'n' | 'c' | 's' => {
                    let attached = &letters[at + 1..];
                    let value = if attached.is_empty() { rest.next()? } else { attached };
                    match letter {
                        'n' => self.tail.begin = begin(Unit::Lines, value)?,
                        'c' => self.tail.begin = begin(Unit::Bytes, value)?,
                        _ if is_interval(value) => {}
                        _ => return None,
                    }
                    break;
                }
                _ => return None,
            }
        }
        Some(())
    }
}

/// Reads the old form of an option that follows, such as `-100f`, `+1f` or `-20cf`.
fn traditional_begin(option: &str) -> Option<Begin> {
    let (sign, rest) = option.split_at_checked(1).filter(|(sign, _)| matches!(*sign, "+" | "-"))?;
    let (digits, letters) = rest.split_at(rest.find(|character: char| !character.is_ascii_digit())?);
    let digits = if digits.is_empty() { "10" } else { digits };
    match letters {
        "f" | "lf" => begin(Unit::Lines, &format!("{sign}{digits}")),
        "cf" => begin(Unit::Bytes, &format!("{sign}{digits}")),
        "bf" => begin(Unit::Bytes, &format!("{sign}{digits}b")),
        _ => None,
    }
}

/// Reads the value of `-n` or `-c`, such as `0`, `+1` or `4K`.
fn begin(unit: Unit, value: &str) -> Option<Begin> {
    let count = value.strip_prefix(['+', '-']).unwrap_or(value);
    let digits = count.trim_end_matches(char::is_alphabetic);
    let factor = match &count[digits.len()..] {
        "" => 1,
        "b" => 512,
        "kB" | "KB" => 1_000,
        "k" | "K" | "KiB" => 1 << 10,
        "MB" => 1_000_000,
        "m" | "M" | "MiB" => 1 << 20,
        "GB" => 1_000_000_000,
        "G" | "GiB" => 1 << 30,
        _ => return None,
    };
    let count = number(digits)?.checked_mul(factor)?;
    // tail takes `+0` for `+1`.
    Some(match (unit, value.starts_with('+')) {
        (Unit::Lines, false) => Begin::LastLines(count),
        (Unit::Bytes, false) => Begin::LastBytes(count),
        (Unit::Lines, true) => Begin::FromLine(count.max(1)),
        (Unit::Bytes, true) => Begin::FromByte(count.max(1)),
    })
}

fn number(digits: &str) -> Option<u64> {
    // Rust would accept a sign.
    if digits.starts_with('+') { None } else { digits.parse().ok() }
}

fn is_interval(value: &str) -> bool {
    value.parse::<f64>().is_ok_and(|seconds| seconds >= 0.0)
}

/// Whether a path is, or may come to be, a file that can be read twice. Pipes and devices cannot.
fn is_ordinary(file: &Path) -> bool {
    let is_kernels = ["/dev", "/proc", "/sys"].iter().any(|folder| file.starts_with(folder));
    let is_special = is_kernels && !file.starts_with("/dev/shm");
    if file == Path::new("-") || file.file_name().is_none() || is_special {
        return false;
    }
    // Container images link their log files to `/dev/stdout`.
    file.metadata().ok().is_none_or(|found| found.is_file())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn recognise(command: &str) -> Option<Tail> {
        Tail::recognise(&command.split(' ').map(str::to_owned).collect::<Vec<_>>())
    }

    #[test]
    fn every_spelling_starts_where_tail_would() {
        use Begin::{FromByte, FromLine, LastBytes, LastLines};
        for (command, begin) in [
            ("tail -F a", LastLines(10)),
            ("/usr/bin/tail -f a", LastLines(10)),
            ("tail --follow=name --retry a", LastLines(10)),
            ("tail --follow a -n 2", LastLines(2)),
            ("tail --fo=n --li=2 -s 0.1 -- a", LastLines(2)),
            ("tail -n0 -F a", LastLines(0)),
            ("tail -Fn 0 a", LastLines(0)),
            ("tail a -qf --lines -3", LastLines(3)),
            ("tail -100f a", LastLines(100)),
            ("tail -3lf -- a", LastLines(3)),
            ("tail -n +1 -F a", FromLine(1)),
            ("tail -fn+18 a", FromLine(18)),
            ("tail +0f a", FromLine(1)),
            ("tail -F -c +0 a", FromByte(1)),
            ("tail -F --bytes=+5 a", FromByte(5)),
            ("tail -n 3 -c 4K -f a", LastBytes(4096)),
            ("tail -cf a", LastBytes(10)),
            ("tail -2bf a", LastBytes(1024)),
            ("tailf a", LastLines(10)),
            ("tailf -5 a", LastLines(5)),
            ("tailf -n 5 a", LastLines(5)),
        ] {
            assert_eq!(recognise(command), Some(Tail { files: vec!["a".into()], begin }), "{command}");
        }
        assert_eq!(recognise("tail -qF a b").unwrap().files, [Path::new("a"), Path::new("b")]);
    }

    #[test]
    fn any_other_command_is_not_recognised() {
        for command in [
            "tail a",
            "tail -n 5 a",
            "tail --retry a",
            "tail -F",
            "tail -F -",
            "tail -F a b",
            "tail -vF a",
            "tail -zF a",
            "tail -F --pid=1 a",
            "tail -F --s 1 a",
            "tail --follow=all a",
            "tail -F a -n",
            "tail -F -n x a",
            "tail -F -n ++1 a",
            "tail -F -n 99999999999999999999 a",
            "tail -F -sé a",
            "tail -100F a",
            "tail -f -100 a",
            "tail -f /dev/null",
            "tail -f /proc/kmsg",
            "tail -f /tmp",
            "./tail -F a",
            "/opt/tail -F a",
            "sudo tail -F a",
        ] {
            assert_eq!(recognise(command), None, "{command}");
        }
    }
}
