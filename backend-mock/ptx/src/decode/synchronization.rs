//! Barriers, fences and the instructions that lanes of a warp run together.

use super::Decoded;
use super::function::Decoder;
use super::instruction::{exactly, miscounted};
use super::memory::{take_scope, take_semantics, take_space};
use super::operand::{immediate, words_for};
use crate::ir::{
    Barrier, BarrierKind, Collective, CollectiveKind, Fence, Op, Proxy, Reduction, Restriction,
    Scope, Shuffle, Special, VoteMode,
};
use crate::isa::{Mnemonic, Rejection, Space, Type};
use crate::syntax::Operand;

/// A collective's kind, with the widths of its results and of its arguments before the mask.
type CollectiveForm = (CollectiveKind, &'static [u32], &'static [u32]);

impl Decoder<'_, '_> {
    pub(super) fn barrier(
        &mut self,
        mnemonic: &mut Mnemonic<'_>,
        operands: &[Operand<'_>],
    ) -> Decoded {
        if mnemonic.take("cluster") {
            return self.cluster_barrier(mnemonic, operands);
        }
        if mnemonic.take("warp") {
            return self.collective(mnemonic, operands);
        }
        mnemonic.take("cta");
        let aligned = mnemonic.take("aligned") || mnemonic.opcode == "bar";
        let action = mnemonic.require(&["sync", "arrive", "red"].map(|name| (name, name)))?;
        let (kind, operands) = match (action, operands) {
            ("sync", _) => (BarrierKind::Sync, operands),
            ("arrive", [_, _]) => (BarrierKind::Arrive, operands),
            ("red", [result, between @ .., predicate]) => {
                let modes =
                    [("popc", VoteMode::Count), ("and", VoteMode::All), ("or", VoteMode::Any)];
                let tally = mnemonic.require(&modes)?;
                let result_type = if tally == VoteMode::Count { ("u32", 32) } else { ("pred", 1) };
                let result = self.destination(result, mnemonic.require(&[result_type])?)?;
                (
                    BarrierKind::Reduce { tally, predicate: self.predicate(predicate)?, result },
                    between,
                )
            }
            _ => return Err(miscounted(2, operands.len())),
        };
        let (number, threads) = match operands {
            [number] => (number, None),
            [number, threads] => (number, Some(threads)),
            _ => return Err(Rejection::invalid("expected a barrier and perhaps a thread count")),
        };
        if immediate(number).is_ok_and(|number| number >= 16) {
            return Err(Rejection::invalid("barriers are numbered from 0 to 15"));
        }
        if threads.is_some_and(|threads| immediate(threads).is_ok_and(|count| count % 32 != 0)) {
            return Err(Rejection::invalid("the thread count is not a multiple of 32"));
        }
        let number = self.source(number, 32)?;
        let threads = threads.map(|threads| self.source(threads, 32)).transpose()?;
        self.emit(Op::Barrier(Box::new(Barrier { kind, number, threads, aligned })));
        Ok(())
    }

    pub(super) fn fence(
        &mut self,
        mnemonic: &mut Mnemonic<'_>,
        operands: &[Operand<'_>],
    ) -> Decoded {
        if mnemonic.take("proxy") {
            return self.proxy_fence(mnemonic, operands);
        }
        let [] = exactly(operands)?;
        let (acquires, releases) = take_semantics(mnemonic).unwrap_or((true, true));
        let is_sequential = mnemonic.take("sc") || mnemonic.opcode == "membar";
        let restriction = mnemonic.take_with(|name| match name {
            "mbarrier_init" => Some(Restriction::MbarrierInit),
            _ => name.starts_with("sync_restrict::").then_some(Restriction::SharedMemory),
        });
        let scope = take_scope(mnemonic).or(mnemonic.pick(&[("gl", Scope::Gpu)]));
        let scope = scope.ok_or_else(|| Rejection::invalid("it needs a scope"))?;
        self.emit(Op::Fence(Fence { scope, acquires, releases, is_sequential, restriction }));
        Ok(())
    }

    fn proxy_fence(&mut self, mnemonic: &mut Mnemonic<'_>, operands: &[Operand<'_>]) -> Decoded {
        // No two addresses are aliases, so the fence for those has nothing to order.
        let kinds = ["async", "async::generic", "tensormap::generic", "alias"];
        let (kind, space) = (mnemonic.require(&kinds.map(|it| (it, it)))?, take_space(mnemonic));
        let restriction = mnemonic.take_with(|name| name.strip_prefix("sync_restrict::"));
        let (semantics, _) = (take_semantics(mnemonic), take_scope(mnemonic));
        let proxies: &[Proxy] =
            match (kind, space.or(restriction.and(Some(Space::Shared))), operands) {
                ("alias", _, []) => &[],
                ("tensormap::generic", _, []) if semantics == Some((false, true)) => {
                    &[Proxy::ReleasedTensormap]
                }
                ("tensormap::generic", _, [map, _]) if semantics == Some((true, false)) => {
                    self.access(None, map, 1)?;
                    &[Proxy::Tensormap]
                }
                ("tensormap::generic", ..) | (.., [_, ..]) => {
                    return Err(Rejection::invalid("it has another number of operands"));
                }
                (_, Some(Space::Shared), _) => &[Proxy::Async],
                (_, Some(_), _) => &[Proxy::AsyncGlobal],
                (_, None, _) => &[Proxy::Async, Proxy::AsyncGlobal],
            };
        proxies.iter().for_each(|&proxy| self.emit(Op::ProxyFence(proxy)));
        Ok(())
    }

    pub(super) fn grid_dependency(
        &mut self,
        mnemonic: &mut Mnemonic<'_>,
        operands: &[Operand<'_>],
    ) -> Decoded {
        let [] = exactly(operands)?;
        let waits = mnemonic.require(&[("wait", true), ("launch_dependents", false)])?;
        self.emit(Op::GridDependency { waits });
        Ok(())
    }

    pub(super) fn active_mask(
        &mut self,
        mnemonic: &mut Mnemonic<'_>,
        operands: &[Operand<'_>],
    ) -> Decoded {
        let [result] = exactly(operands)?;
        let result = self.destination(result, mnemonic.require(&[("b32", 32)])?)?;
        self.emit(Op::Special { result, register: Special::ActiveMask });
        Ok(())
    }

    pub(super) fn collective(
        &mut self,
        mnemonic: &mut Mnemonic<'_>,
        operands: &[Operand<'_>],
    ) -> Decoded {
        let has_mask = mnemonic.take("sync");
        let predates_masks =
            matches!(mnemonic.opcode, "shfl" | "vote") && self.module.architecture < 70;
        if !has_mask && !predates_masks {
            return Err(Rejection::invalid("it needs `.sync`"));
        }
        let (kind, result_bits, argument_bits) = collective_form(mnemonic)?;
        let first_source = result_bits.len().min(1);
        let expected = first_source + argument_bits.len() + usize::from(has_mask);
        if operands.len() != expected {
            return Err(miscounted(expected, operands.len()));
        }
        let mut arguments = Vec::new();
        for (operand, &bits) in operands[first_source..].iter().zip(argument_bits) {
            let slot = self.source(operand, bits)?;
            arguments.extend((0..words_for(bits)).map(|at| slot.plus(at)));
        }
        let members = has_mask.then(|| self.source(&operands[expected - 1], 32)).transpose()?;
        let destinations = match &operands[..first_source] {
            [Operand::Pair(pair)] if result_bits.len() == 2 => &pair[..],
            single => single,
        };
        let results = (destinations.iter().zip(result_bits))
            .map(|(operand, &bits)| self.destination(operand, bits))
            .collect::<Decoded<_>>()?;
        self.emit(Op::Collective(Box::new(Collective { kind, members, arguments, results })));
        Ok(())
    }
}

fn collective_form(mnemonic: &mut Mnemonic<'_>) -> Decoded<CollectiveForm> {
    use CollectiveKind::{Elect, MatchAll, MatchAny, Reduce, Sync, Vote};
    let opcode = mnemonic.opcode;
    Ok(match opcode {
        "shfl" => {
            use Shuffle::{Butterfly, Down, Index, Up};
            let mode = mnemonic.require(&[
                ("up", Up),
                ("down", Down),
                ("bfly", Butterfly),
                ("idx", Index),
            ])?;
            mnemonic.require(&[("b32", ())])?;
            (CollectiveKind::Shuffle(mode), &[32, 1], &[32, 32, 32])
        }
        "vote" => {
            use VoteMode::{All, Any, Ballot, Uniform};
            let tally = mnemonic.require(&[
                ("all", All),
                ("any", Any),
                ("uni", Uniform),
                ("ballot", Ballot),
            ])?;
            let result = if tally == Ballot { ("b32", &[32]) } else { ("pred", &[1]) };
            (Vote(tally), mnemonic.require(&[result])?, &[1])
        }
        "match" => {
            let value = mnemonic.require(&[("b32", &[32]), ("b64", &[64])])?;
            let all = mnemonic.require(&[("any", false), ("all", true)])?;
            if all { (MatchAll, &[32, 1], value) } else { (MatchAny, &[32], value) }
        }
        "redux" => {
            use Reduction::{Add, And, Max, Min, Or, Xor};
            let reduction = match mnemonic.take_type()? {
                Type::F32 => {
                    return Err(Rejection::unsupported("the `.f32` form is not simulated"));
                }
                Type::B32 => mnemonic.require(&[("and", And), ("or", Or), ("xor", Xor)])?,
                element @ (Type::S32 | Type::U32) => {
                    let signed = element.is_signed();
                    mnemonic.require(&[
                        ("add", Add),
                        ("min", Min { signed }),
                        ("max", Max { signed }),
                    ])?
                }
                _ => return Err(Rejection::invalid("it does not take this type")),
            };
            (Reduce(reduction), &[32], &[32])
        }
        "elect" => (Elect, &[32, 1], &[]),
        _ => (Sync, &[], &[]),
    })
}
