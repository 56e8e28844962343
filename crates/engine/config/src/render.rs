//! Showing problems and flows. Everything shown passes through the masks first.

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};
use serde_json::{Value, json};
use tailrace_core::printable;
use tailrace_core::settings::{Place, Problem, Severity};

use crate::Loaded;

impl Loaded {
    /// A problem with its lines, as a compiler would show it.
    pub fn show(&self, problem: &Problem, colour: bool) -> String {
        let level = match problem.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
            Severity::Notice => Level::NOTE.with_name("notice"),
        };
        let mut group = Group::with_title(level.primary_title(self.safe(&problem.message)));
        let related = problem.related.iter().map(|(place, role)| (place, Some(self.safe(role))));
        for (place, role) in [(&problem.place, None)].into_iter().chain(related) {
            let Some(line) = self.line(place) else {
                group = group.element(Origin::path(printable(&*place.file)));
                continue;
            };
            let offset = |column: u32| {
                printable(line.chars().take(column.saturating_sub(1) as usize).collect::<String>()).len()
            };
            let kind = if role.is_some() { AnnotationKind::Context } else { AnnotationKind::Primary };
            let annotation = kind.span(offset(place.column)..offset(place.column + place.width)).label(role);
            let snippet = Snippet::source(printable(&line)).line_start(place.line as usize);
            group = group.element(snippet.path(printable(&*place.file)).annotation(annotation));
        }
        if let Some(help) = &problem.help {
            let lines: Vec<_> = help.lines().map(|line| self.safe(line)).collect();
            group = group.element(Level::HELP.message(lines.join("\n")));
        }
        if colour { Renderer::styled() } else { Renderer::plain() }.render(&[group])
    }

    /// A problem on one line, for a log.
    pub fn one_line(&self, problem: &Problem) -> String {
        let help = problem.help.as_ref().map(|help| format!(" ({})", help.replace('\n', " ")));
        self.safe(&format!("{}: {}{}", problem.place, problem.message, help.unwrap_or_default()))
    }

    /// Every problem and flow, for a program to read.
    pub fn json(&self) -> Value {
        let placed = |place: &Place, message: &str| {
            json!({
                "file": &*place.file,
                "line": (place.line > 0).then_some(place.line),
                "column": (place.line > 0).then_some(place.column),
                "text": self.line(place),
                "message": self.safe(message),
            })
        };
        let problems = self.problems.iter().map(|problem| {
            let mut value = placed(&problem.place, &problem.message);
            value["severity"] = format!("{:?}", problem.severity).to_lowercase().into();
            value["help"] = problem.help.as_ref().map(|help| self.secrets.mask(help)).into();
            value["related"] = problem.related.iter().map(|(place, role)| placed(place, role)).collect();
            value
        });
        let flows = self.flows().map(|(agent, flow)| {
            let mut value = json!(flow);
            value["agent"] = agent.as_str().into();
            value
        });
        json!({
            "ok": self.count(Severity::Error) == 0,
            "agents": self.agents.iter().map(|agent| &*agent.name).collect::<Value>(),
            "problems": problems.collect::<Value>(),
            "flows": flows.collect::<Value>(),
        })
    }

    fn safe(&self, text: &str) -> String {
        printable(self.secrets.mask(text))
    }

    fn line(&self, place: &Place) -> Option<String> {
        let (line, before) = self.lines.get(&place.file)?.get(..place.line as usize)?.split_last()?;
        let continued = before.iter().rev().take_while(|line| line.is_continued()).count() as u32;
        let text = self.secrets.mask_line(&place.file, place.line - continued..=place.line, &line.text);
        Some(text.replace('\t', " "))
    }
}
