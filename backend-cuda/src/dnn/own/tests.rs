//! Our kernels run on the simulator, under all its checks, and agree with its own engines.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;
use twinhal::backend::dnn::{Engine, Location, Region, Step};
use twinhal::backend::intercept::{Interceptor, Next, Reply, Request, wrap};
use twinhal::dnn::{Bindings, DataType, Graph, Layout, Planner, Tensor};
use twinhal::{
    Argument, ComputeCapability, Device, DeviceInfo, Error, ErrorKind, Operand, Platform, Result,
};
use twinhal_mock::Simulator;

use super::{Addresses, Calls, calls, thin};

/// Room for the constants of a plan, and as much for its scratch memory.
const PLAN_BYTES: usize = 1 << 22;

/// The regions that one engine runs, and how ours would.
type Choice = (Vec<Region>, Calls);

/// Names each of the simulator's engines for its index among our own.
#[derive(Clone)]
struct Spy {
    gpu: DeviceInfo,
    engines: Arc<Mutex<Vec<Choice>>>,
    /// Those that compute the constants, and then those of the plan.
    steps: Arc<Mutex<Vec<Step>>>,
}

impl Interceptor for Spy {
    fn intercept(&self, request: Request<'_>, next: Next<'_>) -> Result<Reply> {
        let (regions, ours) = match request {
            Request::FindEngine { region, .. } => {
                (vec![region.clone()], calls(region, &self.gpu, u64::MAX))
            }
            Request::Fuse { fusion, .. } => {
                let regions = fusion.members.iter().map(|member| member.region.clone());
                (regions.collect(), thin::fused(fusion, &self.gpu).map(Calls::from))
            }
            Request::LinkPlan { steps } => {
                self.steps.lock().extend_from_slice(steps);
                return next(request);
            }
            _ => return next(request),
        };
        let ours = ours.ok_or_else(|| Error::new(ErrorKind::Unsupported, "no kernel of ours"))?;
        let (mut reply, mut engines) = (next(request)?, self.engines.lock());
        if let Some(engine) = reply.get_mut::<Engine>() {
            engine.name = engines.len().to_string();
        }
        engines.push((regions, ours));
        Ok(reply)
    }
}

/// The shapes of the inputs, and what makes a result of them.
pub(super) type Case = (&'static [&'static [usize]], fn(&Graph, &[Tensor]) -> Result<Tensor>);

/// What an input of this one length holds. Those out of range must not lead a kernel astray.
const KEY_LENGTHS: [i32; 4] = [-1, 0, 2, i32::MAX];

pub(super) fn agree_with_the_simulator(cases: &[Case]) -> Result<()> {
    cases.iter().try_for_each(|(shapes, build)| agree_within(1e-5, shapes, build).map(drop))
}

/// Runs every step of a plan on our kernels, each confined to its own tensors. Returns their names.
pub(super) fn agree_within(
    tolerance: f32,
    shapes: &[&[usize]],
    build: impl Fn(&Graph, &[Tensor]) -> Result<Tensor>,
) -> Result<Vec<String>> {
    let mut gpu = Simulator::new().open(0)?.info().clone();
    // The newest whose launches have no clusters.
    gpu.compute_capability = ComputeCapability::new(8, 9);
    agree_on(gpu, tolerance, shapes, build)
}

