//! The recipes for files, each run on its own example. The one for Kafka is among the interop tests.

use serde_json::{Value, json};
use tailrace_testkit::recipes::Recipe;
use tailrace_testkit::{Agent, Result};

use crate::trial::objects;

/// Puts the recipe's example at `path`, and requires these values in the rows.
#[track_caller]
fn check(heading: &str, path: &str, expected: &[Value]) -> Result<Agent> {
    let Recipe { example, config } = Recipe::named(heading)?;
    let agent = Agent::new(config)?;
    agent.write(path, example)?;
    let report = agent.output("check")?;
    assert!(report.contains("exactly-once") && report.contains("0 warnings"), "{report}");
    agent.run_until_idle()?;
    assert_rows(&objects(agent.output("iceberg head --format json")?.as_bytes())?, expected);
    Ok(agent)
}

/// Requires as many rows as are expected, each with at least the expected fields.
#[track_caller]
pub fn assert_rows(rows: &[Value], expected: &[Value]) {
    let has = |expected: &Value| {
        let fields = expected.as_object().unwrap();
        rows.iter().any(|row| fields.iter().all(|(name, value)| row.get(name) == Some(value)))
    };
    assert!(rows.len() == expected.len() && expected.iter().all(has), "{rows:#?} is not {expected:#?}");
}

#[test]
fn nginx() -> Result<()> {
    let row = json!({
        "client": "203.0.113.7", "time": "2026-01-31 22:59:00+00:00", "path": "/cart", "query": "id=7", "status": 200,
        "referer": null, "user_agent": "curl/8.5.0", "request_time": 0.012,
    });
    check("nginx", "var/log/nginx/access.log", &[row]).map(drop)
}

#[test]
fn java() -> Result<()> {
    let trace = "java.io.IOException: timed out\n\tat com.acme.Cart.pay(Cart.java:42)";
    let rows = [
        json!({ "level": "ERROR", "thread": "http-8080-1", "message": "cannot pay", "stack_trace": trace }),
        json!({ "time": "2026-01-31 22:59:00.123+00:00", "logger": "com.acme.Shop", "stack_trace": null }),
    ];
    check("Java", "var/log/shop/app.log", &rows).map(drop)
}

#[test]
fn csv() -> Result<()> {
    let rows = [
        json!({ "order_id": 1002, "zip": "80331", "total": 9.99, "ordered_on": "2026-02-01" }),
        json!({ "order_id": 1001, "zip": "01067", "total": 1234.56, "source_file": "january.csv" }),
    ];
    let agent = check("CSV", "var/spool/orders/january.csv", &rows)?;
    assert!(agent.path("var/spool/orders/january.csv.COMPLETED").exists());
    Ok(())
}

#[cfg(feature = "script")]
#[test]
fn containers() -> Result<()> {
    let rows = [
        json!({ "stream": "stderr", "body": "cannot reach the database", "time": "2026-01-31 23:59:02+00:00" }),
        json!({ "namespace": "shop", "pod": "cart-7d9f", "container": "app", "body": "listening on :8080" }),
    ];
    check("Containers", "var/log/pods/shop_cart-7d9f_0b1c/app/0.log", &rows).map(drop)
}
