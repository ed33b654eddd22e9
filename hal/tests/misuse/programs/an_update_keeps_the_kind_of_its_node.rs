use twinhal::graph::{FillNode, Node};
use twinhal::{Buffer, Graph, Kernel, Launch};

twinhal::kernel!(First(n: u32));
twinhal::kernel!(Second(n: u32));

fn updates(
    graph: &mut Graph,
    fill: Node<FillNode>,
    first: Node<First>,
    second: &Kernel<Second>,
    x: &Buffer<u32>,
) {
    let _ = graph.update_copy(&fill, x, x);
    let _ = graph.update_kernel(&first, second, Launch::linear(1), (1u32,));
}

fn main() {}
