//! Data dependences between all the registers of a kernel, without regard to the order of its instructions.
//!
//! The *backward slice* of some registers is all those whose values can flow into them (Weiser,
//! "Program Slicing", 1981). Values are followed through arithmetic, warp-wide instructions and calls, and
//! through the local and shared memory that [`PointsTo`] says an access can reach, but not through global memory.

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::points_to::{PointsTo, in_frame};
use super::targets::{Object, Targets};
use crate::ir::{Access, Binding, MAX_ACCESS_WORDS, Op, Pc, Role, Strength, Use};
use crate::isa::Space;
use crate::lanes::Slot;

/// How a value passes from one node to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Edge {
    Computed,
    /// As it is: through a move, a select, a shuffle, a call or the thread's own memory.
    Copied,
    /// A predicate becomes one of two constants.
    Encoded,
    /// It is stored to shared memory.
    Published {
        is_volatile: bool,
    },
}

/// Which stores to shared memory a slice goes through. From there on it follows only values that are stored
/// as they are. Otherwise one test of a reduction's result would make a flag of every partial sum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Crossing {
    Never,
    UnlessVolatile,
    Always,
}

/// How a register's value can reach the sinks of a slice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    Never,
    /// By being stored to shared memory as it is.
    Published,
    Directly,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Cell {
    Word(Object, i32),
    /// What is stored in an object at offsets that are not fixed.
    Scattered(Object),
    /// All that is stored in it.
    Whole(Object),
    /// What is stored in a space through unknown pointers.
    Anywhere(Space),
    /// All that is stored there.
    Everything(Space),
}

#[derive(Debug, Default)]
pub(super) struct ValueFlow {
    /// What each node is computed from. The nodes are the registers of each context, and then cells.
    inputs: Vec<SmallVec<[(u32, Edge); 2]>>,
    /// The node of the first register of each context.
    bases: Vec<usize>,
    /// For each routine, how many registers it has, and the bases of its contexts.
    routines: Vec<(usize, Vec<usize>)>,
    cells: FxHashMap<Cell, usize>,
    /// The nodes that volatile loads give values to.
    volatile: FxHashSet<usize>,
}

impl ValueFlow {
    pub(super) fn new(pointers: &PointsTo<'_>) -> Self {
        let routines = pointers.routines.iter().map(|body| (body.register_count(), Vec::new()));
        let mut flow = Self { routines: routines.collect(), ..Self::default() };
        for routine in pointers.contexts() {
            let (base, (registers, bases)) =
                (flow.inputs.len(), &mut flow.routines[routine.unwrap_or(0)]);
            flow.bases.push(base);
            if routine.is_some() {
                bases.push(base);
                flow.inputs.resize(base + *registers, SmallVec::new());
            }
        }
        for (context, routine) in pointers.contexts().enumerate() {
            let code = routine.map_or(&[][..], |routine| &pointers.routines[routine].code);
            (0..).zip(code).for_each(|(pc, it)| flow.add(pointers, context, pc, &it.op));
        }
        flow
    }

    fn add(&mut self, pointers: &PointsTo<'_>, context: usize, pc: Pc, op: &Op) {
        match op {
            Op::Compute { operation, operands } => {
                let is_constant = |index: usize| operands.arguments[index].is_constant();
                let edge = match operation.role() {
                    Role::Select if is_constant(0) && is_constant(1) => Edge::Encoded,
                    Role::Copy | Role::Convert | Role::Select => Edge::Copied,
                    _ => Edge::Computed,
                };
                self.add_computation(context, op, edge);
            }
            Op::Collective(_) => self.add_computation(context, op, Edge::Copied),
            Op::Load { access, .. } => self.add_access(pointers, context, access, op.loaded(), &[]),
            Op::Store { access, words } => {
                self.add_access(pointers, context, access, &[], &[*words])
            }
            Op::Atomic(it) => {
                self.add_access(pointers, context, &it.access, op.loaded(), &it.operands)
            }
            Op::Call(call) => {
                for (callee, frame) in pointers.entered(context, pc, call) {
                    self.pass_on(pointers, (context, &call.arguments), (callee, &frame.parameters));
                    self.pass_on(pointers, (callee, &frame.results), (context, &call.results));
                }
            }
            _ => {}
        }
    }

