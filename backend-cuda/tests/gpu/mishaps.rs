//! Real cuFile on a file whose reads and writes go wrong.
//!
//! This program defines the C library's positioned reads and writes, so cuFile calls these. They
//! misbehave only for the files that a case lists.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_long, c_void};
use std::os::unix::fs::MetadataExt;
use std::sync::Mutex;
use std::{env, fs, io};

use tempfile::NamedTempFile;
use twinhal::storage::{Direction, File, Mode, Options, Policy, Request, Route, batch};
use twinhal::{Buffer, Device, ErrorKind, Stream};
use twinhal_conformance::{Case, Outcome, cases, require, skip};

pub(crate) const CASES: &[Case] = cases![
    an_interrupted_transfer_through_cufile_is_resumed,
    a_partial_transfer_through_cufile_is_resumed,
    a_transfer_that_keeps_failing_under_cufile_is_an_error,
    a_full_disk_is_named_on_every_route,
];

/// What happens to the call that reaches a certain byte of a file.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Mishap {
    /// It moves nothing, once.
    Interrupted,
    /// It stops before that byte, once.
    Partial,
    /// It stops before that byte, and every call from there on fails.
    Lasting,
}

/// By the file's device and inode.
static PLANNED: Mutex<BTreeMap<(u64, u64), (Mishap, i64)>> = Mutex::new(BTreeMap::new());

/// How many of `len` bytes at `offset` the call moves, or its `errno`.
fn admit(descriptor: c_int, len: usize, offset: i64) -> Result<usize, c_int> {
    let Ok(file) = fs::metadata(format!("/proc/self/fd/{descriptor}")) else { return Ok(len) };
    let (mut planned, key) = (PLANNED.lock().unwrap(), (file.dev(), file.ino()));
    let Some(&(mishap, at)) = planned.get(&key) else { return Ok(len) };
    if mishap == Mishap::Lasting && offset >= at {
        return Err(libc::EIO);
    }
    if !(offset + 1..offset + len as i64).contains(&at) {
        return Ok(len);
    }
    if mishap != Mishap::Lasting {
        planned.remove(&key);
    }
    if mishap == Mishap::Interrupted { Err(libc::EINTR) } else { Ok((at - offset) as usize) }
}

macro_rules! interpose {
    ($($name:ident = $number:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(file: c_int, bytes: *mut c_void, len: usize, at: i64) -> c_long {
            // SAFETY: the system call is the caller's or a shorter one, and `errno` is this thread's.
            unsafe {
                match admit(file, len, at) {
                    Ok(len) => libc::syscall(libc::$number, file, bytes, len, at),
                    Err(errno) => {
                        libc::__errno_location().write(errno);
                        -1
                    }
                }
            }
        }
    )*};
}

interpose!(pread = SYS_pread64, pread64 = SYS_pread64);
interpose!(pwrite = SYS_pwrite64, pwrite64 = SYS_pwrite64);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Form {
    Blocking,
    Batched,
    Queued,
}

const FORMS: [Form; 3] = [Form::Blocking, Form::Batched, Form::Queued];

/// cuFile moves the first on the calling thread, and shares the second among its own.
const LENGTHS: [usize; 2] = [20_000, 36 << 20];

/// One transfer of a whole file, with a mishap a third of the way in.
struct Trial {
    result: twinhal::Result<()>,
    has_happened: bool,
    is_intact: bool,
}

impl Trial {
    fn run(
        stream: &Stream,
        (mishap, form, direction, len): (Mishap, Form, Direction, usize),
    ) -> Outcome<Self> {
        let device = stream.device();
        require("cufile", device.storage().offers(Route::Compatibility))?;
        let parent = env::var_os("TWINHAL_STORAGE_DIR").unwrap_or("/dev/shm".into());
        let (path, mut bytes) = (NamedTempFile::new_in(parent)?, Vec::from_iter(1..=251_u8));
        bytes = bytes.repeat(len.div_ceil(bytes.len()));
        bytes.truncate(len);
        let memory = match direction {
            Direction::Read => fs::write(&path, &bytes).map(|()| stream.zeros(len))??,
            Direction::Write => stream.upload(&bytes)?,
        };
        let options = Options::new().mode(Mode::Update).policy(Policy::Compatibility);
        let file = require("cufile", options.open(device, &path))?;

        let metadata = path.as_file().metadata()?;
        let key = (metadata.dev(), metadata.ino());
        PLANNED.lock().unwrap().insert(key, (mishap, len as i64 / 3 + 1));
        let result = transfer(stream, &file, &memory, form, direction);
        let has_happened = PLANNED.lock().unwrap().remove(&key).is_none();
        let is_intact = stream.download(&memory)? == bytes && fs::read(&path)? == bytes;
        Ok(Self { result, has_happened, is_intact })
    }
}

