//! What checking costs in memory, as the allocator counts it. Nothing else may run in this process.

use std::alloc::{GlobalAlloc, Layout, System};
use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use twinhal_ptx::{Instance, Launch, Memory, Module, Options, View};

static IN_USE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// What glibc takes for an allocation, with its header and its rounding.
fn cost(layout: Layout) -> usize {
    (layout.size() + 8).next_multiple_of(16).max(32)
}

// SAFETY: every call is passed on unchanged to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK.fetch_max(IN_USE.fetch_add(cost(layout), Relaxed) + cost(layout), Relaxed);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        IN_USE.fetch_sub(cost(layout), Relaxed);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// The bytes that each kernel touches.
const TOUCHED: usize = 512 << 10;

/// The most bytes that a launch takes, as a multiple of what it touches. It must give them back.
fn cost_of(
    module: &Module,
    name: &str,
    threads: u32,
    bytes_per_thread: usize,
    (seed, lockstep): (u64, bool),
) -> f64 {
    let mut memory = Memory::new(0);
    let instance = Instance::new(module, &mut memory).unwrap();
    let data = memory.allocate(TOUCHED as u64, "data").unwrap();
    memory.write(data, &vec![0; TOUCHED]).unwrap();
    let (parameters, views) = (data.to_le_bytes(), [View::new("data", data, TOUCHED as u64, true)]);
    let blocks = (TOUCHED / bytes_per_thread) as u32 / threads;
    let (mut launch, kernel) =
        (Launch::new(blocks, threads, &parameters, &views), module.kernel(name).unwrap());
    launch.cooperative = name.ends_with("in_a_cooperative_grid");

    let mut options = Options::default();
    // What each thread of the host keeps is a constant of the process's, or of the launch's.
    (options.seed, options.host_threads) = (seed, NonZero::new(2));
    options.lockstep = lockstep;
    let before = IN_USE.load(Relaxed);
    PEAK.store(before, Relaxed);
    let outcome = instance.launch(&mut memory, &kernel, &launch, &options).unwrap();
    assert_eq!(outcome.findings, []);
    let remainder = IN_USE.load(Relaxed).saturating_sub(before);
    assert!(remainder < 4096, "{name} keeps {remainder} bytes");
    (PEAK.load(Relaxed) - before) as f64 / TOUCHED as f64
}

/// The kernels of `flags.cu`, with the threads in a block, the bytes that it touches for each, and the
/// bytes that each may add to eight times that.
const FLAGS: [(&str, u32, usize, usize); 16] = [
    ("own_counter", 256, 4, 0),
    ("own_lock", 256, 8, 0),
    ("contended_lock", 256, 4, 0),
    ("two_locks_in_turn", 256, 8, 0),
    ("tree_from_the_leaves", 256, 16, 0),
    ("table_before_the_last_block", 256, 64, 0),
    ("table_in_tiles_before_the_last_block", 256, 64, 0),
    ("table_for_every_thread_before_the_last_block", 64, 1024, 0),
    ("table_in_a_cooperative_grid", 256, 256, 0),
    // All its threads have their registers at once.
    ("table_in_a_cooperative_grid", 256, 32, 100),
    ("chain_of_blocks", 1, 8, 16),
    ("scan_that_looks_back", 32, 2, 0),
    ("four_locks_at_random", 256, 4, 8),
    ("four_busy_locks_at_random", 256, 16, 4),
    // All the threads of these are resident, and each has clocks of its own.
    ("many_locks_at_random", 256, 512, 2500),
    ("locks_at_random_in_a_cooperative_grid", 256, 64, 500),
];

#[test]
fn a_checked_launch_takes_eight_times_what_it_touches_and_a_constant_for_each_thread_and_gives_it_back()
 {
    let [elements, flags] = [include_str!("elements.ptx"), include_str!("flags.ptx")]
        .map(|ptx| Module::parse(ptx).unwrap());
    let by_element = elements.kernels().map(|kernel| {
        let bytes = kernel.name.rsplit_once('_').unwrap().1.parse().unwrap();
        (&elements, (&kernel.name[..], 256, bytes, 0), 0)
    });
    let mut excesses = Vec::new();
    // Seed 1 reorders more of the accesses to flags.
    let again = FLAGS
        .into_iter()
        .filter(|row| ["two_locks_in_turn", "four_locks_at_random"].contains(&row.0));
    let by_seed =
        FLAGS.map(|row| (&flags, row, 0)).into_iter().chain(again.map(|row| (&flags, row, 1)));
    let ways = by_element
        .flat_map(|run| [(run, false), (run, true)])
        .chain(by_seed.map(|run| (run, false)));
    for ((module, (name, threads, bytes, constant), seed), lockstep) in ways {
        let (cost, way) = (
            cost_of(module, name, threads, bytes, (seed, lockstep)),
            if lockstep { ", in lockstep" } else { "" },
        );
        println!(
            "{name}, seed {seed}{way}: {cost:.1}×, or {:.0} bytes a thread",
            cost * bytes as f64
        );
        excesses
            .extend((cost > 8.0 + constant as f64 / bytes as f64).then_some((name, seed, cost)));
    }
    assert_eq!(excesses, []);
}
