//! The HDFS client, its credentials and its deadlines.

use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use futures::FutureExt;
use hdfs_native::client::FileStatus;
use hdfs_native::{Client, ClientBuilder, HdfsError};
use parking_lot::Mutex;
use tailrace_core::{Context, ErrorKind, Result};
use tokio::runtime::{Handle, Runtime};

use crate::HadoopConfig;

const AUTHENTICATION: &str = "hadoop.security.authentication";
const ROOM_ADVICE: &str = " Check that the DataNodes are up and have a whole block free for each open file; \
    if they do not, free some space, or lower dfs.blocksize or hdfs.maxOpenFiles";

/// How to reach a cluster, and as whom.
#[derive(Clone, Default)]
pub struct HdfsOptions {
    /// Hadoop's settings.
    pub hadoop: HadoopConfig,
    /// The Kerberos identity. Without one, a secure cluster gets the ticket that `kinit` left.
    pub keytab: Option<Keytab>,
    /// The user to act as.
    pub user: Option<String>,
    /// The longest that one call may take, if there is a limit.
    pub call_timeout: Option<Duration>,
}

/// A Kerberos principal and the file with its keys.
#[derive(Debug, Clone)]
pub struct Keytab {
    /// Such as `flume/host@REALM`.
    pub principal: String,
    /// The keytab.
    pub path: PathBuf,
}

pub(super) struct Connection {
    pub client: Client,
    /// When a file last gave back the rest of its block.
    pub last_close: Mutex<Instant>,
    address: String,
    timeout: Option<Duration>,
    /// What to say when a call gets no answer.
    advice: String,
    handle: Handle,
    /// A runtime of its own, so that dropping a failed client ends its retries and frees its sockets.
    runtime: Option<Runtime>,
}

impl Connection {
    pub fn open(address: &str, options: &HdfsOptions) -> Result<Self> {
        let doing = || format!("cannot open {address}");
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(2)
            .thread_name("hdfs")
            .enable_all()
            .build()
            .context(doing)?;
        let mut properties = options.hadoop.properties.clone();
        // The empty folder keeps the client from reading the XML again by its own rules.
        let mut builder = ClientBuilder::new()
            .with_url(url(address, &options.hadoop))
            .with_config_dir("/dev/null")
            .with_io_runtime(runtime.handle().clone());
        if let Some(Keytab { principal, path }) = &options.keytab {
            std::fs::File::open(path).context(|| format!("cannot read the keytab {}", path.display()))?;
            properties.insert(AUTHENTICATION.to_owned(), "kerberos".to_owned());
            builder = builder.with_kerberos_principal(principal).with_kerberos_keytab(path.to_string_lossy());
        }
        if let Some(user) = &options.user {
            builder = builder.with_user(user);
        }
        properties.entry(AUTHENTICATION.to_owned()).and_modify(|method| method.make_ascii_lowercase());
        let is_secure = properties.get(AUTHENTICATION).is_some_and(|method| method != "simple");
        Ok(Self {
            client: builder.with_config(properties).build().context(doing)?,
            last_close: Mutex::new(Instant::now()),
            address: address.to_owned(),
            timeout: options.call_timeout,
            advice: advice(is_secure, options.user.as_deref()),
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        })
    }

    /// Waits for one call, until the deadline. `verb` and `path` complete "cannot ".
    pub fn call<T>(
        &self,
        verb: &str,
        path: &str,
        call: impl Future<Output = hdfs_native::Result<T>>,
    ) -> Result<T> {
        // The client panics on some replies. Whatever it was working on is dropped after an error.
        let call = AssertUnwindSafe(call).catch_unwind();
        let limit = self.timeout.unwrap_or(Duration::MAX);
        let (kind, why) = match self.handle.block_on(async { tokio::time::timeout(limit, call).await }) {
            Ok(Ok(Ok(value))) => return Ok(value),
            Ok(Ok(Err(error))) => (kind_of(&error), self.explain(&error)),
            Ok(Err(_)) => (ErrorKind::Server, "the HDFS client failed".to_owned()),
            Err(_) => {
                (ErrorKind::TimedOut, format!("no answer in {} ms; {}", limit.as_millis(), self.advice))
            }
        };
        Err(kind.retry(format!("cannot {verb} {}: {why}", self.uri(path))))
    }

    pub fn status(&self, path: &str) -> Result<Option<FileStatus>> {
        self.call("look at", path, async {
            match self.client.get_file_info(path).await {
                Err(HdfsError::FileNotFound(_)) => Ok(None),
                outcome => outcome.map(Some),
            }
        })
    }

    /// What a folder holds. The folder must exist.
    pub fn children(&self, dir: &str) -> impl Iterator<Item = Result<FileStatus>> {
        let entries = self.client.list_status_iter(dir, false);
        std::iter::from_fn(move || {
            self.call("list", dir, async { entries.next().await.transpose() }).transpose()
        })
    }

    pub fn uri(&self, path: &str) -> String {
        let home = if path.starts_with('/') { "" } else { "/~/" };
        format!("{}{home}{path}", self.address)
    }

