//! Making communicators, and dropping them.

use twinhal::collective::Reduction::Sum;
use twinhal::collective::{Communicator, Group, UniqueId};
use twinhal::{Device, ErrorKind};

use crate::harness::Rank;
use crate::{Case, Outcome, refused};

pub(super) const CASES: &[Case] = on_ranks![
    a_split_goes_by_color_and_then_by_key,
    a_group_spans_streams_and_a_communicator_outlives_its_calls,
    one_device_is_a_communicator_and_only_one_rank_of_it,
];

fn a_split_goes_by_color_and_then_by_key(rank: &Rank) -> Outcome {
    let (color, key) = [(Some(7), 5), (None, 0), (Some(7), -1), (Some(7), 5)][rank.index];
    let part = rank.world.split(&rank.stream, color, key)?;
    let place = part.as_ref().map(|part| (part.rank(), part.ranks()));
    assert_eq!(place, [Some((1, 3)), None, Some((0, 3)), Some((2, 3))][rank.index]);
    if let Some(part) = part {
        let all = rank.stream.alloc(3)?;
        part.on(&rank.stream).all_gather(rank.numbers(1)?, &all)?;
        assert_eq!(rank.stream.download(&all)?, [200, 0, 300]);
    }
    Ok(rank.meet()?)
}

fn a_group_spans_streams_and_a_communicator_outlives_its_calls(rank: &Rank) -> Outcome {
    let pair = rank.world.split(&rank.stream, Some(rank.index as u32 / 2), 0)?.expect("a color");
    let (other, mut group) = (rank.stream()?, Group::new());
    let (of_all, of_pair) = (rank.numbers(1)?, other.upload(&[1_u32 << rank.index])?);
    group.on(&rank.world, &rank.stream).all_reduce(&of_all, &of_all, Sum)?;
    group.on(&pair, &other).all_reduce(&of_pair, &of_pair, Sum)?;
    group.submit()?;
    drop(pair);
    assert_eq!(rank.stream.download(&of_all)?, [600]);
    assert_eq!(other.download(&of_pair)?, [[3, 3, 12, 12][rank.index]]);
    Ok(())
}

fn one_device_is_a_communicator_and_only_one_rank_of_it(rank: &Rank) -> Outcome {
    let no_id = UniqueId::from_bytes([0; UniqueId::BYTES]);
    refused(Communicator::join(rank, &no_id, 2, 2), ErrorKind::InvalidArgument, "no rank 2");
    refused(Communicator::all(&[rank, rank]), ErrorKind::InvalidArgument, "twice");
    if rank.index == 0 {
        let (alone, to) = (Communicator::all(&[rank])?, rank.stream.alloc(2)?);
        alone[0].on(&rank.stream).all_reduce(rank.numbers(2)?, &to, Sum)?;
        assert_eq!(rank.stream.download(&to)?, [0, 1]);
    }
    Ok(rank.meet()?)
}
