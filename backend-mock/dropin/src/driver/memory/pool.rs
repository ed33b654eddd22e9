//! Stream-ordered allocation.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use twinhal_machine::MemoryPool;

use super::{GraphMemory, Kind, Region};
use crate::driver::{Capture, Stream, System, Work};
use crate::ffi::{Call, Handle, Object, Registry, Result, Status, ensure};

/// For each source that has been asked for, its default pool and its current one.
static CHOSEN: Mutex<BTreeMap<Source, [Handle<Pool>; 2]>> = Mutex::new(BTreeMap::new());

#[derive(Debug)]
pub(crate) struct Pool {
    pub handle: Handle<Pool>,
    pub source: Source,
    /// Only a device's memory is accounted for.
    memory: Option<MemoryPool>,
    pub usage: Mutex<Usage>,
}

/// What a pool's memory is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Source {
    pub place: Place,
    pub is_managed: bool,
}

/// Where memory is, or where managed memory is preferred.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Place {
    Anywhere,
    Device(usize),
    Host,
    /// The host's only NUMA node.
    HostNode,
}

impl Source {
    /// The device, if the memory is its alone.
    pub(crate) fn device(self) -> Option<usize> {
        if let Self { place: Place::Device(device), is_managed: false } = self {
            Some(device)
        } else {
            None
        }
    }

    pub(crate) fn is_pinned(self) -> bool {
        !self.is_managed && self.device().is_none()
    }

    /// Its default pool, and its current one.
    pub(crate) fn pools(self) -> Result<[Handle<Pool>; 2]> {
        let mut chosen = CHOSEN.lock();
        let pools =
            chosen.get(&self).copied().map_or_else(|| Pool::create(self).map(|it| [it; 2]), Ok)?;
        Ok(*chosen.entry(self).or_insert(pools))
    }

    pub(crate) fn set_current_pool(self, pool: Handle<Pool>) -> Result<()> {
        let [default, _] = self.pools()?;
        CHOSEN.lock().insert(self, [default, pool]);
        Ok(())
    }
}

/// A pool's settings and figures. Sizes are in bytes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Usage {
    /// 0 is no limit.
    pub max_size: u64,
    pub release_threshold: u64,
    /// Which of the three kinds of reuse are turned off. Addresses are never reused anyway.
    pub forbids_reuse: [bool; 3],
    pub used: u64,
    pub highest_used: u64,
    pub highest_reserved: u64,
    /// The devices that have been given access to it, and whether the host has.
    pub peers: BTreeSet<usize>,
    pub admits_host: bool,
}

impl Object for Pool {
    const INVALID: Status = Status::INVALID_VALUE;

    fn registry() -> &'static Registry<Self> {
        static ALL: Registry<Pool> = Registry::new();
        &ALL
    }
}

impl Pool {
    pub(crate) fn create(source: Source) -> Result<Handle<Self>> {
        let machine = &System::get()?.machine;
        let memory = source.device().map(|device| MemoryPool::new(machine, device)).transpose()?;
        Ok(Handle::create(|handle| Self { handle, source, memory, usage: Mutex::default() }))
    }

    /// What it has allocated stays valid. Only a device goes back to its default pool.
    pub(crate) fn destroy(&self) -> Result<()> {
        let [default, current] = self.source.pools()?;
        ensure(self.handle != default, Status::INVALID_VALUE)?;
        if self.handle == current && self.source.device().is_some() {
            self.source.set_current_pool(default)?;
        }
        self.handle.remove().map(drop)
    }

    /// Whether kernels on `device` may use its memory.
    pub(crate) fn admits(&self, device: usize) -> bool {
        self.source.is_managed
            || self.source.device() == Some(device)
            || self.usage.lock().peers.contains(&device)
    }

    /// The bytes that it holds, in use or not.
    pub(crate) fn reserved(&self) -> Result<u64> {
        self.memory.as_ref().map_or_else(|| Ok(self.usage.lock().used), |it| Ok(it.reserved()?))
    }

    pub(crate) fn trim(&self, keep: u64) -> Result<()> {
        Ok(self.memory.iter().try_for_each(|memory| memory.trim(keep))?)
    }

    pub(crate) fn allocate(
        self: &Arc<Self>,
        call: &Call,
        stream: &Arc<Stream>,
        bytes: u64,
    ) -> Result<u64> {
        if bytes == 0 {
            return Ok(0);
        }
        if Capture::position_of(stream)?.is_some() {
            let device = match self.source.place {
                Place::Device(device) => device,
                Place::Anywhere => return Err(Status::INVALID_VALUE),
                Place::Host | Place::HostNode => return Err(Status::NOT_SUPPORTED),
            };
            let context = match &stream.context.system.devices[device] {
                device if device.ordinal == stream.context.device.ordinal => stream.context.clone(),
                device => device.retain_for_good()?,
            };
            let peers = self.usage.lock().peers.clone();
            let memory = GraphMemory::allocate(call, &context, bytes, peers)?;
            let start = memory.range().start;
            return stream.submit(call, Work::Allocate(memory)).map(|()| start);
        }
        Capture::forbid_by_mode()?;
        let Usage { max_size, used, .. } = *self.usage.lock();
        ensure(max_size == 0 || used.saturating_add(bytes) <= max_size, Status::OUT_OF_MEMORY)?;
        let (context, kind) = (&stream.context, Kind::Pooled(Arc::clone(self)));
        let region = match self.memory.as_ref().map(|memory| memory.allocate(bytes)).transpose()? {
            Some(start) => Region::add(call, context, start..start + bytes, None, kind),
            None => Region::map_on_host(call, context, bytes, kind)?,
        };
        self.usage.lock().used += bytes;
        let (reserved, mut usage) = (self.reserved()?, self.usage.lock());
        usage.highest_used = usage.highest_used.max(usage.used);
        usage.highest_reserved = usage.highest_reserved.max(reserved);
        drop(usage);
        stream.claim(call, &region).map(|()| region.range.start)
    }

    pub(super) fn take_back(&self, bytes: u64) -> Result<()> {
        let mut usage = self.usage.lock();
        usage.used -= bytes;
        let keep = usage.release_threshold;
        drop(usage);
        self.trim(keep)
    }
}
