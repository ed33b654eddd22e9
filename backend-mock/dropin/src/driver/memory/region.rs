//! The table of allocations.

use std::collections::{BTreeMap, VecDeque};
use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::{Mutex, RwLock};
use twinhal_base::demangle;
use twinhal_machine::{Command, Event};
use twinhal_ptx::{Footprint, Patch, Usage};

use super::graph::Phase;
use super::{GraphMemory, Pool, Reservation, host};
use crate::driver::{Capture, Context, Device, Stream, System, Work, report};
use crate::ffi::{Call, Object, Result, Site, Status, ensure};

/// How many freed allocations are still recognized.
const MAX_FREED: usize = 4096;

static TABLE: RwLock<Table> = RwLock::new(Table { all: BTreeMap::new(), freed: VecDeque::new() });

struct Table {
    all: BTreeMap<u64, Arc<Region>>,
    /// The starts of those that have been freed, oldest first.
    freed: VecDeque<u64>,
}

/// One allocation.
#[derive(Debug)]
pub(crate) struct Region {
    /// Its addresses on the devices.
    pub range: Range<u64>,
    /// Where it starts on the host, if the host can use it.
    pub host: Option<u64>,
    pub kind: Kind,
    pub context: Arc<Context>,
    pub site: Arc<Site>,
    freed_by: OnceLock<Arc<Site>>,
}

#[derive(Debug)]
pub(crate) enum Kind {
    Device,
    Pooled(Arc<Pool>),
    Graph(Weak<GraphMemory>),
    /// With its name in the source.
    Variable(String),
    Reserved(Reservation),
    Managed,
    /// With the flags that it was allocated with.
    Pinned(u32),
    /// With the flags that it was registered with.
    Registered(u32),
    /// A buffer of the program's own simulator. With the operands in it, and whether each is written.
    Lent(Vec<(Range<u64>, bool)>),
}

impl Region {
    pub(crate) fn add(
        call: &Call,
        context: &Arc<Context>,
        range: Range<u64>,
        host: Option<u64>,
        kind: Kind,
    ) -> Arc<Self> {
        let (context, site, freed_by) = (Arc::clone(context), call.site(), OnceLock::new());
        let region = Arc::new(Self { range, host, kind, context, site, freed_by });
        TABLE.write().all.insert(region.range.start, Arc::clone(&region));
        region
    }

    pub(crate) fn allocate(call: &Call, bytes: u64) -> Result<u64> {
        let context = call.context()?;
        Capture::forbid_by_mode()?;
        ensure(bytes > 0, Status::INVALID_VALUE)?;
        let start = context.device.heap.allocate(bytes)?;
        Ok(Self::add(call, &context, start..start + bytes, None, Kind::Device).range.start)
    }

    pub(in crate::driver) fn of_variable(
        call: &Call,
        context: &Arc<Context>,
        symbol: &str,
        range: Range<u64>,
        is_managed: bool,
    ) -> Result<Arc<Self>> {
        let kind = Kind::Variable(demangle::name(symbol));
        match is_managed {
            true => host::share_variable(call, context, range, kind),
            false => Ok(Self::add(call, context, range, None, kind)),
        }
    }

    /// The live one that holds a device's `address`.
    pub(crate) fn at(address: u64) -> Option<Arc<Self>> {
        Self::ever_at(address).filter(|region| region.freed_by().is_none())
    }

    /// The same for an address of a device's or of the host's.
    pub(crate) fn of_pointer(pointer: u64) -> Option<Arc<Self>> {
        Self::at(Self::device_address(pointer))
    }

    /// Like [`at`](Self::at), and finds those that were freed lately.
    pub(crate) fn ever_at(address: u64) -> Option<Arc<Self>> {
        let table = TABLE.read();
        let (_, region) = table.all.range(..=address).next_back()?;
        region.range.contains(&address).then(|| Arc::clone(region))
    }

    /// Where devices have the byte at `pointer`. That differs only in registered memory.
    pub(crate) fn device_address(pointer: u64) -> u64 {
        host::registered_at(pointer).unwrap_or(pointer)
    }

