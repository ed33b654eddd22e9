//! Pointer provenance: which argument, variable or local array each address is derived from.
//!
//! An address alone cannot tell an overrun of one view from a proper access to its neighbour. So each
//! pointer has a [`Referent`], which is a shadow value. Most are the same whenever the code runs. This
//! analysis finds those, and the few instructions at which the others have to be followed.
//!
//! It is flow-insensitive, and over registers alone. Each assignment is a *constraint*, [`solve`] finds
//! their least solution, and [`slice`](mod@slice) what is left for the running code.

mod referent;
mod slice;
mod solve;

use std::sync::{Arc, Mutex, PoisonError};

pub(crate) use referent::{Object, Referent};
use rustc_hash::FxHashMap;
pub(crate) use slice::{Action, Derivations};
use solve::{Fact, Solution};

use super::local_arrays;
use crate::ir::{
    Binding, Body, Callee, CollectiveKind, Constant, ConstantValue, Item, LocalVariable, Op, Pc,
    Role, Use,
};
use crate::lanes::{Slot, ValueType};

/// A mask below this takes an offset within a page from a pointer, as tests of alignment and swizzles do.
const MAX_OFFSET_MASK: u64 = 4096;

/// Something that a pointer can be derived from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Root {
    /// The 64 bits at this offset among the arguments, which may be a field of a struct.
    Argument(u32),
    /// The variable with this index in the program.
    Variable(usize),
}

#[derive(Clone, Copy, Debug)]
enum Node {
    Register(u32),
    /// The root with this index.
    Root(u32),
    /// The address of the local array with this index.
    Local(u32),
    Number,
}

/// One assignment to a register. The first word of a pointer stands for it.
#[derive(Clone, Copy, Debug)]
struct Constraint {
    pc: Pc,
    register: u32,
    rule: Rule,
    arguments: [Node; 3],
}

#[derive(Clone, Copy, Debug)]
enum Rule {
    Computed(Role),
    /// The first argument, as an argument or a result of a call.
    Passed,
    /// The same for a call through a pointer, whose other side is not known.
    Indirect,
    Shuffled,
    Loaded,
}

/// One side of a call: the first word of each parameter and result.
#[derive(Debug)]
struct Bindings {
    parameters: Vec<Node>,
    results: Vec<Node>,
}

/// An array in the frame of a routine.
#[derive(Debug)]
pub(crate) struct LocalArray {
    pub routine: usize,
    pub variable: LocalVariable,
}

#[derive(Debug, Default)]
pub(crate) struct Provenance {
    instructions: Pc,
    registers: u32,
    roots: Vec<Root>,
    root_indices: FxHashMap<Root, u32>,
    /// What each of the kernel's constants is.
    constants: Vec<Node>,
    constraints: Vec<Constraint>,
    /// The base of each access.
    bases: Vec<Node>,
    /// The instructions that store 64-bit values, with those.
    stores: Vec<(Pc, [Node; 2])>,
    routines: Vec<Bindings>,
    calls: FxHashMap<Pc, Bindings>,
    /// The arguments and results that may cross a call through a pointer.
    passed_indirectly: Vec<Node>,
    arrays: Vec<LocalArray>,
    /// A kernel is nearly always launched with pointers in the same places.
    latest: Mutex<Option<(Vec<bool>, Arc<Derivations>)>>,
}

