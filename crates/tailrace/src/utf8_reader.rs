//! Reading a file or a pipe of event text as UTF-8.

use std::io::{self, BufRead, Read};

use tailrace_java::{Charset, ToUtf8};

const READ_BYTES: usize = 1 << 20;

/// The input after [`ToUtf8`]. It never waits for more input while it has text to give.
pub struct Utf8Reader<R> {
    input: io::BufReader<R>,
    /// `None` after the end of the input.
    conversion: Option<ToUtf8>,
    text: Vec<u8>,
    consumed: usize,
}

impl<R: Read> Utf8Reader<R> {
    pub fn new(input: R) -> Self {
        let input = io::BufReader::with_capacity(READ_BYTES, input);
        Self { input, conversion: Some(ToUtf8::new(Charset::UTF_8)), text: Vec::new(), consumed: 0 }
    }

    /// The text that can be read without waiting.
    pub fn buffer(&self) -> &[u8] {
        &self.text[self.consumed..]
    }
}

impl<R: Read> BufRead for Utf8Reader<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.consumed == self.text.len()
            && let Some(conversion) = &mut self.conversion
        {
            let bytes = self.input.fill_buf()?;
            let read = bytes.len();
            self.text.clear();
            self.consumed = 0;
            conversion.push(bytes, read == 0, &mut self.text);
            self.input.consume(read);
            if read == 0 {
                self.conversion = None;
            }
        }
        Ok(self.buffer())
    }

    fn consume(&mut self, amount: usize) {
        self.consumed = self.text.len().min(self.consumed + amount);
    }
}

impl<R: Read> Read for Utf8Reader<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let read = self.fill_buf()?.read(out)?;
        self.consume(read);
        Ok(read)
    }
}
