//! Loads and stores, and the modifiers and addresses that all memory instructions share.

use super::Decoded;
use super::class::Class;
use super::function::Decoder;
use super::instruction::{exactly, miscounted};
use super::operand::{Fit, Register, Value, immediate, words_for};
use super::symbols::{Extent, Symbol};
use crate::ir::{
    Access, BitOp, ConstantValue, Conversion, FRAME, IntegerOp, MAX_ACCESS_WORDS, Op, Opcode,
    Ordering, STACK, Scope, Strength,
};
use crate::isa::{Mnemonic, Rejection, Space, Type};
use crate::lanes::{Slot, ValueType};
use crate::syntax::Operand;

pub(super) fn take_space(mnemonic: &mut Mnemonic<'_>) -> Option<Space> {
    mnemonic.take_with(|modifier| match modifier {
        "global" => Some(Space::Global),
        "shared" | "shared::cta" | "shared::cluster" => Some(Space::Shared),
        "local" => Some(Space::Local),
        "const" => Some(Space::Constant),
        "param" | "param::entry" | "param::func" => Some(Space::Parameter),
        _ => None,
    })
}

pub(super) fn take_vector(mnemonic: &mut Mnemonic<'_>) -> u32 {
    mnemonic.pick(&[("v2", 2), ("v4", 4), ("v8", 8)]).unwrap_or(1)
}

pub(super) fn take_scope(mnemonic: &mut Mnemonic<'_>) -> Option<Scope> {
    use Scope::{Cluster, Cta, Gpu, System};
    mnemonic.pick(&[("cta", Cta), ("cluster", Cluster), ("gpu", Gpu), ("sys", System)])
}

/// Takes the memory semantics, as whether they acquire and whether they release.
pub(super) fn take_semantics(mnemonic: &mut Mnemonic<'_>) -> Option<(bool, bool)> {
    mnemonic.pick(&[
        ("relaxed", (false, false)),
        ("acquire", (true, false)),
        ("release", (false, true)),
        ("acq_rel", (true, true)),
    ])
}

/// Takes the hints to caches, and gives the operands without the policy that one of them adds.
pub(super) fn take_cache_hints<'o, 'a>(
    mnemonic: &mut Mnemonic<'_>,
    operands: &'o [Operand<'a>],
) -> &'o [Operand<'a>] {
    let has_policy = mnemonic.take("L2::cache_hint");
    let is_hint = |modifier: &str| {
        let hint = modifier.strip_prefix("L1::").or_else(|| modifier.strip_prefix("L2::"))?;
        let priority = ["evict_normal", "evict_unchanged", "evict_first", "evict_last"];
        (priority.contains(&hint) || ["no_allocate", "64B", "128B", "256B"].contains(&hint))
            .then_some(())
    };
    while mnemonic.take_with(is_hint).is_some() {}
    &operands[..operands.len().saturating_sub(has_policy.into())]
}

/// The words of an access, as an instruction keeps them.
pub(super) fn word_array(words: &[Slot]) -> [Slot; MAX_ACCESS_WORDS] {
    std::array::from_fn(|index| words.get(index).copied().unwrap_or_default())
}

/// The size of `count` values of type `element`, if one thread can access that many at once.
pub(super) fn access_bytes(element: Type, count: u32) -> Decoded<u32> {
    match element.bytes() * count {
        _ if element.bits() < 8 => Err(Rejection::invalid("this type cannot be in memory")),
        bytes @ ..=16 => Ok(bytes),
        _ => Err(Rejection::unsupported("accesses wider than 16 bytes are not simulated")),
    }
}

/// What the mnemonic of a load or a store says.
struct Form {
    space: Option<Space>,
    ordering: Ordering,
    element: Type,
    count: u32,
}

