//! Copies in every direction.

use twinhal::{Device, ErrorKind};

use crate::{Case, Outcome, Stall, cases, refused};

pub(super) const CASES: &[Case] = cases![
    a_copy_between_buffers_moves_exactly_its_bytes,
    copies_go_through_pinned_memory_in_every_direction,
    a_copy_between_pinned_buffers_keeps_its_place_in_the_stream,
    slices_of_any_size_and_alignment_round_trip,
    an_upload_is_finished_with_its_slice_when_it_returns,
    an_upload_from_a_pinned_guard_is_finished_when_it_returns,
    a_download_into_a_pinned_guard_holds_the_data_when_it_returns,
    a_small_upload_does_not_wait_for_the_stream,
    a_copy_between_different_lengths_is_refused,
    a_copy_within_a_buffer_is_refused_only_if_it_overlaps,
];

/// Bytes that differ from their neighbours, with a period that divides no chunk size.
fn pattern(len: usize) -> Vec<u8> {
    (1..=251).cycle().take(len).collect()
}

fn a_copy_between_buffers_moves_exactly_its_bytes(device: &impl Device) -> Outcome {
    let (stream, data) = (device.stream()?, pattern(600));
    let source = stream.upload(&data)?;
    for (from, to, len) in [(0, 0, 600), (1, 2, 1), (3, 0, 257), (0, 7, 512), (599, 599, 1)] {
        let (target, mut expected) = (stream.zeros::<u8>(600)?, vec![0; 600]);
        stream.copy(source.slice(from..from + len)?, target.slice(to..to + len)?)?;
        expected[to..to + len].copy_from_slice(&data[from..from + len]);
        assert_eq!(stream.download(&target)?, expected);
    }
    Ok(())
}

fn copies_go_through_pinned_memory_in_every_direction(device: &impl Device) -> Outcome {
    let (stream, data) = (device.stream()?, pattern(999));
    let (first, second, third) = (device.pinned(999)?, device.pinned(999)?, device.pinned(1001)?);
    let buffer = stream.alloc(999)?;
    first.write()?.copy_from_slice(&data);
    stream.copy(&first, &buffer)?;
    stream.copy(&buffer, &second)?;
    stream.copy(&second, third.slice(1..1000)?)?;
    assert_eq!(*third.read()?, [&[0], &data[..], &[0]].concat());
    Ok(())
}

fn a_copy_between_pinned_buffers_keeps_its_place_in_the_stream(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    let (value, first, second) = (stream.upload(&[9u32])?, device.pinned(1)?, device.pinned(1)?);
    let stall = Stall::on(&stream)?;
    stream.copy(&value, &first)?;
    stream.copy(&first, &second)?;
    stall.release();
    assert_eq!(*second.read()?, [9]);
    Ok(())
}

fn slices_of_any_size_and_alignment_round_trip(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    for len in [1, 4095, 64 << 10, (64 << 10) + 1, (9 << 20) + 3] {
        let data = pattern(251).repeat(len / 251 + 1);
        let (buffer, mut back) = (stream.zeros::<u8>(len + 2)?, vec![0xee; len + 3]);
        stream.upload_into(&data[1..=len], buffer.slice(1..=len)?)?;
        stream.download_into(&buffer, &mut back[1..])?;
        assert!(back == [&[0xee, 0], &data[1..=len], &[0]].concat(), "{len} bytes differ");
    }
    Ok(())
}

fn an_upload_is_finished_with_its_slice_when_it_returns(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    for len in [16, 1 << 20] {
        let mut data = vec![1u8; len];
        let buffer = stream.upload(&data)?;
        data.fill(2);
        assert!(stream.download(&buffer)? == vec![1; len], "{len} bytes were read late");
    }
    Ok(())
}

fn an_upload_from_a_pinned_guard_is_finished_when_it_returns(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    for len in [16, 1 << 20] {
        let host = device.pinned::<u8>(len)?;
        let mut data = host.write()?;
        data.fill(1);
        // The driver would queue a copy from page-locked memory, and read it after this delay.
        stream.call_host(|| std::thread::sleep(std::time::Duration::from_millis(20)))?;
        let buffer = stream.upload(&data)?;
        data.fill(2);
        assert!(stream.download(&buffer)? == vec![1; len], "{len} bytes were read late");
    }
    Ok(())
}

fn a_download_into_a_pinned_guard_holds_the_data_when_it_returns(device: &impl Device) -> Outcome {
    let (stream, host) = (device.stream()?, device.pinned::<u32>(2)?);
    let (buffer, mut data) = (stream.upload(&[1, 2])?, host.write()?);
    stream.call_host(|| std::thread::sleep(std::time::Duration::from_millis(20)))?;
    stream.download_into(&buffer, &mut data)?;
    assert_eq!(*data, [1, 2]);
    Ok(())
}

fn a_small_upload_does_not_wait_for_the_stream(device: &impl Device) -> Outcome {
    let (stream, expected) = (device.stream()?, pattern(64 << 10));
    let (buffer, mut data) = (stream.alloc(expected.len())?, expected.clone());
    let stall = Stall::on(&stream)?;
    stream.upload_into(&data, &buffer)?;
    data.fill(0);
    stall.release();
    assert!(stream.download(&buffer)? == expected);
    Ok(())
}

fn a_copy_between_different_lengths_is_refused(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    let (three, four) = (stream.upload(&[1u32; 3])?, stream.upload(&[2u32; 4])?);
    let attempts = [
        stream.copy(&three, &four).map(drop),
        stream.copy(&three, &device.pinned(4)?).map(drop),
        stream.upload_into(&[0; 3], &four),
        stream.download_into(&three, &mut [0; 4]),
    ];
    for attempt in attempts {
        refused(attempt, ErrorKind::InvalidArgument, "3 elements and the target has 4");
    }
    assert_eq!(stream.download(&four)?, [2; 4]);
    Ok(())
}

fn a_copy_within_a_buffer_is_refused_only_if_it_overlaps(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    let buffer = stream.upload(&[1u32, 2, 3, 4])?;
    let overlapping = stream.copy(buffer.slice(..2)?, buffer.slice(1..3)?);
    refused(overlapping, ErrorKind::InvalidArgument, "overlap in bytes 4..8");
    stream.copy(buffer.slice(..2)?, buffer.slice(2..)?)?;
    assert_eq!(stream.download(&buffer)?, [1, 2, 1, 2]);
    Ok(())
}
