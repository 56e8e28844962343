//! Reading `host:port`.

use std::fmt;

/// Where a server is. It prints as `host:port`.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Address {
    /// The host as it was written, so an IPv6 address may be in brackets. Channels store the printed address
    /// as a sink's destination, and another spelling would count as another destination.
    pub host: String,
    /// The port.
    pub port: u16,
}

impl Address {
    /// Reads `host:port`, or a host alone if there is a `default_port`. The error completes "KEY is VALUE, but ".
    pub fn parse(text: &str, default_port: Option<u16>) -> Result<Self, String> {
        let (host, port) = split_port(text).ok_or("its port is not a number up to 65535")?;
        Ok(Self { host: host.to_owned(), port: port.or(default_port).ok_or("it must be HOST:PORT")? })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

/// The host as it is written, and the port if there is one. `None` means that the port is not a number.
///
/// As in Java's clients, the port follows the last colon. So an IPv6 address needs brackets only if it has no port.
pub fn split_port(text: &str) -> Option<(&str, Option<u16>)> {
    match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => Some((host, Some(port.parse().ok()?))),
        _ => Some((text, None)),
    }
}

/// A host as a resolver or a certificate names it.
pub(crate) fn without_brackets(host: &str) -> &str {
    host.trim_matches(['[', ']'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_port_follows_the_last_colon_outside_brackets() {
        for (text, default_port, expected) in [
            ("mq1:9876", None, Ok(("mq1", 9876))),
            ("mq1:9876", Some(80), Ok(("mq1", 9876))),
            ("10.0.0.1:65535", None, Ok(("10.0.0.1", 65535))),
            ("mq1", Some(80), Ok(("mq1", 80))),
            ("[::1]:4141", None, Ok(("[::1]", 4141))),
            ("[fe80::1%eth0]", Some(80), Ok(("[fe80::1%eth0]", 80))),
            ("::1:4141", None, Ok(("::1", 4141))),
            ("SSL://broker:9093", None, Ok(("SSL://broker", 9093))),
            ("mq1", None, Err("it must be HOST:PORT")),
            ("[::1]", None, Err("it must be HOST:PORT")),
            ("", None, Err("it must be HOST:PORT")),
            ("mq1:", Some(80), Err("its port is not a number up to 65535")),
            ("mq1:http", Some(80), Err("its port is not a number up to 65535")),
            ("mq1:65536", None, Err("its port is not a number up to 65535")),
            ("[::1]:-1", None, Err("its port is not a number up to 65535")),
        ] {
            let address = Address::parse(text, default_port);
            let found = address.as_ref().map(|address| (&*address.host, address.port));
            assert_eq!(found.map_err(String::as_str), expected, "{text}");
            if let Ok(address) = address {
                assert_eq!(Address::parse(&address.to_string(), None), Ok(address), "{text}");
            }
        }
    }
}
