//! The bytes of global memory that a piece of work has touched.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::ir::{Location, Pc};
use crate::lanes::{LaneMask, VectorRegister};
use crate::memory::{ByteSet, LINE, PAGE, Span, byte_mask, pieces, within_line};
use crate::module::Kernel;
use crate::rules::Atomicity;

const LINES_PER_PAGE: usize = PAGE as usize / LINE;

/// With whom an access is meant to be concurrent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Sharing {
    /// With nobody: it is plain, or atomic only within a block or a cluster.
    Exclusive,
    /// With the device's other work: it is atomic.
    Device,
    /// With the host too: it is volatile, or atomic at system scope.
    System,
}

/// How some bytes are accessed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Usage {
    /// Whether the work gets to know what they hold.
    pub reads: bool,
    /// Whether it changes them.
    pub writes: bool,
    /// With whom that may be concurrent.
    pub sharing: Sharing,
    /// What the rules take it for, among the work of a whole device.
    pub(crate) atomicity: Atomicity,
    /// Whether it is an atomic read-modify-write.
    pub(crate) modifies: bool,
    /// Whether it stores what memory holds already, if [that is told](crate::Options::tolerates_equal_stores).
    pub(crate) is_silent: bool,
}

impl Usage {
    /// A plain read.
    pub const READ: Self = Self {
        reads: true,
        writes: false,
        sharing: Sharing::Exclusive,
        atomicity: Atomicity::Weak,
        modifies: false,
        is_silent: false,
    };
    /// A plain write.
    pub const WRITE: Self = Self { reads: false, writes: true, ..Self::READ };

    /// A number below 4096 that no other has.
    #[inline(always)]
    pub(crate) fn number(self) -> u16 {
        let Self { reads, writes, sharing, atomicity, modifies, is_silent } = self;
        let flags = [reads, writes, modifies, is_silent].into_iter();
        flags.fold((atomicity as u16) << 2 | sharing as u16, |number, flag| {
            number << 1 | u16::from(flag)
        })
    }

    /// Whether it is a write that can set a flag for other work.
    pub fn is_strong_write(self) -> bool {
        self.writes && self.sharing != Sharing::Exclusive
    }

    /// Whether it has to be ordered after an `earlier` access to the same byte, as it would in one launch.
    pub fn conflicts_with(self, earlier: Self) -> bool {
        let (write, other) = if self.writes { (self, earlier) } else { (earlier, self) };
        let agrees = self.is_silent && earlier.writes && !earlier.modifies;
        write.writes && !agrees && !write.atomicity.tolerates(other.atomicity, write.modifies)
    }
}

/// Which bytes of one page are touched, and of the instructions that touch each line the first in the code.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct PageMap {
    /// A bit for each byte, in the two halves of each line.
    bytes: [[u64; 2]; LINES_PER_PAGE],
    /// A bit for each line that has any.
    lines: u32,
    /// The greatest there can be, for a line that has none.
    instructions: [Pc; LINES_PER_PAGE],
}

impl PageMap {
    #[inline(never)]
    fn of_run(run: Range<u64>, pc: Pc) -> Box<Self> {
        let (bytes, instructions) = ([[0; 2]; LINES_PER_PAGE], [Pc::MAX; LINES_PER_PAGE]);
        let mut map = Box::new(Self { bytes, lines: 0, instructions });
        if !run.is_empty() {
            map.add(run, pc);
        }
        map
    }

    /// Adds `range`, which stays inside the page.
    #[inline(always)]
    fn add(&mut self, range: Range<u64>, pc: Pc) {
        let (start, last) = ((range.start % PAGE) as usize, ((range.end - 1) % PAGE) as usize);
        ByteSet(self.bytes.as_flattened_mut()).insert(&(start..last + 1));
        let (first, last) = (start / LINE, last / LINE);
        if first == last {
            self.instructions[first] = pc.min(self.instructions[first]);
            self.lines |= 1 << first;
        } else {
            self.touch((2_u32 << last).wrapping_sub(1 << first), pc);
        }
    }

