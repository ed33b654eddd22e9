//! The syntax of `--arg`, `--set`, `--grid` and `--block`.

use std::num::ParseIntError;

use twinhal::{Argument, Dim3, Pod, Swizzle, bf16, bytemuck, f16};

use super::array::{Element, Fill, Layout, Place};
use super::rounding::round_to_odd;

const FORMS: &str = "the forms are in:PATH, inout:PATH, out:PATH:TYPE[SHAPE], out:PATH:BYTES, \
    TYPE[SHAPE]=FILL, {FIELD;FIELD}, map[BOX]:ARRAY, null, bytes:HEX and TYPE:VALUE, where TYPE is one of \
    u8 u16 u32 u64 i8 i16 i32 i64 f16 bf16 f32 f64 bool";

/// The most structs that may be inside one another.
const MAX_DEPTH: usize = 32;

/// An argument of the kernel, a field of one, or the value of a variable.
#[derive(Clone, Debug)]
pub(super) enum Spec {
    Value(Value),
    Pointer(Pointer),
    Struct(Vec<Spec>),
    /// A tensor map for a whole array, with its box in the order of the array's axes.
    Map(Pointer, Vec<u32>, Swizzle),
}

#[derive(Clone, Debug)]
pub(super) struct Value {
    pub argument: Argument<'static>,
    pub bytes: Vec<u8>,
    alignment: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Pointer {
    pub mode: Mode,
    pub place: Option<Place>,
    pub layout: Option<Layout>,
    pub fill: Option<Fill>,
    /// The first element that it may reach, and the end of those unless that is the buffer's.
    pub part: (usize, Option<usize>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mode {
    In,
    InOut,
    /// With its bytes, if it has no layout.
    Out(Option<usize>),
}

impl Mode {
    pub(super) fn bytes(self) -> Option<usize> {
        if let Self::Out(bytes) = self { bytes } else { None }
    }
}

impl Spec {
    pub(super) fn pointers(&self) -> Vec<&Pointer> {
        match self {
            Self::Value(_) => Vec::new(),
            Self::Pointer(pointer) | Self::Map(pointer, ..) => vec![pointer],
            Self::Struct(fields) => fields.iter().flat_map(Self::pointers).collect(),
        }
    }

    pub(super) fn alignment(&self) -> usize {
        match self {
            Self::Value(value) => value.alignment,
            Self::Pointer(_) => size_of::<u64>(),
            Self::Map(..) => 64,
            Self::Struct(fields) => fields.iter().map(Self::alignment).max().unwrap_or(1),
        }
    }
}

/// `NAME=SPEC`.
pub(super) fn variable(text: &str) -> Result<(String, Spec), String> {
    let (name, spec) = text.split_once('=').ok_or("the form is NAME=SPEC")?;
    Ok((name.into(), argument(spec)?))
}

pub(super) fn argument(text: &str) -> Result<Spec, String> {
    if let Some(inside) = text.strip_prefix('{') {
        let fields = fields(inside.strip_suffix('}').ok_or("a struct ends with `}`")?)?;
        return fields.into_iter().map(argument).collect::<Result<_, _>>().map(Spec::Struct);
    } else if text == "null" {
        return Ok(value(0u64));
    } else if let Some(rest) = text.strip_prefix("map[") {
        return map(rest);
    }
    let (whole, part) = part(text)?;
    if let Some((layout, fill)) = typed(whole)? {
        let fill = Some(fill.ok_or("an array with no file needs =zeros, =range or =noise")?);
        return Ok(Spec::Pointer(Pointer {
            mode: Mode::In,
            place: None,
            layout: Some(layout),
            fill,
            part,
        }));
    }
    let (form, rest) = text.split_once(':').filter(|(_, rest)| !rest.is_empty()).ok_or(FORMS)?;
    match form {
        "in" => pointer(Mode::In, rest),
        "inout" => pointer(Mode::InOut, rest),
        "out" => pointer(Mode::Out(None), rest),
        "u8" => integer::<u8>(rest),
        "u16" => integer::<u16>(rest),
        "u32" => integer::<u32>(rest),
        "u64" => integer::<u64>(rest),
        "i8" => integer::<i8>(rest),
        "i16" => integer::<i16>(rest),
        "i32" => integer::<i32>(rest),
        "i64" => integer::<i64>(rest),
        "f16" => float(rest, |text| round_to_odd(text).map(f16::from_f32), f16::is_infinite),
        "bf16" => float(rest, |text| round_to_odd(text).map(bf16::from_f32), bf16::is_infinite),
        "f32" => float(rest, |text| text.parse().ok(), f32::is_infinite),
        "f64" => float(rest, |text| text.parse().ok(), f64::is_infinite),
        "bool" => match rest {
            "true" | "1" => Ok(value(1u8)),
            "false" | "0" => Ok(value(0u8)),
            _ => Err(format!("{rest:?} is neither true nor false")),
        },
        "bytes" => hexadecimal(rest)
            .map(|bytes| {
                Spec::Value(Value { argument: Argument::bytes(&bytes), bytes, alignment: 1 })
            })
            .ok_or("each byte is two hex digits".into()),
        _ => Err(FORMS.into()),
    }
}

/// What follows `map[`.
fn map(text: &str) -> Result<Spec, String> {
    let form = "the form is map[BOX]:ARRAY or map[BOX]/SWIZZLE:ARRAY";
    let (head, array) = text.split_once(':').filter(|it| !it.1.starts_with("map[")).ok_or(form)?;
    let (tile, swizzle) = head.split_once(']').ok_or(form)?;
    let swizzle = match swizzle {
        "" => Swizzle::None,
        "/32" => Swizzle::Bytes32,
        "/64" => Swizzle::Bytes64,
        "/128" => Swizzle::Bytes128,
        _ => return Err("a swizzle is /32, /64 or /128".into()),
    };
    let size = |text| u32::try_from(count(text)?).map_err(|_| out_of_range(text));
    let tile = tile.split(',').map(size).collect::<Result<_, _>>()?;
    match argument(array)? {
        Spec::Pointer(pointer) if pointer.part == (0, None) => {
            Ok(Spec::Map(pointer, tile, swizzle))
        }
        _ => Err("a tensor map describes a whole array".into()),
    }
}

/// Splits at each `;` that is not in an inner struct.
fn fields(text: &str) -> Result<Vec<&str>, String> {
    let (mut depth, mut deepest) = (0_usize, 0);
    let ends_field = |character| {
        depth = match character {
            '{' => depth + 1,
            '}' => depth.saturating_sub(1),
            _ => depth,
        };
        deepest = deepest.max(depth);
        character == ';' && depth == 0
    };
    let fields = text.split(ends_field).map(str::trim).filter(|field| !field.is_empty()).collect();
    if deepest < MAX_DEPTH {
        Ok(fields)
    } else {
        Err(format!("structs nest up to {MAX_DEPTH} deep"))
    }
}

fn pointer(mut mode: Mode, text: &str) -> Result<Spec, String> {
    let (mut place, part) = part(text)?;
    let (mut layout, mut fill) = (None, None);
    let (path, last) = place.rsplit_once(':').unwrap_or((place, ""));
    if let Some(found) = typed(last)? {
        (place, layout, fill) = (path, Some(found.0), found.1);
    } else if let Mode::Out(bytes) = &mut mode {
        let refusal = |_| match last {
            "" => "it needs a size: out:PATH:TYPE[SHAPE] or out:PATH:BYTES".into(),
            _ => format!("{last:?} is neither a number of bytes nor TYPE[SHAPE]"),
        };
        (place, *bytes) = (path, Some(last.parse().map_err(refusal)?));
    }
    Ok(Spec::Pointer(Pointer { mode, place: Some(Place::new(place)), layout, fill, part }))
}

/// Takes any `[START..END]` off the end of `text`.
fn part(text: &str) -> Result<(&str, (usize, Option<usize>)), String> {
    let brackets = text.strip_suffix(']').and_then(|text| text.rsplit_once('['));
    match brackets.and_then(|(whole, range)| Some((whole, range.split_once("..")?))) {
        Some((whole, (start, end))) => {
            let [start, end] =
                [start, end].map(|it| (!it.is_empty()).then(|| count(it)).transpose());
            Ok((whole, (start?.unwrap_or(0), end?)))
        }
        None => Ok((text, (0, None))),
    }
}

/// `TYPE[SHAPE]` and any `=FILL`, if `text` starts as that does.
fn typed(text: &str) -> Result<Option<(Layout, Option<Fill>)>, String> {
    let start = text.split_once('[').and_then(|(name, rest)| Some((Element::named(name)?, rest)));
    let Some((element, rest)) = start else { return Ok(None) };
    let (shape, fill) = rest.split_once(']').ok_or("a shape ends with `]`")?;
    let shape = shape.split_terminator(',').map(count).collect::<Result<_, _>>()?;
    let fill = match (fill, fill.strip_prefix("=noise@")) {
        ("", _) => None,
        ("=zeros", _) => Some(Fill::Zeros),
        ("=range", _) => Some(Fill::Range),
        ("=noise", _) => Some(Fill::Noise(None)),
        (_, Some(seed)) => Some(Fill::Noise(Some(count(seed)? as u64))),
        _ => return Err("an array starts as =zeros, =range, =noise or =noise@SEED".into()),
    };
    Ok(Some((Layout::new(element, shape).map_err(|error| error.to_string())?, fill)))
}

fn count(text: &str) -> Result<usize, String> {
    text.trim().parse().map_err(|_| format!("{text:?} is not a whole number"))
}

fn value<T: Pod>(value: T) -> Spec {
    let (argument, bytes) = (Argument::value(value), bytemuck::bytes_of(&value).into());
    Spec::Value(Value { argument, bytes, alignment: size_of::<T>() })
}

fn integer<T: Pod + TryFrom<i128>>(text: &str) -> Result<Spec, String> {
    let wide = text.strip_prefix("0x").map_or(text.parse(), |hex| i128::from_str_radix(hex, 16));
    let wide = wide.map_err(|error| format!("{text:?} is not an integer: {error}"))?;
    T::try_from(wide).map(value).map_err(|_| out_of_range(text))
}

fn float<T: Pod>(
    text: &str,
    parse: fn(&str) -> Option<T>,
    is_infinite: fn(T) -> bool,
) -> Result<Spec, String> {
    let number = parse(text).ok_or_else(|| format!("{text:?} is not a number"))?;
    if is_infinite(number) && text.contains(|c: char| c.is_ascii_digit()) {
        return Err(out_of_range(text));
    }
    Ok(value(number))
}

fn out_of_range(text: &str) -> String {
    format!("{text} is out of the type's range")
}

fn hexadecimal(text: &str) -> Option<Vec<u8>> {
    let digits: Vec<_> = text.chars().map(|c| c.to_digit(16)).collect::<Option<_>>()?;
    let (pairs, []) = digits.as_chunks() else { return None };
    Some(pairs.iter().map(|[high, low]| (high << 4 | low) as u8).collect())
}

pub(super) fn extent(text: &str) -> Result<Dim3, String> {
    let axes: Result<Vec<u32>, ParseIntError> = text.split(',').map(|n| n.trim().parse()).collect();
    match axes.map_err(|error| error.to_string())?[..] {
        [x] => Ok(x.into()),
        [x, y] => Ok((x, y).into()),
        [x, y, z] => Ok((x, y, z).into()),
        _ => Err("there are at most three dimensions".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[track_caller]
    fn assert_parses(text: &str, expected: Spec) {
        assert_eq!(format!("{:?}", argument(text).unwrap()), format!("{expected:?}"), "{text}");
    }

    #[test]
    fn scalars_keep_their_value_and_their_type() {
        assert_parses("u32:5", value(5u32));
        assert_parses("u16:0xbeef", value(0xbeefu16));
        assert_parses("i64:-1", value(-1i64));
        assert_parses("i8:-128", value(i8::MIN));
        assert_parses("f32:0.5", value(0.5f32));
        assert_parses("f32:-inf", value(f32::NEG_INFINITY));
        assert_parses("f64:2", value(2f64));
        assert_parses("bool:true", value(1u8));
        assert_parses("null", value(0u64));
        assert!(matches!(argument("bytes:01aF"), Ok(Spec::Value(it)) if it.bytes == [1, 0xaf]));
    }

    /// Halfway from 1 to the next number is 1.00048828125 for `f16`, and 1.00390625 for `bf16`.
    #[test]
    fn a_sixteen_bit_float_is_rounded_once() {
        for (text, bits) in [
            ("1", 0x3c00),
            ("1.0004883", 0x3c01),
            ("1.00048828125", 0x3c00),
            ("-1.000488281250000000000000000001", 0xbc01),
            ("100.146484374999999999999999e-2", 0x3c01),
            ("+.0100146484375E2", 0x3c02),
            ("65519.99999999999999999", 0x7bff),
            ("2.98023223876953125e-8", 0),
            ("2.980232238769531250000001e-8", 1),
            ("-1e-999", 0x8000),
            ("inf", 0x7c00),
        ] {
            assert_parses(&format!("f16:{text}"), value(f16::from_bits(bits)));
        }
        for (text, bits) in [("1.00390625", 0x3f80), ("1.0039062500000000000001", 0x3f81)] {
            assert_parses(&format!("bf16:{text}"), value(bf16::from_bits(bits)));
        }
    }

    #[test]
    fn a_path_may_hold_colons() {
        for (text, mode, path) in [
            ("in:a:b[1]", Mode::In, "a:b[1]"),
            (r"out:C:\x:12", Mode::Out(Some(12)), r"C:\x"),
            (r"out:C:\x:f32[3]=range[1..]", Mode::Out(None), r"C:\x"),
        ] {
            let Ok(Spec::Pointer(pointer)) = argument(text) else { panic!("{text}") };
            assert_eq!((pointer.mode, pointer.place), (mode, Some(Place::new(path))));
        }
    }

    #[test]
    fn no_text_makes_the_parser_panic() {
        let words =
            "in: out: f32 [ ] { } ; : , .. =noise @ 7 99999999999 é null map[ /64 x.safetensors";
        let (words, mut random) = (Vec::from_iter(words.split(' ')), fastrand::Rng::with_seed(1));
        let mut text =
            || String::from_iter((0..random.u8(..9)).flat_map(|_| random.choice(&words).copied()));
        assert!((0..50_000).filter(|_| argument(&text()).is_ok()).count() > 500);
        assert!(argument(&("{".repeat(99) + &"}".repeat(99))).unwrap_err().contains("deep"));
    }

    #[test]
    fn a_wrong_argument_is_refused_with_its_cause() {
        for (text, cause) in [
            ("u8:256", "range"),
            ("u32:-1", "range"),
            ("f32:1e39", "range"),
            ("f16:70000", "range"),
            ("u32:1.5", "not an integer"),
            ("f32:0,5", "not a number"),
            ("out:x", "needs a size"),
            ("out:x:-4", "number of bytes"),
            ("out:x:f32[4]=ones", "starts as"),
            ("f32[4]", "needs =zeros"),
            ("f32[4294967296,4294967296]=zeros", "too large"),
            ("in:x[a..]", "whole number"),
            ("{u8:1", "ends with"),
            ("map[4]/16:in:x", "a swizzle is"),
            ("map[4]:u8:1", "whole array"),
            ("map[4", "the form is"),
            ("bytes:abc", "two hex digits"),
            ("int:3", "the forms are"),
            ("in:", "the forms are"),
            ("5", "the forms are"),
        ] {
            assert!(argument(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
