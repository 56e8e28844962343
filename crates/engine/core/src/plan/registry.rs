//! The types that a configuration can name.

use super::{ChannelPlan, InterceptorPlan, SinkPlan, SourcePlan};
use crate::settings::Settings;

/// Every component in a build.
#[derive(Default)]
pub struct Registry {
    /// The sources.
    pub sources: Vec<Component<SourcePlan>>,
    /// The channels.
    pub channels: Vec<Component<ChannelPlan>>,
    /// The sinks.
    pub sinks: Vec<Component<SinkPlan>>,
    /// The interceptors.
    pub interceptors: Vec<Component<InterceptorPlan>>,
    /// The components that a build has only with a feature, whether or not this one has them.
    pub optional: &'static [Optional],
}

/// A type that a configuration can name.
pub struct Component<P> {
    /// The value of `type`, in any letter case.
    pub name: &'static str,
    /// Java class names that mean the same.
    pub classes: &'static [&'static str],
    /// One sentence for the reference page.
    pub summary: &'static str,
    /// Declares and reads every key, whatever their values, and returns the plan. If it reports an
    /// error to the settings, the plan is never opened.
    pub configure: fn(&mut Settings) -> P,
}

impl<P> Component<P> {
    /// Whether this value of `type` names it.
    pub fn is_called(&self, written: &str) -> bool {
        self.name.eq_ignore_ascii_case(written) || self.classes.contains(&written)
    }
}

/// A component that a Cargo feature adds.
#[derive(Debug, Clone, Copy)]
pub struct Optional {
    /// The part that it plays.
    pub kind: Kind,
    /// Its [`Component::name`].
    pub name: &'static str,
    /// The name of Flume's class for it, without the package.
    pub class: Option<&'static str>,
    /// The feature.
    pub feature: &'static str,
}

/// The part that a component plays.
#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Kind {
    /// Puts events into channels.
    Source,
    /// Holds events.
    Channel,
    /// Delivers events.
    Sink,
    /// Changes or drops events.
    Interceptor,
    /// Gives values to the configuration.
    #[strum(to_string = "config filter")]
    Filter,
}
