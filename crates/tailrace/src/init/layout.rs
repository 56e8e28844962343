//! The layout of a program's own log, among those that Log4j, Logback, Spring and well-known programs write.

use std::collections::BTreeMap;

use tailrace_java::{Captures, Regex};
use tailrace_log_formats::{Field, LineFormat, Scratch};

use super::draft::{Draft, OwnTime, Part};
use super::probe::Line;

/// Each with the regex that finds it. The order of day and month is not in question in any.
const DATES: [(&str, &str); 7] = [
    ("yyyy-MM-dd ", r"\d{4}-\d\d-\d\d "),
    ("yyyy-MM-dd'T'", r"\d{4}-\d\d-\d\dT"),
    ("yyyy/MM/dd ", r"\d{4}/\d\d/\d\d "),
    ("dd MMM yyyy ", r"\d\d [A-Z][a-z]{2} \d{4} "),
    ("dd-MMM-yyyy ", r"\d\d-[A-Z][a-z]{2}-\d{4} "),
    (SPARK_DATE, r"\d\d/\d\d/\d\d "),
    ("", ""),
];
/// Other programs put the day or the month first, so this counts only in Spark's own layout.
const SPARK_DATE: &str = "yy/MM/dd ";
const SPARK: &str = "%d %p %c: %m";
const CLOCK: &str = r"\d\d:\d\d:\d\d";

/// Layouts by what stands before their time, as a regex. The more telling come first, and the last of each take any
/// message. `%d` and `%p` get their options from the sample.
const FAMILIES: [(&str, &[&str]); 3] = [
    (
        "",
        &[
            "%d %p %pid --- [%X{application}] [%15.15t] [%X{correlation}] %-40.40c : %m",
            "%d %p %pid --- [%X{application}] [%15.15t] %-40.40c : %m",
            "%d %p %pid --- [%15.15t] %-40.40c : %m",
            "%d [%t] %p %c - %m",
            "%d [%t] %p %c: %m",
            "%d %p [%t] (%C.%M:%L) %x - %m",
            "%d %p [%c] (%t) %m",
            "%d %p [%t] %c - %m",
            "%d %p [%t] %c: %m",
            "%d [%p] [%t] %c - %m",
            "%d [%p] %c - %m",
            "%d [%p] %c: %m",
            "%d %p %c:%L - %m",
            "%d %p %-60c %x - %m",
            "%d %p %c - %m",
            SPARK,
            "%d - %c - %p - %m",
            "%d - %p - %m",
            "%d [%t] %p %m",
            "%d %p [%t] %m",
            "%d [%p] %m",
            "%d %p: %m",
            "%d %p %m",
            "%d %m",
        ],
    ),
    (r"\[", &["[%d] %p %m (%c)", "[%d][%p][%-25c] %m", "[%d] [%p] %m", "[%d] %p %m", "[%d] %m"]),
    (
        r"\[?[A-Z]{4,} ?\]? +(?:\[[^\]]*\] )?",
        &["%p [%t] %d %F:%L - %m", "%p [%t] %d %m", "[%p] %d [%t] %c - %m", "[%p] %d %m", "%p %d %m"],
    ),
];
/// A sample with only long levels, such as `ERROR`, does not show whether they are padded. Then the first counts.
const USUALLY_PADDED: [&str; 4] = ["%-5p", "%p", "%5p", "%-8p"];
/// For layouts such as those of nginx's error log and of Python.
const USUALLY_BARE: [&str; 4] = ["%p", "%-5p", "%5p", "%-8p"];
const LEVELS: &str = "trace debug info notice warn warning error severe fatal crit critical alert emerg config fine finer finest";

/// How the lines that start a record write their time.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Opening {
    family: usize,
    date: usize,
    /// The pattern of what follows the seconds.
    ending: String,
}

