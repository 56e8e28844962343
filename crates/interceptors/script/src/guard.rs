//! The function that is put round parts of a program to hold them to their limits.
//!
//! `guard(value, site, slot)` gives its value back unchanged, with the same type. A *site* is one place in the
//! program that needs a check. It has a *slot* for each value that the check looks at, and the check runs when the
//! last of them is known, which is just before the guarded function does its work. Nothing is evaluated twice.

use std::cell::RefCell;
use std::sync::{Arc, OnceLock};

use vrl::compiler::function::{ArgumentList, Compiled, Example, FunctionCompileContext};
use vrl::compiler::value::kind;
use vrl::compiler::{
    Context, Expression, ExpressionError, Function, Parameter, Resolved, TypeDef, TypeInfo, TypeState,
};
use vrl::diagnostic::Span;
use vrl::parser::ast::Ident;
use vrl::path::{OwnedTargetPath, OwnedValuePath};
use vrl::value::Value;

use crate::limits::{self, Check, Excess};

/// No program can write this name.
pub const NAME: &str = "(guard)";

/// A place in the program that needs a check.
#[derive(Debug)]
pub struct Site {
    span: Span,
    duty: Duty,
    /// Each guarded slot's value if it is a constant, which a function may use without asking its guard.
    slots: [OnceLock<Option<Value>>; 3],
}

#[derive(Debug)]
pub enum Duty {
    /// Checks the slots together.
    Arguments(Check),
    /// Starts each round of a closure, and checks what earlier rounds may have made larger or deeper.
    Assigned(Vec<Assigned>),
    /// Adds up the values that a closure gives, all of which its function keeps.
    Results,
}

/// What an assignment changes.
#[derive(Debug, Clone)]
pub enum Assigned {
    Variable(Ident, OwnedValuePath),
    Event(OwnedTargetPath),
}

/// What the guards know of the event that this thread is working on. VRL's context has no room for it.
#[derive(Default)]
struct Run {
    /// By site and slot, the values whose site waits for others.
    waiting: Vec<(usize, usize, Value)>,
    /// By site, the bytes that a closure has given.
    results: Vec<(usize, usize)>,
    excess: Option<(Span, Excess)>,
}

thread_local! {
    static RUN: RefCell<Run> = RefCell::default();
}

/// Ends the run of a program, and returns where it passed a limit, if it did.
pub fn finish() -> Option<(Span, Excess)> {
    RUN.with_borrow_mut(|run| {
        run.waiting.clear();
        run.results.clear();
        run.excess.take()
    })
}

impl Site {
    pub fn new(span: Span, duty: Duty) -> Self {
        Self { span, duty, slots: Default::default() }
    }
}

/// The function, with the sites that its calls refer to by number.
#[derive(Debug)]
pub struct GuardFunction(pub Arc<[Site]>);

impl Function for GuardFunction {
    fn identifier(&self) -> &'static str {
        NAME
    }

    fn description(&self) -> &'static str {
        "Checks a limit."
    }

    fn category(&self) -> &'static str {
        "System"
    }

    fn return_kind(&self) -> u16 {
        kind::ANY
    }

    fn examples(&self) -> &'static [Example] {
        &[]
    }

    // Or a call whose value is unused might be left out.
    fn pure(&self) -> bool {
        false
    }

    fn parameters(&self) -> &'static [Parameter] {
        const PARAMETERS: &[Parameter] = &[
            Parameter::required("value", kind::ANY, "What to check."),
            Parameter::required("site", kind::INTEGER, "The site's number."),
            Parameter::required("slot", kind::INTEGER, "The slot's number."),
        ];
        PARAMETERS
    }

    fn compile(
        &self,
        state: &TypeState,
        _: &mut FunctionCompileContext,
        arguments: ArgumentList,
    ) -> Compiled {
        let [site, slot] = ["site", "slot"].map(|name| {
            let number = arguments.required(name).resolve_constant(state);
            number.and_then(|number| number.as_integer()).unwrap_or(0) as usize
        });
        let value = arguments.required("value");
        self.0[site].slots[slot].get_or_init(|| value.resolve_constant(state));
        // Later the compiler asks with the state after the value's own effects, when `del(.body)` finds nothing.
        let type_def = value.type_def(state);
        Ok(Box::new(Guard { value, type_def, sites: self.0.clone(), site, slot }))
    }
}

#[derive(Debug, Clone)]
struct Guard {
    value: Box<dyn Expression>,
    type_def: TypeDef,
    sites: Arc<[Site]>,
    site: usize,
    slot: usize,
}

impl Expression for Guard {
    fn resolve(&self, context: &mut Context) -> Resolved {
        let value = self.value.resolve(context)?;
        let site = &self.sites[self.site];
        RUN.with_borrow_mut(|run| {
            let checked = match &site.duty {
                Duty::Arguments(check) => self.check_arguments(*check, &value, run),
                Duty::Assigned(assigned) => assigned.iter().try_for_each(|assigned| assigned.check(context)),
                Duty::Results => self.add_result(&value, run),
            };
            if let Err(excess) = checked {
                run.excess.get_or_insert((site.span, excess));
                // The one error that a program cannot catch.
                return Err(ExpressionError::Interrupted);
            }
            Ok(value)
        })
    }

    fn resolve_constant(&self, state: &TypeState) -> Option<Value> {
        self.value.resolve_constant(state)
    }

    fn type_info(&self, state: &TypeState) -> TypeInfo {
        TypeInfo::new(state.clone(), self.type_def.clone())
    }
}

impl Guard {
    fn check_arguments(&self, check: Check, value: &Value, run: &mut Run) -> Result<(), Excess> {
        let slots = &self.sites[self.site].slots;
        let known = |slot: usize| match slots[slot].get() {
            _ if slot == self.slot => Some(value),
            None => Some(&Value::Null),
            Some(Some(constant)) => Some(constant),
            Some(None) => {
                let waiting = run.waiting.iter().find(|waiting| (waiting.0, waiting.1) == (self.site, slot));
                waiting.map(|(_, _, value)| value)
            }
        };
        if let [Some(first), Some(second), Some(third)] = [0, 1, 2].map(known) {
            let checked = check([first, second, third]);
            run.waiting.retain(|(site, ..)| *site != self.site);
            return checked;
        }
        if let Some(None) = slots[self.slot].get() {
            // An earlier round of a closure may have failed before the site's last slot.
            run.waiting.retain(|waiting| (waiting.0, waiting.1) != (self.site, self.slot));
            run.waiting.push((self.site, self.slot, value.clone()));
        }
        Ok(())
    }

    fn add_result(&self, value: &Value, run: &mut Run) -> Result<(), Excess> {
        let mut bytes = limits::size_of_value(value)?.total();
        match run.results.iter_mut().find(|(site, _)| *site == self.site) {
            Some((_, sum)) => {
                *sum += bytes;
                bytes = *sum;
            }
            None => run.results.push((self.site, bytes)),
        }
        limits::fits(bytes)
    }
}

impl Assigned {
    fn check(&self, context: &Context) -> Result<(), Excess> {
        let value = match self {
            Self::Variable(name, path) => context.state().variable(name).and_then(|value| value.get(path)),
            Self::Event(path) => context.target().target_get(path).ok().flatten(),
        };
        value.map_or(Ok(()), |value| limits::fits(limits::size_of_value(value)?.total()))
    }
}
