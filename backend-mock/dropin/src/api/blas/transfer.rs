//! cuBLAS's copies between the host and a device. A vector is a matrix of one row.
#![allow(clippy::too_many_arguments, reason = "the header's")]

use super::size;
use crate::api::entry::{EntryPoint, functions};
use crate::api::memory::{TO_DEVICE, TO_HOST, copy_rows};
use crate::driver::Stream;
use crate::driver::memory::Copy;
use crate::ffi::{Call, Handle, Result, Status, ensure};

pub(super) const FUNCTIONS: &[EntryPoint] = functions! {
    "cublasSetVector" => vector::<TO_DEVICE>,
    "cublasGetVector" => vector::<TO_HOST>,
    "cublasSetVectorAsync" => vector_async::<TO_DEVICE>,
    "cublasGetVectorAsync" => vector_async::<TO_HOST>,
    "cublasSetMatrix" => matrix::<TO_DEVICE>,
    "cublasGetMatrix" => matrix::<TO_HOST>,
    "cublasSetMatrixAsync" => matrix_async::<TO_DEVICE>,
    "cublasGetMatrixAsync" => matrix_async::<TO_HOST>,
};

/// The `ends` are the target's and the source's addresses and leading dimensions.
fn copy(
    call: &Call,
    [rows, columns, bytes]: [i32; 3],
    ends: [(u64, i32); 2],
    kind: u32,
    stream: Option<Handle<Stream>>,
) -> Result<()> {
    let is_valid = bytes > 0 && ends.iter().all(|&(_, pitch)| pitch > 0);
    ensure(is_valid, Status::INVALID_VALUE)?;
    let ends = ends.map(|(address, pitch)| (address, pitch as usize * bytes as usize));
    let work = || copy_rows(call, ends, [size(rows)? * bytes as usize, size(columns)?], kind);
    let work = work().or(Err(Status::MAPPING_ERROR))?;
    Copy::submit(call, &call.stream(stream.unwrap_or(Handle::NULL))?, work, stream.is_some())
}

#[rustfmt::skip]
fn vector<const KIND: u32>(
    call: &Call, length: i32, bytes: i32, from: u64, from_stride: i32, to: u64, to_stride: i32,
) -> Result<()> {
    copy(call, [1, length, bytes], [(to, to_stride), (from, from_stride)], KIND, None)
}

#[rustfmt::skip]
fn vector_async<const KIND: u32>(
    call: &Call, length: i32, bytes: i32, from: u64, from_stride: i32, to: u64, to_stride: i32,
    stream: Handle<Stream>,
) -> Result<()> {
    copy(call, [1, length, bytes], [(to, to_stride), (from, from_stride)], KIND, Some(stream))
}

#[rustfmt::skip]
fn matrix<const KIND: u32>(
    call: &Call, rows: i32, columns: i32, bytes: i32, from: u64, from_pitch: i32, to: u64, to_pitch: i32,
) -> Result<()> {
    copy(call, [rows, columns, bytes], [(to, to_pitch), (from, from_pitch)], KIND, None)
}

#[rustfmt::skip]
fn matrix_async<const KIND: u32>(
    call: &Call, rows: i32, columns: i32, bytes: i32, from: u64, from_pitch: i32, to: u64, to_pitch: i32,
    stream: Handle<Stream>,
) -> Result<()> {
    copy(call, [rows, columns, bytes], [(to, to_pitch), (from, from_pitch)], KIND, Some(stream))
}
