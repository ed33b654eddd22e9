//! Each planted bug is found at its line, and each correct idiom passes, under several seeds.

use twinhal_ptx::{Checks, FindingKind};

use crate::bench::{
    Bench, CHOICES, DEBUG, HEAP, Kernels, LOCKSTEP, MEMORY, RACE_FREE, RACES, SYNCHRONIZATION,
    module_around,
};

const SEEDS: std::ops::Range<u64> = 0..4;

fn assert_found(
    kernels: Kernels,
    checks: Checks,
    kernel: &str,
    grid: u32,
    block: u32,
    kind: FindingKind,
) {
    for seed in SEEDS {
        let mut bench = Bench::new(kernels.ptx);
        (bench.options.seed, bench.options.checks) = (seed, checks);
        bench.options.instruction_budget = 1 << 23;
        let findings = bench.launch(kernel, grid, block).findings;
        let [finding] = &findings[..] else { panic!("seed {seed} gave {findings:#?}") };
        assert_eq!(finding.kind, kind, "{finding}");
        let mut lines =
            finding.related.iter().chain([&finding.event]).map(|event| event.location.line);
        assert!(lines.any(|line| line == kernels.marked_line(kernel)), "{finding}");
    }
}

/// A test for each kernel, named as it is, with its grid and block.
macro_rules! finds {
    ($module:ident in $kernels:ident { $($kernel:ident($grid:expr, $block:expr) => $kind:ident,)* }) => {
        mod $module {
            use super::*;
            $(#[test]
            fn $kernel() {
                let (kernel, kind) = (stringify!($kernel), FindingKind::$kind);
                assert_found($kernels, Checks::ALL, kernel, $grid, $block, kind);
            })*
        }
    };
}

/// Also checks one element of the results, so that the kernel is known to have done its work.
macro_rules! accepts {
    ($module:ident in $kernels:ident {
        $($kernel:ident($grid:expr, $block:expr) => $buffer:ident[$index:expr] == $value:expr,)*
    }) => {
        mod $module {
            use super::*;
            $(#[test]
            fn $kernel() {
                for seed in SEEDS {
                    let mut bench = Bench::new($kernels.ptx);
                    bench.options.seed = seed;
                    bench.run(stringify!($kernel), $grid, $block);
                    assert_eq!(bench.read(bench.$buffer + 4 * $index, 1), [$value]);
                }
            })*
        }
    };
}