    fn explain(&self, error: &HdfsError) -> String {
        match error {
            // The message goes on with a Java stack trace.
            HdfsError::RPCError(class, message) | HdfsError::FatalRPCError(class, message) => {
                let class = class.rsplit('.').next().unwrap_or_default();
                let line = message.lines().next().unwrap_or_default();
                format!("{class}: {line}{}", if is_out_of_room(error) { ROOM_ADVICE } else { "" })
            }
            HdfsError::GSSAPIError(_, _, message) => format!(
                "Kerberos failed: {message}; check the principal and keytab with kinit, and KRB5_CONFIG"
            ),
            HdfsError::IOError(cause) => format!("{cause}; {}", self.advice),
            other => other.to_string().lines().next().unwrap_or_default().to_owned(),
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}

/// Tells what the NameNode holds against one path from an outage, by the class of its exception.
fn kind_of(error: &HdfsError) -> ErrorKind {
    match error {
        HdfsError::FileNotFound(_) | HdfsError::IsADirectoryError(_) | HdfsError::InvalidPath(_) => {
            ErrorKind::NotFound
        }
        // A fatal error is about the connection, such as a refused login.
        HdfsError::RPCError(class, _) => match class.rsplit('.').next().unwrap_or_default() {
            "AccessControlException" => ErrorKind::PermissionDenied,
            "FileNotFoundException" | "ParentNotDirectoryException" | "InvalidPathException" => {
                ErrorKind::NotFound
            }
            "DSQuotaExceededException" | "NSQuotaExceededException" => ErrorKind::NoSpace,
            _ => ErrorKind::Server,
        },
        _ => match ErrorKind::Server.unless_told_by(error) {
            // These come from this host, as when its firewall denies a connection, and say nothing of the path.
            ErrorKind::NotFound | ErrorKind::PermissionDenied => ErrorKind::Server,
            kind => kind,
        },
    }
}

/// Whether the NameNode found no DataNode for a new block. It has no exception class for that.
pub(super) fn is_out_of_room(error: &HdfsError) -> bool {
    // Before Hadoop 3 the second verb was used.
    let says_so = |text: &str| {
        ["written", "replicated"].iter().any(|verb| text.contains(&format!("could only be {verb} to")))
    };
    matches!(error, HdfsError::RPCError(_, message) if says_so(message))
}

/// A secure NameNode hangs up on a client that it refuses, and the client does not pass on why.
fn advice(is_secure: bool, user: Option<&str>) -> String {
    let security = match (is_secure, user) {
        (false, _) => "if they use Kerberos, set hdfs.kerberosPrincipal and hdfs.kerberosKeytab".to_owned(),
        (true, None) => "the NameNode's log says why if it refused the login".to_owned(),
        (true, Some(user)) => format!("its hadoop.proxyuser rules must let this principal act as {user}"),
    };
    format!("check that the NameNode and DataNodes are up; {security}")
}

/// The client takes an address with a port for a NameNode, and one without for an HA name service.
fn url(address: &str, hadoop: &HadoopConfig) -> String {
    let Some((name, port)) = address.strip_prefix("hdfs://").and_then(tailrace_net::split_port) else {
        return address.to_owned();
    };
    if hadoop.get(&format!("dfs.ha.namenodes.{name}")).is_some() {
        format!("hdfs://{name}")
    } else if let Some(only) = hadoop.get(&format!("dfs.namenode.rpc-address.{name}")) {
        format!("hdfs://{only}")
    } else if port.is_none() {
        format!("{address}:8020")
    } else {
        address.to_owned()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_name_node_can_blame_a_path() {
        let thrown =
            |class: &str| kind_of(&HdfsError::RPCError(format!("org.apache.{class}"), String::new()));
        for class in ["FileNotFoundException", "ParentNotDirectoryException", "InvalidPathException"] {
            assert_eq!(thrown(class), ErrorKind::NotFound);
        }
        assert_eq!(thrown("AccessControlException"), ErrorKind::PermissionDenied);
        assert_eq!(thrown("StandbyException"), ErrorKind::Server);
        let refused_login = HdfsError::FatalRPCError("AccessControlException".into(), String::new());
        assert_eq!(kind_of(&refused_login), ErrorKind::Server);
        for local in [std::io::ErrorKind::PermissionDenied, std::io::ErrorKind::NotFound] {
            assert_eq!(kind_of(&HdfsError::IOError(local.into())), ErrorKind::Server);
        }
    }

    #[test]
    fn tells_name_services_from_hosts() {
        let properties = [("dfs.ha.namenodes.ha", "a,b"), ("dfs.namenode.rpc-address.one", "nn:9000")];
        let hadoop =
            HadoopConfig { properties: properties.map(|(name, value)| (name.into(), value.into())).into() };
        for (address, expected) in [
            ("hdfs://ha", "hdfs://ha"),
            ("hdfs://ha:8020", "hdfs://ha"),
            ("hdfs://one", "hdfs://nn:9000"),
            ("hdfs://nn", "hdfs://nn:8020"),
            ("hdfs://[::1]", "hdfs://[::1]:8020"),
            ("hdfs://nn:9000", "hdfs://nn:9000"),
            ("viewfs://all", "viewfs://all"),
        ] {
            assert_eq!(url(address, &hadoop), expected);
        }
    }
}
