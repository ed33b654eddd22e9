//! Plain values that programs, the safe layer and backends all use. Their areas export them.

pub(crate) mod collective;
mod device;
mod diagnostics;
pub(crate) mod dnn;
mod kernel;
mod launch;
mod rectangle;
mod storage;
mod target;

pub use device::{ComputeCapability, DeviceInfo, Limit, Limits, Version};
pub use diagnostics::{Attribute, RdmaScope, RdmaTarget, Scope};
pub use kernel::{KernelInfo, Parameter};
pub use launch::{Dim3, Launch};
pub use rectangle::Rectangle;
pub use storage::{ALIGNMENT, Condition, Direction, Mode, Route};
pub use target::{Architecture, FeatureSet, Target};