finds!(the_race_check_finds in RACES {
    a_missing_barrier_between_warps(1, 64) => Race,
    a_missing_barrier_before_a_tile_is_overwritten(1, 64) => Race,
    a_missing_syncwarp(1, 32) => Race,
    a_syncwarp_that_leaves_out_the_writer(1, 32) => Race,
    a_volatile_reduction_that_assumes_lockstep(1, 32) => Race,
    lanes_that_store_different_values_to_one_word(1, 2) => Race,
    blocks_that_store_different_values_to_one_word(2, 32) => Race,
    two_distant_blocks_that_touch_one_word(3000, 32) => Race,
    a_plain_increment_by_many_threads(1, 8) => Race,
    a_counter_zeroed_without_a_barrier(1, 64) => Race,
    a_plain_read_of_what_others_still_add_to(2, 1) => Race,
    a_block_scoped_atomic_shared_by_blocks(2, 32) => Race,
    a_flag_without_fences(2, 1) => Race,
    a_flag_whose_fence_reaches_only_its_block(2, 1) => Race,
    a_flag_whose_reader_does_not_acquire(2, 1) => Race,
    data_written_after_its_flag(2, 1) => Race,
    a_lock_without_fences(2, 1) => Race,
    a_last_block_reduction_of_volatile_sums_without_a_fence(8, 1) => Race,
    a_copy_that_is_not_waited_for(1, 32) => Race,
    a_write_and_a_read_with_only_shuffles_between(1, 32) => Race,
    a_read_that_no_shuffle_waits_for_and_a_write(1, 32) => Race,
    a_missing_syncwarp_before_a_matrix_load(1, 32) => Race,
    a_volatile_counter_with_a_cap(2, 1) => Race,
    lanes_that_all_increment_a_volatile_word(1, 32) => Race,
    a_volatile_maximum(2, 1) => Race,
    a_volatile_counter_updated_through_calls(2, 1) => Race,
    a_shared_counter_updated_through_calls(1, 64) => Race,
    a_volatile_maximum_through_calls(2, 1) => Race,
    a_semaphore_made_of_a_volatile_counter(2, 1) => Race,
    a_semaphore_that_counts_from_the_value_it_waited_for(2, 1) => Race,
    a_last_block_that_tests_results_which_were_not_released(8, 1) => Race,
    a_grid_barrier_that_does_not_wait_for_its_own_block(2, 64) => Race,
    a_fence_taken_for_a_barrier(2, 1) => Race,
    a_volatile_tree_of_maxima_between_warps(1, 128) => Race,
    increments_by_two_blocks_that_run_in_parallel(2000, 1) => Race,
    a_store_and_an_atomic_by_blocks_that_run_in_parallel(2000, 1) => Race,
    a_missing_second_barrier_made_of_atomics(3, 1) => Race,
    a_counter_taken_for_a_barrier(2, 1) => Race,
    a_plain_read_of_a_maximum_that_is_not_final(2, 1) => Race,
    a_scatter_of_bytes_with_one_collision(64, 256) => Race,
    a_write_to_a_byte_that_many_have_gathered(64, 256) => Race,
    a_write_to_the_source_of_a_copy_in_flight(1, 64) => Race,
    a_write_to_the_source_of_its_own_copy_in_flight(1, 32) => Race,
    a_named_barrier_that_leaves_out_one_of_the_readers(1, 128) => Race,
    a_counter_that_leaves_out_one_of_the_readers(6, 1) => Race,
    blocks_that_take_their_turn_without_waiting_for_it(4, 1) => Race,
    a_missing_barrier_after_an_atomic_maximum_in_a_loop(1, 64) => Race,
    a_last_block_without_a_fence_of_its_own(32, 64) => Race,
    a_last_block_whose_fence_reaches_only_itself(32, 64) => Race,
    a_lock_that_is_taken_without_a_fence(2, 1) => Race,
    one_of_many_random_locks_taken_for_another(16, 64) => Race,
    a_read_only_load_of_a_row_that_another_block_has_rewritten(2, 64) => StaleRead,
    a_read_only_load_of_the_threads_own_store(1, 32) => StaleRead,
    a_read_only_load_of_a_sum_after_a_barrier(1, 64) => StaleRead,
});

