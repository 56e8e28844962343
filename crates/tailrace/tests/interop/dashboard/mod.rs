//! The dashboard in Chromium, `top` in tmux, and the demo as a newcomer uses it.
//!
//! Screenshots are left in `target/screenshots`.

mod on_call;
mod terminal;

use serde_json::json;
use tailrace_testkit::browser::Browser;
use tailrace_testkit::{Agent, BASELINE, Process, Result, amend, free_port, target_dir, workload};

const TOKEN: &str = "a+token/for=the-dashboard";
/// As a header it is no time, so the sink rejects the event and quotes it in the reason.
const MARKUP: &str = "<img src=x onerror=hacked=1>";

/// Selects the legend of the plot of throughput.
const LEGEND: &str = ".plot .legend";

/// The lowest contrast between any text and the background behind it.
const LEAST_CONTRAST: &str = r"(() => {
    const luminance = (colour) => colour.match(/[\d.]+/g).slice(0, 3).map((part) => part / 255)
        .map((part) => part <= 0.04045 ? part / 12.92 : ((part + 0.055) / 1.055) ** 2.4)
        .reduce((sum, part, at) => sum + part * [0.2126, 0.7152, 0.0722][at], 0.05);
    const behind = (at) => getComputedStyle(at).backgroundColor.startsWith('rgba')
        ? behind(at.parentElement) : getComputedStyle(at).backgroundColor;
    const texts = [...document.querySelectorAll('body *')].filter((at) => at.innerText);
    const ratios = texts.map((at) => luminance(getComputedStyle(at).color) / luminance(behind(at)));
    return Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio)));
})()";

/// The classes of visible boxes that reach out of the screen, or whose content does not fit.
const OVERFLOWING: &str = r"[...document.querySelectorAll('header, nav, .panel, .node, .fact, li')]
    .filter((at) => at.getBoundingClientRect().right > innerWidth || at.scrollWidth > at.clientWidth + 1)
    .map((at) => at.className)";

fn serving(config: &str) -> Result<(Agent, String)> {
    let port = free_port()?;
    let agent = Agent::new(config)?.monitored(port).env("TAILRACE_MONITORING_TOKEN", TOKEN);
    agent.mkdir("in")?;
    Ok((agent, format!("http://127.0.0.1:{port}/")))
}

fn start(agent: &Agent) -> Result<Process> {
    let mut process = agent.start()?;
    process.wait_for_log("monitoring on")?;
    Ok(process)
}

fn click(browser: &mut Browser, selector: &str) -> Result<()> {
    let element = format!("document.querySelector({})", json!(selector));
    browser.eval(&format!("{element}.focus(), {element}.click()")).map(drop)
}

fn count(browser: &mut Browser, selector: &str) -> Result<u64> {
    let found = browser.eval(&format!("document.querySelectorAll({}).length", json!(selector)))?;
    Ok(found.as_u64().unwrap_or_default())
}

fn is_shown(browser: &mut Browser, selector: &str) -> Result<bool> {
    Ok(browser.eval(&format!("document.querySelector({})?.checkVisibility()", json!(selector)))? == true)
}

/// Picks a component, such as `sink k1`, from the list in the bar.
fn choose(browser: &mut Browser, id: &str) -> Result<()> {
    browser
        .eval(&format!("picker.value = {}, picker.dispatchEvent(new Event('change'))", json!(id)))
        .map(drop)
}

fn page_height(browser: &mut Browser) -> Result<f64> {
    Ok(browser.eval("document.documentElement.scrollHeight")?.as_f64().unwrap_or(f64::MAX))
}

/// Requires that the page fits and is legible, wide and narrow, light and dark.
fn look(browser: &mut Browser, name: &str) -> Result<()> {
    let folder = target_dir().join("screenshots");
    std::fs::create_dir_all(&folder)?;
    for (width, scheme) in [(390, "dark"), (800, "dark"), (1280, "light")] {
        browser.emulate(width, scheme)?;
        browser.eval("scrollTo(0, 0)")?;
        browser.eval("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")?;
        browser.screenshot(&folder.join(format!("{name}-{width}-{scheme}.png")))?;
        assert_eq!(browser.eval(OVERFLOWING)?, json!([]), "at {width} px");
        let contrast = browser.eval(LEAST_CONTRAST)?;
        assert!(contrast.as_f64() >= Some(4.5), "a contrast of {contrast} in {scheme}");
    }
    Ok(())
}

