//! Turns a function on one lane's values into an instruction over a whole warp.

use std::fmt;

use super::Fusion;
use crate::lanes::simd::{Wide, wide_fn};
use crate::lanes::{Column, Frame, Lane, LaneMask, Shape, Slot, WARP};

/// How undefined bits in an operation's arguments reach its results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Spread {
    /// Any undefined bit spoils every result.
    Everywhere,
    /// The result packs two halves. A half depends on the same half of each argument that is as wide
    /// as the result, and on all of any other argument.
    ByHalves,
    /// The result packs its first two arguments, converted, with the first in the upper half.
    Packed,
    /// A result bit depends on the argument bits at and below its place: sums and differences.
    Upward,
    /// As `Upward`, but a defined zero in one of the first two arguments hides the other.
    Product,
    /// A result bit depends on the same bit of the first three arguments, and is defined if they
    /// settle it whatever their undefined bits are: `and`, `or`, `xor`, `not`, `lop3`.
    Bitwise,
    /// Bits are only moved, copied or zeroed, so the operation itself, run on the masks of undefined
    /// bits, tells where they land: selects, shifts, permutes, bit fields, integer conversions.
    /// Bit `i` of `steering` marks argument `i` as choosing the movement rather than being moved.
    Moved { steering: u8 },
    /// For each byte of the result, and each of the first three arguments, the set of that argument's
    /// bytes that it depends on.
    Bytes([[u8; 3]; 4]),
}

/// Where an operation's results go and its arguments come from.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Operands {
    pub results: [Slot; 2],
    pub arguments: [Slot; 5],
}

type Run = dyn Fn(&mut Frame<'_>, &Operands, LaneMask) + Send + Sync;

/// What a register-to-register instruction computes.
///
/// It is made from a closure whose arguments are the instruction's source operands, in order, and
/// which returns the destination, or a pair of them. The closure's [`Lane`] types give the operands'
/// widths. It may capture modifiers, and must not panic on any input.
pub(crate) struct Operation {
    pub results: &'static [Shape],
    pub arguments: &'static [Shape],
    pub spread: Spread,
    pub fusion: Option<Fusion>,
    run: Box<Run>,
}

impl Operation {
    /// For cheap, branch-free functions: computes all 32 lanes in a loop made to be vectorized.
    /// Whatever `function` calls must be inlined for that to happen.
    pub(crate) fn vector<A, F: LaneFunction<A>>(function: F) -> Self {
        Self::of::<A, F>(match Wide::detect() {
            Some(wide) => widened(wide, function),
            // A processor that old is not worth a second vector loop in the program.
            None if cfg!(target_arch = "x86_64") => return Self::scalar(function),
            None => Box::new(move |frame, operands, lanes| {
                function.apply(frame, operands, lanes, 0..WARP);
            }),
        })
    }

    /// For costly or rare functions: computes only the active lanes, and compiles to far less code.
    pub(crate) fn scalar<A, F: LaneFunction<A>>(function: F) -> Self {
        Self::of::<A, F>(Box::new(move |frame, operands, lanes| {
            function.apply(frame, operands, lanes, lanes);
        }))
    }

    fn of<A, F: LaneFunction<A>>(run: Box<Run>) -> Self {
        Self {
            results: F::RESULTS,
            arguments: F::ARGUMENTS,
            spread: Spread::Everywhere,
            fusion: None,
            run,
        }
    }

    /// Replaces the default rule, [`Spread::Everywhere`].
    pub(crate) fn spreading(self, spread: Spread) -> Self {
        Self { spread, ..self }
    }

    pub(crate) fn fusing(self, fusion: Option<Fusion>) -> Self {
        Self { fusion, ..self }
    }

    #[inline(always)]
    pub(crate) fn run(&self, frame: &mut Frame<'_>, operands: &Operands, lanes: LaneMask) {
        (self.run)(frame, operands, lanes);
    }
}

fn widened<A, F: LaneFunction<A>>(_: Wide, function: F) -> Box<Run> {
    wide_fn! {
        fn boxed<A, F: LaneFunction<A>>(function: F) -> Box<Run> {
            // A closure is compiled with the features of the function that makes it.
            Box::new(move |frame, operands, lanes| function.apply(frame, operands, lanes, 0..WARP))
        }
    }
    // SAFETY: the caller's `Wide` proves that the processor has those features.
    unsafe { boxed(function) }
}

impl fmt::Debug for Operation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Operation({:?} -> {:?})", self.arguments, self.results)
    }
}

