//! Products of a few rows with many weights, plain or quantized, on tensor cores.

mod neighbours;
mod schedule;
#[cfg(test)]
mod tests;

use std::mem::offset_of;

use bytemuck::Zeroable;
use twinhal::DeviceInfo;
use twinhal::backend::dnn::{Fusion, Primitive, Region};
use twinhal::dnn::{DataType, Layout, Quantization};

use super::job::{Divisor, merge};
use super::nest::{LoopNest, axis, is_vectorizable};
use super::{Addresses, Call, Family};
use neighbours::Joined;
use schedule::{BAND, LINE, LINES, Thin};

static FLOATS: Family = Family::new(include_str!("floats.ptx"));
static INTEGERS: Family = Family::new(include_str!("integers.ptx"));
static FP8: Family = Family::new(include_str!("fp8.ptx"));

/// Each band of rows unpacks the weights anew. Past this many, unpacking them into memory is faster.
const MAX_QUANTIZED_ROWS: usize = 4 * BAND;
/// Tensor cores truncate their sums, so longer ones would drift.
const MAX_TERMS: usize = 1 << 16;
/// The fewest quantized weights that can share a scale.
const MIN_SPAN: usize = 32;

/// Where a kernel's input is, from those of its step.
#[derive(Clone, Copy, Debug)]
struct Address {
    input: usize,
    offset: u64,
}

impl Address {
    fn of(input: usize) -> Self {
        Self { input, offset: 0 }
    }
}

/// The part of a call's parameter that depends on its step.
#[derive(Clone, Debug)]
pub(super) struct Binding {
    inputs: Vec<Address>,
    /// A bit for each of the step's inputs that the kernel reads early, if all are constant.
    weights: u32,
    /// The bytes that the matrix of weights spans.
    matrix_bytes: u64,
}

impl Binding {
    pub(super) fn matrix(&self) -> (usize, u64) {
        (self.inputs[1].input, self.matrix_bytes)
    }

    pub(super) fn apply(&self, parameter: &mut [u8], at: Addresses<'_>) {
        let inputs = Vec::from_iter(self.inputs.iter().map(|it| at.inputs[it.input] + it.offset));
        let flag = u32::from(self.weights & !at.constants == 0).to_ne_bytes();
        for (start, bytes) in [
            (offset_of!(Thin, next_weights), bytemuck::bytes_of(&at.next_weights)),
            (0, bytemuck::cast_slice(&inputs)),
            (offset_of!(Thin, has_constant_weights), &flag[..]),
        ] {
            parameter[start..][..bytes.len()].copy_from_slice(bytes);
        }
    }
}

/// The launch for `region`, if it is a product that suits these kernels.
pub(super) fn product(region: &Region, gpu: &DeviceInfo) -> Option<Call> {
    call(Joined::alone(region, 0), gpu)
}

/// The same for a product with its neighbours.
pub(super) fn fused(fusion: &Fusion, gpu: &DeviceInfo) -> Option<Call> {
    let call = call(Joined::new(fusion.product()?)?, gpu)?;
    Some(Call { output: fusion.members.len() - 1, ..call })
}

