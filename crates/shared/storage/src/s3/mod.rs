//! S3, and servers that speak its protocol.
//!
//! The keys are declared in every build, so that a configuration reads the same with or without the
//! `s3` feature. Only the client is left out.

#[cfg(feature = "s3")]
mod client;
#[cfg(feature = "s3")]
mod objects;
mod profile;
#[cfg(feature = "s3")]
mod upload;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use profile::Profile;
use tailrace_core::settings::{Environment, Settings};
use tailrace_core::{ErrorKind, Result};

use crate::{HadoopConfig, Objects};

pub(crate) const NOT_BUILT: &str = "this build has no S3 support; build it with --features s3";

/// One setting, under each name that it goes by.
struct Names {
    key: &'static str,
    /// Iceberg's name for it.
    alias: &'static str,
    /// What follows `fs.s3a.`, or `fs.s3a.bucket.NAME.`.
    hadoop: &'static [&'static str],
    variables: &'static [&'static str],
    is_secret: bool,
    help: &'static str,
}

const ENDPOINT: Names = Names {
    key: "s3.endpoint",
    alias: "s3.endpoint-url",
    hadoop: &["endpoint"],
    variables: &["AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"],
    is_secret: false,
    help: "The URL of an S3 server other than Amazon's.",
};
const REGION: Names = Names {
    key: "s3.region",
    alias: "client.region",
    hadoop: &["endpoint.region"],
    variables: &["AWS_REGION", "AWS_DEFAULT_REGION"],
    is_secret: false,
    help: "The bucket's region; us-east-1 if nothing names one.",
};
const PATH_STYLE: Names = Names {
    key: "s3.pathStyleAccess",
    alias: "s3.path-style-access",
    hadoop: &["path.style.access"],
    variables: &[],
    is_secret: false,
    help: "Whether the bucket goes in the path and not the host name. True by default, except at Amazon.",
};
const ACCESS_KEY: Names = Names {
    key: "s3.accessKey",
    alias: "s3.access-key-id",
    hadoop: &["access.key"],
    variables: &["AWS_ACCESS_KEY_ID", "AWS_ACCESS_KEY"],
    is_secret: true,
    help: "The access key's id.",
};
const SECRET_KEY: Names = Names {
    key: "s3.secretKey",
    alias: "s3.secret-access-key",
    hadoop: &["secret.key"],
    variables: &["AWS_SECRET_ACCESS_KEY", "AWS_SECRET_KEY"],
    is_secret: true,
    help: "The access key's secret.",
};
const SESSION_TOKEN: Names = Names {
    key: "s3.sessionToken",
    alias: "s3.session-token",
    hadoop: &["session.token"],
    variables: &["AWS_SESSION_TOKEN"],
    is_secret: true,
    help: "The token that comes with temporary keys.",
};
const USE_ROLE: Names = Names {
    key: "s3.useRole",
    alias: "s3.use-role",
    hadoop: &[],
    variables: &[],
    is_secret: false,
    help: "If true and there are no keys, ask AWS for those of this instance, container or pod.",
};
const ENCRYPTION: Names = Names {
    key: "s3.encryption",
    alias: "s3.sse.type",
    hadoop: &["encryption.algorithm", "server-side-encryption-algorithm"],
    variables: &[],
    is_secret: false,
    help: "Server-side encryption: AES256, SSE-KMS, DSSE-KMS or SSE-C. The bucket's default if unset.",
};
const ENCRYPTION_KEY: Names = Names {
    key: "s3.encryptionKey",
    alias: "s3.sse.key",
    hadoop: &["encryption.key", "server-side-encryption.key"],
    variables: &[],
    is_secret: true,
    help: "The KMS key's id, or for SSE-C the key in base 64.",
};

const ALL: [Names; 9] = [
    ENDPOINT,
    REGION,
    PATH_STYLE,
    ACCESS_KEY,
    SECRET_KEY,
    SESSION_TOKEN,
    USE_ROLE,
    ENCRYPTION,
    ENCRYPTION_KEY,
];

/// Where a catalog says that a table's bucket is. It counts for a setting that nothing else gives.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct S3Hints(BTreeMap<&'static str, String>);

impl S3Hints {
    /// Reads them from Iceberg's properties.
    pub fn new<'a>(property: impl Fn(&str) -> Option<&'a str>) -> Self {
        let hint =
            |names: Names| Some((names.key, property(names.key).or(property(names.alias))?.to_owned()));
        Self([ENDPOINT, REGION, PATH_STYLE].into_iter().filter_map(hint).collect())
    }
}

/// What a sink's keys, Hadoop's XML and the environment say about S3, in that order of precedence.
#[derive(Clone, Default)]
pub struct S3Options {
    stated: BTreeMap<&'static str, String>,
    pub(crate) hints: S3Hints,
    hadoop: HadoopConfig,
    environment: Arc<Environment>,
    #[cfg_attr(not(feature = "s3"), expect(dead_code))]
    call_timeout: Option<Duration>,
}

impl S3Options {
    pub(crate) fn declare(
        settings: &mut Settings,
        hadoop: HadoopConfig,
        call_timeout: Option<Duration>,
    ) -> Self {
        let mut stated = BTreeMap::new();
        for names in ALL {
            let mut key = settings.key(names.key, names.help).alias(names.alias);
            if let Some(name) = names.hadoop.first() {
                key = key.alias(&format!("fs.s3a.{name}"));
            }
            let key = if names.is_secret { key.secret() } else { key };
            stated.extend(key.optional().map(|value| (names.key, value)));
        }
        Self {
            stated,
            hints: S3Hints::default(),
            hadoop,
            environment: settings.environment.clone(),
            call_timeout,
        }
    }

    /// Reports what would keep `bucket` from being opened.
    pub(crate) fn check(&self, settings: &mut Settings, path_key: &str, bucket: &str) {
        match Profile::new(self, bucket) {
            Err((key, why)) => _ = settings.error(if settings.has(key) { key } else { path_key }, why),
            // Only a warning, since `check` often runs where the agent's environment is not set.
            Ok(profile) if profile.login.is_none() => {
                settings.warn(path_key, format!("there are no keys for the bucket {bucket}")).help(NO_KEYS);
            }
            Ok(_) => {}
        }
    }

    pub(crate) fn open(&self, address: &str, bucket: &str) -> Result<Arc<dyn Objects>> {
        let refuse = |why: &str| ErrorKind::Configuration.fatal(format!("cannot open {address}: {why}"));
        let profile = Profile::new(self, bucket).map_err(|(_, why)| refuse(&why))?;
        if profile.login.is_none() {
            return Err(refuse(&format!("there are no keys; {NO_KEYS}")));
        }
        #[cfg(feature = "s3")]
        return Ok(Arc::new(client::Bucket::open(address, bucket, profile, self)?));
        #[cfg(not(feature = "s3"))]
        Err(refuse(NOT_BUILT))
    }
}

const NO_KEYS: &str = "set s3.accessKey and s3.secretKey, or fs.s3a.access.key and fs.s3a.secret.key in \
    core-site.xml, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; on AWS, s3.useRole = true uses the machine's role";
