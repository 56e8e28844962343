//! What one event may cost. `docs/limits.md` states these figures, and so do the reasons below.

use crate::Misfit;

/// The most nulls in one row. A `{}` of two bytes in a list of wide structs takes one for each member, so the size
/// of a body says little about the size of its row.
const NULLS_MAX: usize = 4_000_000;
/// The most bytes of any null but one of `fixed(N)`, which counts as several.
const NULL_BYTES: usize = 16;
/// The most members of an object that is read a second time. That pass holds about 200 bytes for each.
pub(crate) const MEMBERS_MAX: usize = 100_000;
/// The most characters in a value that names a partition. Every later commit to the table copies it.
pub(crate) const PARTITION_CHARS_MAX: usize = 4096;

/// The nulls of the row that is being made, those that were taken back included.
#[derive(Default)]
pub(crate) struct Nulls(usize);

impl Nulls {
    /// Counts one that takes `bytes`, unless the row has too many.
    #[inline]
    pub fn add(&mut self, bytes: usize) -> Result<(), Misfit> {
        self.0 += bytes.div_ceil(NULL_BYTES).max(1);
        if self.0 > NULLS_MAX {
            return Err(Misfit::too_large(
                "brings its row to over 4,000,000 nulls, as a long list of nearly empty objects does",
            ));
        }
        Ok(())
    }

    /// About how much memory they take.
    pub fn bytes(&self) -> usize {
        self.0 * NULL_BYTES / 2
    }
}

pub(crate) fn too_many_members() -> Misfit {
    Misfit::too_large("has over 100,000 members")
}

pub(crate) fn too_deep() -> Misfit {
    Misfit::too_large("nests more than 200 deep")
}
