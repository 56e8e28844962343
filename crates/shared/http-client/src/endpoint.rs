//! The address of one server.

use std::fmt;

use hyper::Uri;
use tailrace_net::Address;

/// A server, and the path in front of each request's. It prints as its scheme, host and port, since the rest may
/// be a secret.
#[derive(Clone, Default)]
pub struct Endpoint {
    /// Whether the scheme is `https`.
    pub is_tls: bool,
    /// Whether the URL had a login, which is never sent.
    pub has_login: bool,
    /// The host and port.
    pub address: Address,
    /// The path and query.
    pub(crate) prefix: String,
}

impl Endpoint {
    /// Reads a URL, and drops any login in it.
    pub fn parse(text: &str) -> Option<Self> {
        Self::read(text, None)
    }

    /// Without a `default_port`, that of the scheme is the default.
    fn read(text: &str, default_port: Option<u16>) -> Option<Self> {
        let url: Uri = text.parse().ok()?;
        let is_tls = ["http", "https"].iter().position(|scheme| url.scheme_str() == Some(scheme))? == 1;
        let authority = url.authority()?.as_str();
        let default_port = default_port.unwrap_or(usual_port(is_tls));
        let address = Address::parse(authority.rsplit('@').next()?, Some(default_port)).ok();
        let query = url.query().map(|query| format!("?{query}")).unwrap_or_default();
        Some(Self {
            is_tls,
            has_login: authority.contains('@'),
            address: address.filter(|address| !address.host.is_empty())?,
            prefix: format!("{}{query}", url.path()),
        })
    }

    /// Reads URLs and bare hosts. The error completes "KEY is set, but ".
    pub(crate) fn list(text: &str, default_port: u16) -> Result<Vec<Self>, String> {
        if text.contains(['@', '?']) {
            return Err("it holds a login or a query; use the keys user and password".into());
        }
        let url = |item: &str| {
            let mut endpoint = if item.contains("://") {
                Self::parse(item)?
            } else {
                Self::read(&format!("http://{item}"), Some(default_port))?
            };
            // Each request's own path starts with a slash.
            endpoint.prefix.truncate(endpoint.prefix.trim_end_matches('/').len());
            Some(endpoint)
        };
        let items: Option<Vec<_>> = text.split([',', ' ']).filter(|item| !item.is_empty()).map(url).collect();
        let example = || format!("it is not a list of URLs such as https://host:{default_port}");
        let items = items.filter(|items| !items.is_empty()).ok_or_else(example)?;
        if items.iter().any(|item| item.is_tls != items[0].is_tls) {
            return Err("it mixes http and https".into());
        }
        Ok(items)
    }

    /// The scheme, the host, and the port unless it is the usual one.
    pub fn origin(&self) -> String {
        format!("{}://{}", self.scheme(), self.authority())
    }

    /// The value of `Host`.
    pub(crate) fn authority(&self) -> String {
        let is_usual = self.address.port == usual_port(self.is_tls);
        if is_usual { self.address.host.clone() } else { self.address.to_string() }
    }

    fn scheme(&self) -> &str {
        if self.is_tls { "https" } else { "http" }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.scheme(), self.address)
    }
}

fn usual_port(is_tls: bool) -> u16 {
    if is_tls { 443 } else { 80 }
}

#[cfg(test)]
mod tests {
    use super::Endpoint;

    #[test]
    fn an_endpoint_shows_no_secret() {
        let endpoint = Endpoint::parse("HTTPS://me:secret@[::1]:8443?key=secret").unwrap();
        assert_eq!([endpoint.to_string(), endpoint.origin()], ["https://[::1]:8443"; 2]);
        assert_eq!((endpoint.has_login, &*endpoint.prefix), (true, "/?key=secret"));
        for bad in ["localhost:80/x", "ftp://host/", "http://host:99999/", "http:///x"] {
            assert!(Endpoint::parse(bad).is_none(), "{bad}");
        }
    }

    #[test]
    fn a_url_keeps_its_last_slash_and_its_origin_drops_the_usual_port() {
        let endpoint = Endpoint::parse("https://hooks:443/events/").unwrap();
        assert_eq!((&*endpoint.origin(), &*endpoint.prefix), ("https://hooks", "/events/"));
    }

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
