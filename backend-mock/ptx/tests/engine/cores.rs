//! The number of the host's threads changes nothing of what a launch does.

use std::num::NonZero;

use twinhal_ptx::{FindingKind, Launch, Outcome, View};

use crate::bench::{Bench, module_around};

const BLOCKS: u32 = 2048;
const THREADS: u32 = 64;
const WORDS: u32 = BLOCKS * THREADS;

/// Makes `%r0` the thread's index in the grid, points `%rd0` and `%rd1` to `zeros` and `out`, and works a little.
const PROLOGUE: &str = "mov.u32 %r0, %ctaid.x; mov.u32 %r1, %ntid.x; mad.lo.u32 %r0, %r0, %r1, %t;
                        ld.param.u64 %rd0, [zeros]; ld.param.u64 %rd1, [out]; mov.u32 %r7, 12;
                        WORK: sub.u32 %r7, %r7, 1; setp.ne.u32 %p3, %r7, 0; @%p3 bra WORK;";

/// The outcome of `body`, and what it leaves in `zeros` and `out`, which have a word for each thread. Both are the
/// same on any number of the host's threads, and in lockstep.
fn on_any_threads(body: &str, collect: bool) -> (Outcome, [Vec<i32>; 2]) {
    let body = PROLOGUE.to_owned() + body;
    let [one, others @ ..] =
        [(1, false), (2, false), (5, false), (5, true)].map(|(threads, lockstep)| {
            let Bench { module, mut memory, instance, mut options, .. } =
                Bench::new(&module_around(".shared .align 4 .b32 words[64];", &body));
            (options.host_threads, options.collect) = (NonZero::new(threads), collect);
            options.lockstep = lockstep;
            let bytes = 4 * u64::from(WORDS);
            let [zeros, out] = ["zeros", "out"].map(|name| memory.allocate(bytes, name).unwrap());
            memory.fill(zeros, bytes, &[0]).unwrap();
            let views =
                [View::new("zeros", zeros, bytes, true), View::new("out", out, bytes, true)];
            let parameters = [zeros, zeros, out].map(u64::to_le_bytes);
            let launch = Launch::new(BLOCKS, THREADS, parameters.as_flattened(), &views);
            let kernel = module.kernel("test").unwrap();
            let outcome = instance.launch(&mut memory, &kernel, &launch, &options).unwrap();
            let words = [zeros, out].map(|address| {
                let mut words = vec![0; WORDS as usize];
                memory.read(address, bytemuck::cast_slice_mut(&mut words)).unwrap();
                words
            });
            (outcome, words)
        });
    assert!(others.iter().all(|other| *other == one));
    one
}

/// Where `scatter` sends a thread.
fn place(thread: u32) -> usize {
    (thread.wrapping_mul(40_503) % WORDS) as usize
}

/// Points `%rd2` to that word of the buffer at `start`.
fn scatter(start: &str) -> String {
    format!(
        "mul.lo.u32 %r1, %r0, 40503; rem.u32 %r1, %r1, {WORDS}; mad.wide.u32 %rd2, %r1, 4, {start};"
    )
}

#[test]
fn scattered_stores_all_arrive() {
    let (outcome, [_, out]) =
        on_any_threads(&(scatter("%rd1") + "st.global.u32 [%rd2], %r0;"), false);
    assert_eq!(outcome.findings, []);
    assert!((0..WORDS).all(|thread| out[place(thread)] == thread as i32));
}

#[test]
fn scattered_sums_of_floats_round_as_if_the_blocks_ran_in_order() {
    // The threads of a block have different words, so their order does not matter.
    let body =
        "mul.lo.u32 %r1, %r0, 40503; and.b32 %r1, %r1, 8191; mad.wide.u32 %rd2, %r1, 64, %rd0;
                add.u32 %r2, %r0, 1; cvt.rn.f32.u32 %r2, %r2; rcp.rn.f32 %r2, %r2;
                red.global.add.f32 [%rd2], %r2;";
    let (outcome, [zeros, _]) = on_any_threads(body, false);
    let mut sums = vec![0.0_f32; WORDS as usize];
    (0..WORDS).for_each(|thread| sums[place(thread) % 8192 * 16] += 1.0 / (thread + 1) as f32);
    assert_eq!(outcome.findings, []);
    assert!(zeros == bytemuck::cast_slice::<_, i32>(&sums));
}

