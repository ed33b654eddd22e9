//! Which lane holds which element of a matrix.

use crate::ir::Shape;
use crate::isa::{Mnemonic, Rejection, Type};

/// How a matrix is stored, as whether it is row by row.
pub(super) const ORDERS: &[(&str, bool)] = &[("row", true), ("col", false)];

impl Shape {
    pub(super) fn take(mnemonic: &mut Mnemonic<'_>) -> Result<Self, Rejection> {
        let shape = mnemonic.take_with(|name| {
            let (m, rest) = name.strip_prefix('m')?.split_once('n')?;
            let (n, k) = rest.split_once('k')?;
            Some(Self { m: m.parse().ok()?, n: n.parse().ok()?, k: k.parse().ok()? })
        });
        shape.ok_or_else(|| Rejection::invalid("a shape is missing"))
    }

    /// Whether `wmma` has this shape for multiplicands of type `ty`.
    pub(super) fn suits_wmma(self, ty: Type) -> bool {
        use Type::{B1, Bf16, F16, F64, S4, S8, Tf32, U4, U8};
        matches!(
            (ty, [self.m, self.n, self.k]),
            (F16 | Bf16 | S8 | U8, [16, 16, 16] | [8, 32, 16] | [32, 8, 16])
                | (Tf32, [16, 16, 8])
                | (F64, [8, 8, 4])
                | (S4 | U4, [8, 8, 32])
                | (B1, [8, 8, 128])
        )
    }

    pub(super) fn refusal(self) -> Rejection {
        Rejection::invalid(format!(
            "shape .m{}n{}k{} does not go with these types and layouts",
            self.m, self.n, self.k
        ))
    }
}

/// An element's place. In `A` and `B`, `inner` is the index that is summed over; in `C` and `D` it
/// is the column.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Position {
    pub outer: u32,
    pub inner: u32,
}

const fn outer(step: u32) -> Position {
    Position { outer: step, inner: 0 }
}

const fn inner(step: u32) -> Position {
    Position { outer: 0, inner: step }
}

/// The powers of two from `first` up to but without `limit`.
fn doublings(first: u32, limit: u32) -> impl Iterator<Item = u32> {
    (first.ilog2()..limit.ilog2()).map(|exponent| 1 << exponent)
}

/// A fragment's layout. Every one is linear: each bit of a lane's number, and each bit of an
/// element's number within the lane, stands for a fixed step through the matrix.
#[derive(Clone, Debug)]
pub(super) struct Layout {
    pub element_bits: u32,
    lane_steps: [Position; 5],
    element_steps: Vec<Position>,
}

impl Layout {
    /// `A` and `B`. Four neighbouring lanes share a stretch of one row of `A` or column of `B`, a
    /// register each.
    pub(super) fn multiplicands(shape: Shape, element_bits: u32) -> [Self; 2] {
        let packed = (32 / element_bits).max(1);
        let layout = |extent: u32, interleaved: bool| {
            let split = if interleaved { extent.min(16) } else { 8 };
            let element_steps = (doublings(1, packed).map(inner))
                .chain(doublings(8, split).map(outer))
                .chain(doublings(4 * packed, shape.k).map(inner))
                .chain(doublings(split, extent).map(outer))
                .collect();
            let lane_steps = [inner(packed), inner(2 * packed), outer(1), outer(2), outer(4)];
            Self { element_bits, lane_steps, element_steps }
        };
        [layout(shape.m, true), layout(shape.n, shape.n > shape.m)]
    }

    /// `C` or `D`. A product that is wider than tall is computed transposed.
    pub(super) fn accumulator(shape: Shape, element_bits: u32) -> Self {
        let (long, short) = (shape.m.max(shape.n), shape.m.min(shape.n));
        let [along, across] = if shape.n > shape.m { [inner, outer] } else { [outer, inner] };
        let element_steps = [across(1)]
            .into_iter()
            .chain(doublings(8, long).map(along))
            .chain(doublings(8, short).map(across))
            .collect();
        Self {
            element_bits,
            lane_steps: [across(2), across(4), along(1), along(2), along(4)],
            element_steps,
        }
    }

    /// A multiplicand of `mma.m8n8k4` on `f16`, whose four independent products are taken as the
    /// diagonal blocks of one.
    pub(super) fn quad_multiplicand(lane_holds_inner: bool) -> Self {
        let [by_lane, by_element] = if lane_holds_inner { [outer, inner] } else { [inner, outer] };
        let lane_steps = [by_lane(1), by_lane(2), outer(8), outer(16), outer(4)];
        Self { element_bits: 16, lane_steps, element_steps: vec![by_element(1), by_element(2)] }
    }

    /// The accumulator that goes with [`quad_multiplicand`](Self::quad_multiplicand).
    pub(super) fn quad_accumulator(element_bits: u32) -> Self {
        let [by_lane, by_element] =
            if element_bits == 16 { [outer(2), inner(2)] } else { [inner(2), outer(2)] };
        let block = |step| Position { outer: step, inner: step };
        let lane_steps = [outer(1), by_lane, block(8), block(16), outer(4)];
        Self { element_bits, lane_steps, element_steps: vec![inner(1), by_element, inner(4)] }
    }

    /// Repeats the elements until they fill eight registers, as `wmma` does with `f16`
    /// multiplicands.
    pub(super) fn repeated(mut self) -> Self {
        self.element_steps.resize(4, Position::default());
        self
    }

    /// How many elements each lane holds.
    pub(super) fn elements(&self) -> u32 {
        1 << self.element_steps.len()
    }

    /// How many of them come before any that is [repeated](Self::repeated).
    pub(super) fn distinct_elements(&self) -> u32 {
        1 << self.element_steps.iter().take_while(|step| step.outer + step.inner > 0).count()
    }

    pub(super) fn words(&self) -> usize {
        (self.elements() * self.element_bits / 32) as usize
    }

    pub(super) fn position(&self, lane: usize, element: u32) -> Position {
        let number = element << 5 | lane as u32;
        let steps = self.lane_steps.iter().chain(&self.element_steps).enumerate();
        steps.filter(|(bit, _)| number >> bit & 1 != 0).fold(
            Position::default(),
            |sum, (_, step)| Position {
                outer: sum.outer + step.outer,
                inner: sum.inner + step.inner,
            },
        )
    }
}
