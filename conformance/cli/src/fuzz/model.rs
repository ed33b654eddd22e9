//! What a program should give, worked out in the simplest way and with none of twinhal's code.
//!
//! Work takes effect as it is queued. That equals any schedule, as long as every pair of conflicting
//! commands is ordered, which the model checks by remembering every access for ever.

use std::collections::BTreeSet;
use std::mem::discriminant;
use std::ops::Range;

use twinhal::ErrorKind::{self, *};

use super::program::{
    EVENTS, GRAPHS, LEN, Observation, PINNED, STREAMS, Step, View, Work, numbers,
};

/// Commands, by their numbers.
type Commands = BTreeSet<usize>;

/// Elements of one allocation.
#[derive(Clone)]
struct Place {
    allocation: usize,
    range: Range<usize>,
}

#[derive(Clone)]
struct Access {
    place: Place,
    writes: bool,
}

impl Access {
    fn conflicts_with(&self, other: &Self) -> bool {
        (self.writes || other.writes) && self.place.overlaps(&other.place)
    }
}

impl Place {
    fn overlaps(&self, other: &Self) -> bool {
        self.allocation == other.allocation && self.range.clone().any(|i| other.range.contains(&i))
    }

    fn read(&self) -> Access {
        Access { place: self.clone(), writes: false }
    }

    fn write(&self) -> Access {
        Access { place: self.clone(), writes: true }
    }
}

/// Work with its slots resolved, since a graph keeps the memory that was there at its capture.
#[derive(Clone)]
enum Effect {
    Store(Place, Vec<u32>),
    /// `to[i] = to[i] * factor + from[i]`, for each `i` in turn.
    Mix {
        from: Place,
        to: Place,
        factor: u32,
    },
    Triple(Place),
    If(Place, Vec<Effect>),
}

impl Effect {
    fn accesses(&self) -> Vec<Access> {
        match self {
            Self::Store(to, _) | Self::Triple(to) => vec![to.write()],
            Self::Mix { from, to, .. } => vec![from.read(), to.write()],
            Self::If(flag, body) => {
                body.iter().flat_map(Self::accesses).chain([flag.read()]).collect()
            }
        }
    }
}

#[derive(Clone)]
struct Node {
    branch: usize,
    work: Work,
    effects: Vec<Effect>,
    enabled: bool,
}

/// Takes the effects of a piece of work one by one, and may refuse them.
type Sink<'a> = &'a mut dyn FnMut(&mut Model, &Effect) -> Result<(), ErrorKind>;

#[derive(Default)]
pub(super) struct Model {
    allocations: Vec<Vec<u32>>,
    slots: [usize; PINNED.end],
    /// Each command's accesses, and all that finishes no later than it.
    commands: Vec<(Vec<Access>, Commands)>,
    streams: [Commands; STREAMS],
    events: [Commands; EVENTS],
    seen_by_host: Commands,
    graphs: [Vec<Node>; GRAPHS],
}

impl Model {
    pub(super) fn new() -> Self {
        let slots = std::array::from_fn(|slot| slot);
        Self { allocations: vec![vec![0; LEN]; slots.len()], slots, ..Self::default() }
    }

    pub(super) fn take(&mut self, step: &Step) -> Observation {
        match *step {
            Step::OnThread(ref step) => return self.take(step),
            Step::Queue { work: Work::If { .. }, .. } => return Err(Capture),
            Step::Queue { stream, ref work } => {
                self.resolve(work, &mut |model, effect| model.queue(stream, effect))?;
            }
            Step::Reallocate { stream, slot, first } => {
                let place = self.allocate(numbers(first, LEN));
                self.slots[slot] = place.allocation;
                if !PINNED.contains(&slot) {
                    self.submit(stream, vec![place.write()])?;
                }
            }
            Step::ReadFile { stream, first, to } => {
                self.queue(stream, &Effect::Store(self.place(to)?, numbers(first, to.len)))?;
            }
            Step::Download { stream, from } => {
                let from = self.place(from)?;
                self.submit(stream, vec![from.read()])?;
                self.seen_by_host.extend(&self.streams[stream]);
                return Ok(self.elements(&from).to_vec());
            }
            Step::ReadPinned { from } => return Ok(self.guard(&self.place(from)?.read()).to_vec()),
            Step::WritePinned { to, value } => self.guard(&self.place(to)?.write()).fill(value),
            Step::WaitForStream { stream, earlier } => {
                let earlier = self.streams[earlier].clone();
                self.streams[stream].extend(earlier);
            }
            Step::Record { stream, event } => self.events[event] = self.streams[stream].clone(),
            Step::WaitForEvent { stream, event } => {
                self.streams[stream].extend(&self.events[event])
            }
            Step::Synchronize { stream } => self.seen_by_host.extend(&self.streams[stream]),
            Step::SynchronizeEvent { event } => self.seen_by_host.extend(&self.events[event]),
            Step::Fork { stream, from } => self.streams[stream] = self.streams[from].clone(),
            Step::Capture { graph, ref nodes } => {
                let mut captured = Vec::new();
                for (branch, work) in nodes {
                    captured.push(self.node(&captured, *branch, work)?);
                }
                self.graphs[graph] = captured;
            }
            Step::Replay { stream, graph } => {
                let nodes = self.graphs[graph].clone();
                let all = nodes.iter().flat_map(|node| &node.effects);
                self.submit(stream, all.flat_map(Effect::accesses).collect())?;
                let enabled = nodes.iter().filter(|node| node.enabled);
                enabled.flat_map(|node| &node.effects).for_each(|effect| self.apply(effect));
            }
            Step::Update { graph, ref work } => {
                let nodes = self.graphs[graph].clone();
                let is_alike = |node: &Node| discriminant(&node.work) == discriminant(work);
                if let Some(index) = nodes.iter().position(is_alike) {
                    let updated = self.node(&nodes, nodes[index].branch, work)?;
                    self.graphs[graph][index].effects = updated.effects;
                }
            }
            Step::Enable { graph, node, enabled } => {
                let editable = self.graphs[graph].iter_mut().filter(|it| it.work.is_editable());
                editable.skip(node).take(1).for_each(|node| node.enabled = enabled);
            }
        }
        Ok(Vec::new())
    }

