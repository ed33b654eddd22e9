//! A clock's entries in a few bytes each.

use twinhal_base::vector_clock::Timestamp;

use super::clock::Time;
use crate::lanes::{LaneMask, WARP};

/// Keys come in groups, such as those of a warp's threads.
pub(super) const GROUP: u64 = WARP as u64;

/// The entries of some members of one group, which have one time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    pub group: u64,
    pub time: Time,
    pub members: LaneMask,
}

impl Run {
    pub(super) fn entries(self) -> impl Iterator<Item = Timestamp> {
        let Self { group, time, members } = self;
        members.map(move |member| Timestamp { key: group * GROUP + member as u64, time })
    }
}

/// Writes three numbers for each run of `entries`, which are in order: how far the group is from the
/// last, the time, and which members. Each takes a byte for every seven bits.
pub(super) fn encode(entries: &[Timestamp]) -> Vec<u8> {
    let (mut encoded, mut last_group) = (Vec::new(), 0);
    for run in entries.chunk_by(|a, b| (a.key / GROUP, a.time) == (b.key / GROUP, b.time)) {
        let members = match run {
            [only] => only.key % GROUP,
            _ => GROUP + run.iter().map(|entry| 1 << (entry.key % GROUP)).sum::<u64>(),
        };
        let group = run[0].key / GROUP;
        let step = group - std::mem::replace(&mut last_group, group);
        for mut number in [step, run[0].time.into(), members] {
            while number >= 0x80 {
                encoded.push(number as u8 | 0x80);
                number >>= 7;
            }
            encoded.push(number as u8);
        }
    }
    encoded
}

pub(super) fn decode(encoded: &[u8]) -> impl Iterator<Item = Run> {
    let number =
        |bytes: &[u8]| bytes.iter().rfold(0, |high, &byte| high << 7 | u64::from(byte & 0x7f));
    let (mut numbers, mut group) = (encoded.split_inclusive(|&byte| byte < 0x80).map(number), 0);
    std::iter::from_fn(move || {
        let (step, time, members) = (numbers.next()?, numbers.next()?, numbers.next()?);
        group += step;
        let members = LaneMask(members.checked_sub(GROUP).unwrap_or_else(|| 1 << members) as u32);
        Some(Run { group, time: time as Time, members })
    })
}
