//! Graphs as programs build them.

mod executable;
mod lower;
mod update;
mod user_object;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Weak};

pub(crate) use executable::Executable;
use parking_lot::{Mutex, MutexGuard};
pub(crate) use update::UpdateFailure;
pub(crate) use user_object::{References, UserObjectId};

use super::Work;
use super::memory::Condition;
use crate::ffi::{Handle, Object, Registry, Result, Status, ensure};

/// A `CUgraphNode`, which finds the graph that has the node. Later nodes have greater ones.
pub(crate) type NodeId = Handle<Weak<Graph>>;

#[derive(Debug)]
pub(crate) struct Graph {
    /// It is null in the private copy that an executable graph has.
    pub handle: Handle<Graph>,
    nodes: Mutex<BTreeMap<NodeId, Node>>,
    /// The flags of its conditional nodes.
    pub conditions: Mutex<Vec<Arc<Condition>>>,
    pub user_objects: References,
    /// The latest that has been made of it, or updated from it.
    executable: Mutex<Option<Handle<Executable>>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub work: Work,
    pub dependencies: Vec<NodeId>,
    pub is_enabled: bool,
    /// The values that a kernel's attributes have been given, by their numbers.
    pub attributes: BTreeMap<u32, [u32; 16]>,
    /// The node that it is a clone of.
    pub original: NodeId,
}

#[derive(Clone, Debug)]
pub(crate) struct Conditional {
    pub condition: Arc<Condition>,
    pub control: Control,
    pub bodies: Vec<Arc<Graph>>,
    /// The handles of the bodies, whose address the program is lent.
    pub _handles: Arc<[Handle<Graph>]>,
}

/// What a conditional node does with its flag.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Control {
    /// Runs its first body if that is not 0, and otherwise any second.
    If,
    While,
    /// Runs the body with that index.
    Switch,
}

impl Object for Graph {
    const INVALID: Status = Status::INVALID_VALUE;

    fn registry() -> &'static Registry<Self> {
        static ALL: Registry<Graph> = Registry::new();
        &ALL
    }
}

impl Object for Weak<Graph> {
    const INVALID: Status = Status::INVALID_VALUE;

    fn registry() -> &'static Registry<Self> {
        static ALL: Registry<Weak<Graph>> = Registry::new();
        &ALL
    }
}

impl Graph {
    pub(crate) fn create() -> Arc<Self> {
        let (handle, (nodes, conditions, user_objects, executable)) =
            (Handle::fresh(), Default::default());
        handle.assign(Self { handle, nodes, conditions, user_objects, executable })
    }

    /// Ends its handle, and those of all that is in it.
    pub(crate) fn destroy(&self) {
        _ = self.handle.remove();
        self.user_objects.clear();
        self.nodes().iter().for_each(|(id, node)| node.end(*id));
    }

