//! Reading Avro schemas from HDFS, with the sink's own identity.
//!
//! A sender chooses the URL in a header. So only clusters that the configuration names are asked: any
//! other host would be offered the sink's credentials, and could stall the channel by never answering.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tailrace_core::settings::Settings;
use tailrace_core::{Error, ErrorKind, Result};
use tailrace_formats::{Format, ReadSchema};
use tailrace_storage::{HadoopConfig, Location, Storage};

const SCHEMA_URL: &str = "serializer.schemaURL";

/// A reader for the cluster of `output`, of `fs.defaultFS` and of `schemaURL`.
pub(super) fn reader(
    settings: &mut Settings,
    format: &Format,
    output: &Location,
    hadoop: HadoopConfig,
    open: impl Fn(&str) -> Result<Box<dyn Storage>> + Send + Sync + 'static,
) -> ReadSchema {
    let stated = format.schema_url().filter(|url| !url.to_ascii_lowercase().starts_with("file:"));
    let stated = stated.and_then(|url| {
        let refuse = |why| _ = settings.error(SCHEMA_URL, format!("{SCHEMA_URL} cannot be used: {why}"));
        let at = Location::parse(url, &hadoop).and_then(|at| match at.bucket() {
            Some(_) => Err("schemas are not read from S3; copy it to a local file".to_owned()),
            None => Ok(at),
        });
        at.map_err(refuse).ok()
    });
    let known = [Some(output.clone()), Location::parse("/", &hadoop).ok(), stated].into_iter().flatten();
    let clusters: Vec<_> =
        known.filter(|at| at.bucket().is_none()).map(|at| (at.file_system, Mutex::new(None))).collect();
    Arc::new(move |url, limit| {
        let at = Location::parse(url, &hadoop).map_err(|_| io::ErrorKind::Unsupported)?;
        let is_named =
            |(address, _): &&(String, _)| bare(address).eq_ignore_ascii_case(bare(&at.file_system));
        let (address, kept) = clusters.iter().find(is_named).ok_or(io::ErrorKind::Unsupported)?;
        let mut kept = kept.lock();
        // A client that has failed is not kept.
        let storage = kept.take().map_or_else(|| open(address), Ok);
        // Whatever keeps a client from opening, such as a missing keytab, is no fault of the event's.
        let storage: Box<dyn Storage> = storage.map_err(io::Error::other)?;
        let exists = storage.exists(&at.path).map_err(classify)?;
        let bytes = exists.then(|| storage.read_end(&at.path, limit)).transpose().map_err(classify)?;
        *kept = Some(storage);
        bytes.ok_or_else(|| io::Error::new(io::ErrorKind::NotFound, "there is no such file"))
    })
}

/// An address without the NameNode's default port.
fn bare(address: &str) -> &str {
    address.strip_suffix(":8020").unwrap_or(address)
}

/// Tells what the NameNode holds against this one path from an outage.
fn classify(error: Error) -> io::Error {
    let kind = match error.kind() {
        ErrorKind::PermissionDenied => io::ErrorKind::PermissionDenied,
        ErrorKind::NotFound => io::ErrorKind::NotFound,
        _ => io::ErrorKind::Other,
    };
    io::Error::new(kind, error)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_that_cannot_be_opened_makes_the_sink_wait() {
        for kind in [ErrorKind::NotFound, ErrorKind::PermissionDenied] {
            let (mut settings, hadoop) = (Settings::default(), HadoopConfig::default());
            let format = Format::for_serializer(&mut settings, "serializer");
            let output = Location::parse("hdfs://127.0.0.1:1/out", &hadoop).unwrap();
            let open = move |_: &str| Err(kind.retry("cannot read the keytab"));
            let read = reader(&mut settings, &format, &output, hadoop, open);
            assert_eq!(read("hdfs://127.0.0.1:1/word.avsc", 100).unwrap_err().kind(), io::ErrorKind::Other);
        }
    }
}
