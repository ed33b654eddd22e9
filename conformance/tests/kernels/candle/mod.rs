//! Every kernel in the 11 files that `candle-kernels` 0.11.1 turns into PTX.
//!
//! The source is not ours, so it is read from the directory in `TWINHAL_CANDLE`. A kernel's name
//! tells its family and element types, and the family tells its arguments.

mod convolution;
mod elementwise;
mod quantized;
mod rows;

use std::path::PathBuf;

use twinhal::compiler::Source;
use twinhal::{Error, ErrorKind, Launch, Platform};
use twinhal_conformance::{Case, Outcome, cases, require};

use crate::element::Element;
use crate::job::Job;
use crate::recording;

/// Declares a case for each file, with its number of kernels and what makes their jobs.
macro_rules! files {
    ($($case:ident: $file:literal, $count:literal, $jobs:path;)*) => {
        pub(crate) const CASES: &[Case] = cases![$($case),*];

        $(fn $case(platform: &impl Platform) -> Outcome {
            let jobs = |symbol: &str| $jobs(&Name::parse(symbol));
            let name = concat!("candle_", $file);
            assert_eq!(recording::replay(platform, name, || compile($file), jobs)?, $count);
            Ok(())
        })*
    };
}

files! {
    affine_kernels_match_the_gpu: "affine", 10, elementwise::affine;
    binary_kernels_match_the_gpu: "binary", 96, elementwise::binary;
    cast_kernels_match_the_gpu: "cast", 58, elementwise::unary;
    convolution_kernels_match_the_gpu: "conv", 66, convolution::jobs;
    fill_kernels_match_the_gpu: "fill", 24, elementwise::fill;
    indexing_kernels_match_the_gpu: "indexing", 125, rows::indexing;
    quantized_kernels_match_the_gpu: "quantized", 142, quantized::jobs;
    reduction_kernels_match_the_gpu: "reduce", 71, rows::reduce;
    sort_kernels_match_the_gpu: "sort", 14, rows::sort;
    ternary_kernels_match_the_gpu: "ternary", 26, elementwise::ternary;
    unary_kernels_match_the_gpu: "unary", 123, elementwise::unary;
}

fn compile(file: &str) -> Outcome<Vec<u8>> {
    let directory = std::env::var_os("TWINHAL_CANDLE").map(PathBuf::from).ok_or_else(|| {
        Error::new(ErrorKind::Unavailable, "TWINHAL_CANDLE does not name candle-kernels' source")
            .with_help("`.ci/install` fetches it")
    });
    recording::compile(&Source::file(require("candle", directory)?.join(format!("src/{file}.cu")))?)
}

/// A kernel's name, such as `gather_u8_f32`, taken apart.
struct Name<'a> {
    symbol: &'a str,
    /// The words that are not types.
    family: String,
    types: Vec<Element>,
}

impl<'a> Name<'a> {
    fn parse(symbol: &'a str) -> Self {
        let words = symbol.split('_').filter(|word| !["f8", "fp8"].contains(word));
        let (types, family): (Vec<_>, Vec<_>) =
            words.partition(|word| Element::named(word).is_some());
        let types = types.into_iter().filter_map(Element::named).collect();
        Self { symbol, family: family.join("_"), types }
    }

    /// The type of its indices or of its input.
    fn first(&self) -> Element {
        self.types[0]
    }

    /// The type of its data or of its output.
    fn last(&self) -> Element {
        self.types[self.types.len() - 1]
    }

    fn job(&self, launch: Launch) -> Job {
        Job::new(self.symbol, launch)
    }

    /// A job with at least this many threads, in blocks of one warp.
    fn linear(&self, threads: usize) -> Job {
        self.job(Launch::new(threads.div_ceil(32) as u32, 32))
    }
}

/// The extents and then the strides of a dense tensor, as candle passes them.
fn layout(shape: &[usize]) -> Vec<usize> {
    let strides = (1..=shape.len()).map(|axis| shape[axis..].iter().product());
    shape.iter().copied().chain(strides).collect()
}
