//! cuBLAS's products of matrices, which are column-major.
#![allow(clippy::too_many_arguments, reason = "the header's")]

use super::handle::{Blas, Settings};
use super::{Compute, element, factor, size, transposes, vector};
use crate::api::entry::{EntryPoint, functions};
use crate::driver::memory::Region;
use crate::ffi::{Call, Handle, In, Result, Status, ensure, unsupported};
use crate::math::{Element, Factor, Gemm, Matrix};

pub(super) const FUNCTIONS: &[EntryPoint] = functions! {
    "cublasHgemm" => typed::<HALF, 64>,
    "cublasSgemm_v2" => typed::<SINGLE, 68>,
    "cublasDgemm_v2" => typed::<DOUBLE, 70>,
    "cublasHgemmStridedBatched" => typed_strided::<HALF, 64>,
    "cublasSgemmStridedBatched" => typed_strided::<SINGLE, 68>,
    "cublasDgemmStridedBatched" => typed_strided::<DOUBLE, 70>,
    "cublasHgemmBatched" => typed_batched::<HALF, 64>,
    "cublasSgemmBatched" => typed_batched::<SINGLE, 68>,
    "cublasDgemmBatched" => typed_batched::<DOUBLE, 70>,
    "cublasGemmEx" => single,
    "cublasGemmStridedBatchedEx" => strided,
    "cublasGemmBatchedEx" => batched,
    "cublasGemmGroupedBatchedEx" => grouped,
    "cublasSgemmGroupedBatched" => typed_grouped::<SINGLE, 68>,
    "cublasDgemmGroupedBatched" => typed_grouped::<DOUBLE, 70>,
    "cublasSgemmEx" => in_single_precision,
    "cublasSgemv_v2" => matrix_vector::<SINGLE>,
    "cublasDgemv_v2" => matrix_vector::<DOUBLE>,
};

// The numbers of `cudaDataType`.
const SINGLE: u32 = 0;
const DOUBLE: u32 = 1;
const HALF: u32 = 2;

/// A matrix's address, its type, its leading dimension, and the elements from it to the next of its batch.
#[derive(Clone, Copy)]
struct Operand(u64, u32, i32, i64);

impl Operand {
    /// The matrices that have `shape` after `operation`.
    fn matrix(self, operation: u32, shape: [usize; 3]) -> Result<Matrix> {
        let (Self(address, data_type, pitch, stride), transposes) = (self, transposes(operation)?);
        let (address, element, pitch) =
            (Region::device_address(address), element(data_type)?, size(pitch)?);
        ensure(pitch >= shape[1 + usize::from(transposes)].max(1), Status::INVALID_VALUE)?;
        let stride = size(stride).map_err(|_| unsupported("cuBLAS with a negative stride"))?;
        let strides = if transposes { [stride, pitch, 1] } else { [stride, 1, pitch] };
        Ok(Matrix { address, element, shape, strides })
    }
}

/// Which products there are.
#[derive(Clone, Copy)]
enum Batch {
    Strided(i32),
    /// The operands are arrays of pointers. These are the first index and the count.
    Pointers(usize, i32),
}

fn describe(
    call: &Call,
    settings: &Settings,
    [of_a, of_b]: [u32; 2],
    [m, n, k]: [i32; 3],
    factors: [In<u8>; 2],
    [a, b, c]: [Operand; 3],
    batch: Batch,
    compute: u32,
) -> Result<Gemm> {
    let (count, pointers) = match batch {
        Batch::Strided(count) => (size(count)?, None),
        Batch::Pointers(first, count) => (1, Some([first, first + size(count)?])),
    };
    let (m, n, k) = (size(m)?, size(n)?, size(k)?);
    let matrices = [
        a.matrix(of_a, [count, m, k])?,
        b.matrix(of_b, [count, k, n])?,
        c.matrix(0, [count, m, n])?,
    ];
    product(call, settings, matrices, factors, Compute::new(compute)?, pointers)
}

fn product(
    call: &Call,
    settings: &Settings,
    [a, b, c]: [Matrix; 3],
    factors: [In<u8>; 2],
    compute: Compute,
    pointers: Option<[usize; 2]>,
) -> Result<Gemm> {
    compute.check([a, b, c].map(|matrix| matrix.element))?;
    let [alpha, beta] = factors.map(|it| match c.shape.contains(&0) {
        true => Ok(Factor::Value(0.0)),
        false => factor(it, compute.scale, settings.has_device_pointers),
    });
    let (matrices, factors, tf32) =
        ([a, b, c, c], [alpha?, beta?], compute.tf32 || settings.allows_tf32());
    Ok(Gemm { name: call.name, matrices, factors, bias: None, activation: None, tf32, pointers })
}

