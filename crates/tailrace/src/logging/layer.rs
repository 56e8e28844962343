//! From what `tracing` reports to [`Line`]s.

use std::fmt::{self, Debug, Write};

use tailrace_core::ErrorKind;
use tailrace_monitor::snapshot::Logged;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::field::{RecordFields, VisitOutput};
use tracing_subscriber::fmt::format::{DefaultVisitor, FormatFields, Writer};
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;

use super::line::Line;
use super::repeats;

/// The field in which a warning or error gives its [`ErrorKind`].
const KIND: &str = "kind";

/// Keeps warnings and errors for monitoring, holds back those that repeat, and writes JSON.
pub struct Lines {
    pub is_json: bool,
}

/// What a span stands for.
struct Component(String);

impl<S: for<'a> LookupSpan<'a> + Subscriber> Layer<S> for Lines {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let (kind, mut fields) = (attributes.metadata().name(), Fields::default());
        if ["source", "channel", "sink"].contains(&kind)
            && let Some(span) = context.span(id)
        {
            attributes.record(&mut fields);
            span.extensions_mut().insert(Component(format!("{kind} {}", fields.name)));
        }
    }

    fn event_enabled(&self, event: &Event<'_>, context: Context<'_, S>) -> bool {
        if repeats::was_said(|| line(event, &context)) {
            return false;
        }
        if *event.metadata().level() > Level::WARN || event.metadata().target() == repeats::TARGET {
            return true;
        }
        let line = line(event, &context);
        tailrace_monitor::note_logged(Logged {
            unix_millis: jiff::Timestamp::now().as_millisecond(),
            level: line.level_name(),
            component: line.component.clone(),
            kind: line.kind,
            fault: line.kind.fault(),
            message: line.message.clone(),
            count: 1,
            recovered_unix_millis: None,
        });
        repeats::admit(line)
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        if self.is_json {
            line(event, &context).write_json();
        }
    }
}

fn line<S: for<'a> LookupSpan<'a> + Subscriber>(event: &Event<'_>, context: &Context<'_, S>) -> Line {
    let mut spans = context.event_scope(event).into_iter().flatten();
    let component = spans.find_map(|span| Some(span.extensions().get::<Component>()?.0.clone()));
    let mut fields = Fields::default();
    event.record(&mut fields);
    let line = Line::of_agent(*event.metadata().level(), &fields.text);
    Line { component: component.unwrap_or_default(), kind: fields.kind, ..line }
}

/// Leaves the [`KIND`] out of a text line, whose message says more.
pub struct WithoutKind;

impl<'w> FormatFields<'w> for WithoutKind {
    fn format_fields<R: RecordFields>(&self, writer: Writer<'w>, fields: R) -> fmt::Result {
        let mut visitor = DefaultVisitor::new(writer, true);
        fields.record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() != KIND {
                visitor.record_debug(field, value);
            }
        });
        visitor.finish()
    }
}

#[derive(Default)]
struct Fields {
    kind: ErrorKind,
    text: String,
    name: String,
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        if field.name() == "name" {
            value.clone_into(&mut self.name);
        }
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_error(&mut self, field: &Field, value: &(dyn std::error::Error + 'static)) {
        match value.downcast_ref() {
            Some(kind) if field.name() == KIND => self.kind = *kind,
            _ => self.record_debug(field, &format_args!("{value}")),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        _ = match field.name() {
            "message" => write!(self.text, "{value:?}"),
            name => write!(self.text, " {name}={value:?}"),
        };
    }
}
