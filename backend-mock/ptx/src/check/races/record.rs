//! What the history keeps of an access by some neighbouring lanes to one sector.

use std::ops::Range;

use super::clock::{Epoch, Time};
use crate::ir::Scope;
use crate::lanes::LaneMask;

/// An access in the code, and what sort it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Kind(u32);

impl Kind {
    /// A strong write that an access which [observes](Self::OBSERVES) has come after.
    pub(super) const SEEN: u32 = 1 << 23;
    pub(super) const WRITES: u32 = 1 << 24;
    /// It may conflict with other strong accesses without racing.
    pub(super) const STRONG: u32 = 1 << 25;
    /// Two bits that say how: 0 for a scope of the GPU or wider, or one of the next three.
    const QUALIFIER: u32 = 3 << 26;
    const CTA: u32 = 1 << 26;
    const CLUSTER: u32 = 2 << 26;
    pub(super) const VOLATILE: u32 = 3 << 26;
    /// Without `WRITES`, it marks an [echo](Self::echo).
    pub(super) const MODIFIES: u32 = 1 << 28;
    /// Its actor is a queue of asynchronous operations.
    pub(super) const ASYNC: u32 = 1 << 29;
    /// A strong access whose thread acts on the value that it finds. What is ordered after it is
    /// ordered after the strong writes that left that value, with or without fences.
    ///
    /// On a weak write, it says that what was there before the launch has been read.
    pub(super) const OBSERVES: u32 = 1 << 30;
    /// A read that a later shuffle or vote of its thread is taken to wait for.
    pub(super) const AWAITED: u32 = 1 << 31;

    pub(super) fn new(site: u32, flags: u32) -> Self {
        Self(site | flags)
    }

    /// The flags of an atomic access.
    #[inline(always)]
    pub(super) fn atomic(scope: Scope) -> u32 {
        match scope {
            Scope::Cta => Self::STRONG | Self::CTA,
            Scope::Cluster => Self::STRONG | Self::CLUSTER,
            Scope::Gpu | Scope::System => Self::STRONG,
        }
    }

    /// The threads among which it can be morally strong.
    #[inline(always)]
    pub(super) fn scope(self) -> Scope {
        match self.0 & Self::QUALIFIER {
            Self::CTA => Scope::Cta,
            Self::CLUSTER => Scope::Cluster,
            _ => Scope::Gpu,
        }
    }

    #[inline(always)]
    pub(super) fn is_volatile(self) -> bool {
        self.0 & Self::QUALIFIER == Self::VOLATILE
    }

    pub(super) fn with(self, flag: u32) -> Self {
        Self(self.0 | flag)
    }

    /// The same sort of access, elsewhere in the code.
    pub(super) fn at(self, site: u32) -> Self {
        Self(self.0 - self.site() + site)
    }

    pub(super) fn site(self) -> u32 {
        self.0 % Self::SEEN
    }

    #[inline(always)]
    pub(super) fn is(self, flag: u32) -> bool {
        self.0 & flag != 0
    }

    /// Whether the two do the same to memory, and are both weak or both strong.
    #[inline(always)]
    pub(super) fn has_effect_of(self, other: Self) -> bool {
        (self.0 ^ other.0) & (Self::WRITES | Self::MODIFIES | Self::STRONG) == 0
    }

    #[inline(always)]
    pub(super) fn is_weak_write(self) -> bool {
        self.0 & (Self::WRITES | Self::STRONG) == Self::WRITES
    }

    #[inline(always)]
    pub(super) fn is_strong_write(self) -> bool {
        self.is(Self::WRITES) && self.is(Self::STRONG)
    }

    #[inline(always)]
    pub(super) fn is_observer(self) -> bool {
        self.is(Self::OBSERVES) && self.is(Self::STRONG)
    }

    /// Whether it is an atomic update that stands for an earlier strong write, having observed it.
    #[inline(always)]
    pub(super) fn absorbs(self, earlier: Self) -> bool {
        self.is_observer()
            && self.is(Self::WRITES)
            && earlier.is_strong_write()
            && earlier.scope() >= self.scope()
    }