fn transfer(
    stream: &Stream,
    file: &File,
    memory: &Buffer<u8>,
    form: Form,
    direction: Direction,
) -> twinhal::Result<()> {
    let (low, high) = memory.split_at(memory.len() / 2)?;
    let results = match (form, direction) {
        (Form::Blocking, Direction::Read) => vec![file.read_exact(stream, 0, memory)],
        (Form::Blocking, Direction::Write) => vec![file.write(stream, 0, memory)],
        (Form::Queued, Direction::Read) => vec![file.queue_read(stream, 0, memory)?.wait()],
        (Form::Queued, Direction::Write) => vec![file.queue_write(stream, 0, memory)?.wait()],
        (Form::Batched, _) => {
            let request = if direction == Direction::Read { Request::read } else { Request::write };
            batch(stream, &[request(file, 0, low), request(file, low.len() as u64, high)])?.results
        }
    };
    results.into_iter().try_for_each(|result| result.map(drop))
}

/// Tries every form, length and direction, and fails with all the trials that `is_right` rejects.
fn check(device: &impl Device, mishap: Mishap, is_right: impl Fn(&Trial) -> bool) -> Outcome {
    let (stream, mut wrong) = (device.stream()?, Vec::new());
    for (form, len) in FORMS.into_iter().flat_map(|form| LENGTHS.map(|len| (form, len))) {
        for direction in [Direction::Read, Direction::Write] {
            let trial = Trial::run(&stream, (mishap, form, direction, len))?;
            if !is_right(&trial) {
                let Trial { result, has_happened, is_intact } = trial;
                let facts = format!("{result:?}, happened: {has_happened}, intact: {is_intact}");
                wrong.push(format!("{form:?} {direction:?} of {len} bytes: {facts}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    Ok(())
}

fn is_resumed(device: &impl Device, mishap: Mishap) -> Outcome {
    check(device, mishap, |trial| trial.result.is_ok() && trial.has_happened && trial.is_intact)
}

fn an_interrupted_transfer_through_cufile_is_resumed(device: &impl Device) -> Outcome {
    is_resumed(device, Mishap::Interrupted)
}

fn a_partial_transfer_through_cufile_is_resumed(device: &impl Device) -> Outcome {
    is_resumed(device, Mishap::Partial)
}

fn a_transfer_that_keeps_failing_under_cufile_is_an_error(device: &impl Device) -> Outcome {
    check(device, Mishap::Lasting, |trial| {
        trial.result.as_ref().is_err_and(|error| error.kind() == ErrorKind::Io)
    })
}

fn a_full_disk_is_named_on_every_route(device: &impl Device) -> Outcome {
    let Some(folder) = env::var_os("TWINHAL_SMALL_DISK") else {
        return skip("TWINHAL_SMALL_DISK names no folder on a filesystem of under 1 MiB");
    };
    let stream = device.stream()?;
    let memory = stream.zeros::<u8>(2 << 20)?;
    for policy in [Policy::Staged, Policy::Compatibility] {
        for form in FORMS {
            let (path, options) = (NamedTempFile::new_in(&folder)?, Options::new().policy(policy));
            let file = require("cufile", options.mode(Mode::Update).open(device, &path))?;
            let error = transfer(&stream, &file, &memory, form, Direction::Write).unwrap_err();
            let cause = error.cause().map(io::Error::kind);
            assert_eq!(cause, Some(io::ErrorKind::StorageFull), "{policy:?} {form:?}: {error}");
        }
    }
    Ok(())
}
