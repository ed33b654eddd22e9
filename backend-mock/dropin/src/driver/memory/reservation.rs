//! Virtual memory management.
//!
//! A reservation is one of the machine's allocations, whole. What work has touched in it is checked
//! against the mappings when it ends.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use twinhal_machine::Work;
use twinhal_ptx::Patch;

use super::physical::HostView;
use super::region::claim_for_host;
use super::{Kind, Physical, Place, Region};
use crate::ffi::{Call, Result, Status, ensure};

pub(crate) const GRANULARITY: u64 = 2 << 20;

/// By their starts.
#[derive(Debug, Default)]
pub(crate) struct Reservation(Mutex<BTreeMap<u64, Mapping>>);

#[derive(Debug)]
struct Mapping {
    end: u64,
    physical: Arc<Physical>,
    /// The devices that may use it, and whether each may write.
    access: BTreeMap<usize, bool>,
    host_view: Option<HostView>,
}

impl Reservation {
    pub(crate) fn create(call: &Call, bytes: u64, alignment: u64) -> Result<u64> {
        let is_valid =
            bytes > 0 && bytes.is_multiple_of(GRANULARITY) && alignment.count_ones() <= 1;
        ensure(is_valid, Status::INVALID_VALUE)?;
        let context = call.any_context()?;
        let padded = bytes.saturating_add(alignment.saturating_sub(GRANULARITY));
        let start = context
            .system
            .machine
            .with_memory(|it| it.allocate(padded, "reserved addresses"))??;
        let start = start.next_multiple_of(alignment.max(1));
        Region::add(call, &context, start..start + bytes, None, Kind::Reserved(Self::default()));
        Ok(start)
    }

    pub(crate) fn free(call: &Call, start: u64, bytes: u64) -> Result<()> {
        let region = Region::to_free(call, start)?;
        let is_empty = Self::with(start, bytes, |it, _| Ok(it.0.lock().is_empty()))?;
        ensure(is_empty && bytes == region.len(), Status::INVALID_VALUE)?;
        region.mark_freed(call)
    }

    /// Gives `use_it` the one that holds the `bytes` from `start`, and their range.
    pub(crate) fn with<R>(
        start: u64,
        bytes: u64,
        use_it: impl FnOnce(&Self, Range<u64>) -> Result<R>,
    ) -> Result<R> {
        let region = Region::at(start).filter(|it| (1..=it.range.end - start).contains(&bytes));
        match region.as_ref().map(|region| &region.kind) {
            Some(Kind::Reserved(reservation)) => use_it(reservation, start..start + bytes),
            _ => Err(Status::INVALID_VALUE),
        }
    }

    pub(crate) fn map(&self, range: Range<u64>, physical: &Arc<Physical>) -> Result<()> {
        ensure(range.start.is_multiple_of(GRANULARITY), Status::INVALID_VALUE)?;
        ensure(range.end - range.start == physical.len(), Status::NOT_SUPPORTED)?;
        let before = self.0.lock().range(..range.end).next_back().map(|(_, it)| it.end);
        ensure(before.is_none_or(|end| end <= range.start), Status::INVALID_VALUE)?;
        physical.map(range.clone())?;
        physical.mappings.fetch_add(1, Ordering::Relaxed);
        let (physical, access) = (Arc::clone(physical), BTreeMap::new());
        let mapping = Mapping { end: range.end, physical, access, host_view: None };
        self.0.lock().insert(range.start, mapping);
        Ok(())
    }

    pub(crate) fn unmap(&self, call: &Call, range: Range<u64>) -> Result<()> {
        let (starts, system) = (self.tiling(&range)?, call.system()?);
        claim_for_host(call, range)?;
        system.drain(Work::All);
        for start in starts {
            let Some(mapping) = self.0.lock().remove(&start) else { continue };
            system.machine.unmap(start)?;
            mapping.physical.mappings.fetch_sub(1, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Lets a device or the host write, only read, or with `None` do neither.
    pub(crate) fn set_access(
        &self,
        range: &Range<u64>,
        user: Place,
        writes: Option<bool>,
    ) -> Result<()> {
        let starts = self.tiling(range)?;
        let mut mappings = self.0.lock();
        for (&start, mapping) in mappings.iter_mut().filter(|(start, _)| starts.contains(start)) {
            if let Place::Device(device) = user {
                mapping.access.remove(&device);
                mapping.access.extend(writes.map(|writes| (device, writes)));
            } else if mapping.host_view.as_ref().map(|it| it.is_writable) != writes {
                mapping.host_view = None;
                let view = writes.map(|writes| mapping.physical.view(start..mapping.end, writes));
                mapping.host_view = view.transpose()?;
            }
        }
        Ok(())
    }

    /// What is mapped at `address`, and whether `user` may write or only read it.
    pub(crate) fn mapping_at(
        &self,
        address: u64,
        user: Place,
    ) -> Result<(Arc<Physical>, Option<bool>)> {
        let mappings = self.0.lock();
        let mapping = mappings.range(..=address).next_back().filter(|(_, it)| address < it.end);
        let (_, mapping) = mapping.ok_or(Status::INVALID_VALUE)?;
        let writes = match user {
            Place::Device(device) => mapping.access.get(&device).copied(),
            _ => mapping.host_view.as_ref().map(|it| it.is_writable),
        };
        Ok((Arc::clone(&mapping.physical), writes))
    }

    pub(crate) fn physical_at(address: u64) -> Result<Arc<Physical>> {
        Ok(Self::with(address, 1, |it, _| it.mapping_at(address, Place::Host))?.0)
    }

    /// Whether what is mapped at `address` is also mapped at another.
    pub(crate) fn is_aliased(address: u64) -> bool {
        Self::physical_at(address).is_ok_and(|it| it.mappings.load(Ordering::Relaxed) > 1)
    }

    /// The starts of the mappings that make up exactly `range`.
    fn tiling(&self, range: &Range<u64>) -> Result<Vec<u64>> {
        let (mappings, mut starts, mut next) = (self.0.lock(), Vec::new(), range.start);
        while next < range.end {
            starts.push(next);
            next = mappings.get(&next).ok_or(Status::INVALID_VALUE)?.end;
        }
        ensure(next == range.end, Status::INVALID_VALUE).map(|()| starts)
    }

    pub(super) fn first_forbidden(
        &self,
        patch: &Patch,
        kernel_on: Option<usize>,
    ) -> Option<(u64, &'static str)> {
        let (mappings, Range { start, end }) = (self.0.lock(), patch.range.clone());
        (start - start % GRANULARITY..end).step_by(GRANULARITY as usize).find_map(|granule| {
            let piece = start.max(granule)..end.min(granule + GRANULARITY);
            let address = patch.coverage.first_in(piece)?;
            let mapping = mappings.range(..=address).next_back().filter(|(_, it)| address < it.end);
            let Some((_, mapping)) = mapping else { return Some((address, "access to unmapped")) };
            let mut allowed =
                mapping.access.iter().filter(|(it, _)| kernel_on.is_none_or(|on| on == **it));
            let is_allowed = allowed.any(|(_, &writes)| writes || !patch.usage.writes);
            (!is_allowed).then_some((address, "access that `cuMemSetAccess` has not allowed to"))
        })
    }
}
