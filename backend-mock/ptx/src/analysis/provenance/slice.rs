//! Finds the instructions at which referents have to be followed as the code runs: the backward slice of
//! the addresses whose referents are not known, and of the pointers that are stored.

use super::solve::{Fact, Solution};
use super::{Node, Provenance, Referent, Rule};
use crate::ir::{Pc, Role};

/// What is known of a kernel's pointers, given which of its arguments are pointers.
#[derive(Debug, Default)]
pub(crate) struct Derivations {
    /// For each access, the referent of its address if that is always the same.
    pub bases: Vec<Option<Referent>>,
    /// For each instruction. Empty if there is nothing to follow, as in most kernels.
    pub actions: Vec<Option<Action>>,
    /// Those of the constants, if there are any actions.
    pub constants: Vec<Referent>,
}

/// What an instruction does to referents.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Its result has this one.
    Set(Referent),
    /// Its result has one that follows from those of the arguments that are marked.
    Derive(Role, [bool; 3]),
    /// Its results come from memory, or from `malloc`.
    Load,
    Shuffle,
    /// It stores the marked ones of up to two 64-bit values.
    Store([bool; 2]),
}

impl Derivations {
    /// `roots` has the referent of each root.
    pub(super) fn new(provenance: &Provenance, roots: &[Referent]) -> Self {
        let stored = || provenance.stores.iter().flat_map(|(_, values)| *values);
        let mut solution = Solution::new(provenance, roots, Fact::Loaded);
        // What is added to a pointer may then be its distance from another, which is no index.
        let is_mixed =
            |value| matches!(solution.of(value), Fact::Known(Referent::UNKNOWN) | Fact::Dynamic);
        if stored().any(is_mixed) {
            solution = Solution::new(provenance, roots, Fact::Dynamic);
        }
        let bases: Vec<_> =
            provenance.bases.iter().map(|&base| solution.of(base).known()).collect();
        let unknown_bases =
            provenance.bases.iter().zip(&bases).filter(|(_, known)| known.is_none());
        let mut needed: Vec<_> = unknown_bases.map(|(&base, _)| base).collect();

        // A kernel that follows no pointer from memory copies and computes 64-bit numbers at no cost.
        let follows_pointers = !needed.is_empty();
        let mut actions = Vec::new();
        for &(pc, values) in &provenance.stores {
            let marks = values.map(|value| {
                solution
                    .of(value)
                    .known()
                    .map_or(follows_pointers, |known| known != Referent::NUMBER)
            });
            actions.extend(marks.contains(&true).then_some((pc, Action::Store(marks))));
            needed.extend(marked(values, marks));
        }
        if needed.is_empty() {
            return Self { bases, ..Self::default() };
        }
        needed.extend(&provenance.passed_indirectly);
        actions.extend(slice(provenance, &solution, needed));

        let mut by_pc = vec![None; provenance.instructions as usize];
        actions.into_iter().for_each(|(pc, action)| by_pc[pc as usize] = Some(action));
        let constant = |&node| solution.of(node).known().unwrap_or_default();
        Self {
            bases,
            actions: by_pc,
            constants: provenance.constants.iter().map(constant).collect(),
        }
    }
}

/// The actions that give the `needed` registers their referents.
fn slice(
    provenance: &Provenance,
    solution: &Solution<'_>,
    mut needed: Vec<Node>,
) -> Vec<(Pc, Action)> {
    let mut by_register: Vec<_> = provenance.constraints.iter().collect();
    by_register.sort_by_key(|constraint| constraint.register);
    let (mut actions, mut is_followed) = (Vec::new(), vec![false; provenance.registers as usize]);
    while let Some(node) = needed.pop() {
        let Node::Register(register) = node else { continue };
        if std::mem::replace(&mut is_followed[register as usize], true) {
            continue;
        }
        let first = by_register.partition_point(|constraint| constraint.register < register);
        for &constraint in by_register[first..].iter().take_while(|it| it.register == register) {
            let arguments = constraint.arguments;
            let action = match (constraint.rule, solution.assigned_by(constraint).known()) {
                (Rule::Passed | Rule::Indirect, _) => {
                    needed.push(arguments[0]);
                    continue;
                }
                (Rule::Loaded, _) => Action::Load,
                (_, Some(referent)) => Action::Set(referent),
                (Rule::Shuffled, None) => {
                    needed.push(arguments[0]);
                    Action::Shuffle
                }
                (Rule::Computed(role), None) => {
                    let marks =
                        arguments.map(|node| solution.of(node).known() != Some(Referent::NUMBER));
                    needed.extend(marked(arguments, marks));
                    Action::Derive(role, marks)
                }
            };
            actions.push((constraint.pc, action));
        }
    }
    // An instruction's other results are numbers, which every action sees to. So any other action prevails.
    actions.sort_by_key(|&(_, action)| action != Action::Set(Referent::NUMBER));
    actions
}

fn marked<const N: usize>(nodes: [Node; N], marks: [bool; N]) -> impl Iterator<Item = Node> {
    nodes.into_iter().zip(marks).filter_map(|(node, is_marked)| is_marked.then_some(node))
}
