//! CSV and JSON files.
#![no_main]

use tailrace_core::settings::Settings;
use tailrace_fuzz::Input;
use tailrace_records::{Choices, Deserializer, Fault, Outcome, Progress, looks_like_json, sample_csv};

const TABLES: [&str; 3] = [
    "id,name,price,day\n1,\"a, \"\"b\"\"\r\nc\",\"1,234.5\",12/31/2026 1:05 PM\n007,,-2.5e+3,03/04/2026\n",
    "\u{feff}sep=;\r\nTitle;;\r\n\r\na;a;\r\n1.234,5;31.12.2026 23:59+01:00;x\r\nTotal;;1\r\n",
    "a\tb\r1\t\"stray\r2\tTRUE\rb\ta\r",
];

tailrace_fuzz::checks! {
    any_csv: TABLES,
    csv_below_a_header: TABLES,
    json: ["[\n {\"a\": [1.5, \"]\"]},\n true, {\"b\": NaN}\n]", "{\"a\":1}\r\n\r\n{\"a\":\n{\n \"b\": 2\n}"],
}

/// An event's offset, its fault and its body.
type Seen = (usize, Option<Fault>, Vec<u8>);

fn choices(input: &Input) -> Choices {
    Choices::declare(&mut Settings::of([
        ("deserializer.maxRecordBytes", input.pick(&["100000", "64"])),
        ("deserializer.quotes", input.pick(&["doubled", "backslash", "none"])),
        ("deserializer.dateOrder", input.pick(&["auto", "day_first"])),
    ]))
}

/// Reads a file after each piece of it is written, and once more when it has ended.
fn follow(deserializer: &Deserializer, mut progress: Progress, file: &[u8], pieces: &[&[u8]]) -> Vec<Seen> {
    let (mut position, mut written, mut events) = (0, 0, Vec::new());
    for piece in pieces.iter().map(Some).chain([None]) {
        written = piece.map_or(file.len(), |piece| written + piece.len());
        loop {
            let step = match deserializer.read(&file[position..written], piece.is_none(), &progress, None) {
                Ok(Outcome::Step(step)) => step,
                Ok(Outcome::Wait(_)) => {
                    assert!(piece.is_some() || position == file.len());
                    break;
                }
                Err(_) => break,
            };
            assert!(step.used > 0 || step.progress != progress);
            for record in step.records {
                let body = &step.bodies[record.body];
                let is_json =
                    || serde_json::from_str::<serde::de::IgnoredAny>(&String::from_utf8_lossy(body)).is_ok();
                assert!(record.fault.is_some() || is_json());
                events.push((position + record.raw.start, record.fault, body.to_vec()));
            }
            (position, progress) = (position + step.used, step.progress);
        }
    }
    events
}

/// Whatever is taken for the header, reading comes to an end.
fn any_csv(input: Input) {
    follow(&choices(&input).csv, Progress::default(), input.bytes, &input.pieces(input.bytes));
    sample_csv(input.bytes, true);
}

fn csv_below_a_header(input: Input) {
    let csv = choices(&input).csv;
    let start = input.pick(&["a,b,c,d\n1,x,,\n", "a;b;c\n1;;\n", "a\nx\n"]);
    let progress = csv.progress_after(start.as_bytes(), None).unwrap();
    let whole = follow(&csv, progress.clone(), input.bytes, &[]);
    assert_eq!(follow(&csv, progress, input.bytes, &input.pieces(input.bytes)), whole);
}

fn json(input: Input) {
    let json = choices(&input).json;
    let whole = follow(&json, Progress::default(), input.bytes, &[]);
    assert_eq!(follow(&json, Progress::default(), input.bytes, &input.pieces(input.bytes)), whole);
    input.accepted(looks_like_json(input.bytes).then_some(()));
}
