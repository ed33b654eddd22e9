//! Wrapping any backend through one hook, to watch, fail or alter its calls.
//!
//! Every backend method becomes a [`Request`]. An [`Interceptor`] matches the ones that it cares
//! about and passes the rest on, so it keeps working when a method is added.

mod collective;
mod dnn;
mod forward;
mod request;
mod storage;

use std::any::{Any, type_name};
use std::sync::Arc;

pub(crate) use forward::innermost;
pub use request::Request;

use crate::{AnyDevice, Device, Error, ErrorKind, Result};

/// Stands between the safe layer and a backend.
pub trait Interceptor: Send + Sync + 'static {
    /// Answers `request`, usually by giving it to `next`. It must not use the device itself.
    fn intercept(&self, request: Request<'_>, next: Next<'_>) -> Result<Reply>;
}

/// Makes the call that was intercepted. The request must be of the same variant.
pub type Next<'a> = &'a dyn Fn(Request<'_>) -> Result<Reply>;

/// What a backend method returns inside its `Result`.
#[derive(Debug)]
pub struct Reply(Box<dyn Any>);

impl Reply {
    /// A reply of the interceptor's own.
    pub fn new(value: impl Any) -> Self {
        Self(Box::new(value))
    }

    /// The value, if it is a `T`.
    pub fn get_mut<T: Any>(&mut self) -> Option<&mut T> {
        self.0.downcast_mut()
    }

    fn take<T: Any>(self) -> Result<T> {
        self.0.downcast().map(|value| *value).map_err(|_| {
            let message = format!("an interceptor's reply is not a {}", type_name::<T>());
            Error::new(ErrorKind::Backend, message)
        })
    }
}

/// A new device on the backend of `device`, whose every call goes through `interceptor`. The two
/// share no resources.
///
/// # Safety
/// The backend, as seen through the interceptor, keeps the [contracts](super), and so do the
/// requests that reach it. That holds for an interceptor that passes requests on unchanged, or
/// fails them without passing them on, unless it makes up a `DeviceLost` for
/// [`Record`](Request::Record), [`PeekEvent`](Request::PeekEvent) or
/// [`SynchronizeEvent`](Request::SynchronizeEvent): the safe layer takes that to mean that work has
/// stopped.
pub unsafe fn wrap(device: &impl Device, interceptor: impl Interceptor) -> AnyDevice {
    let backend = forward::Wrapped::new(device.as_any().internal(), Arc::new(interceptor));
    // SAFETY: the caller promises it.
    let wrapper = unsafe { AnyDevice::from_backend(backend) };
    super::keep_until_closed(&wrapper, device.as_any().clone());
    wrapper
}
