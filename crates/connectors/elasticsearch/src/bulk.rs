//! Sending documents until each is stored or is a dead letter.

use std::ops::Range;
use std::time::Duration;

use tailrace_core::sink::Recorder;
use tailrace_core::{Batch, ErrorKind, Result, Tally, counted};
use tailrace_http_client::header::{CONTENT_TYPE, EXPECT};
use tailrace_http_client::{Client, HeaderMap, HeaderValue, Method, Request, StatusCode};

use crate::answer::{self, Verdict};

/// The pauses, in milliseconds, before documents that the server was too busy for are sent again.
/// After the last the sink fails, and the runtime's longer pauses take over.
const PAUSES: [u64; 6] = [50, 100, 200, 400, 800, 1600];
/// A larger body waits to be asked for, since a server that refuses it may hang up before we can read why.
const UNASKED_BYTES_MAX: usize = 512 << 10;

/// Documents that wait for their request.
#[derive(Default)]
pub struct Bulk {
    /// An action line and a document line for each.
    pub text: Vec<u8>,
    items: Vec<Item>,
}

struct Item {
    /// Its event alone.
    event: Batch,
    text: Range<usize>,
}

impl Bulk {
    /// Notes that the text from `start` on belongs to `event`.
    pub fn add(&mut self, event: Batch, start: usize) {
        self.items.push(Item { event, text: start..self.text.len() });
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn deliver(self, client: &mut Client, tally: &Tally, recorder: &mut dyn Recorder) -> Result<()> {
        let (mut due, mut pauses): (Vec<_>, _) = (self.items.iter().collect(), PAUSES.iter());
        while !due.is_empty() {
            let verdicts = self.send(&due, client)?;
            let mut obstacle = None;
            for (item, verdict) in std::mem::take(&mut due).into_iter().zip(verdicts) {
                match verdict {
                    Verdict::Stored => {}
                    Verdict::Bad(reason) => {
                        item.event.iter().for_each(|event| recorder.reject(event, &reason))
                    }
                    Verdict::Later(why) => {
                        obstacle = Some(why);
                        due.push(item);
                    }
                }
            }
            if let Some(why) = obstacle {
                let stuck = || {
                    ErrorKind::Server
                        .retry(format!("{client} does not take {}: {why}", counted(due.len(), "document")))
                };
                std::thread::sleep(Duration::from_millis(*pauses.next().ok_or_else(stuck)?));
                tally.add_figure("resent", due.len() as u64);
            }
        }
        Ok(())
    }

    /// Gives a verdict for each item. A request that is too large is halved.
    fn send(&self, items: &[&Item], client: &mut Client) -> Result<Vec<Verdict>> {
        let body = items.iter().map(|item| &self.text[item.text.clone()]).collect::<Vec<_>>().concat();
        let mut headers = HeaderMap::new();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-ndjson"));
        if body.len() > UNASKED_BYTES_MAX {
            headers.insert(EXPECT, HeaderValue::from_static("100-continue"));
        }
        let target = "/_bulk?filter_path=error,items.*.status,items.*.error".into();
        let response = client.send(&Request { method: Method::POST, target, headers, body: body.into() })?;
        match response.status() {
            StatusCode::PAYLOAD_TOO_LARGE if items.len() > 1 => {
                let (first, second) = items.split_at(items.len() / 2);
                Ok([self.send(first, client)?, self.send(second, client)?].concat())
            }
            _ => answer::verdicts(response.status(), response.body(), items.len())
                .map_err(|why| ErrorKind::Server.retry(format!("{client} {why}"))),
        }
    }
}
