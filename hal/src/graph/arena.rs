//! Scratch memory for buffers that are allocated in a capture.

use std::sync::{Arc, Weak};

use crate::backend::ByteRange;
use crate::lifetime::{Claim, Kind, Resource};
use crate::order::Call;
use crate::sync::Mutex;
use crate::{AnyDevice, Device, Error, ErrorKind, Result, Stream};

/// Scratch memory that several graphs share, through [`Stream::capture_in`].
///
/// It grows by a piece whenever a buffer fits in none that it has, so capture the largest first. Graphs that share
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

/// The distance between buffers in a chunk, as between a GPU's allocations.
const GRANULE: u64 = 512;

/// A buffer's right to its bytes of a chunk. They can be lent again when the last clone is dropped.
#[derive(Clone, Debug)]
pub(crate) struct Lease(Arc<Terms>);

#[derive(Debug)]
struct Terms {
    range: ByteRange,
    call: Call,
}

impl Lease {
    pub(crate) fn range(&self) -> ByteRange {
        self.0.range
    }
}

/// One graph's use of an arena.
#[derive(Debug)]
pub(super) struct Scratch {
    arena: Arena,
    /// The leases of each chunk, by the chunk's index, in the order of their addresses.
    leases: Vec<Vec<Weak<Terms>>>,
    /// For each open scope, the leases that it found. A loop's body may drop a buffer that its next
    /// round still reads, so those last until the scope ends.
    kept: Vec<Vec<Arc<Terms>>>,
}

impl Scratch {
    pub(super) fn new(arena: Arena) -> Self {
        Self { arena, leases: Vec::new(), kept: Vec::new() }
    }

    pub(super) fn enter(&mut self) {
        let is_body = !self.kept.is_empty();
        self.kept.push(if is_body { self.live().collect() } else { Vec::new() });
    }

    pub(super) fn leave(&mut self) {
        self.kept.pop();
    }

    fn live(&self) -> impl Iterator<Item = Arc<Terms>> {
        self.leases.iter().flatten().filter_map(Weak::upgrade)
    }

    /// Whether a buffer holds any of the bytes of `claim` now.
    pub(super) fn lends(&self, claim: &Claim<'_>) -> bool {
        claim.resource.kind() == Kind::Buffer
            && self.live().any(|terms| terms.range.intersection(claim.range).is_some())
    }

    /// Lends `bytes` (not 0) from the smallest gap where they are `is_idle`, or else a new chunk.
    pub(super) fn lend(
        &mut self,
        call: Call,
        bytes: u64,
        is_idle: impl Fn(&Resource, ByteRange) -> bool,
    ) -> Result<(Resource, Lease)> {
        let mut state = self.arena.0.state.lock();
        self.leases.resize_with(state.chunks.len(), Vec::new);
        self.leases.iter_mut().for_each(|leases| leases.retain(|lease| lease.strong_count() > 0));
        let best = (state.chunks.iter().zip(&self.leases).enumerate())
            .flat_map(|(index, (chunk, leases))| gaps(chunk, leases).map(move |gap| (index, gap)))
            .filter(|&(_, (_, gap))| gap.len >= bytes)
            .filter(|&(index, (_, gap))| {
                is_idle(&state.chunks[index], ByteRange { len: bytes, ..gap })
            })
            .min_by_key(|&(_, (_, gap))| gap.len);
        let (index, (position, gap)) = match best {
            Some(found) => found,
            None => {
                let index = state.grow(self.arena.device(), call, bytes)?;
                self.leases.push(Vec::new());
                (index, (0, state.chunks[index].extent()))
            }
        };
        let terms = Arc::new(Terms { range: ByteRange { len: bytes, ..gap }, call });
        self.leases[index].insert(position, Arc::downgrade(&terms));
        Ok((state.chunks[index].clone(), Lease(terms)))
    }

    /// Fails if a buffer still holds memory that other graphs of a shared arena may overwrite.
    pub(super) fn check_returned(&self) -> Result<()> {
        let Some(terms) = self.live().next() else { return Ok(()) };
        let (file, line) = (terms.call.site.file(), terms.call.site.line());
        let message =
            format!("the buffer from {file}:{line} outlives its capture in a shared arena");
        Err(Error::new(ErrorKind::Capture, message)
            .with_help("allocate it before the capture, or use `Stream::capture`"))
    }
}

/// The free stretches of `chunk`, each with the number of leases before it.
fn gaps(chunk: &Resource, leases: &[Weak<Terms>]) -> impl Iterator<Item = (usize, ByteRange)> {
    let extent = chunk.extent();
    let taken =
        leases.iter().enumerate().filter_map(|(at, lease)| Some((at, lease.upgrade()?.range)));
    let bounds = taken.chain([(leases.len(), ByteRange { start: extent.end(), len: 0 })]);
    bounds.scan(extent.start, |start, (position, next)| {
        let gap = ByteRange { start: *start, len: next.start.saturating_sub(*start) };
        *start = next.start + next.len.next_multiple_of(GRANULE);
        Some((position, gap))
    })
}
