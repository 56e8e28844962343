//! Tables whose columns follow the events, and `_rest`.

use tailrace_core::Count;
use tailrace_json::Decimal;

use super::*;
use crate::cursor::Cursor;

/// A table that is fed as the `iceberg` sink feeds one.
struct Table {
    mapping: Mapping,
    growth: Growth,
    schema: Schema,
    tally: Tally,
}

impl Table {
    fn inferred(keys: &[(&str, &str)]) -> Self {
        let growth = Growth { is_inferred: true, ..Growth::default() };
        Self { mapping: mapping(keys), growth, schema: Schema::empty(), tally: Tally::default() }
    }

    fn stated(keys: &[(&str, &str)], columns: &str) -> Self {
        Self { growth: Growth::default(), schema: parse_schema(columns).unwrap(), ..Self::inferred(keys) }
    }

    /// Each event's row without its null columns, or why it has none.
    fn add(&mut self, bodies: &[impl AsRef<[u8]>]) -> Vec<String> {
        let batch = Batch::of(bodies);
        let asks = |rows: &mut Rows, event| rows.offer(event, 0).is_err_and(|misfit| misfit.needs_columns());
        let mut rows = self.rows();
        let asking: Vec<_> = batch.iter().filter(|event| asks(&mut rows, *event)).collect();
        self.schema = Schema::new(self.mapping.grow(&self.schema, &self.growth, &asking).unwrap().fields);
        let mut rows = self.rows();
        let mut row_of = |event| {
            rows.push(event, 0)?;
            let mut text = Vec::new();
            write_sparse_json(&rows.finish().unwrap(), 0, |_| false, &mut text);
            Ok(String::from_utf8(text).unwrap())
        };
        let texts =
            batch.iter().map(|event| row_of(event).unwrap_or_else(|why: Misfit| why.to_string())).collect();
        rows.report(&self.tally);
        texts
    }

    fn rows(&self) -> Rows {
        Rows::growing(&self.mapping, self.schema.clone().into(), &self.growth).unwrap()
    }

    /// Adds one event. In the row, `'` stands for a quote inside JSON text.
    fn row(&mut self, body: &str) -> String {
        self.add(&[body]).remove(0).replace("\\\"", "'")
    }

    #[track_caller]
    fn has(&self, columns: &str) {
        assert_eq!(self.schema, parse_schema(columns).unwrap());
    }
}

