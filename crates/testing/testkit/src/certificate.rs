//! Certificates for servers on loopback.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use anyhow::Result;

use crate::{Scratch, run};

/// Writes a new authority as `ca.pem`, and `server.pem` and `server.key` for 127.0.0.1 alone.
pub fn certify(folder: &Scratch) -> Result<()> {
    let new = "req -x509 -newkey rsa:2048 -nodes -days 30";
    for request in [
        "-subj /CN=authority -keyout ca.key -out ca.pem",
        "-subj /CN=server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
         -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1",
    ] {
        let words = new.split(' ').chain(request.split(' '));
        run(Command::new("openssl").args(words).current_dir(folder.root()))?;
    }
    Ok(fs::set_permissions(folder.path("server.key"), Permissions::from_mode(0o600))?)
}