/// What a lane function returns: one value or a pair.
pub(crate) trait LaneResults {
    const SHAPES: &'static [Shape];

    fn to_registers(self) -> [u64; 2];
}

impl<T: Lane> LaneResults for T {
    const SHAPES: &'static [Shape] = &[T::SHAPE];

    #[inline(always)]
    fn to_registers(self) -> [u64; 2] {
        [self.to_register(), 0]
    }
}

impl<T: Lane, U: Lane> LaneResults for (T, U) {
    const SHAPES: &'static [Shape] = &[T::SHAPE, U::SHAPE];

    #[inline(always)]
    fn to_registers(self) -> [u64; 2] {
        [self.0.to_register(), self.1.to_register()]
    }
}

/// A closure of one to five [`Lane`] arguments, whose types make the tuple `A`.
pub(crate) trait LaneFunction<A>: Send + Sync + 'static {
    const RESULTS: &'static [Shape];
    const ARGUMENTS: &'static [Shape];

    /// Computes the lanes in `computed` and keeps the results of `lanes`.
    fn apply(
        &self,
        frame: &mut Frame<'_>,
        operands: &Operands,
        lanes: LaneMask,
        computed: impl Iterator<Item = usize>,
    );
}

macro_rules! lane_function {
    ($($type:ident $read:ident $index:literal),*) => {
        impl<F, R, $($type: Lane),*> LaneFunction<($($type,)*)> for F
        where
            F: Fn($($type),*) -> R + Send + Sync + 'static,
            R: LaneResults,
        {
            const RESULTS: &'static [Shape] = R::SHAPES;
            const ARGUMENTS: &'static [Shape] = &[$($type::SHAPE),*];

            #[inline(always)]
            fn apply(
                &self,
                frame: &mut Frame<'_>,
                operands: &Operands,
                lanes: LaneMask,
                computed: impl Iterator<Item = usize>,
            ) {
                let [mut low, mut high, mut second_low, mut second_high] = [Column::ZERO; 4];
                {
                    $(let $read = frame.reader::<$type>(operands.arguments[$index]);)*
                    for lane in computed {
                        let [first, second] = self($($read(lane)),*).to_registers();
                        low.0[lane] = first as u32;
                        high.0[lane] = (first >> 32) as u32;
                        second_low.0[lane] = second as u32;
                        second_high.0[lane] = (second >> 32) as u32;
                    }
                }
                keep(frame, operands.results[0], R::SHAPES[0], [&low, &high], lanes);
                if let [_, shape] = *R::SHAPES {
                    keep(frame, operands.results[1], shape, [&second_low, &second_high], lanes);
                }
            }
        }
    };
}

lane_function!(A a 0);
lane_function!(A a 0, B b 1);
lane_function!(A a 0, B b 1, C c 2);
lane_function!(A a 0, B b 1, C c 2, D d 3);
lane_function!(A a 0, B b 1, C c 2, D d 3, E e 4);

#[inline(always)]
fn keep(frame: &mut Frame<'_>, slot: Slot, shape: Shape, halves: [&Column; 2], lanes: LaneMask) {
    frame.write(slot, halves[0], lanes);
    if shape.columns() == 2 {
        frame.write(slot.plus(1), halves[1], lanes);
    }
}
