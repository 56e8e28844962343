//! Cutting a TCP stream into messages, by octet counts or by a closing line feed or NUL (RFC 6587).
//!
//! A count is recognised only when a priority follows it, so a stray line that starts with a number does
//! not swallow the lines after it.
//!
//! The byte that closes a message is its *trailer*. Python's handler closes with NUL and sends tracebacks
//! with their line feeds, while other senders close with a line feed and may have NUL in their text. So a
//! connection's first message shows which trailer it uses, and the other byte is text unless a new message
//! follows it.
//!
//! A message over the size limit leaves in pieces as it arrives, so a connection never holds more than one.

use std::io;

use crate::refusal;

/// The largest that `eventSize` and an octet count may be.
pub(super) const MESSAGE_BYTES_MAX: usize = 64 << 20;
const COUNT_DIGITS_MAX: usize = 10;
/// The input after which one call of [`Framer::split`] ends. Headers can make tiny messages fifty times
/// larger, and each connection holds a batch while the channel is full.
pub(super) const STEP_BYTES: usize = 32 << 10;

/// How much of a message some bytes are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Whole,
    /// The beginning of one that is too long, or that the end of the input cut short.
    Head,
    /// A later piece.
    Rest,
}

/// Which bytes may close a message.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Trailers {
    LineFeedOrNul,
    /// For UTF-16 and its like, where NUL is half of many characters.
    LineFeed,
}

pub(super) struct Framer {
    size_max: usize,
    trailers: Trailers,
    /// The trailer of the last message that had one.
    usual_trailer: Option<u8>,
    /// How the current message ends, once that is known.
    framing: Option<Framing>,
    /// How much of the current piece is known not to hold its end.
    searched: usize,
    is_continued: bool,
}

#[derive(Clone, Copy)]
enum Framing {
    /// With the bytes that are still to come.
    Counted(usize),
    Trailed {
        has_priority: bool,
    },
}

/// What some bytes start with.
enum Opening {
    Priority,
    /// An octet count that a priority follows. It is `width` bytes long with its space.
    Count {
        count: u64,
        width: usize,
    },
    Text,
    /// Too little has arrived to tell.
    Unclear,
}

/// Where the current message ends.
enum End {
    /// After this many bytes.
    After(usize),
    /// Not within what has arrived of this piece.
    Later,
    /// The next few bytes will tell.
    Unclear,
}

impl Framer {
    pub(super) fn new(size_max: usize, trailers: Trailers) -> Self {
        let usual_trailer = (trailers == Trailers::LineFeed).then_some(b'\n');
        Self { size_max, trailers, usual_trailer, framing: None, searched: 0, is_continued: false }
    }

    /// Calls `emit` for the pieces in `input`, and returns how many bytes those took. There may be more
    /// pieces if that is [`STEP_BYTES`] or more. Otherwise, with `is_last`, nothing is left over.
    pub(super) fn split(
        &mut self,
        input: &[u8],
        is_last: bool,
        mut emit: impl FnMut(&[u8], Part),
    ) -> io::Result<usize> {
        let mut rest = input;
        while !rest.is_empty() && input.len() - rest.len() < STEP_BYTES {
            let end = match self.framing {
                None => {
                    let Some(skipped) = self.begin(rest, is_last)? else { break };
                    rest = &rest[skipped..];
                    continue;
                }
                Some(Framing::Counted(left)) if left <= rest.len().min(self.size_max) => End::After(left),
                Some(Framing::Counted(_)) => End::Later,
                Some(Framing::Trailed { has_priority }) => self.find_trailer(rest, has_priority, is_last),
            };
            let (length, has_ended) = match end {
                End::After(length) => (length, true),
                End::Later if rest.len() > self.size_max || is_last => (rest.len().min(self.size_max), false),
                End::Later | End::Unclear => break,
            };
            let (piece, after) = rest.split_at(length);
            let (text, first) =
                if has_ended { (self.text_of(piece), Part::Whole) } else { (piece, Part::Head) };
            if !text.is_empty() {
                emit(text, if self.is_continued { Part::Rest } else { first });
            }
            (rest, self.searched, self.is_continued) = (after, 0, !has_ended);
            if has_ended {
                self.framing = None;
            } else if let Some(Framing::Counted(left)) = &mut self.framing {
                *left -= length;
            }
        }
        Ok(input.len() - rest.len())
    }

