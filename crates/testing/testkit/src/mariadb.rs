//! A real MariaDB server on loopback: Debian's `mariadb-server`.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::account::Account;
use crate::{Process, Scratch, certify, free_port, run, run_with_input};

/// A server with one user, who has every right. It is killed on drop.
///
/// Its own defaults are the loosest there are, so a client that needs strictness must ask for it.
#[derive(Debug)]
pub struct MariaDb {
    server: Option<Process>,
    folder: Scratch,
    account: Account,
    port: u16,
}

impl MariaDb {
    /// The user.
    pub const USER: &str = "tailrace";
    /// Its password.
    pub const PASSWORD: &str = "only-for-tests";
    /// An empty database.
    pub const DATABASE: &str = "logs";

    /// Starts a server without TLS.
    pub fn start() -> Result<Self> {
        Self::create(false)
    }

    /// Starts a server that takes TLS connections only. See [`Self::authority`].
    pub fn start_with_tls() -> Result<Self> {
        Self::create(true)
    }

    fn create(with_tls: bool) -> Result<Self> {
        let (folder, account, port) = (Scratch::new()?, Account::named("nobody")?, free_port()?);
        let root = folder.root().display();
        let mut settings = format!(
            "[mariadbd]\ndatadir = {root}/data\ntmpdir = {root}\nsocket = {root}/socket\nbind-address = 127.0.0.1\n\
             port = {port}\nskip-name-resolve\ninnodb-log-file-size = 16M\nmax-allowed-packet = 1M\n\
             sql-mode = NO_BACKSLASH_ESCAPES\ndefault-time-zone = +05:00\n"
        );
        if with_tls {
            certify(&folder)?;
            settings += &format!(
                "ssl-cert = {root}/server.pem\nssl-key = {root}/server.key\nrequire-secure-transport\n"
            );
        }
        folder.write("my.cnf", settings)?;
        account.own(folder.root())?;
        let mut mariadb = Self { server: None, folder, account, port };
        let options = ["--auth-root-authentication-method=normal", "--skip-test-db"];
        run(mariadb.program("/usr/bin/mariadb-install-db").args(options))?;
        mariadb.resume()?;
        let (user, password, database) = (Self::USER, Self::PASSWORD, Self::DATABASE);
        let sql = format!(
            "CREATE DATABASE {database} CHARSET utf8mb4; GRANT ALL ON *.* TO {user} IDENTIFIED BY '{password}'"
        );
        run_with_input(&mut mariadb.client(), sql.as_bytes())?;
        Ok(mariadb)
    }

    /// The `jdbc:` URL of [`Self::DATABASE`], with no login and no parameters.
    pub fn url(&self) -> String {
        format!("jdbc:mysql://127.0.0.1:{}/{}", self.port, Self::DATABASE)
    }

    /// The certificate of the authority that vouches for a server with TLS.
    pub fn authority(&self) -> PathBuf {
        self.folder.path("ca.pem")
    }

    /// Runs statements in [`Self::DATABASE`] and returns their rows, one to a line with tabs between the values.
    pub fn sql(&self, sql: &str) -> Result<String> {
        let output = run_with_input(self.client().arg(Self::DATABASE), sql.as_bytes())?;
        Ok(String::from_utf8(output)?.trim_end_matches('\n').to_owned())
    }

    /// `kill -9`.
    pub fn stop(&mut self) -> Result<()> {
        self.server.take().map(Process::kill).transpose().map(drop)
    }

    /// Starts a stopped server on the same port and data.
    pub fn resume(&mut self) -> Result<()> {
        let mut server =
            Process::spawn(&mut self.program("/usr/sbin/mariadbd"), self.folder.root(), "mariadb")?;
        server.wait_for_log("ready for connections")?;
        self.server = Some(server);
        Ok(())
    }

    fn program(&self, path: &str) -> Command {
        let mut command = self.account.command(path, self.folder.root());
        command.arg(format!("--defaults-file={}", self.folder.path("my.cnf").display()));
        command
    }

    fn client(&self) -> Command {
        let mut command = Command::new("mariadb");
        command.args(["--no-defaults", "-uroot", "--batch", "--raw", "--skip-column-names"]);
        command.args([
            "--default-character-set=utf8mb4",
            "--init-command=SET time_zone = '+00:00'",
            "--socket",
        ]);
        command.arg(self.folder.path("socket"));
        command
    }
}
