//! The copies that one thread starts and the tensor memory accelerator makes, and asynchronous stores.

use super::{Access, AtomicOperator};
use crate::isa::Type;
use crate::lanes::Slot;

/// Bulk copies move, and are aligned to, so many bytes at a time.
pub(crate) const CHUNK_BYTES: u32 = 16;

#[derive(Clone, Debug)]
pub(crate) enum Bulk {
    Copy(Box<BulkCopy>),
    Commit,
    /// Waits until no more than so many committed groups are `pending`, or have yet to read their sources.
    Wait {
        pending: u32,
        only_reads: bool,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct BulkCopy {
    /// The address of an end that is a tensor, or registers, means nothing.
    pub to: Access,
    pub from: Access,
    pub extent: BulkExtent,
    /// The mbarrier that counts its bytes. Without one, it joins its thread's next group.
    pub barrier: Option<Access>,
    /// A bit for each block of the cluster that gets the bytes.
    pub multicast: Option<Slot>,
    /// A tensor's map has the type.
    pub reduction: Option<(AtomicOperator, Option<Type>)>,
}

#[derive(Clone, Debug)]
pub(crate) enum BulkExtent {
    Bytes(Slot),
    /// `offsets` are present in im2col mode.
    Tensor {
        map: Access,
        coordinates: Vec<Slot>,
        offsets: Option<Vec<Slot>>,
    },
    /// The words of `st.async` or `red.async`.
    Words(Vec<Slot>),
}
