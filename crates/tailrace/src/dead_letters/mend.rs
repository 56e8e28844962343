//! Running a script on dead letters before they are replayed.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use tailrace_core::interceptor::{Interceptor, InterceptorContext};
use tailrace_core::settings::{Environment, Settings, Severity};
use tailrace_core::{Batch, RealHost, Tally, printable};
use tailrace_runtime::dead_letters::DeadLetters;

use crate::registry::registry;

/// The `script` interceptor, with a program from the command line.
pub struct Mender(Box<dyn Interceptor>);

/// What the script has made of one letter.
pub enum Mended {
    Kept(DeadLetters),
    /// It ended with `abort`.
    Dropped,
    /// `detail` may quote the event.
    Failed {
        reason: String,
        detail: Option<String>,
    },
}

impl Mender {
    pub fn compile(file: &Path, environment: &Arc<Environment>) -> Result<Self> {
        let registry = registry();
        let script = registry.interceptors.iter().find(|component| component.name == "script");
        let script =
            script.context("this build has no script interceptor; build it with the feature `script`")?;
        let mut settings = Settings::of([("file", file.to_string_lossy())]);
        settings.environment = environment.clone();
        let plan = (script.configure)(&mut settings);

        let mut errors = Vec::new();
        for problem in &settings.problems {
            let help = problem.help.as_ref().map(|help| format!("; {help}")).unwrap_or_default();
            let text = printable(format!("{}: {}{help}", file.display(), problem.message));
            if problem.severity == Severity::Error {
                errors.push(text);
            } else if file.exists() {
                tracing::warn!("{text}");
            }
        }
        ensure!(errors.is_empty(), "{}", errors.join("\n"));
        let host = Arc::new(RealHost::default());
        Ok(Self((plan.open)(InterceptorContext { name: "mend".to_owned(), host, tally: Tally::default() })?))
    }

    /// `letter` is a single one, since the result does not say which event came of which.
    pub fn mend(&mut self, letter: &DeadLetters) -> Mended {
        let mut failed = None;
        let kept = self.0.intercept(letter.bare(), &mut |_, failure| {
            let (reason, detail) = (failure.reason.to_owned(), failure.detail.map(str::to_owned));
            failed = Some(Mended::Failed { reason, detail });
        });
        match failed {
            Some(failed) => failed,
            None if kept.is_empty() => Mended::Dropped,
            None if kept.size() > Batch::MAX_BYTES => {
                let reason = format!("the script made it larger than {} bytes", Batch::MAX_BYTES);
                Mended::Failed { reason, detail: None }
            }
            None => Mended::Kept(letter.mended(kept)),
        }
    }
}
