//! The script interceptor, which runs a VRL program on each event.
//!
//! The program sees `.body` and `.headers`. It cannot loop for ever or reach the network, and its types
//! are checked when the configuration is read. VRL bounds neither recursion nor memory, so the program that runs
//! has guards put into it (`rewrite.rs`), which hold each event to the limits in `limits.rs`.

mod guard;
mod limits;
mod measure;
mod rewrite;
#[cfg(test)]
mod tests;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;

use limits::Excess;
use tailrace_core::interceptor::{Failure, Interceptor, Reject};
use tailrace_core::plan::{Component, InterceptorPlan, Registry};
use tailrace_core::settings::{Settings, Severity};
use tailrace_core::{Batch, Edit, ErrorKind, Event, Trouble, printable};
use vrl::compiler::runtime::{Runtime, Terminate};
use vrl::compiler::state::ExternalEnv;
use vrl::compiler::{CompileConfig, ExpressionError, Program, TargetValue, TimeZone};
use vrl::diagnostic::{DiagnosticList, Label, Span};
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
    on_error: OnError,
    /// Whether the program holds a secret from a config filter, which VRL's messages could quote.
    is_sensitive: bool,
}

/// What becomes of an event on which the program fails.
#[derive(Clone, Copy)]
enum OnError {
    DeadLetter,
    Drop,
    Pass,
}

/// The most of VRL's own message that is kept with a dead letter. It may quote a whole event.
const DETAIL_BYTES_MAX: usize = 500;

fn configure(settings: &mut Settings) -> InterceptorPlan {
    let inline: Option<String> = settings.key("source", "The program itself.").optional();
    let file: Option<PathBuf> = settings.key("file", "A UTF-8 file that holds the program.").optional();
    let help = "What becomes of an event on which the program fails. `pass` sends it on without the program's changes.";
    let choices = [("deadLetter", OnError::DeadLetter), ("drop", OnError::Drop), ("pass", OnError::Pass)];
    let on_error = settings.key("onError", help).choice(choices);
    let key = if inline.is_some() { "source" } else { "file" };
    // `check` may run on another host than the agent, so a missing file fails only the start.
    let is_elsewhere = inline.is_none() && file.as_ref().is_some_and(|path| !path.exists());
    let text = match (inline, file) {
        (Some(text), None) => Ok(text),
        (None, Some(path)) => tailrace_java::read_text(&path)
            .map(|text| text.replace("\r\n", "\n"))
            .map_err(|cause| format!("cannot read {}: {cause}", path.display())),
        _ => Err("set either source or file".to_owned()),
    };
    let severity = if is_elsewhere { Severity::Warning } else { Severity::Error };
    if let Err(why) = &text {
        settings.report(severity, key, why);
    }
    let script = text.and_then(|text| {
        let program = compile(settings, key, &text).ok_or("the script has errors")?;
        let is_sensitive = is_sensitive(settings, key);
        Ok(Arc::new(Script { text, program, zone: zone(settings), on_error, is_sensitive }))
    });
    let plan = InterceptorPlan::new(move |context| {
        let script = script.clone().map_err(|why| ErrorKind::Configuration.fatal(why))?;
        let fate = match on_error {
            OnError::DeadLetter => "a dead letter",
            OnError::Drop => "dropped",
            OnError::Pass => "passed on unchanged",
        };
        let failed = context.trouble("script_failed", &format!("the script failed; the event is {fate}"));
        Ok(Running { script, runtime: Runtime::default(), failed, last_fault: None })
    });
    InterceptorPlan { sets_unnamed_headers: true, ..plan }
}

fn compile(settings: &mut Settings, key: &str, text: &str) -> Option<Program> {
    let headers = Kind::object(Collection::from_unknown(Kind::bytes()));
    let event = Collection::empty().with_known("body", Kind::bytes()).with_known("headers", headers);
    let types = ExternalEnv::new_with_kind(Kind::object(event), Kind::any_object());
    // The program as it was written gives the messages, since they would otherwise mention the guards.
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
            let guarded = rewrite::compile_guarded(text, &types);
            if guarded.is_none() {
                settings.error(key, "the script cannot be given its limits; this is a bug in Tailrace");
            }
            guarded
        }
        Err(diagnostics) => {
            report(settings, key, text, &diagnostics);
            None
        }
    }
}

fn report(settings: &mut Settings, key: &str, text: &str, diagnostics: &DiagnosticList) {
    // The compiler's messages quote the program, which may hold a secret from a config filter.
    let sensitive = is_sensitive(settings, key);
    for diagnostic in diagnostics.iter() {
        let severity = if diagnostic.is_problem() { Severity::Error } else { Severity::Warning };
        let what = if sensitive {
            format!("VRL error {}", diagnostic.code)
        } else {
            printable(diagnostic.message())
        };
        let place = place(text, first_span(diagnostic.labels()));
        let problem = settings.report(severity, key, format!("{what}{place}"));
        let advice: Vec<_> = diagnostic.labels().iter().map(|label| printable(&label.message)).collect();
        if !sensitive && !advice.is_empty() {
            problem.help(advice.join("; "));
        }
    }
}

fn is_sensitive(settings: &Settings, key: &str) -> bool {
    settings.entries.get(key).is_some_and(|entry| entry.sensitive)
}

