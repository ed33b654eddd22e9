//! Tries a whole grid [in lockstep](Lockstep), on all cores, before the interpreter is asked.
//!
//! It succeeds only if the order of the threads cannot have mattered, so the cores take the blocks as they come.
//! Whether it does depends on the launch alone.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::cores::Cores;
use crate::exec::{Attempt, Gangs, Lockstep, PreparedLaunch, Trail, Written};
use crate::footprint::PageMaps;
use crate::lanes::Wide;
use crate::memory::{Draft, Memory};

/// A launch of fewer warps ends in the interpreter before this has got ready.
const MIN_WARPS: u64 = 2;
/// How many instructions make it worth waking another core, and how many one takes at a time.
const CHUNK_INSTRUCTIONS: u64 = 40_000;
/// But each core takes at least so many chunks, so that all end at about the same time.
const MIN_CHUNKS: u64 = 8;

/// Gives how many instructions the launch has run, and its footprint. If it gives nothing, it has changed nothing.
pub(super) fn run(launch: &PreparedLaunch, memory: &mut Memory) -> Option<(u64, PageMaps)> {
    let warps = launch.grid.count() * launch.thread_ids.len() as u64;
    if !launch.options.lockstep
        || launch.communicates
        || warps < MIN_WARPS
        || memory.pages.has_limit()
    {
        return None;
    }
    let (wide, gangs, written) = (Wide::detect()?, &Gangs::of(launch), &Written::of(launch));
    let (draft, has_failed) =
        (Draft::new(&mut memory.pages, written.ranges()), &AtomicBool::new(false));
    let cores = Cores::new(launch.options.host_threads);
    let attempt =
        Attempt { wide, launch, gangs, pages: &memory.pages, written, draft: &draft, has_failed };
    let Some(shares) = run_blocks(attempt, cores) else {
        draft.discard(&mut memory.pages);
        return None;
    };
    let (mut instructions, mut unclaimed, mut footprint) = (0, Vec::new(), PageMaps::default());
    for (own, trail) in shares {
        instructions += own;
        // One range for each pointer, however the cores have shared the blocks.
        unclaimed.resize(trail.unclaimed.len(), None);
        for (all, own) in unclaimed.iter_mut().zip(trail.unclaimed) {
            let both = all.take().into_iter().chain(own);
            *all = both.reduce(|a: std::ops::Range<u64>, b| a.start.min(b.start)..a.end.max(b.end));
        }
        footprint.merge(trail.footprint);
    }
    let unclaimed = Vec::from_iter(unclaimed.into_iter().flatten());
    draft.commit(&mut memory.pages, &unclaimed, cores).then_some((instructions, footprint))
}

/// Gives how many instructions each host thread has run, and what it has left behind.
fn run_blocks(attempt: Attempt<'_>, cores: Cores) -> Option<Vec<(u64, Trail)>> {
    // What is wrong shows soonest in the last block, which has the ragged edge.
    let (last, mut own) = (attempt.gangs.count() - 1, Lockstep::new(attempt)?);
    own.run(last..last + 1)?;
    own.run(0..last.min(1))?;
    let (others, usual) = (u64::from(last.saturating_sub(1)), (own.instructions / 2).max(1));
    let threads = (others.saturating_mul(usual) / CHUNK_INSTRUCTIONS)
        .min(others)
        .clamp(1, cores.count() as u64);
    let (size, next) = (
        (CHUNK_INSTRUCTIONS / usual).min(others / (threads * MIN_CHUNKS)).max(1),
        AtomicU64::new(1),
    );
    let runners = Vec::from_iter([Some(own)].into_iter().chain((1..threads).map(|_| None)));
    let shares = cores.map(runners.into_iter(), |mut runner| {
        loop {
            let first = next.fetch_add(size, Relaxed);
            if first >= last.into() {
                return runner.map_or(Some(None), |runner| {
                    Some(Some((runner.instructions, runner.into_trail()?)))
                });
            }
            if runner.is_none() {
                runner = Lockstep::new(attempt);
            }
            runner.as_mut()?.run(first as u32..(first + size).min(last.into()) as u32)?;
        }
    });
    Some(shares.into_iter().collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
}
