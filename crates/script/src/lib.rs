//! The script interceptor, which runs a VRL program on each event.
//!
//! The program sees `.body` and `.headers`. It cannot loop for ever or reach the network, and its types
//! are checked when the configuration is read.

#[cfg(test)]
mod tests;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;

use tailrace_core::plan::{Component, InterceptorPlan, Registry};
use tailrace_core::settings::{Settings, Severity};
use tailrace_core::source::Interceptor;
use tailrace_core::{Batch, Edit, Error, Event, Trouble, printable};
use vrl::compiler::runtime::{Runtime, Terminate};
use vrl::compiler::state::ExternalEnv;
use vrl::compiler::{CompileConfig, ExpressionError, Program, TargetValue, TimeZone};
use vrl::diagnostic::{DiagnosticList, Label};
use vrl::value::kind::Collection;
use vrl::value::{Kind, ObjectMap, Value};

/// Adds the `script` interceptor.
pub fn register(registry: &mut Registry) {
    registry.interceptors.push(COMPONENT);
}

const COMPONENT: Component<InterceptorPlan> = Component {
    name: "script",
    classes: &[],
    summary: "Runs a VRL program that may change `.body` and `.headers`, or drop the event with `abort`.",
    configure,
};

struct Script {
    text: String,
    program: Program,
    zone: TimeZone,
    drop_on_error: bool,
}

