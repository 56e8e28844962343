//! The dashboard's port and token. They are kept from run to run, so that an open tab goes on working.

use std::fs::{self, File, OpenOptions};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};

const TOKEN_CHARS: usize = 32;

pub struct Access {
    /// 0 stands for any that is free.
    pub port: u16,
    pub token: String,
}

impl Access {
    /// What the last run had, as far as it can be had again.
    pub fn recall(path: &Path) -> Result<Self> {
        let Some(mut kept) = fs::read_to_string(path).ok().and_then(|text| Self::parse(&text)) else {
            return Ok(Self { port: 0, token: new_token().context("cannot make a token")? });
        };
        if TcpListener::bind((Ipv4Addr::LOCALHOST, kept.port)).is_err() {
            kept.port = 0;
        }
        Ok(kept)
    }

    /// Writes it where only this user can read it.
    pub fn keep(&self, path: &Path) -> Result<()> {
        let file = OpenOptions::new().write(true).create(true).truncate(true).mode(0o600).open(path);
        file.and_then(|mut file| writeln!(file, "{} {}", self.port, self.token))
            .with_context(|| format!("cannot write {}", path.display()))
    }

    fn parse(text: &str) -> Option<Self> {
        let (port, token) = text.trim().split_once(' ')?;
        let is_whole = token.len() == TOKEN_CHARS && token.chars().all(|c| c.is_ascii_hexdigit());
        is_whole.then_some(Self { port: port.parse().ok()?, token: token.to_owned() })
    }
}

fn new_token() -> std::io::Result<String> {
    let mut bytes = [0; TOKEN_CHARS / 2];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(format!("{:0TOKEN_CHARS$x}", u128::from_le_bytes(bytes)))
}
