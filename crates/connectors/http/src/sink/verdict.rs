//! What a status code means for an event.

use std::collections::BTreeMap;

use hyper::StatusCode;
use tailrace_core::settings::Settings;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Delivered,
    Retry,
    Rejected,
}

#[derive(Clone)]
pub struct Verdicts {
    /// Whether to roll back, by `503` or `5XX`.
    by_code: BTreeMap<String, bool>,
    default: Option<bool>,
}

impl Verdicts {
    pub fn configure(settings: &mut Settings) -> Self {
        let help = "Whether to send an event again after an answer other than 2XX. If not, it is a dead letter. \
            Unset, only 400, 413 and 422 make dead letters.";
        let default = settings.key("defaultRollback", help).flag(true);
        let mut by_code = BTreeMap::new();
        for (code, value) in settings
            .family("rollback.<code>", "The same for one status, such as `404`, or class, such as `4XX`.")
        {
            let key = format!("rollback.{code}");
            if !matches!(code.as_bytes(), [b'1'..=b'9', b'X', b'X'] | [b'1'..=b'9', b'0'..=b'9', b'0'..=b'9'])
            {
                settings
                    .warn(&key, format!("{key} matches no status"))
                    .help("write it like rollback.404 or rollback.4XX");
            }
            if !["true", "false"].iter().any(|word| value.eq_ignore_ascii_case(word)) {
                settings.warn(&key, format!("{key} must be true or false; any other text means false"));
            }
            by_code.insert(code, value.eq_ignore_ascii_case("true"));
        }
        for key in ["defaultBackoff", "backoff.<code>"] {
            settings.no_effect(key, "the sink pauses before it sends an event again, and at no other time");
        }
        for key in ["defaultIncrementMetrics", "incrementMetrics.<code>"] {
            settings.no_effect(key, "every event is counted, as delivered or as a dead letter");
        }
        Self { by_code, default: settings.has("defaultRollback").then_some(default) }
    }

    pub fn of(&self, status: StatusCode) -> Verdict {
        let class = [status.as_str().bytes().next().unwrap_or_default(), b'X', b'X'];
        let stated =
            self.by_code.get(status.as_str()).or_else(|| self.by_code.get(str::from_utf8(&class).ok()?));
        // These three blame the event, so sending it again would block the channel for good.
        let may_pass = !matches!(status.as_u16(), 400 | 413 | 422);
        match (stated, status.is_success()) {
            (Some(true), _) => Verdict::Retry,
            (_, true) => Verdict::Delivered,
            (None, false) if self.default.unwrap_or(may_pass) => Verdict::Retry,
            _ => Verdict::Rejected,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Verdict::{Delivered, Rejected, Retry};
    use super::*;

    #[test]
    fn the_most_exact_key_decides() {
        let verdicts = |keys: &[(&str, &str)]| {
            let verdicts = Verdicts::configure(&mut Settings::of(keys.iter().copied()));
            [200, 302, 400, 429, 503].map(|code| verdicts.of(StatusCode::from_u16(code).unwrap()))
        };
        assert_eq!(verdicts(&[]), [Delivered, Retry, Rejected, Retry, Retry]);
        assert_eq!(verdicts(&[("defaultRollback", "true")]), [Delivered, Retry, Retry, Retry, Retry]);
        let keys = [
            ("defaultRollback", "false"),
            ("rollback.4XX", "true"),
            ("rollback.400", "false"),
            ("rollback.200", "true"),
        ];
        assert_eq!(verdicts(&keys), [Retry, Rejected, Rejected, Retry, Rejected]);
    }
}
