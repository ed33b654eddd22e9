//! Kernels from Triton. `generate.py` has their source, and `hopper.py` that of those for `sm_90a`.

use twinhal::{Launch, Platform, Swizzle, TensorLayout};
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
    warpgroup_products_match_the_gpu,
    products_through_tensor_maps_match_the_gpu,
    warpgroup_attention_matches_the_gpu,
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
        let launch = Launch::new(blocks, if name.ends_with("90a") { 128 } else { 64 })
            .shared(shared.unwrap_or_default().parse()?);
        // Triton adds two pointers to scratch memory. A block has its tensor maps in the first.
        let scratch = 3 * 128 * blocks as usize;
        let jobs =
            |kernel: &str| vec![arguments(Job::new(kernel, launch)).scratch(scratch).sizes(&[0])];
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

fn warpgroup_products_match_the_gpu(platform: &impl Platform) -> Outcome {
    // The second block has one row, and the pipeline goes round more than once.
    let (rows, depth) = (129, 320);
    let variants: [(&[_], _, _); 3] = [
        (files!("matmul_f16": "90a"), F16, 2),
        (files!("matmul_f8": "90a"), F8, 2),
        (files!("matmul_cluster": "90a"), F16, 4),
    ];
    variants.into_iter().try_for_each(|(files, element, blocks)| {
        replay(platform, files, blocks, |job| {
            let job = job.input(element, rows * depth).input(element, 64 * depth);
            job.output(F32, rows * 64).ints(&[rows, depth])
        })
    })
}

fn products_through_tensor_maps_match_the_gpu(platform: &impl Platform) -> Outcome {
    let (rows, depth) = (140, 304);
    // Triton follows a map with its tensor's sizes and strides.
    let describe = |job: Job, [rows, columns]: [usize; 2], box_rows| {
        let layout = TensorLayout::tiled(&[columns as u64, rows as u64], &[64, box_rows]);
        job.mapped(layout.swizzle(Swizzle::Bytes128)).ints(&[rows, columns]).sizes(&[columns, 1])
    };
    replay(platform, files!("matmul_maps": "90a"), 2, |job| {
        let job = describe(job.input(F16, rows * depth), [rows, depth], 128);
        let job = describe(job.input(F16, 64 * depth), [64, depth], 64);
        describe(job.output(F16, rows * 64), [rows, 64], 128).ints(&[depth])
    })?;
    replay(platform, files!("matmul_persistent": "90a"), 2, |job| {
        let job = job.input(F16, rows * depth).input(F16, 64 * depth);
        job.output(F16, rows * 64).ints(&[rows, depth])
    })
}

fn warpgroup_attention_matches_the_gpu(platform: &impl Platform) -> Outcome {
    let len = 128 * 32;
    replay(platform, files!("attention": "90a"), 2, |job| {
        job.input(F16, len).input(F16, len).input(F16, len).output(F16, len)
    })
}
