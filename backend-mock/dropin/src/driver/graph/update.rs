//! What an update of an executable graph may change.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Graph, NodeId};
use crate::driver::Work;
use crate::driver::memory::{Copy, Kind, Region};

/// The number of a `CUgraphExecUpdateResult`, and the node that it is about.
#[derive(Clone, Copy, Debug)]
pub(crate) struct UpdateFailure(pub u32, pub NodeId);

impl UpdateFailure {
    const TOPOLOGY_CHANGED: u32 = 2;
    const NODE_TYPE_CHANGED: u32 = 3;
    const PARAMETERS_CHANGED: u32 = 5;
    const UNSUPPORTED_FUNCTION_CHANGE: u32 = 7;
    const ATTRIBUTES_CHANGED: u32 = 8;
}

/// New work for nodes of some graphs.
#[derive(Default)]
pub(super) struct Updates(Vec<(Arc<Graph>, NodeId, Work)>);

impl Updates {
    /// Pairs nodes in the order of their creation.
    pub(super) fn of_graph(old: &Arc<Graph>, new: &Graph) -> Result<Self, UpdateFailure> {
        let (old_nodes, new_nodes) = (old.nodes().clone(), new.nodes().clone());
        let changed = |node| UpdateFailure(UpdateFailure::TOPOLOGY_CHANGED, node);
        if old_nodes.len() != new_nodes.len() {
            return Err(changed(NodeId::NULL));
        }
        let counterparts = BTreeMap::from_iter(new_nodes.keys().zip(old_nodes.keys()));
        let mut updates = Self::default();
        for ((&old_id, old_node), (&id, node)) in old_nodes.iter().zip(&new_nodes) {
            if !node.dependencies.iter().map(|it| counterparts[it]).eq(&old_node.dependencies) {
                return Err(changed(id));
            }
            if let (Work::Kernel(old), Work::Kernel(new)) = (&old_node.work, &node.work)
                && old.shape.is_cooperative != new.shape.is_cooperative
            {
                return Err(UpdateFailure(UpdateFailure::ATTRIBUTES_CHANGED, id));
            }
            updates.0.extend(Self::of_node(&old_node.work, id, &node.work)?.0);
            if node.work.graphs().is_empty() {
                updates.0.push((Arc::clone(old), old_id, node.work.clone()));
            }
        }
        Ok(updates)
    }

    /// Those in the graphs that are inside a node.
    pub(super) fn of_node(old: &Work, id: NodeId, new: &Work) -> Result<Self, UpdateFailure> {
        if old.node_type() != new.node_type() || old.graphs().len() != new.graphs().len() {
            return Err(UpdateFailure(UpdateFailure::NODE_TYPE_CHANGED, id));
        }
        refusal(old, new).map_or(Ok(()), |result| Err(UpdateFailure(result, id)))?;
        if let (Work::Conditional(old), Work::Conditional(new)) = (old, new)
            && !Arc::ptr_eq(&old.condition, &new.condition)
        {
            crate::ffi::unsupported("an update of a graph from another that has conditional nodes");
            return Err(UpdateFailure(UpdateFailure::TOPOLOGY_CHANGED, id));
        }
        let inner =
            old.graphs().iter().zip(new.graphs()).map(|(old, new)| Self::of_graph(old, new));
        Ok(Self(inner.collect::<Result<Vec<_>, _>>()?.into_iter().flat_map(|it| it.0).collect()))
    }

    pub(super) fn apply(self) {
        for (graph, id, work) in self.0 {
            graph.nodes().entry(id).and_modify(|node| node.work = work);
        }
    }
}

/// The `CUgraphExecUpdateResult` for a node that does `old` and cannot do `new`, which is of its type.
fn refusal(old: &Work, new: &Work) -> Option<u32> {
    let (is_allowed, result) = match (old, new) {
        (Work::Kernel(old), Work::Kernel(new)) => {
            let [old, new] = [old, new].map(|it| it.function.module.context.id);
            (old == new, UpdateFailure::UNSUPPORTED_FUNCTION_CHANGE)
        }
        (Work::Library(old, _), Work::Library(new, _)) => {
            (old.device == new.device, UpdateFailure::UNSUPPORTED_FUNCTION_CHANGE)
        }
        (Work::Copy(old), Work::Copy(new)) => {
            let [(old_ends, old_extent), (new_ends, new_extent)] = [old, new].map(Copy::parts);
            let is_linear = old_extent.is_linear() && new_extent.is_linear();
            let is_allowed = old_ends.into_iter().zip(new_ends).all(|(old, new)| {
                let has_layout = old_extent == new_extent && old.pitches == new.pitches;
                old.side == new.side
                    && (is_linear || has_layout)
                    && is_alike(old.pointer, new.pointer)
            });
            (is_allowed, UpdateFailure::PARAMETERS_CHANGED)
        }
        (Work::Fill(old), Work::Fill(new)) => {
            let is_allowed =
                old.fixed_layout() == new.fixed_layout() && is_alike(old.target, new.target);
            (is_allowed, UpdateFailure::PARAMETERS_CHANGED)
        }
        (Work::Values(old), Work::Values(new)) => {
            (old.kinds().eq(new.kinds()), UpdateFailure::PARAMETERS_CHANGED)
        }
        _ => return None,
    };
    (!is_allowed).then_some(result)
}

/// Whether the memory at two addresses is of the same device and context, as far as it has those.
fn is_alike(old: u64, new: u64) -> bool {
    let [Some(old), Some(new)] = [old, new].map(Region::ever_at) else { return true };
    match (&old.kind, &new.kind) {
        (Kind::Device, Kind::Device) => old.context.id == new.context.id,
        _ if old.host.is_some() || new.host.is_some() => true,
        _ => old.device() == new.device(),
    }
}
