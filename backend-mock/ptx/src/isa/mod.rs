//! PTX's vocabulary: types, state spaces, versions, targets and mnemonics.

mod dim;
mod matrix;
mod mnemonic;
mod recent;
mod registers;
mod space;
mod target;
mod types;
mod version;

pub use dim::Dim3;
pub(crate) use matrix::{ElementPlace, MatrixTransfer, SEGMENT_BYTES, Segments};
pub(crate) use mnemonic::{Mnemonic, ROUNDINGS, Rejection, Selector};
pub(crate) use recent::NEWEST_KNOWN;
pub use registers::max_block_threads;
pub(crate) use registers::{max_registers, max_resident_threads};
pub use space::Space;
pub(crate) use types::Type;
pub use version::Version;
pub(crate) use version::oldest_version_for;
