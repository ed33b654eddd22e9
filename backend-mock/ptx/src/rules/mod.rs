//! The idioms that the checks accept, although they would otherwise be findings.
//!
//! A *rule* recognizes one idiom in a kernel's code, and *annotates* its instructions. The checks read
//! the annotations and know of no idiom. Excusing findings afterwards instead would let an excused
//! race hide a real one. A rule sees the code alone and changes none of it, and only the checks and
//! the shadow values read annotations. So no rule can change a run.
//!
//! Each file of [`races`], [`barriers`] and [`undefined`] is one rule, and opens with its idiom and
//! why that is safe. `tests/engine/rules/pass` has a program of the same name that needs the rule, and
//! `fail` a near miss.
//!
//! The [`Annotations`] of accesses are made as a kernel is linked. Those that few launches need are
//! worked out when a check asks the kernel's [`Listing`] for them.

mod annotations;
mod barriers;
mod listing;
mod races;
mod undefined;

pub(crate) use annotations::{Annotations, Atomicity, Awaited, FollowsFlags, WarpOrdering};
pub(crate) use barriers::{Absence, Backtrace, Departure, EarlyReturn, Excused, Missed};
pub(crate) use listing::{Listing, ListingCache};
pub(crate) use undefined::Choice;

use crate::analysis::Analyses;

/// Annotates a function's instructions, given in their order.
type Annotate = fn(&Analyses<'_>, &mut [Annotations]);

/// The rules that annotate accesses. A rule only ever adds to what is accepted, so their order does
/// not matter.
const ACCESS_RULES: &[(&str, Annotate)] = &[
    ("broadcast_load", races::broadcast_load::annotate),
    ("compare_and_swap_seed", races::compare_and_swap_seed::annotate),
    ("constant_flag", races::constant_flag::annotate),
    ("fenced_flag", races::fenced_flag::annotate),
    ("flag_reset", races::flag_reset::annotate),
    ("last_block", races::last_block::annotate),
    ("merged_store", barriers::merged_store::annotate),
    ("same_value_store", races::same_value_store::annotate),
    ("sampled_counter", races::sampled_counter::annotate),
    ("shuffled_load", races::shuffled_load::annotate),
    ("spin_wait", races::spin_wait::annotate),
    ("test_before_atomic", races::test_before_atomic::annotate),
];

/// The rules that are in force for a kernel.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rules {
    /// The tests turn one off, to show that its idiom needs it.
    pub disabled: Option<&'static str>,
}

impl Rules {
    fn is_on(self, name: &str) -> bool {
        self.disabled != Some(name)
    }

    /// The annotations of each instruction of `function`.
    pub(crate) fn annotate(self, function: &Analyses<'_>) -> Vec<Annotations> {
        let mut annotations = Annotations::without_rules(function);
        for (_, annotate) in ACCESS_RULES.iter().filter(|(name, _)| self.is_on(name)) {
            annotate(function, &mut annotations);
        }
        annotations
    }
}
