//! Launches that run slice by slice, and wait for what something else writes.

use twinhal_ptx::{Execution, FindingKind, Status};

use crate::bench::{Bench, LANGUAGE, LENGTH, RACE_FREE, module_around};

const WAIT: &str =
    "WAIT: ld.acquire.sys.global.u32 %r0, [%zeros]; setp.eq.u32 %p0, %r0, 0; @%p0 bra WAIT;";

/// Resumes `execution` until it stops saying that it is running.
fn settle(execution: &mut Execution, bench: &mut Bench) -> Status {
    let statuses = std::iter::repeat_with(|| execution.resume(&mut bench.memory, 100).unwrap());
    statuses.take(1000).find(|&status| status != Status::Running).unwrap()
}

#[test]
fn a_launch_that_polls_is_blocked_until_the_host_writes_and_can_move_to_another_thread() {
    let body =
        format!("st.global.u32 [%out + 4], 1; fence.sc.gpu; {WAIT} st.global.u32 [%out], %r0;");
    let mut bench = Bench::new(&module_around("", &body));
    let mut execution = bench.start("test", 1, 1).unwrap();
    assert_eq!(execution.resume(&mut bench.memory, u64::MAX), Ok(Status::Running));
    for _ in 0..3 {
        assert_eq!(execution.resume(&mut bench.memory, 1), Ok(Status::Blocked));
    }
    bench.memory.write(bench.zeros, &[9]).unwrap();
    let finish = || {
        assert_eq!(settle(&mut execution, &mut bench), Status::Finished);
        assert_eq!(execution.finish(&mut bench.memory).unwrap().findings, []);
    };
    std::thread::scope(|scope| _ = scope.spawn(finish));
    assert_eq!(bench.read(bench.out, 2), [9, 1]);
}

#[test]
fn two_launches_take_turns_through_a_counter() {
    // A grid of one block takes the even turns, and one of two the odd.
    let body = "mov.u32 %r1, %ctaid.x; setp.ne.u32 %p0, %r1, 0; @%p0 ret;
                mov.u32 %r1, %nctaid.x; sub.u32 %r1, %r1, 1;
                TURN: ld.acquire.gpu.global.u32 %r0, [%zeros]; setp.ne.u32 %p0, %r0, %r1; @%p0 bra TURN;
                mad.wide.u32 %rd0, %r1, 4, %out; mov.u32 %r2, %nctaid.x; st.global.u32 [%rd0], %r2;
                red.release.gpu.global.add.u32 [%zeros], 1;
                add.u32 %r1, %r1, 2; setp.lt.u32 %p0, %r1, 10; @%p0 bra TURN;";
    let mut bench = Bench::new(&module_around("", body));
    let mut both = [2, 1].map(|grid| bench.start("test", grid, 1).unwrap());
    loop {
        match both.each_mut().map(|execution| execution.resume(&mut bench.memory, 50).unwrap()) {
            [Status::Finished, Status::Finished] => break,
            statuses => assert_ne!(statuses, [Status::Blocked; 2]),
        }
    }
    for execution in both {
        assert_eq!(execution.finish(&mut bench.memory).unwrap().findings, []);
    }
    bench.expect_out(10, |turn| 1 + turn % 2);
}

#[test]
fn finishing_a_blocked_launch_is_a_deadlock() {
    let mut bench = Bench::new(&module_around("", WAIT));
    let mut execution = bench.start("test", 3, 32).unwrap();
    assert_eq!(settle(&mut execution, &mut bench), Status::Blocked);
    assert_eq!(
        execution.finish(&mut bench.memory).unwrap().findings[0].kind,
        FindingKind::Deadlock
    );
}

#[test]
fn a_launch_that_counts_its_tries_or_reads_the_clock_is_only_waiting() {
    for (count, limit) in [("add.u32 %r1, %r1, 1", 1000), ("mov.u32 %r1, %clock", 100_000_000)] {
        let body = format!(
            "mov.u32 %r1, 0; WAIT: ld.volatile.global.u32 %r0, [%zeros]; {count};
             setp.eq.u32 %p0, %r0, 0; setp.lt.and.u32 %p0, %r1, {limit}, %p0; @%p0 bra WAIT;
             st.global.u32 [%out], 5;"
        );
        let mut bench = Bench::new(&module_around("", &body));
        bench.options.instruction_budget = 1 << 24;
        let mut execution = bench.start("test", 1, 1).unwrap();
        assert_eq!(settle(&mut execution, &mut bench), Status::Waiting);
        assert_eq!(execution.finish(&mut bench.memory).unwrap().findings, []);
        bench.expect_out(1, |_| 5);
    }
}

