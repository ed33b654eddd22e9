//! The settings of core dumps as a backend stores them: numbered, and as bytes.

/// One setting, by the number that CUDA gives it. A newer driver may know more.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Attribute(pub u32);

impl Attribute {
    /// One byte, 0 or 1.
    pub const ON_EXCEPTION: Self = Self(1);
    /// One byte: 1 unless the flags have [`SKIP_ABORT`](Self::SKIP_ABORT).
    pub const HOST_DUMP: Self = Self(2);
    /// One byte: 1 if the flags have all of [`Omit::LIGHTWEIGHT`](super::Omit::LIGHTWEIGHT).
    pub const LIGHTWEIGHT: Self = Self(3);
    /// One byte, 0 or 1, of the process only.
    pub const USER_TRIGGER: Self = Self(4);
    /// Text that ends with a NUL, in at most [`PATH_BYTES`](Self::PATH_BYTES).
    pub const FILE: Self = Self(5);
    /// Text like [`FILE`](Self::FILE), of the process only.
    pub const PIPE: Self = Self(6);
    /// A `u32`: the [bits](super::Omit::bits) of what is omitted, and
    /// [`SKIP_ABORT`](Self::SKIP_ABORT). CUDA has it from 12.5.
    pub const FLAGS: Self = Self(7);

    /// The bit of [`FLAGS`](Self::FLAGS) that keeps the process alive after a dump.
    pub const SKIP_ABORT: u32 = 1 << 4;
    /// The room for a path, its NUL included.
    pub const PATH_BYTES: usize = 1024;
}
