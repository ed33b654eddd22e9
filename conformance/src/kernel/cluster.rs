//! Launches in clusters, and programmatic dependent launches.

use twinhal::signature::Named;
use twinhal::{Device, ErrorKind, Kernel, Launch, kernel};

use super::samples::{HOPPER, bind, one};
use crate::{Case, Outcome, cases, refused, skip};

pub(super) const CASES: &[Case] = cases![
    the_blocks_of_a_cluster_read_each_others_shared_memory,
    a_kernel_compiled_for_one_cluster_has_it_and_refuses_any_other,
    clusters_outside_the_limits_are_refused_and_not_fatal,
    a_graph_keeps_its_clusters_and_an_update_changes_them,
    a_dependent_launch_sees_what_it_has_waited_for,
];

kernel!(Ring = "ring"(out: &mut [u32])
    requires |launch| launch.threads() == launch.grid.count() && launch.threads() <= out.len() as u64);

/// A kernel of `hopper.cu`.
pub(super) fn hopper<S: Named>(device: &impl Device) -> Outcome<Kernel<S>> {
    if !device.info().compute_capability.has_clusters() {
        return skip("it needs compute capability 9.0");
    }
    Ok(bind(device, HOPPER, S::NAME)?)
}

/// What `ring` writes in a grid and a cluster of these extents.
fn ring((width, height): (u32, u32), (across, down): (u32, u32)) -> Vec<u32> {
    let word = |block: u32| {
        let (x, y) = (block % width, block / width);
        let rank = (y % down * across + x % across + 1) % (across * down);
        let next = (y - y % down + rank / across) * width + x - x % across + rank % across;
        down << 16 | across << 8 | next
    };
    (0..width * height).map(word).collect()
}

fn the_blocks_of_a_cluster_read_each_others_shared_memory(device: &impl Device) -> Outcome {
    let (kernel, stream) = (hopper::<Ring>(device)?, device.stream()?);
    let out = stream.alloc(48)?;
    stream.launch(&kernel, Launch::new((12, 4), 1), (&out,))?;
    assert_eq!(stream.download(&out)?, ring((12, 4), (1, 1)));
    for cluster in [(1, 1), (2, 1), (3, 2), (2, 4), (4, 4)] {
        if cluster == (4, 4) && kernel.cluster_occupancy(cluster, 1, 0)? == 0 {
            continue;
        }
        stream.launch(&kernel, Launch::new((12, 4), 1).cluster(cluster), (&out,))?;
        assert_eq!(stream.download(&out)?, ring((12, 4), cluster), "{cluster:?}");
    }
    Ok(())
}

fn a_kernel_compiled_for_one_cluster_has_it_and_refuses_any_other(device: &impl Device) -> Outcome {
    let (free, stream) = (hopper::<Ring>(device)?, device.stream()?);
    let (square, out) = (bind::<Ring>(device, HOPPER, "square_ring")?, stream.alloc(8)?);
    assert_eq!((free.info().required_cluster, free.info().needs_clusters), (None, false));
    assert_eq!(square.info().required_cluster, Some((2, 2).into()));
    let launch = Launch::new((4, 2), 1);
    refused(
        stream.launch(&square, launch.cluster(4), (&out,)),
        ErrorKind::InvalidLaunch,
        "compiled for",
    );
    refused(stream.launch(&square, Launch::new(8, 1), (&out,)), ErrorKind::InvalidLaunch, "divide");
    for launch in [launch, launch.cluster((2, 2))] {
        stream.launch(&square, launch, (&out,))?;
        assert_eq!(stream.download(&out)?, ring((4, 2), (2, 2)));
    }
    Ok(())
}

fn clusters_outside_the_limits_are_refused_and_not_fatal(device: &impl Device) -> Outcome {
    let (kernel, stream) = (hopper::<Ring>(device)?, device.stream()?);
    let (out, limits) = (stream.alloc(32)?, &device.info().limits);
    for (cluster, words) in [(0, "divide"), (3, "divide"), (32, "fits")] {
        let launch = Launch::new(32, 1).cluster(cluster);
        refused(stream.launch(&kernel, launch, (&out,)), ErrorKind::InvalidLaunch, words);
    }
    let all_shared = limits.shared_bytes_per_block - kernel.info().static_shared_bytes;
    assert_eq!(kernel.cluster_occupancy(32, 1, 0)?, 0);
    assert_eq!(kernel.cluster_occupancy(2, 1, all_shared)?, limits.multiprocessors / 2);
    let large = kernel.cluster_occupancy(8, 1, all_shared)?;
    assert!((1..=limits.multiprocessors / 8).contains(&large), "{large}");

    let crowd = stream.alloc(8 * (large as usize + 1))?;
    let launch =
        |clusters: u32| Launch::new(8 * clusters, 1).shared(all_shared).cluster(8).cooperative();
    refused(
        stream.launch(&kernel, launch(large + 1), (&crowd,)),
        ErrorKind::InvalidLaunch,
        "cooperate",
    );
    stream.launch(&kernel, launch(large), (&crowd,))?;
    assert_eq!(stream.download(crowd.slice(..8)?)?, ring((8, 1), (8, 1)));
    Ok(())
}

fn a_graph_keeps_its_clusters_and_an_update_changes_them(device: &impl Device) -> Outcome {
    let (kernel, stream) = (hopper::<Ring>(device)?, device.stream()?);
    let (out, launch) = (stream.alloc(8)?, Launch::new(8, 1));
    let (mut graph, node) = stream.capture(|s| s.launch(&kernel, launch.cluster(2), (&out,)))?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&out)?, ring((8, 1), (2, 1)));
    for (launch, blocks) in [(launch.cluster(4), 4), (launch.cluster(4).shared(64), 4), (launch, 1)]
    {
        graph.update(&node, launch, (&out,))?;
        stream.replay(&graph)?;
        assert_eq!(stream.download(&out)?, ring((8, 1), (blocks, 1)));
    }
    graph.update_kernel(
        &node,
        &bind::<Ring>(device, HOPPER, "square_ring")?,
        Launch::new((4, 2), 1),
        (&out,),
    )?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&out)?, ring((4, 2), (2, 2)));
    graph.update_kernel(&node, &kernel, launch, (&out,))?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&out)?, ring((8, 1), (1, 1)));
    Ok(())
}

fn a_dependent_launch_sees_what_it_has_waited_for(device: &impl Device) -> Outcome {
    kernel!(Append = "append"(value: &mut [u32], digit: u32) requires !value.is_empty());
    let (append, stream) = (hopper::<Append>(device)?, device.stream()?);
    let value = stream.zeros(1)?;
    let chain = |stream: &twinhal::Stream| {
        (1..=4).try_for_each(|digit| {
            stream.launch(&append, one().dependent(), (&value, digit)).map(drop)
        })
    };
    chain(&stream)?;
    let (graph, ()) = stream.capture(chain)?;
    stream.replay(&graph)?;
    assert_eq!(stream.download(&value)?, [12_341_234]);
    Ok(())
}
