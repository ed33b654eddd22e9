//! Kernels over GGML's block formats. Any bytes make a valid block, if its scales are finite.

use twinhal::Launch;

use super::Name;
use crate::element::Element::{F32, U8, U32};
use crate::job::Job;

/// A format's name without underscores, its bytes for 256 values, and the threads that unpack them.
const FORMATS: [(&str, usize, u32); 11] = [
    ("q40", 144, 32),
    ("q41", 160, 32),
    ("q50", 176, 128),
    ("q51", 192, 128),
    ("q80", 272, 32),
    ("q2k", 84, 64),
    ("q3k", 110, 64),
    ("q4k", 144, 32),
    ("q5k", 176, 64),
    ("q6k", 210, 64),
    ("q8k", 292, 32),
];
/// The values in a row of a matrix, and their bytes in q8_1, the format of the other operand.
const DEPTH: usize = 512;
const Q8_ROW: usize = DEPTH / 32 * 36;

pub(super) fn jobs(name: &Name<'_>) -> Vec<Job> {
    let compact = name.family.replace('_', "").to_lowercase();
    let job = match FORMATS.iter().find(|(format, ..)| compact.contains(format)) {
        Some(&(format, bytes, threads)) => blocks(name, format, bytes, threads),
        None if name.family == "get_rows" => {
            let job = name.job(Launch::new(2, 64)).input(name.last(), 3 * 70);
            job.indices(U32, 2, 3).output(F32, 2 * 70).sizes(&[70, 0])
        }
        None => {
            let job = name.job(Launch::new((1, 2), 128)).input(F32, 2 * 100);
            job.output(U8, 2 * 4 * 36).ints(&[100, 128])
        }
    };
    vec![job]
}

fn blocks(name: &Name<'_>, format: &str, bytes: usize, threads: u32) -> Job {
    let is = |family| name.family.starts_with(family);
    let (rows, row) = (6, bytes * DEPTH / 256);
    let job = |grid: usize, block| name.job(Launch::new(grid as u32, block));
    if is("dequantize_block") {
        let job = job(1, (threads, 1)).packed(bytes).output(name.last(), 256);
        match format {
            "q40" | "q41" | "q80" => job.ints(&[256 / 32]),
            "q50" | "q51" => job.ints(&[256]),
            _ => job,
        }
    } else if is("get_rows") {
        job(1, (threads, 1))
            .packed(3 * bytes)
            .indices(U32, 1, 3)
            .output(F32, 256)
            .sizes(&[256, bytes])
    } else if is("dequantize_mul_mat_vec") {
        let job = job(rows, (32, 1)).packed(rows * row).input(F32, DEPTH).output(F32, rows);
        job.ints(&[DEPTH, rows][..if format == "q5k" { 1 } else { 2 }])
    } else if is("mul_mat_vec") {
        let columns = usize::from(name.symbol.as_bytes()[name.symbol.len() - 1] - b'0');
        let job = job(rows / columns.min(2), (32, if columns <= 4 { 4 } else { 2 }));
        let job = job.packed(rows * row).packed(columns * Q8_ROW).output(F32, rows * columns);
        job.ints(&[DEPTH, rows, DEPTH, rows])
    } else if is("mul_mat") {
        // Most of the tile lies outside the matrices, as at the edge of a real product.
        let job = job(1, (32, 4)).packed(rows * row).packed(5 * Q8_ROW).output(F32, rows * 5);
        job.ints(&[DEPTH, rows, 5, DEPTH, rows])
    } else {
        // Two tokens, each routed to two of three experts.
        let job = name.job(Launch::new((rows as u32, 2, 2), (32, 4)));
        let job = job.packed(3 * rows * row).packed(2 * Q8_ROW).indices(U32, 4, 3);
        job.output(F32, 4 * rows).ints(&[rows, DEPTH, 2, 2, DEPTH, 1])
    }
}
