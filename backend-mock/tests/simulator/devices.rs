//! A simulator with several GPUs.

use std::sync::{Arc, mpsc};

use twinhal::backend::intercept::{Interceptor, Next, Reply, Request, wrap};
use twinhal::backend::{Command, Place};
use twinhal::interop::Foreign;
use twinhal::{Device, ErrorKind, Platform, Result, Stream};
use twinhal_mock::Simulator;

#[test]
fn each_gpu_has_its_own_memory() -> Result<()> {
    let simulator = Simulator::builder().devices(2).memory(1 << 20).build();
    let (first, second) = (simulator.open(0)?, simulator.open(1)?);
    let _all = first.stream()?.alloc::<u8>(1 << 20)?;
    assert_eq!((first.free_memory()?, second.free_memory()?), (0, 1 << 20));
    assert_eq!((first.info().ordinal, second.info().ordinal), (0, 1));
    Ok(())
}

#[test]
fn a_gpu_that_waits_for_another_stays_behind_it() -> Result<()> {
    let simulator = Simulator::builder().devices(3).build();
    let devices = [simulator.open(0)?, simulator.open(1)?, simulator.open(2)?];
    let mut stream = devices[0].stream()?;
    let hold = devices[0].hold(&stream)?;
    let mut token = stream.upload(&[9u32])?;
    for device in &devices[1..] {
        let next = device.stream()?;
        let received = next.alloc(1)?;
        next.wait_for(&stream)?;
        next.copy_peer(&token, &received)?;
        (stream, token) = (next, received);
    }
    assert!(!devices[2].step()? && !stream.is_done()?);
    drop(hold);
    assert_eq!(stream.download(&token)?, [9]);
    Ok(())
}

#[test]
fn a_peer_copy_of_unwritten_memory_is_unwritten() -> Result<()> {
    let simulator = Simulator::builder().devices(2).build();
    let (first, second) = (simulator.open(0)?.stream()?, simulator.open(1)?);
    let (stream, source) = (second.stream()?, first.alloc::<u32>(4)?);
    first.fill(source.slice(..3)?, 1)?;
    stream.wait_for(&first)?;
    let target = stream.zeros(4)?;
    stream.copy_peer(&source, &target)?;
    stream.synchronize()?;
    assert_eq!(second.first_unwritten(&target)?, Some(3));
    Ok(())
}

#[test]
fn losing_one_gpu_loses_the_others_as_on_cuda() -> Result<()> {
    let simulator = Simulator::builder().devices(2).build();
    let (first, second) = (simulator.open(0)?.stream()?, simulator.open(1)?.stream()?);
    let unwritten = first.alloc::<u32>(1)?;
    let (graph, ()) = first.capture(|s| s.run_if(&unwritten, |_| Ok(())))?;
    first.replay(&graph)?;
    assert_eq!(first.synchronize().unwrap_err().kind(), ErrorKind::DeviceLost);
    assert_eq!(second.synchronize().unwrap_err().kind(), ErrorKind::DeviceLost);
    Ok(())
}

#[test]
fn devices_of_two_simulators_are_not_peers() -> Result<()> {
    let (ours, theirs) = (Simulator::new().open(0)?.stream()?, Simulator::new().open(0)?.stream()?);
    let (here, there) = (ours.zeros::<u32>(1)?, theirs.zeros::<u32>(1)?);
    for error in [ours.wait_for(&theirs).unwrap_err(), ours.copy_peer(&here, &there).unwrap_err()] {
        assert_eq!(error.kind(), ErrorKind::WrongDevice);
        assert!(error.to_string().contains("different platforms"), "{error}");
    }
    Ok(())
}

#[test]
fn devices_and_buffers_are_passed_through_pointers() -> Result<()> {
    fn echo(device: impl Device) -> Result<Vec<u8>> {
        let stream = device.stream()?;
        let shared = Arc::new(stream.alloc(1)?);
        stream.copy(Box::new(stream.upload(&[7_u8])?), Arc::clone(&shared))?;
        stream.download(shared)
    }
    let open = || Simulator::new().open(0);
    assert_eq!(echo(&mut open()?)?, [7]);
    assert_eq!(echo(Box::new(open()?) as Box<dyn Device>)?, [7]);
    assert_eq!(echo(Arc::new(open()?))?, [7]);
    Ok(())
}

