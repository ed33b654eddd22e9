//! Streams as queues.

use std::sync::mpsc;
use std::time::Duration;

use twinhal::{Device, ErrorKind};

use crate::kernel::samples::{Increment, basic, multiply, one};
use crate::{Case, Outcome, Stall, cases, refused};

pub(super) const CASES: &[Case] = cases![
    work_on_a_stream_runs_in_order,
    every_priority_up_to_the_highest_runs_work,
    a_new_stream_is_done,
    a_query_does_not_wait_and_repeated_ones_see_the_work_finish,
    synchronize_returns_after_all_queued_work,
    an_idle_stream_does_not_wait_for_a_busy_one,
    work_runs_though_the_host_never_waits,
    dropping_a_stream_neither_waits_for_its_work_nor_cancels_it,
    thousands_of_commands_queue_without_a_wait_of_the_users,
    a_queue_has_room_for_900_fills_or_45_host_functions_or_3_mib_of_uploads,
];

fn work_on_a_stream_runs_in_order(device: &impl Device) -> Outcome {
    let (stream, increment, multiply) =
        (device.stream()?, basic::<Increment>(device)?, multiply(device)?);
    let value = stream.zeros::<u32>(1)?;
    let stall = Stall::on(&stream)?;
    for digit in 1..=9 {
        stream.launch(&multiply, one(), (&value, 10))?;
        stream.launch(&increment, one(), (&value, digit))?;
    }
    stall.release();
    assert_eq!(stream.download(&value)?, [123_456_789]);
    Ok(())
}

fn every_priority_up_to_the_highest_runs_work(device: &impl Device) -> Outcome {
    let highest = device.info().limits.highest_priority;
    for priority in 0..=highest {
        let stream = device.stream_with_priority(priority)?;
        assert_eq!((stream.priority(), stream.fork()?.priority()), (priority, priority));
        assert_eq!(stream.download(stream.upload(&[priority])?)?, [priority]);
    }
    refused(device.stream_with_priority(highest + 1), ErrorKind::InvalidArgument, "priority");
    Ok(())
}

fn a_new_stream_is_done(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    assert!(stream.is_done()?);
    Ok(stream.synchronize()?)
}

fn a_query_does_not_wait_and_repeated_ones_see_the_work_finish(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    let stall = Stall::on(&stream)?;
    assert!(!stream.is_done()? && !stream.is_done()?);
    stall.release();
    while !stream.is_done()? {
        std::thread::yield_now();
    }
    Ok(())
}

fn synchronize_returns_after_all_queued_work(device: &impl Device) -> Outcome {
    let (stream, (sender, finished)) = (device.stream()?, mpsc::channel());
    stream.call_host(|| std::thread::sleep(Duration::from_millis(20)))?;
    stream.call_host(move || _ = sender.send(()))?;
    stream.synchronize()?;
    assert_eq!(finished.try_recv(), Ok(()));
    assert!(stream.is_done()?);
    Ok(())
}

fn an_idle_stream_does_not_wait_for_a_busy_one(device: &impl Device) -> Outcome {
    let (busy, idle) = (device.stream()?, device.stream()?);
    let stall = Stall::on(&busy)?;
    idle.synchronize()?;
    assert!(device.stream()?.is_done()?);
    stall.release();
    Ok(())
}

fn work_runs_though_the_host_never_waits(device: &impl Device) -> Outcome {
    let (stream, (sender, finished)) = (device.stream()?, mpsc::channel());
    let _buffer = stream.zeros::<u32>(4)?;
    stream.call_host(move || _ = sender.send(()))?;
    Ok(finished.recv_timeout(Duration::from_secs(5))?)
}

fn dropping_a_stream_neither_waits_for_its_work_nor_cancels_it(device: &impl Device) -> Outcome {
    let (stream, (sender, finished)) = (device.stream()?, mpsc::channel());
    let stall = Stall::on(&stream)?;
    stream.call_host(move || _ = sender.send(()))?;
    drop(stream);
    stall.release();
    Ok(finished.recv_timeout(Duration::from_secs(5))?)
}

fn thousands_of_commands_queue_without_a_wait_of_the_users(device: &impl Device) -> Outcome {
    let (stream, increment) = (device.stream()?, basic::<Increment>(device)?);
    let value = stream.zeros::<u32>(1)?;
    for _ in 0..3000 {
        stream.launch(&increment, one(), (&value, 1))?;
    }
    assert_eq!(stream.download(&value)?, [3000]);
    Ok(())
}

fn a_queue_has_room_for_900_fills_or_45_host_functions_or_3_mib_of_uploads(
    device: &impl Device,
) -> Outcome {
    let (stream, data) = (device.stream()?, vec![1_u8; 64 << 10]);
    let buffer = stream.upload(&data)?;
    let fill = || stream.fill(&buffer, 2).map(drop);
    let calls: [(usize, &dyn Fn() -> twinhal::Result<()>); 3] = [
        (900, &fill),
        (45, &|| stream.call_host(|| ()).and_then(|()| fill())),
        (48, &|| stream.upload_into(&data, &buffer)),
    ];
    for (count, call) in calls {
        let stall = Stall::on(&stream)?;
        (0..count).try_for_each(|_| call())?;
        stall.release();
        stream.synchronize()?;
    }
    Ok(())
}