#[test]
fn a_field_fills_the_column_with_its_words_unless_another_field_does() {
    let mut table = Table::stated(&[], "ordered_at int, `größe` int, id int");
    assert_eq!(table.row(r#"{"Ordered At":1,"GRÖßE":2,"_id":3}"#), r#"{"ordered_at":1,"größe":2}"#);
    let rows = table.add(&[r#"{"ORDERED-AT":1,"ordered_at":2}"#, r#"{"ORDERED-AT":3}"#]);
    assert_eq!(rows, [r#"{"ordered_at":2}"#, r#"{"ordered_at":3}"#]);
    assert_eq!(table.tally.get(Count::figure("ignored_fields")), 2);

    let mut table = Table::inferred(&[]);
    table.add(&[r#"{"a_b":1}"#, r#"{"A B":2}"#]);
    assert_eq!(table.row(r#"{"A B":"x"}"#), r#"{"a_b__string":"x"}"#);
    assert_eq!(table.row(r#"{"a-b":1,"a_b":2}"#), r#"{"a_b":2,"a-b":1}"#);
    table.has("a_b long, a_b__string string, `a-b` long");
}

#[test]
fn the_first_events_share_a_column_where_one_type_holds_them_all() {
    let mut table = Table::inferred(&[]);
    table.add(&[
        r#"{"n":1,"x":1,"at":"2026-01-01T00:00:00Z","go":"2026-01-01T00:00:00Z","o":{"a":[]},"never":null,"id":1}"#,
        r#"{"N":2,"x":0.5,"go":"2026-01-01T00:00:00.000000001Z","o":{"a":[1,0.5]},"id":18446744073709551616}"#,
        r#"{"broken":1"#,
    ]);
    table.has("n long, x double, at timestamptz, go string, id decimal(38,0), o struct<a list<double>>");
}

#[test]
fn a_value_that_its_column_cannot_hold_exactly_goes_to_a_sibling() {
    for (first, later, expected) in [
        ("0", "0.25", r#""v__double":0.25"#),
        ("0", "2.0", r#""v":2"#),
        ("0", "\"007\"", r#""v__string":"007""#),
        ("0", "true", r#""v__boolean":true"#),
        ("0", "18446744073709551615", r#""v__decimal":18446744073709551615"#),
        ("0", "1e400", r#""v__json":"1e400""#),
        ("0", "1e-400", r#""v__json":"1e-400""#),
        ("0.5", "3", r#""v":3.0"#),
        ("0.5", "0.30000000000000004", r#""v":0.30000000000000004"#),
        ("0.5", "9007199254740993", r#""v__long":9007199254740993"#),
        ("0.5", "1152921504606847000", r#""v__long":1152921504606847000"#),
        ("0.5", "0.1234567890123456789", r#""v__json":"0.1234567890123456789""#),
        ("0.5", "\"NaN\"", r#""v__string":"NaN""#),
        ("true", "1", r#""v__long":1"#),
        ("\"a\"", "7", r#""v__long":7"#),
        ("\"a\"", r#"{"b":1}"#, r#""v__struct":{"b":1}"#),
        ("\"a\"", r#""\ud83d""#, r#""v__json":"'\\ud83d'""#),
        ("\"2026-01-01T00:00:00Z\"", "5", r#""v__long":5"#),
        ("\"2026-01-01T00:00:00Z\"", "\"2026-01-02\"", r#""v__string":"2026-01-02""#),
        ("[1]", "[1,0.5]", r#""v__list_double":[1.0,0.5]"#),
        ("[1]", r#"[1,"a"]"#, r#""v__json":"[1,'a']""#),
        ("[1]", "2", r#""v__long":2"#),
        (r#"{"a":1}"#, r#"{"a":"x"}"#, r#""v":{"a":null,"a__string":"x"}"#),
        (r#"[{"a":1}]"#, r#"[{"b":true},{}]"#, r#""v":[{"a":null,"b":true},{"a":null,"b":null}]"#),
        ("1", "[]", r#""_rest":"{'v':[]}""#),
        ("{}", r#"{"a":1}"#, r#""v":{"a":1}"#),
        ("null", r#"{"a":null}"#, r#""_rest":"{'v':{'a':null}}""#),
    ] {
        let mut table = Table::inferred(&[]);
        table.row(&format!(r#"{{"v":{first}}}"#));
        // The second time the columns are there, and one pass may do.
        for _ in 0..2 {
            assert_eq!(
                table.row(&format!(r#"{{"v":{later}}}"#)),
                format!("{{{expected}}}"),
                "{first} {later}"
            );
        }
    }
}

#[test]
fn a_narrow_column_is_widened_unless_the_table_is_partitioned_by_it() {
    let mut table = Table::inferred(&[]);
    table.schema = parse_schema("i int, f float, d decimal(4,2), l list<int>, p int").unwrap();
    table.growth.partitioned_by.push("p".into());
    let body = r#"{"i":4294967296,"f":0.123456789,"d":123.45,"l":[1,4294967296],"p":4294967296}"#;
    let grown =
        table.mapping.grow(&table.schema, &table.growth, &Vec::from_iter(Batch::of([body]).iter())).unwrap();
    assert_eq!(
        (grown.widened.join(" "), grown.added.join(" ")),
        ("i f d l.element".into(), "p__long".into())
    );
    assert_eq!(table.row(body), body.replace("\"p\"", "\"p__long\""));
    table.has("i long, f double, d decimal(38,2), l list<long>, p int, p__long long");
    assert_eq!(table.tally.get(Count::figure("values_in_sibling:p__long")), 1);
}

#[test]
fn a_float_column_takes_no_value_that_widening_would_change() {
    let mut table = Table::inferred(&[]);
    table.schema = parse_schema("f float").unwrap();
    table.row(r#"{"f":0.5}"#);
    table.has("f float");
    table.row(r#"{"f":0.1}"#);
    table.has("f double");
}

#[test]
fn an_inferred_column_takes_for_a_time_only_what_a_key_describes() {
    let (zone, unit, time) = (("timeZone", "GMT+8"), ("timeUnit", "seconds"), "\"2026-01-01T00:00:00Z\"");
    for (key, earlier, value, expected) in [
        (zone, &[time][..], "404", r#"{"v__long":404}"#),
        (zone, &[time], "\"2026-01-01 08:00\"", r#"{"v":"2026-01-01 00:00:00+00:00"}"#),
        (unit, &[time], "7", r#"{"v":"1970-01-01 00:00:07+00:00"}"#),
        (unit, &["true", time], "7", r#"{"v__long":7}"#),
    ] {
        let mut table = Table::inferred(&[key]);
        for value in earlier {
            table.row(&format!(r#"{{"v":{value}}}"#));
        }
        assert_eq!(table.row(&format!(r#"{{"v":{value}}}"#)), expected);
    }
}

#[test]
fn a_field_whose_column_a_header_fills_is_kept_in_rest_unless_they_agree() {
    let mut events = BatchBuilder::default();
    for body in [r#"{"host":"web"}"#, r#"{"host":{"id":7}}"#] {
        events.push(body.as_bytes());
        events.header("h", "web");
    }
    let (events, mapping) = (events.finish(), mapping(&[("headerColumns.host", "h")]));
    let growth = Growth { is_inferred: true, ..Growth::default() };
    let inferred = mapping.infer(&growth, &Vec::from_iter(events.iter())).unwrap().unwrap();
    assert_eq!(
        convert(&mapping, Schema::new(inferred), &events),
        [r#"{"_rest":null,"host":"web"}"#, r#"{"_rest":"{\"host\":{\"id\":7}}","host":"web"}"#]
    );
    assert_eq!(convert(&mapping, parse_schema("host string").unwrap(), &events), [r#"{"host":"web"}"#; 2]);
}

#[test]
fn what_can_have_no_column_is_kept_in_rest() {
    for (body, expected) in [
        (r#"{"a":1,"a":2,"a":3}"#, r#"{"a":3,"_rest":"{'a':1,'a__2':2}"}"#),
        (r#"{"id":1,"ID":2}"#, r#"{"id":1,"_rest":"{'ID':2}"}"#),
        (r#"{"é":1,"É":2}"#, r#"{"é":1,"_rest":"{'É':2}"}"#),
        (r#"{"l":[{"a":1},{"a":2,"a":3}]}"#, r#"{"l":[{"a":1},{"a":3}],"_rest":"{'l':[null,{'a':2}]}"}"#),
        (r#"{"a":1,"a__double":"x","_rest":2}"#, r#"{"a":1,"_rest":"{'a__double':'x','_rest':2}"}"#),
        (r#"{"a":{"b":1},"a.b":2}"#, r#"{"a":{"b":1},"_rest":"{'a.b':2}"}"#),
        (r#"{"a.b":2,"a":{"b":1}}"#, r#"{"a.b":2,"_rest":"{'a':{'b':1}}"}"#),
        (r#"{"":1,"\n":2,"\ud83d":3}"#, r#"{"_rest":"{'':1,'\\n':2,'\\ud83d':3}"}"#),
        (
            r#"{"a":1,"o":{"b":2,"c":3,"d":4},"e":5}"#,
            r#"{"a":1,"o":{"b":2,"c":3},"_rest":"{'o':{'d':4},'e':5}"}"#,
        ),
    ] {
        assert_eq!(Table::inferred(&[("maxColumns", "3")]).row(body), expected);
    }
}

#[test]
fn a_full_table_does_not_ask_to_grow() {
    let mut table = Table::inferred(&[("maxColumns", "1")]);
    table.row(r#"{"a":1,"b":2}"#);
    let (mut rows, events) = (table.rows(), Batch::of([r#"{"a":0.5,"c":{"d":3}}"#]));
    assert_eq!(rows.offer(events.get(0).unwrap(), 0), Ok(()));
}

#[test]
fn a_stated_table_is_a_projection_that_fills_rest_if_it_has_that() {
    let columns = "n long, o struct<a int>, m map<string,int>, _rest string";
    let body = r#"{"n":"7","x":[1.10],"o":{"a":1,"b":2},"m":{"k":1,"k":2},"N":8}"#;
    let mut table = Table::stated(&[], columns);
    let rest = "{'x':[1.10],'o':{'b':2},'m':{'k':1},'N':8}";
    assert_eq!(table.row(body), format!(r#"{{"n":7,"o":{{"a":1}},"m":{{"k":2}},"_rest":"{rest}"}}"#));
    assert_eq!(table.row(r#"{"n":0.5}"#), "field \"n\" is not a whole number that its column can hold");
    table.has(columns);
    assert_eq!(table.tally.get(Count::figure("fields_in_rest")), 4);

    assert_eq!(Table::stated(&[("unknownFields", "ignore")], columns).row(r#"{"n":1,"x":2}"#), r#"{"n":1}"#);
    assert_eq!(
        Table::stated(&[], "n long, _rest string not null").row(r#"{"n":1}"#),
        r#"{"n":1,"_rest":"{}"}"#
    );
    let mut table = Table::stated(&[], "n long");
    assert_eq!(table.row(r#"{"n":1,"n":1,"x":2}"#), r#"{"n":1}"#);
    assert!(table.row(r#"{"n":1,"n":2}"#).starts_with("field \"n\" appears twice"));
    assert_eq!(table.tally.get(Count::figure("ignored_fields")), 1);
}

#[test]
fn columns_that_are_added_to_a_stated_table_keep_every_value_too() {
    let mut table = Table::stated(&[("unknownFields", "add")], "n long, o struct<a int>");
    assert_eq!(table.row(r#"{"x":0,"o":{"b":1}}"#), r#"{"o":{"a":null,"b":1},"x":0}"#);
    assert_eq!(table.row(r#"{"x":0.5,"l":[]}"#), r#"{"x__double":0.5,"l__json":"[]"}"#);
    assert!(table.row(r#"{"n":0.5}"#).starts_with("field \"n\""));
}

#[test]
fn ignoring_late_fields_still_keeps_the_values_of_known_ones() {
    let mut table = Table::inferred(&[("unknownFields", "ignore")]);
    let first = Batch::of([r#"{"a":1,"j":[1,"x"]}"#]);
    table.schema =
        Schema::new(table.mapping.infer(&table.growth, &Vec::from_iter(first.iter())).unwrap().unwrap());
    assert_eq!(table.row(r#"{"late":1,"a":0.5}"#), r#"{"a__double":0.5}"#);
    assert_eq!(table.row(r#"{"j":[2,"y"]}"#), r#"{"j__json":"[2,'y']"}"#);
}

const NAMES: [&str; 9] = ["a", "A", "b", "c", "d", "a.b", "b__long", "_rest", ""];
const SCALARS: [&str; 14] = [
    "null",
    "true",
    "1",
    "-7",
    "0.25",
    "0.1",
    "9007199254740993",
    "18446744073709551616",
    "0.1000000000000000055511",
    "1e400",
    "\"1\"",
    "\"true\"",
    "\"x\"",
    "\"2026-01-01 00:00:00+00:00\"",
];

fn random_object(rng: &mut fastrand::Rng, depth: usize) -> String {
    let members =
        (0..rng.usize(..4)).map(|_| format!("\"{}\":{}", rng.choice(NAMES).unwrap(), random(rng, depth)));
    format!("{{{}}}", Vec::from_iter(members).join(","))
}

fn random(rng: &mut fastrand::Rng, depth: usize) -> String {
    match rng.usize(..5) {
        0 if depth > 0 => random_object(rng, depth - 1),
        1 if depth > 0 => {
            format!("[{}]", Vec::from_iter((0..rng.usize(..3)).map(|_| random(rng, depth - 1))).join(","))
        }
        _ => rng.choice(SCALARS).unwrap().to_owned(),
    }
}

/// Lists each value but null with its path. In a row, siblings and `_rest` count as the fields that they stand for.
fn leaves(value: &str, path: &str, is_row: bool, found: &mut Vec<(String, usize)>) {
    let mut cursor = Cursor::over(value);
    if value.starts_with('{') {
        for member in cursor.members().unwrap() {
            let inner = format!("{path}/{}", member.written.split("__").next().unwrap().to_lowercase());
            match serde_json::from_str::<String>(member.value) {
                Ok(text) if is_row && path.is_empty() && member.written == "_rest" => {
                    leaves(&text, "", false, found)
                }
                Ok(text) if is_row && member.written.ends_with("__json") => {
                    leaves(&text, &inner, false, found)
                }
                _ => leaves(member.value, &inner, is_row, found),
            }
        }
    } else if value.starts_with('[') {
        let mut index = 0;
        let each = |element| {
            leaves(element, &format!("{path}/{index}"), is_row, found);
            index += 1;
            Ok(())
        };
        cursor.elements(each).unwrap();
    } else if value != "null" {
        let is_same = |known: &&str| {
            *known == value
                || Decimal::parse(known).zip(Decimal::parse(value)).is_some_and(|(a, b)| a.equals(b))
        };
        let index = SCALARS.iter().position(is_same).unwrap_or_else(|| panic!("no event had {value}"));
        found.push((path.to_owned(), index));
    }
}

#[test]
fn every_value_of_random_events_is_in_its_row_exactly_once() {
    for seed in 0..60 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut table = Table::inferred(&[("maxColumns", rng.choice(["2", "20", "200"]).unwrap())]);
        for _ in 0..6 {
            let bodies: Vec<_> = (0..rng.usize(1..12)).map(|_| random_object(&mut rng, 3)).collect();
            for (body, row) in bodies.iter().zip(table.add(&bodies)) {
                assert!(row.starts_with('{'), "seed {seed}: {body}: {row}");
                let [sent, kept] = [(body, false), (&row, true)].map(|(text, is_row)| {
                    let mut found = Vec::new();
                    leaves(text, "", is_row, &mut found);
                    found.sort();
                    found
                });
                assert_eq!(sent, kept, "seed {seed}: {body} gave {row}");
            }
        }
    }
}
