//! Declaring signatures.

use std::fmt::Debug;

/// Declares a kernel's signature, as a type for [`Module::kernel`](crate::Module::kernel).
///
/// ```
/// // extern "C" __global__ void axpy(float a, const float *x, float *y, unsigned n)
/// twinhal::kernel!(
///     /// Computes `y += a * x`.
///     pub Axpy = "axpy"(a: f32, x: &[f32], y: &mut [f32], n: u32)
///     requires n as usize <= x.len().min(y.len())
/// );
///
/// // Generic, with its name given at run time, and a pointer that may be null.
/// twinhal::kernel!(
///     Scale<T>(x: &mut [T], factor: T, bias: Option<&[T]>, n: u32)
///     requires n as usize <= x.len() && bias.is_none_or(|b| b.len() == 1)
/// );
///
/// // A condition on the launch: each block writes one sum.
/// twinhal::kernel!(
///     Sum = "sum"(x: &[f32], sums: &mut [f32], n: u32)
///     requires |launch| n as usize <= x.len() && launch.grid.x as usize <= sums.len()
/// );
///
/// // No condition can say that the indices are in range, so each launch is unsafe.
/// twinhal::kernel!(unsafe Gather = "gather"(table: &[f32], indices: &[u32], out: &mut [f32]));
/// ```
///
/// | parameter | in CUDA | argument | in the condition |
/// |---|---|---|---|
/// | `&[T]` | `const T *` | any [`AsView`](crate::AsView) | an [`Extent`](crate::signature::Extent) |
/// | `&mut [T]` | `T *` | the same, or [`Concurrent`](crate::Concurrent) | an `Extent` |
/// | `Option` of either | a pointer or null | `Option<View>` | `Option<Extent>` |
/// | `&TensorMap<T>`, `&mut TensorMap<T>` | `const __grid_constant__ CUtensorMap` | a [`&TensorMap`](crate::TensorMap) | a [`TensorBox`](crate::signature::TensorBox) |
/// | any [`Pod`](crate::Pod) type | a scalar or a struct | a value of it | the value |
///
/// There can be up to 64 parameters. One buffer can be passed for several, to work in place.
/// [Binding](crate::Module::kernel) compares their number, sizes and types with the kernel's.
///
/// The condition is tested at every launch and update, and the safety of launches rests on it. Do
/// its arithmetic in a type that cannot overflow, such as `u64` for a product of two `u32`.
#[macro_export]
macro_rules! kernel {
    ($(#[$doc:meta])* $vis:vis unsafe $name:ident $($rest:tt)*) => {
        $crate::__kernel!(@head [$(#[$doc])* $vis $name] [] $($rest)*);
    };
    ($(#[$doc:meta])* $vis:vis $name:ident $($rest:tt)*) => {
        $crate::__kernel!(@head [$(#[$doc])* $vis $name] [Checked] $($rest)*);
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __kernel {
    (@head $item:tt $checked:tt $(<$($T:ident),+>)? $(= $symbol:literal)? ($($list:tt)*) $($condition:tt)*) => {
        $crate::__kernel!(@list [$item [$($($T)+)?] $checked [$($symbol)?] [$($condition)*]] [] $($list)*,);
    };

    // Maps one parameter at a time to its marker.
    (@list $head:tt [$($done:tt)*] $name:ident: &[$T:ty], $($rest:tt)*) => {
        $crate::__kernel!(@list $head [$($done)* $name: $crate::signature::Read<$T>,] $($rest)*);
    };
    (@list $head:tt [$($done:tt)*] $name:ident: &mut [$T:ty], $($rest:tt)*) => {
        $crate::__kernel!(@list $head [$($done)* $name: $crate::signature::Write<$T>,] $($rest)*);
    };
    (@list $head:tt [$($done:tt)*] $name:ident: Option<&[$T:ty]>, $($rest:tt)*) => {
        $crate::__kernel!(@list $head
            [$($done)* $name: $crate::signature::Optional<$crate::signature::Read<$T>>,] $($rest)*);
    };
    (@list $head:tt [$($done:tt)*] $name:ident: Option<&mut [$T:ty]>, $($rest:tt)*) => {
        $crate::__kernel!(@list $head
            [$($done)* $name: $crate::signature::Optional<$crate::signature::Write<$T>>,] $($rest)*);
    };
    (@list $head:tt [$($done:tt)*] $name:ident: &TensorMap<$T:ty>, $($rest:tt)*) => {
        $crate::__kernel!(@list $head
            [$($done)* $name: $crate::signature::Mapped<$crate::signature::Read<$T>>,] $($rest)*);
    };
    (@list $head:tt [$($done:tt)*] $name:ident: &mut TensorMap<$T:ty>, $($rest:tt)*) => {
        $crate::__kernel!(@list $head
            [$($done)* $name: $crate::signature::Mapped<$crate::signature::Write<$T>>,] $($rest)*);
    };
    (@list $head:tt [$($done:tt)*] $name:ident: $T:ty, $($rest:tt)*) => {
        $crate::__kernel!(@list $head [$($done)* $name: $crate::signature::Value<$T>,] $($rest)*);
    };

    (@list [$item:tt $generics:tt $checked:tt $symbol:tt []] $list:tt $(,)?) => {
        $crate::__kernel!(@emit $item $generics $checked $symbol $list launch true);
    };
    (@list [$item:tt $generics:tt $checked:tt $symbol:tt [requires |$launch:ident| $test:expr]] $list:tt $(,)?) => {
        $crate::__kernel!(@emit $item $generics $checked $symbol $list $launch $test);
    };
    (@list [$item:tt $generics:tt $checked:tt $symbol:tt [requires $test:expr]] $list:tt $(,)?) => {
        $crate::__kernel!(@emit $item $generics $checked $symbol $list launch $test);
    };

    (@emit [$(#[$doc:meta])* $vis:vis $name:ident] [$($T:ident)*] $checked:tt $symbol:tt
        [$($parameter:ident: $marker:ty,)*] $launch:ident $test:expr
    ) => {
        $(#[$doc])*
        #[derive(Debug)]
        $vis struct $name<$($T),*>(::core::marker::PhantomData<($($T,)*)>);

        impl<$($T: $crate::Pod),*> $crate::signature::Signature for $name<$($T),*> {
            type Parameters = ($($marker,)*);
            const PARAMETER_NAMES: &'static [&'static str] = &[$(::core::stringify!($parameter)),*];
            const IS_SAFE: bool = $crate::__kernel!(@is_safe $checked);

            #[inline]
            fn requires(
                ($($parameter,)*): <Self::Parameters as $crate::signature::Parameters>::Facts,
                $launch: &$crate::Launch,
            ) -> ::core::result::Result<(), ::std::string::String> {
                #[allow(unused_imports)]
                use $crate::signature::{ShowAnything as _, ShowDebug as _};
                if $test {
                    return ::core::result::Result::Ok(());
                }
                let values = [
                    $((&$crate::signature::Show(::core::stringify!($parameter), &$parameter)).show(),)*
                    ::std::format!("grid = {}, block = {}", $launch.grid, $launch.block),
                ];
                let test = ::core::stringify!($test);
                ::core::result::Result::Err(::std::format!("it requires `{test}`, but {}", values.join(", ")))
            }
        }

        $crate::__kernel!(@checked $name [$($T)*] $checked);
        $crate::__kernel!(@named $name [$($T)*] $symbol);
    };

    (@is_safe [Checked]) => { true };
    (@is_safe []) => { false };
    (@checked $name:ident [$($T:ident)*] [Checked]) => {
        // SAFETY: the signature is not declared `unsafe`, so binding it makes the promise.
        unsafe impl<$($T: $crate::Pod),*> $crate::signature::Checked for $name<$($T),*> {}
    };
    (@named $name:ident [$($T:ident)*] [$symbol:literal]) => {
        impl<$($T: $crate::Pod),*> $crate::signature::Named for $name<$($T),*> {
            const NAME: &'static str = $symbol;
        }
    };
    (@$absent:ident $name:ident $generics:tt []) => {};
}

/// A named argument in the report of an unmet condition. Method resolution picks [`ShowDebug`]
/// where the type has `Debug`, and [`ShowAnything`] otherwise.
#[derive(Debug)]
pub struct Show<'a, T>(pub &'static str, pub &'a T);

#[doc(hidden)]
pub trait ShowDebug {
    fn show(&self) -> String;
}

impl<T: Debug> ShowDebug for Show<'_, T> {
    fn show(&self) -> String {
        format!("{} = {:?}", self.0, self.1)
    }
}

#[doc(hidden)]
pub trait ShowAnything {
    fn show(&self) -> String;
}

impl<T> ShowAnything for &Show<'_, T> {
    fn show(&self) -> String {
        format!("{} = _", self.0)
    }
}
