//! One connection to a DataNode, with whatever protection the cluster asks for.

use std::collections::VecDeque;
use std::io;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Buf, Bytes, BytesMut};
use hadoop_native::security::DigestSaslSession;
use hadoop_native::security::sasl::SaslSession;
use hdfs_native::{HdfsError, Result};
use prost::Message;
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::cipher::Cipher;
use crate::hdfs::messages::{AES_CTR, CipherOption, Handshake, NodeId, SUCCESS, Token, TransferKey};
use crate::hdfs::options::Setup;

const PROTECTION: &str = "dfs.data.transfer.protection";
const HANDSHAKE_MAGIC: [u8; 4] = [0xde, 0xad, 0xbe, 0xef];
/// A DataNode's messages have tens of bytes.
const MESSAGE_BYTES_MAX: usize = 1 << 20;
/// Well within the 64 KiB that SASL allows for one piece.
const WRAP_BYTES: usize = 32 << 10;

pub(super) struct Link {
    socket: TcpStream,
    protection: Protection,
    /// Bytes for the socket, protected already.
    outgoing: VecDeque<Bytes>,
    /// Bytes from the socket, before and after their protection is taken off.
    protected: BytesMut,
    incoming: BytesMut,
}

enum Protection {
    None,
    /// Signed or encrypted in pieces, each after its length.
    Sasl(Box<DigestSaslSession>),
    Aes {
        sending: Cipher,
        receiving: Cipher,
    },
}

/// How much a connection is protected, in Hadoop's words.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
    Authentication,
    Integrity,
    Privacy,
}

impl Level {
    /// The least that a list such as `integrity,privacy` allows. A misspelt level allows nothing less.
    fn lowest_in(list: &str) -> Self {
        let level = |word: &str| match &*word.to_ascii_lowercase() {
            "" | "authentication" => Self::Authentication,
            "integrity" => Self::Integrity,
            _ => Self::Privacy,
        };
        list.trim().split_terminator(',').map(|word| level(word.trim())).min().unwrap_or(Self::Authentication)
    }

    fn of(session: &DigestSaslSession) -> Self {
        if session.supports_encryption() {
            Self::Privacy
        } else if session.has_security_layer() {
            Self::Integrity
        } else {
            Self::Authentication
        }
    }
}

impl Link {
    pub async fn open(
        node: &NodeId,
        token: &Token,
        key: Option<&TransferKey>,
        setup: &Setup,
    ) -> Result<Self> {
        let socket = TcpStream::connect(node.address(setup.defaults.connects_by_name)).await?;
        socket.set_nodelay(true)?;
        let mut link = Self {
            socket,
            protection: Protection::None,
            outgoing: VecDeque::new(),
            protected: BytesMut::new(),
            incoming: BytesMut::new(),
        };
        if let Some((name, password)) = credentials(node, token, key, setup) {
            let session = DigestSaslSession::new("hdfs".into(), "0".into(), name, password);
            let stated = setup.hadoop().get(PROTECTION).unwrap_or_default();
            let least = if key.is_some() { Level::Privacy } else { Level::lowest_in(stated) };
            link.shake_hands(session, least).await?;
        }
        Ok(link)
    }

    /// Adds bytes to those that are sent while [`Self::receive`] waits.
    pub fn queue(&mut self, bytes: Bytes) -> Result<()> {
        match &mut self.protection {
            Protection::None => self.outgoing.push_back(bytes),
            Protection::Aes { sending, .. } => self.outgoing.push_back(sending.applied(&bytes).into()),
            Protection::Sasl(session) => {
                for piece in bytes.chunks(WRAP_BYTES) {
                    let piece = session.encode(piece)?;
                    self.outgoing
                        .push_back([&(piece.len() as u32).to_be_bytes()[..], &piece].concat().into());
                }
            }
        }
        Ok(())
    }

