//! The driver's opaque pointers, in a form that threads can share.

use std::fmt::Debug;

/// A handle such as a `CUstream`. It does not own what it points to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Object<P: Opaque>(pub(crate) P);

/// A pointer that is only ever passed back to the library that made it.
pub(crate) trait Opaque: Copy + Debug {}

impl<T> Opaque for *mut T {}

// SAFETY: a pointer by itself can go anywhere; each call that takes it answers for its own threading.
unsafe impl<P: Opaque> Send for Object<P> {}
// SAFETY: as above.
unsafe impl<P: Opaque> Sync for Object<P> {}
