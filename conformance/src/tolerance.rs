//! Comparing numbers with a reference.

use std::fmt;

use twinhal::dtype::{f8e4m3, f8e5m2};
use twinhal::{bf16, f16};

/// How far a number may be from its reference: `absolute + relative × |reference|`, as in NumPy.
///
/// A NaN matches only a NaN, and an infinity only the same infinity. The two may differ in type.
///
/// ```
/// use twinhal_conformance::Tolerance;
///
/// Tolerance::new(1e-3, 0.0).assert(&[0.3333_f32, f32::NAN], &[1.0 / 3.0, f64::NAN]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tolerance {
    relative: f64,
    absolute: f64,
}

/// An element of any type, with nothing rounded.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Number {
    /// An integer.
    Integer(i128),
    /// A float of at most 32 bits.
    Single(f32),
    /// An `f64`.
    Double(f64),
}

/// The elements that are too far from their references.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Mismatch {
    /// How many there are.
    pub count: usize,
    /// How many were compared.
    pub total: usize,
    /// The index of the first of those that exceed their tolerance by most.
    pub worst: usize,
    /// That element.
    pub found: Number,
    /// Its reference.
    pub expected: Number,
}

impl Tolerance {
    /// The numbers have to be equal.
    pub const EXACT: Self = Self::new(0.0, 0.0);

    /// NumPy's `rtol` and `atol`.
    pub const fn new(relative: f64, absolute: f64) -> Self {
        Self { relative, absolute }
    }

    /// Compares each element with its reference, which is the second of its pair.
    pub fn compare(self, pairs: impl IntoIterator<Item = (Number, Number)>) -> Option<Mismatch> {
        let (mut count, mut total, mut worst, mut greatest) = (0, 0, None, 0.0);
        for (found, expected) in pairs {
            let excess = self.excess(found, expected);
            count += usize::from(excess > 0.0);
            if excess > greatest {
                (worst, greatest) = (Some((total, found, expected)), excess);
            }
            total += 1;
        }
        worst.map(|(worst, found, expected)| Mismatch { count, total, worst, found, expected })
    }

    /// # Panics
    /// If the lengths differ, or with the [`Mismatch`] if there is one.
    #[track_caller]
    pub fn assert(self, found: &[impl Copy + Into<Number>], expected: &[impl Copy + Into<Number>]) {
        assert_eq!(found.len(), expected.len(), "the result and its reference differ in length");
        let pairs = found.iter().zip(expected).map(|(&a, &b)| (a.into(), b.into()));
        if let Some(mismatch) = self.compare(pairs) {
            panic!("{mismatch}");
        }
    }

    /// By how much the distance is over what is allowed.
    fn excess(self, found: Number, expected: Number) -> f64 {
        let (x, y) = (found.to_f64(), expected.to_f64());
        let distance = match (found, expected) {
            (Number::Integer(x), Number::Integer(y)) => x.abs_diff(y) as f64,
            _ if x.is_finite() && y.is_finite() => (x - y).abs(),
            _ if x == y || x.is_nan() && y.is_nan() => return 0.0,
            _ => return f64::INFINITY,
        };
        distance - (self.absolute + self.relative * y.abs())
    }
}

impl Number {
    /// The nearest `f64`.
    pub fn to_f64(self) -> f64 {
        match self {
            Self::Integer(x) => x as f64,
            Self::Single(x) => x.into(),
            Self::Double(x) => x,
        }
    }
}

macro_rules! numbers {
    ($($($type:ty),+ => $convert:expr;)*) => {$($(
        impl From<$type> for Number {
            fn from(x: $type) -> Self {
                $convert(x)
            }
        }
    )+)*};
}

numbers! {
    bool, u8, u16, u32, u64, i8, i16, i32, i64 => |x| Self::Integer(i128::from(x));
    f16, bf16 => |x| Self::Single(f32::from(x));
    f32 => Self::Single;
    f8e4m3 => |x| Self::Single(f8e4m3::to_f32(x));
    f8e5m2 => |x| Self::Single(f8e5m2::to_f32(x));
    f64 => Self::Double;
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // `Debug` has an exponent where that is shorter.
        match self {
            Self::Integer(x) => fmt::Display::fmt(x, f),
            Self::Single(x) => fmt::Debug::fmt(x, f),
            Self::Double(x) => fmt::Debug::fmt(x, f),
        }
    }
}

impl Mismatch {
    /// Its text, with `index` in place of the worst element's.
    pub fn describe(&self, index: impl fmt::Display) -> String {
        let Self { count, total, found, expected, .. } = self;
        format!(
            "{count} of {total} elements differ; the worst is {index}, which is {found} and not {expected}"
        )
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe(format_args!("[{}]", self.worst)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(tolerance: Tolerance, a: impl Into<Number>, b: impl Into<Number>) -> bool {
        tolerance.compare([(a.into(), b.into())]).is_none()
    }

    /// The verdicts are those of NumPy's `isclose` with `equal_nan`, but for the 64-bit integers.
    #[test]
    fn the_relative_tolerance_is_of_the_reference_and_does_not_reach_what_is_not_finite() {
        let (half, huge) = (Tolerance::new(0.5, 0.0), Tolerance::new(1e300, 1e300));
        assert!(matches(half, 1.0, 2.0) && !matches(half, 2.0, 1.0));
        assert!(
            matches(Tolerance::EXACT, -0.0, 0) && matches(Tolerance::EXACT, f16::NAN, f64::NAN)
        );
        assert!(matches(Tolerance::EXACT, f32::INFINITY, f64::INFINITY));
        assert!(!matches(huge, f64::NAN, 1.0) && !matches(huge, 1.0, f64::NAN));
        assert!(
            !matches(huge, 1.0, f64::INFINITY) && !matches(huge, -f64::INFINITY, f64::INFINITY)
        );
        assert!(!matches(Tolerance::EXACT, u64::MAX, u64::MAX - 1));
    }

    #[test]
    #[should_panic(expected = "2 of 3 elements differ; the worst is [2], which is 3.0 and not 1.0")]
    fn the_worst_element_is_the_one_furthest_past_its_tolerance() {
        Tolerance::new(0.1, 0.0).assert(&[105.0, 111.0, 3.0], &[100.0, 100.0, 1.0]);
    }
}
