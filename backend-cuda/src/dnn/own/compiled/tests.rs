//! Generated kernels run on the simulator, under all its checks, and agree with its own engines.
//! It has no `wgmma`, so products are only compiled here, and the conformance suite runs them.

use std::sync::Arc;

use parking_lot::Mutex;
use twinhal::backend::dnn::{Fusion, Location, Region, Step};
use twinhal::backend::intercept::{Interceptor, Next, Reply, Request, wrap};
use twinhal::dnn::DataType::{self, Bf16, Bool, F16, F32, I32};
use twinhal::dnn::{
    Activation, Bindings, Convolution, Graph, Layout, Norm, Planner, Reduction, Tensor,
};
use twinhal::{Argument, Buffer, ComputeCapability, Device, Operand, Platform, bf16, f16};
use twinhal_conformance::is_required;
use twinhal_mock::Simulator;

use super::*;
use crate::dnn::gemm::Gemm;

/// What a plan has asked for, and its steps.
#[derive(Default)]
struct Seen {
    regions: Vec<Region>,
    fusions: Vec<Fusion>,
    steps: Vec<Step>,
}

#[derive(Clone, Default)]
struct Spy(Arc<Mutex<Seen>>);

impl Interceptor for Spy {
    fn intercept(&self, request: Request<'_>, next: Next<'_>) -> Result<Reply> {
        match request {
            Request::FindEngine { region, .. } => self.0.lock().regions.push(region.clone()),
            Request::Fuse { fusion, .. } => self.0.lock().fusions.push(fusion.clone()),
            Request::LinkPlan { steps } => self.0.lock().steps = steps.to_vec(),
            _ => {}
        }
        next(request)
    }
}

fn compiler() -> Option<&'static Compiler> {
    let missing = |error: &&Error| {
        assert!(!is_required("nvrtc"), "{error}");
        eprintln!("skipped: {error}");
    };
    COMPILER.as_ref().inspect_err(missing).ok()
}

/// Plans what `build` makes of inputs with these layouts. That has to be one step, and its kernel
/// has to give what the simulator gives.
fn agrees(
    inputs: &[Layout],
    build: impl Fn(&Graph, &[Tensor]) -> Result<Vec<Tensor>>,
) -> Result<()> {
    let (Some(compiler), spy, g) = (compiler(), Spy::default(), Graph::new()) else {
        return Ok(());
    };
    // SAFETY: the spy passes every request on unchanged.
    let device = unsafe { wrap(&Simulator::new().open(0)?, spy.clone()) };
    let (stream, mut layouts) = (device.stream()?, inputs.to_vec());
    let declare = |(index, layout): (usize, &Layout)| g.input(index.to_string(), layout.clone());
    for result in build(&g, &inputs.iter().enumerate().map(declare).collect::<Result<Vec<_>>>()?)? {
        let layout = Layout::new(g.data_type(result)?, g.shape(result)?);
        let layout = if layout.shape().len() == 4 { layout.channels_last() } else { layout };
        g.output_as(layouts.len().to_string(), result, layout.clone())?;
        layouts.push(layout);
    }
    let upload = |(index, layout): (usize, &Layout)| {
        let values = (0..layout.span()).map(|n| 3.0 * ((n * n % 1009 + index) as f32).sin());
        stream.upload(&Vec::from_iter(values.flat_map(|x| encode(x, layout.data_type()))))
    };
    let [expected, found] = [(); 2].map(|()| layouts.iter().enumerate().map(upload).collect());
    let (expected, found): (Result<Vec<_>>, Result<Vec<Buffer<u8>>>) = (expected, found);
    let (expected, found, mut bindings) = (expected?, found?, Bindings::new());
    for (index, (buffer, layout)) in expected.iter().zip(&layouts).enumerate() {
        let name = index.to_string();
        match layout.data_type() {
            F16 => bindings.bind(name, buffer.cast::<f16>()?),
            Bf16 => bindings.bind(name, buffer.cast::<bf16>()?),
            I32 => bindings.bind(name, buffer.cast::<i32>()?),
            _ => bindings.bind(name, buffer.cast::<f32>()?),
        }
    }
    let plan = Planner::new(&device)?.plan(&stream, &g, &bindings)?;
    stream.execute(&plan, &bindings)?;

    let Seen { regions, fusions, steps } = &*spy.0.lock();
    assert_eq!(steps.len(), 1, "{}", plan.explain());
    let generated = fusions.last().map_or_else(|| depthwise(&regions[0]), nests).unwrap();
    let address = |at: &Location| {
        at.name
            .as_ref()
            .map_or(0, |name| found[name.parse::<usize>().unwrap()].address() + at.offset)
    };
    let [inputs, outputs] =
        [&steps[0].inputs, &steps[0].outputs].map(|all| Vec::from_iter(all.iter().map(address)));
    let at = Addresses::new(&inputs, &outputs, 0);
    let arguments =
        Vec::from_iter(generated.pointers.iter().map(|it| Argument::value(it.address(at))));
    let operands = Vec::from_iter(found.iter().map(|buffer| Operand::write(buffer.view())));
    let module = device.load(&compiler.compile_for(&device, &generated.source(true))?)?;
    let kernel = module.untyped(&generated.kernel_name())?;
    // SAFETY: the simulator stops a kernel that leaves its operands.
    unsafe { stream.launch_unchecked(&kernel, generated.launch, &arguments[..], &operands) }?;

    for ((found, expected), layout) in found.iter().zip(&expected).zip(&layouts) {
        let (found, expected, of) =
            (stream.download(found)?, stream.download(expected)?, layout.data_type());
        let tolerance = match of {
            F16 => 2e-3,
            Bf16 => 2e-2,
            _ => 2e-5,
        };
        let pairs = found.chunks(of.size()).zip(expected.chunks(of.size()));
        for (at, (a, b)) in pairs.map(|(a, b)| (decode(a, of), decode(b, of))).enumerate() {
            assert!(
                (a - b).abs() <= tolerance * (0.1 + b.abs()),
                "{layout} at {at}: {a}, not {b}\n{}",
                generated.body
            );
        }
    }
    Ok(())
}

