//! Reading a layout's pattern.

use crate::columns::Type;
use crate::template::{Builder, Shape, Spec, Width};
use crate::time::TimePattern;

const DEPTH_MAX: usize = 20;
const COLOURS: &str = "highlight style clr black red green yellow blue magenta cyan white gray boldRed boldGreen \
    boldYellow boldBlue boldMagenta boldCyan boldWhite";
/// Conversions that change the text of a pattern inside them, and leave its layout.
const WRAPPERS: &str = "enc encode equals equalsIgnoreCase replace maxLen maxLength";
const OPTIONALS: &str = "notEmpty varsNotEmpty variablesNotEmpty";
/// Spring Boot's conversions, which write `[text] `.
const BRACKETED: &str = "esb applicationName applicationGroup correlationId";
const TRACES: &str = "ex exception throwable xEx xException xThrowable rEx rException rThrowable rootException wEx \
    wex nopex nopexception";
/// The words for each field. The first is that of its column.
const FIELDS: [&str; 23] = [
    "time d date",
    "level p le level",
    "logger c lo logger",
    "class C class",
    "file F file",
    "line L line",
    "method M method",
    "location l location",
    "message m msg message",
    "thread t tn thread threadName",
    "thread_id T tid threadId",
    "thread_priority tp threadPriority",
    "pid pid processId",
    "uptime_millis r relative",
    "nano_time N nano",
    "sequence sn sequenceNumber lsn",
    "ndc x NDC",
    "mdc X mdc MDC",
    "map K map MAP",
    "marker marker markerSimpleName",
    "context cn contextName",
    "uuid u uuid",
    "key_values kvp property fqcn",
];

/// What a pattern says besides its fields.
#[derive(Default)]
pub(super) struct Traits {
    pub has_colours: bool,
    /// Whether a stack trace starts on the line of its message.
    pub has_inline_trace: bool,
    pub has_space_before_trace: bool,
}

fn is_in(list: &str, word: &str) -> bool {
    list.split(' ').any(|known| known == word)
}

fn column_of(word: &str) -> Option<&'static str> {
    FIELDS
        .iter()
        .filter_map(|words| words.split_once(' '))
        .find(|(_, words)| is_in(words, word))
        .map(|(name, _)| name)
}

pub(super) fn add(
    pattern: &str,
    depth: usize,
    builder: &mut Builder,
    traits: &mut Traits,
) -> Result<(), String> {
    if depth > DEPTH_MAX {
        return Err(format!("it nests more than {DEPTH_MAX} deep"));
    }
    let mut rest = pattern;
    while let Some(first) = rest.chars().next() {
        let lookup =
            rest.strip_prefix("$$").or(rest.strip_prefix('$')).and_then(|rest| enclosed(rest, '{', '}'));
        if let Some(after) = rest.strip_prefix("%%") {
            builder.literal("%");
            rest = after;
        } else if first == '%' {
            rest = conversion(rest, depth, builder, traits)?;
        } else if let Some((inside, after)) = lookup {
            // `${PID:- }` and `${sys:app}` are filled in when the program runs.
            let name = inside.split(":-").next().and_then(|name| name.rsplit(':').next()).unwrap_or_default();
            let mut spec = Spec::text(&name.to_lowercase(), Shape::Text);
            spec.written = format!("${{{inside}}}");
            builder.field(spec);
            rest = after;
        } else {
            let (text, length) = match rest.as_bytes() {
                [b'\\', b't', ..] => ("\t", 2),
                [b'\\', b'n', ..] => ("\n", 2),
                [b'\\', b'(' | b')' | b'%' | b'\\', ..] => (&rest[1..2], 2),
                _ => (&rest[..first.len_utf8()], first.len_utf8()),
            };
            builder.literal(text);
            rest = &rest[length..];
        }
    }
    Ok(())
}

