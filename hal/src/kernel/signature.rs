//! The traits behind [`kernel!`](crate::kernel!), for code that is generic over kernels.
//!
//! A parameter's type maps to a marker: `&[T]` to [`Read<T>`], `&mut [T]` to [`Write<T>`], an
//! `Option` of either to [`Optional`], a tensor map to [`Mapped`], and anything else to [`Value<T>`].

use std::fmt;
use std::marker::PhantomData;

use twinhal_base::tensor_map::{self, MAX_RANK, Window};

pub use super::argument::{Arguments, Pass};
#[doc(hidden)]
pub use super::macros::{Show, ShowAnything, ShowDebug};
use super::types::{ArgumentType, NumberType};
use crate::{Launch, Pod, Swizzle};

/// The parameters of a kernel, and the condition that its launches must meet.
///
/// Implement it, [`Checked`] and [`Named`] only through [`kernel!`](crate::kernel!): their hidden
/// items may change in any release.
pub trait Signature: 'static {
    /// A tuple of markers.
    type Parameters: Parameters;

    /// The name of each parameter.
    #[doc(hidden)]
    const PARAMETER_NAMES: &'static [&'static str];

    /// Whether it is [`Checked`].
    #[doc(hidden)]
    const IS_SAFE: bool;

    /// Tests the `requires` condition. The error is the condition, with the values that broke it.
    #[doc(hidden)]
    fn requires(
        facts: <Self::Parameters as Parameters>::Facts,
        launch: &Launch,
    ) -> Result<(), String>;
}

/// A signature whose condition is enough to make any launch safe.
///
/// # Safety
/// Whoever binds a kernel to it makes the promise of [`Module::kernel`](crate::Module::kernel).
/// [`kernel!`](crate::kernel!) implements it for every signature that is not declared `unsafe`.
#[diagnostic::on_unimplemented(
    message = "launching `{Self}` is unsafe",
    note = "use `launch_unchecked` or `update_unchecked`"
)]
pub unsafe trait Checked: Signature {}

/// A signature that knows its kernel's symbol.
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not name its kernel",
    note = "bind it with `Module::kernel_named`"
)]
pub trait Named: Signature {
    /// The symbol, or the C++ name.
    const NAME: &'static str;
}

/// A tuple of up to 64 markers.
pub trait Parameters: sealed::Sealed {
    /// What the condition sees of each argument.
    #[doc(hidden)]
    type Facts;

    /// The size of each parameter, unless they are known only at the launch.
    #[doc(hidden)]
    const SIZES: Option<&'static [usize]>;

    /// The type of each, likewise.
    #[doc(hidden)]
    fn types() -> Option<Vec<ArgumentType>>;

    /// The facts of arguments that are given as their bytes and, for a view, its length.
    #[doc(hidden)]
    fn facts(arguments: &[(&[u8], usize)]) -> Self::Facts;
}

/// The marker of one parameter.
pub trait Marker: sealed::Sealed {
    /// What the condition sees of the argument.
    #[doc(hidden)]
    type Fact;

    /// The parameter's size in bytes.
    #[doc(hidden)]
    const SIZE: usize;

    #[doc(hidden)]
    fn argument_type() -> ArgumentType;

    #[doc(hidden)]
    fn fact(bytes: &[u8], len: usize) -> Self::Fact;
}

pub(super) mod sealed {
    pub trait Sealed {}
}

/// A pointer to elements that the kernel only reads.
#[derive(Debug)]
pub struct Read<T>(PhantomData<T>);

/// A pointer to elements that the kernel may read and write.
#[derive(Debug)]
pub struct Write<T>(PhantomData<T>);

/// A [`Read`] or [`Write`] that may be null.
#[derive(Debug)]
pub struct Optional<M>(PhantomData<M>);

/// A tensor map, through which the kernel does what [`Read`] or [`Write`] says.
#[derive(Debug)]
pub struct Mapped<M>(PhantomData<M>);