    /// Adds so many `bytes` at each of `addresses`, which are multiples of that. Only their low bits count.
    #[inline(always)]
    pub(crate) fn add_elements(&mut self, addresses: &[u32], bytes: u32, pc: Pc) {
        let (halves, element) = (self.bytes.as_flattened_mut(), (1 << bytes) - 1);
        for address in addresses {
            halves[(address % PAGE as u32 / u64::BITS) as usize] |=
                element << (address % u64::BITS);
        }
        let line = |&address: &u32| 1 << line_index(address.into());
        self.touch(addresses.iter().map(line).fold(0, |lines, line| lines | line), pc);
    }

    #[inline(always)]
    fn touch(&mut self, lines: u32, pc: Pc) {
        for (line, known) in self.instructions.iter_mut().enumerate() {
            *known = (*known).min(if lines >> line & 1 != 0 { pc } else { Pc::MAX });
        }
        self.lines |= lines;
    }

    #[inline(always)]
    fn line(&self, line: usize) -> u128 {
        u128::from(self.bytes[line][1]) << u64::BITS | u128::from(self.bytes[line][0])
    }

    #[inline(always)]
    fn set_line(&mut self, line: usize, bytes: u128) {
        self.bytes[line] = [bytes as u64, (bytes >> u64::BITS) as u64];
    }

    pub(crate) fn merge(&mut self, later: &Self) {
        let words = self.bytes.as_flattened_mut().iter_mut().zip(later.bytes.as_flattened());
        words.for_each(|(own, later)| *own |= later);
        let instructions = self.instructions.iter_mut().zip(later.instructions);
        instructions.for_each(|(own, later)| *own = later.min(*own));
        self.lines |= later.lines;
    }
}

/// What is touched of one page.
#[derive(Debug)]
enum Touched {
    /// Neighbouring bytes, by one instruction, as most are. It starts out empty.
    Run(Range<u64>, Pc),
    Map(Box<PageMap>),
}

impl Touched {
    #[inline(always)]
    fn add(&mut self, new: Range<u64>, pc: Pc) {
        match self {
            Self::Map(map) => map.add(new, pc),
            Self::Run(run, _) if run.is_empty() => *self = Self::Run(new, pc),
            Self::Run(run, own) if *own == pc && new.start <= run.end && run.start <= new.end => {
                *run = run.start.min(new.start)..run.end.max(new.end);
            }
            Self::Run(..) => self.map().add(new, pc),
        }
    }

    #[inline(always)]
    fn map(&mut self) -> &mut PageMap {
        if let Self::Run(run, pc) = self {
            *self = Self::Map(PageMap::of_run(run.clone(), *pc));
        }
        let Self::Map(map) = self else { unreachable!("it has just been made one") };
        map
    }

    fn merge(&mut self, later: &Self) {
        match later {
            Self::Run(run, pc) => self.add(run.clone(), *pc),
            Self::Map(map) => self.map().merge(map),
        }
    }
}

/// A footprint that is being recorded, by a [key](Self::page) made of each page's address and usage.
#[derive(Debug, Default)]
pub(crate) struct PageMaps(FxHashMap<u64, (Usage, Touched)>);

impl PageMaps {
    pub(crate) fn host_bytes(&self) -> u64 {
        (self.0.len() * size_of::<PageMap>()) as u64
    }

    #[inline(always)]
    pub(crate) fn add_range(&mut self, range: Range<u64>, usage: Usage, pc: Pc) {
        self.add_ranges(std::iter::once(range), usage, pc);
    }

    /// The same for several, of which neighbours are likely to be in one page.
    #[inline(always)]
    pub(crate) fn add_ranges(
        &mut self,
        ranges: impl Iterator<Item = Range<u64>>,
        usage: Usage,
        pc: Pc,
    ) {
        let mut latest: Option<(u64, &mut Touched)> = None;
        for Range { mut start, end } in ranges {
            while start < end {
                let (page, stop) = (start / PAGE, end.min((start | (PAGE - 1)) + 1));
                let map = match latest {
                    Some((known, map)) if known == page => map,
                    _ => self.page(usage, start),
                };
                map.add(start..stop, pc);
                (latest, start) = (Some((page, map)), stop);
            }
        }
    }

