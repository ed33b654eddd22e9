//! Residency, cooperative launches, and blocks that run in parallel.

use twinhal_ptx::{Checks, ErrorKind, FindingKind, Launch, View};

use crate::bench::{Bench, LANGUAGE, RACE_FREE, RACES, SYNCHRONIZATION, module_around};

/// A device on which eight small blocks fit at once.
fn small_device() -> Bench {
    let mut bench = Bench::new(SYNCHRONIZATION.ptx);
    (bench.options.limits.multiprocessors, bench.options.limits.blocks_per_multiprocessor) = (2, 4);
    bench
}

#[test]
fn blocks_can_wait_for_any_that_is_resident() {
    let mut bench = small_device();
    bench.run("a_wait_for_the_last_block", 8, 64);
    assert_eq!(bench.read(bench.zeros, 1), [1]);
}

#[test]
fn waiting_for_a_block_that_cannot_start_is_a_deadlock() {
    let findings = small_device().launch("a_wait_for_the_last_block", 9, 64).findings;
    assert_eq!(findings[0].kind, FindingKind::Deadlock);
    assert!(findings[0].detail.contains("1 blocks have not started"), "{}", findings[0]);
}

#[test]
fn a_cooperative_grid_synchronizes() {
    let mut bench = small_device();
    bench.cooperative = true;
    bench.run("a_rotation_across_a_cooperative_grid", 8, 64).expect_out(512, |i| (i + 300) % 512);
}

#[test]
fn a_cooperative_grid_must_fit_on_the_device() {
    let mut bench = small_device();
    bench.cooperative = true;
    let error = bench.try_launch("a_rotation_across_a_cooperative_grid", 9, 64).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidLaunch);
}

#[test]
fn a_large_grid_gives_every_result_and_prints_in_order() {
    let mut bench = Bench::new(LANGUAGE.ptx);
    let outcome = bench.launch("block_sums", 3000, 256);
    assert_eq!((&outcome.findings[..], &*outcome.output), (&[][..], &b"999 1999 2999 "[..]));
    bench.expect_out(3000, |block| (0..256).map(|t| (block * 256 + t) % 4096).sum());
}

#[test]
fn atomics_of_blocks_that_run_in_parallel_add_up_as_if_they_ran_in_order() {
    const THREADS: i64 = 4000 * 64;
    let harmonic = (1..=4000).fold(0.0, |sum: f32, term| sum + 1.0 / term as f32);
    let total = (THREADS * (THREADS - 1) / 2) << 20;
    for checks in [Checks::NONE, Checks::ALL] {
        let mut bench = Bench::new(RACE_FREE.ptx);
        bench.options.checks = checks;
        bench.run("updates_whose_results_are_not_used", 4000, 64);
        assert_eq!(
            bench.read(bench.zeros, 6),
            [harmonic.to_bits().into(), 0, total, total >> 32, THREADS - 1, 3999]
                .map(|word| word as i32)
        );
        let undefined = bench.memory.first_unwritten(bench.zeros, 32);
        assert_eq!(undefined, Ok(checks.unwritten.then_some(bench.zeros + 24)));
    }
}

#[test]
fn a_racy_kernel_gives_the_same_results_and_findings_every_time() {
    for checks in [Checks::NONE, Checks::ALL] {
        let attempt = || {
            let mut bench = Bench::new(LANGUAGE.ptx);
            (bench.options.checks, bench.options.collect) = (checks, true);
            (bench.launch("lost_updates", 2000, 32), bench.read(bench.zeros, 32))
        };
        let first = attempt();
        assert_eq!(first.0.findings.is_empty(), checks == Checks::NONE);
        (0..4).for_each(|_| assert_eq!(attempt(), first));
    }
}

