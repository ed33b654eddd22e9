//! Tells when a warp is only waiting in a loop, and when it should let others see a flag first.

use super::address::Addresses;
use crate::ir::{GLOBAL_START, Pc};
use crate::isa::Space;
use crate::lanes::LaneMask;
use crate::memory::{Payload, Span};
use crate::seed::arbitrary;

/// The memory that threads are waiting on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Polling {
    /// Only the block's own threads can end the wait.
    Shared,
    Global,
}

/// Follows a warp's strong reads, which are those that another thread can change the result of.
#[derive(Debug, Default)]
pub(super) struct SpinDetector {
    /// A hash of what has been read since the last back edge, if anything has.
    current: Option<u64>,
    /// That of the iteration before.
    previous: u64,
    /// The widest memory that has been polled in this turn, or before it in this iteration.
    pub polling: Option<Polling>,
    /// Where the first lane has last read.
    latest: Option<(Space, u64)>,
    /// The address of the flag or counter that the warp last read or set.
    watched: Option<u64>,
    /// The lanes that have yielded before they change it.
    yielded: LaneMask,
}

impl SpinDetector {
    /// A waiting loop that has barriers takes several turns for an iteration.
    #[inline(always)]
    pub(super) fn start_turn(&mut self) {
        self.polling = self.current.and(self.polling);
    }

    /// Notes that the instruction at `pc` has read `values`.
    pub(super) fn read(&mut self, pc: Pc, span: &Span, values: &Payload) {
        let hash = span.lanes.fold(self.current.unwrap_or(0), |hash, lane| {
            hash.rotate_left(7) ^ span.address(lane) ^ u64::from(values.words[0].0[lane]) << 32
        });
        self.current = Some(arbitrary(hash, pc.into()));
        let memory = if span.space == Space::Global { Polling::Global } else { Polling::Shared };
        self.polling = self.polling.max(Some(memory));
        self.watch(span);
        self.latest = self.watched.map(|address| (span.space, address));
    }

    /// The word that it is polling, if it is.
    pub(super) fn polled(&self) -> Option<(Space, u64)> {
        self.latest.filter(|&(space, _)| self.polling.is_some() && space != Space::Local)
    }

    /// Whether nothing has been read since the last back edge, so that the next need not ask.
    #[inline(always)]
    pub(super) fn is_idle(&self) -> bool {
        self.current.is_none()
    }

    /// At a back edge: whether this iteration has read just what the last did, with nothing happening
    /// in between.
    #[inline(always)]
    pub(super) fn is_spinning(&mut self, progress: impl FnOnce() -> u64) -> bool {
        self.current.take().is_some_and(|hash| {
            let hash = arbitrary(hash, progress());
            std::mem::replace(&mut self.previous, hash) == hash
        })
    }

    #[inline(always)]
    pub(super) fn watch(&mut self, span: &Span) {
        self.watched = Some(span.address(span.lanes.lowest()));
    }

    #[inline(always)]
    pub(super) fn unwatch(&mut self) {
        self.watched = None;
    }

    /// Whether to let the others run, once, before the warp changes the word that it last read or set.
    ///
    /// That is how a thread sets a flag again, or comes to a barrier made of atomics a second time.
    /// Threads that had yet to see the first write would be ordered after all it did between the two. It is
    /// also how an update is lost, or a lock is taken twice, which shows only if another thread reads the word meanwhile.
    #[inline(always)]
    pub(super) fn should_yield(&mut self, addresses: &Addresses, blocks_communicate: bool) -> bool {
        let (address, memory) = match addresses.get(addresses.lanes.lowest()) {
            address @ GLOBAL_START.. => (address, Polling::Global),
            in_window => (u64::from(in_window as u32), Polling::Shared),
        };
        let (matters, lanes) = (memory == Polling::Shared || blocks_communicate, addresses.lanes);
        if !matters || self.watched != Some(address) || !(self.yielded & lanes).is_empty() {
            self.yielded -= lanes;
            return false;
        }
        self.yielded |= lanes;
        self.polling = self.polling.max(Some(memory));
        true
    }
}
