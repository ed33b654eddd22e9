//! The format strings of device `printf`.

use std::iter::repeat_n;

/// The most that a width or a precision may be.
const MAX_WIDTH: usize = 4096;

/// Where the values to be printed come from.
pub(super) trait Arguments {
    type Error;

    /// The next argument, which has 4 or 8 bytes.
    fn next(&mut self, bytes: u8) -> Result<u64, Self::Error>;

    /// At most `limit` bytes of the string at `address`.
    fn string(&mut self, address: u64, limit: usize) -> Result<Vec<u8>, Self::Error>;
}

/// What comes between a `%` and its conversion letter.
#[derive(Debug, Default)]
struct Specification<'a> {
    flags: &'a [u8],
    /// Negative to align to the left.
    width: i32,
    precision: Option<usize>,
    length: &'a [u8],
}

/// A converted value before it is padded.
struct Field {
    /// The sign and the mark of the base, which go before any zeros.
    prefix: String,
    body: Vec<u8>,
    pads_with_zeros: bool,
}

/// Adds to `text` what `format` makes of the `arguments`.
pub(super) fn render<A: Arguments>(
    mut format: &[u8],
    arguments: &mut A,
    text: &mut Vec<u8>,
) -> Result<(), A::Error> {
    loop {
        text.extend(take_while(&mut format, |byte| byte != b'%'));
        let whole = format;
        if format.split_off_first().is_none() {
            return Ok(());
        }
        let specification = Specification::take(&mut format, arguments)?;
        let letter = format.split_off_first().copied().unwrap_or(0);
        match specification.convert(letter, arguments)? {
            Some(field) => specification.pad(field, text),
            None if letter == b'%' => text.push(b'%'),
            None => text.extend(&whole[..whole.len() - format.len()]),
        }
    }
}

fn take_while<'a>(text: &mut &'a [u8], wanted: impl Fn(u8) -> bool) -> &'a [u8] {
    let taken;
    (taken, *text) = text.split_at(text.iter().take_while(|&&byte| wanted(byte)).count());
    taken
}

impl<'a> Specification<'a> {
    fn take<A: Arguments>(format: &mut &'a [u8], arguments: &mut A) -> Result<Self, A::Error> {
        let mut number = |format: &mut &[u8]| {
            let number = match format.strip_prefix(b"*") {
                Some(rest) => {
                    *format = rest;
                    arguments.next(4)? as i32
                }
                None => (take_while(format, |byte| byte.is_ascii_digit()).iter())
                    .fold(0i32, |number, digit| {
                        number.saturating_mul(10).saturating_add((digit - b'0').into())
                    }),
            };
            Ok(number.clamp(-(MAX_WIDTH as i32), MAX_WIDTH as i32))
        };
        let flags = take_while(format, |byte| b"-+ #0".contains(&byte));
        let width = number(format)?;
        let mut precision = None;
        if let Some(rest) = format.strip_prefix(b".") {
            *format = rest;
            precision = usize::try_from(number(format)?).ok();
        }
        Ok(Self {
            flags,
            width,
            precision,
            length: take_while(format, |byte| b"hlLjzt".contains(&byte)),
        })
    }

    fn has(&self, flag: u8) -> bool {
        self.flags.contains(&flag)
    }

    fn convert<A: Arguments>(
        &self,
        letter: u8,
        arguments: &mut A,
    ) -> Result<Option<Field>, A::Error> {
        let plain = |body| Field { prefix: String::new(), body, pads_with_zeros: false };
        let mut field = match letter {
            b'd' | b'i' | b'u' | b'o' | b'x' | b'X' => {
                let bits = match self.length {
                    b"" => 32,
                    b"h" => 16,
                    b"hh" => 8,
                    _ => 64,
                };
                self.integer(letter, arguments.next(if bits == 64 { 8 } else { 4 })?, bits)
            }
            b'f' | b'F' | b'e' | b'E' | b'g' | b'G' | b'a' | b'A' => {
                self.float(letter.to_ascii_lowercase(), f64::from_bits(arguments.next(8)?))
            }
            b'c' => plain(vec![arguments.next(4)? as u8]),
            b's' => {
                let address = arguments.next(8)?;
                plain(arguments.string(address, self.precision.unwrap_or(usize::MAX))?)
            }
            b'p' => plain(match arguments.next(8)? {
                0 => "(nil)".into(),
                address => format!("{address:#x}").into(),
            }),
            _ => return Ok(None),
        };
        if letter.is_ascii_uppercase() {
            field.prefix.make_ascii_uppercase();
            field.body.make_ascii_uppercase();
        }
        Ok(Some(field))
    }

    fn sign(&self, negative: bool) -> String {
        let signs = [(negative, "-"), (self.has(b'+'), "+"), (self.has(b' '), " ")];
        signs.into_iter().find(|(applies, _)| *applies).map_or("", |(_, sign)| sign).to_owned()
    }

