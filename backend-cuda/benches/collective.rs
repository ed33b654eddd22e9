//! What submitting a collective costs beside a raw NCCL call, with all of twinhal's checks on.
//!
//! It starts a second process as the other rank. With one GPU the two share it, over loopback.

#[expect(dead_code, reason = "this benchmark counts no allocations")]
#[path = "overhead/measure.rs"]
mod measure;

use std::ffi::{c_int, c_void};
use std::process::Command;
use std::{env, ptr};

use measure::{Result, compare, each};
use twinhal::backend::library::{Library, Status, entry_points};
use twinhal::collective::{Communicator, Reduction, UniqueId};
use twinhal::{Device, Error, ErrorKind, Platform};
use twinhal_cuda::{Cuda, raw};

const ID_VARIABLE: &str = "TWINHAL_BENCH_ID";

/// How many calls are made between two waits, and how often. The first after a wait finds the caches cold.
const BURSTS: [(u32, usize); 2] = [(16, 41), (128, 21)];

#[repr(C)]
struct Id([u8; UniqueId::BYTES]);

entry_points! {
    struct Nccl {
        required {
            fn ncclCommInitRank(comm: *mut *mut c_void, ranks: c_int, id: Id, rank: c_int);
            fn ncclCommDestroy(comm: *mut c_void);
            fn ncclAllReduce(from: u64, to: u64, count: usize, dtype: c_int, reduction: c_int, comm: *mut c_void, stream: *mut c_void);
        }
    }
}

fn main() -> Result {
    let (cuda, given) = (Cuda::new(), env::var(ID_VARIABLE).ok());
    let rank = usize::from(given.is_some());
    // SAFETY: no other thread exists yet.
    unsafe {
        env::set_var("NCCL_SOCKET_IFNAME", "lo");
        env::set_var("NCCL_IB_DISABLE", "1");
        env::set_var("NCCL_HOSTID", format!("rank-{rank}"));
    }
    let device = cuda.open(rank % cuda.devices()?.len())?;
    let id = given.map_or_else(|| UniqueId::new(&device), |text| text.parse())?;
    let other = || Command::new(env::current_exe()?).env(ID_VARIABLE, id.to_string()).spawn();
    let other = (rank == 0).then(other).transpose()?;
    let (world, stream) = (Communicator::join(&device, &id, rank, 2)?, device.stream()?);

    let raw_id = if rank == 0 { UniqueId::new(&device)? } else { id };
    let raw_id = stream.upload(&raw_id.to_bytes())?;
    world.on(&stream).broadcast(&raw_id, &raw_id, 0)?;
    let (mut id, mut comm) = ([0; UniqueId::BYTES], ptr::null_mut());
    stream.download_into(&raw_id, &mut id)?;
    // SAFETY: these are NCCL's signatures, and twinhal has left the device's context current.
    let nccl = unsafe {
        let nccl = Nccl::resolve(Library::open("NCCL", &["libnccl.so.2"], &[])?)?;
        check(nccl.ncclCommInitRank(&mut comm, 2, Id(id), rank as c_int))?;
        nccl
    };

    let (from, to) = (stream.zeros::<f32>(256)?, stream.zeros::<f32>(256)?);
    let (input, output, queue) = (from.address(), to.address(), raw::stream(&stream)?);
    let ours = || world.on(&stream).all_reduce(&from, &to, Reduction::Sum);
    // SAFETY: the buffers are as many floats, and only this stream uses them.
    let theirs =
        || check(unsafe { nccl.ncclAllReduce(input, output, 256, 7, 0, comm, queue.cast()) });
    for (calls, rounds) in BURSTS {
        compare(
            &format!(
                "rank {rank} submits {calls} all-reduces of 1 KiB, NCCL {}",
                cuda.nccl_version()?
            ),
            rounds,
            &mut [
                ("twinhal", &mut || each(calls, ours, || stream.synchronize())),
                ("raw", &mut || each(calls, theirs, || stream.synchronize())),
            ],
        )?;
    }
    // SAFETY: its work has finished, and it is not used again.
    check(unsafe { nccl.ncclCommDestroy(comm) })?;
    drop(world);
    match other.map(|mut other| other.wait()).transpose()? {
        Some(status) if !status.success() => {
            Err(format!("the other rank ended with {status}").into())
        }
        _ => Ok(()),
    }
}

fn check(status: Status) -> twinhal::Result<()> {
    status.check(|status| Error::new(ErrorKind::Backend, format!("{status:?}")))
}
