//! Activation functions and their gradients.

use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::{Graph, Tensor};
use crate::Result;

/// `sqrt(2 / π)`.
const ROOT_2_OVER_PI: f32 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;

/// The coefficient of `x³` in the approximation of GELU.
const GELU_CUBIC: f32 = 0.044715;

/// A pointwise function that has a gradient. Each is also a method of [`Graph`].
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activation {
    /// [`Graph::relu`].
    Relu,
    /// [`Graph::leaky_relu`] with this slope.
    LeakyRelu(f32),
    /// [`Graph::elu`] with this alpha.
    Elu(f32),
    /// [`Graph::gelu`].
    Gelu,
    /// [`Graph::gelu_tanh`].
    GeluTanh,
    /// [`Graph::sigmoid`].
    Sigmoid,
    /// [`Graph::tanh`].
    Tanh,
    /// [`Graph::softplus`].
    Softplus,
    /// [`Graph::silu`].
    Silu,
}

/// # Activations
impl Graph {
    /// Applies an activation that is chosen at run time.
    pub fn activate(&self, x: Tensor, activation: Activation) -> Result<Tensor> {
        match activation {
            Activation::Relu => self.relu(x),
            Activation::LeakyRelu(slope) => self.leaky_relu(x, slope),
            Activation::Elu(alpha) => self.elu(x, alpha),
            Activation::Gelu => self.gelu(x),
            Activation::GeluTanh => self.gelu_tanh(x),
            Activation::Sigmoid => self.sigmoid(x),
            Activation::Tanh => self.tanh(x),
            Activation::Softplus => self.softplus(x),
            Activation::Silu => self.silu(x),
        }
    }

    /// The gradient of the argument `x` of an activation, given that of its result.
    pub fn activation_gradient(
        &self,
        x: Tensor,
        dy: Tensor,
        activation: Activation,
    ) -> Result<Tensor> {
        self.call("Graph::activation_gradient", || {
            self.check_gradient(dy, &self.shape(x)?)?;
            self.narrow(self.mul(self.derivative(self.widen(x)?, activation)?, dy)?, x)
        })
    }

    fn derivative(&self, x: Tensor, activation: Activation) -> Result<Tensor> {
        // That of `x * sigmoid(u)`, where `x_du` is `x` times the derivative of `u`.
        let gated = |u: Tensor, x_du: Tensor| {
            let closed = self.sigmoid(self.neg(u)?)?;
            self.mul(self.add(self.mul(closed, x_du)?, 1.0)?, self.sigmoid(u)?)
        };
        match activation {
            Activation::Relu => self.greater(x, 0.0),
            Activation::LeakyRelu(slope) => self.select(self.greater(x, 0.0)?, 1.0, slope),
            Activation::Elu(alpha) => {
                self.select(self.greater(x, 0.0)?, 1.0, self.mul(self.exp(x)?, alpha)?)
            }
            Activation::Gelu => {
                let bell = self.exp(self.mul(self.mul(x, x)?, -0.5)?)?;
                let rise = self.mul(self.mul(bell, x)?, ROOT_2_OVER_PI)?;
                let step = self.add(self.erf(self.mul(x, FRAC_1_SQRT_2)?)?, 1.0)?;
                self.mul(self.add(rise, step)?, 0.5)
            }
            Activation::GeluTanh => {
                let odd_cubic = |cubic: f32| {
                    let even = self.add(self.mul(self.mul(x, x)?, cubic)?, 1.0)?;
                    self.mul(self.mul(even, x)?, 2.0 * ROOT_2_OVER_PI)
                };
                gated(odd_cubic(GELU_CUBIC)?, odd_cubic(3.0 * GELU_CUBIC)?)
            }
            Activation::Sigmoid => self.mul(self.sigmoid(self.neg(x)?)?, self.sigmoid(x)?),
            Activation::Tanh => {
                let y = self.tanh(x)?;
                self.sub(1.0, self.mul(y, y)?)
            }
            Activation::Softplus => self.sigmoid(x),
            Activation::Silu => gated(x, x),
        }
    }
}
