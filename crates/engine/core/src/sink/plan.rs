//! The plan of an at-least-once sink, which cannot promise more.

use std::time::Duration;

use super::adapter::Unstaged;
use super::{AtLeastOnce, SinkContext};
use crate::Result;
use crate::channel::Destination;
use crate::plan::{Delivery, SinkPlan};

impl SinkPlan {
    /// The plan of a sink that delivers events as it gets them.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tailrace_core::{Batch, Result, plan::*, sink::*};
    /// # struct Webhook;
    /// # impl AtLeastOnce for Webhook {
    /// #     fn write(&mut self, _: &Batch, _: &mut dyn Recorder) -> Result<()> { Ok(()) }
    /// # }
    /// # let (destination, interval) = (Default::default(), Duration::ZERO);
    /// let mut plan = SinkPlan::at_least_once(destination, interval, |_| Ok(Webhook));
    /// assert!(plan.delivery == Delivery::AtLeastOnce);
    /// ```
    ///
    /// Such a sink cannot promise more, either through [`SinkPlan::transactional`]:
    ///
    /// ```compile_fail,E0277
    /// # use std::time::Duration;
    /// # use tailrace_core::{Batch, Result, plan::*, sink::*};
    /// # struct Webhook;
    /// # impl AtLeastOnce for Webhook {
    /// #     fn write(&mut self, _: &Batch, _: &mut dyn Recorder) -> Result<()> { Ok(()) }
    /// # }
    /// # let (destination, interval) = (Default::default(), Duration::ZERO);
    /// SinkPlan::transactional(Delivery::ExactlyOnce, destination, interval, |_| Ok(Webhook));
    /// ```
    ///
    /// Or by a change to its plan:
    ///
    /// ```compile_fail,E0423
    /// # use std::time::Duration;
    /// # use tailrace_core::{Batch, Result, plan::*, sink::*};
    /// # struct Webhook;
    /// # impl AtLeastOnce for Webhook {
    /// #     fn write(&mut self, _: &Batch, _: &mut dyn Recorder) -> Result<()> { Ok(()) }
    /// # }
    /// # let (destination, interval) = (Default::default(), Duration::ZERO);
    /// let mut plan = SinkPlan::at_least_once(destination, interval, |_| Ok(Webhook));
    /// plan.delivery = Promise(Delivery::ExactlyOnce);
    /// ```
    pub fn at_least_once<S: AtLeastOnce + 'static>(
        destination: Destination,
        checkpoint_interval: Duration,
        open: impl Fn(SinkContext) -> Result<S> + Send + Sync + 'static,
    ) -> Self {
        let open = move |context| open(context).map(Unstaged);
        Self::transactional(Delivery::AtLeastOnce, destination, checkpoint_interval, open)
    }
}
