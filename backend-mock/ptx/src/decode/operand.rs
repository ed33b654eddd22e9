//! Turns operands into slots, checking that they have the width that the instruction needs.

use super::Decoded;
use super::class::{Class, mismatch};
use super::function::Decoder;
use super::special::{self, SpecialRegister};
use super::symbols::Symbol;
use crate::ir::{BitOp, ConstantValue, FRAME, IntegerOp, Item, Op, Special, window};
use crate::isa::{Rejection, Space, Type};
use crate::lanes::Slot;
use crate::syntax::{Literal, Operand};

/// A register, or one element of a vector register.
#[derive(Clone, Copy, Debug)]
pub(super) struct Register {
    pub slot: Slot,
    pub bits: u32,
}

/// A scalar operand whose name has been looked up.
#[derive(Clone, Copy, Debug)]
pub(super) enum Value {
    Register(Register),
    Literal(Literal),
    Constant(ConstantValue),
    /// A special register, and which of its words the name starts at.
    Special(Special, usize),
    /// A local address, as an offset from the frame.
    InFrame(i64),
    Sink,
}

/// Whether a register may be wider than the value, as in `ld`, `st` and `cvt`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fit {
    Exact,
    Loose,
}

impl Decoder<'_, '_> {
    pub(super) fn symbol(&self, name: &str) -> Decoded<Symbol> {
        match self.module.symbols.get(name) {
            Some(Symbol::Opaque) => Err(Rejection::unsupported("textures are not simulated")),
            Some(symbol) => Ok(symbol),
            None => Err(undeclared(name)),
        }
    }

    /// The state space of the variable `name`, if it is one.
    pub(super) fn space_of(&self, name: &str) -> Option<Space> {
        match self.module.symbols.get(name)? {
            Symbol::Frame(_) => Some(Space::Local),
            Symbol::Argument(_) => Some(Space::Parameter),
            Symbol::Item(Item::Variable(index)) => Some(self.module.program.variables[index].space),
            _ => None,
        }
    }

    pub(super) fn value(&mut self, operand: &Operand<'_>) -> Decoded<Value> {
        match *operand {
            Operand::Name(name) => self.named(name, 0),
            Operand::Offset(name, offset) => self.named(name, offset),
            Operand::Element(name, index) => {
                self.named(name, index.wrapping_mul(self.module.symbols.element_bytes(name).into()))
            }
            Operand::Literal(literal) => Ok(Value::Literal(literal)),
            Operand::Sink => Ok(Value::Sink),
            Operand::Not(name) => {
                let (predicate, slot) = (self.predicate(&Operand::Name(name))?, self.temporary(1));
                self.step(BitOp::Not, Type::Pred, slot, &[predicate]);
                Ok(Value::Register(Register { slot, bits: 1 }))
            }
            _ => Err(Rejection::invalid("expected a register or a constant")),
        }
    }

    /// The register `name`, or the address of the variable `name`, plus `offset`.
    pub(super) fn named(&mut self, name: &str, offset: i64) -> Decoded<Value> {
        let value = match self.symbol(name) {
            Ok(Symbol::Item(item)) => {
                return Ok(Value::Constant(ConstantValue::Address(item, offset)));
            }
            Ok(Symbol::Frame(at)) => {
                return Ok(Value::InFrame(offset.wrapping_add(at.offset.into())));
            }
            Ok(Symbol::Argument(at)) => {
                let address = u64::from(window::PARAMETER) << 32 | u64::from(at.offset);
                return Ok(Value::Constant(ConstantValue::Literal(
                    address.wrapping_add_signed(offset),
                )));
            }
            Ok(Symbol::Register(register)) if register.vector == 1 => {
                if let Some(found) =
                    register.class.filter(|&found| self.class.is_some_and(|class| class != found))
                {
                    return Err(mismatch(found));
                }
                Value::Register(Register { slot: self.slot_of(register), bits: register.bits })
            }
            Ok(_) => return Err(Rejection::invalid(format!("`{name:.200}` is not a scalar"))),
            Err(Rejection::Invalid(_)) => self.component(name)?,
            Err(unsupported) => return Err(unsupported),
        };
        match value {
            _ if offset == 0 => Ok(value),
            Value::Register(Register { slot, bits: bits @ (32 | 64) }) => {
                let (sum, offset) =
                    (self.temporary(words_for(bits)), self.literal(offset as u64, bits));
                self.step(
                    IntegerOp::Add,
                    if bits == 32 { Type::U32 } else { Type::U64 },
                    sum,
                    &[slot, offset],
                );
                Ok(Value::Register(Register { slot: sum, bits }))
            }
            _ => Err(Rejection::invalid(format!("`{name:.200}` takes no offset"))),
        }
    }

    /// A special register, or an element such as `%v.x` of a vector register.
    fn component(&mut self, name: &str) -> Decoded<Value> {
        let (stem, suffix) = name.split_once('.').unwrap_or((name, ""));
        let axis = ["x", "y", "z", "w", "r", "g", "b", "a"].iter().position(|axis| *axis == suffix);
        if let Some(axis) = axis
            && let Some(element) = self.element(stem, axis % 4)
        {
            return Ok(element);
        }
        Ok(self.special(special::scalar(name).ok_or_else(|| undeclared(name))??))
    }

    fn special(&mut self, register: SpecialRegister) -> Value {
        self.names_special_register = true;
        match register {
            SpecialRegister::Constant(value) => Value::Constant(value),
            SpecialRegister::Varying(register, half) => Value::Special(register, half),
        }
    }

    fn element(&mut self, name: &str, index: usize) -> Option<Value> {
        match self.module.symbols.get(name) {
            Some(Symbol::Register(vector)) if vector.vector > 1.max(index as u32) => {
                let slot = self.slot_of(vector).plus(index * words_for(vector.bits));
                Some(Value::Register(Register { slot, bits: vector.bits }))
            }
            _ => Some(self.special(special::vector(name, index)?)),
        }
    }

