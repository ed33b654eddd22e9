//! How long it takes to get a verdict on blocks that do not end, counted in instructions.

use twinhal_ptx::{Allow, FindingKind, Options, Outcome};

use crate::bench::{Bench, module_around};

/// Runs `body` for ever, in a state that does not repeat.
fn endless(body: &str) -> String {
    format!(
        "mov.u32 %r7, 0; LOOP: {body} add.u32 %r7, %r7, 2; setp.ne.u32 %p3, %r7, 1; @%p3 bra LOOP;"
    )
}

fn kinds(outcome: &Outcome) -> Vec<FindingKind> {
    outcome.findings.iter().map(|finding| finding.kind).collect()
}

/// Under the default budget, block `culprit` reads past the end of `in`, and then block `stuck` loops.
fn overrun(blocks: u32, culprit: u32, stuck: u32, collect: bool) -> Outcome {
    let body = format!(
        "mov.u32 %r0, %ctaid.x; setp.eq.u32 %p0, %r0, {culprit}; @%p0 ld.global.u32 %r1, [%in + 32768];
         setp.ne.u32 %p0, %r0, {stuck}; @%p0 ret; {}",
        endless("red.global.max.u32 [%zeros], %r7;")
    );
    let mut bench = Bench::new(&module_around("", &body));
    bench.options = Options::default();
    bench.options.collect = collect;
    let outcome = bench.launch("test", blocks, 64);
    assert!(outcome.instructions < bench.options.instruction_budget / 32);
    outcome
}

#[test]
fn a_finding_is_reported_soon_although_an_earlier_block_would_never_end() {
    // The first block runs in place, and one in the middle of a large grid in a wave.
    for (blocks, culprit, stuck) in [(2, 1, 0), (256, 200, 0), (40_000, 39_999, 20_000)] {
        let outcome = overrun(blocks, culprit, stuck, false);
        assert_eq!(kinds(&outcome), [FindingKind::OutOfBounds]);
        assert_eq!(outcome.findings[0].event.block.x, culprit);
    }
}

#[test]
fn a_launch_that_collects_findings_stops_soon_in_an_endless_loop_once_it_has_one() {
    for (blocks, culprit, stuck) in [(256, 0, 0), (256, 9, 3), (40_000, 5, 30_000)] {
        let outcome = overrun(blocks, culprit, stuck, true);
        assert_eq!(kinds(&outcome), [FindingKind::OutOfBounds, FindingKind::BudgetExceeded]);
    }
}

/// The instructions that an endless loop gets to run in the bench's budget, with that budget.
fn instructions_in(body: &str, grid: u32) -> (u64, u64) {
    let declarations = ".extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b); .global .b8 text[] = {104, 105, 10, 0};
        .extern .func (.param .b64 r) malloc(.param .b64 a); .extern .func free(.param .b64 a);";
    let mut bench = Bench::new(&module_around(declarations, &endless(body)));
    bench.options.allow = vec![Allow::parse("test")];
    let outcome = bench.launch("test", grid, 64);
    assert_eq!(kinds(&outcome), [FindingKind::BudgetExceeded], "{body}");
    (outcome.instructions, bench.options.instruction_budget)
}

#[test]
fn an_instruction_that_is_slow_to_simulate_counts_as_several() {
    let (plain, budget) = instructions_in("", 1);
    assert!(plain.abs_diff(budget) < budget / 100);
    for body in [
        "{ .param .b64 a; .param .b64 b; .param .b32 r; cvta.global.u64 %rd0, text;
           st.param.b64 [a], %rd0; st.param.b64 [b], 0; call (r), vprintf, (a, b); }",
        "mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%r0, %r1}, {%t, %t, %t, %t}, {%t, %t}, {%t, %t};",
        "red.global.add.u32 [%zeros], 1;",
        "fma.rz.f64 %rd0, %in, %in, %in;",
        "{ .param .b64 a; .param .b64 r; st.param.b64 [a], 65536; call (r), malloc, (a);
           ld.param.b64 %rd0, [r]; st.param.b64 [a], %rd0; call free, (a); }",
    ] {
        assert!(instructions_in(body, 1).0 < budget / 4, "{body}");
    }
}

#[test]
fn a_race_that_is_allowed_counts_each_time_that_it_is_found() {
    let in_loop = |other: u32| {
        let body = format!(
            "xor.b32 %r0, %t, {other}; ld.param.u64 %rd0, [zeros]; mad.wide.u32 %rd0, %r0, 4, %rd0;
             ld.global.u32 %r1, [%rd0]; st.global.u32 [%zeros], %r7;"
        );
        instructions_in(&body, 1).0
    };
    assert!(in_loop(1) < in_loop(0) / 2);
}

#[test]
fn the_blocks_of_a_grid_that_are_resident_together_share_one_budget() {
    let (instructions, budget) = instructions_in(
        "ld.relaxed.gpu.global.u32 %r0, [%zeros]; red.global.add.u32 [%zeros], %r0;",
        4000,
    );
    assert!(instructions < budget);
}

#[test]
fn the_budget_starts_afresh_whenever_a_block_ends() {
    let body =
        "mov.u32 %r0, 0; LOOP: add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 200000; @%p0 bra LOOP;";
    let mut bench = Bench::new(&module_around("", body));
    let outcome = bench.launch("test", 4, 1);
    assert!(
        outcome.findings.is_empty() && outcome.instructions > 2 * bench.options.instruction_budget
    );
}
