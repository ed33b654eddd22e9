//! Setting every element to one value.

use std::array;

use twinhal::{Device, ErrorKind, Result, Stream, bf16, f16};

use crate::{Case, Outcome, cases, refused};

pub(super) const CASES: &[Case] = cases![
    a_fill_of_any_element_size_and_alignment_sets_exactly_its_view,
    a_fill_keeps_the_bits_of_floats,
    a_large_fill_reaches_its_last_element,
    a_fill_with_an_element_over_1024_bytes_is_refused,
];

/// Fills elements of `N` bytes at each misalignment, directly and in a graph.
fn fill_with_size<const N: usize>(stream: &Stream) -> Result<()> {
    let element: [u8; N] = array::from_fn(|index| (index % 255) as u8 + 1);
    for (offset, count, captured) in
        [(0, 1, false), (0, 37, true), (1, 37, false), (2, 5, true), (4, 300, false), (3, 2, true)]
    {
        let bytes = stream.zeros::<u8>(offset + N * count + 3)?;
        let target = bytes.slice(offset..offset + N * count)?.cast()?;
        if captured {
            stream.replay(&stream.capture(|s| s.fill(target, element))?.0)?;
        } else {
            stream.fill(target, element)?;
        }
        let expected = [vec![0; offset], element.repeat(count), vec![0; 3]].concat();
        assert!(stream.download(&bytes)? == expected, "{count} times {N} bytes at {offset}");
    }
    Ok(())
}

fn a_fill_of_any_element_size_and_alignment_sets_exactly_its_view(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    fill_with_size::<1>(&stream)?;
    fill_with_size::<2>(&stream)?;
    fill_with_size::<3>(&stream)?;
    fill_with_size::<4>(&stream)?;
    fill_with_size::<8>(&stream)?;
    fill_with_size::<12>(&stream)?;
    Ok(fill_with_size::<1024>(&stream)?)
}

fn a_fill_keeps_the_bits_of_floats(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    let (halves, brains, doubles) = (stream.alloc(3)?, stream.alloc(3)?, stream.alloc(3)?);
    stream.fill(&halves, f16::ONE)?;
    stream.fill(&brains, bf16::ONE)?;
    stream.fill(&doubles, -0.0f64)?;
    assert_eq!(stream.download(halves.cast::<u16>()?)?, [0x3c00; 3]);
    assert_eq!(stream.download(brains.cast::<u16>()?)?, [0x3f80; 3]);
    assert_eq!(stream.download(doubles.cast::<u64>()?)?, [1 << 63; 3]);
    Ok(())
}

fn a_large_fill_reaches_its_last_element(device: &impl Device) -> Outcome {
    let (stream, len) = (device.stream()?, (2 << 20) + 1);
    let buffer = stream.zeros::<u64>(len + 1)?;
    stream.fill(buffer.slice(..len)?, 0x0102_0304_0506_0708)?;
    assert_eq!(stream.download(buffer.slice(len - 1..)?)?, [0x0102_0304_0506_0708, 0]);
    Ok(())
}

fn a_fill_with_an_element_over_1024_bytes_is_refused(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    refused(stream.fill(stream.alloc(1)?, [1u8; 1025]), ErrorKind::InvalidArgument, "1025 bytes");
    Ok(())
}