    pub(crate) fn nodes(&self) -> MutexGuard<'_, BTreeMap<NodeId, Node>> {
        self.nodes.lock()
    }

    /// Fails for what a graph that allocates or frees memory does not allow.
    fn forbid_with_memory_nodes(&self) -> Result<()> {
        let is_of_memory = |it: &Node| matches!(it.work, Work::Allocate(_) | Work::Free(_));
        ensure(!self.nodes().values().any(is_of_memory), Status::NOT_SUPPORTED)
    }

    /// Fails for what cannot be in two graphs at once.
    fn forbid_unless_shareable(&self) -> Result<()> {
        let is_conditional = |it: &Node| matches!(it.work, Work::Conditional(_));
        ensure(!self.nodes().values().any(is_conditional), Status::NOT_SUPPORTED)?;
        self.forbid_with_memory_nodes()
    }

    /// The graph that has the node `id`.
    pub(crate) fn of(id: NodeId) -> Result<Arc<Self>> {
        id.get()?.upgrade().ok_or(Status::INVALID_VALUE)
    }

    /// The flag with this handle, of whichever graph has made it.
    pub(crate) fn condition_at(handle: u64) -> Result<Arc<Condition>> {
        let own = |graph: &Arc<Self>| {
            graph.conditions.lock().iter().find(|it| it.address == handle).cloned()
        };
        Self::registry().all().iter().find_map(own).ok_or(Status::INVALID_VALUE)
    }

    /// Gives `access` the node `id`, here or in a graph inside this one.
    pub(crate) fn with_node<R>(
        self: &Arc<Self>,
        id: NodeId,
        access: impl FnOnce(&mut Node) -> Result<R>,
    ) -> Result<R> {
        let mut pending = vec![Arc::clone(self)];
        while let Some(graph) = pending.pop() {
            let mut nodes = graph.nodes();
            if let Some(node) = nodes.get_mut(&id) {
                return access(node);
            }
            pending.extend(nodes.values().flat_map(|node| node.work.graphs()).cloned());
        }
        Err(Status::INVALID_VALUE)
    }

    pub(crate) fn add(self: &Arc<Self>, dependencies: &[NodeId], work: Work) -> Result<NodeId> {
        let mut nodes = self.nodes();
        let known = BTreeSet::from_iter(dependencies.iter().filter(|it| nodes.contains_key(it)));
        ensure(known.len() == dependencies.len(), Status::INVALID_VALUE)?;
        match &work {
            Work::Free(memory) => {
                let works = || nodes.values().map(|node| &node.work);
                let is_it = |other| Arc::ptr_eq(other, memory);
                let is_freed = works().any(|it| matches!(it, Work::Free(other) if is_it(other)));
                let is_own = works().any(|it| matches!(it, Work::Allocate(other) if is_it(other)));
                ensure(!is_freed && memory.add_free_node(is_own), Status::INVALID_VALUE)?;
            }
            Work::Conditional(node) => ensure(node.condition.claim(), Status::INVALID_VALUE)?,
            _ => {}
        }
        let (id, dependencies) = (Handle::create(|_| Arc::downgrade(self)), dependencies.to_vec());
        let (attributes, original) = (BTreeMap::new(), Handle::NULL);
        nodes.insert(id, Node { work, dependencies, is_enabled: true, attributes, original });
        Ok(id)
    }

    pub(crate) fn remove(&self, id: NodeId) -> Result<()> {
        self.forbid_with_memory_nodes()?;
        let mut nodes = self.nodes();
        nodes.remove(&id).ok_or(Status::INVALID_VALUE)?.end(id);
        nodes.values_mut().for_each(|node| node.dependencies.retain(|&other| other != id));
        Ok(())
    }

    /// Adds or removes the edges from the first of each pair to the second.
    pub(crate) fn set_edges(&self, edges: &[(NodeId, NodeId)], are_present: bool) -> Result<()> {
        if !are_present && !edges.is_empty() {
            self.forbid_with_memory_nodes()?;
        }
        let mut nodes = self.nodes();
        let changes = |(from, to): &(NodeId, NodeId)| {
            let is_present = nodes.get(to).map(|node| node.dependencies.contains(from));
            from != to && nodes.contains_key(from) && is_present == Some(!are_present)
        };
        ensure(edges.iter().all(changes), Status::INVALID_VALUE)?;
        for &(from, to) in edges {
            nodes.entry(to).and_modify(|node| {
                node.dependencies.retain(|&other| other != from);
                node.dependencies.extend(are_present.then_some(from));
            });
        }
        Ok(())
    }

    pub(crate) fn edges(&self) -> Vec<(NodeId, NodeId)> {
        let nodes = self.nodes();
        nodes
            .iter()
            .flat_map(|(&to, it)| it.dependencies.iter().map(move |&from| (from, to)))
            .collect()
    }

    /// The nodes in `last`, and all that they come after.
    pub(crate) fn with_ancestors(&self, last: &[NodeId]) -> BTreeSet<NodeId> {
        let (nodes, mut pending, mut all) = (self.nodes(), last.to_vec(), BTreeSet::new());
        while let Some(id) = pending.pop() {
            if all.insert(id) {
                pending.extend(nodes.get(&id).iter().flat_map(|node| &node.dependencies));
            }
        }
        all
    }

    /// A copy whose nodes have handles of their own.
    pub(crate) fn duplicate(&self) -> Result<Arc<Self>> {
        self.forbid_unless_shareable()?;
        let (nodes, copy) = (self.nodes().clone(), Self::create());
        copy.user_objects.share(&self.user_objects);
        let fresh = |&id| (id, Handle::create(|_| Arc::downgrade(&copy)));
        let ids = BTreeMap::from_iter(nodes.keys().map(fresh));
        for (original, mut node) in nodes {
            node.dependencies.iter_mut().for_each(|id| *id = ids[id]);
            if let Work::Child(child) = &mut node.work {
                *child = child.duplicate()?;
            }
            copy.nodes().insert(ids[&original], Node { original, ..node });
        }
        Ok(copy)
    }

    /// A copy that the program cannot reach, whose nodes go by the handles of these.
    pub(crate) fn snapshot(&self) -> Arc<Self> {
        let mut nodes = self.nodes().clone();
        for graph in nodes.values_mut().flat_map(|node| node.work.graphs_mut()) {
            *graph = graph.snapshot();
        }
        let (conditions, user_objects) =
            (self.conditions.lock().clone().into(), References::default());
        user_objects.share(&self.user_objects);
        let (nodes, executable) = (nodes.into(), Mutex::default());
        Arc::new(Self { handle: Handle::NULL, nodes, conditions, user_objects, executable })
    }
}

impl Node {
    /// A kernel's node keeps its cluster and stays cooperative, which are attributes and not among its parameters.
    pub(crate) fn set_work(&mut self, mut work: Work) {
        if let (Work::Kernel(old), Work::Kernel(new)) = (&self.work, &mut work) {
            new.shape.is_cooperative = old.shape.is_cooperative;
            new.shape.cluster = old.shape.cluster;
        }
        self.work = work;
    }

    fn end(&self, id: NodeId) {
        _ = id.remove();
        self.work.graphs().iter().for_each(|graph| graph.destroy());
    }
}

impl Work {
    /// The number of its `CUgraphNodeType`.
    pub(crate) fn node_type(&self) -> u32 {
        match self {
            Self::Kernel(_) | Self::Library(..) | Self::Collective(_) => 0,
            Self::Copy(_) => 1,
            Self::Fill(_) => 2,
            Self::Host(_) => 3,
            Self::Child(_) => 4,
            Self::Empty => 5,
            Self::Wait(_) => 6,
            Self::Record(_) => 7,
            Self::Allocate(_) => 10,
            Self::Free(_) => 11,
            Self::Values(_) => 12,
            Self::Conditional(_) => 13,
        }
    }

    pub(crate) fn graphs(&self) -> &[Arc<Graph>] {
        match self {
            Self::Child(graph) => std::slice::from_ref(graph),
            Self::Conditional(conditional) => &conditional.bodies,
            _ => &[],
        }
    }

    fn graphs_mut(&mut self) -> &mut [Arc<Graph>] {
        match self {
            Self::Child(graph) => std::slice::from_mut(graph),
            Self::Conditional(conditional) => &mut conditional.bodies,
            _ => &mut [],
        }
    }
}
