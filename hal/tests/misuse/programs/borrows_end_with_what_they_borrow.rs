use twinhal::{Buffer, Pinned, Result, Stream};

fn a_view_outlives_its_buffer(stream: &Stream, buffer: Buffer<u32>) -> Result<Vec<u32>> {
    let view = buffer.slice(..1)?;
    drop(buffer);
    stream.download(view)
}

fn elements_outlive_their_guard(host: &Pinned<u32>) -> Result<u32> {
    let guard = host.read()?;
    let elements: &[u32] = &guard;
    drop(guard);
    Ok(elements[0])
}

fn a_read_guard_is_written(host: &Pinned<u32>) -> Result<()> {
    host.read()?[0] = 1;
    Ok(())
}

fn a_host_function_borrows_a_local(stream: &Stream) -> Result<()> {
    let mut calls = 0;
    stream.call_host(|| calls += 1)
}

fn main() {}
