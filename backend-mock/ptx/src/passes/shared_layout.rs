//! Where a kernel's shared variables lie.
//!
//! Each has the offset that the assembler gives it, plus a multiple of [`GAP`]. So it is as well
//! aligned as on a GPU and no better, and a short overrun lands in no other.

use std::cmp::Reverse;
use std::ops::Range;

use twinhal_base::resources::Resources;

use crate::ir::{Instruction, Op, Program, RESERVED_SHARED, Variable};
use crate::isa::Space;

const GAP: u64 = 128;
/// That in a kernel whose copies or products may be swizzled, by patterns of this length.
const SWIZZLED_GAP: u64 = 1024;

/// The least alignment of the dynamic array.
const DYNAMIC_ALIGNMENT: u64 = 16;

#[derive(Debug, Default)]
pub(crate) struct SharedLayout {
    /// Each variable's index in the program and its addresses, in order of index. A dynamic array's
    /// range is empty, as its length comes with the launch.
    pub variables: Vec<(usize, Range<u64>)>,
    /// The system's part, which starts as zeros, or nothing if the kernel does not ask where it is.
    pub reserved: Range<u64>,
    /// What the variables take on the GPU, where they have no gaps between them.
    pub static_bytes: u64,
}

impl SharedLayout {
    /// `used` are the variables that the code names, in order. `functions` are the kernel and then its
    /// callees, in order.
    pub(super) fn new(
        program: &Program,
        functions: &[usize],
        used: &[usize],
        resources: Option<&Resources>,
    ) -> Self {
        let (dynamic, mut fixed): (Vec<usize>, Vec<usize>) =
            used.iter().partition(|&&index| program.variables[index].external);
        fixed.sort_by_key(|&index| match &program.variables[index] {
            it if program.lines.is_debug_build => (Reverse(it.alignment), it.bytes),
            // The kernel's own come first, then the module's, then those of its callees.
            Variable { function: Some(owner), .. } if *owner == functions[0] => (Reverse(0), 0),
            Variable { function, .. } => (Reverse(0), 1 + u64::from(function.is_some())),
        });
        let bodies = functions.iter().filter_map(|&index| program.functions[index].body.as_ref());
        let may_swizzle = |it: &Instruction| matches!(it.op, Op::Bulk(_) | Op::Warpgroup(_));
        let gap =
            if bodies.flat_map(|body| &body.code).any(may_swizzle) { SWIZZLED_GAP } else { GAP };
        let place = |variable: &Variable, packed: u64, end: u64, alignment: u64| {
            let known = resources.and_then(|it| it.shared_addresses.get(&variable.name));
            let offset = known.map_or(packed, |&at| at.into()).next_multiple_of(alignment);
            end.next_multiple_of(alignment.max(gap)) + offset % gap
        };
        let (mut variables, mut packed, mut end) = (Vec::new(), 0, RESERVED_SHARED.end);
        for index in fixed {
            let variable = &program.variables[index];
            let start = place(variable, packed, end, variable.alignment.into());
            variables.push((index, start..start + variable.bytes));
            (packed, end) = (append(packed, variable), start + variable.bytes + GAP);
        }
        let arrays = || dynamic.iter().map(|&index| &program.variables[index]);
        if let (Some(first), Some(alignment)) = (arrays().next(), dynamic_alignment(arrays())) {
            let start = place(first, packed, end, alignment);
            variables.extend(dynamic.iter().map(|&index| (index, start..start)));
        }
        variables.sort_unstable_by_key(|&(index, _)| index);
        let assembled =
            resources.and_then(|it| it.kernels.get(&program.functions[functions[0]].name));
        let static_bytes = assembled.map_or_else(
            || with_padding(program, functions, used, packed),
            |kernel| kernel.shared_bytes.into(),
        );
        Self { variables, reserved: 0..0, static_bytes }
    }

    pub(crate) fn address(&self, variable: usize) -> Option<u64> {
        let found = self.variables.binary_search_by_key(&variable, |&(index, _)| index);
        found.ok().map(|at| self.variables[at].1.start)
    }
}

fn append(end: u64, variable: &Variable) -> u64 {
    end.next_multiple_of(variable.alignment.into()) + variable.bytes
}

fn dynamic_alignment<'a>(arrays: impl Iterator<Item = &'a Variable>) -> Option<u64> {
    arrays.map(|array| DYNAMIC_ALIGNMENT.max(array.alignment.into())).max()
}

/// The size that the assembler reports for variables of `packed` bytes. It adds those that the functions
/// declare and never use, and leaves room to align any dynamic array of the module.
fn with_padding(program: &Program, functions: &[usize], used: &[usize], packed: u64) -> u64 {
    let shared =
        || (program.variables.iter().enumerate()).filter(|(_, it)| it.space == Space::Shared);
    let is_reached = |owner| owner == functions[0] || functions[1..].binary_search(&owner).is_ok();
    let unused = shared().filter(|(index, variable)| {
        variable.function.is_some_and(is_reached) && used.binary_search(index).is_err()
    });
    let bytes = unused.fold(packed, |end, (_, variable)| append(end, variable));
    let arrays = shared().map(|(_, variable)| variable).filter(|variable| variable.external);
    bytes.next_multiple_of(dynamic_alignment(arrays).unwrap_or(1))
}
