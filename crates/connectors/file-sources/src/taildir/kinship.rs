//! Judging by content whether a file has to do with a stream.

use std::io;

use super::content::{Content, Stat};
use super::stream::Stream;

/// What a file is to a stream that has lost its own.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kin {
    /// It holds what was read, so the stream can go on in it.
    Heir,
    /// It is a copy that ends before the stream's position: all of it has been read.
    EarlyCopy,
    Stranger,
}

pub fn kin(stream: &Stream, content: &mut Content, stat: &Stat) -> io::Result<Kin> {
    let state = &stream.state;
    if state.head.whole.is_empty() || !content.holds(state.head.first_line)? {
        return Ok(Kin::Stranger);
    }
    let has_head = content.holds(state.head.whole)?;
    let length = content.length(stat)?;
    let fits = length >= state.head.whole.end().max(state.witness.end()).max(stream.position);
    // A file that is too short to show all the marks may be a later generation that starts alike. A copy
    // can only be that short if it was begun before the last write that the stream saw.
    let is_later = stat.begun() > state.stat.modified || stat.id.is(state.stat.id);
    if (!has_head && length >= state.head.whole.end()) || (!fits && is_later) {
        return Ok(Kin::Stranger);
    }
    if length < stream.position {
        return Ok(Kin::EarlyCopy);
    }
    let agrees =
        content.holds(state.tail)? && (length < state.witness.end() || content.holds(state.witness)?);
    Ok(if agrees { Kin::Heir } else { Kin::Stranger })
}

/// Whether `content` could become the stream's heir by growing, as while a file is being put back.
pub fn may_become_heir(stream: &Stream, content: &mut Content, stat: &Stat) -> io::Result<bool> {
    let state = &stream.state;
    if stat.size >= state.length || state.head.whole.is_empty() || content.is_compressed() {
        return Ok(false);
    }
    for sample in [state.head.first_line, state.head.whole, state.tail] {
        if sample.end() <= stat.size && !content.holds(sample)? {
            return Ok(false);
        }
    }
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