/// The keys for the most telling layout that the records have, if lines start with a time.
pub fn draft(lines: &[Line]) -> Option<(Draft, LineFormat)> {
    let (opening, starts) = commonest_opening(lines)?;
    let (date, (before, layouts)) = (DATES[opening.date], FAMILIES[opening.family]);
    let time = format!("%d{{{}HH:mm:ss{}}}", date.0, opening.ending);
    let mut layouts = layouts.iter().filter(|layout| date.0 != SPARK_DATE || **layout == SPARK);
    let (format, layout) = layouts.find_map(|layout| best_spelling(layout, &time, &starts))?;

    let has_level = format.columns().iter().any(|column| column.name == "level");
    let mut draft = Draft::new(&if has_level {
        format!("a log in the layout {layout}")
    } else {
        "lines that start with a time".to_owned()
    });
    if !date.0.is_empty() {
        let has_offset = opening.ending.contains('X');
        draft.own_time = Some(if has_offset { OwnTime::WithOffset } else { OwnTime::WithoutOffset });
    }
    let comment = "A record starts at a line with a time. Other lines, such as those of a stack trace, are joined to it.";
    draft.set(Part::Source, "multiline.startPattern", &format!("^{before}{}{CLOCK}", date.1), comment);
    let comment = "The pattern of the program's layout. If its own names more fields, put that here.";
    draft.set(Part::Sink, "logFormat", &layout, comment);
    Some((draft, format))
}

/// A layout with its time and the padding of its level filled in, if it suits the lines in any way.
fn best_spelling(layout: &str, time: &str, starts: &[&Line]) -> Option<(LineFormat, String)> {
    let is_bare = layout.contains(" [%p] ") || layout.contains("- %p -");
    let spelled = if is_bare { USUALLY_BARE } else { USUALLY_PADDED }.map(|level| {
        // `%pid` starts like `%p`.
        let layout = layout.replace("%pid", "\0").replace("%p", level).replace('\0', "%pid");
        layout.replace("%d", time) + "%n"
    });
    let compiled = spelled.into_iter().filter_map(|layout| Some((LineFormat::log4j(&layout).ok()?, layout)));
    compiled.filter(|(format, _)| suits(format, starts)).min_by_key(|(format, _)| indented(format, starts))
}

/// How many lines have a field that starts with a space, as one does after a level whose padding is too narrow.
fn indented(format: &LineFormat, starts: &[&Line]) -> usize {
    let mut scratch = Scratch::default();
    let is_indented = |line: &&&Line| {
        let parsed = format.parse(line.text.as_bytes(), 0, &mut scratch);
        parsed.is_ok_and(|line| line.fields().any(|field| field.text.starts_with(' ')))
    };
    starts.iter().filter(is_indented).count()
}

/// Whether a line may be part of a stack trace.
pub fn is_in_trace(line: &str) -> bool {
    let class = line.split(':').next().unwrap_or_default();
    line.starts_with([' ', '\t'])
        || line.starts_with("Caused by")
        || line.starts_with("Traceback")
        || (!class.contains(' ') && (class.ends_with("Exception") || class.ends_with("Error")))
}

/// The way of writing the time that most lines have, and the lines that start in that manner.
fn commonest_opening(lines: &[Line]) -> Option<(Opening, Vec<&Line>)> {
    let (mut found, mut groups) = (BTreeMap::<Opening, Vec<&Line>>::new(), Captures::default());
    for (family, (before, _)) in FAMILIES.iter().enumerate() {
        for (date, (_, regex)) in DATES.iter().enumerate() {
            let regex =
                Regex::new(&format!(r"^{before}{regex}{CLOCK}([.,]\d+)?(Z| ?[+-]\d\d:?\d\d)?[ \]]")).ok()?;
            for line in lines {
                if regex.captures(&line.text, &mut groups) != Ok(true) {
                    continue;
                }
                let [fraction, offset] = [1, 2].map(|group| groups.get(group).map(|at| &line.text[at]));
                let fraction =
                    fraction.map(|it| [&it[..1], if it.len() > 4 { "SSSSSSSSS" } else { "SSS" }].concat());
                let offset = offset.map(|it| if it.starts_with(' ') { " XXX" } else { "XXX" });
                let ending = fraction.unwrap_or_default() + offset.unwrap_or_default();
                found.entry(Opening { family, date, ending }).or_default().push(line);
            }
        }
    }
    found.into_iter().max_by_key(|(_, lines)| lines.len())
}

/// Whether nearly all the lines parse, with a level and a logger in their places.
fn suits(format: &LineFormat, starts: &[&Line]) -> bool {
    let is_plausible = |field: Field<'_>| match field.name {
        "level" => LEVELS.split(' ').any(|level| level.eq_ignore_ascii_case(field.text)),
        "logger" => !field.text.starts_with(|c: char| c.is_ascii_digit()),
        _ => true,
    };
    let mut scratch = Scratch::default();
    let mut misfits = starts.iter().filter(|line| {
        !format.parse(line.text.as_bytes(), 0, &mut scratch).is_ok_and(|line| line.fields().all(is_plausible))
    });
    misfits.nth(starts.len() / 200).is_none()
}
