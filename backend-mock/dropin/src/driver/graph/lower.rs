//! From a program's graph to the machine's, which is flat and in topological order.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use twinhal_machine::{Command, Emulation, Environment, Node};

use super::{Conditional, Control, Graph, NodeId, References};
use crate::driver::memory::Condition;
use crate::driver::memory::watch::Use;
use crate::driver::{Event, Work};
use crate::ffi::{Result, Status, ensure};

/// The deepest that graphs may be inside one another.
const MAX_DEPTH: usize = 256;

#[derive(Debug, Default)]
pub(super) struct Lowered {
    pub(super) nodes: Vec<Node>,
    /// The work of the program's nodes that are enabled, in the same order.
    pub(super) work: Vec<Work>,
    /// What its copies do to pageable memory.
    pub(super) pageable: Vec<Use>,
    /// The nodes that wait for an event. Each launch gives them the record to wait for.
    pub(super) waits: Vec<(usize, Arc<Event>)>,
    /// The same for those that record one.
    pub(super) records: Vec<(usize, Arc<Event>)>,
    /// A flag for each body of a node that has several.
    pub(super) flags: Vec<Arc<Condition>>,
    /// Those of the graph, and of all that are inside it.
    pub(super) user_objects: Arc<References>,
}

/// The nodes that the next one comes after, and the conditional that it is inside.
#[derive(Clone, Debug, Default)]
struct Position {
    after: Vec<usize>,
    parent: Option<usize>,
}

impl Lowered {
    pub(super) fn new(graph: &Graph) -> Result<Self> {
        let mut lowered = Self::default();
        lowered.add_graph(graph, &mut Position::default(), 0).map(|()| lowered)
    }

    fn add(&mut self, command: Command, at: &mut Position) -> usize {
        let dependencies = std::mem::replace(&mut at.after, vec![self.nodes.len()]);
        self.nodes.push(Node { command, dependencies, parent: at.parent });
        self.nodes.len() - 1
    }

    /// Moves `at` past all of `graph`.
    fn add_graph(&mut self, graph: &Graph, at: &mut Position, depth: usize) -> Result<()> {
        ensure(depth < MAX_DEPTH, Status::INVALID_VALUE)?;
        self.user_objects.share(&graph.user_objects);
        for condition in graph.conditions.lock().iter() {
            ensure(condition.has_node(), Status::INVALID_VALUE)?;
            let (to, data) = (condition.address, condition.default.map(u32::to_le_bytes));
            self.add(
                data.map_or(Command::Discard(to..to + 4), |it| Command::Upload {
                    to,
                    data: it.into(),
                }),
                at,
            );
        }
        let (nodes, mut ends) = (graph.nodes().clone(), BTreeMap::<NodeId, Vec<usize>>::new());
        for id in topological_order(&nodes)? {
            let node = &nodes[&id];
            let mut own = Position { after: Vec::new(), parent: at.parent };
            own.after.extend(node.dependencies.iter().flat_map(|earlier| &ends[earlier]));
            own.after
                .extend(node.dependencies.is_empty().then_some(&at.after).into_iter().flatten());
            let first = self.nodes.len();
            if node.is_enabled {
                self.add_work(&node.work, &mut own, depth)?;
            }
            if self.nodes.len() == first {
                self.add(Command::Empty, &mut own);
            }
            ends.insert(id, own.after);
        }
        nodes.values().flat_map(|node| &node.dependencies).for_each(|id| _ = ends.remove(id));
        if !ends.is_empty() {
            at.after = ends.into_values().flatten().collect();
        }
        Ok(())
    }

    fn add_work(&mut self, work: &Work, at: &mut Position, depth: usize) -> Result<()> {
        let is_only_outside = matches!(
            work,
            Work::Wait(_) | Work::Record(_) | Work::Host(_) | Work::Allocate(_) | Work::Free(_)
        );
        ensure(at.parent.is_none() || !is_only_outside, Status::INVALID_VALUE)?;
        if let Work::Copy(copy) = work {
            for end in copy.pageable_ends() {
                self.pageable.extend(end.watched.clone());
                self.add(Command::Emulation(Arc::new(end)), at);
            }
        }
        work.commands().into_iter().for_each(|command| _ = self.add(command, at));
        self.work.push(work.clone());
        match work {
            Work::Wait(event) | Work::Record(event) => {
                let node = self.add(Command::Empty, at);
                let is_wait = matches!(work, Work::Wait(_));
                if is_wait { &mut self.waits } else { &mut self.records }
                    .push((node, Arc::clone(event)));
                Ok(())
            }
            Work::Child(graph) => self.add_graph(graph, at, depth + 1),
            Work::Conditional(conditional) => self.add_conditional(conditional, at, depth + 1),
            _ => Ok(()),
        }
    }

    fn add_conditional(
        &mut self,
        node: &Conditional,
        at: &mut Position,
        depth: usize,
    ) -> Result<()> {
        let Conditional { condition, control, bodies, .. } = node;
        let mut flags = vec![condition.address];
        if bodies.len() > 1 || *control == Control::Switch {
            let own = bodies.iter().map(|_| Condition::new(condition.device, None));
            let own = own.collect::<Result<Vec<_>>>()?;
            flags = own.iter().map(|flag| flag.address).collect();
            let choice =
                Choice { value: condition.address, control: *control, flags: flags.clone() };
            self.add(Command::Emulation(Arc::new(choice)), at);
            self.flags.extend(own);
        }
        for (body, flag) in bodies.iter().zip(flags) {
            let command = if *control == Control::While {
                Command::While { flag }
            } else {
                Command::If { flag }
            };
            let parent = Some(self.add(command, at));
            self.add_graph(body, &mut Position { after: Vec::new(), parent }, depth)?;
        }
        Ok(())
    }
}

/// Fails if there is a cycle.
fn topological_order(nodes: &BTreeMap<NodeId, super::Node>) -> Result<Vec<NodeId>> {
    let mut waiting =
        BTreeMap::from_iter(nodes.iter().map(|(&id, it)| (id, it.dependencies.len())));
    let mut dependents = BTreeMap::<NodeId, Vec<NodeId>>::new();
    for (&id, node) in nodes {
        node.dependencies.iter().for_each(|&from| dependents.entry(from).or_default().push(id));
    }
    let mut order =
        Vec::from_iter(waiting.iter().filter(|(_, count)| **count == 0).map(|(&id, _)| id));
    let mut done = 0;
    while let Some(id) = order.get(done) {
        for next in dependents.remove(id).unwrap_or_default() {
            let count = waiting.entry(next).or_default();
            *count -= 1;
            order.extend((*count == 0).then_some(next));
        }
        done += 1;
    }
    ensure(order.len() == nodes.len(), Status::INVALID_VALUE).map(|()| order)
}

/// Sets the flag of the body that a node with several is to run, and clears the others.
#[derive(Debug)]
struct Choice {
    value: u64,
    control: Control,
    flags: Vec<u64>,
}

impl Emulation for Choice {
    fn run(&self, environment: &mut Environment<'_>) -> twinhal_machine::Result<Duration> {
        let value = environment.read_flag(self.value)?;
        let chosen = if self.control == Control::Switch { value } else { (value == 0).into() };
        for (index, &flag) in (0..).zip(&self.flags) {
            environment.memory.write(flag, &u32::from(index == chosen).to_le_bytes())?;
        }
        Ok(Duration::ZERO)
    }
}