#[test]
fn the_history_of_the_race_check_counts_against_the_limit_on_host_memory() {
    const SIZE: u64 = 1 << 20;
    let attempt = |checks| {
        let body =
            "mov.u32 %r0, %ctaid.x; mad.wide.u32 %out, %r0, 128, %out; st.global.u8 [%out], 1;";
        let mut bench = Bench::new(&module_around("", body));
        let out = bench.memory.allocate(SIZE, "out").unwrap();
        bench.memory.write(out, &vec![0; SIZE as usize]).unwrap();
        bench.memory.set_host_limit(bench.memory.host_bytes() + SIZE / 2);
        bench.options.checks = checks;
        let (parameters, views) = ([out.to_le_bytes(); 3], [View::new("out", out, SIZE, true)]);
        let launch = Launch::new(SIZE as u32 / 128, 32, parameters.as_flattened(), &views);
        let kernel = bench.module.kernel("test").unwrap();
        let outcome = bench.instance.launch(&mut bench.memory, &kernel, &launch, &bench.options);
        outcome.map(drop).map_err(|error| error.kind())
    };
    assert_eq!(attempt(Checks::NONE), Ok(()));
    assert_eq!(attempt(Checks::ALL), Err(ErrorKind::OutOfMemory));
}

#[test]
fn results_do_not_depend_on_which_checks_are_on() {
    let mut only_bounds = Checks::NONE;
    only_bounds.bounds = true;
    for checks in [Checks::NONE, only_bounds] {
        let mut bench = Bench::new(LANGUAGE.ptx);
        bench.options.checks = checks;
        bench.run("block_sums", 300, 256);
        bench.expect_out(300, |block| (0..256).map(|t| (block * 256 + t) % 4096).sum());

        let copy = "ld.global.u32 %r0, [%in + 128]; st.global.u32 [%out], %r0; ld.global.u32 %r0, [%out];
                    ld.global.u32 %r1, [%in + 4]; add.u32 %r0, %r0, %r1; st.global.u32 [%out], %r0;";
        let mut bench = Bench::new(&module_around("", copy));
        bench.options.checks = checks;
        bench.run("test", 1, 70).expect_out(70, |t| 2 * t + 33);
    }
}

#[test]
fn without_checks_a_shared_word_that_a_gpu_would_fault_on_still_ends_the_launch() {
    use FindingKind::{IllegalAddress, Misaligned};
    let outcomes = [
        (0, None),
        (2, Some(Misaligned)),
        (1 << 16, Some(IllegalAddress)),
        (-4096, Some(IllegalAddress)),
    ];
    for (offset, expected) in outcomes {
        let (load, store) = ("ld.shared.u32 %r1, [%r0]", "st.shared.u32 [%r0], %t");
        for (access, stride) in [(load, 4), (load, 8), (store, 4)] {
            let body = format!(
                "mov.u32 %r0, s; mad.lo.u32 %r0, %t, {stride}, %r0; add.s32 %r0, %r0, {offset}; {access};"
            );
            let mut bench = Bench::new(&module_around(".extern .shared .align 4 .b8 s[];", &body));
            bench.options.checks = Checks::NONE;
            let found = bench.launch("test", 1, 32).findings.first().map(|finding| finding.kind);
            assert_eq!(found, expected, "{access} at {offset}");
        }
    }
}

#[test]
fn the_default_seed_shows_the_races_that_blocks_hide_by_running_in_order() {
    for (kernel, blocks) in [
        ("data_ordered_only_if_its_writer_counts_first", 2),
        ("the_block_with_the_last_index_taken_for_the_last_to_end", 49),
    ] {
        let races = [0, 1].map(|seed| {
            let mut bench = Bench::new(RACES.ptx);
            bench.options.seed = seed;
            bench.launch(kernel, blocks, 1).findings.len()
        });
        assert_eq!(races, [1, 0], "{kernel}");
    }
}

#[test]
fn seeds_vary_where_parted_lanes_rejoin_and_only_the_active_mask_shows_it() {
    let counts = (0..8).map(|seed| {
        let mut bench = Bench::new(RACE_FREE.ptx);
        bench.options.seed = seed;
        bench.run("votes_after_lanes_have_parted", 1, 32);
        let [by_members, by_active, after_barrier] = bench.read(bench.out, 3)[..] else {
            unreachable!()
        };
        assert_eq!((by_members, after_barrier), (25, -1), "seed {seed}");
        by_active
    });
    let counts: Vec<_> = counts.collect();
    assert!(counts[0] == 25 && counts.iter().any(|&count| count != 25), "{counts:?}");
}