/// Adds the conversion at the start of `text`, and returns what follows it.
fn conversion<'a>(
    text: &'a str,
    depth: usize,
    builder: &mut Builder,
    traits: &mut Traits,
) -> Result<&'a str, String> {
    let after_width = text[1..].trim_start_matches(|c: char| c.is_ascii_digit() || "-.".contains(c));
    let modifier = &text[1..text.len() - after_width.len()];
    let letters =
        &after_width[..after_width.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(after_width.len())];
    let is_known = |word: &&str| {
        *word == "n"
            || column_of(word).is_some()
            || [COLOURS, WRAPPERS, OPTIONALS, BRACKETED, TRACES].iter().any(|l| is_in(l, word))
    };
    // Log4j takes the longest word that it knows, so `%mms` is a message and the text `ms`.
    let word = (1..=letters.len()).rev().map(|length| &letters[..length]).find(is_known).unwrap_or_default();
    let mut rest = &after_width[word.len()..];
    let wraps = word.is_empty() || [COLOURS, WRAPPERS, OPTIONALS].iter().any(|list| is_in(list, word));
    let mut options = Vec::new();
    if let Some((inside, after)) = enclosed(rest, '(', ')').filter(|_| wraps || word == "esb") {
        options.push(inside);
        rest = after;
    } else if word.is_empty() {
        return Err(format!("%{modifier}{letters} is not a conversion of Log4j or Logback"));
    }
    while let Some((inside, after)) = enclosed(rest, '{', '}') {
        options.push(inside);
        rest = after;
    }

    let (least, most) = modifier.split_once('.').unwrap_or((modifier, ""));
    let number = |text: &str| text.trim_start_matches('-').parse::<usize>().ok();
    let width = Width {
        least: number(least).unwrap_or_default(),
        is_fixed: number(most).is_some() && number(most) == number(least),
        pads_right: least.starts_with('-'),
    };
    let inner = options.first().copied().unwrap_or_default();
    if word == "n" {
        builder.literal("\n");
    } else if is_in(TRACES, word) {
        traits.has_inline_trace |= !builder.ends_with('\n') && !word.starts_with("nop");
        traits.has_space_before_trace |= builder.ends_with(' ');
    } else if is_in(OPTIONALS, word) {
        builder.optional(|builder| add(inner, depth + 1, builder, traits))?;
    } else if is_in(BRACKETED, word) {
        add_bracketed(word, &text[..text.len() - rest.len()], builder)?;
    } else if wraps {
        traits.has_colours |= is_in(COLOURS, word);
        if width.least > 0 && !width.pads_right {
            builder.spaces();
        }
        add(inner, depth + 1, builder, traits)?;
        if width.least > 0 && width.pads_right {
            // The spaces that follow in the pattern cannot be told from the padding.
            builder.spaces();
            rest = rest.trim_start_matches(' ');
        }
    } else {
        let mut spec = field(column_of(word).unwrap_or(word), &options)?;
        if number(most).is_some() {
            spec.cut_short();
        }
        (spec.written, spec.width) = (text[..text.len() - rest.len()].to_owned(), width);
        builder.field(spec);
    }
    Ok(rest)
}

/// Adds one of [`BRACKETED`]. Only `%correlationId` writes its brackets when it has no text.
fn add_bracketed(word: &str, written: &str, builder: &mut Builder) -> Result<(), String> {
    let is_always_there = word == "correlationId";
    let name = match written.to_ascii_lowercase() {
        _ if is_always_there => "correlation",
        lower if lower.contains("group") => "application_group",
        _ => "application",
    };
    let add = |builder: &mut Builder| {
        let mut spec = Spec::text(name, Shape::Without(b']'));
        spec.written = written.to_owned();
        builder.literal("[");
        builder.field(spec);
        builder.literal("] ");
        Ok(())
    };
    if is_always_there { add(builder) } else { builder.optional(add) }
}

/// What stands between the bracket at the start of `text` and the one that closes it, and what follows.
fn enclosed(text: &str, open: char, close: char) -> Option<(&str, &str)> {
    let (text, mut depth, mut is_escaped) = (text.strip_prefix(open)?, 0, false);
    for (at, c) in text.char_indices() {
        if !is_escaped && c == open {
            depth += 1;
        } else if !is_escaped && c == close {
            if depth == 0 {
                return Some((&text[..at], &text[at + 1..]));
            }
            depth -= 1;
        }
        is_escaped = c == '\\' && !is_escaped;
    }
    None
}

