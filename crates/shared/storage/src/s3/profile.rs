//! Working out the settings for one bucket.
#![cfg_attr(not(feature = "s3"), allow(dead_code))]

use super::{
    ACCESS_KEY, ENCRYPTION, ENCRYPTION_KEY, ENDPOINT, Names, PATH_STYLE, REGION, S3Options, SECRET_KEY,
    SESSION_TOKEN, USE_ROLE,
};

/// Hadoop's credential providers that ask AWS for the keys of a role.
const ROLE_PROVIDERS: [&str; 5] = ["IAMInstance", "InstanceProfile", "WebIdentity", "Container", "Default"];

/// The key at fault, and a whole message.
type Fault = (&'static str, String);

pub(super) struct Profile {
    /// The server's URL. Unless `is_path_style`, the bucket is in its host name.
    pub endpoint: String,
    pub is_amazon: bool,
    pub is_path_style: bool,
    pub region: String,
    /// Whether the server should be asked for the bucket's region, which then takes the place of this one.
    pub is_region_a_guess: bool,
    pub login: Option<Login>,
    /// The algorithm as the client names it, and its key.
    pub encryption: Option<(&'static str, Option<String>)>,
}

#[cfg_attr(test, derive(Debug, PartialEq))]
pub(super) enum Login {
    Keys {
        id: String,
        secret: String,
        token: Option<String>,
    },
    /// Never a fallback: it calls the cloud's metadata address, which a user must ask for.
    Role,
}

/// Where a value can come from, most binding first.
#[derive(Clone, Copy)]
enum Origin {
    Sink,
    HadoopBucket,
    Hadoop,
    Variables,
}

const ORIGINS: [Origin; 4] = [Origin::Sink, Origin::HadoopBucket, Origin::Hadoop, Origin::Variables];

struct Lookup<'a> {
    options: &'a S3Options,
    bucket: &'a str,
}

impl Profile {
    pub fn new(options: &S3Options, bucket: &str) -> Result<Self, Fault> {
        Self::in_region(options, bucket, None)
    }

    /// With the region that the server has `reported` for the bucket.
    pub fn in_region(options: &S3Options, bucket: &str, reported: Option<&str>) -> Result<Self, Fault> {
        let lookup = Lookup { options, bucket };
        let stated = lookup.endpoint()?;
        let implied =
            stated.as_ref().filter(|(_, host)| is_amazon(host)).and_then(|(_, host)| region_in(host));
        // Without an endpoint even a stated region only says where to ask, as `AWS_REGION` is often the host's own.
        let is_region_a_guess = stated.is_none() || implied.or(lookup.get(&REGION)).is_none();
        let region = reported.or(implied).or(lookup.get(&REGION)).unwrap_or("us-east-1").to_owned();
        if !region.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            return Err((REGION.key, "the S3 region must be a name such as eu-west-1".into()));
        }
        let (scheme, host) = stated.unwrap_or_else(|| ("https", amazon_host("s3", &region)));
        let is_amazon = is_amazon(&host);
        // Amazon's certificate does not cover a host name with a dotted bucket in it.
        let is_usual = !is_amazon || bucket.contains('.');
        let is_path_style = lookup.flag(&PATH_STYLE)?.unwrap_or(is_usual);
        let endpoint =
            if is_path_style { format!("{scheme}://{host}") } else { format!("{scheme}://{bucket}.{host}") };
        let (login, encryption) = (lookup.login()?, lookup.encryption()?);
        Ok(Self { endpoint, is_amazon, is_path_style, region, is_region_a_guess, login, encryption })
    }

    /// Where a web identity is exchanged for keys.
    pub fn sts_endpoint(&self) -> String {
        format!("https://{}", amazon_host("sts", &self.region))
    }
}

fn amazon_host(service: &str, region: &str) -> String {
    let country = if region.starts_with("cn-") { ".cn" } else { "" };
    format!("{service}.{region}.amazonaws.com{country}")
}

