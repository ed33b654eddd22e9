//! Engines with a place for every tensor, and running them as one command.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};

use super::constants::Constants;
use super::launch::PlacedLaunch;
use super::memory::Arena;
use super::partition::Part;
use super::view::{Block, BlockId, View};
use crate::dnn::{Bindings, Layout};
use crate::graph::Node;
use crate::memory::RawView;
use crate::order::Call;
use crate::runtime::{Claim, Resource};
use crate::stream::Work;
use crate::traits::dnn::{DnnBackend, DnnRun, Location, Step};
use crate::traits::{Access, Command, Handle, Operand};
use crate::{Buffer, Error, Result, Stream};

/// A program's first operand. The buffers of its constants follow, and then the user's tensors.
const SCRATCH: usize = 0;

/// The kind of a [`Node`] that executes a plan.
#[derive(Debug)]
pub enum PlanNode {}

/// What the programs of one plan are linked with.
#[derive(Clone, Copy)]
pub(super) struct Linker<'a> {
    pub(super) stream: &'a Stream,
    pub(super) call: Call,
    pub(super) backend: &'a dyn DnnBackend,
    pub(super) blocks: &'a [Block],
}

#[derive(Debug)]
pub(super) struct Program {
    handle: Handle,
    resource: Resource,
    constants: (Vec<Buffer<u8>>, Access),
    pub(super) scratch: Buffer<u8>,
    ports: Vec<Port>,
    launches: Vec<PlacedLaunch>,
}

/// A tensor that the user binds.
#[derive(Debug)]
struct Port {
    name: String,
    layout: Layout,
    access: Access,
}

impl Program {
    /// `access` is what `parts` do to the constants: they either make them or use them.
    pub(super) fn link(
        Linker { stream, call, backend, blocks }: Linker<'_>,
        parts: &[Part],
        (constants, access): (&Constants, Access),
    ) -> Result<Self> {
        let mut placer = Placer::new(blocks, constants, access);
        let mut steps = placer.place(parts);
        let (device, launches) = (stream.device(), PlacedLaunch::all_in(&mut steps));
        launches.iter().try_for_each(|launch| launch.claim().check_device(device))?;
        let handle = device.create(|| backend.link(&steps))?;
        let scratch = stream.allocate(call, placer.scratch.len() as usize)?;
        Ok(Self {
            resource: Resource::object(device, call, "plan", handle.clone()),
            handle,
            constants: (constants.buffers.clone(), access),
            scratch: scratch.named("a plan's workspace"),
            ports: placer.ports,
            launches,
        })
    }

    pub(super) fn run(&self, on: &Stream, call: Call, bound: &Bindings) -> Result<Node<PlanNode>> {
        let (constants, access) = &self.constants;
        let mut claims = Vec::with_capacity(constants.len() + self.ports.len() + 2);
        claims.push(self.scratch.view().into_raw_view().claim(Access::Write));
        claims.extend(constants.iter().map(|it| it.view().into_raw_view().claim(*access)));
        let mut regions = Vec::with_capacity(self.ports.len());
        for port in &self.ports {
            let region = bound.region(&port.name, &port.layout)?;
            claims.push(region.claim(port.access));
            regions.push((region, port));
        }
        check_apart(&mut regions)?;

        let operand = |&Claim { range, access, .. }: &Claim<'_>| Operand {
            range,
            access,
            argument_offset: None,
            name: None,
            site: None,
        };
        let operands = claims.iter().map(operand).collect();
        claims.push(Claim::sharing(&self.resource));
        claims.extend(self.launches.iter().map(PlacedLaunch::claim));
        let (program, launches) = (Cow::Borrowed(&self.handle), Cow::default());
        let mut run = DnnRun { program, operands, launches };
        run.launches = self.launches.iter().map(|it| it.resolve(&run)).collect::<Result<_>>()?;
        on.enqueue(call, &Work::new(Command::Dnn(run), &claims))
    }
}

