//! The pointwise functions, as one table.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Graph, Tensor, Value};
use crate::Result;

/// An `f32` that is compared and stored by its bits, so that infinities survive any format.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scalar(u32);

impl Scalar {
    /// Wraps `value`.
    pub fn new(value: f32) -> Self {
        Self(value.to_bits())
    }

    /// The number.
    pub fn get(self) -> f32 {
        f32::from_bits(self.0)
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

macro_rules! functions {
    ($($(#[$doc:meta])* $variant:ident $method:ident($($argument:ident),+);)*) => {
        /// A function of one element of each argument. A NaN gives a NaN, except in a test.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[non_exhaustive]
        pub enum Function {
            /// `x` itself, rounded to the type of the result.
            Cast,
            $($(#[$doc])* $variant,)*
        }

        impl Function {
            /// The name of the [`Graph`] method that applies it.
            pub fn name(self) -> &'static str {
                match self {
                    Self::Cast => "cast",
                    $(Self::$variant => stringify!($method),)*
                }
            }

            pub(super) fn arity(self) -> usize {
                match self {
                    Self::Cast => 1,
                    $(Self::$variant => [$(stringify!($argument)),+].len(),)*
                }
            }
        }

        /// # Pointwise functions
        ///
        /// Each argument is a tensor or an `f32`, and they broadcast as in NumPy. The result has
        /// the type of the tensors, or `f32` if theirs differ. A test gives 1 or 0.
        impl Graph {
            $($(#[$doc])*
            pub fn $method(&self, $($argument: impl Into<Value>),+) -> Result<Tensor> {
                self.call(concat!("Graph::", stringify!($method)), || {
                    self.pointwise(Function::$variant, &[$($argument.into()),+], None)
                })
            })*
        }
    };
}

functions! {
    /// `a + b`.
    Add add(a, b);
    /// `a - b`.
    Sub sub(a, b);
    /// `a * b`.
    Mul mul(a, b);
    /// `a / b`.
    Div div(a, b);
    /// `a % b`, which has the sign of `a`.
    Rem rem(a, b);
    /// `a` to the power of `b`.
    Pow pow(a, b);
    /// The lesser of `a` and `b`.
    Minimum minimum(a, b);
    /// The greater of `a` and `b`.
    Maximum maximum(a, b);
    /// Tests `a == b`.
    Equal equal(a, b);
    /// Tests `a != b`.
    NotEqual not_equal(a, b);
    /// Tests `a < b`.
    Less less(a, b);
    /// Tests `a <= b`.
    LessOrEqual less_or_equal(a, b);
    /// Tests `a > b`.
    Greater greater(a, b);
    /// Tests `a >= b`.
    GreaterOrEqual greater_or_equal(a, b);
    /// `a` where `test` is not 0, and `b` elsewhere. The type of `test` does not count.
    Select select(test, a, b);
    /// `-x`.
    Neg neg(x);
    /// The magnitude of `x`.
    Abs abs(x);
    /// `x` rounded down.
    Floor floor(x);
    /// `x` rounded up.
    Ceil ceil(x);
    /// The square root of `x`.
    Sqrt sqrt(x);
    /// One over the square root of `x`.
    Rsqrt rsqrt(x);
    /// e to the power of `x`.
    Exp exp(x);
    /// The natural logarithm of `x`.
    Log log(x);
    /// The sine of `x`.
    Sin sin(x);
    /// The cosine of `x`.
    Cos cos(x);
    /// The tangent of `x`.
    Tan tan(x);
    /// The error function of `x`.
    Erf erf(x);
    /// `x` where it is positive, and 0 elsewhere.
    Relu relu(x);
    /// `x` where it is positive, and `slope * x` elsewhere.
    LeakyRelu leaky_relu(x, slope);
    /// `x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.
    Elu elu(x, alpha);
    /// `x` times the standard normal distribution function of `x`.
    Gelu gelu(x);
    /// The approximation of GELU by a hyperbolic tangent, as in GPT-2.
    GeluTanh gelu_tanh(x);
    /// `1 / (1 + exp(-x))`.
    Sigmoid sigmoid(x);
    /// The hyperbolic tangent of `x`.
    Tanh tanh(x);
    /// `log(1 + exp(x))`.
    Softplus softplus(x);
    /// `x * sigmoid(x)`.
    Silu silu(x);
}
