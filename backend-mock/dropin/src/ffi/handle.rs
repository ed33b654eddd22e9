//! Opaque handles. They are numbers that are never reused, so a stale one is always an error.

use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::{cmp, fmt};

use parking_lot::RwLock;

use super::{Result, Status, ensure};

/// CUDA does not work in the child of a process that has initialized it, and no handle does. Any lock may
/// be held there by a thread that is gone.
pub(crate) static IS_FORKED: AtomicBool = AtomicBool::new(false);

/// What C holds of a `T`.
#[repr(transparent)]
pub(crate) struct Handle<T>(usize, PhantomData<fn() -> T>);

/// The live objects of one type.
pub(crate) struct Registry<T>(RwLock<BTreeMap<Handle<T>, Arc<T>>>);

/// Something that has handles.
pub(crate) trait Object: Sized + 'static {
    /// What a handle that names none gives.
    const INVALID: Status = Status::INVALID_HANDLE;

    fn registry() -> &'static Registry<Self>;
}

impl<T> Registry<T> {
    pub(crate) const fn new() -> Self {
        Self(RwLock::new(BTreeMap::new()))
    }

    pub(crate) fn all(&self) -> Vec<Arc<T>> {
        self.0.read().values().cloned().collect()
    }

    /// Ends the handles of the objects that `is_gone` picks.
    pub(crate) fn remove_all(&self, is_gone: impl Fn(&T) -> bool) {
        // They are dropped after the lock, as dropping one may use its registry.
        let _all = self.all();
        self.0.write().retain(|_, object| !is_gone(object));
    }
}

impl<T> Handle<T> {
    pub(crate) const NULL: Self = Self::from_number(0);

    /// One that is later than all before it, and like no address of the program's.
    pub(crate) fn fresh() -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0x80_0000_0000);
        Self::from_number(NEXT.fetch_add(16, Ordering::Relaxed))
    }

    pub(crate) const fn from_number(number: usize) -> Self {
        Self(number, PhantomData)
    }

    pub(crate) fn number(self) -> usize {
        self.0
    }

    pub(crate) fn is_null(self) -> bool {
        self.0 == 0
    }
}

impl<T: Object> Handle<T> {
    /// Registers the object that `make` builds around its own handle.
    pub(crate) fn create(make: impl FnOnce(Self) -> T) -> Self {
        let handle = Self::fresh();
        handle.assign(make(handle));
        handle
    }

    pub(crate) fn assign(self, object: T) -> Arc<T> {
        let object = Arc::new(object);
        T::registry().0.write().insert(self, Arc::clone(&object));
        object
    }

    pub(crate) fn get(self) -> Result<Arc<T>> {
        Self::registry()?.0.read().get(&self).cloned().ok_or(T::INVALID)
    }

    pub(crate) fn remove(self) -> Result<Arc<T>> {
        Self::registry()?.0.write().remove(&self).ok_or(T::INVALID)
    }

    fn registry() -> Result<&'static Registry<T>> {
        ensure(!IS_FORKED.load(Ordering::Relaxed), Status::NOT_INITIALIZED).map(|()| T::registry())
    }
}

// Deriving these would ask them of `T`.
impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T> PartialEq for Handle<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> Eq for Handle<T> {}

impl<T> PartialOrd for Handle<T> {
    fn partial_cmp(&self, other: &Self) -> Option<cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> Ord for Handle<T> {
    fn cmp(&self, other: &Self) -> cmp::Ordering {
        self.0.cmp(&other.0)
    }
}

impl<T> fmt::Debug for Handle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#x}", self.0)
    }
}
