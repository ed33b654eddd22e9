//! Records in a quarter of the space, for sectors whose bytes belong to many different warps.

use rustc_hash::FxHashMap;

use super::clock::Time;
use super::record::{Kind, Record, Threads};
use crate::memory::SECTOR;

/// How many neighbouring threads a packed record can stand for.
const THREAD_COUNTS: [u8; 4] = [1, 2, 8, 32];

/// The most *stamps*, which are pairs of a kind and a time, that are given numbers.
const MAX_STAMPS: usize = 4096;

/// An access to one aligned piece of a sector.
#[derive(Clone, Copy, Debug)]
pub(super) struct PackedRecord {
    /// The low six bits are twice the piece's offset plus its size, which is a power of two and so
    /// can be told from the offset. The others choose among [`THREAD_COUNTS`].
    shape: u8,
    /// The number of its stamp, its block and its first thread, from the top down.
    epoch: [u8; 4],
}

/// The same with a time of its own, for blocks that synchronize so often that few of their stamps are equal.
#[derive(Clone, Copy, Debug)]
pub(super) struct TimedRecord(PackedRecord, [u8; 4]);

/// The bytes that each shape covers.
static PIECES: [u32; 2 * SECTOR] = {
    let mut pieces = [0; 2 * SECTOR];
    let mut shape = 1;
    while shape < 2 * SECTOR {
        let size = 1 << shape.trailing_zeros();
        pieces[shape] = u32::MAX >> (SECTOR - size) << ((shape - size) / 2);
        shape += 1;
    }
    pieces
};

impl PackedRecord {
    #[inline(always)]
    pub(super) fn bytes(self) -> u32 {
        PIECES[usize::from(self.shape) % PIECES.len()]
    }
}

#[derive(Clone, Debug, Default)]
pub(super) struct Packer {
    thread_bits: u32,
    block_bits: u32,
    /// Blocks run the same code, so however many there are, few of these differ.
    stamps: Vec<(Kind, Time)>,
    numbers: FxHashMap<(Kind, Time), u64>,
}

impl Packer {
    pub(super) fn new(blocks: u32, threads: u32) -> Self {
        let bits = |count: u32| u64::from(count).next_power_of_two().ilog2();
        Self { thread_bits: bits(threads), block_bits: bits(blocks), ..Self::default() }
    }

    /// Adds packed records that say all that `record` does, unless its stamp cannot be numbered.
    #[inline(always)]
    pub(super) fn pack(&mut self, record: &Record, pieces: &mut Vec<PackedRecord>) -> Option<()> {
        let stamp = self.number(record.kind, record.time)?;
        let block = (stamp << self.block_bits | u64::from(record.block)) << self.thread_bits;
        let block = u32::try_from(block).ok()?;
        let mut rest = record.bytes;
        while rest != 0 {
            let start = rest.trailing_zeros();
            let mut threads = record.threads.at(start);
            let mut size = 1 << (rest >> start).trailing_ones().ilog2().min(start.trailing_zeros());
            while size > 1 && record.threads.at(start + size - 1) != threads {
                size /= 2;
            }
            let piece = (2 * start + size) as u8;
            rest &= !PIECES[usize::from(piece)];
            while let Some(count) =
                THREAD_COUNTS.iter().rposition(|&n| usize::from(n) <= threads.len())
            {
                let epoch = (block | threads.start as u32).to_le_bytes();
                pieces.push(PackedRecord { shape: (count as u8) << 6 | piece, epoch });
                threads.start += usize::from(THREAD_COUNTS[count]);
            }
        }
        Some(())
    }

    #[inline(always)]
    pub(super) fn unpack(&self, packed: PackedRecord) -> Record {
        let epoch = u64::from(u32::from_le_bytes(packed.epoch));
        let (first, rest) = (epoch % (1 << self.thread_bits), epoch >> self.thread_bits);
        let (block, stamp) = (rest % (1 << self.block_bits), rest >> self.block_bits);
        let (kind, time) = self.stamps[stamp as usize];
        let extent = THREAD_COUNTS[usize::from(packed.shape >> 6)];
        let threads = Threads { first: first as u16, stride: 0, extent };
        Record { bytes: packed.bytes(), block: block as u32, time, kind, threads }
    }

