//! cuBLAS's operations on vectors.
#![allow(clippy::too_many_arguments, reason = "the header's")]

use std::sync::{Arc, OnceLock};

use super::handle::{Blas, Settings};
use super::{factor, vector};
use crate::api::entry::{EntryPoint, functions};
use crate::ffi::{Call, Handle, In, Out, Result, Status};
use crate::math::{Element, Factor, Reduction, Update};

pub(super) const FUNCTIONS: &[EntryPoint] = functions! {
    "cublasSaxpy_v2" => add_multiple::<f32>,
    "cublasDaxpy_v2" => add_multiple::<f64>,
    "cublasSscal_v2" => scale::<f32>,
    "cublasDscal_v2" => scale::<f64>,
    "cublasScopy_v2" => copy::<f32>,
    "cublasDcopy_v2" => copy::<f64>,
    "cublasSdot_v2" => dot::<f32>,
    "cublasDdot_v2" => dot::<f64>,
    "cublasSasum_v2" => absolute_sum::<f32>,
    "cublasDasum_v2" => absolute_sum::<f64>,
    "cublasSnrm2_v2" => norm::<f32>,
    "cublasDnrm2_v2" => norm::<f64>,
};

/// A vector's address and stride.
type Vector = (u64, i32);

/// The length and stride of a call's only vector, which is empty unless its stride is positive.
fn alone(length: i32, stride: i32) -> (i32, i32) {
    if stride > 0 { (length, stride) } else { (0, 1) }
}

/// A term with no factor has one of 1. A negative length is 0.
fn update<T>(
    call: &Call,
    blas: Handle<Blas>,
    length: i32,
    terms: &[(Option<In<u8>>, Vector)],
    target: Vector,
) -> Result<()> {
    let (settings, element) = (Settings::of(blas)?, Element::of::<T>());
    if length <= 0 {
        return Ok(());
    }
    let vector = |(address, stride)| vector(address, element, length as usize, stride);
    let factor = |pointer| factor(pointer, element, settings.has_device_pointers);
    let term = |&(alpha, x): &(Option<_>, _)| {
        Ok((alpha.map_or(Ok(Factor::Value(1.0)), factor)?, vector(x)?))
    };
    let terms = terms.iter().map(term).collect::<Result<_>>()?;
    settings.submit(call, Update { name: call.name, terms, target: vector(target)? })
}

fn add_multiple<T>(
    call: &Call,
    blas: Handle<Blas>,
    length: i32,
    alpha: In<u8>,
    x: u64,
    x_stride: i32,
    y: u64,
    y_stride: i32,
) -> Result<()> {
    update::<T>(
        call,
        blas,
        length,
        &[(Some(alpha), (x, x_stride)), (None, (y, y_stride))],
        (y, y_stride),
    )
}

fn scale<T>(
    call: &Call,
    blas: Handle<Blas>,
    length: i32,
    alpha: In<u8>,
    x: u64,
    stride: i32,
) -> Result<()> {
    let (length, stride) = alone(length, stride);
    update::<T>(call, blas, length, &[(Some(alpha), (x, stride))], (x, stride))
}

fn copy<T>(
    call: &Call,
    blas: Handle<Blas>,
    length: i32,
    x: u64,
    x_stride: i32,
    y: u64,
    y_stride: i32,
) -> Result<()> {
    update::<T>(call, blas, length, &[(None, (x, x_stride))], (y, y_stride))
}

/// It waits, unless the result is to be on the device.
fn reduce<T>(
    call: &Call,
    blas: Handle<Blas>,
    length: i32,
    inputs: [Vector; 2],
    out: Out<u8>,
    function: fn(&[f64], &[f64]) -> f64,
) -> Result<()> {
    let (settings, element, result) =
        (Settings::of(blas)?, Element::of::<T>(), Arc::new(OnceLock::new()));
    let [x, y] =
        inputs.map(|(address, stride)| vector(address, element, length.max(0) as usize, stride));
    let target = vector(out.input().address() as u64, element, 1, 1)
        .ok()
        .filter(|_| settings.has_device_pointers);
    let reduction =
        Reduction { name: call.name, inputs: [x?, y?], function, target, result: result.clone() };
    settings.submit(call, reduction)?;
    if settings.has_device_pointers {
        return Ok(());
    }
    call.stream(settings.stream)?.synchronize()?;
    out.set_all(element.encode(*result.get().ok_or(Status::LAUNCH_FAILED)?))
}

fn products(x: &[f64], y: &[f64]) -> f64 {
    x.iter().zip(y).fold(0.0, |sum, (x, y)| sum + x * y)
}

fn dot<T>(
    call: &Call,
    blas: Handle<Blas>,
    length: i32,
    x: u64,
    x_stride: i32,
    y: u64,
    y_stride: i32,
    out: Out<u8>,
) -> Result<()> {
    reduce::<T>(call, blas, length, [(x, x_stride), (y, y_stride)], out, products)
}

fn absolute_sum<T>(
    call: &Call,
    blas: Handle<Blas>,
    length: i32,
    x: u64,
    stride: i32,
    out: Out<u8>,
) -> Result<()> {
    let (length, stride) = alone(length, stride);
    reduce::<T>(call, blas, length, [(x, stride); 2], out, |x, _| {
        x.iter().fold(0.0, |sum, x| sum + x.abs())
    })
}

fn norm<T>(
    call: &Call,
    blas: Handle<Blas>,
    length: i32,
    x: u64,
    stride: i32,
    out: Out<u8>,
) -> Result<()> {
    let (length, stride) = alone(length, stride);
    reduce::<T>(call, blas, length, [(x, stride); 2], out, |x, _| {
        x.iter().fold(0.0, |norm, x| x.hypot(norm))
    })
}
