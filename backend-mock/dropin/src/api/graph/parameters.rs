//! The structs that say what a node does.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::api::memory::{Access, Copy3d, DriverCopy3d, PoolProperties, RuntimeCopy3d};
use crate::api::registration::resolve;
use crate::driver::graph::{Conditional, Control, Graph};
use crate::driver::memory::{Fill, GraphMemory, Kind, Place, Region};
use crate::driver::{Arguments, Context, Event, HostCall, Shape, ValueBatch, ValueOperation, Work};
use crate::ffi::{Api, Call, Dim3, Handle, In, Out, Result, Status, ensure, unsupported};

/// What a call describes a node by.
pub(super) trait Parameters: Copy {
    fn work(self, call: &Call) -> Result<Work>;
}

/// A `cudaKernelNodeParams`, or the first version of the driver's.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct KernelNode<A = Arguments> {
    pub function: usize,
    pub grid: Dim3,
    pub block: Dim3,
    pub shared_bytes: u32,
    pub arguments: A,
}

/// A `CUDA_KERNEL_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct LibraryKernelNode {
    pub node: KernelNode,
    pub kernel: usize,
    pub context: Handle<Context>,
}

impl Parameters for In<KernelNode> {
    fn work(self, call: &Call) -> Result<Work> {
        kernel_work(call, self.get()?, Handle::NULL)
    }
}

impl Parameters for In<LibraryKernelNode> {
    fn work(self, call: &Call) -> Result<Work> {
        match self.get()? {
            LibraryKernelNode { node, kernel, context } if node.function == 0 => {
                kernel_work(call, KernelNode { function: kernel, ..node }, context)
            }
            LibraryKernelNode { node, .. } => kernel_work(call, node, Handle::NULL),
        }
    }
}

fn kernel_work(call: &Call, node: KernelNode, context: Handle<Context>) -> Result<Work> {
    let KernelNode { function, grid, block, shared_bytes, arguments } = node;
    let context = if context.is_null() { call.any_context() } else { context.get() };
    let function = resolve(&context?, function)?;
    let shape = Shape::new(grid, block, shared_bytes as usize);
    function.launch(call, shape, function.pack(arguments)?).map(Work::Kernel)
}

impl Parameters for In<DriverCopy3d> {
    fn work(self, call: &Call) -> Result<Work> {
        not_empty(self.get()?.check(call))
    }
}

impl Parameters for In<RuntimeCopy3d> {
    fn work(self, call: &Call) -> Result<Work> {
        not_empty(self.get()?.check(call))
    }
}

impl Parameters for In<Fill> {
    fn work(self, call: &Call) -> Result<Work> {
        not_empty(self.get()?.checked(call))
    }
}

/// A node cannot copy or fill no bytes.
pub(super) fn not_empty(work: Result<Work>) -> Result<Work> {
    work.and_then(|work| ensure(!matches!(work, Work::Empty), Status::INVALID_VALUE).map(|()| work))
}

impl Parameters for In<HostCall> {
    fn work(self, _: &Call) -> Result<Work> {
        self.get()?.checked()
    }
}

impl Parameters for Handle<Graph> {
    fn work(self, _: &Call) -> Result<Work> {
        self.get()?.duplicate().map(Work::Child)
    }
}

/// The event of a node that records it, or else waits for it.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct EventNode<const RECORDS: bool>(Handle<Event>);

impl<const RECORDS: bool> Parameters for EventNode<RECORDS> {
    fn work(self, _: &Call) -> Result<Work> {
        ensure(!self.0.is_null(), Status::INVALID_VALUE)?;
        self.0.get().map(if RECORDS { Work::Record } else { Work::Wait })
    }
}

/// A `CUDA_MEM_ALLOC_NODE_PARAMS`, which is also the runtime's.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct AllocationNode {
    properties: PoolProperties,
    access: In<Access>,
    access_count: usize,
    bytes: u64,
    address: u64,
}

impl Parameters for Out<AllocationNode> {
    fn work(self, call: &Call) -> Result<Work> {
        let node = self.input().get()?;
        ensure(node.bytes > 0, Status::INVALID_VALUE)?;
        // A graph's managed memory is a device's, like any other of a graph.
        let Place::Device(device) = node.properties.source(call)?.place else {
            return Err(Status::NOT_SUPPORTED);
        };
        let context = call.system()?.devices[device].retain_for_good()?;
        let mut peers = BTreeSet::new();
        for access in node.access.slice(node.access_count)? {
            peers.extend(access.writes()?.and(Some(access.location.device(call)?.ordinal)));
        }
        let memory = GraphMemory::allocate(call, &context, node.bytes, peers)?;
        self.set(AllocationNode { address: memory.range().start, ..node })?;
        Ok(Work::Allocate(memory))
    }
}

