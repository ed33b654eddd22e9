//! What the ranks of a communicator agree on.

use std::fmt;
use std::str::FromStr;

pub use twinhal_base::collective::{Operation, Reduction};

use crate::{Error, Result};

/// What ranks find one another by. One rank [makes](Self::new) it and passes it to the others, as bytes
/// or as the text that it displays as and parses from. It serves for one communicator.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct UniqueId([u8; Self::BYTES]);

impl UniqueId {
    /// Its length as bytes.
    pub const BYTES: usize = 128;

    /// The id that [`to_bytes`](Self::to_bytes) gave these for.
    pub const fn from_bytes(bytes: [u8; Self::BYTES]) -> Self {
        Self(bytes)
    }

    /// Its bytes.
    pub const fn to_bytes(self) -> [u8; Self::BYTES] {
        self.0
    }
}

impl fmt::Display for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

/// Whoever has an id can join, so logs do not get it by accident.
impl fmt::Debug for UniqueId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("UniqueId").finish_non_exhaustive()
    }
}

impl FromStr for UniqueId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let digit = |it: char| {
            it.to_digit(16)
                .ok_or_else(|| Error::invalid(format!("an id is hexadecimal, and has no {it:?}")))
        };
        let digits = text.trim().chars().map(digit).collect::<Result<Vec<_>>>()?;
        let (found, expected) = (digits.len(), 2 * Self::BYTES);
        if found != expected {
            return Err(Error::invalid(format!("an id has {expected} digits, not {found}")));
        }
        Ok(Self(std::array::from_fn(|at| (digits[2 * at] << 4 | digits[2 * at + 1]) as u8)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::UniqueId;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..Default::default() })]

        #[test]
        fn only_the_text_of_an_id_parses(bytes: [u8; 128], at in 0..256_usize, other: char) {
            let id = UniqueId::from_bytes(bytes);
            let mut text = id.to_string();
            prop_assert_eq!(format!(" {text}\n").parse().ok(), Some(id));
            prop_assert!(text[..at].parse::<UniqueId>().is_err());
            text.replace_range(at..=at, other.encode_utf8(&mut [0; 4]));
            prop_assert_eq!(text.parse::<UniqueId>().is_ok(), other.is_ascii_hexdigit());
        }
    }
}
