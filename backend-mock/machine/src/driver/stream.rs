//! Streams, and holding them back.

use std::iter;
use std::sync::Arc;

use parking_lot::Mutex;

use super::machine::{Locked, State};
use super::wait::Waiter;
use super::{Graph, Machine};
use crate::command::{Command, transfer_time};
use crate::error::Result;
use crate::event::Event;
use crate::order::Origin;
use crate::schedule::{Entry, StreamId};

/// An H100's driver waits for the device to make a stream when about 35 exist. A machine does a little sooner.
const STREAMS_WITHOUT_WAITING: usize = 32;

/// A queue on one device, whose work runs in order. It is ordered with no other stream but by
/// [`wait`](Self::wait). Work that is queued when it is dropped still runs.
#[derive(Debug)]
pub struct Stream {
    machine: Arc<Machine>,
    id: StreamId,
    /// Counts it among the streams of its device.
    token: Mutex<Option<Arc<()>>>,
}

impl Stream {
    /// The most bytes that [`upload`](Self::upload) takes without waiting, as in the driver.
    pub const MAX_STAGED: usize = 64 << 10;

    /// Makes a stream on `device`.
    pub fn new(machine: &Arc<Machine>, device: usize) -> Result<Self> {
        let stream = Self::internal(machine, device)?;
        stream.take_hardware_queue().map(|()| stream)
    }

    /// Makes a stream that stands for none of a GPU's, and so is not counted.
    pub fn internal(machine: &Arc<Machine>, device: usize) -> Result<Self> {
        machine.check_device(device)?;
        let id = machine.lock()?.schedule.create_stream(device);
        Ok(Self { machine: Arc::clone(machine), id, token: Mutex::default() })
    }

    /// Counts it among the streams that share its device's [hardware queues](crate::Config::hardware_queues).
    /// If there are many, it [waits as the driver does](Machine::synchronize_for).
    pub fn take_hardware_queue(&self) -> Result<()> {
        let streams = self.machine.lock()?.schedule.live_streams(self.id.device);
        if streams >= STREAMS_WITHOUT_WAITING {
            self.machine.synchronize_for("making a stream when many exist")?;
        }
        *self.token.lock() = Some(self.machine.lock()?.schedule.count_stream(self.id.device));
        Ok(())
    }

    /// Stops counting it among those, as dropping it does.
    pub fn leave_hardware_queue(&self) {
        self.token.lock().take();
    }

    /// The machine that it is on.
    pub fn machine(&self) -> &Arc<Machine> {
        &self.machine
    }

    /// Queues `command`, which must not be one that is only for graphs. A later call reports its failure.
    ///
    /// It waits if the machine's queues are full, which they are a little sooner than a GPU's. A launch
    /// that needs more local memory than any before [waits as the driver does](Machine::synchronize_for).
    pub fn submit(&self, command: Command) -> Result<()> {
        self.enqueue(None, [self.entry(command)?])
    }

    /// Like [`submit`](Self::submit), for work that is [checked](crate::Config::checks_order).
    pub fn submit_for(&self, origin: Origin, command: Command) -> Result<()> {
        self.enqueue(Some(origin), [self.entry(command)?])
    }

    /// Queues a launch of `graph` as it is now, behind all its earlier launches on any stream.
    pub fn launch_graph(&self, graph: &Graph) -> Result<()> {
        self.enqueue(None, iter::once(graph).flat_map(Graph::launch))
    }

    /// Like [`launch_graph`](Self::launch_graph), for work that is [checked](crate::Config::checks_order).
    pub fn launch_graph_for(&self, origin: Origin, graph: &Graph) -> Result<()> {
        self.enqueue(Some(origin), iter::once(graph).flat_map(Graph::launch))
    }

    /// Copies from pageable memory. Up to [`MAX_STAGED`](Self::MAX_STAGED) bytes are queued. For more
    /// it waits for the stream and then copies, and a failure of that copy loses nothing.
    pub fn upload(&self, from: &[u8], to: u64) -> Result<()> {
        if from.len() <= Self::MAX_STAGED {
            return self.submit(Command::Upload { to, data: from.to_vec() });
        }
        let mut state = self.lock_for_copy(from.len())?;
        self.machine.wake_launches(&mut state);
        Ok(state.memory.write(to, from)?)
    }

    /// Waits for the stream, and then copies to pageable memory. A failure of that copy loses nothing,
    /// unless it is a [finding](Machine::check_download).
    pub fn download(&self, from: u64, to: &mut [u8]) -> Result<()> {
        let mut state = self.lock_for_copy(to.len())?;
        self.machine.check_download_in(&mut state, from, to.len() as u64)?;
        Ok(state.memory.read(from, to)?)
    }

