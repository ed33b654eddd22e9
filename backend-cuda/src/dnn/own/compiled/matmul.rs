//! A product in 16 bits on Hopper, with any epilogue: choosing its tiles, and writing its kernel.

use twinhal::backend::dnn::Region;
use twinhal::dnn::{DataType, Layout};
use twinhal::{DeviceInfo, Launch};

use super::Generated;
use super::statements::Statements;
use super::tensor_map::{LINE, TensorMap};
use super::values::Values;
use super::walk::Vector;
use crate::dnn::gemm::{Gemm, Matrix};

const WARPGROUP: usize = 128;
/// The shared memory through which a consumer passes its sums, as in `matmul.cuh`.
const CHUNK_BYTES: usize = 4 * 16 * 40 * 4;
/// For aligning the stages, and for their barriers.
const SPARE_BYTES: usize = 1024 + 256;
const MAX_STAGES: usize = 12;
/// A block with fewer terms gains less than it takes to join the sums of several.
const MIN_SPLIT_TERMS: usize = 768;
const SMALL: Tiling =
    Tiling { consumers: 1, in_turns: false, slabs: 1, width: 64, paired: 1, splits: 1 };

/// How blocks share a product.
#[derive(Clone, Copy, Debug)]
struct Tiling {
    /// The warpgroups that multiply: 1 or 2.
    consumers: usize,
    /// Whether each of two has tiles of its own.
    in_turns: bool,
    /// The slabs of 64 rows that each has.
    slabs: usize,
    /// The columns of a tile.
    width: usize,
    /// The blocks, one above the other, that each copy a part of B for all: 1 or 2.
    paired: usize,
    /// The blocks that share the terms of a tile. With several, none gets a second tile.
    splits: usize,
}

impl Tiling {
    fn height(self) -> usize {
        64 * self.slabs * if self.in_turns { 1 } else { self.consumers }
    }

    fn blocks(self, gemm: &Gemm) -> usize {
        let down = gemm.rows.div_ceil(self.height() * self.paired);
        down * gemm.columns.div_ceil(self.width) * self.paired * self.splits
    }

    fn for_product(gemm: &Gemm, processors: usize) -> Self {
        if is_small(gemm, processors) {
            let splits = (processors / SMALL.blocks(gemm)).min(gemm.terms / MIN_SPLIT_TERMS);
            return Self { splits: splits.clamp(1, 4), ..SMALL };
        }
        let width = gemm.columns.next_multiple_of(64).min(128);
        let medium = Self { consumers: 2, width, ..SMALL };
        if medium.blocks(gemm) <= processors {
            medium
        } else {
            Self { in_turns: true, slabs: 2, paired: width / 64, ..medium }
        }
    }
}

/// Whether the smallest tiles leave multiprocessors idle, so that what counts is how soon it starts.
pub(in crate::dnn) fn is_small(gemm: &Gemm, processors: usize) -> bool {
    SMALL.blocks(gemm) <= processors
}