pub(super) fn submit(call: &Call, settings: &Settings, gemm: Gemm) -> Result<()> {
    if gemm.matrices[3].shape.contains(&0) { Ok(()) } else { settings.submit(call, gemm) }
}

#[rustfmt::skip]
fn strided(
    call: &Call, blas: Handle<Blas>, of_a: u32, of_b: u32, m: i32, n: i32, k: i32, alpha: In<u8>,
    a: u64, a_type: u32, a_pitch: i32, a_stride: i64,
    b: u64, b_type: u32, b_pitch: i32, b_stride: i64, beta: In<u8>,
    c: u64, c_type: u32, c_pitch: i32, c_stride: i64, count: i32, compute: u32,
) -> Result<()> {
    let operands = [
        Operand(a, a_type, a_pitch, a_stride),
        Operand(b, b_type, b_pitch, b_stride),
        Operand(c, c_type, c_pitch, c_stride),
    ];
    let (settings, batch) = (&Settings::of(blas)?, Batch::Strided(count));
    submit(call, settings, describe(call, settings, [of_a, of_b], [m, n, k], [alpha, beta], operands, batch, compute)?)
}

#[rustfmt::skip]
fn single(
    call: &Call, blas: Handle<Blas>, of_a: u32, of_b: u32, m: i32, n: i32, k: i32, alpha: In<u8>,
    a: u64, a_type: u32, a_pitch: i32, b: u64, b_type: u32, b_pitch: i32, beta: In<u8>,
    c: u64, c_type: u32, c_pitch: i32, compute: u32,
) -> Result<()> {
    strided(
        call, blas, of_a, of_b, m, n, k, alpha, a, a_type, a_pitch, 0, b, b_type, b_pitch, 0, beta,
        c, c_type, c_pitch, 0, 1, compute,
    )
}

#[rustfmt::skip]
fn batched(
    call: &Call, blas: Handle<Blas>, of_a: u32, of_b: u32, m: i32, n: i32, k: i32, alpha: In<u8>,
    a: u64, a_type: u32, a_pitch: i32, b: u64, b_type: u32, b_pitch: i32, beta: In<u8>,
    c: u64, c_type: u32, c_pitch: i32, count: i32, compute: u32,
) -> Result<()> {
    let operands =
        [Operand(a, a_type, a_pitch, 0), Operand(b, b_type, b_pitch, 0), Operand(c, c_type, c_pitch, 0)];
    let (settings, batch) = (&Settings::of(blas)?, Batch::Pointers(0, count));
    submit(call, settings, describe(call, settings, [of_a, of_b], [m, n, k], [alpha, beta], operands, batch, compute)?)
}

/// Each pointer to a number is to an array, with an entry for each group.
#[rustfmt::skip]
fn grouped(
    call: &Call, blas: Handle<Blas>, of_a: In<u32>, of_b: In<u32>, m: In<i32>, n: In<i32>, k: In<i32>,
    alpha: In<u8>, a: u64, a_type: u32, a_pitch: In<i32>, b: u64, b_type: u32, b_pitch: In<i32>,
    beta: In<u8>, c: u64, c_type: u32, c_pitch: In<i32>, groups: i32, sizes: In<i32>, compute: u32,
) -> Result<()> {
    let (settings, mut first, mut products) = (&Settings::of(blas)?, 0, Vec::new());
    // It has fewer combinations of types than the other products.
    let has_types = a_type == c_type && (matches!(compute, 68 | 70 | 71) || matches!(compute, 69 | 77) && a_type == SINGLE);
    ensure(groups == 0 || has_types && !settings.has_device_pointers, Status::NOT_SUPPORTED)?;
    let factor_bytes = Compute::new(compute)?.scale.size();
    for (group, &count) in sizes.slice(size(groups)?)?.iter().enumerate() {
        let get = |array: In<i32>| array.at(group).get();
        let operands = [
            Operand(a, a_type, get(a_pitch)?, 0),
            Operand(b, b_type, get(b_pitch)?, 0),
            Operand(c, c_type, get(c_pitch)?, 0),
        ];
        let operations = [of_a.at(group).get()?, of_b.at(group).get()?];
        let factors = [alpha, beta].map(|array| array.at(group * factor_bytes));
        let (shape, batch) = ([get(m)?, get(n)?, get(k)?], Batch::Pointers(first, count));
        products.push(describe(call, settings, operations, shape, factors, operands, batch, compute)?);
        first += size(count)?;
    }
    products.into_iter().try_for_each(|gemm| submit(call, settings, gemm))
}