    /// What is left of a weak store once an unordered one has stored the same value. Reading that value
    /// back does not race with it, but changing it does.
    pub(super) fn echo(self) -> Self {
        Self::new(self.site(), Self::MODIFIES)
    }

    #[inline(always)]
    pub(super) fn is_echo(self) -> bool {
        self.0 & (Self::WRITES | Self::MODIFIES) == Self::MODIFIES
    }

    /// Whether it writes without reading.
    #[inline(always)]
    pub(super) fn is_store(self) -> bool {
        self.0 & (Self::WRITES | Self::MODIFIES) == Self::WRITES
    }

    pub(super) fn action(self) -> &'static str {
        match (self.is(Self::WRITES), self.is(Self::STRONG) && !self.is_volatile()) {
            _ if self.is_echo() => "write",
            (true, _) if self.is(Self::ASYNC) => "asynchronous write",
            (false, _) if self.is(Self::ASYNC) => "asynchronous read",
            (true, true) => "atomic write",
            (true, false) => "write",
            (false, true) => "atomic read",
            (false, false) => "read",
        }
    }
}

/// Which threads of one warp accessed each byte of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Threads {
    pub first: u16,
    /// The distance between neighbouring threads' accesses. If 0, they all accessed every byte.
    pub stride: u8,
    /// The offset of the first thread's access, or with no stride, the number of threads.
    pub extent: u8,
}

impl Threads {
    pub(super) fn at(self, byte: u32) -> Range<usize> {
        let (first, extent) = (usize::from(self.first), usize::from(self.extent));
        match (byte as usize).saturating_sub(extent).checked_div(self.stride.into()) {
            Some(later) => first + later..first + later + 1,
            None => first..first + extent,
        }
    }

    /// Whether every byte has one thread, and the same one in both.
    #[inline(always)]
    pub(super) fn coincide(self, other: Self) -> bool {
        match self.stride {
            0 => self == other && self.extent == 1,
            stride => stride == other.stride && self.origin() == other.origin(),
        }
    }

    /// Whether each of `bytes`, which both have accessed, has at least two threads between them.
    #[inline(always)]
    pub(super) fn differ(self, other: Self, bytes: u32) -> bool {
        if self.stride > 0 && self.stride == other.stride {
            return self.origin().abs_diff(other.origin()) >= self.stride.into();
        }
        LaneMask(bytes).all(|byte| {
            let (own, theirs) = (self.at(byte as u32), other.at(byte as u32));
            own.len() > 1 || own != theirs
        })
    }

    /// Where thread 0's access would be.
    #[inline(always)]
    fn origin(self) -> i32 {
        i32::from(self.extent) - i32::from(self.first) * i32::from(self.stride)
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Record {
    /// A bit for each byte of the sector.
    pub bytes: u32,
    pub block: u32,
    pub time: Time,
    pub kind: Kind,
    pub threads: Threads,
}

impl Record {
    #[inline(always)]
    pub(super) fn epoch(&self, thread: usize) -> Epoch {
        let (is_async, is_awaited) = (self.kind.is(Kind::ASYNC), self.kind.is(Kind::AWAITED));
        Epoch { block: self.block, thread, time: self.time, is_async, is_awaited }
    }

    /// Whether the threads of `earlier` make this access too, each after its own.
    #[inline(always)]
    pub(super) fn repeats(&self, earlier: &Self) -> bool {
        (self.block, self.threads) == (earlier.block, earlier.threads)
            && !self.kind.is(Kind::ASYNC)
            && !earlier.kind.is(Kind::ASYNC)
    }

    /// Whether this is a weak write by which each thread overwrites just what it has read in `earlier`.
    #[inline(always)]
    pub(super) fn overwrites_own_read(&self, earlier: &Self) -> bool {
        self.kind.is_weak_write()
            && !earlier.kind.is(Kind::WRITES | Kind::ASYNC)
            && (earlier.block, earlier.bytes) == (self.block, self.bytes)
            && earlier.threads.coincide(self.threads)
    }

    #[inline(always)]
    pub(super) fn differs_only_in_bytes(&self, other: &Self) -> bool {
        (self.kind, self.threads, self.time, self.block)
            == (other.kind, other.threads, other.time, other.block)
    }
}
