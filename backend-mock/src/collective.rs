//! The contract of collectives, over the machine's communicators.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use twinhal::Result;
use twinhal::backend::Handle;
use twinhal::backend::collective::{CollectiveBackend, GroupPart, Membership};
use twinhal::collective::UniqueId;
use twinhal_machine::{self as machine, Joining, Machine, Rank, RankFinding};

use crate::error::from_machine;
use crate::failures::Failures;
use crate::rank::{Member, Site, announce, failure_of, translate};
use crate::stream::{Stream, own};

/// What tells one simulator's ids from another's.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Network([u64; 2]);

impl Network {
    pub(crate) fn new() -> Self {
        static CREATED: AtomicU64 = AtomicU64::new(0);
        Self([std::process::id().into(), CREATED.fetch_add(1, Relaxed)])
    }

    fn id_of(self, communicator: u64) -> UniqueId {
        let mut words = [0; UniqueId::BYTES / 8];
        words[..3].copy_from_slice(&[communicator, self.0[0], self.0[1]]);
        UniqueId::from_bytes(twinhal::bytemuck::cast(words))
    }

    /// No communicator has the number 0.
    fn communicator_of(self, id: &UniqueId) -> u64 {
        let number = twinhal::bytemuck::pod_read_unaligned(&id.to_bytes()[..8]);
        if self.id_of(number) == *id { number } else { 0 }
    }
}

#[derive(Debug)]
pub(crate) struct Collectives {
    pub(crate) machine: Arc<Machine>,
    pub(crate) network: Network,
    pub(crate) device: usize,
    pub(crate) failures: Arc<Failures>,
}

impl CollectiveBackend for Collectives {
    fn unique_id(&self) -> Result<UniqueId> {
        self.machine.new_communicator().map(|it| self.network.id_of(it)).map_err(from_machine)
    }

    fn join(&self, id: &UniqueId, membership: &Membership) -> Result<Handle> {
        let Membership { rank: index, ranks, join_timeout, timeout, site, .. } = *membership;
        let communicator = self.network.communicator_of(id);
        let rank = Rank { communicator, index, ranks, device: self.device };
        let (health, failures) = (membership.health.clone(), Arc::clone(&self.failures));
        let on_failure = Box::new(move |finding: &Arc<RankFinding>| {
            let cause = from_machine(machine::Error::Ranks(Arc::clone(finding)));
            failures.add_rank_failure(finding, health.fail(cause));
        });
        let site = Arc::new(Site(site));
        let joining =
            Joining { rank, join_timeout, timeout, notices_death: true, site, on_failure };
        self.machine.join(joining).map_err(from_machine)?;
        let member = Member { machine: Arc::clone(&self.machine), rank };
        self.machine.await_ranks(&[rank]).map_err(|error| failure_of([membership], error))?;
        Ok(Handle::new(member))
    }

    fn abort(&self, member: &Handle) -> Result<()> {
        self.machine.abort_rank(member.get::<Member>()?.rank).map_err(from_machine)
    }

    unsafe fn submit_group(&self, parts: &[GroupPart<'_>]) -> Result<()> {
        announce(&Vec::from_iter(parts.iter().flat_map(|part| part.calls).cloned()), false)?;
        parts.iter().try_for_each(|part| {
            own::<Stream>(part.stream)?.inner.submit(translate(part.calls)?).map_err(from_machine)
        })
    }
}