/// `None` unless the device and the operands suit `wgmma` and TMA.
pub(in crate::dnn) fn matmul(
    device: &DeviceInfo,
    region: &Region,
    gemm: &Gemm,
) -> Option<Generated> {
    let &Gemm { rows, columns, terms, a, b, .. } = gemm;
    let element = match region.inputs[0].data_type() {
        DataType::F16 => "f16",
        DataType::Bf16 => "bf16",
        _ => return None,
    };
    let is_tiled = |it: Matrix| it.alignment >= Layout::ALIGNMENT && it.pitch.is_multiple_of(8);
    let fits = device.compute_capability.sm() == 90 && gemm.batch == 1 && a.is_row_major;
    let values =
        Values::of_epilogue(region, &gemm.order).filter(|_| fits && is_tiled(a) && is_tiled(b))?;

    let processors = device.limits.multiprocessors as usize;
    let tiling @ Tiling { consumers, in_turns, slabs, width, paired, splits } =
        Tiling::for_product(gemm, processors);
    let (height, slices) = (tiling.height(), terms.div_ceil(LINE).div_ceil(splits));
    let is_one_wave = splits > 1 || tiling.blocks(gemm) <= processors;
    let blocks = if is_one_wave { tiling.blocks(gemm) } else { processors / paired * paired };
    let others = SPARE_BYTES + consumers * CHUNK_BYTES + (splits - 1) * height * width * 4;
    // Half of a multiprocessor leaves room for the next kernel to start. But blocks of a cluster
    // would be put on one multiprocessor, and share its way to the cache.
    let takes_half = consumers == 1 && splits == 1;
    let room = device.limits.shared_bytes_per_block as usize / if takes_half { 2 } else { 1 };
    let stage_bytes = 2 * LINE * (height + width);
    let stages = ((room - others) / stage_bytes).clamp(2, MAX_STAGES);
    let shared_bytes = others + stages * stage_bytes;
    let prefetched = if is_one_wave { slices } else { stages };

    let is_packed = |vector: &Vector| {
        columns.is_multiple_of(vector.width) && values.stores[0].to.is_packed(*vector, 0)
    };
    let vector = [8, 4, 2].map(|width| Vector { width, spacing: 1 }).into_iter().find(is_packed);
    let vector = vector.unwrap_or(Vector::SCALAR);
    let (vectors, has_dense_terms) = (16 / vector.width, !b.is_row_major);
    let declarations = format!(
        "struct Shape {{\n\
         static constexpr unsigned ROWS = {rows}, COLUMNS = {columns}, TERMS = {terms}, VECTOR = {};\n\
         static constexpr unsigned CONSUMERS = {consumers}, SLABS = {slabs}, WIDTH = {width}, PAIRED = {paired}, SPLITS = {splits};\n\
         static constexpr unsigned STAGES = {stages}, PREFETCHED = {prefetched}, SHARED_BYTES = {shared_bytes};\n\
         static constexpr bool IN_TURNS = {in_turns}, B_HAS_DENSE_TERMS = {has_dense_terms};\n{}}};\n",
        vector.width,
        wgmma(element, width, has_dense_terms),
    );
    let epilogue = Statements::epilogue(&values, vector, vectors);
    let body =
        format!("matmul<Shape>(map0, map1, [&](const Places<{vectors}>& at) {{\n{epilogue}}});\n");
    let (lengths, lines) =
        if has_dense_terms { ([terms, columns], width / paired) } else { ([columns, terms], LINE) };
    let maps = vec![
        TensorMap { input: 0, lengths: [terms, rows], pitch: a.pitch, lines: height },
        TensorMap { input: 1, lengths, pitch: b.pitch, lines },
    ];
    // Registers move between whole warpgroups.
    let threads = consumers * WARPGROUP + if consumers == 1 { 32 } else { WARPGROUP };
    let mut attributes = format!("__launch_bounds__({threads}, 1)");
    if paired * splits > 1 {
        attributes += &format!(" __cluster_dims__({}, 1, 1)", paired * splits);
    }
    let launch = Launch::new(blocks as u32, threads as u32).shared(shared_bytes as u32);
    Some(Generated {
        declarations,
        attributes,
        maps,
        ..Generated::new("matmul", launch, body, values.pointers())
    })
}

/// The function that multiplies 64 × 16 by 16 × `width`, and adds that to its sums if told to.
fn wgmma(element: &str, width: usize, has_dense_terms: bool) -> String {
    let (sums, transposes) = (width / 2, u8::from(!has_dense_terms));
    let list = |each: fn(usize) -> String| Vec::from_iter((0..sums).map(each)).join(", ");
    let (registers, operands) = (list(|n| format!("%{n}")), list(|n| format!("\"+f\"(sums[{n}])")));
    let (a, b, adds) = (sums, sums + 1, sums + 2);
    format!(
        "static INLINE void wgmma(float (&sums)[{sums}], unsigned long long a, unsigned long long b, int adds) {{\n\
         asm volatile(\"{{ .reg .pred p; setp.ne.b32 p, %{adds}, 0; \
         wgmma.mma_async.sync.aligned.m64n{width}k16.f32.{element}.{element} \
         {{{registers}}}, %{a}, %{b}, p, 1, 1, 0, {transposes}; }}\" : {operands} : \"l\"(a), \"l\"(b), \"r\"(adds));\n}}\n"
    )
}
