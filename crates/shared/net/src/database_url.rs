//! The parts of a database URL, which may list several hosts.

use percent_encoding::percent_decode_str;

use crate::address::{split_port, without_brackets};

/// `[jdbc:]scheme://[user[:password]@]host[:port][,host[:port]]/database?name=value&...`, decoded.
#[derive(Clone, Default)]
pub struct DatabaseUrl {
    /// What stands between any `jdbc:` and `://`, in lower case.
    pub scheme: String,
    /// Each host, without brackets, and its port.
    pub hosts: Vec<(String, Option<u16>)>,
    /// The database, which may be empty.
    pub database: String,
    /// The parameters in order. A login in front of the host comes first, as `user` and `password`.
    pub parameters: Vec<(String, String)>,
}

const ESCAPES: &str = "write @ / ? and & in a password as %40 %2F %3F and %26, or use the password key";

impl DatabaseUrl {
    /// Splits `url`. An error never quotes it, since any part of a broken URL may be a password.
    pub fn parse(url: &str) -> Result<Self, String> {
        let (scheme, rest) = url.trim().split_once("://").ok_or("the URL has no :// before its host")?;
        let scheme = scheme.to_ascii_lowercase();
        let is_jdbc = scheme.starts_with("jdbc:");
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
        if database.contains(['@', '=']) {
            return Err(format!(
                "the URL has @ or = in the database's name; parameters follow a ?; {ESCAPES}"
            ));
        }
        let (login, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let mut parameters = Vec::new();
        for (name, value) in [("user", user), ("password", password)] {
            if !value.is_empty() {
                parameters.push((name.to_owned(), decode(value)?));
            }
        }
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            parameters.push(parameter(pair, is_jdbc)?);
        }
        Ok(Self {
            scheme: scheme.trim_start_matches("jdbc:").to_owned(),
            hosts: hosts.split(',').map(host).collect::<Result<_, _>>()?,
            database: decode(database)?,
            parameters,
        })
    }

    /// The URL without its login and parameters.
    pub fn address(&self, default_port: u16) -> String {
        let hosts = self.hosts.iter().map(|(host, port)| {
            let port = port.unwrap_or(default_port);
            if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
        });
        format!("{}://{}/{}", self.scheme, hosts.collect::<Vec<_>>().join(","), self.database)
    }
}

fn host(text: &str) -> Result<(String, Option<u16>), String> {
    let bad_port = || format!("the URL has a port that is not a number up to 65535; {ESCAPES}");
    let (name, port) = split_port(text).ok_or_else(bad_port)?;
    let name = decode(without_brackets(name))?;
    Ok((if name.is_empty() { "localhost".into() } else { name }, port))
}

fn parameter(pair: &str, is_jdbc: bool) -> Result<(String, String), String> {
    let is_name =
        |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte));
    let (name, value) = match pair.split_once('=') {
        Some((name, value)) if is_name(name) => (name, value),
        None if pair == "ssl" => (pair, "true"),
        _ => return Err(format!("the URL has a parameter that is not name=value; {ESCAPES}")),
    };
    // Java's drivers read a plus as a space, and libpq does not.
    let value = if is_jdbc { decode(&value.replace('+', " ")) } else { decode(value) };
    Ok((name.to_owned(), value?))
}

fn decode(text: &str) -> Result<String, String> {
    let decoded = percent_decode_str(text).decode_utf8();
    decoded.map(Into::into).map_err(|_| "the URL has a % escape that is not UTF-8; write % as %25".into())
}
