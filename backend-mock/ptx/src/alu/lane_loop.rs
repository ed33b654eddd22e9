//! Turns a function on one lane's values into an instruction over a whole warp.

use std::fmt;

use crate::ir::Operands;
use crate::lanes::simd::{Wide, wide_fn};
use crate::lanes::{LaneMask, LaneValue, RegisterFile, Slot, ValueType, VectorRegister, WARP};

type Run = dyn Fn(&mut RegisterFile<'_>, &Operands, LaneMask) + Send + Sync;

/// A lane function, in a loop over the lanes of a warp.
///
/// It is made from a closure whose arguments are the instruction's source operands, in order, and
/// which returns the destination, or a pair of them. It may capture modifiers, and must not panic on
/// any input.
pub(super) struct LaneLoop {
    results: &'static [ValueType],
    arguments: &'static [ValueType],
    run: Box<Run>,
}

impl LaneLoop {
    /// For cheap, branch-free functions: computes all 32 lanes in a loop made to be vectorized.
    /// Whatever `function` calls must be inlined for that to happen.
    pub(super) fn vector<A, F: LaneFunction<A>>(function: F) -> Self {
        Self::of::<A, F>(match Wide::detect() {
            Some(wide) => widened(wide, function),
            // A processor that old is not worth a second vector loop in the program.
            None => return Self::scalar(function),
        })
    }

    /// For costly or rare functions: computes only the active lanes, and compiles to far less code.
    pub(super) fn scalar<A, F: LaneFunction<A>>(function: F) -> Self {
        Self::of::<A, F>(Box::new(move |file, operands, lanes| {
            function.apply(file, operands, lanes, lanes);
        }))
    }

    fn of<A, F: LaneFunction<A>>(run: Box<Run>) -> Self {
        Self { results: F::RESULTS, arguments: F::ARGUMENTS, run }
    }

    /// Whether it takes as many registers for each operand as these types have.
    pub(super) fn fits(&self, results: &[ValueType], arguments: &[ValueType]) -> bool {
        let words = |ty: &ValueType| ty.words();
        [(self.results, results), (self.arguments, arguments)]
            .iter()
            .all(|(own, given)| own.iter().map(words).eq(given.iter().map(words)))
    }

    #[inline(always)]
    pub(super) fn run(&self, file: &mut RegisterFile<'_>, operands: &Operands, lanes: LaneMask) {
        (self.run)(file, operands, lanes);
    }
}

fn widened<A, F: LaneFunction<A>>(_: Wide, function: F) -> Box<Run> {
    wide_fn! {
        fn boxed<A, F: LaneFunction<A>>(function: F) -> Box<Run> {
            // A closure is compiled with the features of the function that makes it.
            Box::new(move |file, operands, lanes| function.apply(file, operands, lanes, 0..WARP))
        }
    }
    // SAFETY: the caller's `Wide` proves that the processor has those features.
    unsafe { boxed(function) }
}

impl fmt::Debug for LaneLoop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "LaneLoop({:?} -> {:?})", self.arguments, self.results)
    }
}

/// What a lane function returns: one value or a pair.
pub(super) trait LaneResults {
    const TYPES: &'static [ValueType];

    fn to_registers(self) -> [u64; 2];
}

impl<T: LaneValue> LaneResults for T {
    const TYPES: &'static [ValueType] = &[T::TYPE];

    #[inline(always)]
    fn to_registers(self) -> [u64; 2] {
        [self.to_register(), 0]
    }
}

impl<T: LaneValue, U: LaneValue> LaneResults for (T, U) {
    const TYPES: &'static [ValueType] = &[T::TYPE, U::TYPE];

    #[inline(always)]
    fn to_registers(self) -> [u64; 2] {
        [self.0.to_register(), self.1.to_register()]
    }
}

/// A closure of one to five [`LaneValue`] arguments, whose types make the tuple `A`.
pub(super) trait LaneFunction<A>: Send + Sync + 'static {
    const RESULTS: &'static [ValueType];
    const ARGUMENTS: &'static [ValueType];

    /// Computes the lanes in `computed` and keeps the results of `lanes`.
    fn apply(
        &self,
        file: &mut RegisterFile<'_>,
        operands: &Operands,
        lanes: LaneMask,
        computed: impl Iterator<Item = usize>,
    );
}

macro_rules! lane_function {
    ($($type:ident $read:ident $index:literal),*) => {
        impl<F, R, $($type: LaneValue),*> LaneFunction<($($type,)*)> for F
        where
            F: Fn($($type),*) -> R + Send + Sync + 'static,
            R: LaneResults,
        {
            const RESULTS: &'static [ValueType] = R::TYPES;
            const ARGUMENTS: &'static [ValueType] = &[$($type::TYPE),*];

            #[inline(always)]
            fn apply(
                &self,
                file: &mut RegisterFile<'_>,
                operands: &Operands,
                lanes: LaneMask,
                computed: impl Iterator<Item = usize>,
            ) {
                let [mut low, mut high, mut second_low, mut second_high] = [VectorRegister::ZERO; 4];
                {
                    $(let $read = file.reader::<$type>(operands.arguments[$index]);)*
                    for lane in computed {
                        let [first, second] = self($($read(lane)),*).to_registers();
                        low.0[lane] = first as u32;
                        high.0[lane] = (first >> 32) as u32;
                        second_low.0[lane] = second as u32;
                        second_high.0[lane] = (second >> 32) as u32;
                    }
                }
                write(file, operands.results[0], R::TYPES[0], [&low, &high], lanes);
                if let [_, ty] = *R::TYPES {
                    write(file, operands.results[1], ty, [&second_low, &second_high], lanes);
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
fn write(
    file: &mut RegisterFile<'_>,
    slot: Slot,
    ty: ValueType,
    halves: [&VectorRegister; 2],
    lanes: LaneMask,
) {
    file.write(slot, halves[0], lanes);
    if ty.words() == 2 {
        file.write(slot.plus(1), halves[1], lanes);
    }
}
