//! The register-to-register instruction families.

use crate::isa::{Mnemonic, Operation, Rejection, Spread, Type};
use crate::lanes::Carry;

/// What `mnemonic` computes, or `None` if its opcode belongs to no family here.
pub(crate) fn decode(mnemonic: &mut Mnemonic<'_>) -> Result<Option<Operation>, Rejection> {
    let opcode = mnemonic.opcode;
    Ok(Some(match opcode {
        "add" => match (mnemonic.take("cc"), mnemonic.take_type()?) {
            (false, Type::U32 | Type::S32) => {
                Operation::vector(u32::wrapping_add).spreading(Spread::Upward)
            }
            (true, Type::U32 | Type::S32) => Operation::scalar(|a: u32, b: u32| {
                let (sum, carry) = a.overflowing_add(b);
                (sum, Carry(carry))
            }),
            _ => return Err(Rejection::unsupported("this type is not simulated")),
        },
        "selp" if mnemonic.take_type()?.bits() == 32 => {
            Operation::vector(|a: u32, b: u32, p: bool| if p { a } else { b })
                .spreading(Spread::Moved { steering: 0b100 })
        }
        _ => return Ok(None),
    }))
}
