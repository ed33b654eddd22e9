//! Moving tensors between the device's memory and the host's. Gaps are neither read nor written.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use twinhal::dnn::{DataType, Layout};
use twinhal::{Result, bf16, f16};
use twinhal_ptx::Memory;

use super::array::Array;
use super::rows::Rows;
use super::unknown;
use crate::memory::engine_error;

/// Reads the tensor at `address`, and finds the first address in it that was never written.
pub(super) fn load(memory: &Memory, address: u64, layout: &Layout) -> Result<(Array, Option<u64>)> {
    let lengths = layout.shape().iter().zip(layout.strides());
    let stored: Vec<_> = lengths.map(|(&len, &stride)| if stride == 0 { 1 } else { len }).collect();
    let (mut array, mut unwritten) = (Array::filled(&stored, &layout.order(), 0.0), None);
    for (address, run) in runs(address, layout, &array) {
        let values = &mut array.data[run];
        let bytes = (values.len() * layout.data_type().size()) as u64;
        unwritten = unwritten.or(memory.first_unwritten(address, bytes).map_err(engine_error)?);
        let read = |bytes: &mut [u8]| memory.read(address, bytes).map_err(engine_error);
        match layout.data_type() {
            DataType::F32 => read(cast_slice_mut(values)),
            DataType::F16 => widen(values, read, f16::to_f32),
            DataType::Bf16 => widen(values, read, bf16::to_f32),
            DataType::I32 => widen(values, read, |x: i32| x as f32),
            other => Err(unknown(other)),
        }?;
    }
    array.strides.iter_mut().zip(stored).filter(|(_, len)| *len == 1).for_each(|(s, _)| *s = 0);
    Ok((Array { shape: layout.shape().to_vec(), ..array }, unwritten))
}

pub(super) fn store(memory: &mut Memory, address: u64, layout: &Layout, from: Array) -> Result<()> {
    let array = from.arranged(&layout.order());
    for (address, run) in runs(address, layout, &array) {
        let values = &array.data[run];
        let mut write = |bytes: &[u8]| memory.write(address, bytes).map_err(engine_error);
        match layout.data_type() {
            DataType::F32 => write(cast_slice(values)),
            DataType::F16 => write(cast_slice(&narrow(values, f16::from_f32))),
            DataType::Bf16 => write(cast_slice(&narrow(values, bf16::from_f32))),
            DataType::I32 => write(cast_slice(&narrow(values, |x| x as i32))),
            other => Err(unknown(other)),
        }?;
    }
    Ok(())
}

/// The stretches of `array` that are consecutive on the device too, each with its address.
fn runs(
    address: u64,
    layout: &Layout,
    array: &Array,
) -> impl Iterator<Item = (u64, std::ops::Range<usize>)> + use<> {
    let rows = Rows::new(&array.shape, &array.order, [layout.strides(), &array.strides]);
    let (size, step) = (layout.data_type().size(), rows.steps[0]);
    let (count, len) = if step == 1 { (1, rows.len) } else { (rows.len, 1) };
    rows.flat_map(move |[device, host]| {
        (0..count)
            .map(move |n| (address + ((device + n * step) * size) as u64, host + n..host + n + len))
    })
}

fn widen<T: Pod>(
    values: &mut [f32],
    read: impl FnOnce(&mut [u8]) -> Result<()>,
    convert: impl Fn(T) -> f32,
) -> Result<()> {
    let mut stored = vec![T::zeroed(); values.len()];
    read(cast_slice_mut(&mut stored))?;
    values.iter_mut().zip(stored).for_each(|(value, stored)| *value = convert(stored));
    Ok(())
}

fn narrow<T>(values: &[f32], convert: impl Fn(f32) -> T) -> Vec<T> {
    values.iter().copied().map(convert).collect()
}
