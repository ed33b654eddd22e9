//! Replays among other work, and what a graph keeps alive.

use std::sync::{Arc, Mutex};

use twinhal::{Device, ErrorKind, Launch};

use crate::kernel::samples::{Add, Increment, basic, one};
use crate::{Case, Outcome, Stall, cases, refused};

pub(super) const CASES: &[Case] = cases![
    a_replay_is_order_checked_as_one_command,
    a_repeated_replay_still_meets_work_that_came_between,
    a_guard_on_pinned_memory_refuses_a_replay_that_uses_it,
    replays_of_one_graph_on_two_streams_do_not_overlap,
    a_graph_keeps_its_host_data_buffers_and_kernels_alive,
    a_graph_is_made_replayed_and_dropped_without_waiting,
    dropping_a_graph_and_then_its_buffer_leaves_nothing_pending,
    a_graph_of_a_thousand_buffers_runs_every_node,
];

fn a_replay_is_order_checked_as_one_command(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    let (input, output) = (stream.upload(&[4u32])?.named("in"), stream.alloc(1)?.named("out"));
    let (graph, _) = stream.capture(|s| s.copy(&input, &output))?;
    let other = device.stream()?;
    refused(other.replay(&graph), ErrorKind::Unordered, "Stream::replay");
    other.wait_for(&stream)?;
    other.replay(&graph)?;
    refused(stream.download(&output), ErrorKind::Unordered, "buffer \"out\"");
    refused(stream.fill(&input, 0), ErrorKind::Unordered, "buffer \"in\"");
    assert_eq!(stream.download(&input)?, other.download(&output)?);
    Ok(())
}

fn a_repeated_replay_still_meets_work_that_came_between(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    let (input, output) = (stream.upload(&[4u32])?, stream.alloc(1)?);
    let (graph, _) = stream.capture(|s| s.copy(&input, &output))?;
    stream.replay(&graph)?;
    stream.replay(&graph)?;
    let other = stream.fork()?;
    other.fill(&input, 5)?;
    refused(stream.replay(&graph), ErrorKind::Unordered, "Stream::fill");
    stream.wait_for(&other)?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&output)?, [5]);
    Ok(())
}

fn a_guard_on_pinned_memory_refuses_a_replay_that_uses_it(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    let (host, value) = (device.pinned::<u32>(1)?, stream.alloc(1)?);
    let (graph, _) = stream.capture(|s| s.copy(&host, &value))?;
    for round in 1..=2 {
        let mut guard = host.write()?;
        guard[0] = round;
        refused(stream.replay(&graph), ErrorKind::HeldByHost, "pinned buffer");
        drop(guard);
        stream.replay(&graph)?;
        assert_eq!(stream.download(&value)?, [round]);
    }
    Ok(())
}

fn replays_of_one_graph_on_two_streams_do_not_overlap(device: &impl Device) -> Outcome {
    let (first, second, log) =
        (device.stream()?, device.stream()?, Arc::new(Mutex::new(String::new())));
    let note = |letter| {
        let log = Arc::clone(&log);
        move || log.lock().expect("no panic").push(letter)
    };
    let (graph, ()) = first.capture(|s| "abc".chars().try_for_each(|c| s.call_host(note(c))))?;
    let stall = Stall::on(&first)?;
    [&first, &second, &first, &second].iter().try_for_each(|stream| stream.replay(&graph))?;
    stall.release();
    first.synchronize()?;
    second.synchronize()?;
    assert_eq!(*log.lock().expect("no panic"), "abc".repeat(4));
    Ok(())
}

fn a_graph_keeps_its_host_data_buffers_and_kernels_alive(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    let sum = stream.zeros::<u32>(64)?;
    let (add, short_lived, mut data) = (basic::<Add>(device)?, stream.alloc(64)?, vec![21; 64]);
    let (graph, _) = stream.capture(|s| {
        s.upload_into(&data, &short_lived)?;
        s.launch(&add, Launch::linear(64), (&short_lived, &short_lived, &sum, 64))
    })?;
    data.fill(0);
    drop((add, short_lived, data));
    let (scribble, host) = (stream.upload(&[9u32; 64])?, device.pinned::<u32>(64)?);
    host.write()?.fill(9);
    stream.replay(&graph)?;
    assert_eq!([stream.download(&sum)?, stream.download(&scribble)?], [[42; 64], [9; 64]]);
    Ok(())
}

fn a_graph_is_made_replayed_and_dropped_without_waiting(device: &impl Device) -> Outcome {
    let (stream, increment) = (device.stream()?, basic::<Increment>(device)?);
    let value = stream.zeros::<u32>(1)?;
    let stall = Stall::on(&stream)?;
    let (graph, _) = stream.capture(|s| s.launch(&increment, one(), (&value, 3)))?;
    stream.replay(&graph)?;
    drop(graph);
    stall.release();
    assert_eq!(stream.download(&value)?, [3]);
    Ok(())
}

fn dropping_a_graph_and_then_its_buffer_leaves_nothing_pending(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    let buffer = stream.alloc::<u32>(64)?;
    let (graph, _) = stream.capture(|s| s.fill(&buffer, 1))?;
    stream.replay(&graph)?;
    drop(graph);
    drop(buffer);
    assert_eq!(device.pool().usage()?.used, 0);
    assert_eq!(stream.download(stream.upload(&[2u32; 64])?)?, [2; 64]);
    stream.synchronize()?;
    Ok(device.health()?)
}

fn a_graph_of_a_thousand_buffers_runs_every_node(device: &impl Device) -> Outcome {
    let (stream, increment) = (device.stream()?, basic::<Increment>(device)?);
    let values = (0..1000).map(|_| stream.zeros(1)).collect::<Result<Vec<_>, _>>()?;
    let all = stream.alloc::<u32>(1000)?;
    let (graph, ()) = stream.capture(|s| {
        for (index, value) in values.iter().enumerate() {
            s.launch(&increment, one(), (value, index as u32))?;
            s.copy(value, all.slice(index..=index)?)?;
        }
        Ok(())
    })?;
    stream.replay(&graph)?;
    stream.replay(&graph)?;
    assert!(stream.download(&all)?.into_iter().eq((0..2000).step_by(2)));
    Ok(())
}
