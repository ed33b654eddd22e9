//! Atomic updates of global memory on their way to the draft.
//!
//! Nothing reads what they make, and neither their order nor their grouping matters. So those of one address are combined
//! while they come close together. The rest are sorted by their pages, and each page is locked once for many.

use super::Attempt;
use crate::alu::AtomicUpdate;
use crate::memory::PAGE;

const RECENT: usize = 512;
const MAX_BUCKETS: u64 = 4096;
const BUCKET_LENGTH: usize = 64;

/// An address and an operand.
type Update = (u64, [u8; 8]);

/// No update has this address.
const VACANT: u64 = 0;

#[derive(Debug, Default)]
pub(super) struct Updates {
    /// What all of a launch's do, and to how many bytes.
    kind: Option<(AtomicUpdate, usize)>,
    /// By the low bits of their elements' numbers.
    recent: Vec<Update>,
    /// By the low bits of their pages' numbers. There are a power of two.
    buckets: Vec<Vec<Update>>,
}

impl Updates {
    /// Call it before any is added.
    #[inline(always)]
    pub(super) fn expect(&mut self, attempt: &Attempt<'_>, meaning: AtomicUpdate, bytes: usize) {
        if self.kind.replace((meaning, bytes)).is_none() {
            let pages =
                attempt.written.ranges().map(|range| (range.end - range.start) / PAGE).max();
            self.buckets.resize(
                pages.unwrap_or(0).min(MAX_BUCKETS).next_power_of_two() as usize,
                Vec::new(),
            );
            self.recent.resize(RECENT, (VACANT, [0; 8]));
        }
    }

    #[inline(always)]
    pub(super) fn add<const N: usize>(
        &mut self,
        attempt: &Attempt<'_>,
        address: u64,
        operand: [u8; N],
    ) -> Option<()> {
        let (recent, mut wide) = (&mut self.recent[address as usize / N % RECENT], [0; 8]);
        if recent.0 == address {
            apply::<N>(self.kind?.0, recent.1.first_chunk_mut()?, &operand);
            return Some(());
        }
        wide[..N].copy_from_slice(&operand);
        let evicted = std::mem::replace(recent, (address, wide));
        self.sort(attempt, evicted)
    }

    pub(super) fn finish(mut self, attempt: &Attempt<'_>) -> Option<()> {
        std::mem::take(&mut self.recent)
            .into_iter()
            .try_for_each(|update| self.sort(attempt, update))?;
        (0..self.buckets.len()).try_for_each(|index| self.flush(attempt, index))
    }

    #[inline(always)]
    fn sort(&mut self, attempt: &Attempt<'_>, update: Update) -> Option<()> {
        let index = (update.0 / PAGE) as usize & (self.buckets.len() - 1);
        if update.0 != VACANT {
            self.buckets[index].push(update);
        }
        if self.buckets[index].len() == BUCKET_LENGTH {
            self.flush(attempt, index)
        } else {
            Some(())
        }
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
