//! Graphs whose nodes the driver treats specially.

use twinhal::Device;
use twinhal_conformance::{Case, Outcome, cases};

use crate::kernels::{PTX, add, one};

pub(crate) const CASES: &[Case] = cases![
    a_kernel_inside_nested_conditionals_is_updated_and_switched,
    nodes_are_updated_to_forms_that_the_driver_cannot_change_to,
    a_node_outlives_the_module_and_memory_that_it_was_made_with,
];

const MINUS_ONE: u32 = u32::MAX;

fn a_kernel_inside_nested_conditionals_is_updated_and_switched(device: &impl Device) -> Outcome {
    let (stream, add) = (device.stream()?, add(device, PTX)?);
    let (mut outer, mut inner) = (stream.zeros::<u32>(1)?, stream.zeros::<u32>(1)?);
    let mut sum = stream.zeros::<u32>(1)?;
    let (outer_flag, inner_flag) = (outer.clone(), inner.clone());
    let (mut graph, node) = stream.capture(|s| {
        s.fill(&outer, 3)?;
        s.run_while(&outer_flag, |s| {
            s.launch(&add, one(), (&mut outer, MINUS_ONE))?;
            s.run_if(&outer_flag, |_| Ok(()))?;
            s.run_if(&outer_flag, |s| s.fill(&inner, 5))?;
            s.run_while(&inner_flag, |s| {
                s.launch(&add, one(), (&mut inner, MINUS_ONE))?;
                s.launch(&add, one(), (&mut sum, 1))
            })
        })
    })?;
    stream.replay(&graph)?;
    graph.update(&node, one(), (&mut sum, 100))?;
    stream.replay(&graph)?;
    graph.set_enabled(&node, false)?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&sum)?, [1010]);
    Ok(())
}

fn nodes_are_updated_to_forms_that_the_driver_cannot_change_to(device: &impl Device) -> Outcome {
    let (stream, add) = (device.stream()?, add(device, PTX)?);
    let (mut a, b) = (stream.zeros::<u32>(1 << 20)?, stream.zeros::<u32>(1 << 20)?);
    let pinned = device.pinned::<u32>(1 << 20)?;
    let (mut graph, (fill, launch, copy)) = stream.capture(|s| {
        let fill = s.fill(a.slice(..1)?, 0)?;
        Ok((fill, s.launch(&add, one(), (&mut a, 1))?, s.copy(a.slice(..1)?, b.slice(..1)?)?))
    })?;
    let last = (1 << 20) - 1;

    graph.update_fill(&fill, &a, 7)?;
    graph.update_copy(&copy, &a, &b)?;
    stream.replay(&graph)?;
    let found = stream.download(&b)?;
    assert_eq!((found[0], found[last]), (8, 7));

    graph.update_fill(&fill, a.view().cast::<u64>()?, 9 << 32 | 2)?;
    graph.update(&launch, one().cooperative(), (&mut a, 1))?;
    graph.update(&launch, one().cooperative(), (&mut a, 3))?;
    graph.update_copy(&copy, &a, &pinned)?;
    stream.replay(&graph)?;
    let found = pinned.read()?;
    assert_eq!((found[0], found[last]), (5, 9));
    Ok(())
}

fn a_node_outlives_the_module_and_memory_that_it_was_made_with(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    let (mut value, copied) = (stream.zeros::<u32>(1)?, stream.zeros::<u32>(1)?);
    let (mut graph, (launch, copy)) = {
        let (first, large) = (add(device, PTX)?, stream.zeros::<u32>(64 << 20)?);
        stream.capture(|s| {
            Ok((
                s.launch(&first, one(), (&mut value, 1))?,
                s.copy(large.slice(32 << 20..(32 << 20) + 1)?, &copied)?,
            ))
        })?
    };
    graph.set_enabled(&copy, false)?;
    graph.update_copy(&copy, &value, &copied)?;
    for round in 0..3 {
        graph.update_kernel(&launch, &add(device, PTX)?, one(), (&mut value, 10))?;
        stream.synchronize()?;
        device.pool().trim(0)?;
        graph.set_enabled(&copy, round == 2)?;
        stream.replay(&graph)?;
    }
    assert_eq!(stream.download(&copied)?, [30]);
    Ok(())
}
