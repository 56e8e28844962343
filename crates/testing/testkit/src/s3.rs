//! Real S3 servers on loopback, read back with curl's own request signing.

use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow};

use crate::conda::Package;
use crate::{Audit, Process, Scratch, free_port};

const MINIO: Package = Package::new("minio-server", "2025.01.20.14.49.07");
const SEAWEED: Package = Package::new("seaweedfs", "4.18");

/// Which program serves. They differ on repeated completions and on listing uploads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Server {
    /// MinIO.
    Minio,
    /// SeaweedFS.
    Seaweed,
}

/// A running server with one bucket, [`S3::BUCKET`]. Killed on drop.
#[derive(Debug)]
pub struct S3 {
    process: Option<Process>,
    server: Server,
    /// S3's own comes first. SeaweedFS needs the rest.
    ports: Vec<u16>,
    folder: Scratch,
}

impl S3 {
    /// The id of its only key.
    pub const ACCESS_KEY: &str = "tailrace";
    /// That key's secret.
    pub const SECRET_KEY: &str = "open/sesame+1";
    /// Its bucket.
    pub const BUCKET: &str = "logs";

    /// The server that all tests of this program share. Use a prefix of your own in it.
    pub fn shared(server: Server) -> Result<&'static Self> {
        static SHARED: [OnceLock<Result<S3>>; 2] = [OnceLock::new(), OnceLock::new()];
        let shared = SHARED[server as usize].get_or_init(|| {
            let s3 = Self::start(server)?;
            crate::process::remove_at_exit(s3.folder.root(), s3.process.iter().map(Process::id))?;
            Ok(s3)
        });
        shared.as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    /// Starts a server for a test that will disturb it, and waits until it can be written to.
    pub fn start(server: Server) -> Result<Self> {
        let ports = (0..8).map(|_| free_port()).collect::<Result<_>>()?;
        let mut s3 = Self { process: None, server, ports, folder: Scratch::new()? };
        s3.resume()?;
        Ok(s3)
    }

    /// `kill -9`.
    pub fn kill(&mut self) -> Result<()> {
        self.process.take().context("the server is not running")?.kill().map(drop)
    }

    /// Starts the server on its existing data.
    pub fn resume(&mut self) -> Result<()> {
        let mut process = Process::spawn(&mut self.command()?, self.folder.root(), "s3")?;
        process.wait_for_port(self.ports[0])?;
        process.wait_for("the bucket to take an object", || {
            // This fails if the bucket exists.
            _ = self.curl("", &["-X", "PUT"]);
            self.put("ready", "x").is_ok()
        })?;
        self.process = Some(process);
        Ok(())
    }

