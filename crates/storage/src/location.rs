//! Which file system a Hadoop path means.

use crate::HadoopConfig;

/// A path, and the file system that it is on.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Location {
    /// [`Location::LOCAL`], or a scheme and authority such as `hdfs://nn1:8020`.
    pub file_system: String,
    /// The rest. If it is relative, it starts from the working folder, or on HDFS the user's home.
    pub path: String,
}

impl Location {
    /// The address of the local file system.
    pub const LOCAL: &str = "file://";

    /// Reads a path as Hadoop does: nothing in it is percent-encoded, and `fs.defaultFS` supplies a
    /// missing scheme or host. An error never repeats the text, which may hold keys.
    pub fn parse(text: &str, hadoop: &HadoopConfig) -> Result<Self, String> {
        let (scheme, authority, path) = parts(text);
        let (default_scheme, default_authority, _) = parts(hadoop.get("fs.defaultFS").unwrap_or_default());
        let default_scheme = default_scheme.unwrap_or_else(|| "file".to_owned());
        let scheme = scheme.unwrap_or_else(|| default_scheme.clone());
        let inherits = authority.is_empty() && scheme == default_scheme;
        let authority = if inherits { default_authority } else { authority };
        match scheme.as_str() {
            "file" if authority.is_empty() => {}
            "file" => return Err("a local path has no host; write file:/// with three slashes".into()),
            "hdfs" | "viewfs" if authority.is_empty() => {
                return Err(format!(
                    "it names no host, and fs.defaultFS is not a {scheme}:// address; write \
                     {scheme}://HOST:PORT/, or set HADOOP_CONF_DIR to the folder of core-site.xml"
                ));
            }
            "hdfs" | "viewfs" if authority.contains(['%', '@']) => {
                return Err("its host must be fixed, without escapes or a user".into());
            }
            "hdfs" | "viewfs" => {}
            _ => return Err(format!("this release writes to file, hdfs and viewfs, not to {scheme}")),
        }
        Ok(Self { file_system: format!("{scheme}://{authority}"), path: path.to_owned() })
    }

    /// Whether it is on this machine.
    pub fn is_local(&self) -> bool {
        self.file_system == Self::LOCAL
    }
}

fn parts(text: &str) -> (Option<String>, &str, &str) {
    let is_scheme = |text: &str| text.chars().all(|c| c.is_ascii_alphanumeric() || "+-.".contains(c));
    let (scheme, rest) = match text.split_once(':') {
        Some((scheme, rest)) if is_scheme(scheme) => (Some(scheme.to_ascii_lowercase()), rest),
        _ => (None, text),
    };
    match rest.strip_prefix("//") {
        Some(rest) => {
            let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
            (scheme, authority, if path.is_empty() { "/" } else { path })
        }
        None => (scheme, "", rest),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str, default: Option<&str>) -> Result<String, String> {
        let properties = default.map(|value| ("fs.defaultFS".into(), value.into())).into_iter().collect();
        Location::parse(text, &HadoopConfig { properties })
            .map(|at| format!("{} {}", at.file_system, at.path))
    }

    #[test]
    fn fills_in_what_a_path_leaves_out() {
        let cluster = Some("hdfs://ns1/");
        for (text, default, expected) in [
            ("/logs/%H:%M", None, "file:// /logs/%H:%M"),
            ("file:/logs", cluster, "file:// /logs"),
            ("FILE:///logs", Some("file:///"), "file:// /logs"),
            ("/logs", cluster, "hdfs://ns1 /logs"),
            ("logs", cluster, "hdfs://ns1 logs"),
            ("hdfs:///logs", cluster, "hdfs://ns1 /logs"),
            ("hdfs://other:9000", cluster, "hdfs://other:9000 /"),
        ] {
            assert_eq!(parse(text, default).as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn refuses_what_it_cannot_reach_without_repeating_keys() {
        for text in ["hdfs:///logs", "file://logs/a", "hdfs://%{nn}/a", "s3a://KEY:SECRET@bucket/a"] {
            assert!(!parse(text, None).unwrap_err().contains("SECRET"), "{text}");
        }
    }
}
