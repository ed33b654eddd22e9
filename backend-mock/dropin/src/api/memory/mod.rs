//! Memory.

mod allocation;
mod batch;
mod copy;
mod description;
mod fill;
mod managed;
mod pointer;
mod pool;
mod reservation;

pub(super) use copy::{
    TO_DEVICE, TO_HOST, copy_from_symbol, copy_linear, copy_rows, copy_to_symbol,
};
pub(super) use description::{Copy3d, DriverCopy3d, RuntimeCopy3d};
pub(super) use pool::PoolProperties;

use super::EntryPoint;
use crate::driver::Device;
use crate::driver::memory::Place;
use crate::ffi::{Call, Result, Status, ensure};

pub(super) const FAMILIES: &[&[EntryPoint]] = &[
    allocation::FUNCTIONS,
    batch::FUNCTIONS,
    copy::FUNCTIONS,
    fill::FUNCTIONS,
    managed::FUNCTIONS,
    pointer::FUNCTIONS,
    pool::FUNCTIONS,
    reservation::FUNCTIONS,
];

/// A `CUmemLocation`, which is also the runtime's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub(super) struct Location {
    kind: u32,
    id: i32,
}

impl Location {
    const DEVICE: u32 = 1;
    const CURRENT_HOST_NODE: u32 = 4;

    fn of_device(id: i32) -> Self {
        Self { kind: Self::DEVICE, id }
    }

    fn of(place: Place) -> Self {
        match place {
            Place::Anywhere => Self { kind: 0, id: 0 },
            Place::Device(device) => Self::of_device(device as i32),
            Place::Host => Self { kind: 2, id: 0 },
            Place::HostNode => Self { kind: 3, id: 0 },
        }
    }

    fn place(self, call: &Call) -> Result<Place> {
        match (self.kind, self.id) {
            (Self::DEVICE, _) => Ok(Place::Device(self.device(call)?.ordinal)),
            (2, _) => Ok(Place::Host),
            (3, 0) => Ok(Place::HostNode),
            _ => Err(Status::INVALID_VALUE),
        }
    }

    /// The device that it names, for memory that can be nowhere else.
    pub(super) fn device(self, call: &Call) -> Result<&'static Device> {
        ensure(self.kind == Self::DEVICE, Status::INVALID_VALUE)?;
        call.system()?.device(self.id)
    }
}

/// A `CUmemAccessDesc`, which is also the runtime's.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub(super) struct Access {
    pub location: Location,
    flags: u32,
}

impl Access {
    /// Whether it lets its device write or only read, if it lets it do either.
    pub(super) fn writes(self) -> Result<Option<bool>> {
        match self.flags {
            0 => Ok(None),
            1 | 3 => Ok(Some(self.flags == 3)),
            _ => Err(Status::INVALID_VALUE),
        }
    }

    fn flags(writes: Option<bool>) -> u32 {
        writes.map_or(0, |writes| if writes { 3 } else { 1 })
    }
}
