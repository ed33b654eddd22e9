use twinhal::{Buffer, Kernel, Launch, Stream};

twinhal::kernel!(Fill(out: &mut [u32], value: u32));

fn launches(stream: &Stream, fill: &Kernel<Fill>, ints: &Buffer<u32>, floats: &Buffer<f32>) {
    let _ = stream.launch(fill, Launch::linear(1), (floats, 1u32));
    let _ = stream.launch(fill, Launch::linear(1), (ints, 1u64));
    let _ = stream.launch(fill, Launch::linear(1), (ints,));
}

fn main() {}
