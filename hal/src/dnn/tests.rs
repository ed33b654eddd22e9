//! What a graph refuses, and what reaches a backend.

use std::sync::Arc;

use super::DataType::{F16, F32, I32};
use super::*;
use crate::backend::dnn::Engine;
use crate::backend::mocks::{MockDeviceBackend, MockDnnBackend, MockStreamBackend};
use crate::backend::{Command, Handle};
use crate::{AnyDevice, ComputeCapability, Device, DeviceInfo, ErrorKind, Result};

#[track_caller]
fn refused<T: std::fmt::Debug>(result: Result<T>, words: &str) {
    let error = result.unwrap_err();
    assert!(
        error.kind() == ErrorKind::InvalidArgument && error.to_string().contains(words),
        "{error}"
    );
}

#[test]
fn a_mismatch_names_the_operation_and_both_shapes() -> Result<()> {
    let (g, how) = (Graph::new(), Convolution::default());
    let input = |shape: &[usize]| g.input(format!("{shape:?}"), Layout::new(F32, shape));
    let (a, b) = (input(&[2, 3])?, input(&[4, 5])?);
    let (x, w, row) = (input(&[1, 3, 4, 4])?, input(&[8, 2, 3, 3])?, input(&[5])?);
    refused(g.add(a, b), "Graph::add: [2, 3] and [4, 5] do not broadcast");
    refused(g.matmul(a, b), "Graph::matmul: cannot multiply [2, 3] by [4, 5]");
    refused(g.convolution(x, w, &how), "convolution: input [1, 3, 4, 4] and filter [8, 2, 3, 3]");
    refused(g.convolution(x, x, &how.dilation([2])), "does not fit the axis of 4");
    refused(g.concatenate(&[a, b], 0), "concatenate: [2, 3] and [4, 5] differ");
    refused(g.reshape(a, [7]), "reshape: [2, 3] and [7] differ");
    refused(g.add_bias(x, row), "add_bias: [5] is not one number for each channel of [1, 3, 4, 4]");
    refused(
        g.layer_norm(a, row, row, 1e-5),
        "layer_norm: [5] is not the shape of the last axes of [2, 3]",
    );
    refused(g.attention(x, w, w, &Attention::default()), "queries [1, 3, 4, 4], keys [8, 2, 3, 3]");
    refused(g.matmul(a, g.cast(g.transpose(a, 0, 1)?, F16)?), "f32[2, 3] and f16[3, 2] differ");
    refused(g.gather(b, row), "f32[5] has to hold i32");
    refused(Graph::new().relu(a), "another graph");
    Ok(())
}

#[test]
fn a_tensor_that_cannot_exist_is_refused_where_it_is_declared() -> Result<()> {
    let (g, pair) = (Graph::new(), Layout::new(F32, [2]));
    refused(g.input("x", Layout::new(F32, [2, 0])), "no elements");
    refused(g.input("x", Layout::new(F32, [1; 9])), "9 axes");
    refused(g.input("x", Layout::new(F32, [usize::MAX; 2])), "over the limit");
    refused(g.input("x", pair.clone().with_strides([usize::MAX])), "spans more");
    refused(g.input("x", pair.clone().with_alignment(2)), "alignment 2");
    let x = g.input("x", pair.clone())?;
    refused(g.output("x", x), "already a tensor named \"x\"");
    refused(g.output_as("y", x, pair.with_strides([0])), "overlap");
    refused(g.update(g.neg(x)?, x), "only an input");
    Ok(())
}

