//! A backend call as a value.

use std::path::Path;
use std::sync::Arc;

use crate::backend::collective::{GroupPart, Membership};
use crate::backend::dnn::{Fusion, Region, Step};
use crate::backend::{
    ByteRange, Caching, Command, FileBackend, FileTransfer, GraphNode, Handle, Image,
};
use crate::types::collective::UniqueId;
use crate::types::dnn::Options;
use crate::types::{Direction, Limit, Mode, Route};
use crate::types::{RdmaScope, RdmaTarget};

/// A call of the backend method of the same name, with its arguments. `stream` numbers the streams
/// of a wrapped device from 0, in the order of their creation.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the backend traits document each method and argument")]
pub enum Request<'a> {
    FreeMemory,
    Limit { limit: Limit },
    SetLimit { limit: Limit, bytes: u64 },
    PoolReserved,
    TrimPool { keep: u64 },
    AllocatePinned { bytes: usize, caching: Caching },
    Pin { memory: ByteRange },
    CheckMemory { range: ByteRange },
    CreateStream { priority: u32 },
    QueryEvent { event: &'a Handle },
    PeekEvent { event: &'a Handle },
    SynchronizeEvent { event: &'a Handle },
    Elapsed { start: &'a Handle, end: &'a Handle },
    LoadModule { image: Image<'a> },
    KernelNames { module: &'a Handle },
    Kernel { module: &'a Handle, name: &'a str },
    Occupancy { kernel: &'a Handle, threads: u32, shared_bytes: u32 },
    ClusterOccupancy { kernel: &'a Handle, shape: &'a crate::Launch },
    EncodeTensorMap { map: &'a crate::backend::tensor_map::TensorMap },
    Variable { module: &'a Handle, name: &'a str },
    FlushRdmaWrites { target: RdmaTarget, scope: RdmaScope },
    CreateGraph { nodes: &'a [GraphNode<'a>] },
    UpdateGraph { index: usize, command: &'a Command<'a> },
    Allocate { stream: usize, bytes: u64 },
    Free { stream: usize, allocation: ByteRange },
    Submit { stream: usize, command: &'a Command<'a> },
    Record { stream: usize, timed: bool },
    Wait { stream: usize, event: &'a Handle },
    Query { stream: usize },
    Synchronize { stream: usize },
    FindEngine { region: &'a Region, options: &'a Options, recipe: Option<&'a str> },
    Fuse { fusion: &'a Fusion, options: &'a Options },
    LinkPlan { steps: &'a [Step] },
    OpenFile { path: &'a Path, mode: Mode },
    AdmitStaged { direction: Direction, bytes: u64 },
    RegisterFile { file: &'a Arc<dyn FileBackend>, route: Route },
    RegisterBuffer { allocation: ByteRange },
    Transfer { transfers: &'a [FileTransfer] },
    Enqueue { stream: usize, transfer: &'a FileTransfer },
    EnablePeerAccess { ordinal: usize },
    UniqueId,
    Join { id: &'a UniqueId, membership: &'a Membership },
    Abort { member: &'a Handle },
    SubmitGroup { parts: &'a [GroupPart<'a>] },
}
