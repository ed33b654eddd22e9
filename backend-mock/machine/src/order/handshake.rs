//! Kernels that can synchronize with other work while they run.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Weak};

use twinhal_base::vector_clock::Timestamp;
use twinhal_ptx::{FIRST_WORK_KEY, Footprint, Kernel, Peers, Trace, Usage, seen_key};

use super::history::{History, Record};
use super::{Clock, Conflict, Operation, Order, Origin, Party, conflicts};

/// The most memory for the traces of kernels that have ended. Past that the oldest go.
const MAX_TRACE_BYTES: u64 = 256 << 20;

/// The size of the words that a [`seen_key`] is for.
const WORD: u64 = 4;

/// Such a kernel, while it is under way.
#[derive(Debug)]
pub(crate) struct Handshake {
    operation: Arc<Operation>,
    /// What any of its threads has learned through flags, and the end of a kernel passes on.
    acquired: Arc<parking_lot::Mutex<Clock>>,
}

#[derive(Debug, Default)]
pub(super) struct Traces {
    blocks: u64,
    /// The kernels that have ended and have kept theirs, oldest first, with its size.
    kept: VecDeque<(Weak<Operation>, u64)>,
    bytes: u64,
}

impl Traces {
    pub(super) fn clear(&mut self) {
        (self.kept, self.bytes) = Default::default();
    }

    fn keep(&mut self, operation: &Arc<Operation>, trace: &Trace) {
        if !trace.has_releases() {
            return trace.clear();
        }
        let bytes = trace.host_bytes() + size_of::<Operation>() as u64;
        self.kept.push_back((Arc::downgrade(operation), bytes));
        self.bytes += bytes;
        while self.bytes > MAX_TRACE_BYTES
            && self.kept.len() > 1
            && let Some((oldest, bytes)) = self.kept.pop_front()
        {
            self.bytes -= bytes;
            if let Some(Operation { trace: Some(trace), is_forgotten, .. }) =
                oldest.upgrade().as_deref()
            {
                trace.clear();
                _ = is_forgotten.set(());
            }
        }
    }
}

impl Order {
    /// Takes note of a launch of so many `blocks` that comes after `clock`, before it runs.
    pub(crate) fn connect(
        &mut self,
        clock: &Clock,
        origin: &Origin,
        kernel: &Kernel,
        device: Option<usize>,
        blocks: u64,
    ) -> (Handshake, Peers) {
        let (trace, first_block) = (Trace::default(), self.traces.blocks);
        self.traces.blocks += blocks.min(u32::MAX.into());
        let operation =
            self.start(clock, origin, Some(kernel.clone()), device, Some(trace.clone()));
        let handshake = Handshake { operation: Arc::clone(&operation), acquired: Arc::default() };
        let (history, acquired) = (Arc::clone(&self.history), Arc::clone(&handshake.acquired));
        let released = Box::new(move |flag| {
            let released = released(&history.lock(), &operation, &flag);
            acquired.lock().join(&released);
            released
        });
        (handshake, Peers { first_block, trace, released })
    }

    /// Takes note of the accesses of a slice, and gives their conflicts with the devices' other work.
    pub(crate) fn add_slice(
        &mut self,
        Handshake { operation, .. }: &Handshake,
        accesses: &[(Clock, Footprint)],
    ) -> Vec<Conflict> {
        let (history, mut found) = (&mut *self.history.lock(), Vec::new());
        for (acquired, footprint) in accesses {
            let mut clock = operation.clock.clone();
            clock.join(acquired);
            let concerns = |other| other != Some(Party::Host);
            found.extend(conflicts(history, operation, &clock, footprint, concerns));
        }
        accesses.iter().for_each(|(_, footprint)| history.insert(operation, footprint));
        found
    }

    /// Takes note of its end, after its last slice. Like [`commit`](Self::commit) it advances `clock`, but
    /// it gives only the conflicts with the host's accesses.
    pub(crate) fn disconnect(
        &mut self,
        Handshake { operation, acquired }: Handshake,
        clock: &mut Clock,
        party: Party,
        footprint: &Footprint,
    ) -> Vec<Conflict> {
        clock.join(&acquired.lock());
        _ = operation.party.set(party);
        let history = &mut *self.history.lock();
        let concerns = |other| other == Some(Party::Host) && party == Party::Device;
        let found = conflicts(history, &operation, clock, footprint, concerns);
        history.settle(&operation, footprint);
        operation.trace.iter().for_each(|trace| self.traces.keep(&operation, trace));
        clock.join(&Clock::single(operation.time));
        if party != Party::Device {
            self.host.join(clock);
        }
        found
    }
}

/// What a thread of `reader` learns from `flag`.
fn released(history: &History, reader: &Arc<Operation>, flag: &Range<u64>) -> Clock {
    let mut clock = Clock::EMPTY;
    for (range, Record { operation, usage, coverage, time }) in history.overlapping(flag) {
        if !usage.is_strong_write()
            || operation.happens_before(&reader.clock)
            || Arc::ptr_eq(operation, reader)
            || coverage.first_in(range).is_none()
        {
            continue;
        }
        let words = flag.clone().step_by(WORD as usize);
        clock.join(&words.map(|word| Timestamp { key: seen_key(word), time: *time }).collect());
        clock.join(&operation.clock);
        operation.trace.iter().for_each(|trace| clock.join(&trace.released(flag.start)));
        if operation.is_forgotten.get().is_some() {
            clock.join(&Clock::single(operation.time));
        }
    }
    clock
}

impl Record {
    /// Those of some `bytes` of a `line` for which no flag puts this before a `later` access, which comes
    /// after `clock`.
    pub(super) fn unordered(
        &self,
        line: u64,
        mut bytes: u128,
        later: Usage,
        clock: &Clock,
    ) -> u128 {
        let Some(trace) = &self.operation.trace else { return bytes };
        if self.operation.is_forgotten.get().is_some() && !clock.range(..FIRST_WORK_KEY).is_empty()
        {
            // What was acquired before the trace went can no longer be judged.
            return 0;
        }
        // A write to a flag comes before whatever follows a read of its value, with no fence.
        for offset in (0..u128::BITS.into()).step_by(WORD as usize) {
            if self.usage.is_strong_write() && self.time <= clock.time(seen_key(line + offset)) {
                bytes &= !(0xf << offset);
            }
        }
        trace.unordered(line, bytes, [self.usage, later], clock)
    }
}
