//! Bulk and tensor copies, and asynchronous stores.
//!
//! One moves its bytes at once. To the observer its accesses go on until a wait for its group, or for the phase
//! of the mbarrier that counts its bytes.

use std::collections::VecDeque;

use twinhal_base::tensor_map::{self, Chunk, TensorMap};

use super::address::{Addresses, Target};
use super::bulk_transfer::{End, Transfer, reduced_type};
use super::interpreter::Interpreter;
use super::route::{Issuer, tag_of};
use super::{ActiveLanes, AsyncOperation, Completion, Effect, ExecResult, MemoryAccess, Observer};
use super::{Queue, WarpEvent, stale, undefined};
use crate::error::{Error, ErrorKind};
use crate::ir::{Access, Bulk, BulkCopy, BulkExtent, CHUNK_BYTES, PEER_SHIFT, Proxy};
use crate::isa::Space;
use crate::lanes::{LaneMask, Slot, VectorRegister, WARP};
use crate::report::{FindingKind, RawFinding};

const ACTION: &str = "bulk copy";
/// What a tensor's place in shared memory is a multiple of.
const TENSOR_ALIGNMENT: u64 = 128;

/// A warp's bulk copies.
#[derive(Debug, Default)]
pub(super) struct BulkQueues {
    /// The sequence number of the next.
    sequence: u32,
    /// What that was at each commit that has not been waited for in full, with the lanes that made it.
    groups: VecDeque<(LaneMask, u32)>,
    /// The mbarriers that its copies have signalled, by the rank of their block and their address.
    barriers: Vec<(u32, u32)>,
}

impl BulkQueues {
    /// The most groups that are told apart. A wait that leaves the older ones pending is not seen to complete any.
    const MAX_GROUPS: usize = 1024;

    /// Copies complete in any order, so those that signal different mbarriers are in different queues.
    fn queue_for(&mut self, proxy: Proxy, barrier: (u32, u32)) -> Queue {
        let known = self.barriers.iter().position(|&known| known == barrier);
        Queue::signalling(
            proxy,
            known.unwrap_or_else(|| {
                self.barriers.push(barrier);
                self.barriers.len() - 1
            }),
        )
    }

    /// Gives [`Completion::before`] for a wait that leaves so many groups `pending`.
    fn wait(&mut self, lanes: LaneMask, pending: u32, only_reads: bool) -> VectorRegister {
        let mut before = VectorRegister::ZERO;
        for lane in lanes {
            let own = self.groups.iter_mut().rev().filter(|(lanes, _)| lanes.has(lane));
            for (lanes, end) in own.skip(pending as usize) {
                before.0[lane] = before.0[lane].max(*end);
                if only_reads {
                    break;
                }
                *lanes -= LaneMask::only(lane);
            }
        }
        self.groups.retain(|(lanes, _)| !lanes.is_empty());
        before
    }
}