    fn integer(&self, letter: u8, value: u64, bits: u32) -> Field {
        let (signed, value) =
            (((value << (64 - bits)) as i64) >> (64 - bits), value & u64::MAX >> (64 - bits));
        let marked = self.has(b'#') && value != 0;
        let (prefix, mut digits) = match letter {
            b'd' | b'i' => (self.sign(signed < 0), signed.unsigned_abs().to_string()),
            b'u' => (String::new(), value.to_string()),
            b'o' => (String::new(), format!("{}{value:o}", if marked { "0" } else { "" })),
            _ => (if marked { "0x" } else { "" }.to_owned(), format!("{value:x}")),
        };
        if value == 0 && self.precision == Some(0) {
            digits.clear();
        }
        let mut body = digits.into_bytes();
        body.splice(..0, repeat_n(b'0', self.precision.unwrap_or(0).saturating_sub(body.len())));
        Field { prefix, body, pads_with_zeros: self.precision.is_none() }
    }

    fn float(&self, letter: u8, value: f64) -> Field {
        let (mut prefix, magnitude) = (self.sign(value.is_sign_negative()), value.abs());
        let precision = self.precision.unwrap_or(6);
        let (mut digits, exponent) = match letter {
            _ if value.is_nan() => ("nan".to_owned(), String::new()),
            _ if value.is_infinite() => ("inf".to_owned(), String::new()),
            b'f' => (format!("{magnitude:.precision$}"), String::new()),
            b'e' => with_exponent(scientific(magnitude, precision)),
            b'g' => self.shortest(magnitude, precision.max(1)),
            _ => {
                prefix += "0x";
                hexadecimal(magnitude, self.precision)
            }
        };
        if self.has(b'#') && value.is_finite() && !digits.contains('.') {
            digits.push('.');
        }
        Field { prefix, body: (digits + &exponent).into(), pads_with_zeros: value.is_finite() }
    }

    /// `%g`: so many significant digits, in whichever notation suits the magnitude.
    fn shortest(&self, magnitude: f64, significant: usize) -> (String, String) {
        let (mut digits, exponent) = match scientific(magnitude, significant - 1) {
            (_, power) if (-4..significant as i32).contains(&power) => (
                format!("{magnitude:.0$}", (significant as i32 - 1 - power) as usize),
                String::new(),
            ),
            parts => with_exponent(parts),
        };
        if !self.has(b'#') && digits.contains('.') {
            digits.truncate(digits.trim_end_matches('0').trim_end_matches('.').len());
        }
        (digits, exponent)
    }

    fn pad(&self, Field { prefix, body, pads_with_zeros }: Field, text: &mut Vec<u8>) {
        let missing =
            (self.width.unsigned_abs() as usize).saturating_sub(prefix.len() + body.len());
        let [before, zeros, after] = match () {
            () if self.has(b'-') || self.width < 0 => [0, 0, missing],
            () if self.has(b'0') && pads_with_zeros => [0, missing, 0],
            () => [missing, 0, 0],
        };
        text.extend(repeat_n(b' ', before).chain(prefix.bytes()).chain(repeat_n(b'0', zeros)));
        text.extend(body.into_iter().chain(repeat_n(b' ', after)));
    }
}

/// The digits of `magnitude` with one before the point, and the power of ten.
fn scientific(magnitude: f64, precision: usize) -> (String, i32) {
    let text = format!("{magnitude:.precision$e}");
    let (digits, power) = text.split_once('e').unwrap_or((&text, "0"));
    (digits.to_owned(), power.parse().unwrap_or(0))
}

fn with_exponent((digits, power): (String, i32)) -> (String, String) {
    (digits, format!("e{power:+03}"))
}

fn hexadecimal(magnitude: f64, precision: Option<usize>) -> (String, String) {
    let (biased, fraction) = (magnitude.to_bits() >> 52, magnitude.to_bits() & ((1 << 52) - 1));
    let power = if magnitude == 0.0 { 0 } else { biased.max(1) as i32 - 1023 };
    let exact = 13 - (fraction.trailing_zeros() as usize / 4).min(13);
    let kept = precision.unwrap_or(exact).min(13);
    // A significand has 53 bits, so it is exact as a float, which can round it to the even.
    let significand = (u64::from(biased != 0) << 52 | fraction) as f64;
    let rounded = (significand / (1u64 << (52 - 4 * kept)) as f64).round_ties_even() as u64;
    let mut digits =
        format!("{:0<1$}", format!("{rounded:00$x}", kept + 1), precision.unwrap_or(exact) + 1);
    if digits.len() > 1 {
        digits.insert(1, '.');
    }
    (digits, format!("p{power:+}"))
}