/// Whether this is S3 itself, and not another server on one of Amazon's machines or behind its load balancer.
fn is_amazon(host: &str) -> bool {
    let is_s3 = |label: &str| label == "s3" || label.starts_with("s3-") || label.starts_with("s3express");
    host.split('.').any(is_s3) && host.contains(".amazonaws.com") && !host.contains(".elb.")
}

impl<'a> Lookup<'a> {
    fn at(&self, origin: Origin, names: &Names) -> Option<&'a str> {
        let S3Options { stated, environment, .. } = self.options;
        match origin {
            Origin::Sink => stated.get(names.key).map(String::as_str),
            Origin::Variables => {
                let mut values = names.variables.iter().filter_map(|name| environment.variables.get(*name));
                values.find(|value| !value.trim().is_empty()).map(|value| value.trim())
            }
            _ => names.hadoop.iter().find_map(|name| self.property(origin, name)),
        }
    }

    fn property(&self, origin: Origin, name: &str) -> Option<&'a str> {
        match origin {
            Origin::HadoopBucket => self.options.hadoop.get(&format!("fs.s3a.bucket.{}.{name}", self.bucket)),
            Origin::Hadoop => self.options.hadoop.get(&format!("fs.s3a.{name}")),
            Origin::Sink | Origin::Variables => None,
        }
    }

    fn hadoop(&self, name: &str) -> Option<&'a str> {
        ORIGINS.into_iter().find_map(|origin| self.property(origin, name))
    }

    fn get(&self, names: &Names) -> Option<&'a str> {
        let hint = self.options.hints.0.get(names.key).map(String::as_str);
        ORIGINS.into_iter().find_map(|origin| self.at(origin, names)).or(hint)
    }

    fn flag(&self, names: &Names) -> Result<Option<bool>, Fault> {
        let parse = |text: &str| text.to_ascii_lowercase().parse();
        let flag = self.get(names).map(parse).transpose();
        flag.map_err(|_| (names.key, format!("{} must be true or false", names.key)))
    }

    /// The scheme, and what follows it.
    fn endpoint(&self) -> Result<Option<(&'static str, String)>, Fault> {
        let Some(text) = self.get(&ENDPOINT) else { return Ok(None) };
        let is_plain =
            self.hadoop("connection.ssl.enabled").is_some_and(|on| on.eq_ignore_ascii_case("false"));
        let (scheme, host) =
            text.split_once("://").unwrap_or((if is_plain { "http" } else { "https" }, text));
        let scheme = ["http", "https"].into_iter().find(|known| known.eq_ignore_ascii_case(scheme));
        let host = host.trim_end_matches('/');
        let is_host =
            !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || "-._:/[]".contains(c));
        let bad = "the S3 endpoint must look like https://HOST:PORT, with no keys in it";
        match scheme {
            // Hadoop's old default, which stands for whichever region the bucket is in.
            Some("https") if host == "s3.amazonaws.com" => Ok(None),
            Some(scheme) if is_host => Ok(Some((scheme, host.to_owned()))),
            _ => Err((ENDPOINT.key, bad.into())),
        }
    }

    /// The id, secret and token come from one place, or a stray variable could spoil a good pair.
    fn login(&self) -> Result<Option<Login>, Fault> {
        let providers = self.hadoop("aws.credentials.provider").unwrap_or_default();
        let wants_role = self.flag(&USE_ROLE)?;
        let is_stated = wants_role.is_some() || self.at(Origin::Sink, &ACCESS_KEY).is_some();
        if providers.contains("AssumedRole") && !is_stated {
            let why = "fs.s3a.aws.credentials.provider asks to assume a role, which is not supported; \
                       set s3.accessKey and s3.secretKey, or s3.useRole";
            return Err((USE_ROLE.key, why.into()));
        }
        for origin in ORIGINS {
            let [id, secret, token] = [&ACCESS_KEY, &SECRET_KEY, &SESSION_TOKEN]
                .map(|names| self.at(origin, names).map(str::to_owned));
            // They go into a header, and the client panics on what a header cannot hold.
            if [&id, &token].into_iter().flatten().any(|text| !text.chars().all(|c| c.is_ascii_graphic())) {
                let why = "the S3 access key or session token has a space or stray character";
                return Err((ACCESS_KEY.key, why.into()));
            }
            match (id, secret) {
                (Some(id), Some(secret)) => return Ok(Some(Login::Keys { id, secret, token })),
                (Some(_), None) => {
                    return Err((ACCESS_KEY.key, "the S3 access key has no secret key beside it".into()));
                }
                (None, Some(_)) => {
                    return Err((SECRET_KEY.key, "the S3 secret key has no access key beside it".into()));
                }
                (None, None) => {}
            }
        }
        let names_role = ROLE_PROVIDERS.iter().any(|name| providers.contains(name));
        Ok(wants_role.unwrap_or(names_role).then_some(Login::Role))
    }

    fn encryption(&self) -> Result<Option<(&'static str, Option<String>)>, Fault> {
        let key = self.get(&ENCRYPTION_KEY).map(str::to_owned);
        let algorithm = match self.get(&ENCRYPTION).unwrap_or("none").to_ascii_lowercase().as_str() {
            "none" => return Ok(None),
            "aes256" | "sse-s3" | "s3" => return Ok(Some(("AES256", None))),
            "sse-kms" | "kms" => "aws:kms",
            "dsse-kms" => "aws:kms:dsse",
            "sse-c" | "custom" if key.is_some() => "sse-c",
            _ => {
                let why = "S3 encryption must be AES256, SSE-KMS, DSSE-KMS, or SSE-C with a key";
                return Err((ENCRYPTION.key, why.into()));
            }
        };
        Ok(Some((algorithm, key)))
    }
}