impl Form {
    fn take(mnemonic: &mut Mnemonic<'_>) -> Decoded<Self> {
        let cached = [("ca", true), ("cs", true), ("lu", true), ("wb", true), ("wt", true)];
        let cached = mnemonic.pick(&cached).or(mnemonic.pick(&[("cg", false), ("cv", false)]));
        let is_read_only = mnemonic.take("nc") | mnemonic.take("proxy::readonly");
        for plain in ["weak", "mmio"] {
            mnemonic.take(plain);
        }
        let mut ordering = Ordering::default();
        if let Some((acquires, releases)) = take_semantics(mnemonic) {
            let scope =
                take_scope(mnemonic).ok_or_else(|| Rejection::invalid("it needs a scope"))?;
            if if mnemonic.opcode == "st" { acquires } else { releases } {
                return Err(Rejection::invalid("loads cannot release, nor stores acquire"));
            }
            ordering = Ordering { strength: Strength::Atomic(scope), acquires, releases };
        } else if mnemonic.take("volatile") {
            ordering.strength = Strength::Volatile;
        } else if is_read_only {
            ordering.strength = Strength::ReadOnly;
        } else if cached == Some(false) {
            ordering.strength = Strength::Uncached;
        }
        let (space, count) = (take_space(mnemonic), take_vector(mnemonic));
        Ok(Self { space, ordering, element: mnemonic.take_type()?, count })
    }
}

