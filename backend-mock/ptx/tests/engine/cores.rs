//! The number of the host's threads changes nothing of what a launch does.

use std::num::NonZero;

use twinhal_ptx::{FindingKind, Launch, Outcome, View};

use crate::bench::{Bench, module_around};

const BLOCKS: u32 = 2048;
const THREADS: u32 = 64;
const WORDS: u32 = BLOCKS * THREADS;

/// The outcome of `body`, and what it leaves in `zeros` and `out`, which have a word for each thread. `%r0` is the
/// thread's index in the grid, and `%rd0` and `%rd1` point to the two. It is the same on any number of threads.
fn on_any_threads(body: &str, collect: bool) -> (Outcome, [Vec<i32>; 2]) {
    let body = format!(
        "mov.u32 %r0, %ctaid.x; mad.lo.u32 %r0, %r0, {THREADS}, %t;
         ld.param.u64 %rd0, [zeros]; ld.param.u64 %rd1, [out];
         mov.u32 %r7, 12; WORK: sub.u32 %r7, %r7, 1; setp.ne.u32 %p3, %r7, 0; @%p3 bra WORK;
         {body}"
    );
    let [one, others @ ..] = [1, 2, 5].map(|threads| {
        let Bench { module, mut memory, instance, mut options, .. } =
            Bench::new(&module_around("", &body));
        (options.host_threads, options.collect) = (NonZero::new(threads), collect);
        let bytes = 4 * u64::from(WORDS);
        let [zeros, out] = ["zeros", "out"].map(|name| memory.allocate(bytes, name).unwrap());
        memory.fill(zeros, bytes, &[0]).unwrap();
        let views = [View::new("zeros", zeros, bytes, true), View::new("out", out, bytes, true)];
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