    pub(crate) fn len(&self) -> u64 {
        self.range.end - self.range.start
    }

    /// Whether copies take it to be the host's at `address`.
    pub(crate) fn is_on_host(&self, address: u64) -> bool {
        match &self.kind {
            Kind::Reserved(_) => Reservation::physical_at(address).is_ok_and(|it| it.is_on_host()),
            Kind::Pooled(pool) => pool.source.is_pinned(),
            kind => matches!(kind, Kind::Pinned(_) | Kind::Registered(_)),
        }
    }

    /// Whether it is on the host, and its pool has not given `device` access.
    pub(crate) fn is_hidden_from(&self, device: usize) -> bool {
        matches!(&self.kind, Kind::Pooled(pool) if pool.source.is_pinned() && !pool.admits(device))
    }

    pub(crate) fn is_managed(&self) -> bool {
        self.host.is_some() && !self.is_on_host(self.range.start)
    }

    pub(crate) fn device(&self) -> usize {
        let own = if let Kind::Pooled(pool) = &self.kind { pool.source.device() } else { None };
        own.unwrap_or(self.context.device.ordinal)
    }

    pub(crate) fn freed_by(&self) -> Option<&Arc<Site>> {
        self.freed_by.get()
    }

    /// Like [`freed_by`](Self::freed_by), and also for a graph's memory, which launches allocate again.
    pub(in crate::driver) fn latest_free(&self) -> Option<Arc<Site>> {
        match &self.kind {
            Kind::Graph(memory) => memory.upgrade()?.freed_by(),
            _ => self.freed_by().cloned(),
        }
    }

