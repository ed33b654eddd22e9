//! The video instructions: saturating arithmetic on parts of words.

use super::Decoded;
use super::bits::{OVERFLOWS, limited};
use super::compare::{ORDERS, Relation};
use super::integer::{SIGNS, field};
use crate::isa::{Mnemonic, Operation, Rejection, Selector, Spread};
use crate::numeric::convert::Integer;

type Arithmetic = fn(i64, i64) -> i64;

/// The main operation.
#[derive(Clone, Copy)]
enum Function {
    Arithmetic(Arithmetic),
    Shift { left: bool, clamp: bool },
    Compare(Relation),
}

impl Function {
    fn apply(self, a: i64, b: i64) -> i64 {
        match self {
            Self::Arithmetic(function) => function(a, b),
            Self::Shift { left: true, clamp } => a << limited(b as u32, clamp),
            Self::Shift { left: false, clamp } => a >> limited(b as u32, clamp),
            Self::Compare(relation) => relation.holds(a, b).into(),
        }
    }
}

fn arithmetic(name: &str) -> Option<Arithmetic> {
    Some(match name {
        "vadd" => i64::wrapping_add,
        "vsub" => i64::wrapping_sub,
        "vabsdiff" => |a, b| (a - b).abs(),
        "vmin" => i64::min,
        "vmax" => i64::max,
        "vavrg" => |a, b| (a + b + i64::from(a + b >= 0)) >> 1,
        _ => return None,
    })
}

/// An opcode's name without its number of parts, and that number.
fn split(opcode: &str) -> (&str, u32) {
    [('2', 2), ('4', 4)]
        .into_iter()
        .find_map(|(digit, parts)| Some((opcode.strip_suffix(digit)?, parts)))
        .unwrap_or((opcode, 1))
}

pub(super) fn is_video(opcode: &str) -> bool {
    match split(opcode) {
        ("vavrg", parts) => parts > 1,
        ("vshl" | "vshr" | "vmad", parts) => parts == 1,
        (name, _) => name == "vset" || arithmetic(name).is_some(),
    }
}

/// What all forms share: which operands are signed, and their selectors.
struct Operands<'a> {
    signed: [bool; 3],
    saturate: bool,
    selectors: [Selector<'a>; 4],
}

pub(super) fn decode(mnemonic: &mut Mnemonic<'_>) -> Decoded {
    let (name, parts) = split(mnemonic.opcode);
    let result_signed = name != "vset" && mnemonic.require(SIGNS)?;
    let a_signed = mnemonic.require(SIGNS)?;
    let b_signed = mnemonic.require(if name.starts_with("vsh") { &SIGNS[..1] } else { SIGNS })?;
    let given = std::mem::take(&mut mnemonic.selectors);
    let operands = Operands {
        signed: [result_signed, a_signed, b_signed],
        saturate: name != "vset" && mnemonic.take("sat"),
        selectors: std::array::from_fn(|index| given.get(index).copied().unwrap_or_default()),
    };
    let [d, .., c] = operands.selectors;
    if !c.suffix.is_empty()
        || d.negated
        || name != "vmad" && given.iter().any(|selector| selector.negated)
    {
        return Err(Rejection::invalid("an operand has a sign or a selector that it cannot have"));
    }
    let function = match (name, arithmetic(name)) {
        (_, Some(function)) => Function::Arithmetic(function),
        ("vmad", _) => return multiply_add(mnemonic, &operands),
        ("vset", _) => Function::Compare(mnemonic.require(ORDERS)?),
        _ => Function::Shift { left: name == "vshl", clamp: mnemonic.require(OVERFLOWS)? },
    };
    if parts == 1 {
        on_one_part(mnemonic, &operands, function)
    } else {
        on_all_parts(mnemonic, &operands, function, parts)
    }
}

fn wrong_selector(suffix: &str) -> Rejection {
    Rejection::invalid(format!("`.{suffix}` is not a selector for this operand"))
}

/// A byte or a half of a word, or all of it.
#[derive(Clone, Copy)]
struct Part {
    start: u32,
    integer: Integer,
}

impl Part {
    fn of(operands: &Operands<'_>, index: usize) -> Result<Self, Rejection> {
        let suffix = operands.selectors[index].suffix;
        let (bits, place) = match *suffix.as_bytes() {
            [] => (32, 0),
            [b'h', digit @ b'0'..=b'1'] => (16, digit - b'0'),
            [b'b', digit @ b'0'..=b'3'] => (8, digit - b'0'),
            _ => return Err(wrong_selector(suffix)),
        };
        Ok(Self {
            start: bits * u32::from(place),
            integer: Integer { bits, signed: operands.signed[index] },
        })
    }

    fn read(self, word: u32) -> i64 {
        field(word, self.start, self.integer.bits, self.integer.signed)
    }

    /// `word` with `value` in this part.
    fn merge(self, value: i64, word: u32) -> u32 {
        let mask = u32::MAX >> (32 - self.integer.bits) << self.start;
        (value as u32) << self.start & mask | word & !mask
    }

    fn limit(self, value: i64, saturate: bool) -> i64 {
        if saturate { self.integer.saturate(value.into()) as i64 } else { value }
    }
}

/// Since Volta the assembler emulates the one-part forms, and many of them, none of which compilers
/// emit, no longer compute what the ISA says. Neither answer would be safe to give.
fn departs_from_isa() -> Rejection {
    Rejection::unsupported("on the GPU this form does not compute what the ISA says")
}

