//! One rule, and the function that checks it.

use std::time::Duration;

use super::{Outcome, Subject};

/// Lists functions as a `&[Case]`. Each takes `&impl Device` or `&impl Platform`, and returns an
/// [`Outcome`]. A name may be followed by methods of [`Case`].
///
/// ```
/// use twinhal::Device;
/// use twinhal_conformance::{Case, Outcome, cases};
///
/// const CASES: &[Case] = cases![zeros_are_zero, a_new_device_is_healthy.isolated()];
///
/// fn zeros_are_zero(device: &impl Device) -> Outcome {
///     let stream = device.stream()?;
///     assert_eq!(stream.download(stream.zeros::<u32>(2)?)?, [0, 0]);
///     Ok(())
/// }
///
/// fn a_new_device_is_healthy(device: &impl Device) -> Outcome {
///     Ok(device.health()?)
/// }
/// ```
#[macro_export]
macro_rules! cases {
    ($($function:ident $(.$method:ident($($argument:expr),*))*),* $(,)?) => {
        &[$(
            $crate::Case::new(module_path!(), stringify!($function), |subject| $function(subject))
                $(.$method($($argument),*))*
        ),*]
    };
}

/// A test that can run on any backend. [`cases!`] makes them.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    module: &'static str,
    function: &'static str,
    pub(super) body: fn(&Subject) -> Outcome,
    pub(super) is_isolated: bool,
    pub(super) time_limit: Option<Duration>,
}

impl Case {
    #[doc(hidden)]
    pub const fn new(
        module: &'static str,
        function: &'static str,
        body: fn(&Subject) -> Outcome,
    ) -> Self {
        Self { module, function, body, is_isolated: false, time_limit: None }
    }

    /// Gives the case a process of its own, in which no device has been opened. It is for a case
    /// that loses the device, forks, or changes a process-wide setting.
    #[must_use]
    pub const fn isolated(mut self) -> Self {
        self.is_isolated = true;
        self
    }

    /// Gives the case a time limit in place of [the suite's](crate::Suite::time_limit).
    #[must_use]
    pub const fn time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = Some(limit);
        self
    }

    /// Its name: `area::function`, where the area is the outermost module that holds the function.
    pub fn name(&self) -> String {
        match self.module.split("::").nth(1) {
            Some(area) => format!("{area}::{}", self.function),
            None => self.function.to_owned(),
        }
    }
}
