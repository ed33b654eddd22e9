//! Atomic updates of global memory on their way to the draft.
//!
//! Nothing reads what they make, and their order does not matter. So they are sorted by their pages, and each page is
//! locked once for many.

use super::Attempt;
use crate::alu::AtomicUpdate;
use crate::memory::PAGE;

const BUCKETS: usize = 256;
const BUCKET_LENGTH: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Updates {
    /// What all of a launch's do, and to how many bytes.
    kind: Option<(AtomicUpdate, usize)>,
    /// Addresses and operands, by the low bits of their pages' numbers.
    buckets: Vec<Vec<(u64, [u8; 8])>>,
}

impl Updates {
    /// Call it before the first is added.
    #[inline(always)]
    pub(super) fn expect(&mut self, meaning: AtomicUpdate, bytes: usize) {
        self.kind = Some((meaning, bytes));
        self.buckets.resize_with(BUCKETS, Vec::new);
    }

    #[inline(always)]
    pub(super) fn add<const N: usize>(
        &mut self,
        attempt: &Attempt<'_>,
        address: u64,
        operand: [u8; N],
    ) -> Option<()> {
        let (index, mut wide) = ((address / PAGE) as usize % BUCKETS, [0; 8]);
        wide[..N].copy_from_slice(&operand);
        self.buckets[index].push((address, wide));
        if self.buckets[index].len() == BUCKET_LENGTH {
            self.flush(attempt, index)
        } else {
            Some(())
        }
    }

    pub(super) fn finish(mut self, attempt: &Attempt<'_>) -> Option<()> {
        (0..self.buckets.len()).try_for_each(|index| self.flush(attempt, index))
    }

    #[inline(never)]
    fn flush(&mut self, Attempt { pages, draft, .. }: &Attempt<'_>, index: usize) -> Option<()> {
        let (updates, (meaning, bytes)) = (self.buckets[index].drain(..), self.kind?);
        match bytes {
            4 => draft.update::<4, _>(pages, updates, |element, operand| {
                apply(meaning, element, &operand)
            }),
            _ => draft.update::<8, _>(pages, updates, |element, operand| {
                apply(meaning, element, &operand)
            }),
        }
    }
}

/// Updates `element` by the first bytes of `operand`.
#[inline(always)]
pub(super) fn apply<const N: usize>(meaning: AtomicUpdate, element: &mut [u8; N], operand: &[u8]) {
    let widen = |bytes: &[u8]| {
        let mut wide = [0; 16];
        wide[..N].copy_from_slice(&bytes[..N]);
        u128::from_le_bytes(wide)
    };
    let new = meaning(widen(element), widen(operand), 0);
    element.copy_from_slice(&new.to_le_bytes()[..N]);
}
