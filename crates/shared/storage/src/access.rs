//! A sink's keys for reaching HDFS and S3.

use std::path::PathBuf;
use std::sync::Arc;

use tailrace_core::Result;
use tailrace_core::settings::Settings;

use crate::folder::Folder;
use crate::hdfs::Mounts;
use crate::{
    HadoopConfig, Hdfs, HdfsOptions, Keytab, Local, Location, Objects, S3Hints, S3Options, Storage, location,
};

const PRINCIPAL: &str = "hdfs.kerberosPrincipal";
const KEYTAB: &str = "hdfs.kerberosKeytab";
const PROXY_USER: &str = "hdfs.proxyUser";

/// How to reach any file system, and as whom. The default reaches the local disk and an open HDFS.
#[derive(Clone, Default)]
pub struct Access {
    hdfs: HdfsOptions,
    s3: S3Options,
}

impl Access {
    /// Declares `hdfs.callTimeout`, the Kerberos keys and `s3.*`, and checks them against `location`,
    /// which is the value of `path_key` if that is known.
    pub fn declare(
        settings: &mut Settings,
        hadoop: HadoopConfig,
        path_key: &str,
        location: Option<&Location>,
    ) -> Self {
        let hdfs = hdfs_options(settings, hadoop.clone(), path_key, location.is_some_and(Location::is_local));
        let s3 = S3Options::declare(settings, hadoop, hdfs.call_timeout);
        if let Some(bucket) = location.and_then(Location::bucket) {
            s3.check(settings, path_key, bucket);
        }
        if let Some(Location { file_system, path }) = location
            && file_system.starts_with("viewfs:")
            && path.starts_with('/')
        {
            let before_escapes = path.split('%').next().unwrap_or_default();
            // Only a warning, since `check` often runs where the agent's environment is not set.
            if let Err(why) = Mounts::new(file_system, &hdfs.hadoop).check(before_escapes) {
                let help = "add a link to core-site.xml, or set HADOOP_CONF_DIR to the folder of that file";
                settings.warn(path_key, format!("{path_key} cannot be written to: {why}")).help(help);
            }
        }
        Self { hdfs, s3 }
    }

    /// The same, for buckets of which a catalog has said this.
    pub fn with_hints(&self, hints: S3Hints) -> Self {
        let mut access = self.clone();
        access.s3.hints = hints;
        access
    }

    /// Hadoop's settings.
    pub fn hadoop(&self) -> &HadoopConfig {
        &self.hdfs.hadoop
    }

    /// The user that HDFS takes the agent for. Under Kerberos there is none that a metastore could act as on our word.
    pub fn file_user(&self, settings: &Settings) -> Option<String> {
        let method = self.hadoop().get("hadoop.security.authentication").unwrap_or("simple");
        if settings.has(KEYTAB) || !method.eq_ignore_ascii_case("simple") {
            return None;
        }
        let environment = &settings.environment;
        let stated =
            |name: &str| environment.variables.get(name).or(environment.properties.get(name)).cloned();
        let names = ["HADOOP_PROXY_USER", "HADOOP_USER_NAME", "USER", "LOGNAME"];
        settings.text_of(PROXY_USER).map(str::to_owned).or_else(|| names.into_iter().find_map(stated))
    }

    /// Opens the local or HDFS file system at a [`Location::file_system`].
    pub fn storage(&self, address: &str) -> Result<Box<dyn Storage>> {
        if address == Location::LOCAL {
            return Ok(Box::new(Local::os()));
        }
        Ok(Box::new(self.open_hdfs(address)?))
    }

    /// Opens any [`Location::file_system`].
    pub fn objects(&self, address: &str) -> Result<Arc<dyn Objects>> {
        match location::bucket(address) {
            Some(bucket) => self.s3.open(address, bucket),
            None if address == Location::LOCAL => Ok(Arc::new(Folder::default())),
            None => Ok(Arc::new(self.open_hdfs(address)?)),
        }
    }

    fn open_hdfs(&self, address: &str) -> Result<Hdfs> {
        let mut options = self.hdfs.clone();
        // Not in `declare`, since finding the host's name may ask DNS.
        if let Some(keytab) = options.keytab.as_mut().filter(|keytab| keytab.principal.contains("/_HOST@")) {
            let host = tailrace_java::local_host().canonical_name.to_lowercase();
            keytab.principal = keytab.principal.replace("/_HOST@", &format!("/{host}@"));
        }
        Hdfs::open(address, &options)
    }
}

fn hdfs_options(
    settings: &mut Settings,
    hadoop: HadoopConfig,
    path_key: &str,
    is_local: bool,
) -> HdfsOptions {
    let help = "The longest that one read, or one call to a NameNode or to S3, may take; 0 waits for ever.";
    let call_timeout = Some(settings.key("hdfs.callTimeout", help).off_below_zero().millis(30_000))
        .filter(|time| !time.is_zero());
    let help = "The Kerberos principal to log in as. `_HOST` stands for this host's full name.";
    let principal: Option<String> = settings.key(PRINCIPAL, help).optional();
    let path: Option<PathBuf> = settings.key(KEYTAB, "The keytab with that principal's keys.").optional();
    let proxy_user: Option<String> = settings.key(PROXY_USER, "The user to write as.").optional();

    if principal.is_some() != path.is_some() {
        let (set, missing) = if path.is_some() { (KEYTAB, PRINCIPAL) } else { (PRINCIPAL, KEYTAB) };
        settings
            .error(set, format!("{set} is set without {missing}"))
            .help("set both, or neither to use kinit's ticket");
    }
    if let Some(path) = path.as_ref().filter(|path| !path.is_file()) {
        settings.warn(KEYTAB, format!("there is no keytab at {} on this host", path.display()));
    }
    for key in [PRINCIPAL, PROXY_USER] {
        if is_local && settings.has(key) {
            settings.warn(key, format!("{key} does not apply, because {path_key} is on the local disk")).help(
                format!("write hdfs://HOST:PORT/ in {path_key}, or set HADOOP_CONF_DIR to the folder of core-site.xml"),
            );
        }
    }

    let environment = settings.environment.clone();
    let method = hadoop.get("hadoop.security.authentication").unwrap_or("simple");
    let is_secure = path.is_some() || !method.eq_ignore_ascii_case("simple");
    let java_config =
        environment.properties.get("java.security.krb5.conf").filter(|_| is_secure && !is_local);
    if let Some(file) = java_config.filter(|file| *file != "/etc/krb5.conf")
        && std::env::var_os("KRB5_CONFIG").is_none()
    {
        settings
            .warn(PRINCIPAL, "the system's Kerberos library does not read -Djava.security.krb5.conf")
            .help(format!("start the agent with KRB5_CONFIG={file} in its environment"));
    }
    let stated = |name: &str| environment.variables.get(name).or(environment.properties.get(name)).cloned();
    let user = proxy_user.or_else(|| stated("HADOOP_PROXY_USER"));
    let user = user.or_else(|| stated("HADOOP_USER_NAME").filter(|_| !is_secure));
    let keytab = principal.zip(path).map(|(principal, path)| Keytab { principal, path });
    HdfsOptions { hadoop, keytab, user, call_timeout }
}
