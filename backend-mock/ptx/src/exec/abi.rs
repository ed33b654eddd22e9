//! Moves the arguments and results of calls, which are in registers or in frames.

use super::lsu::{Buffers, LoadStoreUnit};
use super::warp::Activation;
use super::{ActiveLanes, ExecResult};
use crate::analysis::Referent;
use crate::ir::{Binding, Call, FRAME};
use crate::isa::Space;
use crate::lanes::{LaneMask, VectorRegister, WARP};
use crate::memory::Span;

/// Copies an argument or a result, with its shadow values, for the active lanes.
pub(super) fn pass(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    from: (Activation, Binding),
    to: (Activation, Binding),
) -> ExecResult {
    let lanes = active.path.lanes;
    for word in 0..from.1.words().min(to.1.words()) {
        read_word(active, lsu, from, word, lanes);
        match to {
            (Activation { base, .. }, Binding::Register { slot, .. }) => {
                let loaded = &lsu.buffers.loaded;
                let (value, taint) =
                    (&loaded.words[0], loaded.tainted.then(|| lsu.loaded_taint(0)));
                active.warp.registers.write(base, slot.plus(word), value, taint.as_deref(), lanes);
            }
            (activation, Binding::Frame { offset, .. }) => {
                let Buffers { loaded, stored, .. } = &mut *lsu.buffers;
                (stored.words[0], stored.tainted) = (loaded.words[0], loaded.tainted);
                if loaded.tainted {
                    stored.undefined[0] = loaded.undefined[0];
                    *stored.sources_mut(0) = loaded.sources(0);
                }
                lsu.write(active, &word_in_frame(active, activation, offset, word, lanes))?;
            }
        }
        if active.follows_pointers() {
            pass_referents(active, lsu, from, to, word);
        }
    }
    Ok(())
}

fn pass_referents(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    (caller, from): (Activation, Binding),
    (callee, to): (Activation, Binding),
    word: usize,
) {
    let lanes = active.path.lanes;
    match (from, to) {
        (Binding::Register { slot: from, .. }, Binding::Register { slot: to, .. }) if word == 0 => {
            let referents = std::array::from_fn(|lane| active.referent_in(caller.base, from, lane));
            active.warp.registers.referents.set_each(callee.base + to.index(), &referents, lanes);
        }
        (_, Binding::Register { slot, .. }) => {
            active.warp.registers.referents.set(
                callee.base + slot.index() + word,
                Referent::NUMBER,
                lanes,
            );
        }
        (Binding::Frame { offset: from, .. }, Binding::Frame { offset: to, .. }) => {
            let [from, to] = [(caller, from), (callee, to)]
                .map(|(of, at)| word_in_frame(active, of, at, word, lanes));
            for lane in lanes {
                if let Some(pointer) = lsu.stored_pointer(active, &from, lane, 0) {
                    lsu.store_pointer(active, &to, lane, 0, pointer);
                }
            }
        }
        (Binding::Register { .. }, Binding::Frame { .. }) => {}
    }
}

/// The argument that each of `lanes` gives a function that the simulator provides. Its lowest word is read last,
/// and so stays in the load buffer.
pub(super) fn arguments(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    call: &Call,
    index: usize,
    lanes: LaneMask,
) -> [u64; WARP] {
    let binding = call.arguments[index];
    (0..binding.words()).rev().fold([0; WARP], |values, word| {
        read_word(active, lsu, (active.path.activation, binding), word, lanes);
        std::array::from_fn(|lane| {
            values[lane] << 32 | u64::from(lsu.buffers.loaded.words[0].0[lane])
        })
    })
}

/// The same for one lane.
pub(super) fn argument(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    call: &Call,
    index: usize,
    lane: usize,
) -> u64 {
    arguments(active, lsu, call, index, LaneMask::only(lane))[lane]
}

/// Gives `lanes` the result of such a function, if the call takes one.
pub(super) fn set_result(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    call: &Call,
    words: &[VectorRegister],
    lanes: LaneMask,
) -> ExecResult {
    let Some(&result) = call.results.first() else { return Ok(()) };
    for (word, value) in words.iter().enumerate().take(result.words()) {
        match result {
            Binding::Register { slot, .. } => active.write(slot.plus(word), value, lanes),
            Binding::Frame { offset, .. } => {
                let stored = &mut lsu.buffers.stored;
                (stored.words[0], stored.tainted) = (*value, false);
                let span = word_in_frame(active, active.path.activation, offset, word, lanes);
                lsu.write(active, &span)?;
            }
        }
    }
    Ok(())
}

/// Reads one word of an argument or a result into the load buffer.
fn read_word(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    (activation, binding): (Activation, Binding),
    word: usize,
    lanes: LaneMask,
) {
    match binding {
        Binding::Frame { offset, .. } => {
            lsu.read_traced(active, None, &word_in_frame(active, activation, offset, word, lanes));
        }
        Binding::Register { slot, .. } => {
            let (registers, loaded) = (&active.warp.registers, &mut lsu.buffers.loaded);
            let taint = registers.taints.get(activation.base, slot.plus(word));
            loaded.words[0] = *registers.read(activation.base, active.constants, slot.plus(word));
            loaded.undefined[0] = taint.map_or(VectorRegister::ZERO, |taint| taint.bits);
            loaded.tainted = taint.is_some();
            taint.into_iter().for_each(|taint| *loaded.sources_mut(0) = taint.sources);
        }
    }
}

fn word_in_frame(
    active: &ActiveLanes<'_>,
    activation: Activation,
    offset: u32,
    word: usize,
    lanes: LaneMask,
) -> Span {
    let frame = &active.warp.registers.values[activation.base + FRAME.index()];
    let offsets =
        VectorRegister::from_fn(|lane| frame.0[lane].wrapping_add(offset + 4 * word as u32));
    Span::new(Space::Local, 0, &offsets, lanes, 4)
}
