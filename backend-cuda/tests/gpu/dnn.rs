//! cuDNN's descriptors by hand, and which regions get its engines.

use twinhal::dnn::{Attention, Bindings, Convolution, DataType, Graph, Layout, Planner};
use twinhal::{Device, ErrorKind, Platform};
use twinhal_conformance::{Case, Outcome, cases, refused, require};
use twinhal_cuda::Cuda;
use twinhal_cuda::dnn::{Cudnn, Enumerated};

pub(super) const CASES: &[Case] =
    cases![a_descriptor_keeps_alive_those_that_it_refers_to, the_heavy_layers_run_on_cudnn];

fn a_descriptor_keeps_alive_those_that_it_refers_to(_: &impl Device) -> Outcome {
    // The numbers are those of `cudnn_graph.h`.
    let cudnn = require("cudnn", Cudnn::on(&Cuda::new().open(0)?))?;
    let half = [Enumerated { kind: 1, value: 2 }];
    let matrix = |id: i64| {
        let tensor = cudnn.draft(17)?.set(900, &[16i64])?.set(901, &half)?.set(906, &[id])?;
        tensor.set(902, &[1i64, 16, 16])?.set(903, &[256i64, 16, 1])?.finalize()
    };
    assert_eq!(matrix(1)?.integers(902)?, [1, 16, 16]);
    let how = cudnn.draft(18)?.set(1500, &[Enumerated { kind: 1, value: 0 }])?.finalize()?;
    let product = cudnn.draft(19)?.set(1520, &[matrix(1)?])?.set(1521, &[matrix(2)?])?;
    let product = product.set(1522, &[matrix(3)?])?.set(1523, &[how])?.finalize()?;
    let graph = cudnn.draft(15)?.set(801, &[product])?.set(800, &[cudnn])?.finalize()?;
    assert!(graph.integers(802)?[0] > 0, "it has engines");

    refused(cudnn.draft(17)?.finalize(), ErrorKind::InvalidArgument, "CUDNN_STATUS_BAD_PARAM");
    let pointer = [Enumerated { kind: 15, value: 1 }];
    refused(cudnn.draft(19)?.set(1520, &pointer), ErrorKind::InvalidArgument, "enums");
    Ok(())
}

fn the_heavy_layers_run_on_cudnn(device: &impl Device) -> Outcome {
    let (planner, g) = (require("cudnn", Planner::new(device))?, Graph::new());
    let image = Layout::new(DataType::F16, [2, 64, 16, 16]).channels_last();
    let input = |name, shape: &[usize]| g.input(name, Layout::new(DataType::F16, shape));
    let (x, w) = (g.input("x", image.clone())?, input("w", &[64, 64, 1, 1])?);
    let (rows, bias) = (input("rows", &[2, 2, 64, 64])?, input("bias", &[64])?);
    let convolved = g.add_bias(g.convolution(x, w, &Convolution::default())?, bias)?;
    g.output_as("block", g.relu(g.add(convolved, x)?)?, image)?;
    g.output("dense", g.gelu(g.add(g.matmul(rows, g.reshape(w, [64, 64])?)?, bias)?)?)?;
    g.output("attended", g.attention(rows, rows, rows, &Attention::default().causal())?)?;

    let plan = planner.plan(&device.stream()?, &g, &Bindings::new())?;
    let regions = &plan.explain().regions;
    let is_cudnn = regions.iter().all(|region| region.engine.starts_with("eng"));
    assert!(regions.len() == 3 && is_cudnn, "{}", plan.explain());
    Ok(())
}
