//! The source on a sample.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::time::Duration;

use tailrace_core::source::SourceContext;
use tailrace_core::trial::{Sample, SampleReader};
use tailrace_core::{Context, Result};

use super::Spooldir;
use super::config::{Config, Deserializer};
use super::content::Content;
use super::place::Bom;
use crate::sample::{LineNumbers, NoEvents, PIECE_BYTES, SampledSource, is_compressed, unpacked};

/// Changes only the keys that say which files are read, when they count as whole, and where that is noted.
/// Without `until_idle` the sample is still growing, and is read only if more input cannot change its events.
pub(super) fn open(
    config: &Config,
    context: SourceContext,
    sample: &Sample,
) -> Result<Box<dyn SampleReader>> {
    if !context.until_idle {
        if !matches!(config.deserializer, Deserializer::Line { .. }) || is_compressed(sample)? {
            return Ok(NoEvents::until_the_end());
        }
        if !ends_a_line(sample).context(|| "cannot read the sample")? {
            return Ok(Box::new(NoEvents));
        }
    }
    let spool_dir = sample.file.with_file_name("");
    let on_sample = Config {
        tracker_dir: spool_dir.join(".tracker"),
        state_dir: spool_dir.join(".tracker/state"),
        spool_dir,
        // No name ends like this, so the copy of a finished file is read too.
        suffix: "/".to_owned(),
        include: None,
        ignore: None,
        settle_time: Duration::ZERO,
        last_line_timeout: Some(Duration::ZERO),
        late_write_timeout: Duration::ZERO,
        ..config.clone()
    };
    let lines = line_numbers(config, sample).context(|| "cannot read the sample")?;
    let source = Spooldir::open(Arc::new(on_sample), SourceContext { until_idle: true, ..context })?;
    Ok(Box::new(SampledSource::new(source, lines, config.file_header.clone(), sample)))
}

fn ends_a_line(sample: &Sample) -> io::Result<bool> {
    let (file, mut last) = (File::open(&sample.file)?, [0]);
    file.read_at(&mut last, file.metadata()?.len().saturating_sub(1))?;
    Ok(last == *b"\n")
}

/// Offsets count bytes of [`Content`].
fn line_numbers(config: &Config, sample: &Sample) -> io::Result<LineNumbers> {
    if matches!(config.deserializer, Deserializer::Avro { .. } | Deserializer::Blob { .. }) {
        return Ok(LineNumbers::new(Box::new(|_| Ok(true)), None));
    }
    let mut content = Content::open(unpacked(&sample.file)?, config.deserializer, Bom::Honoured)?;
    Ok(LineNumbers::new(Box::new(move |out| content.fill(out, PIECE_BYTES)), Some(b"\n")))
}
