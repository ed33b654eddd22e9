//! The state that all of a machine's handles share.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, mem};

use parking_lot::{Condvar, Mutex, MutexGuard};
use twinhal_ptx::{Finding, Memory};

use super::Ending;
use super::host::HostThread;
use super::ranks::Exchange;
use crate::collective::Rendezvous;
use crate::command::{Command, Reports, emulating, is_emulating};
use crate::config::Config;
use crate::error::{Error, Result};
use crate::limits::DeviceLimits;
use crate::memory::{Allocator, Mappings};
use crate::order::{Conflict, Handshake};
use crate::schedule::{Entry, Schedule, StreamId};

/// A host with some GPUs. As in a process that uses CUDA, they have one address space and one thread
/// for host functions. Machines are independent of one another.
pub struct Machine {
    pub(super) config: Config,
    pub(super) observer: Option<Arc<dyn Observer>>,
    /// Locked while a command runs. The other locks are taken after it, and only briefly.
    pub(super) state: Mutex<State>,
    /// Signalled whenever the state changes in a way that a sleeping thread could wait for.
    pub(super) changed: Condvar,
    pub(super) allocator: Mutex<Allocator>,
    pub(super) reports: Mutex<Reports>,
    /// By device, from its first use on.
    pub(super) limits: Mutex<BTreeMap<usize, Arc<Mutex<DeviceLimits>>>>,
}

/// Is told what a machine does. Its methods run with the machine locked, and must not use it.
pub trait Observer: Send + Sync {
    /// `command` is about to run.
    fn started(&self, stream: StreamId, command: &Command);

    /// A launch that was suspended, or a collective, is about to go on.
    fn resumed(&self) {}

    /// A command with an origin has ended, on a machine that [checks order](Config::checks_order).
    fn ended(&self, _: Ending<'_>) {}

    /// This thread has waited for a host function for the machine's [patience](Config::patience), and
    /// goes on waiting.
    fn is_kept_waiting(&self) {}

    /// Work on `device` has lost the machine, which happens once. Returns what calls fail with from
    /// now on, inside [`Error::Lost`].
    fn lost(&self, config: &Config, device: usize, cause: Error) -> Error;
}

#[derive(Debug)]
pub(super) struct State {
    pub(super) schedule: Schedule,
    /// The launches under way that can synchronize with other work, by the numbers of their positions,
    /// with the conflicts that the observer has yet to hear of.
    pub(super) handshakes: BTreeMap<u64, (Handshake, Vec<Conflict>)>,
    pub(super) ranks: Rendezvous,
    /// By the numbers of their positions.
    pub(super) exchanges: BTreeMap<u64, Exchange>,
    pub(super) memory: Memory,
    pub(super) mappings: Mappings,
    pub(super) host: HostThread,
    pub(super) loss: Option<Arc<Error>>,
    created: Instant,
    /// The host's time that running commands has taken.
    pub(super) time_running: Duration,
    /// The [idle time](Self::idle_time) at which a thread first found every kernel blocked.
    pub(super) blocked_since: Option<Duration>,
    pub(super) last_submission: Instant,
    /// How many queries have found work unfinished since then.
    pub(super) failed_queries: u32,
}

pub(super) type Locked<'a> = MutexGuard<'a, State>;

impl State {
    pub(super) fn status(&self) -> Result<()> {
        self.loss.clone().map_or(Ok(()), |cause| Err(Error::Lost(cause)))
    }

    pub(super) fn push(&mut self, stream: StreamId, entry: Entry) {
        self.schedule.push(stream, entry);
        self.failed_queries = 0;
        // Reading the clock is slow, and with nothing queued it does not matter if the host is quiet.
        if self.schedule.slots_used() > 0 {
            self.last_submission = Instant::now();
        }
    }

    /// Lets everything pass that needs no step.
    pub(super) fn advance(&mut self) {
        // The allocator has checked the address.
        self.schedule.advance(|address| _ = self.memory.free(address));
    }

    /// The clock of timeouts: the host's time so far, less what went into running commands.
    pub(super) fn idle_time(&self) -> Duration {
        self.created.elapsed().saturating_sub(self.time_running)
    }
}

impl Machine {
    /// Makes a machine. It starts no thread and takes next to no memory until it is used.
    pub fn new(config: Config) -> Arc<Self> {
        Self::build(config, None)
    }

    /// Like [`new`](Self::new), with an `observer`.
    pub fn with_observer(config: Config, observer: Arc<dyn Observer>) -> Arc<Self> {
        Self::build(config, Some(observer))
    }

    fn build(config: Config, observer: Option<Arc<dyn Observer>>) -> Arc<Self> {
        let (mut memory, now) = (Memory::new(config.seed), Instant::now());
        memory.set_host_limit(config.host_memory_limit);
        let state = State {
            schedule: Schedule::new(&config),
            handshakes: BTreeMap::new(),
            ranks: Rendezvous::default(),
            exchanges: BTreeMap::new(),
            memory,
            mappings: Mappings::default(),
            host: HostThread::default(),
            loss: None,
            created: now,
            time_running: Duration::ZERO,
            blocked_since: None,
            last_submission: now,
            failed_queries: 0,
        };
        Arc::new(Self {
            observer,
            state: Mutex::new(state),
            changed: Condvar::new(),
            allocator: Mutex::new(Allocator::new(config.properties.total_memory)),
            reports: Mutex::default(),
            limits: Mutex::default(),
            config,
        })
    }

    /// Its settings.
    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Succeeds if this thread can use the machine. It runs no work.
    pub fn status(&self) -> Result<()> {
        self.lock().map(drop)
    }