/// The region in one of Amazon's host names, such as `s3.eu-west-1.amazonaws.com`.
fn region_in(host: &str) -> Option<&str> {
    let label = host.split_once(".amazonaws.com")?.0.trim_end_matches(".vpce").rsplit('.').next()?;
    Some(label.trim_start_matches("s3-")).filter(|region| region.matches('-').count() >= 2)
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tailrace_core::settings::{Environment, Settings};

    use super::*;
    use crate::HadoopConfig;

    /// Each pair goes to the sink, Hadoop or the environment, by the look of its name.
    fn options(pairs: &[(&str, &str)]) -> S3Options {
        let starting = |prefix: &'static str| {
            let pairs = pairs.iter().filter(move |(name, _)| name.starts_with(prefix));
            pairs.map(|(name, value)| (name.to_string(), value.to_string()))
        };
        let mut settings = Settings::of(starting("s3."));
        settings.environment =
            Arc::new(Environment { variables: starting("AWS").collect(), ..Default::default() });
        let hadoop = HadoopConfig { properties: starting("fs.").collect() };
        S3Options::declare(&mut settings, hadoop, None)
    }

    fn profile(pairs: &[(&str, &str)]) -> Result<Profile, Fault> {
        Profile::new(&options(pairs), "logs")
    }

    #[test]
    fn a_catalogs_hints_count_only_where_the_user_is_silent() {
        let said = [("s3.endpoint", "http://theirs"), ("client.region", "r")];
        let hints = crate::S3Hints::new(|name| Some(said.iter().find(|(key, _)| *key == name)?.1));
        for (pairs, expected) in
            [(&[][..], "http://theirs r"), (&[("AWS_ENDPOINT_URL", "ours")], "https://ours r")]
        {
            let options = S3Options { hints: hints.clone(), ..options(pairs) };
            let Profile { endpoint, region, .. } = Profile::new(&options, "logs").unwrap();
            assert_eq!(format!("{endpoint} {region}"), expected);
        }
    }

    #[test]
    fn follows_the_bucket_to_its_region_unless_told_both_server_and_region() {
        let is_guess = |pairs: &[(&str, &str)]| profile(pairs).unwrap().is_region_a_guess;
        assert!(
            is_guess(&[]) && is_guess(&[("AWS_REGION", "eu-west-1")]) && is_guess(&[("s3.endpoint", "m")])
        );
        assert!(!is_guess(&[("s3.endpoint", "m"), ("s3.region", "r")]));
        assert!(!is_guess(&[("s3.endpoint", "s3.eu-west-1.amazonaws.com")]));
        let found =
            |region| Profile::in_region(&options(&[("AWS_REGION", "eu-west-1")]), "logs", Some(region));
        assert_eq!(found("sa-east-1").unwrap().endpoint, "https://logs.s3.sa-east-1.amazonaws.com");
        assert!(found("elsewhere.example/").is_err());
    }

    #[test]
    fn china_has_its_own_token_service() {
        let sts = |region| profile(&[("s3.region", region)]).unwrap().sts_endpoint();
        assert_eq!(sts("cn-north-1"), "https://sts.cn-north-1.amazonaws.com.cn");
        assert_eq!(sts("eu-west-1"), "https://sts.eu-west-1.amazonaws.com");
    }

    #[test]
    fn finds_the_server() {
        let check = |pairs: &[(&str, &str)], expected: &str| {
            let Profile { endpoint, region, .. } = profile(pairs).unwrap();
            assert_eq!(format!("{endpoint} {region}"), expected);
        };
        check(&[], "https://logs.s3.us-east-1.amazonaws.com us-east-1");
        check(&[("AWS_REGION", "eu-west-1")], "https://logs.s3.eu-west-1.amazonaws.com eu-west-1");
        check(
            &[("fs.s3a.endpoint", "s3-eu-west-1.amazonaws.com")],
            "https://logs.s3-eu-west-1.amazonaws.com eu-west-1",
        );
        check(
            &[("fs.s3a.endpoint", "m:9000"), ("fs.s3a.connection.ssl.enabled", "FALSE")],
            "http://m:9000 us-east-1",
        );
        check(
            &[("s3.endpoint", "m.eu-west-1.elb.amazonaws.com")],
            "https://m.eu-west-1.elb.amazonaws.com us-east-1",
        );
        check(&[("s3.region", "cn-north-1")], "https://logs.s3.cn-north-1.amazonaws.com.cn cn-north-1");
        check(&[("fs.s3a.endpoint", "a"), ("fs.s3a.bucket.logs.endpoint", "b")], "https://b us-east-1");
        check(
            &[("s3.endpoint", "HTTP://c/"), ("s3.path-style-access", "false"), ("AWS_ENDPOINT_URL", "d")],
            "http://logs.c us-east-1",
        );
    }

    #[test]
    fn takes_a_login_whole_from_one_place() {
        let variables =
            [("AWS_ACCESS_KEY_ID", "e"), ("AWS_SECRET_ACCESS_KEY", "f"), ("AWS_SESSION_TOKEN", "t")];
        let hadoop = [("fs.s3a.access.key", "a"), ("fs.s3a.secret.key", "b")];
        let login = profile(&[&variables[..], &hadoop].concat()).unwrap().login;
        assert_eq!(login, Some(Login::Keys { id: "a".into(), secret: "b".into(), token: None }));
        assert!(profile(&[&variables[..], &[("s3.accessKey", "x")]].concat()).is_err());
    }

    #[test]
    fn uses_a_role_only_when_asked() {
        let provider = (
            "fs.s3a.aws.credentials.provider",
            "org.apache.hadoop.fs.s3a.auth.IAMInstanceCredentialsProvider",
        );
        assert_eq!(profile(&[]).unwrap().login, None);
        assert_eq!(profile(&[("s3.useRole", "true")]).unwrap().login, Some(Login::Role));
        assert_eq!(profile(&[provider]).unwrap().login, Some(Login::Role));
        assert_eq!(profile(&[provider, ("s3.useRole", "false")]).unwrap().login, None);
    }

    #[test]
    fn refuses_what_it_cannot_honour_without_repeating_it() {
        for pair in [
            ("s3.endpoint", "https://id:SECRET@host"),
            ("s3.useRole", "yes"),
            ("fs.s3a.encryption.algorithm", "CSE-KMS"),
            ("fs.s3a.aws.credentials.provider", "AssumedRoleCredentialProvider"),
        ] {
            assert!(!profile(&[pair]).err().unwrap().1.contains("SECRET"), "{pair:?}");
        }
    }
}
