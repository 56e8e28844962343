//! Judging by content whether a file has to do with a stream.

use std::io;

use crate::taildir::content::{Content, Stat};
use crate::taildir::stream::Stream;

/// What a file is to a stream that has lost its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Likeness {
    /// It holds what was read, so the stream can go on in it.
    Replacement,
    /// It may be a copy that ends before the stream's position. If so, all of it has been read.
    EarlyCopy,
    Unrelated,
}

pub fn likeness(stream: &Stream, content: &mut Content, stat: &Stat) -> io::Result<Likeness> {
    let state = &stream.state;
    // An empty stream would fit every file.
    if state.head.whole.is_empty() || !content.holds(state.head.first_line)? {
        return Ok(Likeness::Unrelated);
    }
    let has_head = content.holds(state.head.whole)?;
    let length = content.length(stat)?;
    if length >= state.head.whole.end() && !has_head {
        return Ok(Likeness::Unrelated);
    }
    // A file that is too short to show all the samples may be a later generation with the same banner. A copy
    // can only be that short if it was begun before the last write that the stream saw.
    let is_short = length < state.head.whole.end().max(state.lookahead.end()).max(stream.position);
    let is_later = stat.begun() > state.stat.modified || stat.id.is(state.stat.id);
    if is_short && is_later {
        return Ok(Likeness::Unrelated);
    }
    if length < stream.position {
        return Ok(Likeness::EarlyCopy);
    }
    let reaches_lookahead = length >= state.lookahead.end();
    let differs = !content.holds(state.tail)? || (reaches_lookahead && !content.holds(state.lookahead)?);
    Ok(if differs { Likeness::Unrelated } else { Likeness::Replacement })
}

/// Whether `content` could become the stream's replacement by growing, as while a file is being put back.
pub fn may_become_replacement(stream: &Stream, content: &mut Content, stat: &Stat) -> io::Result<bool> {
    let state = &stream.state;
    if stat.size >= state.length || state.head.whole.is_empty() || content.is_compressed() {
        return Ok(false);
    }
    for sample in [state.head.first_line, state.head.whole, state.tail] {
        if sample.end() <= stat.size && !content.holds(sample)? {
            return Ok(false);
        }
    }
    // No sample covers a part of the first line, but a line end within it shows that it is another line.
    let is_in_first_line = stat.size < state.head.first_line.end();
    Ok(!is_in_first_line || !content.read(0, stat.size.min(state.head.first_line.len))?.contains(&b'\n'))
}

/// Whether `whole` starts with all of `part`, judging by both ends of `part`.
pub fn starts_with(whole: &mut Content, part: &mut Content, part_stat: &Stat) -> io::Result<bool> {
    if !whole.holds(part.head()?.whole)? {
        return Ok(false);
    }
    let length = part.length(part_stat)?;
    whole.holds(part.sample_before(length)?)
}
