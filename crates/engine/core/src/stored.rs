//! Small versioned values: source cursors, sink state and prepared commits.
//!
//! A value is one version byte followed by its [postcard](https://postcard.jamesmunns.com/wire-format)
//! encoding. Postcard goes by position, so a change to a released type needs a new version,
//! and a step in [`Stored::migrate`] that reads the old one.

use std::cmp::Ordering;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Error, ErrorKind, Result};

/// A type that outlives the process.
pub trait Stored: Serialize + DeserializeOwned {
    /// What error messages call it, such as `taildir cursor`.
    const NAME: &'static str;
    /// The version that this build writes. The first is 1.
    const VERSION: u8;

    /// Turns a value of an earlier version into today's. A type past version 1 keeps each released layout as a
    /// private type, [reads](Encoded::read) the one that `older.version` names, and converts it.
    fn migrate(older: Encoded<'_>) -> Result<Self> {
        Err(older.unknown())
    }

    /// The bytes to store.
    fn to_bytes(&self) -> Result<Vec<u8>> {
        postcard::to_extend(self, vec![Self::VERSION])
            .map_err(|cause| ErrorKind::Bug.fatal(format!("cannot encode the {}: {cause}", Self::NAME)))
    }

    /// Reads what this or an earlier release wrote, and refuses a later version by name.
    fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let Some((&version, bytes)) = bytes.split_first() else {
            return Err(ErrorKind::Damage.fatal(format!("the stored {} is empty", Self::NAME)));
        };
        let encoded = Encoded { version, name: Self::NAME, bytes };
        match version.cmp(&Self::VERSION) {
            Ordering::Less => Self::migrate(encoded),
            Ordering::Equal => encoded.read(),
            Ordering::Greater => Err(ErrorKind::LaterRelease.fatal(format!(
                "the stored {} has format version {version} and this build reads up to version {}; \
                 run the Tailrace release that wrote it, or a later one",
                Self::NAME,
                Self::VERSION
            ))),
        }
    }
}

/// A stored value that has not been decoded yet.
#[derive(Clone, Copy, Debug)]
pub struct Encoded<'a> {
    /// The version that it was written in.
    pub version: u8,
    name: &'static str,
    bytes: &'a [u8],
}

impl Encoded<'_> {
    /// Decodes it as `Layout`, the type that its version was written from.
    pub fn read<Layout: DeserializeOwned>(self) -> Result<Layout> {
        postcard::from_bytes(self.bytes).map_err(|cause| {
            ErrorKind::Damage.fatal(format!("the stored {} is unreadable: {cause}", self.name))
        })
    }

    /// Decodes it as a `Layout` that has since gained fields at its end, which get the values in `added`.
    pub fn read_followed_by<Layout: DeserializeOwned>(self, added: &impl Serialize) -> Result<Layout> {
        let bytes =
            postcard::to_extend(added, self.bytes.to_vec()).map_err(|cause| ErrorKind::Bug.fatal(cause))?;
        Encoded { bytes: &bytes, ..self }.read()
    }

    /// The error for a version that no release wrote.
    pub fn unknown(self) -> Error {
        ErrorKind::Damage.fatal(format!(
            "the stored {} is unreadable: no release wrote format version {}",
            self.name, self.version
        ))
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Place {
        name: String,
        offset: u64,
    }

    impl Stored for Place {
        const NAME: &'static str = "place";
        const VERSION: u8 = 2;

        fn migrate(older: Encoded<'_>) -> Result<Self> {
            match older.version {
                1 => Ok(Self { name: String::new(), offset: older.read()? }),
                _ => Err(older.unknown()),
            }
        }
    }

    #[test]
    fn an_earlier_version_is_migrated_and_a_later_one_is_refused() -> Result<()> {
        let place = Place { name: "a".into(), offset: 7 };
        assert_eq!(Place::from_bytes(&place.to_bytes()?)?, place);
        assert_eq!(Place::from_bytes(&[1, 7])?, Place { name: String::new(), offset: 7 });

        let refusal = |bytes: &[u8]| Place::from_bytes(bytes).err().map(|error| error.to_string());
        assert!(refusal(&[3, 7]).is_some_and(|text| text.contains("run the Tailrace release that wrote it")));
        assert!(refusal(&[0, 7]).is_some_and(|text| text.contains("no release wrote format version 0")));
        assert!(refusal(&[1]).is_some_and(|text| text.contains("the stored place is unreadable")));
        Ok(())
    }
}
