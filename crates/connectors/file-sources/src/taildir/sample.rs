//! The source on a sample.

use std::io::{self, Read};
use std::sync::Arc;

use tailrace_core::source::SourceContext;
use tailrace_core::trial::{Sample, SampleReader};
use tailrace_core::{Context, Result};

use super::begin::Begin;
use super::config::{Config, Group};
use super::framing::Encoding;
use super::pattern::Pattern;
use super::source::Taildir;
use crate::sample::{LineNumbers, NoEvents, PIECE_BYTES, SampledSource, is_compressed, unpacked};

/// Changes only the keys that say which files are read, from where, and where that is noted. The sample gets the
/// headers of the group that its original is in, or else of the first. Without `until_idle` the source follows the
/// sample as it grows.
pub fn open(config: &Config, context: SourceContext, sample: &Sample) -> Result<Box<dyn SampleReader>> {
    let is_following = !context.until_idle;
    if is_following && is_compressed(sample)? {
        return Ok(NoEvents::until_the_end());
    }
    let group = sample.original.as_ref().and_then(|path| config.group_of(path)).unwrap_or(0);
    let headers = config.groups.get(group).map(|group| group.headers.clone()).unwrap_or_default();
    let on_sample = Config {
        groups: vec![Group { pattern: Pattern::literal(&sample.file), headers }],
        exclude: None,
        olddirs: Vec::new(),
        position_file: None,
        begin: Begin::Start,
        ..config.clone()
    };
    let lines = line_numbers(config, sample).context(|| "cannot read the sample")?;
    let source = Taildir::open(Arc::new(on_sample), context)?;
    let mut sampled = SampledSource::new(source, lines, config.file_header.clone(), sample);
    sampled.is_following = is_following;
    Ok(Box::new(sampled))
}

/// Offsets count unpacked bytes in the file's own charset.
fn line_numbers(config: &Config, sample: &Sample) -> io::Result<LineNumbers> {
    let mut start = Vec::new();
    unpacked(&sample.file)?.take(3).read_to_end(&mut start)?;
    let mut content = unpacked(&sample.file)?;
    let fill = move |out: &mut Vec<u8>| Ok((&mut content).take(PIECE_BYTES as u64).read_to_end(out)? == 0);
    Ok(LineNumbers::new(Box::new(fill), Some(Encoding::of(config.framing.charset, &start).line_feed())))
}
