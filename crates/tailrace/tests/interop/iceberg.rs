//! What the `iceberg` sink writes, as PyIceberg and Iceberg's Java library read it.

use serde_json::{Value, json};
use tailrace_testkit::catalogs::Rest;
use tailrace_testkit::iceberg::{Reader, TABLE, Table, config};
use tailrace_testkit::{Agent, Result, amend, run, workload};

fn lines(rows: &[Value]) -> String {
    rows.iter().map(|row| format!("{row}\n")).collect()
}

fn table(agent: &Agent) -> Table {
    Table::sqlite(agent.path("warehouse"), TABLE)
}

const EVERY_TYPE: &str = "seq long not null, flag boolean, small int, single float, ratio double, \
    price decimal(9,2), big decimal(30,4), text string, blob binary, code fixed(2), id uuid, day date, \
    clock time, wall timestamp, ts timestamptz, tags list<string>, counts map<string,int>, \
    at struct<city string, points list<struct<x int>>>";

/// A row of [`EVERY_TYPE`], as the readers spell it.
fn full_row() -> Value {
    json!({
        "seq": 0, "flag": true, "small": -7, "single": 1.5, "ratio": 0.1, "price": "-12.30",
        "big": "12345678901234567890123456.7891", "text": "naïve 日本 \"/..\"", "blob": "00ff10", "code": "0102",
        "id": "f79c3e09-677c-4bbd-a479-3f349cb785e7", "day": "2026-01-31", "clock": "23:59:00.500000",
        "wall": "1969-12-30T23:59:59.500000", "ts": "2026-01-31T22:00:00.000001Z", "tags": ["a", null],
        "counts": {"k": 1}, "at": {"city": "Oslo", "points": [{"x": 1}]},
    })
}

/// An event for [`full_row`], and one with no value that it can do without.
fn two_events() -> String {
    let mut event = full_row();
    (event["blob"], event["code"]) = (json!("AP8Q"), json!("AQI="));
    event["ts"] = json!("2026-01-31 23:00:00.000001+01:00");
    lines(&[event, json!({"seq": 1})])
}

fn assert_two_rows(table: &Table) -> Result<()> {
    let mut empty_row = full_row();
    empty_row.as_object_mut().into_iter().flatten().for_each(|(_, value)| *value = Value::Null);
    empty_row["seq"] = json!(1);
    for reader in Reader::BOTH {
        assert_eq!(table.rows(reader)?, [full_row(), empty_row.clone()], "{reader:?}");
    }
    Ok(())
}

#[test]
fn every_type_reads_back() -> Result<()> {
    let agent = Agent::new(config(&format!("schema = {EVERY_TYPE}")))?;
    agent.write("in/access.log", two_events())?;
    agent.run_until_idle()?;
    assert_two_rows(&table(&agent))
}

/// Has PyIceberg work out each file's partition from its rows, and prints how many values it compared.
const CHECK_PARTITIONS: &str = "
import uuid, pyarrow.parquet as pq
from pyiceberg.partitioning import partition_record_value
table, compared = load(), 0
for task in table.scan().plan_files():
    for row in pq.read_table(task.file.file_path.removeprefix('file://')).to_pylist():
        for position, field in enumerate(table.spec().fields):
            value = row
            for part in table.schema().find_column_name(field.source_id).split('.'):
                value = value and value[part]
            source = table.schema().find_type(field.source_id)
            expected = field.transform.transform(source)(partition_record_value(field, value, table.schema()))
            assert task.file.partition[position] == expected, (field, task.file.partition[position], expected)
            compared += 1
print(compared)";

#[test]
fn every_transform_agrees_with_pyiceberg() -> Result<()> {
    let specs = [
        "flag, small, price, text, day, clock, ts, at.city, void(ratio), year(ts), month(day), day(wall)",
        "hour(ts), month(wall), year(day), truncate(5, small), truncate(10, seq), truncate(100, price), \
         truncate(3, text), truncate(2, blob), bucket(97, seq), bucket(97, small), bucket(97, big), \
         bucket(97, text), bucket(97, blob), bucket(97, code), bucket(97, id), bucket(97, day), \
         bucket(97, clock), bucket(97, ts)",
    ];
    for (spec, fields) in specs.into_iter().zip([12, 18]) {
        let agent = Agent::new(config(&format!("schema = {EVERY_TYPE}\npartitionBy = {spec}")))?;
        agent.write("in/access.log", two_events())?;
        agent.run_until_idle()?;
        assert_eq!(table(&agent).python(CHECK_PARTITIONS)?, (2 * fields).to_string());
        assert_two_rows(&table(&agent))?;
    }
    Ok(())
}

