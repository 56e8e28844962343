//! Letting go of the parts of the program that only its start needed.
//!
//! Relocating the program and reading a configuration touch about 15 MiB of its file, more than a flow uses
//! afterwards. Those pages would count as the agent's for the rest of its life.

use std::ops::Range;

/// Unmaps the program's unchanged pages. The kernel maps one again, from its cache, when it is next used.
#[allow(unsafe_code, reason = "no safe wrapper advises on memory that the loader mapped")]
pub fn release_start_up_pages() {
    let (Ok(program), Ok(maps)) = (std::env::current_exe(), std::fs::read_to_string("/proc/self/smaps"))
    else {
        return;
    };
    for range in unchanged(&maps, &program.to_string_lossy()) {
        // SAFETY: the range is a read-only mapping of a file and holds no page of its own, so every byte
        // reads the same afterwards. A failure changes nothing.
        unsafe { libc::madvise(range.start as *mut libc::c_void, range.len(), libc::MADV_DONTNEED) };
    }
}

/// The read-only mappings of `file` in an `smaps` listing, but for those that the loader or a debugger wrote to.
fn unchanged(maps: &str, file: &str) -> Vec<Range<usize>> {
    let (mut found, mut candidate, mut zero_counts) = (Vec::new(), None, 0);
    for line in maps.lines() {
        let mut words = line.split_whitespace();
        match (words.next(), words.next()) {
            (Some("Anonymous:" | "Swap:"), Some("0")) => zero_counts += 1,
            (Some(addresses), Some(access)) if !addresses.ends_with(':') => {
                let is_wanted = matches!(access, "r--p" | "r-xp") && line.ends_with(&format!(" {file}"));
                (candidate, zero_counts) = (range(addresses).filter(|_| is_wanted), 0);
            }
            _ => {}
        }
        found.extend(candidate.take_if(|_| zero_counts == 2));
    }
    found
}

fn range(addresses: &str) -> Option<Range<usize>> {
    let (start, end) = addresses.split_once('-')?;
    Some(usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?)
}

#[cfg(test)]
mod tests {
    #[test]
    fn spares_every_mapping_that_could_hold_a_change() {
        let mapping = |start: usize, access: &str, file: &str, anonymous: u32, swap: u32| {
            let end = start + 0x10;
            format!(
                "{start:x}-{end:x} {access} 0 fe:00 7   {file}\nAnonymous: {anonymous} kB\nSwap: {swap} kB\n"
            )
        };
        let maps = [
            mapping(0x100, "r-xp", "/bin/t", 0, 0),
            mapping(0x200, "r--p", "/bin/t", 4, 0),
            mapping(0x300, "r--p", "/bin/t", 0, 4),
            mapping(0x400, "rw-p", "/bin/t", 0, 0),
            mapping(0x500, "r-xp", "/usr/bin/t", 0, 0),
            mapping(0x600, "r--p", "/bin/t", 0, 0),
        ];
        assert_eq!(super::unchanged(&maps.concat(), "/bin/t"), [0x100..0x110, 0x600..0x610]);
    }
}
