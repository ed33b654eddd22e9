//! The structs that describe copies of rows and of slices.

use super::copy::{DEFAULT, sides};
use crate::driver::Work;
use crate::driver::memory::{self, End, Extent, Side};
use crate::ffi::{Call, Result, Status, unsupported};

pub(in crate::api) trait Copy3d: Copy {
    fn check(self, call: &Call) -> Result<Work>;
}

/// The fields by which the driver's structs say where an end starts.
#[derive(Clone, Copy)]
#[repr(C)]
struct DriverPointer {
    memory_type: u32,
    host: u64,
    device: u64,
    array: usize,
}

impl DriverPointer {
    fn end(self, layout: [usize; 2], at: [usize; 3]) -> Result<End> {
        match self.memory_type {
            1 => Ok(End::inside(self.host, Side::Host, layout, at)),
            2 => Ok(End::inside(self.device, Side::Device, layout, at)),
            3 => Err(unsupported("CUDA arrays")),
            4 => Ok(End::inside(self.device, Side::Unified, layout, at)),
            _ => Err(Status::INVALID_VALUE),
        }
    }
}

/// A `CUDA_MEMCPY2D`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct DriverCopy2d {
    /// The source and the target.
    ends: [DriverEnd2d; 2],
    width: usize,
    height: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct DriverEnd2d {
    x: usize,
    y: usize,
    pointer: DriverPointer,
    pitch: usize,
}

impl Copy3d for DriverCopy2d {
    fn check(self, call: &Call) -> Result<Work> {
        let [from, to] = self.ends.map(|it| it.pointer.end([it.pitch, 0], [it.x, it.y, 0]));
        memory::Copy::checked(call, to?, from?, Extent([self.width, self.height, 1]))
    }
}

/// A `CUDA_MEMCPY3D` or a `CUDA_MEMCPY3D_PEER`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(in crate::api) struct DriverCopy3d {
    /// The source and the target.
    ends: [DriverEnd3d; 2],
    extent: Extent,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct DriverEnd3d {
    position: [usize; 3],
    level_of_detail: usize,
    pointer: DriverPointer,
    context: usize,
    pitch_and_height: [usize; 2],
}

impl Copy3d for DriverCopy3d {
    fn check(self, call: &Call) -> Result<Work> {
        let [from, to] = self.ends.map(|it| it.pointer.end(it.pitch_and_height, it.position));
        memory::Copy::checked(call, to?, from?, self.extent)
    }
}

impl From<&memory::Copy> for DriverCopy3d {
    fn from(copy: &memory::Copy) -> Self {
        let describe = |end: End| {
            let (memory_type, host, device) = match end.side {
                Side::Host => (1, end.pointer, 0),
                Side::Device => (2, 0, end.pointer),
                Side::Unified => (4, 0, end.pointer),
            };
            let pointer = DriverPointer { memory_type, host, device, array: 0 };
            DriverEnd3d {
                position: [0; 3],
                level_of_detail: 0,
                pointer,
                context: 0,
                pitch_and_height: end.layout(),
            }
        };
        let (ends, extent) = copy.parts();
        Self { ends: ends.map(describe), extent }
    }
}

/// A `cudaPitchedPtr`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Pitched {
    pub pointer: u64,
    pub pitch: usize,
    pub width: usize,
    pub height: usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct RuntimeEnd {
    array: usize,
    position: [usize; 3],
    pitched: Pitched,
}

impl RuntimeEnd {
    fn end(self, side: Side) -> Result<End> {
        let Pitched { pointer, pitch, height, .. } = self.pitched;
        match self.array {
            0 => Ok(End::inside(pointer, side, [pitch, height], self.position)),
            _ => Err(unsupported("CUDA arrays")),
        }
    }
}

/// A `cudaMemcpy3DParms`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(in crate::api) struct RuntimeCopy3d {
    from: RuntimeEnd,
    to: RuntimeEnd,
    extent: Extent,
    kind: u32,
}

impl Copy3d for RuntimeCopy3d {
    fn check(self, call: &Call) -> Result<Work> {
        let [target, source] = sides(self.kind)?;
        memory::Copy::checked(call, self.to.end(target)?, self.from.end(source)?, self.extent)
    }
}

impl From<&memory::Copy> for RuntimeCopy3d {
    fn from(copy: &memory::Copy) -> Self {
        let (ends, extent) = copy.parts();
        let [from, to] = ends.map(|end| {
            let [pitch, height] = end.layout();
            let pitched = Pitched { pointer: end.pointer, pitch, width: extent.0[0], height };
            RuntimeEnd { array: 0, position: [0; 3], pitched }
        });
        let is_its_kind = |&kind: &u32| sides(kind) == Ok([ends[1].side, ends[0].side]);
        Self { from, to, extent, kind: (0..DEFAULT).find(is_its_kind).unwrap_or(DEFAULT) }
    }
}

/// A `cudaMemcpy3DPeerParms`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct RuntimePeerCopy {
    from: RuntimeEnd,
    from_device: i32,
    to: RuntimeEnd,
    to_device: i32,
    extent: Extent,
}

impl Copy3d for RuntimePeerCopy {
    fn check(self, call: &Call) -> Result<Work> {
        memory::Copy::checked(
            call,
            self.to.end(Side::Device)?,
            self.from.end(Side::Device)?,
            self.extent,
        )
    }
}
