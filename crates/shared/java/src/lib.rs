//! Java's meaning of regexes, dates, time zones, charsets and Flume's path escapes.
//!
//! A Flume configuration is full of text that only a JVM ever interpreted. This crate reads it the same
//! way, and the interop tests compare each part with the real thing.
//!
//! Since it has the charsets, it is also the one place where bytes become text: see [`read_text`] and [`ToUtf8`].

mod charset;
mod date;
mod escapes;
mod hosts;
mod regex;
mod text;
mod zone;

pub use charset::{Charset, Decoder, Malformed, OnMalformed};
pub use date::{DatePattern, MONTHS, WEEKDAYS};
pub use escapes::{EscapeError, Escapes, RoundUnit, Rounding};
pub use hosts::{LocalHost, confirmed_name, java_address, local_host};
pub use jiff::tz::TimeZone;
pub use text::{ToUtf8, read_text, to_text, to_utf8, to_utf8_lines, without_bom};
pub use zone::{default_zone, time_zone};

pub use self::regex::{Captures, Regex, Replacement, TooComplex};
