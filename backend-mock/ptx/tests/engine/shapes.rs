//! Shapes that compilers give to returns, written out so that no release changes them.

use twinhal_base::early_exits;
use twinhal_ptx::Checks;
use twinhal_ptx::FindingKind::{self, BarrierDivergence};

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

/// The findings when the threads from `first` on go straight to `tail`, with `%r0` set otherwise.
fn skipping(first: u32, head: &str, tail: &str, checks: Checks) -> Vec<FindingKind> {
    let body = format!(
        "{head} mov.u32 %r0, 1; setp.ge.u32 %p0, %t, {first}; @%p0 bra TAIL;
        bar.sync 0; mov.u32 %r0, %t;
        TAIL: {tail}"
    );
    let mut bench = Bench::new(&module_around("", &body));
    bench.options.checks = checks;
    bench.launch("test", 1, 64).findings.iter().map(|finding| finding.kind).collect()
}

const STORE: &str = "st.u32 [%out], %r0;";

#[test]
fn lanes_that_may_have_returned_by_a_merged_write_are_reported_only_by_strict_checks() {
    let stores = "st.u32 [%out], %r0; st.u32 [%zeros], 7;";
    let atomic = "red.add.u32 [%zeros], %r0;";
    for (head, tail) in [("", STORE), ("bar.sync 0;", STORE), ("", stores), ("", atomic)] {
        assert_eq!(skipping(40, head, tail, Checks::ALL), [], "{tail}");
        assert_eq!(skipping(40, head, tail, Checks::STRICT), [BarrierDivergence], "{tail}");
        assert_eq!(skipping(32, head, tail, Checks::STRICT), [], "{tail}");
    }
}

#[test]
fn a_record_of_the_sources_returns_settles_a_merged_write() {
    for (returns, expected) in [("bare", &[BarrierDivergence][..]), ("storing", &[])] {
        let record = format!("barriers skips,-,{returns},none warps -,-,none,none");
        let head = format!("// twinhal exits 1 test {record}\n");
        assert_eq!(skipping(40, &head, STORE, Checks::ALL), expected);
    }
}

#[test]
fn threads_that_have_written_did_not_take_a_leading_return() {
    // if (t >= 48) return; out[t] = 1; if (t < limit) sync();
    let findings = |returns: &str, limit: u32| {
        let body = format!(
            "// twinhal exits 1 test barriers skips,-,{returns},none warps -,-,none,none
            setp.ge.u32 %p0, %t, 48; @%p0 bra END; st.u32 [%out], 1;
            setp.ge.u32 %p1, %t, {limit}; @%p1 bra END; bar.sync 0;
            END: ret;"
        );
        let mut bench = Bench::new(&module_around("", &body));
        bench.launch("test", 1, 64).findings.iter().map(|it| it.kind).collect::<Vec<_>>()
    };
    assert_eq!(findings("leading", 40), [BarrierDivergence]);
    assert_eq!(findings("leading", 48), []);
    assert_eq!(findings("bare", 40), []);
}

/// `if (t >= returning) return; if (t < staying) sync();` after `head`, as `-G` compiles it.
fn unoptimized(head: &str, returning: &str, staying: &str) -> String {
    let body = format!(
        "{head} setp.lt.u32 %p0, %t, {returning}; @%p0 bra STAY; bra.uni RETURN;
        RETURN: bra.uni END;
        STAY: setp.ge.u32 %p1, %t, {staying}; @%p1 bra END; bra.uni SYNC;
        SYNC: bar.sync 0; bra.uni END;
        END: ret;"
    );
    module(&body).replace("sm_90", "sm_90, debug")
}

fn module(body: &str) -> String {
    let declarations = ".global .u32 limit = 64;
        .extern .func (.param .b64 block) malloc(.param .b64 bytes);
        .extern .func free(.param .b64 block);";
    let lines = module_around(declarations, body);
    lines.lines().map(str::trim).collect::<Vec<_>>().join("\n") + "\n"
}

