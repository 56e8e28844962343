//! From a configuration to the plan that opens a channel and its dead letters.

use std::sync::Arc;
use std::time::Duration;

use tailrace_core::channel::{Archive, Channel, ChannelContext};
use tailrace_core::plan::{ChannelKind, ChannelPlan, Opener};
use tailrace_disk::Disk;

use crate::accounts::read_dead_letter_account;
use crate::config::{Config, DEAD_LETTERS_DIR};
use crate::folders::Folders;
use crate::local::LocalChannel;
use crate::recovery;

impl Config {
    /// The plan of this channel on `disk`.
    pub fn plan(self, disk: Arc<dyn Disk>, transaction_capacity: u64, keep_alive: Duration) -> ChannelPlan {
        let shared = || (self.clone(), disk.clone());
        let open: Opener<ChannelContext, dyn Channel> = {
            let (config, disk) = shared();
            Arc::new(move |context| {
                Ok(Box::new(LocalChannel::open(disk.clone(), context.host.clone(), config.placed(&context))?))
            })
        };
        let open_dead_letters: Opener<ChannelContext, dyn Archive> = {
            let (config, disk) = shared();
            Arc::new(move |context| {
                let config = config.dead_letters(&context);
                Ok(Box::new(LocalChannel::open(disk.clone(), context.host, config)?))
            })
        };
        let count_dead_letters: Opener<ChannelContext, _> = {
            let (config, disk) = shared();
            Arc::new(move |context| {
                read_dead_letter_account(&disk, &config.placed(&context).dirs).map(Box::new)
            })
        };
        let Self { kind, durability, capacity, dirs: data_dirs, checkpoint_dir, .. } = self.clone();
        ChannelPlan {
            kind,
            durability,
            capacity,
            byte_capacity: None,
            spare_disk_bytes: self.segment_bytes.saturating_add(self.minimum_free_bytes),
            transaction_capacity,
            keep_alive,
            minimum_free_bytes: self.minimum_free_bytes,
            dead_letter_capacity: self.dead_letter_capacity,
            limit_keys: &[],
            data_dirs,
            checkpoint_dir,
            open,
            broker: None,
            open_dead_letters,
            count_dead_letters,
            read_dead_letters: Arc::new(move |context| {
                let folders = Folders::look(disk.clone(), &self.dead_letters(&context).dirs)?;
                let letters = folders.map(|folders| recovery::unreleased(folders, ChannelKind::File));
                Ok(Box::new(letters.transpose()?.into_iter().flatten()))
            }),
        }
    }

    fn placed(&self, context: &ChannelContext) -> Self {
        let dirs = if self.dirs.is_empty() { vec![context.default_dir.clone()] } else { self.dirs.clone() };
        Self { dirs, ..self.clone() }
    }

    fn dead_letters(&self, context: &ChannelContext) -> Self {
        let dirs = self.placed(context).dirs.iter().take(1).map(|dir| dir.join(DEAD_LETTERS_DIR)).collect();
        // Segments are small, because one letter that stays keeps its whole segment on the disk.
        let (capacity, segment_bytes) = (self.dead_letter_capacity, 4 << 20);
        Self { capacity, segment_bytes, minimum_free_bytes: 0, ..Self::file(dirs) }
    }
}
