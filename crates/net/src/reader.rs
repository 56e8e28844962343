//! Reading from a client in bounded memory and time.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::task::{Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::time::Instant;

use crate::limits::FREE_BYTES;
use crate::{Charge, Intake};

const READ_BYTES: usize = 128 << 10;
/// How much is read at a time once the budget is used up.
const FRUGAL_READ_BYTES: usize = 4 << 10;
/// How long a stopping source goes on reading from a client that never pauses.
const DRAIN: Duration = Duration::from_millis(500);

thread_local! {
    /// Reads land here first, so a connection that waits needs no buffer of its own.
    static SCRATCH: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_BYTES]);
}

/// A connection's unparsed input. The caller bounds the size of one message.
pub struct Reader<S> {
    stream: S,
    intake: Intake,
    buffer: Vec<u8>,
    start: usize,
    charge: Charge,
    is_patient: bool,
    /// When the unfinished message must have grown to what size, so that a trickle is a stall too.
    due: Option<(Instant, usize)>,
    drain_ends: Option<Instant>,
}

impl<S: AsyncRead + Unpin> Reader<S> {
    /// A reader with nothing buffered.
    pub fn new(stream: S, intake: &Intake) -> Self {
        let (intake, charge) = (intake.clone(), intake.charge());
        Self {
            stream,
            intake,
            buffer: Vec::new(),
            start: 0,
            charge,
            is_patient: false,
            due: None,
            drain_ends: None,
        }
    }

    /// Lets a client pause for ever within a message of up to 16 KiB, as a program that writes
    /// lines through a block buffer does.
    #[must_use]
    pub fn patient(self) -> Self {
        Self { is_patient: true, ..self }
    }

    /// What has been read and not consumed.
    pub fn buffered(&self) -> &[u8] {
        &self.buffer[self.start..]
    }

    /// Drops bytes from the front. They stay charged until the next [`fill`](Self::fill), which
    /// covers the batch made from them while it waits for the inbox.
    pub fn consume(&mut self, bytes: usize) {
        if bytes > 0 {
            self.start += bytes.min(self.buffered().len());
            self.due = None;
        }
    }

    /// Reads more. It returns false at the end of the input, and when the source is stopping and
    /// nothing more has arrived. It may be cancelled without loss.
    pub async fn fill(&mut self) -> io::Result<bool> {
        if self.start > 0 {
            self.buffer = self.buffered().to_vec();
            self.start = 0;
        }
        let held = self.buffer.len();
        self.charge.set(held)?;
        if held == 0 || (self.is_patient && held <= FREE_BYTES) {
            self.due = None;
        } else if self.due.is_none_or(|(_, size)| held >= size) {
            self.due = Some((Instant::now() + self.intake.limits().stall, held + FRUGAL_READ_BYTES));
        }
        if self.intake.is_stopping()
            && *self.drain_ends.get_or_insert(Instant::now() + DRAIN) < Instant::now()
        {
            return Ok(false);
        }

        let Self { stream, intake, buffer, charge, due, .. } = self;
        let read = poll_fn(|context| {
            SCRATCH.with_borrow_mut(|scratch| {
                let most = if charge.set(held + READ_BYTES).is_ok() { READ_BYTES } else { FRUGAL_READ_BYTES };
                let mut landed = ReadBuf::new(&mut scratch[..most]);
                let polled = Pin::new(&mut *stream).poll_read(context, &mut landed);
                buffer.extend_from_slice(landed.filled());
                charge.set(buffer.len())?;
                Poll::Ready(match ready!(polled) {
                    // Many TLS clients close the socket without saying so first.
                    Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => Ok(false),
                    outcome => outcome.map(|()| buffer.len() > held),
                })
            })
        });
        let overdue = async {
            match *due {
                Some((deadline, _)) => tokio::time::sleep_until(deadline).await,
                None => std::future::pending().await,
            }
        };
        let quiet_after_stop = async {
            intake.stopping().await;
            tokio::time::sleep(Duration::from_millis(10)).await;
        };
        tokio::select! {
            biased;
            more = read => more,
            () = overdue => Err(intake.stalled()),
            () = quiet_after_stop => Ok(false),
        }
    }

    /// Reads until at least `bytes` are buffered. It returns false if the input ends first.
    pub async fn fill_to(&mut self, bytes: usize) -> io::Result<bool> {
        while self.buffered().len() < bytes {
            if !self.fill().await? {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl<S: AsyncWrite + Unpin> Reader<S> {
    /// Writes to the client, which must read it within the stall timeout.
    pub async fn reply(&mut self, bytes: &[u8]) -> io::Result<()> {
        let write = async {
            self.stream.write_all(bytes).await?;
            self.stream.flush().await
        };
        self.intake.promptly(write).await
    }
}