/// The same with its two tests merged, and with what the compiler records.
fn optimized(head: &str, returning: &str, staying: &str) -> String {
    let ptx = module(&format!(
        "{head} min.u32 %r7, {returning}, {staying}; setp.ge.u32 %p0, %t, %r7; @%p0 bra END;
        bar.sync 0; END: ret;"
    ));
    let records = early_exits::record(&ptx, || Ok::<_, ()>(unoptimized(head, returning, staying)));
    ptx + &records.unwrap()
}

#[test]
fn a_return_hides_no_skip_in_its_kernel() {
    for build in [unoptimized, optimized] {
        for (returning, staying, expected) in [
            ("48", "40", &[BarrierDivergence][..]),
            ("64", "40", &[BarrierDivergence]),
            ("40", "40", &[]),
            ("40", "48", &[]),
        ] {
            assert_eq!(Bench::new(&build("", returning, staying)).kinds(1, 64), expected);
        }
    }
}

#[test]
fn the_unoptimized_build_finds_memory_as_the_launch_did_and_leaves_it_alone() {
    // Each thread counts a word of its own up. Only in block `b`, and if that was 0, do some skip.
    let head = |block: u32| {
        format!(
            "mov.u32 %r0, %ctaid.x; mad.wide.u32 %rd0, %r0, 256, %zeros; ld.u32 %r1, [%rd0];
            add.u32 %r2, %r1, 1; st.u32 [%rd0], %r2; setp.eq.u32 %p2, %r0, {block};
            setp.eq.and.u32 %p2, %r1, 0, %p2; selp.u32 %r3, 40, 64, %p2;
            mov.u32 %r4, 0; L: add.u32 %r4, %r4, 1; setp.lt.u32 %p3, %r4, 1000; @%p3 bra L;"
        )
    };
    for block in [0, 37, 63] {
        let mut bench = Bench::new(&optimized(&head(block), "48", "%r3"));
        let findings = bench.launch("test", 64, 64).findings;
        assert_eq!(Vec::from_iter(findings.iter().map(|it| it.event.block.x)), [block]);
        assert!(findings[0].detail.contains("thread (40, 0, 0)"), "{}", findings[0]);
        bench.run("test", 64, 64);
        assert_eq!(bench.read(bench.zeros, 4096), [2; 4096]);
    }
}

#[test]
fn the_unoptimized_build_has_the_modules_variables() {
    let mut bench = Bench::new(&optimized("ld.global.u32 %r3, [limit];", "48", "%r3"));
    assert_eq!(bench.kinds(1, 64), []);
    let limit = bench.instance.variable("limit").unwrap().start;
    bench.memory.write(limit, &40_u32.to_le_bytes()).unwrap();
    assert_eq!(bench.kinds(1, 64), [BarrierDivergence]);
}

#[test]
fn an_exit_hides_no_skip_in_its_kernel() {
    for build in [unoptimized, optimized] {
        for (exiting, expected) in [(44, &[BarrierDivergence][..]), (40, &[])] {
            let head = format!("setp.ge.u32 %p2, %t, {exiting}; @%p2 exit;");
            assert_eq!(Bench::new(&build(&head, "48", "40")).kinds(1, 64), expected);
        }
    }
}

#[test]
fn the_unoptimized_build_finds_the_heap_as_the_launch_did_and_leaves_it_alone() {
    // Each launch frees a thread's block of the last one, and takes the limit from the middle of it.
    // The heap has room for one block each.
    let head = "mov.u32 %r3, 64; mad.wide.u32 %rd0, %t, 4, %zeros; ld.u64 %rd1, [%rd0];
        setp.eq.u64 %p2, %rd1, 0; @!%p2 ld.u32 %r3, [%rd1 + 8192]; call free, (%rd1);
        mov.u64 %rd2, 16384; call (%rd1), malloc, (%rd2); st.u64 [%rd0], %rd1;
        ld.global.u32 %r2, [limit]; st.u32 [%rd1 + 8192], %r2;";
    let mut bench = Bench::new(&optimized(head, "48", "%r3"));
    bench.options.limits.heap_bytes = 1279008;
    let limit = bench.instance.variable("limit").unwrap().start;
    for (next, expected) in [(64_u32, &[][..]), (40, &[]), (64, &[BarrierDivergence]), (64, &[])] {
        bench.memory.write(limit, &next.to_le_bytes()).unwrap();
        assert_eq!(bench.kinds(1, 64), expected);
    }
}
