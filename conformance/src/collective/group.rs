//! Calls that go on at the same time.

use twinhal::ErrorKind::InvalidArgument;
use twinhal::collective::Group;
use twinhal::collective::Reduction::{Max, Sum};

use crate::harness::{RANKS, Rank};
use crate::{Case, Outcome, refused};

pub(super) const CASES: &[Case] = on_ranks![
    a_group_passes_messages_round_a_ring,
    a_group_holds_several_collectives,
    a_group_reads_its_inputs_when_it_is_submitted,
    a_rank_sends_to_itself_only_in_a_group,
    a_group_whose_calls_overlap_is_refused,
];

fn a_group_passes_messages_round_a_ring(rank: &Rank) -> Outcome {
    let (from, to, mut group) = (rank.numbers(2)?, rank.stream.alloc::<u32>(2)?, Group::new());
    let previous = (rank.index + RANKS - 1) % RANKS;
    group.on(&rank.world, &rank.stream).receive(&to, previous)?;
    group.on(&rank.world, &rank.stream).send(&from, (rank.index + 1) % RANKS)?;
    group.submit()?;
    assert_eq!(rank.stream.download(&to)?, [0, 1].map(|at| 100 * previous as u32 + at));
    Ok(())
}

fn a_group_holds_several_collectives(rank: &Rank) -> Outcome {
    let (from, to, mut group) = (rank.numbers(1)?, rank.stream.alloc(6)?, Group::new());
    group.on(&rank.world, &rank.stream).all_reduce(&from, to.slice(..1)?, Sum)?;
    group.on(&rank.world, &rank.stream).all_gather(&from, to.slice(1..5)?)?;
    group.on(&rank.world, &rank.stream).all_reduce(&from, to.slice(5..)?, Max)?;
    group.submit()?;
    assert_eq!(rank.stream.download(&to)?, [600, 0, 100, 200, 300, 300]);
    Ok(())
}

fn a_group_reads_its_inputs_when_it_is_submitted(rank: &Rank) -> Outcome {
    let (data, mut group) = (rank.numbers(4)?, Group::new());
    group.on(&rank.world, &rank.stream).all_to_all(&data, &data)?;
    rank.stream.fill(&data, rank.index as u32)?;
    group.submit()?;
    assert_eq!(rank.stream.download(&data)?, [0, 1, 2, 3]);
    Ok(())
}

fn a_rank_sends_to_itself_only_in_a_group(rank: &Rank) -> Outcome {
    let (data, mut group) = (rank.stream.upload(&[5_u32, 0])?, Group::new());
    let (from, to) = data.split_at(1)?;
    refused(rank.calls().send(from, rank.index), InvalidArgument, "in the same group");
    group.on(&rank.world, &rank.stream).send(from, rank.index)?;
    group.on(&rank.world, &rank.stream).receive(to, rank.index)?;
    group.submit()?;
    assert_eq!(rank.stream.download(&data)?, [5, 5]);
    Ok(())
}

fn a_group_whose_calls_overlap_is_refused(rank: &Rank) -> Outcome {
    let (data, mut group) = (rank.numbers(3)?, Group::new());
    group.on(&rank.world, &rank.stream).send(data.slice(..2)?, rank.index ^ 1)?;
    group.on(&rank.world, &rank.stream).receive(data.slice(1..)?, rank.index ^ 1)?;
    refused(group.submit(), InvalidArgument, "bytes 4..8");
    Ok(rank.meet()?)
}
