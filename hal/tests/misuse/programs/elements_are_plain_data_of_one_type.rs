use twinhal::{Buffer, Stream};

fn transfers(stream: &Stream, ints: &Buffer<u32>, floats: &Buffer<f32>) {
    let _ = stream.upload(&[String::new()]);
    let _ = stream.copy(ints, floats);
}

fn main() {}
