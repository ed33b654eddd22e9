//! When a core dump is written, where, and what it holds.

use std::ops::BitOr;
use std::path::PathBuf;

/// The settings of one [`Scope`](super::Scope). The default is a platform's own: no dumps.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DumpSettings {
    /// Whether a kernel's fault writes a dump. It is fixed once a device has started.
    pub on_exception: bool,
    /// Whether the process then aborts, so that the system can dump the host's side too. Otherwise
    /// the fault is an error, as it is without dumps.
    pub host_dump: bool,
    /// What a GPU's dump leaves out.
    pub omit: Omit,
    /// Where the dump goes. Without one it gets a name of the backend's, in the working directory.
    ///
    /// A path is made absolute, and is then UTF-8 of up to 1023 bytes with no `%` in it.
    pub file: Option<PathBuf>,
    /// Whether writing to [`pipe`](Self::pipe) writes a dump too, which loses the device. It is for
    /// a kernel that hangs.
    ///
    /// Only the process has it. It needs [`on_exception`](Self::on_exception), cannot be switched
    /// on once a device has started, and cannot be switched off.
    pub user_trigger: bool,
    /// The named pipe that the backend makes for the trigger. It is a path as [`file`](Self::file)
    /// is, only the process has it, and it is fixed once the trigger is on.
    pub pipe: Option<PathBuf>,
}

impl Default for DumpSettings {
    fn default() -> Self {
        Self {
            on_exception: false,
            host_dump: true,
            omit: Omit::NOTHING,
            file: None,
            user_trigger: false,
            pipe: None,
        }
    }
}

/// The parts that a GPU's dump leaves out, combined with `|`. CUDA 12.4 has only
/// [`NOTHING`](Self::NOTHING) and [`LIGHTWEIGHT`](Self::LIGHTWEIGHT).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Omit(u32);

impl Omit {
    /// A full dump, which is as large as the memory in use.
    pub const NOTHING: Self = Self(0);
    /// The modules' images as they were before loading.
    pub const UNRELOCATED_CODE: Self = Self(1 << 0);
    /// Buffers and module variables.
    pub const GLOBAL_MEMORY: Self = Self(1 << 1);
    /// The blocks' shared memory.
    pub const SHARED_MEMORY: Self = Self(1 << 2);
    /// The threads' stacks.
    pub const LOCAL_MEMORY: Self = Self(1 << 3);
    /// Constants and the kernel's arguments.
    pub const CONSTANT_MEMORY: Self = Self(1 << 5);
    /// All of the above. What is left tells the kernel, thread, instruction and registers.
    pub const LIGHTWEIGHT: Self = Self(0b10_1111);

    /// Whether all of `parts` are left out.
    pub const fn contains(self, parts: Self) -> bool {
        self.0 & parts.0 == parts.0
    }

    /// Its bits in [`Attribute::FLAGS`](super::Attribute::FLAGS).
    pub const fn bits(self) -> u32 {
        self.0
    }

    pub(super) const fn in_flags(flags: u32) -> Self {
        Self(flags & Self::LIGHTWEIGHT.0)
    }
}

impl BitOr for Omit {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
