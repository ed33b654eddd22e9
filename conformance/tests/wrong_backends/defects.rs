//! The defects, by area, each with the case that catches it.

use std::any::Any;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use twinhal::backend::collective::CollectiveCall;
use twinhal::backend::collective::Operation::{AllGather, AllReduce, AllToAll, Reduce};
use twinhal::backend::dnn::{Anchor, Function, Primitive, Region};
use twinhal::backend::intercept::{Next, Reply, Request, Request::*};
use twinhal::backend::{
    ByteRange, Command, FileBackend, GraphNode, Handle, PinnedBlock, Place, Update,
};
use twinhal::collective::Reduction;
use twinhal::dtype::Dtype;
use twinhal::storage::Mode;
use twinhal::{Error, ErrorKind, Fault, KernelInfo, Result};

use crate::Defect;
use crate::file::{Flaw, Flawed};

/// Each row is `name, "case": |request, next| { pattern => answer }`. Other requests pass.
macro_rules! defects {
    ($($name:ident, $case:literal: |$request:ident, $next:ident| { $($pattern:pat => $answer:expr),+ $(,)? })*) => {
        pub(crate) const DEFECTS: &[Defect] = &[$(Defect {
            name: stringify!($name),
            caught_by: $case,
            mistake: |$request, $next| {
                let _ = $next;
                match $request {
                    $($pattern => Some($answer),)+
                    _ => None,
                }
            },
        }),*];
    };
}

