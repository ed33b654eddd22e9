//! Seeded tensor maps: which of them the driver accepts, their bytes, and what copies through them move.

use std::collections::HashMap;
use std::ffi::c_void;
use std::fs;

use rayon::prelude::*;
use twinhal::{Argument, Device, Operand, Platform};
use twinhal_base::tensor_map::{BYTES, Element, TensorMap, Window};
use twinhal_ptx::{Instance, Launch, Memory, Module, Options, View};

use crate::form::{BLOCK, NEWEST, header};
use crate::operands::{self, Kind, Random};
use crate::recording::digest;

const PATH: &str = "tests/fidelity/recorded/tensor_maps.txt";
const FORMAT: &str = "twinhal tensor map recording, version 1";
const MAPS: u64 = 1000;
const COPIES: u64 = 600;
/// The bytes that any copy's tensor is in, and its box.
const TENSOR: usize = 1 << 16;
const TILE: usize = 1 << 14;

/// A map near the driver's limits, on either side of them.
fn any_map(seed: u64) -> TensorMap {
    let random = &mut Random(seed);
    let mut map = TensorMap { address: 16 * random.below(1 << 40), ..Copy::new(seed).map };
    let axis = random.below(map.rank as u64) as usize;
    match (random.below(16), &mut map.window) {
        (0, _) => map.address += random.pick(&[8, 1 << 56, 1 << 57]),
        (1, _) => map.sizes[axis] = random.pick(&[0, 1000, 1 << 32, (1 << 32) + 1]),
        (2, _) => map.strides[axis % 4] = random.pick(&[0, 8, (1 << 40) - 16, 1 << 40]),
        (3, _) => map.steps[axis] = random.pick(&[0, 8, 9]),
        (4, _) => map.swizzle = 16 << random.below(4),
        (5, _) => map.interleave = random.pick(&[16, 32]),
        (6, _) => map.fills_with_nan = true,
        (7..=9, Window::Tiled(sizes)) => sizes[axis] = random.pick(&[0, 6, 200, 256, 257]),
        (10, Window::Tiled(sizes)) => *sizes = [256, 110 + random.below(8) as u32, 2, 1, 1],
        (7, Window::Im2col { channels, .. }) => *channels = random.pick(&[0, 6, 256, 264]),
        (8, Window::Im2col { pixels, .. }) => *pixels = random.pick(&[0, 1024, 1025]),
        (9, Window::Im2col { lower, .. }) => lower[0] = random.pick(&[-16, -17, -128, -129, 2, 9]),
        (10, Window::Im2col { upper, .. }) => upper[0] = random.pick(&[15, 16, 127, 128, -3, -9]),
        _ => {}
    }
    map
}

/// A valid copy of a box, which may hang over any edge of its tensor.
#[derive(Debug)]
struct Copy {
    map: TensorMap,
    /// Empty for a load, and otherwise the modifier of a store or a reduction.
    operation: &'static str,
    /// Five coordinates, three offsets, the box's place in shared memory, and its bytes.
    words: [i32; 10],
}

impl Copy {
    fn new(seed: u64) -> Self {
        let random = &mut Random(!seed);
        let (element, rank) = (random.pick(&Element::IN_DRIVER), 1 + random.below(5) as usize);
        let (in_chunk, swizzle) = (16 / element.bytes(), random.pick(&[16, 16, 32, 64, 128]));
        let reductions: &[&str] = match element {
            Element::U32 => &[".add", ".min", ".max", ".inc", ".dec", ".and", ".or", ".xor"],
            Element::S32 | Element::U64 | Element::F16 | Element::Bf16 => &[".add", ".min", ".max"],
            Element::S64 => &[".min", ".max"],
            Element::U8 | Element::U16 => &[".tile"],
            _ => &[".add"],
        };
        let reduction = random.pick(reductions);
        let operation = random.pick(&["", "", ".tile", reduction]);
        let mut below = |limit: u32| random.below(limit.into()) as u32;
        let length = in_chunk * (1 + below(if swizzle == 16 { 5 } else { swizzle / 16 }));
        let extent = [0, 0, 16, 6, 4, 3][rank];
        let (mut sizes, mut tile, mut steps) =
            ([1 + u64::from(below(6 * in_chunk)); 5], [length; 5], [1; 5]);
        let (mut strides, mut words) = ([0; 4], [0; 10]);
        let mut stride = (sizes[0] * u64::from(element.bytes())).next_multiple_of(16);
        let before = i32::from(operation.is_empty());
        words[0] = (below(4) as i32 - before) * in_chunk as i32;
        for axis in 1..rank {
            (sizes[axis], tile[axis]) = (2 + u64::from(below(extent)), 1 + below(extent));
            steps[axis] = if below(4) == 0 { 2 + below(2) } else { 1 };
            strides[axis - 1] = stride + 16 * u64::from(below(2));
            stride = strides[axis - 1] * sizes[axis];
            words[axis] = below(3) as i32 - before;
        }
        let mut rows: u32 = (1..rank).map(|axis| tile[axis].div_ceil(steps[axis])).product();
        let mut window = Window::Tiled(tile);
        if rank >= 3 && below(2) == 0 {
            let [lower, upper] = [(); 2].map(|()| [(); 3].map(|()| -(below(2) as i32) * before));
            for axis in 1..rank - 1 {
                (words[axis], words[4 + axis]) = (
                    lower[axis - 1] + below(1 + (upper[axis - 1] == 0) as u32) as i32,
                    below(3) as i32,
                );
            }
            (rows, words[rank - 1]) = (1 + below(60), below(2) as i32);
            window = Window::Im2col { lower, upper, channels: length, pixels: rows };
        }
        (words[8], words[9]) = (128 * below(9) as i32, (rows * length * element.bytes()) as i32);
        let is_float = element as u8 >= Element::F16 as u8;
        let (promotion, fills_with_nan) = (below(4), is_float && below(2) == 0);
        let map = TensorMap {
            address: 0,
            element,
            rank,
            sizes,
            strides,
            window,
            steps,
            interleave: 0,
            swizzle,
            promotion,
            fills_with_nan,
        };
        Self { map, operation, words }
    }

