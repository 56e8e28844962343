//! What the parsers' tests share.

use fastrand::Rng;
use tailrace_core::Batch;

/// One of `samples` with a few bytes changed, inserted, removed or repeated.
pub(crate) fn mutate(rng: &mut Rng, samples: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut bytes = samples[rng.usize(..samples.len())].as_ref().to_vec();
    for _ in 0..rng.usize(..5) {
        let start = rng.usize(..=bytes.len());
        let end = bytes.len().min(start + rng.usize(..6));
        let patch = match rng.u8(..4) {
            0 => Vec::new(),
            1 => bytes[start..end].repeat(rng.usize(2..20)),
            2 => (start..end).map(|_| rng.u8(..)).collect(),
            _ => rng.choice(b"<>-:.+ \n\0\xff019TZ").into_iter().copied().collect(),
        };
        bytes.splice(start..end, patch);
    }
    bytes
}

/// `bytes` in pieces of random sizes, as a socket might give them.
pub(crate) fn pieces<'a>(rng: &mut Rng, mut bytes: &'a [u8]) -> Vec<&'a [u8]> {
    std::iter::from_fn(|| bytes.split_off(..rng.usize(1..20).min(bytes.len().max(1)))).collect()
}

/// Each event as its sorted headers, a bar and its body.
pub(crate) fn show(batch: &Batch) -> Vec<String> {
    let show = |event: tailrace_core::Event<'_>| {
        let mut headers: Vec<_> = event.headers().map(|(name, value)| format!("{name}={value}")).collect();
        headers.sort();
        format!("{}|{}", headers.join(" "), tailrace_core::printable(event.body()))
    };
    batch.iter().map(show).collect()
}
