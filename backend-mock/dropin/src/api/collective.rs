//! NCCL.

use std::ffi::CStr;
use std::process;

use twinhal_base::collective::{Operation, Reduction};
use twinhal_base::dtype::Dtype;
use twinhal_machine::{CollectiveCall, Rank};

use super::entry::{EntryPoint, functions};
use crate::driver::memory::Region;
use crate::driver::{Communicator, Group, Stream, mistake};
use crate::ffi::{Call, Handle, In, Out, Result, Status, ensure, unsupported};

type Comm = Handle<Communicator>;
type Queue = Handle<Stream>;

pub(super) const FUNCTIONS: &[EntryPoint] = functions! {
    "ncclGetVersion" => |_: &Call, version: Out<i32>| version.set(22_809),
    "ncclGetErrorString" => |_: &Call, code| describe(code),
    "ncclGetLastError" => |_: &Call, _: Comm| c"",
    "ncclGetUniqueId" => |call: &Call, id: Out<Id>| id.set_with(|| Id::new(call)),
    "ncclCommInitRank" => |call: &Call, new, ranks, id, rank| join(call, new, ranks, id, rank, true),
    "ncclCommInitRankConfig" => |call: &Call, new, ranks, id, rank, config| join(call, new, ranks, id, rank, is_blocking(config, true)?),
    "ncclCommInitAll" => join_all,
    "ncclCommSplit" => split,
    "ncclCommFinalize" => |_: &Call, comm: Comm| comm.get()?.flush(),
    "ncclCommDestroy" => |_: &Call, comm| end(comm, |_| Ok(())),
    "ncclCommAbort" => |_: &Call, comm| end(comm, Communicator::abort),
    "ncclCommRevoke" => |_: &Call, comm: Comm, _: i32| comm.get().and_then(|it| it.abort().and(it.flush())),
    "ncclCommGetAsyncError" => |call: &Call, comm: Comm, code: Out<u32>| code.set(comm.get()?.state().err().map_or(0, |it| it.code(call.api))),
    "ncclCommCount" => |_: &Call, comm: Comm, ranks: Out<i32>| ranks.set(comm.get()?.rank.ranks as i32),
    "ncclCommCuDevice" => |_: &Call, comm: Comm, device: Out<i32>| device.set(comm.get()?.rank.device as i32),
    "ncclCommUserRank" => |_: &Call, comm: Comm, rank: Out<i32>| rank.set(comm.get()?.rank.index as i32),
    // Registering a buffer only makes calls faster.
    "ncclCommRegister" => |_: &Call, comm: Comm, _: u64, _: usize, new: Out<Handle<()>>| comm.get().and_then(|_| new.set(Handle::fresh())),
    "ncclCommDeregister" => |_: &Call, comm: Comm, _: Handle<()>| comm.get().map(drop),
    "ncclGroupStart" => |_: &Call| { Group::start(); 0_u32 },
    "ncclGroupEnd" => Group::end,
    "ncclAllReduce" => |call: &Call, from, to, count, dtype, op, comm, stream| {
        Data::new(count, dtype, comm, stream)?.queue(call, [(Operation::AllReduce(reduction(op)?), from, to)])
    },
    "ncclReduceScatter" => |call: &Call, from, to, count, dtype, op, comm, stream| {
        Data::new(count, dtype, comm, stream)?.queue(call, [(Operation::ReduceScatter(reduction(op)?), from, to)])
    },
    "ncclReduce" => |call: &Call, from, to, count, dtype, op, root, comm, stream| {
        let operation = Operation::Reduce { reduction: reduction(op)?, root: index(root)? };
        Data::new(count, dtype, comm, stream)?.queue(call, [(operation, from, to)])
    },
    "ncclAllGather" => |call: &Call, from, to, count, dtype, comm, stream| {
        Data::new(count, dtype, comm, stream)?.queue(call, [(Operation::AllGather, from, to)])
    },
    "ncclAlltoAll" => |call: &Call, from, to, count, dtype, comm, stream| {
        Data::new(count, dtype, comm, stream)?.queue(call, [(Operation::AllToAll, from, to)])
    },
    "ncclBroadcast" => |call: &Call, from, to, count, dtype, root, comm, stream| {
        Data::new(count, dtype, comm, stream)?.queue(call, [(Operation::Broadcast { root: index(root)? }, from, to)])
    },
    "ncclBcast" => |call: &Call, data, count, dtype, root, comm, stream| {
        Data::new(count, dtype, comm, stream)?.queue(call, [(Operation::Broadcast { root: index(root)? }, data, data)])
    },
    "ncclSend" => |call: &Call, from, count, dtype, to, comm, stream| {
        Data::new(count, dtype, comm, stream)?.queue(call, [(Operation::Send { to: index(to)? }, from, 0)])
    },
    "ncclRecv" => |call: &Call, to, count, dtype, from, comm, stream| {
        Data::new(count, dtype, comm, stream)?.queue(call, [(Operation::Receive { from: index(from)? }, 0, to)])
    },
    "ncclGather" => |call: &Call, from, to, count, dtype, root, comm, stream| {
        let (data, root) = (Data::new(count, dtype, comm, stream)?, index(root)?);
        let parts = data.parts_of(root, to).map(|(from, to)| (Operation::Receive { from }, 0, to));
        data.queue(call, parts.chain([(Operation::Send { to: root }, from, 0)]))
    },
    "ncclScatter" => |call: &Call, from, to, count, dtype, root, comm, stream| {
        let (data, root) = (Data::new(count, dtype, comm, stream)?, index(root)?);
        let parts = data.parts_of(root, from).map(|(to, from)| (Operation::Send { to }, from, 0));
        data.queue(call, parts.chain([(Operation::Receive { from: root }, 0, to)]))
    },
};