    /// What its tensor and its shared memory start with.
    fn contents(&self) -> [Vec<u64>; 2] {
        let kind = match self.map.element {
            Element::F16 => "f16x4",
            Element::Bf16 => "bf16x4",
            Element::F64 => "f64",
            Element::F32 | Element::F32Ftz | Element::Tf32 | Element::Tf32Ftz => "f32x2",
            Element::U64 | Element::S64 => "u64",
            _ => "u32x2",
        };
        let mut tensor = operands::generate(&[Kind::named(kind)], 1024).repeat(TENSOR / 8192);
        tensor.iter_mut().zip(0..).for_each(|(word, index)| *word ^= index >> 10);
        let tile = tensor[77..][..TILE / 8].to_vec();
        [tensor, tile]
    }

    /// It copies `tile` to shared memory, makes the copy, and copies that back.
    fn kernel(&self) -> String {
        let (rank, operation) = (self.map.rank, self.operation);
        let list = |name: &str, count: usize| {
            Vec::from_iter((0..count).map(|n| format!("%{name}{n}"))).join(", ")
        };
        let (tensor, is_im2col) = (
            format!("[%map, {{{}}}]", list("c", rank)),
            matches!(self.map.window, Window::Im2col { .. }),
        );
        let copy = if operation.is_empty() {
            let (mode, offsets) = match is_im2col {
                true => (".im2col", format!(", {{{}}}", list("o", rank - 2))),
                false => Default::default(),
            };
            format!(
                "mbarrier.init.shared.b64 [full], 1; mbarrier.arrive.expect_tx.shared.b64 _, [full], %c9; \
                 cp.async.bulk.tensor.{rank}d.shared::cluster.global{mode}.mbarrier::complete_tx::bytes [%box], {tensor}, [full]{offsets}; \
                 wait: mbarrier.try_wait.parity.shared.b64 %p, [full], 0; @!%p bra wait;"
            )
        } else {
            let (reduce, operator) =
                if operation == ".tile" { ("", "") } else { (".reduce", operation) };
            let mode = if is_im2col { ".im2col_no_offs" } else { ".tile" };
            format!(
                "cp{reduce}.async.bulk.tensor.{rank}d.global.shared::cta{operator}{mode}.bulk_group {tensor}, [%box]; \
                 cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
            )
        };
        let words = (0..10).map(|n| format!("ld.param.b32 %c{n}, [words+{}]; ", 4 * n));
        let offsets = (0..3).map(|n| format!("cvt.u16.u32 %o{n}, %c{}; ", 5 + n));
        let each = |from: &str, to: &str| {
            let one = |at| {
                format!("ld.{from}+{at}]; st.{to}+{at}], {{%x, %y}}; ")
                    .replacen('@', "{%x, %y},", 1)
                    .replace('@', "")
            };
            String::from_iter((0..TILE).step_by(16 * BLOCK).map(one))
        };
        let (global, shared) = ("global.v2.b64 @ [%own", "shared.v2.b64 @ [%slot");
        format!(
            "{}.visible .entry copy(.param .align 64 .b8 map[128], .param .align 8 .b8 words[40], .param .u64 tile) {{ \
             .shared .align 1024 .b8 area[{TILE}]; .shared .b64 full; .reg .pred %p; .reg .b16 %o<3>; \
             .reg .b32 %c<10>, %t, %slot, %box; .reg .b64 %map, %own, %x, %y; {} \
             mov.u64 %map, map; cvta.param.u64 %map, %map; mov.u32 %t, %tid.x; mov.u32 %box, area; \
             mad.lo.u32 %slot, %t, 16, %box; add.u32 %box, %box, %c8; ld.param.u64 %own, [tile]; mad.wide.u32 %own, %t, 16, %own; \
             {} fence.proxy.async; bar.sync 0; setp.ne.u32 %p, %t, 0; @%p bra done; {copy} done: bar.sync 0; {} ret; }}",
            header(NEWEST),
            String::from_iter(words.chain(offsets)),
            each(global, shared),
            each(shared, global),
        )
    }

