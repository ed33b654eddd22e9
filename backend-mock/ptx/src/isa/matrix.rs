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

/// A transfer in terms of the aligned segments of memory that its pieces fill.
#[derive(Debug)]
pub(crate) struct Segments {
    pub count: usize,
    /// Where each is. Without a stride, that is at the address that the lane of its number gives.
    pub rows: [u32; 32],
    pub offsets: [u32; 32],
    /// For each piece that repeats no other, and each lane, its place in the segments laid end to end.
    pub pieces: Vec<[u16; 32]>,
}

impl MatrixTransfer {
    /// Present if its pieces are no more than words, and fill at most one segment for each lane.
    #[inline(always)]
    pub(crate) fn segments(&self) -> Option<&Segments> {
        self.segments.get_or_init(|| self.find_segments().map(Box::new)).as_deref()
    }

    fn find_segments(&self) -> Option<Segments> {
        const SIZE: u32 = SEGMENT_BYTES as u32;
        let segment = |place: &ElementPlace| match self.stride {
            Some(_) => (place.row, place.offset - place.offset % SIZE),
            None => (place.address_lane as u32, 0),
        };
        let period = self.places[1..].iter().position(|places| *places == self.places[0]);
        let distinct = &self.places[..period.map_or(self.places.len(), |last| last + 1)];
        let mut all = Vec::from_iter(distinct.as_flattened().iter().map(segment));
        all.sort_unstable();
        all.dedup();
        let are_filled =
            distinct.len() * 32 * self.element_bytes as usize == all.len() * SEGMENT_BYTES;
        let in_all = |place: ElementPlace| {
            all.partition_point(|&other| other < segment(&place)) as u16 * SIZE as u16
                + (place.offset % SIZE) as u16
        };
        (are_filled && all.len() <= 32 && self.element_bytes <= 4).then(|| Segments {
            count: all.len(),
            rows: std::array::from_fn(|lane| all.get(lane).map_or(0, |segment| segment.0)),
            offsets: std::array::from_fn(|lane| all.get(lane).map_or(0, |segment| segment.1)),
            pieces: distinct.iter().map(|places| places.map(in_all)).collect(),
        })
    }
}
