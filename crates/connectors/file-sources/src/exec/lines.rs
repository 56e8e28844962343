//! Cuts a command's output into lines. As in Java, CR, LF and CRLF each end one.

use tailrace_core::{Batch, BatchBuilder, Tally};
use tailrace_java::{Charset, ToUtf8, without_bom};

pub(super) struct Lines {
    /// Converts output that begins with a byte order mark. Any other passes as it is.
    text: ToUtf8,
    whole: BatchBuilder,
    partial: Vec<u8>,
    /// The last byte was a CR, so an LF that comes next ends nothing.
    after_cr: bool,
    /// The line in hand is the rest of one that was split.
    is_rest: bool,
    max_bytes: usize,
    tally: Tally,
}

impl Lines {
    pub(super) fn new(max_bytes: usize, tally: Tally) -> Self {
        Self {
            text: ToUtf8::new(Charset::UTF_8),
            whole: BatchBuilder::default(),
            partial: Vec::new(),
            after_cr: false,
            is_rest: false,
            max_bytes,
            tally,
        }
    }

    pub(super) fn feed(&mut self, bytes: &[u8]) {
        let mut text = Vec::new();
        self.text.push(bytes, false, &mut text);
        self.cut(&text);
    }

    fn cut(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            if std::mem::take(&mut self.after_cr) {
                bytes = bytes.strip_prefix(b"\n").unwrap_or(bytes);
            }
            let end = memchr::memchr2(b'\n', b'\r', bytes).unwrap_or(bytes.len());
            let room = self.max_bytes - self.partial.len();
            let (text, rest) = bytes.split_at(end.min(room));
            self.partial.extend_from_slice(text);
            if end > room {
                self.end_line();
                self.whole.header("split", "more");
                self.is_rest = true;
                self.tally.add_figure("lines_split", 1);
                bytes = rest;
            } else if let Some((&terminator, rest)) = rest.split_first() {
                self.end_line();
                self.after_cr = terminator == b'\r';
                bytes = rest;
            } else {
                return;
            }
        }
    }

    /// The output has ended, so a last line without a terminator is whole.
    pub(super) fn finish(&mut self) {
        // The next run's output may have a byte order mark of its own.
        let mut text = Vec::new();
        std::mem::replace(&mut self.text, ToUtf8::new(Charset::UTF_8)).push(b"", true, &mut text);
        self.cut(&text);
        if !without_bom(&self.partial).is_empty() {
            self.end_line();
        }
        self.partial.clear();
        self.after_cr = false;
    }

    /// The whole lines so far.
    pub(super) fn whole(&self) -> &BatchBuilder {
        &self.whole
    }

    pub(super) fn take(&mut self) -> Batch {
        std::mem::take(&mut self.whole).finish()
    }

    fn end_line(&mut self) {
        self.whole.push(without_bom(&self.partial));
        self.partial.clear();
        if std::mem::take(&mut self.is_rest) {
            self.whole.header("split", "last");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_the_same_wherever_reads_end() {
        let output = b"a\r\nb\rc\n\n\r\n1234\n123456789\r\nend";
        for read_bytes in 1..output.len() {
            let mut lines = Lines::new(4, Tally::default());
            output.chunks(read_bytes).for_each(|read| lines.feed(read));
            lines.finish();
            let batch = lines.take();
            let shown = batch.iter().map(|event| {
                let flag = event.header("split").unwrap_or_default();
                format!("{}{flag}", event.body().escape_ascii())
            });
            assert_eq!(shown.collect::<Vec<_>>().join(","), "a,b,c,,,1234,1234more,5678more,9last,end");
        }
    }

    #[test]
    fn a_byte_order_mark_names_the_charset_of_each_run_and_reaches_no_event() {
        let mut lines = Lines::new(100, Tally::default());
        for charset in ["UTF-16LE", "UTF-8", "UTF-16BE"] {
            for byte in
                Charset::named(charset).unwrap().encode("\u{feff}上\r\n\u{feff}b\r\n\u{feff}").chunks(1)
            {
                lines.feed(byte);
            }
            lines.finish();
        }
        let bodies: Vec<_> = lines.take().iter().map(|event| event.body().to_vec()).collect();
        assert_eq!(bodies, ["上".as_bytes(), b"b"].repeat(3));
    }
}
