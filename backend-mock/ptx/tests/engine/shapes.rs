//! Correct kernels, in shapes that LLVM gives them and NVRTC does not.

use crate::bench::{Bench, module_around};

#[test]
fn a_return_that_shares_the_exit_of_a_loop_with_a_barrier_is_no_divergence() {
    // for (step = 16; step; step /= 2) { if (t >= step) return; sync(); } out[t] = 5;
    let body = "mov.u32 %r0, 16; setp.ge.u32 %p0, %t, %r0; @%p0 bra AFTER;
        LOOP: bar.sync 0; shr.u32 %r0, %r0, 1; setp.lt.u32 %p1, %t, %r0; @%p1 bra LOOP;
        AFTER: setp.ne.u32 %p2, %r0, 0; @%p2 bra END; st.u32 [%out], 5;
        END: ret;";
    Bench::new(&module_around("", body)).run("test", 1, 32).expect_out(1, |_| 5);
}

#[test]
fn an_atomic_before_a_return_may_be_merged_with_one_after_a_barrier() {
    // if (t >= 20) { atomicAdd(zeros + t, 1); return; } sync(); atomicAdd(zeros + t, t);
    let body = "mov.u32 %r0, 1; setp.ge.u32 %p0, %t, 20; @%p0 bra ADD;
        bar.sync 0; mov.u32 %r0, %t;
        ADD: red.add.u32 [%zeros], %r0;";
    let mut bench = Bench::new(&module_around("", body));
    bench.run("test", 1, 32);
    assert_eq!(bench.read(bench.zeros + 4 * 19, 2), [19, 1]);
}

#[test]
fn the_seed_of_a_swap_loop_may_be_kept_in_the_frame() {
    let body = ".local .u32 __local_depot0; .reg .b64 %SP; cvta.local.u64 %SP, __local_depot0;
        ld.param.u64 %rd0, [zeros]; ld.u32 %r0, [%rd0]; st.u32 [%SP], %r0;
        LOOP: ld.u32 %r1, [%SP]; add.u32 %r2, %r1, 1; atom.cas.b32 %r3, [%rd0], %r1, %r2;
        st.u32 [%SP], %r3; setp.ne.u32 %p0, %r3, %r1; @%p0 bra LOOP;";
    let mut bench = Bench::new(&module_around("", body));
    bench.run("test", 2, 64);
    assert_eq!(bench.read(bench.zeros, 1), [128]);
}
