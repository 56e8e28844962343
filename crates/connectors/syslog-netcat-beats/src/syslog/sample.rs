//! A sample as one client's messages, for `tailrace test`. The headers that name the client are left out.

use std::sync::Arc;

use tailrace_core::plan::Sampling;
use tailrace_core::source::SourceContext;
use tailrace_core::trial::SampleCutter;
use tailrace_core::{Batch, BatchBuilder, Context, Result};

use super::framing::{Framer, STEP_BYTES};
use super::parser::{Parser, Syntax};

pub(super) fn sampling(syntax: Syntax, event_bytes_max: usize) -> Sampling {
    Sampling::Stream(Arc::new(move |context| {
        let framer = Framer::new(event_bytes_max, syntax.trailers());
        Ok(Box::new(Messages { syntax: syntax.clone(), framer, pending: Vec::new(), context }))
    }))
}

struct Messages {
    syntax: Syntax,
    framer: Framer,
    pending: Vec<u8>,
    context: SourceContext,
}

impl SampleCutter for Messages {
    fn cut(&mut self, bytes: &[u8], is_last: bool) -> Result<Batch> {
        self.pending.extend_from_slice(bytes);
        let mut builder = BatchBuilder::default();
        let mut parser = Parser::new(&self.syntax, self.context.host.unix_millis());
        loop {
            let used = self.framer.split(&self.pending, is_last, |message, part| {
                parser.add(message, part, &mut builder);
            });
            let used = used.context(|| "the source would end the connection")?;
            self.pending.drain(..used);
            if used < STEP_BYTES {
                return Ok(builder.finish());
            }
        }
    }
}