/// Integers are 0, 1 or 2.
fn encode(x: f32, data_type: DataType) -> Vec<u8> {
    match data_type {
        F16 => f16::from_f32(x).to_ne_bytes().into(),
        Bf16 => bf16::from_f32(x).to_ne_bytes().into(),
        I32 => (x.abs() as i32).to_ne_bytes().into(),
        _ => x.to_ne_bytes().into(),
    }
}

fn decode(bytes: &[u8], data_type: DataType) -> f32 {
    match data_type {
        F16 => bytemuck::pod_read_unaligned::<f16>(bytes).into(),
        Bf16 => bytemuck::pod_read_unaligned::<bf16>(bytes).into(),
        I32 => bytemuck::pod_read_unaligned::<i32>(bytes) as f32,
        _ => bytemuck::pod_read_unaligned(bytes),
    }
}

#[test]
fn a_norm_and_its_sum_are_right_for_rows_that_are_short_odd_or_too_long_to_hold() -> Result<()> {
    for (of, shape) in [(F16, [5, 768]), (Bf16, [3, 77]), (F32, [2, 1]), (F32, [1, 9001])] {
        let inputs = [Layout::new(of, shape), Layout::new(of, shape), Layout::new(of, &shape[1..])];
        agrees(&inputs, |g, t| {
            let sum = g.add(t[0], t[1])?;
            Ok(vec![g.layer_norm(sum, t[2], t[2], 0.1)?, sum])
        })?;
    }
    Ok(())
}

#[test]
fn a_masked_softmax_is_right_along_either_axis() -> Result<()> {
    (0..2).try_for_each(|axis| {
        agrees(&[Layout::new(F16, [70, 40]), Layout::new(F32, [70, 40])], |g, t| {
            let is_seen = g.cast(g.greater(t[1], -1.0)?, Bool)?;
            Ok(vec![g.sqrt(g.softmax(g.select(is_seen, t[0], -9.0)?, axis)?)?])
        })
    })
}

