//! Streams, and the order that the legacy default stream adds among them.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;
use twinhal_machine::{Command, Event};

use super::memory::Region;
use super::memory::watch::{self, Effect, Use, Uses};
use super::{Capture, Context, Membership, Work};
use crate::ffi::{Call, Handle, Object, Registry, Result};

pub(crate) struct Stream {
    pub handle: Handle<Stream>,
    pub context: Arc<Context>,
    /// Whether it is ordered with the legacy stream.
    pub is_blocking: bool,
    pub priority: i32,
    /// The values of its attributes, which are all hints, by their numbers.
    pub attributes: Mutex<BTreeMap<u32, [u8; 64]>>,
    pub(super) queue: twinhal_machine::Stream,
    progress: Mutex<Progress>,
    pub(super) capture: Mutex<Option<Membership>>,
}

#[derive(Default)]
struct Progress {
    /// How often it has been given work or a wait.
    changes: u64,
    /// An event behind all of that, if one has been needed.
    tail: Option<Event>,
    /// The changes of the legacy stream that it has waited for.
    legacy_changes_seen: u64,
    /// Its own changes that the legacy stream has waited for.
    changes_seen_by_legacy: u64,
    /// How many of the events that its context awaits it has waited for.
    awaited_seen: usize,
}

impl Object for Stream {
    fn registry() -> &'static Registry<Self> {
        static ALL: Registry<Stream> = Registry::new();
        &ALL
    }
}

impl Stream {
    pub(crate) const LEGACY: Handle<Self> = Handle::from_number(1);
    pub(crate) const PER_THREAD: Handle<Self> = Handle::from_number(2);

    pub(crate) fn new(context: &Arc<Context>, is_blocking: bool, priority: i32) -> Result<Self> {
        let stream = Self { is_blocking, priority, ..Self::internal(context)? };
        stream.queue.take_hardware_queue()?;
        Ok(stream)
    }

    /// A non-blocking one that the program has not asked for, which takes no hardware queue.
    pub(crate) fn internal(context: &Arc<Context>) -> Result<Self> {
        let (machine, device) = (&context.system.machine, context.device.ordinal);
        Ok(Self {
            handle: Handle::fresh(),
            context: Arc::clone(context),
            is_blocking: false,
            priority: 0,
            attributes: Mutex::default(),
            queue: twinhal_machine::Stream::internal(machine, device)?,
            progress: Mutex::default(),
            capture: Mutex::default(),
        })
    }

    pub(crate) fn is_legacy(&self) -> bool {
        self.context.legacy_stream.get().is_some_and(|legacy| legacy.handle == self.handle)
    }

    /// Queues `work`, or adds it to the graph that is being captured.
    pub(crate) fn submit(self: &Arc<Self>, call: &Call, work: Work) -> Result<()> {
        let Some(work) = Capture::record(self, work)? else { return Ok(()) };
        work.commands().into_iter().try_for_each(|command| self.run(call, command))?;
        self.watch(&[work], &[])
    }

    /// Queues `command`, even during a capture.
    pub(super) fn run(self: &Arc<Self>, call: &Call, command: Command) -> Result<()> {
        self.change(|| self.queue.submit_for(call.site(), command))
    }

    /// Orders allocating or freeing `region` as a write of all of it.
    pub(super) fn claim(self: &Arc<Self>, call: &Call, region: &Region) -> Result<()> {
        self.run(call, Command::Claim(region.range.clone()))?;
        let mut uses = Uses::default();
        region.host.inspect(|_| uses.add(region.range.clone(), Effect::Overwrites));
        watch::add(uses, self.handle.number(), || self.tail())
    }

    /// Watches for the host's accesses to the memory that `work`, which has just been queued, may use.
    pub(super) fn watch(&self, work: &[Work], pageable: &[Use]) -> Result<()> {
        if !watch::is_needed() {
            return Ok(());
        }
        let mut uses = Uses::from_iter(pageable.iter().cloned());
        work.iter().for_each(|work| work.add_uses(&mut uses));
        watch::add(uses, self.handle.number(), || self.tail())
    }

    pub(crate) fn wait(self: &Arc<Self>, event: &Event) -> Result<()> {
        self.change(|| self.queue.wait(event))
    }

    /// An event behind all that later work here would come after.
    pub(crate) fn record(self: &Arc<Self>) -> Result<Event> {
        self.change(|| Ok(()))?;
        self.tail()
    }

    pub(crate) fn synchronize(self: &Arc<Self>) -> Result<()> {
        self.context.system.synchronize(&self.end_for_host()?)
    }

