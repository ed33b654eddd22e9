//! Shuffles, votes and the like, where just the lanes that each mask names have come.
//!
//! They are taken to order no accesses, so a kernel that relies on that goes to the interpreter.

use crate::exec::exchange::{Exchange, Participants};
use crate::ir::{Collective, CollectiveKind};
use crate::lanes::{BlockFile, LaneMask, VectorRegister, Wide, Writers};
use crate::memory::Source;

#[inline(always)]
pub(super) fn run(
    wide: Wide,
    file: &BlockFile<'_>,
    collective: &Collective,
    writers: Writers<'_>,
) -> Option<()> {
    wide.run(
        #[inline(always)]
        || {
            let members = file.row(collective.members?);
            let (mut rows, count) = ([members; 3], collective.arguments.len());
            rows.iter_mut()
                .zip(&collective.arguments)
                .for_each(|(row, &slot)| *row = file.row(slot));
            let destination = file.destination(&collective.results, true, writers);
            for (warp, lanes) in writers.threads.iter() {
                let participants = &Participants { lanes, masks: members.get(warp) };
                for group in participants.groups() {
                    LaneMask::from_fn(|lane| participants.masks.0[lane] == group.0)
                        .includes(group)
                        .then_some(())?;
                }
                let mut arguments = [VectorRegister::ZERO; 3];
                for index in 0..count {
                    arguments[index].blend(&rows[index].get(warp), lanes);
                }
                let exchange = Exchange { participants, arguments, taint: None };
                let (results, taint) = match collective.kind {
                    CollectiveKind::Shuffle(mode) => {
                        exchange.shuffle(mode, Some(|_, _| Source::default()))
                    }
                    kind => exchange.combine(kind),
                };
                taint.is_none().then_some(())?;
                for (cells, &result) in
                    destination.cells[..collective.results.len()].iter().zip(&results)
                {
                    cells[warp].set(result);
                }
            }
            file.finish(&destination, &collective.results, writers);
            Some(())
        },
    )
}
