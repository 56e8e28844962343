//! Whether a file is still open for writing.

use std::fs::File;

/// What the kernel says about a file's writers at one moment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Writers {
    /// Some process has it open for writing.
    Yes,
    /// None has, though one may open it again.
    No,
    /// The file is another user's and the agent lacks `CAP_LEASE`, or other hosts can write to it.
    Unknown,
}

/// File systems whose writers may be out of this kernel's sight, by the magic numbers of `statfs(2)`.
/// Some refuse every lease, as if there were a writer, and others grant one in spite of a remote writer.
const SHARED_FILE_SYSTEMS: [u32; 15] = [
    0x0000_6969, // NFS
    0x0000_517b, // SMB
    0xff53_4d42, // CIFS
    0xfe53_4d42, // SMB2
    0x6573_5546, // FUSE: sshfs, GlusterFS, virtiofs, object stores
    0x0102_1997, // 9P
    0x00c3_6400, // Ceph
    0x5346_414f, // OpenAFS
    0x6b41_4653, // kAFS
    0x7461_636f, // OCFS2
    0x0116_1970, // GFS2
    0x0bd0_0bd0, // Lustre
    0x4750_4653, // GPFS
    0x1983_0326, // BeeGFS
    0x786f_4256, // VirtualBox's shared folders
];

impl Writers {
    /// Asks about a file that is open for reading only. It takes four system calls.
    pub fn of(file: &File) -> Self {
        match rustix::fs::fstatfs(file) {
            Ok(system) if !SHARED_FILE_SYSTEMS.contains(&(system.f_type as u32)) => {}
            _ => return Self::Unknown,
        }
        match tailrace_disk::has_writer(file) {
            Ok(true) => Self::Yes,
            Ok(false) => Self::No,
            Err(_) => Self::Unknown,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_is_seen_and_what_takes_no_lease_is_unknown() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("a");
        let _writer = File::create(&path).unwrap();
        assert_eq!(Writers::of(&File::open(&path).unwrap()), Writers::Yes);
        assert_eq!(Writers::of(&File::open(std::env::current_exe().unwrap()).unwrap()), Writers::No);
        assert_eq!(Writers::of(&File::open(dir.path()).unwrap()), Writers::Unknown);
    }
}
