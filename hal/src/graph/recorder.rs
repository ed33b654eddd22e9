//! Turning calls on streams into nodes and edges.

use std::any::TypeId;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Graph;
use super::scratch::Scratch;
use super::step::{Accesses, Action, Step};
use crate::memory::Lease;
use crate::order::{Call, Point};
use crate::runtime::{Claim, Resource};
use crate::stream::recording::Recording;
use crate::stream::{Branch, Frontier, Slot, Work};
use crate::traits::{Access, Command};
use crate::{Error, ErrorKind, Result, Stream};

/// An identity for a graph or a scope, never used twice.
pub(super) fn fresh_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// A frontier with more edges than this gets an empty node before other branches can follow it. Without
/// that, many branches that wait for many others would make their product in edges.
const MAX_SHARED_EDGES: usize = 16;

/// The run of one closure: a capture, one addition to a builder, or a conditional's body.
#[derive(Debug)]
struct Scope {
    id: u64,
    inside: Option<usize>,
    /// The steps from this one on go if the closure fails.
    first_step: usize,
    /// The stream that the closure was given, first, and its forks.
    branches: Vec<(Stream, Frontier)>,
    positions: HashMap<usize, usize>,
}

#[derive(Debug)]
pub(super) struct Recorder {
    pub(super) graph: u64,
    pub(super) steps: Vec<Step>,
    pub(super) scratch: Scratch,
    accesses: Accesses,
    scopes: Vec<Scope>,
}

impl Recorder {
    pub(super) fn new(graph: u64, scratch: Scratch) -> Self {
        Self {
            graph,
            steps: Vec::new(),
            scratch,
            accesses: Accesses::default(),
            scopes: Vec::new(),
        }
    }

    /// Starts recording `stream`, from `start`. Only the streams of the new scope take work.
    pub(super) fn open(&mut self, stream: &Stream, start: Frontier, inside: Option<usize>) {
        let (id, first_step) = (fresh_id(), inside.unwrap_or(self.steps.len()));
        let (branches, positions) = Default::default();
        self.scopes.push(Scope { id, inside, first_step, branches, positions });
        if inside.is_some() {
            self.scratch.enter_body();
        }
        self.add_branch(stream, start);
    }

    /// Ends the innermost scope, and returns the frontier after all of its branches.
    pub(super) fn close(&mut self) -> Option<Frontier> {
        let ends = self.pop_scope()?.branches.into_iter().map(|(_, end)| end);
        ends.reduce(|mut all, end| {
            all.join(&end);
            all
        })
    }

    /// Ends the innermost scope, and forgets what it recorded.
    pub(super) fn abandon(&mut self) {
        if let Some(scope) = self.pop_scope() {
            self.truncate(scope.first_step);
        }
    }

    fn pop_scope(&mut self) -> Option<Scope> {
        if self.inside().is_some() {
            self.scratch.leave_body();
        }
        self.scopes.pop()
    }

    fn truncate(&mut self, steps: usize) {
        if steps == self.steps.len() {
            return;
        }
        self.steps.truncate(steps);
        // These steps passed the check once, and so they do again.
        self.accesses = Accesses::of(&self.steps).unwrap_or_default();
    }

    fn add_branch(&mut self, stream: &Stream, mut start: Frontier) {
        if let Some(scope) = self.scopes.last_mut() {
            scope.positions.insert(identity(stream), scope.branches.len());
            start.scope = scope.id;
            scope.branches.push((stream.clone(), start));
        }
    }

    /// Moves `frontier` past an empty node, if it has too many edges to share.
    pub(super) fn limit_edges(&mut self, frontier: &mut Frontier) -> Result<()> {
        if let Some(&node) = frontier.reduce().get(MAX_SHARED_EDGES) {
            let call = Call { operation: "join", ..self.steps[node].action.call };
            self.append(frontier, call, &Work::new(Command::Nothing, &[]), TypeId::of::<()>())?;
        }
        Ok(())
    }

    fn branch(&mut self, stream: &Stream) -> Result<&mut Frontier> {
        let branch = self.scopes.last_mut().and_then(|scope| {
            scope.positions.get(&identity(stream)).map(|&found| &mut scope.branches[found].1)
        });
        branch.ok_or_else(|| {
            let message =
                format!("{} is not part of what this thread is capturing", stream.queue());
            Error::new(ErrorKind::Capture, message)
                .with_help("use the closure's stream, or one that the closure forks from it")
        })
    }

    fn inside(&self) -> Option<usize> {
        self.scopes.last().and_then(|scope| scope.inside)
    }

    /// Adds a node at `frontier`, and moves that past it.
    fn append(
        &mut self,
        frontier: &mut Frontier,
        call: Call,
        work: &Work<'_>,
        kind: TypeId,
    ) -> Result<usize> {
        let (mut point, action) = (frontier.point.clone(), Action::new(call, work));
        let index = self.push(&mut point, frontier.reduce(), action, kind, self.inside())?;
        frontier.move_past(point, [index]);
        Ok(index)
    }

