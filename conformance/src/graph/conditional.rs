//! `if` and `while`, decided on the device.

use twinhal::{Device, ErrorKind};

use crate::kernel::samples::{Increment, basic, multiply, one};
use crate::{Case, Outcome, cases, refused};

pub(super) const CASES: &[Case] = cases![
    an_if_reads_its_flag_at_each_replay,
    a_while_runs_until_its_flag_is_zero_and_later_nodes_wait,
    a_flag_can_come_from_an_earlier_node,
    conditionals_nest,
    a_body_can_be_empty,
    a_body_can_allocate_upload_copy_and_replay,
    a_node_in_a_body_can_be_updated_and_switched_off,
    a_conditional_that_cuda_cannot_run_is_refused,
];

/// The delta that makes `increment` count down.
const MINUS_ONE: u32 = u32::MAX;

fn an_if_reads_its_flag_at_each_replay(device: &impl Device) -> Outcome {
    let (stream, increment) = (device.stream()?, basic::<Increment>(device)?);
    let (flag, value) = (stream.alloc::<u32>(1)?, stream.zeros::<u32>(1)?);
    let (graph, _) =
        stream.capture(|s| s.run_if(&flag, |s| s.launch(&increment, one(), (&value, 1))))?;
    for (set, expected) in [(0, 0), (1, 1), (0, 1), (1 << 31, 2)] {
        stream.fill(&flag, set)?;
        stream.replay(&graph)?;
        assert_eq!(stream.download(&value)?, [expected]);
    }
    Ok(())
}

fn a_while_runs_until_its_flag_is_zero_and_later_nodes_wait(device: &impl Device) -> Outcome {
    let (stream, increment, multiply) =
        (device.stream()?, basic::<Increment>(device)?, multiply(device)?);
    let (left, value) = (stream.alloc::<u32>(1)?, stream.alloc::<u32>(1)?);
    let (graph, _) = stream.capture(|s| {
        s.fill(&value, 1)?;
        s.run_while(&left, |s| {
            s.fork()?.launch(&multiply, one(), (&value, 2))?;
            s.launch(&increment, one(), (&left, MINUS_ONE))
        })?;
        s.launch(&increment, one(), (&value, 1))
    })?;
    for rounds in [10, 0, 1] {
        stream.fill(&left, rounds)?;
        stream.replay(&graph)?;
        assert_eq!(stream.download(&value)?, [(1 << rounds) + 1]);
    }
    Ok(())
}

fn a_flag_can_come_from_an_earlier_node(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    let (flag, value) = (stream.zeros::<u32>(1)?, stream.zeros::<u32>(1)?);
    let (graph, _) = stream.capture(|s| {
        s.fill(&flag, 1)?;
        s.run_if(&flag, |s| s.fill(&value, 7))
    })?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&value)?, [7]);
    Ok(())
}

fn conditionals_nest(device: &impl Device) -> Outcome {
    let (stream, increment) = (device.stream()?, basic::<Increment>(device)?);
    let (outer, inner, total) = (stream.upload(&[4])?, stream.alloc(1)?, stream.zeros(1)?);
    let (graph, _) = stream.capture(|s| {
        s.run_while(&outer, |s| {
            s.copy(&outer, &inner)?;
            s.run_while(&inner, |s| {
                s.launch(&increment, one(), (&inner, MINUS_ONE))?;
                s.run_if(&inner, |s| s.launch(&increment, one(), (&total, 1)))
            })?;
            s.launch(&increment, one(), (&outer, MINUS_ONE))
        })
    })?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&total)?, [3 + 2 + 1]);
    Ok(())
}

fn a_body_can_be_empty(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    let (set, clear) = (stream.upload(&[1])?, stream.upload(&[0])?);
    let (graph, _) = stream.capture(|s| {
        s.run_if(&set, |_| Ok(()))?;
        s.run_while(&clear, |_| Ok(()))?;
        s.fill(&clear, 9)
    })?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&clear)?, [9]);
    Ok(())
}

fn a_body_can_allocate_upload_copy_and_replay(device: &impl Device) -> Outcome {
    let (stream, increment) = (device.stream()?, basic::<Increment>(device)?);
    let (left, host) = (stream.upload(&[3])?, device.pinned::<u64>(2)?);
    let (count_down, _) = stream.capture(|s| s.launch(&increment, one(), (&left, MINUS_ONE)))?;
    let (graph, ()) = stream.capture(|s| {
        s.run_while(&left, |s| {
            let pair = s.upload(&[5u64, 0])?;
            s.fill(pair.slice(1..)?, 1 << 40)?;
            s.copy(&pair, &host)?;
            s.replay(&count_down)
        })
    })?;
    stream.replay(&graph)?;
    assert_eq!((&*host.read()?, stream.download(&left)?[0]), (&[5, 1 << 40][..], 0));
    Ok(())
}

fn a_node_in_a_body_can_be_updated_and_switched_off(device: &impl Device) -> Outcome {
    let (stream, increment) = (device.stream()?, basic::<Increment>(device)?);
    let (flag, value) = (stream.upload(&[1])?, stream.zeros::<u32>(1)?);
    let (mut graph, node) =
        stream.capture(|s| s.run_if(&flag, |s| s.launch(&increment, one(), (&value, 1))))?;
    stream.replay(&graph)?;
    graph.update(&node, one(), (&value, 10))?;
    stream.replay(&graph)?;
    graph.set_enabled(&node, false)?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&value)?, [11]);
    Ok(())
}

fn a_conditional_that_cuda_cannot_run_is_refused(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    let (flag, pair) = (stream.zeros::<u32>(1)?, stream.zeros::<u32>(2)?);
    refused(stream.run_if(&flag, |_| Ok(())), ErrorKind::Capture, "only during a capture");
    let with_host = stream.capture(|s| s.run_while(&flag, |s| s.call_host(|| {})));
    refused(with_host, ErrorKind::Capture, "host function");
    let wide_flag = stream.capture(|s| s.run_if(&pair, |_| Ok(())));
    refused(wide_flag, ErrorKind::InvalidArgument, "2 elements");
    Ok(())
}
