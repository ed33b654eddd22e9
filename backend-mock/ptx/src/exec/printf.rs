//! Device `printf` and `assert`.

use super::address::{Addresses, Target};
use super::format::{self, Arguments};
use super::lsu::LoadStoreUnit;
use super::{ActiveLanes, Effect, ExecResult, Halt, Observer, WarpEvent, abi};
use crate::ir::{Access, Call, GLOBAL_START};
use crate::lanes::{LaneMask, VectorRegister, WARP, widest};
use crate::report::{FindingKind, RawFinding};

/// The longest string that is read from device memory.
const MAX_STRING_BYTES: usize = 1 << 20;

/// What each character and each argument costs against the budget.
const LOAD_COST: u64 = 8;

pub(super) fn print(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    observer: &mut impl Observer,
    call: &Call,
    lanes: LaneMask,
) -> ExecResult {
    let (mut counts, site, mut rest) = (VectorRegister::ZERO, call.reads.site, lanes);
    let [formats, buffers] = [0, 1].map(|index| abi::arguments(active, lsu, call, index, lanes));
    let mut text = Vec::new();
    while !rest.is_empty() {
        // Neighbours that have one format in global memory read it together, and then their arguments.
        let (first, address) = (rest.lowest(), formats[rest.lowest()]);
        let shares =
            |&lane: &usize| lane == first || formats[lane] == address && address >= GLOBAL_START;
        let group: LaneMask = rest.take_while(shares).collect();
        rest -= group;
        let mut reader = Reader { active, lsu, observer, site };
        let format = reader.string(address, MAX_STRING_BYTES, group)?;
        let mut packed =
            Packed { reader, group, next: buffers, loaded: Vec::new(), lane: first, taken: 0 };
        for lane in group {
            (packed.lane, packed.taken) = (lane, 0);
            text.clear();
            format::render(&format, &mut packed, &mut text)?;
            // The GPU's `printf` returns how many arguments it took.
            counts.0[lane] = packed.taken as u32;
            let active = &*packed.reader.active;
            active.context.print(&text, 1, active.event("printf", lane))?;
        }
    }
    abi::set_result(active, lsu, call, &[counts], lanes)
}

pub(super) fn fail_assertion(
    active: &mut ActiveLanes<'_>,
    lsu: &mut LoadStoreUnit<'_>,
    observer: &mut impl Observer,
    call: &Call,
    lane: usize,
) -> ExecResult {
    let [condition, file, line, function] =
        [0, 1, 2, 3].map(|index| abi::argument(active, lsu, call, index, lane));
    let mut reader = Reader { active, lsu, observer, site: call.reads.site };
    let mut text = |address| -> ExecResult<String> {
        Ok(String::from_utf8_lossy(&reader.string(address, 4096, LaneMask::only(lane))?)
            .into_owned())
    };
    let (condition, file, function) = (text(condition)?, text(file)?, text(function)?);
    let detail = format!("`{condition}` is false at {file}:{line} in `{function}`");
    active.fault(RawFinding::new(FindingKind::Assertion, active.event("assert", lane), detail))
}

/// Loads from generic addresses, for a function that the simulator provides.
struct Reader<'r, 'a, 'l, O> {
    active: &'r mut ActiveLanes<'a>,
    lsu: &'r mut LoadStoreUnit<'l>,
    observer: &'r mut O,
    site: u32,
}

impl<O: Observer> Reader<'_, '_, '_, O> {
    fn load(
        &mut self,
        addresses: &[u64; WARP],
        bytes: u8,
        lanes: LaneMask,
    ) -> ExecResult<[u64; WARP]> {
        let Self { active, lsu, observer, site } = self;
        widest!({
            let (access, mut values) =
                (Access { site: *site, ..Access::generic(bytes) }, [0; WARP]);
            active.counters.surcharge += LOAD_COST * lanes.size() as u64;
            let (mut addresses, mut target) =
                (Addresses::from_fn(lanes, |lane| addresses[lane]), Target::BLANK);
            while addresses.resolve_next(active, *observer, &access, Effect::Read, &mut target)? {
                lsu.load(active, *observer, &access, &target)?;
                let (loaded, span) = (&lsu.buffers.loaded, &target.span);
                span.lanes.for_each(|lane| values[lane] = loaded.value(lane, span.words()) as u64);
                for lane in if loaded.tainted { span.lanes } else { LaneMask::NONE } {
                    if let Some(source) = loaded.source_of(lane, span) {
                        let action = "printed text";
                        observer.warp_event(
                            active,
                            &WarpEvent::UndefinedUse { action, lane, source },
                        )?;
                    }
                }
            }
            Ok(values)
        })
    }

    /// At most `limit` bytes of the string at `address`, which is the same for all `lanes`.
    fn string(&mut self, address: u64, limit: usize, lanes: LaneMask) -> ExecResult<Vec<u8>> {
        if address == 0 {
            return Ok(b"(null)".to_vec());
        }
        let mut bytes = Vec::new();
        while bytes.len() < limit.min(MAX_STRING_BYTES) {
            match self.load(&[address.wrapping_add(bytes.len() as u64); WARP], 1, lanes)?
                [lanes.lowest()]
            {
                0 => break,
                byte => bytes.push(byte as u8),
            }
        }
        Ok(bytes)
    }
}

/// The arguments that a `group` of lanes have packed in their buffers. The format alone decides their sizes, so
/// each is loaded for all the lanes when the first takes it.
struct Packed<'r, 'a, 'l, O> {
    reader: Reader<'r, 'a, 'l, O>,
    group: LaneMask,
    /// The addresses after the last that has been loaded.
    next: [u64; WARP],
    loaded: Vec<[u64; WARP]>,
    /// The lane whose text is being made, and how many it has taken.
    lane: usize,
    taken: usize,
}

impl<O: Observer> Arguments for Packed<'_, '_, '_, O> {
    type Error = Halt;

    fn next(&mut self, bytes: u8) -> ExecResult<u64> {
        if self.taken == self.loaded.len() {
            let size = u64::from(bytes);
            let addresses = self.next.map(|next| next.saturating_add(size - 1) & !(size - 1));
            self.next = addresses.map(|address| address.saturating_add(size));
            self.loaded.push(self.reader.load(&addresses, bytes, self.group)?);
        }
        self.taken += 1;
        Ok(self.loaded[self.taken - 1][self.lane])
    }

    fn string(&mut self, address: u64, limit: usize) -> ExecResult<Vec<u8>> {
        self.reader.string(address, limit, LaneMask::only(self.lane))
    }
}