    /// Whether the command that is running, if any, ends within `timeout`. Until it does, most calls
    /// block, which code that runs at a process's exit cannot afford.
    pub fn responds_within(&self, timeout: Duration) -> bool {
        self.state.try_lock_for(timeout).is_some()
    }

    /// Loses the machine now, as a fault on `device` would.
    pub fn abort(&self, device: usize, cause: Error) -> Result<()> {
        self.lose(&mut *self.lock()?, device, cause);
        Ok(())
    }

    /// Lends the memory of all the devices to `access`, between two commands and in no stream's
    /// order. It sees only the work that has run. Like an emulation, it can use no machine.
    pub fn with_memory<R>(&self, access: impl FnOnce(&mut Memory) -> R) -> Result<R> {
        let mut state = self.lock()?;
        self.wake_launches(&mut state);
        Ok(emulating(|| access(&mut state.memory)))
    }

    /// Maps the contents of the allocation at `home`, which is as long and is used in no other way, at a
    /// `range` of whole pages of another. It may have several mappings on a machine that
    /// [checks order](Config::checks_order).
    pub fn map(&self, range: Range<u64>, home: u64) -> Result<()> {
        let State { mappings, memory, .. } = &mut *self.lock()?;
        mappings.map(memory, range, home)
    }

    /// The same for the host's own pages from `host` on.
    ///
    /// # Safety
    /// As for [`Memory::map_host`](twinhal_ptx::Memory::map_host), until the mapping ends.
    pub unsafe fn map_host(&self, range: Range<u64>, host: usize) -> Result<()> {
        let State { mappings, memory, .. } = &mut *self.lock()?;
        // SAFETY: the caller has promised it.
        unsafe { memory.map_host_pages(range.clone(), host)? };
        mappings.add(range, host as u64);
        Ok(())
    }

    /// Ends the [mapping](Self::map) at `start`, whose addresses are unwritten from then on.
    pub fn unmap(&self, start: u64) -> Result<()> {
        let State { mappings, memory, .. } = &mut *self.lock()?;
        mappings.unmap(memory, start)
    }

    /// Like [`Environment::check_download`](crate::Environment::check_download), for bytes that the host
    /// takes in no stream's order. A finding that is not collected loses the machine.
    pub fn check_download(&self, address: u64, bytes: u64) -> Result<()> {
        self.check_download_in(&mut *self.lock()?, address, bytes)
    }

    pub(super) fn check_download_in(
        &self,
        state: &mut State,
        address: u64,
        bytes: u64,
    ) -> Result<()> {
        let range = address..address.saturating_add(bytes);
        match self.in_environment(state, |environment| environment.check_download([range])) {
            Err(finding @ Error::Finding(_)) => {
                self.lose(state, self.device_of(address).unwrap_or(0), finding);
                state.status()
            }
            other => other,
        }
    }

    /// The bytes of the memory of `device` that no pool has reserved.
    pub fn free_memory(&self, device: usize) -> Result<u64> {
        self.check_device(device)?;
        self.status().map(|()| self.allocator.lock().unreserved(device))
    }

    /// The device whose pool has allocated the byte at `address`, unless it has been freed.
    pub fn device_of(&self, address: u64) -> Option<usize> {
        self.allocator.lock().device_of(address)
    }

    /// What has been [collected](Config::collect_findings) and not yet taken, oldest first. At most
    /// 10,000 findings are kept. This and the next two also work once the machine is lost.
    pub fn findings(&self) -> Vec<Finding> {
        self.reports.lock().findings.clone()
    }

    /// Takes the [`findings`](Self::findings).
    pub fn take_findings(&self) -> Vec<Finding> {
        mem::take(&mut self.reports.lock().findings)
    }

    /// Tells `watch` of the launches that start from now on, for as long as it lives.
    pub fn watch(&self, watch: std::sync::Weak<dyn crate::command::Watch>) {
        let watches = &mut self.reports.lock().watches;
        watches.retain(|earlier| earlier.strong_count() > 0);
        watches.push(watch);
    }

    /// Takes what kernels have printed, if that is [kept](Config::keep_output).
    pub fn take_output(&self) -> Vec<u8> {
        mem::take(&mut self.reports.lock().output)
    }

    pub(super) fn lock(&self) -> Result<Locked<'_>> {
        if is_emulating() {
            return Err(Error::Reentered);
        }
        let state = self.state.lock();
        state.status().map(|()| state)
    }

    pub(super) fn check_device(&self, device: usize) -> Result<()> {
        let count = self.config.devices;
        if device < count {
            return Ok(());
        }
        Err(Error::InvalidValue(format!("there is no device {device}: the machine has {count}")))
    }

    /// For when the host is about to write to device memory, which kernels may be polling.
    pub(super) fn wake_launches(&self, state: &mut State) {
        if !state.schedule.suspended.is_empty() {
            state.schedule.suspended.wake();
            self.changed.notify_all();
        }
    }

    /// Drops all queued work. Every later call fails with the first `cause`.
    pub(super) fn lose(&self, state: &mut State, device: usize, cause: Error) {
        state.loss.get_or_insert_with(|| match &self.observer {
            Some(observer) => Arc::new(observer.lost(&self.config, device, cause)),
            None => Arc::new(cause),
        });
        state.schedule.clear();
        state.handshakes.clear();
        state.exchanges.clear();
        state.host.cancel();
        self.changed.notify_all();
    }
}

impl fmt::Debug for Machine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, seed) = (&self.config.properties.name, self.config.seed);
        f.debug_struct("Machine").field("name", name).field("seed", &seed).finish_non_exhaustive()
    }
}
