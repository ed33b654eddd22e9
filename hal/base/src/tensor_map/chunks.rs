//! Which bytes a copy through a map moves, and where to.

use super::{Element, MAX_RANK, TensorMap, Window};

const CHUNK_BYTES: u32 = 16;

/// Sixteen bytes of a box.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Chunk {
    /// From the start of the box in shared memory, before any [swizzle].
    pub offset: u32,
    /// In the tensor.
    pub address: u64,
    /// How many of them are copied, which are the first. A store takes all if any is inside the tensor.
    pub bytes: u8,
}

/// Where the byte for a shared `address` is, if chunks are swizzled within rows of `width` bytes.
#[inline]
pub fn swizzle(address: u32, width: u32) -> u32 {
    address ^ (address >> 3 & (width - CHUNK_BYTES))
}

type Position = [i64; MAX_RANK];

impl TensorMap {
    /// The first chunks, up to `most`, of a copy from `coordinates` on, or why a GPU faults on it. `offsets` are
    /// those of im2col mode. The map has been [checked](Self::check), and is not interleaved.
    pub fn chunks(
        &self,
        coordinates: &[i32],
        offsets: Option<&[u16]>,
        stores: bool,
        most: usize,
    ) -> Result<Vec<Chunk>, String> {
        if coordinates.len() != self.rank {
            return Err(format!(
                "it has {} coordinates, and its tensor {} axes",
                coordinates.len(),
                self.rank
            ));
        }
        let (start, element): (Position, _) = (widen(coordinates), self.element.bytes());
        if start[0] * i64::from(element) % i64::from(CHUNK_BYTES) != 0 {
            return Err(format!(
                "its first coordinate, {}, is not at a multiple of 16 bytes",
                start[0]
            ));
        } else if stores && start.iter().any(|&coordinate| coordinate < 0) {
            return Err("a store cannot start at a negative coordinate".into());
        }
        let (length, rows) = match (self.window, offsets) {
            (Window::Tiled(sizes), None) => (sizes[0], self.rows_of_tile(start, sizes, most)),
            (Window::Im2col { lower, upper, channels, pixels }, Some(offsets)) => {
                (channels, self.rows_of_pixels(start, [lower, upper], widen(offsets), pixels)?)
            }
            _ => return Err("only one of it and its tensor map is in im2col mode".into()),
        };
        let (length, end) = (length * element, self.sizes[0] as i64 * i64::from(element));
        let end =
            if stores { (end as u64).next_multiple_of(CHUNK_BYTES.into()) as i64 } else { end };
        let mut chunks = Vec::new();
        for (row, offset) in rows.into_iter().zip((0..).step_by(length.max(self.swizzle) as usize))
        {
            let address = self.address_of_row(row);
            chunks.extend((0..length).step_by(CHUNK_BYTES as usize).map(|along| {
                let first = row[0] * i64::from(element) + i64::from(along);
                let address = address.filter(|_| first >= 0);
                Chunk {
                    offset: offset + along,
                    address: address.map_or(0, |row| row.wrapping_add_signed(first)),
                    bytes: address.map_or(0, |_| (end - first).clamp(0, CHUNK_BYTES.into()) as u8),
                }
            }));
        }
        chunks.truncate(most);
        Ok(chunks)
    }

    fn rows_of_tile(&self, start: Position, sizes: [u32; MAX_RANK], most: usize) -> Vec<Position> {
        let next = |&(mut row): &Position| {
            for axis in 1..self.rank {
                row[axis] += i64::from(self.steps[axis]);
                if row[axis] < start[axis] + i64::from(sizes[axis]) {
                    return Some(row);
                }
                row[axis] = start[axis];
            }
            None
        };
        std::iter::successors(Some(start), next).take(most).collect()
    }

    fn rows_of_pixels(
        &self,
        start: Position,
        [lower, upper]: [[i32; 3]; 2],
        offsets: Position,
        pixels: u32,
    ) -> Result<Vec<Position>, String> {
        let images = self.rank - 1;
        let inside = |axis: usize| {
            i64::from(lower[axis - 1])..self.sizes[axis] as i64 + i64::from(upper[axis - 1])
        };
        if let Some(axis) = (1..images).find(|&axis| !inside(axis).contains(&start[axis])) {
            return Err(format!("along axis {axis} it starts outside its tensor map's corners"));
        }
        let next = |&(mut row): &Position| {
            for axis in 1..images {
                row[axis] += i64::from(self.steps[axis]);
                if row[axis] < inside(axis).end {
                    return Some(row);
                }
                row[axis] = inside(axis).start;
            }
            row[images] += i64::from(self.steps[images]);
            Some(row)
        };
        let shift = |mut row: Position| {
            row[1..].iter_mut().zip(offsets).for_each(|(coordinate, offset)| *coordinate += offset);
            row
        };
        Ok(std::iter::successors(Some(start), next).take(pixels as usize).map(shift).collect())
    }

    /// That of the first element of the tensor's row through `position`, if there is one.
    fn address_of_row(&self, position: Position) -> Option<u64> {
        (1..self.rank).try_fold(self.address, |address, axis| {
            let index = u64::try_from(position[axis]).ok().filter(|&it| it < self.sizes[axis])?;
            Some(address.wrapping_add(index.wrapping_mul(self.strides[axis - 1])))
        })
    }

    /// Whether a load gives anything but the tensor's bytes, and zeros outside it.
    pub fn changes_values(&self) -> bool {
        self.fills_with_nan || matches!(self.element, Element::Tf32 | Element::Tf32Ftz)
    }

    /// What a load gives for a `chunk` that has these `bytes` in the tensor.
    pub fn loaded(&self, chunk: Chunk, mut bytes: u128) -> u128 {
        if let Element::Tf32 | Element::Tf32Ftz = self.element {
            let word = |shift| u128::from(to_tf32((bytes >> shift) as u32)) << shift;
            bytes = [0, 32, 64, 96].map(word).into_iter().sum();
        }
        let nans = if self.fills_with_nan { u128::MAX / 0xffff * 0x7ff7 } else { 0 };
        bytes | nans.unbounded_shl(8 * u32::from(chunk.bytes))
    }
}

fn to_tf32(bits: u32) -> u32 {
    const DROPPED: u32 = (1 << 13) - 1;
    match f32::from_bits(bits).is_nan() {
        true => i32::MAX as u32 & !DROPPED,
        false => (bits + DROPPED / 2 + (bits >> 13 & 1)) & !DROPPED,
    }
}

fn widen<T: Copy + Into<i64>>(numbers: &[T]) -> Position {
    std::array::from_fn(|axis| numbers.get(axis).map_or(0, |&number| number.into()))
}