impl Provenance {
    /// Adds the next routine, which starts at `entry`. Its accesses and constants are numbered after the
    /// others'.
    pub(crate) fn add(&mut self, body: &Body, entry: Pc) {
        let arrays = self.add_arrays(body);
        let constants: Vec<_> = body.constants.iter().map(|&it| self.add_constant(it)).collect();
        let nodes = Nodes { first: self.registers, body, constants: &constants };
        self.registers += body.register_count() as u32;
        self.instructions = entry + body.code.len() as Pc;
        self.routines.push(nodes.bindings(&body.frame.parameters, &body.frame.results));
        for (index, op) in body.code.iter().map(|instruction| &instruction.op).enumerate() {
            let pc = entry + index as Pc;
            op.visit_accesses(|access| self.bases.push(nodes.of(access.base)));
            match op {
                Op::Call(call) if matches!(call.callee, Callee::Direct(_)) => {
                    self.calls.insert(pc, nodes.bindings(&call.arguments, &call.results));
                    continue;
                }
                Op::Call(call) if matches!(call.callee, Callee::Indirect(_)) => {
                    let Bindings { parameters, results } =
                        nodes.bindings(&call.arguments, &call.results);
                    self.passed_indirectly.extend(parameters);
                    self.constraints.extend(results.into_iter().filter_map(Constraint::indirect));
                    continue;
                }
                Op::Store { access, words } if access.words() >= 2 => {
                    let value = |at| {
                        nodes
                            .pair(&words[..access.words()], at)
                            .map_or(Node::Number, |it| nodes.of(it))
                    };
                    self.stores.push((pc, [0, 2].map(value)));
                }
                _ => {}
            }
            let mut first = Some(match arrays.get(&index) {
                Some(&array) => {
                    (Rule::Computed(Role::Copy), [Node::Local(array), Node::Number, Node::Number])
                }
                None => nodes.inputs(op),
            });
            let loaded = [0, 2].map(|at| nodes.pair(op.loaded(), at));
            op.visit_values(|slot, words, usage| {
                for slot in (0..words).filter(|_| usage == Use::Write).map(|word| slot.plus(word)) {
                    let (rule, arguments) = match first.take() {
                        _ if loaded.contains(&Some(slot)) => (Rule::Loaded, [Node::Number; 3]),
                        inputs => inputs.unwrap_or(NUMBER),
                    };
                    self.constraints.push(Constraint {
                        pc,
                        register: nodes.register(slot),
                        rule,
                        arguments,
                    });
                }
            });
        }
        self.constants.extend(constants);
    }

    fn add_constant(&mut self, Constant { value, upper }: Constant) -> Node {
        let root = match value {
            _ if upper => return Node::Number,
            ConstantValue::Argument(offset, ValueType::Bits(64) | ValueType::Signed(64)) => {
                Root::Argument(offset)
            }
            ConstantValue::Address(Item::Variable(index), _) => Root::Variable(index),
            _ => return Node::Number,
        };
        Node::Root(*self.root_indices.entry(root).or_insert_with(|| {
            self.roots.push(root);
            self.roots.len() as u32 - 1
        }))
    }

    /// Gives the index of the array whose address each such instruction of `body` takes.
    fn add_arrays(&mut self, body: &Body) -> FxHashMap<usize, u32> {
        let (routine, mut by_start) = (self.routines.len(), FxHashMap::default());
        let number = |(pc, variable): (usize, LocalVariable)| {
            let index = by_start.entry(variable.range.start).or_insert_with(|| {
                self.arrays.push(LocalArray { routine, variable });
                self.arrays.len() as u32 - 1
            });
            (pc, *index)
        };
        local_arrays::arrays(body).into_iter().map(number).collect()
    }

    /// Lets values pass between the call at `call` and the routine that it enters.
    pub(crate) fn connect(&mut self, call: Pc, routine: usize) {
        let (caller, callee) = (&self.calls[&call], &self.routines[routine]);
        let arguments = callee.parameters.iter().zip(&caller.parameters);
        let flows = arguments.chain(caller.results.iter().zip(&callee.results));
        self.constraints
            .extend(flows.filter_map(|(&to, &from)| Constraint::passing(to, Rule::Passed, from)));
    }

    /// Notes that `routine` can be called through a pointer, and so with any arguments.
    pub(crate) fn expose(&mut self, routine: usize) {
        let Bindings { parameters, results } = &self.routines[routine];
        self.constraints.extend(parameters.iter().copied().filter_map(Constraint::indirect));
        self.passed_indirectly.extend(results);
    }

    /// Those that the kernel names. An [`Object::Root`] is an index here.
    pub(crate) fn roots(&self) -> &[Root] {
        &self.roots
    }

    pub(crate) fn root_index(&self, root: Root) -> Option<usize> {
        self.root_indices.get(&root).map(|&index| index as usize)
    }

    pub(crate) fn array(&self, referent: Referent) -> Option<&LocalArray> {
        let Object::Local(index) = referent.object() else { return None };
        Some(&self.arrays[index as usize])
    }

    /// For each access, the referent that it always has if the roots have these.
    pub(crate) fn solve(&self, referent_of: impl Fn(Root) -> Referent) -> Vec<Option<Referent>> {
        let roots: Vec<_> = self.roots.iter().copied().map(referent_of).collect();
        let solution = Solution::new(self, &roots, Fact::NUMBER);
        self.bases.iter().map(|&base| solution.of(base).known()).collect()
    }