    /// Adds some `lanes` of `span`, of which some may be `silent` stores.
    #[inline(always)]
    pub(crate) fn add_lanes(
        &mut self,
        span: &Span,
        [lanes, silent]: [LaneMask; 2],
        usage: Usage,
        pc: Pc,
    ) {
        if silent.is_empty() && lanes == span.lanes {
            return self.add_span(span, 0, usage, pc);
        }
        for (lanes, is_silent) in [(lanes - silent, false), (silent, true)] {
            if let Some(span) = span.only(lanes) {
                self.add_span(&span, 0, Usage { is_silent, ..usage }, pc);
            }
        }
    }

    #[inline(always)]
    pub(crate) fn add_span(&mut self, span: &Span, displacement: u32, usage: Usage, pc: Pc) {
        let (extent, more) = (span.extent(), u64::from(displacement));
        let extent = extent.start + more..extent.end + more;
        if span.is_uniform() {
            return self.page(usage, extent.start).add(extent, pc);
        } else if let Some(ranges) = span.ranges() {
            for (first, count) in ranges {
                let start = span.address(first) + more;
                self.add_range(start..start + count as u64 * u64::from(span.bytes), usage, pc);
            }
            return;
        }
        let offsets = VectorRegister::from_fn(|lane| span.offsets.0[lane] + displacement);
        if extent.start / PAGE == (extent.end - 1) / PAGE {
            return self.page(usage, extent.start).map().add_elements(&offsets.0, span.bytes, pc);
        }
        for in_page in offsets.0.chunk_by(|a, b| (a ^ b) < PAGE as u32) {
            self.page(usage, span.base | u64::from(in_page[0]))
                .map()
                .add_elements(in_page, span.bytes, pc);
        }
    }

    /// That of the page that holds `address`.
    #[inline(always)]
    fn page(&mut self, usage: Usage, address: u64) -> &mut Touched {
        let key = address - address % PAGE + u64::from(usage.number());
        &mut self.0.entry(key).or_insert_with(|| (usage, Touched::Run(0..0, 0))).1
    }

    pub(crate) fn merge(&mut self, later: Self) {
        if self.0.is_empty() {
            *self = later;
            return;
        }
        for (key, page) in later.0 {
            self.0.entry(key).and_modify(|(_, own)| own.merge(&page.1)).or_insert(page);
        }
    }

    pub(crate) fn footprint(&self) -> Footprint {
        let pages = self.0.iter().map(|(key, (usage, map))| ((*usage, key - key % PAGE), map));
        let (mut pages, mut footprint) = (Vec::from_iter(pages), Footprint::default());
        pages.sort_unstable_by_key(|(key, _)| *key);
        for ((usage, start), touched) in pages {
            match touched {
                Touched::Run(run, pc) => footprint.push(Patch {
                    range: run.clone(),
                    usage,
                    coverage: Coverage(Bytes::All(*pc)),
                }),
                Touched::Map(map) => footprint.add_page(start, usage, map),
            }
        }
        footprint
    }
}

/// The bytes that are touched within some range of addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Coverage(Bytes);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Bytes {
    All(Pc),
    Some(Arc<PageMap>),
}

impl Coverage {
    /// Every byte, touched by something other than a kernel.
    pub const ALL: Self = Self(Bytes::All(0));

    fn line(&self, address: u64) -> u128 {
        match &self.0 {
            Bytes::All(_) => u128::MAX,
            Bytes::Some(page) => page.line(line_index(address)),
        }
    }

    /// The first address of `range` that it covers.
    pub fn first_in(&self, range: Range<u64>) -> Option<u64> {
        self.first_shared(&Self::ALL, range, |_, bytes| bytes)
    }