#[test]
fn two_keys_suffice_for_time_headers_and_body() -> Result<()> {
    let header = "agent.sources.src.headers.f1.timestamp = 1767225600123";
    let agent = Agent::new(amend(&config("format\nschema"), header))?;
    agent.write("in/access.log", "hello\n")?;
    agent.run_until_idle()?;
    let headers = json!({"timestamp": "1767225600123"});
    let row = json!({"timestamp": "2026-01-01T00:00:00.123000Z", "headers": headers, "body": "hello"});
    for reader in Reader::BOTH {
        assert_eq!(table(&agent).rows(reader)?, std::slice::from_ref(&row));
    }
    Ok(())
}

#[test]
fn a_table_that_someone_else_makes_and_changes_is_followed() -> Result<()> {
    let agent = Agent::new(config("schema\nunknownFields = add\ncheckpointInterval = 50ms"))?;
    let table = table(&agent);
    agent.mkdir("warehouse")?;
    table.python(
        "catalog.create_namespace('db')
table = catalog.create_table(name, pa.schema([('seq', pa.int32()), ('name', pa.string())]))
table.append(pa.table({'seq': pa.array([0], pa.int32()), 'name': ['theirs']}))",
    )?;
    agent.write("in/access.log", lines(&[json!({"seq": 1, "name": "ours", "extra": {"a": 1}})]))?;
    let mut running = agent.start()?;
    let has_rows = |rows: usize| {
        agent.files("warehouse/db/logs/data").len() == rows
            && table.seqs(Reader::Python).is_ok_and(|seqs| seqs.len() == rows)
    };
    running.wait_for("the first row", || has_rows(2))?;
    table.python(
        "from pyiceberg.types import LongType
load().update_schema().rename_column('name', 'who').update_column('seq', LongType()).commit()
load().update_spec().add_identity('who').commit()",
    )?;
    agent.append("in/access.log", lines(&[json!({"seq": 1_u64 << 40, "who": "later"})]))?;
    running.wait_for("the second row", || has_rows(3))?;
    running.terminate()?;

    let expected = [
        json!({"seq": 0, "who": "theirs", "extra": null}),
        json!({"seq": 1, "who": "ours", "extra": {"a": 1}}),
        json!({"seq": 1_u64 << 40, "who": "later", "extra": null}),
    ];
    for reader in Reader::BOTH {
        assert_eq!(table.rows(reader)?, expected, "{reader:?}");
    }
    assert!(table.files(Reader::Python)?.iter().any(|file| file.partition == "who=later"));
    Ok(())
}

