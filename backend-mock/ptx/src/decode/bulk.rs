//! `cp.async.bulk`, `cp.reduce.async.bulk`, `st.async` and `red.async`.

use super::Decoded;
use super::atomic::REDUCTIONS;
use super::function::Decoder;
use super::instruction::exactly;
use super::memory::{take_cache_hints, take_scope, take_semantics, take_vector};
use super::operand::{Fit, immediate};
use crate::alu::has_atomic;
use crate::ir::{
    Access, AtomicOperator, Bulk, BulkCopy, BulkExtent, CHUNK_BYTES, Op, Ordering, Scope, Strength,
};
use crate::isa::{Mnemonic, Rejection, Space, Type};
use crate::lanes::Slot;
use crate::syntax::Operand;

const COUNTS_BYTES: &str = "mbarrier::complete_tx::bytes";

/// Where one end of a copy is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum End {
    Global,
    Block,
    Cluster,
}

const ENDS: &[(&str, End)] = &[
    ("global", End::Global),
    ("shared", End::Block),
    ("shared::cta", End::Block),
    ("shared::cluster", End::Cluster),
];

type Rest<'o, 'a> = std::slice::Iter<'o, Operand<'a>>;

fn next<'o, 'a>(rest: &mut Rest<'o, 'a>) -> Decoded<&'o Operand<'a>> {
    rest.next().ok_or_else(|| Rejection::invalid("an operand is missing"))
}