    /// The members of `{a, b}` or of a vector register, or else the one scalar.
    pub(super) fn values(&mut self, operand: &Operand<'_>) -> Decoded<Vec<Value>> {
        match operand {
            Operand::Vector(members) => members.iter().map(|member| self.value(member)).collect(),
            Operand::Name(name) if self.element(name, 0).is_some() => {
                Ok((0..8).map_while(|index| self.element(name, index)).collect())
            }
            _ => Ok(vec![self.value(operand)?]),
        }
    }

    /// Like [`values`](Self::values), where the instruction says how many there are.
    pub(super) fn counted_values(
        &mut self,
        operand: &Operand<'_>,
        count: u32,
    ) -> Decoded<Vec<Value>> {
        let values = self.values(operand)?;
        if values.len() == count as usize {
            return Ok(values);
        }
        Err(Rejection::invalid(format!("expected {count} values but found {}", values.len())))
    }

    /// A slot from which `value` can be read as `bits` bits.
    pub(super) fn read(&mut self, value: Value, bits: u32, fit: Fit) -> Decoded<Slot> {
        match value {
            Value::Register(register) => fitted(register, bits, fit).map(|register| register.slot),
            Value::Literal(literal)
                if bits > 1
                    && self.class.is_some_and(|class| class != Class::of_literal(literal)) =>
            {
                Err(mismatch(Class::of_literal(literal)))
            }
            Value::Literal(literal) => match literal.encode(bits) {
                Some(encoded) => {
                    if literal.is_nan() {
                        self.module.program.nan_literals.insert(self.origin.ptx_line);
                    }
                    Ok(self.literal(encoded, bits))
                }
                None => Err(Rejection::invalid("a floating-point constant does not fit here")),
            },
            Value::Constant(uniform) => Ok(self.constant(uniform, words_for(bits))),
            Value::Special(register, half) => {
                let result = self.temporary(register.words());
                if bits > 32 && (register, half) != (Special::Clock, 0) || bits > 64 {
                    return Err(Rejection::invalid("the special register is narrower than that"));
                }
                self.emit(Op::Special { result, register });
                Ok(result.plus(half))
            }
            Value::InFrame(offset) => {
                let (address, offset) = (self.temporary(words_for(bits)), self.word(offset as u32));
                self.step(IntegerOp::Add, Type::U32, address, &[FRAME, offset]);
                self.extend(Register { slot: address, bits }, 32, false);
                Ok(address)
            }
            Value::Sink => Err(Rejection::invalid("`_` cannot be read")),
        }
    }

    /// The register to which `bits` bits are written for `value`.
    pub(super) fn written(&mut self, value: Value, bits: u32, fit: Fit) -> Decoded<Register> {
        match value {
            Value::Register(register) => fitted(register, bits, fit),
            Value::Sink => Ok(Register { slot: self.temporary(words_for(bits)), bits }),
            _ => Err(Rejection::invalid("the destination is not a register")),
        }
    }

    pub(super) fn source(&mut self, operand: &Operand<'_>, bits: u32) -> Decoded<Slot> {
        let value = self.value(operand)?;
        self.read(value, bits, Fit::Exact)
    }

    pub(super) fn predicate(&mut self, operand: &Operand<'_>) -> Decoded<Slot> {
        self.source(operand, 1)
    }

    pub(super) fn destination(&mut self, operand: &Operand<'_>, bits: u32) -> Decoded<Slot> {
        let value = self.value(operand)?;
        Ok(self.written(value, bits, Fit::Exact)?.slot)
    }

    pub(super) fn literal(&mut self, value: u64, bits: u32) -> Slot {
        let value = if bits > 32 { value } else { value & u64::from(u32::MAX) };
        self.constant(ConstantValue::Literal(value), words_for(bits))
    }

    /// Fills the rest of `register`, whose low `bits` bits hold a value.
    pub(super) fn extend(&mut self, register: Register, bits: u32, signed: bool) {
        let Register { slot, bits: width } = register;
        if bits < width.min(32) {
            let field = [slot, self.word(0), self.word(bits)];
            self.step(BitOp::Bfe, if signed { Type::S32 } else { Type::U32 }, slot, &field);
        }
        for half in words_for(bits)..words_for(width) {
            if signed {
                let sign = [slot.plus(half - 1), self.word(31)];
                self.step(BitOp::Shr, Type::S32, slot.plus(half), &sign);
            } else {
                let zero = self.word(0);
                self.copy(slot.plus(half), zero, 1);
            }
        }
    }
}

pub(super) fn words_for(bits: u32) -> usize {
    bits.div_ceil(32) as usize
}

/// The value of an operand that must be an integer constant.
pub(super) fn immediate(operand: &Operand<'_>) -> Decoded<u32> {
    let value = match operand {
        Operand::Literal(literal) => literal.integer().and_then(|value| value.try_into().ok()),
        _ => None,
    };
    value.ok_or_else(|| Rejection::invalid("expected a small integer constant"))
}

fn fitted(register: Register, bits: u32, fit: Fit) -> Decoded<Register> {
    if register.bits == bits || fit == Fit::Loose && register.bits > bits && bits > 1 {
        return Ok(register);
    }
    let describe = |bits| if bits == 1 { "a predicate".into() } else { format!("{bits} bits") };
    let (expected, found) = (describe(bits), describe(register.bits));
    Err(Rejection::invalid(format!("expected {expected}, but the register has {found}")))
}

fn undeclared(name: &str) -> Rejection {
    Rejection::invalid(format!("`{name:.200}` is not declared"))
}