    pub(crate) fn query(self: &Arc<Self>) -> Result<()> {
        self.context.system.query(&self.end_for_host()?)
    }

    /// What the host waits for when it waits for this stream.
    fn end_for_host(self: &Arc<Self>) -> Result<Event> {
        Capture::forbid_on(self).and(Capture::forbid_by_mode())?;
        if self.is_legacy() { self.record() } else { self.tail() }
    }

    /// An event behind what it has been given.
    pub(super) fn tail(&self) -> Result<Event> {
        let tail = &mut self.progress.lock().tail;
        Ok(match tail {
            Some(event) => event.clone(),
            None => tail.insert(self.queue.record()?).clone(),
        })
    }

    pub(super) fn is_seen_idle(&self) -> bool {
        let is_seen = |tail| self.context.system.machine.has_observed(tail).unwrap_or(true);
        self.progress.lock().tail.as_ref().is_some_and(is_seen)
    }

    /// Has `add` give the queue something, behind the work that the legacy stream orders it after.
    pub(super) fn change(
        self: &Arc<Self>,
        add: impl FnOnce() -> twinhal_machine::Result<()>,
    ) -> Result<()> {
        if self.is_legacy() {
            self.wait_for_blocking_streams()?;
        } else if let Some(legacy) = self.context.legacy_stream.get().filter(|_| self.is_blocking) {
            let changes = legacy.progress.lock().changes;
            if self.progress.lock().legacy_changes_seen < changes {
                self.queue.wait(&legacy.tail()?)?;
                self.progress.lock().legacy_changes_seen = changes;
            }
        }
        let seen = self.progress.lock().awaited_seen;
        let awaited = self.context.awaited.lock()[seen..].to_vec();
        awaited.iter().try_for_each(|event| self.queue.wait(event))?;
        add()?;
        let mut progress = self.progress.lock();
        (progress.changes, progress.tail) = (progress.changes + 1, None);
        progress.awaited_seen = seen + awaited.len();
        drop(progress);
        self.context.busy_streams.lock().entry(self.handle).or_insert_with(|| Arc::clone(self));
        Ok(())
    }

    fn wait_for_blocking_streams(&self) -> Result<()> {
        let busy = Vec::from_iter(self.context.busy_streams.lock().values().cloned());
        for other in busy.iter().filter(|it| it.is_blocking && it.handle != self.handle) {
            let Progress { changes, changes_seen_by_legacy, .. } = *other.progress.lock();
            if changes_seen_by_legacy < changes {
                self.queue.wait(&other.tail()?)?;
                other.progress.lock().changes_seen_by_legacy = changes;
            }
        }
        Ok(())
    }

    /// Ends its handle. Its work still runs.
    pub(crate) fn destroy(handle: Handle<Self>) -> Result<()> {
        let stream = handle.remove()?;
        stream.queue.leave_hardware_queue();
        stream.context.forget_idle_streams();
        Ok(())
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(&self.handle).finish()
    }
}

/// A number for the calling thread, which works even while it exits.
pub(super) fn thread_number() -> usize {
    thread_local!(static NUMBER: Cell<usize> = const { Cell::new(0) });
    if NUMBER.get() == 0 {
        NUMBER.set(Handle::<()>::fresh().number());
    }
    NUMBER.get()
}

impl Call {
    /// The stream that `handle` means in this call.
    pub(crate) fn stream(&self, handle: Handle<Stream>) -> Result<Arc<Stream>> {
        if ![Handle::NULL, Stream::LEGACY, Stream::PER_THREAD].contains(&handle) {
            return self.system()?.check_usable().and(handle.get());
        }
        let context = self.context()?;
        let new = || Stream::new(&context, true, 0).map(Arc::new);
        if handle == Stream::PER_THREAD || handle.is_null() && self.is_per_thread {
            let (mut all, thread) = (context.per_thread_streams.lock(), thread_number());
            let stream = all.get(&thread).cloned().map_or_else(new, Ok)?;
            return Ok(Arc::clone(all.entry(thread).or_insert(stream)));
        }
        context.legacy_stream()
    }
}

impl Context {
    pub(crate) fn legacy_stream(self: &Arc<Self>) -> Result<Arc<Stream>> {
        let new = || Stream::new(self, true, 0).map(Arc::new);
        let stream = self.legacy_stream.get().cloned().map_or_else(new, Ok)?;
        Ok(Arc::clone(self.legacy_stream.get_or_init(|| stream)))
    }
}