#[test]
fn no_number_makes_a_graph_method_panic() -> Result<()> {
    let g = Graph::new();
    let x = g.input("x", Layout::new(F32, [2, 2, 2, 2]))?;
    let numbers = [0, 1, 2, 1 << 31, usize::MAX];
    let mut accepted = 0;
    for (a, b) in numbers.into_iter().flat_map(|a| numbers.map(|b| (a, b))) {
        let how = Convolution::default().stride([a]).padding([b]);
        let results = [
            g.convolution(x, x, &how),
            g.convolution(x, x, &Convolution::default().dilation([a]).groups(b)),
            g.convolution_data_gradient(x, x, [a, b, a, b], &how),
            g.convolution_weight_gradient(x, x, [a, b], &how),
            g.pool(x, &Pooling::new(PoolKind::Max, [a]).padding([b])),
            g.slice_by(x, a, 0..b, a),
            g.broadcast(x, [a, b, 2, 2, 2, 2]),
            g.transpose(x, a, b),
            g.reduce(x, Reduction::Sum, [a, b]),
            g.concatenate(&[], a),
            g.arange(a),
        ];
        for tensor in results.into_iter().flatten() {
            assert!(Layout::new(F32, g.shape(tensor)?).check().is_ok());
            accepted += 1;
        }
    }
    assert!(accepted > 20);
    Ok(())
}

#[test]
fn a_stored_graph_is_checked_when_it_is_read() -> Result<()> {
    let g = Graph::new();
    g.output("y", g.neg(g.input("x", Layout::new(I32, [3]))?)?)?;
    let stored = serde_json::to_string(&g).unwrap();
    let read = |from: &str, to: &str| {
        serde_json::from_str::<Graph>(&stored.replace(from, to)).map_err(|error| error.to_string())
    };
    assert_eq!(serde_json::to_string(&read("", "").unwrap()).unwrap(), stored);
    assert!(read("\"version\":1", "\"version\":2").unwrap_err().contains("format version 2"));
    assert!(read("{\"Node\":0}", "{\"Node\":1}").unwrap_err().contains("no earlier node 1"));
    assert!(read("\"Neg\"", "\"Add\"").unwrap_err().contains("takes 2 arguments"));
    assert!(read("\"shape\":[3]}", "\"shape\":[4]}").unwrap_err().contains("is stored as"));
    Ok(())
}

#[test]
fn an_engine_is_found_once_and_only_valid_executions_reach_the_backend() -> Result<()> {
    let mut engines = MockDnnBackend::new();
    engines.expect_library().return_const("mock".to_owned());
    engines.expect_engine().once().returning(|_, _, _| Ok(Engine::new(Handle::new(()), "mock")));
    engines.expect_link().times(2).returning(|_| Ok(Handle::new(())));
    let (engines, mut backend) = (Arc::new(engines), MockDeviceBackend::new());
    backend.expect_info().return_const(DeviceInfo::new(
        "mock",
        ComputeCapability::new(9, 0),
        1 << 20,
    ));
    backend.expect_dnn().return_once(|| Ok(engines));
    backend.expect_create_stream().returning(|_| {
        let mut stream = MockStreamBackend::new();
        stream.expect_allocate().returning(|_| Ok(4096));
        stream.expect_free().returning(|_| Ok(()));
        stream.expect_synchronize().returning(|| Ok(()));
        let is_run = |command: &Command<'_>| matches!(command, Command::Dnn(_));
        stream.expect_submit().withf(is_run).times(100).returning(|_| Ok(()));
        Ok(Box::new(stream))
    });
    // SAFETY: no work runs, and no host memory is handed out.
    let device = unsafe { AnyDevice::from_backend(backend) };

    let (stream, planner, g) = (device.stream()?, Planner::new(&device)?, Graph::new());
    g.output("y", g.neg(g.input("x", Layout::new(F32, [4]))?)?)?;
    let memory = stream.alloc::<f32>(9)?;
    let at = |x: usize, y: usize| -> Result<_> {
        Ok(Bindings::new().with("x", memory.slice(x..x + 4)?).with("y", memory.slice(y..y + 4)?))
    };
    let plans = [planner.plan(&stream, &g, &at(0, 4)?)?, planner.plan(&stream, &g, &at(0, 4)?)?];
    refused(stream.execute(&plans[0], &at(0, 5)?), "alignment");
    refused(stream.execute(&plans[0], &at(4, 4)?), "overlap");
    for plan in plans.iter().cycle().take(100) {
        stream.execute(plan, &at(0, 4)?)?;
    }
    stream.synchronize()
}