#[test]
fn a_wait_on_shared_memory_that_nothing_can_end_is_a_deadlock_at_once() {
    let body = "st.shared.u32 [s], 0;
                WAIT: ld.volatile.shared.u32 %r0, [s]; setp.eq.u32 %p0, %r0, 0; @%p0 bra WAIT;";
    let mut bench = Bench::new(&module_around(".shared .u32 s;", body));
    let mut execution = bench.start("test", 1, 1).unwrap();
    assert_eq!(settle(&mut execution, &mut bench), Status::Finished);
    assert_eq!(
        execution.finish(&mut bench.memory).unwrap().findings[0].kind,
        FindingKind::Deadlock
    );
}

#[test]
fn memory_that_is_freed_while_a_launch_is_suspended_is_not_to_be_used() {
    let mut bench = Bench::new(&module_around("", &format!("{WAIT} st.global.u32 [%out], 1;")));
    bench.out = bench.memory.allocate(4 * LENGTH as u64, "scratch").unwrap();
    let mut execution = bench.start("test", 1, 1).unwrap();
    assert_eq!(settle(&mut execution, &mut bench), Status::Blocked);
    bench.memory.free(bench.out).unwrap();
    bench.memory.write(bench.zeros, &[1]).unwrap();
    assert_eq!(
        execution.finish(&mut bench.memory).unwrap().findings[0].kind,
        FindingKind::UseAfterFree
    );
}

#[test]
fn where_a_launch_is_suspended_changes_nothing() {
    let launches = [
        (LANGUAGE, "block_sums", 3000, 256),
        (LANGUAGE, "lost_updates", 20_000, 32),
        (RACE_FREE, "a_lock_that_every_lane_takes", 4, 64),
        (RACE_FREE, "a_scan_that_looks_back_with_a_warp", 100, 32),
    ];
    for (kernels, kernel, grid, block) in launches {
        let [whole, sliced] = [u64::MAX, 1].map(|slice| {
            let mut bench = Bench::new(kernels.ptx);
            bench.options.collect = true;
            let (mut execution, mut suspensions) = (bench.start(kernel, grid, block).unwrap(), 0);
            while execution.resume(&mut bench.memory, slice).unwrap() != Status::Finished {
                suspensions += 1;
            }
            assert_eq!(suspensions > 0, slice == 1, "{kernel}");
            (execution.finish(&mut bench.memory).unwrap(), bench.read(bench.zeros, 2 * LENGTH))
        });
        assert!(whole == sliced, "{kernel}");
    }
}

#[test]
fn what_one_block_releases_reaches_another_through_the_host() {
    let body = format!(
        "mov.u32 %r1, %ctaid.x; setp.ne.u32 %p0, %r1, 0; @%p0 bra WAIT;
         st.relaxed.sys.global.u32 [%out], 1; st.relaxed.sys.global.u32 [%out + 4], 1;
         st.release.sys.global.u32 [%zeros + 4], 1; ret;
         {WAIT} st.relaxed.sys.global.u32 [%out], 2; ld.relaxed.sys.global.u32 %r0, [%out + 4];
         st.global.u32 [%out + 8], %r0;"
    );
    for seed in 0..16 {
        let mut bench = Bench::new(&module_around("", &body));
        bench.options.seed = seed;
        let mut execution = bench.start("test", 2, 1).unwrap();
        assert_eq!(settle(&mut execution, &mut bench), Status::Blocked);
        assert_eq!(bench.read(bench.zeros, 2), [0, 1]);
        bench.memory.write(bench.zeros, &[1]).unwrap();
        assert_eq!(execution.finish(&mut bench.memory).unwrap().findings, []);
        assert_eq!(bench.read(bench.out, 3), [2, 1, 1], "seed {seed}");
    }
}