    /// Advances `point`, and adds a node there.
    fn push(
        &mut self,
        point: &mut Point<Branch>,
        after: Vec<usize>,
        action: Action,
        kind: TypeId,
        inside: Option<usize>,
    ) -> Result<usize> {
        if inside.is_some() && matches!(action.command, Command::Host(_) | Command::Collective(_)) {
            let is_host = matches!(action.command, Command::Host(_));
            let what = if is_host { "a host function" } else { "a collective" };
            let message = format!("{what} cannot be in the body of a conditional");
            return Err(Error::new(ErrorKind::Capture, message));
        }
        point.advance();
        self.accesses.add(&action, point)?;
        let point = point.clone();
        self.steps.push(Step { action, kind, enabled: true, after, inside, point, is_cut: false });
        Ok(self.steps.len() - 1)
    }

    /// Adds a conditional node, and opens the scope of its body.
    pub(super) fn open_body(&mut self, stream: &Stream, call: Call, work: &Work<'_>) -> Result<()> {
        let mut start = self.branch(stream)?.clone();
        let index = self.append(&mut start, call, work, TypeId::of::<()>())?;
        self.open(stream, Frontier::at(start.point), Some(index));
        Ok(())
    }

    /// Continues `stream` after the conditional whose body is the innermost scope.
    pub(super) fn close_body(&mut self, stream: &Stream) -> Result<()> {
        if let (Some(conditional), Some(mut end)) = (self.inside(), self.close()) {
            // The end gets a number of its own, which none of the body's branches has followed.
            end.point.advance();
            self.branch(stream)?.move_past(end.point, [conditional]);
        }
        Ok(())
    }

    /// Adds a copy of every node of `child`, as it is now.
    pub(super) fn embed(&mut self, stream: &Stream, child: &Graph) -> Result<()> {
        let start = self.frontier(stream)?.clone();
        if child.steps.iter().flat_map(|step| &step.action.claims).any(|c| self.scratch.lends(c)) {
            let message =
                "the graph would overwrite a buffer that this capture holds in their arena";
            return Err(Error::new(ErrorKind::Capture, message)
                .with_help("capture the two in different arenas"));
        }
        let first = self.steps.len();
        let end = self.copy_steps(start, &child.steps).inspect_err(|_| self.truncate(first))?;
        *self.branch(stream)? = end;
        Ok(())
    }

    /// Copies `steps` between `start` and the frontier that it returns.
    ///
    /// They are known to be ordered among themselves, so for the order check they form one chain.
    /// No node of this graph can come between them.
    fn copy_steps(&mut self, mut start: Frontier, steps: &[Step]) -> Result<Frontier> {
        let (first, outer) = (self.steps.len(), self.inside());
        let mut is_last: Vec<_> = steps.iter().map(|step| step.inside.is_none()).collect();
        let (mut point, edges) = (start.point.clone(), start.reduce());
        for step in steps {
            step.after.iter().for_each(|&earlier| is_last[earlier] = false);
            let after = match (&step.after[..], step.inside) {
                ([], None) => edges.clone(),
                (after, _) => after.iter().map(|earlier| first + earlier).collect(),
            };
            let inside = step.inside.map(|conditional| first + conditional).or(outer);
            let index =
                self.push(&mut point, after, step.action.clone(), TypeId::of::<()>(), inside)?;
            self.steps[index].enabled = step.enabled;
        }
        if !steps.is_empty() {
            start.move_past(point, (0..steps.len()).filter(|&i| is_last[i]).map(|i| first + i));
        }
        Ok(start)
    }
}

impl Recording for Recorder {
    fn frontier(&mut self, stream: &Stream) -> Result<&Frontier> {
        let mut frontier = self.branch(stream)?.clone();
        self.limit_edges(&mut frontier)?;
        let branch = self.branch(stream)?;
        *branch = frontier;
        Ok(branch)
    }

    fn fork(&mut self, branch: &Stream, from: &Frontier) {
        let mut start = Frontier::root(branch);
        start.join(from);
        self.add_branch(branch, start);
    }

    fn join(&mut self, stream: &Stream, earlier: &Frontier) -> Result<()> {
        let frontier = self.branch(stream)?;
        if earlier.scope != frontier.scope {
            let message = "the event is from another capture, or from another part of this graph";
            return Err(Error::new(ErrorKind::Capture, message));
        }
        frontier.join(earlier);
        Ok(())
    }

    fn add(&mut self, stream: &Stream, call: Call, work: &Work<'_>, kind: TypeId) -> Result<Slot> {
        let mut frontier = self.branch(stream)?.clone();
        let index = self.append(&mut frontier, call, work, kind)?;
        *self.branch(stream)? = frontier;
        Ok(Slot { graph: self.graph, index })
    }

    fn allocate(
        &mut self,
        stream: &Stream,
        call: Call,
        bytes: u64,
    ) -> Result<Option<(Resource, Lease)>> {
        let point = self.branch(stream)?.point.clone();
        if bytes == 0 {
            return Ok(None);
        }
        let is_idle = |chunk: &Resource, range| self.accesses.all_precede(chunk, range, &point);
        let (chunk, lease) = self.scratch.lend(call, bytes, point.timeline_id(), is_idle)?;
        let claims = [Claim::new(&chunk, lease.range(), Access::Write)];
        let discard = Work::new(Command::Discard(lease.range()), &claims);
        self.add(stream, call, &discard, TypeId::of::<()>())?;
        Ok(Some((chunk, lease)))
    }
}

/// Unique while a clone of the stream lives, as one does in its scope.
fn identity(stream: &Stream) -> usize {
    Arc::as_ptr(stream.timeline()).addr()
}