    /// The first address of `range` that both cover, and that `filter` leaves. That is given the address of
    /// a line of 128 bytes and a bit for each of them, and returns some of those bits.
    pub fn first_shared(
        &self,
        other: &Self,
        range: Range<u64>,
        mut filter: impl FnMut(u64, u128) -> u128,
    ) -> Option<u64> {
        pieces(range, LINE as u64).find_map(|piece| {
            let line = piece.start - piece.start % LINE as u64;
            let shared = self.line(line) & other.line(line) & byte_mask(within_line(&piece));
            let bytes = if shared == 0 { 0 } else { filter(line, shared) };
            (bytes != 0).then(|| line + u64::from(bytes.trailing_zeros()))
        })
    }

    /// Leaves out what `other` covers of the same range, and returns whether anything is left. One that
    /// covers every byte loses either all of them or none.
    pub fn subtract(&mut self, other: &Self) -> bool {
        match (&mut self.0, &other.0) {
            (_, Bytes::All(_)) => false,
            (Bytes::All(_), _) => true,
            (Bytes::Some(own), Bytes::Some(other)) => {
                let left = |line: usize| own.line(line) & !other.line(line);
                let left: [u128; LINES_PER_PAGE] = std::array::from_fn(left);
                let is_any_left = left != [0; LINES_PER_PAGE];
                if is_any_left && (0..LINES_PER_PAGE).any(|line| left[line] != own.line(line)) {
                    let own = Arc::make_mut(own);
                    (0..LINES_PER_PAGE).for_each(|line| own.set_line(line, left[line]));
                }
                is_any_left
            }
        }
    }

    /// The first place in `kernel`, whose coverage this is, that touched the 128 bytes around `address`.
    pub fn location(&self, kernel: &Kernel, address: u64) -> Location {
        let pc = match &self.0 {
            Bytes::All(pc) => *pc,
            Bytes::Some(page) => page.instructions[line_index(address)],
        };
        let (linked, calls) = (&kernel.linked, kernel.linked.only_calls_to(pc));
        let stack = [&pc].into_iter().chain(calls.iter().rev());
        kernel.module.program().lines.locate(stack.map(|&pc| linked.code[pc as usize].origin))
    }
}

/// Accesses of one kind to some or all of a range of addresses.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Patch {
    /// It starts and ends with bytes that are touched.
    pub range: Range<u64>,
    /// The kind.
    pub usage: Usage,
    /// Which bytes of the range are touched.
    pub coverage: Coverage,
}

/// What one piece of work has touched.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Footprint {
    /// In no order. Those of different usages may overlap.
    pub patches: Vec<Patch>,
    /// The kernel that made the accesses, if one did.
    pub kernel: Option<Kernel>,
}

impl Footprint {
    /// Adds every byte of `range`.
    pub fn add(&mut self, range: Range<u64>, usage: Usage) {
        self.push(Patch { range, usage, coverage: Coverage::ALL });
    }

    /// Adds what `map`, which is not empty, has of the page that starts at `start`.
    pub(crate) fn add_page(&mut self, start: u64, usage: Usage, map: &PageMap) {
        let (first, last) = (LaneMask(map.lines).lowest(), LaneMask(map.lines).highest());
        let from = (first * LINE) as u64 + u64::from(map.line(first).trailing_zeros());
        let to = ((last + 1) * LINE) as u64 - u64::from(map.line(last).leading_zeros());
        let pc = map.instructions[first];
        let mut bytes = map.bytes;
        let is_whole = ByteSet(bytes.as_flattened_mut()).has_all(&(from as usize..to as usize))
            && map.instructions[first..=last].iter().fold(true, |all, &it| all & (it == pc));
        let bytes = if is_whole { Bytes::All(pc) } else { Bytes::Some(Arc::new(map.clone())) };
        self.push(Patch { range: start + from..start + to, usage, coverage: Coverage(bytes) });
    }

    fn push(&mut self, new: Patch) {
        if let Some(last) = self.patches.last_mut()
            && (last.range.end, last.usage) == (new.range.start, new.usage)
            && matches!((&last.coverage.0, &new.coverage.0), (Bytes::All(a), Bytes::All(b)) if a == b)
        {
            last.range.end = new.range.end;
        } else if !new.range.is_empty() {
            self.patches.push(new);
        }
    }
}

#[inline(always)]
fn line_index(address: u64) -> usize {
    (address % PAGE) as usize / LINE
}
