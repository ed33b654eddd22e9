//! The queued work of a machine, and the seeded choice of what runs next.
//!
//! This is bookkeeping only: it runs no command, takes no lock and never reads the host's clock.

mod entry;
mod obstacle;
mod suspended;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

pub(crate) use entry::Entry;
use fastrand::Rng;
use suspended::SuspendedLaunches;

use crate::command::{Command, Completion, SuspendedLaunch};
use crate::config::Config;
use crate::error::Result;
use crate::order::{Clock, Order};

/// The time that any command takes on the virtual clock, beside that of its work.
const COMMAND_LATENCY: Duration = Duration::from_micros(1);

/// Names a [`Stream`](crate::Stream).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct StreamId {
    /// A machine's streams are numbered from 1, in the order of their creation.
    pub number: u64,
    /// The ordinal of its device.
    pub device: usize,
}

/// Where a command that has started is: at the head of a stream, or in the graph that is there.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Position {
    pub(crate) stream: StreamId,
    node: Option<usize>,
    /// Commands are numbered in the order in which they start.
    pub(crate) number: u64,
    /// The device of the kernel that it is or stands for. In a graph that need not be the stream's.
    pub(crate) kernel_on: Option<usize>,
}

/// What one step does.
#[derive(Debug)]
pub(crate) enum Task {
    Start(Command),
    Resume(Box<SuspendedLaunch>),
}

#[derive(Debug)]
pub(crate) struct Schedule {
    pub(crate) suspended: SuspendedLaunches,
    pub(crate) order: Order,
    /// Only streams with something queued, so that idle ones cost nothing. Entries are numbered in the
    /// order of their submission.
    queues: BTreeMap<StreamId, VecDeque<(u64, Entry)>>,
    entries_pushed: u64,
    commands_started: u64,
    /// The numbers of the entries that have a launch which [may wait](Command::may_wait).
    waiters: BTreeSet<u64>,
    /// Whether those start before the work that was submitted later, as far as they can. Only then is it
    /// certain that they keep out what they can.
    waiters_go_first: bool,
    /// The last queue to run empty, whose memory serves the next stream that gets work.
    spare_queue: VecDeque<(u64, Entry)>,
    /// The streams that are not held and have work at their head, in order. A step looks at no others.
    ready: Vec<StreamId>,
    /// The streams whose head has changed since the last [`advance`](Self::advance).
    changed: Vec<StreamId>,
    /// The streams that have a wait at their head or in the graph there, by the id of its event.
    waiting: BTreeMap<usize, Vec<StreamId>>,
    streams_created: u64,
    /// By device, what each of its streams that takes a place in a hardware queue has a clone of.
    stream_tokens: BTreeMap<usize, Arc<()>>,
    hardware_queues: usize,
    /// The slots that the entries of all queues take.
    slots_used: usize,
    /// How many of those entries have a host function.
    host_entries: usize,
    /// The number of holds on each stream that has any. `None` pauses the whole machine.
    holds: BTreeMap<Option<StreamId>, usize>,
    random: Rng,
    clock: Duration,
}

