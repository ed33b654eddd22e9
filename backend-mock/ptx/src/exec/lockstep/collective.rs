//! Shuffles, votes and the like, where just the lanes that each mask names have come.
//!
//! They are taken to order no accesses, so a kernel that relies on that goes to the interpreter.

use super::super::exchange::{Exchange, Participants};
use crate::ir::{Collective, CollectiveKind};
use crate::lanes::{BlockFile, LaneMask, Row, VectorRegister, Wide, Writers};
use crate::memory::Source;

#[inline(never)]
pub(super) fn run(
    wide: Wide,
    file: &mut BlockFile,
    collective: &Collective,
    writers: Writers<'_>,
) -> Option<()> {
    wide.run(
        #[inline(always)]
        || {
            let (members, mut rows, mut slots) =
                (file.row(collective.members?), [Row::default(); 3], [Default::default(); 2]);
            rows.iter_mut()
                .zip(&collective.arguments)
                .for_each(|(row, &slot)| *row = file.row(slot));
            slots.iter_mut().zip(&collective.results).for_each(|(own, &slot)| *own = slot);
            let count = collective.results.len().min(slots.len());
            let destination = file.destination((slots, count), true, writers);
            for (warp, lanes) in writers.threads.iter() {
                let participants = &Participants { lanes, masks: file.values[members.at(warp)] };
                for group in participants.groups() {
                    LaneMask::from_fn(|lane| participants.masks.0[lane] == group.0)
                        .includes(group)
                        .then_some(())?;
                }
                let mut arguments = [VectorRegister::ZERO; 3];
                for (argument, row) in
                    arguments.iter_mut().zip(rows).take(collective.arguments.len())
                {
                    argument.blend(&file.values[row.at(warp)], lanes);
                }
                let exchange = Exchange { participants, arguments, taint: None };
                let (results, taint) = match collective.kind {
                    CollectiveKind::Shuffle(mode) => {
                        exchange.shuffle(mode, Some(|_, _| Source::default()))
                    }
                    kind => exchange.combine(kind),
                };
                taint.is_none().then_some(())?;
                for (row, result) in destination.rows[..count].iter().zip(&results) {
                    file.values[row.at(warp)].blend(result, lanes | destination.spare);
                }
            }
            Some(())
        },
    )
}
