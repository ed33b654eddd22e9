//! Simulated ranks: what they find, the faults that they can be given, and how many there can be.

use std::collections::BTreeSet;
use std::panic::catch_unwind;
use std::thread;
use std::time::Duration;

use twinhal::collective::Reduction::{Max, Sum};
use twinhal::collective::{Communicator, Group, Options, UniqueId};
use twinhal::{Buffer, Concurrent, Device, Error, ErrorKind, Launch, Platform, Result, Stream};
use twinhal_mock::finding::{RankFinding, RankFindingKind};
use twinhal_mock::{Finding, FindingKind, RankFault, SimulatedDevice, Simulator};

/// No test waits for it.
const FOREVER: Duration = Duration::from_secs(3600);
const BRIEFLY: Duration = Duration::from_millis(50);

struct Rank {
    index: usize,
    device: SimulatedDevice,
    world: Communicator,
    stream: Stream,
    data: Buffer<f32>,
}

impl Rank {
    fn sum(&self) -> Result<Vec<f32>> {
        self.world.on(&self.stream).all_reduce(&self.data, &self.data, Sum)?;
        self.stream.download(&self.data)
    }
}

fn ranks(count: usize, seed: u64, timeout: Duration) -> Result<Vec<Rank>> {
    let simulator = Simulator::builder().devices(count).seed(seed).patience(FOREVER).build();
    let devices = (0..count).map(|it| simulator.open(it)).collect::<Result<Vec<_>>>()?;
    let worlds = Options::new().timeout(timeout).join_timeout(FOREVER).all(&devices)?;
    let rank = |(device, world): (SimulatedDevice, Communicator)| {
        let stream = device.stream()?;
        let data = stream.upload(&[world.rank() as f32; 4])?;
        Ok(Rank { index: world.rank(), device, world, stream, data })
    };
    devices.into_iter().zip(worlds).map(rank).collect()
}