    fn simulate(&self) -> Result<u64, Box<dyn std::error::Error>> {
        let (module, mut memory, mut contents) =
            (Module::parse(&self.kernel())?, Memory::new(0), self.contents());
        let mut views = Vec::new();
        for words in &contents {
            let length = size_of_val(&**words) as u64;
            let address = memory.allocate(length, "")?;
            memory.write(address, bytemuck::cast_slice(words))?;
            views.push(View::new("", address, length, true));
        }
        let map = TensorMap { address: views[0].address, ..self.map }.to_bytes();
        let arguments =
            [&map[..], bytemuck::cast_slice(&self.words), &views[1].address.to_le_bytes()].concat();
        let (launch, instance) = (
            Launch::new(1, BLOCK as u32, &arguments, &views),
            Instance::new(&module, &mut memory)?,
        );
        let outcome =
            instance.launch(&mut memory, &module.kernel("copy")?, &launch, &Options::default())?;
        if let Some(finding) = outcome.findings.into_iter().next() {
            return Err(finding.into());
        }
        for (words, view) in contents.iter_mut().zip(views) {
            memory.read(view.address, bytemuck::cast_slice_mut(words))?;
        }
        Ok(digest(&contents.concat()))
    }
}

/// A line for a map that is encoded, or refused.
fn line(bytes: Option<[u8; BYTES]>) -> String {
    let words = bytes.map(|bytes| bytemuck::pod_collect_to_vec::<u8, u64>(&bytes));
    words.map_or("refused".into(), |words| format!("{:08x}", digest(&words) as u32))
}

#[test]
fn tensor_maps_and_their_copies_match_the_gpu() {
    let text = fs::read_to_string(PATH).expect("the maps have been recorded");
    let lines = Vec::from_iter(text.lines().filter(|line| !line.starts_with('#')));
    assert_eq!((lines[0], lines.len() as u64), (FORMAT, 1 + MAPS + COPIES));
    let (maps, copies) = lines[1..].split_at(MAPS as usize);
    let mut wrong = Vec::new();
    for (map, &recorded) in (0..).map(any_map).zip(maps) {
        let bytes = map.check().ok().map(|()| map.to_bytes());
        let decoded = bytes.and_then(|bytes| TensorMap::from_bytes(&bytes).ok());
        assert_eq!(decoded.map(|it| it.to_bytes()), bytes, "{map:?}");
        wrong.extend(
            (line(bytes) != recorded).then(|| format!("{map:?} is {recorded}: {:?}", map.check())),
        );
    }
    wrong.par_extend(copies.par_iter().enumerate().filter_map(|(seed, &recorded)| {
        let copy = Copy::new(seed as u64);
        let simulated = copy
            .simulate()
            .map_or_else(|error| error.to_string(), |it| format!("{:08x}", it as u32));
        (simulated != recorded)
            .then(|| format!("{copy:?} gives {simulated}, and {recorded} on the GPU"))
    }));
    assert!(wrong.is_empty(), "{} differ from the GPU:\n{}", wrong.len(), wrong.join("\n"));
}

#[test]
fn any_words_are_a_map_or_are_refused_and_any_copy_has_chunks_or_is() {
    let (random, mut copied) = (&mut Random(1), 0);
    for seed in 0..20_000 {
        let mut bytes = Copy::new(seed).map.to_bytes();
        (0..random.below(6)).for_each(|_| bytes[random.below(64) as usize] = random.next() as u8);
        let Ok(map) = TensorMap::from_bytes(&bytes) else { continue };
        let coordinates = [(); 5].map(|()| random.pick(&[0, 0, 0, 0, 16, -16, i32::MIN, i32::MAX]));
        let offsets = matches!(map.window, Window::Im2col { .. })
            .then_some(&[u16::MAX, 0, 1][..map.rank.saturating_sub(2)]);
        for chunk in map.chunks(&coordinates[..map.rank], offsets, false, 64).unwrap_or_default() {
            let end = u128::from(chunk.address.wrapping_sub(map.address)) + u128::from(chunk.bytes);
            assert!(chunk.bytes == 0 || end <= map.extent(), "{chunk:?} is outside {map:?}");
            copied += usize::from(chunk.bytes > 0);
        }
    }
    assert!(copied > 1000);
}

