//! Which view or variable of a launch an access is made through.

use std::ops::Range;
use std::sync::Arc;

use smallvec::SmallVec;

use crate::analysis::{Action, Derivations, Object, Provenance, Referent, Root};
use crate::ir::{GLOBAL_START, window};
use crate::isa::Space;
use crate::lanes::Slot;
use crate::memory::{Allocation, Allocations, HEAP};
use crate::report::Place;

/// A range that a launch may access: a view or a variable.
#[derive(Clone, Debug)]
pub(crate) struct AccessibleRange {
    pub name: String,
    pub space: Space,
    pub range: Range<u64>,
    pub writable: bool,
    /// Whether every write to it is a finding of the bounds check.
    pub immutable: bool,
    /// Whether all that the kernel does through it is to make atomic updates, for the whole GPU, whose results it
    /// does not use.
    pub is_only_updated: bool,
    /// Whether all that it does through it is atomic for the whole GPU, and it releases nothing to other blocks.
    pub is_only_atomic: bool,
    pub root: Option<Root>,
}

impl AccessibleRange {
    pub(crate) fn new(
        name: &str,
        space: Space,
        range: Range<u64>,
        writable: bool,
        root: Option<Root>,
    ) -> Self {
        Self {
            name: name.into(),
            space,
            range,
            writable,
            immutable: false,
            is_only_updated: false,
            is_only_atomic: false,
            root,
        }
    }

    /// Whether no two accesses that are rightly made through it conflict.
    #[inline(always)]
    pub(crate) fn cannot_race(&self) -> bool {
        self.immutable || self.is_only_updated
    }

    #[inline(always)]
    pub(crate) fn permits(&self, range: &Range<u64>, shared: bool, writes: bool) -> bool {
        self.holds(range) && (self.writable || !writes) && (self.space == Space::Shared) == shared
    }

    #[inline(always)]
    fn grants(&self, request: &Request) -> bool {
        self.permits(&request.range, request.shared, request.writes)
    }

    #[inline(always)]
    pub(crate) fn holds(&self, range: &Range<u64>) -> bool {
        self.range.start <= range.start && range.end <= self.range.end
    }

    /// What reports call it.
    pub(crate) fn name<'a>(&'a self, allocations: &'a Allocations) -> &'a str {
        let holder = allocations.at_or_before(self.range.start).filter(|_| self.name.is_empty());
        holder.map_or(&*self.name, |holder| &holder.label)
    }

    /// The generic address of its first byte.
    fn generic_start(&self) -> u64 {
        let window = if self.space == Space::Shared { u64::from(window::SHARED) << 32 } else { 0 };
        window | self.range.start
    }

    /// Whether the generic `address` is in it, or at its end.
    fn touches(&self, address: u64) -> bool {
        address.wrapping_sub(self.generic_start()) <= self.range.end - self.range.start
    }

    fn is_live(&self, allocations: &Allocations) -> bool {
        self.space == Space::Shared || allocations.holds(&self.range)
    }
}

/// One thread's access to global, constant or shared memory, or the extent of a warp's.
#[derive(Clone, Debug)]
pub(crate) struct Request {
    /// That of its pointer.
    pub referent: Referent,
    pub shared: bool,
    pub range: Range<u64>,
    pub writes: bool,
}

#[derive(Debug)]
pub(crate) struct Regions {
    regions: Vec<AccessibleRange>,
    /// The regions' indices in order of address, each with the furthest end so far.
    by_address: Vec<(usize, u64)>,
    /// The allocations that arguments point to, where a launch may touch the whole of each.
    wholes: Vec<AccessibleRange>,
    derivations: Arc<Derivations>,
    /// What each of the kernel's roots is in this launch.
    roots: Vec<Referent>,
    /// For each root that is one region, where that is among the regions and then the wholes.
    homes: Vec<u32>,
}

impl Regions {
    /// `arguments` are the launch's.
    pub(crate) fn new(
        mut regions: Vec<AccessibleRange>,
        provenance: &Provenance,
        arguments: &[u8],
        allocations: &Allocations,
    ) -> Self {
        let mut by_address: Vec<_> =
            regions.iter().map(|region| region.range.end).enumerate().collect();
        by_address.sort_unstable_by_key(|&(index, _)| (regions[index].range.start, index));
        for at in 1..by_address.len() {
            by_address[at].1 = by_address[at].1.max(by_address[at - 1].1);
        }
        mark_immutable(&mut regions, &by_address);
        let roots = vec![Referent::NUMBER; provenance.roots().len()];
        let (wholes, derivations, homes) = Default::default();
        let mut all = Self { regions, by_address, wholes, derivations, roots, homes };
        all.refresh(allocations);
        all.bind_roots(provenance, arguments, allocations);
        all.derivations =
            provenance.derivations(all.roots.iter().map(|&it| it != Referent::NUMBER));
        let home = |root: &Referent| match root.object() {
            Object::Region(index) => index,
            _ => u32::MAX,
        };
        all.homes = all.roots.iter().map(home).collect();
        all
    }

