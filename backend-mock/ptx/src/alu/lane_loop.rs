//! Turns a function on one lane's values into an instruction over a whole warp, and one over a block.

use std::fmt;
use std::sync::Arc;

use crate::ir::Operands;
use crate::lanes::simd::{Wide, wide_fn};
use crate::lanes::{BlockFile, Writers};
use crate::lanes::{LaneMask, LaneValue, RegisterFile, Slot, ValueType, VectorRegister, WARP};

type Run = dyn Fn(&mut RegisterFile<'_>, &Operands, LaneMask) + Send + Sync;
type RunBlock = dyn Fn(&BlockFile<'_>, &Operands, Writers<'_>) + Send + Sync;
type Loops = (Box<Run>, Box<RunBlock>);

/// A lane function, in a loop over the lanes of a warp.
///
/// It is made from a closure whose arguments are the instruction's source operands, in order, and
/// which returns the destination, or a pair of them. It may capture modifiers, and must not panic on
/// any input.
pub(super) struct LaneLoop {
    results: &'static [ValueType],
    arguments: &'static [ValueType],
    run: Box<Run>,
    run_block: Box<RunBlock>,
}

impl LaneLoop {
    /// For cheap, branch-free functions: computes all 32 lanes in a loop made to be vectorized.
    /// Whatever `function` calls must be inlined for that to happen.
    pub(super) fn vector<A, F: LaneFunction<A> + Clone>(function: F) -> Self {
        Self::of::<A, F>(match Wide::detect() {
            Some(wide) => widened(wide, function),
            // A processor that old is not worth a second vector loop in the program, and runs nothing in lockstep.
            None => (
                one_by_one(Arc::new(function)),
                Box::new(|_, _, _| unreachable!("lockstep needs a `Wide`")),
            ),
        })
    }

    /// For costly or rare functions: computes only the active lanes, and compiles to far less code.
    pub(super) fn scalar<A, F: LaneFunction<A>>(function: F) -> Self {
        let function = Arc::new(function);
        let run = one_by_one(Arc::clone(&function));
        Self::of::<A, F>((
            run,
            Box::new(move |file, operands, writers| {
                function.apply_to_block(file, operands, writers, |lanes| lanes);
            }),
        ))
    }

    fn of<A, F: LaneFunction<A>>((run, run_block): Loops) -> Self {
        Self { results: F::RESULTS, arguments: F::ARGUMENTS, run, run_block }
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

    #[inline(always)]
    pub(super) fn run_block(
        &self,
        file: &BlockFile<'_>,
        operands: &Operands,
        writers: Writers<'_>,
    ) {
        (self.run_block)(file, operands, writers);
    }
}

fn one_by_one<A, F: LaneFunction<A>>(function: Arc<F>) -> Box<Run> {
    Box::new(move |file, operands, lanes| function.apply(file, operands, lanes, lanes))
}

fn widened<A, F: LaneFunction<A> + Clone>(_: Wide, function: F) -> Loops {
    wide_fn! {
        fn boxed<A, F: LaneFunction<A> + Clone>(function: F) -> Loops {
            let copy = function.clone();
            // A closure is compiled with the features of the function that makes it.
            (
                Box::new(move |file, operands, lanes| function.apply(file, operands, lanes, 0..WARP)),
                Box::new(move |file, operands, writers| copy.apply_to_block(file, operands, writers, |_| 0..WARP)),
            )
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

    /// The same in each warp, where `computed` is told the lanes.
    fn apply_to_block<I: Iterator<Item = usize>>(
        &self,
        file: &BlockFile<'_>,
        operands: &Operands,
        writers: Writers<'_>,
        computed: impl Fn(LaneMask) -> I,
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
                let halves = {
                    $(let $read = file.reader::<$type>(operands.arguments[$index]);)*
                    results(computed, #[inline(always)] |lane| self($($read(lane)),*))
                };
                let (slots, count) = result_words(R::TYPES, operands);
                for word in 0..count {
                    file.write(slots[word], &halves[half_of(R::TYPES, word)], lanes);
                }
            }

            #[inline(always)]
            fn apply_to_block<I: Iterator<Item = usize>>(
                &self,
                file: &BlockFile<'_>,
                operands: &Operands,
                writers: Writers<'_>,
                computed: impl Fn(LaneMask) -> I,
            ) {
                $(let $read = file.row(operands.arguments[$index]);)*
                $(let $read = [$read, if $type::TYPE.words() == 2 { file.row(operands.arguments[$index].plus(1)) } else { $read }];)*
                let ((slots, count), vary) = (result_words(R::TYPES, operands), $($read[0].varies() | $read[1].varies())|*);
                let destination = file.destination(&slots[..count], vary, writers);
                for warp in destination.warps {
                    $(let $read = [$read[0].get(warp), $read[1].get(warp)];)*
                    $(let $read = $type::reader(&$read[0], &$read[1]);)*
                    let lanes = if vary { writers.threads.lanes(warp) } else { LaneMask::ALL };
                    let halves = results(computed(lanes), #[inline(always)] |lane| self($($read(lane)),*));
                    for word in 0..count {
                        destination.cells[word][warp].set(halves[half_of(R::TYPES, word)]);
                    }
                }
                file.finish(&destination, &slots[..count], writers);
            }
        }
    };
}

lane_function!(A a 0);
lane_function!(A a 0, B b 1);
lane_function!(A a 0, B b 1, C c 2);
lane_function!(A a 0, B b 1, C c 2, D d 3);
lane_function!(A a 0, B b 1, C c 2, D d 3, E e 4);

/// The low and the high words of the first result, and then of the second, in the lanes that are `computed`.
#[inline(always)]
fn results<R: LaneResults>(
    computed: impl Iterator<Item = usize>,
    function: impl Fn(usize) -> R,
) -> [VectorRegister; 4] {
    let [mut low, mut high, mut second_low, mut second_high] = [VectorRegister::ZERO; 4];
    for lane in computed {
        let [first, second] = function(lane).to_registers();
        low.0[lane] = first as u32;
        high.0[lane] = (first >> 32) as u32;
        second_low.0[lane] = second as u32;
        second_high.0[lane] = (second >> 32) as u32;
    }
    [low, high, second_low, second_high]
}

/// The registers of results of these `types`, and how many those are.
#[inline(always)]
fn result_words(types: &[ValueType], operands: &Operands) -> ([Slot; 4], usize) {
    let slot = |word| operands.results[half_of(types, word) / 2].plus(half_of(types, word) % 2);
    (
        [slot(0), slot(1), slot(2), slot(3)],
        types[0].words() + types.get(1).map_or(0, |ty| ty.words()),
    )
}

/// Which of the four [`results`] goes to register number `word` of those.
#[inline(always)]
fn half_of(types: &[ValueType], word: usize) -> usize {
    if word < types[0].words() { word } else { (word + 2 - types[0].words()).min(3) }
}