#[test]
fn a_wait_through_a_peer_reports_its_host_functions_panic() -> Result<()> {
    let simulator = Simulator::builder().devices(3).build();
    let [first, second, third] = [0, 1, 2].map(|n| simulator.open(n).unwrap().stream().unwrap());
    third.wait_for(&first)?;
    first.call_host(|| panic!("on purpose"))?;
    third.synchronize()?;
    second.wait_for(&first)?;
    let last = simulator.open(2)?.stream()?;
    last.wait_for(&second)?;
    assert_eq!(last.synchronize().unwrap_err().kind(), ErrorKind::HostFunctionPanicked);
    first.synchronize()
}

#[test]
fn another_gpus_memory_cannot_be_adopted() -> Result<()> {
    let simulator = Simulator::builder().devices(2).build();
    let (first, second) = (simulator.open(0)?.stream()?, simulator.open(1)?.stream()?);
    let buffer = first.zeros::<u32>(4)?;
    first.synchronize()?;
    // SAFETY: the owner keeps the memory alive, and nothing else uses it.
    let adopt = |on: &Stream| unsafe { on.adopt::<u32>(buffer.address() + 4, 2, buffer.clone()) };
    assert_eq!(adopt(&second).unwrap_err().kind(), ErrorKind::WrongDevice);
    assert_eq!(first.download(adopt(&first)?)?, [0, 0]);
    Ok(())
}

#[test]
fn a_foreign_twin_that_uses_its_simulator_fails_and_does_not_hang() -> Result<()> {
    let simulator = Simulator::new();
    let stream = simulator.open(0)?.stream()?;
    let work = Foreign::cuda("work", |_| Ok(())).with_twin(move |_| simulator.open(0).map(drop));
    // SAFETY: it touches no memory.
    unsafe { stream.call_foreign(work, &[]) }?;
    assert!(stream.synchronize().unwrap_err().to_string().contains("cannot use a device"));
    Ok(())
}

#[test]
fn a_count_of_devices_outside_the_limits_is_an_error() -> Result<()> {
    for count in [0, 1025, usize::MAX] {
        let simulator = Simulator::builder().devices(count).build();
        for error in [simulator.devices().unwrap_err(), simulator.open(0).unwrap_err()] {
            assert_eq!(error.kind(), ErrorKind::InvalidArgument);
            assert!(error.message().ends_with(&format!("not {count}")), "{error}");
        }
    }
    assert_eq!(Simulator::builder().devices(64).build().devices()?.len(), 64);
    Ok(())
}

#[test]
fn a_backend_is_told_which_end_of_a_copy_is_on_which_peer() -> Result<()> {
    struct Ends(mpsc::Sender<(Place, Place)>);
    impl Interceptor for Ends {
        fn intercept(&self, request: Request<'_>, next: Next<'_>) -> Result<Reply> {
            if let Request::Submit { command: &Command::Copy { from, to, .. }, .. } = request {
                self.0.send((from, to)).unwrap();
            }
            next(request)
        }
    }
    let (simulator, (sender, copies)) = (Simulator::builder().devices(3).build(), mpsc::channel());
    // SAFETY: the interceptor passes every request on.
    let stream = unsafe { wrap(&simulator.open(1)?, Ends(sender)) }.stream()?;
    let peer = simulator.open(2)?.stream()?;
    let (here, there) = (stream.zeros::<u32>(1)?, peer.zeros(1)?);
    stream.wait_for(&peer)?;
    stream.copy_peer(&here, &there)?;
    stream.copy_peer(&there, &here)?;
    let (near, far) =
        (Place::Device(here.address()), Place::Peer { ordinal: 2, address: there.address() });
    assert_eq!(Vec::from_iter(copies.try_iter()), [(near, far), (far, near)]);
    stream.synchronize()
}
