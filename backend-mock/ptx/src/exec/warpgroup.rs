//! `wgmma` and `setmaxnreg`.
//!
//! A warp computes its part of a product at once. To the observer the product's reads go on until a wait for
//! its group, which ends only when all four warps have started it.

use std::collections::VecDeque;

use super::active::Next;
use super::address::{Addresses, Target};
use super::lsu::LoadStoreUnit;
use super::route::Issuer;
use super::{ActiveLanes, AsyncOperation, Effect, ExecResult, MemoryAccess, Observer, Queue};
use super::{WarpEvent, collective, undefined};
use crate::analysis::Referent;
use crate::ir::{Accumulators, Pc, WARPS_IN_WARPGROUP, Warpgroup, WarpgroupMultiply};
use crate::lanes::{LaneMask, Slot, VectorRegister, WARP, widest};
use crate::memory::Source;
use crate::report::{FindingKind, RawFinding};
use crate::shadow::Taint;
use crate::tensor::warpgroup::{self, Descriptor, Operands, Workspace};

const ACTION: &str = "warpgroup instruction";

/// What a block's warps have done as members of warpgroups.
#[derive(Debug, Default)]
pub(super) struct Warpgroups {
    warps: Vec<Member>,
    /// For each warpgroup, the products that some of its warps have yet to start, with their descriptors of `B`.
    unmatched: Vec<VecDeque<(Pc, Descriptor)>>,
    /// The registers that warps have given up and none has taken, for one lane.
    spare_registers: u32,
}

#[derive(Debug, Default)]
struct Member {
    has_fenced: bool,
    /// How many products it has started, and how many of those it has waited for.
    started: u32,
    complete: u32,
    /// What `started` was at each commit that it has not waited for.
    groups: VecDeque<u32>,
    /// The number and the place of the last product on each set of accumulators.
    latest: Vec<(Accumulators, u32, Pc)>,
    registers: Option<u32>,
}

/// Storage that one product after another uses.
#[derive(Debug, Default)]
pub(super) struct ProductBuffers {
    values: Operands,
    masks: Operands,
    workspace: Workspace,
}

impl Warpgroups {
    pub(super) fn clear(&mut self) {
        *self = Self::default();
    }

    #[inline(never)]
    pub(super) fn run(
        &mut self,
        active: &mut ActiveLanes<'_>,
        lsu: &mut LoadStoreUnit<'_>,
        observer: &mut impl Observer,
        op: &Warpgroup,
        lanes: LaneMask,
    ) -> ExecResult<Next> {
        let (number, threads) = (active.warp.number, active.context.launch.threads);
        let groups = threads.div_ceil(WARPS_IN_WARPGROUP * WARP);
        self.warps.resize_with(groups * WARPS_IN_WARPGROUP, Member::default);
        self.unmatched.resize_with(groups, VecDeque::new);
        if let Warpgroup::Touch(accumulators) = *op {
            return self.warps[number].touch(active, observer, accumulators, lanes);
        } else if lanes != active.warp.live {
            return collective::wait_for_lanes(active, observer, lanes);
        }
        if lanes != LaneMask::ALL || first_warp(number) + WARPS_IN_WARPGROUP > threads / WARP {
            let detail = "it needs all 128 threads of a warpgroup";
            active.misuse(observer, FindingKind::WarpMask, ACTION, lanes.lowest(), detail)?;
        }
        let own = &mut self.warps[number];
        match *op {
            Warpgroup::Multiply(ref op) => self.start(active, lsu, observer, op)?,
            Warpgroup::Fence => own.has_fenced = true,
            Warpgroup::Commit => own.groups.push_back(own.started),
            Warpgroup::Wait(pending) => return self.wait(active, observer, pending),
            Warpgroup::SetRegisters { count, increases } => {
                return self.set_registers(active, observer, count, increases);
            }
            Warpgroup::Touch(_) => {}
        }
        Ok(Next::Advance)
    }

