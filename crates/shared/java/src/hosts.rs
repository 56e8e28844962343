//! The names and addresses of hosts, as `InetAddress` gives them.

use std::net::IpAddr;
use std::sync::LazyLock;

/// The machine's names, as Java reports them.
#[derive(Debug)]
pub struct LocalHost {
    /// `getHostName`: the name as the kernel has it.
    pub name: String,
    /// `getHostAddress`: what that name resolves to, IPv4 first. `None` if it does not resolve.
    pub address: Option<String>,
    /// `getCanonicalHostName`: the name of that address, else the address, else the plain name.
    pub canonical_name: String,
}

/// This machine. The first call may ask DNS, so it does not belong in `configure`.
pub fn local_host() -> &'static LocalHost {
    static HOST: LazyLock<LocalHost> = LazyLock::new(|| {
        let name = dns_lookup::get_hostname().unwrap_or_else(|_| "localhost".to_owned());
        let found = dns_lookup::lookup_host(&name).ok().and_then(|all| all.min_by_key(IpAddr::is_ipv6));
        let address = found.map(|address| address.to_string());
        let reverse = found.and_then(|address| dns_lookup::lookup_addr(&address).ok());
        let canonical_name = reverse.or_else(|| address.clone()).unwrap_or_else(|| name.clone());
        LocalHost { name, address, canonical_name }
    });
    &HOST
}

/// The name of an address, from DNS. Whoever owns an address can give it any name, so the name must lead back to it.
pub fn confirmed_name(address: IpAddr) -> Option<String> {
    let name = dns_lookup::lookup_addr(&address).ok()?;
    let leads_back = dns_lookup::lookup_host(&name).ok()?.any(|found| found == address);
    leads_back.then_some(name)
}

/// An address as Java writes it, which never shortens IPv6.
pub fn java_address(address: IpAddr) -> String {
    match address {
        IpAddr::V4(address) => address.to_string(),
        IpAddr::V6(address) => address.segments().map(|segment| format!("{segment:x}")).join(":"),
    }
}