    /// Its URL.
    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.ports[0])
    }

    /// The keys with which a sink reaches it.
    pub fn sink_keys(&self) -> Vec<(String, String)> {
        let keys = [
            ("s3.endpoint", &*self.endpoint()),
            ("s3.accessKey", Self::ACCESS_KEY),
            ("s3.secretKey", Self::SECRET_KEY),
        ];
        keys.map(|(key, value)| (key.to_owned(), value.to_owned())).into()
    }

    /// Stores an object.
    pub fn put(&self, key: &str, text: &str) -> Result<()> {
        self.curl(&encode(key), &["-X", "PUT", "-H", "Content-Type: text/plain", "--data-raw", text])
            .map(drop)
    }

    /// An object's bytes.
    pub fn get(&self, key: &str) -> Result<Vec<u8>> {
        self.curl(&encode(key), &[])
    }

    /// The keys that start with `prefix`, sorted.
    pub fn keys(&self, prefix: &str) -> Result<Vec<String>> {
        let mut keys: Vec<String> = Vec::new();
        loop {
            let [prefix, after] =
                [prefix, keys.last().map_or("", |key| key)].map(|key| encode(key).replace('/', "%2F"));
            let page = String::from_utf8(
                self.curl(&format!("?list-type=2&prefix={prefix}&start-after={after}"), &[])?,
            )?;
            keys.extend(elements(&page, "Key"));
            if !page.contains("<IsTruncated>true") {
                return Ok(keys);
            }
        }
    }

    /// The keys that start with `prefix` and have an unfinished upload.
    pub fn pending_uploads(&self, prefix: &str) -> Result<Vec<String>> {
        if self.server == Server::Minio {
            // It lists uploads only by their exact key, so ask for those of the objects that exist.
            let each = self.keys(prefix)?.into_iter().map(|key| self.uploads(&key));
            return Ok(each.collect::<Result<Vec<_>>>()?.concat());
        }
        self.uploads(prefix)
    }

    /// Copies the objects under `prefix`, which ends in a slash, to the folder `local`.
    pub fn download(&self, prefix: &str, local: &Path) -> Result<()> {
        let copy = Scratch::kept(local)?;
        self.keys(prefix)?
            .iter()
            .try_for_each(|key| copy.write(&key[prefix.len()..], self.get(key)?).map(drop))
    }

    /// Audits the objects under `prefix`, which should hold `lines` lines of the workload.
    pub fn audit(&self, lines: u64, prefix: &str) -> Result<Audit> {
        let copy = Scratch::new()?;
        self.download(prefix, &copy.path("out"))?;
        Audit::of_folder(lines, copy.path("out"))
    }

    fn uploads(&self, prefix: &str) -> Result<Vec<String>> {
        let query = format!("?prefix={}&uploads=", encode(prefix).replace('/', "%2F"));
        Ok(elements(&String::from_utf8(self.curl(&query, &[])?)?, "Key"))
    }

    /// Older versions of curl neither sort a query nor hash the payload, so callers sort and it goes unsigned.
    fn curl(&self, rest: &str, args: &[&str]) -> Result<Vec<u8>> {
        let separator = if rest.is_empty() || rest.starts_with('?') { "" } else { "/" };
        let mut curl = crate::process::curl();
        curl.args(["--aws-sigv4", "aws:amz:us-east-1:s3", "-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD"]);
        curl.arg("--user").arg(format!("{}:{}", Self::ACCESS_KEY, Self::SECRET_KEY)).args(args);
        crate::run(curl.arg(format!("{}/{}{separator}{rest}", self.endpoint(), Self::BUCKET)))
    }

    fn command(&self) -> Result<Command> {
        let data = self.folder.mkdir("data")?;
        let mut command = match self.server {
            Server::Minio => {
                let mut minio = MINIO.command("minio")?;
                minio.args(["server", "--address", &format!("127.0.0.1:{}", self.ports[0])]).arg(data);
                minio.envs(
                    ["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"].map(|name| (name, "off")),
                );
                minio.env("MINIO_ROOT_USER", Self::ACCESS_KEY).env("MINIO_ROOT_PASSWORD", Self::SECRET_KEY);
                minio
            }
            Server::Seaweed => {
                let mut weed = SEAWEED.command("weed")?;
                weed.args([
                    "-logtostderr",
                    "server",
                    "-ip=127.0.0.1",
                    "-ip.bind=127.0.0.1",
                    "-s3",
                    "-s3.port.iceberg=0",
                ]);
                weed.args(["-master.telemetry=false", "-master.peers=none", "-master.volumeSizeLimitMB=256"]);
                // By default it stops taking writes when 1% of the disk is free, which may be gigabytes.
                weed.args(["-volume.max=50", "-volume.minFreeSpace=64MiB"])
                    .arg(format!("-dir={}", data.display()));
                for (part, ports) in ["s3", "master", "volume", "filer"].iter().zip(self.ports.chunks(2)) {
                    weed.args([
                        format!("-{part}.port={}", ports[0]),
                        format!("-{part}.port.grpc={}", ports[1]),
                    ]);
                }
                weed.env("AWS_ACCESS_KEY_ID", Self::ACCESS_KEY)
                    .env("AWS_SECRET_ACCESS_KEY", Self::SECRET_KEY);
                weed
            }
        };
        command
            .current_dir(self.folder.root())
            .env("HOME", self.folder.root())
            .env("AWS_EC2_METADATA_DISABLED", "true");
        Ok(command)
    }
}

fn encode(key: &str) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-._~/".contains(&byte);
    key.bytes()
        .map(|byte| if is_plain(byte) { char::from(byte).to_string() } else { format!("%{byte:02X}") })
        .collect()
}

fn elements(xml: &str, name: &str) -> Vec<String> {
    let open = format!("<{name}>");
    xml.split(&open).skip(1).filter_map(|rest| Some(rest.split_once('<')?.0.replace("&amp;", "&"))).collect()
}