    /// What it is for the work of the call at `site`, which has just run, to use it, if it is not
    /// allocated then. A GPU need not fault on that.
    pub(in crate::driver) fn misuse_by(&self, site: &Site) -> Option<&'static str> {
        let is_freed = match &self.kind {
            Kind::Graph(memory) => match memory.upgrade()?.phase() {
                Phase::Unallocated => return Some("use before allocation of"),
                phase => phase == Phase::Freed,
            },
            _ => self.freed_by().is_some_and(|free| free.sequence < site.sequence),
        };
        is_freed.then_some("use after free of")
    }

    /// The first address of `patch` that a GPU would fault on, and why. `kernel_on` is the device that
    /// made it, unless a copy did.
    pub(in crate::driver) fn first_forbidden(
        &self,
        patch: &Patch,
        kernel_on: Option<usize>,
    ) -> Option<(u64, &'static str)> {
        if let Kind::Reserved(reservation) = &self.kind {
            return reservation.first_forbidden(patch, kernel_on);
        }
        if let Kind::Lent(operands) = &self.kind {
            let allowed =
                operands.iter().filter(|(_, is_written)| *is_written || !patch.usage.writes);
            let address = first_outside(patch, allowed.map(|(range, _)| range.clone()).collect())?;
            return Some((address, "access that the foreign work's operands do not declare to"));
        }
        if matches!(self.kind, Kind::Registered(flags) if flags & host::READ_ONLY != 0) {
            return patch.usage.writes.then_some((patch.range.start, "write to read-only"));
        }
        let device: &Device = &self.context.system.devices[kernel_on?];
        if self.is_hidden_from(device.ordinal) {
            return Some((
                patch.range.start,
                "access that `cudaMemPoolSetAccess` has not allowed to",
            ));
        }
        let is_allowed = match &self.kind {
            _ if self.host.is_some() || self.device() == device.ordinal => true,
            Kind::Pooled(pool) => pool.admits(device.ordinal),
            Kind::Graph(memory) if memory.upgrade()?.peers.contains(&device.ordinal) => true,
            _ => device.peers.lock().contains(&self.device()),
        };
        (!is_allowed).then_some((patch.range.start, "access from a device with no peer access to"))
    }

    /// Takes it out of the table, without a trace.
    pub(in crate::driver) fn forget(&self) {
        TABLE.write().all.remove(&self.range.start);
        host::unshare(self);
    }

    /// Runs all the work that is queued. Any that uses it and has not been waited for is a finding.
    pub(in crate::driver) fn settle(&self, call: &Call) -> Result<()> {
        claim_for_host(call, self.range.clone())?;
        self.context.system.drain(twinhal_machine::Work::All);
        Ok(())
    }

    /// Fails if it has been freed already.
    pub(super) fn mark_freed(&self, call: &Call) -> Result<()> {
        self.freed_by.set(call.site()).or(Err(Status::INVALID_VALUE))?;
        let mut table = TABLE.write();
        table.freed.push_back(self.range.start);
        let oldest = if table.freed.len() > MAX_FREED { table.freed.pop_front() } else { None };
        let _forgotten = oldest.and_then(|start| table.all.remove(&start));
        drop(table);
        Ok(())
    }

    /// The live one that starts at `pointer`.
    pub(crate) fn starting_at(pointer: u64) -> Result<Arc<Self>> {
        let start = Self::device_address(pointer);
        Self::at(start).filter(|region| region.range.start == start).ok_or(Status::INVALID_VALUE)
    }

    /// The same for a call that frees it. If another has, that is a finding, as a GPU reuses addresses.
    pub(crate) fn to_free(call: &Call, pointer: u64) -> Result<Arc<Self>> {
        let start = Self::device_address(pointer);
        let region = Self::ever_at(start).filter(|region| region.range.start == start);
        let region = region.ok_or(Status::INVALID_VALUE)?;
        match region.freed_by() {
            None => return Ok(region),
            // Destructors commonly run after a reset has taken their memory.
            Some(free) if !free.name.contains("Free") => {}
            Some(free) => region.report_stale(call, "double free", free),
        }
        Err(Status::INVALID_VALUE)
    }

    /// Reports that `call` is given it after `free`, which is a mistake of this `kind`.
    pub(super) fn report_stale(&self, call: &Call, kind: &str, free: &Site) {
        let what = format!("{kind} of {}\n  freed by {free}", self.kind);
        report::mistake(&call.site(), None, &what, "a GPU may have given it to another allocation");
    }

    /// Frees it on the host's part. That waits for its context, unless it is a stream-ordered allocation.
    pub(crate) fn free(self: &Arc<Self>, call: &Call) -> Result<()> {
        Capture::forbid_by_mode()?;
        match &self.kind {
            Kind::Variable(_) | Kind::Reserved(_) | Kind::Lent(_) => {
                return Err(Status::INVALID_VALUE);
            }
            Kind::Graph(memory) => {
                let memory = GraphMemory::end_life(call, memory)?;
                return claim_for_host(call, memory.range()).map(|()| memory.enter(Phase::Freed));
            }
            Kind::Pooled(_) => {}
            _ => {
                [&call.context()?, &self.context].iter().try_for_each(|it| it.wait_until_idle())?
            }
        }
        claim_for_host(call, self.range.clone())?;
        self.release(call)
    }

    /// Frees it in the order of `stream`.
    pub(crate) fn free_on(self: &Arc<Self>, call: &Call, stream: &Arc<Stream>) -> Result<()> {
        let is_captured = Capture::position_of(stream)?.is_some();
        match &self.kind {
            Kind::Graph(memory) if is_captured => {
                stream.submit(call, Work::Free(memory.upgrade().ok_or(Status::INVALID_VALUE)?))
            }
            Kind::Graph(memory) => {
                stream.submit(call, Work::Free(GraphMemory::end_life(call, memory)?))
            }
            Kind::Device | Kind::Pooled(_) if !is_captured => {
                stream.claim(call, self)?;
                self.release(call)
            }
            Kind::Managed => Err(Status::NOT_SUPPORTED),
            _ => Err(Status::INVALID_VALUE),
        }
    }

    pub(in crate::driver) fn free_all_of(context: &Context, call: &Call) {
        let is_owned = |region: &&Arc<Self>| {
            use Kind::{Device, Managed, Pinned, Registered};
            region.context.id == context.id
                && region.freed_by().is_none()
                && matches!(region.kind, Device | Managed | Pinned(_) | Registered(_))
        };
        let owned = Vec::from_iter(TABLE.read().all.values().filter(is_owned).cloned());
        owned.iter().for_each(|region| _ = region.release(call));
    }

    fn release(self: &Arc<Self>, call: &Call) -> Result<()> {
        self.mark_freed(call)?;
        match &self.kind {
            Kind::Device => {
                release_later(self.range.start)?;
                Ok(self.context.device.heap.trim(0)?)
            }
            Kind::Pooled(pool) if self.host.is_some() => {
                let (reaper, tails) = reaper()?;
                reaper.submit(Command::Emulation(Arc::new(host::Release(Arc::clone(self)))))?;
                HOST_RELEASES.lock().push((tails, reaper.record()?));
                pool.take_back(self.len())
            }
            Kind::Pooled(pool) => release_later(self.range.start).and(pool.take_back(self.len())),
            _ => host::release(self),
        }
    }
}

