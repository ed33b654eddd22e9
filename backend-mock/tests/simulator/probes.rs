//! Coverage, metrics, watches and the trap for NaNs, from Rust.

use std::panic::catch_unwind;
use std::{fs, thread};

use twinhal::signature::Named;
use twinhal::{Device, ErrorKind, Kernel, Launch, Platform, Result};
use twinhal_mock::{Builder, Checks, Coverage, Finding, FindingKind, SimulatedDevice, Simulator};

use crate::{child, kernels};

twinhal::kernel!(Collatz = "collatz"(input: &[u32], steps: &mut [u32], length: u32));
twinhal::kernel!(Tickets = "tickets"(input: &[u32], counter: &mut [u32], rounds: u32));
twinhal::kernel!(CountUp = "count_up"(counter: &mut [u32], rounds: u32));
twinhal::kernel!(Number = "number"(out: &mut [u32]));
twinhal::kernel!(Normalize = "normalize"(x: &[f32], sum: &[f32], y: &mut [f32]));

fn bind<S: Named>(device: &impl Device) -> Result<Kernel<S>> {
    // SAFETY: these run only on the simulator, which stops a kernel that breaks its promise.
    unsafe { device.load(include_str!("probes.ptx"))?.kernel() }
}

fn line_of(code: &str) -> u32 {
    let found = include_str!("probes.cu").lines().position(|line| line.contains(code));
    found.expect("the code is in the file") as u32 + 1
}

fn count_of(coverage: &Coverage, code: &str) -> u64 {
    coverage.lines().find(|&(_, line, _)| line == line_of(code)).expect("the line has code").2
}

fn ways_of(coverage: &Coverage, code: &str) -> Vec<u64> {
    let ways = coverage.branches().filter(|&(_, line, _)| line == line_of(code));
    let mut counts = Vec::from_iter(ways.map(|(.., count)| count));
    counts.sort_unstable();
    counts
}

fn steps(start: u32) -> u32 {
    let next = |&x: &u32| (x != 1).then(|| if x % 2 == 1 { 3 * x + 1 } else { x / 2 });
    std::iter::successors(Some(start), next).count() as u32 - 1
}

fn collatz(device: &SimulatedDevice, starts: &[u32]) -> Result<Vec<u32>> {
    let stream = device.stream()?;
    let (input, output) = (stream.upload(starts)?, stream.alloc(starts.len())?);
    let launch = Launch::new(starts.len().div_ceil(128) as u32, 128);
    stream.launch(&bind::<Collatz>(device)?, launch, (&input, &output, starts.len() as u32))?;
    stream.download(&output)
}

/// Those that count in the inner loop, and those that count outside it.
fn recording_builders() -> [Builder; 3] {
    let builder = || Simulator::builder().record_coverage();
    [builder(), builder().checks(Checks::NONE).seed(3), builder().record_metrics().trap_nan()]
}

#[test]
fn lines_and_branches_have_the_counts_of_a_loop_on_the_host() -> Result<()> {
    // The larger grid runs in waves.
    for (length, builder) in
        [5, 5000].into_iter().flat_map(|it| recording_builders().map(|builder| (it, builder)))
    {
        let (device, starts) = (builder.build().open(0)?, Vec::from_iter(1..=length));
        let expected = Vec::from_iter(starts.iter().copied().map(steps));
        assert_eq!(collatz(&device, &starts)?, expected);

        let (coverage, length) = (device.take_coverage()?, u64::from(length));
        let (rounds, threads) =
            (expected.iter().copied().map(u64::from).sum::<u64>(), length.next_multiple_of(128));
        assert_eq!(count_of(&coverage, "if (i >= length)"), threads);
        assert_eq!(count_of(&coverage, "3 * x + 1"), rounds);
        assert_eq!(count_of(&coverage, "steps[i] = count"), length);
        assert_eq!((count_of(&coverage, "__trap"), count_of(&coverage, "make_uint4")), (0, 0));
        let idle = threads - length;
        assert_eq!(ways_of(&coverage, "if (i >= length)"), [idle.min(length), idle.max(length)]);
        assert_eq!(ways_of(&coverage, "if (x == 0)"), [0, length]);
        assert!(catch_unwind(|| coverage.assert_all_lines_ran()).is_err());
    }
    Ok(())
}