accepts!(the_race_check_accepts in RACE_FREE {
    a_flag_with_release_and_acquire(2, 64) => out[64] == 63,
    a_volatile_flag_with_fences(2, 1) => out[1] == 42,
    a_shared_flag_between_warps(2, 64) => out[0] == 42,
    a_lock_that_every_lane_takes(4, 64) => zeros[1] == 256,
    a_last_block_reduction(16, 96) => zeros[1] == 1535 * 1536 / 2,
    a_last_block_that_reads_past_its_cache(16, 96) => zeros[1] == 1535 * 1536 / 2,
    a_row_read_again_by_plain_loads_after_it_is_rewritten(2, 32) => out[5] == 6,
    a_read_only_load_before_the_launch_writes(1, 64) => zeros[5] == 5,
    transfers_under_pairs_of_random_locks(16, 64) => zeros[2049] == 2 * 16 * 64,
    news_passed_from_lock_to_lock(8, 64) => zeros[512] == 8 * 64,
    a_chain_of_blocks_that_each_wait_for_the_next(100, 1) => out[0] == 99,
    many_threads_storing_one_value(2000, 64) => out[19] == 7 + 3,
    a_plain_load_that_seeds_a_swap_loop(4, 64) => zeros[1] == 256,
    neighbouring_bytes_of_one_word(4, 64) => out[0] == 0x3f3f_3f3f,
    half_warps_that_synchronize_apart(1, 32) => out[17] == 25,
    a_producer_and_a_consumer_with_named_barriers(1, 96) => zeros[0] == 4 * 31 + 6,
    a_pipeline_of_copies_with_a_ragged_end(1, 64) => zeros[1] == (3096..4095).sum::<i32>(),
    an_mbarrier_over_several_phases(2, 64) => out[0] == 63 + 3,
    a_flag_that_one_lane_waits_for_and_shuffles(2, 32) => out[32] == 31,
    a_buffer_reduced_by_shuffles_and_handed_back(2, 32) => out[0] == 31 * 32 / 2,
    turns_taken_by_incrementing_a_volatile_word(3, 1) => zeros[1] == 15,
    turns_taken_through_calls(5, 1) => zeros[1] == 10,
    turns_counted_from_the_value_that_was_waited_for(5, 1) => zeros[1] == 10,
    one_value_that_all_threads_store_through_calls(3, 64) => zeros[1] == 5,
    a_last_block_that_tests_released_results(8, 1) => zeros[5] == 1,
    a_result_that_is_its_own_flag(4, 1) => out[2] == 4,
    mailboxes_that_are_polled_in_turn(4, 1) => out[3] == 3,
    paths_that_many_threads_compress(1, 128) => zeros[63] == 0,
    an_error_code_that_ends_a_kernel_with_fences(2, 64) => zeros[0] == 5,
    pointers_that_are_jumped_while_others_test_them(1, 96) => zeros[7] == 1,
    a_lock_made_of_volatile_flags(2, 1) => zeros[3] == 6,
    a_volatile_flag_that_ends_a_search(4, 64) => zeros[0] == 1,
    a_flag_that_one_thread_tests_for_its_block(3, 64) => out[1] == 42,
    a_flag_passed_on_by_a_block_without_a_fence(3, 1) => out[1] == 42,
    two_barriers_made_of_atomics_in_each_round(20, 64) => zeros[700] == 3,
    a_scan_that_looks_back_with_a_warp(100, 32) => out[99] == 99 * 100 / 2,
    a_hash_table_probed_by_plain_loads(4, 64) => zeros[128] == 90,
    a_lock_for_each_bucket(4, 64) => zeros[8] == 37,
    a_table_that_every_block_fills_and_reads(3000, 64) => zeros[0] == 3000,
    a_histogram_of_each_block_in_global_memory(2000, 64) => zeros[1] == 2000 * (32 + 64),
    bytes_permuted_in_place_between_barriers(1, 256) => out[9] == 64 * 4,
    the_source_of_a_copy_overwritten_after_the_wait(1, 64) => zeros[0] == 3,
});

accepts!(the_default_race_check_accepts in LOCKSTEP {
    a_value_read_reduced_by_shuffles_and_overwritten(1, 32) => zeros[1] == 31 * 32 / 2,
    a_matrix_loaded_and_overwritten(1, 32) => zeros[0] == 28 + 29,
    a_word_that_all_lanes_read_before_a_shuffle_and_one_overwrites(1, 32) => out[32] == 31 * 32 / 2,
    a_matrix_stored_and_read_by_other_lanes(1, 32) => out[1] == 30,
});

#[test]
fn the_strict_race_check_finds_every_reliance_on_lockstep() {
    for kernel in Bench::new(LOCKSTEP.ptx).module.kernels() {
        assert_found(LOCKSTEP, Checks::STRICT, &kernel.name, 1, 32, FindingKind::Race);
    }
}

#[test]
fn the_strict_race_check_accepts_lanes_that_meet_at_barriers() {
    let mut bench = Bench::new(RACE_FREE.ptx);
    bench.options.checks = Checks::STRICT;
    bench.run("half_warps_that_synchronize_apart", 1, 32).expect_out(32, |lane| lane ^ 8);
}

finds!(the_memory_checks_find in MEMORY {
    a_write_past_the_end_of_a_view(1, 32) => OutOfBounds,
    a_read_before_the_start_of_a_view(1, 32) => OutOfBounds,
    a_write_from_one_view_into_the_next(1, 32) => OutOfBounds,
    a_write_from_one_shared_array_into_the_next(1, 32) => OutOfBounds,
    a_write_past_dynamic_shared_memory(1, 32) => OutOfBounds,
    a_write_past_a_local_array(1, 9) => OutOfBounds,
    a_write_from_one_local_array_into_the_next(1, 9) => OutOfBounds,
    a_write_into_the_next_view_through_what_a_call_returns(1, 32) => OutOfBounds,
    a_read_past_a_constant_array(1, 5) => OutOfBounds,
    a_write_past_the_end_inside_a_header(1, 1) => OutOfBounds,
    a_write_through_a_read_only_argument(1, 32) => ReadOnlyWrite,
    a_misaligned_vector(1, 32) => Misaligned,
    a_null_pointer(1, 1) => IllegalAddress,
    a_branch_on_unwritten_global_memory(1, 32) => UnwrittenUse,
    an_address_from_unwritten_shared_memory(1, 32) => UnwrittenUse,
    a_branch_on_unwritten_local_memory(1, 5) => UnwrittenUse,
    a_branch_on_an_unwritten_value_that_was_copied_and_shuffled(1, 32) => UnwrittenUse,
});

