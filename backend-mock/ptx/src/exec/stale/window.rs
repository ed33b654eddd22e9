//! The strong writes that another access may yet come before.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::alu::AtomicUpdate;
use crate::memory::LINE;
use crate::seed::arbitrary;

/// How many of a launch's latest writes it has all of.
const RECENT: usize = 2048;
/// How many of each instruction's older ones it has. Each is as likely as any other to be among them, by
/// reservoir sampling (Vitter, 1985).
const SAMPLED: u64 = 32;

#[derive(Clone, Copy, Debug)]
#[repr(Rust, packed(8))]
pub(super) struct Version {
    pub value: u128,
    /// The horizon of whoever reads it.
    pub released: u64,
}

/// What an atomic makes of the value before it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Update(pub AtomicUpdate, pub [u64; 2]);

#[derive(Clone, Copy, Debug)]
pub(super) struct Write {
    pub address: u64,
    /// The number of the one before it at that address, or 0.
    pub earlier: u64,
    /// From when on a horizon includes it: the first release by a block that has seen it.
    pub published: u64,
    pub site: u32,
    pub bytes: u8,
    /// Absent for a store.
    pub update: Option<Update>,
    /// Whether its thread may have used the value before it.
    pub is_awaited: bool,
    /// Whether another access has used a value that would change if some write went before it.
    pub is_fixed: bool,
    /// Whether it is a store over another thread's write.
    pub replaces: bool,
    pub writer: (u32, u16),
    pub latest: Version,
    pub previous: Version,
}

impl Write {
    /// Takes note of an access that finds its value.
    pub(super) fn read(&mut self) {
        self.is_fixed |= self.update.is_some();
    }
}

#[derive(Debug, Default)]
pub(super) struct Window {
    seed: u64,
    recent: VecDeque<Write>,
    /// How many there have been before those.
    passed: u64,
    /// The sample of them, by number.
    older: FxHashMap<u64, Write>,
    /// For each site, how many of them it has made, and the numbers of those in the sample.
    samples: FxHashMap<u32, (u64, Vec<u64>)>,
    /// The number of the last at each address.
    last: FxHashMap<u64, u64>,
    /// For some lines, the furthest horizon that a forgotten write gives its readers.
    forgotten: FxHashMap<u64, u64>,
    /// The sizes of all writes so far, each of which is a bit.
    pub sizes: u32,
    /// The furthest horizon that any of them has given its readers.
    pub released: u64,
}

impl Window {
    /// Numbers start at 2, so that a release before any write publishes more than none does.
    pub(super) const START: u64 = 1;

    pub(super) fn new(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    /// The number of the latest write.
    pub(super) fn now(&self) -> u64 {
        Self::START + self.passed + self.recent.len() as u64
    }

    pub(super) fn get(&mut self, number: u64) -> Option<&mut Write> {
        match number.checked_sub(Self::START + self.passed + 1) {
            Some(index) => self.recent.get_mut(index as usize),
            None => self.older.get_mut(&number),
        }
    }

    pub(super) fn last_at(&mut self, address: u64) -> Option<(u64, &mut Write)> {
        let number = *self.last.get(&address)?;
        Some((number, self.get(number)?))
    }

    /// The horizon of whoever reads the latest value at `address`.
    pub(super) fn released_at(&mut self, address: u64) -> u64 {
        let last = self.last_at(address).map(|(_, write)| write.latest.released);
        last.or_else(|| self.forgotten.get(&(address / LINE as u64)).copied()).unwrap_or(0)
    }

    pub(super) fn push(&mut self, write: Write) {
        if self.recent.len() == RECENT
            && let Some(oldest) = self.recent.pop_front()
        {
            self.passed += 1;
            self.sample(Self::START + self.passed, oldest);
        }
        self.sizes |= u32::from(write.bytes);
        self.released = self.released.max(write.latest.released);
        self.recent.push_back(write);
        self.last.insert(write.address, self.now());
    }

    fn sample(&mut self, number: u64, write: Write) {
        let (count, sample) = self.samples.entry(write.site).or_default();
        *count += 1;
        if *count <= SAMPLED {
            sample.push(number);
        } else if let Some(chosen) =
            sample.get_mut((arbitrary(self.seed, number) % *count) as usize)
        {
            let evicted = std::mem::replace(chosen, number);
            self.older.remove(&evicted).inspect(|write| self.forget(evicted, write));
        } else {
            return self.forget(number, &write);
        }
        self.older.insert(number, write);
    }

    fn forget(&mut self, number: u64, &Write { address, latest, .. }: &Write) {
        if self.last.get(&address) == Some(&number) {
            self.last.remove(&address);
            if latest.released != 0 {
                let released = self.forgotten.entry(address / LINE as u64).or_default();
                *released = latest.released.max(*released);
            }
        }
    }
}