fn configure(settings: &mut Settings) -> InterceptorPlan {
    let inline: Option<String> = settings.key("source", "The program itself.").optional();
    let file: Option<PathBuf> = settings.key("file", "A UTF-8 file that holds the program.").optional();
    let help = "What becomes of an event on which the program fails: passed on unchanged, or dropped.";
    let drop_on_error = settings.key("onError", help).choice([("pass", false), ("drop", true)]);
    let key = if inline.is_some() { "source" } else { "file" };
    // `check` may run on another host than the agent, so a missing file fails only the start.
    let is_elsewhere = inline.is_none() && file.as_ref().is_some_and(|path| !path.exists());
    let text = match (inline, file) {
        (Some(text), None) => Ok(text),
        (None, Some(path)) => std::fs::read_to_string(&path)
            .map(|text| text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
            .map_err(|cause| format!("cannot read {}: {cause}", path.display())),
        _ => Err("set either source or file".to_owned()),
    };
    let severity = if is_elsewhere { Severity::Warning } else { Severity::Error };
    let script = text.inspect_err(|why| _ = settings.report(severity, key, why)).and_then(|text| {
        let program = compile(settings, key, &text).ok_or("the script has errors")?;
        Ok(Arc::new(Script { text, program, zone: zone(settings), drop_on_error }))
    });
    InterceptorPlan::new(move |context| {
        let script = script.clone().map_err(Error::fatal)?;
        let fate = if drop_on_error { "dropped" } else { "passed on unchanged" };
        let failed = context.trouble("script_failed", &format!("the script failed; the event is {fate}"));
        Ok(Running { script, runtime: Runtime::default(), failed })
    })
}

fn compile(settings: &mut Settings, key: &str, text: &str) -> Option<Program> {
    let headers = Kind::object(Collection::from_unknown(Kind::bytes()));
    let event = Collection::empty().with_known("body", Kind::bytes()).with_known("headers", headers);
    let types = ExternalEnv::new_with_kind(Kind::object(event), Kind::any_object());
    match vrl::compiler::compile_with_external(text, &vrl::stdlib::all(), &types, CompileConfig::default()) {
        Ok(compiled) => {
            report(settings, key, text, &compiled.warnings);
            let written = compiled.program.info().target_assignments.iter().map(ToString::to_string);
            for path in written.filter(|path| path.starts_with('.')) {
                if !["", "body", "headers"].contains(&path[1..].split(['.', '[']).next().unwrap_or_default())
                {
                    let problem = settings
                        .warn(key, format!("the script sets {}, which is not kept", printable(&path)));
                    problem.help("only .body and .headers are; use a variable for anything else");
                }
            }
            Some(compiled.program)
        }
        Err(diagnostics) => {
            report(settings, key, text, &diagnostics);
            None
        }
    }
}

fn report(settings: &mut Settings, key: &str, text: &str, diagnostics: &DiagnosticList) {
    // The compiler's messages quote the program, which may hold a secret from a config filter.
    let sensitive = settings.entries.get(key).is_some_and(|entry| entry.sensitive);
    for diagnostic in diagnostics.iter() {
        let severity = if diagnostic.is_problem() { Severity::Error } else { Severity::Warning };
        let what = if sensitive {
            format!("VRL error {}", diagnostic.code)
        } else {
            printable(diagnostic.message())
        };
        let problem = settings.report(severity, key, format!("{what}{}", place(text, diagnostic.labels())));
        let advice: Vec<_> = diagnostic.labels().iter().map(|label| printable(&label.message)).collect();
        if !sensitive && !advice.is_empty() {
            problem.help(advice.join("; "));
        }
    }
}

fn place(text: &str, labels: &[Label]) -> String {
    let Some(before) = labels.first().and_then(|label| text.get(..label.span.start())) else {
        return String::new();
    };
    let column = before.chars().rev().take_while(|c| *c != '\n').count() + 1;
    format!(" at line {}, column {column} of the script", before.split('\n').count())
}

/// The default zone, as far as VRL can name it.
fn zone(settings: &Settings) -> TimeZone {
    let zone = tailrace_java::default_zone(&settings.environment);
    let whole_hours =
        zone.to_fixed_offset().ok().map(|offset| offset.seconds()).filter(|seconds| seconds % 3600 == 0);
    let fixed = || TimeZone::parse(&format!("Etc/GMT{:+}", -whole_hours? / 3600));
    zone.iana_name().and_then(TimeZone::parse).or_else(fixed).unwrap_or_default()
}

struct Running {
    script: Arc<Script>,
    runtime: Runtime,
    failed: Trouble,
}

impl Interceptor for Running {
    fn intercept(&mut self, batch: Batch) -> Batch {
        let batch = batch.rewrite(|event, edit| {
            if let Err(detail) = self.run(event, edit) {
                self.failed.note_why(event, detail);
                if self.script.drop_on_error {
                    edit.discard();
                }
            }
        });
        self.failed.flush();
        batch
    }
}

impl Running {
    /// The error says where the program failed and not why, since VRL's reasons quote the event.
    fn run(&mut self, event: Event<'_>, edit: &mut Edit) -> Result<(), String> {
        let headers: ObjectMap =
            event.headers().map(|(name, value)| (name.into(), Value::from(&*value))).collect();
        let fields =
            [("body".into(), Value::Bytes(event.body().to_vec().into())), ("headers".into(), headers.into())];
        let (value, metadata) = (ObjectMap::from_iter(fields).into(), ObjectMap::new().into());
        let mut target = TargetValue { value, metadata, secrets: Default::default() };
        let Script { text, program, zone, .. } = &*self.script;
        self.runtime.clear();
        // A panic in one of VRL's functions would otherwise come back with the same event at every start.
        match catch_unwind(AssertUnwindSafe(|| self.runtime.resolve(&mut target, program, zone))) {
            Ok(Ok(_)) => {
                apply(&target.value, event, edit).ok_or(", left without .body or .headers".to_owned())
            }
            Ok(Err(Terminate::Abort(_))) => {
                edit.discard();
                Ok(())
            }
            Ok(Err(Terminate::Error(ExpressionError::Error { labels, .. }))) => Err(place(text, &labels)),
            _ => Err(String::new()),
        }
    }
}

/// Records how the program's result differs from the event, unless it has lost the shape of one.
fn apply(result: &Value, event: Event<'_>, edit: &mut Edit) -> Option<()> {
    let result = result.as_object()?;
    let headers = result.get("headers")?.as_object()?;
    let body = result.get("body").filter(|body| !body.is_null())?.coerce_to_bytes();
    if body != event.body() {
        edit.set_body(&body);
    }
    for (name, _) in event.headers().filter(|&(name, _)| headers.get(name).is_none_or(Value::is_null)) {
        edit.remove_header(name);
    }
    for (name, value) in headers.iter().filter(|(_, value)| !value.is_null()) {
        let value = value.to_string_lossy();
        if event.header(name).as_ref() != Some(&value) {
            edit.set_header(name, &value);
        }
    }
    Some(())
}
