//! `ipFilterRules`.

use std::net::IpAddr;

use tailrace_core::settings::Settings;

/// Rules in order. The first that matches decides, and a client that matches none is admitted.
#[derive(Debug, Default)]
pub struct Filter(Vec<Rule>);

#[derive(Debug)]
struct Rule {
    allows: bool,
    is_by_name: bool,
    pattern: String,
}

impl Filter {
    pub fn configure(settings: &mut Settings) -> Self {
        let is_on = settings.key("ipFilter", "Admit clients by ipFilterRules.").protection(false);
        let help = "Rules such as `allow:ip:10.1.*,allow:name:localhost,deny:ip:*`. The first match decides.";
        let key = settings.key("ipFilterRules", help);
        let filter = if is_on { key.needed() } else { key.lenient() }.parsed("list", Self::parse);
        if !is_on && filter.is_some() {
            settings.warn("ipFilterRules", "ipFilterRules is not used, because ipFilter is not true");
        }
        filter.filter(|_| is_on).unwrap_or_default()
    }

    fn parse(text: &str) -> Result<Self, String> {
        let rule = |text: &str| {
            let parts: Vec<_> = text.trim().splitn(3, ':').collect();
            let [verdict @ ("allow" | "deny"), kind @ ("ip" | "name"), pattern] = parts[..] else {
                return Err("each rule must read allow or deny, a colon, ip or name, a colon and a pattern"
                    .to_owned());
            };
            // Anything else could never match, and a deny rule would quietly admit everyone.
            if pattern.is_empty()
                || !pattern.chars().all(|c| c.is_ascii_alphanumeric() || "*?.:-_".contains(c))
            {
                return Err(
                    "a pattern is an address or a name with * and ?, not a range or an expression".to_owned()
                );
            }
            Ok(Rule {
                allows: verdict == "allow",
                is_by_name: kind == "name",
                pattern: pattern.to_ascii_lowercase(),
            })
        };
        text.split(',').filter(|text| !text.trim().is_empty()).map(rule).collect::<Result<_, _>>().map(Self)
    }

    pub async fn admits(&self, address: IpAddr) -> bool {
        let mut name = None;
        for Rule { allows, is_by_name, pattern } in &self.0 {
            let is_match = if !is_by_name {
                spellings(address).iter().any(|text| matches(pattern, text))
            } else if pattern == "localhost" {
                address.is_loopback()
            } else {
                if name.is_none() {
                    name = tokio::task::spawn_blocking(move || name_of(address)).await.ok();
                }
                name.as_ref().is_some_and(|name| matches(pattern, name))
            };
            if is_match {
                return *allows;
            }
        }
        true
    }
}

/// The usual text of an address, and Java's, which never shortens IPv6.
fn spellings(address: IpAddr) -> Vec<String> {
    let mut spellings = vec![address.to_string()];
    if let IpAddr::V6(address) = address {
        spellings.push(address.segments().map(|segment| format!("{segment:x}")).join(":"));
    }
    spellings
}

/// Whoever owns an address controls its reverse record, so a name counts only if it leads back.
fn name_of(address: IpAddr) -> String {
    let leads_back =
        |name: &String| dns_lookup::lookup_host(name).is_ok_and(|mut found| found.any(|ip| ip == address));
    dns_lookup::lookup_addr(&address)
        .ok()
        .filter(leads_back)
        .unwrap_or_else(|| address.to_string())
        .to_ascii_lowercase()
}

fn matches(pattern: &str, text: &str) -> bool {
    let text = text.as_bytes();
    // Which lengths of `text` the pattern so far can cover.
    let mut covered: Vec<bool> = (0..=text.len()).map(|length| length == 0).collect();
    for symbol in pattern.bytes() {
        if symbol == b'*' {
            (1..covered.len()).for_each(|length| covered[length] |= covered[length - 1]);
        } else {
            let longer =
                covered.iter().zip(text).map(|(was, byte)| *was && (symbol == b'?' || symbol == *byte));
            covered = [false].into_iter().chain(longer).collect();
        }
    }
    covered[text.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_first_matching_rule_decides() {
        let filter =
            Filter::parse("deny:ip:10.1.?.7, allow:ip:10.*,allow:name:localhost,allow:ip:fd00:0:*,deny:ip:*")
                .unwrap();
        for (address, is_admitted) in [
            ("10.1.2.7", false),
            ("10.1.22.7", true),
            ("127.0.0.1", true),
            ("fd00::1", true),
            ("110.0.0.1", false),
        ] {
            assert_eq!(filter.admits(address.parse().unwrap()).await, is_admitted, "{address}");
        }
    }

    #[test]
    fn a_rule_that_could_never_match_is_an_error() {
        for rules in ["deny:ip:10.0.0.0/8", "deny:ip:", "block:ip:*", "deny:host:*", "deny"] {
            assert!(Filter::parse(rules).is_err(), "{rules}");
        }
    }
}