#[test]
fn blocks_that_get_a_head_start_or_yield_are_counted_once() -> Result<()> {
    for builder in recording_builders() {
        let device = builder.build().open(0)?;
        let stream = device.stream()?;
        let (input, counter) = (stream.zeros(1 << 20)?, stream.zeros(101)?);
        stream.launch(&bind::<Tickets>(&device)?, Launch::new(100, 64), (&input, &counter, 200))?;
        stream.launch(&bind::<CountUp>(&device)?, Launch::new(1, 32), (&counter, 7))?;
        let coverage = device.take_coverage()?;
        assert_eq!(count_of(&coverage, "hash * 31"), 100 * 64 * 200);
        assert_eq!(count_of(&coverage, "atomicAdd(counter, 2)"), 32 * 7);
    }
    Ok(())
}

#[test]
fn the_line_that_faults_has_run_and_those_after_it_have_not() -> Result<()> {
    let device = Simulator::builder().record_coverage().build().open(0)?;
    assert!(collatz(&device, &[0]).is_err());
    let coverage = device.take_coverage()?;
    assert_eq!((count_of(&coverage, "__trap"), count_of(&coverage, "steps[i] = count")), (1, 0));
    Ok(())
}

#[test]
fn the_environment_names_a_tracefile_that_all_simulators_and_processes_add_to() -> Result<()> {
    if child::role().is_some() {
        let run = || collatz(&Simulator::new().open(0).unwrap(), &[6, 7]).unwrap();
        thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(run))));
        return Ok(());
    }
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("kernels.info");
    let command = || {
        let mut command = child::command("covered").unwrap();
        command.env("TWINHAL_COVERAGE", &path);
        command
    };
    thread::scope(|scope| {
        for mut command in [command(), command(), command()] {
            scope.spawn(move || assert!(command.output().unwrap().status.success()));
        }
    });
    let coverage = Coverage::from_lcov(&fs::read_to_string(&path).unwrap()).unwrap();
    assert_eq!(count_of(&coverage, "3 * x + 1"), 3 * 4 * u64::from(steps(6) + steps(7)));

    fs::write(&path, "precious").unwrap();
    assert!(!command().output().unwrap().status.success());
    assert_eq!(fs::read_to_string(&path).unwrap(), "precious");
    Ok(())
}

