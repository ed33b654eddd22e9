//! Graphs from nodes and edges.

use twinhal::graph::Builder;
use twinhal::{Device, ErrorKind};

use crate::kernel::samples::{Add, basic, multiply, one};
use crate::{Case, Outcome, cases, refused};

pub(super) const CASES: &[Case] = cases![
    a_node_runs_after_all_of_its_edges,
    a_node_that_conflicts_without_an_edge_is_refused_and_left_out,
    order_passes_through_an_empty_piece,
    a_vertex_of_another_builder_is_refused,
];

fn a_node_runs_after_all_of_its_edges(device: &impl Device) -> Outcome {
    let (stream, add, multiply) = (device.stream()?, basic::<Add>(device)?, multiply(device)?);
    let (pair, sum) = (stream.zeros::<u32>(2)?, stream.zeros::<u32>(1)?);
    let (left, right) = pair.split_at(1)?;
    let mut builder = Builder::new(&stream);
    let (top, _) = builder.add(&[], |s| s.fill(&pair, 1))?;
    let (first, _) = builder.add(&[top], |s| s.launch(&multiply, one(), (left, 5)))?;
    let (second, _) = builder.add(&[top], |s| s.launch(&multiply, one(), (right, 70)))?;
    builder.add(&[first, second, top, first], |s| s.launch(&add, one(), (left, right, &sum, 1)))?;
    let graph = builder.build()?;
    for _ in 0..4 {
        stream.replay(&graph)?;
        assert_eq!(stream.download(&sum)?, [75]);
    }
    Ok(())
}

fn a_node_that_conflicts_without_an_edge_is_refused_and_left_out(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    let (value, other) = (stream.zeros::<u32>(1)?, stream.zeros::<u32>(1)?);
    let mut builder = Builder::new(&stream);
    builder.add(&[], |s| s.fill(&value, 1))?;
    let conflicting = builder.add(&[], |s| s.fill(&other, 2).and_then(|_| s.fill(&value, 2)));
    refused(conflicting, ErrorKind::Unordered, "add the later node after the earlier");
    stream.replay(&builder.build()?)?;
    assert_eq!([stream.download(&value)?, stream.download(&other)?], [[1], [0]]);
    Ok(())
}

fn order_passes_through_an_empty_piece(device: &impl Device) -> Outcome {
    let (stream, multiply) = (device.stream()?, multiply(device)?);
    let value = stream.zeros::<u32>(1)?;
    let mut builder = Builder::new(&stream);
    let (first, _) = builder.add(&[], |s| s.fill(&value, 2))?;
    let (empty, ()) = builder.add(&[first], |_| Ok(()))?;
    builder.add(&[empty], |s| s.launch(&multiply, one(), (&value, 3)))?;
    stream.replay(&builder.build()?)?;
    assert_eq!(stream.download(&value)?, [6]);
    Ok(())
}

fn a_vertex_of_another_builder_is_refused(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    let (foreign, ()) = Builder::new(&stream).add(&[], |_| Ok(()))?;
    let added = Builder::new(&stream).add(&[foreign], |_| Ok(()));
    refused(added, ErrorKind::InvalidArgument, "another builder");
    Ok(())
}