    fn add_computation(&mut self, context: usize, op: &Op, edge: Edge) {
        let (base, mut read) = (self.bases[context], SmallVec::<[_; 8]>::new());
        op.visit_values(|slot, words, usage| {
            for node in slot.registers(words).map(|register| base + register) {
                match usage {
                    Use::Read => read.push((node as u32, edge)),
                    Use::Write => self.inputs[node].extend_from_slice(&read),
                }
            }
        });
    }

    fn add_access(
        &mut self,
        pointers: &PointsTo<'_>,
        context: usize,
        access: &Access,
        loaded: &[Slot],
        stored: &[[Slot; MAX_ACCESS_WORDS]],
    ) {
        let (base, is_volatile) =
            (self.bases[context], access.ordering.strength == Strength::Volatile);
        if is_volatile {
            self.volatile.extend(loaded.iter().map(|slot| base + slot.index()));
        }
        for word in 0..access.words() {
            let mut address = pointers.address(context, access, word);
            address.unknown |= !pointers.has_settled
                || address.is_empty()
                || access.space.is_some() && address.places.is_empty();
            let spaces =
                ON_CHIP.into_iter().filter(|&it| access.space.is_none_or(|named| named == it));
            for space in spaces {
                for register in loaded.get(word).into_iter().flat_map(|slot| slot.registers(1)) {
                    self.load(base + register, &address, space);
                }
                let edge = if space == Space::Shared {
                    Edge::Published { is_volatile }
                } else {
                    Edge::Copied
                };
                for register in stored.iter().flat_map(|words| words[word].registers(1)) {
                    self.store((base + register, edge), &address, space);
                }
            }
        }
    }

    /// Copies the arguments or the results of a call from one context to another.
    fn pass_on(
        &mut self,
        pointers: &PointsTo<'_>,
        from: (usize, &[Binding]),
        to: (usize, &[Binding]),
    ) {
        let place = |context, offset, word| pointers.locate(in_frame(context, offset, word));
        for (&source, &target) in from.1.iter().zip(to.1) {
            for word in 0..source.words().min(target.words()) {
                let value = match source {
                    Binding::Register { slot, .. } if slot.is_constant() => continue,
                    Binding::Register { slot, .. } => self.bases[from.0] + slot.index() + word,
                    Binding::Frame { offset, .. } => {
                        let value = self.add_node();
                        self.load(value, &place(from.0, offset, word), Space::Local);
                        value
                    }
                };
                match target {
                    Binding::Register { slot, .. } => {
                        self.connect((value, Edge::Copied), self.bases[to.0] + slot.index() + word);
                    }
                    Binding::Frame { offset, .. } => {
                        self.store((value, Edge::Copied), &place(to.0, offset, word), Space::Local);
                    }
                }
            }
        }
    }

    fn load(&mut self, node: usize, address: &Targets, space: Space) {
        let known = address.places_in(space).map(|(object, offset)| {
            offset.map_or(Cell::Whole(object), |offset| Cell::Word(object, offset >> 2))
        });
        let unknown = address.unknown.then_some(Cell::Everything(space));
        let anywhere = address.places_in(space).next().map(|_| Cell::Anywhere(space));
        let scattered = address.places_in(space).map(|(object, _)| Cell::Scattered(object));
        for cell in known.chain(scattered).chain(anywhere).chain(unknown) {
            let cell = self.cell(cell);
            self.connect((cell, Edge::Copied), node);
        }
    }

    fn store(&mut self, value: (usize, Edge), address: &Targets, space: Space) {
        let known = address.places_in(space).map(|(object, offset)| {
            offset.map_or(Cell::Scattered(object), |offset| Cell::Word(object, offset >> 2))
        });
        for cell in known.chain(address.unknown.then_some(Cell::Anywhere(space))) {
            let cell = self.cell(cell);
            self.connect(value, cell);
        }
    }

