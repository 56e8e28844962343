//! Cutting a TCP stream into messages, by line feeds or by octet counts (RFC 6587).
//!
//! Each message may use either. A count is recognised only when a priority follows it, so a stray
//! line that starts with a number does not swallow the lines after it. A message over the size limit
//! leaves in pieces as it arrives, so a connection never holds more than one piece.

use std::io;

use crate::refusal;

/// The largest octet count, unless `eventSize` is larger.
const COUNT_MAX: usize = 1 << 20;
const COUNT_DIGITS_MAX: usize = 10;

/// How much of a message some bytes are.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    Whole,
    /// The beginning of one that is too long, or that the end of the input cut short.
    Head,
    /// A later piece.
    Rest,
}

pub(super) struct Framer {
    size_max: usize,
    /// How the current message ends, once that is known.
    framing: Option<Framing>,
    is_continued: bool,
}

#[derive(Clone, Copy)]
enum Framing {
    LineFeed,
    /// With the bytes that are still to come.
    Counted(usize),
}

impl Framer {
    pub(super) fn new(size_max: usize) -> Self {
        Self { size_max, framing: None, is_continued: false }
    }

    /// Calls `emit` for each piece in `input`, and returns how many bytes those took. With `is_last`
    /// nothing is left over.
    pub(super) fn split(
        &mut self,
        input: &[u8],
        is_last: bool,
        mut emit: impl FnMut(&[u8], Part),
    ) -> io::Result<usize> {
        let mut rest = input;
        while !rest.is_empty() {
            let Some(framing) = self.framing else {
                let Some((framing, skipped)) = self.begin(rest, is_last)? else { break };
                (self.framing, rest) = (Some(framing), &rest[skipped..]);
                continue;
            };
            // The bytes up to the end of the message, if that is in this piece and has arrived.
            let end = match framing {
                Framing::LineFeed => {
                    memchr::memchr(b'\n', &rest[..rest.len().min(self.size_max + 1)]).map(|at| at + 1)
                }
                Framing::Counted(left) => (left <= rest.len().min(self.size_max)).then_some(left),
            };
            if end.is_none() && rest.len() <= self.size_max && !is_last {
                break;
            }
            let (piece, after) = rest.split_at(end.unwrap_or(rest.len().min(self.size_max)));
            let text = end.and(piece.strip_suffix(b"\n")).unwrap_or(piece);
            let first = if end.is_some() { Part::Whole } else { Part::Head };
            if !text.is_empty() {
                emit(text, if self.is_continued { Part::Rest } else { first });
            }
            (rest, self.is_continued) = (after, end.is_none());
            self.framing = match framing {
                _ if end.is_some() => None,
                Framing::Counted(left) => Some(Framing::Counted(left - piece.len())),
                Framing::LineFeed => Some(framing),
            };
        }
        Ok(input.len() - rest.len())
    }

    /// The framing of the message at the start of `input` and the length of its count, if it is clear yet.
    fn begin(&self, input: &[u8], is_last: bool) -> io::Result<Option<(Framing, usize)>> {
        let digits = input.iter().take(COUNT_DIGITS_MAX).take_while(|byte| byte.is_ascii_digit()).count();
        match input[digits..] {
            _ if digits == 0 || input[0] == b'0' => {}
            [b' ', b'<', b'0'..=b'9', ..] => {
                let count =
                    input[..digits].iter().fold(0, |count, digit| count * 10 + usize::from(digit - b'0'));
                let most = COUNT_MAX.max(self.size_max);
                if count > most {
                    return Err(refusal(format!(
                        "a message claims {count} bytes; the most is {most}, or eventSize"
                    )));
                }
                return Ok(Some((Framing::Counted(count), digits + 1)));
            }
            [] | [b' '] | [b' ', b'<'] if !is_last => return Ok(None),
            _ => {}
        }
        Ok(Some((Framing::LineFeed, 0)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{mutate, pieces};

    fn split(input: &[&[u8]]) -> (Vec<String>, bool) {
        let (mut framer, mut buffer, mut found) = (Framer::new(12), Vec::new(), Vec::new());
        for (bytes, is_last) in input.iter().map(|bytes| (*bytes, false)).chain([(&b""[..], true)]) {
            buffer.extend_from_slice(bytes);
            let emit = |text: &[u8], part| found.push(format!("{part:?} {}", text.escape_ascii()));
            let Ok(used) = framer.split(&buffer, is_last, emit) else { return (found, false) };
            buffer.drain(..used);
            assert!(buffer.len() <= if is_last { 0 } else { 12 });
        }
        (found, true)
    }

    #[test]
    fn lines_and_counts_may_be_mixed() {
        let (found, _) = split(&[b"<1>a\n\n6 <2>b\nc5 <3>d\n404 no page\n<4>cut"]);
        assert_eq!(found, ["Whole <1>a", "Whole <2>b\\nc", "Whole <3>d", "Whole 404 no page", "Head <4>cut"]);
    }

    #[test]
    fn long_messages_leave_in_pieces() {
        let (found, _) = split(&[b"<1>456789012\n<1>4567890123 <5>x\n14 <1>45678901234<2>\n"]);
        let head = "Head <1>456789012";
        assert_eq!(found, ["Whole <1>456789012", head, "Rest 3 <5>x", head, "Rest 34", "Whole <2>"]);
    }

    #[test]
    fn a_huge_count_is_refused_at_once() {
        assert_eq!(split(&[b"<1>a\n2147483648 <1"]), (vec!["Whole <1>a".to_owned()], false));
    }

    #[test]
    fn fuzzed_input_gives_the_same_messages_however_it_is_cut() {
        let mut rng = fastrand::Rng::with_seed(2);
        for _ in 0..10_000 {
            let input =
                mutate(&mut rng, &["<1>a\n6 <2>b\nc20 <3>45678901234567890<4>a line that is long\n12"]);
            assert_eq!(split(&[&input]), split(&pieces(&mut rng, &input)), "{}", input.escape_ascii());
        }
    }
}
