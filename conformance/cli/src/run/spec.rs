//! The syntax of `--arg`, `--grid`, `--block` and `--allow`.

use std::num::ParseIntError;
use std::path::PathBuf;

use twinhal::{Dim3, Pod, bf16, bytemuck, f16};
use twinhal_mock::Allow;

const FORMS: &str = "the forms are in:PATH, inout:PATH, out:PATH:BYTES, null, bytes:HEX and \
    TYPE:VALUE, where TYPE is one of u8 u16 u32 u64 i8 i16 i32 i64 f16 bf16 f32 f64 bool";

/// One argument of the kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Spec {
    In(PathBuf),
    InOut(PathBuf),
    Out(PathBuf, usize),
    Value(Vec<u8>),
}

pub(super) fn argument(text: &str) -> Result<Spec, String> {
    if text == "null" {
        return Ok(value(0u64));
    }
    let (form, rest) = text.split_once(':').filter(|(_, rest)| !rest.is_empty()).ok_or(FORMS)?;
    match form {
        "in" => Ok(Spec::In(rest.into())),
        "inout" => Ok(Spec::InOut(rest.into())),
        "out" => {
            let (path, bytes) = rest.rsplit_once(':').ok_or("it needs a size: out:PATH:BYTES")?;
            let bytes = bytes.parse().map_err(|_| format!("{bytes:?} is not a number of bytes"))?;
            Ok(Spec::Out(path.into(), bytes))
        }
        "u8" => integer::<u8>(rest),
        "u16" => integer::<u16>(rest),
        "u32" => integer::<u32>(rest),
        "u64" => integer::<u64>(rest),
        "i8" => integer::<i8>(rest),
        "i16" => integer::<i16>(rest),
        "i32" => integer::<i32>(rest),
        "i64" => integer::<i64>(rest),
        "f16" => float(rest, |text| text.parse().ok().map(f16::from_f64), f16::is_infinite),
        "bf16" => float(rest, |text| text.parse().ok().map(bf16::from_f64), bf16::is_infinite),
        "f32" => float(rest, |text| text.parse().ok(), f32::is_infinite),
        "f64" => float(rest, |text| text.parse().ok(), f64::is_infinite),
        "bool" => match rest {
            "true" | "1" => Ok(value(1u8)),
            "false" | "0" => Ok(value(0u8)),
            _ => Err(format!("{rest:?} is neither true nor false")),
        },
        "bytes" => hexadecimal(rest).map(Spec::Value).ok_or("each byte is two hex digits".into()),
        _ => Err(FORMS.into()),
    }
}

fn value(value: impl Pod) -> Spec {
    Spec::Value(bytemuck::bytes_of(&value).to_vec())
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

/// `FILE:LINE`, or else a kernel's name.
pub(super) fn allowance(text: &str) -> Allow {
    let line = text.rsplit_once(':').and_then(|(file, line)| Some((file, line.parse().ok()?)));
    match line {
        Some((file, line)) => Allow::Line { file: file.to_owned(), line },
        None => Allow::Kernel(text.to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn scalars_become_their_little_endian_bytes() {
        for (text, bytes) in [
            ("u32:5", &[5, 0, 0, 0][..]),
            ("u16:0xbeef", &[0xef, 0xbe]),
            ("i64:-1", &[0xff; 8]),
            ("i8:-128", &[0x80]),
            ("f32:0.5", &[0, 0, 0, 0x3f]),
            ("f32:-inf", &[0, 0, 0x80, 0xff]),
            ("f64:2", &[0, 0, 0, 0, 0, 0, 0, 0x40]),
            ("f16:1", &[0, 0x3c]),
            ("bf16:1", &[0x80, 0x3f]),
            ("bool:true", &[1]),
            ("null", &[0; 8]),
            ("bytes:01aF", &[1, 0xaf]),
        ] {
            assert_eq!(argument(text), Ok(Spec::Value(bytes.to_vec())), "{text}");
        }
    }

    #[test]
    fn a_path_may_hold_colons() {
        assert_eq!(argument("in:a:b"), Ok(Spec::In("a:b".into())));
        assert_eq!(argument(r"out:C:\x:12"), Ok(Spec::Out(r"C:\x".into(), 12)));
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
            ("bytes:abc", "two hex digits"),
            ("int:3", "the forms are"),
            ("in:", "the forms are"),
            ("5", "the forms are"),
        ] {
            assert!(argument(text).unwrap_err().contains(cause), "{text}");
        }
    }
}