    /// How many products all the warps in the warpgroup of `warp` have started.
    fn started_by_all(&self, warp: usize) -> u32 {
        let members = &self.warps[first_warp(warp)..][..WARPS_IN_WARPGROUP];
        members.iter().map(|member| member.started).fold(u32::MAX, u32::min)
    }

    fn start(
        &mut self,
        active: &mut ActiveLanes<'_>,
        lsu: &mut LoadStoreUnit<'_>,
        observer: &mut impl Observer,
        op: &WarpgroupMultiply,
    ) -> ExecResult {
        let (number, pc, lane) = (active.warp.number, active.path.pc, active.warp.live.lowest());
        let (matched, b) = (self.started_by_all(number), descriptor(active, observer, op.b)?);
        let (own, unmatched) =
            (&mut self.warps[number], &mut self.unmatched[number / WARPS_IN_WARPGROUP]);
        if !std::mem::replace(&mut own.has_fenced, true) {
            let detail = "no `wgmma.fence` comes before the warp's first `wgmma`";
            active.misuse(observer, FindingKind::Race, "wgmma", lane, detail)?;
        }
        let sequence = own.started;
        own.started += 1;
        own.latest.retain(|&(accumulators, ..)| accumulators != op.accumulators);
        own.latest.push((op.accumulators, sequence, pc));
        active.counters.changes += 1;
        let first = unmatched.get((sequence - matched) as usize).copied();
        match first {
            None => unmatched.push_back((pc, b)),
            Some(first) if first == (pc, b) => {}
            Some(_) => {
                let detail = "the warps of a warpgroup differ in their `wgmma`, or in its `B`";
                active.misuse(observer, FindingKind::BarrierDivergence, "wgmma", lane, detail)?;
            }
        }
        if self.started_by_all(number) > matched {
            self.unmatched[number / WARPS_IN_WARPGROUP].pop_front();
        }
        let mut buffers = lsu.buffers.products.take().unwrap_or_default();
        let mut product = Product { op, sequence, buffers: &mut buffers, undefined: None };
        // One record of the reads of `B` stands for the whole warpgroup.
        product.fetch(active, lsu, observer, b, first != Some((pc, b)))?;
        product.compute(active);
        lsu.buffers.products = Some(buffers);
        Ok(())
    }

    fn wait(
        &mut self,
        active: &mut ActiveLanes<'_>,
        observer: &mut impl Observer,
        pending: u32,
    ) -> ExecResult<Next> {
        let number = active.warp.number;
        let (started, own) = (self.started_by_all(number), &mut self.warps[number]);
        let due = own.groups.len().saturating_sub(pending as usize);
        let Some(before) = due.checked_sub(1).map(|last| own.groups[last]) else {
            return Ok(Next::Advance);
        };
        if started < before {
            return Ok(active.try_again(active.warp.live));
        }
        own.groups.drain(..due);
        own.complete = before;
        observer.warp_event(active, &WarpEvent::WarpgroupWait { before })?;
        Ok(Next::Advance)
    }

    fn set_registers(
        &mut self,
        active: &mut ActiveLanes<'_>,
        observer: &mut impl Observer,
        count: u32,
        increases: bool,
    ) -> ExecResult<Next> {
        // The assembler drops the instruction unless the kernel says how many registers it starts with.
        let Some(at_entry) = active.context.launch.kernel.registers_at_entry() else {
            return Ok(Next::Advance);
        };
        let (own, lanes) = (&mut self.warps[active.warp.number], active.warp.live);
        let current = own.registers.unwrap_or(at_entry);
        if count != current && (count > current) != increases {
            let verb = if increases { "raise" } else { "lower" };
            let detail = format!("`setmaxnreg` cannot {verb} {current} registers to {count}");
            active.misuse(
                observer,
                FindingKind::BarrierDivergence,
                ACTION,
                lanes.lowest(),
                &detail,
            )?;
        }
        let Some(spare) = (self.spare_registers + current).checked_sub(count) else {
            return Ok(active.try_again(lanes));
        };
        (self.spare_registers, own.registers) = (spare, Some(count));
        active.counters.changes += 1;
        Ok(Next::Advance)
    }
}

