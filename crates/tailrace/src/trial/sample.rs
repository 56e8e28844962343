//! From a sample to events, by the source's own code.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use tailrace_core::plan::{Sampling, SourceNode};
use tailrace_core::source::SourceContext;
use tailrace_core::trial::{Sample, SampleReader};
use tailrace_core::{RealHost, printable};

use super::copy::Copier;
use super::input::Input;
use super::stream::Stream;
use crate::logging;

/// Has a source make events of a file, or else of standard input. A copy, if the source needs one, goes into `folder`.
pub fn read(
    name: &str,
    source: &SourceNode,
    path: Option<&Path>,
    folder: &Path,
) -> Result<Box<dyn SampleReader>> {
    let input = Input::open(path).with_context(|| format!("cannot read {}", shown(path)))?;
    let cutter = match source.plan.sampling.clone() {
        Some(Sampling::File(open)) => {
            let (name, sample) = (name.to_owned(), store(b"", path, folder)?);
            let file = sample.file.clone();
            let open = move |until_idle| open((context(&name, until_idle), sample.clone()));
            return Ok(Box::new(Copier::new(input, file, Box::new(open))));
        }
        Some(Sampling::Stream(open)) => Some(open(context(name, true))?),
        None => None,
    };
    Ok(Box::new(Stream::new(input, cutter).with_context(|| format!("cannot read {}", shown(path)))?))
}

/// Writes `content` into a new folder, under the name of the file that it comes from.
pub fn store(content: &[u8], original: Option<&Path>, folder: &Path) -> Result<Sample> {
    // A source may pass over a hidden file.
    let name = original.and_then(Path::file_name).filter(|name| !name.as_bytes().starts_with(b"."));
    let file = folder.join(name.unwrap_or(OsStr::new("stdin")));
    fs::create_dir_all(folder).and_then(|()| fs::write(&file, content)).context("cannot copy the sample")?;
    logging::name_copy(shown(Some(&file)), shown(original));
    Ok(Sample { file, original: original.map(std::path::absolute).transpose()? })
}

/// Has a source of files make events of a sample that is stored.
pub fn read_stored(name: &str, source: &SourceNode, sample: Sample) -> Result<Box<dyn SampleReader>> {
    let Some(Sampling::File(open)) = &source.plan.sampling else { bail!("the source does not read files") };
    Ok(open((context(name, true), sample))?)
}

fn context(name: &str, until_idle: bool) -> SourceContext {
    let (resume, marks, tally) = Default::default();
    let (name, host) = (name.to_owned(), Arc::new(RealHost::default()));
    SourceContext { name, resume, marks, has_history: false, until_idle, host, tally }
}

fn shown(path: Option<&Path>) -> String {
    path.map_or_else(|| "standard input".to_owned(), |path| printable(path.as_os_str().as_bytes()))
}
