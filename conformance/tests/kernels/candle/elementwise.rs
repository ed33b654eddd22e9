//! Kernels that compute each element on its own. Each has one path for dense operands and another
//! for strided ones, and runs once on each.

use super::Name;
use crate::element::Element::U8;
use crate::job::Job;

const SHAPE: [usize; 2] = [6, 7];
const LEN: usize = 42;

/// Jobs that start with the layout of `operands` tensors, and go on with `rest`.
fn layouts(name: &Name<'_>, operands: usize, rest: impl Fn(Job) -> Job) -> Vec<Job> {
    let job = |(variant, strides): (_, [usize; 2])| {
        let layout = [&SHAPE[..], &strides.repeat(operands)].concat();
        rest(name.linear(LEN).variant(variant).sizes(&[LEN, SHAPE.len()]).table(&layout))
    };
    [("dense", [7, 1]), ("transposed", [1, 6])].map(job).into()
}

pub(super) fn affine(name: &Name<'_>) -> Vec<Job> {
    let element = name.last();
    layouts(name, 1, |job| {
        job.input(element, LEN).output(element, LEN).scalar(element).scalar(element)
    })
}

pub(super) fn unary(name: &Name<'_>) -> Vec<Job> {
    let has_parameter = ["uelu", "upowf"].contains(&&*name.family);
    layouts(name, 1, |job| {
        let job = if has_parameter { job.scalar(name.first()) } else { job };
        job.input(name.first(), LEN).output(name.last(), LEN)
    })
}

pub(super) fn binary(name: &Name<'_>) -> Vec<Job> {
    let element = name.last();
    let result = if name.family.starts_with('b') { element } else { U8 };
    layouts(name, 2, |job| job.input(element, LEN).input(element, LEN).output(result, LEN))
}

pub(super) fn ternary(name: &Name<'_>) -> Vec<Job> {
    let element = name.last();
    layouts(name, 3, |job| {
        let job = job.indices(name.first(), LEN, 2);
        job.input(element, LEN).input(element, LEN).output(element, LEN)
    })
}

pub(super) fn fill(name: &Name<'_>) -> Vec<Job> {
    let (element, job) = (name.last(), name.linear(LEN));
    match &*name.family {
        "fill" => vec![job.output(element, LEN).scalar(element).sizes(&[LEN])],
        "copy2d" => vec![job.input(element, 6 * 9).updated(element, 6 * 8).ints(&[6, 7, 9, 8])],
        _ => layouts(name, 1, |job| job.scalar(element).output(element, LEN)),
    }
}
