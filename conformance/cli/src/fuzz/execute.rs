//! Running a program on a device.

use std::path::Path;
use std::thread;

use twinhal::graph::{CopyNode, FillNode, Node};
use twinhal::storage::File;
use twinhal::{
    AnyDevice, Buffer, Device, Event, Graph, Kernel, Launch, Pinned, Result, Stream, kernel,
};

use super::program::{DEVICE, EVENTS, GRAPHS, LEN, PINNED, STREAMS, Step, View, Work, numbers};

kernel!(Mix = "mix"(from: &[u32], to: &mut [u32], n: u32, factor: u32)
    requires n as usize <= from.len().min(to.len()));

/// What all the programs on one device share.
pub(super) struct Bench {
    pub(super) device: AnyDevice,
    mix: Kernel<Mix>,
    file: File,
}

impl Bench {
    pub(super) fn new(device: &impl Device, file: &Path) -> Result<Self> {
        // SAFETY: the kernel touches the first `n` elements, which `requires` guarantees are there.
        let mix = unsafe { device.load(include_str!("mix.ptx"))?.kernel()? };
        Ok(Self { device: device.as_any().clone(), mix, file: File::open(device, file)? })
    }
}

enum Memory {
    Device(Buffer<u32>),
    Pinned(Pinned<u32>),
}

/// Evaluates `$body` with each `$name` as the buffer or pinned buffer that it holds.
macro_rules! with_either {
    (=> $body:expr) => { $body };
    ($name:ident $($rest:ident)* => $body:expr) => {
        match &$name {
            Memory::Device($name) => with_either!($($rest)* => $body),
            Memory::Pinned($name) => with_either!($($rest)* => $body),
        }
    };
}

/// The handle of a node that can be updated.
#[derive(Clone, Copy)]
enum Editable {
    Fill(Node<FillNode>),
    Copy(Node<CopyNode>),
    Launch(Node<Mix>),
}

/// The memory slots of a program, and the work on them.
struct Slots<'a> {
    bench: &'a Bench,
    buffers: Vec<Buffer<u32>>,
    pinned: Vec<Pinned<u32>>,
}

/// A program under way.
pub(super) struct Execution<'a> {
    slots: Slots<'a>,
    streams: Vec<Stream>,
    events: Vec<Event>,
    graphs: Vec<(Graph, Vec<Editable>)>,
}

impl<'a> Execution<'a> {
    pub(super) fn new(bench: &'a Bench) -> Result<Self> {
        let streams: Vec<_> = (0..STREAMS).map(|_| bench.device.stream()).collect::<Result<_>>()?;
        let first = &streams[0];
        let buffers = DEVICE.map(|_| first.zeros(LEN)).collect::<Result<_>>()?;
        let pinned = PINNED.map(|_| bench.device.pinned(LEN)).collect::<Result<_>>()?;
        let events = vec![first.record()?; EVENTS];
        let graphs =
            (0..GRAPHS).map(|_| first.capture(|_| Ok(Vec::new()))).collect::<Result<_>>()?;
        first.synchronize()?;
        Ok(Self { slots: Slots { bench, buffers, pinned }, streams, events, graphs })
    }

    pub(super) fn take(&mut self, step: &Step) -> Result<Vec<u32>> {
        let Self { slots, streams, events, graphs } = self;
        match *step {
            Step::OnThread(ref step) => {
                let joined = thread::scope(|scope| scope.spawn(|| self.take(step)).join());
                return joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            }
            Step::Queue { stream, ref work } => _ = slots.queue(&streams[stream], work)?,
            Step::Reallocate { stream, slot, first } => {
                slots.reallocate(&streams[stream], slot, first)?
            }
            Step::ReadFile { stream, first, to } => {
                let offset = u64::from(first) * size_of::<u32>() as u64;
                drop(slots.bench.file.queue_read(&streams[stream], offset, slots.buffer(to)?)?);
            }
            Step::Download { stream, from } => {
                return streams[stream].download(slots.buffer(from)?);
            }
            Step::ReadPinned { from } => return Ok(slots.pinned(from)?.read()?.to_vec()),
            Step::WritePinned { to, value } => slots.pinned(to)?.write()?.fill(value),
            Step::WaitForStream { stream, earlier } => {
                streams[stream].wait_for(&streams[earlier])?
            }
            Step::Record { stream, event } => events[event] = streams[stream].record()?,
            Step::WaitForEvent { stream, event } => streams[stream].wait_for(&events[event])?,
            Step::Synchronize { stream } => streams[stream].synchronize()?,
            Step::SynchronizeEvent { event } => events[event].synchronize()?,
            Step::Fork { stream, from } => streams[stream] = streams[from].fork()?,
            Step::Capture { graph, ref nodes } => {
                graphs[graph] = streams[0].capture(|stream| {
                    let branches = [stream, &stream.fork()?];
                    let nodes =
                        nodes.iter().map(|(branch, work)| slots.queue(branches[*branch], work));
                    nodes.filter_map(Result::transpose).collect()
                })?;
            }
            Step::Replay { stream, graph } => streams[stream].replay(&graphs[graph].0)?,
            Step::Update { graph, ref work } => {
                let (graph, nodes) = &mut graphs[graph];
                for &node in &*nodes {
                    if slots.update(graph, node, work)? {
                        break;
                    }
                }
            }
            Step::Enable { graph, node, enabled } => {
                let (graph, nodes) = &mut graphs[graph];
                match nodes.get(node) {
                    Some(Editable::Fill(node)) => graph.set_enabled(node, enabled)?,
                    Some(Editable::Copy(node)) => graph.set_enabled(node, enabled)?,
                    Some(Editable::Launch(node)) => graph.set_enabled(node, enabled)?,
                    None => {}
                }
            }
        }
        Ok(Vec::new())
    }
}

