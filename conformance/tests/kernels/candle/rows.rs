//! Kernels that index, reduce or sort along one axis.

use twinhal::Launch;

use super::{Name, layout};
use crate::element::Element::U32;
use crate::job::Job;

pub(super) fn indexing(name: &Name<'_>) -> Vec<Job> {
    // A tensor's middle axis, of `long` elements, is picked from or added to at `short` indices.
    let (left, long, short, right) = (2, 5, 3, 7);
    let (whole, part) = (left * long * right, left * short * right);
    let (index, element, job) = (name.first(), name.last(), name.linear(part));
    let pick = |job: Job| {
        job.input(element, whole).output(element, part).sizes(&[left, long, short, right])
    };
    let put = |job: Job| {
        job.input(element, part).updated(element, whole).sizes(&[left, short, long, right])
    };
    vec![match &*name.family {
        "is" => pick(
            job.sizes(&[part, 3]).table(&layout(&[left, long, right])).indices(index, short, long),
        ),
        "gather" => pick(job.sizes(&[part]).indices(index, part, long)),
        "ia" => put(job.indices(index, short, long).sizes(&[short])),
        _ => put(job.indices(index, part, long)),
    }]
}

pub(super) fn reduce(name: &Name<'_>) -> Vec<Job> {
    let (element, rows, columns) = (name.last(), 2, 75);
    let (len, shape) = (rows * columns, layout(&[rows, columns]));
    let along_rows = |job: Job, count, result| {
        job.sizes(&[count, columns, 2]).table(&shape).input(element, len).output(result, rows)
    };
    let per_row = |block| name.job(Launch::new(rows as u32, block));
    // Two heads at five positions, with eight features.
    let rotated = |sizes: &[usize]| {
        let job = name.linear(40).input(element, 80).input(element, 20).input(element, 20);
        job.output(element, 80).ints(sizes)
    };
    vec![match &*name.family {
        "fast_sum_small" => along_rows(name.linear(rows), rows, element),
        "fast_argmin" | "fast_argmax" => along_rows(per_row((64, 1)), len, U32),
        "fast_sum" | "fast_min" | "fast_max" => along_rows(per_row((64, 1)), len, element),
        // Atomic additions come in any order, so only an exact sum is the same every time.
        "sum" => {
            let job =
                name.linear(len).sizes(&[len, 2, 1]).table(&[&shape[..], &[columns, 1]].concat());
            job.indices(element, len, 4).zeroed(element, rows)
        }
        "softmax" => per_row((1, 32)).input(element, len).output(element, len).ints(&[columns]),
        "rmsnorm" | "layernorm" => {
            let weights = if name.family == "rmsnorm" { 1 } else { 2 };
            let job = per_row((1024, 1)).input(element, len).output(element, len);
            let job = (0..weights).fold(job, |job, _| job.input(element, columns));
            job.ints(&[columns, 1024]).values(&[1e-5_f32])
        }
        "rope_i" => rotated(&[2, 40, 0]),
        "rope" => rotated(&[2, 40, 8, 0]),
        "rope_thd" => rotated(&[1, 5, 2, 8, 0]),
        other => panic!("no job for the family {other}"),
    }]
}

pub(super) fn sort(name: &Name<'_>) -> Vec<Job> {
    let job = name.job(Launch::new(2, 64).shared(128 * 4));
    vec![job.input(name.last(), 2 * 70).output(U32, 2 * 70).ints(&[70, 128])]
}
