//! Follows each pointer's referent through registers, calls, shuffles and memory, at the instructions
//! where the analysis has left it open.
//!
//! A pointer in memory is meant for what it points to. Memory is told of one only if that would mislead:
//! if it lies outside its object, or where two objects touch.

use super::ActiveLanes;
use super::exchange::Exchange;
use super::lsu::LoadStoreUnit;
use crate::analysis::{Action, Referent};
use crate::ir::{Access, Collective, Op, Pc, Role, Shuffle, Use};
use crate::isa::Space;
use crate::lanes::{LaneMask, Slot, VectorRegister, WARP};
use crate::memory::{Source, Span, StoredPointer};

impl ActiveLanes<'_> {
    /// Whether the kernel has any referents to follow.
    #[inline(always)]
    pub(super) fn follows_pointers(&self) -> bool {
        !self.actions.is_empty()
    }

    #[inline(always)]
    pub(super) fn action_at(&self, pc: Pc) -> Option<Action> {
        *self.actions.get(pc as usize)?
    }

    /// That of a lane's value in a slot of the function whose registers start at `base`.
    #[inline(always)]
    pub(super) fn referent_in(&self, base: usize, slot: Slot, lane: usize) -> Referent {
        match slot.is_constant() {
            true => self.context.launch.regions.of_constant(slot),
            false => self.warp.registers.referents.get(base + slot.index(), lane),
        }
    }

    /// That of the address which `lane` gives `access`.
    #[inline(always)]
    pub(crate) fn referent(&self, access: &Access, lane: usize) -> Referent {
        if let Some(issuer) = self.route.issuer {
            return issuer.referent;
        }
        let known = self.context.launch.regions.of_access(access.site);
        known.unwrap_or_else(|| self.referent_in(self.path.activation.base, access.base, lane))
    }

    /// The same, if it is one for all of `lanes`.
    #[inline(always)]
    pub(crate) fn common_referent(&self, access: &Access, lanes: LaneMask) -> Option<Referent> {
        let issued = self.route.issuer.map(|issuer| issuer.referent);
        match issued.or_else(|| self.context.launch.regions.of_access(access.site)) {
            None => self.common_referent_in(access.base, lanes),
            known => known,
        }
    }

    #[inline(never)]
    fn common_referent_in(&self, slot: Slot, lanes: LaneMask) -> Option<Referent> {
        match slot.is_constant() {
            true => Some(self.context.launch.regions.of_constant(slot)),
            false => self
                .warp
                .registers
                .referents
                .common(self.path.activation.base + slot.index(), lanes),
        }
    }
}

/// Gives the results of the instruction at `pc` their referents, unless those depend on what it loads or
/// shuffles.
#[inline(never)]
pub(super) fn follow(active: &mut ActiveLanes<'_>, pc: Pc, lanes: LaneMask) {
    let (kernel, base) = (active.context.kernel, active.path.activation.base);
    let (op, action) =
        (&kernel.code[pc as usize].op, active.action_at(pc).filter(|_| !lanes.is_empty()));
    let Op::Compute { operands, .. } = op else {
        let Some(Action::Set(referent)) = action else { return };
        let mut referent = active.context.launch.regions.bound(referent);
        return op.visit_values(|slot, words, usage| {
            for register in slot.registers(words).filter(|_| usage == Use::Write) {
                active.warp.registers.referents.set(
                    base + register,
                    std::mem::take(&mut referent),
                    lanes,
                );
            }
        });
    };
    let (result, arguments) = (base + operands.results[0].index(), &operands.arguments);
    match action {
        Some(Action::Set(referent)) => {
            let referent = active.context.launch.regions.bound(referent);
            active.warp.registers.referents.set(result, referent, lanes);
        }
        Some(Action::Derive(Role::Select, [first, second, _])) => {
            let predicate = active.read(arguments[2]);
            let holds = lanes & LaneMask::from_fn(|lane| predicate.0[lane] & 1 != 0);
            for (slot, is_marked, lanes) in
                [(arguments[0], first, holds), (arguments[1], second, lanes - holds)]
            {
                if !lanes.is_empty() {
                    derive(
                        active,
                        Role::Copy,
                        [is_marked.then_some(slot), None, None],
                        result,
                        lanes,
                    );
                }
            }
        }
        Some(Action::Derive(role, marks)) => {
            let slot = |index: usize| marks[index].then_some(arguments[index]);
            derive(active, role, [slot(0), slot(1), slot(2)], result, lanes);
        }
        _ => return,
    }
    if kernel.handlers.alu(pc).results[0].words() == 2 {
        active.warp.registers.referents.set(result + 1, Referent::NUMBER, lanes);
    }
}

/// An argument that is absent is a number.
#[inline(always)]
fn derive(
    active: &mut ActiveLanes<'_>,
    role: Role,
    arguments: [Option<Slot>; 3],
    result: usize,
    lanes: LaneMask,
) {
    let common = |index: usize| {
        arguments[index].map_or(Some(Referent::NUMBER), |it| active.common_referent_in(it, lanes))
    };
    if let (Some(a), Some(b), Some(c)) = (common(0), common(1), common(2)) {
        return active.warp.registers.referents.set(
            result,
            Referent::derive(role, [a, b, c]),
            lanes,
        );
    }
    for lane in lanes {
        let base = active.path.activation.base;
        let own = arguments
            .map(|slot| slot.map_or(Referent::NUMBER, |it| active.referent_in(base, it, lane)));
        active.warp.registers.referents.set(
            result,
            Referent::derive(role, own),
            LaneMask::only(lane),
        );
    }
}

