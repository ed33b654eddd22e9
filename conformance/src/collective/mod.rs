//! Communicators and collectives. Each case runs on four ranks, but for those of peer access.

/// Like [`cases!`](crate::cases), for functions that take a [`Rank`].
macro_rules! on_ranks {
    ($($function:ident $(.$method:ident())*),* $(,)?) => {
        &[$(
            Case::new(module_path!(), stringify!($function), |subject| subject.on_ranks($function))
                $(.$method())*
        ),*]
    };
}

mod communicator;
mod failure;
mod group;
mod movement;
mod order;
mod peer;
mod reduction;

use twinhal::collective::Calls;
use twinhal::{Buffer, Result};

use crate::Case;
use crate::harness::Rank;

pub(crate) fn cases() -> Vec<Case> {
    let of_ranks = [reduction::CASES, movement::CASES, group::CASES, order::CASES];
    [&of_ranks[..], &[communicator::CASES, failure::CASES, peer::CASES]].concat().concat()
}

impl Rank {
    fn calls(&self) -> Calls<'_> {
        self.world.on(&self.stream)
    }

    /// `len` numbers from 100 times the rank on.
    fn numbers(&self, len: u32) -> Result<Buffer<u32>> {
        self.stream.upload(&Vec::from_iter((0..len).map(|at| 100 * self.index as u32 + at)))
    }
}
