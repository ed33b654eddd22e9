//! Lists the writes to some ranges of global memory.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use crate::exec::{ActiveLanes, MemoryAccess};
use crate::ir::{Atomic, AtomicOperator, Op};
use crate::isa::Space;
use crate::report::Event;

/// One thread's write.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Write {
    /// Its kernel's name.
    pub kernel: String,
    /// The thread and the line. The action is "write", or an atomic's, such as "atomic add".
    pub event: Event,
    /// Where it starts.
    pub address: u64,
    /// What it has stored there, or an atomic's operand. Empty if the simulator does not tell.
    pub bytes: Vec<u8>,
}

impl Write {
    /// Those of its bytes that are in `range`, if it covers all of that.
    pub fn bytes_at(&self, range: &Range<u64>) -> Option<&[u8]> {
        let start = usize::try_from(range.start.checked_sub(self.address)?).ok()?;
        self.bytes.get(start..)?.get(..usize::try_from(range.end - range.start).ok()?)
    }
}

/// The writes to one range, in the order in which memory has taken them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct WriteLog {
    /// How many there have been.
    pub count: u64,
    /// The last [`KEPT`](Self::KEPT) of them.
    pub latest: VecDeque<Write>,
}

impl WriteLog {
    /// How many writes it keeps.
    pub const KEPT: usize = 1000;

    /// Adds those that have come later.
    pub fn append(&mut self, mut later: Self) {
        self.count += later.count;
        self.latest.append(&mut later.latest);
        self.latest.drain(..self.latest.len().saturating_sub(Self::KEPT));
    }
}

#[derive(Debug)]
pub(super) struct Watcher {
    ranges: Arc<[Range<u64>]>,
    logs: Vec<WriteLog>,
}

impl Watcher {
    pub(super) fn new(ranges: Arc<[Range<u64>]>) -> Self {
        Self { logs: vec![WriteLog::default(); ranges.len()], ranges }
    }

    pub(super) fn fork(&self) -> Self {
        Self::new(Arc::clone(&self.ranges))
    }

    #[inline(always)]
    pub(super) fn is_watching(&self) -> bool {
        !self.logs.is_empty()
    }

    pub(super) fn take(&mut self) -> Vec<WriteLog> {
        self.logs.iter_mut().map(std::mem::take).collect()
    }

    pub(super) fn append(&mut self, later: Vec<WriteLog>) {
        self.logs.iter_mut().zip(later).for_each(|(log, later)| log.append(later));
    }

    pub(super) fn access(&mut self, active: &ActiveLanes<'_>, access: &MemoryAccess<'_>) {
        let span = access.span;
        if !access.effect.writes() || span.space != Space::Global {
            return;
        }
        for (range, log) in self.ranges.iter().zip(&mut self.logs) {
            let meets = |other: Range<u64>| other.start.max(range.start) < other.end.min(range.end);
            if !meets(span.extent()) {
                continue;
            }
            for lane in span.lanes.filter(|&lane| meets(span.range_of(lane))) {
                log.count += 1;
                if log.latest.len() == WriteLog::KEPT {
                    log.latest.pop_front();
                }
                // Memory goes on holding what has been written last.
                let at = log.latest.len().saturating_sub(access.is_overwritten.into());
                log.latest.insert(at, describe(active, access, lane));
            }
        }
    }
}

fn describe(active: &ActiveLanes<'_>, access: &MemoryAccess<'_>, lane: usize) -> Write {
    let (span, context) = (access.span, active.context);
    let (action, value) = match &context.kernel.code[active.path.pc as usize].op {
        Op::Atomic(atomic) => (action(atomic), Some(operand(active, atomic, lane))),
        _ => ("write", access.stored.map(|stored| stored.values.value(lane, span.words()))),
    };
    let bytes = value.into_iter().flat_map(u128::to_le_bytes).take(span.bytes as usize).collect();
    let (kernel, event) = context.describe(&active.event(action, lane));
    Write { kernel, event, address: span.address(lane), bytes }
}

fn operand(active: &ActiveLanes<'_>, atomic: &Atomic, lane: usize) -> u128 {
    let words = &atomic.operands[usize::from(atomic.operator == AtomicOperator::CompareAndSwap)];
    let words = words[..atomic.access.words()].iter();
    words.rfold(0, |value, &slot| value << 32 | u128::from(active.read(slot).0[lane]))
}

fn action(atomic: &Atomic) -> &'static str {
    match atomic.operator {
        AtomicOperator::Add => "atomic add",
        AtomicOperator::Min => "atomic min",
        AtomicOperator::Max => "atomic max",
        AtomicOperator::Increment => "atomic increment",
        AtomicOperator::Decrement => "atomic decrement",
        AtomicOperator::And => "atomic and",
        AtomicOperator::Or => "atomic or",
        AtomicOperator::Xor => "atomic xor",
        AtomicOperator::Exchange => "atomic exchange",
        AtomicOperator::CompareAndSwap => "compare-and-swap",
    }
}
