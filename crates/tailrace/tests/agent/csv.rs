//! From CSV and JSON files to the rows of an Iceberg table.

use serde_json::{Value, json};
use tailrace_testkit::iceberg::config;
use tailrace_testkit::{Agent, Result, amend, prefixed};

const SOURCES: [&str; 2] = [
    "type = spooldir\nspoolDir = in\nsettleTime = 0\nlastLineTimeout = 0",
    "type = taildir\npositionFile = state/positions.json\nfilegroups = f\nfilegroups.f = ${env:WORK}/in/.*",
];

/// An agent whose table infers its columns, and is partitioned by the column `day`.
fn agent(source: &str, deserializer: &str) -> Result<Agent> {
    let source =
        prefixed("agent.sources.src", &format!("{source}\nchannels = ch\ndeserializer = {deserializer}"));
    Agent::new(amend(&config("schema\npartitionBy = day(day)"), &format!("agent.sources.src.\n{source}")))
}

/// The table's rows, oldest first.
fn rows(agent: &Agent) -> Result<Vec<Value>> {
    let lines = agent.output("iceberg head --rows 100 --format json")?;
    Ok(lines.lines().rev().map(serde_json::from_str).collect::<Result<_, _>>()?)
}

fn row(id: u8, zip: &str, note: Option<&str>, price: f64, day: &str) -> Value {
    json!({"id": id, "zip": zip, "note": note, "price": price, "day": format!("2026-{day}:00+00:00")})
}

#[test]
fn each_csv_file_is_loaded_by_its_own_header() -> Result<()> {
    for source in SOURCES {
        let agent = agent(source, "CSV")?;
        let first = "id,zip,note,price,day\n1,10115,\"a, \"\"b\"\"\nc\",1.5,2026-01-31 10:00\n\
                     2,10117,too,many,cells,here\n3,01067,,2,2026-02-01\n";
        agent.write("in/1.csv", first)?;
        agent.run_until_idle()?;
        // A spreadsheet's export, with two columns swapped.
        let later =
            "\u{feff}Orders;;;;\r\n;;;;\r\nID;Note;Zip;Price ;Day\r\n4;x;04109;1.234,5;3.2.2026 13:05";
        agent.write("in/2.csv", later.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>())?;
        agent.run_until_idle()?;
        let expected = [
            row(1, "10115", Some("a, \"b\"\nc"), 1.5, "01-31 10:00"),
            row(3, "01067", None, 2.0, "02-01 00:00"),
            row(4, "04109", Some("x"), 1234.5, "02-03 13:05"),
        ];
        assert_eq!(rows(&agent)?, expected, "{source}");
        let letters = agent.output("dead-letters show")?;
        for part in ["more cells than the header", "in/1.csv, line 4", "2,10117,too,many,cells,here"] {
            assert!(letters.contains(part), "{letters}");
        }
    }
    Ok(())
}

#[test]
fn an_ambiguous_date_names_its_key_and_loses_no_row() -> Result<()> {
    for source in SOURCES {
        let agent = agent(source, "CSV")?;
        agent.write("in/1.csv", "id,zip,note,price,day\n1,007,x,0.5,03/04/2026\n")?;
        let log = agent.run_until_idle_with(&[5])?;
        assert!(
            log.contains("line 2: column \"day\"") && log.contains("set deserializer.dateOrder"),
            "{log}"
        );
        agent.configure(amend(
            &agent.read("flume.conf")?,
            "agent.sources.src.deserializer.dateOrder = day_first",
        ))?;
        agent.run_until_idle()?;
        assert_eq!(rows(&agent)?, [row(1, "007", Some("x"), 0.5, "04-03 00:00")], "{source}");
    }
    Ok(())
}

#[test]
fn a_json_array_gives_a_row_for_each_element() -> Result<()> {
    let expected = [row(1, "007", Some("x"), 0.5, "01-31 10:00"), row(2, "008", None, 1.5, "02-01 10:00")];
    let agent = agent(SOURCES[0], "JSON")?;
    agent.write("in/1.json", serde_json::to_string_pretty(&expected)?)?;
    agent.run_until_idle()?;
    assert_eq!(rows(&agent)?, expected);
    Ok(())
}

#[test]
fn blank_lines_between_json_lines_are_counted_and_make_no_dead_letter() -> Result<()> {
    let expected = [row(1, "007", Some("x"), 0.5, "01-31 10:00"), row(2, "008", None, 1.5, "02-01 10:00")];
    let agent = agent(SOURCES[0], "LINE")?;
    agent.write("in/1.json", format!("\u{feff}\r\n{}\r\n \r\n{}\r\n\r\n", expected[0], expected[1]))?;
    agent.run_until_idle()?;
    assert_eq!(rows(&agent)?, expected);
    let status = agent.status()?;
    let sink = &status["sinks"]["sink"];
    assert_eq!(
        json!([sink["dropped"]["empty"], sink["dead_lettered"], status["balanced"]]),
        json!([3, 0, true])
    );
    Ok(())
}
