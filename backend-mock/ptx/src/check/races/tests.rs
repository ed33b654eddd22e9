//! The parts of the memory model that concern asynchronous operations: several queues, and proxies.

use super::block::{BlockState, GridState};
use super::scope::Topology;
use crate::exec::{AsyncOperation, Completion, Effect, MbarrierEvent, MemoryAccess, Queue};
use crate::ir::{Access, Proxy};
use crate::isa::Space;
use crate::lanes::{LaneMask, VectorRegister};
use crate::memory::Span;
use crate::passes::{Site, Synchronization};

const BULK: Queue = Queue::BULK_READS;
const OTHER_BULK: Queue = Queue::BULK_WRITES;

/// What the first lane of one of a block's two warps does, to one word.
#[derive(Clone, Copy, Debug)]
enum Step {
    Read(usize),
    Write(usize),
    Start(usize, Queue, Effect),
    Wait(usize, Queue),
    /// The first operation of warp 0's queue ends the phase of an mbarrier.
    Signal(Queue),
    WaitForSignal(usize),
    ProxyFence(usize, Proxy),
    Barrier,
}

use Step::{Barrier, ProxyFence, Read, Signal, Start, Wait, WaitForSignal, Write};

fn races_in(space: Space, steps: &[Step]) -> bool {
    let (mut grid, mut block) =
        (GridState::new(Topology::new(1.into(), 1.into(), 64)), BlockState::default());
    grid.start_block(Synchronization { is_asynchronous: true, ..Default::default() }, false);
    block.start(0, 2, 512);
    let (lanes, before) = (LaneMask::only(0), &VectorRegister::splat(1));
    let (access, span) =
        (&Access::generic(4), &Span::new(space, 0, &VectorRegister::ZERO, lanes, 4));
    let sites = [Site::default()];
    for &step in steps {
        let mut make = |warp, effect, queue: Option<Queue>| {
            let operation = queue.map(|queue| AsyncOperation { queue, sequence: 0 });
            let access =
                MemoryAccess { operation, ..MemoryAccess::new(access, effect, span, None) };
            let verdict = block.admit(&mut grid, &sites, warp, &access);
            block.access(&mut grid, &sites, warp, &access, verdict);
        };
        match step {
            Read(warp) => make(warp, Effect::Read, None),
            Write(warp) => make(warp, Effect::Write, None),
            Start(warp, queue, effect) => make(warp, effect, Some(queue)),
            Wait(warp, queue) => block.clocks.wait(warp, Completion { queue, lanes, before }),
            Signal(queue) => {
                block.mbarrier(
                    &mut grid,
                    0,
                    8,
                    MbarrierEvent::Completed(Completion { queue, lanes, before }),
                );
                block.mbarrier(&mut grid, 0, 8, MbarrierEvent::PhaseEnded);
            }
            WaitForSignal(warp) => {
                block.mbarrier(&mut grid, warp, 8, MbarrierEvent::Passed { lanes, acquires: true })
            }
            ProxyFence(warp, Proxy::Async) if space == Space::Global => {
                block.clocks.proxy_fence(warp, lanes, Proxy::AsyncGlobal)
            }
            ProxyFence(warp, proxy) => block.clocks.proxy_fence(warp, lanes, proxy),
            Barrier => block.sync_block(grid.synchronization),
        }
    }
    !grid.races.is_empty()
}

#[track_caller]
fn races(steps: &[Step]) -> bool {
    let verdict = races_in(Space::Shared, steps);
    assert_eq!(verdict, races_in(Space::Global, steps));
    verdict
}

#[test]
fn a_write_needs_a_proxy_fence_on_its_way_to_another_proxy() {
    let (read, fence) = (Start(0, BULK, Effect::Read), |warp| ProxyFence(warp, Proxy::Async));
    assert!(races(&[Write(0), read]));
    assert!(races(&[Write(1), Barrier, read]));
    assert!(races(&[Write(1), Barrier, Read(0), read]));
    assert!(races(&[Write(1), Barrier, Read(0), Barrier, Read(1), read]));
    assert!(!races(&[Write(1), fence(1), Barrier, Read(0), read]));
    assert!(!races(&[Write(0), fence(0), read]));
    assert!(!races(&[Write(1), fence(1), Barrier, read]));
    assert!(!races(&[Write(1), Barrier, fence(0), read]));
    assert!(races(&[Write(1), fence(0), Barrier, read]));
    assert!(races(&[fence(1), Write(1), Barrier, read]));
    assert!(races(&[Write(0), ProxyFence(0, Proxy::Tensormap), read]));
}

#[test]
fn a_read_needs_no_proxy_fence_and_nor_does_a_completed_write() {
    let write = Start(0, BULK, Effect::Write);
    assert!(!races(&[Read(1), Barrier, write]));
    assert!(races(&[Read(1), write]));
    assert!(!races(&[write, Wait(0, BULK), Read(0)]));
    assert!(!races(&[write, Wait(0, BULK), Start(0, OTHER_BULK, Effect::Read)]));
}

#[test]
fn only_a_wait_for_its_own_queue_completes_an_operation() {
    let read = Start(0, BULK, Effect::Read);
    assert!(races(&[read, Barrier, Write(0)]));
    assert!(races(&[read, Wait(0, OTHER_BULK), Write(0)]));
    assert!(races(&[read, Wait(1, BULK), Barrier, Write(0)]));
    assert!(races(&[read, Wait(0, BULK), Write(1)]));
    assert!(!races(&[read, Wait(0, BULK), Barrier, Write(1)]));
}

#[test]
fn an_operation_that_signals_an_mbarrier_is_complete_for_those_who_wait_there() {
    let write = Start(0, BULK, Effect::Write);
    assert!(!races(&[write, Signal(BULK), WaitForSignal(1), Read(1)]));
    assert!(!races(&[write, Signal(BULK), WaitForSignal(1), Barrier, Read(0)]));
    assert!(races(&[write, Signal(BULK), WaitForSignal(1), Read(0)]));
    assert!(races(&[write, Signal(OTHER_BULK), WaitForSignal(1), Read(1)]));
}