    /// Frees the allocation that starts at `address`, without waiting. Its pool can use the bytes
    /// at once, and its contents go when the stream gets here.
    ///
    /// Fails with [`InvalidValue`](crate::Error::InvalidValue) unless it is a live allocation from a pool.
    pub fn free(&self, address: u64) -> Result<()> {
        let mut state = self.machine.lock()?;
        self.machine.allocator.lock().release(address)?;
        state.push(self.id, Entry::Free(address));
        state.advance();
        Ok(())
    }

    /// Makes an event that is reached when all the work that is queued here now has finished.
    pub fn record(&self) -> Result<Event> {
        Ok(self.record_in(&mut *self.machine.lock()?))
    }

    /// Makes later work on this stream wait for `event`, which may be of any device.
    pub fn wait(&self, event: &Event) -> Result<()> {
        self.machine.lock()?.push(self.id, Entry::Wait(event.clone()));
        Ok(())
    }

    /// Like [`Machine::query`], for all the work on this stream.
    pub fn query(&self) -> Result<bool> {
        let end = |state: &State| state.schedule.order.clock_of(self.id.number);
        self.machine.poll(|state| state.schedule.is_idle(self.id), end)
    }

    /// Like [`Machine::synchronize`], for the work that is queued here now.
    pub fn synchronize(&self) -> Result<()> {
        self.synchronize_in(&mut self.machine.lock()?)
    }

    /// Keeps it from starting any work. Other streams go on.
    pub fn hold(&self) -> Result<Hold> {
        Hold::new(&self.machine, Some(self.id))
    }

    fn entry(&self, command: Command) -> Result<Entry> {
        let entry = Entry::command(command)?;
        if matches!(&entry, Entry::Command(command) if command.reserve_stack()) {
            self.machine
                .synchronize_for("a launch that needs more local memory than any before")?;
        }
        Ok(entry)
    }

    /// Takes the `entries` with the machine locked.
    fn enqueue(
        &self,
        mut origin: Option<Origin>,
        entries: impl IntoIterator<Item = Entry>,
    ) -> Result<()> {
        let mut state = self.machine.lock_for_submission(self.id)?;
        for entry in entries {
            let host = &state.schedule.order.host;
            if origin.is_some()
                || !host.is_empty()
                    && !self.machine.config.checks_order
                    && entry.has_checked_launches(&self.machine.config)
            {
                let entry = Entry::Origin(origin.take(), host.clone());
                state.push(self.id, entry);
            }
            state.push(self.id, entry);
        }
        if !state.schedule.suspended.is_empty() || !state.ranks.is_empty() {
            // A thread that is waiting for one of those launches, or for this rank, has to run this for it.
            self.machine.changed.notify_all();
        }
        self.machine.ensure_host_thread(&mut state, self.id.device)
    }

    fn record_in(&self, state: &mut State) -> Event {
        let event = Event::default();
        state.push(self.id, Entry::Record(event.clone()));
        state.advance();
        event
    }

    fn synchronize_in(&self, state: &mut Locked<'_>) -> Result<()> {
        let end = self.record_in(state);
        self.machine.run_until(state, Waiter::Synchronize, |_| end.time().is_some())?;
        self.machine.note_wait(state, end.clock());
        Ok(())
    }

    fn lock_for_copy(&self, bytes: usize) -> Result<Locked<'_>> {
        let mut state = self.machine.lock_for_submission(self.id)?;
        self.synchronize_in(&mut state)?;
        state.schedule.spend(transfer_time(bytes as u64));
        Ok(state)
    }
}

/// Keeps a stream, or a whole machine, from starting work until it is dropped.
#[derive(Debug)]
#[must_use = "work goes on as soon as the hold is dropped"]
pub struct Hold {
    machine: Arc<Machine>,
    stream: Option<StreamId>,
}

impl Machine {
    /// Keeps every stream from starting any work, except through [`step`](Self::step).
    pub fn pause(self: &Arc<Self>) -> Result<Hold> {
        Hold::new(self, None)
    }
}

impl Hold {
    fn new(machine: &Arc<Machine>, stream: Option<StreamId>) -> Result<Self> {
        machine.lock()?.schedule.hold(stream);
        Ok(Self { machine: Arc::clone(machine), stream })
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if let Ok(mut state) = self.machine.lock() {
            state.schedule.release(self.stream);
            self.machine.changed.notify_all();
        }
    }
}
