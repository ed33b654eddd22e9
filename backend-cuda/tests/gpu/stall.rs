//! Some of the driver's calls wait for the whole context. None may be made while a host function
//! holds a stream, since that function may be waiting for the caller.

use twinhal::Device;
use twinhal_conformance::{Case, Outcome, Stall, cases};

use crate::kernels::{Add, PTX, add, one};

pub(crate) const CASES: &[Case] = cases![
    drops_do_not_wait_for_a_stalled_stream,
    allocations_and_copies_do_not_wait_for_a_stalled_stream,
    first_launches_do_not_wait_for_a_stalled_stream.isolated(),
    graphs_do_not_wait_for_a_stalled_stream,
    binding_a_kernel_does_not_wait_for_a_stalled_stream,
];

fn drops_do_not_wait_for_a_stalled_stream(device: &(impl Device + twinhal::Platform)) -> Outcome {
    let (stalled, stream, add) = (device.stream()?, device.stream()?, add(device, PTX)?);
    let (mut value, pinned) = (stream.zeros::<u32>(1)?, device.pinned::<u8>(300 << 20)?);
    let (graph, _) = stream.capture(|s| s.launch(&add, one(), (&mut value, 1)))?;
    stream.replay(&graph)?;
    stream.synchronize()?;
    let other = device.open(0)?;
    other.stream()?.zeros::<u8>(1)?;

    let stall = Stall::on(&stalled)?;
    drop((graph, add, value, pinned, other));
    stream.synchronize()?;
    device.pool().trim(0)?;
    drop(stream);
    stall.release();
    Ok(stalled.synchronize()?)
}

fn allocations_and_copies_do_not_wait_for_a_stalled_stream(device: &impl Device) -> Outcome {
    let stalled = device.stream()?;
    let stall = Stall::on(&stalled)?;
    drop(stalled.zeros::<u8>(33 << 20)?);
    let (stream, data) = (device.stream()?, vec![3_u8; 33 << 20]);
    device.pinned::<u8>(77 << 20)?;
    assert!(stream.download(stream.upload(&data)?)? == data);
    stall.release();
    Ok(())
}

fn first_launches_do_not_wait_for_a_stalled_stream(device: &impl Device) -> Outcome {
    let (stream, add) = (device.stream()?, add(device, PTX)?);
    let stall = Stall::on(&stream)?;
    let (mut value, wide) = (stream.zeros::<u32>(1)?, stream.alloc::<u64>(9)?);
    stream.launch(&add, one(), (&mut value, 1))?;
    stream.launch(&add, one().cooperative(), (&mut value, 1))?;
    stream.fill(&value, 0x0102_0304)?;
    stream.fill(&wide, 1)?;
    stream.copy(&wide, stream.alloc(9)?)?;
    stall.release();
    assert_eq!(stream.download(&wide)?, [1; 9]);
    Ok(())
}

fn graphs_do_not_wait_for_a_stalled_stream(device: &impl Device) -> Outcome {
    let (stream, add) = (device.stream()?, add(device, PTX)?);
    let (mut value, flag) = (stream.zeros::<u32>(1)?, stream.upload(&[1_u32])?);
    let stall = Stall::on(&stream)?;
    let (mut graph, node) = stream.capture(|s| {
        s.run_if(&flag, |s| s.launch(&add, one(), (&mut value, 100)))?;
        s.launch(&add, one(), (&mut value, 1))
    })?;
    for delta in 2..=4 {
        stream.replay(&graph)?;
        graph.update(&node, one(), (&mut value, delta))?;
    }
    drop(graph);
    stall.release();
    assert_eq!(stream.download(&value)?, [306]);
    Ok(())
}

fn binding_a_kernel_does_not_wait_for_a_stalled_stream(device: &impl Device) -> Outcome {
    let (stalled, stream, module) = (device.stream()?, device.stream()?, device.load(PTX)?);
    let stall = Stall::on(&stalled)?;
    stalled.zeros::<u32>(1)?;
    let mut value = stream.zeros::<u32>(1)?;
    // SAFETY: the kernel touches only value[0].
    stream.launch(&unsafe { module.kernel::<Add>() }?, one(), (&mut value, 1))?;
    assert_eq!(stream.download(&value)?, [1]);
    stall.release();
    Ok(())
}
