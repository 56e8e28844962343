//! The `hdfs` sink's keys for reaching a cluster.

use std::path::PathBuf;

use tailrace_core::Result;
use tailrace_core::settings::Settings;
use tailrace_storage::{HadoopConfig, Hdfs, HdfsOptions, Keytab, Local, Location, Storage};

const PRINCIPAL: &str = "hdfs.kerberosPrincipal";
const KEYTAB: &str = "hdfs.kerberosKeytab";
const PROXY_USER: &str = "hdfs.proxyUser";

pub(super) fn configure(settings: &mut Settings, hadoop: HadoopConfig, is_local: bool) -> HdfsOptions {
    let help = "The longest that one call to HDFS may take; 0 waits for ever.";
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
            settings.warn(key, format!("{key} does not apply, because hdfs.path is on the local disk")).help(
                "write hdfs://HOST:PORT/ in hdfs.path, or set HADOOP_CONF_DIR to the folder of core-site.xml",
            );
        }
    }

    let environment = settings.environment.clone();
    let is_secure = path.is_some()
        || hadoop
            .get("hadoop.security.authentication")
            .is_some_and(|method| !method.eq_ignore_ascii_case("simple"));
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

/// Opens the file system at a [`Location::file_system`].
pub(super) fn open(address: &str, options: &HdfsOptions) -> Result<Box<dyn Storage>> {
    if address == Location::LOCAL {
        return Ok(Box::new(Local::os()));
    }
    let mut options = options.clone();
    // Not in `configure`, since finding the host's name may ask DNS.
    if let Some(keytab) = options.keytab.as_mut().filter(|keytab| keytab.principal.contains("/_HOST@")) {
        let host = tailrace_java::local_host().canonical_name.to_lowercase();
        keytab.principal = keytab.principal.replace("/_HOST@", &format!("/{host}@"));
    }
    Ok(Box::new(Hdfs::open(address, &options)?))
}
