//! Convolutions, pooling and resampling, of a tensor with two channels.

use super::{Name, layout};
use crate::job::Job;

const LINE: &[usize] = &[2, 2, 9];
const LINE_FILTER: &[usize] = &[2, 2, 3];
const IMAGE: &[usize] = &[1, 2, 5, 5];
const IMAGE_FILTER: &[usize] = &[2, 2, 3, 3];

pub(super) fn jobs(name: &Name<'_>) -> Vec<Job> {
    let element = name.last();
    // The layouts, the tensors themselves, and the output end every parameter list.
    let finish = |job: Job, shapes: &[&[usize]], len| {
        let job = job.table(&shapes.iter().flat_map(|shape| layout(shape)).collect::<Vec<_>>());
        let input = |job: Job, shape: &&[usize]| job.input(element, shape.iter().product());
        shapes.iter().fold(job, input).output(element, len)
    };
    let sized = |len, sizes: &[usize], shapes| finish(name.linear(len).sizes(sizes), shapes, len);
    let (stride, padding, dilation) = (2, 1, 1);
    vec![match &*name.family {
        "conv1d" => sized(12, &[36, 3, stride, padding, dilation], &[LINE, LINE_FILTER]),
        "conv2d" => sized(18, &[50, 3, 3, stride, padding, dilation], &[IMAGE, IMAGE_FILTER]),
        "conv_transpose1d" => {
            sized(68, &[36, 17, stride, padding, 0, dilation], &[LINE, LINE_FILTER])
        }
        "conv_transpose2d" => {
            sized(162, &[50, 9, 9, stride, padding, 0, dilation], &[IMAGE, IMAGE_FILTER])
        }
        "avg_pool2d" | "max_pool2d" => sized(18, &[50, 3, 3, 1, 1], &[IMAGE]),
        "im2col" => sized(162, &[162, 3, 3, 3, 3, stride, padding, dilation], &[IMAGE]),
        "im2col1d" => sized(60, &[20, 5, 3, stride, padding, dilation], &[LINE]),
        "col2im1d" => {
            let job = name.linear(36).sizes(&[36, 9, 4, 2, 3, stride]);
            job.input(element, 48).output(element, 36)
        }
        "upsample_nearest2d" => {
            finish(name.linear(98).sizes(&[7, 7]).values(&[5.0 / 7.0_f64; 2]), &[IMAGE], 98)
        }
        "upsample_bilinear2d" => {
            let job = name.linear(98).sizes(&[7, 7]).values(&[0_u8, 1]).values(&[1.4_f64]);
            finish(job.values(&[0_u8]).values(&[0.0_f64]), &[IMAGE], 98)
        }
        other => panic!("no job for the family {other}"),
    }]
}