defects! {
    a_fault_reported_as_success, "device::after_an_illegal_address": |request, next| {
        Synchronize { .. } => next(request).or(reply(()))
    }
    a_fault_of_the_wrong_kind, "device::a_misaligned_store": |request, next| {
        SynchronizeEvent { .. } => next(request).map_err(|_| Error::kernel_fault(Fault::Trap, "trap"))
    }
    a_query_that_hides_a_fault, "device::a_trap_is_reported_by_a_query": |request, next| {
        Query { .. } => next(request).or(reply(true))
    }
    more_free_memory_than_there_is, "device::free_memory_is_within": |request, next| {
        FreeMemory => reply(u64::MAX)
    }

    a_copy_one_byte_short, "memory::a_copy_between_buffers": |request, next| {
        Submit { command: &Command::Copy { from: Place::Device(_), to: Place::Device(_), bytes: 2.. }, .. }
            => with_command(request, next, |command| if let Command::Copy { bytes, .. } = command { *bytes -= 1 })
    }
    a_large_upload_cut_at_a_mebibyte, "memory::slices_of_any_size": |request, next| {
        Submit { command: &Command::Copy { from: Place::Borrowed(_), bytes: 0x10_0001.., .. }, .. }
            => with_command(request, next, |command| if let Command::Copy { bytes, .. } = command { *bytes = 1 << 20 })
    }
    a_lost_copy_between_pinned_buffers, "memory::copies_go_through_pinned": |request, next| {
        Submit { command: Command::Copy { from: Place::Pinned(_), to: Place::Pinned(_), .. }, .. } => reply(())
    }
    a_fill_that_repeats_its_first_byte, "memory::a_fill_keeps_the_bits": |request, next| {
        Submit { .. } => with_command(request, next, |command| {
            if let Command::Fill { pattern, .. } = command { pattern.to_mut().truncate(1) }
        })
    }
    zeros_that_are_not_written, "memory::zeros_are_zero": |request, next| {
        Submit { command: Command::Fill { .. }, .. } => reply(())
    }
    a_misaligned_allocation, "memory::allocations_are_aligned": |request, next| {
        Allocate { stream, bytes } => edit(next(Allocate { stream, bytes: bytes + 16 }), |at: &mut u64| *at += 16),
        Free { .. } => reply(())
    }
    a_free_that_leaks, "memory::a_loop_that_never_waits": |request, next| {
        Free { .. } => reply(())
    }
    a_trim_that_does_nothing, "memory::freed_memory_stays_in_the_pool": |request, next| {
        TrimPool { .. } => reply(())
    }
    a_trim_that_keeps_nothing, "memory::freed_memory_stays_in_the_pool": |request, next| {
        TrimPool { .. } => next(TrimPool { keep: 0 })
    }
    pinned_memory_that_is_not_zeroed, "memory::pinned_memory_is_aligned_and_zero": |request, next| {
        // SAFETY: the block is new, and has at least one byte.
        AllocatePinned { .. } => edit(next(request), |block: &mut PinnedBlock| unsafe { block.start.write(1) })
    }
    running_out_of_memory_as_a_fatal_error, "memory::memory_that_another_pool_holds": |request, next| {
        Allocate { .. } => next(request).map_err(|_| Error::new(ErrorKind::DeviceLost, "no memory"))
    }

    a_wait_that_does_nothing, "stream::a_wait_orders_work": |request, next| {
        Wait { .. } => reply(())
    }
    a_synchronize_that_returns_early, "stream::synchronize_returns_after": |request, next| {
        Synchronize { .. } => reply(())
    }
    an_event_wait_that_returns_early, "stream::synchronizing_an_event": |request, next| {
        SynchronizeEvent { .. } => reply(())
    }
    a_stream_that_is_always_done, "stream::a_query_does_not_wait": |request, next| {
        Query { .. } => reply(true)
    }
    an_event_that_is_always_done, "stream::an_event_is_done_only_after": |request, next| {
        QueryEvent { .. } => reply(true)
    }
    a_clock_that_stands_still, "stream::elapsed_time_grows": |request, next| {
        Elapsed { .. } => reply(Duration::ZERO)
    }
    a_clock_that_runs_backwards, "stream::elapsed_time_grows": |request, next| {
        Elapsed { start, end } => next(Elapsed { start: end, end: start })
    }
    a_host_function_that_runs_twice, "stream::a_host_function_runs_once": |request, next| {
        Submit { command: Command::Host(_), .. } => next(request).and_then(|_| next(request))
    }
    a_priority_that_is_refused, "stream::every_priority": |request, next| {
        CreateStream { priority: 5 } => Err(Error::new(ErrorKind::Backend, "no such priority"))
    }

    a_grid_without_its_third_axis, "kernel::every_thread_of_a_three": |request, next| {
        Submit { .. } => with_command(request, next, |command| {
            if let Command::Launch(kernel) = command { kernel.launch.grid.z = 1 }
        })
    }
    shared_memory_cut_at_48_kib, "kernel::all_the_shared_memory": |request, next| {
        Submit { .. } => with_command(request, next, |command| {
            if let Command::Launch(kernel) = command { kernel.launch.shared_bytes = 48 << 10 }
        })
    }
    parameters_without_padding, "kernel::scalars_of_every_size": |request, next| {
        Kernel { .. } => edit(next(request), |(_, info): &mut (Handle, KernelInfo)| info.parameters[1].offset = 1)
    }
    a_kernel_that_forgets_its_bound, "kernel::the_limits_of_a_kernel": |request, next| {
        Kernel { .. } => edit(next(request), |(_, info): &mut (Handle, KernelInfo)| info.max_threads_per_block = 1024)
    }
    a_kernel_left_off_the_list, "kernel::a_module_lists": |request, next| {
        KernelNames { .. } => edit(next(request), |names: &mut Vec<String>| drop(names.pop()))
    }
    occupancy_that_ignores_shared_memory, "kernel::occupancy_falls": |request, next| {
        Occupancy { kernel, threads, .. } => next(Occupancy { kernel, threads, shared_bytes: 0 })
    }
    a_variable_one_element_short, "kernel::variables_start_with": |request, next| {
        Variable { name: "weights", .. } => edit(next(request), |range: &mut ByteRange| range.len -= 4)
    }
    a_load_error_without_its_line, "kernel::a_bad_instruction": |request, next| {
        LoadModule { .. } => next(request).map_err(|error| Error::new(error.kind(), "bad PTX"))
    }

    an_update_that_is_lost, "graph::capturing_one_updating_to_three": |request, next| {
        UpdateGraph { .. } => reply(Update::Applied)
    }
    a_node_that_cannot_be_switched_off, "graph::a_node_that_is_off": |request, next| {
        UpdateGraph { command: Command::Nothing, .. } => reply(Update::Applied)
    }
    a_replay_that_runs_twice, "graph::a_capture_runs_nothing": |request, next| {
        Submit { command: Command::Replay(_), .. } => next(request).and_then(|_| next(request))
    }
    a_graph_without_edges, "graph::a_node_runs_after_all": |request, next| {
        CreateGraph { nodes } => with_nodes(nodes, next, |node| node.after = &[])
    }
    a_join_that_keeps_one_edge, "graph::forked_branches_run": |request, next| {
        CreateGraph { nodes } => with_nodes(nodes, next, |node| node.after = node.after.get(..1).unwrap_or(&[]))
    }
    a_body_that_always_runs, "graph::an_if_reads_its_flag": |request, next| {
        CreateGraph { nodes } => with_nodes(nodes, next, |node| node.inside = None)
    }
    a_while_that_is_an_if, "graph::a_while_runs_until": |request, next| {
        CreateGraph { nodes } => with_nodes(nodes, next, |node| {
            if let Command::While { flag } = *node.command { node.command = Box::leak(Box::new(Command::If { flag })) }
        })
    }

    padding_off_by_one, "dnn::convolutions_match": |request, next| {
        FindEngine { .. } => with_region(request, next, |region| {
            if let Some(Anchor { primitive: Primitive::Convolution { window, .. }, .. }) = &mut region.anchor {
                window.iter_mut().for_each(|slide| slide.padding = slide.padding.saturating_sub(1));
            }
        })
    }
    a_relu_that_is_left_out, "dnn::a_convolution_with_bias_shortcut_and_relu": |request, next| {
        FindEngine { .. } => with_region(request, next, |region| {
            let relus = region.epilogue.iter_mut().filter(|step| step.function == Function::Relu);
            relus.for_each(|step| step.function = Function::Cast);
        })
    }
    attention_without_its_mask, "dnn::attention_matches": |request, next| {
        FindEngine { .. } => with_region(request, next, |region| {
            if let Some(Anchor { primitive: Primitive::Attention(scoring), .. }) = &mut region.anchor {
                scoring.causal = false;
            }
        })
    }
    a_plan_without_its_last_step, "dnn::a_deep_network": |request, next| {
        LinkPlan { steps: [steps @ .., _] } => next(LinkPlan { steps })
    }

    a_short_read_reported_as_full, "storage::a_file_cut_short": |request, next| {
        OpenFile { .. } => flawed(next(request), Flaw::ShortReadReportedAsFull)
    }
    an_offset_cut_to_32_bits, "storage::offsets_past_4_gib": |request, next| {
        OpenFile { .. } => flawed(next(request), Flaw::OffsetCutTo32Bits)
    }
    a_write_one_byte_short, "storage::a_write_of_any_range": |request, next| {
        OpenFile { .. } => flawed(next(request), Flaw::LastByteNotWritten)
    }
    an_open_that_empties_the_file, "storage::only_creating_a_file": |request, next| {
        OpenFile { path, .. } => next(OpenFile { path, mode: Mode::Create })
    }

    a_collective_that_is_not_run, "collective::an_all_reduce_gives": |request, next| {
        Submit { command: Command::Collective(_), .. } => reply(())
    }
    an_average_that_is_a_sum, "collective::every_reduction_works": |request, next| {
        Submit { .. } => with_calls(request, next, |call| {
            if call.operation == AllReduce(Reduction::Average) { call.operation = AllReduce(Reduction::Sum) }
        })
    }
    signed_integers_reduced_as_unsigned, "collective::integers_wrap": |request, next| {
        Submit { .. } => with_calls(request, next, |call| if call.dtype == Dtype::I32 { call.dtype = Dtype::U32 })
    }
    a_large_collective_cut_short, "collective::a_large_all_reduce": |request, next| {
        Submit { .. } => with_calls(request, next, |call| call.count = call.count.min(1 << 18))
    }
    a_reduce_that_writes_on_every_rank, "collective::a_reduce_writes_only": |request, next| {
        Submit { .. } => with_calls(request, next, |call| {
            if let Reduce { reduction, .. } = call.operation { call.operation = AllReduce(reduction) }
        })
    }
    an_all_to_all_that_gathers, "collective::an_all_to_all_transposes": |request, next| {
        Submit { .. } => with_calls(request, next, |call| if call.operation == AllToAll { call.operation = AllGather })
    }
    a_group_that_runs_only_its_first_call, "collective::a_group_holds_several": |request, next| {
        Submit { .. } => with_command(request, next, |command| {
            if let Command::Collective(calls) = command { calls.to_mut().truncate(1) }
        })
    }
    a_group_that_forgets_a_stream, "collective::a_group_spans_streams": |request, next| {
        SubmitGroup { parts } => next(SubmitGroup { parts: &Vec::from_iter(parts.iter().copied().filter(|it| it.calls[0].member.membership.ranks == 4)) })
    }
    a_graph_without_its_collectives, "collective::a_captured_collective": |request, next| {
        CreateGraph { nodes } => with_nodes(nodes, next, |node| {
            if let Command::Collective(_) = node.command { node.command = &Command::Nothing }
        })
    }
    a_timeout_of_the_wrong_kind, "collective::joining_times_out": |request, next| {
        Join { .. } => next(request).map_err(|error| Error::new(ErrorKind::Backend, error.message()))
    }
}

