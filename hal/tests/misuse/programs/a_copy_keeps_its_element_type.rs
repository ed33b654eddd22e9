use twinhal::{Buffer, Stream};

fn copy(stream: &Stream, ints: &Buffer<u32>, floats: &Buffer<f32>) {
    let _ = stream.copy(ints, floats);
}

fn main() {}