impl<O: Observer> Interpreter<'_, O> {
    #[inline(never)]
    pub(super) fn bulk(&mut self, op: &Bulk, lanes: LaneMask) -> ExecResult {
        let queues = &mut self.active.warp.bulk;
        match *op {
            Bulk::Copy(ref copy) => {
                stale::synchronize_cluster(&mut self.active);
                let (slots, mut made) = (self.note_uses(copy, lanes)?, Vec::new());
                lanes.into_iter().try_for_each(|lane| {
                    let words = slots.iter().map(|&slot| self.active.read(slot).0[lane]);
                    let starts = accesses(copy).map(|it| self.end(it, lane).0.start);
                    let operands = Vec::from_iter(words.map(u64::from).chain(starts));
                    let is_repeat = made.contains(&operands);
                    made.push(operands);
                    self.bulk_copy(copy, lane, is_repeat)
                })
            }
            Bulk::Commit => {
                if queues.groups.len() == BulkQueues::MAX_GROUPS {
                    queues.groups.pop_front();
                }
                queues.groups.push_back((lanes, queues.sequence));
                Ok(())
            }
            Bulk::Wait { pending, only_reads } => {
                let before = &queues.wait(lanes, pending, only_reads);
                let all = [Queue::BULK_READS, Queue::BULK_WRITES];
                all[..2 - usize::from(only_reads)].iter().try_for_each(|&queue| {
                    let event = WarpEvent::AsyncWait(Completion { queue, lanes, before });
                    self.observer.warp_event(&self.active, &event)
                })
            }
        }
    }

    /// Gives the operands that are not addresses.
    fn note_uses(&mut self, copy: &BulkCopy, lanes: LaneMask) -> ExecResult<Vec<Slot>> {
        let mut slots = Vec::from_iter(copy.multicast);
        match &copy.extent {
            BulkExtent::Bytes(bytes) => slots.push(*bytes),
            BulkExtent::Tensor { coordinates, offsets, .. } => {
                slots.extend(coordinates.iter().chain(offsets.iter().flatten()));
            }
            BulkExtent::Words(_) => {}
        }
        for access in accesses(copy) {
            undefined::note_address(&self.active, self.observer, access, lanes)?;
        }
        let note = |slot| undefined::note_use(&self.active, self.observer, slot, lanes, ACTION);
        slots.iter().copied().try_for_each(note).map(|()| slots)
    }

    /// It `is_repeat` if another lane has just made the same copy.
    fn bulk_copy(&mut self, copy: &BulkCopy, lane: usize, is_repeat: bool) -> ExecResult {
        let ((mut from, from_tag), (mut to, to_tag)) =
            (self.end(&copy.from, lane), self.end(&copy.to, lane));
        self.in_block(from_tag, false, lane, |_, _, _, _| Ok(()))?;
        let mut transfer = self.plan(copy, lane, &mut from, &mut to)?;
        let queues = &mut self.active.warp.bulk;
        let sequence = queues.sequence;
        queues.sequence = sequence.saturating_add(1);
        let operation = |queue| AsyncOperation { queue, sequence };
        let Some(barrier) = &copy.barrier else {
            let Self { active, lsu, observer, .. } = self;
            transfer.read(active, lsu, *observer, &from, operation(Queue::BULK_READS))?;
            // All the lanes of a warp store each tile in CUTLASS. Equal stores are no race.
            if is_repeat && copy.reduction.is_none() {
                return Ok(());
            }
            return transfer.write(active, lsu, *observer, &to, operation(Queue::BULK_WRITES));
        };

        let ((barrier, barrier_tag), own) =
            (self.end(barrier, lane), self.active.rank_in_cluster());
        let rank = |tag: u32| tag.checked_sub(1).unwrap_or(own);
        let mut ranks = match copy.multicast {
            Some(mask) => Vec::from_iter(
                LaneMask(self.active.read(mask).0[lane] & 0xffff).map(|it| it as u32),
            ),
            None if rank(barrier_tag) == rank(to_tag) => vec![rank(to_tag)],
            None => {
                let detail = "its mbarrier is not in the block that it writes to";
                return illegal(&self.active, lane, detail);
            }
        };
        ranks.sort_by_key(|&rank| rank != own);
        let words = if let BulkExtent::Words(words) = &copy.extent { Some(words) } else { None };
        let proxy = if words.is_some() { Proxy::Generic } else { Proxy::Async };
        for (index, rank) in ranks.into_iter().enumerate() {
            let Self { active, lsu, observer, .. } = self;
            let operation =
                operation(active.warp.bulk.queue_for(proxy, (rank, barrier.start as u32)));
            match words {
                Some(words) => transfer.take_registers(active, lsu, words, lane),
                None if index == 0 => transfer.read(active, lsu, *observer, &from, operation)?,
                None => {}
            }
            self.in_block(
                rank + 1,
                copy.to.may_be_remote,
                lane,
                |active, lsu, mbarriers, observer| {
                    transfer.write(active, lsu, observer, &to, operation)?;
                    let bytes = transfer.bytes();
                    mbarriers.count_bytes(active, observer, &barrier, operation, bytes)
                },
            )?;
        }
        Ok(())
    }

    /// Where the address that `lane` gives `access` is in its block, and the [tag](tag_of) of that.
    fn end(&self, access: &Access, lane: usize) -> (End, u32) {
        let address = Addresses::of(&self.active, access, LaneMask::only(lane)).get(lane);
        let (tag, referent) = (tag_of(access, address), self.active.referent(access, lane));
        let start = address - (u64::from(tag) << PEER_SHIFT);
        let issuer = Issuer { lane, referent, is_recorded: true };
        (End { access: *access, start, issuer, tensor: false, swizzle: CHUNK_BYTES }, tag)
    }

    /// Cuts a copy into chunks, and makes one of its ends a tensor if it is.
    fn plan(
        &mut self,
        copy: &BulkCopy,
        lane: usize,
        from: &mut End,
        to: &mut End,
    ) -> ExecResult<Transfer> {
        // One more than fits is enough to fault.
        let most = self.active.context.launch.shared_bytes / CHUNK_BYTES as usize + 1;
        let word = |active: &ActiveLanes<'_>, slot: Slot| active.read(slot).0[lane];
        let (map, coordinates, offsets) = match &copy.extent {
            BulkExtent::Tensor { map, coordinates, offsets } => (map, coordinates, offsets),
            linear => {
                let (unit, bytes) = match linear {
                    &BulkExtent::Bytes(bytes) => (CHUNK_BYTES, word(&self.active, bytes)),
                    _ => (copy.to.bytes.into(), copy.to.bytes.into()),
                };
                if !(from.start | to.start | u64::from(bytes)).is_multiple_of(unit.into()) {
                    let detail =
                        format!("its addresses and its size are not all multiples of {unit}");
                    return misaligned(&self.active, lane, detail);
                }
                let chunk = |offset| Chunk { offset, address: 0, bytes: unit as u8 };
                let chunks = (0..bytes).step_by(unit as usize).take(most).map(chunk);
                let reduction = copy.reduction.and_then(|(operator, ty)| Some((operator, ty?)));
                return Ok(Transfer::new(chunks.collect(), unit, None, reduction));
            }
        };
        let (map, active) = (self.read_map(map, lane)?, &self.active);
        if map.interleave > 0 {
            let message = "copies through interleaved tensor maps are not simulated";
            return Err(Error::new(ErrorKind::Unsupported, message).into());
        }
        let loads = copy.barrier.is_some();
        let (tensor, tile) = if loads { (from, to) } else { (to, from) };
        if tile.start % TENSOR_ALIGNMENT != 0 {
            return misaligned(
                active,
                lane,
                "its address in shared memory is not a multiple of 128".into(),
            );
        }
        let coordinates = Vec::from_iter(coordinates.iter().map(|&slot| word(active, slot) as i32));
        let offsets = offsets
            .as_ref()
            .map(|slots| Vec::from_iter(slots.iter().map(|&slot| word(active, slot) as u16)));
        let chunks = map.chunks(&coordinates, offsets.as_deref(), !loads, most);
        let chunks = chunks.or_else(|detail| illegal(active, lane, &detail))?;
        let reduction =
            copy.reduction.map(|(operator, _)| match reduced_type(operator, map.element) {
                Some(ty) => Ok((operator, ty)),
                None => illegal(active, lane, "the reduction does not take the tensor map's type"),
            });
        let (regions, allocations) = (&active.context.launch.regions, active.context.allocations);
        (tensor.tensor, tensor.issuer.referent) =
            (true, regions.pointed_to(map.address, allocations));
        tile.swizzle = map.swizzle;
        Ok(Transfer::new(chunks, CHUNK_BYTES, Some(map), reduction.transpose()?))
    }

    fn read_map(&mut self, access: &Access, lane: usize) -> ExecResult<TensorMap> {
        let (End { start, issuer, .. }, _) = self.end(access, lane);
        let Self { active, lsu, observer, .. } = self;
        if start % tensor_map::ALIGNMENT as u64 != 0 {
            return misaligned(
                active,
                lane,
                "the address of its tensor map is not a multiple of 64".into(),
            );
        }
        let mut addresses =
            Addresses::from_fn(LaneMask::ALL, |part| start.wrapping_add(4 * part as u64));
        let (queue, sequence, mut target) =
            (Queue::TENSOR_MAPS, active.warp.bulk.sequence, Target::BLANK);
        active.issued_by(issuer, |active| {
            addresses.resolve_next(active, *observer, access, Effect::Read, &mut target)?;
            let operation = Some(AsyncOperation { queue, sequence });
            observer
                .access(active, &MemoryAccess { operation, ..target.access(access, Effect::Read) })
        })?;
        match target.span.space {
            Space::Parameter => {}
            // Programs change a map once their copies have started, so it is taken to be read by then.
            Space::Global => {
                let (lanes, before) =
                    (LaneMask::only(lane), &VectorRegister::splat(sequence.saturating_add(1)));
                observer.warp_event(
                    active,
                    &WarpEvent::AsyncWait(Completion { queue, lanes, before }),
                )?;
            }
            _ => {
                let detail = "its tensor map is not in global or constant memory, or a `__grid_constant__` parameter";
                return illegal(active, lane, detail);
            }
        }
        lsu.read_traced(active, Some(access.site), &target.span);
        let loaded = &lsu.buffers.loaded;
        if let Some(source) = (0..WARP / 2).find_map(|part| loaded.source_of(part, &target.span)) {
            observer
                .warp_event(active, &WarpEvent::UndefinedUse { action: ACTION, lane, source })?;
        }
        TensorMap::from_words(&loaded.words[0].0).or_else(|problem| {
            illegal(active, lane, &format!("its tensor map is not valid: {problem}"))
        })
    }
}

fn accesses(copy: &BulkCopy) -> impl Iterator<Item = &Access> {
    let map = if let BulkExtent::Tensor { map, .. } = &copy.extent { Some(map) } else { None };
    [&copy.to, &copy.from].into_iter().chain(map).chain(&copy.barrier)
}

fn illegal<T>(active: &ActiveLanes<'_>, lane: usize, detail: &str) -> ExecResult<T> {
    let detail = format!("an asynchronous copy cannot be made: {detail}");
    active.fault(RawFinding::new(FindingKind::IllegalAddress, active.event(ACTION, lane), detail))
}

fn misaligned<T>(active: &ActiveLanes<'_>, lane: usize, detail: String) -> ExecResult<T> {
    let detail = format!("an asynchronous copy cannot be made: {detail}");
    active.fault(RawFinding::new(FindingKind::Misaligned, active.event(ACTION, lane), detail))
}
