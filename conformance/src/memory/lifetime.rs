//! Memory that is dropped while work still needs it.

use twinhal::Device;

use crate::{Case, Outcome, Stall, cases};

pub(super) const CASES: &[Case] = cases![
    a_dropped_buffer_is_not_reused_under_another_streams_copy,
    a_dropped_buffer_outlives_readers_on_several_streams,
    a_dropped_pinned_buffer_is_not_reused_under_its_upload,
    polling_and_dropping_an_event_frees_nothing_early,
    a_buffer_outlives_the_stream_that_allocated_it,
];

fn a_dropped_buffer_is_not_reused_under_another_streams_copy(device: &impl Device) -> Outcome {
    let home = device.stream()?;
    let (source, target) = (home.upload(&[1u32; 256])?, home.alloc(256)?);
    let reader = home.fork()?;
    let stall = Stall::on(&reader)?;
    reader.copy(&source, &target)?;
    drop(source);
    let scribble = home.upload(&[2u32; 256])?;
    stall.release();
    assert_eq!(reader.download(&target)?, [1; 256]);
    assert_eq!(home.download(&scribble)?, [2; 256]);
    Ok(())
}

fn a_dropped_buffer_outlives_readers_on_several_streams(device: &impl Device) -> Outcome {
    let home = device.stream()?;
    let (source, targets) = (home.upload(&[1u32; 64])?, home.alloc(128)?);
    let (quick, slow) = (home.fork()?, home.fork()?);
    quick.copy(&source, targets.slice(..64)?)?;
    let stall = Stall::on(&slow)?;
    slow.copy(&source, targets.slice(64..)?)?;
    let address = source.address();
    drop(source);
    let scribbles = [home.upload(&[2u32; 64])?, quick.upload(&[3u32; 64])?];
    assert!(scribbles.iter().all(|scribble| scribble.address() != address));
    stall.release();
    home.wait_for(&quick)?;
    home.wait_for(&slow)?;
    assert_eq!(home.download(&targets)?, [1; 128]);
    Ok(())
}

fn a_dropped_pinned_buffer_is_not_reused_under_its_upload(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    let (buffer, first) = (stream.alloc::<u32>(256)?, device.pinned(256)?);
    first.write()?.fill(1);
    let stall = Stall::on(&stream)?;
    stream.copy(&first, &buffer)?;
    drop(first);
    let second = device.pinned::<u32>(256)?;
    second.write()?.fill(2);
    stall.release();
    assert_eq!(stream.download(&buffer)?, [1; 256]);
    Ok(())
}

fn polling_and_dropping_an_event_frees_nothing_early(device: &impl Device) -> Outcome {
    let (stream, other, host) = (device.stream()?, device.stream()?, device.pinned(256)?);
    let source = stream.upload(&[1u32; 256])?;
    let stall = Stall::on(&stream)?;
    stream.copy(&source, &host)?;
    assert!(!stream.record()?.is_done()?);
    let address = source.address();
    drop(source);
    assert_ne!(other.upload(&[2u32; 256])?.address(), address);
    stall.release();
    assert_eq!(*host.read()?, [1; 256]);
    Ok(())
}

fn a_buffer_outlives_the_stream_that_allocated_it(device: &impl Device) -> Outcome {
    let (home, other) = (device.stream()?, device.stream()?);
    let buffer = home.upload(&[1u32, 2])?;
    other.wait_for(&home)?;
    drop(home);
    assert_eq!(other.download(&buffer)?, [1, 2]);
    drop(buffer);
    assert_eq!(other.download(other.upload(&[3u32, 4])?)?, [3, 4]);
    Ok(())
}
