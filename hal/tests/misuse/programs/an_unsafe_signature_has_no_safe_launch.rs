use twinhal::{Buffer, Kernel, Launch, Stream};

twinhal::kernel!(unsafe Gather(indices: &[u32]));

fn launch(stream: &Stream, gather: &Kernel<Gather>, indices: &Buffer<u32>) {
    let _ = stream.launch(gather, Launch::linear(1), (indices,));
}

fn main() {}
