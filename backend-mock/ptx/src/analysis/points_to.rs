//! Tells which shared variables and local arrays an address can be in.
//!
//! This is a *points-to analysis*
//! (Andersen, "Program Analysis and Specialization for the C Programming Language", 1994), which
//! follows pointers through registers, calls, frames and shared memory without regard to the order of
//! instructions. It tells the calls of a function apart, and so the fields of an object at fixed offsets.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::local_arrays;
use super::targets::{Object, Targets};
use crate::ir::{
    Access, Binding, BitOp, Body, Call, Callee, ConstantValue, FRAME, FrameLayout, Item, Op,
    Opcode, Operands, Operation, Pc, Program, Role, STACK,
};
use crate::isa::Space;
use crate::lanes::{Slot, ValueType};

/// Nothing is inferred if the pointers have not settled after so many passes.
const MAX_PASSES: usize = 64;
/// Calls share a context once the contexts have so many instructions, or are nested so deeply.
const MAX_INSTRUCTIONS: usize = 1 << 16;
const MAX_DEPTH: usize = 32;

pub(super) type Callees<'a> = &'a dyn Fn(usize, Pc) -> Option<Range<usize>>;

/// The pointers that are stored in one object.
#[derive(Debug, Default)]
struct Contents {
    by_word: BTreeMap<i32, Targets>,
    /// Those stored at offsets that are not fixed.
    scattered: Targets,
    all: Targets,
}

/// A routine, as one call or several enter it.
struct Context {
    routine: usize,
    registers: Vec<Targets>,
    /// The context of each call that has one to itself.
    callees: FxHashMap<Pc, usize>,
}

pub(super) struct PointsTo<'a> {
    program: &'a Program,
    pub routines: &'a [&'a Body],
    /// For each routine, the offsets of the local array whose address each of some instructions takes.
    arrays: Vec<BTreeMap<Pc, Range<u32>>>,
    /// For each routine, where each of those arrays ends, by its start.
    ends: Vec<BTreeMap<u32, u32>>,
    callees: Callees<'a>,
    /// The first are those that the calls of each routine share, which are followed once one is made.
    contexts: Vec<Context>,
    instructions: usize,
    memory: FxHashMap<Object, Contents>,
    /// What has been stored through unknown pointers.
    anywhere: Targets,
    has_grown: bool,
    pub has_settled: bool,
}

