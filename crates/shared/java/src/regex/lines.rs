//! Java's `^` and `$` on a text with line breaks, in linear time.
//!
//! The `regex` crate cannot be taught them, and as look-around they would make a pattern backtrack, so that
//! `.*ERROR.*$` took quadratic time. The pattern is therefore compiled with a stand-in for each anchor, and
//! its automaton is walked here. The walk backtracks too, but never takes a fork twice at one position.

use std::ops::Range;

use regex_automata::nfa::thompson::{self, NFA, State};
use regex_automata::util::look::Look;
use regex_automata::util::primitives::StateID;

use super::{COMPILED_BYTES_MAX, TooComplex};

/// The characters that end a line in Java.
pub(super) const LINE_BREAKS: [char; 5] = ['\n', '\r', '\u{85}', '\u{2028}', '\u{2029}'];
/// What one search may hold. A greedy repeat takes about 25 bytes for each character that it passes over.
const SEARCH_BYTES_MAX: usize = 256 << 20;

// The stand-ins are assertions that a translation has no other use for, and `holds` gives them Java's meaning. The
// first of each pair is for any line break, and the second for `(?d)`, where only a line feed is one.

/// For `(?m)^`.
pub(super) const LINE_START: [&str; 2] = ["(?mR:^)", "(?m:^)"];
/// For `(?m)$`.
pub(super) const LINE_END: [&str; 2] = ["(?mR:$)", "(?m:$)"];
/// For `$` and `\Z`.
pub(super) const LAST_LINE_END: [&str; 2] = [r"\b{end}", r"\b{end-half}"];

fn holds(nfa: &NFA, look: Look, text: &str, at: usize) -> bool {
    let Some((before, after)) = text.split_at_checked(at) else { return false };
    let splits_pair = || before.ends_with('\r') && after.starts_with('\n');
    let is_one_break = || after == "\r\n" || after.strip_prefix(LINE_BREAKS) == Some("");
    match look {
        Look::StartCRLF => {
            !after.is_empty() && (at == 0 || (before.ends_with(LINE_BREAKS) && !splits_pair()))
        }
        Look::StartLF => !after.is_empty() && (at == 0 || before.ends_with('\n')),
        Look::EndCRLF => after.is_empty() || (after.starts_with(LINE_BREAKS) && !splits_pair()),
        Look::EndLF => after.is_empty() || after.starts_with('\n'),
        Look::WordEndUnicode => after.is_empty() || (is_one_break() && !splits_pair()),
        Look::WordEndHalfUnicode => after.is_empty() || after == "\n",
        _ => nfa.look_matcher().matches(look, text.as_bytes(), at),
    }
}

/// A translation with stand-ins, compiled.
#[derive(Debug)]
pub(super) struct LineRegex {
    nfa: NFA,
    /// For each state, how many before it are forks.
    fork_numbers: Vec<usize>,
    forks: usize,
}

impl LineRegex {
    pub fn new(pattern: &str) -> Result<Self, String> {
        let config = thompson::Config::new().nfa_size_limit(Some(COMPILED_BYTES_MAX));
        let nfa = NFA::compiler().configure(config).build(pattern).map_err(|why| why.to_string())?;
        let (mut fork_numbers, mut forks) = (Vec::new(), 0);
        for state in nfa.states() {
            fork_numbers.push(forks);
            forks += usize::from(matches!(state, State::Union { .. } | State::BinaryUnion { .. }));
        }
        Ok(Self { nfa, fork_numbers, forks })
    }

    /// The groups of the first match that starts at `from` or later.
    pub fn captures_at(
        &self,
        text: &str,
        from: usize,
    ) -> Result<Option<impl Iterator<Item = Option<Range<usize>>>>, TooComplex> {
        let slots = vec![None; self.nfa.group_info().slot_len()];
        let mut search = Search { regex: self, text, from, slots, pending: Vec::new(), taken: Vec::new() };
        let last = if self.nfa.is_always_start_anchored() { from } else { text.len() };
        for start in (from..=last).filter(|start| text.is_char_boundary(*start)) {
            if search.matches_at(start)? {
                let slots = search.slots;
                let group = move |slot: usize| Some(slots[slot]?..slots[slot + 1]?);
                return Ok(Some((0..self.nfa.group_info().slot_len()).step_by(2).map(group)));
            }
        }
        Ok(None)
    }
}

struct Search<'a> {
    regex: &'a LineRegex,
    text: &'a str,
    from: usize,
    /// The start and the end of each group.
    slots: Vec<Option<usize>>,
    pending: Vec<Step>,
    /// A bit for each fork at each position since `from`. What failed from one start fails from the next.
    taken: Vec<u64>,
}

enum Step {
    Follow(StateID, usize),
    Restore(usize, Option<usize>),
}

impl Search<'_> {
    fn matches_at(&mut self, start: usize) -> Result<bool, TooComplex> {
        self.pending.push(Step::Follow(self.regex.nfa.start_anchored(), start));
        while let Some(step) = self.pending.pop() {
            match step {
                Step::Follow(state, at) if self.follow(state, at)? => return Ok(true),
                Step::Follow(..) => {}
                Step::Restore(slot, earlier) => self.slots[slot] = earlier,
            }
        }
        Ok(false)
    }

    /// Takes the preferred way at each fork, and leaves the others pending.
    fn follow(&mut self, mut state: StateID, mut at: usize) -> Result<bool, TooComplex> {
        let (nfa, bytes) = (&self.regex.nfa, self.text.as_bytes());
        loop {
            let consume = |next: Option<StateID>| next.map(|next| (next, at + 1));
            let step = match nfa.state(state) {
                State::Match { .. } => return Ok(true),
                State::Fail => None,
                State::ByteRange { trans } => consume(trans.matches(bytes, at).then_some(trans.next)),
                State::Sparse(transitions) => consume(transitions.matches(bytes, at)),
                State::Dense(transitions) => consume(transitions.matches(bytes, at)),
                State::Look { look, next } => holds(nfa, *look, self.text, at).then_some((*next, at)),
                State::Capture { next, slot, .. } => {
                    self.pending.push(Step::Restore(slot.as_usize(), self.slots[*slot].replace(at)));
                    Some((*next, at))
                }
                State::BinaryUnion { alt1, alt2 } => self.fork(state, &[*alt1, *alt2], at)?,
                State::Union { alternates } => self.fork(state, alternates, at)?,
            };
            let Some(step) = step else { return Ok(false) };
            (state, at) = step;
        }
    }

    fn fork(
        &mut self,
        fork: StateID,
        ways: &[StateID],
        at: usize,
    ) -> Result<Option<(StateID, usize)>, TooComplex> {
        let bit = (at - self.from) * self.regex.forks + self.regex.fork_numbers[fork];
        let (word, mask) = (bit / 64, 1 << (bit % 64));
        if word * size_of::<u64>() + self.pending.len() * size_of::<Step>() > SEARCH_BYTES_MAX {
            return Err(TooComplex);
        }
        if word >= self.taken.len() {
            self.taken.resize(word + 1, 0);
        }
        if self.taken[word] & mask != 0 {
            return Ok(None);
        }
        self.taken[word] |= mask;
        self.pending.extend(ways.iter().skip(1).rev().map(|way| Step::Follow(*way, at)));
        Ok(ways.first().map(|way| (*way, at)))
    }
}
