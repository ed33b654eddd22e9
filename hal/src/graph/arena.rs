//! Scratch memory for buffers that are allocated in a capture.

use std::sync::{Arc, Weak};

use crate::lifetime::Resource;
use crate::order::Call;
use crate::sync::Mutex;
use crate::{AnyDevice, Device, Error, ErrorKind, Result, Stream};

/// Scratch memory that several graphs share, through [`Stream::capture_in`].
///
/// It grows to what the most demanding graph needs, so capture the largest first. Graphs that share
/// memory in it need an order between their replays, like any others that write the same bytes.
///
/// Each graph may overwrite all of it, so a buffer from it cannot outlive its capture: allocate the
/// results beforehand. Clones are handles to the same arena.
#[derive(Clone, Debug)]
pub struct Arena(Arc<Chunks>);

#[derive(Debug)]
struct Chunks {
    device: AnyDevice,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    chunks: Vec<Resource>,
    /// Used for nothing but allocating, so waiting for it waits for no work of the user's.
    allocator: Option<Stream>,
}

impl Arena {
    /// An arena that holds no memory yet.
    pub fn new(device: &impl Device) -> Self {
        Self(Arc::new(Chunks { device: device.as_any().clone(), state: Mutex::default() }))
    }

    /// The bytes that it has taken from the device's pool.
    pub fn bytes(&self) -> u64 {
        self.0.state.lock().chunks.iter().map(|chunk| chunk.extent().len).sum()
    }

    pub(super) fn device(&self) -> &AnyDevice {
        &self.0.device
    }
}

impl State {
    /// Adds a chunk that is ready for use on any stream.
    fn grow(&mut self, device: &AnyDevice, call: Call, bytes: u64) -> Result<usize> {
        let stream = match &self.allocator {
            Some(stream) => stream,
            None => self.allocator.insert(Stream::create(device, call, 0)?),
        };
        let chunk = device.pool().allocate(call, stream.timeline(), bytes)?;
        stream.queue().backend().synchronize()?;
        self.chunks.push(chunk);
        Ok(self.chunks.len() - 1)
    }
}

/// A buffer's right to its chunk. The chunk can be lent again when the last clone is dropped.
#[derive(Clone, Debug)]
pub(crate) struct Lease {
    _origin: Arc<Call>,
}

/// One graph's use of an arena.
#[derive(Debug)]
pub(super) struct Scratch {
    arena: Arena,
    /// The latest lease of each chunk, by the chunk's index.
    leases: Vec<Weak<Call>>,
    /// For each open scope, the leases that it found. A loop's body may drop a buffer that its next
    /// round still reads, so those last until the scope ends.
    kept: Vec<Vec<Arc<Call>>>,
}

impl Scratch {
    pub(super) fn new(arena: Arena) -> Self {
        Self { arena, leases: Vec::new(), kept: Vec::new() }
    }

    pub(super) fn enter(&mut self) {
        let is_body = !self.kept.is_empty();
        self.kept.push(self.leases.iter().filter(|_| is_body).filter_map(Weak::upgrade).collect());
    }

    pub(super) fn leave(&mut self) {
        self.kept.pop();
    }

    fn is_lent(&self, index: usize) -> bool {
        self.leases.get(index).is_some_and(|lease| lease.strong_count() > 0)
    }

    /// Whether `resource` is a chunk that a buffer holds now.
    pub(super) fn lends(&self, resource: &Resource) -> bool {
        let state = self.arena.0.state.lock();
        state
            .chunks
            .iter()
            .enumerate()
            .any(|(index, chunk)| chunk == resource && self.is_lent(index))
    }

    /// Lends the smallest chunk that is large enough, free, and `is_idle`, or else a new one.
    pub(super) fn lend(
        &mut self,
        call: Call,
        bytes: u64,
        is_idle: impl Fn(&Resource) -> bool,
    ) -> Result<(Resource, Lease)> {
        let (device, lease) = (self.arena.device(), Arc::new(call));
        let mut state = self.arena.0.state.lock();
        let size = |index: &usize| state.chunks[*index].extent().len;
        let fits = |index: &usize| size(index) >= bytes && (bytes > 0 || size(index) == 0);
        let free = (0..state.chunks.len())
            .filter(fits)
            .filter(|&index| !self.is_lent(index) && (bytes == 0 || is_idle(&state.chunks[index])));
        let index = match free.min_by_key(size) {
            Some(index) => index,
            None => state.grow(device, call, bytes)?,
        };
        self.leases.resize_with(state.chunks.len(), Weak::new);
        self.leases[index] = Arc::downgrade(&lease);
        Ok((state.chunks[index].clone(), Lease { _origin: lease }))
    }

    /// Fails if a buffer still holds memory that other graphs of a shared arena may overwrite.
    pub(super) fn check_returned(&self) -> Result<()> {
        let Some(call) = self.leases.iter().find_map(Weak::upgrade) else { return Ok(()) };
        let (file, line) = (call.site.file(), call.site.line());
        let message =
            format!("the buffer from {file}:{line} outlives its capture in a shared arena");
        Err(Error::new(ErrorKind::Capture, message)
            .with_help("allocate it before the capture, or use `Stream::capture`"))
    }
}
