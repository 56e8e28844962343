//! Just enough HTTP for the model: one request on each connection.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::PATIENCE;

/// A request whose head has been read.
pub struct Exchange {
    pub method: String,
    /// Without the query.
    pub path: String,
    headers: BTreeMap<String, String>,
    socket: BufReader<TcpStream>,
}

impl Exchange {
    pub fn read(socket: TcpStream) -> Result<Self> {
        socket.set_read_timeout(Some(PATIENCE))?;
        let mut socket = BufReader::new(socket);
        let mut lines = (&mut socket).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
        let first = lines.next().unwrap_or_default();
        let mut words = first.split([' ', '?']).map(str::to_owned);
        let (method, path) = words.next().zip(words.next()).context("the request is not HTTP")?;
        let header = |line: String| {
            line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().into()))
        };
        Ok(Self { method, path, headers: lines.filter_map(header).collect(), socket })
    }

    /// A header's value, or an empty string.
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).map_or("", String::as_str)
    }

    /// Asks for the body, and reads it.
    pub fn body(&mut self) -> Result<Vec<u8>> {
        if !self.header("expect").is_empty() {
            self.socket.get_ref().write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
        }
        let mut body = vec![0; self.header("content-length").parse()?];
        self.socket.read_exact(&mut body)?;
        Ok(body)
    }

    /// Doris answers with status 200 whatever went wrong.
    pub fn answer(&self, body: &Value) -> Result<()> {
        self.send("200 OK\r\nContent-Type: application/json", &body.to_string())
    }

    pub fn redirect(&self, location: &str) -> Result<()> {
        self.send(&format!("307 Temporary Redirect\r\nLocation: {location}"), "")
    }

    /// Answers as a proxy does to a body above its limit.
    pub fn refuse_as_too_large(&self) -> Result<()> {
        self.send("413 Request Entity Too Large", "")
    }

    fn send(&self, head: &str, body: &str) -> Result<()> {
        let text =
            format!("HTTP/1.1 {head}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len());
        Ok(self.socket.get_ref().write_all(text.as_bytes())?)
    }
}
