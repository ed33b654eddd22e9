//! An append-only list of byte strings, of which only the latest are kept in memory.
//!
//! The rest go to a temporary file, which has no name and ends with the journal. If none can be written
//! they stay in memory, and count against its limit.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

/// When so many bytes are in memory, the older half go to the file.
const MAX_RECENT: usize = 256 << 10;

/// A string is fetched from the file in one read if it is no longer than this.
const USUAL_BYTES: usize = 128;

type Length = [u8; 4];

#[derive(Debug, Default)]
pub(super) struct Journal {
    file: Option<File>,
    /// How many bytes that has.
    filed: u64,
    has_no_room: bool,
    recent: Vec<u8>,
    fetched: Vec<u8>,
}

impl Journal {
    /// The position of the next string.
    pub(super) fn end(&self) -> u64 {
        self.filed + self.recent.len() as u64
    }

    pub(super) fn push(&mut self, bytes: &[u8]) {
        let length: Length = (bytes.len() as u32).to_le_bytes();
        if self.recent.len() + length.len() + bytes.len() > MAX_RECENT && !self.has_no_room {
            self.has_no_room = self.file_older_half().is_err();
        }
        let needed = self.recent.len() + length.len() + bytes.len();
        self.recent.reserve_exact(needed.next_power_of_two() - self.recent.len());
        self.recent.extend_from_slice(&length);
        self.recent.extend_from_slice(bytes);
    }

    /// The string that was pushed at `position`.
    pub(super) fn get(&mut self, position: u64) -> io::Result<&[u8]> {
        let Some(file) = self.file.as_mut().filter(|_| position < self.filed) else {
            return Ok(first_string(&self.recent[(position - self.filed) as usize..]));
        };
        self.fetched.resize(USUAL_BYTES.min((self.filed - position) as usize), 0);
        file.seek(SeekFrom::Start(position))?;
        file.read_exact(&mut self.fetched)?;
        let start = self.fetched.len();
        self.fetched.resize(start.max(extent(&self.fetched)), 0);
        file.read_exact(&mut self.fetched[start..])?;
        Ok(first_string(&self.fetched))
    }

    #[cold]
    fn file_older_half(&mut self) -> io::Result<()> {
        let mut older = 0;
        while older < self.recent.len() / 2 {
            older += extent(&self.recent[older..]);
        }
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile()?),
        };
        file.seek(SeekFrom::Start(self.filed))?;
        file.write_all(&self.recent[..older])?;
        self.recent.drain(..older);
        self.filed += older as u64;
        Ok(())
    }

    pub(super) fn host_bytes(&self) -> usize {
        self.recent.capacity() + self.fetched.capacity()
    }
}

/// What the first string of `bytes` takes, with its length.
fn extent(bytes: &[u8]) -> usize {
    size_of::<Length>()
        + bytes.first_chunk().map_or(0, |&length| u32::from_le_bytes(length) as usize)
}

fn first_string(bytes: &[u8]) -> &[u8] {
    &bytes[size_of::<Length>()..extent(bytes)]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::seed::arbitrary;

    #[test]
    fn every_string_is_kept_with_or_without_a_file() {
        let string = |step: u64| vec![step as u8; arbitrary(1, step) as usize % (3 * USUAL_BYTES)];
        for has_no_room in [false, true] {
            let (mut journal, mut positions) =
                (Journal { has_no_room, ..Journal::default() }, Vec::new());
            for step in 0..10_000 {
                positions.push(journal.end());
                journal.push(&string(step));
                let earlier = arbitrary(2, step) % (step + 1);
                assert_eq!(journal.get(positions[earlier as usize]).unwrap(), string(earlier));
            }
            assert_eq!(journal.host_bytes() > 3 * MAX_RECENT, has_no_room);
        }
    }
}
