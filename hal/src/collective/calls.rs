//! The operations of a communicator, and their validation.

use std::slice;
use std::sync::Arc;

use super::{Communicator, Group, Reduction};
use crate::dtype::Element;
use crate::error::ensure;
use crate::order::Call;
use crate::stream::Work;
use crate::traits::collective::{CollectiveCall, Membership, Operation};
use crate::traits::{Access, Command};
use crate::{AsView, Error, Result, Stream, View};

/// What a rank can queue on one stream, from [`Communicator::on`] or [`Group::on`].
///
/// Every rank has to make the same collectives in the same order, with the same type, length, reduction
/// and root. A call may wait on the host until the other ranks make theirs, and the stream may wait for theirs.
///
/// `from` and `to` either do not overlap, or are *in place* as each method says. Floats and integers of 8, 32
/// and 64 bits can be reduced, and every rank gets the same bits.
#[derive(Debug)]
#[must_use = "nothing is queued until one of its methods is called"]
pub struct Calls<'a> {
    pub(super) communicator: &'a Communicator,
    pub(super) stream: &'a Stream,
    pub(super) group: Option<&'a mut Group>,
}

impl Calls<'_> {
    /// Gives every rank the `reduction` of all the ranks' `from`. In place, the two are the same.
    #[track_caller]
    pub fn all_reduce<T: Element>(
        self,
        from: impl AsView<Element = T>,
        to: impl AsView<Element = T>,
        reduction: Reduction,
    ) -> Result<()> {
        self.make("Calls::all_reduce", Operation::AllReduce(reduction), from, to)
    }

    /// Gives every rank all the ranks' `from`, one after the other. In place, `from` is this rank's part of `to`.
    #[track_caller]
    pub fn all_gather<T: Element>(
        self,
        from: impl AsView<Element = T>,
        to: impl AsView<Element = T>,
    ) -> Result<()> {
        self.make("Calls::all_gather", Operation::AllGather, from, to)
    }

    /// Cuts the `reduction` of all the ranks' `from` into equal parts, and gives one to each. In place, `to` is
    /// this rank's part of `from`.
    #[track_caller]
    pub fn reduce_scatter<T: Element>(
        self,
        from: impl AsView<Element = T>,
        to: impl AsView<Element = T>,
        reduction: Reduction,
    ) -> Result<()> {
        self.make("Calls::reduce_scatter", Operation::ReduceScatter(reduction), from, to)
    }

    /// Gives every rank the `from` of `root`. The others' is ignored. In place, the two are the same.
    #[track_caller]
    pub fn broadcast<T: Element>(
        self,
        from: impl AsView<Element = T>,
        to: impl AsView<Element = T>,
        root: usize,
    ) -> Result<()> {
        self.make("Calls::broadcast", Operation::Broadcast { root }, from, to)
    }

    /// Gives `root` the `reduction` of all the ranks' `from`. The others' `to` is ignored. In place, the two are
    /// the same.
    #[track_caller]
    pub fn reduce<T: Element>(
        self,
        from: impl AsView<Element = T>,
        to: impl AsView<Element = T>,
        reduction: Reduction,
        root: usize,
    ) -> Result<()> {
        self.make("Calls::reduce", Operation::Reduce { reduction, root }, from, to)
    }

    /// Cuts `from` into a part for each rank, and fills `to` with each rank's part for this one. In place, the
    /// two are the same, and a copy is made first.
    #[track_caller]
    pub fn all_to_all<T: Element>(
        self,
        from: impl AsView<Element = T>,
        to: impl AsView<Element = T>,
    ) -> Result<()> {
        self.make("Calls::all_to_all", Operation::AllToAll, from, to)
    }

    /// Sends `data` to the rank `to`, which has to [`receive`](Self::receive) as many elements of the same type.
    ///
    /// It waits for that, so ranks that send to one another need a [`Group`].
    #[track_caller]
    pub fn send<T: Element>(self, data: impl AsView<Element = T>, to: usize) -> Result<()> {
        self.make("Calls::send", Operation::Send { to }, &data, &data)
    }

    /// Fills `data` with the next that the rank `from` [sends](Self::send) to this one.
    #[track_caller]
    pub fn receive<T: Element>(self, data: impl AsView<Element = T>, from: usize) -> Result<()> {
        self.make("Calls::receive", Operation::Receive { from }, &data, &data)
    }

    /// As a part of the program's `call`.
    pub(super) fn all_gather_as<T: Element>(
        self,
        call: Call,
        from: View<'_, T>,
        to: View<'_, T>,
    ) -> Result<()> {
        self.queue(call, Operation::AllGather, from, to)
    }

    #[track_caller]
    #[inline]
    fn make<T: Element>(
        self,
        name: &'static str,
        operation: Operation,
        from: impl AsView<Element = T>,
        to: impl AsView<Element = T>,
    ) -> Result<()> {
        let device = self.stream.device();
        device.call(name, |call| self.queue(call, operation, from.as_view(), to.as_view()))
    }

    #[inline]
    fn queue<T: Element>(
        self,
        call: Call,
        operation: Operation,
        from: View<'_, T>,
        to: View<'_, T>,
    ) -> Result<()> {
        let Self { communicator, stream, group } = self;
        let Membership { rank, ranks, ref health, .. } = *communicator.membership();
        health.check()?;
        if let Some(other) = operation.root().or(operation.peer()) {
            ensure!(other < ranks, "there is no rank {other} among {ranks}");
        }
        let can_compute = operation.reduction().is_none() || Reduction::supports(T::DTYPE);
        ensure!(can_compute, "elements of {} cannot be reduced", T::DTYPE.name());

        let [reads, writes] = operation.blocks(rank, ranks);
        let count = block_length([from.len(), to.len()], [reads, writes])?;
        let (from, to) =
            (from.slice(..count * reads)?.bytes(), to.slice(..count * writes)?.bytes());
        let (input, output) = (from.into_raw_view(), to.into_raw_view());
        let claims = [input.claim(Access::Read), communicator.claim(), output.claim(Access::Write)];
        // What is ignored may be anything.
        let claims = &claims[usize::from(reads == 0)..2 + usize::from(writes > 0)];
        claims.iter().try_for_each(|claim| claim.check_device(stream.device()))?;

        let overlap = input.range.intersection(output.range);
        let offset = operation.in_place_offset(rank) * (count * size_of::<T>()) as i64;
        if let Some(bytes) = overlap
            && output.range.start.wrapping_add_signed(offset) != input.range.start
        {
            let bytes = input.resource.describe(bytes);
            let message = format!("`from` and `to` overlap in {bytes}, and are not in place");
            return Err(Error::invalid(message));
        }
        let collective = CollectiveCall {
            member: Arc::clone(&communicator.0.member),
            operation,
            dtype: T::DTYPE,
            count,
            input: input.range.start,
            output: output.range.start,
            site: call.site,
        };
        let staged = (operation == Operation::AllToAll && overlap.is_some()).then_some(from);
        if let Some(group) = group {
            group.add(stream, collective, claims, staged);
            return Ok(());
        }
        if staged.is_some() || operation.peer() == Some(rank) {
            let mut group = Group::new();
            group.add(stream, collective, claims, staged);
            return group.submit_as(call);
        }
        let command = Command::Collective(slice::from_ref(&collective).into());
        stream.enqueue::<()>(call, &Work::new(command, claims)).map(drop)
    }
}

/// The elements in a block, if an input and an output of these `lengths` are so many `blocks`.
#[inline]
fn block_length(lengths: [usize; 2], blocks: [usize; 2]) -> Result<usize> {
    let ([from, to], [reads, writes]) = (lengths, blocks);
    let count = match blocks {
        [0, _] | [(2..), 1] => to,
        [1, _] => from,
        _ => from / reads,
    };
    let fits =
        |length: usize, blocks: usize| blocks == 0 || count.checked_mul(blocks) == Some(length);
    if fits(from, reads) && fits(to, writes) {
        return Ok(count);
    }
    let rule = match blocks {
        [1, 1] => "be as long as `to`".to_owned(),
        [1, _] => format!("be one of {writes} equal parts of `to`"),
        [_, 1] => format!("be {reads} times as long as `to`"),
        _ => format!("be as long as `to`, and have {reads} equal parts"),
    };
    Err(Error::invalid(format!(
        "`from` has {from} elements and `to` has {to}, but `from` has to {rule}"
    )))
}
