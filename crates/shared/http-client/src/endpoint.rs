//! The address of one server.

use std::fmt;

use hyper::Uri;

/// A server, and the path in front of each request's. It prints as its scheme, host and port.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Endpoint {
    /// Whether the scheme is `https`.
    pub is_tls: bool,
    /// The host, in brackets if it is an IPv6 address.
    pub host: String,
    /// The port.
    pub port: u16,
    /// The path and query, without a last slash.
    pub prefix: String,
}

impl Endpoint {
    /// Reads a URL, and drops any login in it.
    pub fn parse(text: &str) -> Option<Self> {
        let url: Uri = text.parse().ok()?;
        let is_tls = ["http", "https"].iter().position(|scheme| url.scheme_str() == Some(scheme))? == 1;
        let host = url.host().filter(|host| !host.is_empty())?;
        let usual_port = url.authority()?.as_str().ends_with(host).then_some(if is_tls { 443 } else { 80 });
        let prefix = url.path_and_query().map_or("", |rest| rest.as_str()).trim_end_matches('/').to_owned();
        Some(Self { is_tls, host: host.to_owned(), port: url.port_u16().or(usual_port)?, prefix })
    }

    /// Reads URLs and bare hosts. The error completes "KEY is set, but ".
    pub(crate) fn list(text: &str, default_port: u16) -> Result<Vec<Self>, String> {
        if text.contains(['@', '?']) {
            return Err("it holds a login or a query; use the keys user and password".into());
        }
        let url = |item: &str| match item {
            _ if item.contains("://") => Self::parse(item),
            _ if item.contains(':') && !item.ends_with(']') => Self::parse(&format!("http://{item}")),
            _ => Self::parse(&format!("http://{item}:{default_port}")),
        };
        let items: Option<Vec<_>> = text.split([',', ' ']).filter(|item| !item.is_empty()).map(url).collect();
        let example = || format!("it is not a list of URLs such as https://host:{default_port}");
        let items = items.filter(|items| !items.is_empty()).ok_or_else(example)?;
        if items.iter().any(|item| item.is_tls != items[0].is_tls) {
            return Err("it mixes http and https".into());
        }
        Ok(items)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}:{}", if self.is_tls { "https" } else { "http" }, self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::Endpoint;

    #[test]
    fn only_a_bare_host_gets_the_products_port() {
        let list = Endpoint::list("a, b:1,[::1],http://c/search/", 9200).unwrap();
        let shown: Vec<_> = list.iter().map(|endpoint| format!("{endpoint}{}", endpoint.prefix)).collect();
        assert_eq!(shown, ["http://a:9200", "http://b:1", "http://[::1]:9200", "http://c:80/search"]);
        for bad in [",", "a:99999", "ftp://a", "http://me:secret@a", "a,https://b"] {
            assert!(Endpoint::list(bad, 9200).is_err(), "{bad}");
        }
    }
}
