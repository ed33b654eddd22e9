//! Sends each instruction to the decoder of its family.

use super::Decoded;
use super::class::Class;
use super::function::Decoder;
use super::special;
use crate::ir::{Guard, Op};
use crate::isa::{Mnemonic, Rejection};
use crate::syntax::{Instruction, Operand};

/// The opcodes of PTX that are not simulated in any form, by what they belong to.
const NOT_SIMULATED: &[(&str, &[&str])] = &[
    ("textures are", &["tex", "tld4", "txq", "istypep"]),
    ("surfaces are", &["suld", "sust", "sured", "suq"]),
    ("cancelling clusters is", &["clusterlaunchcontrol"]),
    ("tensor memory is", &["tcgen05"]),
    ("multicast memory is", &["multimem"]),
    ("discarding cached data is", &["discard"]),
    ("a debugger is", &["brkpt"]),
];

/// Modifiers that make an opcode that is simulated into a form that is not.
const UNSIMULATED_FORMS: &[&str] = &[
    "cp_mask",
    "cta_group::1",
    "cta_group::2",
    "ignore_oob",
    "im2col::w",
    "im2col::w::128",
    "tile::gather4",
    "tile::scatter4",
];

/// Modifiers of forms from later architectures, which no family takes.
const LATER_MODIFIERS: &[&str] = &[
    "v8",
    "rs",
    "f32x2",
    "oob",
    "abs",
    "NaN",
    "e2m1x2",
    "e2m3x2",
    "e3m2x2",
    "ue8m0x2",
    "e2m1x4",
    "e2m3x4",
    "e3m2x4",
    "e4m3x4",
    "e5m2x4",
    "block_scale",
];

