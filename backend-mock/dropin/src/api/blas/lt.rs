//! cuBLASLt's product, and the descriptors that it takes.
#![allow(clippy::too_many_arguments, reason = "the header's")]

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::gemm::submit;
use super::handle::{Blas, Settings};
use super::{Compute, element, factor, size, transposes};
use crate::api::entry::{EntryPoint, functions};
use crate::driver::Stream;
use crate::driver::memory::Region;
use crate::ffi::{Call, Handle, In, Object, Out, Registry, Result, Status, ensure, unsupported};
use crate::math::{Activation, Element, Factor, Gemm, Matrix};

pub(super) const FUNCTIONS: &[EntryPoint] = functions! {
    "cublasLtMatrixLayoutCreate" => create_layout,
    "cublasLtMatmulDescCreate" => create_operation,
    "cublasLtMatmulPreferenceCreate" => |_: &Call, out| Descriptor::create(out, PREFERENCE_SIZES, []),
    "cublasLtMatrixLayoutDestroy" | "cublasLtMatmulDescDestroy" | "cublasLtMatmulPreferenceDestroy" => destroy,
    "cublasLtMatrixLayoutSetAttribute" | "cublasLtMatmulDescSetAttribute" | "cublasLtMatmulPreferenceSetAttribute" => set,
    "cublasLtMatrixLayoutGetAttribute" | "cublasLtMatmulDescGetAttribute" | "cublasLtMatmulPreferenceGetAttribute" => get,
    "cublasLtMatmulAlgoGetHeuristic" => choose_algorithm,
    "cublasLtMatmul" => multiply,
    // There is nothing to log.
    "cublasLtLoggerSetLevel" | "cublasLtLoggerSetMask" | "cublasLtLoggerOpenFile" => |_: &Call| Ok::<_, Status>(()),
};

/// A layout, an operation or a preference.
#[derive(Debug)]
struct Descriptor {
    /// The bytes of each attribute, or 0 for a number that names none.
    sizes: &'static [u8],
    /// Any other is 0.
    attributes: Mutex<BTreeMap<u32, u64>>,
}

const LAYOUT_SIZES: &[u8] = &[4, 4, 8, 8, 8, 4, 8, 8, 4];
const OPERATION_SIZES: &[u8] = &[
    4, 4, 4, 4, 4, 4, 4, 4, 8, 0, 8, 8, 8, 8, 8, 4, 0, 8, 8, 8, 8, 8, 4, 8, 8, 1, 4, 0, 0, 0, 0, 4,
    4, 4, 4, 4, 8, 4,
];
const PREFERENCE_SIZES: &[u8] = &[4, 8, 0, 4, 0, 4, 4, 4, 4, 4, 0, 0, 8];

// The attributes of a layout.
const TYPE: u32 = 0;
const ORDER: u32 = 1;
const ROWS: u32 = 2;
const COLUMNS: u32 = 3;
const PITCH: u32 = 4;
const BATCH: u32 = 5;
const BATCH_STRIDE: u32 = 6;

// Those of an operation.
const COMPUTE_TYPE: u32 = 0;
const SCALE_TYPE: u32 = 1;
const POINTER_MODE: u32 = 2;
const TRANSPOSE_A: u32 = 3;
const TRANSPOSE_B: u32 = 4;
const EPILOGUE: u32 = 7;
const BIAS: u32 = 8;
const BIAS_STRIDE: u32 = 10;
const MULTIPROCESSORS: u32 = 15;
const BIAS_TYPE: u32 = 26;

impl Object for Descriptor {
    const INVALID: Status = Status::INVALID_VALUE;

    fn registry() -> &'static Registry<Self> {
        static ALL: Registry<Descriptor> = Registry::new();
        &ALL
    }
}

impl Descriptor {
    fn create<const N: usize>(
        out: Out<Handle<Self>>,
        sizes: &'static [u8],
        attributes: [(u32, u64); N],
    ) -> Result<()> {
        let attributes = Mutex::new(attributes.into());
        out.set_with(|| Ok(Handle::create(|_| Self { sizes, attributes })))
    }

    fn size_of(&self, number: u32) -> Result<usize> {
        let size = self.sizes.get(number as usize).filter(|&&size| size > 0);
        size.map(|&size| size.into()).ok_or(Status::INVALID_VALUE)
    }

