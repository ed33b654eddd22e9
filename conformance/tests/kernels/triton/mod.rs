//! Kernels from Triton. `generate.py` has their source.

use twinhal::{Launch, Platform};
use twinhal_conformance::{Case, Outcome, cases};

use crate::element::Element::{Bf16, F8, F16, F32, I32};
use crate::job::Job;
use crate::recording;

pub(crate) const CASES: &[Case] = cases![
    matrix_products_match_the_gpu,
    softmax_matches_the_gpu,
    layer_norm_matches_the_gpu,
    attention_matches_the_gpu,
    atomics_and_a_lock_match_the_gpu,
    scans_and_sorts_match_the_gpu,
];

/// The names and texts of PTX files.
macro_rules! files {
    ($name:literal: $($architecture:literal),+) => {
        &[$((
            concat!("triton_", $name, "_sm", $architecture),
            include_str!(concat!($name, "_sm", $architecture, ".ptx")),
        )),+]
    };
}

fn replay(
    platform: &impl Platform,
    files: &[(&str, &str)],
    blocks: u32,
    arguments: impl Fn(Job) -> Job,
) -> Outcome {
    for &(name, ptx) in files {
        let shared = ptx.lines().find_map(|line| line.strip_prefix("// shared bytes: "));
        let launch = Launch::new(blocks, 64).shared(shared.unwrap_or_default().parse()?);
        // Triton adds two pointers to scratch memory, which these kernels do not use.
        let jobs = |kernel: &str| vec![arguments(Job::new(kernel, launch)).sizes(&[0, 0])];
        assert_eq!(recording::replay(platform, name, || Ok(ptx.into()), jobs)?, 1);
    }
    Ok(())
}

fn matrix_products_match_the_gpu(platform: &impl Platform) -> Outcome {
    let (rows, depth) = (40, 160);
    let variants: [(&[_], _); 3] = [
        (files!("matmul_f16": 80, 89, 90), F16),
        (files!("matmul_tf32": 80), F32),
        (files!("matmul_f8": 89), F8),
    ];
    variants.into_iter().try_for_each(|(files, element)| {
        replay(platform, files, 2, |job| {
            let job = job.input(element, rows * depth).input(element, depth * 16);
            job.output(F32, rows * 16).ints(&[rows, depth])
        })
    })
}

fn softmax_matches_the_gpu(platform: &impl Platform) -> Outcome {
    replay(platform, files!("softmax": 80, 89, 90), 2, |job| {
        job.input(F32, 2 * 201).output(F32, 2 * 201).ints(&[201])
    })
}

fn layer_norm_matches_the_gpu(platform: &impl Platform) -> Outcome {
    replay(platform, files!("layer_norm": 80, 89, 90), 2, |job| {
        job.input(Bf16, 2 * 208).input(Bf16, 208).output(Bf16, 2 * 208).ints(&[208])
    })
}

fn attention_matches_the_gpu(platform: &impl Platform) -> Outcome {
    let len = 64 * 16;
    replay(platform, files!("attention": 80, 89, 90), 2, |job| {
        job.input(F16, len).input(F16, len).input(F16, len).output(F16, len)
    })
}

fn atomics_and_a_lock_match_the_gpu(platform: &impl Platform) -> Outcome {
    replay(platform, files!("atomics": 80, 89, 90), 5, |job| {
        job.input(I32, 5 * 128).zeroed(I32, 16).zeroed(I32, 128).zeroed(I32, 1)
    })
}

fn scans_and_sorts_match_the_gpu(platform: &impl Platform) -> Outcome {
    replay(platform, files!("scan": 80, 89, 90), 1, |job| {
        job.input(I32, 128).output(I32, 128).output(I32, 128)
    })
}