#[test]
fn an_update_of_unwritten_memory_is_undefined_and_one_plain_access_races_with_the_updates() {
    let update = |start| scatter(start) + "red.global.add.u32 [%rd2], 1;";
    let (outcome, _) = on_any_threads(
        &(update("%rd0") + "setp.eq.u32 %p0, %r0, 99999; @%p0 st.global.u32 [%rd0], 5;"),
        false,
    );
    assert_eq!(outcome.findings[0].kind, FindingKind::Race);

    let Bench { module, mut memory, instance, options, .. } =
        Bench::new(&module_around("", &(PROLOGUE.to_owned() + &update("%rd1"))));
    let (bytes, defined) = (4 * u64::from(WORDS), 4 * u64::from(WORDS - 1));
    let out = memory.allocate(bytes, "out").unwrap();
    memory.fill(out, defined, &[0]).unwrap();
    let (parameters, views) = ([out.to_le_bytes(); 3], [View::new("out", out, bytes, true)]);
    let launch = Launch::new(BLOCKS, THREADS, parameters.as_flattened(), &views);
    instance.launch(&mut memory, &module.kernel("test").unwrap(), &launch, &options).unwrap();
    assert_eq!(memory.first_undefined_result(out, defined, &[]).unwrap(), None);
    assert_eq!(
        memory.first_undefined_result(out, bytes, &[]).unwrap().unwrap().kind,
        FindingKind::UnwrittenUse
    );
}

#[test]
fn of_many_races_between_distant_blocks_the_same_one_is_reported() {
    // The last quarter of the grid stores to the words of the first.
    let body = format!(
        "rem.u32 %r1, %r0, {}; mad.wide.u32 %rd2, %r1, 4, %rd1; st.global.u32 [%rd2], %r0;",
        WORDS / 4 * 3
    );
    for collect in [false, true] {
        let (Outcome { findings, .. }, _) = on_any_threads(&body, collect);
        let [race] = &findings[..] else { panic!("{findings:?}") };
        assert_eq!((race.kind, race.event.block.x), (FindingKind::Race, BLOCKS / 4 * 3));
    }
}

/// Gives a block a tile, in `%r1`: its own index, or a ticket from the last word of `zeros`.
const TILES: [&str; 2] = [
    "mov.u32 %r1, %ctaid.x; setp.eq.u32 %p0, %t, 0;",
    "setp.eq.u32 %p0, %t, 0; @%p0 atom.global.add.u32 %r1, [%rd0 + 524284], 1; @%p0 st.shared.u32 [words], %r1;
     bar.sync 0; ld.shared.u32 %r1, [words];",
];

/// Each block works for a while, passes its tile through shared memory across `barrier`, and adds that to the
/// sum of the tile before, which a flag guards.
fn chained_sum(tile: &str, barrier: &str) -> String {
    format!(
        "{tile} mov.u32 %r7, 100; MORE: sub.u32 %r7, %r7, 1; setp.ne.u32 %p3, %r7, 0; @%p3 bra MORE;
         setp.eq.u32 %p1, %t, 63; @%p1 st.shared.u32 [words + 4], %r1; {barrier}
         @!%p0 bra END; ld.shared.u32 %r2, [words + 4];
         mad.wide.u32 %rd2, %r1, 4, %rd0; mad.wide.u32 %rd3, %r1, 4, %rd1; setp.eq.u32 %p1, %r1, 0; @%p1 bra FIRST;
         WAIT: ld.acquire.gpu.global.u32 %r3, [%rd2 + -4]; setp.eq.u32 %p1, %r3, 0; @%p1 bra WAIT;
         ld.global.u32 %r3, [%rd3 + -4]; add.u32 %r2, %r2, %r3;
         FIRST: st.global.u32 [%rd3], %r2; st.release.gpu.global.u32 [%rd2], 1;
         END: ret;"
    )
}

#[test]
fn blocks_that_wait_for_one_another_keep_their_order_after_a_head_start() {
    for tile in TILES {
        let (outcome, [_, out]) = on_any_threads(&chained_sum(tile, "bar.sync 0;"), false);
        assert_eq!(outcome.findings, []);
        assert!((0..BLOCKS as i32).all(|tile| out[tile as usize] == tile * (tile + 1) / 2));
    }
}

#[test]
fn a_race_is_found_between_a_head_start_and_what_the_block_does_after_it() {
    let skipped_by_one = "setp.ne.u32 %p2, %r1, 1000; @%p2 bar.sync 0;";
    for tile in TILES {
        let (outcome, _) = on_any_threads(&chained_sum(tile, skipped_by_one), false);
        let race = &outcome.findings[0];
        assert_eq!((race.kind, race.event.block.x), (FindingKind::Race, 1000), "{race}");
    }
}
