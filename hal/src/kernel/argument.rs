//! Which Rust values can be passed for which parameters.

use super::Operand;
use super::packer::Packer;
use super::signature::sealed::Sealed;
use super::signature::{
    Extent, Mapped, Marker, Optional, Parameters, Read, TensorBox, Value, Write,
};
use super::types::ArgumentType;
use crate::traits::Access;
use crate::{AsView, Pod, Result, TensorMap, View};

/// A tuple that has one argument for each of the parameters `P`.
///
/// For `Fill(out: &mut [u32], value: u32)` this compiles:
///
/// ```
/// # use twinhal::{Buffer, Kernel, Launch, Stream};
/// # twinhal::kernel!(Fill(out: &mut [u32], value: u32));
/// # fn f(stream: &Stream, fill: &Kernel<Fill>, ints: &Buffer<u32>, floats: &Buffer<f32>) {
/// stream.launch(fill, Launch::linear(1), (ints, 1u32));
/// # }
/// ```
///
/// Another element type, another scalar type, or too few arguments do not:
///
/// ```compile_fail,E0277
/// # use twinhal::{Buffer, Kernel, Launch, Stream};
/// # twinhal::kernel!(Fill(out: &mut [u32], value: u32));
/// # fn f(stream: &Stream, fill: &Kernel<Fill>, ints: &Buffer<u32>, floats: &Buffer<f32>) {
/// stream.launch(fill, Launch::linear(1), (floats, 1u32));
/// # }
/// ```
///
/// ```compile_fail,E0277
/// # use twinhal::{Buffer, Kernel, Launch, Stream};
/// # twinhal::kernel!(Fill(out: &mut [u32], value: u32));
/// # fn f(stream: &Stream, fill: &Kernel<Fill>, ints: &Buffer<u32>, floats: &Buffer<f32>) {
/// stream.launch(fill, Launch::linear(1), (ints, 1u64));
/// # }
/// ```
///
/// ```compile_fail,E0277
/// # use twinhal::{Buffer, Kernel, Launch, Stream};
/// # twinhal::kernel!(Fill(out: &mut [u32], value: u32));
/// # fn f(stream: &Stream, fill: &Kernel<Fill>, ints: &Buffer<u32>, floats: &Buffer<f32>) {
/// stream.launch(fill, Launch::linear(1), (ints,));
/// # }
/// ```
#[diagnostic::on_unimplemented(message = "`{Self}` does not match the kernel's parameters")]
pub trait Arguments<P: Parameters> {
    #[doc(hidden)]
    fn pack<'a>(&'a self, packer: &mut Packer<'a, '_>) -> Result<P::Facts>;
}

/// A value that can be passed for a parameter with the marker `M`.
#[diagnostic::on_unimplemented(message = "`{Self}` cannot be passed for a `{M}` parameter")]
pub trait Pass<M: Marker> {
    #[doc(hidden)]
    fn pack<'a>(&'a self, packer: &mut Packer<'a, '_>) -> M::Fact;
}

/// An argument that kernels on several streams use at once on purpose, usually through atomics.
///
/// Launches that all pass the bytes as `Concurrent` need no order among themselves. They are still
/// ordered with any other access, so forgetting to wait before reading the result is still found.
///
/// ```
/// # use twinhal::{Buffer, Concurrent, Kernel, Launch, Stream};
/// twinhal::kernel!(Count(total: &mut [u32]) requires !total.is_empty());
///
/// # fn example(a: &Stream, count: &Kernel<Count>) -> twinhal::Result<Vec<u32>> {
/// let total = a.zeros::<u32>(1)?;
/// let b = a.fork()?;
/// a.launch(count, Launch::linear(64), (Concurrent(&total),))?;
/// b.launch(count, Launch::linear(64), (Concurrent(&total),))?;
/// a.wait_for(&b)?;
/// a.download(&total)
/// # }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Concurrent<A>(pub A);

#[inline(always)]
fn pointer<'a, T: Pod>(view: View<'a, T>, access: Access, packer: &mut Packer<'a, '_>) -> Extent {
    packer.pointer(Operand::new(view, access));
    Extent { address: view.address(), len: view.len() }
}

fn nullable<'a, T: Pod>(
    view: Option<View<'a, T>>,
    access: Access,
    packer: &mut Packer<'a, '_>,
) -> Option<Extent> {
    if view.is_none() {
        packer.value(&[0; size_of::<u64>()]);
    }
    view.map(|view| pointer(view, access, packer))
}

impl<T: Pod> Pass<Value<T>> for T {
    #[inline(always)]
    fn pack<'a>(&'a self, packer: &mut Packer<'a, '_>) -> T {
        packer.value(bytemuck::bytes_of(self));
        *self
    }
}

impl<T: Pod, A: AsView<Element = T>> Pass<Read<T>> for A {
    #[inline(always)]
    fn pack<'a>(&'a self, packer: &mut Packer<'a, '_>) -> Extent {
        pointer(self.as_view(), Access::Read, packer)
    }
}