/// Every rank stays until all have finished.
fn each<R: Send>(ranks: &[Rank], body: impl Fn(&Rank) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(ranks.iter().map(|rank| scope.spawn(|| body(rank))));
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

/// From one thread.
fn sum_together(ranks: &[Rank]) -> Result<()> {
    let mut group = Group::new();
    for Rank { world, stream, data, .. } in ranks {
        group.on(world, stream).all_reduce(data, data, Sum)?;
    }
    group.submit()
}

#[track_caller]
fn found<T>(result: &Result<T>, kind: RankFindingKind, words: &[&str]) {
    let error: &Error = result.as_ref().err().expect("the call fails");
    assert_eq!(error.kind(), ErrorKind::Communication, "{error}");
    assert_eq!(error.cause::<RankFinding>().map(|it| it.kind), Some(kind), "{error}");
    words.iter().for_each(|it| assert!(error.to_string().contains(it), "no {it:?} in {error}"));
}

fn at(line: u32) -> String {
    format!("ranks.rs:{line}")
}

#[test]
fn each_difference_between_ranks_is_named_with_their_calls() -> Result<()> {
    type Call = fn(&Rank) -> Result<()>;
    let (usual, line): (Call, _) =
        (|r| r.world.on(&r.stream).reduce(&r.data, &r.data, Sum, 0), line!());
    let others: [(&str, Call); 5] = [
        ("operation", |r| r.world.on(&r.stream).all_reduce(&r.data, &r.data, Sum)),
        ("count", |r| r.world.on(&r.stream).reduce(r.data.slice(1..)?, &r.data, Sum, 0)),
        ("type", |r| r.world.on(&r.stream).reduce(r.data.cast::<u32>()?, r.data.cast()?, Sum, 0)),
        ("reduction", |r| r.world.on(&r.stream).reduce(&r.data, &r.data, Max, 0)),
        ("root", |r| r.world.on(&r.stream).reduce(&r.data, &r.data, Sum, 1)),
    ];
    for (aspect, other) in others {
        let call = |r: &Rank| if r.index == 2 { other(r) } else { usual(r) };
        for result in
            each(&ranks(4, 0, FOREVER)?, |r| call(r).and_then(|()| r.stream.synchronize()))
        {
            let usual = "ranks 0-1, 3: called reduce (Sum) to rank 0 of 4 f32, by the call at ";
            let words =
                [&format!("disagree on the {aspect}"), usual, "rank 2: called", "ranks.rs:"];
            found(&result, RankFindingKind::Mismatch, &words);
            // Formatting may have moved the call to a line of its own.
            let text = result.unwrap_err().to_string();
            assert!(text.contains(&at(line)) || text.contains(&at(line - 1)), "{text}");
        }
    }
    Ok(())
}

#[test]
fn a_message_of_another_length_is_a_mismatch() -> Result<()> {
    let results = each(&ranks(2, 0, FOREVER)?, |r| {
        match r.index {
            0 => r.world.on(&r.stream).send(&r.data, 1)?,
            _ => r.world.on(&r.stream).receive(r.data.slice(1..)?, 0)?,
        }
        r.stream.synchronize()
    });
    let words = ["the count", "send to rank 1 of 4 f32", "receive from rank 0 of 3 f32"];
    results.iter().for_each(|it| found(it, RankFindingKind::Mismatch, &words));
    Ok(())
}

#[test]
fn an_absent_rank_is_named_with_its_last_call() -> Result<()> {
    let ranks = ranks(3, 0, BRIEFLY)?;
    sum_together(&ranks)?;
    let words = ["rank 2 to start a collective", "rank 2: last called all_reduce", "waiting in"];
    each(&ranks[..2], Rank::sum)
        .iter()
        .for_each(|it| found(it, RankFindingKind::AbsentRank, &words));
    Ok(())
}

#[test]
fn a_rank_that_has_left_is_found_at_once() -> Result<()> {
    let mut ranks = ranks(2, 0, FOREVER)?;
    ranks.pop();
    found(&ranks[0].sum(), RankFindingKind::AbsentRank, &["rank 1, which has left"]);
    Ok(())
}

#[test]
fn one_thread_needs_a_group_for_several_ranks() -> Result<()> {
    found(&ranks(2, 0, BRIEFLY)?[0].sum(), RankFindingKind::AbsentRank, &["put them in a group"]);
    Ok(())
}

#[test]
fn ranks_that_clash_cannot_join() -> Result<()> {
    let simulator = Simulator::builder().devices(2).patience(FOREVER).build();
    let join = |id, (gpu, rank, ranks)| Communicator::join(&simulator.open(gpu)?, id, rank, ranks);
    let ids = [(); 3].map(|()| UniqueId::new(&simulator.open(0).unwrap()).unwrap());
    let clashes =
        [((1, 0, 2), "two join as rank 0"), ((1, 1, 3), "how many"), ((0, 1, 2), "GPU 0")];
    for (id, (second, words)) in ids.iter().zip(clashes) {
        thread::scope(|scope| {
            let first = scope.spawn(|| join(id, (0, 0, 2)));
            found(&join(id, second), RankFindingKind::Mismatch, &[words]);
            found(&first.join().unwrap(), RankFindingKind::Mismatch, &[words]);
        });
    }
    let foreign = UniqueId::new(&Simulator::new().open(0)?)?;
    found(&join(&foreign, (0, 0, 1)), RankFindingKind::Mismatch, &["not this machine's"]);
    Ok(())
}

#[test]
fn opposite_orders_are_found_on_any_streams_and_one_order_is_not() -> Result<()> {
    for (is_opposite, has_two_streams) in [(false, true), (true, true), (true, false)] {
        let results = each(&ranks(2, 0, FOREVER)?, |r| {
            let other = r.world.split(&r.stream, Some(0), 0)?.unwrap();
            let stream = if has_two_streams { r.device.stream()? } else { r.stream.clone() };
            let data = stream.zeros::<u32>(1)?;
            let first = || r.world.on(&r.stream).all_reduce(&r.data, &r.data, Sum);
            let second = || other.on(&stream).broadcast(&data, &data, 0);
            second()?;
            match is_opposite && r.index == 1 {
                true => second().and_then(|()| first())?,
                false => first().and_then(|()| second())?,
            }
            r.stream.synchronize().and(stream.synchronize())
        });
        let words =
            ["on GPU 0, first all_reduce", "on GPU 1, first broadcast", "of communicator 2"];
        for result in results {
            match is_opposite {
                true => found(&result, RankFindingKind::OppositeOrders, &words),
                false => result?,
            }
        }
    }
    Ok(())
}

#[test]
fn opposite_orders_of_first_calls_are_found() -> Result<()> {
    let ranks = ranks(2, 0, Duration::from_secs(1))?;
    let devices = Vec::from_iter(ranks.iter().map(|rank| &rank.device));
    let others = Options::new().timeout(FOREVER).all(&devices)?;
    let results = each(&ranks, |r| match r.index {
        0 => r.sum().inspect_err(|_| others[0].abort().unwrap()).map(drop),
        _ => others[1].on(&r.stream).all_reduce(&r.data, &r.data, Sum),
    });
    found(&results[0], RankFindingKind::OppositeOrders, &["rank 1 of communicator 2: waiting in"]);
    Ok(())
}

#[test]
fn ranks_that_both_send_first_are_a_deadlock() -> Result<()> {
    for is_connected in [false, true] {
        let results = each(&ranks(2, 0, FOREVER)?, |r| {
            let ((from, to), peer) = (r.data.split_at(2)?, 1 - r.index);
            if is_connected {
                let mut group = Group::new();
                group.on(&r.world, &r.stream).send(from, peer)?;
                group.on(&r.world, &r.stream).receive(to, peer)?;
                group.submit()?;
            }
            r.world.on(&r.stream).send(from, peer)?;
            r.world.on(&r.stream).receive(to, peer)?;
            r.stream.synchronize()
        });
        let words = ["rank 0: waiting in send to rank 1", "rank 1: waiting in send to rank 0"];
        results.iter().for_each(|it| found(it, RankFindingKind::UnmatchedMessage, &words));
    }
    Ok(())
}

#[test]
fn a_send_with_no_receive_fails_a_test_that_never_waits_for_it() {
    let ended = catch_unwind(|| {
        let mut ranks = ranks(2, 0, FOREVER).unwrap();
        let mut group = Group::new();
        group.on(&ranks[0].world, &ranks[0].stream).send(&ranks[0].data, 1).unwrap();
        group.on(&ranks[1].world, &ranks[1].stream).receive(&ranks[1].data, 0).unwrap();
        group.submit().and_then(|()| ranks[1].stream.synchronize()).unwrap();
        ranks[0].world.on(&ranks[0].stream).send(&ranks[0].data, 1).unwrap();
        ranks.reverse();
    });
    let report = ended.unwrap_err().downcast::<String>().unwrap();
    assert!(report.contains("rank 0: waiting in send to rank 1"), "{report}");
}

#[test]
fn writing_what_a_failed_collective_has_left_to_a_file_fails() -> Result<()> {
    let (ranks, directory) = (ranks(2, 0, FOREVER)?, tempfile::tempdir().unwrap());
    ranks[1].device.inject_rank_fault(RankFault::Dies { after: 1 })?;
    let results = each(&ranks, |r| {
        r.sum()?;
        let file =
            twinhal::storage::File::create(&r.device, directory.path().join(r.index.to_string()))?;
        r.world.on(&r.stream).all_reduce(&r.data, &r.data, Sum)?;
        file.queue_write(&r.stream, 0, &r.data)?.wait().map(drop)
    });
    results.iter().for_each(|it| found(it, RankFindingKind::DeadRank, &["rank 1 has died"]));
    Ok(())
}

#[test]
fn a_group_may_not_send_and_receive_one_variable() -> Result<()> {
    let [rank] = &ranks(1, 0, FOREVER)?[..] else { unreachable!() };
    let ptx = ".version 8.0 .target sm_70 .address_size 64 .visible .global .u32 v[2]; .entry k() { ret; }";
    let (variable, mut group) = (rank.device.load(ptx)?.variable::<u32>("v")?, Group::new());
    group.on(&rank.world, &rank.stream).send(&variable, 0)?;
    group.on(&rank.world, &rank.stream).receive(&variable, 0)?;
    assert!(group.submit().unwrap_err().to_string().contains("and one writes them"));
    Ok(())
}

#[test]
fn a_rank_can_be_made_to_die_and_the_others_can_go_on() -> Result<()> {
    let mut ranks = ranks(3, 0, FOREVER)?;
    ranks[2].device.inject_rank_fault(RankFault::Dies { after: 1 })?;
    for (first, second) in each(&ranks, |r| (r.sum(), r.sum())) {
        assert_eq!(first?, [3.0; 4]);
        found(&second, RankFindingKind::DeadRank, &["rank 2 has died"]);
    }
    let survivors = Communicator::all(&[&ranks[0].device, &ranks[1].device])?;
    ranks.pop();
    for (rank, world) in ranks.iter_mut().zip(survivors) {
        rank.world = world;
        rank.stream.fill(&rank.data, 1.0)?;
    }
    each(&ranks, Rank::sum).into_iter().try_for_each(|it| it.map(|it| assert_eq!(it, [2.0; 4])))
}

#[test]
fn a_slow_rank_delays_the_others_or_times_them_out_in_no_real_time() -> Result<()> {
    let ranks = ranks(2, 0, FOREVER)?;
    ranks[1].device.inject_rank_fault(RankFault::Slow(FOREVER / 2))?;
    let start = ranks[0].stream.record_timed()?;
    sum_together(&ranks)?;
    let end = ranks[0].stream.record_timed()?;
    assert_eq!(ranks[0].stream.download(&ranks[0].data)?, [1.0; 4]);
    assert!(end.elapsed_since(&start)? >= FOREVER / 2);

    ranks[1].device.inject_rank_fault(RankFault::Slow(FOREVER * 2))?;
    let words = ["rank 1 is 7200s late"];
    each(&ranks, Rank::sum).iter().for_each(|it| found(it, RankFindingKind::AbsentRank, &words));
    Ok(())
}

#[test]
fn the_seed_decides_the_order_of_a_sum_of_floats() -> Result<()> {
    let sum = |seed| {
        let ranks = ranks(4, seed, FOREVER)?;
        ranks
            .iter()
            .try_for_each(|r| r.stream.fill(&r.data, [1e8, 1.0, -1e8, 2.0][r.index]).map(drop))?;
        sum_together(&ranks)?;
        Ok::<_, Error>(ranks[0].stream.download(&ranks[0].data)?[0].to_bits())
    };
    let sums = (0..8).map(sum).collect::<Result<Vec<_>>>()?;
    assert!(BTreeSet::from_iter(&sums).len() > 1, "{sums:?}");
    assert_eq!(sum(3)?, sums[3]);
    Ok(())
}

#[test]
fn an_unwritten_element_spoils_only_its_own_result() -> Result<()> {
    let mut ranks = ranks(2, 0, FOREVER)?;
    ranks[1].data = ranks[1].stream.alloc(4)?;
    ranks[1].stream.fill(ranks[1].data.slice(..3)?, 5.0)?;
    sum_together(&ranks)?;
    assert_eq!(ranks[0].stream.download(ranks[0].data.slice(..3)?)?, [5.0; 3]);
    let error = ranks[0].stream.download(&ranks[0].data).unwrap_err();
    assert!(error.to_string().contains("uninitialized"), "{error}");
    Ok(())
}

#[test]
fn a_rank_that_runs_far_ahead_keeps_out_no_other() -> Result<()> {
    let sums = each(&ranks(3, 0, FOREVER)?, |r| {
        (0..1500).try_for_each(|_| r.world.on(&r.stream).all_reduce(&r.data, &r.data, Max))?;
        r.sum()
    });
    sums.into_iter().try_for_each(|it| it.map(|it| assert_eq!(it, [6.0; 4])))
}

#[test]
fn there_can_be_128_ranks() -> Result<()> {
    let results = each(&ranks(128, 1, FOREVER)?, |r| {
        let row = r.world.split(&r.stream, Some(r.index as u32 / 8), 0)?.unwrap();
        let largest = r.stream.alloc(4)?;
        row.on(&r.stream).all_reduce(&r.data, &largest, Max)?;
        assert_eq!(r.stream.download(&largest)?, [(r.index | 7) as f32; 4]);
        r.sum()
    });
    results.into_iter().try_for_each(|it| it.map(|it| assert_eq!(it, [8128.0; 4])))
}

#[test]
fn a_race_through_a_peers_memory_is_found() -> Result<()> {
    twinhal::kernel!(Update = "update"(word: &mut [u32], value: u32));
    let run = |instruction: &str, second_gpu| {
        let ptx = format!(
            ".version 8.4\n.target sm_70\n.address_size 64
            .visible .entry update(.param .u64 word, .param .u32 value) {{
                .reg .u64 p;  ld.param.u64 p, [word];
                .reg .u32 v;  ld.param.u32 v, [value];
                {instruction}.u32 [p], v;
            }}"
        );
        let simulator = Simulator::builder().devices(2).build();
        let (owner, peer) = (simulator.open(0)?, simulator.open(second_gpu)?);
        peer.enable_peer_access(&owner)?;
        let streams = [owner.stream()?, peer.stream()?];
        let word = streams[0].zeros::<u32>(1)?;
        streams[0].synchronize()?;
        for (stream, value) in streams.iter().zip([1, 2]) {
            // SAFETY: it touches only that word.
            let update = unsafe { stream.device().load(&ptx)?.kernel::<Update>() }?;
            stream.launch(&update, Launch::linear(1), (Concurrent(&word), value))?;
        }
        streams[1].synchronize().and_then(|()| streams[0].download(&word))
    };
    assert_eq!(run("red.sys.add", 1)?, [3]);
    assert_eq!(run("red.gpu.add", 0)?, [3]);
    for instruction in ["red.gpu.add", "st"] {
        let error = run(instruction, 1).unwrap_err();
        assert_eq!(error.cause::<Finding>().map(|it| it.kind), Some(FindingKind::Race), "{error}");
        assert!(error.to_string().contains("on GPU 1"), "{error}");
    }
    Ok(())
}