    /// Packs all of `records` with no times in their stamps, if it can and that saves space.
    pub(super) fn pack_timed(&mut self, records: &[Record]) -> Option<Box<[TimedRecord]>> {
        let (mut timed, mut pieces) = (Vec::with_capacity(records.len()), Vec::new());
        for record in records {
            self.pack(&Record { time: 0, ..*record }, &mut pieces)?;
            timed.extend(
                pieces.drain(..).map(|piece| TimedRecord(piece, record.time.to_le_bytes())),
            );
        }
        (size_of_val(&timed[..]) < size_of_val(records)).then(|| timed.into())
    }

    pub(super) fn unpack_timed(&self, TimedRecord(packed, time): TimedRecord) -> Record {
        Record { time: Time::from_le_bytes(time), ..self.unpack(packed) }
    }

    #[inline(always)]
    fn number(&mut self, kind: Kind, time: Time) -> Option<u64> {
        if let Some(&number) = self.numbers.get(&(kind, time)) {
            return Some(number);
        }
        let number = self.stamps.len();
        (number < MAX_STAMPS).then(|| {
            self.stamps.push((kind, time));
            self.numbers.insert((kind, time), number as u64);
            number as u64
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lanes::LaneMask;
    use crate::seed::arbitrary;

    /// Every pair of a byte and a thread that `record` covers, with what else it says.
    fn spelled_out(record: Record) -> impl Iterator<Item = (usize, usize, u32, Time, Kind)> {
        LaneMask(record.bytes).flat_map(move |byte| {
            let threads = record.threads.at(byte as u32);
            threads.map(move |thread| (byte, thread, record.block, record.time, record.kind))
        })
    }

    #[test]
    fn packed_records_name_the_same_threads_for_each_byte_as_their_record() {
        let mut packer = Packer::new(1000, 1024);
        for step in 0..2000 {
            let pick = |salt: u64, limit: u64| arbitrary(salt, step) % limit;
            let stride = [0, 1, 2, 4, 12][pick(1, 5) as usize];
            let extent = if stride == 0 { 1 + pick(2, 32) as u8 } else { 0 };
            let record = Record {
                bytes: (pick(3, 1 << 32) | pick(4, 1 << 32) | 0xffff_ffff << pick(5, 33)) as u32,
                block: pick(6, 1000) as u32,
                time: pick(7, 20) as Time,
                kind: Kind::new(pick(8, 9) as u32, Kind::WRITES),
                threads: Threads { first: pick(9, 992) as u16, stride, extent },
            };
            let mut pieces = Vec::new();
            packer.pack(&record, &mut pieces).unwrap();
            let mut unpacked: Vec<_> =
                pieces.into_iter().flat_map(|packed| spelled_out(packer.unpack(packed))).collect();
            unpacked.sort_by_key(|&(byte, thread, ..)| (byte, thread));
            assert_eq!(unpacked, Vec::from_iter(spelled_out(record)));

            let single = Record {
                bytes: 15,
                threads: Threads { stride: 0, extent: 1, ..record.threads },
                ..record
            };
            let [timed] = packer.pack_timed(&[single]).unwrap()[..] else { panic!() };
            assert!(spelled_out(packer.unpack_timed(timed)).eq(spelled_out(single)));
        }
    }

    #[test]
    fn a_record_is_refused_if_its_stamp_does_not_fit_beside_its_thread() {
        let mut packer = Packer::new(1 << 21, 1024);
        let threads = Threads { first: 0, stride: 0, extent: 1 };
        let record = |time| Record { bytes: 1, block: 0, time, kind: Kind::new(0, 0), threads };
        let fits = [0, 1, 2, 0].map(|time| packer.pack(&record(time), &mut Vec::new()).is_some());
        assert_eq!(fits, [true, true, false, true]);
    }
}
