//! What a row is made from, and the keys that describe it.

use std::sync::Arc;

use tailrace_core::settings::Settings;
use tailrace_log_formats::LineFormat;

use crate::message::{Encoding, Schemas};

/// What a row is made from.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// The event's time, headers and body.
    Event,
    /// The fields of the JSON object in the body.
    Json,
    /// A line of a web server's access log.
    AccessLog,
    /// The named groups of a regex.
    Regex,
    /// A record of Log4j or Logback.
    Log4j,
    /// Pairs such as `level=info`.
    Logfmt,
    /// A line of syslog.
    Syslog,
    /// An Avro datum.
    Avro,
    /// A protobuf message.
    Protobuf,
}

const NAMES: [(&str, Format); 9] = [
    ("event", Format::Event),
    ("json", Format::Json),
    ("access_log", Format::AccessLog),
    ("regex", Format::Regex),
    ("log4j", Format::Log4j),
    ("logfmt", Format::Logfmt),
    ("syslog", Format::Syslog),
    ("avro", Format::Avro),
    ("protobuf", Format::Protobuf),
];

/// The keys that only some formats have.
const OWN_KEYS: [(&str, &[Format]); 5] = [
    ("logFormat", &[Format::AccessLog, Format::Log4j]),
    ("pattern", &[Format::Regex]),
    ("schemaFile", &[Format::Avro, Format::Protobuf]),
    ("schemaRegistry.url", &[Format::Avro, Format::Protobuf]),
    ("messageType", &[Format::Protobuf]),
];

/// How a body is read.
#[derive(Clone)]
pub(crate) enum Parser {
    /// It stays whole.
    None,
    Json,
    Line(Arc<LineFormat>),
    Message(Arc<Schemas>),
}

impl Format {
    /// Its word in the key `format`.
    pub fn name(self) -> &'static str {
        NAMES.iter().find(|(_, format)| *format == self).map_or("", |(name, _)| name)
    }

    /// Declares and reads the keys. If one is wrong, JSON stands in, which fits any columns and so causes no
    /// further message.
    pub(crate) fn declare(settings: &mut Settings) -> (Self, Parser) {
        let help = "`event` fills `timestamp`, `headers` and `body`. Any other parses the body, and fills a column \
            from each field.";
        let format = settings.key("format", help).choice(NAMES);
        let line_format = declare_line_format(settings, format);
        let encoding = match format {
            Self::Avro => Some(Encoding::Avro),
            Self::Protobuf => Some(Encoding::Protobuf),
            _ => None,
        };
        let schemas = Schemas::declare(settings, encoding);
        for (key, formats) in OWN_KEYS {
            if settings.has(key) && !formats.contains(&format) {
                let names: Vec<_> = formats.iter().map(|format| format.name()).collect();
                let message = format!("{key} has no effect with format = {}", format.name());
                settings.error(key, message).help(format!("set format = {}", names.join(" or ")));
            }
        }
        let parser = match (line_format, schemas) {
            _ if format == Self::Event => Parser::None,
            (_, Some(schemas)) => Parser::Message(Arc::new(schemas)),
            (Some(line_format), _) => Parser::Line(Arc::new(line_format)),
            (None, None) => Parser::Json,
        };
        (format, parser)
    }
}

fn declare_line_format(settings: &mut Settings, format: Format) -> Option<LineFormat> {
    let help =
        "For `access_log`, nginx's `log_format` or Apache's `LogFormat`. For `log4j`, the layout's pattern.";
    let key = settings.key("logFormat", help).code().shown_default("common or combined");
    let of_program = key.parsed("text", |text| match format {
        Format::AccessLog => LineFormat::access_log(text).map(Some),
        Format::Log4j => LineFormat::log4j(text).map(Some),
        _ => Ok(None),
    });
    let own =
        settings.family("grokPatterns.<name>", "A grok pattern of your own, for `%{name}` in `pattern`.");
    let help = "For `regex`: a regex with named groups, or with grok patterns such as `%{IP:client}`.";
    let of_pattern =
        settings.key("pattern", help).code().parsed("regex", |text| LineFormat::regex(text, &own));

    let mut require = |key: &str, example: &str| {
        if !settings.has(key) {
            let message = format!("format = {} needs {key}", format.name());
            settings.error(key, message).help(format!("for example, {key} = {example}"));
        }
    };
    match format {
        Format::Log4j => {
            require("logFormat", "%d [%t] %-5p %c - %m%n");
            for source in settings.upstream.splitting_sources.clone() {
                let message = format!(
                    "source \"{source}\" makes an event of every line, so each line of a stack trace becomes a \
                     dead letter"
                );
                settings
                    .warn("format", message)
                    .help("read the log with taildir, and set multiline.startPattern");
            }
            of_program.flatten()
        }
        Format::Regex => {
            require("pattern", "%{IP:client} %{GREEDYDATA:message}");
            of_pattern
        }
        Format::AccessLog if settings.has("logFormat") => of_program.flatten(),
        Format::AccessLog => LineFormat::usual_access_log().ok(),
        Format::Logfmt => LineFormat::logfmt().ok(),
        Format::Syslog => LineFormat::syslog().ok(),
        Format::Event | Format::Json | Format::Avro | Format::Protobuf => None,
    }
}
