//! What a loaded value is used for decides whether its load races, however the value gets to that use.

use twinhal_ptx::FindingKind;

use crate::bench::{Bench, module_around};

const DECLARATIONS: &str = ".shared .u32 tile[64]; .shared .u32 other[64];
    .func (.reg .b32 y) same(.reg .b32 x) { mov.b32 y, x; ret; }
    .func (.reg .b32 y) twice(.reg .b32 x) { call (y), same, (x); call (y), same, (y); ret; }
    .func put(.reg .b64 to, .reg .b32 x) { st.u32 [to], x; ret; }
    .func (.param .b32 y[4]) field(.param .b32 x[4]) {
        .reg .b32 v; .reg .b64 at; mov.u64 at, x; ld.local.b32 v, [at + 8]; st.param.b32 [y + 4], v; ret;
    }";

/// The frame has an array of eight words, `%rd1`, and one of two pointers, `%rd2`. `%rd3` is the thread's
/// word of `tile`, and `%rd4` that of `other`.
const PROLOGUE: &str = ".local .align 8 .b8 __local_depot0[48]; .reg .b64 %SP, %SPL;
    mov.u64 %SPL, __local_depot0; cvta.local.u64 %SP, %SPL; add.u64 %rd1, %SP, 0; add.u64 %rd2, %SP, 32;
    mov.u64 %rd3, tile; cvta.shared.u64 %rd3, %rd3; mad.wide.u32 %rd3, %t, 4, %rd3;
    mov.u64 %rd4, other; cvta.shared.u64 %rd4, %rd4; mad.wide.u32 %rd4, %t, 4, %rd4;
    and.b32 %r6, %t, 1; setp.lt.u32 %p3, %t, 1000; xor.b32 %r7, %t, 1;
    ld.param.u64 %rd0, [zeros]; mad.wide.u32 %rd0, %r7, 4, %rd0;";

/// Ways for the value in `%r0` to get to `%r1`, each beside another value that decides a branch.
const ROUTES: [&str; 7] = [
    "mov.b32 %r1, %r0; mov.b32 %r2, %t;",
    "call (%r1), same, (%r0); call (%r2), same, (%t);",
    "call (%r1), twice, (%r0); call (%r2), twice, (%t);",
    "{ .param .b32 a[4]; .param .b32 b[4]; st.param.b32 [a + 8], %r0; call (b), field, (a); ld.param.b32 %r1, [b + 4]; }
     mov.b32 %r2, %t;",
    "mad.wide.u32 %rd5, %r6, 4, %rd1; call put, (%rd5, %r0); ld.u32 %r1, [%rd5];
     st.u32 [%rd2], %t; ld.u32 %r2, [%rd2];",
    "selp.b64 %rd5, %rd1, %out, %p3; st.u32 [%rd5], %r0; ld.u32 %r1, [%rd1]; mov.b32 %r2, %t;",
    "st.u64 [%rd2], %rd1; st.u64 [%rd2 + 8], %rd1; mad.wide.u32 %rd5, %r6, 8, %rd2; ld.u64 %rd6, [%rd5];
     st.u32 [%rd6], %r0; ld.u32 %r1, [%rd1]; st.u32 [%rd4], %t; ld.u32 %r2, [%rd4];",
];

/// The same by way of shared memory, through pointers that could lead elsewhere.
const SHARED_ROUTES: [&str; 3] = [
    "call put, (%rd3, %r0); call put, (%rd4, %t); ld.u32 %r1, [%rd3]; ld.u32 %r2, [%rd4];",
    "selp.b64 %rd5, %rd3, %out, %p3; st.u32 [%rd5], %r0; ld.u32 %r1, [%rd3]; mov.b32 %r2, %t;",
    "st.u64 [%rd2], %rd3; st.u64 [%rd2 + 8], %out; mov.u32 %r3, %ctaid.y; mad.wide.u32 %rd5, %r3, 8, %rd2;
     ld.u64 %rd6, [%rd5]; st.u32 [%rd6], %r0; ld.u32 %r1, [%rd3]; st.u32 [%rd4], %t; ld.u32 %r2, [%rd4];",
];

const AS_DATA: &str = "st.global.u32 [%out], %r1;";

/// Whether there is a race if `load` gives `%r0` the neighbour's word, which then takes `route` to `rest`.
#[track_caller]
fn races(load: &str, route: &str, rest: &str) -> bool {
    let body = format!("{PROLOGUE} {load} {route} setp.eq.u32 %p0, %r2, 1000; @%p0 trap; {rest}");
    let kinds = Bench::new(&module_around(DECLARATIONS, &body)).kinds(1, 32);
    assert!(kinds.iter().all(|&kind| kind == FindingKind::Race), "{kinds:?} in {route}");
    !kinds.is_empty()
}

#[test]
fn a_volatile_load_reads_a_flag_only_if_its_value_can_decide_a_branch() {
    let load = "st.volatile.global.u32 [%zeros], 1; ld.volatile.global.u32 %r0, [%rd0];";
    for route in ROUTES.into_iter().chain(SHARED_ROUTES) {
        assert!(races(load, route, AS_DATA), "{route}");
        assert!(!races(load, route, "setp.eq.u32 %p1, %r1, 2; @%p1 trap;"), "{route}");
    }
}

#[test]
fn a_shuffle_waits_only_for_the_loads_whose_values_it_needs() {
    for route in ROUTES {
        for (shuffled, is_racy) in [("%r1", false), ("%r2", true)] {
            let rest = format!(
                "shfl.sync.bfly.b32 %r3, {shuffled}, 1, 31, -1; st.global.u32 [%zeros], 1; {AS_DATA}"
            );
            assert_eq!(races("ld.global.u32 %r0, [%rd0];", route, &rest), is_racy, "{route}");
        }
    }
}

#[test]
fn a_plain_load_may_overlap_a_swap_only_if_it_is_a_guess() {
    for route in ROUTES {
        for (guess, is_racy) in [("%r1", false), ("%r2", true)] {
            let rest = format!("atom.global.cas.b32 %r3, [%zeros], {guess}, 5; {AS_DATA}");
            assert_eq!(races("ld.global.u32 %r0, [%rd0];", route, &rest), is_racy, "{route}");
        }
    }
}

#[test]
fn a_loop_may_poll_a_flag_through_a_function() {
    let is_set = ".func (.reg .b32 y) is_set(.reg .b64 at) {
        .reg .pred p; ld.volatile.global.u32 y, [at]; setp.eq.u32 p, y, 0; @p bra NO; mov.u32 y, 1; ret; NO: mov.u32 y, 0; ret;
    }";
    let body =
        "setp.eq.u32 %p0, %t, 0; @%p0 bra WAIT; st.volatile.global.u32 [%zeros + -4], %t; ret;
        WAIT: call (%r0), is_set, (%zeros); setp.eq.u32 %p1, %r0, 0; @%p1 bra WAIT;";
    Bench::new(&module_around(is_set, body)).run("test", 1, 2);
}
