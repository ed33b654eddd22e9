//! Resolves calls to routines, and clones a routine for each of its call sites.
//!
//! The checks remember an earlier access only by its instruction. In a debug build that is often in
//! an intrinsic or a helper that is called from many places, so each call gets a clone of its own, and
//! the instruction then tells the user's line. A clone also knows which of the caller's arrays it is given.

use std::ops::Range;

use super::Linked;
use crate::analysis::Cfg;
use crate::ir::{Body, Callee, Instruction, Op, Pc, Program, Routine};

/// Calls share their routines once the code is this long, as recursion would make it in the end.
const MAX_CODE_WITH_CLONES: usize = 1 << 16;

impl Linked {
    /// `originals` are the functions of the routines so far.
    pub(super) fn resolve_calls(&mut self, program: &Program, originals: &[(Body, Cfg)]) {
        let mut is_called = vec![false; self.originals];
        let mut pc = 0;
        while let Some(Instruction { op, .. }) = self.code.get(pc) {
            if let Op::Call(call) = op
                && let Callee::Direct(function) = call.callee
            {
                let mut routine = self.routine_of(function).expect("all callees are linked");
                let original = &originals[routine];
                let mut is_only_call = !std::mem::replace(&mut is_called[routine], true);
                let shows_in_reports =
                    program.lines.is_debug_build || !self.routines[routine].is_library;
                if !is_only_call && shows_in_reports && self.is_worth_cloning(pc, routine) {
                    (routine, is_only_call) = (self.routines.len(), true);
                    self.append(program, function, original);
                }
                self.provenance.connect(pc as Pc, routine);
                self.routines[routine].only_call = is_only_call.then_some(pc as Pc);
                if let Op::Call(call) = &mut self.code[pc].op {
                    call.callee = Callee::Routine(routine);
                }
            }
            pc += 1;
        }
        let is_indirect = |op: &Op| matches!(op.callee(), Some(Callee::Indirect(_)));
        if self.code.iter().any(|instruction| is_indirect(&instruction.op)) {
            (1..self.originals).for_each(|routine| self.provenance.expose(routine));
        }
    }

    /// The routines that the instruction at `pc` of `routine` can enter, if it is a call.
    pub(super) fn entered(&self, routine: usize, pc: Pc) -> Option<Range<usize>> {
        match self.code[(self.routines[routine].entry + pc) as usize].op.callee()? {
            Callee::Routine(callee) => Some(callee..callee + 1),
            Callee::Indirect(_) => Some(1..self.originals),
            _ => None,
        }
    }

    fn is_worth_cloning(&self, call: usize, routine: usize) -> bool {
        let function = self.routines[routine].function;
        let mut callers = self.only_calls_to(call as Pc).into_iter().chain([call as Pc]);
        let recurses = callers.any(|pc| self.routine_at(pc).function == function);
        let code = self.routines[routine].code(&self.code);
        let touches_memory = code.iter().any(|instruction| match &instruction.op {
            Op::Load { access, .. } | Op::Store { access, .. } => !access.in_bounds,
            Op::Compute { .. } | Op::Special { .. } | Op::Branch(_) | Op::Return => false,
            _ => true,
        });
        // Threads may come to one barrier through different calls.
        let has_barrier = code.iter().any(|instruction| matches!(instruction.op, Op::Barrier(_)));
        touches_memory
            && !(recurses || has_barrier)
            && self.code.len() + code.len() <= MAX_CODE_WITH_CLONES
    }

    /// The calls that lead to `pc`, outermost first, as far out as there is only one that can.
    pub(crate) fn only_calls_to(&self, mut pc: Pc) -> Vec<Pc> {
        let mut calls = Vec::new();
        while let Some(call) = self.routine_at(pc).only_call.filter(|call| !calls.contains(call)) {
            calls.insert(0, call);
            pc = call;
        }
        calls
    }

    pub(crate) fn routine_at(&self, pc: Pc) -> &Routine {
        Routine::containing(&self.routines, pc)
    }

    /// The routine that is function `function` of the program.
    pub(crate) fn routine_of(&self, function: usize) -> Option<usize> {
        let callees = &self.routines[1..self.originals];
        callees.binary_search_by_key(&function, |routine| routine.function).ok().map(|at| at + 1)
    }
}
