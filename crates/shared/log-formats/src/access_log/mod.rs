//! The access logs of nginx and Apache.

mod apache;
mod nginx;

use crate::columns::Columns;
use crate::template::{Builder, Style, Template};

const COMMON: &str = r#"%h %l %u %t "%r" %>s %b"#;
const REFERER_AND_AGENT: &str = r#" "%{Referer}i" "%{User-Agent}i""#;
/// What the `nginx.conf` of nginx's own packages and images adds.
const FORWARDED_FOR: &str = r#" "%{X-Forwarded-For}i""#;

pub(crate) fn usual(columns: &mut Columns) -> Result<Template, String> {
    let mut builder = Builder::default();
    apache::add(COMMON, &mut builder)?;
    builder.optional(|builder| {
        apache::add(REFERER_AND_AGENT, builder)?;
        builder.optional(|builder| apache::add(FORWARDED_FOR, builder))
    })?;
    builder.finish(Style::Escaped, columns)
}

pub(crate) fn compile(format: &str, columns: &mut Columns) -> Result<Template, String> {
    let (format, mut builder, mut style) = (format.trim(), Builder::default(), Style::Escaped);
    let is_name = |c: char| c.is_ascii_alphabetic() || c == '{';
    if format == "common" {
        apache::add(COMMON, &mut builder)?;
    } else if format == "combined" {
        apache::add(&[COMMON, REFERER_AND_AGENT].concat(), &mut builder)?;
    } else if format.split('$').skip(1).any(|after| after.starts_with(is_name)) {
        style = nginx::add(format, &mut builder)?;
    } else if format.contains('%') {
        apache::add(&apache::unquoted(format), &mut builder)?;
    } else {
        return Err("it has neither nginx's $variables nor Apache's % directives".to_owned());
    }
    builder.trim_end();
    builder.finish(style, columns)
}