impl Member {
    fn touch(
        &self,
        active: &ActiveLanes<'_>,
        observer: &mut impl Observer,
        touched: Accumulators,
        lanes: LaneMask,
    ) -> ExecResult<Next> {
        if let Some(&(_, sequence, pc)) = self.latest.iter().find(|it| it.0 == touched)
            && sequence >= self.complete
        {
            let event = active.event("use", lanes.lowest());
            let product = active.context.past_event("wgmma", event.block, event.thread, pc);
            let detail =
                "these registers are the accumulators of a `wgmma` that has not been waited for";
            let finding = RawFinding::new(FindingKind::Race, event, detail).after(product);
            observer.warp_event(active, &WarpEvent::Misuse(&finding))?;
        }
        Ok(Next::Advance)
    }
}

fn first_warp(warp: usize) -> usize {
    warp - warp % WARPS_IN_WARPGROUP
}

fn descriptor(
    active: &ActiveLanes<'_>,
    observer: &mut impl Observer,
    words: [Slot; 2],
) -> ExecResult<Descriptor> {
    let lanes = active.warp.live;
    for slot in words {
        undefined::note_use(active, observer, slot, lanes, "address")?;
    }
    let of = |lane: usize| words.map(|slot| active.read(slot).0[lane]);
    let first = of(lanes.lowest());
    if let Some(lane) = (lanes & LaneMask::from_fn(|lane| of(lane) != first)).next() {
        let detail = "the lanes of a warp give a `wgmma` different descriptors";
        active.misuse(observer, FindingKind::WarpMask, "wgmma", lane, detail)?;
    }
    Ok(Descriptor::new(first))
}

/// One warp's part of a product.
struct Product<'a> {
    op: &'a WarpgroupMultiply,
    sequence: u32,
    buffers: &'a mut ProductBuffers,
    /// Where some undefined bits of an operand come from. Until there are any, the masks are not kept.
    undefined: Option<Source>,
}