impl Slots<'_> {
    fn queue(&self, stream: &Stream, work: &Work) -> Result<Option<Editable>> {
        match *work {
            Work::Fill { to, value } => {
                return Ok(Some(Editable::Fill(stream.fill(self.buffer(to)?, value)?)));
            }
            Work::Copy { from, to } => {
                let (from, to) = (self.memory(from)?, self.memory(to)?);
                return Ok(Some(Editable::Copy(with_either!(from to => stream.copy(from, to))?)));
            }
            Work::Launch { from, to, factor, blocks } => {
                let arguments = (self.buffer(from)?, self.buffer(to)?, to.len as u32, factor);
                let node = stream.launch(&self.bench.mix, Launch::new(blocks, 1), arguments)?;
                return Ok(Some(Editable::Launch(node)));
            }
            Work::Upload { to, first } => {
                stream.upload_into(&numbers(first, to.len), self.buffer(to)?)?
            }
            Work::Host { data } => stream.call_host_with(&self.pinned(data)?, |data| {
                data.iter_mut().for_each(|x| *x = x.wrapping_mul(3));
            })?,
            Work::Relay { from, to } => {
                let (len, from, to) = (from.len, self.memory(from)?, self.memory(to)?);
                let between = stream.alloc(len)?;
                with_either!(from => stream.copy(from, &between))?;
                with_either!(to => stream.copy(&between, to))?;
            }
            Work::If { flag, ref body } => {
                _ = stream.run_if(self.buffer(flag)?, |s| self.queue(s, body))?
            }
        }
        Ok(None)
    }

    /// Makes `node` do `work`, if the two are of one kind. Returns whether they are.
    fn update(&self, graph: &mut Graph, node: Editable, work: &Work) -> Result<bool> {
        match (node, work) {
            (Editable::Fill(node), &Work::Fill { to, value }) => {
                graph.update_fill(&node, self.buffer(to)?, value)?;
            }
            (Editable::Copy(node), &Work::Copy { from, to }) => {
                let (from, to) = (self.memory(from)?, self.memory(to)?);
                with_either!(from to => graph.update_copy(&node, from, to))?;
            }
            (Editable::Launch(node), &Work::Launch { from, to, factor, blocks }) => {
                let arguments = (self.buffer(from)?, self.buffer(to)?, to.len as u32, factor);
                graph.update(&node, Launch::new(blocks, 1), arguments)?;
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn reallocate(&mut self, stream: &Stream, slot: usize, first: u32) -> Result<()> {
        // The old memory goes first, so that the new may take its place.
        if let Some(slot) = slot.checked_sub(PINNED.start) {
            drop(self.pinned.remove(slot));
            self.pinned.insert(slot, self.bench.device.pinned(LEN)?);
            self.pinned[slot].write()?.copy_from_slice(&numbers(first, LEN));
        } else {
            drop(self.buffers.remove(slot));
            self.buffers.insert(slot, stream.upload(&numbers(first, LEN))?);
        }
        Ok(())
    }

    fn buffer(&self, view: View) -> Result<twinhal::View<'_, u32>> {
        self.buffers[view.slot].slice(view.range())
    }

    fn pinned(&self, view: View) -> Result<Pinned<u32>> {
        self.pinned[view.slot - PINNED.start].slice(view.range())
    }

    fn memory(&self, view: View) -> Result<Memory> {
        match PINNED.contains(&view.slot) {
            true => self.pinned(view).map(Memory::Pinned),
            false => self.buffer(view).map(|view| Memory::Device(view.share())),
        }
    }
}