impl From<&GraphMemory> for AllocationNode {
    fn from(memory: &GraphMemory) -> Self {
        let (properties, range) = (PoolProperties::on(memory.device()), memory.range());
        Self {
            properties,
            access: In::NULL,
            access_count: 0,
            bytes: range.end - range.start,
            address: range.start,
        }
    }
}

/// A `CUDA_BATCH_MEM_OP_NODE_PARAMS`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct ValuesNode<Operations = In<ValueOperation>> {
    context: Handle<Context>,
    count: u32,
    operations: Operations,
    flags: u32,
}

impl Parameters for In<ValuesNode> {
    fn work(self, call: &Call) -> Result<Work> {
        let ValuesNode { context, count, operations, flags } = self.get()?;
        ensure(flags == 0, Status::INVALID_VALUE)?;
        ValueBatch::checked(
            call,
            &call.context_or_current(context)?,
            operations.slice(count as usize)?,
        )
    }
}

impl From<&ValueBatch> for ValuesNode<usize> {
    fn from(ValueBatch { context, operations, .. }: &ValueBatch) -> Self {
        let (count, operations) =
            (operations.len() as u32, operations.as_ptr().expose_provenance());
        Self { context: *context, count, operations, flags: 0 }
    }
}

/// The address that a node frees.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct FreeNode(u64);

impl Parameters for FreeNode {
    fn work(self, _: &Call) -> Result<Work> {
        match &Region::starting_at(self.0)?.kind {
            Kind::Graph(memory) => memory.upgrade().map(Work::Free).ok_or(Status::INVALID_VALUE),
            _ => Err(Status::INVALID_VALUE),
        }
    }
}

/// A `CUDA_CONDITIONAL_NODE_PARAMS`, without the driver's last field.
#[derive(Clone, Copy)]
#[repr(C)]
struct ConditionalNode {
    handle: u64,
    control: u32,
    bodies: u32,
    graphs: *const Handle<Graph>,
}

impl Parameters for Out<ConditionalNode> {
    fn work(self, _: &Call) -> Result<Work> {
        let node = self.input().get()?;
        let control = match (node.control, node.bodies) {
            (0, 1 | 2) => Control::If,
            (1, 1) => Control::While,
            (2, 1..) => Control::Switch,
            _ => return Err(Status::INVALID_VALUE),
        };
        let condition = Graph::condition_at(node.handle)?;
        let bodies = Vec::from_iter((0..node.bodies).map(|_| Graph::create()));
        let handles = Arc::from_iter(bodies.iter().map(|body| body.handle));
        self.set(ConditionalNode { graphs: <[_]>::as_ptr(&handles), ..node })?;
        Ok(Work::Conditional(Conditional { condition, control, bodies, _handles: handles }))
    }
}

/// A `CUgraphNodeParams` or a `cudaGraphNodeParams`: a type, and 16 bytes further on that type's struct.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(super) struct AnyNode(Out<[u64; 2]>);

impl Parameters for AnyNode {
    fn work(self, call: &Call) -> Result<Work> {
        let (body, is_driver) = (self.0.at(1), call.api == Api::Driver);
        // A copy's struct has 16 bytes of its own before the description.
        let (fields, copy) = (body.input(), body.input().at(1));
        match self.0.input().cast::<u32>().get()? {
            0 if is_driver => fields.cast::<LibraryKernelNode>().work(call),
            0 => fields.cast::<KernelNode>().work(call),
            1 if is_driver => copy.cast::<DriverCopy3d>().work(call),
            1 => copy.cast::<RuntimeCopy3d>().work(call),
            2 => fields.cast::<Fill>().work(call),
            3 => fields.cast::<HostCall>().work(call),
            4 => fields.cast::<Handle<Graph>>().get()?.work(call),
            5 => Ok(Work::Empty),
            6 => fields.cast::<EventNode<false>>().get()?.work(call),
            7 => fields.cast::<EventNode<true>>().get()?.work(call),
            10 => body.cast::<AllocationNode>().work(call),
            11 => fields.cast::<FreeNode>().get()?.work(call),
            12 if is_driver => fields.cast::<ValuesNode>().work(call),
            13 => body.cast::<ConditionalNode>().work(call),
            8 | 9 => Err(unsupported("a graph's node for an external semaphore")),
            _ => Err(Status::INVALID_VALUE),
        }
    }
}