fn reply(value: impl Any) -> Result<Reply> {
    Ok(Reply::new(value))
}

/// Changes the simulator's answer, which is a `T`.
fn edit<T: Any>(answer: Result<Reply>, change: impl FnOnce(&mut T)) -> Result<Reply> {
    answer.map(|mut reply| {
        change(reply.get_mut().expect("the request is answered with this type"));
        reply
    })
}

/// Passes a submission on with a changed command.
fn with_command(
    request: Request<'_>,
    next: Next<'_>,
    change: fn(&mut Command<'_>),
) -> Result<Reply> {
    let Submit { stream, command } = request else { return next(request) };
    let mut command = command.clone();
    change(&mut command);
    next(Submit { stream, command: &command })
}

/// Passes a submission on, with a change to each call if it is a collective.
fn with_calls(
    request: Request<'_>,
    next: Next<'_>,
    change: fn(&mut CollectiveCall),
) -> Result<Reply> {
    let Submit { stream, command: Command::Collective(calls) } = request else {
        return next(request);
    };
    let mut calls = calls.to_vec();
    calls.iter_mut().for_each(change);
    next(Submit { stream, command: &Command::Collective(calls.into()) })
}

/// Has the simulator make a graph of changed nodes.
fn with_nodes(
    nodes: &[GraphNode<'_>],
    next: Next<'_>,
    change: fn(&mut GraphNode<'_>),
) -> Result<Reply> {
    let mut nodes = nodes.to_vec();
    nodes.iter_mut().for_each(change);
    next(CreateGraph { nodes: &nodes })
}

/// Has the simulator find an engine for a changed region.
fn with_region(request: Request<'_>, next: Next<'_>, change: fn(&mut Region)) -> Result<Reply> {
    let FindEngine { region, options, recipe } = request else { return next(request) };
    let mut region = region.clone();
    change(&mut region);
    next(FindEngine { region: &region, options, recipe })
}

/// Gives a flaw to the file that the simulator opened.
fn flawed(opened: Result<Reply>, flaw: Flaw) -> Result<Reply> {
    edit(opened, |file: &mut io::Result<Arc<dyn FileBackend>>| {
        if let Ok(file) = file {
            *file = Arc::new(Flawed(Arc::clone(file), flaw));
        }
    })
}