accepts!(the_memory_checks_accept in MEMORY {
    padded_structs_copied_whole(1, 32) => zeros[9] == 9,
    attention_over_a_part_filled_cache(1, 32) => zeros[1] == 19,
    unwritten_bytes_masked_permuted_and_shifted_away(1, 32) => zeros[9] == 18,
    a_pointer_chosen_between_two_views(1, 32) => out[1] == 4094,
    a_pointer_chosen_between_two_local_arrays(1, 32) => out[1] == 5,
    unwritten_memory_that_is_only_copied(1, 32) => zeros[7] == 7,
});

finds!(the_synchronization_checks_find in SYNCHRONIZATION {
    a_barrier_that_some_threads_skip(1, 64) => BarrierDivergence,
    a_barrier_in_each_arm_of_a_branch(1, 64) => BarrierDivergence,
    a_barrier_in_a_loop_that_some_threads_leave_sooner(1, 64) => BarrierDivergence,
    a_barrier_in_a_final_loop_that_some_threads_leave_sooner(1, 64) => BarrierDivergence,
    a_barrier_in_a_branch_before_a_store_of_either_value(1, 64) => BarrierDivergence,
    a_barrier_inside_the_test_of_a_tree_reduction(1, 64) => BarrierDivergence,
    a_barrier_after_a_break_that_some_threads_take(1, 64) => BarrierDivergence,
    a_bare_barrier_that_stands_in_for_other_warps(1, 64) => BarrierDivergence,
    a_barrier_that_a_warp_skips_before_the_next(1, 64) => BarrierDivergence,
    a_named_barrier_that_counts_too_many(1, 64) => Deadlock,
    a_lane_that_is_not_in_its_own_mask(1, 32) => WarpMask,
    a_mask_that_names_lanes_which_skip_it(1, 32) => WarpMask,
    a_mask_that_names_lanes_which_wait_at_a_barrier(1, 32) => Deadlock,
    a_result_shuffled_from_outside_the_mask(1, 32) => WarpMask,
    a_wait_for_a_flag_that_nobody_sets(3, 64) => Deadlock,
    a_loop_that_never_ends(1, 32) => BudgetExceeded,
    a_failed_assertion(1, 32) => Assertion,
    a_trap(1, 32) => Trap,
});

accepts!(the_synchronization_checks_accept in SYNCHRONIZATION {
    threads_that_return_before_a_barrier(1, 96) => out[0] == 39,
    threads_that_store_and_return_between_barriers(1, 64) => out[0] == 3,
    threads_that_return_from_a_loop_with_a_barrier(1, 64) => out[0] == 63 * 64 / 2,
    threads_that_return_at_the_top_of_a_loop_with_a_barrier(1, 64) => out[2] == 4,
    whole_warps_that_end_when_their_rows_are_done(1, 64) => out[64] == 2,
    threads_that_return_before_an_unrolled_loop_with_a_barrier(1, 64) => out[103] == 1,
    threads_that_return_before_a_barrier_in_a_uniform_branch(1, 64) => out[39] == 1,
    a_named_barrier_for_one_warp_that_the_other_goes_round(1, 64) => out[33] == 33,
    lanes_that_return_before_a_full_mask_vote(1, 32) => out[0] == 0xaaaaa,
    a_barrier_in_the_else_of_a_return(1, 64) => out[39] == 1,
    a_barrier_in_the_else_of_a_store_and_a_return(1, 64) => out[0] == 39,
    threads_that_store_twice_and_return_before_a_barrier(1, 64) => zeros[63] == 7,
    lanes_that_store_and_return_before_a_full_mask_vote(1, 32) => out[0] == 0xaaaaa,
    lanes_that_store_and_return_before_a_full_mask_shuffle(1, 32) => out[18] == 19,
    a_shuffle_whose_stray_results_are_discarded(1, 32) => zeros[1] == 19 * 20 / 2,
    one_shuffle_from_both_arms_of_a_branch(1, 32) => out[5] == -4,
    barriers_that_reduce(1, 70) => out[0] == 2401,
    a_wait_that_gives_up(1, 1) => zeros[1] == 5000,
});

