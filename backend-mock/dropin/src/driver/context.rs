//! Devices and their contexts.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::mem::{self, ManuallyDrop};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use twinhal_machine::{Machine, MemoryPool, Work};

use super::memory::{GraphUsage, Region};
use super::{Capture, Event, Function, Module, Stream, System};
use crate::ffi::{Api, Call, Handle, Object, Registry, Result, Status, ensure};

/// `CU_CTX_COREDUMP_ENABLE`.
const COREDUMP_ENABLE: u32 = 0x20;

thread_local! {
    static CURRENT: Cell<Handle<Context>> = const { Cell::new(Handle::NULL) };
    /// The rest of the stack. It has no destructor, as the program's own may run later and make calls.
    /// So it keeps no spare room, which would leak.
    static BELOW: ManuallyDrop<RefCell<Vec<Handle<Context>>>> =
        const { ManuallyDrop::new(RefCell::new(Vec::new())) };
}

#[derive(Debug)]
pub(crate) struct Device {
    pub ordinal: usize,
    /// Its primary context, which keeps this handle through resets.
    pub primary: Handle<Context>,
    holders: Mutex<Holders>,
    /// The flags that the primary context gets.
    pub flags: AtomicU32,
    /// Where `cuMemAlloc` takes memory from.
    pub(super) heap: MemoryPool,
    pub graph_usage: Mutex<GraphUsage>,
    /// The devices whose memory its kernels may use.
    pub peers: Mutex<BTreeSet<usize>>,
}

/// Who has retained a primary context.
#[derive(Debug, Default)]
struct Holders {
    count: u32,
    includes_runtime: bool,
}

impl Device {
    pub(super) fn new(machine: &Arc<Machine>, ordinal: usize) -> Self {
        Self {
            ordinal,
            primary: Handle::fresh(),
            holders: Mutex::default(),
            flags: AtomicU32::new(0),
            heap: MemoryPool::new(machine, ordinal).expect("the machine has the device"),
            graph_usage: Mutex::default(),
            peers: Mutex::default(),
        }
    }

    /// Makes the primary context active, until it is released as often.
    pub(crate) fn retain(&self) -> Result<Arc<Context>> {
        self.activate(|holders| holders.count += 1)
    }

    /// Makes it active until it is reset, as the runtime does.
    pub(crate) fn retain_for_good(&self) -> Result<Arc<Context>> {
        self.activate(|holders| holders.includes_runtime = true)
    }

    pub(crate) fn set_flags(&self, flags: u32) -> Result<()> {
        Context::check_flags(flags)?;
        self.flags.store(flags, Ordering::Relaxed);
        self.primary.get().iter().for_each(|it| it.flags.store(flags, Ordering::Relaxed));
        Ok(())
    }

    fn activate(&self, hold: impl FnOnce(&mut Holders)) -> Result<Arc<Context>> {
        let mut holders = self.holders.lock();
        hold(&mut holders);
        let flags = self.flags.load(Ordering::Relaxed);
        self.primary.get().or_else(|_| Context::create(self.primary, self.ordinal, flags))
    }

    pub(crate) fn release(&self, call: &Call) -> Result<()> {
        let mut holders = self.holders.lock();
        holders.count = holders.count.checked_sub(1).ok_or(Status::INVALID_CONTEXT)?;
        if holders.count == 0 && !holders.includes_runtime { self.reset(call) } else { Ok(()) }
    }

    pub(crate) fn reset(&self, call: &Call) -> Result<()> {
        self.peers.lock().clear();
        self.primary.get().map_or(Ok(()), |context| context.destroy(call))
    }
}

#[derive(Debug)]
pub(crate) struct Context {
    pub handle: Handle<Context>,
    /// Unlike the handle, it differs after a reset.
    pub id: usize,
    pub system: &'static System,
    pub device: &'static Device,
    pub flags: AtomicU32,
    /// What the program has set and only reads back, by the number of the limit.
    pub limits: Mutex<BTreeMap<u32, usize>>,
    pub cache_config: AtomicU32,
    /// The events that all its later work comes after.
    pub awaited: Mutex<Vec<twinhal_machine::Event>>,
    pub(super) legacy_stream: OnceLock<Arc<Stream>>,
    /// By the thread's number.
    pub(super) per_thread_streams: Mutex<BTreeMap<usize, Arc<Stream>>>,
    /// The streams that have had work since the context was last seen to be idle.
    pub(super) busy_streams: Mutex<BTreeMap<Handle<Stream>, Arc<Stream>>>,
    /// How many of them the last search for idle ones has left.
    streams_found_busy: Mutex<usize>,
}

impl Object for Context {
    const INVALID: Status = Status::INVALID_CONTEXT;

    fn registry() -> &'static Registry<Self> {
        static ALL: Registry<Context> = Registry::new();
        &ALL
    }
}

impl Context {
    pub(crate) fn create(handle: Handle<Self>, ordinal: usize, flags: u32) -> Result<Arc<Self>> {
        let system = System::get()?;
        system.check_usable()?;
        system.dumps.open(ordinal, flags & COREDUMP_ENABLE != 0);
        Ok(handle.assign(Self {
            handle,
            id: Handle::<Self>::fresh().number(),
            system,
            device: &system.devices[ordinal],
            flags: flags.into(),
            limits: Mutex::default(),
            cache_config: AtomicU32::new(0),
            awaited: Mutex::default(),
            legacy_stream: OnceLock::new(),
            per_thread_streams: Mutex::default(),
            busy_streams: Mutex::default(),
            streams_found_busy: Mutex::default(),
        }))
    }