    /// Validates `work`, and passes its effects to `sink`. Returns them too.
    fn resolve(&mut self, work: &Work, sink: Sink<'_>) -> Result<Vec<Effect>, ErrorKind> {
        let copy = |from: Place, to: Place| {
            let is_valid = from.range.len() == to.range.len() && !from.overlaps(&to);
            is_valid.then_some(Effect::Mix { from, to, factor: 0 }).ok_or(InvalidArgument)
        };
        let mut effects = Vec::new();
        let last = match *work {
            Work::Fill { to, value } => Effect::Store(self.place(to)?, vec![value; to.len]),
            Work::Upload { to, first } => Effect::Store(self.place(to)?, numbers(first, to.len)),
            Work::Host { data } => Effect::Triple(self.place(data)?),
            Work::Copy { from, to } => copy(self.place(from)?, self.place(to)?)?,
            Work::Launch { from, to, factor, blocks } => {
                let effect = Effect::Mix { from: self.place(from)?, to: self.place(to)?, factor };
                match (blocks, from.len < to.len) {
                    (0, _) => return Err(InvalidLaunch),
                    (_, true) => return Err(RequirementUnmet),
                    _ => effect,
                }
            }
            Work::Relay { from, to } => {
                let (from, to) = (self.place(from)?, self.place(to)?);
                let between = self.allocate(vec![0; from.range.len()]);
                effects.push(copy(from, between.clone())?);
                sink(self, &effects[0])?;
                copy(between, to)?
            }
            Work::If { flag, ref body } => {
                let flag = self.place(flag)?;
                sink(self, &Effect::If(flag.clone(), Vec::new()))?;
                let body = self.resolve(body, &mut |model, effect| match effect {
                    Effect::Triple(_) => Err(Capture),
                    _ => sink(model, effect),
                })?;
                Effect::If(flag, body)
            }
        };
        sink(self, &last)?;
        effects.push(last);
        Ok(effects)
    }

    /// A node for `branch`, unless it conflicts with one of `others` on the other branch.
    fn node(&mut self, others: &[Node], branch: usize, work: &Work) -> Result<Node, ErrorKind> {
        let beside = others.iter().filter(|other| other.branch != branch);
        let beside: Vec<_> = beside.flat_map(|it| &it.effects).flat_map(Effect::accesses).collect();
        let effects = self.resolve(work, &mut |_, effect| {
            if any_conflict(&beside, &effect.accesses()) { Err(Unordered) } else { Ok(()) }
        })?;
        Ok(Node { branch, work: work.clone(), effects, enabled: true })
    }

    fn queue(&mut self, stream: usize, effect: &Effect) -> Result<(), ErrorKind> {
        self.submit(stream, effect.accesses()).map(|()| self.apply(effect))
    }

    /// Adds a command to `stream`, if it follows every command that it conflicts with.
    fn submit(&mut self, stream: usize, accesses: Vec<Access>) -> Result<(), ErrorKind> {
        for (number, (earlier, _)) in self.commands.iter().enumerate() {
            let follows =
                self.streams[stream].contains(&number) || self.seen_by_host.contains(&number);
            if !follows && any_conflict(earlier, &accesses) {
                return Err(Unordered);
            }
        }
        self.streams[stream].insert(self.commands.len());
        self.commands.push((accesses, self.streams[stream].clone()));
        Ok(())
    }

    /// Has the host wait for the commands that conflict with its `access`.
    fn guard(&mut self, access: &Access) -> &mut [u32] {
        for (accesses, finished) in &self.commands {
            if accesses.iter().any(|earlier| earlier.conflicts_with(access)) {
                self.seen_by_host.extend(finished);
            }
        }
        self.elements(&access.place)
    }

    fn apply(&mut self, effect: &Effect) {
        match effect {
            Effect::Store(to, values) => self.elements(to).copy_from_slice(values),
            Effect::Mix { from, to, factor } => {
                for i in 0..to.range.len() {
                    let (added, target) = (self.elements(from)[i], &mut self.elements(to)[i]);
                    *target = target.wrapping_mul(*factor).wrapping_add(added);
                }
            }
            Effect::Triple(data) => {
                self.elements(data).iter_mut().for_each(|x| *x = x.wrapping_mul(3))
            }
            Effect::If(flag, body) => {
                if self.elements(flag)[0] != 0 {
                    body.iter().for_each(|effect| self.apply(effect));
                }
            }
        }
    }

    fn allocate(&mut self, contents: Vec<u32>) -> Place {
        let place = Place { allocation: self.allocations.len(), range: 0..contents.len() };
        self.allocations.push(contents);
        place
    }

    fn place(&self, view: View) -> Result<Place, ErrorKind> {
        let place = Place { allocation: self.slots[view.slot], range: view.range() };
        if place.range.end <= LEN { Ok(place) } else { Err(InvalidArgument) }
    }

    fn elements(&mut self, place: &Place) -> &mut [u32] {
        &mut self.allocations[place.allocation][place.range.clone()]
    }
}

fn any_conflict(first: &[Access], second: &[Access]) -> bool {
    first.iter().any(|a| second.iter().any(|b| a.conflicts_with(b)))
}
