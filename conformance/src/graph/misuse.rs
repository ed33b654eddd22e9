//! What a capture refuses, and what is left after it fails.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use twinhal::{Device, ErrorKind, Launch, Result, Stream};

use crate::kernel::samples::{Increment, basic, one};
use crate::{Case, Outcome, cases, refused};

pub(super) const CASES: &[Case] = cases![
    a_call_that_waits_is_refused_by_name_and_spoils_nothing,
    an_invalid_launch_leaves_the_capture_open,
    other_streams_refuse_the_work_of_a_capturing_thread,
    events_do_not_cross_the_edge_of_a_capture,
    unordered_branches_that_conflict_are_refused,
    an_error_or_a_panic_in_the_closure_leaves_the_stream_usable,
];

/// Asserts that `stream` runs work, and takes a new capture.
#[track_caller]
fn assert_usable(stream: &Stream) -> Outcome {
    let value = stream.upload(&[1u32])?;
    assert_eq!(stream.download(&value)?, [1]);
    stream.replay(&stream.capture(|s| s.fill(&value, 2))?.0)?;
    assert_eq!(stream.download(&value)?, [2]);
    Ok(())
}

fn a_call_that_waits_is_refused_by_name_and_spoils_nothing(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    let (value, event) = (stream.zeros::<u32>(1)?, stream.record()?);
    let host = device.pinned::<u32>(1)?;
    let (graph, _) = stream.capture(|s| {
        for (attempt, operation) in [
            (s.download(&value).map(drop), "Stream::download"),
            (s.synchronize(), "Stream::synchronize"),
            (host.read().map(drop), "Pinned::read"),
            (host.write().map(drop), "Pinned::write"),
            (s.is_done().map(drop), "Stream::is_done"),
            (s.record_timed().map(drop), "Stream::record_timed"),
            (s.capture(|_| Ok(())).map(drop), "Stream::capture"),
            (event.synchronize(), "Event::synchronize"),
            (event.is_done().map(drop), "Event::is_done"),
        ] {
            let error = refused(attempt, ErrorKind::Capture, "illegal during a capture");
            assert_eq!(error.operation(), Some(operation));
        }
        s.fill(&value, 1)
    })?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&value)?, [1]);
    assert_usable(&stream)
}

fn an_invalid_launch_leaves_the_capture_open(device: &impl Device) -> Outcome {
    let (stream, increment) = (device.stream()?, basic::<Increment>(device)?);
    let value = stream.zeros::<u32>(1)?;
    let (graph, _) = stream.capture(|s| {
        refused(
            s.launch(&increment, Launch::new(0, 1), (&value, 1)),
            ErrorKind::InvalidLaunch,
            "grid",
        );
        s.launch(&increment, one(), (&value, 2))
    })?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&value)?, [2]);
    Ok(())
}

fn other_streams_refuse_the_work_of_a_capturing_thread(device: &impl Device) -> Outcome {
    let (stream, other) = (device.stream()?, device.stream()?.named("other"));
    let value = other.zeros::<u32>(1)?;
    refused(stream.capture(|_| other.fill(&value, 1)), ErrorKind::Capture, "stream \"other\"");
    assert_eq!(other.download(&value)?, [0]);
    Ok(())
}

fn events_do_not_cross_the_edge_of_a_capture(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    let outside = stream.record()?;
    refused(stream.capture(|s| s.wait_for(&outside)), ErrorKind::Capture, "outside this capture");
    let (_, inside) = stream.capture(Stream::record)?;
    refused(stream.wait_for(&inside), ErrorKind::Capture, "recorded in a capture");
    refused(inside.is_done(), ErrorKind::Capture, "recorded in a capture");
    refused(stream.capture(|s| s.wait_for(&inside)), ErrorKind::Capture, "another capture");
    assert_usable(&stream)
}

fn unordered_branches_that_conflict_are_refused(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    let value = stream.zeros::<u32>(1)?.named("shared");
    let captured = stream.capture(|s| {
        s.fork()?.fill(&value, 1)?;
        s.fill(&value, 2)
    });
    refused(captured, ErrorKind::Unordered, "buffer \"shared\"");
    assert_usable(&stream)
}

fn an_error_or_a_panic_in_the_closure_leaves_the_stream_usable(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    let value = stream.zeros::<u32>(1)?;
    let failed = stream.capture(|s| s.fill(&value, 1).and_then(|_| s.synchronize()));
    refused(failed, ErrorKind::Capture, "Stream::synchronize");
    let panic = |s: &Stream| -> Result<()> {
        s.fill(&value, 1)?;
        resume_unwind(Box::new(()))
    };
    assert!(catch_unwind(AssertUnwindSafe(|| stream.capture(panic))).is_err());
    assert_eq!(stream.download(&value)?, [0]);
    assert_usable(&stream)
}