    /// Those of a launch. `pointers` says of each root whether it is one.
    pub(crate) fn derivations(
        &self,
        pointers: impl Iterator<Item = bool> + Clone,
    ) -> Arc<Derivations> {
        let mut latest = self.latest.lock().unwrap_or_else(PoisonError::into_inner);
        match &*latest {
            Some((known, derivations)) if known.iter().copied().eq(pointers.clone()) => {
                Arc::clone(derivations)
            }
            _ => {
                let referent = |(index, is_pointer)| {
                    if is_pointer { Object::Root(index) } else { Object::Number }.into()
                };
                let roots: Vec<_> = (0..).zip(pointers.clone()).map(referent).collect();
                let derivations = Arc::new(Derivations::new(self, &roots));
                Arc::clone(&latest.insert((pointers.collect(), derivations)).1)
            }
        }
    }
}

/// The rule and the arguments of an assignment that makes no pointer.
const NUMBER: (Rule, [Node; 3]) = (Rule::Computed(Role::Copy), [Node::Number; 3]);

impl Constraint {
    fn passing(to: Node, rule: Rule, from: Node) -> Option<Self> {
        let Node::Register(register) = to else { return None };
        Some(Self { pc: 0, register, rule, arguments: [from, Node::Number, Node::Number] })
    }

    fn indirect(to: Node) -> Option<Self> {
        Self::passing(to, Rule::Indirect, Node::Number)
    }

    fn registers(&self) -> impl Iterator<Item = u32> {
        self.arguments
            .into_iter()
            .filter_map(|node| if let Node::Register(it) = node { Some(it) } else { None })
    }
}

/// What the slots of one routine stand for.
struct Nodes<'a> {
    /// The number of its first register, among all the kernel's.
    first: u32,
    body: &'a Body,
    constants: &'a [Node],
}

impl Nodes<'_> {
    fn register(&self, slot: Slot) -> u32 {
        self.first + slot.index() as u32
    }

    fn of(&self, slot: Slot) -> Node {
        if slot.is_constant() {
            self.constants[slot.index()]
        } else {
            Node::Register(self.register(slot))
        }
    }

    /// The one of `words` at `index`, if it is the first half of a 64-bit value and the next is the other.
    fn pair(&self, words: &[Slot], index: usize) -> Option<Slot> {
        let &[low, high] = words.get(index..)?.first_chunk()?;
        let tuple =
            |slot: Slot| (!slot.is_constant()).then(|| self.body.tuple_starts[slot.index()]);
        (high == low.plus(1) && tuple(low) == tuple(high)).then_some(low)
    }

    fn bindings(&self, parameters: &[Binding], results: &[Binding]) -> Bindings {
        let node = |binding: &Binding| binding.register().map_or(Node::Number, |at| self.of(at));
        let [parameters, results] = [parameters, results].map(|all| all.iter().map(node).collect());
        Bindings { parameters, results }
    }

    /// How `op` makes the first word that it writes, and from what.
    fn inputs(&self, op: &Op) -> (Rule, [Node; 3]) {
        let nodes = |slots: &[Slot]| {
            [0, 1, 2].map(|at| slots.get(at).map_or(Node::Number, |&at| self.of(at)))
        };
        match op {
            Op::Compute { operation, operands } => {
                let (role, slots) =
                    (operation.role(), &operands.arguments[..operation.arguments().len()]);
                match (role, slots.get(1).and_then(|&slot| self.body.literal(slot))) {
                    (Role::Mask, Some(1..MAX_OFFSET_MASK)) => NUMBER,
                    (Role::Mask, Some(mask)) if mask as i32 <= 0 => {
                        (Rule::Computed(Role::Offset), nodes(slots))
                    }
                    (Role::Select, _) => (Rule::Computed(role), nodes(&slots[..2])),
                    _ => (Rule::Computed(role), nodes(slots)),
                }
            }
            Op::Collective(shuffle) if matches!(shuffle.kind, CollectiveKind::Shuffle(_)) => {
                (Rule::Shuffled, nodes(&shuffle.arguments[..1]))
            }
            Op::Call(call) if matches!(call.callee, Callee::Malloc) => {
                (Rule::Loaded, [Node::Number; 3])
            }
            _ => NUMBER,
        }
    }
}
