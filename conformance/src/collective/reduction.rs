//! Collectives that compute.

use std::fmt::Debug;

use twinhal::collective::Reduction::{self, *};
use twinhal::dtype::Element;
use twinhal::{Result, bf16, f16};

use crate::harness::{RANKS, Rank};
use crate::{Case, Outcome};

pub(super) const CASES: &[Case] = on_ranks![
    an_all_reduce_gives_every_rank_the_sum,
    every_reduction_works_on_every_type,
    integers_wrap_and_their_average_is_rounded_toward_zero,
    a_maximum_or_minimum_passes_over_nan,
    every_rank_gets_the_same_bits_of_a_sum_of_floats,
    a_reduce_scatter_gives_each_rank_its_part,
    a_reduce_writes_only_on_its_root,
    reductions_work_in_place,
    a_large_all_reduce_of_an_odd_length_is_whole,
];

fn all_reduce<T: Element>(rank: &Rank, own: &[T], reduction: Reduction) -> Result<Vec<T>> {
    let (from, to) = (rank.stream.upload(own)?, rank.stream.alloc(own.len())?);
    rank.calls().all_reduce(&from, &to, reduction)?;
    rank.stream.download(&to)
}

fn an_all_reduce_gives_every_rank_the_sum(rank: &Rank) -> Outcome {
    let (from, to) = (rank.numbers(3)?, rank.stream.alloc(3)?);
    rank.calls().all_reduce(&from, &to, Sum)?;
    assert_eq!(rank.stream.download(&to)?, [600, 604, 608]);
    assert_eq!(rank.stream.download(&from)?, rank.stream.download(rank.numbers(3)?)?);
    Ok(())
}

fn every_reduction_works_on_every_type(rank: &Rank) -> Outcome {
    fn check<T: Element + PartialEq + Debug>(rank: &Rank, of: fn(u8) -> T) -> Outcome {
        let own = [[1, 2], [2, 2], [3, 7], [6, 1]][rank.index].map(of);
        let expected =
            [(Sum, [12, 12]), (Product, [36, 28]), (Max, [6, 7]), (Min, [1, 1]), (Average, [3, 3])];
        for (reduction, expected) in expected {
            let found = all_reduce(rank, &own, reduction)?;
            assert_eq!(found, expected.map(of), "{reduction:?} of {}", T::DTYPE);
        }
        Ok(())
    }
    check(rank, |it| it as i8)?;
    check(rank, u8::from)?;
    check(rank, i32::from)?;
    check(rank, u32::from)?;
    check(rank, i64::from)?;
    check(rank, u64::from)?;
    check(rank, f16::from)?;
    check(rank, bf16::from)?;
    check(rank, f32::from)?;
    check(rank, f64::from)
}

fn integers_wrap_and_their_average_is_rounded_toward_zero(rank: &Rank) -> Outcome {
    assert_eq!(all_reduce(rank, &[100_u8], Sum)?, [144]);
    assert_eq!(all_reduce(rank, &[100_u8], Average)?, [36]);
    assert_eq!(all_reduce(rank, &[(1_u64 << 62) + 1], Sum)?, [4]);
    let signed = [[-1_i32, 1], [-2, 2], [-8, 8], [4, -4]][rank.index];
    assert_eq!(all_reduce(rank, &signed, Average)?, [-1, 1]);
    assert_eq!(all_reduce(rank, &signed, Min)?, [-8, -4]);
    assert_eq!(all_reduce(rank, &signed.map(|it| it as u32), Min)?, [4, 1]);
    Ok(())
}

fn a_maximum_or_minimum_passes_over_nan(rank: &Rank) -> Outcome {
    fn check<T: Element + Into<f64>>(rank: &Rank, of: fn(f32) -> T) -> Outcome {
        let own =
            [0, 1, 2, 3].map(|at| if at == rank.index { f32::NAN } else { rank.index as f32 });
        for (reduction, expected) in [(Max, [3., 3., 3., 2.]), (Min, [1., 0., 0., 0.])] {
            let found = all_reduce(rank, &own.map(of), reduction)?.into_iter().map(T::into);
            assert_eq!(Vec::from_iter(found), expected, "{reduction:?} of {}", T::DTYPE);
        }
        Ok(())
    }
    check(rank, f16::from_f32)?;
    check(rank, bf16::from_f32)?;
    check(rank, f32::from)?;
    check(rank, f64::from)
}

fn every_rank_gets_the_same_bits_of_a_sum_of_floats(rank: &Rank) -> Outcome {
    let term = |rank: usize, at: usize| ((at * RANKS + rank) as f32).sin() * 1e3;
    let sums = all_reduce(rank, &Vec::from_iter((0..500).map(|at| term(rank.index, at))), Sum)?;
    for (at, &sum) in sums.iter().enumerate() {
        let exact: f64 = (0..RANKS).map(|rank| f64::from(term(rank, at))).sum();
        // Three roundings, of sums under 4096.
        assert!((f64::from(sum) - exact).abs() <= 3.0 / 8192.0, "{sum} is not {exact}");
    }
    let bits = Vec::from_iter(sums.into_iter().map(f32::to_bits));
    assert_eq!(all_reduce(rank, &bits, Max)?, bits);
    Ok(())
}

fn a_reduce_scatter_gives_each_rank_its_part(rank: &Rank) -> Outcome {
    let (from, to, first) = (rank.numbers(8)?, rank.stream.alloc(2)?, 2 * rank.index as u32);
    rank.calls().reduce_scatter(&from, &to, Max)?;
    assert_eq!(rank.stream.download(&to)?, [300 + first, 301 + first]);
    Ok(())
}

fn a_reduce_writes_only_on_its_root(rank: &Rank) -> Outcome {
    for root in 0..RANKS {
        let to = rank.stream.upload(&[7, 7])?;
        rank.calls().reduce(rank.numbers(2)?, &to, Sum, root)?;
        assert_eq!(
            rank.stream.download(&to)?,
            if rank.index == root { [600, 604] } else { [7, 7] }
        );
    }
    Ok(())
}

fn reductions_work_in_place(rank: &Rank) -> Outcome {
    let (all, scattered, rooted) = (rank.numbers(2)?, rank.numbers(4)?, rank.numbers(1)?);
    let own = scattered.slice(rank.index..=rank.index)?;
    rank.calls().all_reduce(&all, &all, Sum)?;
    rank.calls().reduce_scatter(&scattered, own, Sum)?;
    rank.calls().reduce(&rooted, &rooted, Sum, 2)?;
    assert_eq!(rank.stream.download(&all)?, [600, 604]);
    let mut expected = rank.stream.download(rank.numbers(4)?)?;
    expected[rank.index] = 600 + 4 * rank.index as u32;
    assert_eq!(rank.stream.download(&scattered)?, expected);
    assert_eq!(rank.stream.download(&rooted)?, [[0, 100, 600, 300][rank.index]]);
    Ok(())
}

fn a_large_all_reduce_of_an_odd_length_is_whole(rank: &Rank) -> Outcome {
    let data = rank.numbers(300_001)?;
    rank.calls().all_reduce(&data, &data, Sum)?;
    assert!(rank.stream.download(&data)?.into_iter().eq((0..300_001).map(|at| 600 + 4 * at)));
    Ok(())
}