finds!(among_branches_on_unwritten_values_the_checks_find in CHOICES {
    a_loop_whose_length_is_unwritten(1, 32) => UnwrittenUse,
    an_if_that_chooses_an_address(1, 32) => UnwrittenUse,
    a_store_that_an_unwritten_logarithm_decides(1, 32) => UnwrittenUse,
    a_store_to_a_local_array_that_an_unwritten_value_decides(1, 32) => UnwrittenUse,
    an_address_from_an_unwritten_sine(1, 32) => UnwrittenUse,
});

accepts!(among_branches_on_unwritten_values_the_checks_accept in CHOICES {
    logarithms_and_powers_that_are_dropped(1, 32) => out[0] == 5728,
    sines_that_are_dropped(1, 32) => out[0] == -1410,
    guarded_reciprocals_that_are_dropped(1, 32) => out[0] == 27,
    long_quotients_that_are_dropped(1, 32) => out[0] == ((4i64 << 33) / 3 % 1000) as i32,
});

finds!(on_the_heap_the_checks_find in HEAP {
    a_write_past_a_block_of_the_heap(1, 32) => OutOfBounds,
    a_read_of_a_freed_block(1, 32) => UseAfterFree,
    a_block_freed_twice(1, 32) => UseAfterFree,
    a_free_of_an_argument(1, 1) => IllegalAddress,
    a_branch_on_an_unwritten_block(1, 32) => UnwrittenUse,
});

accepts!(on_the_heap_the_checks_accept in HEAP {
    a_block_that_all_threads_share(64, 64) => out[4032] == 63,
    a_heap_that_fills_up_and_is_emptied(1, 1) => out[0] == 12,
});

finds!(in_a_debug_build_the_checks_find in DEBUG {
    a_write_past_the_end_in_an_inlined_function(1, 1) => OutOfBounds,
    a_race_with_one_of_several_calls(1, 32) => Race,
    a_branch_on_what_one_of_several_calls_read(1, 32) => UnwrittenUse,
    a_result_shuffled_from_outside_the_mask(1, 32) => WarpMask,
    a_barrier_in_a_final_branch(1, 64) => BarrierDivergence,
    an_atomic_past_the_end_of_a_view(1, 1) => OutOfBounds,
    a_called_function_that_overruns_a_local_array(1, 9) => OutOfBounds,
    a_plain_read_of_what_others_still_add_to(2, 1) => Race,
    a_volatile_tree_of_maxima(1, 128) => Race,
    a_read_that_no_shuffle_waits_for(1, 32) => Race,
    a_volatile_tree_of_maxima_in_a_called_function(1, 128) => Race,
    a_read_that_no_shuffle_waits_for_in_a_called_function(1, 32) => Race,
    a_volatile_tree_of_maxima_through_a_loaded_pointer(1, 128) => Race,
    a_read_that_is_stored_through_an_advanced_pointer(1, 32) => Race,
    a_read_that_is_stored_through_a_loaded_pointer(1, 32) => Race,
    a_read_that_is_stored_through_a_returned_pointer(1, 32) => Race,
    a_read_that_is_stored_through_a_pointer_in_shared_memory(1, 32) => Race,
    a_read_that_is_stored_through_a_pointer_in_a_local_array(1, 32) => Race,
    a_volatile_read_that_is_stored_through_a_returned_struct(1, 64) => Race,
});

