//! Attention, as the pattern of operations that cuDNN's flash engines recognize.

use cudarc::cudnn::sys::cudnnDataType_t::*;
use cudarc::cudnn::sys::cudnnPointwiseMode_t::*;
use cudarc::cudnn::sys::cudnnReduceTensorOp_t::*;
use twinhal::Result;

use super::operations::{Operations, Port, Shape};

const ROW_MAJOR: [usize; 4] = [0, 1, 2, 3];

pub(super) fn attention(
    operations: &mut Operations,
    (causal, scale): (bool, f32),
    [q, mut k, v, output]: [Shape; 4],
) -> Result<()> {
    let rows = |columns| {
        Shape::dense(CUDNN_DATA_FLOAT, [&q.lengths[..3], &[columns]].concat(), &ROW_MAJOR)
    };
    let (scores, per_query) = (rows(k.lengths[2]), rows(1));
    let like_scores = (&scores, None);
    k.lengths.swap(2, 3);
    k.strides.swap(2, 3);

    let mut x = operations.tensor(&scores, None)?;
    let queries = operations.tensor(&q, Some(Port::Input(0)))?;
    let keys = operations.tensor(&k, Some(Port::Input(1)))?;
    operations.matmul([queries, keys, x.clone()])?;
    let scale = operations.scalar(scale, 4)?;
    x = operations.pointwise((CUDNN_POINTWISE_MUL, None), &[&x, &scale], like_scores)?;

    if causal {
        let (indices, tests) =
            (scores.holding(CUDNN_DATA_INT32), scores.holding(CUDNN_DATA_BOOLEAN));
        let mut index = |axis| {
            operations.pointwise((CUDNN_POINTWISE_GEN_INDEX, Some(axis)), &[&x], (&indices, None))
        };
        let (query, key) = (index(2)?, index(3)?);
        let seen = operations.pointwise(
            (CUDNN_POINTWISE_CMP_GE, None),
            &[&query, &key],
            (&tests, None),
        )?;
        let hidden = operations.scalar(f32::NEG_INFINITY, 4)?;
        let select = (CUDNN_POINTWISE_BINARY_SELECT, None);
        x = operations.pointwise(select, &[&x, &hidden, &seen], like_scores)?;
    }

    let greatest = operations.reduce(CUDNN_REDUCE_TENSOR_MAX, &x, &per_query)?;
    x = operations.pointwise((CUDNN_POINTWISE_SUB, None), &[&x, &greatest], like_scores)?;
    x = operations.pointwise((CUDNN_POINTWISE_EXP, None), &[&x], like_scores)?;
    let total = operations.reduce(CUDNN_REDUCE_TENSOR_ADD, &x, &per_query)?;
    // Only the backward pass would read these statistics, but they are part of the pattern.
    let logarithm =
        operations.pointwise((CUDNN_POINTWISE_LOG, None), &[&total], (&per_query, None))?;
    operations.pointwise(
        (CUDNN_POINTWISE_ADD, None),
        &[&greatest, &logarithm],
        (&per_query, None),
    )?;
    let weights = scores.holding(q.data_type);
    x = operations.pointwise((CUDNN_POINTWISE_DIV, None), &[&x, &total], (&weights, None))?;

    let values = operations.tensor(&v, Some(Port::Input(2)))?;
    let output = operations.tensor(&output, Some(Port::Output))?;
    operations.matmul([x, values, output])
}
