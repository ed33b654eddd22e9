//! The checks watch a launch, and change nothing of what it does.

use twinhal_ptx::{Allow, Checks, FindingKind};

use crate::bench::{Bench, CHOICES, DEBUG, HEAP, LANGUAGE, LENGTH, LOCKSTEP, MEMORY, RACE_FREE};
use crate::bench::{POINTERS, RACES, SYNCHRONIZATION, UNDEFINED, module_around};
use crate::parser::Dice;

/// The number of settings of the checks.
const SETTINGS: usize = 32;

/// Setting 0 has no check, and 15 is the default.
fn setting(bits: usize) -> Checks {
    let mut checks = if bits & 16 == 0 { Checks::ALL } else { Checks::STRICT };
    [checks.bounds, checks.races, checks.unwritten, checks.synchronization] =
        [1, 2, 4, 8].map(|bit| bits & bit != 0);
    checks
}

const BUDGET: u64 = 50_000;

/// All that a launch does: what it leaves in memory, prints and ends with, and how long it takes.
fn behaviour(
    bench: &Bench,
    kernel: &str,
    [grid, block, seed]: [u32; 3],
    checks: Checks,
    budget: u64,
) -> (Vec<i32>, Vec<u8>, Option<FindingKind>, u64) {
    let mut bench = Bench::of(bench.module.clone());
    let options = &mut bench.options;
    (options.seed, options.checks, options.collect) = (seed.into(), checks, true);
    options.instruction_budget = budget;
    let outcome = bench.launch(kernel, grid, block);
    let ending =
        outcome.findings.iter().map(|finding| finding.kind).find(|kind| kind.ends_launch());
    // Findings and undefined values count against the budget, so the checks decide where that runs out.
    if ending == Some(FindingKind::BudgetExceeded) {
        return (Vec::new(), Vec::new(), ending, 0);
    }
    (bench.read(bench.input, 3 * LENGTH), outcome.output, ending, outcome.instructions)
}

#[test]
fn every_kernel_with_or_without_a_bug_does_the_same_with_any_setting_of_the_checks() {
    let mut dice = Dice(7);
    let files = [
        CHOICES,
        DEBUG,
        HEAP,
        LANGUAGE,
        LOCKSTEP,
        MEMORY,
        RACE_FREE,
        RACES,
        SYNCHRONIZATION,
        UNDEFINED,
        POINTERS,
    ];
    for bench in files.map(|kernels| Bench::new(kernels.ptx)) {
        // A few kernels take other arguments than the bench's three.
        let launchable = bench.module.kernels().filter(|kernel| kernel.parameters.len() == 3);
        for kernel in launchable.map(|kernel| &kernel.name) {
            let shape = [1 + dice.below(4), [1, 32, 64, 70][dice.below(4)], dice.below(8)]
                .map(|n| n as u32);
            let unchecked = behaviour(&bench, kernel, shape, Checks::NONE, BUDGET);
            let has_ended = unchecked.2 != Some(FindingKind::BudgetExceeded);
            let budget = if has_ended { 100 * BUDGET } else { BUDGET };
            for checks in [15, dice.below(SETTINGS), dice.below(SETTINGS)].map(setting) {
                let checked = behaviour(&bench, kernel, shape, checks, budget);
                assert!(checked == unchecked, "{kernel} {shape:?} differs with {checks:?}");
            }
        }
    }
}

#[test]
fn blocks_that_race_on_all_cores_do_the_same_with_or_without_checks() {
    // Each block adds to its own row one that other blocks write.
    let body = "mov.u32 %r0, %ctaid.x; mad.lo.u32 %r1, %r0, 32, %t; mad.lo.u32 %r2, %r0, 224, %t;
                and.b32 %r2, %r2, 4095; ld.param.u64 %rd0, [zeros]; mad.wide.u32 %rd1, %r2, 4, %rd0;
                ld.global.u32 %r3, [%rd1]; add.u32 %r3, %r3, %r0;
                and.b32 %r1, %r1, 4095; mad.wide.u32 %rd1, %r1, 4, %rd0; st.global.u32 [%rd1], %r3;";
    let benches = [
        (Bench::new(&module_around("", body)), "test"),
        (Bench::new(LANGUAGE.ptx), "lost_updates"),
    ];
    for (bench, kernel) in benches {
        let [unchecked, checked] = [Checks::NONE, Checks::ALL]
            .map(|checks| behaviour(&bench, kernel, [8000, 32, 0], checks, BUDGET));
        assert!(checked == unchecked, "{kernel}");
    }
}

#[test]
fn a_branch_on_an_unwritten_word_whose_arms_are_equal_gives_their_result() {
    let body = "ld.shared.u32 %r1, [s]; mov.u32 %r2, %t; setp.eq.u32 %p0, %r1, 0; @%p0 bra A;
                add.u32 %r2, %r2, 7; bra B;
                A: add.u32 %r2, %r2, 7;
                B: st.global.u32 [%out], %r2;";
    let ptx = module_around(".shared .align 4 .b8 s[4];", body);
    for checks in (0..SETTINGS).map(setting) {
        for is_allowed in [false, true] {
            let mut bench = Bench::new(&ptx);
            bench.options.checks = checks;
            bench.options.allow.extend(is_allowed.then(|| Allow::Kernel("test".into())));
            let expected = (checks.unwritten && !is_allowed).then_some(FindingKind::UnwrittenUse);
            assert_eq!(bench.run("test", 1, 1).undefined_result().map(|it| it.kind), expected);
            assert_eq!(bench.read(bench.out, 1), [7]);
        }
    }
}

#[test]
fn a_loop_that_an_unwritten_word_keeps_going_is_reported_before_the_budget_runs_out() {
    let body = "ld.shared.u32 %r1, [s]; or.b32 %r1, %r1, 0x40000000;
                LOOP: sub.u32 %r1, %r1, 1; setp.ne.u32 %p0, %r1, 0; @%p0 bra LOOP;
                st.global.u32 [%out], 1;";
    let mut bench = Bench::new(&module_around(".shared .align 4 .b8 s[4];", body));
    assert_eq!(bench.kinds(1, 1), [FindingKind::UnwrittenUse]);
}

#[test]
fn an_overrun_that_a_gpu_faults_on_ends_the_launch_even_if_it_is_allowed() {
    use FindingKind::{IllegalAddress, OutOfBounds};
    let mut bench = Bench::new(&module_around("", "st.global.u32 [%out + 1000000], 1;"));
    assert_eq!(bench.kinds(1, 1), [OutOfBounds]);
    bench.options.collect = true;
    assert_eq!(bench.kinds(1, 1), [OutOfBounds, IllegalAddress]);
    bench.options.allow.push(Allow::Kernel("test".into()));
    assert_eq!(bench.kinds(1, 1), [IllegalAddress]);
}