impl Schedule {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            suspended: SuspendedLaunches::new(config.properties.multiprocessors),
            order: Order::default(),
            queues: BTreeMap::new(),
            entries_pushed: 0,
            commands_started: 0,
            waiters: BTreeSet::new(),
            waiters_go_first: config.seed.is_multiple_of(2),
            spare_queue: VecDeque::new(),
            ready: Vec::new(),
            changed: Vec::new(),
            waiting: BTreeMap::new(),
            streams_created: 0,
            stream_tokens: BTreeMap::new(),
            hardware_queues: config.hardware_queues,
            slots_used: 0,
            host_entries: 0,
            holds: BTreeMap::new(),
            random: Rng::with_seed(config.seed),
            clock: Duration::ZERO,
        }
    }

    /// Drops all queued work.
    pub(crate) fn clear(&mut self) {
        (self.queues, self.ready, self.changed, self.waiting) = Default::default();
        (self.slots_used, self.host_entries) = (0, 0);
        self.suspended.clear();
        self.waiters.clear();
    }

    pub(crate) fn create_stream(&mut self, device: usize) -> StreamId {
        self.streams_created += 1;
        StreamId { number: self.streams_created, device }
    }

    /// Counts a stream among those that `device` has, until the result is dropped.
    pub(crate) fn count_stream(&mut self, device: usize) -> Arc<()> {
        Arc::clone(self.stream_tokens.entry(device).or_default())
    }

    pub(crate) fn live_streams(&self, device: usize) -> usize {
        self.stream_tokens.get(&device).map_or(0, |token| Arc::strong_count(token) - 1)
    }

    pub(crate) fn hold(&mut self, stream: Option<StreamId>) {
        *self.holds.entry(stream).or_default() += 1;
        stream.inspect(|&stream| self.update_ready(stream));
    }

    pub(crate) fn release(&mut self, stream: Option<StreamId>) {
        if let Some(count @ 2..) = self.holds.remove(&stream) {
            self.holds.insert(stream, count - 1);
        }
        stream.inspect(|&stream| self.update_ready(stream));
    }

    pub(crate) fn is_paused(&self) -> bool {
        self.holds.contains_key(&None)
    }

    /// Whether dropping a hold could let some work start.
    pub(crate) fn holds_work(&self) -> bool {
        self.holds.keys().any(|held| held.is_none_or(|stream| !self.is_idle(stream)))
    }

    /// Whether any work that is queued or under way is a host function, or a kernel that may wait.
    pub(crate) fn may_block(&self) -> bool {
        self.host_entries > 0 || !self.waiters.is_empty() || !self.suspended.is_empty()
    }

    /// Whether all that steps can do is let kernels poll memory that has not changed.
    pub(crate) fn is_stalled(&self, host_is_idle: bool) -> bool {
        self.suspended.are_all_polling() && self.startable(host_is_idle).next().is_none()
    }

    pub(crate) fn is_idle(&self, stream: StreamId) -> bool {
        !self.queues.contains_key(&stream)
    }

    pub(crate) fn slots_used(&self) -> usize {
        self.slots_used
    }

    pub(crate) fn slots_used_by(&self, stream: StreamId) -> usize {
        self.queues.get(&stream).into_iter().flatten().map(|(_, it)| it.queue_slots()).sum()
    }

    pub(crate) fn has_host_functions(&self) -> bool {
        self.host_entries > 0
    }

    /// Advances the virtual clock.
    pub(crate) fn spend(&mut self, time: Duration) {
        self.clock = self.clock.saturating_add(time);
    }

    /// A seed for one command, so that launching a kernel again tries another order of its warps.
    pub(crate) fn next_seed(&mut self) -> u64 {
        self.random.u64(..)
    }

    pub(crate) fn push(&mut self, stream: StreamId, mut entry: Entry) {
        match &entry {
            Entry::Record(event) if self.is_idle(stream) => {
                return event.complete(self.clock, self.order.clock_of(stream.number));
            }
            Entry::Wait(event) if event.time().is_some() && self.is_idle(stream) => {
                return self.order.join(stream.number, event.clock());
            }
            _ => {}
        }
        self.slots_used += entry.queue_slots();
        self.host_entries += usize::from(entry.has_host_functions());
        let queue = self.queues.entry(stream).or_insert_with(|| mem::take(&mut self.spare_queue));
        let mut in_front = queue.iter_mut().rev().filter(|it| !matches!(it.1, Entry::Origin(..)));
        if let Entry::Command(Command::Launch(launch)) = &mut entry
            && let Some((_, Entry::Command(Command::Launch(previous)))) = in_front.next()
        {
            launch.follow(previous);
        }
        self.changed.extend(queue.is_empty().then_some(stream));
        self.entries_pushed += 1;
        self.waiters.extend(entry.may_wait().then_some(self.entries_pushed));
        queue.push_back((self.entries_pushed, entry));
    }

    /// The streams with work that may wait for the host's next calls: a host function or a concurrent
    /// launch. A hold could keep the latter from ever ending, so they count only without one.
    /// A stream with a collective does not count, as that may wait for the caller's own rank.
    pub(crate) fn streams_that_may_block(&self) -> Vec<StreamId> {
        let counts_launches = !self.holds_work();
        let may_block = |(_, entry): &(u64, Entry)| {
            matches!(entry, Entry::Running)
                || entry.has_host_functions()
                || (counts_launches && entry.has_concurrent_launches())
        };
        let queues = self.queues.iter().filter(|(_, queue)| queue.iter().any(may_block));
        let queues = queues.filter(|(_, queue)| !queue.iter().any(|it| it.1.has_collectives()));
        queues.map(|(&stream, _)| stream).collect()
    }

    /// Lets everything pass that needs no step, calling `free` for each allocation that goes.
    pub(crate) fn advance(&mut self, mut free: impl FnMut(u64)) {
        while let Some(stream) = self.changed.pop() {
            let Some(queue) = self.queues.get_mut(&stream) else { continue };
            while let Some((number, entry)) = queue.front_mut() {
                match entry {
                    Entry::Record(event) => {
                        event.complete(self.clock, self.order.clock_of(stream.number));
                        self.changed.extend(self.waiting.remove(&event.id()).unwrap_or_default());
                    }
                    Entry::Wait(event) if event.time().is_some() => {
                        self.order.join(stream.number, event.clock());
                    }
                    Entry::Wait(event) => {
                        self.waiting.entry(event.id()).or_default().push(stream);
                        break;
                    }
                    Entry::Free(address) => free(*address),
                    Entry::Origin(origin, host) => {
                        origin
                            .iter()
                            .for_each(|it| self.order.set_origin(stream.number, it.clone()));
                        self.order.join(stream.number, host);
                    }
                    Entry::Graph(graph) => {
                        let start = self.order.clock_of(stream.number);
                        for event in graph.pass_events(self.clock, &start) {
                            self.changed
                                .extend(self.waiting.remove(&event.id()).unwrap_or_default());
                        }
                        for event in graph.awaited() {
                            let streams = self.waiting.entry(event.id()).or_default();
                            streams.extend((!streams.contains(&stream)).then_some(stream));
                        }
                        if !graph.is_finished() {
                            break;
                        }
                        self.order.join(stream.number, graph.final_clock());
                        self.waiters.remove(number);
                    }
                    _ => break,
                }
                self.slots_used -= entry.queue_slots();
                self.host_entries -= usize::from(entry.has_host_functions());
                queue.pop_front();
            }
            if queue.is_empty() {
                self.spare_queue = mem::take(queue);
                self.queues.remove(&stream);
            }
            self.update_ready(stream);
        }
    }

    fn can_start(&self, stream: StreamId, is_allowed: impl Fn(&Command) -> bool) -> bool {
        let head = self.queues.get(&stream).and_then(VecDeque::front);
        head.is_some_and(|(_, entry)| entry.can_start(is_allowed))
    }

    fn update_ready(&mut self, stream: StreamId) {
        let is_ready = self.can_start(stream, |_| true) && !self.holds.contains_key(&Some(stream));
        match (self.ready.binary_search(&stream), is_ready) {
            (Err(place), true) => self.ready.insert(place, stream),
            (Ok(place), false) => _ = self.ready.remove(place),
            _ => {}
        }
    }

    fn has_resources(&self, stream: StreamId, command: &Command, host_is_idle: bool) -> bool {
        (host_is_idle || !command.is_host_function()) && self.obstacle(stream, command).is_none()
    }

    /// The ready streams whose work has the host thread that it needs, and no obstacle.
    fn startable(&self, host_is_idle: bool) -> impl Iterator<Item = StreamId> {
        self.ready.iter().copied().filter(move |&stream| {
            self.can_start(stream, |command| self.has_resources(stream, command, host_is_idle))
        })
    }

    /// Those of them that the seed picks among.
    fn candidates(&self, host_is_idle: bool) -> Vec<StreamId> {
        let mut streams = Vec::from_iter(self.startable(host_is_idle));
        let number = |stream: &StreamId| self.queues[stream][0].0;
        let earliest = streams.iter().map(number).min().filter(|_| self.waiters_go_first);
        if let Some(waiter) = earliest.and_then(|earliest| self.waiters.range(earliest..).next()) {
            streams.retain(|stream| number(stream) <= *waiter);
        }
        streams
    }

    /// Takes out the next task. The seed picks it among the streams that could start a command and
    /// the launches that could be resumed.
    pub(crate) fn pick(&mut self, host_is_idle: bool) -> Option<(Position, Task)> {
        let startable = match host_is_idle && self.suspended.is_empty() && self.waiters.is_empty() {
            true => &self.ready,
            false => &self.candidates(host_is_idle),
        };
        let count = startable.len() + self.suspended.resumable().count();
        if count == 0 {
            return None;
        }
        let choice = self.random.u32(..count as u32) as usize;
        if let Some(&stream) = startable.get(choice) {
            return self.start(stream, host_is_idle);
        }
        let index = self.suspended.resumable().nth(choice - startable.len())?;
        let (position, launch) = self.suspended.remove(index);
        Some((position, Task::Resume(launch)))
    }

    fn start(&mut self, stream: StreamId, host_is_idle: bool) -> Option<(Position, Task)> {
        self.changed.push(stream);
        self.commands_started += 1;
        let mut position =
            Position { stream, node: None, number: self.commands_started, kernel_on: None };
        if let (_, Entry::Graph(graph)) = self.queues.get(&stream)?.front()? {
            let first = self.random.u32(..graph.ready_nodes().max(1) as u32) as usize;
            let is_allowed = |it: &Command| self.has_resources(stream, it, host_is_idle);
            let waiter = (self.waiters_go_first && graph.may_wait())
                .then(|| graph.find_ready(first, |it| it.may_wait() && is_allowed(it)));
            let place = waiter.flatten().or_else(|| graph.find_ready(first, is_allowed))?;
            let (number, Entry::Graph(graph)) = self.queues.get_mut(&stream)?.front_mut()? else {
                return None;
            };
            let (node, command) = graph.start(place);
            if command.may_wait() {
                self.waiters.remove(number);
            }
            position.node = Some(node);
            return Some((position, Task::Start(command)));
        }
        let (number, entry) = self.queues.get_mut(&stream)?.front_mut()?;
        self.waiters.remove(number);
        self.slots_used -= entry.queue_slots() - Entry::Running.queue_slots();
        self.host_entries -= usize::from(entry.has_host_functions());
        let Entry::Command(command) = mem::replace(entry, Entry::Running) else { return None };
        Some((position, Task::Start(command)))
    }

    /// What happens before a command that has started.
    pub(crate) fn clock_at(&mut self, position: Position) -> Clock {
        let mut clock = self.order.clock_of(position.stream.number);
        self.node_clock(position).inspect(|node| clock.join(node));
        clock
    }

    /// Puts all that follows a command after `clock`.
    pub(crate) fn join_at(&mut self, position: Position, clock: &Clock) {
        match self.node_clock(position) {
            Some(node) => node.join(clock),
            None => self.order.join(position.stream.number, clock),
        }
    }

    fn node_clock(&mut self, position: Position) -> Option<&mut Clock> {
        match &mut self.queues.get_mut(&position.stream)?.front_mut()?.1 {
            Entry::Graph(graph) => Some(graph.clock_mut(position.node?)),
            _ => None,
        }
    }

    /// Moves on from a command that has run. The loops of a graph may run `loop_budget` rounds.
    pub(crate) fn finish(
        &mut self,
        position: Position,
        completion: &Completion,
        loop_budget: u64,
    ) -> Result<()> {
        self.spend(completion.time.saturating_add(COMMAND_LATENCY));
        self.suspended.wake();
        let Some(queue) = self.queues.get_mut(&position.stream) else { return Ok(()) };
        self.changed.push(position.stream);
        if let (Some((_, Entry::Graph(graph))), Some(node)) = (queue.front_mut(), position.node) {
            return graph.finish(node, completion.enters_body, loop_budget);
        }
        self.slots_used -= queue.pop_front().map_or(0, |(_, entry)| entry.queue_slots());
        Ok(())
    }
}
