//! What a file holds, and the keys that read it.

use anyhow::{Result, bail, ensure};
use tailrace_java::Regex;
use tailrace_log_formats::{LineFormat, Scratch, Value};
use tailrace_records::{looks_like_json, sample_csv};

use super::draft::{Draft, OwnTime, Part};
use super::probe::{Line, Probe, Start};
use super::{access, layout};

/// A format that this share of the lines has is the file's.
const CLEAR_PERCENT: usize = 80;
/// One that fewer have is a coincidence. In between, the user has to choose.
const DOUBT_PERCENT: usize = 20;
/// Messages of many lines leave fewer lines that start a record.
const RECORD_STARTS_PERCENT: usize = 30;
/// How much of a file shows whether it is a table.
const CSV_BYTES: usize = 256 << 10;

/// A syslog line by its priority, or by a time, a host and a tag. A level in the host's place shows a program's own log.
const SYSLOG: &str =
    r"^(?:<\d+>|[A-Z][a-z]{2} +\d+ (?:\d{4} )?\d\d:\d\d:\d\d|\d{4}-\d\d-\d\dT\S+ (?![A-Z]+ )[\w.:-]+ \S+: )";
const LOGFMT: &str = r#"^\s*[\w.@/-]+=(?:"(?:[^"\\]|\\.)*"|\S*) +[\w.@/-]+="#;

/// One way to read the lines.
struct Candidate {
    format: &'static str,
    draft: Draft,
    /// The share of the lines that have it, and the first that has not.
    percent: usize,
    first_other: Option<u64>,
}

/// The keys that make events and rows of a file. The time column is still to be chosen.
pub fn draft(probe: &Probe<'_>, start: &Start) -> Result<Draft> {
    require_text(start)?;
    let named_csv = || {
        let name = start.path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
        name.split('.').skip(1).any(|suffix| matches!(suffix, "csv" | "tsv"))
    };
    let stated_format = probe.frame.stated("format");
    match probe.frame.stated("deserializer") {
        Some(name) if name.eq_ignore_ascii_case("json") => return Ok(json_records()),
        Some(name) if !name.eq_ignore_ascii_case("line") => return Ok(csv(start)),
        None if stated_format.is_none() && named_csv() && !looks_like_json(&start.text) => {
            return Ok(csv(start));
        }
        _ => {}
    }

    let (lines, is_container) = lines(probe, start)?;
    let mut draft = match stated_format {
        Some(format) => stated(format, &lines),
        None => found(start, &lines, is_container)?,
    };
    let text = start.text.trim_ascii();
    ensure!(
        draft.get("deserializer").is_some() || text.contains(&b'\n') || !text.contains(&b'\r'),
        "its lines end in CR alone, so the source would take them for one; convert the file with tr '\\r' '\\n'"
    );
    if is_container {
        draft.what = format!("a container's log with {}", draft.what);
        let comment = "The container runtime's wrapper becomes the headers `stream` and `time`.";
        draft.set(Part::Source, "containerFormat", "auto", comment);
        draft.set(Part::Sink, "headerColumns.stream", "stream", "The column `stream` says stdout or stderr.");
    }
    Ok(draft)
}

/// Nothing guesses a charset, since a wrong guess would spoil text unseen.
fn require_text(start: &Start) -> Result<()> {
    // A log that was truncated under its writer starts with NUL bytes, which the source skips.
    let text = &start.text[start.text.iter().take_while(|byte| **byte == 0).count()..];
    let head = &text[..text.len().min(4096)];
    let controls = head.iter().filter(|byte| **byte < b'\t').count();
    ensure!(
        controls * 20 <= head.len(),
        "it is not text; if it is UTF-16 without a byte order mark, add --set inputCharset=UTF-16LE"
    );
    let lines: Vec<_> = text.split(|byte| *byte == b'\n').collect();
    let whole_lines = &lines[..lines.len() - usize::from(!start.is_whole)];
    let foreign: Vec<_> = whole_lines.iter().zip(1_u64..).filter(|(line, _)| !line.is_ascii()).collect();
    let bad: Vec<_> = foreign.iter().filter(|(line, _)| str::from_utf8(line).is_err()).collect();
    // Junk in a few lines of a large log is no sign of a charset.
    if let [(_, number), ..] = bad[..]
        && bad.len() * 2 > foreign.len()
        && bad.len() * 200 > whole_lines.len()
    {
        bail!("line {number} is not UTF-8; name the file's charset, as in --set inputCharset=windows-1252");
    }
    Ok(())
}

