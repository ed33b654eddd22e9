//! The files that are read, and the check of what arrived. `peers.py` knows the same pattern.

use std::os::unix::fs::FileExt;
use std::path::Path;
use std::{fs, io, thread};

use twinhal::{Stream, View};

const BLOCK_WORDS: usize = 1 << 20;
const THREADS: usize = 16;

fn word(index: usize) -> u64 {
    (index as u64 + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

/// Makes a file of `header` and then `len` bytes of the pattern, which is left in the page cache.
pub(crate) fn write(path: &Path, header: &[u8], len: usize) -> io::Result<()> {
    let file = fs::File::create(path)?;
    file.write_all_at(header, 0)?;
    in_parallel(len / 8, |start| {
        let block: Vec<_> = (start..start + BLOCK_WORDS).map(word).collect();
        file.write_all_at(bytemuck::cast_slice(&block), (header.len() + start * 8) as u64)
    })
}

/// Calls `visit` with the start of each block of `words`.
pub(crate) fn in_parallel(
    words: usize,
    visit: impl Fn(usize) -> io::Result<()> + Sync,
) -> io::Result<()> {
    let share = |first| (first * BLOCK_WORDS..words).step_by(THREADS * BLOCK_WORDS);
    thread::scope(|scope| {
        let visit = &visit;
        let start = |first| scope.spawn(move || share(first).try_for_each(visit));
        let threads: Vec<_> = (0..THREADS).map(start).collect();
        threads.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

/// Panics unless each byte of `memory` is the pattern's at `source(its position)`.
pub(crate) fn check(
    stream: &Stream,
    memory: View<'_, u8>,
    source: impl Fn(usize) -> usize + Sync,
) -> io::Result<()> {
    let words = memory.cast::<u64>().map_err(io::Error::other)?;
    in_parallel(words.len(), |start| {
        let block = words.slice(start..words.len().min(start + BLOCK_WORDS));
        let block = block.and_then(|block| stream.download(block)).map_err(io::Error::other)?;
        let is_right = |(got, index): (u64, usize)| got == word(source(index * 8) / 8);
        assert!(block.into_iter().zip(start..).all(is_right), "wrong bytes from word {start} on");
        Ok(())
    })
}
