//! Collectives and messages that only move data, and what no call accepts.

use twinhal::ErrorKind::InvalidArgument;
use twinhal::collective::Reduction::Sum;

use crate::harness::{RANKS, Rank};
use crate::{Case, Outcome, refused};

pub(super) const CASES: &[Case] = on_ranks![
    an_all_gather_lines_up_the_ranks,
    a_broadcast_reads_only_on_its_root,
    an_all_to_all_transposes_the_parts,
    data_moves_in_place,
    messages_arrive_in_the_order_of_sending,
    a_call_touches_only_its_views_at_any_alignment,
    calls_with_no_elements_succeed,
    wrong_lengths_ranks_types_and_overlaps_are_refused,
];

fn an_all_gather_lines_up_the_ranks(rank: &Rank) -> Outcome {
    let all = rank.stream.alloc(8)?;
    rank.calls().all_gather(rank.numbers(2)?, &all)?;
    assert_eq!(rank.stream.download(&all)?, [0, 1, 100, 101, 200, 201, 300, 301]);
    Ok(())
}

fn a_broadcast_reads_only_on_its_root(rank: &Rank) -> Outcome {
    for root in 0..RANKS {
        let (from, to) =
            (rank.numbers(if rank.index == root { 2 } else { 0 })?, rank.stream.alloc(2)?);
        rank.calls().broadcast(&from, &to, root)?;
        assert_eq!(rank.stream.download(&to)?, [0, 1].map(|at| 100 * root as u32 + at));
    }
    Ok(())
}

fn an_all_to_all_transposes_the_parts(rank: &Rank) -> Outcome {
    let to = rank.stream.alloc(8)?;
    rank.calls().all_to_all(rank.numbers(8)?, &to)?;
    let expected = [0, 1, 100, 101, 200, 201, 300, 301].map(|it| it + 2 * rank.index as u32);
    assert_eq!(rank.stream.download(&to)?, expected);
    Ok(())
}

fn data_moves_in_place(rank: &Rank) -> Outcome {
    let (gathered, spread, swapped) = (rank.numbers(4)?, rank.numbers(2)?, rank.numbers(4)?);
    rank.calls().all_gather(gathered.slice(rank.index..=rank.index)?, &gathered)?;
    rank.calls().broadcast(&spread, &spread, 3)?;
    rank.calls().all_to_all(&swapped, &swapped)?;
    assert_eq!(rank.stream.download(&gathered)?, [0, 101, 202, 303]);
    assert_eq!(rank.stream.download(&spread)?, [300, 301]);
    assert_eq!(
        rank.stream.download(&swapped)?,
        [0, 100, 200, 300].map(|it| it + rank.index as u32)
    );
    Ok(())
}

fn messages_arrive_in_the_order_of_sending(rank: &Rank) -> Outcome {
    let (data, peer) = (rank.numbers(3)?, rank.index ^ 2);
    if rank.index < 2 {
        rank.calls().send(data.slice(2..)?, peer)?;
        return Ok(rank.calls().send(data.slice(..2)?, peer)?);
    }
    rank.calls().receive(data.slice(..1)?, peer)?;
    rank.calls().receive(data.slice(1..)?, peer)?;
    assert_eq!(rank.stream.download(&data)?, [2, 0, 1].map(|at| 100 * peer as u32 + at));
    Ok(())
}

fn a_call_touches_only_its_views_at_any_alignment(rank: &Rank) -> Outcome {
    let (bytes, halves) = (rank.stream.upload(&[1_u8; 9])?, rank.stream.zeros::<i16>(6)?);
    rank.calls().all_reduce(bytes.slice(1..4)?, bytes.slice(5..8)?, Sum)?;
    let own = rank.stream.upload(&[9, -(rank.index as i16) - 1])?;
    rank.calls().all_gather(own.slice(1..)?, halves.slice(1..5)?)?;
    assert_eq!(rank.stream.download(&bytes)?, [1, 1, 1, 1, 1, 4, 4, 4, 1]);
    assert_eq!(rank.stream.download(&halves)?, [0, -1, -2, -3, -4, 0]);
    Ok(())
}

fn calls_with_no_elements_succeed(rank: &Rank) -> Outcome {
    let (nothing, after) = (rank.numbers(0)?, rank.numbers(1)?);
    rank.calls().all_reduce(&nothing, &nothing, Sum)?;
    rank.calls().all_to_all(&nothing, &nothing)?;
    match rank.index % 2 {
        0 => rank.calls().send(&nothing, rank.index + 1)?,
        _ => rank.calls().receive(&nothing, rank.index - 1)?,
    }
    rank.calls().all_reduce(&after, &after, Sum)?;
    assert_eq!(rank.stream.download(&after)?, [600]);
    Ok(())
}

fn wrong_lengths_ranks_types_and_overlaps_are_refused(rank: &Rank) -> Outcome {
    let (one, three, four) = (rank.numbers(1)?, rank.numbers(3)?, rank.numbers(4)?);
    let (shorts, next) = (rank.stream.zeros::<u16>(1)?, (rank.index + 1) % RANKS);
    refused(rank.calls().all_reduce(&one, &three, Sum), InvalidArgument, "as long as `to`");
    refused(rank.calls().all_gather(&one, &three), InvalidArgument, "one of 4 equal parts");
    refused(rank.calls().reduce_scatter(&three, &one, Sum), InvalidArgument, "4 times as long");
    refused(rank.calls().all_to_all(&three, &three), InvalidArgument, "have 4 equal parts");
    refused(rank.calls().broadcast(&one, &one, 4), InvalidArgument, "no rank 4 among 4");
    refused(rank.calls().send(&one, 9), InvalidArgument, "no rank 9");
    refused(rank.calls().all_reduce(&shorts, &shorts, Sum), InvalidArgument, "u16 cannot be");
    let (shifted, other_part) = (four.slice(1..)?, four.slice(next..=next)?);
    refused(rank.calls().all_reduce(four.slice(..3)?, shifted, Sum), InvalidArgument, "in place");
    refused(rank.calls().all_gather(other_part, &four), InvalidArgument, "in place");
    Ok(rank.meet()?)
}
