//! All that a replay uses, as the claims of one command.

use std::sync::Arc;

use crate::Result;
use crate::lifetime::{Claim, Kind, Ledger};
use crate::order::{Call, Point, Repeat, When};
use crate::stream::Queue;

#[derive(Debug)]
pub(super) struct Footprint {
    /// Those with the same resource and access do not overlap.
    claims: Vec<Claim<'static>>,
    pub(super) touches_pinned: bool,
    /// The replays so far on the latest stream.
    repeat: Option<Arc<Repeat<Queue>>>,
}

impl Footprint {
    pub(super) fn new<'a>(claims: impl Iterator<Item = &'a Claim<'a>>) -> Self {
        let mut claims: Vec<_> = claims.filter(|c| c.range.len > 0).map(Claim::to_static).collect();
        claims.sort_unstable_by_key(|c| (c.resource.key(), c.access as u8, c.range.start));
        claims.dedup_by(|next, last| {
            let joins = (next.resource == last.resource && next.access == last.access)
                && next.range.start <= last.range.end();
            if joins {
                last.range.len = last.range.len.max(next.range.end() - last.range.start);
            }
            joins
        });
        let touches_pinned = claims.iter().any(|claim| claim.resource.kind() == Kind::Pinned);
        Self { claims, touches_pinned, repeat: None }
    }

    /// Checks and records a replay at `point`. After the first on a stream, that concerns only the
    /// claims that other commands have disturbed.
    pub(super) fn claim(
        &mut self,
        ledger: &mut Ledger,
        point: &Point<Queue>,
        call: Call,
    ) -> Result<()> {
        let due = Repeat::due(&self.repeat, point, self.claims.len());
        for claim in due.iter().map(|&index| &self.claims[index]) {
            claim.check(&ledger[claim.resource.key()], &When { point, call, repeat: None })?;
        }
        let repeat = Repeat::issue(&mut self.repeat, point, call);
        for index in due {
            let (claim, repeat) = (&self.claims[index], Some((repeat, index)));
            claim.record(&mut ledger[claim.resource.key()], &When { point, call, repeat });
        }
        Ok(())
    }
}

impl Drop for Footprint {
    fn drop(&mut self) {
        self.repeat.iter().for_each(|repeat| repeat.end());
    }
}
