//! Scaled dot-product attention and its gradients.

use super::{Graph, Operation, Tensor};
use crate::Result;
use crate::dnn::DataType;
use crate::dnn::function::Scalar;
use crate::dnn::primitive::Primitive;

/// Which keys a query sees, and how its scores are scaled. By default it sees them all.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Attention {
    causal: bool,
    scale: Option<f32>,
    key_lengths: Option<Tensor>,
}

impl Attention {
    /// Lets query `i` see only the keys up to and including `i`.
    #[must_use]
    pub fn causal(self) -> Self {
        Self { causal: true, ..self }
    }

    /// Multiplies the scores by `scale`, and not by one over the square root of the depth.
    #[must_use]
    pub fn scale(self, scale: f32) -> Self {
        Self { scale: Some(scale), ..self }
    }

    /// Hides padding: each batch has only as many keys as `lengths`, a `[batch]` of `i32`, says.
    /// The hidden keys and values still have to be finite. A query that sees no key gives zeros.
    #[must_use]
    pub fn key_lengths(self, lengths: Tensor) -> Self {
        Self { key_lengths: Some(lengths), ..self }
    }

    fn scale_for(&self, queries: &[usize]) -> f32 {
        self.scale.unwrap_or_else(|| queries.last().map_or(1.0, |&d| (d as f32).sqrt().recip()))
    }
}

/// The results of [`Graph::attention_gradients`].
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct AttentionGradients {
    /// The gradient of the queries.
    pub queries: Tensor,
    /// The gradient of the keys.
    pub keys: Tensor,
    /// The gradient of the values.
    pub values: Tensor,
}

/// # Attention
impl Graph {
    /// `softmax(q kᵀ × scale) v`, for each head.
    ///
    /// `q` is `[batch, heads, queries, depth]`, `k` is `[batch, groups, keys, depth]` and `v` is
    /// `[batch, groups, keys, width]`. Each run of `heads / groups` heads shares keys and values.
    pub fn attention(&self, q: Tensor, k: Tensor, v: Tensor, how: &Attention) -> Result<Tensor> {
        self.call("Graph::attention", || {
            let mut inputs = vec![q, k, v];
            if let Some(lengths) = how.key_lengths {
                // An engine would follow a length that is out of range out of its tensors.
                let keys = self.shape(k)?.get(2).copied().unwrap_or(0);
                ensure!(keys <= 1 << 24, "{keys} keys are too many to have lengths");
                inputs.push(self.minimum(self.maximum(lengths, 0.0)?, keys as f32)?);
            }
            let scale = Scalar::new(how.scale_for(&self.shape(q)?));
            let primitive = Primitive::Attention { causal: how.causal, scale };
            self.push(Operation::Primitive(primitive), &inputs, &[])
        })
    }

    /// The gradients of the arguments of [`attention`](Self::attention), given that of its result.
    ///
    /// It holds the scores of every query for every key in memory, in `f32`.
    pub fn attention_gradients(
        &self,
        [q, k, v]: [Tensor; 3],
        dy: Tensor,
        how: &Attention,
    ) -> Result<AttentionGradients> {
        self.call("Graph::attention_gradients", || {
            self.check_gradient(dy, &self.shape(self.attention(q, k, v, how)?)?)?;
            let (of_q, of_k) = (self.shape(q)?, self.shape(k)?);
            let (batch, groups, scale) = (of_q[0], of_k[1], how.scale_for(&of_q));

            // The heads of a group become one long run of queries, so the products sum over them.
            let rows = of_q[1] / groups * of_q[2];
            let stack = |x| self.reshape(self.widen(x)?, [batch, groups, rows, self.shape(x)?[3]]);
            let (q_rows, dy_rows) = (stack(q)?, stack(dy)?);
            let (keys, values) = (self.widen(k)?, self.widen(v)?);
            let flip = |x| self.transpose(x, 2, 3);

            let scores = self.mul(self.matmul(q_rows, flip(keys)?)?, scale)?;
            let weights = match self.visibility(how, [batch, rows, of_k[2]], of_q[2])? {
                Some(seen) => {
                    self.mul(self.softmax(self.select(seen, scores, f32::MIN)?, 3)?, seen)?
                }
                None => self.softmax(scores, 3)?,
            };
            let d_weights = self.matmul(dy_rows, flip(values)?)?;

            let d_scores = self.mul(self.softmax_gradient(weights, d_weights, 3)?, scale)?;
            Ok(AttentionGradients {
                queries: self.reshape(self.narrow(self.matmul(d_scores, keys)?, q)?, &of_q)?,
                keys: self.narrow(self.matmul(flip(d_scores)?, q_rows)?, k)?,
                values: self.narrow(self.matmul(flip(weights)?, dy_rows)?, v)?,
            })
        })
    }

    /// 1 where a row sees a key and 0 elsewhere, unless all see all. Each head has `queries` rows.
    fn visibility(
        &self,
        how: &Attention,
        [batch, rows, keys]: [usize; 3],
        queries: usize,
    ) -> Result<Option<Tensor>> {
        let mut limits = Vec::new();
        if how.causal {
            let query = self.rem(self.arange(rows)?, queries as f32)?;
            limits.push(self.reshape(self.add(query, 1.0)?, [rows, 1])?);
        }
        if let Some(lengths) = how.key_lengths {
            limits.push(self.reshape(lengths, [batch, 1, 1, 1])?);
        }
        let limit = match limits[..] {
            [] => return Ok(None),
            [only] => only,
            [causal, padding, ..] => self.minimum(causal, padding)?,
        };
        self.cast(self.less(self.arange(keys)?, limit)?, DataType::F32).map(Some)
    }
}
