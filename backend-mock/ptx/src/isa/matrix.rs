//! How tensor-core instructions, which need the whole warp, are described to the engine.

use std::sync::OnceLock;

/// The size of a row of an 8 × 8 matrix of 16-bit elements, and the most that any row must be aligned to.
pub(crate) const SEGMENT_BYTES: usize = 16;

/// Where in memory one element of a lane's fragment is: at the address that lane `address_lane`
/// gave, plus `row` strides, plus `offset` bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ElementPlace {
    pub address_lane: usize,
    pub row: u32,
    pub offset: u32,
}

/// A load or a store of a fragment. The engine takes the state space from the mnemonic.
///
/// The operands are `fragment, [address]` for a load and the reverse for a store, and then the
/// stride if `stride` allows one.
#[derive(Debug)]
pub(crate) struct MatrixTransfer {
    pub stores: bool,
    /// The size of the pieces that are moved: 1, 2, 4 or 8 bytes. Neighbours in memory that are
    /// neighbours in a register are best described as one piece.
    pub element_bytes: u32,
    /// For each piece of a fragment, from the low bits of its first register up, the place of that
    /// piece in each lane.
    pub places: Vec<[ElementPlace; 32]>,
    /// What the given addresses must be multiples of.
    pub alignment: u32,
    /// For `wmma`: the bits in one unit of the stride operand, and the stride if none is given.
    pub stride: Option<(u32, u32)>,
    /// Worked out when it first runs.
    pub segments: OnceLock<Option<Box<Segments>>>,
}

/// A transfer that does what `ldmatrix` does: each register is eight aligned segments of memory, taken as an
/// 8 × 8 matrix of 16-bit elements that may be `transposed`.
#[derive(Debug)]
pub(crate) struct Segments {
    /// How many registers there are before they repeat.
    pub words: usize,
    pub transposed: bool,
    /// Where each segment is, if there is a stride. If not, the lane of its number gives its address.
    pub rows: [u32; 32],
    pub offsets: [u32; 32],
}

impl Segments {
    /// The number of pieces before they repeat.
    pub(crate) fn pieces(&self) -> usize {
        self.words << u8::from(self.transposed)
    }

    /// The segment that a lane's piece is in, and how many bytes into that.
    #[inline(always)]
    pub(crate) fn locate(&self, piece: usize, lane: usize) -> (usize, u32) {
        match self.transposed {
            true => (piece / 2 * 8 + lane % 4 * 2 + piece % 2, lane as u32 / 4 * 2),
            false => (piece * 8 + lane / 4, lane as u32 % 4 * 4),
        }
    }
}

impl MatrixTransfer {
    #[inline(always)]
    pub(crate) fn segments(&self) -> Option<&Segments> {
        self.segments.get_or_init(|| self.find_segments().map(Box::new)).as_deref()
    }

    fn find_segments(&self) -> Option<Segments> {
        let period = self.places[1..].iter().position(|places| *places == self.places[0]);
        let distinct = &self.places[..period.map_or(self.places.len(), |last| last + 1)];
        let (words, transposed) =
            (distinct.len() * self.element_bytes as usize / 4, self.element_bytes == 2);
        if words > 4 || !matches!(self.element_bytes, 2 | 4) {
            return None;
        }
        let mut segments = Segments { words, transposed, rows: [0; 32], offsets: [0; 32] };
        let mut starts = [None; 32];
        for (piece, places) in distinct.iter().enumerate() {
            for (lane, place) in places.iter().enumerate() {
                let (segment, within) = segments.locate(piece, lane);
                let start = (place.row, place.offset.checked_sub(within)?);
                if *starts[segment].get_or_insert(start) != start {
                    return None;
                }
                (segments.rows[segment], segments.offsets[segment]) = start;
            }
        }
        Some(segments)
    }
}