/// A scalar or a struct, passed by value.
#[derive(Debug)]
pub struct Value<T>(PhantomData<T>);

macro_rules! markers {
    ($($marker:ty => $fact:ty, $size:ty, $type:expr, $restore:expr;)*) => {$(
        impl<T: Pod> sealed::Sealed for $marker {}

        impl<T: Pod> Marker for $marker {
            type Fact = $fact;
            const SIZE: usize = size_of::<$size>();

            fn argument_type() -> ArgumentType {
                $type
            }

            fn fact(bytes: &[u8], len: usize) -> $fact {
                $restore(bytes, len)
            }
        }
    )*};
}

markers! {
    Read<T> => Extent, u64, ArgumentType::slice(NumberType::of::<T>()), Extent::at;
    Write<T> => Extent, u64, ArgumentType::slice(NumberType::of::<T>()), Extent::at;
    Optional<Read<T>> => Option<Extent>, u64, Read::<T>::argument_type(), Extent::unless_null;
    Optional<Write<T>> => Option<Extent>, u64, Write::<T>::argument_type(), Extent::unless_null;
    Mapped<Read<T>> => TensorBox, Encoded, ArgumentType::value(tensor_map::BYTES, None), TensorBox::in_bytes;
    Mapped<Write<T>> => TensorBox, Encoded, ArgumentType::value(tensor_map::BYTES, None), TensorBox::in_bytes;
    Value<T> => T, T, ArgumentType::value(size_of::<T>(), NumberType::of::<T>()), value;
}

fn value<T: Pod>(bytes: &[u8], _: usize) -> T {
    bytemuck::pod_read_unaligned(bytes)
}

/// What a `requires` condition sees of a view.
#[derive(Clone, Copy)]
pub struct Extent {
    pub(super) address: u64,
    pub(super) len: usize,
}

impl Extent {
    fn at(pointer: &[u8], len: usize) -> Self {
        Self { address: u64::from_le(bytemuck::pod_read_unaligned(pointer)), len }
    }

    fn unless_null(pointer: &[u8], len: usize) -> Option<Self> {
        Some(Self::at(pointer, len)).filter(|extent| extent.address != 0)
    }

    /// The number of elements.
    pub fn len(self) -> usize {
        self.len
    }

    /// Whether there are no elements.
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    /// Whether the first element's address is a multiple of `bytes`, as vector loads need.
    pub fn is_aligned_to(self, bytes: u64) -> bool {
        self.address.is_multiple_of(bytes)
    }
}

impl fmt::Debug for Extent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{} elements]", self.len)
    }
}

type Encoded = [u8; tensor_map::BYTES];

/// What a `requires` condition sees of a tensor map: what one copy puts in shared memory.
#[derive(Clone, Copy, Debug, Default)]
pub struct TensorBox {
    sizes: [u32; MAX_RANK],
    rank: usize,
    swizzle: u32,
}

impl TensorBox {
    pub(super) fn of(map: &tensor_map::TensorMap) -> Self {
        let (sizes, rank) = match map.window {
            Window::Tiled(sizes) => {
                (std::array::from_fn(|axis| sizes[axis].div_ceil(map.steps[axis].max(1))), map.rank)
            }
            Window::Im2col { channels, pixels, .. } => ([channels, pixels, 0, 0, 0], 2),
        };
        Self { sizes, rank, swizzle: map.swizzle }
    }

    fn in_bytes(bytes: &[u8], _: usize) -> Self {
        let map = bytes.first_chunk().and_then(|it| tensor_map::TensorMap::from_bytes(it).ok());
        map.as_ref().map(Self::of).unwrap_or_default()
    }

    /// The elements along each axis, the fastest first. In im2col mode they are the channels and the pixels.
    pub fn sizes(&self) -> &[u32] {
        &self.sizes[..self.rank]
    }

    /// Whether it has this swizzle.
    pub fn has(&self, swizzle: Swizzle) -> bool {
        self.swizzle == swizzle as u32
    }
}
