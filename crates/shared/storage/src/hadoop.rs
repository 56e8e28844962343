//! Hadoop's XML settings, found where Flume's launcher would find them.
//!
//! The HDFS client can read these files itself, but it neither trims values nor knows `${name}` and
//! `xi:include`, and `check` needs `fs.defaultFS` without opening a client.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use tailrace_core::settings::Environment;
use tailrace_java::{Charset, to_utf8};

/// Hadoop's own bound on substitutions in one value. It also bounds nested includes here.
const DEPTH_MAX: usize = 20;

/// The properties in `core-site.xml` and `hdfs-site.xml`, or in `hive-site.xml`.
#[derive(Clone, Default)]
pub struct HadoopConfig {
    pub(crate) properties: BTreeMap<String, String>,
}

impl HadoopConfig {
    /// Reads the first of each file on the class path or in Hadoop's folders. Having neither is no error.
    pub fn load(environment: &Environment) -> Result<Self, String> {
        Self::from_files(&["core-site.xml", "hdfs-site.xml"], &search_path(environment), environment)
    }

    /// Reads the first `hive-site.xml` on the class path, or in Hive's or Hadoop's folders.
    pub fn load_hive(environment: &Environment) -> Result<Self, String> {
        let variable = |name: &str| environment.variables.get(name).filter(|value| !value.is_empty());
        let mut dirs = environment.class_path.clone();
        dirs.extend(variable("HIVE_CONF_DIR").map(PathBuf::from));
        dirs.extend(variable("HIVE_HOME").map(|home| Path::new(home).join("conf")));
        dirs.extend(search_path(environment));
        Self::from_files(&["hive-site.xml"], &dirs, environment)
    }

    fn from_files(names: &[&str], dirs: &[PathBuf], environment: &Environment) -> Result<Self, String> {
        let mut raw = BTreeMap::new();
        for name in names {
            if let Some(path) = dirs.iter().map(|dir| dir.join(name)).find(|path| path.exists()) {
                read(&path, 0, &mut raw)?;
            }
        }
        let expand = |(name, property): (&String, &Property)| {
            (name.clone(), substitute(&property.value, &raw, environment))
        };
        Ok(Self { properties: raw.iter().map(expand).collect() })
    }

    /// The value of a property.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.properties.get(name).map(String::as_str)
    }

    /// Whether a property has this value, in any case.
    pub fn is(&self, name: &str, value: &str) -> bool {
        self.get(name).is_some_and(|stated| stated.eq_ignore_ascii_case(value))
    }
}

struct Property {
    value: String,
    is_final: bool,
}

fn search_path(environment: &Environment) -> Vec<PathBuf> {
    let variable = |name: &str| environment.variables.get(name).filter(|value| !value.is_empty());
    let mut dirs = environment.class_path.clone();
    dirs.extend(variable("HADOOP_CONF_DIR").map(PathBuf::from));
    let homes = ["HADOOP_HOME", "HADOOP_PREFIX"].into_iter().filter_map(variable);
    dirs.extend(homes.map(|home| Path::new(home).join("etc/hadoop")));
    // `flume-ng` asks the `hadoop` command for its class path, if there is such a command.
    let mut commands = variable("PATH").into_iter().flat_map(std::env::split_paths);
    if let Some(command) = commands.find_map(|dir| dir.join("hadoop").canonicalize().ok()) {
        dirs.extend(command.ancestors().nth(2).map(|home| home.join("etc/hadoop")));
        dirs.push("/etc/hadoop/conf".into());
    }
    dirs
}

fn read(path: &Path, depth: usize, properties: &mut BTreeMap<String, Property>) -> Result<(), String> {
    let failed = |cause: &dyn std::fmt::Display| format!("cannot read {}: {cause}", path.display());
    if depth > DEPTH_MAX {
        return Err(failed(&"it includes itself"));
    }
    let bytes = fs::read(path).map_err(|cause| failed(&cause))?;
    let charset = declared_charset(&bytes).unwrap_or_default();
    // Comments in an undeclared legacy charset are common, so bad bytes are refused only in a property.
    let text = to_utf8(&bytes, charset);
    let text = String::from_utf8_lossy(&text);
    let options = roxmltree::ParsingOptions { allow_dtd: true, ..Default::default() };
    let document = roxmltree::Document::parse_with_options(&text, options).map_err(|cause| failed(&cause))?;
    for node in document.descendants() {
        let child = |name: &str| node.children().find(|child| child.tag_name().name() == name);
        let field =
            |name: &str| child(name).and_then(|child| child.text()).or(node.attribute(name)).map(str::trim);
        match (node.tag_name().name(), node.attribute("href"), field("name"), field("value")) {
            ("include", Some(href), ..) => {
                let included = path.with_file_name(href.strip_prefix("file://").unwrap_or(href));
                if included.exists() || child("fallback").is_none() {
                    read(&included, depth + 1, properties)?;
                }
            }
            ("property", _, Some(name), Some(value)) if value.contains(char::REPLACEMENT_CHARACTER) => {
                let (name, charset) = (tailrace_core::printable(name), charset.name());
                let why = format!("the value of {name} is not valid {charset}; save the file as UTF-8");
                return Err(failed(&why));
            }
            ("property", _, Some(name), Some(value)) if !value.is_empty() => {
                let name = if name == "fs.default.name" { "fs.defaultFS" } else { name };
                if !properties.get(name).is_some_and(|earlier| earlier.is_final) {
                    let is_final = field("final") == Some("true");
                    properties.insert(name.to_owned(), Property { value: value.to_owned(), is_final });
                }
            }
            _ => {}
        }
    }
    Ok(())
}