    /// Looks at the start of a message, and returns how many bytes come before its text, if that is clear yet.
    fn begin(&mut self, input: &[u8], is_last: bool) -> io::Result<Option<usize>> {
        // Some senders close a message twice, or close one that they also counted.
        if input[0] == b'\n' || input[0] == self.other_trailer() {
            return Ok(Some(1));
        }
        let (framing, skipped) = match opening(input) {
            Opening::Unclear if !is_last => return Ok(None),
            Opening::Count { count, .. } if count > MESSAGE_BYTES_MAX as u64 => {
                return Err(refusal(format!(
                    "a message announces {count} bytes; the most is {MESSAGE_BYTES_MAX}"
                )));
            }
            Opening::Count { count, width } => (Framing::Counted(count as usize), width),
            Opening::Priority => (Framing::Trailed { has_priority: true }, 0),
            Opening::Text | Opening::Unclear => (Framing::Trailed { has_priority: false }, 0),
        };
        self.framing = Some(framing);
        Ok(Some(skipped))
    }

    fn find_trailer(&mut self, input: &[u8], has_priority: bool, is_last: bool) -> End {
        let piece = &input[..input.len().min(self.size_max + 1)];
        while let Some(found) = memchr::memchr2(b'\n', self.other_trailer(), &piece[self.searched..]) {
            let at = self.searched + found;
            let (byte, after) = (piece[at], &input[at + 1..]);
            if self.usual_trailer == Some(byte) {
                return End::After(at + 1);
            }
            let is_first = self.usual_trailer.is_none();
            let is_trailer = match opening(after) {
                Opening::Priority | Opening::Count { .. } => true,
                // Plain lines never show a new message, and must not wait for one.
                _ if is_first && byte == b'\n' && !has_priority => true,
                // Senders write a message at once, so the end of what has arrived is most likely the end of
                // one. Text without a priority is what remains of a message for which that guess was wrong.
                _ if after.is_empty() && (is_first || is_last || !has_priority) => true,
                Opening::Unclear if !is_last => {
                    self.searched = at;
                    return End::Unclear;
                }
                Opening::Text | Opening::Unclear => false,
            };
            if is_trailer {
                self.usual_trailer = Some(byte);
                // With the trailer known, one that was passed over counts too.
                let passed_over = if is_first { memchr::memchr(byte, &piece[..at]) } else { None };
                return End::After(passed_over.unwrap_or(at) + 1);
            }
            self.searched = at + 1;
        }
        self.searched = piece.len();
        // A first message that cannot wait any longer for a NUL was a line.
        if self.usual_trailer.is_none()
            && (is_last || input.len() > self.size_max)
            && let Some(at) = memchr::memchr(b'\n', piece)
        {
            self.usual_trailer = Some(b'\n');
            return End::After(at + 1);
        }
        End::Later
    }

    /// The byte besides the line feed that may close a message. It is the line feed where there is no other.
    fn other_trailer(&self) -> u8 {
        if self.trailers == Trailers::LineFeedOrNul { 0 } else { b'\n' }
    }

    /// The last piece of a message, without what closed it.
    fn text_of<'a>(&self, piece: &'a [u8]) -> &'a [u8] {
        match (self.framing, self.trailers) {
            (Some(Framing::Trailed { .. }), Trailers::LineFeedOrNul) => without_trailer(piece),
            (_, Trailers::LineFeedOrNul) if piece.ends_with(b"\r\n") => &piece[..piece.len() - 2],
            _ => piece.strip_suffix(b"\n").unwrap_or(piece),
        }
    }
}