impl<'a> Decoder<'_, 'a> {
    pub(super) fn instruction(&mut self, instruction: &'a Instruction<'a>) -> Decoded {
        self.names_special_register = false;
        self.dispatch(instruction)?;
        if !self.names_special_register || special::may_be_operand_of(&instruction.mnemonic) {
            return Ok(());
        }
        // Between braces or brackets, any instruction takes one.
        let is_special = |operand: &Operand<'_>| {
            matches!(operand, Operand::Name(name)
                if self.module.symbols.get(name.split('.').next().unwrap_or(name)).is_none())
        };
        match instruction.operands.iter().any(is_special) {
            true => {
                Err(Rejection::invalid("only `mov` and `cvt` of integers take a special register"))
            }
            false => Ok(()),
        }
    }

    fn dispatch(&mut self, instruction: &'a Instruction<'a>) -> Decoded {
        let Instruction { guard, mnemonic: text, operands, .. } = instruction;
        (self.guard, self.class) = (None, None);
        if let Some((name, negated)) = *guard {
            self.guard = Some(Guard { predicate: self.predicate(&Operand::Name(name))?, negated });
        }
        let paired = matches!(operands.first(), Some(Operand::Pair(_)));
        let mnemonic = &mut Mnemonic::new(text, operands.len(), paired);
        if !self.module.available.contains(&**text) {
            self.check_availability(mnemonic)?;
            self.module.available.insert(text);
        }
        self.class = Class::of_instruction(text, mnemonic.opcode);
        self.names_cluster = mnemonic.has("shared::cluster");
        let family: fn(&mut Self, &mut Mnemonic<'_>, &[Operand<'_>]) -> Decoded = match mnemonic
            .opcode
        {
            "mov" => Self::mov,
            "cvta" => Self::convert_address,
            "isspacep" => Self::test_space,
            "ld" | "ldu" => Self::load,
            "st" if mnemonic.has("bulk") => {
                return Err(Rejection::unsupported("the `.bulk` form is not simulated"));
            }
            "st" | "red" if mnemonic.has("async") => Self::store_async,
            "st" => Self::store,
            "atom" | "red" => Self::atomic,
            "alloca" | "stacksave" | "stackrestore" => Self::stack,
            "bra" | "brx" => Self::branch,
            "call" => Self::call,
            "ret" | "exit" | "trap" => Self::exit,
            "nanosleep" => Self::sleep,
            "bar" | "barrier" => Self::barrier,
            "fence" | "membar" => Self::fence,
            "shfl" | "vote" | "match" | "redux" | "elect" => Self::collective,
            "activemask" => Self::active_mask,
            "cp" if mnemonic.has("bulk") => Self::bulk,
            "cp" => Self::copy_async,
            "mbarrier" => Self::mbarrier,
            "mma" | "wmma" | "ldmatrix" | "stmatrix" | "movmatrix" => Self::matrix,
            "wgmma" | "setmaxnreg" => Self::warpgroup,
            "mapa" | "getctarank" => Self::map_address,
            "tensormap" => Self::tensor_map,
            "griddepcontrol" => Self::grid_dependency,
            "prefetch" | "prefetchu" | "applypriority" | "createpolicy" | "pmevent" => Self::hint,
            _ => return self.arithmetic(text, mnemonic, operands),
        };
        if let Some(form) = mnemonic.remaining().iter().find(|m| UNSIMULATED_FORMS.contains(m)) {
            return Err(Rejection::unsupported(format!("the `.{form}` form is not simulated")));
        }
        check_consumed(family(self, mnemonic, operands), mnemonic)
    }

    fn check_availability(&self, mnemonic: &Mnemonic<'_>) -> Decoded {
        let architecture = self.module.architecture;
        let (target, version) = (mnemonic.oldest_target(), mnemonic.oldest_version(architecture));
        let unsimulated = mnemonic.unsimulated_since();
        let version = unsimulated.map_or(version, |since| since.max(version));
        if target > architecture {
            Err(Rejection::invalid(format!("it needs `.target sm_{target}` or later")))
        } else if mnemonic.is_foreign_to(self.module.target) {
            Err(Rejection::invalid("it needs `.target sm_90a`"))
        } else if version > self.module.version {
            Err(Rejection::invalid(format!("it needs `.version {version}` or later")))
        } else if let Some(since) = unsimulated {
            Err(Rejection::unsupported(format!("PTX {since} added this, and it is not simulated")))
        } else {
            Ok(())
        }
    }

    /// Instructions that tune caches and counters, and change no result.
    pub(super) fn hint(
        &mut self,
        mnemonic: &mut Mnemonic<'_>,
        operands: &[Operand<'_>],
    ) -> Decoded {
        while mnemonic.take_with(Some).is_some() {}
        if let ("createpolicy", Some(policy)) = (mnemonic.opcode, operands.first()) {
            let (policy, zero) = (self.destination(policy, 64)?, self.literal(0, 64));
            self.copy(policy, zero, 2);
        }
        for operand in operands {
            if let Operand::Address(..) = operand {
                self.access(None, operand, 1)?;
            }
        }
        Ok(())
    }

    fn exit(&mut self, mnemonic: &mut Mnemonic<'_>, operands: &[Operand<'_>]) -> Decoded {
        let [] = exactly(operands)?;
        mnemonic.take("uni");
        if mnemonic.opcode != "trap" && self.module.exit_lines.contains(&self.origin.ptx_line) {
            self.emit(Op::EarlyReturn { exits: true });
        }
        match mnemonic.opcode {
            "trap" => self.emit(Op::Trap),
            "ret" => self.emit_return(),
            _ => self.emit(Op::Exit),
        }
        Ok(())
    }
}

/// Refuses an instruction whose decoder has failed, or has left part of its mnemonic unread.
pub(super) fn check_consumed<T>(decoded: Decoded<T>, mnemonic: &Mnemonic<'_>) -> Decoded<T> {
    if let Some(later) = mnemonic.remaining().iter().find(|left| LATER_MODIFIERS.contains(left)) {
        return Err(Rejection::unsupported(format!("the `.{later}` form is not simulated")));
    }
    let decoded = decoded?;
    match mnemonic.remaining() {
        [] if mnemonic.selectors.is_empty() => Ok(decoded),
        [] => Err(Rejection::invalid("its operands take no sign or selector")),
        [left, ..] => Err(Rejection::invalid(format!("unexpected modifier `.{left:.60}`"))),
    }
}

/// Why `opcode`, which no family claims, is refused.
pub(super) fn unknown(opcode: &str) -> Rejection {
    match NOT_SIMULATED.iter().find(|(_, opcodes)| opcodes.contains(&opcode)) {
        Some((subject, _)) => Rejection::unsupported(format!("{subject} not simulated")),
        None => Rejection::invalid("unknown instruction"),
    }
}

pub(super) fn exactly<'o, 'a, const N: usize>(
    operands: &'o [Operand<'a>],
) -> Decoded<&'o [Operand<'a>; N]> {
    operands.try_into().map_err(|_| miscounted(N, operands.len()))
}

pub(super) fn miscounted(expected: usize, found: usize) -> Rejection {
    Rejection::invalid(format!("it takes {expected} operands, not {found}"))
}
