//! The language of generated programs.
//!
//! A program starts with [`STREAMS`] idle streams, an event from the first in each event slot, zeros
//! in every memory slot, and an empty graph in each graph slot.

use std::fmt;
use std::ops::Range;

use twinhal::ErrorKind;

pub(super) const STREAMS: usize = 3;
pub(super) const EVENTS: usize = 2;
pub(super) const GRAPHS: usize = 2;

/// The memory slots that hold device buffers, and those that hold pinned ones.
pub(super) const DEVICE: Range<usize> = 0..4;
pub(super) const PINNED: Range<usize> = 4..6;

/// The `u32`s in each slot.
pub(super) const LEN: usize = 12;

/// The file holds [`numbers`] from 0 on, this many.
pub(super) const FILE_LEN: usize = 64;

/// What a step gives: the elements that it read, if any, or the kind of its error.
pub(super) type Observation = Result<Vec<u32>, ErrorKind>;

/// The data that uploads and the file hold.
pub(super) fn numbers(first: u32, len: usize) -> Vec<u32> {
    (first..).take(len).collect()
}

/// Some elements of a memory slot. They may be out of its bounds.
#[derive(Clone, Copy)]
pub(super) struct View {
    pub(super) slot: usize,
    pub(super) start: usize,
    pub(super) len: usize,
}

impl View {
    pub(super) fn whole(slot: usize) -> Self {
        Self { slot, start: 0, len: LEN }
    }

    pub(super) fn range(self) -> Range<usize> {
        self.start..self.start + self.len
    }
}

impl fmt::Debug for View {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if PINNED.contains(&self.slot) { "pinned" } else { "buffer" };
        write!(f, "{kind}{}[{:?}]", self.slot, self.range())
    }
}

/// What can be queued on a stream or captured.
#[derive(Clone, Debug)]
pub(super) enum Work {
    Fill {
        to: View,
        value: u32,
    },
    Copy {
        from: View,
        to: View,
    },
    /// Runs `mix.cu` over the length of `to`, in a grid of 0 or 1 blocks.
    Launch {
        from: View,
        to: View,
        factor: u32,
        blocks: u32,
    },
    Upload {
        to: View,
        first: u32,
    },
    /// Multiplies pinned elements by 3 in a host function.
    Host {
        data: View,
    },
    /// Copies through a buffer that is allocated and dropped for the purpose.
    Relay {
        from: View,
        to: View,
    },
    If {
        flag: View,
        body: Box<Work>,
    },
}

impl Work {
    /// Whether a graph has updates for such a node.
    pub(super) fn is_editable(&self) -> bool {
        matches!(self, Self::Fill { .. } | Self::Copy { .. } | Self::Launch { .. })
    }
}

#[derive(Clone, Debug)]
pub(super) enum Step {
    Queue {
        stream: usize,
        work: Work,
    },
    /// Drops what a slot holds, and puts [`numbers`] there in new memory.
    Reallocate {
        stream: usize,
        slot: usize,
        first: u32,
    },
    ReadFile {
        stream: usize,
        first: u32,
        to: View,
    },
    Download {
        stream: usize,
        from: View,
    },
    ReadPinned {
        from: View,
    },
    WritePinned {
        to: View,
        value: u32,
    },
    WaitForStream {
        stream: usize,
        earlier: usize,
    },
    Record {
        stream: usize,
        event: usize,
    },
    WaitForEvent {
        stream: usize,
        event: usize,
    },
    Synchronize {
        stream: usize,
    },
    SynchronizeEvent {
        event: usize,
    },
    /// Drops `stream`, and puts a fork of `from` in its place.
    Fork {
        stream: usize,
        from: usize,
    },
    /// Captures each node on branch 0 or 1. The two are not ordered with each other.
    Capture {
        graph: usize,
        nodes: Vec<(usize, Work)>,
    },
    Replay {
        stream: usize,
        graph: usize,
    },
    /// Updates the graph's first node of the same kind, if it has one.
    Update {
        graph: usize,
        work: Work,
    },
    /// Switches the graph's `node`th [editable](Work::is_editable) node, if it has one.
    Enable {
        graph: usize,
        node: usize,
        enabled: bool,
    },
    /// Takes the step on a new thread, and joins that.
    OnThread(Box<Step>),
}

/// The steps that follow every program, to see all that it left in memory.
pub(super) fn epilogue() -> impl Iterator<Item = Step> {
    let waits = (0..STREAMS).map(|stream| Step::Synchronize { stream });
    let downloads = DEVICE.map(|slot| Step::Download { stream: 0, from: View::whole(slot) });
    waits.chain(downloads).chain(PINNED.map(|slot| Step::ReadPinned { from: View::whole(slot) }))
}