impl Product<'_> {
    fn fetch(
        &mut self,
        active: &mut ActiveLanes<'_>,
        lsu: &mut LoadStoreUnit<'_>,
        observer: &mut impl Observer,
        b: Descriptor,
        records_b: bool,
    ) -> ExecResult {
        let (op, form, lanes) = (self.op, self.op.form, active.warp.live);
        let chunks = warpgroup::chunks_of_b(form);
        self.buffers.values.b.resize(chunks.div_ceil(WARP), Default::default());
        self.buffers.values.is_a_in_registers = op.a.len() == warpgroup::A_WORDS;
        for batch in 0..chunks.div_ceil(WARP) {
            let lanes = LaneMask::below(chunks - batch * WARP);
            let addresses = widest!({
                Addresses::from_fn(lanes, |lane| b.of_b(form, batch * WARP + lane).into())
            });
            self.read(active, lsu, observer, addresses, records_b, |it| &mut it.b[batch])?;
        }
        if let [low, high] = op.a[..] {
            let (a, warp) = (descriptor(active, observer, [low, high])?, active.warp.number);
            let address = |lane| a.of_a(form, warp % WARPS_IN_WARPGROUP, lane).into();
            let addresses = Addresses::from_fn(LaneMask::ALL, address);
            self.read(active, lsu, observer, addresses, true, |it| &mut it.a)?;
        } else {
            for (word, &slot) in op.a.iter().enumerate() {
                self.buffers.values.a[word] = *active.read(slot);
                self.note_taint(active, slot, LaneMask::ALL, |it| &mut it.a[word]);
            }
        }
        undefined::note_use(active, observer, op.accumulates, lanes, "wgmma")?;
        let keeps = active.read(op.accumulates).true_lanes(None);
        widest!({
            let (kept, accumulators) = (keeps.spread(), &mut self.buffers.values.accumulators);
            accumulators.clear();
            for &slot in &op.addends {
                let old = active.read(slot);
                accumulators.push(VectorRegister::from_fn(|lane| old.0[lane] & kept.0[lane]));
            }
        });
        if active.is_tainted() {
            for (word, &slot) in op.addends.iter().enumerate() {
                self.note_taint(active, slot, keeps, |it| &mut it.accumulators[word]);
            }
            // Of each four lanes, the selector picks two or all.
            let step = if form.types[1].bits() == 8 { 4 } else { 2 };
            let selected = LaneMask::from_fn(|lane| form.selector == Some(lane as u32 % 4 / step));
            if let Some(taint) = active.taint(op.metadata)
                && let Some(lane) = (taint.lanes(u32::MAX) & selected).next()
            {
                self.masks(taint.sources[lane]).a.fill(VectorRegister::splat(u32::MAX));
            }
        }
        Ok(())
    }

    fn read(
        &mut self,
        active: &mut ActiveLanes<'_>,
        lsu: &mut LoadStoreUnit<'_>,
        observer: &mut impl Observer,
        mut addresses: Addresses,
        is_recorded: bool,
        place: impl Fn(&mut Operands) -> &mut warpgroup::Chunks,
    ) -> ExecResult {
        let (access, mut target) = (&self.op.reads, Target::BLANK);
        let operation = Some(AsyncOperation { queue: Queue::WGMMA, sequence: self.sequence });
        let lane = active.warp.live.lowest();
        active.issued_by(Issuer { lane, referent: Referent::NUMBER, is_recorded }, |active| {
            addresses.resolve_next(active, observer, access, Effect::Read, &mut target)?;
            let event = MemoryAccess { operation, ..target.access(access, Effect::Read) };
            observer.access(active, &event)
        })?;
        lsu.read_traced(active, Some(access.site), &target.span);
        let (loaded, span) = (&lsu.buffers.loaded, &target.span);
        *place(&mut self.buffers.values) = loaded.words;
        if loaded.tainted
            && let Some(source) = span.lanes.into_iter().find_map(|it| loaded.source_of(it, span))
        {
            *place(self.masks(source)) = loaded.undefined;
        }
        Ok(())
    }

    fn note_taint(
        &mut self,
        active: &ActiveLanes<'_>,
        slot: Slot,
        lanes: LaneMask,
        place: impl Fn(&mut Operands) -> &mut VectorRegister,
    ) {
        if let Some(taint) = active.taint(slot)
            && let Some(lane) = (taint.lanes(u32::MAX) & lanes).next()
        {
            place(self.masks(taint.sources[lane])).blend(&taint.bits, lanes);
        }
    }

    fn masks(&mut self, source: Source) -> &mut Operands {
        let ProductBuffers { values, masks, .. } = &mut *self.buffers;
        if self.undefined.is_none() {
            self.undefined = Some(source);
            *masks = Operands {
                a: Default::default(),
                is_a_in_registers: values.is_a_in_registers,
                b: vec![Default::default(); values.b.len()],
                accumulators: vec![VectorRegister::ZERO; self.op.results.len()],
            };
        }
        masks
    }

    fn compute(self, active: &mut ActiveLanes<'_>) {
        let (ProductBuffers { values, masks, workspace }, op) = (self.buffers, self.op);
        let (metadata, lanes) = (*active.read(op.metadata), active.warp.live);
        workspace.multiply(op.form, values, &metadata);
        let Some(source) = self.undefined else {
            let results = op.results.iter().zip(&values.accumulators);
            return widest!({
                results.for_each(|(&slot, value)| active.write(slot, value, lanes))
            });
        };
        workspace.propagate(op.form, masks, &metadata);
        let base = active.path.activation.base;
        for ((&slot, value), &bits) in
            op.results.iter().zip(&values.accumulators).zip(&masks.accumulators)
        {
            let taint = Taint { bits, ..Taint::entire(source) };
            active.warp.registers.write(base, slot, value, Some(&taint), lanes);
        }
    }
}