/// Gives referents to the `words` that `span` has loaded.
#[inline(never)]
pub(super) fn load(
    active: &mut ActiveLanes<'_>,
    lsu: &LoadStoreUnit<'_>,
    span: &Span,
    words: &[Slot],
) {
    let (context, base) = (active.context, active.path.activation.base);
    let words = &words[..span.words()];
    for (word, pair) in (0..).step_by(2).zip(words.chunks_exact(2)) {
        let (mut referents, mut by_value) = ([Referent::NUMBER; WARP], by_value(active));
        for lane in span.lanes {
            let value = (lsu.buffers.loaded.value(lane, word + 2) >> (32 * word)) as u64;
            let stored =
                lsu.stored_pointer(active, span, lane, word).filter(|it| it.value == value);
            let kept = stored.and_then(|it| {
                if it.launch == context.launch.serial { Some(it.referent) } else { it.later }
            });
            referents[lane] = kept.unwrap_or_else(|| by_value(value));
        }
        active.warp.registers.referents.set_each(base + pair[0].index(), &referents, span.lanes);
        active.warp.registers.referents.set(base + pair[1].index(), Referent::NUMBER, span.lanes);
    }
}

/// Lets memory know of the `marked` 64-bit values among the `words` that `span` has stored.
#[inline(never)]
pub(super) fn store(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    span: &Span,
    words: &[Slot],
    marked: [bool; 2],
) {
    let (launch, mut by_value) = (active.context.launch, by_value(active));
    for word in [0, 2].into_iter().filter(|word| marked[word / 2]) {
        for lane in span.lanes {
            let value = (lsu.buffers.stored.value(lane, word + 2) >> (32 * word)) as u64;
            // A pointer whose referent is out of sight is still meant for what it points to.
            let referent = Some(active.referent_in(active.path.activation.base, words[word], lane))
                .filter(|&it| it != Referent::NUMBER)
                .unwrap_or_else(|| by_value(value));
            if referent != by_value(value) || lsu.stored_pointer(active, span, lane, word).is_some()
            {
                let later =
                    launch.regions.in_later_launches(referent, value, active.context.allocations);
                let pointer = StoredPointer { value, referent, launch: launch.serial, later };
                lsu.store_pointer(active, span, lane, word, pointer);
            }
        }
    }
}

/// Gives a referent to what `malloc` has returned in `result`.
pub(super) fn allocate(active: &mut ActiveLanes<'_>, result: Slot, lanes: LaneMask) {
    let (mut by_value, words) =
        (by_value(active), [0, 1].map(|word| active.read(result.plus(word))));
    let referents = std::array::from_fn(|lane| {
        by_value(u64::from(words[1].0[lane]) << 32 | u64::from(words[0].0[lane]))
    });
    active.warp.registers.referents.set_each(
        active.path.activation.base + result.index(),
        &referents,
        lanes,
    );
}

/// Moves referents as `exchange` has moved values, for the lanes that run one instruction in one function.
#[inline(never)]
pub(super) fn shuffle(
    active: &mut ActiveLanes<'_>,
    exchange: &Exchange<'_>,
    mode: Shuffle,
    (collective, base, lanes): (&Collective, usize, LaneMask),
) {
    let [_, choices, limits] = exchange.arguments;
    let arguments = [VectorRegister::from_fn(|lane| lane as u32), choices, limits];
    let numbered = Exchange { participants: exchange.participants, arguments, taint: None };
    let ([sources, _], _) = numbered.shuffle(mode, None::<fn(usize, usize) -> Source>);
    let referents = sources.0.map(|source| match lanes.has(source as usize) {
        true => active.referent_in(base, collective.arguments[0], source as usize),
        false => Referent::UNKNOWN,
    });
    active.warp.registers.referents.set_each(
        base + collective.results[0].index(),
        &referents,
        lanes,
    );
}

/// Tells what a pointer points to. Neighbouring lanes mostly ask of the same one.
fn by_value<'a>(active: &ActiveLanes<'a>) -> impl FnMut(u64) -> Referent + use<'a> {
    let (context, mut latest) = (active.context, (0, Referent::NUMBER));
    move |value| {
        if value != latest.0 {
            latest = (value, context.launch.regions.pointed_to(value, context.allocations));
        }
        latest.1
    }
}

impl LoadStoreUnit<'_> {
    /// What memory was last told of a pointer at word number `word` of a lane's access.
    #[inline(always)]
    pub(super) fn stored_pointer(
        &self,
        active: &ActiveLanes<'_>,
        span: &Span,
        lane: usize,
        word: usize,
    ) -> Option<StoredPointer> {
        match span.space {
            Space::Shared => self.shared.pointer(span, lane, word),
            Space::Local => active.warp.stacks.pointer(span, lane, word),
            Space::Parameter => None,
            Space::Global | Space::Constant => {
                self.global.pointer(span.address(lane) + 4 * word as u64)
            }
        }
    }

    pub(super) fn store_pointer(
        &mut self,
        active: &mut ActiveLanes<'_>,
        span: &Span,
        lane: usize,
        word: usize,
        pointer: StoredPointer,
    ) {
        match span.space {
            Space::Shared => self.shared.put_pointer(span, lane, word, pointer),
            Space::Local => active.warp.stacks.put_pointer(span, lane, word, pointer),
            _ => self.global.put_pointer(span.address(lane) + 4 * word as u64, pointer),
        }
    }
}
