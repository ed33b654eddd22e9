//! Ranks that never come, fall behind, or die.

use std::time::Duration;

use twinhal::ErrorKind::Communication;
use twinhal::collective::Reduction::Sum;
use twinhal::collective::{Communicator, Options, UniqueId};
use twinhal::{Buffer, Result};

use crate::harness::Rank;
use crate::{Case, Outcome, refused};

pub(super) const CASES: &[Case] = on_ranks![
    joining_times_out_if_a_rank_never_comes,
    a_first_call_times_out_if_a_rank_never_makes_it,
    after_a_timeout_every_wait_fails_until_the_communicator_is_dropped,
    a_full_queue_does_not_outlast_the_timeout,
    an_abort_ends_queued_calls,
    a_rank_that_dies_fails_the_others.isolated(),
];

/// For a wait that is meant to time out, and for a communicator that has to work first.
const SHORT: Duration = Duration::from_millis(300);
const LONG: Duration = Duration::from_secs(2);

/// Another communicator of all the ranks.
fn with_timeout(rank: &Rank, timeout: Duration) -> Result<Communicator> {
    let options = Options::new().timeout(timeout).join_timeout(Duration::from_secs(20));
    Ok(rank.world.split_with(&rank.stream, Some(0), 0, options)?.expect("a color"))
}

fn sum(rank: &Rank, communicator: &Communicator, data: &Buffer<u32>) -> Result<Vec<u32>> {
    communicator.on(&rank.stream).all_reduce(data, data, Sum)?;
    rank.stream.download(data)
}

fn joining_times_out_if_a_rank_never_comes(rank: &Rank) -> Outcome {
    if rank.index == 0 {
        let joined = Options::new().timeout(SHORT).join(rank, &UniqueId::new(rank)?, 0, 2);
        refused(joined, Communication, "join");
    }
    Ok(rank.meet()?)
}

fn a_first_call_times_out_if_a_rank_never_makes_it(rank: &Rank) -> Outcome {
    let (communicator, data) = (with_timeout(rank, SHORT)?, rank.numbers(1)?);
    if rank.index == 3 {
        return Ok(rank.meet()?);
    }
    refused(sum(rank, &communicator, &data), Communication, "");
    drop(communicator);
    Ok(rank.meet()?)
}

fn after_a_timeout_every_wait_fails_until_the_communicator_is_dropped(rank: &Rank) -> Outcome {
    let (communicator, data) = (with_timeout(rank, LONG)?, rank.numbers(1)?);
    let reduce = |stream: &_| communicator.on(stream).all_reduce(&data, &data, Sum);
    assert_eq!(sum(rank, &communicator, &data)?, [600]);
    let (graph, ()) = rank.stream.capture(reduce)?;
    if rank.index == 3 {
        return Ok(rank.meet()?);
    }
    rank.stream.replay(&graph)?;
    refused(rank.stream.synchronize(), Communication, "");
    refused(rank.stream.download(&data), Communication, "");
    refused(communicator.health(), Communication, "");
    refused(reduce(&rank.stream), Communication, "");
    drop(communicator);
    refused(rank.stream.replay(&graph), Communication, "");
    drop(graph);
    Ok(rank.meet()?)
}

fn a_full_queue_does_not_outlast_the_timeout(rank: &Rank) -> Outcome {
    let (communicator, data) = (with_timeout(rank, LONG)?, rank.numbers(1)?);
    assert_eq!(sum(rank, &communicator, &data)?, [600]);
    if rank.index == 0 {
        communicator.on(&rank.stream).all_reduce(&data, &data, Sum)?;
        (0..5000).try_for_each(|value| rank.stream.fill(&data, value).map(drop))?;
        refused(rank.stream.synchronize(), Communication, "has waited 2s");
        drop(communicator);
    }
    Ok(rank.meet()?)
}

fn an_abort_ends_queued_calls(rank: &Rank) -> Outcome {
    let (communicator, data) = (with_timeout(rank, Duration::MAX)?, rank.numbers(1)?);
    assert_eq!(sum(rank, &communicator, &data)?, [600]);
    rank.meet()?;
    if rank.index == 0 {
        communicator.on(&rank.stream).all_reduce(&data, &data, Sum)?;
        communicator.abort()?;
        refused(rank.stream.synchronize(), Communication, "rank 0 has aborted");
        drop(communicator);
    }
    Ok(rank.meet()?)
}

fn a_rank_that_dies_fails_the_others(rank: &Rank) -> Outcome {
    let (communicator, data) = (with_timeout(rank, LONG)?, rank.numbers(1)?);
    assert_eq!(sum(rank, &communicator, &data)?, [600]);
    if rank.index == 3 {
        // It lives until the others have their sums.
        (0..3).try_for_each(|peer| rank.calls().receive(&data, peer))?;
        rank.stream.synchronize()?;
        return rank.die(&communicator);
    }
    rank.calls().send(&data, 3)?;
    refused(sum(rank, &communicator, &data), Communication, "");
    Ok(())
}