#[test]
fn a_damaged_tracefile_is_refused_or_read_as_it_would_be_written() -> Result<()> {
    let device = Simulator::builder().record_coverage().build().open(0)?;
    collatz(&device, &[6])?;
    let coverage = device.take_coverage()?;
    let (text, mut random) = (coverage.to_lcov(), fastrand::Rng::with_seed(0));
    assert_eq!(Coverage::from_lcov(&text).unwrap(), coverage);
    let mut refused = 0;
    for _ in 0..1000 {
        let (mut damaged, start) = (text.clone(), random.usize(..text.len()));
        let patch =
            random.choice(["", ",", "\n", "-", "7", "99999999999999999999", "SF:x\n"]).unwrap();
        damaged.replace_range(start..text.len().min(start + random.usize(..9)), patch);
        match Coverage::from_lcov(&damaged) {
            Ok(read) => {
                assert!(Coverage::from_lcov(&read.to_lcov()).unwrap().lines().eq(read.lines()))
            }
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 500, "{refused}");
    Ok(())
}

#[test]
fn metrics_count_the_lanes_that_a_loop_leaves_idle() -> Result<()> {
    let device = Simulator::builder().record_metrics().build().open(0)?;
    collatz(&device, &[6, 7])?;
    let metrics = device.take_metrics()?;
    let cost = metrics.lines().iter().find(|it| it.line == line_of("3 * x + 1")).unwrap().cost;
    assert_eq!(cost.instructions % u64::from(steps(7)), 0);
    assert_eq!(cost.lanes_per_instruction(), f64::from(steps(6) + steps(7)) / f64::from(steps(7)));

    // An assertion on nothing must not pass.
    let none = device.take_metrics()?;
    assert!(catch_unwind(|| none.assert_no_bank_conflicts()).is_err());
    assert_eq!(device.take_coverage().unwrap_err().kind(), ErrorKind::InvalidArgument);
    Ok(())
}

#[test]
fn a_watch_lists_the_writes_to_its_element_from_then_on() -> Result<()> {
    let device = Simulator::new().open(0)?;
    let (stream, number) = (device.stream()?, bind::<Number>(&device)?);
    let out = stream.alloc::<u32>(1 << 20)?;
    stream.launch(&number, Launch::new(1, 32), (&out,))?;
    let (first, far) = (device.watch(&out, 0)?, device.watch(&out, 999_999)?);
    assert!(device.watch(&out, 1 << 20).is_err());
    stream.launch(&number, Launch::new(1024, 256), (&out,))?;
    stream.launch(&bind::<CountUp>(&device)?, Launch::new(1, 32), (&out, 40))?;

    let [write] = &far.writes()[..] else { panic!("{far:?}") };
    assert_eq!((write.value, &*write.kernel), (Some(999_999), "number"));
    assert_eq!(write.event.block.x * 256 + write.event.thread.x, 999_999 / 4);
    assert_eq!(write.event.location.line, line_of("make_uint4"));
    assert_eq!((first.count(), first.writes().len()), (1 + 32 * 40, 1000));
    assert!(first.writes().iter().all(|it| (it.value, it.event.action) == (Some(2), "atomic add")));
    Ok(())
}

#[test]
fn a_nan_from_numbers_is_found_where_it_is_made_and_one_from_the_input_is_not() -> Result<()> {
    let normalize = |builder: Builder, x: [f32; 3], sum| {
        let device = builder.build().open(0)?;
        let stream = device.stream()?;
        let (x, sum, y) = (stream.upload(&x)?, stream.upload(&[sum])?, stream.alloc(3)?);
        stream.launch(&bind::<Normalize>(&device)?, Launch::new(1, 3), (&x, &sum, &y))?;
        stream.download(&y)
    };
    let trapping = || Simulator::builder().trap_nan();
    assert_eq!(normalize(Simulator::builder(), [1.0, 0.0, -1.0], 0.0)?, [f32::INFINITY, 0.0, 0.0]);
    assert_eq!(normalize(trapping(), [1.0, f32::NAN, -1.0], 0.0)?, [f32::INFINITY, 0.0, 0.0]);
    let error = normalize(trapping(), [1.0, 0.0, -1.0], 0.0).unwrap_err();
    let Finding { kind, detail, event, .. } = error.cause().unwrap();
    assert_eq!((*kind, &**detail), (FindingKind::Nan, "a NaN is made from 0.0 / 0.0"));
    assert_eq!((event.thread.x, event.location.line), (1, line_of("float share")));
    Ok(())
}

#[test]
fn a_nan_that_an_atomic_addition_makes_in_memory_is_found() -> Result<()> {
    twinhal::kernel!(Sum = "sum"(terms: &[u64], sum: &mut [u64]));
    let floats = |x: f32| u64::from(x.to_bits()) << 32 | u64::from(x.to_bits());
    let bulk =
        ".shared .align 16 .b64 tile[2]; st.shared.v2.b64 [tile], {term, term}; fence.proxy.async;
        cp.reduce.async.bulk.global.shared::cta.bulk_group.add.f32 [sum], [tile], 16;
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0";
    // The addition, and the bits of infinity, of its negative and of a NaN.
    let cases = [
        ("red.global.add.f32 [sum], low", [f32::INFINITY, -f32::INFINITY, f32::NAN].map(floats)),
        (
            "atom.add.f64 term, [sum], term",
            [f64::INFINITY, -f64::INFINITY, f64::NAN].map(f64::to_bits),
        ),
        (bulk, [f32::INFINITY, -f32::INFINITY, f32::NAN].map(floats)),
        ("red.global.add.noftz.f16x2 [sum], low", [0x7c00 << 16, 0xfc00 << 16, 0x7fff << 16]),
        ("red.global.add.v2.f32 [sum], {low, high}", [0x7f80 << 48, 0xff80 << 48, 0x7fff << 48]),
    ];
    // The larger grid would run in waves, whose blocks do not see each other's sums.
    for ((addition, [plus, minus, nan]), blocks) in
        cases.map(|case| (case, 2)).into_iter().chain([(cases[0], 4000), (cases[2], 4000)])
    {
        let ptx = format!(
            ".version 8.1 .target sm_90 .address_size 64 .entry sum(.param .u64 a, .param .u64 b) {{
            .reg .b32 i, low, high; .reg .b64 terms, sum, term; .reg .pred p;
            ld.param.u64 terms, [a]; ld.param.u64 sum, [b]; mov.u32 i, %ctaid.x; mad.wide.u32 terms, i, 8, terms;
            wait: add.u32 i, i, 1; and.b32 low, i, 127; setp.ne.u32 p, low, 0; @p bra wait;
            ld.u64 term, [terms]; mov.b64 {{low, high}}, term; {addition}; }}"
        );
        let run = |middle, last| {
            let device = Simulator::builder().trap_nan().build().open(0)?;
            let (stream, mut terms) = (device.stream()?, vec![0; blocks]);
            (terms[blocks / 2 - 1], terms[blocks - 1]) = (middle, last);
            let (terms, sum) = (stream.upload(&terms)?, stream.zeros(2)?);
            // SAFETY: the simulator stops a kernel that breaks its promise.
            let kernel = unsafe { device.load(&ptx)?.kernel::<Sum>()? };
            stream.launch(&kernel, Launch::new(blocks as u32, 1), (&terms, &sum))?;
            stream.synchronize()
        };
        run(plus, plus).and(run(nan, minus)).and(run(plus, nan))?;
        let error = run(plus, minus).expect_err(addition);
        let Finding { kind, detail, .. } = error.cause().unwrap();
        assert!(
            *kind == FindingKind::Nan && detail.ends_with("inf in an atomic addition"),
            "{error}"
        );
    }
    Ok(())
}