/// An `ncclUniqueId`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Id([[u8; 8]; 16]);

impl Id {
    const MAGIC: [u8; 8] = *b"twinhal\0";

    fn new(call: &Call) -> Result<Self> {
        let (mut words, number) = ([[0; 8]; 16], call.system()?.machine.new_communicator()?);
        let process = u64::from(process::id());
        words[..3].copy_from_slice(&[Self::MAGIC, process.to_le_bytes(), number.to_le_bytes()]);
        Ok(Self(words))
    }

    fn communicator(self) -> Result<u64> {
        ensure(self.0[0] == Self::MAGIC, Status::INVALID_VALUE)?;
        if u64::from_le_bytes(self.0[1]) != u64::from(process::id()) {
            return Err(unsupported("a communicator whose ranks are in several processes"));
        }
        Ok(u64::from_le_bytes(self.0[2]))
    }
}

/// The start of an `ncclConfig_t`. Its other fields only tune NCCL.
#[derive(Clone, Copy)]
#[repr(C)]
struct Config {
    _size: usize,
    magic: u32,
    _version: u32,
    blocking: i32,
}

fn is_blocking(config: In<Config>, default: bool) -> Result<bool> {
    if config.is_null() {
        return Ok(default);
    }
    let Config { magic, blocking, .. } = config.get()?;
    let is_valid = magic == 0xcafe_beef && matches!(blocking, 0 | 1 | i32::MIN);
    ensure(is_valid, Status::INVALID_VALUE).map(|()| blocking != 0)
}

fn join(
    call: &Call,
    new: Out<Comm>,
    ranks: i32,
    id: Id,
    rank: i32,
    is_blocking: bool,
) -> Result<()> {
    let (context, communicator) = (call.context()?, id.communicator()?);
    let device = context.device.ordinal;
    let rank = Rank { communicator, index: index(rank)?, ranks: index(ranks)?, device };
    Group::with(call, |group| group.join(call, context, rank, is_blocking, new))
}

fn join_all(call: &Call, new: Out<Comm>, count: i32, devices: In<i32>) -> Result<()> {
    let (system, ranks) = (call.system()?, index(count)?);
    let ordinal = |at| if devices.is_null() { Ok(at as i32) } else { devices.at(at).get() };
    let devices = (0..ranks).map(|at| system.device(ordinal(at)?)).collect::<Result<Vec<_>>>()?;
    let communicator = system.machine.new_communicator()?;
    Group::with(call, |group| {
        devices.iter().enumerate().try_for_each(|(index, device)| {
            let rank = Rank { communicator, index, ranks, device: device.ordinal };
            group.join(call, device.retain_for_good()?, rank, true, new.at(index))
        })
    })
}

fn split(
    call: &Call,
    comm: Comm,
    color: i32,
    key: i32,
    new: Out<Comm>,
    config: In<Config>,
) -> Result<()> {
    let parent = comm.get()?;
    let is_blocking = is_blocking(config, parent.is_blocking)?;
    Group::with(call, |group| group.split(call, &parent, (color, key), is_blocking, new))
}