#[test]
fn it_follows_an_agent_and_shows_event_text_only_as_text_and_with_the_token() -> Result<()> {
    let dated = "agent.sinks.sink.hdfs.path = file://${env:WORK}/out/%Y
        agent.sources.src.interceptors = time\nagent.sources.src.interceptors.time.type = json_header
        agent.sources.src.interceptors.time.headers.timestamp = ts";
    let (agent, url) = serving(&amend(BASELINE, dated))?;
    let process = start(&agent)?;
    let mut browser = Browser::start()?;
    browser.open(&url)?;
    browser.wait_for_text("#headline", "All is well")?;
    assert!(browser.text("#guarantees")?.contains("exactly once"));

    let good: String = (0..1500).map(|seq| workload::json_line(seq) + "\n").collect();
    agent.write("in/a.log", format!("{good}{{\"ts\":\"{MARKUP}\",\"x\":\"\u{202e}\"}}\n"))?;
    browser.wait_for_text("#ledger", "1,500 delivered")?;
    browser.wait_for_text("#dead", "sink sink")?;
    assert!(browser.text("#ledger")?.contains("1,501 accepted"));
    assert!(!browser.text("body")?.contains("hacked"));
    browser.wait_until("document.querySelector('.drawing .line')?.getBBox().height > 500")?;
    assert_eq!(browser.complaints(), [""; 0]);

    click(&mut browser, "#token")?;
    browser.enter("not-the-token")?;
    browser.wait_for_text("#refusal", "refused")?;
    browser.enter(TOKEN)?;
    browser.wait_for_text("#dead", MARKUP)?;
    click(&mut browser, "#reveal")?;
    browser.wait_for_text("#letters pre", &format!(r#"{MARKUP}","x":"\u{{202e}}"#))?;
    assert_eq!(count(&mut browser, "main img")?, 0);
    assert_eq!(browser.text("#extent")?, "1 dead letter, the oldest first.");
    agent.append("in/a.log", "{\"ts\":\"a later one\"}\n")?;
    browser.wait_for_text("#letters", "a later one")?;

    process.kill()?;
    browser.wait_for_text("#headline", "The agent does not answer")?;
    look(&mut browser, "unreachable")?;
    assert!(browser.text("#ledger")?.contains("1,500 delivered"));
    let _process = start(&agent)?;
    browser.wait_for_text("#headline", "2 dead letters")?;
    agent.output("dead-letters discard --all")?;
    browser.wait_for_text("#ledger", "2 discarded")?;
    browser.wait_for_text("#verdict.good", "All is well")?;
    assert!(browser.requests().iter().all(|request| request.starts_with(&url)), "{:?}", browser.requests());
    Ok(())
}

#[test]
fn many_long_names_and_a_failing_sink_fit_every_screen() -> Result<()> {
    let names: Vec<_> = (0..8).map(|n| format!("payments_gateway_{}{n}", "eucentral".repeat(n))).collect();
    let list = names.join(" ");
    let mut config = format!("a.sources = {list}\na.channels = {list}\na.sinks = {list}\n");
    for name in &names {
        let first = &names[0];
        config += &format!(
            "a.sources.{name}.type = stress\na.sources.{name}.maxEventsPerSecond = 20
            a.sources.{name}.channels = {name}\na.channels.{name}.type = memory
            a.sinks.{name}.type = null\na.sinks.{name}.channel = {name}\n"
        );
        if name == &names[7] {
            config = amend(&config, &format!("a.sources.{name}.channels = {name} {first}"));
        }
    }
    let (down, closed) = (&names[3], free_port()?);
    let failing = format!(
        "a.sinks.{down}.type = avro\na.sinks.{down}.hostname = 127.0.0.1\na.sinks.{down}.port = {closed}"
    );
    let (agent, url) = serving(&amend(&config, &failing))?;
    let _process = start(&agent)?;
    let mut browser = Browser::start()?;
    browser.open(&format!("{url}#token={TOKEN}"))?;
    browser.wait_for_text("#verdict.bad", "failing for")?;
    assert_eq!(browser.eval("location.href")?, url);
    assert!(browser.text("#errors")?.contains(&closed.to_string()));
    assert_eq!((count(&mut browser, ".node")?, count(&mut browser, "#edges path")?), (24, 17));
    assert_eq!((count(&mut browser, ".node.bad")?, count(&mut browser, "#edges .failing")?), (1, 1));
    look(&mut browser, "crowded")?;

    click(&mut browser, &format!("#nodes [data-id='source {}']", names[7]))?;
    assert_eq!(count(&mut browser, "#nodes li:not(.aside)")?, 5);
    assert_eq!((count(&mut browser, "#ledger li")?, count(&mut browser, "#guarantees .path")?), (5, 2));
    let before = browser.text("#ledger")?;
    browser.wait_until(&format!("document.querySelector('#ledger').innerText !== {}", json!(before)))?;
    assert_eq!(browser.eval("document.activeElement.ariaPressed")?, "true", "an update took the focus");

    // One of this source's channels has a second source. The channel of the next has only one.
    assert!(!browser.text(LEGEND)?.contains("delivered"));
    choose(&mut browser, &format!("source {}", names[1]))?;
    assert!(browser.text(LEGEND)?.contains("delivered"));

    browser.emulate(390, "light")?;
    click(&mut browser, "#clear")?;
    assert_eq!(count(&mut browser, "#nodes .aside")?, 0);
    let folded = page_height(&mut browser)?;
    assert!(folded < 5000.0 && is_shown(&mut browser, ".node.bad")?, "{folded} px");
    click(&mut browser, ".unfold[aria-controls=nodes]")?;
    assert!(page_height(&mut browser)? > folded + 1000.0);
    click(&mut browser, "#bar [href='#accounts']")?;
    let top_of = |id| format!("document.getElementById('{id}').getBoundingClientRect().top");
    browser.wait_until(&format!("{} < 100 && {} === 0", top_of("accounts"), top_of("bar")))?;
    browser.emulate(1280, "light")?;

    let tree = browser.call("Accessibility.getFullAXTree", json!({}))?;
    let needs_name =
        |role: &str| ["button", "combobox", "link", "heading", "image", "region", "textbox"].contains(&role);
    let nodes = tree["nodes"].as_array().into_iter().flatten();
    let named: Vec<_> = nodes.filter(|node| node["role"]["value"].as_str().is_some_and(needs_name)).collect();
    assert!(named.len() > 40);
    assert_eq!(named.iter().find(|node| node["name"]["value"] == ""), None);
    assert_eq!(browser.complaints(), [""; 0]);
    Ok(())
}

#[cfg(feature = "iceberg")]
#[test]
fn the_demo_shows_its_dashboard_and_its_query_counts_every_row() -> Result<()> {
    use std::process::Command;

    use tailrace_testkit::iceberg::PYICEBERG;
    use tailrace_testkit::{Signal, run};

    let python = PYICEBERG.folder()?.join("bin");
    let agent = Agent::new("")?;
    let mut command = agent.command(["demo", "--rate", "500", "--dir", "my demo"]);
    let mut demo = Process::spawn(&mut command, &agent.path("logs"), "demo")?;
    demo.wait_for_log("Ctrl-C")?;
    let log = demo.log();
    let url = log.split_whitespace().find(|word| word.contains("/#token=")).expect(&log);
    let mut browser = Browser::start()?;
    browser.open(url)?;
    browser.wait_for_text("#dead", "bytes")?;
    assert_eq!(browser.text("#ledger")?.matches("adds up").count(), 4);
    look(&mut browser, "demo")?;
    assert_eq!(browser.complaints(), [""; 0]);

    // The open tab goes on with the next run, still unlocked.
    demo.kill()?;
    browser.wait_for_text("#headline", "The agent does not answer")?;
    let mut demo = Process::spawn(&mut command, &agent.path("logs"), "demo-again")?;
    demo.wait_for_log(url)?;
    browser.wait_until("!document.body.classList.contains('stale')")?;
    browser.wait_for_text("#dead", "bytes")?;
    assert!(!is_shown(&mut browser, "#unlock")?);

    demo.signal(Signal::INT)?;
    let log = demo.finish()?;
    let query = log.lines().rfind(|line| line.starts_with("python3")).expect(&log);
    let answer = String::from_utf8(run(Command::new("/bin/sh").args(["-c", query]).env("PATH", python))?)?;
    let counts = answer.lines().last().expect(&answer).split(|c: char| !c.is_ascii_digit());
    let rows: u64 = counts.filter_map(|count| count.parse::<u64>().ok()).sum();
    assert!(rows > 0 && log.replace(',', "").contains(&format!("holds {rows} rows")), "{answer}\n{log}");
    Ok(())
}