/// A message without the line feed, carriage return or NUL that closes it.
pub(super) fn without_trailer(mut message: &[u8]) -> &[u8] {
    while let [text @ .., b'\n' | b'\r' | 0] = message {
        message = text;
    }
    message
}

fn opening(input: &[u8]) -> Opening {
    let digits = input.iter().take(COUNT_DIGITS_MAX).take_while(|byte| byte.is_ascii_digit()).count();
    match &input[digits..] {
        _ if digits == 0 => priority(input),
        _ if input[0] == b'0' => Opening::Text,
        [] => Opening::Unclear,
        [b' ', message @ ..] => match priority(message) {
            Opening::Priority => {
                let count =
                    input[..digits].iter().fold(0, |count, digit| count * 10 + u64::from(digit - b'0'));
                Opening::Count { count, width: digits + 1 }
            }
            other => other,
        },
        _ => Opening::Text,
    }
}

fn priority(input: &[u8]) -> Opening {
    let digits = input.iter().skip(1).take(3).take_while(|byte| byte.is_ascii_digit()).count();
    match (input.first(), input.get(1 + digits)) {
        (Some(b'<'), Some(b'>')) if digits > 0 => Opening::Priority,
        (None | Some(b'<'), None) => Opening::Unclear,
        _ => Opening::Text,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{mutate, pieces};

    /// The pieces, and whether the connection may go on.
    fn split_at_most(size_max: usize, input: &[&[u8]]) -> (Vec<(Part, Vec<u8>)>, bool) {
        let mut framer = Framer::new(size_max, Trailers::LineFeedOrNul);
        let (mut buffer, mut found) = (Vec::new(), Vec::new());
        for (bytes, is_last) in input.iter().map(|bytes| (*bytes, false)).chain([(&b""[..], true)]) {
            buffer.extend_from_slice(bytes);
            let emit = |text: &[u8], part| found.push((part, text.to_vec()));
            let Ok(used) = framer.split(&buffer, is_last, emit) else { return (found, false) };
            buffer.drain(..used);
            assert!(buffer.len() <= if is_last { 0 } else { size_max + "1234567890 <123>".len() });
        }
        (found, true)
    }

    fn split(size_max: usize, input: &[&[u8]]) -> Vec<String> {
        let (found, _) = split_at_most(size_max, input);
        found.iter().map(|(part, text)| format!("{part:?} {}", String::from_utf8_lossy(text))).collect()
    }

    #[test]
    fn lines_and_counts_may_be_mixed() {
        let found = split(12, &[b"<1>a\n\n6 <2>b\nc5 <3>d\n404 no page\n<4>cut"]);
        assert_eq!(found, ["Whole <1>a", "Whole <2>b\nc", "Whole <3>d", "Whole 404 no page", "Head <4>cut"]);
    }

    #[test]
    fn a_counted_message_loses_one_line_end_of_either_kind() {
        let found = split(12, &[b"5 <1>a\n6 <2>b\r\n6 <3>c\n\n"]);
        assert_eq!(found, ["Whole <1>a", "Whole <2>b", "Whole <3>c\n"]);
    }

    #[test]
    fn the_first_message_shows_which_byte_closes_messages() {
        for (input, expected) in [
            ("<1>a\0<2>b\0", &["<1>a", "<2>b"][..]),
            (
                "<1>failed\nTraceback\n  File\0<2>b\n3 <5 c\0",
                &["<1>failed\nTraceback\n  File", "<2>b\n3 <5 c"],
            ),
            ("<1>a\0b\n<2>c\0d\n", &["<1>a\0b", "<2>c\0d"]),
            ("<1>a\nstray\n<2>b\n", &["<1>a", "stray", "<2>b"]),
            ("<1>a\n\0<2>b\nc\n\0", &["<1>a", "<2>b\nc"]),
            ("<1>a\0\n<2>b\r\n\r\n", &["<1>a", "<2>b"]),
            ("<1>a\0<2>b\n<3>c\x004 <4>d\0<5>e\n", &["<1>a", "<2>b", "<3>c", "<4>d", "<5>e"]),
            ("no\0priority\0", &["no", "priority"]),
        ] {
            let expected: Vec<_> = expected.iter().map(|text| format!("Whole {text}")).collect();
            assert_eq!(split(99, &[input.as_bytes()]), expected, "{input:?}");
        }
        assert_eq!(split(99, &[b"<1>a\nstray"]), ["Whole <1>a", "Head stray"]);
    }

    #[test]
    fn a_closed_message_does_not_wait_for_the_next() {
        for writes in [&["<1>a\0", "<2>b\nc\0"][..], &["<1>a\n", "<2>b\n"], &["plain\n"], &["<1>a\n", "b\0"]]
        {
            let mut framer = Framer::new(99, Trailers::LineFeedOrNul);
            for write in writes {
                assert_eq!(
                    framer.split(write.as_bytes(), false, |_, _| {}).unwrap(),
                    write.len(),
                    "{write:?}"
                );
            }
        }
    }

    #[test]
    fn nul_is_text_in_a_wide_charset() {
        let (mut framer, mut found) = (Framer::new(99, Trailers::LineFeed), Vec::new());
        framer.split(b"\0a\0<1>\0\n", true, |text, _| found.push(text.to_vec())).unwrap();
        assert_eq!(found, [b"\0a\0<1>\0"]);
    }

    #[test]
    fn long_messages_leave_in_pieces() {
        let found = split(12, &[b"<1>456789012\n<1>4567890123 <5>x\n14 <1>45678901234<2>\n"]);
        let head = "Head <1>456789012";
        assert_eq!(found, ["Whole <1>456789012", head, "Rest 3 <5>x", head, "Rest 34", "Whole <2>"]);
    }

    #[test]
    fn a_huge_count_is_refused_at_once() {
        let found = vec![(Part::Whole, b"<1>a".to_vec())];
        assert_eq!(split_at_most(12, &[b"<1>a\n2147483648 <1>"]), (found, false));
    }

    #[test]
    fn many_small_messages_take_several_steps() {
        let input = "<1>a\n".repeat(STEP_BYTES);
        let used = Framer::new(1 << 20, Trailers::LineFeedOrNul).split(input.as_bytes(), true, |_, _| {});
        assert_eq!(used.unwrap(), STEP_BYTES.next_multiple_of(5));
    }

    #[test]
    fn a_senders_messages_are_the_same_however_the_stream_is_cut() {
        let mut rng = fastrand::Rng::with_seed(3);
        for (trailer, other) in [('\n', '\0'), ('\0', '\n')].into_iter().cycle().take(2000) {
            let (mut stream, mut expected) =
                (format!("<1>first{trailer}"), vec!["Whole <1>first".to_owned()]);
            for _ in 0..5 {
                let words = (0..rng.usize(..4)).map(|_| rng.choice(["a", "<", "12 ", "<1", ""]).unwrap());
                let message =
                    format!("<13>{}.", words.map(|word| format!("{other}{word}")).collect::<String>());
                if rng.bool() {
                    stream += &format!("{} {message}", message.len());
                } else {
                    stream += &format!("{message}{trailer}");
                }
                expected.push(format!("Whole {message}"));
            }
            assert_eq!(split(99, &pieces(&mut rng, stream.as_bytes())), expected, "{stream:?}");
        }
    }

    #[test]
    fn fuzzed_input_loses_nothing_but_counts_and_trailers() {
        let is_text = |byte: &&u8| !b"\n\r\0 0123456789".contains(byte);
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..10_000 {
            let input =
                mutate(&mut rng, &["<1>a\n6 <2>b\nc20 <3>abcdefghijklmnopq<4>a line\0that is long\n12"]);
            let (found, is_accepted) = split_at_most(12, &pieces(&mut rng, &input));
            let kept = found.iter().flat_map(|(_, text)| text).filter(is_text);
            assert!(!is_accepted || kept.eq(input.iter().filter(is_text)), "{}", input.escape_ascii());
            assert!(found.iter().all(|(_, text)| text.len() <= 12));
        }
    }
}