fn field(column: &str, options: &[&str]) -> Result<Spec, String> {
    let option = options.first().copied().unwrap_or_default();
    Ok(match column {
        "time" => Spec::time(column, date(option, options.get(1).copied())?),
        "level" => Spec::text(column, Shape::Letters),
        "logger" | "class" | "file" | "uuid" => Spec::text(column, Shape::Word),
        "method" => Spec::text(column, Shape::Without(b'.')),
        "message" => Spec::text(column, Shape::Lines),
        "line" | "pid" | "thread_priority" => Spec::number(column, Type::Int),
        "thread_id" | "uptime_millis" | "sequence" => Spec::number(column, Type::Long),
        "mdc" | "map" if option.is_empty() || option.contains(',') => Spec::pairs(column),
        "mdc" | "map" | "key_values" if !option.is_empty() => {
            Spec::text(option.split(":-").next().unwrap_or(option), Shape::Text)
        }
        _ => Spec::text(column, Shape::Text),
    })
}

fn date(option: &str, zone: Option<&str>) -> Result<TimePattern, String> {
    // Logback writes `%d{"HH:mm:ss,SSS", UTC}`, and Log4j 2 `%d{HH:mm:ss,SSS}{UTC}`.
    let with_zone =
        option.rsplit_once(',').filter(|(_, zone)| tailrace_java::time_zone(zone.trim()).is_some());
    let (pattern, zone) = with_zone.map_or((option, zone), |(pattern, zone)| (pattern, Some(zone)));
    let mut pattern = match pattern.trim().trim_matches('"') {
        "UNIX" => TimePattern::count(0),
        "UNIX_MILLIS" => TimePattern::count(3),
        // Log4j 2 has a T between the date and the time, where the others have a space.
        "ISO8601" => TimePattern::iso8601_of_any_library()?,
        pattern => TimePattern::java(named_date(pattern))?,
    };
    if let Some(id) = zone.map(str::trim).filter(|id| !id.is_empty()) {
        pattern.zone = Some(tailrace_java::time_zone(id).ok_or_else(|| format!("{id} is not a time zone"))?);
    }
    Ok(pattern)
}

fn named_date(name: &str) -> &str {
    match name {
        "" | "DEFAULT" => "yyyy-MM-dd HH:mm:ss,SSS",
        "DEFAULT_MICROS" | "DEFAULT_NANOS" => "yyyy-MM-dd HH:mm:ss,nnnnnnnnn",
        "DEFAULT_PERIOD" => "yyyy-MM-dd HH:mm:ss.SSS",
        "ISO8601_PERIOD" | "ISO8601_PERIOD_MICROS" => "yyyy-MM-dd'T'HH:mm:ss.nnnnnn",
        "STRICT" => "yyyy-MM-dd'T'HH:mm:ss,SSS",
        "ISO8601_OFFSET_DATE_TIME_HH"
        | "ISO8601_OFFSET_DATE_TIME_HHMM"
        | "ISO8601_OFFSET_DATE_TIME_HHCMM" => "yyyy-MM-dd'T'HH:mm:ss,SSSX",
        "ISO8601_BASIC" => "yyyyMMdd'T'HHmmss,SSS",
        "ISO8601_BASIC_PERIOD" => "yyyyMMdd'T'HHmmss.SSS",
        "ABSOLUTE" | "ABSOLUTE_MICROS" | "ABSOLUTE_NANOS" => "HH:mm:ss,nnnnnnnnn",
        "ABSOLUTE_PERIOD" => "HH:mm:ss.SSS",
        "COMPACT" => "yyyyMMddHHmmssSSS",
        "DATE" => "dd MMM yyyy HH:mm:ss,SSS",
        "DATE_PERIOD" => "dd MMM yyyy HH:mm:ss.SSS",
        "US_MONTH_DAY_YEAR2_TIME" => "dd/MM/yy HH:mm:ss.SSS",
        "US_MONTH_DAY_YEAR4_TIME" => "dd/MM/yyyy HH:mm:ss.SSS",
        pattern => pattern,
    }
}
