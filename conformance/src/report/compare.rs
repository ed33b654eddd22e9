//! Where two runs disagree.

use std::collections::BTreeMap;
use std::fmt;

use super::{Run, Status};

/// A case that ended differently in two runs, or that only one of them has.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Difference {
    /// The case's name.
    pub case: String,
    /// How it ended in the first run and in the second. It is `None` in a run that lacks it.
    pub statuses: [Option<Status>; 2],
}

impl Run {
    /// The cases in which this run and `other` differ, sorted by name.
    pub fn compare(&self, other: &Self) -> Vec<Difference> {
        let mut cases = BTreeMap::<&str, [Option<Status>; 2]>::new();
        for (side, run) in [self, other].into_iter().enumerate() {
            for case in &run.cases {
                cases.entry(&case.name).or_default()[side] = Some(case.status);
            }
        }
        let differing = cases.into_iter().filter(|(_, [first, second])| first != second);
        differing.map(|(case, statuses)| Difference { case: case.to_owned(), statuses }).collect()
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = |status: Option<Status>| status.map_or("absent".into(), |s| s.to_string());
        let [first, second] = self.statuses.map(word);
        write!(f, "{}: {first} / {second}", self.case)
    }
}
