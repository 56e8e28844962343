//! Small versioned values: source cursors, sink state and prepared commits.
//!
//! A value is one version byte followed by its [postcard](https://postcard.jamesmunns.com/wire-format)
//! encoding. Postcard goes by position, so a change to a released type needs a new version.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// A type that outlives the process.
pub trait Stored: Serialize + DeserializeOwned {
    /// What error messages call it, such as `taildir cursor`.
    const NAME: &'static str;
    /// The version that this build writes.
    const VERSION: u8;

    /// The bytes to store.
    fn to_bytes(&self) -> Result<Vec<u8>> {
        postcard::to_extend(self, vec![Self::VERSION])
            .map_err(|cause| Error::fatal(format!("cannot encode the {}: {cause}", Self::NAME)))
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote, and refuses another version by name.
    fn from_bytes(bytes: &[u8]) -> Result<Self> {
        match bytes.split_first() {
            Some((&version, rest)) if version == Self::VERSION => postcard::from_bytes(rest)
                .map_err(|cause| Error::fatal(format!("the stored {} is unreadable: {cause}", Self::NAME))),
            Some((version, _)) => Err(Error::fatal(format!(
                "the stored {} has format version {version} and this build reads version {}; \
                 run the Tailrace release that wrote it, or a later one",
                Self::NAME,
                Self::VERSION
            ))),
            None => Err(Error::fatal(format!("the stored {} is empty", Self::NAME))),
        }
    }
}