fn on_one_part(
    mnemonic: &mut Mnemonic<'_>,
    operands: &Operands<'_>,
    function: Function,
) -> Decoded {
    const EXTREMES: &[(&str, Arithmetic)] = &[("min", i64::min), ("max", i64::max)];
    let (d, a, b) = (Part::of(operands, 0)?, Part::of(operands, 1)?, Part::of(operands, 2)?);
    let Operands { signed, saturate, .. } = *operands;
    let merges = d.integer.bits < 32;
    let extreme = if merges { None } else { mnemonic.pick(EXTREMES) };
    let stays_in_range = matches!(mnemonic.opcode, "vmin" | "vmax") && signed == [signed[0]; 3];
    if saturate && (merges || !d.integer.signed || matches!(function, Function::Shift { .. }))
        || extreme.is_some() && !stays_in_range
        || operands.selectors[0].suffix == "h1"
    {
        return Err(departs_from_isa());
    }
    let first = move |x: u32, y: u32| d.limit(function.apply(a.read(x), b.read(y)), saturate);
    if merges {
        return Ok(Operation::scalar(move |x: u32, y: u32, c: u32| d.merge(first(x, y), c)));
    }
    let second: Arithmetic = match extreme {
        Some(extreme) => extreme,
        None if mnemonic.take("add") => i64::wrapping_add,
        None if mnemonic.operands == 4 => |first, _| first,
        None => return Ok(Operation::scalar(move |x: u32, y: u32| first(x, y) as u32)),
    };
    Ok(Operation::scalar(move |x: u32, y: u32, c: u32| second(first(x, y), d.read(c)) as u32))
}

fn multiply_add(mnemonic: &mut Mnemonic<'_>, operands: &Operands<'_>) -> Decoded {
    let (a, b, saturate) = (Part::of(operands, 1)?, Part::of(operands, 2)?, operands.saturate);
    let [_, minus_a, minus_b, minus_c] = operands.selectors.map(|selector| selector.negated);
    let minus_product = minus_a != minus_b;
    if minus_product && minus_c || !operands.selectors[0].suffix.is_empty() {
        return Err(Rejection::invalid(
            "it writes a whole word, and negates the product or the addend but not both",
        ));
    }
    let plus_one = !(minus_a || minus_b || minus_c) && mnemonic.take("po");
    let scale = mnemonic.pick(&[("shr7", 7), ("shr15", 15)]).unwrap_or(0);
    // Only a scaled or saturated result depends on the signs that the operands have.
    if (saturate || scale > 0) && !(a.integer.signed && b.integer.signed) {
        return Err(departs_from_isa());
    }
    Ok(Operation::scalar(move |x: u32, y: u32, c: i32| {
        let signed = |value: i64, minus: bool| if minus { value.wrapping_neg() } else { value };
        let product = signed(a.read(x).wrapping_mul(b.read(y)), minus_product);
        let sum = product.wrapping_add(signed(c.into(), minus_c) + i64::from(plus_one)) >> scale;
        (if saturate { sum.clamp(i32::MIN.into(), i32::MAX.into()) } else { sum }) as u32
    }))
}

fn on_all_parts(
    mnemonic: &mut Mnemonic<'_>,
    operands: &Operands<'_>,
    function: Function,
    count: u32,
) -> Decoded {
    let bits = 32 / count;
    // The parts that a selector lists, lowest first. Numbers from `count` on are parts of the
    // second operand.
    let listed = |index: usize, first: u32, limit: u32| {
        let suffix = operands.selectors[index].suffix;
        let digits = match suffix.strip_prefix(if count == 2 { 'h' } else { 'b' }) {
            _ if suffix.is_empty() => Some((first..first + count).collect()),
            Some(digits) => {
                digits.chars().rev().map(|digit| digit.to_digit(limit)).collect::<Option<Vec<_>>>()
            }
            None => None,
        };
        let fits = |parts: &Vec<u32>| match index {
            0 => !parts.is_empty() && parts.is_sorted_by(|a, b| a < b),
            _ => parts.len() == count as usize,
        };
        digits.filter(fits).ok_or_else(|| wrong_selector(suffix))
    };
    let (written, from_a, from_b) =
        (listed(0, 0, count)?, listed(1, 0, 2 * count)?, listed(2, count, 2 * count)?);
    let (signed, saturate) = (operands.signed, operands.saturate);
    let accumulate = !saturate && mnemonic.take("add");
    let part = move |operand: usize, place: u32| Part {
        start: place % count * bits,
        integer: Integer { bits, signed: signed[operand] },
    };
    let plain = !accumulate && operands.selectors.iter().all(|selector| selector.suffix.is_empty());
    let operation = Operation::scalar(move |a: u32, b: u32, c: u32| {
        written.iter().fold(c, |word, &place| {
            let read = |operand, source: u32| {
                part(operand, source).read(if source < count { a } else { b })
            };
            let value =
                function.apply(read(1, from_a[place as usize]), read(2, from_b[place as usize]));
            let d = part(0, place);
            if accumulate {
                word.wrapping_add(value as u32)
            } else {
                d.merge(d.limit(value, saturate), word)
            }
        })
    });
    Ok(operation.spreading(if plain { Spread::ByHalves } else { Spread::Everywhere }))
}