impl<T: Pod, A: AsView<Element = T>> Pass<Write<T>> for A {
    #[inline(always)]
    fn pack<'a>(&'a self, packer: &mut Packer<'a, '_>) -> Extent {
        pointer(self.as_view(), Access::Write, packer)
    }
}

impl<T: Pod, A: AsView<Element = T>> Pass<Write<T>> for Concurrent<A> {
    #[inline(always)]
    fn pack<'a>(&'a self, packer: &mut Packer<'a, '_>) -> Extent {
        pointer(self.0.as_view(), Access::Concurrent, packer)
    }
}

// Only `Option<View>` is accepted, so that a bare `None` has a type.
impl<T: Pod> Pass<Optional<Read<T>>> for Option<View<'_, T>> {
    fn pack<'a>(&'a self, packer: &mut Packer<'a, '_>) -> Option<Extent> {
        nullable(*self, Access::Read, packer)
    }
}

impl<T: Pod> Pass<Optional<Write<T>>> for Option<View<'_, T>> {
    fn pack<'a>(&'a self, packer: &mut Packer<'a, '_>) -> Option<Extent> {
        nullable(*self, Access::Write, packer)
    }
}

macro_rules! tensor_maps {
    ($($marker:ident: $access:expr),*) => {$(
        impl<T: Pod> Pass<Mapped<$marker<T>>> for &TensorMap<T> {
            fn pack<'a>(&'a self, packer: &mut Packer<'a, '_>) -> TensorBox {
                packer.tensor_map(&self.bytes, Operand::new(self.view(), $access));
                packer.overhangs |= self.overhangs && $access != Access::Read;
                self.taken
            }
        }
    )*};
}

tensor_maps!(Read: Access::Read, Write: Access::Write);

macro_rules! tuple {
    ($(($M:ident $A:ident $index:tt))*) => {
        impl<$($M: Marker),*> Sealed for ($($M,)*) {}

        impl<$($M: Marker),*> Parameters for ($($M,)*) {
            type Facts = ($($M::Fact,)*);
            const SIZES: Option<&'static [usize]> = Some(&[$($M::SIZE),*]);

            fn types() -> Option<Vec<ArgumentType>> {
                Some(vec![$($M::argument_type()),*])
            }

            #[allow(clippy::unused_unit, reason = "one of the tuples is empty")]
            fn facts(_arguments: &[(&[u8], usize)]) -> Self::Facts {
                ($($M::fact(_arguments[$index].0, _arguments[$index].1),)*)
            }
        }

        #[doc(hidden)]
        impl<$($M: Marker, $A: Pass<$M>),*> Arguments<($($M,)*)> for ($($A,)*) {
            #[inline(always)]
            fn pack<'a>(&'a self, _packer: &mut Packer<'a, '_>) -> Result<($($M::Fact,)*)> {
                Ok(($(self.$index.pack(_packer),)*))
            }
        }
    };
}

/// Calls a macro for each length of a signature, with a marker, an argument and an index for each
/// parameter.
macro_rules! for_each_tuple {
    ($then:ident) => {
        for_each_tuple!($then []
            (M0 A0 0) (M1 A1 1) (M2 A2 2) (M3 A3 3) (M4 A4 4) (M5 A5 5) (M6 A6 6) (M7 A7 7)
            (M8 A8 8) (M9 A9 9) (M10 A10 10) (M11 A11 11) (M12 A12 12) (M13 A13 13) (M14 A14 14)
            (M15 A15 15) (M16 A16 16) (M17 A17 17) (M18 A18 18) (M19 A19 19) (M20 A20 20)
            (M21 A21 21) (M22 A22 22) (M23 A23 23) (M24 A24 24) (M25 A25 25) (M26 A26 26)
            (M27 A27 27) (M28 A28 28) (M29 A29 29) (M30 A30 30) (M31 A31 31) (M32 A32 32)
            (M33 A33 33) (M34 A34 34) (M35 A35 35) (M36 A36 36) (M37 A37 37) (M38 A38 38)
            (M39 A39 39) (M40 A40 40) (M41 A41 41) (M42 A42 42) (M43 A43 43) (M44 A44 44)
            (M45 A45 45) (M46 A46 46) (M47 A47 47) (M48 A48 48) (M49 A49 49) (M50 A50 50)
            (M51 A51 51) (M52 A52 52) (M53 A53 53) (M54 A54 54) (M55 A55 55) (M56 A56 56)
            (M57 A57 57) (M58 A58 58) (M59 A59 59) (M60 A60 60) (M61 A61 61) (M62 A62 62)
            (M63 A63 63)
        );
    };
    ($then:ident [$($done:tt)*]) => {
        $then!($($done)*);
    };
    ($then:ident [$($done:tt)*] $next:tt $($rest:tt)*) => {
        $then!($($done)*);
        for_each_tuple!($then [$($done)* $next] $($rest)*);
    };
}
pub(crate) use for_each_tuple;

for_each_tuple!(tuple);
