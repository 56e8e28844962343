//! `ipFilterRules`.

use std::net::IpAddr;

use tailrace_core::settings::Settings;
use tailrace_java::{Regex, confirmed_name, java_address};

/// Rules in order. The first that matches decides, and a client that matches none is admitted.
#[derive(Debug, Default)]
pub struct Filter(Vec<Rule>);

#[derive(Debug)]
struct Rule {
    allows: bool,
    is_by_name: bool,
    pattern: Regex,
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
        if is_on { filter.unwrap_or_default() } else { Self::default() }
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
            let regex = pattern.to_ascii_lowercase().replace('.', r"\.").replace('?', ".").replace('*', ".*");
            Ok(Rule { allows: verdict == "allow", is_by_name: kind == "name", pattern: Regex::new(&regex)? })
        };
        text.split(',').filter(|text| !text.trim().is_empty()).map(rule).collect::<Result<_, _>>().map(Self)
    }

    pub async fn admits(&self, address: IpAddr) -> bool {
        let mut name = None;
        for Rule { allows, is_by_name, pattern } in &self.0 {
            let matches = |text: &String| pattern.matches(text) == Ok(true);
            let is_match = if !is_by_name {
                [address.to_string(), java_address(address)].iter().any(matches)
            } else if pattern.as_str() == "localhost" {
                address.is_loopback()
            } else {
                if name.is_none() {
                    let found = tokio::task::spawn_blocking(move || confirmed_name(address)).await;
                    name = Some(found.ok().flatten().unwrap_or(address.to_string()).to_ascii_lowercase());
                }
                name.as_ref().is_some_and(matches)
            };
            if is_match {
                return *allows;
            }
        }
        true
    }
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
            ("100.1.2.8", false),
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