/// The function whose call a failure points to, if it points to one.
fn function(text: &str, span: Option<Span>) -> Option<&str> {
    let call = text.get(span?.start()..)?;
    let (name, rest) = call.split_at(call.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?);
    (!name.is_empty() && rest.starts_with(['!', '('])).then_some(name)
}

fn first_span(labels: &[Label]) -> Option<Span> {
    labels.first().map(|label| label.span)
}

fn place(text: &str, span: Option<Span>) -> String {
    let Some(before) = span.and_then(|span| text.get(..span.start())) else {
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
    /// The last that made no dead letter.
    last_fault: Option<Fault>,
}

/// Why the program failed on an event.
struct Fault {
    kind: ErrorKind,
    /// Says where and how. VRL's own words quote the event, so they are kept apart in `detail`.
    reason: String,
    detail: Option<String>,
}

impl From<&str> for Fault {
    fn from(reason: &str) -> Self {
        Self { kind: ErrorKind::BadInput, reason: reason.to_owned(), detail: None }
    }
}

impl Fault {
    fn too_large(reason: String) -> Self {
        Self { kind: ErrorKind::TooLarge, reason, detail: None }
    }
}

impl Script {
    fn fault(&self, mut message: String, labels: &[Label]) -> Fault {
        message.truncate(message.floor_char_boundary(DETAIL_BYTES_MAX));
        Fault {
            kind: ErrorKind::BadInput,
            reason: self.failed_at(first_span(labels)),
            detail: (!self.is_sensitive).then_some(message),
        }
    }

    fn failed_at(&self, span: Option<Span>) -> String {
        let failed = function(&self.text, span).unwrap_or("an expression");
        format!("{failed} failed{}", place(&self.text, span))
    }
}

impl Interceptor for Running {
    fn intercept(&mut self, batch: Batch, reject: Reject<'_>) -> Batch {
        let batch = batch.grow(|event, edit| {
            let Err(Fault { kind, reason, detail }) = self.run(event, edit) else { return };
            self.failed.note_why(event, format_args!(": {reason}"));
            match self.script.on_error {
                OnError::DeadLetter => {
                    let detail = detail.as_deref();
                    reject(event, Failure { kind, reason: &reason, detail });
                    return edit.discard();
                }
                OnError::Drop => edit.discard(),
                OnError::Pass => {}
            }
            self.last_fault = Some(Fault { kind, reason, detail });
        });
        self.failed.flush();
        batch
    }

    fn take_failure(&mut self) -> Option<String> {
        let Fault { reason, detail, .. } = self.last_fault.take()?;
        Some(detail.map(|detail| format!("{reason} ({detail})")).unwrap_or(reason))
    }
}

impl Running {
    /// After an error, `edit` is as it was.
    fn run(&mut self, event: Event<'_>, edit: &mut Edit) -> Result<(), Fault> {
        let headers: ObjectMap =
            event.headers().map(|(name, value)| (name.into(), Value::from(&*value))).collect();
        let fields =
            [("body".into(), Value::Bytes(event.body().to_vec().into())), ("headers".into(), headers.into())];
        let (value, metadata) = (ObjectMap::from_iter(fields).into(), ObjectMap::new().into());
        let mut target = TargetValue { value, metadata, secrets: Default::default() };
        let Script { program, zone, .. } = &*self.script;
        self.runtime.clear();
        // Caught here, so that `onError` decides what becomes of an event on which one of VRL's functions panics.
        let outcome = catch_unwind(AssertUnwindSafe(|| self.runtime.resolve(&mut target, program, zone)));
        // Whatever the outcome: a script that has caught the failure may have skipped a mask.
        if let Some((span, excess)) = guard::finish() {
            return Err(Fault::too_large(format!("{}: {excess}", self.script.failed_at(Some(span)))));
        }
        match outcome {
            Ok(Ok(_)) => apply(&target.value, event, edit)?,
            Ok(Err(Terminate::Abort(_))) => edit.discard(),
            Ok(Err(Terminate::Error(ExpressionError::Error { message, labels, .. }))) => {
                return Err(self.script.fault(message, &labels));
            }
            _ => return Err("the script was stopped by a fault within VRL".into()),
        }
        Ok(())
    }
}

/// Records how the program's result differs from the event, unless it has lost the shape of one.
fn apply(result: &Value, event: Event<'_>, edit: &mut Edit) -> Result<(), Fault> {
    let refuse = |excess: Excess| Fault::too_large(format!("the script's result is refused: {excess}"));
    // Parts may share their bytes, so a small value in memory can be a huge one once it is written out.
    let size = limits::size_of_value(result).map_err(refuse)?;
    if size.text > event.alone().growth_limit() {
        return Err(Fault::too_large(Failure::OVERGROWN.reason.to_owned()));
    }
    let result = result.as_object().ok_or("the script made . something other than an object")?;
    let body = result.get("body").filter(|body| !body.is_null()).ok_or("the script left no .body")?;
    let headers = result.get("headers").and_then(Value::as_object);
    let headers = headers.ok_or("the script left no object in .headers")?;
    if headers.len() > limits::HEADERS_MAX {
        return Err(refuse(Excess::Headers));
    }
    let body = body.coerce_to_bytes();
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
    Ok(())
}
