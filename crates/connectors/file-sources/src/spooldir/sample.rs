//! The source on a sample.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tailrace_core::source::SourceContext;
use tailrace_core::trial::{Sample, SampleReader};
use tailrace_core::{Context, Result};

use super::Spooldir;
use super::config::{Config, Deserializer};
use super::content::Content;
use super::place::Bom;
use crate::sample::{LineNumbers, PIECE_BYTES, SampledSource, unpacked};

/// Changes only the keys that say which files are read, when they count as whole, and where that is noted.
pub(super) fn open(
    config: &Config,
    context: SourceContext,
    sample: &Sample,
) -> Result<Box<dyn SampleReader>> {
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
    let source = Spooldir::open(Arc::new(on_sample), context)?;
    Ok(Box::new(SampledSource::new(source, lines, config.file_header.clone(), sample)))
}

/// Offsets count bytes of [`Content`].
fn line_numbers(config: &Config, sample: &Sample) -> io::Result<LineNumbers> {
    if matches!(config.deserializer, Deserializer::Avro { .. } | Deserializer::Blob { .. }) {
        return Ok(LineNumbers::new(Box::new(|_| Ok(true)), None));
    }
    let mut content = Content::open(unpacked(&sample.file)?, config.deserializer, Bom::Honoured)?;
    Ok(LineNumbers::new(Box::new(move |out| content.fill(out, PIECE_BYTES)), Some(b"\n")))
}