impl<'a> PointsTo<'a> {
    pub(super) fn new(
        program: &'a Program,
        routines: &'a [&'a Body],
        callees: Callees<'a>,
    ) -> Self {
        let (memory, anywhere, instructions, has_grown, has_settled) = Default::default();
        let contexts = (0..routines.len()).map(Context::new).collect();
        let arrays_of = |body| {
            local_arrays::arrays(body).into_iter().map(|(pc, array)| (pc as Pc, array.range))
        };
        let arrays =
            Vec::from_iter(routines.iter().map(|body| BTreeMap::from_iter(arrays_of(body))));
        let ends =
            arrays.iter().map(|all| all.values().map(|it| (it.start, it.end)).collect()).collect();
        let mut own = Self {
            program,
            routines,
            arrays,
            ends,
            callees,
            contexts,
            instructions,
            memory,
            anywhere,
            has_grown,
            has_settled,
        };
        own.open(0);
        for parameter in &routines[0].frame.parameters {
            (0..parameter.words())
                .for_each(|word| own.bind(0, *parameter, word, &Targets::global()));
        }
        own.has_settled = !(0..MAX_PASSES).all(|_| own.pass());
        own
    }

    /// The routine of each context that a call can enter.
    pub(super) fn contexts(&self) -> impl Iterator<Item = Option<usize>> {
        self.contexts.iter().map(|context| context.is_open().then_some(context.routine))
    }

    /// The contexts that a call in `context` can enter, with their frames.
    pub(super) fn entered(
        &self,
        context: usize,
        pc: Pc,
        call: &Call,
    ) -> impl Iterator<Item = (usize, &'a FrameLayout)> {
        let Context { routine, callees, .. } = &self.contexts[context];
        let contexts = (self.callees)(*routine, pc)
            .into_iter()
            .flatten()
            .map(move |it| callees.get(&pc).copied().unwrap_or(it));
        let open = contexts.filter(|&callee| self.contexts[callee].is_open());
        open.map(|callee| (callee, &self.body(callee).frame))
            .filter(|(_, frame)| frame.parameters.len() == call.arguments.len())
    }

    /// For each routine, the bases of its generic accesses that go to shared memory alone.
    pub(super) fn shared_bases(&self) -> Vec<Vec<Slot>> {
        let mut is_shared = BTreeMap::new();
        for (context, routine) in self.contexts().enumerate() {
            let Some(routine) = routine.filter(|_| self.has_settled) else { continue };
            for base in self.routines[routine].code.iter().filter_map(|it| generic_base(&it.op)) {
                let Targets { global, unknown, places } = self.get(context, base);
                let (_, all) = is_shared
                    .entry((routine, base.is_constant(), base.index()))
                    .or_insert((base, true));
                *all &= !global
                    && !unknown
                    && !places.is_empty()
                    && places.iter().all(|it| it.0.space() == Space::Shared);
            }
        }
        let mut bases = vec![Vec::new(); self.routines.len()];
        is_shared
            .into_iter()
            .for_each(|((routine, ..), (base, all))| bases[routine].extend(all.then_some(base)));
        bases
    }

    /// Says whether it has found anything new.
    fn pass(&mut self) -> bool {
        for context in 0..self.routines.len() {
            if self.contexts[context].is_open() {
                self.follow(context, &mut Vec::new());
            }
        }
        std::mem::take(&mut self.has_grown)
    }

    fn body(&self, context: usize) -> &'a Body {
        self.routines[self.contexts[context].routine]
    }

    fn open(&mut self, context: usize) {
        if !self.contexts[context].is_open() {
            let (body, frame) = (self.body(context), frame(context));
            self.instructions += body.code.len();
            self.contexts[context].registers.resize(body.register_count(), Targets::default());
            self.set(context, FRAME, &Targets::at(frame, Some(0)));
            self.set(context, STACK, &Targets::at(frame, None));
        }
    }

    fn get(&self, context: usize, slot: Slot) -> Targets {
        let Some(constant) = self.body(context).constant(slot) else {
            return self.contexts[context].registers[slot.index()].clone();
        };
        match constant.value {
            _ if constant.upper => Targets::default(),
            ConstantValue::Argument(_, ValueType::Bits(64)) => Targets::global(),
            ConstantValue::Address(Item::Variable(index), offset) => {
                let variable = &self.program.variables[index];
                let object = Object::Shared((!variable.external).then_some(index as u32));
                match variable.space {
                    Space::Shared => Targets::at(object, Some(offset as i32)),
                    _ => Targets::global(),
                }
            }
            ConstantValue::ReservedShared(_) => Targets::unknown(),
            _ => Targets::default(),
        }
    }

    fn set(&mut self, context: usize, slot: Slot, targets: &Targets) {
        self.has_grown |= self.contexts[context].registers[slot.index()].add(targets);
    }

    /// Goes over the code of `context` once. `callers` are the routines that it is called from.
    fn follow(&mut self, context: usize, callers: &mut Vec<usize>) {
        callers.push(self.contexts[context].routine);
        for (pc, instruction) in (0..).zip(&self.body(context).code) {
            match &instruction.op {
                Op::Compute { operation, operands } => {
                    let targets = match self.arrays[self.contexts[context].routine].get(&pc) {
                        Some(array) => self.locate(in_frame(context, array.start, 0)),
                        None => self.computed(context, operation, operands),
                    };
                    self.set(context, operands.results[0], &targets);
                }
                Op::Load { access, words } => self.load(context, access, &words[..access.words()]),
                Op::Store { access, words } => {
                    self.store(context, access, &words[..access.words()])
                }
                op @ Op::Atomic(atomic) => {
                    for words in &atomic.operands {
                        self.store(context, &atomic.access, &words[..atomic.access.words()]);
                    }
                    self.load(context, &atomic.access, op.loaded());
                }
                Op::Collective(collective) => {
                    if let (Some(&from), Some(&to)) =
                        (collective.arguments.first(), collective.results.first())
                    {
                        self.set(context, to, &self.get(context, from));
                    }
                }
                Op::Call(call) => self.call(context, pc, call, callers),
                _ => {}
            }
        }
        callers.pop();
    }

    fn computed(&self, context: usize, operation: &Operation, operands: &Operands) -> Targets {
        let argument = |index: usize| self.get(context, operands.arguments[index]);
        let literal = |index: usize| self.body(context).literal(operands.arguments[index]);
        match operation.role() {
            Role::Copy => argument(0),
            Role::Convert if operands.arguments[0].is_constant() => argument(0),
            Role::Offset => {
                let adds = !matches!(operation.opcode, Opcode::Bits(BitOp::Xor));
                let distance = literal(1).filter(|_| adds).map(|it| it as i32);
                // Compilers put the base first, so what is not known of the second is an index's.
                let second = Targets { unknown: false, ..argument(1) };
                argument(0).plus(distance).or(&second.plus(None))
            }
            Role::Mask | Role::Difference => argument(0).plus(None),
            Role::ScaledOffset => argument(2).plus(None),
            Role::Select => argument(0).or(&argument(1)),
            Role::Convert | Role::Other => {
                let mut arguments = (0..operation.arguments().len()).map(argument);
                Targets { unknown: arguments.any(|it| it.may_be_on_chip()), ..Targets::default() }
            }
        }
    }

    /// The address of one word of `access`.
    pub(super) fn address(&self, context: usize, access: &Access, word: usize) -> Targets {
        match access.space {
            None | Some(Space::Shared | Space::Local) => {
                let offset = (access.offset as i32).wrapping_add(4 * word as i32);
                self.locate(self.get(context, access.base).plus(Some(offset)))
            }
            _ => Targets::global(),
        }
    }

    /// Finds the array that each fixed place in a frame is in. An index into no array may reach them all.
    pub(super) fn locate(&self, mut address: Targets) -> Targets {
        let mut others = Vec::new();
        for (object, offset) in &mut address.places {
            let Object::Frame { context, array } = object else { continue };
            let ends = &self.ends[self.contexts[*context as usize].routine];
            if let Some(offset) = offset.map(|offset| offset as u32) {
                *array =
                    ends.range(..=offset).next_back().filter(|it| offset < *it.1).map(|it| *it.0);
            } else if array.is_none() {
                others.extend(
                    ends.keys().map(|&start| {
                        (Object::Frame { context: *context, array: Some(start) }, None)
                    }),
                );
            }
        }
        address.places.extend(others);
        address
    }

    fn load(&mut self, context: usize, access: &Access, words: &[Slot]) {
        for (word, &slot) in words.iter().enumerate() {
            let address = self.address(context, access, word);
            let mut targets = self.read(&address);
            // Global memory is for other blocks and the host to read, and they can use no other pointer.
            targets.global |= words.len() > 1 && address.global;
            self.set(context, slot, &targets);
        }
    }

    fn store(&mut self, context: usize, access: &Access, words: &[Slot]) {
        for (word, &slot) in words.iter().enumerate() {
            self.write(&self.address(context, access, word), &self.get(context, slot));
        }
    }

    fn read(&self, address: &Targets) -> Targets {
        let mut targets = Targets { unknown: address.unknown, ..Targets::default() };
        for (object, offset) in &address.places {
            targets.add(&self.anywhere);
            let Some(contents) = self.memory.get(object) else { continue };
            targets.add(&contents.scattered);
            let fixed = offset.map_or(Some(&contents.all), |it| contents.by_word.get(&(it >> 2)));
            if let Some(fixed) = fixed {
                targets.add(fixed);
            }
        }
        targets
    }

    fn write(&mut self, address: &Targets, targets: &Targets) {
        if targets.is_empty() {
            return;
        }
        self.has_grown |= address.unknown && self.anywhere.add(targets);
        for &(object, offset) in &address.places {
            let Contents { by_word, scattered, all } = self.memory.entry(object).or_default();
            let cell = offset.map_or(scattered, |offset| by_word.entry(offset >> 2).or_default());
            self.has_grown |= cell.add(targets) | all.add(targets);
        }
    }

    fn call(&mut self, context: usize, pc: Pc, call: &Call, callers: &mut Vec<usize>) {
        let Some(routines) = (self.callees)(self.contexts[context].routine, pc) else {
            let is_heap = matches!(call.callee, Callee::Malloc);
            let targets = if is_heap { Targets::global() } else { Targets::unknown() };
            for &result in &call.results {
                (0..result.words()).for_each(|word| self.bind(context, result, word, &targets));
            }
            return;
        };
        let is_direct = routines.len() == 1;
        for routine in routines {
            let frame = &self.routines[routine].frame;
            if frame.parameters.len() != call.arguments.len() {
                continue;
            }
            let has_room = self.instructions < MAX_INSTRUCTIONS && callers.len() < MAX_DEPTH;
            let (next, callees) = (self.contexts.len(), &mut self.contexts[context].callees);
            let callee = match is_direct && has_room && !callers.contains(&routine) {
                true => *callees.entry(pc).or_insert(next),
                false => callees.get(&pc).copied().unwrap_or(routine),
            };
            self.contexts.extend((callee == next).then(|| Context::new(routine)));
            self.open(callee);
            self.pass_on((context, &call.arguments), (callee, &frame.parameters));
            if callee != routine {
                self.follow(callee, callers);
            }
            self.pass_on((callee, &frame.results), (context, &call.results));
        }
    }

    /// Copies the arguments or the results of a call from one context to another.
    fn pass_on(&mut self, from: (usize, &[Binding]), to: (usize, &[Binding])) {
        for (&source, &target) in from.1.iter().zip(to.1) {
            for word in 0..source.words().min(target.words()) {
                let targets = match source {
                    Binding::Register { slot, .. } => self.get(from.0, slot.plus(word)),
                    Binding::Frame { offset, .. } => {
                        self.read(&self.locate(in_frame(from.0, offset, word)))
                    }
                };
                self.bind(to.0, target, word, &targets);
            }
        }
    }

    fn bind(&mut self, context: usize, binding: Binding, word: usize, targets: &Targets) {
        match binding {
            Binding::Register { slot, .. } => self.set(context, slot.plus(word), targets),
            Binding::Frame { offset, .. } => {
                self.write(&self.locate(in_frame(context, offset, word)), targets)
            }
        }
    }
}

fn generic_base(op: &Op) -> Option<Slot> {
    let (Op::Load { access, .. } | Op::Store { access, .. }) = op else { return None };
    access.space.is_none().then_some(access.base)
}

fn frame(context: usize) -> Object {
    Object::Frame { context: context as u32, array: None }
}

pub(super) fn in_frame(context: usize, offset: u32, word: usize) -> Targets {
    Targets::at(frame(context), Some((offset as usize + 4 * word) as i32))
}

impl Context {
    fn new(routine: usize) -> Self {
        Self { routine, registers: Vec::new(), callees: FxHashMap::default() }
    }

    fn is_open(&self) -> bool {
        !self.registers.is_empty()
    }
}