    /// The lowest three bits choose one way to wait.
    pub(crate) fn check_flags(flags: u32) -> Result<()> {
        ensure(flags <= 0xff && (flags & 7).count_ones() <= 1, Status::INVALID_VALUE)
    }

    /// Gives `change` this thread's stack of contexts, whose last is the current one.
    pub(crate) fn with_stack<R>(change: impl FnOnce(&mut Vec<Handle<Self>>) -> R) -> R {
        BELOW.with(|stack| {
            let stack = &mut *stack.borrow_mut();
            stack.extend(Some(CURRENT.get()).filter(|it| !it.is_null()));
            let result = change(stack);
            CURRENT.set(stack.pop().unwrap_or(Handle::NULL));
            stack.shrink_to_fit();
            result
        })
    }

    pub(crate) fn current() -> Handle<Self> {
        CURRENT.get()
    }

    pub(crate) fn set_current(handle: Handle<Self>) {
        if handle.is_null() {
            Self::with_stack(Vec::pop);
        } else {
            CURRENT.set(handle);
        }
    }

    /// An event behind the work of each of its streams.
    pub(crate) fn tails(&self) -> Result<Vec<twinhal_machine::Event>> {
        let streams = Vec::from_iter(self.busy_streams.lock().values().cloned());
        streams.iter().map(|stream| stream.tail()).collect()
    }

    pub(crate) fn synchronize(&self) -> Result<()> {
        Capture::forbid_in(self)?;
        self.wait_until_idle()
    }

    /// It leaves alone what is being captured.
    pub(super) fn wait_until_idle(&self) -> Result<()> {
        self.tails()?.iter().try_for_each(|tail| self.system.synchronize(tail))?;
        *self.streams_found_busy.lock() = 0;
        self.forget_idle_streams();
        self.system.check_usable()
    }

    /// It searches only once their number has doubled, so a loop that never waits takes linear time.
    pub(crate) fn forget_idle_streams(&self) {
        let (mut streams, mut found) = (self.busy_streams.lock(), self.streams_found_busy.lock());
        if streams.len() >= 2 * *found {
            streams.retain(|_, stream| !stream.is_seen_idle());
            *found = streams.len();
        }
    }

    /// Runs its work, with no promise to the program that it has.
    pub(crate) fn drain(&self) -> Result<()> {
        self.tails()?.iter().for_each(|tail| self.system.drain(Work::Before(tail)));
        Ok(())
    }

    /// Ends it, with all that it owns. That works after a fault too.
    pub(crate) fn destroy(&self, call: &Call) -> Result<()> {
        _ = self.drain();
        for tail in self.tails().unwrap_or_default().iter().filter(|tail| tail.time().is_some()) {
            _ = self.system.observe(tail);
        }
        self.handle.remove()?;
        Stream::registry().remove_all(|it| it.context.id == self.id);
        Event::registry().remove_all(|it| it.context.id == self.id);
        Function::registry().remove_all(|it| it.module.context.id == self.id);
        Module::registry()
            .all()
            .iter()
            .filter(|it| it.context.id == self.id)
            .for_each(|it| it.unload());
        Region::free_all_of(self, call);
        drop((
            mem::take(&mut *self.busy_streams.lock()),
            mem::take(&mut *self.per_thread_streams.lock()),
        ));
        Ok(())
    }
}

impl Call {
    /// The device that this thread is using, which need not have an active context.
    pub(crate) fn device(&self) -> Result<&'static Device> {
        let (system, current) = (self.system()?, Context::current());
        if current.is_null() && self.api != Api::Driver {
            return Ok(&system.devices[0]);
        }
        let primary = system.devices.iter().find(|device| device.primary == current);
        primary.map_or_else(|| Ok(self.context()?.device), Ok)
    }

    /// The current context. The runtime makes a primary one current and active as it needs to.
    pub(crate) fn context(&self) -> Result<Arc<Context>> {
        let (system, current) = (self.system()?, Context::current());
        system.check_usable()?;
        let is_chosen = |device: &&Device| current.is_null() || device.primary == current;
        match system.devices.iter().find(is_chosen).filter(|_| self.api != Api::Driver) {
            Some(device) => device.retain_for_good().inspect(|it| Context::set_current(it.handle)),
            None if current.is_null() => Err(Status::INVALID_CONTEXT),
            None => current.get().or(Err(Status::CONTEXT_IS_DESTROYED)),
        }
    }

    /// The current context, or for calls that need none, the first device's.
    pub(crate) fn any_context(&self) -> Result<Arc<Context>> {
        match self.context() {
            Err(Status::INVALID_CONTEXT) => self.system()?.devices[0].retain_for_good(),
            other => other,
        }
    }

    /// The context with this handle, or the current one if it is null.
    pub(crate) fn context_or_current(&self, handle: Handle<Context>) -> Result<Arc<Context>> {
        self.system()?.check_usable()?;
        if handle.is_null() { self.context() } else { handle.get() }
    }
}