/// The same, with the launches that `gpu` would get.
pub(super) fn agree_on(
    gpu: DeviceInfo,
    tolerance: f32,
    shapes: &[&[usize]],
    build: impl Fn(&Graph, &[Tensor]) -> Result<Tensor>,
) -> Result<Vec<String>> {
    let simulated = Simulator::builder().collect_findings().build().open(0)?;
    let spy = Spy { gpu, engines: Arc::default(), steps: Arc::default() };
    // SAFETY: the spy only refuses engines and renames them.
    let device = unsafe { wrap(&simulated, spy.clone()) };
    let (stream, g) = (device.stream()?, Graph::new());
    let (mut bindings, mut tensors, mut memory) = (Bindings::new(), vec![], HashMap::new());
    for (index, shape) in shapes.iter().enumerate() {
        let (name, mut layout) = (index.to_string(), Layout::new(DataType::F32, shape));
        let bytes = if shape == &[KEY_LENGTHS.len()] {
            let lengths = stream.upload(&KEY_LENGTHS)?;
            layout = Layout::new(DataType::I32, shape);
            bindings.bind(&name, &lengths);
            lengths.cast::<u8>()?.share()
        } else {
            let values = (0..layout.span()).map(|n| ((n * n + index) as f32).sin());
            let values = stream.upload(&Vec::from_iter(values))?;
            bindings.bind(&name, &values);
            values.cast::<u8>()?.share()
        };
        tensors.push(g.input(&name, layout)?);
        memory.insert(name, bytes);
    }
    let y = build(&g, &tensors)?;
    g.output_as("y", y, Layout::new(DataType::F32, g.shape(y)?))?;
    let [expected, found] = [(); 2].map(|()| stream.alloc::<f32>(g.layout("y")?.span()));
    let (expected, found) = (expected?, found?);
    let plan = Planner::new(&device)?.plan(&stream, &g, &bindings)?;
    stream.execute(&plan, &bindings.with("y", &expected))?;
    // The simulator's engines report the lengths that are out of range.
    stream.synchronize().map(|()| drop(simulated.take_findings()))?;

    memory.insert("y".into(), found.cast::<u8>()?.share());
    let own = [stream.alloc::<u8>(PLAN_BYTES)?, stream.alloc::<u8>(PLAN_BYTES)?];
    let view = |(at, layout): (&Location, &Layout)| {
        let buffer = at.name.as_ref().map_or_else(|| &own[at.operand], |name| &memory[name]);
        let (start, len) = (at.offset as usize, layout.span() * layout.data_type().size());
        buffer.slice(start..start + len)
    };
    let (steps, engines) = (mem::take(&mut *spy.steps.lock()), mem::take(&mut *spy.engines.lock()));
    let (mut modules, mut kernels) = (HashMap::new(), Vec::new());
    for step in steps {
        let (regions, calls) = &engines[step.engine.name.parse::<usize>().unwrap()];
        let inputs = step.inputs.iter().zip(regions.iter().flat_map(|it| &it.inputs)).map(view);
        let outputs = step.outputs.iter().zip(regions.iter().flat_map(|it| &it.outputs)).map(view);
        let (inputs, outputs) =
            (inputs.collect::<Result<Vec<_>>>()?, outputs.collect::<Result<Vec<_>>>()?);
        let workspace = stream.alloc::<u8>(calls.workspace_bytes as usize)?;
        let [from, to] =
            [&inputs, &outputs].map(|all| Vec::from_iter(all.iter().map(|it| it.address())));
        let at = Addresses::new(&from, &to, workspace.address());
        let writes = outputs.into_iter().chain([workspace.view()]).map(Operand::write);
        let operands = Vec::from_iter(writes.chain(inputs.into_iter().map(Operand::read)));
        for call in &calls.list {
            let module = match modules.entry(call.family.ptx.as_ptr()) {
                Entry::Occupied(loaded) => loaded.into_mut(),
                Entry::Vacant(room) => room.insert(device.load(call.family.ptx)?),
            };
            let (kernel, job) =
                (module.untyped(&call.kernel)?, [Argument::bytes(&call.parameter(at))]);
            // SAFETY: the simulator stops a kernel that leaves its operands.
            unsafe { stream.launch_unchecked(&kernel, call.launch, &job[..], &operands) }?;
            kernels.push(call.kernel.clone());
        }
    }

    let (found, expected) = (stream.download(&found)?, stream.download(&expected)?);
    assert_eq!(simulated.take_findings(), [], "{kernels:?} of {shapes:?}");
    for (at, (a, b)) in found.iter().zip(&expected).enumerate() {
        let is_close = a == b || (a - b).abs() < tolerance * (1.0 + b.abs());
        assert!(is_close, "{kernels:?} of {shapes:?}: element {at} is {a}, not {b}");
    }
    Ok(kernels)
}
