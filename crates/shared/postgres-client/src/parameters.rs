//! What the parameters of a URL mean, under both the JDBC driver's names and libpq's.

use std::time::Duration;

use tailrace_net::{DatabaseUrl, Verification};
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, LoadBalanceHosts, SslMode, TargetSessionAttrs};

use crate::Database;
use crate::tls::Tls;

const PORT: u16 = 5432;

const MODES: [(&str, (SslMode, Verification)); 6] = [
    ("disable", (SslMode::Disable, Verification::Nothing)),
    ("allow", (SslMode::Prefer, Verification::Nothing)),
    ("prefer", (SslMode::Prefer, Verification::Nothing)),
    ("require", (SslMode::Require, Verification::Nothing)),
    ("verify-ca", (SslMode::Require, Verification::Chain)),
    ("verify-full", (SslMode::Require, Verification::ChainAndAlwaysName)),
];

const TARGETS: [(&str, TargetSessionAttrs); 5] = [
    ("any", TargetSessionAttrs::Any),
    ("primary", TargetSessionAttrs::ReadWrite),
    ("master", TargetSessionAttrs::ReadWrite),
    ("preferPrimary", TargetSessionAttrs::ReadWrite),
    ("read-write", TargetSessionAttrs::ReadWrite),
];

const BINDINGS: [(&str, ChannelBinding); 3] = [
    ("disable", ChannelBinding::Disable),
    ("prefer", ChannelBinding::Prefer),
    ("require", ChannelBinding::Require),
];

/// The socket factories of the JDBC driver, and whether each trusts any server.
const FACTORIES: [(&str, bool); 3] =
    [("NonValidatingFactory", true), ("DefaultJavaSSLFactory", false), ("LibPQFactory", false)];

/// What has been read so far.
struct Reading {
    database: Database,
    options: Vec<String>,
    mode: Option<(SslMode, Verification)>,
    wants_tls: bool,
    trusts_all: bool,
}

pub(crate) fn read(url: DatabaseUrl) -> Result<Database, String> {
    if !matches!(url.scheme.as_str(), "postgresql" | "postgres") {
        return Err("the URL must start with jdbc:postgresql:// or postgresql://".into());
    }
    let mut config = Config::new();
    config.application_name("tailrace").keepalives_idle(Duration::from_secs(120));
    for (host, port) in &url.hosts {
        config.host(host).port(port.unwrap_or(PORT));
    }
    if url.hosts.len() > 1 {
        // Every user of this crate writes, so a standby is of no use.
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
    }
    if !url.database.is_empty() {
        config.dbname(&url.database);
    }
    let database = Database {
        config,
        tls: Tls::default(),
        address: url.address(PORT),
        connect_timeout: Duration::from_secs(10),
        call_timeout: Duration::from_secs(120),
        ignored: Vec::new(),
    };
    let mut reading =
        Reading { database, options: Vec::new(), mode: None, wants_tls: false, trusts_all: false };
    for (name, value) in &url.parameters {
        reading.set(name, value).map_err(|why| format!("the URL's {name} {why}"))?;
    }
    Ok(reading.finish())
}

impl Reading {
    fn set(&mut self, name: &str, value: &str) -> Result<(), String> {
        let Database { config, tls, connect_timeout, call_timeout, ignored, .. } = &mut self.database;
        match name.to_ascii_lowercase().replace('_', "").as_str() {
            "user" => _ = config.user(value),
            "password" => _ = config.password(value),
            "applicationname" => _ = config.application_name(value),
            "options" => self.options.push(value.to_owned()),
            "currentschema" => {
                let path = value.replace('\\', "\\\\").replace(' ', "\\ ");
                self.options.push(format!("-c search_path={path}"));
            }
            "connecttimeout" | "logintimeout" => {
                *connect_timeout = seconds(value)?.unwrap_or(*connect_timeout)
            }
            "sockettimeout" => *call_timeout = seconds(value)?.unwrap_or(*call_timeout),
            "targetservertype" | "targetsessionattrs" => {
                _ = config.target_session_attrs(pick(value, &TARGETS)?)
            }
            "loadbalancehosts" if matches!(value, "true" | "random") => {
                config.load_balance_hosts(LoadBalanceHosts::Random);
            }
            "channelbinding" => _ = config.channel_binding(pick(value, &BINDINGS)?),
            "ssl" => self.wants_tls = pick(value, &[("true", true), ("false", false)])?,
            "sslmode" => self.mode = Some(pick(value, &MODES)?),
            "sslfactory" => {
                self.trusts_all = pick(value.rsplit('.').next().unwrap_or(value), &FACTORIES)?;
            }
            "sslrootcert" => tls.authorities = Some(value.into()),
            "sslcert" => tls.certificate = Some(value.into()),
            "sslkey" => tls.key = Some(value.into()),
            "sslpassword" => tls.password = Some(value.into()),
            "host" | "hostaddr" | "port" | "dbname" => return Err("must be written before the ?".into()),
            // To ignore one of these would weaken the connection, or hide a misspelt sslmode.
            other if (other.starts_with("ssl") || other.starts_with("gssenc")) && value != "disable" => {
                let known = "sslmode, sslrootcert, sslcert, sslkey and sslpassword";
                return Err(format!("is not supported; TLS takes {known}"));
            }
            _ => ignored.push(name.to_owned()),
        }
        Ok(())
    }

