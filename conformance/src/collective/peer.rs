//! Kernels that use a peer's memory: on the first and last GPU, or with only one, that one opened twice.

use twinhal::{Device, ErrorKind, Launch, Platform, Stream};

use crate::kernel::samples::{Add, Increment, basic, one};
use crate::{Case, Outcome, Stall, cases, refused, require};

pub(super) const CASES: &[Case] = cases![
    a_kernel_reads_and_writes_a_peers_buffers,
    peer_access_goes_one_way_and_is_not_captured,
    the_order_check_and_lifetimes_cover_a_peers_kernel,
];

/// The first one's kernels can use the second one's memory.
fn two_streams(platform: &impl Platform) -> Outcome<(Stream, Stream)> {
    let (first, last) = (platform.open(0)?, platform.open(platform.devices()?.len() - 1)?);
    require("peer access", first.enable_peer_access(&last))?;
    first.enable_peer_access(&last)?;
    Ok((first.stream()?.named("first"), last.stream()?.named("second")))
}

fn a_kernel_reads_and_writes_a_peers_buffers(platform: &impl Platform) -> Outcome {
    let (first, second) = two_streams(platform)?;
    let (add, here) = (basic::<Add>(first.device())?, first.upload(&[1, 2])?);
    let (there, mut sum) = (second.upload(&[10, 20])?, second.alloc(2)?);
    first.wait_for(&second)?;
    first.launch(&add, Launch::linear(2), (&here, &there, &mut sum, 2))?;
    second.wait_for(&first)?;
    assert_eq!(second.download(&sum)?, [11, 22]);
    Ok(())
}

fn peer_access_goes_one_way_and_is_not_captured(platform: &impl Platform) -> Outcome {
    let (first, second) = two_streams(platform)?;
    let (ours, theirs) =
        (basic::<Increment>(first.device())?, basic::<Increment>(second.device())?);
    let (mut here, mut there) = (first.zeros::<u32>(1)?, second.zeros::<u32>(1)?);
    first.synchronize().and(second.synchronize())?;
    let wrong = ErrorKind::WrongDevice;
    refused(second.launch(&theirs, one(), (&mut here, 1)), wrong, "enable_peer_access");
    refused(first.launch(&theirs, one(), (&mut here, 1)), wrong, "another device");
    refused(first.capture(|it| it.launch(&ours, one(), (&mut there, 1))), wrong, "another device");
    Ok(())
}

fn the_order_check_and_lifetimes_cover_a_peers_kernel(platform: &impl Platform) -> Outcome {
    let (first, second) = two_streams(platform)?;
    let (add, mut sum) = (basic::<Add>(first.device())?, first.alloc(256)?);
    let there = second.upload(&[1_u32; 256])?;
    let mut launch = || first.launch(&add, Launch::linear(256), (&there, &there, &mut sum, 256));
    refused(launch(), ErrorKind::Unordered, "first.wait_for(&second)");
    second.synchronize()?;
    let stall = Stall::on(&first)?;
    launch()?;
    refused(second.fill(&there, 0), ErrorKind::Unordered, "Stream::launch");
    drop(there);
    let scribbled = second.alloc::<u32>(256)?;
    second.fill(&scribbled, 7)?;
    stall.release();
    assert_eq!(first.download(&sum)?, [2; 256]);
    Ok(second.synchronize()?)
}