fn call(Joined { region, mut addresses, partner, norm }: Joined, gpu: &DeviceInfo) -> Option<Call> {
    let (anchor, left) = (region.anchor.as_ref()?, region.inputs.first()?);
    let (&terms, &columns) = left.shape().last().zip(region.outputs[0].shape().last())?;
    let (rows, data_type) = (left.elements() / terms, left.data_type());
    let norm_weights = norm.as_ref().map_or(&[][..], |norm| &norm.weights);
    let suits = gpu.compute_capability.sm() >= 80
        && matches!(data_type, DataType::F16 | DataType::Bf16)
        && is_vectorizable(left, left.shape().len() - 1)
        && terms <= MAX_TERMS
        && region.inputs.len() + norm_weights.len() <= Region::MAX_INPUTS
        && region.epilogue.len() <= Region::MAX_EPILOGUE
        && !region.has_64_bit_values();
    suits.then_some(())?;

    let mut thin = Thin::zeroed();
    (thin.terms, thin.left_pitch) = (terms as u32, (row_stride(left)? * data_type.size()) as u32);
    (thin.partner, thin.width) =
        (partner as u32, if partner > 0 { LINES / 2 } else { LINES } as u32);
    let (family, format) = match anchor.primitive {
        Primitive::Matmul if rows <= BAND => {
            (&FLOATS, describe_floats(&mut thin, &region.inputs[1])?)
        }
        Primitive::QuantizedMatmul(format) if rows <= MAX_QUANTIZED_ROWS => {
            describe_quantized(&mut thin, format, &region.inputs[2])?
        }
        _ => return None,
    };

    let mut nest = LoopNest::new(&region)?;
    nest.outer = merge(nest.outer.drain(..));
    thin.job = nest.job();
    (thin.job.rows, thin.job.columns) = (rows as u32, columns as u32);
    (thin.first_operand, thin.end_operand) = (anchor.inputs as u32, addresses.len() as u32);
    for (input, &address) in
        [&mut thin.norm_scale, &mut thin.norm_bias].into_iter().zip(norm_weights)
    {
        *input = addresses.len() as u32;
        addresses.push(address);
    }
    if let Some(norm) = &norm {
        (thin.job.kind, thin.job.scale) = (norm.kind as u32, norm.epsilon);
    }

    let launch = thin.schedule(&gpu.limits)?;
    let name = format!("thin_{format}_{}_{}", data_type.name(), rows.min(BAND).next_multiple_of(8));
    let weights = addresses[1..anchor.inputs].iter().chain(norm_weights);
    let weights = weights.fold(0, |all, address| all | 1 << address.input);
    let matrix_bytes = (region.inputs[1].span() * region.inputs[1].data_type().size()) as u64;
    let binding = Some(Binding { inputs: addresses, weights, matrix_bytes });
    Some(Call { binding, ..Call::new(family, &name, launch, &thin) })
}

/// The elements from one row to the next, if all the rows of a batch are evenly spaced.
fn row_stride(matrices: &Layout) -> Option<usize> {
    let axes = matrices.shape().iter().zip(matrices.strides()).rev().skip(1).rev();
    match merge(axes.map(|(&len, &stride)| axis(len, [stride])))[..] {
        [] => Some(0),
        [rows] => Some(rows.strides[0]),
        _ => None,
    }
}

/// Returns the name of their layout, as in BLAS.
fn describe_floats(thin: &mut Thin, weights: &Layout) -> Option<&'static str> {
    let (shape, strides, terms) = (weights.shape(), weights.strides(), weights.shape().len() - 2);
    let is_shared =
        shape[..terms].iter().zip(strides).all(|(&len, &stride)| len == 1 || stride == 0);
    let (name, pitch) = match is_shared {
        true if is_vectorizable(weights, terms) => ("nt", strides[terms + 1]),
        // Half a tile would be half a sector of memory.
        true if is_vectorizable(weights, terms + 1) && thin.partner == 0 => ("nn", strides[terms]),
        _ => return None,
    };
    (thin.weight_pitch, thin.column_bytes) = (2 * pitch as u32, 2 * thin.terms);
    Some(name)
}

fn describe_quantized(
    thin: &mut Thin,
    format: Quantization,
    scales: &Layout,
) -> Option<(&'static Family, &'static str)> {
    let (terms, groups, packing) =
        (thin.terms as usize, scales.shape()[1], format.weights_per_element());
    let (group, step_terms) = (terms / groups, LINE * packing);
    let span = step_terms.min(1 << group.trailing_zeros());
    (thin.group, thin.groups) = (Divisor::new(group), groups as u32);
    (thin.spans, thin.span_shift) = ((step_terms / span) as u32, span.ilog2());
    [thin.weight_pitch, thin.column_bytes] = [(terms / packing) as u32; 2];
    (span >= MIN_SPAN).then_some(match format {
        Quantization::Int8 => (&INTEGERS, "int8"),
        Quantization::Int4 => (&INTEGERS, "int4"),
        Quantization::F8E4M3 => (&FP8, "e4m3"),
        Quantization::F8E5M2 => (&FP8, "e5m2"),
    })
}
