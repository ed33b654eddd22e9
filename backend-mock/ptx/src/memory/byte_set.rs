//! Sets of the bytes of a small memory.

use std::ops::Range;

use crate::lanes::WARP;

/// A bit for each byte. The ranges that its methods take are not empty.
#[derive(Clone, Debug, Default)]
pub(crate) struct ByteSet<W>(pub W);

const BITS: usize = u64::BITS as usize;

/// The first and the last word of `range`, each with the bits of it that are not before or after that.
#[inline(always)]
fn ends(range: &Range<usize>) -> [(usize, u64); 2] {
    let last = range.end - 1;
    [
        (range.start / BITS, u64::MAX << (range.start % BITS)),
        (last / BITS, u64::MAX >> (!last % BITS)),
    ]
}

impl<W: AsRef<[u64]> + AsMut<[u64]>> ByteSet<W> {
    #[inline(always)]
    pub(crate) fn has_any(&self, range: &Range<usize>) -> bool {
        self.differs(range, 0)
    }

    #[inline(always)]
    pub(crate) fn has_all(&self, range: &Range<usize>) -> bool {
        !self.differs(range, u64::MAX)
    }

    /// Whether any bit of `range` is not as in `expected`.
    #[inline(always)]
    fn differs(&self, range: &Range<usize>, expected: u64) -> bool {
        let (words, [(first, head), (last, tail)]) = (self.0.as_ref(), ends(range));
        if first == last {
            return (words[first] ^ expected) & head & tail != 0;
        }
        let outer = (words[first] ^ expected) & head | (words[last] ^ expected) & tail;
        if outer != 0 || first + 1 == last {
            return outer != 0;
        }
        words[first + 1..last].iter().fold(outer, |any, word| any | word ^ expected) != 0
    }

    #[inline(always)]
    pub(crate) fn insert(&mut self, range: &Range<usize>) {
        let (words, [(first, head), (last, tail)]) = (self.0.as_mut(), ends(range));
        if first == last {
            return words[first] |= head & tail;
        }
        words[first] |= head;
        if first + 1 < last {
            words[first + 1..last].fill(u64::MAX);
        }
        words[last] |= tail;
    }

    /// Whether it has the `N` bytes at each of `offsets`, which are multiples of that.
    #[inline(never)]
    pub(crate) fn has_elements<const N: usize>(&self, offsets: &[u32; WARP]) -> bool {
        let shifted =
            |&offset: &u32| self.0.as_ref()[offset as usize / BITS] >> (offset % u64::BITS);
        !offsets.iter().map(shifted).fold(u64::MAX, |all, bits| all & bits) << (BITS - N) == 0
    }

    #[inline(never)]
    pub(crate) fn insert_elements<const N: usize>(&mut self, offsets: &[u32; WARP]) {
        for &offset in offsets {
            self.0.as_mut()[offset as usize / BITS] |=
                u64::MAX >> (BITS - N) << (offset % u64::BITS);
        }
    }

    /// Adds what `other` has of `range`.
    pub(crate) fn insert_from(&mut self, other: &Self, range: &Range<usize>) {
        let [(first, head), (last, tail)] = ends(range);
        for index in first..=last {
            let inside =
                if index == first { head } else { !0 } & if index == last { tail } else { !0 };
            self.0.as_mut()[index] |= other.0.as_ref()[index] & inside;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_behave_as_their_bytes_do() {
        let mut rng = fastrand::Rng::with_seed(0);
        for _ in 0..300 {
            let (mut set, mut bytes) = (ByteSet([0; 5]), [false; 320]);
            for _ in 0..6 {
                let start = rng.usize(..320);
                let longest = 1 << rng.u8(..9);
                let range = start..(start + rng.usize(1..=longest)).min(320);
                assert_eq!(set.has_any(&range), bytes[range.clone()].contains(&true));
                assert_eq!(set.has_all(&range), !bytes[range.clone()].contains(&false));
                let mut part = ByteSet([0; 5]);
                part.insert_from(&set, &range);
                assert!((0..320).all(|at| part.has_any(&(at..at + 1)) == (bytes[at] && range.contains(&at))));
                set.insert(&range);
                bytes[range].fill(true);
            }
        }
    }
}
