//! The registers and constants that one function's instructions can name.

use super::{LaneMask, LaneValue, VectorRegister};

/// Names a register or a constant of a [`RegisterFile`]. The later words of a wide value follow it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Slot(u32);

impl Slot {
    const CONSTANT: u32 = 1 << 31;

    pub(crate) const fn register(index: usize) -> Self {
        Self(index as u32)
    }

    pub(crate) const fn constant(index: usize) -> Self {
        Self(index as u32 | Self::CONSTANT)
    }

    #[inline(always)]
    pub(crate) fn is_constant(self) -> bool {
        self.0 & Self::CONSTANT != 0
    }

    #[inline(always)]
    pub(crate) fn index(self) -> usize {
        (self.0 & !Self::CONSTANT) as usize
    }

    /// The indices of the registers of an operand that is `words` long. A constant has none.
    #[inline(always)]
    pub(crate) fn registers(self, words: usize) -> std::ops::Range<usize> {
        self.index()..self.index() + if self.is_constant() { 0 } else { words }
    }

    /// Its `N` words, for a function whose registers start at `base`. A constant's number is past the end of
    /// any registers, so one test does for both its kind and its bounds.
    #[inline(always)]
    pub(crate) fn find<'a, const N: usize>(
        self,
        registers: &'a [VectorRegister],
        base: usize,
        constants: &'a [VectorRegister],
    ) -> &'a [VectorRegister] {
        let (register, constant) = (base + self.0 as usize, (self.0 ^ Self::CONSTANT) as usize);
        if N == 1 {
            let word = if register < registers.len() {
                &registers[register]
            } else {
                &constants[constant]
            };
            return std::slice::from_ref(word);
        }
        registers.get(register..register + N).unwrap_or_else(|| &constants[constant..constant + N])
    }

    /// Its place in a list in which registers and constants take turns.
    #[inline(always)]
    pub(crate) fn interleaved(self) -> usize {
        self.0.rotate_left(1) as usize
    }

    /// The slot `words` further on.
    #[inline(always)]
    pub(crate) fn plus(self, words: usize) -> Self {
        Self(self.0 + words as u32)
    }
}

/// A set of registers that may seem to have more than it does: a Bloom filter, with one bit for each.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct RegisterFilter(u64);

impl RegisterFilter {
    pub(crate) const EMPTY: Self = Self(0);
    pub(crate) const ALL: Self = Self(u64::MAX);
    /// Registers that are a multiple of this apart share a bit.
    pub(crate) const PERIOD: usize = u64::BITS as usize;

    #[inline(always)]
    pub(crate) fn insert(&mut self, register: usize) {
        self.0 |= 1 << (register % Self::PERIOD);
    }

    #[inline(always)]
    pub(crate) fn may_have(self, register: usize) -> bool {
        self.0 >> (register % Self::PERIOD) & 1 != 0
    }

    /// Also removes those that share its bit.
    pub(crate) fn remove(&mut self, register: usize) {
        self.0 &= !(1 << (register % Self::PERIOD));
    }

    /// The same registers, numbered from `base`.
    #[inline(always)]
    pub(crate) fn relative_to(self, base: usize) -> Self {
        Self(self.0.rotate_right(base as u32))
    }

    #[inline(always)]
    pub(crate) fn may_overlap(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }
}

impl std::ops::BitOrAssign for RegisterFilter {
    #[inline(always)]
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

/// One warp's view of the function that it is running.
#[derive(Debug)]
pub(crate) struct RegisterFile<'a> {
    pub registers: &'a mut [VectorRegister],
    pub constants: &'a [VectorRegister],
}

impl RegisterFile<'_> {
    #[inline(always)]
    pub(crate) fn get(&self, slot: Slot) -> &VectorRegister {
        &slot.find::<1>(self.registers, 0, self.constants)[0]
    }

    /// A function from a lane's number to its value in `slot`.
    #[inline(always)]
    pub(crate) fn reader<T: LaneValue>(&self, slot: Slot) -> impl Fn(usize) -> T + Copy + '_ {
        let (low, high) = match T::TYPE.words() {
            1 => (self.get(slot), &VectorRegister::ZERO),
            _ => {
                let pair = slot.find::<2>(self.registers, 0, self.constants);
                (&pair[0], &pair[1])
            }
        };
        T::reader(low, high)
    }

    /// Writes the words of `lanes` to a register.
    #[inline(always)]
    pub(crate) fn write(&mut self, slot: Slot, vector: &VectorRegister, lanes: LaneMask) {
        self.registers[slot.0 as usize].blend(vector, lanes);
    }
}
