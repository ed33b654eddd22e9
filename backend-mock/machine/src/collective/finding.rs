//! What the ranks of a communicator have done wrong.

use std::fmt;
use std::sync::Arc;

use super::{CallSite, CollectiveCall, Rank};

/// Why ranks have failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RankFindingKind {
    /// They differ in the operation, count, type, reduction or root, or in how they join.
    Mismatch,
    /// One has not joined, or has not made a collective that the others have.
    AbsentRank,
    /// They make the collectives of two communicators in opposite orders.
    OppositeOrders,
    /// A send has no receive, or a receive no send.
    UnmatchedMessage,
    /// One has aborted the communicator, or has been made to die.
    DeadRank,
}

impl RankFindingKind {
    /// Its name for programs, such as `absent_rank`, which never changes.
    pub fn id(self) -> &'static str {
        match self {
            Self::Mismatch => "rank_mismatch",
            Self::AbsentRank => "absent_rank",
            Self::OppositeOrders => "opposite_orders",
            Self::UnmatchedMessage => "unmatched_message",
            Self::DeadRank => "dead_rank",
        }
    }
}

/// What one rank has done.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RankCall {
    /// The rank.
    pub rank: Rank,
    /// In words, such as `waits in all_reduce (Sum) of 4 f32`.
    pub action: String,
    /// Where.
    pub site: Arc<dyn CallSite>,
}

impl RankCall {
    pub(super) fn of(verb: &str, call: &CollectiveCall) -> Self {
        let CollectiveCall { rank, operation, dtype, count, ref site, .. } = *call;
        let action = format!("{verb} {operation} of {count} {}", dtype.name());
        Self { rank, action, site: Arc::clone(site) }
    }
}

/// What on GPUs would be a hang, or garbage.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RankFinding {
    /// What sort of thing.
    pub kind: RankFindingKind,
    /// What happened, in a sentence.
    pub detail: String,
    /// What each rank that it concerns has done.
    pub calls: Vec<RankCall>,
}

impl RankFinding {
    pub(super) fn new(kind: RankFindingKind, detail: String, calls: Vec<RankCall>) -> Arc<Self> {
        Arc::new(Self { kind, detail, calls })
    }
}

/// Ranks that have done the same share a line.
impl fmt::Display for RankFinding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut lines: Vec<((u64, String), Vec<usize>)> = Vec::new();
        for RankCall { rank, action, site } in &self.calls {
            let key = (rank.communicator, format!("{action}, by {site}"));
            match lines.iter_mut().find(|(known, _)| *known == key) {
                Some((_, ranks)) => ranks.push(rank.index),
                None => lines.push((key, vec![rank.index])),
            }
        }
        f.write_str(&self.detail)?;
        let has_several = lines.iter().any(|(key, _)| key.0 != lines[0].0.0);
        for ((communicator, text), ranks) in &lines {
            write!(f, "\n  {}", name_ranks(ranks.iter().copied()))?;
            if has_several {
                write!(f, " of communicator {communicator}")?;
            }
            write!(f, ": {text}")?;
        }
        Ok(())
    }
}

impl std::error::Error for RankFinding {}

/// `rank 3`, or `ranks 0-2, 5`.
pub(super) fn name_ranks(ranks: impl Iterator<Item = usize>) -> String {
    let mut ranks = Vec::from_iter(ranks);
    ranks.sort_unstable();
    ranks.dedup();
    let runs = ranks.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    format!("rank{} {}", if ranks.len() == 1 { "" } else { "s" }, Vec::from_iter(runs).join(", "))
}
