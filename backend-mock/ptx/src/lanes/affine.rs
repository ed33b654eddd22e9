//! Values that are affine in a thread's index, as most indices and addresses are.

/// What thread (0, 0, 0) has, and then what a step along each axis adds, modulo 2³².
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Affine(pub [u32; 4]);

impl Affine {
    #[inline(always)]
    pub(crate) fn uniform(word: u32) -> Self {
        Self([word, 0, 0, 0])
    }

    #[inline(always)]
    pub(crate) fn is_uniform(self) -> bool {
        self.0[1] | self.0[2] | self.0[3] == 0
    }

    #[inline(always)]
    pub(crate) fn at(self, [x, y, z]: [u32; 3]) -> u32 {
        let [base, along_x, along_y, along_z] = self.0;
        let steps = along_x.wrapping_mul(x).wrapping_add(along_y.wrapping_mul(y));
        base.wrapping_add(steps).wrapping_add(along_z.wrapping_mul(z))
    }

    /// The same in whole numbers, `signed` or not, unless it wraps round in a block whose `last` thread is there.
    #[inline(always)]
    pub(crate) fn unwrapped(self, signed: bool, last: [u32; 3]) -> Option<[i64; 4]> {
        let signed_at = |index: usize| i64::from(self.0[index] as i32);
        let least = if signed { i32::MIN.into() } else { 0 };
        let terms = [
            if signed { signed_at(0) } else { self.0[0].into() },
            signed_at(1),
            signed_at(2),
            signed_at(3),
        ];
        let [lowest, highest] = extremes(terms, last);
        (least <= lowest && highest <= least + i64::from(u32::MAX)).then_some(terms)
    }
}

/// The least and the greatest value of some `terms`, which have far less than 64 bits, in a block whose `last` thread is there.
#[inline(always)]
pub(crate) fn extremes(terms: [i64; 4], last: [u32; 3]) -> [i64; 2] {
    let (mut lowest, mut highest) = (terms[0], terms[0]);
    for axis in 0..3 {
        let whole = terms[axis + 1] * i64::from(last[axis]);
        (lowest, highest) = (lowest + whole.min(0), highest + whole.max(0));
    }
    [lowest, highest]
}
