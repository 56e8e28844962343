//! Figures as a person reads them.

/// `1,234,567`.
pub fn number(count: u64) -> String {
    let digits = count.to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// `1 event` or `1,200 events`.
pub fn counted(count: u64, noun: &str) -> String {
    tailrace_core::counted(number(count), noun)
}

/// A rate: `0.4` or `12,000`.
pub fn rate(per_second: f64) -> String {
    if per_second > 0.0 && per_second < 10.0 {
        format!("{per_second:.1}")
    } else {
        number(per_second.round() as u64)
    }
}

/// `350 ms`, `12 s`, `5 min`, `3.5 h` or `4 days`.
pub fn time(seconds: f64) -> String {
    match seconds {
        ..0.01 => format!("{:.1} ms", seconds * 1000.0),
        ..1.0 => format!("{:.0} ms", seconds * 1000.0),
        ..10.0 => format!("{seconds:.1} s"),
        ..120.0 => format!("{seconds:.0} s"),
        ..7200.0 => format!("{:.0} min", seconds / 60.0),
        ..172_800.0 => format!("{:.1} h", seconds / 3600.0),
        _ => format!("{} days", number((seconds / 86_400.0) as u64)),
    }
}

/// `512 bytes` or `1.5 MiB`.
pub fn bytes(count: u64) -> String {
    let units = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10)];
    match units.into_iter().find(|(_, shift)| count >> shift > 0) {
        Some((unit, shift)) => format!("{:.1} {unit}", count as f64 / (1u64 << shift) as f64),
        None => counted(count, "byte"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_read_well() {
        assert_eq!([0, 999, 1000, 1_234_567].map(number), ["0", "999", "1,000", "1,234,567"]);
        assert_eq!([0.35, 12.0, 300.0, 12_600.0].map(time), ["350 ms", "12 s", "5 min", "3.5 h"]);
        assert_eq!([1, 512, 3 << 19].map(bytes), ["1 byte", "512 bytes", "1.5 MiB"]);
        assert_eq!(
            [0, 1, 1200].map(|count| counted(count, "event")),
            ["0 events", "1 event", "1,200 events"]
        );
    }
}
