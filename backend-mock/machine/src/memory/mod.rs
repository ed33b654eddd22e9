//! Who owns device memory, and copies and fills of it. Its contents are the engine's
//! [`Memory`](twinhal_ptx::Memory).

mod allocator;
mod loan;
mod mappings;
mod transfer;

pub(crate) use allocator::{Allocator, PoolId};
pub use loan::{Borrow, Lender, Loan};
pub(crate) use mappings::Mappings;
pub(crate) use transfer::memset;
pub use transfer::{Address, Extent, Memcpy};
