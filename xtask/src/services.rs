//! `cargo xtask services`: the tests' servers, left running for work by hand.
//!
//! `up` starts a copy of this program that owns the servers, just as a test would. That copy holds a lock while
//! it lives and stops when its `wanted` file goes, so no process id is ever stored or signalled.

use std::any::Any;
use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tailrace_testkit::catalogs::Rest;
use tailrace_testkit::hdfs::Hdfs;
use tailrace_testkit::mariadb::MariaDb;
use tailrace_testkit::opensearch::OpenSearch;
use tailrace_testkit::postgres::Postgres;
use tailrace_testkit::s3::{S3, Server};
use tailrace_testkit::{key_lines, poll, target_dir, wait_for};

/// Starts servers. Returns advice on using them, and a value that stops them when it is dropped.
type Start = fn() -> Result<(String, Box<dyn Any>)>;

const ALL: &[(&str, Start)] = &[
    ("hdfs", hdfs),
    ("mariadb", mariadb),
    ("minio", minio),
    ("opensearch", opensearch),
    ("postgres", postgres),
    ("rest-catalog", rest_catalog),
];

fn hdfs() -> Result<(String, Box<dyn Any>)> {
    let hdfs = Hdfs::start()?;
    let (url, conf) = (hdfs.url("/"), hdfs.conf_dir());
    let shell = hdfs.command("fs.FsShell", &["-ls", "-R", "/"]);
    let advice =
        format!("HDFS is at {url}\nexport HADOOP_CONF_DIR={}\nTo list it: {shell:?}", conf.display());
    Ok((advice, Box::new(hdfs)))
}

fn mariadb() -> Result<(String, Box<dyn Any>)> {
    let server = MariaDb::start()?;
    let (url, user, password) = (server.url(), MariaDb::USER, MariaDb::PASSWORD);
    Ok((format!("url = {url}\nuser = {user}\npassword = {password}"), Box::new(server)))
}

fn minio() -> Result<(String, Box<dyn Any>)> {
    let server = S3::start(Server::Minio)?;
    Ok((format!("The bucket is {}\n{}", S3::BUCKET, key_lines(&server.sink_keys())), Box::new(server)))
}

fn opensearch() -> Result<(String, Box<dyn Any>)> {
    let server = OpenSearch::start()?;
    Ok((format!("OpenSearch is at {}", server.url()), Box::new(server)))
}

fn postgres() -> Result<(String, Box<dyn Any>)> {
    let server = Postgres::start()?;
    let advice =
        format!("url = {}\nTo query it: {:?}", server.url("postgres"), server.psql_command("postgres"));
    Ok((advice, Box::new(server)))
}

fn rest_catalog() -> Result<(String, Box<dyn Any>)> {
    let server = Rest::start()?;
    Ok((key_lines(&server.sink_keys()), Box::new(server)))
}

/// What to do with a service.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Action {
    /// Start it on loopback, and print how to reach it
    Up,
    /// Stop it and delete its data
    Down,
    #[value(hide = true)]
    Own,
}

/// Carries out `action` for the service `name`.
pub fn main(action: Action, name: &str) -> Result<()> {
    let names: Vec<&str> = ALL.iter().map(|(name, _)| *name).collect();
    let found = ALL.iter().find(|(known, _)| *known == name);
    let (_, start) = found.with_context(|| format!("no service {name:?}; there is: {}", names.join(", ")))?;
    let folder = target_dir().join("services").join(name);
    fs::create_dir_all(&folder)?;
    let [wanted, advice, lock, log] = ["wanted", "advice", "lock", "log"].map(|file| folder.join(file));
    let is_owned = || File::create(&lock).is_ok_and(|file| file.try_lock().is_err());

    match action {
        Action::Up => {
            if !is_owned() {
                fs::write(&advice, "")?;
                fs::write(&wanted, "")?;
                let mut command = Command::new(std::env::current_exe()?);
                command.args(["services", "own", name]).process_group(0);
                let mut owner =
                    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?).spawn()?;
                poll("the service to start", Duration::from_secs(900), || {
                    let is_running = owner.try_wait()?.is_none();
                    ensure!(is_running, "{name} did not start: {}", fs::read_to_string(&log)?);
                    Ok((advice.metadata()?.len() > 0).then_some(()))
                })?;
            }
            println!("{}", fs::read_to_string(&advice)?.trim_end());
        }
        Action::Down if is_owned() => {
            fs::remove_file(&wanted)?;
            wait_for("the service to stop", || !is_owned())?;
        }
        Action::Down => println!("{name} is not running"),
        Action::Own => {
            let lock = File::create(&lock)?;
            lock.lock()?;
            let (text, _servers) = start()?;
            fs::write(&advice, text)?;
            poll("`services down`", Duration::MAX, || Ok((!wanted.exists()).then_some(())))?;
        }
    }
    Ok(())
}
