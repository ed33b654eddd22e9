//! Finds which arguments or variables each access's address is derived from.
//!
//! An address alone cannot tell an overrun of one view from a proper access to its neighbour. Doing
//! this once for a kernel, over its data flow, costs the running code nothing.

use std::sync::{Arc, Mutex, PoisonError};

use crate::lanes::{Shape, Slot};
use crate::program::{Body, Constant, Item, Op, Role, Uniform, Use, visit_bindings};

/// Something that a pointer can be derived from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Root {
    /// The argument at this offset.
    Argument(u32),
    /// The variable with this index in the program.
    Variable(usize),
}

/// What a column can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Fact {
    /// Nothing that has been found so far.
    Unset,
    /// A number, or a pointer whose origin is out of sight.
    Number,
    /// A pointer derived from one of these roots, as a bit for each.
    Pointer(u64),
    Anything,
}

impl Fact {
    fn either(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unset, fact) | (fact, Self::Unset) => fact,
            (Self::Number, Self::Number) => Self::Number,
            (Self::Pointer(a), Self::Pointer(b)) => Self::Pointer(a | b),
            _ => Self::Anything,
        }
    }

    fn plus(self, other: Self) -> Self {
        match (self, other) {
            (Self::Unset, _) | (_, Self::Unset) => Self::Unset,
            (Self::Number, fact) | (fact, Self::Number) => fact,
            _ => Self::Anything,
        }
    }

    /// What arithmetic other than adding makes of it.
    fn scrambled(self) -> Self {
        if let Self::Pointer(_) = self { Self::Anything } else { self }
    }
}

#[derive(Clone, Copy, Debug)]
enum Node {
    Column(u32),
    Root(Root),
    Number,
}

/// One assignment to a column.
#[derive(Clone, Copy, Debug)]
struct Rule {
    column: u32,
    role: Role,
    arguments: [Node; 3],
}

/// For each access, a bit for each root that it may be derived from. No bit means "unknown".
pub(crate) type Derivations = Arc<[u64]>;

#[derive(Debug, Default)]
pub(crate) struct Provenance {
    columns: u32,
    rules: Vec<Rule>,
    /// The base of each access.
    bases: Vec<Node>,
    /// A kernel is nearly always launched with the same roots.
    latest: Mutex<Option<(Vec<Option<Root>>, Derivations)>>,
}

/// Real code settles in a few passes, one for each level of its loops.
const MOST_PASSES: usize = 32;

impl Provenance {
    /// Adds a function. Its accesses are numbered after those already added.
    pub(super) fn add(&mut self, body: &mut Body) {
        let first = self.columns;
        self.columns += body.owners.len() as u32;
        let constant = |slot: Slot| slot.is_constant().then(|| body.constants[slot.index()]);
        let node = |slot: Slot| match constant(slot) {
            None => Node::Column(first + slot.index() as u32),
            Some(Constant {
                upper: false,
                value: Uniform::Argument(offset, Shape::Bits(64) | Shape::Signed(64)),
            }) => Node::Root(Root::Argument(offset)),
            Some(Constant { upper: false, value: Uniform::Address(Item::Variable(index), _) }) => {
                Node::Root(Root::Variable(index))
            }
            Some(_) => Node::Number,
        };
        let mut assign = |slot: Slot, columns: usize, role, arguments| {
            let column = first + slot.index() as u32;
            self.rules.push(Rule { column, role, arguments });
            let upper = (column + 1..).take(columns - 1);
            self.rules.extend(upper.map(|column| Rule {
                column,
                role,
                arguments: [Node::Number; 3],
            }));
        };
        visit_bindings(&mut body.frame.parameters, Use::Write, &mut |slot, columns, _| {
            assign(*slot, columns, Role::Other, [Node::Number; 3]);
        });
        for instruction in &mut body.code {
            instruction.op.visit_accesses(|access| self.bases.push(node(access.base)));
            let (mut role, mut arguments) = (Role::Other, [Node::Number; 3]);
            if let Op::Compute { operation, operands, role: stated } = &instruction.op {
                let slots = &operands.arguments[..operation.arguments.len()];
                arguments
                    .iter_mut()
                    .zip(slots)
                    .for_each(|(argument, &slot)| *argument = node(slot));
                let aligns = |slot| matches!(constant(slot), Some(Constant { value: Uniform::Literal(mask), .. }) if mask as i32 <= 0);
                role = match stated {
                    Role::Mask if aligns(slots[1]) => Role::Offset,
                    _ => *stated,
                };
            }
            instruction.op.visit_values(&mut |slot, columns, used| {
                if used == Use::Write {
                    assign(*slot, columns, role, arguments);
                }
            });
        }
    }

    /// Bit `i` of a result stands for `roots[i]`. Those after the 64th cannot be told apart.
    pub(crate) fn derivations(
        &self,
        roots: impl Iterator<Item = Option<Root>> + Clone,
    ) -> Derivations {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        match &*latest {
            Some((known, derivations)) if known.iter().copied().eq(roots.clone()) => {
                Arc::clone(derivations)
            }
            _ => {
                let roots: Vec<_> = roots.collect();
                let derivations = self.solve(&roots);
                Arc::clone(&latest.insert((roots, derivations)).1)
            }
        }
    }

    fn solve(&self, roots: &[Option<Root>]) -> Derivations {
        let fact = |facts: &[Fact], node| match node {
            Node::Column(column) => facts[column as usize],
            Node::Number => Fact::Number,
            Node::Root(root) => (0u32..)
                .zip(roots)
                .filter(|(_, candidate)| **candidate == Some(root))
                .map(|(bit, _)| 1u64.checked_shl(bit).map_or(Fact::Anything, Fact::Pointer))
                .reduce(Fact::either)
                .unwrap_or(Fact::Number),
        };
        let mut facts = vec![Fact::Unset; self.columns as usize];
        // A register that is never assigned, such as the frame pointer, holds no tracked pointer.
        let mut assigned = vec![false; facts.len()];
        self.rules.iter().for_each(|rule| assigned[rule.column as usize] = true);
        facts
            .iter_mut()
            .zip(assigned)
            .filter(|(_, assigned)| !assigned)
            .for_each(|(fact, _)| *fact = Fact::Number);

        let settled = (0..MOST_PASSES).any(|_| {
            let mut settled = true;
            for rule in &self.rules {
                let [a, b, c] = rule.arguments.map(|node| fact(&facts, node));
                let assigned = match rule.role {
                    Role::Copy | Role::Convert => a,
                    Role::Offset => a.plus(b),
                    Role::Difference => a.plus(b.scrambled()),
                    Role::ScaledOffset => a.plus(b).scrambled().plus(c),
                    Role::Select => a.either(b),
                    _ => a.plus(b).plus(c).scrambled(),
                };
                let known = &mut facts[rule.column as usize];
                settled &= std::mem::replace(known, known.either(assigned)) == *known;
            }
            settled
        });
        let roots_of = |&base| match fact(&facts, base) {
            Fact::Pointer(roots) if settled => roots,
            _ => 0,
        };
        self.bases.iter().map(roots_of).collect()
    }
}
