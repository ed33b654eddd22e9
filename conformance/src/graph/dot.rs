//! Drawing graphs.

use twinhal::Device;

use crate::kernel::samples::{Increment, basic, one};
use crate::{Case, Outcome, cases};

pub(super) const CASES: &[Case] = cases![
    a_drawing_has_labelled_nodes_and_their_edges,
    a_name_in_a_drawing_stays_inside_its_label,
];

fn a_drawing_has_labelled_nodes_and_their_edges(device: &impl Device) -> Outcome {
    let (stream, increment) = (device.stream()?, basic::<Increment>(device)?);
    let value = stream.alloc::<u32>(1)?.named("total");
    let (graph, _) =
        stream.capture(|s| s.fill(&value, 1).and(s.launch(&increment, one(), (&value, 1))))?;
    let dot = graph.to_dot();
    for part in ["digraph {", "fill 4 bytes", "launch increment", "total", "n0 -> n1;", file!()] {
        assert!(dot.contains(&part.replace('\\', "\\\\")), "no {part:?} in {dot}");
    }
    Ok(())
}

fn a_name_in_a_drawing_stays_inside_its_label(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    let value = stream.alloc::<u32>(1)?.named("\"]; stray [label=\"\\");
    let dot = stream.capture(|s| s.fill(&value, 1))?.0.to_dot();
    let unescaped = dot.replace("\\\\", "").replace("\\\"", "");
    assert_eq!(unescaped.matches('"').count(), 2, "{dot}");
    Ok(())
}
