//! Tensor maps as arguments.

use twinhal::{Device, ErrorKind, Swizzle, TensorLayout, TensorMap, kernel};

use super::cluster::hopper;
use super::samples::one;
use crate::{Case, Outcome, cases, refused};

pub(super) const CASES: &[Case] = cases![
    a_load_takes_a_box_and_fills_what_is_outside_with_zeros,
    an_im2col_load_walks_through_padded_images,
    a_store_leaves_out_the_chunks_that_are_outside_the_tensor,
    a_map_keeps_its_buffer_alive_and_is_ordered_as_its_view,
    a_map_that_is_invalid_or_outgrows_its_view_is_refused,
];

kernel!(LoadBox = "load_box"(map: &TensorMap<u32>, x: i32, y: i32, out: &mut [u32], words: u32)
    requires map.sizes().iter().product::<u32>() == words && words as usize <= out.len().min(1024));
kernel!(LoadPixels = "load_pixels"(map: &TensorMap<u32>, x: i32, offset: u16, out: &mut [u32], words: u32)
    requires map.sizes().iter().product::<u32>() == words && words as usize <= out.len().min(1024));
kernel!(StoreBox = "store_box"(map: &mut TensorMap<u32>, x: i32, y: i32, first: u32)
    requires map.sizes().iter().product::<u32>() <= 1024);

/// 10 rows of 30 words, which are 32 apart.
fn matrix(tile: [u32; 2]) -> TensorLayout {
    TensorLayout::tiled(&[30, 10], &tile).strides(&[32])
}

fn a_load_takes_a_box_and_fills_what_is_outside_with_zeros(device: &impl Device) -> Outcome {
    let (load, stream) = (hopper::<LoadBox>(device)?, device.stream()?);
    let (tensor, out) = (stream.upload(&Vec::from_iter(1..=320))?, stream.alloc(128)?);
    let element = |x, y| {
        if (0..30).contains(&x) && (0..10).contains(&y) { (32 * y + x + 1) as u32 } else { 0 }
    };
    let plain = TensorMap::new(&tensor, &matrix([16, 8]))?;
    for (x, y) in [(4, 1), (20, 5), (-4, -3), (64, 0)] {
        stream.launch(&load, one(), (&plain, x, y, &out, 128))?;
        let expected = Vec::from_iter((0..128).map(|i| element(x + i % 16, y + i / 16)));
        assert_eq!(stream.download(&out)?, expected, "from {x}, {y}");
    }
    // Every other row, in which each chunk's place is flipped by the row's number.
    let swizzled =
        TensorMap::new(&tensor, &matrix([32, 8]).steps(&[2]).swizzle(Swizzle::Bytes128))?;
    stream.launch(&load, one(), (&swizzled, 0, 1, &out, 128))?;
    let expected =
        Vec::from_iter((0..128).map(|i| element((i % 32) ^ (i / 32 * 4), 1 + i / 32 * 2)));
    assert_eq!(stream.download(&out)?, expected);
    refused(
        stream.launch(&load, one(), (&plain, 0, 0, &out, 64)),
        ErrorKind::RequirementUnmet,
        "words",
    );
    Ok(())
}

fn an_im2col_load_walks_through_padded_images(device: &impl Device) -> Outcome {
    let (load, stream) = (hopper::<LoadPixels>(device)?, device.stream()?);
    let (images, out) = (stream.upload(&Vec::from_iter(1..=40))?, stream.alloc(40)?);
    // Two images of five pixels, for a filter of three.
    let map = TensorMap::new(&images, &TensorLayout::im2col(&[4, 5, 2], &[-1], &[-1], 4, 10))?;
    for tap in 0..3 {
        stream.launch(&load, one(), (&map, -1, tap as u16, &out, 40))?;
        let element = |i: i32| match i / 4 % 5 + tap - 1 {
            pixel @ 0..5 => (i / 20 * 20 + 4 * pixel + i % 4 + 1) as u32,
            _ => 0,
        };
        assert_eq!(stream.download(&out)?, Vec::from_iter((0..40).map(element)), "tap {tap}");
    }
    Ok(())
}

fn a_store_leaves_out_the_chunks_that_are_outside_the_tensor(device: &impl Device) -> Outcome {
    let (store, stream) = (hopper::<StoreBox>(device)?, device.stream()?);
    let tensor = stream.zeros::<u32>(400)?;
    let map = TensorMap::new(&tensor, &TensorLayout::tiled(&[26, 10], &[8, 4]).strides(&[32]))?;
    let (graph, _) = stream.capture(|s| s.launch(&store, one(), (&map, 24, 8, 100)))?;
    drop(map);
    stream.replay(&graph)?;
    let element = |i: u32| match (i % 32, i / 32) {
        (x @ 24..28, y @ 8..10) => 100 + 8 * (y - 8) + x - 24,
        _ => 0,
    };
    assert_eq!(stream.download(&tensor)?, Vec::from_iter((0..400).map(element)));
    let tight = TensorMap::new(&tensor.slice(..318)?, &matrix([4, 1]))?;
    refused(stream.launch(&store, one(), (&tight, 0, 0, 0)), ErrorKind::InvalidArgument, "chunks");
    Ok(())
}

fn a_map_keeps_its_buffer_alive_and_is_ordered_as_its_view(device: &impl Device) -> Outcome {
    let (load, store, stream) =
        (hopper::<LoadBox>(device)?, hopper::<StoreBox>(device)?, device.stream()?);
    let (map, out) =
        (TensorMap::new(&stream.zeros::<u32>(320)?, &matrix([4, 1]))?, stream.alloc(4)?);
    let other = stream.fork()?;
    stream.launch(&store, one(), (&map, 0, 0, 7))?;
    let _in_its_place = stream.zeros::<u32>(320)?;
    refused(other.launch(&load, one(), (&map, 0, 0, &out, 4)), ErrorKind::Unordered, "written");
    other.wait_for(&stream)?;
    other.launch(&load, one(), (&map, 0, 0, &out, 4))?;
    assert_eq!(other.download(&out)?, [7, 8, 9, 10]);
    Ok(())
}

fn a_map_that_is_invalid_or_outgrows_its_view_is_refused(device: &impl Device) -> Outcome {
    let (_, stream) = (hopper::<LoadBox>(device)?, device.stream()?);
    let tensor = stream.zeros::<u32>(318)?;
    TensorMap::new(&tensor, &matrix([4, 256]))?;
    let layouts = [
        (matrix([4, 257]), "257 elements"),
        (matrix([6, 1]), "24 bytes"),
        (matrix([16, 1]).swizzle(Swizzle::Bytes32), "swizzle"),
        (matrix([4, 1]).strides(&[31]), "stride"),
        (matrix([4, 1]).strides(&[36]), "its view has 1272"),
        (matrix([4, 1]).steps(&[9]), "step"),
        (matrix([4, 1]).fill_with_nan(), "NaN"),
        (TensorLayout::tiled(&[4; 6], &[4; 6]), "6 axes"),
        (TensorLayout::tiled(&[4, 4], &[4]), "not 2"),
        (TensorLayout::im2col(&[4, 5, 2], &[3], &[-2], 4, 1), "corners"),
    ];
    for (layout, words) in layouts {
        refused(TensorMap::new(&tensor, &layout), ErrorKind::InvalidArgument, words);
    }
    let layout = TensorLayout::tiled(&[8], &[4]);
    refused(
        TensorMap::new(&tensor.slice(1..)?, &layout),
        ErrorKind::InvalidArgument,
        "multiple of 16",
    );
    Ok(())
}