/// The first byte of `patch` that is in none of the `ranges`.
fn first_outside(patch: &Patch, mut ranges: Vec<Range<u64>>) -> Option<u64> {
    let Range { start: mut next, end } = patch.range;
    ranges.sort_by_key(|range| range.start);
    ranges.into_iter().chain(std::iter::once(end..end)).find_map(|range| {
        let gap = next..range.start.min(end);
        next = next.max(range.end);
        (!gap.is_empty()).then(|| patch.coverage.first_in(gap))?
    })
}

/// Gives an allocation's bytes back to its pool now, and drops its contents once all the work that is
/// queued has run. Work that uses it too late is then a finding that names both calls, and not a fault.
pub(super) fn release_later(start: u64) -> Result<()> {
    Ok(reaper()?.0.free(start)?)
}

/// For each free of a pool's memory on the host, the ends of the work before it, and its own.
static HOST_RELEASES: Mutex<Vec<(Vec<Event>, Event)>> = Mutex::new(Vec::new());

/// Takes from the host the pools' memory that no work can use any more, so that a late access faults.
pub(in crate::driver) fn release_on_host(system: &System) {
    let is_due = |(tails, _): &mut (Vec<Event>, _)| tails.iter().all(|it| it.time().is_some());
    let due = Vec::from_iter(HOST_RELEASES.lock().extract_if(.., is_due));
    due.iter().for_each(|(_, end)| system.drain(twinhal_machine::Work::Before(end)));
}

/// A stream that comes after all the work that is queued, and the ends of that work.
fn reaper() -> Result<(twinhal_machine::Stream, Vec<Event>)> {
    let reaper = twinhal_machine::Stream::internal(&System::get()?.machine, 0)?;
    let mut tails = Vec::new();
    for context in Context::registry().all() {
        tails.extend(context.tails()?.into_iter().filter(|tail| tail.time().is_none()));
    }
    tails.iter().try_for_each(|tail| reaper.wait(tail))?;
    Ok((reaper, tails))
}

/// Checks that no work that the host has not waited for uses `range`.
pub(super) fn claim_for_host(call: &Call, range: Range<u64>) -> Result<()> {
    let mut footprint = Footprint::default();
    footprint.add(range, Usage::WRITE);
    let conflicts = System::get()?.machine.access_from_host(&(call.site() as _), &footprint)?;
    conflicts.iter().for_each(report::conflict);
    Ok(())
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Pooled(pool) if pool.source.is_managed => "managed memory",
            Self::Pooled(pool) if pool.source.is_pinned() => "pinned memory",
            Self::Device | Self::Pooled(_) => "device memory",
            Self::Graph(_) => "a graph's memory",
            Self::Variable(name) => return write!(f, "variable \"{name}\""),
            Self::Reserved(_) => "reserved addresses",
            Self::Lent(_) => "a buffer",
            Self::Managed => "managed memory",
            Self::Pinned(_) | Self::Registered(_) => "pinned memory",
        })
    }
}