#[test]
fn reductions_in_both_directions_share_a_kernel() -> Result<()> {
    use Reduction::{AbsMax, L1, L2, Max, Mean, Min, Sum};
    agrees(&[Layout::new(F32, [300, 3, 8])], |g, t| {
        let all = [
            (AbsMax, &[0][..]),
            (L1, &[2]),
            (L2, &[0, 2]),
            (Max, &[1]),
            (Mean, &[0, 1]),
            (Min, &[1, 2]),
            (Sum, &[1]),
        ];
        all.into_iter().map(|(how, axes)| g.reduce(t[0], how, axes)).collect()
    })
}

#[test]
fn the_passes_of_a_gradient_keep_their_results_in_registers() -> Result<()> {
    let rows = Layout::new(Bf16, [6, 136]);
    agrees(&[rows.clone(), Layout::new(Bf16, [136]), rows], |g, t| {
        Ok(vec![g.norm_gradients(Norm::Layer, t[0], t[1], t[2], 0.1)?.input])
    })
}

#[test]
fn activations_in_16_bits_and_integers_are_right() -> Result<()> {
    use Activation::{Gelu, GeluTanh, Sigmoid, Silu};
    agrees(&[Layout::new(F16, [33, 8]), Layout::new(I32, [7, 3])], |g, t| {
        let activated =
            [Gelu, GeluTanh, Sigmoid, Silu].map(|how| g.activate(g.mul(t[0], 3.0)?, how));
        let turned = g.transpose(t[1], 0, 1)?;
        let integers = [g.rem(g.sub(turned, 7)?, 4), g.cast(g.mul(turned, 1.5)?, I32)];
        activated.into_iter().chain(integers).collect()
    })
}

#[test]
fn pieces_are_read_in_place_and_scattered() -> Result<()> {
    [(16, 16), (3, 5)].into_iter().try_for_each(|(first, second)| {
        let width = first + second;
        let inputs = [
            Layout::new(F16, [2, 1, width]),
            Layout::new(F16, [2, 3, width]),
            Layout::new(I32, [2]),
        ];
        agrees(&inputs, |g, t| {
            let parts = [g.slice(t[0], 2, first..width)?, g.slice(t[0], 2, 0..first)?];
            let turned = g.sub(g.concatenate(&parts, 2)?, t[0])?;
            g.update(t[1], g.update_slice(t[1], 1, t[2], turned)?)?;
            Ok(vec![])
        })
    })
}

#[test]
fn a_depthwise_convolution_takes_any_epilogue() -> Result<()> {
    [(F16, 16, 3, 1), (F32, 6, 5, 2)].into_iter().try_for_each(|(of, channels, size, stride)| {
        let shapes = [[2, channels, 7, 9], [channels, 1, size, size], [1, channels, 1, 1]];
        agrees(&shapes.map(|shape| Layout::new(of, shape).channels_last()), |g, t| {
            let how = Convolution::default().stride([stride]).padding([size / 2]).groups(channels);
            Ok(vec![g.minimum(g.abs(g.add(g.convolution(t[0], t[1], &how)?, t[2])?)?, 6.0)?])
        })
    })
}

#[test]
fn a_product_compiles_for_hopper_without_spills_or_stalls() -> Result<()> {
    let Some(compiler) = compiler() else { return Ok(()) };
    for [rows, terms, columns] in [[128, 3072, 768], [4096, 768, 3072]] {
        let (spy, g) = (Spy::default(), Graph::new());
        // SAFETY: the spy passes every request on unchanged.
        let device = unsafe { wrap(&Simulator::new().open(0)?, spy.clone()) };
        let input = |name, shape| g.input(name, Layout::new(F16, shape));
        let product = g.matmul(input("a", [rows, terms])?, input("b", [terms, columns])?)?;
        g.output("y", g.gelu(g.add(product, input("bias", [1, columns])?)?)?)?;
        Planner::new(&device)?.plan(&device.stream()?, &g, &Bindings::new())?;

        let (region, hopper) = (spy.0.lock().regions.remove(0), ComputeCapability::new(9, 0));
        let generated = matmul(device.info(), &region, &Gemm::of(&region).unwrap()).unwrap();
        let source = generated.source(true).option("--ptxas-options=-v");
        let log = compiler.compile(&source, Target::Cubin(hopper))?.log().to_owned();
        assert!(log.contains(" 0 bytes spill stores") && !log.contains("serialized"), "{log}");
    }
    Ok(())
}
