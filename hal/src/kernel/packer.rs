//! Laying out a launch's arguments.

use std::array;

use super::{Function, Operand};
use crate::runtime::Claim;
use crate::traits::{self, Access, ByteRange};

/// Collects the arguments of one launch, in parameter order.
///
/// Other crates cannot name it, which keeps them from implementing the argument traits. All of it is
/// inlined, so that for a typed signature each argument comes to a few stores.
#[derive(Debug)]
pub struct Packer<'a, 'b> {
    pub(super) function: &'a Function,
    names: &'static [&'static str],
    /// Whether a store through one of its tensor maps could go past the end of the view.
    pub(super) overhangs: bool,
    /// How many arguments, and how many operands, it has.
    next: usize,
    views: usize,
    bytes: &'b mut [u8],
    operands: &'b mut [traits::Operand],
    /// That of the module, and then one for each operand.
    claims: &'b mut [Claim<'a>],
}

const BLANK: traits::Operand = traits::Operand {
    range: ByteRange { start: 0, len: 0 },
    access: Access::Read,
    argument_offset: None,
    name: None,
    site: None,
};

/// A slice of at least `$len` values of `$blank`, on the stack if one of the `$sizes` is enough. Filling
/// more room than is needed would be a large part of a launch's cost.
macro_rules! filled_slice {
    ($len:expr, $blank:expr, $($size:literal),*) => {
        match $len {
            $(len if len <= $size => &mut array::from_fn::<_, $size, _>(|_| $blank)[..],)*
            len => &mut vec![$blank; len][..],
        }
    };
}

impl<'a> Packer<'a, '_> {
    /// Lends `body` an empty packer with room for `views` operands.
    #[inline(always)]
    pub(super) fn with<R>(
        function: &'a Function,
        names: &'static [&'static str],
        views: usize,
        body: impl FnOnce(&mut Packer<'a, '_>) -> R,
    ) -> R {
        let size = function.info.parameters.last().map_or(0, |last| last.offset + last.size);
        let bytes = filled_slice!(size, 0, 64, 512);
        let operands = filled_slice!(views, BLANK, 4, 16, 64);
        // Launches may share the module's variables, but are ordered with other access to them.
        let claims = filled_slice!(views + 1, Claim::sharing(&function.module), 5, 17, 65);
        body(&mut Packer {
            function,
            names,
            overhangs: false,
            next: 0,
            views: 0,
            bytes: &mut bytes[..size],
            operands,
            claims,
        })
    }

    /// Adds the next argument, whose size has been checked. Returns its offset.
    #[inline(always)]
    pub(super) fn value(&mut self, bytes: &[u8]) -> usize {
        let offset = self.function.info.parameters[self.next].offset;
        self.bytes[offset..][..bytes.len()].copy_from_slice(bytes);
        self.next += 1;
        offset
    }

    /// Adds the next argument, a pointer to `operand`.
    #[inline(always)]
    pub(super) fn pointer(&mut self, operand: Operand<'a>) {
        let name = self.names.get(self.next).copied();
        let offset = self.value(&operand.region.range.start.to_le_bytes());
        self.add(operand, Some(offset), name);
    }

    /// Adds the next argument, the `bytes` of a tensor map for `operand`.
    pub(super) fn tensor_map(&mut self, bytes: &[u8], operand: Operand<'a>) {
        let name = self.names.get(self.next).copied();
        self.value(bytes);
        self.add(operand, None, name);
    }

    #[inline(always)]
    pub(super) fn extra(&mut self, operand: Operand<'a>) {
        self.add(operand, None, None);
    }

    #[inline(always)]
    fn add(&mut self, operand: Operand<'a>, offset: Option<usize>, name: Option<&'static str>) {
        let Operand { region, access, .. } = operand;
        let (range, site) = (region.range, Some(region.resource.site()));
        self.operands[self.views] =
            traits::Operand { range, access, argument_offset: offset, name, site };
        self.views += 1;
        self.claims[self.views] = region.claim(access);
    }

    /// The argument bytes, the operands and the claims.
    #[inline(always)]
    pub(super) fn packed(&self) -> (&[u8], &[traits::Operand], &[Claim<'a>]) {
        (self.bytes, &self.operands[..self.views], &self.claims[..=self.views])
    }
}