/// The first lines, without a container runtime's wrapper, and whether they had one.
fn lines(probe: &Probe<'_>, start: &Start) -> Result<(Vec<Line>, bool)> {
    let mut draft = Draft::default();
    draft.set(Part::Source, "containerFormat", "auto", "");
    let (mut lines, mut wrapped) = (Vec::new(), 0);
    for fate in probe.run_source(&draft, start)?.0 {
        let Some(event) = fate.event.filter(|event| !event.get().body().trim_ascii().is_empty()) else {
            continue;
        };
        wrapped += usize::from(event.get().header("stream").is_some());
        lines
            .push(Line { number: fate.line, text: String::from_utf8_lossy(event.get().body()).into_owned() });
    }
    let is_container = wrapped * 2 > lines.len();
    Ok((lines, is_container))
}

/// The user has named the format, and its other keys may still be found.
fn stated(format: &str, lines: &[Line]) -> Draft {
    let named = candidates(lines).into_iter().find(|it| it.format.eq_ignore_ascii_case(format));
    match named {
        Some(candidate) => candidate.draft,
        None if format.eq_ignore_ascii_case("event") => plain(),
        None => Draft::new("lines in the format that you have stated"),
    }
}

fn found(start: &Start, lines: &[Line], is_container: bool) -> Result<Draft> {
    let mut candidates = candidates(lines);
    candidates.retain(|candidate| candidate.percent >= DOUBT_PERCENT);
    if let Some(clear) = candidates.iter().find(|candidate| candidate.percent >= CLEAR_PERCENT) {
        return Ok(clear.draft.clone());
    }
    // An array may have an object on each line, of which only the last has no comma after it.
    let is_array = lines.first().is_some_and(|line| line.text.trim_start().starts_with('['));
    if !is_container && (is_array || candidates.is_empty()) && looks_like_json(&start.text) {
        return Ok(json_records());
    }
    // Sentences have a space after their commas, and the first would be lost as a header.
    let is_prose = lines.first().is_some_and(|line| line.text.contains(", "));
    if !is_container && candidates.is_empty() && separator(start).is_some_and(|it| it != ',' || !is_prose) {
        return Ok(csv(start));
    }
    match &candidates[..] {
        [] => Ok(plain()),
        [only] if only.format == "log4j" && only.percent >= RECORD_STARTS_PERCENT => Ok(only.draft.clone()),
        [first, ..] => {
            let shares = candidates.iter().map(|it| format!("{}% look like {}", it.percent, it.draft.what));
            let (format, line) = (first.format, first.first_other.unwrap_or(1));
            bail!(
                "its lines are of several kinds: {}, and line {line} is the first that is not {format}; add --set \
                 format={format} to make dead letters of the others, or --set format=event to keep each line whole",
                shares.collect::<Vec<_>>().join(", ")
            )
        }
    }
}

