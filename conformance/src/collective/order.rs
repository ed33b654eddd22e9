//! Collectives among other work: on streams, in the order check, and in graphs.

use twinhal::collective::Group;
use twinhal::collective::Reduction::Sum;
use twinhal::{Device, ErrorKind};

use crate::harness::{RANKS, Rank};
use crate::kernel::samples::{Increment, basic, one};
use crate::{Case, Outcome, Stall, refused};

pub(super) const CASES: &[Case] = on_ranks![
    a_collective_runs_in_its_streams_order,
    the_order_check_covers_its_memory_and_its_communicator,
    a_buffer_outlives_a_queued_collective,
    a_captured_collective_runs_at_each_replay,
    a_captured_group_can_be_recaptured,
    a_conditional_holds_no_collective,
];

fn a_collective_runs_in_its_streams_order(rank: &Rank) -> Outcome {
    let (increment, stream) = (basic::<Increment>(rank)?, &rank.stream);
    let mut value = rank.numbers(1)?;
    rank.meet()?;
    let stall = Stall::on(stream)?;
    stream.launch(&increment, one(), (&mut value, 1))?;
    rank.calls().all_reduce(&value, &value, Sum)?;
    stream.launch(&increment, one(), (&mut value, 10))?;
    assert!(!stream.is_done()?);
    stall.release();
    assert_eq!(stream.download(&value)?, [614]);
    Ok(())
}

fn the_order_check_covers_its_memory_and_its_communicator(rank: &Rank) -> Outcome {
    let (first, second) = (&rank.stream, &rank.stream()?);
    let (from, to, other) = (rank.numbers(1)?, first.alloc(1)?, second.upload(&[1_u32])?);
    first.synchronize()?;
    rank.calls().all_reduce(&from, &to, Sum)?;
    refused(second.fill(&from, 0), ErrorKind::Unordered, "Calls::all_reduce");
    refused(second.copy(&to, &other), ErrorKind::Unordered, "Calls::all_reduce");
    let on_second = || rank.world.on(second).all_reduce(&other, &other, Sum);
    refused(on_second(), ErrorKind::Unordered, "communicator");
    second.wait_for(first)?;
    on_second()?;
    assert_eq!([second.download(&to)?, second.download(&other)?], [[600], [4]]);
    Ok(())
}

fn a_buffer_outlives_a_queued_collective(rank: &Rank) -> Outcome {
    let (from, to, other) = (rank.numbers(256)?, rank.stream.alloc(256)?, rank.stream()?);
    let stall = Stall::on(&rank.stream)?;
    rank.calls().all_reduce(&from, &to, Sum)?;
    drop(from);
    let scribbled = other.alloc::<u32>(256)?;
    other.fill(&scribbled, 0)?;
    stall.release();
    assert_eq!(rank.stream.download(&to)?, Vec::from_iter((0..256).map(|at| 600 + 4 * at)));
    Ok(other.synchronize()?)
}

fn a_captured_collective_runs_at_each_replay(rank: &Rank) -> Outcome {
    let (increment, stream) = (basic::<Increment>(rank)?, &rank.stream);
    let mut value = stream.zeros::<u32>(1)?;
    let (graph, ()) = stream.capture(|stream| {
        stream.launch(&increment, one(), (&mut value, 1))?;
        rank.world.on(stream).all_reduce(&value, &value, Sum)?;
        rank.world.on(stream).all_reduce(&value, &value, Sum)
    })?;
    assert_eq!(stream.download(&value)?, [0]);
    stream.replay(&graph)?;
    rank.calls().all_reduce(&value, &value, Sum)?;
    stream.replay(&graph)?;
    drop(graph);
    assert_eq!(stream.download(&value)?, [(16 * 4 + 1) * 16]);
    Ok(())
}

fn a_captured_group_can_be_recaptured(rank: &Rank) -> Outcome {
    let (from, to) = (rank.numbers(1)?, rank.stream.alloc::<u32>(1)?);
    let rotate = |stream: &_, by: usize| {
        let mut group = Group::new();
        group.on(&rank.world, stream).send(&from, (rank.index + RANKS - by) % RANKS)?;
        group.on(&rank.world, stream).receive(&to, (rank.index + by) % RANKS)?;
        group.submit()
    };
    let (mut graph, ()) = rank.stream.capture(|stream| rotate(stream, 1))?;
    rank.stream.replay(&graph)?;
    assert_eq!(rank.stream.download(&to)?, [[100, 200, 300, 0][rank.index]]);
    graph.recapture(&rank.stream, |stream| rotate(stream, 2))?;
    rank.stream.replay(&graph)?;
    assert_eq!(rank.stream.download(&to)?, [[200, 300, 0, 100][rank.index]]);
    Ok(())
}

fn a_conditional_holds_no_collective(rank: &Rank) -> Outcome {
    let (flag, value) = (rank.numbers(1)?, rank.numbers(1)?);
    let captured = rank.stream.capture(|stream| {
        stream.run_if(&flag, |body| rank.world.on(body).all_reduce(&value, &value, Sum))
    });
    refused(captured, ErrorKind::Capture, "a collective cannot be in the body");
    Ok(rank.meet()?)
}