    /// Gives the value of each attribute, after checking that only those that are `known` are set.
    fn read(handle: Handle<Self>, known: &[u32]) -> Result<impl Fn(u32) -> u64 + use<>> {
        let all = handle.get()?.attributes.lock().clone();
        match all.iter().find(|&(number, &value)| value != 0 && !known.contains(number)) {
            Some((number, _)) => {
                Err(unsupported(format_args!("attribute {number} of a cuBLASLt descriptor")))
            }
            None => Ok(move |number| all.get(&number).copied().unwrap_or(0)),
        }
    }
}

fn create_layout(
    _: &Call,
    out: Out<Handle<Descriptor>>,
    data_type: u32,
    rows: u64,
    columns: u64,
    pitch: u64,
) -> Result<()> {
    Descriptor::create(
        out,
        LAYOUT_SIZES,
        [(TYPE, data_type.into()), (ROWS, rows), (COLUMNS, columns), (PITCH, pitch), (BATCH, 1)],
    )
}

fn create_operation(
    _: &Call,
    out: Out<Handle<Descriptor>>,
    compute: u32,
    scale: u32,
) -> Result<()> {
    Descriptor::create(
        out,
        OPERATION_SIZES,
        [
            (COMPUTE_TYPE, compute.into()),
            (SCALE_TYPE, scale.into()),
            (EPILOGUE, 1),
            (BIAS_TYPE, u32::MAX.into()),
        ],
    )
}

fn destroy(_: &Call, descriptor: Handle<Descriptor>) -> Result<()> {
    if descriptor.is_null() { Ok(()) } else { descriptor.remove().map(drop) }
}

fn set(
    _: &Call,
    descriptor: Handle<Descriptor>,
    number: u32,
    value: In<u8>,
    bytes: usize,
) -> Result<()> {
    let descriptor = descriptor.get()?;
    ensure(bytes == descriptor.size_of(number)?, Status::INVALID_VALUE)?;
    let value = value.slice(bytes)?.iter().rfold(0, |value, &byte| value << 8 | u64::from(byte));
    descriptor.attributes.lock().insert(number, value);
    Ok(())
}

fn get(
    _: &Call,
    descriptor: Handle<Descriptor>,
    number: u32,
    out: Out<u8>,
    bytes: usize,
    written: Out<usize>,
) -> Result<()> {
    let descriptor = descriptor.get()?;
    let size = descriptor.size_of(number)?;
    if bytes == 0 {
        return written.set(size);
    }
    ensure(bytes == size, Status::INVALID_VALUE)?;
    let value = descriptor.attributes.lock().get(&number).copied().unwrap_or(0);
    written.offer(bytes);
    out.set_all(value.to_le_bytes().into_iter().take(bytes))
}

fn matrix(layout: Handle<Descriptor>, address: u64, operation: u64) -> Result<Matrix> {
    let get = Descriptor::read(layout, &[TYPE, ORDER, ROWS, COLUMNS, PITCH, BATCH, BATCH_STRIDE])?;
    let [batch, rows, columns, pitch, stride] =
        [BATCH, ROWS, COLUMNS, PITCH, BATCH_STRIDE].map(|it| size(get(it) as i64));
    let (shape, pitch) = ([batch?, rows?, columns?], pitch?);
    let (strides, line) = match get(ORDER) {
        0 => ([stride?, 1, pitch], shape[1]),
        1 => ([stride?, pitch, 1], shape[2]),
        order => return Err(unsupported(format_args!("cuBLASLt's order {order}"))),
    };
    ensure(pitch >= line, Status::INVALID_VALUE)?;
    let matrix = Matrix {
        address: Region::device_address(address),
        element: element(get(TYPE) as u32)?,
        shape,
        strides,
    };
    Ok(if transposes(operation as u32)? { matrix.transposed() } else { matrix })
}

