//! Moving the data of calls that are matched.

use std::ops::Range;

use fastrand::Rng;
use twinhal_base::collective::{Operation, Reduction};
use twinhal_ptx::{Memory, Result};

use super::CollectiveCall;
use super::arithmetic::reduce;

/// Runs a collective's `calls`, in the order of their ranks, or a send and its receive. `seed` decides the order in
/// which the ranks' elements are combined.
pub(crate) fn exchange(memory: &mut Memory, calls: &[&CollectiveCall], seed: u64) -> Result<()> {
    let Some(first) = calls.first().filter(|call| call.count > 0) else { return Ok(()) };
    if let Some(reduction) = first.operation.reduction() {
        return combine(memory, calls, reduction, seed);
    }
    let bytes = first.block_bytes();
    let block = |start: u64, index: usize| start.saturating_add(bytes.saturating_mul(index as u64));
    for (sender, from) in calls.iter().enumerate().filter(|it| !it.1.ranges()[0].is_empty()) {
        for (receiver, to) in calls.iter().enumerate().filter(|it| !it.1.ranges()[1].is_empty()) {
            let (from, to) = match first.operation {
                Operation::AllGather => (from.input, block(to.output, sender)),
                Operation::AllToAll => (block(from.input, receiver), block(to.output, sender)),
                _ => (from.input, to.output),
            };
            memory.copy(from, to, bytes)?;
        }
    }
    Ok(())
}

/// Leaves garbage in the output of a `call` that has failed. It counts as written, so that the failure is what
/// the program hears of.
pub(crate) fn spoil(memory: &mut Memory, call: &CollectiveCall) -> Result<()> {
    let [_, Range { start, end }] = call.ranges();
    if start < end {
        memory.fill(start, end - start, &[0xff])?;
    }
    Ok(())
}

fn combine(
    memory: &mut Memory,
    calls: &[&CollectiveCall],
    reduction: Reduction,
    seed: u64,
) -> Result<()> {
    let CollectiveCall { operation, dtype, .. } = *calls[0];
    let (size, bytes) = (dtype.size() as u64, calls[0].block_bytes());
    let (mut inputs, mut undefined, mut source) = (Vec::new(), Vec::new(), None);
    for call in calls {
        let [Range { start, end }, _] = call.ranges();
        for range in memory.undefined_ranges(start, end - start)? {
            source.get_or_insert(range.start);
            undefined.push(
                (range.start - start) / size * size..(range.end - start).next_multiple_of(size),
            );
        }
        let mut input = vec![0; (end - start) as usize];
        memory.read(start, &mut input)?;
        inputs.push(input);
    }
    Rng::with_seed(seed).shuffle(&mut inputs);
    let result = reduce(dtype, reduction, &inputs);

    // Gives the bytes that it has written and that come from undefined ones.
    let write = |memory: &mut Memory| {
        let mut spoiled = Vec::new();
        for call in calls.iter().filter(|call| !call.ranges()[1].is_empty()) {
            let is_scattered = matches!(operation, Operation::ReduceScatter(_));
            let start = if is_scattered { call.rank.index as u64 * bytes } else { 0 };
            memory.write(call.output, &result[start as usize..][..bytes as usize])?;
            let address = |offset: u64| call.output + offset.clamp(start, start + bytes) - start;
            spoiled.extend(undefined.iter().map(|it| address(it.start)..address(it.end)));
        }
        spoiled.retain(|range| !range.is_empty());
        Ok(spoiled)
    };
    match source {
        Some(source) => memory.write_undefined_results(operation.name(), source, write),
        None => write(memory).map(drop),
    }
}