/// In the order of preference.
fn candidates(lines: &[Line]) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    let mut add = |format, mut draft: Draft, comment, lines: &mut dyn Iterator<Item = (&Line, bool)>| {
        draft.set_first(Part::Sink, "format", format, comment);
        let judged: Vec<_> = lines.collect();
        let percent = judged.iter().filter(|(_, fits)| *fits).count() * 100 / judged.len().max(1);
        let first_other = judged.iter().find(|(_, fits)| !fits).map(|(line, _)| line.number);
        candidates.push(Candidate { format, draft, percent, first_other });
    };
    let comment = "Each field gets a column, also one that first appears later.";
    add(
        "json",
        Draft::new("JSON Lines"),
        comment,
        &mut lines.iter().map(|line| (line, is_json_object(&line.text))),
    );

    if let Some((draft, format)) = access::draft(lines) {
        let comment = "Each line is split into typed columns, such as `status` and `path`.";
        add("access_log", draft, comment, &mut lines.iter().map(|line| (line, parses(&format, line))));
    }
    if let (Ok(format), Ok(sign)) = (LineFormat::syslog(), Regex::new(SYSLOG)) {
        let mut draft = Draft::new("syslog lines");
        draft.own_time = Some(own_time(&format, lines));
        let comment = "Each line is split into columns, such as `host`, `app` and `message`.";
        let fits = |line: &Line| sign.is_found(&line.text) == Ok(true) && parses(&format, line);
        add("syslog", draft, comment, &mut lines.iter().map(|line| (line, fits(line))));
    }
    if let (Ok(format), Ok(sign)) = (LineFormat::logfmt(), Regex::new(LOGFMT)) {
        let fits = |line: &Line| sign.is_found(&line.text) == Ok(true) && parses(&format, line);
        let comment = "Each name in a line gets a column, also one that first appears later.";
        add("logfmt", Draft::new("logfmt lines"), comment, &mut lines.iter().map(|line| (line, fits(line))));
    }
    if let Some((draft, format)) = layout::draft(lines) {
        let comment = "Each record is split into columns, and a stack trace gets one of its own.";
        let own = lines.iter().filter(|line| !layout::is_in_trace(&line.text));
        add("log4j", draft, comment, &mut own.map(|line| (line, parses(&format, line))));
    }
    candidates
}

fn is_json_object(line: &str) -> bool {
    let line = line.trim().as_bytes();
    line.starts_with(b"{") && tailrace_json::skip(line, 0) == Some(line.len())
}

fn parses(format: &LineFormat, line: &Line) -> bool {
    format.parse(line.text.as_bytes(), now_millis(), &mut Scratch::default()).is_ok()
}

fn own_time(format: &LineFormat, lines: &[Line]) -> OwnTime {
    let mut scratch = Scratch::default();
    let lacks_offset = lines.iter().any(|line| {
        let parsed = format.parse(line.text.as_bytes(), now_millis(), &mut scratch);
        parsed.is_ok_and(|line| {
            line.fields().any(|field| matches!(field.value, Value::Wall(_) | Value::InUnknownZone(_)))
        })
    });
    if lacks_offset { OwnTime::WithoutOffset } else { OwnTime::WithOffset }
}

fn now_millis() -> i64 {
    jiff::Timestamp::now().as_millisecond()
}

fn plain() -> Draft {
    let mut draft = Draft::new("plain lines");
    let comment =
        "Each line is kept whole in the column `body`. `format = regex` with a `pattern` would split it.";
    draft.set(Part::Sink, "format", "event", comment);
    draft
}

fn json_records() -> Draft {
    let comment = "Each object becomes one event, however many lines it takes.";
    records("JSON objects in an array or over several lines", "JSON", comment)
}

/// What separates the cells, if the file looks like a table.
fn separator(start: &Start) -> Option<char> {
    let text = &start.text[..start.text.len().min(CSV_BYTES)];
    Some(sample_csv(text, start.is_whole && text.len() == start.text.len())?.separator)
}

fn csv(start: &Start) -> Draft {
    let comment = "Each record becomes one JSON event, with the names in its own file's header.";
    let what = match separator(start) {
        Some('\t') => "TSV",
        Some(';') => "CSV with semicolons",
        _ => "CSV",
    };
    records(what, "CSV", comment)
}

fn records(what: &str, deserializer: &str, comment: &str) -> Draft {
    let mut draft = Draft::new(what);
    draft.set(Part::Source, "deserializer", deserializer, comment);
    draft.set(Part::Sink, "format", "json", "Each field gets a column, also one that first appears later.");
    draft
}