fn end(comm: Comm, stop: fn(&Communicator) -> Result<()>) -> Result<()> {
    if comm.is_null() {
        return Ok(());
    }
    let communicator = comm.remove()?;
    stop(&communicator).and_then(|()| communicator.flush()).and(communicator.leave())
}

/// What the calls that move data have in common.
#[derive(Clone, Copy)]
struct Data {
    count: usize,
    dtype: Dtype,
    comm: Comm,
    rank: Rank,
    stream: Queue,
}

impl Data {
    fn new(count: usize, dtype: u32, comm: Comm, stream: Queue) -> Result<Self> {
        use Dtype::*;
        let dtypes = [I8, U8, I32, U32, I64, U64, F16, F32, F64, Bf16, F8E4M3, F8E5M2];
        let dtype = *dtypes.get(dtype as usize).ok_or(Status::INVALID_VALUE)?;
        Ok(Self { count, dtype, comm, rank: comm.get()?.rank, stream })
    }

    /// On `root`, each rank with the address of its part of the memory at `start`.
    fn parts_of(self, root: usize, start: u64) -> impl Iterator<Item = (usize, u64)> {
        let ranks = if self.rank.index == root { self.rank.ranks } else { 0 };
        let bytes = self.count.wrapping_mul(self.dtype.size());
        (0..ranks).map(move |rank| (rank, start.wrapping_add(bytes.wrapping_mul(rank) as u64)))
    }

    /// Queues operations, each with its input and output.
    fn queue(
        self,
        call: &Call,
        operations: impl IntoIterator<Item = (Operation, u64, u64)>,
    ) -> Result<()> {
        let (Self { count, dtype, rank, .. }, communicator) = (self, self.comm.get()?);
        let stream = match [Handle::NULL, Stream::LEGACY].contains(&self.stream) {
            true => communicator.context.legacy_stream()?,
            false => call.stream(self.stream)?,
        };
        ensure(stream.context.id == communicator.context.id, Status::INVALID_VALUE)?;
        let site = call.site();
        if communicator.state() == Err(Status::NOT_READY) {
            let help = "poll `ncclCommGetAsyncError` until it is no longer `ncclInProgress`";
            mistake(&site, None, "the communicator's last call is still in progress", help);
            return Err(Status::INVALID_VALUE);
        }
        let describe = |(operation, input, output): (Operation, _, _)| {
            let other = operation.root().or(operation.peer());
            ensure(other.is_none_or(|other| other < rank.ranks), Status::INVALID_VALUE)?;
            let ([input, output], site) =
                ([input, output].map(Region::device_address), site.clone());
            let described = CollectiveCall { rank, operation, dtype, count, input, output, site };
            check_overlap(call, &described).map(|()| described)
        };
        let calls = operations.into_iter().map(describe).collect::<Result<Vec<_>>>()?;
        Group::with(call, |group| {
            calls.into_iter().for_each(|each| group.add(&communicator, &stream, each));
            Ok(())
        })
    }
}

/// NCCL does not check it, and gives garbage.
fn check_overlap(call: &Call, described: &CollectiveCall) -> Result<()> {
    let (CollectiveCall { operation, rank, .. }, [input, output]) = (described, described.ranges());
    let bytes = described.count.wrapping_mul(described.dtype.size()) as i64;
    let offset = operation.in_place_offset(rank.index).wrapping_mul(bytes);
    let is_in_place = output.start.wrapping_add_signed(offset) == input.start;
    let overlap = input.start.max(output.start) < input.end.min(output.end);
    if overlap && (!is_in_place || *operation == Operation::AllToAll) {
        let what = format!("the input and the output of {operation} overlap, and are not in place");
        mistake(&call.site(), None, &what, "use a second buffer");
        return Err(Status::INVALID_VALUE);
    }
    Ok(())
}

fn reduction(number: u32) -> Result<Reduction> {
    use Reduction::*;
    [Sum, Product, Max, Min, Average].get(number as usize).copied().ok_or(Status::INVALID_VALUE)
}

/// A rank, or a number of them.
fn index(number: i32) -> Result<usize> {
    number.try_into().or(Err(Status::INVALID_VALUE))
}

fn describe(code: u32) -> &'static CStr {
    let texts = [
        c"no error",
        c"unhandled cuda error",
        c"unhandled system error",
        c"internal error",
        c"invalid argument",
        c"invalid usage",
        c"remote error",
        c"operation in progress",
    ];
    texts.get(code as usize).unwrap_or(&c"unknown result code")
}
