//! The lock of the safe layer.
//!
//! In this crate's own tests it gives way to shuttle's scheduler, so that they can explore the
//! interleavings of threads.

#[cfg(not(test))]
pub(crate) use parking_lot::{Mutex, MutexGuard};

#[cfg(test)]
pub(crate) type Mutex<T> = parking_lot::lock_api::Mutex<crate::interleavings::RawMutex, T>;
#[cfg(test)]
pub(crate) type MutexGuard<'a, T> =
    parking_lot::lock_api::MutexGuard<'a, crate::interleavings::RawMutex, T>;
