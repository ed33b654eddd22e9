//! Compares the simulator with an H100, bit for bit, on generated kernels. See `docs/fidelity.md`.

mod assembler;
mod families;
mod form;
mod operands;
mod pattern;
mod record;
mod recording;
mod replay;
mod simulator;
mod undefined;

use families::Family;

macro_rules! replays {
    ($($test:ident: $family:literal, $unsupported:literal;)*) => {$(
        #[test]
        fn $test() {
            replay::check(Family::named($family), $unsupported);
        }
    )*};
}

// Each test, its family, and how many of the family's valid forms are not simulated.
replays! {
    integer_arithmetic_matches_the_gpu: "integer", 0;
    bit_operations_match_the_gpu: "bits", 0;
    float_arithmetic_matches_the_gpu: "float", 0;
    approximations_match_the_gpu: "approximate", 0;
    products_are_fused_into_sums_as_on_the_gpu: "contraction", 0;
    comparisons_and_selects_match_the_gpu: "compare", 0;
    conversions_match_the_gpu: "convert", 0;

    constant_operands_match_the_gpu: "literal", 0;
    video_instructions_match_the_gpu: "video", 555;
    warp_exchanges_match_the_gpu: "warp", 0;
    atomics_match_the_gpu: "atomic", 0;
    fragments_are_laid_out_as_on_the_gpu: "fragment", 0;
    tensor_core_sums_match_the_gpu: "tensor", 0;
}
