//! A real Kerberos KDC on loopback: Debian's `krb5-kdc`, `krb5-admin-server` and `krb5-user`.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::{Process, Scratch, free_port, run};

/// A running KDC for [`Kdc::REALM`], killed on drop.
#[derive(Debug)]
pub struct Kdc {
    server: Process,
    folder: Scratch,
}

impl Kdc {
    /// The realm of every principal.
    pub const REALM: &str = "TAILRACE.TEST";

    /// Starts a KDC with no principals of interest.
    pub fn start() -> Result<Self> {
        let (folder, port, realm) = (Scratch::new()?, free_port()?, Self::REALM);
        let root = folder.root().display();
        // One file serves as both the clients' and the server's settings.
        let config = format!(
            "[libdefaults]\ndefault_realm = {realm}\ndns_lookup_kdc = false\ndns_lookup_realm = false\n\
             dns_canonicalize_hostname = false\nrdns = false\nudp_preference_limit = 1\n\
             [realms]\n{realm} = {{\nkdc = 127.0.0.1:{port}\n\
             kdc_listen = 127.0.0.1:{port}\nkdc_tcp_listen = 127.0.0.1:{port}\n\
             database_name = {root}/principals\nkey_stash_file = {root}/stash\n}}\n"
        );
        folder.write("krb5.conf", config)?;
        run(tool(&folder, "sbin/kdb5_util").args(["create", "-s", "-P", "only-for-tests"]))?;
        let mut server = Process::spawn(tool(&folder, "sbin/krb5kdc").arg("-n"), folder.root(), "kdc")?;
        server.wait_for_port(port)?;
        Ok(Self { server, folder })
    }

    pub(crate) fn id(&self) -> u32 {
        self.server.id()
    }

    /// The file for `KRB5_CONFIG` and `-Djava.security.krb5.conf`.
    pub fn config(&self) -> PathBuf {
        self.folder.path("krb5.conf")
    }

    /// Adds a principal, named without the realm, and returns its keytab. `options` go to `addprinc`.
    pub fn add(&self, principal: &str, options: &str) -> Result<PathBuf> {
        let keytab = self.file(principal, "keytab");
        let add = format!("addprinc -randkey {options} {principal}");
        for query in [add, format!("ktadd -k {} {principal}", keytab.display())] {
            run(tool(&self.folder, "sbin/kadmin.local").args(query.split_whitespace()))?;
        }
        Ok(keytab)
    }

    /// Runs `kinit` for a principal that was added, and returns the cache for `KRB5CCNAME`.
    pub fn log_in(&self, principal: &str) -> Result<PathBuf> {
        let (keytab, cache) = (self.file(principal, "keytab"), self.file(principal, "cache"));
        run(tool(&self.folder, "bin/kinit").arg("-kt").arg(keytab).arg("-c").arg(&cache).arg(principal))?;
        Ok(cache)
    }

    fn file(&self, principal: &str, extension: &str) -> PathBuf {
        self.folder.path(format!("{}.{extension}", principal.replace('/', "_")))
    }
}

fn tool(folder: &Scratch, name: &str) -> Command {
    let mut command = Command::new(format!("/usr/{name}"));
    command.env("KRB5_CONFIG", folder.path("krb5.conf")).env("KRB5_KDC_PROFILE", folder.path("krb5.conf"));
    command
}