    fn finish(self) -> Database {
        let Self { mut database, options, mode, wants_tls, trusts_all } = self;
        let Database { config, tls, connect_timeout, .. } = &mut database;
        let (mode, check) = match (mode, wants_tls || tls.authorities.is_some()) {
            // As in libpq, naming an authority makes `require` check it.
            (Some((SslMode::Require, Verification::Nothing)), _) if tls.authorities.is_some() => {
                (SslMode::Require, Verification::Chain)
            }
            (Some(stated), _) => stated,
            (None, true) => (SslMode::Require, Verification::ChainAndAlwaysName),
            (None, false) => (SslMode::Prefer, Verification::Nothing),
        };
        tls.check = if trusts_all { Verification::Nothing } else { check };
        config.ssl_mode(mode).connect_timeout(*connect_timeout);
        if !options.is_empty() {
            config.options(options.join(" "));
        }
        database
    }
}

/// To the drivers 0 means no limit. Here every call has one, so it means the default.
fn seconds(value: &str) -> Result<Option<Duration>, String> {
    let seconds: u32 = value.parse().map_err(|_| "must be a whole number of seconds")?;
    Ok((seconds > 0).then(|| Duration::from_secs(seconds.into())))
}

fn pick<T: Copy>(value: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value));
    found.map(|&(_, choice)| choice).ok_or_else(|| {
        format!("must be one of {}", choices.iter().map(|&(name, _)| name).collect::<Vec<_>>().join(", "))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> Database {
        Database::parse(url).unwrap()
    }

    #[test]
    fn both_kinds_of_url_give_the_same_login() {
        for url in [
            "jdbc:postgresql://a:6432,[::1]/my%20db?user=app&password=p%40+s&currentSchema=logs&tcpKeepAlive=true",
            "postgres://app:p@%20s@a:6432,[::1]/my%20db?options=-c%20search_path%3Dlogs&tcpKeepAlive=true",
        ] {
            let database = parse(url);
            assert!(database.to_string().ends_with("://a:6432,[::1]:5432/my db"), "{database}");
            assert_eq!(database.config.get_user(), Some("app"));
            assert_eq!(database.config.get_password(), Some(&b"p@ s"[..]));
            assert_eq!(database.config.get_options(), Some("-c search_path=logs"));
            assert_eq!(database.config.get_target_session_attrs(), TargetSessionAttrs::ReadWrite);
            assert_eq!(database.ignored(), ["tcpKeepAlive"]);
        }
    }

    #[test]
    fn tls_is_never_weaker_than_the_drivers_make_it() {
        for (query, mode, check) in [
            ("", SslMode::Prefer, Verification::Nothing),
            ("ssl", SslMode::Require, Verification::ChainAndAlwaysName),
            ("sslrootcert=ca.pem", SslMode::Require, Verification::ChainAndAlwaysName),
            (
                "ssl=true&sslfactory=org.postgresql.ssl.NonValidatingFactory",
                SslMode::Require,
                Verification::Nothing,
            ),
            ("sslmode=require", SslMode::Require, Verification::Nothing),
            ("sslmode=require&sslrootcert=ca.pem", SslMode::Require, Verification::Chain),
            ("sslMode=VERIFY-FULL", SslMode::Require, Verification::ChainAndAlwaysName),
            ("sslmode=disable&ssl=true", SslMode::Disable, Verification::Nothing),
        ] {
            let database = parse(&format!("jdbc:postgresql://db/logs?{query}"));
            assert_eq!((database.config.get_ssl_mode(), database.tls.check), (mode, check), "{query}");
        }
    }

    #[test]
    fn a_broken_url_is_refused_without_being_quoted() {
        for url in [
            "postgresql://app:hunter2/x@db/logs",
            "postgresql://app:12/hunter2@db/logs",
            "postgresql://app:12?hunter2@db/logs",
            "jdbc:postgresql://db/logs?password=a&hunter2",
            "jdbc:postgresql://db/logs;password=hunter2",
            "jdbc:postgresql://db/logs?sslmode=hunter2",
            "jdbc:postgresql://db/logs?sslmod=hunter2",
            "jdbc:oracle:thin:app/hunter2@db",
            "hunter2://db",
        ] {
            let message = Database::parse(url).unwrap_err();
            assert!(message.starts_with("the URL") && !message.contains("hunter2"), "{message}");
        }
    }
}
