//! The trait of collectives, implemented by asking an interceptor.

use std::sync::Arc;

use super::forward::{Wrapped, forward};
use super::{Reply, Request};
use crate::backend::Handle;
use crate::backend::collective::{CollectiveBackend, GroupPart, Membership};
use crate::types::collective::UniqueId;
use crate::{Error, ErrorKind, Result};

impl CollectiveBackend for Wrapped<Arc<dyn CollectiveBackend>> {
    fn unique_id(&self) -> Result<UniqueId> {
        forward!(self, UniqueId {} => self.inner.unique_id())
    }

    fn join(&self, id: &UniqueId, membership: &Membership) -> Result<Handle> {
        forward!(self, Join { id, membership } => self.inner.join(id, membership))
    }

    fn abort(&self, member: &Handle) -> Result<()> {
        forward!(self, Abort { member } => self.inner.abort(member))
    }

    unsafe fn submit_group(&self, parts: &[GroupPart<'_>]) -> Result<()> {
        // SAFETY: the caller and the interceptor both keep the contract.
        forward!(self, SubmitGroup { parts } => unsafe { self.inner.submit_group(parts) })
    }
}