#[test]
fn a_finding_shows_the_lines_that_allocated_its_buffer_and_queued_its_launch() -> Result<()> {
    let device = Simulator::new().open(0)?;
    let (stream, store) = (device.stream()?, kernels::bind::<kernels::Store>(&device)?);
    let (short, allocation) = (stream.zeros(4)?, line!());
    let (_, launch) = (stream.launch(&store, Launch::linear(1), (&short, 4, 1))?, line!());
    let report = stream.synchronize().unwrap_err().to_string();
    let lines = format!("\n  launched at {0}:{launch}\n  allocated at {0}:{allocation}\n", file!());
    assert!(report.contains(&lines), "{report}");
    assert!(
        report.contains("|     let (short, allocation) = ") && report.contains("- allocated"),
        "{report}"
    );
    Ok(())
}

#[test]
fn a_deadlock_names_the_word_that_is_waited_on() -> Result<()> {
    let device = Simulator::new().open(0)?;
    let stream = device.stream()?;
    let flag = stream.zeros(1)?;
    stream.launch(&kernels::bind::<kernels::Spin>(&device)?, Launch::linear(1), (&flag,))?;
    let report = stream.synchronize().unwrap_err().to_string();
    let place =
        format!("waiting on global address {:#x}: byte 0 of buffer \"flag\"", flag.address());
    assert!(report.contains(&place), "{report}");
    Ok(())
}