fn encode(driver: &libloading::Library, map: &TensorMap) -> Option<[u8; BYTES]> {
    type List = *const c_void;
    type Tiled = unsafe extern "C" fn(
        *mut Aligned,
        u32,
        u32,
        u64,
        List,
        List,
        List,
        List,
        u32,
        u32,
        u32,
        u32,
    ) -> i32;
    type Im2col = unsafe extern "C" fn(
        *mut Aligned,
        u32,
        u32,
        u64,
        List,
        List,
        List,
        List,
        u32,
        u32,
        List,
        u32,
        u32,
        u32,
        u32,
    ) -> i32;
    #[repr(C, align(64))]
    struct Aligned([u8; BYTES]);
    let mut out = Aligned([0; BYTES]);
    let (element, rank) =
        (Element::IN_DRIVER.iter().position(|&it| it == map.element)? as u32, map.rank as u32);
    let (sizes, strides, steps) =
        (map.sizes.as_ptr().cast(), map.strides.as_ptr().cast(), map.steps.as_ptr().cast());
    let (interleave, swizzle, fill) =
        (map.interleave / 16, (map.swizzle / 16).ilog2(), map.fills_with_nan.into());
    // SAFETY: the signatures are the header's, and each list has room for the most axes.
    let status = unsafe {
        match &map.window {
            Window::Tiled(tile) => driver.get::<Tiled>(b"cuTensorMapEncodeTiled").unwrap()(
                &mut out,
                element,
                rank,
                map.address,
                sizes,
                strides,
                tile.as_ptr().cast(),
                steps,
                interleave,
                swizzle,
                map.promotion,
                fill,
            ),
            Window::Im2col { lower, upper, channels, pixels } => {
                driver.get::<Im2col>(b"cuTensorMapEncodeIm2col").unwrap()(
                    &mut out,
                    element,
                    rank,
                    map.address,
                    sizes,
                    strides,
                    lower.as_ptr().cast(),
                    upper.as_ptr().cast(),
                    *channels,
                    *pixels,
                    steps,
                    interleave,
                    swizzle,
                    map.promotion,
                    fill,
                )
            }
        }
    };
    (status == 0).then_some(out.0)
}

#[test]
#[ignore = "rewrites the recording; needs a GPU of compute capability 9.0"]
fn tensor_maps_are_recorded() -> twinhal::Result<()> {
    let device = twinhal_cuda::Cuda::new().open(0)?;
    let (stream, mut kernels) = (device.stream()?, HashMap::new());
    // SAFETY: the device has loaded it already.
    let driver = unsafe { libloading::Library::new("libcuda.so.1") }.unwrap();
    stream.synchronize()?;
    let mut lines = vec![
        FORMAT.into(),
        format!("# {}, CUDA {}", device.info().name, device.info().driver_version.unwrap()),
    ];
    lines.extend((0..MAPS).map(|seed| line(encode(&driver, &any_map(seed)))));
    for copy in (0..COPIES).map(Copy::new) {
        let [tensor, tile] = copy.contents().map(|words| stream.upload(&words));
        let (tensor, tile, text) = (tensor?, tile?, copy.kernel());
        if !kernels.contains_key(&text) {
            kernels.insert(text.clone(), device.load(&text)?.untyped("copy")?);
        }
        let map = encode(&driver, &TensorMap { address: tensor.address(), ..copy.map });
        let map = map.unwrap_or_else(|| panic!("the driver refuses {copy:?}"));
        let arguments = [
            Argument::bytes(&map),
            Argument::value(copy.words),
            Operand::write(tile.view()).into(),
        ];
        let launch = twinhal::Launch::new(1, BLOCK as u32);
        // SAFETY: the tensor and the box fit their buffers, as the simulator confirms.
        unsafe {
            stream.launch_unchecked(
                &kernels[&text],
                launch,
                &arguments,
                &[Operand::write(tensor.view())],
            )
        }?;
        let results = [&tensor, &tile]
            .map(|it| stream.download(it).unwrap_or_else(|error| panic!("{copy:?}: {error}")));
        lines.push(format!("{:08x}", digest(&results.concat()) as u32));
    }
    fs::write(PATH, lines.join("\n") + "\n").unwrap();
    Ok(())
}
