//! Reductions, in the elements' own precision.

use bytemuck::Pod;
use half::{bf16, f16};
use twinhal_base::collective::Reduction;
use twinhal_base::dtype::Dtype;

trait Number: Pod {
    fn combine(self, other: Self, reduction: Reduction) -> Self;

    /// What an average does to each term, and to the sum. As in NCCL, floats are divided first.
    fn scale_term(self, _ranks: usize) -> Self {
        self
    }

    fn scale_sum(self, _ranks: usize) -> Self {
        self
    }
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            fn combine(self, other: Self, reduction: Reduction) -> Self {
                match reduction {
                    Reduction::Product => self.wrapping_mul(other),
                    Reduction::Max => self.max(other),
                    Reduction::Min => self.min(other),
                    _ => self.wrapping_add(other),
                }
            }

            fn scale_sum(self, ranks: usize) -> Self {
                (i128::from(self) / ranks as i128) as Self
            }
        }
    )*};
}
integers!(i8, u8, i32, u32, i64, u64);

macro_rules! floats {
    ($($type:ty: $round:expr),*) => {$(
        impl Number for $type {
            fn combine(self, other: Self, reduction: Reduction) -> Self {
                match reduction {
                    Reduction::Product => self * other,
                    Reduction::Max => $round(f64::from(self).max(other.into())),
                    Reduction::Min => $round(f64::from(self).min(other.into())),
                    _ => self + other,
                }
            }

            fn scale_term(self, ranks: usize) -> Self {
                self * $round(1.0 / ranks as f64)
            }
        }
    )*};
}
floats!(f16: f16::from_f64, bf16: bf16::from_f64, f32: |it| it as f32, f64: |it| it);

/// Reduces the ranks' `inputs` as a ring of them in that order does: each of as many parts starts at another
/// rank.
pub(super) fn reduce(dtype: Dtype, reduction: Reduction, inputs: &[Vec<u8>]) -> Vec<u8> {
    let reduce = match dtype {
        Dtype::I8 => round_the_ring::<i8>,
        Dtype::U8 => round_the_ring::<u8>,
        Dtype::I32 => round_the_ring::<i32>,
        Dtype::U32 => round_the_ring::<u32>,
        Dtype::I64 => round_the_ring::<i64>,
        Dtype::U64 => round_the_ring::<u64>,
        Dtype::F16 => round_the_ring::<f16>,
        Dtype::Bf16 => round_the_ring::<bf16>,
        Dtype::F32 => round_the_ring::<f32>,
        Dtype::F64 => round_the_ring::<f64>,
        _ => unreachable!("a call is checked when it is submitted"),
    };
    reduce(reduction, inputs)
}

fn round_the_ring<T: Number>(reduction: Reduction, inputs: &[Vec<u8>]) -> Vec<u8> {
    let (ranks, size) = (inputs.len(), size_of::<T>());
    let is_average = reduction == Reduction::Average;
    let mut output = vec![0; inputs[0].len()];
    let part = (output.len() / size).div_ceil(ranks).max(1);
    for (at, element) in output.chunks_exact_mut(size).enumerate() {
        let term = |input: &Vec<u8>| {
            let value: T = bytemuck::pod_read_unaligned(&input[at * size..][..size]);
            if is_average { value.scale_term(ranks) } else { value }
        };
        let (earlier, later) = inputs.split_at(at / part);
        let rest = later[1..].iter().chain(earlier).map(term);
        let value = rest.fold(term(&later[0]), |all, next| all.combine(next, reduction));
        let value = if is_average { value.scale_sum(ranks) } else { value };
        element.copy_from_slice(bytemuck::bytes_of(&value));
    }
    output
}