    fn bind_roots(&mut self, provenance: &Provenance, arguments: &[u8], allocations: &Allocations) {
        for (index, region) in (0..).zip(&self.regions) {
            if let Some(root) = region.root.and_then(|root| provenance.root_index(root)) {
                self.roots[root] = Object::Region(index).into();
            }
        }
        // A pointer that has no view of its own, such as a field of a struct, has those that it points to.
        let words = arguments.as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes));
        for (index, &root) in provenance.roots().iter().enumerate() {
            let (Root::Argument(offset), Referent::NUMBER) = (root, self.roots[index]) else {
                continue;
            };
            let bytes = arguments[offset as usize..].first_chunk();
            let value = bytes.map_or(0, |&bytes| u64::from_le_bytes(bytes));
            let Some(home) = allocations.extent_at(value) else { continue };
            // A view that no argument points to has to be reached through some other pointer.
            let is_spare = |view: &AccessibleRange| {
                view.root.is_none() && !words.clone().any(|it| view.touches(it))
            };
            let has_spare_view = self.overlapping(&home).any(is_spare);
            self.roots[index] = match has_spare_view {
                true => Object::Allocation(home.start).into(),
                false => self.pointed_to(value, allocations),
            };
        }
    }

    /// Makes accesses to the allocations that arguments point to as quick to check as those to views.
    /// `writes` are the sites that may write global memory, or synchronize through it.
    pub(crate) fn open_allocations(
        &mut self,
        writes: impl Iterator<Item = u32>,
        allocations: &Allocations,
    ) {
        let referents = writes.map(|site| self.of_access(site).map(Referent::object));
        let written =
            referents.map(|it| it.filter(|it| !matches!(it, Object::Number | Object::Unknown)));
        let written: Option<Vec<_>> = written.collect();
        for (root, object) in self.roots.iter().map(|root| root.object()).enumerate() {
            let Object::Allocation(start) = object else { continue };
            let Some(Allocation { range, .. }) = allocations.holding(&(start..start)) else {
                continue;
            };
            if self.overlapping(range).next().is_none() {
                let mut whole = AccessibleRange::new("", Space::Global, range.clone(), true, None);
                whole.immutable = written.as_ref().is_some_and(|it| !it.contains(&object));
                self.homes[root] = (self.regions.len() + self.wholes.len()) as u32;
                self.wholes.push(whole);
            }
        }
    }

    /// Sets a `flag` of each global region that none of the sites in `others` can reach.
    pub(crate) fn mark_unreached(
        &mut self,
        others: impl Iterator<Item = u32>,
        allocations: &Allocations,
        flag: impl Fn(&mut AccessibleRange) -> &mut bool,
    ) {
        let reach = |site| match self.of_access(site)?.object() {
            Object::Local(_) => Some(0..0),
            Object::Region(index) => Some(self.regions[index as usize].range.clone()),
            Object::Allocation(start) => allocations.extent_at(start),
            _ => None,
        };
        let Some(mut reached) = others.map(reach).collect::<Option<Vec<_>>>() else { return };
        reached.sort_unstable_by_key(|range| (range.start, range.end));
        reached.dedup();
        for region in self.regions.iter_mut().chain(&mut self.wholes) {
            let overlaps = |other: &Range<u64>| {
                other.start < region.range.end && region.range.start < other.end
            };
            *flag(region) = region.space == Space::Global && !reached.iter().any(overlaps);
        }
    }

    /// The size of the allocations that [stand for views](Self::open_allocations).
    pub(crate) fn whole_bytes(&self) -> u64 {
        self.wholes.iter().fold(0, |all, it| all.saturating_add(it.range.end - it.range.start))
    }

    /// Empties the regions that have been freed.
    pub(crate) fn refresh(&mut self, allocations: &Allocations) {
        let regions = self.regions.iter_mut().chain(&mut self.wholes);
        for region in regions.filter(|region| !region.is_live(allocations)) {
            region.range.end = region.range.start;
        }
    }

    pub(crate) fn all(&self) -> &[AccessibleRange] {
        &self.regions
    }

    pub(crate) fn overlapping(
        &self,
        range: &Range<u64>,
    ) -> impl Iterator<Item = &AccessibleRange> + use<'_> {
        self.indices(range).map(|index| &self.regions[index])
    }

    fn indices(&self, range: &Range<u64>) -> impl Iterator<Item = usize> + use<'_> {
        let Range { start, end } = *range;
        let before =
            self.by_address.partition_point(|&(index, _)| self.regions[index].range.start < end);
        (self.by_address[..before].iter().rev())
            .take_while(move |&&(_, furthest)| furthest > start)
            .map(|&(index, _)| index)
            .filter(move |&index| self.regions[index].range.end > start)
    }

    #[inline(always)]
    pub(crate) fn actions(&self) -> &[Option<Action>] {
        &self.derivations.actions
    }

    /// What one of the analysis's referents is in this launch.
    #[inline(always)]
    pub(crate) fn bound(&self, referent: Referent) -> Referent {
        if let Object::Root(index) = referent.object() {
            self.roots[index as usize]
        } else {
            referent
        }
    }

    /// The referent of the access at `site`, if it is always the same.
    #[inline(always)]
    pub(crate) fn of_access(&self, site: u32) -> Option<Referent> {
        Some(self.bound(self.derivations.bases[site as usize]?))
    }

    /// Which of the kernel's roots the address at `site` is derived from, if that is always the same.
    #[inline(always)]
    pub(crate) fn root_of(&self, site: u32) -> Option<usize> {
        match self.derivations.bases[site as usize]?.object() {
            Object::Root(root) => Some(root as usize),
            _ => None,
        }
    }

    /// The region that the access at `site` is meant for, if that is always one and the same.
    #[inline(always)]
    pub(crate) fn home_of(&self, site: u32) -> Option<&AccessibleRange> {
        let index = self.homes[self.root_of(site)?] as usize;
        match index.checked_sub(self.regions.len()) {
            None => Some(&self.regions[index]),
            Some(index) => self.wholes.get(index),
        }
    }

    #[inline(always)]
    pub(crate) fn of_constant(&self, slot: Slot) -> Referent {
        self.bound(self.derivations.constants[slot.index()])
    }

    /// The referent of a generic address of which nothing else is known.
    pub(crate) fn pointed_to(&self, address: u64, allocations: &Allocations) -> Referent {
        let own = match (address >> 32) as u32 {
            window::SHARED => address & u64::from(u32::MAX),
            _ if address >= GLOBAL_START || HEAP.contains(&address) => address,
            _ => return Referent::NUMBER,
        };
        let near = self.indices(&(own.saturating_sub(1)..own.saturating_add(1)));
        let mut touching = near.filter(|&index| self.regions[index].touches(address));
        match (touching.next(), touching.next()) {
            (Some(only), None) => Object::Region(only as u32),
            (Some(_), Some(_)) => Object::Touching(address),
            _ => allocations
                .extent_at(address)
                .map_or(Object::Number, |it| Object::Allocation(it.start)),
        }
        .into()
    }

    /// What a pointer with this `value` and `referent` is meant for in a later launch, unless that is what it
    /// points to. Views last for one launch, so all that is sure of a pointer outside its own is its allocation.
    pub(crate) fn in_later_launches(
        &self,
        referent: Referent,
        value: u64,
        allocations: &Allocations,
    ) -> Option<Referent> {
        match referent.object() {
            Object::Unknown | Object::Allocation(_) => Some(referent),
            Object::Region(index) if self.regions[index as usize].touches(value) => None,
            _ => Some(
                Object::Allocation(allocations.extent_at(self.anchor(referent)?)?.start).into(),
            ),
        }
    }

    /// A generic address in the object that `referent` stands for, or at its end.
    fn anchor(&self, referent: Referent) -> Option<u64> {
        match referent.object() {
            Object::Region(index) => Some(self.regions[index as usize].generic_start()),
            Object::Touching(address) | Object::Allocation(address) => Some(address),
            _ => None,
        }
    }

    /// The anchor of the referent of `request`, if that is in the state space that it accesses.
    fn anchor_for(&self, request: &Request) -> Option<u64> {
        let is_shared = |anchor: &u64| anchor >> 32 == u64::from(window::SHARED);
        self.anchor(request.referent).filter(|anchor| is_shared(anchor) == request.shared)
    }

    /// Whether the pointer of `request` may be meant for `region`.
    fn is_meant(
        &self,
        request: &Request,
        region: &AccessibleRange,
        allocations: &Allocations,
    ) -> bool {
        match (request.referent.object(), self.anchor_for(request)) {
            (_, None) => true,
            (Object::Region(index), _) => std::ptr::eq(region, &self.regions[index as usize]),
            (Object::Touching(address), _) => region.touches(address),
            (_, Some(start)) => {
                allocations.extent_at(region.range.start).is_some_and(|it| it.start == start)
            }
        }
    }

    /// Whether the pointer of `request` may be meant for the allocation or block at `start`, as a whole.
    pub(crate) fn is_meant_for_whole(&self, request: &Request, start: u64) -> bool {
        self.anchor_for(request).is_none() || request.referent.object() == Object::Allocation(start)
    }

    /// The region that an access is made through, if it stays inside one that permits it.
    #[inline(always)]
    pub(crate) fn find(
        &self,
        request: &Request,
        allocations: &Allocations,
    ) -> Option<&AccessibleRange> {
        match request.referent.object() {
            Object::Region(index) if self.regions[index as usize].grants(request) => {
                Some(&self.regions[index as usize])
            }
            Object::Allocation(start) if !self.wholes.is_empty() => {
                let whole = self.wholes.iter().find(|whole| whole.range.start == start);
                whole.filter(|it| it.grants(request)).or_else(|| self.search(request, allocations))
            }
            _ => self.search(request, allocations),
        }
    }

    #[inline(never)]
    fn search(&self, request: &Request, allocations: &Allocations) -> Option<&AccessibleRange> {
        let mut candidates = self.overlapping(&request.range);
        candidates
            .find(|region| region.grants(request) && self.is_meant(request, region, allocations))
    }

    /// The region that an access was meant for, as far as can be told.
    pub(crate) fn nearest(
        &self,
        request: &Request,
        allocations: &Allocations,
    ) -> Option<&AccessibleRange> {
        let (address, anchor) = (request.range.start, self.anchor_for(request));
        let home = allocations.near(address).map(|home| home.range.start..=home.range.end);
        let is_close = |region: &&AccessibleRange| match (anchor, request.shared) {
            (Some(_), _) => self.is_meant(request, region, allocations),
            (None, true) => region.space == Space::Shared,
            (None, false) => home.as_ref().is_some_and(|home| home.contains(&region.range.start)),
        };
        self.regions.iter().filter(is_close).min_by_key(|region| distance(&region.range, address))
    }

    /// Names the memory that a pointer with `referent` reaches at `address`, or was meant for.
    pub(crate) fn place(
        &self,
        referent: Referent,
        space: Space,
        address: u64,
        allocations: &Allocations,
    ) -> Place {
        let shared = space == Space::Shared;
        let space = if shared { Space::Shared } else { Space::Global };
        let range = address..address.saturating_add(1);
        let request = Request { referent, shared, range, writes: false };
        let anchor = self.anchor_for(&request).unwrap_or(address);
        if HEAP.contains(&anchor) {
            let heap = allocations.heap();
            let named = |block| Place::new(space, address, "malloc", &block);
            let block = heap.freed_at(address).or_else(|| heap.near(anchor));
            return block.map_or_else(|| Place::unnamed(space, address), named);
        }
        let in_allocation =
            |holder: &Allocation| Place::new(space, address, &holder.label, &holder.range);
        let freed = allocations.freed_at(address).map(in_allocation);
        let in_region = self.nearest(&request, allocations).map(|region| {
            Place::new(region.space, address, region.name(allocations), &region.range)
        });
        (freed.or(in_region).or_else(|| allocations.near(anchor).map(in_allocation)))
            .unwrap_or_else(|| Place::unnamed(space, address))
    }
}

fn mark_immutable(regions: &mut [AccessibleRange], by_address: &[(usize, u64)]) {
    // Each writable region's start, in order, and the furthest end of those so far.
    let mut writable = SmallVec::<[(u64, u64); 8]>::new();
    for region in by_address.iter().map(|&(index, _)| &regions[index]).filter(|it| it.writable) {
        let furthest = writable.last().map_or(0, |&(_, end)| end);
        writable.push((region.range.start, furthest.max(region.range.end)));
    }
    for AccessibleRange { range, immutable, .. } in regions {
        let before = writable.partition_point(|&(start, _)| start < range.end);
        *immutable = writable[..before].last().is_none_or(|&(_, end)| end <= range.start);
    }
}

/// How far `address` is outside `range`.
pub(crate) fn distance(range: &Range<u64>, address: u64) -> u64 {
    range.start.saturating_sub(address).max(address.saturating_add(1).saturating_sub(range.end))
}
