//! From keys to an address, and back.

use tailrace_iceberg_catalog::table_ident;

use crate::declare;

#[test]
fn an_address_has_no_secret_and_can_be_opened_again() {
    let other = declare(&[("warehouse", "/elsewhere")]).0;
    for (pairs, expected) in [
        (&[("warehouse", "/data/x/../my lake/")][..], "sqlite:/data/my%20lake/catalog.db default"),
        (
            &[("warehouse", "FILE:/w"), ("catalog", "SQLite"), ("catalogName", "a#b")],
            "sqlite:/w/catalog.db a%23b",
        ),
        (&[("uri", "sqlite:////c/x.db")], "sqlite:/c/x.db default"),
        (&[("catalog", "jdbc"), ("uri", "jdbc:sqlite:/c/x.db")], "sqlite:/c/x.db default"),
        (&[("uri", "postgresql+psycopg2://u:SECRET@db/lake")], "postgresql://db:5432/lake default"),
        (
            &[
                ("catalog-type", "rest"),
                ("uri", "https://c/api/"),
                ("warehouse", "prod"),
                ("token", "SECRET"),
            ],
            "https://c/api prod",
        ),
        (&[("catalog", "hive"), ("uri", "thrift://a, thrift://b:1")], "thrift://a:9083,thrift://b:1"),
    ] {
        let (config, problems) = declare(pairs);
        assert_eq!((&*config.address(), &*problems), (expected, ""));
        assert_eq!(other.at(expected).unwrap().address(), expected);
    }
}

#[test]
fn says_what_is_wrong_without_repeating_secrets() {
    for (pairs, words) in [
        (&[][..], "warehouse is required"),
        (&[("warehouse", "hdfs://nn/w")], "must be on the local disk"),
        (&[("warehouse", "gs://bucket/w")], "not to gs"),
        (&[("warehouse", "/w#1")], "no ? or #"),
        (&[("warehouse", "/w"), ("catalog", "glue")], "one of sqlite"),
        (&[("catalog", "hive")], "thrift://HOST:9083"),
        (&[("catalog", "hive"), ("uri", "https://c")], "that of a REST catalog"),
        (&[("uri", "https://id:SECRET@c")], "use the key credential"),
        (&[("uri", "jdbc:mysql://c/d?password=SECRET")], "must start with"),
        (&[("uri", "jdbc:sqlite::memory:")], "names no file"),
    ] {
        let problems = declare(pairs).1;
        assert!(problems.contains(words) && !problems.contains("SECRET"), "{pairs:?}: {problems}");
    }
}

#[test]
fn a_table_name_cannot_lead_out_of_the_warehouse() {
    assert_eq!(table_ident("a.b.日志").unwrap().namespace.len(), 2);
    for name in [
        "web",
        "db.",
        "db...",
        "db.a/b",
        "/etc.x",
        "db.a\n",
        "db. a",
        "db.%2e",
        &format!("db.{}", "x".repeat(256)),
    ] {
        assert!(table_ident(name).is_err(), "{name}");
    }
}
