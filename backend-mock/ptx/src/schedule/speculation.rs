//! Tries a whole grid [in lockstep](Lockstep), on all cores, before the interpreter is asked.
//!
//! It succeeds only if the order of the threads cannot have mattered, so the cores take the blocks as they come.
//! Whether it does depends on the launch alone.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::{ParallelObserver, Totals};
use crate::cores::Cores;
use crate::exec::{Attempt, Gangs, Lockstep, PreparedLaunch, Trail, Written};
use crate::lanes::Wide;
use crate::memory::{Draft, Memory};

/// How many instructions make it worth waking another core, and how many one takes at a time.
const CHUNK_INSTRUCTIONS: u64 = 40_000;
/// But each core takes at least so many chunks, so that all end at about the same time.
const MIN_CHUNKS: u64 = 8;

/// What one host thread has done.
struct Share<O> {
    instructions: u64,
    trail: Trail,
    observer: O,
}

/// Says whether the launch has ended. If not, nothing has changed.
pub(super) fn run<O: ParallelObserver>(
    launch: &PreparedLaunch,
    memory: &mut Memory,
    totals: &mut Totals<O>,
) -> bool {
    let has_one_warp = launch.grid.count() * launch.thread_ids.len() as u64 == 1;
    let is_wanted = launch.options.lockstep && totals.observer.can_do_without_events();
    let is_alone = !launch.communicates && launch.together == 1;
    if !is_wanted || has_one_warp || !is_alone || memory.pages.has_limit() {
        return false;
    }
    // The interpreter is the quicker for one warp at a time.
    let gangs = &Gangs::of(launch);
    let Some(wide) = Wide::detect().filter(|_| gangs.warps() > 1) else { return false };
    let (written, cores) = (&Written::of(launch), Cores::new(launch.options.host_threads));
    let (draft, has_failed) =
        (Draft::new(&mut memory.pages, written.ranges()), &AtomicBool::new(false));
    let (allocations, pages) = (&memory.allocations, &memory.pages);
    let attempt =
        Attempt { wide, launch, gangs, allocations, pages, written, draft: &draft, has_failed };
    let Some(shares) = run_gangs(attempt, &totals.observer, cores) else {
        draft.discard(&mut memory.pages);
        return false;
    };
    // One range for each pointer, however the cores have shared the blocks.
    let hull = |root: usize| {
        let ranges = shares.iter().filter_map(|share| share.trail.unclaimed[root].clone());
        ranges.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
    };
    let unclaimed: Vec<Range<u64>> =
        (0..shares[0].trail.unclaimed.len()).filter_map(hull).collect();
    if !draft.commit(&mut memory.pages, &unclaimed, cores) {
        return false;
    }
    for Share { instructions, trail, observer } in shares {
        totals.counters.instructions += instructions;
        totals.observer.add_unseen(observer, trail.footprint);
    }
    true
}

fn run_gangs<O: ParallelObserver>(
    attempt: Attempt<'_>,
    observer: &O,
    cores: Cores,
) -> Option<Vec<Share<O>>> {
    // What is wrong shows soonest in the last block, which has the ragged edge.
    let (last, mut own, mut copy) =
        (attempt.gangs.count() - 1, Lockstep::new(attempt)?, observer.fork());
    own.run(last..last + 1, &mut copy)?;
    own.run(0..last.min(1), &mut copy)?;
    let (others, usual) = (u64::from(last.saturating_sub(1)), (own.instructions / 2).max(1));
    let threads = (others.saturating_mul(usual) / CHUNK_INSTRUCTIONS)
        .min(others)
        .clamp(1, cores.count() as u64);
    let size = (CHUNK_INSTRUCTIONS / usual).min(others / (threads * MIN_CHUNKS)).max(1);
    let helpers = (1..threads).map(|_| (None, observer.fork()));
    let (runners, next) =
        (Vec::from_iter([(Some(own), copy)].into_iter().chain(helpers)), AtomicU64::new(1));
    let shares = cores.map(runners.into_iter(), |(runner, mut observer)| {
        let mut runner = runner.or_else(|| Lockstep::new(attempt))?;
        let firsts = std::iter::repeat_with(|| next.fetch_add(size, Relaxed));
        for first in firsts.take_while(|&first| first < last.into()) {
            runner.run(first as u32..(first + size).min(last.into()) as u32, &mut observer)?;
        }
        Some(Share { instructions: runner.instructions, trail: runner.into_trail()?, observer })
    });
    shares.into_iter().collect()
}