impl Decoder<'_, '_> {
    pub(super) fn bulk(
        &mut self,
        mnemonic: &mut Mnemonic<'_>,
        operands: &[Operand<'_>],
    ) -> Decoded {
        mnemonic.require(&[("async", ())])?;
        mnemonic.require(&[("bulk", ())])?;
        let op = if mnemonic.has("prefetch") {
            return self.hint(mnemonic, operands);
        } else if mnemonic.take("commit_group") {
            let [] = exactly(operands)?;
            Bulk::Commit
        } else if mnemonic.take("wait_group") {
            let [pending] = exactly(operands)?;
            Bulk::Wait { pending: immediate(pending)?, only_reads: mnemonic.take("read") }
        } else {
            let mut rest = take_cache_hints(mnemonic, operands).iter();
            let copy = self.bulk_copy(mnemonic, &mut rest)?;
            if rest.next().is_some() {
                return Err(Rejection::invalid("it has too many operands"));
            }
            Bulk::Copy(Box::new(copy))
        };
        self.emit(Op::Bulk(op));
        Ok(())
    }

    fn bulk_copy(
        &mut self,
        mnemonic: &mut Mnemonic<'_>,
        rest: &mut Rest<'_, '_>,
    ) -> Decoded<BulkCopy> {
        use End::{Block, Cluster, Global};
        let ends = [mnemonic.require(ENDS)?, mnemonic.require(ENDS)?];
        let (is_tensor, reduces) = (mnemonic.take("tensor"), mnemonic.take("reduce"));
        match ends {
            [Global, Block] => mnemonic.require(&[("bulk_group", ())])?,
            [Block | Cluster, Global] if !reduces => mnemonic.require(&[(COUNTS_BYTES, ())])?,
            [Cluster, Block] if !is_tensor => mnemonic.require(&[(COUNTS_BYTES, ())])?,
            _ => return Err(Rejection::invalid("it does not copy between these state spaces")),
        }
        let operands = [next(rest)?, next(rest)?];
        let [to, from] = [0, 1].map(|side| match ends[side] {
            Global if is_tensor => self.computed_access(Space::Global, CHUNK_BYTES),
            end => self.access_to(end, operands[side], CHUNK_BYTES),
        });
        let (mut to, from, loads) = (to?, from?, ends[0] != Global);
        let mut extent = match is_tensor {
            true => self.tensor(mnemonic, operands[usize::from(loads)], loads)?,
            false
                if immediate(rest.as_slice().first().unwrap_or(&Operand::Sink))
                    .is_ok_and(|bytes| bytes % CHUNK_BYTES != 0) =>
            {
                return Err(Rejection::invalid("the size is not a multiple of 16"));
            }
            false => BulkExtent::Bytes(self.source(next(rest)?, 32)?),
        };
        let barrier = loads.then(|| self.access_to(ends[0], next(rest)?, 8)).transpose()?;
        if let BulkExtent::Tensor { coordinates, offsets: Some(offsets), .. } = &mut extent
            && loads
        {
            *offsets = self.words_of(next(rest)?, coordinates.len() as u32 - 2, 16)?;
        }
        let multicasts = ends == [Cluster, Global] && mnemonic.take("multicast::cluster");
        let multicast = multicasts.then(|| self.source(next(rest)?, 16)).transpose()?;
        let mut reduction = None;
        if reduces {
            let operator = mnemonic.require(REDUCTIONS)?;
            let ty = (!is_tensor).then(|| reduced_type(mnemonic, operator, loads)).transpose()?;
            (reduction, to.ordering) = (Some((operator, ty)), relaxed(Scope::Gpu));
        }
        Ok(BulkCopy { to, from, extent, barrier, multicast, reduction })
    }

    fn tensor(
        &mut self,
        mnemonic: &mut Mnemonic<'_>,
        operand: &Operand<'_>,
        loads: bool,
    ) -> Decoded<BulkExtent> {
        let rank = mnemonic.require(&[("1d", 1), ("2d", 2), ("3d", 3), ("4d", 4), ("5d", 5)])?;
        let im2col = if loads { "im2col" } else { "im2col_no_offs" };
        let is_im2col = mnemonic.pick(&[("tile", false), (im2col, true)]) == Some(true);
        if is_im2col && rank < 3 {
            return Err(Rejection::invalid("im2col mode needs at least three dimensions"));
        }
        let Operand::Coordinates(parts) = operand else {
            return Err(Rejection::invalid("expected a tensor map and coordinates in brackets"));
        };
        let [map, coordinates] = exactly(parts)?;
        Ok(BulkExtent::Tensor {
            map: self.access(None, map, 4)?,
            coordinates: self.words_of(coordinates, rank, 32)?,
            offsets: is_im2col.then(Vec::new),
        })
    }

    /// `st.async` and `red.async`.
    pub(super) fn store_async(
        &mut self,
        mnemonic: &mut Mnemonic<'_>,
        operands: &[Operand<'_>],
    ) -> Decoded {
        if mnemonic.has_any(&["release", "mmio", "global"]) {
            return Err(Rejection::unsupported("its forms for global memory are not simulated"));
        }
        let [address, value, barrier] = exactly(operands)?;
        _ = (mnemonic.take("async"), mnemonic.take("weak"), take_semantics(mnemonic));
        mnemonic.require(&[(COUNTS_BYTES, ())])?;
        let (scope, count) = (take_scope(mnemonic), take_vector(mnemonic));
        let space = mnemonic.take("shared::cluster").then_some(Space::Shared);
        let operator = (mnemonic.opcode == "red").then(|| mnemonic.require(REDUCTIONS));
        let operator = operator.transpose()?;
        let ty = match operator {
            Some(operator) => reduced_type(mnemonic, operator, true)?,
            None => mnemonic.take_type()?,
        };
        let bytes = ty.bytes() * count;
        if ty.bits() < 32 || bytes > CHUNK_BYTES || operator.is_some() && count > 1 {
            return Err(Rejection::invalid("it does not take this type"));
        }
        let values = self.counted_values(value, count)?;
        let words = self.pack(&values, ty.bits(), Fit::Exact)?;
        let mut to = self.access(space, address, bytes)?;
        if operator.is_some() {
            to.ordering = relaxed(scope.unwrap_or(Scope::Cluster));
        }
        let copy = BulkCopy {
            to,
            from: self.computed_access(Space::Shared, bytes)?,
            extent: BulkExtent::Words(words),
            barrier: Some(self.access(space, barrier, 8)?),
            multicast: None,
            reduction: operator.map(|operator| (operator, Some(ty))),
        };
        self.emit(Op::Bulk(Bulk::Copy(Box::new(copy))));
        Ok(())
    }

    fn access_to(&mut self, end: End, address: &Operand<'_>, bytes: u32) -> Decoded<Access> {
        let space = if end == End::Global { Space::Global } else { Space::Shared };
        let access = self.access(Some(space), address, bytes)?;
        Ok(Access { may_be_remote: end == End::Cluster, ..access })
    }

    /// An access whose addresses the executor works out itself.
    pub(super) fn computed_access(&mut self, space: Space, bytes: u32) -> Decoded<Access> {
        self.access(Some(space), &Operand::Address("", 0), bytes)
    }

    fn words_of(&mut self, vector: &Operand<'_>, count: u32, bits: u32) -> Decoded<Vec<Slot>> {
        let values = self.counted_values(vector, count)?;
        values.into_iter().map(|value| self.read(value, bits, Fit::Exact)).collect()
    }
}

fn relaxed(scope: Scope) -> Ordering {
    Ordering { strength: Strength::Atomic(scope), ..Ordering::default() }
}

fn reduced_type(
    mnemonic: &mut Mnemonic<'_>,
    operator: AtomicOperator,
    is_shared: bool,
) -> Decoded<Type> {
    let (keeps_subnormals, ty) = (mnemonic.take("noftz"), mnemonic.take_type()?);
    let adds = operator == AtomicOperator::Add;
    let is_in_shared = ty.format().is_none() && (ty.bits() == 32 || adds);
    let exists = has_atomic(operator, ty) && !ty.is_packed() && (is_in_shared || !is_shared);
    match exists && keeps_subnormals == (adds && ty.bits() == 16) {
        true => Ok(ty),
        false => Err(Rejection::invalid("the operation does not take this type")),
    }
}