/// The charset that `<?xml version="1.0" encoding="NAME"?>` names.
fn declared_charset(bytes: &[u8]) -> Option<Charset> {
    let declaration = bytes.strip_prefix(b"<?xml")?.split(|byte| *byte == b'>').next()?;
    let (_, rest) = str::from_utf8(declaration).ok()?.split_once("encoding")?;
    // A declaration that reads as ASCII is wrong if it names UTF-16.
    Charset::named(rest.split(['"', '\'']).nth(1)?).filter(|charset| charset.is_ascii_compatible())
}

/// Replaces `${name}`, `${env.NAME}` and `${env.NAME:-default}`, up to the first that has no value.
fn substitute(value: &str, raw: &BTreeMap<String, Property>, environment: &Environment) -> String {
    let lookup = |name: &str| match name.strip_prefix("env.") {
        Some(name) => {
            let (name, default) = name.split_once(":-").map_or((name, None), |(name, or)| (name, Some(or)));
            environment.variables.get(name).map(String::as_str).or(default).map(str::to_owned)
        }
        None => environment.properties.get(name).or(raw.get(name).map(|property| &property.value)).cloned(),
    };
    let step = |value: &String| {
        let (before, rest) = value.split_once("${")?;
        let (name, after) = rest.split_once('}')?;
        Some(format!("{before}{}{after}", lookup(name)?))
    };
    std::iter::successors(Some(value.to_owned()), step).take(DEPTH_MAX).last().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(files: &[(&str, impl AsRef<[u8]>)]) -> Result<HadoopConfig, String> {
        let dir = tempfile::tempdir().unwrap();
        files.iter().for_each(|(name, text)| fs::write(dir.path().join(name), text).unwrap());
        let variables = [("HADOOP_CONF_DIR", dir.path().to_str().unwrap()), ("PORT", "9000")];
        let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        HadoopConfig::load(&Environment { variables, ..Environment::default() })
    }

    #[test]
    fn reads_files_as_people_write_them() {
        let core = "\u{feff}<?xml version=\"1.0\"?>\r\n\
            <configuration xmlns:xi=\"http://www.w3.org/2001/XInclude\">\r\n\
            <xi:include href=\"more.xml\"/><xi:include href=\"absent.xml\"><xi:fallback/></xi:include>\
            <property><name> fs.default.name </name><value>\r\n hdfs://${nn}:${env.PORT}\r\n</value>\
            <final>true</final></property></configuration>";
        let more = "<configuration><property name=\"nn\" value=\"${env.NN:-master}\"/></configuration>";
        let hdfs =
            "<configuration><property><name>fs.defaultFS</name><value>x</value></property></configuration>";
        let config = load(&[("core-site.xml", core), ("more.xml", more), ("hdfs-site.xml", hdfs)]).unwrap();
        assert_eq!(config.get("fs.defaultFS"), Some("hdfs://master:9000"));
    }

    #[test]
    fn a_value_is_read_in_the_files_charset_or_refused() {
        let secret = |start: &str, charset: &str, value: &str| {
            let text = format!("{start}<c><!-- é --><property name='secret' value='{value}'/></c>");
            let config = load(&[("core-site.xml", Charset::named(charset).unwrap().encode(&text))])?;
            Ok::<_, String>(config.get("secret").unwrap().to_owned())
        };
        assert_eq!(secret("<?xml version='1.0' encoding='ISO-8859-1'?>", "latin1", "é").unwrap(), "é");
        assert_eq!(secret("\u{feff}<?xml version='1.0' encoding='UTF-16'?>", "UTF-16LE", "é").unwrap(), "é");
        assert_eq!(secret("", "latin1", "e").unwrap(), "e");
        assert!(secret("", "latin1", "é").unwrap_err().contains("the value of secret is not valid UTF-8"));
    }

    #[test]
    fn names_the_file_that_is_broken() {
        let error = load(&[("hdfs-site.xml", "<configuration><a></configuration>")]).err().unwrap();
        assert!(error.contains("hdfs-site.xml") && error.contains("1:"), "{error}");
        let looping = "<configuration><include href=\"core-site.xml\"/></configuration>";
        assert!(load(&[("core-site.xml", looping)]).err().unwrap().contains("includes itself"));
    }
}
