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
mod tensor_maps;
mod undefined;

use families::Family;

macro_rules! replays {
    ($($test:ident: $family:literal;)*) => {$(
        #[test]
        fn $test() {
            replay::check(Family::named($family));
        }
    )*};
}

// Each test, and its family.
replays! {
    integer_arithmetic_matches_the_gpu: "integer";
    bit_operations_match_the_gpu: "bits";
    float_arithmetic_matches_the_gpu: "float";
    approximations_match_the_gpu: "approximate";
    products_are_fused_into_sums_as_on_the_gpu: "contraction";
    comparisons_and_selects_match_the_gpu: "compare";
    conversions_match_the_gpu: "convert";
    constant_operands_match_the_gpu: "literal";
    video_instructions_match_the_gpu: "video";
    warp_exchanges_match_the_gpu: "warp";
    atomics_match_the_gpu: "atomic";
    fragments_are_laid_out_as_on_the_gpu: "fragment";
    tensor_core_sums_match_the_gpu: "tensor";
    warpgroup_products_match_the_gpu: "warpgroup";
    bulk_copies_and_reductions_match_the_gpu: "bulk";
}
