//! The types of elements, with their names in each format.

use safetensors::Dtype;
use twinhal::bytemuck::{bytes_of, pod_read_unaligned};
use twinhal::dtype::{f8e4m3, f8e5m2};
use twinhal::{Operand, Pod, Result, TensorLayout, TensorMap, View, bf16, f16};
use twinhal_conformance::Number;

#[derive(Debug)]
pub(crate) struct Element {
    pub name: &'static str,
    pub size: usize,
    /// Its kind and size, without a byte order.
    pub(super) numpy: Option<&'static str>,
    pub(super) safetensors: Dtype,
    pub decode: fn(&[u8]) -> Number,
    /// Appends the element that is nearest a number. An integer wraps around.
    pub(super) encode: fn(f64, &mut Vec<u8>),
    /// Some bytes as elements that are read or else written, so that a launch checks their type.
    pub operand: for<'a> fn(View<'a, u8>, bool) -> Result<Operand<'a>>,
    /// The bytes of a tensor map for such elements.
    pub map: fn(View<'_, u8>, &TensorLayout) -> Result<Vec<u8>>,
}

macro_rules! elements {
    ($($name:ident: $type:ty, $numpy:expr, $safetensors:ident, $nearest:expr;)*) => {
        pub(super) static ELEMENTS: &[Element] = &[$(Element {
            name: stringify!($name),
            size: size_of::<$type>(),
            numpy: $numpy,
            safetensors: Dtype::$safetensors,
            decode: |bytes| pod_read_unaligned::<$type>(bytes).into(),
            encode: |x, to| to.extend(bytes_of::<$type>(&$nearest(x))),
            operand: operand::<$type>,
            map: |bytes, layout| Ok(TensorMap::new(&bytes.cast::<$type>()?, layout)?.as_bytes().into()),
        }),*];
    };
}

elements! {
    u8: u8, Some("u1"), U8, |x| x as u64 as u8;
    u16: u16, Some("u2"), U16, |x| x as u64 as u16;
    u32: u32, Some("u4"), U32, |x| x as u64 as u32;
    u64: u64, Some("u8"), U64, |x| x as u64;
    i8: i8, Some("i1"), I8, |x| x as i64 as i8;
    i16: i16, Some("i2"), I16, |x| x as i64 as i16;
    i32: i32, Some("i4"), I32, |x| x as i64 as i32;
    i64: i64, Some("i8"), I64, |x| x as i64;
    f8e4m3: f8e4m3, None, F8_E4M3, |x| f8e4m3::from_f32(x as f32);
    f8e5m2: f8e5m2, None, F8_E5M2, |x| f8e5m2::from_f32(x as f32);
    f16: f16, Some("f2"), F16, f16::from_f64;
    bf16: bf16, None, BF16, bf16::from_f64;
    f32: f32, Some("f4"), F32, |x| x as f32;
    f64: f64, Some("f8"), F64, f64::from;
    bool: u8, Some("b1"), BOOL, |x| x as u64 as u8 % 2;
}

fn operand<T: Pod>(bytes: View<'_, u8>, is_written: bool) -> Result<Operand<'_>> {
    bytes.cast::<T>().map(if is_written { Operand::write } else { Operand::read })
}

impl Element {
    pub(in crate::run) const BYTE: &Self = &ELEMENTS[0];

    pub(crate) fn named(name: &str) -> Option<&'static Self> {
        ELEMENTS.iter().find(|element| element.name == name)
    }

    pub(in crate::run) fn is_float(&self) -> bool {
        self.name.contains('f')
    }
}

impl PartialEq for Element {
    fn eq(&self, other: &Self) -> bool {
        self.name == other.name
    }
}
