//! Finds *bursts*: loads from one address register at different offsets, as an unrolled loop over a tile has.
//!
//! The lanes' addresses lie alike in all of them. So the first looks at the addresses, tests the bounds and
//! tells the observer for all, and fetches their values into some *places*. The others only copy those.
//!
//! No thread can tell, as a burst has no branch, no synchronization and no store to its state space among it.

use smallvec::SmallVec;

use super::Site;
use crate::ir::{Access, Instruction, Op, Pc, Use};
use crate::isa::Space;

/// How many words can have been fetched ahead.
const PLACES: usize = u64::BITS as usize;

/// How far the other loads may be from a burst's first, in bytes.
const MAX_DISTANCE_IN_GLOBAL: u64 = 2048;
const MAX_DISTANCE_IN_SHARED: u64 = 1 << 16;

#[derive(Debug)]
pub(crate) struct Burst {
    /// That of its first load, with the lowest offset of any.
    pub access: Access,
    /// The greatest displacement.
    pub reach: u32,
    pub loads: Vec<BurstLoad>,
    /// A bit for the first place of each load.
    pub places: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct BurstLoad {
    pub site: u32,
    /// How far its offset is past the lowest. That is a multiple of its size.
    pub displacement: u32,
    /// Where its first word goes.
    pub place: u8,
}

/// The loads so far of a burst that may go on, each with its place.
type Candidate<'a> = SmallVec<[(&'a Access, usize); 4]>;

/// The bursts of `code`, which has these `sites`. Its loads `may_be_plain`, or are left out.
pub(super) fn find(
    code: &[Instruction],
    sites: &[Site],
    may_be_plain: fn(&Access) -> bool,
) -> Vec<Burst> {
    let (mut bursts, mut open, mut next_place) = (Vec::new(), Vec::<Candidate<'_>>::new(), 0);
    let mut end = |open: &mut Vec<Candidate<'_>>, ends: &dyn Fn(&Access) -> bool| {
        open.retain(|loads| {
            let goes_on = !ends(loads[0].0);
            bursts.extend((!goes_on && loads.len() > 1).then(|| Burst::of(loads)));
            goes_on
        });
    };
    for (pc, instruction) in (0..).zip(code) {
        match &instruction.op {
            Op::Compute { .. } | Op::Special { .. } => {}
            Op::Load { access, .. } if may_be_plain(access) => {
                if next_place + access.words() > PLACES {
                    end(&mut open, &|_| true);
                }
                next_place = if open.is_empty() { 0 } else { next_place };
                if can_take_part(code, pc, access) {
                    match open.iter_mut().find(|loads| are_alike(loads[0].0, access, sites)) {
                        Some(loads) => loads.push((access, next_place)),
                        None => open.push(Candidate::from_slice(&[(access, next_place)])),
                    }
                    next_place += access.words();
                }
            }
            Op::Store { access, .. } if may_be_plain(access) && access.space.is_some() => {
                let is_shared = |access: &Access| access.space == Some(Space::Shared);
                end(&mut open, &|load| is_shared(load) == is_shared(access));
            }
            _ => end(&mut open, &|_| true),
        }
        if !open.is_empty() {
            instruction.visit_registers(|register, usage| {
                let is_base = |load: &Access| {
                    load.base.registers(1 + usize::from(load.wide)).contains(&register)
                };
                if usage == Use::Write {
                    end(&mut open, &is_base);
                }
            });
        }
    }
    end(&mut open, &|_| true);
    bursts
}

/// Whether the load at `pc`, which makes `access`, may be in a burst.
fn can_take_part(code: &[Instruction], pc: Pc, access: &Access) -> bool {
    const MAX_GAP: usize = 32;
    // The barrier check names each thread's last access to shared memory, so that is made on its own.
    let is_followed = || {
        let mut later = code[pc as usize + 1..].iter().take(MAX_GAP);
        later.find(|it| !matches!(it.op, Op::Compute { .. })).is_some_and(|next| {
            matches!(next, Instruction { guard: None, op: Op::Load { access, .. } | Op::Store { access, .. }, .. }
                if access.space == Some(Space::Shared))
        })
    };
    code[pc as usize].guard.is_none()
        && match access.space {
            Some(Space::Shared) => access.bytes >= 4 && is_followed(),
            space => space.is_some(),
        }
}

/// Whether two loads differ only in their offsets, and those are not far apart.
fn are_alike(first: &Access, other: &Access, sites: &[Site]) -> bool {
    let form = |it: &Access| {
        (it.base, it.wide, it.space, it.bytes, sites[it.site as usize].annotations.awaited)
    };
    let is_shared = first.space == Some(Space::Shared);
    let distance = first.offset.abs_diff(other.offset);
    form(first) == form(other)
        && distance <= if is_shared { MAX_DISTANCE_IN_SHARED } else { MAX_DISTANCE_IN_GLOBAL }
        && distance.is_multiple_of(first.bytes.into())
}

impl Burst {
    fn of(loads: &Candidate<'_>) -> Self {
        let first = loads[0].0;
        let offset = loads.iter().fold(first.offset, |lowest, (load, _)| lowest.min(load.offset));
        let loads = Vec::from_iter(loads.iter().map(|&(load, place)| BurstLoad {
            site: load.site,
            displacement: (load.offset - offset) as u32,
            place: place as u8,
        }));
        let reach = loads.iter().fold(0, |reach, load| load.displacement.max(reach));
        let places = loads.iter().fold(0, |places, load| places | 1 << load.place);
        Self { access: Access { offset, ..*first }, reach, loads, places }
    }

    /// How many places it takes to hold it.
    #[inline(always)]
    pub(crate) fn room(&self) -> usize {
        self.places.ilog2() as usize + self.access.words()
    }
}