    /// Waits for the next message, and sends meanwhile. Dropping the future loses nothing.
    pub async fn receive<M: Message + Default>(&mut self) -> Result<M> {
        loop {
            if let Some(message) = take_message(&mut self.incoming)? {
                return Ok(M::decode(message)?);
            }
            let both = Interest::READABLE | Interest::WRITABLE;
            self.socket.ready(if self.outgoing.is_empty() { Interest::READABLE } else { both }).await?;
            self.send_some();
            match self.socket.try_read_buf(&mut self.protected) {
                Ok(0) => return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it hung up").into()),
                Ok(_) => self.unprotect()?,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn send_some(&mut self) {
        while let Some(bytes) = self.outgoing.front_mut() {
            match self.socket.try_write(bytes) {
                Ok(count) if count == bytes.len() => _ = self.outgoing.pop_front(),
                Ok(count) => bytes.advance(count),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return,
                // Before it hung up, the node may have said which other node failed. Reading finds out.
                Err(_) => self.outgoing.clear(),
            }
        }
    }

    fn unprotect(&mut self) -> Result<()> {
        match &mut self.protection {
            Protection::None => self.incoming.extend_from_slice(&self.protected.split()),
            Protection::Aes { receiving, .. } => {
                self.incoming.extend_from_slice(&receiving.applied(&self.protected.split()));
            }
            Protection::Sasl(session) => {
                while let Some(len) = self.protected.first_chunk().map(|len| u32::from_be_bytes(*len))
                    && let Some(piece) = take(&mut self.protected, 4, len as usize)?
                {
                    self.incoming.extend_from_slice(&session.decode(&piece)?);
                }
            }
        }
        Ok(())
    }

    async fn shake_hands(&mut self, mut session: DigestSaslSession, least: Level) -> Result<()> {
        self.queue(Bytes::from_static(&HANDSHAKE_MAGIC))?;
        let challenge = self.exchange(Handshake::default()).await?;
        let (payload, _) = session.step(Some(&challenge.payload))?;
        let aes =
            session.supports_encryption().then(|| CipherOption { suite: AES_CTR, ..Default::default() });
        let proof =
            self.exchange(Handshake { payload, ciphers: Vec::from_iter(aes), ..Default::default() }).await?;
        // This fails unless the node knows the password too.
        session.step(Some(&proof.payload))?;
        let offered = Level::of(&session);
        if offered < least {
            return Err(HdfsError::SASLError(format!(
                "it protects data only at the level {offered:?}, but {PROTECTION} or dfs.encrypt.data.transfer \
                 asks for {least:?}; set them alike for the agent and the DataNodes"
            )));
        }
        self.protection = match proof.ciphers.first() {
            _ if !session.has_security_layer() => Protection::None,
            Some(keys) => Protection::Aes {
                sending: Cipher::new(&session.decode(&keys.in_key)?, &keys.in_iv)?,
                receiving: Cipher::new(&session.decode(&keys.out_key)?, &keys.out_iv)?,
            },
            None => Protection::Sasl(Box::new(session)),
        };
        Ok(())
    }

    async fn exchange(&mut self, message: Handshake) -> Result<Handshake> {
        self.queue(message.encode_length_delimited_to_vec().into())?;
        let answer: Handshake = self.receive().await?;
        if answer.status != SUCCESS {
            return Err(HdfsError::SASLError(tailrace_core::printable(answer.message())));
        }
        Ok(answer)
    }
}

/// The name and password for a handshake, if Hadoop's rules call for one.
fn credentials(
    node: &NodeId,
    token: &Token,
    key: Option<&TransferKey>,
    setup: &Setup,
) -> Option<(String, String)> {
    if let Some(TransferKey { id, pool, nonce, key, .. }) = key {
        return Some((format!("{id} {pool} {}", STANDARD.encode(nonce)), STANDARD.encode(key)));
    }
    // A node on a port that only root can open is trusted for that.
    let is_wanted = setup.rpc.security_enabled()
        && setup.hadoop().get(PROTECTION).is_some()
        && node.port >= 1024
        && !token.identifier.is_empty();
    is_wanted.then(|| (STANDARD.encode(&token.identifier), STANDARD.encode(&token.password)))
}

/// Takes the first message, which follows its length as a varint, if all of it has come.
fn take_message(buffer: &mut BytesMut) -> Result<Option<BytesMut>> {
    let mut rest = &buffer[..];
    match prost::decode_length_delimiter(&mut rest) {
        Ok(len) => {
            let prefix = buffer.len() - rest.len();
            take(buffer, prefix, len)
        }
        // The longest varint has ten bytes.
        Err(_) if buffer.len() < 10 => Ok(None),
        Err(error) => Err(error.into()),
    }
}

/// Takes the `len` bytes that follow a prefix, if all of them have come.
fn take(buffer: &mut BytesMut, prefix: usize, len: usize) -> Result<Option<BytesMut>> {
    if len > MESSAGE_BYTES_MAX {
        return Err(HdfsError::DataTransferError(format!("it sent a message of {len} bytes")));
    }
    Ok((buffer.len() >= prefix + len).then(|| buffer.split_to(prefix + len).split_off(prefix)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_listed_level_is_the_least_allowed() {
        assert_eq!(Level::lowest_in("privacy"), Level::Privacy);
        assert_eq!(Level::lowest_in(" Privacy, integrity, "), Level::Integrity);
        assert_eq!(Level::lowest_in("authentication,privacy"), Level::Authentication);
        assert_eq!(Level::lowest_in("privcy"), Level::Privacy);
        assert_eq!(Level::lowest_in(""), Level::Authentication);
    }

    #[test]
    fn a_message_is_taken_only_when_whole_and_of_a_sane_length() {
        let whole = [&[0xc8, 0x01][..], &[7; 200]].concat();
        for len in 0..whole.len() {
            assert_eq!(take_message(&mut BytesMut::from(&whole[..len])).unwrap(), None);
        }
        let mut two = BytesMut::from(&[&whole[..], &[0]].concat()[..]);
        assert_eq!(take_message(&mut two).unwrap().unwrap(), [7; 200][..]);
        assert_eq!(take_message(&mut two).unwrap().unwrap().len(), 0);
        assert!(take_message(&mut BytesMut::from(&[0xff, 0xff, 0xff, 0x7f][..])).is_err());
        assert!(take_message(&mut BytesMut::from(&[0xff; 10][..])).is_err());
    }
}
