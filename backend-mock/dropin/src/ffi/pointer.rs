//! The pointers that C callers pass.
//!
//! Only a caller can make one that is not null, and it promises what NVIDIA's manuals ask of it. So
//! their methods are safe, provided that a function declares its parameters as the header does.

use std::ffi::{CStr, c_char};
use std::{ptr, slice};

use super::{Result, Status, ensure};

/// A `const T *`.
#[derive(Debug)]
#[repr(transparent)]
pub(crate) struct In<T>(*const T);

/// A `T *` that the function writes through.
#[derive(Debug)]
#[repr(transparent)]
pub(crate) struct Out<T>(*mut T);

/// A `const char *`.
pub(crate) type Text = In<c_char>;

impl<T> Clone for In<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Clone for Out<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for In<T> {}
impl<T> Copy for Out<T> {}

impl<T> In<T> {
    pub(crate) const NULL: Self = Self(ptr::null());

    pub(crate) fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub(crate) fn address(self) -> usize {
        self.0.expose_provenance()
    }

    /// For a `const void *`, whose type another argument tells.
    pub(crate) fn cast<U>(self) -> In<U> {
        In(self.0.cast())
    }

    /// The element with this index, in an array that something other than a count ends.
    pub(crate) fn at(self, index: usize) -> Self {
        Self(self.0.wrapping_add(index))
    }

    pub(crate) fn get(self) -> Result<T>
    where
        T: Copy,
    {
        ensure(!self.is_null(), Status::INVALID_VALUE)?;
        // SAFETY: see the module's comment.
        Ok(unsafe { self.0.read_unaligned() })
    }

    /// The array of which the caller has given the length. It lasts for the call.
    pub(crate) fn slice<'a>(self, len: usize) -> Result<&'a [T]> {
        if len == 0 {
            return Ok(&[]);
        }
        ensure(!self.is_null() && self.0.is_aligned(), Status::INVALID_VALUE)?;
        // SAFETY: see the module's comment.
        Ok(unsafe { slice::from_raw_parts(self.0, len) })
    }
}

impl Text {
    /// The string, which lasts for the call.
    pub(crate) fn text<'a>(self) -> Result<&'a CStr> {
        ensure(!self.is_null(), Status::INVALID_VALUE)?;
        // SAFETY: see the module's comment.
        Ok(unsafe { CStr::from_ptr(self.0) })
    }

    /// A symbol's name. None is other than UTF-8.
    pub(crate) fn name<'a>(self) -> Result<&'a str> {
        self.text()?.to_str().or(Err(Status::NOT_FOUND))
    }
}

impl<T> Out<T> {
    pub(crate) const NULL: Self = Self(ptr::null_mut());

    pub(crate) fn is_null(self) -> bool {
        self.0.is_null()
    }

    /// For a call that asks for it before it looks at its other arguments.
    pub(crate) fn required(self) -> Result<Self> {
        ensure(!self.is_null(), Status::INVALID_VALUE).map(|()| self)
    }

    /// For a `void *`, whose type another argument tells.
    pub(crate) fn cast<U>(self) -> Out<U> {
        Out(self.0.cast())
    }

    /// The element with this index.
    pub(crate) fn at(self, index: usize) -> Self {
        Self(self.0.wrapping_add(index))
    }

    /// For a parameter that is also read.
    pub(crate) fn input(self) -> In<T> {
        In(self.0)
    }

    pub(crate) fn set(self, value: T) -> Result<()> {
        self.set_with(|| Ok(value))
    }

    /// Makes the value only if there is a place for it.
    pub(crate) fn set_with(self, make: impl FnOnce() -> Result<T>) -> Result<()> {
        let value = self.required().and_then(|_| make())?;
        // SAFETY: see the module's comment.
        unsafe { self.0.write_unaligned(value) };
        Ok(())
    }

    /// For a result that the caller need not ask for.
    pub(crate) fn offer(self, value: T) {
        _ = self.set(value);
    }

    /// Writes the first elements of an array that has room for them.
    pub(crate) fn set_all(self, values: impl IntoIterator<Item = T>) -> Result<()> {
        self.required()?;
        values.into_iter().enumerate().try_for_each(|(i, it)| self.at(i).set(it))
    }
}

impl Out<u8> {
    /// Writes as much of `text` as fits into `room` bytes, with a NUL.
    pub(crate) fn set_text(self, text: &str, room: usize) -> Result<()> {
        let len = room.checked_sub(1).ok_or(Status::INVALID_VALUE)?;
        self.set_all(text.bytes().take(len).chain([0]))
    }
}