/// Engines read and write in no set order, so a tensor that is written may overlap no other.
fn check_apart(regions: &mut [(RawView<'_>, &Port)]) -> Result<()> {
    regions.sort_unstable_by_key(|(region, _)| (region.resource.key(), region.range.start));
    for of_one_buffer in regions.chunk_by(|a, b| a.0.resource == b.0.resource) {
        // Of those so far, the one that ends last. If that is only read, every written one ends
        // before it starts.
        let mut last = &of_one_buffer[0];
        for next in &of_one_buffer[1..] {
            let is_written = [last, next].iter().any(|(_, port)| port.access == Access::Write);
            if is_written && next.0.range.start < last.0.range.end() {
                let (a, b) = (&last.1.name, &next.1.name);
                let message = format!("tensors {a:?} and {b:?} overlap, and one is written");
                return Err(Error::invalid(message)
                    .with_help("to overwrite an input, use `dnn::Graph::update`"));
            }
            last = std::cmp::max_by_key(last, next, |(region, _)| region.range.end());
        }
    }
    Ok(())
}

/// Gives each block its operand and offset.
struct Placer<'a> {
    blocks: &'a [Block],
    constants: &'a Constants,
    constants_are_made: bool,
    scratch: Arena,
    ports: Vec<Port>,
    places: HashMap<BlockId, (usize, u64)>,
}

impl<'a> Placer<'a> {
    fn new(blocks: &'a [Block], constants: &'a Constants, access: Access) -> Self {
        let (scratch, ports, places) = Default::default();
        Self {
            blocks,
            constants,
            constants_are_made: access == Access::Read,
            scratch,
            ports,
            places,
        }
    }

    fn place(&mut self, parts: &[Part]) -> Vec<Step> {
        let mut seen = HashSet::new();
        let mut last_uses = vec![Vec::new(); parts.len()];
        for (part, last) in parts.iter().zip(&mut last_uses).rev() {
            let blocks = part.inputs.iter().chain(&part.outputs).map(|view| view.block);
            last.extend(blocks.filter(|&block| seen.insert(block)));
        }
        let step = |(part, mut finished): (&Part, Vec<BlockId>)| {
            let outputs = part.outputs.iter().enumerate();
            let unused = outputs
                .filter(|&(index, _)| !part.engine.stores_intermediates && !part.is_stored(index));
            for (_, view) in unused {
                self.places.insert(view.block, (SCRATCH, 0));
                finished.retain(|&block| block != view.block);
            }
            let inputs = part.inputs.iter().map(|view| self.locate(view, Access::Read)).collect();
            let outputs = part.outputs.iter().map(|v| self.locate(v, Access::Write)).collect();
            let offset = self.scratch.allocate(part.engine.workspace_bytes);
            self.scratch.free(offset, part.engine.workspace_bytes);
            for block in finished {
                if let (SCRATCH, offset) = self.places[&block] {
                    self.scratch.free(offset, self.blocks[block].layout.bytes());
                }
            }
            let workspace = Location { operand: SCRATCH, offset, is_constant: false, name: None };
            Step { engine: part.engine.clone(), inputs, outputs, workspace, launch: None }
        };
        parts.iter().zip(last_uses).map(step).collect()
    }

    fn locate(&mut self, view: &View, access: Access) -> Location {
        let Block { layout, name, .. } = &self.blocks[view.block];
        let first_port = SCRATCH + 1 + self.constants.buffers.len();
        let constant = self.constants.places.get(&view.block);
        let &mut (operand, start) =
            self.places.entry(view.block).or_insert_with(|| match (constant, name) {
                (Some(&(buffer, offset)), _) => (SCRATCH + 1 + buffer, offset),
                (None, Some(name)) => {
                    self.ports.push(Port { name: name.clone(), layout: layout.clone(), access });
                    (first_port + self.ports.len() - 1, 0)
                }
                (None, None) => (SCRATCH, self.scratch.allocate(layout.bytes())),
            });
        if access == Access::Write && operand >= first_port {
            self.ports[operand - first_port].access = access;
        }
        let is_constant = constant.is_some() && self.constants_are_made;
        Location { operand, offset: start + view.offset, is_constant, name: name.clone() }
    }
}
