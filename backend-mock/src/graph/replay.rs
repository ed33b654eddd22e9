//! The progress of one replay.

use std::sync::Arc;

use fastrand::Rng;
use twinhal::backend::Command;
use twinhal::{Error, Fault, Result};

use super::Shape;

#[derive(Debug)]
pub(crate) struct Replay {
    shape: Arc<Shape>,
    commands: Arc<Vec<Command<'static>>>,
    host_functions: usize,
    /// For each node, its predecessors and the nodes of its body that have not finished.
    waiting_for: Vec<usize>,
    unfinished_inside: Vec<usize>,
    ready: Vec<usize>,
    rounds: u64,
}

impl Replay {
    pub(super) fn new(shape: Arc<Shape>, commands: Arc<Vec<Command<'static>>>) -> Self {
        let root = commands.len();
        let mut replay = Self {
            shape,
            host_functions: commands.iter().filter(|it| matches!(it, Command::Host(_))).count(),
            commands,
            waiting_for: vec![0; root],
            unfinished_inside: vec![0; root + 1],
            ready: Vec::new(),
            rounds: 0,
        };
        replay.enter(root);
        replay
    }

    pub(crate) fn host_functions(&self) -> usize {
        self.host_functions
    }

    pub(crate) fn is_finished(&self) -> bool {
        self.unfinished_inside[self.commands.len()] == 0
    }

    pub(crate) fn can_start(&self, allowed: impl Fn(&Command<'_>) -> bool) -> bool {
        self.ready.iter().any(|&node| allowed(&self.commands[node]))
    }

    /// Takes one of the ready nodes that are `allowed`.
    pub(crate) fn start(
        &mut self,
        random: &mut Rng,
        allowed: impl Fn(&Command<'_>) -> bool,
    ) -> Option<(usize, Command<'static>)> {
        let first = random.u32(..self.ready.len().max(1) as u32) as usize;
        let mut around = (first..self.ready.len()).chain(0..first);
        let found = around.find(|&at| allowed(&self.commands[self.ready[at]]))?;
        let node = self.ready.swap_remove(found);
        Some((node, self.commands[node].clone()))
    }

    /// Moves on from a node that has run: into its body if `enter`, or else past it.
    pub(crate) fn finish(&mut self, node: usize, enter: bool, budget: u64) -> Result<()> {
        self.rounds += u64::from(enter && self.is_loop(node));
        if self.rounds > budget {
            let message =
                format!("a graph's loop has run {budget} rounds, and its flag is still set");
            return Err(Error::kernel_fault(Fault::Other, message)
                .with_help("clear the flag in the body, or raise `Builder::loop_budget`"));
        }
        if !enter {
            self.leave(node);
        } else if !self.enter(node) {
            self.end_round(node);
        }
        Ok(())
    }

    fn is_loop(&self, node: usize) -> bool {
        matches!(self.commands.get(node), Some(Command::While { .. }))
    }

    /// Starts a round of the body of `parent`. Returns whether it has any nodes.
    fn enter(&mut self, parent: usize) -> bool {
        let body = &self.shape.0[parent].body;
        self.unfinished_inside[parent] = body.len();
        for &node in body {
            self.waiting_for[node] = self.shape.0[node].predecessors;
        }
        self.ready.extend(body.iter().filter(|&&node| self.waiting_for[node] == 0));
        !body.is_empty()
    }

    fn end_round(&mut self, parent: usize) {
        if self.is_loop(parent) {
            self.ready.push(parent);
        } else if parent < self.commands.len() {
            self.leave(parent);
        }
    }

    fn leave(&mut self, node: usize) {
        let links = &self.shape.0[node];
        for &next in &links.successors {
            self.waiting_for[next] -= 1;
            if self.waiting_for[next] == 0 {
                self.ready.push(next);
            }
        }
        let parent = links.parent;
        self.unfinished_inside[parent] -= 1;
        if self.unfinished_inside[parent] == 0 {
            self.end_round(parent);
        }
    }
}