accepts!(in_a_debug_build_the_checks_accept in DEBUG {
    a_plain_load_that_spares_a_swap(4, 64) => zeros[0] == 99,
    turns_taken_inside_the_loop_that_waits(4, 1) => zeros[1] == 6,
    threads_that_return_before_a_barrier(1, 64) => out[39] == 1,
    threads_that_store_and_return_before_a_barrier(1, 64) => out[40] == 2,
    a_plain_load_that_spares_an_atomic(2, 64) => zeros[3] == 127,
    a_plain_load_that_seeds_a_swap_loop(2, 64) => zeros[0] == 128,
    a_barrier_in_the_else_of_a_return(1, 64) => out[39] == 1,
    threads_that_store_and_return_on_one_line(1, 64) => out[40] == 2,
    a_conversion_of_unwritten_memory_that_is_dropped(1, 32) => zeros[3] == 7,
    a_sine_of_unwritten_memory_that_is_dropped(1, 32) => zeros[3] == 7,
    a_read_that_reaches_a_shuffle_through_a_returned_pointer(1, 32) => zeros[3] == 1,
    a_read_that_reaches_a_shuffle_through_a_pointer_in_a_local_array(1, 32) => zeros[3] == 1,
    a_flag_that_is_relayed_through_a_returned_struct(2, 64) => out[127] == 7,
    a_flag_that_is_relayed_through_a_pointer_in_shared_memory(2, 64) => out[127] == 7,
});

#[test]
fn a_block_of_the_heap_outlives_its_launch_and_takes_no_host_memory_once_freed() {
    let mut bench = Bench::new(HEAP.ptx);
    let kept = bench.run("keep_a_block", 1, 32).memory.host_bytes();
    bench.run("use_a_kept_block", 1, 32);
    assert_eq!(bench.read(bench.zeros, 32), (0..32).collect::<Vec<_>>());
    assert!(bench.memory.host_bytes() < kept);
}

#[test]
fn freed_blocks_take_no_host_memory_during_the_launch_and_are_still_not_to_be_used() {
    let declarations = ".extern .func (.param .b64 block) malloc(.param .b64 bytes); \
                        .extern .func free(.param .b64 block);";
    let body = "mov.u64 %rd0, 24; mov.u32 %r0, 0;
                call (%rd1), malloc, (%rd0); st.u32 [%rd1], 1; call free, (%rd1);
                call (%rd2), malloc, (%rd0); st.u32 [%rd2], 7;
                AGAIN: call (%rd3), malloc, (%rd0); st.u32 [%rd3], %r0; call free, (%rd3);
                add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 3000; @%p0 bra AGAIN;
                ld.u32 %r1, [%rd2]; st.u32 [%out], %r1;
                ld.u32 %r1, [%rd1]; st.u32 [%zeros], %r1;";
    let mut bench = Bench::new(&module_around(declarations, body));
    bench.memory.set_host_limit(bench.memory.host_bytes() + (256 << 10));
    bench.options.instruction_budget = 1 << 23;
    assert_eq!(bench.launch("test", 1, 32).findings[0].kind, FindingKind::UseAfterFree);
    bench.expect_out(32, |_| 7);
}

#[test]
fn without_line_information_the_math_library_may_still_branch_on_what_is_dropped() {
    let ptx = CHOICES.without_lines();
    for kernel in ["logarithms_and_powers_that_are_dropped", "sines_that_are_dropped"] {
        Bench::new(&ptx).run(kernel, 1, 32);
    }
}

#[test]
fn without_line_information_a_store_before_a_return_is_not_taken_for_a_later_one() {
    let ptx = SYNCHRONIZATION.without_lines();
    for kernel in [
        "lanes_that_store_and_return_before_a_full_mask_vote",
        "lanes_that_store_and_return_before_a_full_mask_shuffle",
    ] {
        let mut bench = Bench::new(&ptx);
        bench.run(kernel, 1, 64);
        assert_eq!(bench.read(bench.out + 4 * 63, 1), [-1], "{kernel}");
    }
}

#[test]
fn without_line_information_threads_that_skip_a_barrier_are_still_found() {
    let ptx = SYNCHRONIZATION.without_lines();
    for kernel in [
        "a_barrier_that_some_threads_skip",
        "a_barrier_in_a_loop_that_some_threads_leave_sooner",
        "a_barrier_inside_the_test_of_a_tree_reduction",
    ] {
        let findings = Bench::new(&ptx).launch(kernel, 1, 64).findings;
        let kinds: Vec<_> = findings.iter().map(|finding| finding.kind).collect();
        assert_eq!(kinds, [FindingKind::BarrierDivergence], "{kernel}");
    }
}