impl Decoder<'_, '_> {
    pub(super) fn load(
        &mut self,
        mnemonic: &mut Mnemonic<'_>,
        operands: &[Operand<'_>],
    ) -> Decoded {
        let [to, address] = exactly(take_cache_hints(mnemonic, operands))?;
        let Form { space, ordering, element, count } = Form::take(mnemonic)?;
        let (bits, signed) = (element.bits(), element.is_signed());
        let bytes = access_bytes(element, count)?;
        let parts = self.counted_values(to, count)?;
        let parts = self.all_written(&parts, bits, Fit::Loose)?;
        if let Some(offset) = self.argument_offset(space, address, bytes).filter(|_| bits <= 64) {
            return self.load_arguments(&parts, offset, element);
        }
        if let Some(parameter) = self.parameter_at(address, element)? {
            self.copy(parts[0].slot, parameter.slot, words_for(bits));
            self.extend(parts[0], bits, signed);
            return Ok(());
        }
        let access = Access { ordering, ..self.access(space, address, bytes)? };
        let words = self.load_targets(&parts, bits);
        self.emit(Op::Load { access, words: word_array(&words) });
        self.unpack(&parts, &words, bits, signed);
        Ok(())
    }

    pub(super) fn store(
        &mut self,
        mnemonic: &mut Mnemonic<'_>,
        operands: &[Operand<'_>],
    ) -> Decoded {
        let operands = take_cache_hints(mnemonic, operands);
        let Form { space, ordering, element, count } = Form::take(mnemonic)?;
        let [address, from] = exactly(operands)?;
        if let Some(parameter) = self.parameter_at(address, element)? {
            let value = self.counted_values(from, 1)?[0];
            let from = self.read(value, element.bits(), Fit::Loose)?;
            self.copy(parameter.slot, from, words_for(element.bits()));
            return Ok(());
        }
        let access =
            Access { ordering, ..self.access(space, address, access_bytes(element, count)?)? };
        if matches!(access.space, Some(Space::Constant | Space::Parameter)) {
            return Err(Rejection::invalid("this state space cannot be written"));
        }
        let parts = self.counted_values(from, count)?;
        let words = self.pack(&parts, element.bits(), Fit::Loose)?;
        self.emit(Op::Store { access, words: word_array(&words) });
        Ok(())
    }

    /// Where among the kernel's parameters `address` is, if it is at a fixed place inside one.
    fn argument_offset(
        &self,
        space: Option<Space>,
        address: &Operand<'_>,
        bytes: u32,
    ) -> Option<u32> {
        let (Some(Space::Parameter), &Operand::Address(name, offset)) = (space, address) else {
            return None;
        };
        let Symbol::Argument(extent) = self.module.symbols.get(name)? else { return None };
        is_inside(extent, offset, bytes).then(|| extent.offset + offset as u32)
    }

    /// Arguments are the same for every thread, so they are constants and need no access.
    fn load_arguments(&mut self, parts: &[Register], offset: u32, element: Type) -> Decoded {
        let shape = if element.is_signed() { ValueType::Signed } else { ValueType::Bits };
        for (index, part) in parts.iter().enumerate() {
            let offset = offset + index as u32 * element.bytes();
            let argument = ConstantValue::Argument(offset, shape(element.bits() as u8));
            let value = self.constant(argument, words_for(part.bits));
            self.copy(part.slot, value, words_for(part.bits));
        }
        Ok(())
    }

    /// A weak access of `bytes` bytes at `address`, in `space` or else generic.
    pub(super) fn access(
        &mut self,
        space: Option<Space>,
        address: &Operand<'_>,
        bytes: u32,
    ) -> Decoded<Access> {
        let (name, offset) = match *address {
            Operand::Address(name, offset) => (name, offset),
            Operand::Element(name, index) => {
                (name, index.wrapping_mul(self.module.symbols.element_bytes(name).into()))
            }
            _ => return Err(Rejection::invalid("expected an address in brackets")),
        };
        let declared = self.space_of(name);
        // A function's parameters are in its frame.
        let in_frame = declared == Some(Space::Local) || declared.is_none() && !self.is_kernel;
        let stated =
            space.map(|s| if s == Space::Parameter && in_frame { Space::Local } else { s });
        if stated.is_some() && declared.is_some() && stated != declared {
            return Err(Rejection::invalid(format!("`{name:.200}` is in another state space")));
        }
        let space = stated.or(declared);
        let short = matches!(space, Some(Space::Shared | Space::Local | Space::Parameter));
        // An address is an integer, whatever it points to.
        let class = self.class.replace(Class::Integer);
        let value = if name.is_empty() {
            Value::Constant(ConstantValue::Literal(0))
        } else {
            self.named(name, 0)?
        };
        self.class = class;
        let (base, wide, offset) = match value {
            Value::Register(Register { bits: 32, .. })
                if self.module.wide_addresses && matches!(space, None | Some(Space::Global)) =>
            {
                return Err(Rejection::invalid("a global or generic address needs 64 bits"));
            }
            Value::InFrame(start) => (FRAME, false, start.wrapping_add(offset)),
            Value::Register(Register { slot, bits: bits @ (32 | 64) }) => {
                (slot, bits == 64 && !short, offset)
            }
            Value::Register(Register { slot, bits: 16 }) if short => {
                let widened = self.temporary(1);
                self.step(
                    Opcode::Convert(Type::U16, Conversion::Integer { saturate: false }),
                    Type::U32,
                    widened,
                    &[slot],
                );
                (widened, false, offset)
            }
            Value::Constant(uniform) => (self.constant(uniform, 2), !short, offset),
            _ => return Err(Rejection::invalid(format!("`{name:.200}` cannot hold an address"))),
        };
        let in_bounds = matches!((self.module.symbols.get(name), address),
            (Some(Symbol::Frame(extent)), &Operand::Address(_, at)) if is_inside(extent, at, bytes));
        let ordering = Ordering::default();
        let (bytes, may_be_remote) = (bytes as u8, space.is_none() || self.names_cluster);
        Ok(Access { space, base, wide, offset, bytes, ordering, in_bounds, may_be_remote, site: 0 })
    }

    /// `alloca`, `stacksave` and `stackrestore` are arithmetic on the stack pointer.
    pub(super) fn stack(
        &mut self,
        mnemonic: &mut Mnemonic<'_>,
        operands: &[Operand<'_>],
    ) -> Decoded {
        mnemonic.take("local");
        let bits = mnemonic.require(&[("u32", 32), ("u64", 64)])?;
        let (pointer, size, alignment) = match (mnemonic.opcode, operands) {
            ("stackrestore", [saved]) => {
                let saved = self.source(saved, bits)?;
                self.copy(STACK, saved, 1);
                return Ok(());
            }
            ("stacksave", [pointer]) => (pointer, self.word(0), 1),
            ("alloca", [pointer, size]) => (pointer, self.source(size, bits)?, 16),
            ("alloca", [pointer, size, alignment]) => {
                (pointer, self.source(size, bits)?, immediate(alignment)?.max(16))
            }
            (opcode, _) => {
                return Err(miscounted(1 + usize::from(opcode == "alloca"), operands.len()));
            }
        };
        if !alignment.is_power_of_two() {
            return Err(Rejection::invalid("the alignment is not a power of two"));
        }
        let (start, pointer) = (self.temporary(1), self.destination(pointer, bits)?);
        let (slack, mask) = (self.word(alignment - 1), self.word(!(alignment - 1)));
        self.step(IntegerOp::Add, Type::U32, start, &[STACK, slack]);
        self.step(BitOp::And, Type::B32, start, &[start, mask]);
        self.step(IntegerOp::Add, Type::U32, STACK, &[start, size]);
        self.copy(pointer, start, 1);
        self.extend(Register { slot: pointer, bits }, 32, false);
        Ok(())
    }
}

fn is_inside(extent: Extent, offset: i64, bytes: u32) -> bool {
    (0..=i64::from(extent.bytes) - i64::from(bytes)).contains(&offset)
}
