//! Work that uses the memory of two devices or more.

use super::CopyNode;
use super::transfer::{copy_work, same_length};
use super::{Stream, Submission, Work};
use crate::memory::RawView;
use crate::order::{AccessTime, Call};
use crate::runtime::{Claim, Kind, capture};
use crate::traits::{Access, Command, Place};
use crate::{AnyDevice, AsView, Error, ErrorKind, Pod, Result};

impl Stream {
    /// Queues a copy between memory of this stream's device and memory of another device of the same
    /// [`Platform`](crate::Platform), in either direction.
    ///
    /// The order check spans devices, and so does [`wait_for`](Self::wait_for). A graph belongs to one
    /// device, so a copy between two cannot be captured.
    ///
    /// ```
    /// # use twinhal::{Buffer, Stream};
    /// # fn example(first: &Stream, second: &Stream) -> twinhal::Result<()> {
    /// let (source, target) = (first.upload(&[1, 2, 3])?, second.alloc(3)?);
    /// second.wait_for(first)?;
    /// second.copy_peer(&source, &target)?;
    /// # Ok(()) }
    /// ```
    #[track_caller]
    pub fn copy_peer<T: Pod>(
        &self,
        from: impl AsView<Element = T>,
        to: impl AsView<Element = T>,
    ) -> Result<()> {
        self.device().call("Stream::copy_peer", |call| {
            let (from, to) = (from.as_view(), to.as_view());
            same_length(from.len(), to.len())?;
            let (from, to) = (from.into_raw_view(), to.into_raw_view());
            if from.resource.device() != to.resource.device() {
                return self.copy_across(call, from, to);
            }
            let enqueue = |work: &Work<'_>| self.enqueue::<CopyNode>(call, work).map(drop);
            copy_work::<T, _>(from, to, enqueue)
        })
    }

    fn copy_across(&self, call: Call, from: RawView<'_>, to: RawView<'_>) -> Result<()> {
        capture::forbid()?;
        let here = self.device();
        let mut claims = [from.claim(Access::Read), to.claim(Access::Write)];
        if from.resource.device() != here {
            claims.reverse();
        }
        let peer = claims[1].resource.device().internal();
        claims[0].check_device(here)?;
        claims[1].check_device(&peer)?;
        here.check_peer(&peer, &*claims[1].resource)?;
        if from.range.len == 0 {
            return Ok(());
        }
        let submission = self.begin_across(call, &claims)?;
        let place = |end: RawView<'_>| match end.resource.device() == here {
            true => end.place(),
            false => Place::Peer { ordinal: peer.properties().ordinal, address: end.range.start },
        };
        let bytes = from.range.len as usize;
        // SAFETY: both ends are claimed, and are in different allocations of the same length.
        unsafe { submission.submit(&Command::Copy { from: place(from), to: place(to), bytes }) }
    }

    /// Submits `work` if the `refusal` of its claims is only for memory of peers that a kernel may use.
    #[cold]
    pub(super) fn submit_across(&self, call: Call, work: &Work<'_>, refusal: Error) -> Result<()> {
        if refusal.kind() != ErrorKind::WrongDevice || !matches!(work.command, Command::Launch(_)) {
            return Err(refusal);
        }
        let here = self.device();
        for Claim { resource, .. } in work.claims.iter().filter(|it| it.resource.device() != here) {
            if resource.kind() != Kind::Buffer {
                return Err(Error::wrong_device(resource));
            }
            if !here.core().accessible.lock().iter().any(|peer| peer.is(resource.device())) {
                return Err(Error::wrong_device(resource).with_help(
                    "move data with `Stream::copy_peer`, or call `Device::enable_peer_access`",
                ));
            }
            resource.device().usable()?;
        }
        // SAFETY: `Work` vouches for the command, and its claims are those of the submission.
        unsafe { self.begin_across(call, work.claims)?.submit(&work.command) }
    }

    /// Begins the next submission, for a command with `claims` on the device memory of several devices.
    fn begin_across(&self, call: Call, claims: &[Claim<'_>]) -> Result<Submission<'_>> {
        let mut devices = Vec::from_iter(claims.iter().map(|claim| claim.resource.device()));
        // Their tables are always locked in the same order.
        devices.sort_by_key(|device| device.identity());
        devices.dedup();
        let table_of = |claim: &Claim<'_>| {
            devices.partition_point(|it| it.identity() < claim.resource.device().identity())
        };
        self.begin_with(false, |point| {
            let when = AccessTime { point, call, repeat: None };
            let mut tables = Vec::from_iter(devices.iter().map(|device| device.resources()));
            for claim in claims {
                claim.check(&tables[table_of(claim)][claim.resource.key()], &when)?;
            }
            for claim in claims {
                claim.record(&mut tables[table_of(claim)][claim.resource.key()], &when);
            }
            Ok(())
        })
    }
}

impl AnyDevice {
    /// Lets its kernels use the buffers of `peer`.
    pub(crate) fn reach(&self, peer: &Self) -> Result<()> {
        capture::forbid()?;
        self.check_peer(peer, &"the peer's memory")?;
        self.backend().enable_peer_access(peer.properties().ordinal)?;
        let mut accessible = self.core().accessible.lock();
        accessible.retain(|known| known.is_alive() && !known.is(peer));
        accessible.push(peer.downgrade());
        Ok(())
    }

    /// Succeeds if `other`, which `what` belongs to, is this device or a working peer of it.
    pub(crate) fn check_peer(&self, other: &Self, what: &dyn std::fmt::Display) -> Result<()> {
        if self == other {
            return Ok(());
        }
        match (self.backend().peer_group(), other.backend().peer_group()) {
            (Some(ours), Some(theirs)) if ours == theirs => other.usable(),
            _ => Err(Error::wrong_device(what)
                .with_help("devices of different platforms share nothing; go through the host")),
        }
    }
}