/// `operands` are the layouts and addresses of `a`, `b`, `c` and `d`. `factor` reads one of those.
fn describe(
    call: &Call,
    operation: Handle<Descriptor>,
    operands: [(Handle<Descriptor>, u64); 4],
    factor: impl Fn(usize, Element, bool) -> Result<Factor>,
) -> Result<Gemm> {
    let known = [
        COMPUTE_TYPE,
        SCALE_TYPE,
        POINTER_MODE,
        TRANSPOSE_A,
        TRANSPOSE_B,
        EPILOGUE,
        BIAS,
        BIAS_STRIDE,
        MULTIPROCESSORS,
        BIAS_TYPE,
    ];
    let get = Descriptor::read(operation, &known)?;
    let operations = [get(TRANSPOSE_A), get(TRANSPOSE_B), 0, 0];
    let [a, b, c, d] = [0, 1, 2, 3].map(|i| matrix(operands[i].0, operands[i].1, operations[i]));
    let (matrices @ [a, b, c, d], compute) =
        ([a?, b?, c?, d?], Compute::new(get(COMPUTE_TYPE) as u32)?);
    let [batch, m, n] = d.shape;
    let k = a.shape[2];
    ensure(
        [a.shape, b.shape, c.shape] == [[batch, m, k], [batch, k, n], d.shape],
        Status::INVALID_VALUE,
    )?;
    let has_types = compute.check([a.element, b.element, d.element]).is_ok()
        && c.element == d.element
        && element(get(SCALE_TYPE) as u32)? == compute.scale;
    ensure(has_types, Status::INVALID_VALUE)?;

    let (epilogue, is_f64) = (get(EPILOGUE), d.element == Element::F64);
    let activation = match epilogue {
        1 => None,
        4 if !is_f64 => None,
        2 | 6 if !is_f64 => Some(Activation::Relu),
        32 | 36 if !is_f64 => Some(Activation::Gelu),
        _ => {
            return Err(unsupported(format_args!(
                "cuBLASLt's epilogue {epilogue} for {:?}",
                d.element
            )));
        }
    };
    let element =
        if get(BIAS_TYPE) as u32 == u32::MAX { d.element } else { element(get(BIAS_TYPE) as u32)? };
    let (address, strides) =
        (Region::device_address(get(BIAS)), [size(get(BIAS_STRIDE) as i64)?, 1, 0]);
    let bias = (epilogue & 4 != 0).then_some(Matrix { address, element, shape: d.shape, strides });
    if get(POINTER_MODE) > 1 {
        return Err(unsupported("cuBLASLt with a vector of factors"));
    }
    let [alpha, beta] = [0, 1].map(|index| factor(index, compute.scale, get(POINTER_MODE) == 1));
    Ok(Gemm {
        name: call.name,
        matrices,
        factors: [alpha?, beta?],
        bias,
        activation,
        tf32: compute.tf32,
        pointers: None,
    })
}

/// There is one algorithm, which needs no workspace. Its `cublasLtMatmulHeuristicResult_t` is all zeros.
#[rustfmt::skip]
fn choose_algorithm(
    call: &Call, blas: Handle<Blas>, operation: Handle<Descriptor>, a: Handle<Descriptor>,
    b: Handle<Descriptor>, c: Handle<Descriptor>, d: Handle<Descriptor>, preference: Handle<Descriptor>,
    room: i32, results: Out<[u64; 12]>, count: Out<i32>,
) -> Result<()> {
    blas.get().and(preference.get()).and(ensure(room > 0, Status::INVALID_VALUE)).and(count.set(0))?;
    describe(call, operation, [a, b, c, d].map(|layout| (layout, 0)), |_, _, _| Ok(Factor::Value(1.0)))?;
    results.set([0; 12]).and(count.set(1))
}

#[rustfmt::skip]
fn multiply(
    call: &Call, blas: Handle<Blas>, operation: Handle<Descriptor>, alpha: In<u8>,
    a: u64, a_layout: Handle<Descriptor>, b: u64, b_layout: Handle<Descriptor>, beta: In<u8>,
    c: u64, c_layout: Handle<Descriptor>, d: u64, d_layout: Handle<Descriptor>,
    _algorithm: usize, _workspace: u64, _workspace_bytes: usize, stream: Handle<Stream>,
) -> Result<()> {
    let operands = [(a_layout, a), (b_layout, b), (c_layout, c), (d_layout, d)];
    let read = |index: usize, element, is_on_device| factor([alpha, beta][index], element, is_on_device);
    let (mut settings, gemm) = (Settings::of(blas)?, describe(call, operation, operands, read)?);
    settings.stream = stream;
    submit(call, &settings, gemm)
}
