//! The Rust types that stand for one lane of an operand.

use super::VectorRegister;

/// What an operand looks like to the register file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum ValueType {
    Predicate,
    /// The carry flag, which instructions use without naming it.
    Carry,
    /// So many bits, zero-extended into a wider register.
    Bits(u8),
    /// So many bits, sign-extended into a wider register.
    Signed(u8),
}

impl ValueType {
    pub(crate) const fn bits(self) -> u32 {
        match self {
            Self::Predicate | Self::Carry => 1,
            Self::Bits(bits) | Self::Signed(bits) => bits as u32,
        }
    }

    /// A mask of the bits that carry the value.
    pub(crate) const fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits())
    }

    pub(crate) const fn words(self) -> usize {
        self.bits().div_ceil(32) as usize
    }
}

/// One lane's value of an operand. Half-precision and packed values travel as `u16` or `u32`.
pub(crate) trait LaneValue: Copy + 'static {
    const TYPE: ValueType;

    /// Reads the low bits and ignores the others.
    fn from_register(bits: u64) -> Self;

    fn to_register(self) -> u64;

    /// A function from a lane's number to its value. One of a single word ignores `high`.
    #[inline(always)]
    fn reader(low: &VectorRegister, high: &VectorRegister) -> impl Fn(usize) -> Self + Copy {
        #[inline(always)]
        move |lane| Self::from_register(u64::from(low.0[lane]) | u64::from(high.0[lane]) << 32)
    }
}

/// The carry flag. As an argument or a result of an operation it matches no operand in the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Carry(pub bool);

/// A 64-bit value as its two registers have it. Computing on those needs no interleaving of them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Words {
    pub low: u32,
    pub high: u32,
}

macro_rules! lanes {
    ($($type:ty: $value_type:expr, $from:expr, $to:expr;)*) => {$(
        impl LaneValue for $type {
            const TYPE: ValueType = $value_type;

            #[inline(always)]
            fn from_register(bits: u64) -> Self {
                $from(bits)
            }

            #[inline(always)]
            fn to_register(self) -> u64 {
                $to(self)
            }
        }
    )*};
}

lanes! {
    bool: ValueType::Predicate, |bits| bits & 1 != 0, u64::from;
    Carry: ValueType::Carry, |bits| Carry(bits & 1 != 0), |Carry(set)| u64::from(set);
    u8: ValueType::Bits(8), |bits| bits as u8, u64::from;
    u16: ValueType::Bits(16), |bits| bits as u16, u64::from;
    u32: ValueType::Bits(32), |bits| bits as u32, u64::from;
    u64: ValueType::Bits(64), u64::from, u64::from;
    Words: ValueType::Bits(64), |bits| Words { low: bits as u32, high: (bits >> 32) as u32 },
        |Words { low, high }| u64::from(low) | u64::from(high) << 32;
    i8: ValueType::Signed(8), |bits| bits as i8, |value| value as u64;
    i16: ValueType::Signed(16), |bits| bits as i16, |value| value as u64;
    i32: ValueType::Signed(32), |bits| bits as i32, |value| value as u64;
    i64: ValueType::Signed(64), |bits| bits as i64, |value| value as u64;
    f32: ValueType::Bits(32), |bits| f32::from_bits(bits as u32), |value| u64::from(f32::to_bits(value));
    f64: ValueType::Bits(64), f64::from_bits, f64::to_bits;
}
