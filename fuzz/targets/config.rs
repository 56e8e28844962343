//! Properties files, substitution, the planner, and the keys of the connectors that are quick to build.
#![no_main]

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use tailrace_config::{Document, Purpose, Request};
use tailrace_core::plan::{Component, Registry};
use tailrace_core::settings::{Environment, Settings, Severity};
use tailrace_fuzz::{Input, file};

const FLOW: &str =
    "a.sources = r\na.channels = c\na.sinks = k\na.sources.r.channels = c\na.sinks.k.channel = c\n";

static REGISTRY: LazyLock<Registry> = LazyLock::new(|| {
    let mut registry = Registry::default();
    for register in [
        tailrace_avro_thrift::register,
        tailrace_builtin_interceptors::register,
        tailrace_channel::register,
        tailrace_debug::register,
        tailrace_file_sources::register,
        tailrace_http::register,
        tailrace_rocketmq::register,
        tailrace_syslog_netcat_beats::register,
    ] {
        register(&mut registry);
    }
    registry
});

tailrace_fuzz::checks! {
    properties: ["# c\r\na\\ b : c\\\n  d\\u00e9\\t\n! e\nf=\\\\\ng"],
    planner: [
        "a.channels.c.type = memory\na.channels.c.capacity = ${size}\nsize = ${env:N:-100}\n\
         a.sources.r.type = exec\na.sources.r.command = tail -n +1 --follow=name 'a.log'\n\
         a.sources.r.shell = sh -c\na.sinks.k.type = null\n",
        "a.channels.c.type = file\na.channels.c.dataDirs = d1,d2\na.sources.r.type = TAILDIR\n\
         a.sources.r.filegroups = g\na.sources.r.filegroups.g = logs/**/a*/.*log\n\
         a.sources.r.interceptors = i\na.sources.r.interceptors.i.type = regex_filter\n\
         a.sources.r.interceptors.i.regex = ^\\\\d\na.sinks.k.type = logger\n",
        "a.channels.c.type = memory\na.sources.r.type = avro\na.sources.r.bind = localhost\na.sources.r.port = 1\n\
         a.sources.r.ipFilter = true\na.sources.r.ipFilterRules = allow:ip:10.*\n\
         a.sources.r.selector.type = multiplexing\na.sources.r.selector.mapping.x = c\n\
         a.sinkgroups = g\na.sinkgroups.g.sinks = k\na.sinkgroups.g.processor.type = failover\n\
         a.configfilters = f\na.configfilters.f.type = env\na.sinks.k.type = http\n\
         a.sinks.k.endpoint = http://localhost/${date:yyyy}\na.sinks.k.bearerToken = ${f['TOKEN']}\n",
    ]
    .map(|keys| format!("{FLOW}{keys}")),
    component_keys: ["\x001\n\x01true\n\x02a b\n\x035s\n\x04(a)/%{b}\n\x05http://localhost:1/"],
}

/// Values that are written with every character escaped read back.
fn properties(input: Input) {
    let read = |bytes: &[u8]| Document::read(&[file("agent.conf", bytes)]).values();
    let Some(values) = input.accepted(read(input.bytes)) else { return };
    let escaped = |text: &str| text.encode_utf16().map(|unit| format!("\\u{unit:04x}")).collect::<String>();
    let lines = values.iter().map(|(key, value)| format!("{}={}\n", escaped(key), escaped(value)));
    assert_eq!(read(lines.collect::<String>().as_bytes()), Ok(values));
}

/// There is a plan or an error, and each problem can be shown without a control character.
fn planner(input: Input) {
    let path = file("agent.conf", input.bytes);
    let home = path.with_file_name("").display().to_string();
    let variables = BTreeMap::from([("TOKEN".to_owned(), "a-secret".to_owned()), ("HOME".to_owned(), home)]);
    let environment = Arc::new(Environment { variables, ..Environment::default() });
    // For `check` no command runs, and no component is opened.
    let request = Request {
        files: vec![path],
        class_maps: Vec::new(),
        agent: None,
        environment,
        purpose: Purpose::Check,
    };
    let loaded = tailrace_config::load(&request, &REGISTRY);
    assert_ne!(loaded.plan().is_some(), loaded.count(Severity::Error) > 0);
    input.accepted(loaded.plan());
    for problem in loaded.problems.iter().take(10) {
        assert!(!loaded.show(problem, false).contains(|c: char| c.is_control() && c != '\n'));
        assert!(!loaded.one_line(problem).contains(char::is_control));
    }
    loaded.json();
}

/// A line's first byte chooses one of the keys that a component declares, and the rest is its value.
fn component_keys(input: Input) {
    match input.pick(&[0, 1, 2, 3]) {
        0 => configure(&input, &REGISTRY.sources),
        1 => configure(&input, &REGISTRY.channels),
        2 => configure(&input, &REGISTRY.sinks),
        _ => configure(&input, &REGISTRY.interceptors),
    }
}

fn configure<Plan>(input: &Input, components: &[Component<Plan>]) {
    let configure = input.pick(&Vec::from_iter(components)).configure;
    let mut empty = Settings::default();
    configure(&mut empty);
    let mut pairs = Vec::new();
    for line in input.bytes.split(|byte| *byte == b'\n').take(12) {
        if let Some((key, value)) = line.split_first()
            && let Some(declared) = empty.declarations.iter().cycle().nth(usize::from(*key))
        {
            // A family's keys, such as `headers.<name>`, get the name `a`.
            let name =
                declared.name.split_once('<').map_or(declared.name.clone(), |(start, _)| format!("{start}a"));
            pairs.push((name, String::from_utf8_lossy(value).trim_matches(|c| c <= ' ').to_owned()));
        }
    }
    // An empty value counts as not set, and never reaches a component.
    pairs.retain(|(_, value)| !value.is_empty());
    configure(&mut Settings::of(pairs));
}