    fn cell(&mut self, cell: Cell) -> usize {
        if let Some(&node) = self.cells.get(&cell) {
            return node;
        }
        let node = self.add_node();
        self.cells.insert(cell, node);
        let around = match cell {
            Cell::Word(object, _) | Cell::Scattered(object) => Cell::Whole(object),
            Cell::Whole(object) => Cell::Everything(object.space()),
            Cell::Anywhere(space) => Cell::Everything(space),
            Cell::Everything(_) => return node,
        };
        let around = self.cell(around);
        self.connect((node, Edge::Copied), around);
        node
    }

    fn add_node(&mut self) -> usize {
        self.inputs.push(SmallVec::new());
        self.inputs.len() - 1
    }

    fn connect(&mut self, (from, edge): (usize, Edge), to: usize) {
        self.inputs[to].push((from as u32, edge));
    }

    /// The backward slice of the `sinks` of each routine: how each register of each routine reaches them.
    pub(super) fn slice(
        &self,
        sinks: impl Fn(usize) -> Vec<Slot>,
        crossing: Crossing,
    ) -> Vec<Vec<Reach>> {
        let (mut reaches, mut pending) = (vec![Reach::Never; self.inputs.len()], Vec::new());
        for (routine, (_, bases)) in self.routines.iter().enumerate() {
            for register in sinks(routine).iter().flat_map(|slot| slot.registers(1)) {
                pending.extend(bases.iter().map(|base| (base + register, Reach::Directly)));
            }
        }
        while let Some((node, reach)) = pending.pop() {
            if reach > reaches[node] {
                reaches[node] = reach;
                let inputs = self.inputs[node].iter();
                pending.extend(
                    inputs.map(|&(input, edge)| (input as usize, edge.before(reach, crossing))),
                );
            }
        }
        let of_routine = |(registers, bases): &(usize, Vec<usize>)| {
            let best = |register| bases.iter().map(|base| reaches[base + register]).max();
            (0..*registers).map(|register| best(register).unwrap_or(Reach::Never)).collect()
        };
        self.routines.iter().map(of_routine).collect()
    }

    /// The nearest values that flow into `result` in its own thread.
    pub(super) fn origins(&self, routine: usize, result: Slot) -> impl Iterator<Item = Origin> {
        const MAX_STEPS: usize = 64;
        let (registers, bases) = &self.routines[routine];
        let start = bases
            .iter()
            .take(1)
            .flat_map(|base| result.registers(1).map(move |it| (base + it, false)));
        let mut reached = Vec::from_iter(start);
        (0..MAX_STEPS).map_while(move |step| {
            let &(node, is_computed) = reached.get(step)?;
            let own = self.inputs[node].iter().filter(|it| !matches!(it.1, Edge::Published { .. }));
            reached.extend(
                own.take(MAX_STEPS).map(|it| (it.0 as usize, is_computed || it.1 != Edge::Copied)),
            );
            let register = node.checked_sub(bases[0]).filter(|register| register < registers);
            Some(Origin { register, is_volatile: self.volatile.contains(&node), is_computed })
        })
    }
}

/// A value that flows into a register.
pub(super) struct Origin {
    /// Where it is, if that is a register of the same routine.
    pub register: Option<usize>,
    /// Whether a volatile load gives it.
    pub is_volatile: bool,
    /// Whether it is changed on its way.
    pub is_computed: bool,
}

impl Origin {
    pub(super) fn is_among(&self, registers: &[Slot]) -> bool {
        registers.iter().any(|slot| Some(slot.index()) == self.register)
    }
}

const ON_CHIP: [Space; 2] = [Space::Shared, Space::Local];

impl Edge {
    /// How its input reaches the sinks, if its output does so by `reach`.
    fn before(self, reach: Reach, crossing: Crossing) -> Reach {
        match (self, crossing) {
            (Self::Computed, _) if reach == Reach::Published => Reach::Never,
            (Self::Computed | Self::Copied, _) => reach,
            (Self::Encoded, _) => Reach::Directly,
            (Self::Published { .. }, Crossing::Always)
            | (Self::Published { is_volatile: false }, Crossing::UnlessVolatile) => {
                Reach::Published
            }
            (Self::Published { .. }, _) => Reach::Never,
        }
    }
}