/// The REST catalog applies the changes with Java's code, and loses every other reply.
#[test]
fn edited_keys_alter_the_table_as_pyiceberg_reads_it() -> Result<()> {
    let server = Rest::start()?;
    server.drop_replies(2)?;
    let catalog: String =
        server.sink_keys().iter().map(|(key, value)| format!("{key} = {value}\n")).collect();
    let first = "schema = seq int not null, at struct<x float>\npartitionBy = bucket(4, seq)";
    let second =
        "schema = seq long, at struct<x double, y int>, host string\npartitionBy = host, bucket(8, seq)";
    let events = [
        json!({"seq": 0, "at": {"x": 1.5, "y": null}, "host": null}),
        json!({"seq": 1_u64 << 40, "at": {"x": 0.1, "y": 2}, "host": "a"}),
        json!({"seq": 1_u64 << 42, "at": null, "host": "b"}),
    ];
    let agent = Agent::new("")?;
    for (keys, event) in [first, second, first].iter().zip(&events) {
        agent.configure(config(&format!("warehouse\n{catalog}{keys}")))?;
        agent.append("in/access.log", format!("{event}\n"))?;
        agent.run_until_idle()?;
    }
    let table = Table::sqlite(server.warehouse(), TABLE);
    assert_eq!(table.rows(Reader::Python)?, events);
    let described = table.python(
        "table = load()
print(table.spec().spec_id, [[(it.field_id, it.name) for it in spec.fields] for _, spec in sorted(table.specs().items())])
print(len(table.schemas()), table.schema().find_field('seq').required, len(table.inspect.partitions()))
print(table.scan(row_filter='seq = 0').to_arrow().num_rows, table.scan(row_filter=\"host = 'b'\").to_arrow().num_rows)",
    )?;
    assert_eq!(
        described,
        "0 [[(1000, 'seq_bucket')], [(1001, 'host'), (1002, 'seq_bucket_8')]]\n2 False 3\n1 1"
    );
    Ok(())
}

#[test]
fn files_of_earlier_partitions_and_narrower_columns_are_merged_and_read() -> Result<()> {
    let (narrow, wide) = ("schema = seq int, n int, x float", "schema = seq long, n long, x double");
    let (first, second) = ("partitionBy = n, x, truncate(10, seq)", "partitionBy = bucket(2, n)");
    let events: Vec<_> = (0..4).map(|seq| json!({"seq": seq, "n": 7, "x": 1.5})).collect();
    let agent = Agent::new("")?;
    for ((schema, partitions), event) in
        [(narrow, first), (wide, first), (wide, second), (wide, second)].iter().zip(&events)
    {
        agent.configure(config(&format!("{schema}\n{partitions}\nupkeep = false")))?;
        agent.append("in/access.log", format!("{event}\n"))?;
        agent.run_until_idle()?;
    }
    run(agent
        .command(["iceberg", "maintain", "--table", TABLE, "--warehouse"])
        .arg(agent.path("warehouse")))?;
    let mut files: Vec<_> =
        table(&agent).files(Reader::Java)?.into_iter().map(|file| (file.partition, file.records)).collect();
    files.sort();
    assert_eq!(files, [("n=7/x=1.5/seq_trunc=0".to_owned(), 2), ("n_bucket=1".to_owned(), 2)]);
    assert_eq!(table(&agent).rows(Reader::Java)?, events);
    Ok(())
}

#[test]
fn two_agents_write_one_inferred_table_from_their_own_channels() -> Result<()> {
    const LINES: u64 = 20_000;
    let keys = "schema\npartitionBy = hour(ts), bucket(4, client)\ncheckpointInterval = 100ms";
    let first = Agent::new(config(keys))?;
    let second = Agent::new(config(&format!("{keys}\nwarehouse = {}", first.path("warehouse").display())))?;
    for (agent, numbers) in [(&first, 0..LINES / 2), (&second, LINES / 2..LINES)] {
        workload::write_file(&agent.mkdir("in")?.join("access.log"), numbers, workload::json_line)?;
    }
    let running = [first.start_with(&["--until-idle"])?, second.start_with(&["--until-idle"])?];
    running.into_iter().try_for_each(|process| process.finish().map(drop))?;

    let table = table(&first);
    Reader::BOTH.into_iter().try_for_each(|reader| table.audit(reader, LINES)?.exactly_once())?;
    // Wrong bounds or partitions would make a filter skip rows.
    let filtered = "
table = load()
everything = table.scan().to_arrow().to_pylist()
for column, value in [('client', everything[0]['client']), ('trace', everything[-1]['trace']), ('seq', 12345)]:
    found = table.scan(row_filter=f'{column} = {value!r}').to_arrow().num_rows
    print(found > 0 and found == sum(row[column] == value for row in everything))";
    assert_eq!(table.python(filtered)?, "True\nTrue\nTrue");
    Ok(())
}

#[test]
fn an_inferred_table_keeps_every_value_before_and_after_a_merge() -> Result<()> {
    let agent = Agent::new(config("schema = seq long, n int\ntableProperties.tailrace.columns = inferred"))?;
    agent.write("in/access.log", "")?;
    for event in [
        r#"{"seq":0,"n":1,"price":1,"at":{"city":"Oslo"},"items":[{"sku":"a"}]}"#,
        r#"{"seq":1,"n":4294967296,"price":0.25,"at":{"city":7},"items":[{"count":2}],"log.level":"info"}"#,
        r#"{"seq":2,"price":[1,"x"],"big":18446744073709551616,"id":"a","ID":"b","items":[]}"#,
    ] {
        agent.append("in/access.log", format!("{event}\n"))?;
        agent.run_until_idle()?;
    }
    let mut expected = [
        json!({"seq": 0, "n": 1, "price": 1, "at": {"city": "Oslo", "city__long": null},
            "items": [{"sku": "a", "count": null}]}),
        json!({"seq": 1, "n": 1_u64 << 32, "price__double": 0.25, "at": {"city": null, "city__long": 7},
            "items": [{"sku": null, "count": 2}], "log.level": "info"}),
        json!({"seq": 2, "price__json": "[1,\"x\"]", "big": "18446744073709551616", "id": "a",
            "items": [], "_rest": "{\"ID\":\"b\"}"}),
    ];
    for column in "n price at items price__double log.level price__json big id _rest".split(' ') {
        for row in &mut expected {
            row[column] = row[column].take();
        }
    }
    let table = table(&agent);
    let assert_rows = || -> Result<()> {
        for reader in Reader::BOTH {
            assert_eq!(table.rows(reader)?, expected, "{reader:?}");
        }
        Ok(())
    };
    assert_rows()?;
    run(agent
        .command(["iceberg", "maintain", "--table", TABLE, "--warehouse"])
        .arg(agent.path("warehouse")))?;
    assert_eq!(
        agent.files("warehouse/db/logs/data").len(),
        4,
        "three files, and one that they were merged into"
    );
    assert_rows()
}
