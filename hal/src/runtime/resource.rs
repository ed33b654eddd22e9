//! Something on a device that work can use.

use std::fmt;
use std::sync::{Arc, Weak};

use super::{Allocation, Key, Queue};
use crate::order::{Call, History, Timeline};
use crate::process::Deferred;
use crate::sync::Mutex;
use crate::traits::{Access, ByteRange, Handle};
use crate::{AnyDevice, Error};

/// What a resource is, as reports call it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Buffer,
    Pinned,
    /// Anything that is not plain memory, by its noun. Its extent is [`Resource::EVERYTHING`].
    Object(&'static str),
}

/// What to do when a resource is dropped and the work that uses it has finished.
#[derive(Debug)]
pub(crate) enum Release {
    Nothing,
    /// Return the extent to the pool, on this stream unless another used it last.
    Free(Arc<Timeline<Queue>>),
    Drop(Handle),
}

/// What a resource releases if it is memory that something else allocated.
pub(crate) struct Adoption {
    pub(crate) _owner: parking_lot::Mutex<Box<dyn Send>>,
    pub(crate) max_access: Access,
}

/// Shared by every handle and graph that refers to it.
#[derive(Clone, Debug)]
pub(crate) struct Resource(Arc<Deferred<Entry>>);

#[derive(Debug)]
struct Entry {
    device: AnyDevice,
    key: Key,
    kind: Kind,
    extent: ByteRange,
    origin: Call,
    label: Mutex<Option<String>>,
    release: Release,
}

impl Resource {
    /// The extent of an object. A module's variables, wherever they lie, are parts of it.
    pub(crate) const EVERYTHING: ByteRange = ByteRange { start: 0, len: u64::MAX };

    pub(crate) fn new(
        device: &AnyDevice,
        origin: Call,
        kind: Kind,
        extent: ByteRange,
        release: Release,
    ) -> Self {
        Self(Arc::new_cyclic(|this| {
            let key = device.resources().insert(WeakResource(this.clone()), History::new(extent));
            let (device, label) = (device.internal(), Mutex::default());
            Deferred::new(Entry { device, key, kind, extent, origin, label, release })
        }))
    }

    /// A resource that keeps a backend's `object` alive for the work that claims it.
    pub(crate) fn object(
        device: &AnyDevice,
        origin: Call,
        noun: &'static str,
        object: Handle,
    ) -> Self {
        Self::new(device, origin, Kind::Object(noun), Self::EVERYTHING, Release::Drop(object))
    }

    pub(crate) fn device(&self) -> &AnyDevice {
        &self.0.device
    }

    pub(crate) fn key(&self) -> Key {
        self.0.key
    }

    pub(crate) fn kind(&self) -> Kind {
        self.0.kind
    }

    /// The call that has made it.
    #[inline]
    pub(crate) fn site(&self) -> &'static std::panic::Location<'static> {
        self.0.origin.site
    }

    pub(crate) fn extent(&self) -> ByteRange {
        self.0.extent
    }

    /// The backend's object that it releases, if it is one.
    pub(crate) fn object_handle(&self) -> Option<&Handle> {
        if let Release::Drop(handle) = &self.0.release { Some(handle) } else { None }
    }

    fn adoption(&self) -> Option<&Adoption> {
        self.object_handle()?.get().ok()
    }

    /// Whether it is memory that something else allocated.
    pub(crate) fn is_adopted(&self) -> bool {
        self.adoption().is_some()
    }

    pub(crate) fn is_read_only(&self) -> bool {
        self.adoption().is_some_and(|adopted| adopted.max_access == Access::Read)
    }

    #[cold]
    pub(crate) fn refuse_write(&self) -> Error {
        Error::invalid(format!("{self} is read-only")).with_help("write to a copy of it")
    }

    pub(crate) fn set_label(&self, label: String) {
        if self.kind() == Kind::Buffer && self.extent().len > 0 && self.device().usable().is_ok() {
            self.device().backend().label(self.extent().start, &label);
        }
        *self.0.label.lock() = Some(label);
    }

    /// Names some of its bytes: `bytes 0..4096 of buffer "weights"`.
    pub(crate) fn describe(&self, bytes: ByteRange) -> String {
        match self.kind() {
            Kind::Object(_) if bytes == Self::EVERYTHING => self.to_string(),
            Kind::Object(_) => format!("{} bytes at {:#x} in {self}", bytes.len, bytes.start),
            Kind::Buffer | Kind::Pinned => {
                let start = bytes.start - self.extent().start;
                format!("bytes {start}..{} of {self}", start + bytes.len)
            }
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct WeakResource(Weak<Deferred<Entry>>);

impl WeakResource {
    /// Describes the resource, if it is live memory.
    pub(super) fn allocation(&self) -> Option<Allocation> {
        let resource = Resource(self.0.upgrade()?);
        let Entry { kind, extent, origin, label, .. } = &**resource.0;
        let (name, is_pinned) = (label.lock().clone(), *kind == Kind::Pinned);
        let allocation = Allocation { name, bytes: extent.len, is_pinned, site: origin.site };
        matches!(kind, Kind::Buffer | Kind::Pinned).then_some(allocation)
    }
}

impl PartialEq for Resource {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let noun = match self.kind() {
            Kind::Buffer => "buffer",
            Kind::Pinned => "pinned buffer",
            Kind::Object(noun) => noun,
        };
        let site = self.0.origin.site;
        match &*self.0.label.lock() {
            Some(label) => write!(f, "{noun} {label:?}"),
            None => write!(f, "the {noun} from {}:{}", site.file(), site.line()),
        }
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        let history = self.device.resources().remove(self.key);
        let release = std::mem::replace(&mut self.release, Release::Nothing);
        if matches!(release, Release::Free(_)) {
            self.device.pool_account().subtract(self.extent.len);
        }
        let core = self.device.core();
        if let (Kind::Buffer, Some(observer)) = (self.kind, core.observer.get()) {
            observer.buffer_dropped(self.extent);
        }
        let extent = match self.kind {
            Kind::Buffer | Kind::Pinned => self.extent,
            Kind::Object(_) => ByteRange { start: 0, len: 0 },
        };
        core.releases.retire(core, extent, release, history.outstanding());
    }
}