#[rustfmt::skip]
fn typed_grouped<const TYPE: u32, const COMPUTE: u32>(
    call: &Call, blas: Handle<Blas>, of_a: In<u32>, of_b: In<u32>, m: In<i32>, n: In<i32>, k: In<i32>,
    alpha: In<u8>, a: u64, a_pitch: In<i32>, b: u64, b_pitch: In<i32>, beta: In<u8>, c: u64,
    c_pitch: In<i32>, groups: i32, sizes: In<i32>,
) -> Result<()> {
    grouped(
        call, blas, of_a, of_b, m, n, k, alpha, a, TYPE, a_pitch, b, TYPE, b_pitch, beta, c, TYPE, c_pitch,
        groups, sizes, COMPUTE,
    )
}

#[rustfmt::skip]
fn in_single_precision(
    call: &Call, blas: Handle<Blas>, of_a: u32, of_b: u32, m: i32, n: i32, k: i32, alpha: In<u8>,
    a: u64, a_type: u32, a_pitch: i32, b: u64, b_type: u32, b_pitch: i32, beta: In<u8>,
    c: u64, c_type: u32, c_pitch: i32,
) -> Result<()> {
    single(call, blas, of_a, of_b, m, n, k, alpha, a, a_type, a_pitch, b, b_type, b_pitch, beta, c, c_type, c_pitch, 68)
}

#[rustfmt::skip]
fn typed<const TYPE: u32, const COMPUTE: u32>(
    call: &Call, blas: Handle<Blas>, of_a: u32, of_b: u32, m: i32, n: i32, k: i32, alpha: In<u8>,
    a: u64, a_pitch: i32, b: u64, b_pitch: i32, beta: In<u8>, c: u64, c_pitch: i32,
) -> Result<()> {
    single(call, blas, of_a, of_b, m, n, k, alpha, a, TYPE, a_pitch, b, TYPE, b_pitch, beta, c, TYPE, c_pitch, COMPUTE)
}

#[rustfmt::skip]
fn typed_strided<const TYPE: u32, const COMPUTE: u32>(
    call: &Call, blas: Handle<Blas>, of_a: u32, of_b: u32, m: i32, n: i32, k: i32, alpha: In<u8>,
    a: u64, a_pitch: i32, a_stride: i64, b: u64, b_pitch: i32, b_stride: i64, beta: In<u8>,
    c: u64, c_pitch: i32, c_stride: i64, count: i32,
) -> Result<()> {
    strided(
        call, blas, of_a, of_b, m, n, k, alpha, a, TYPE, a_pitch, a_stride, b, TYPE, b_pitch, b_stride,
        beta, c, TYPE, c_pitch, c_stride, count, COMPUTE,
    )
}

#[rustfmt::skip]
fn typed_batched<const TYPE: u32, const COMPUTE: u32>(
    call: &Call, blas: Handle<Blas>, of_a: u32, of_b: u32, m: i32, n: i32, k: i32, alpha: In<u8>,
    a: u64, a_pitch: i32, b: u64, b_pitch: i32, beta: In<u8>, c: u64, c_pitch: i32, count: i32,
) -> Result<()> {
    batched(
        call, blas, of_a, of_b, m, n, k, alpha, a, TYPE, a_pitch, b, TYPE, b_pitch, beta, c, TYPE, c_pitch,
        count, COMPUTE,
    )
}

#[rustfmt::skip]
fn matrix_vector<const TYPE: u32>(
    call: &Call, blas: Handle<Blas>, operation: u32, m: i32, n: i32, alpha: In<u8>, a: u64, pitch: i32,
    x: u64, x_stride: i32, beta: In<u8>, y: u64, y_stride: i32,
) -> Result<()> {
    let (scale, mut shape): (Element, _) = (element(TYPE)?, [1, size(m)?, size(n)?]);
    if transposes(operation)? {
        shape.swap(1, 2);
    }
    // With no columns it leaves `y` alone, where a product of matrices would scale it.
    if m == 0 || n == 0 {
        return Ok(());
    }
    let a = Operand(a, TYPE, pitch, 0).matrix(operation, shape)?;
    let matrices = [a, vector(x, scale, shape[2], x_stride)?, vector(y, scale, shape[1], y_stride)?];
    let settings = &Settings::of(blas)?;
    let gemm = product(call, settings, matrices, [alpha, beta], Compute { scale, tf32: false }, None)?;
    submit(call, settings, gemm)
}
