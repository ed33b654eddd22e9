//! What callers say of ranks and their calls.

use std::any::Any;
use std::fmt::{self, Debug, Display};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use twinhal_base::collective::{Operation, Reduction};
use twinhal_base::dtype::Dtype;

use super::RankFinding;

/// Where the program has made a call, as findings print it.
pub trait CallSite: Any + Debug + Display + Send + Sync {}

impl<T: Any + Debug + Display + Send + Sync> CallSite for T {}

/// One rank of a communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rank {
    /// From [`Machine::new_communicator`](crate::Machine::new_communicator).
    pub communicator: u64,
    /// Its number, which is less than `ranks`.
    pub index: usize,
    /// How many ranks there are.
    pub ranks: usize,
    /// The ordinal of its device.
    pub device: usize,
}

/// How a rank [joins](crate::Machine::join).
pub struct Joining {
    /// The rank.
    pub rank: Rank,
    /// How long it waits for the others to join, unless the machine's patience is less.
    pub join_timeout: Duration,
    /// The same for its calls.
    pub timeout: Duration,
    /// Whether it fails as soon as it waits for a rank that has died. Otherwise it waits as for any other.
    pub notices_death: bool,
    /// The program's call.
    pub site: Arc<dyn CallSite>,
    /// Is told once if the rank fails, before its calls end. It must not use the machine.
    pub on_failure: OnFailure,
}

type OnFailure = Box<dyn Fn(&Arc<RankFinding>) + Send + Sync>;

impl Debug for Joining {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Joining").field("rank", &self.rank).finish_non_exhaustive()
    }
}

/// One call of a rank's. Its input and output do not overlap, unless they are in place, as those of an
/// all-to-all never are.
#[derive(Clone, Debug)]
pub struct CollectiveCall {
    /// The rank, which has joined.
    pub rank: Rank,
    /// Any rank that it names exists.
    pub operation: Operation,
    /// The type of the elements.
    pub dtype: Dtype,
    /// The elements in a block.
    pub count: usize,
    /// The address that it reads from.
    pub input: u64,
    /// The address that it writes to.
    pub output: u64,
    /// The program's call.
    pub site: Arc<dyn CallSite>,
}

impl CollectiveCall {
    pub(super) fn block_bytes(&self) -> u64 {
        (self.count as u64).saturating_mul(self.dtype.size() as u64)
    }

    pub(crate) fn is_supported(&self) -> bool {
        self.operation.reduction().is_none() || Reduction::supports(self.dtype)
    }

    /// The bytes that it reads, and those that it writes.
    pub fn ranges(&self) -> [Range<u64>; 2] {
        let [reads, writes] = self.operation.blocks(self.rank.index, self.rank.ranks);
        [(self.input, reads), (self.output, writes)].map(|(start, blocks)| {
            start..start.saturating_add(self.block_bytes().saturating_mul(blocks as u64))
        })
    }
}

/// Something that goes wrong with every rank on a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RankFault {
    /// It dies in a call, and takes part in no more.
    Dies {
        /// How many more of its calls run before that one. A group counts as one.
        after: usize,
    },
    /// Each of its calls starts this late on the virtual clock, and after all other work that can run. A
    /// rank whose timeout is shorter fails. No real time passes.
    Slow(Duration),
}
