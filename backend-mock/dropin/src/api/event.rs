//! Events.

use std::sync::Arc;

use super::entry::{EntryPoint, functions};
use crate::driver::{Capture, Context, Event, Stream, Work};
use crate::ffi::{Api, Call, Handle, Out, Result, Status, ensure};

pub(super) const FUNCTIONS: &[EntryPoint] = functions! {
    "cudaEventCreate" => create,
    "cuEventCreate" | "cudaEventCreateWithFlags" => create_with_flags,
    "cuEventDestroy_v2" | "cudaEventDestroy" => destroy,
    "cuEventRecord" | "cudaEventRecord" => record,
    "cuEventRecordWithFlags" | "cudaEventRecordWithFlags" => record_with_flags,
    "cuStreamWaitEvent" | "cudaStreamWaitEvent" => wait,
    "cuCtxRecordEvent" => record_in_context,
    "cuCtxWaitEvent" => wait_in_context,
    "cuEventQuery" | "cudaEventQuery" => query,
    "cuEventSynchronize" | "cudaEventSynchronize" => synchronize,
    "cuEventElapsedTime" | "cuEventElapsedTime_v2" | "cudaEventElapsedTime" => elapsed_time,
    "cudaEventElapsedTime_v2" => elapsed_time,
};

fn create(call: &Call, event: Out<Handle<Event>>) -> Result<()> {
    create_with_flags(call, event, 0)
}

fn create_with_flags(call: &Call, event: Out<Handle<Event>>, flags: u32) -> Result<()> {
    let (context, has_timing, is_for_processes) = (call.context()?, flags & 2 == 0, flags & 4 != 0);
    ensure(flags < 8 && !(has_timing && is_for_processes), Status::INVALID_VALUE)?;
    event.set_with(|| Ok(Handle::create(|handle| Event::new(handle, context, has_timing))))
}

fn destroy(call: &Call, event: Handle<Event>) -> Result<()> {
    let usable = call.system()?.check_usable();
    usable.and(event.remove().map(drop))
}

fn record(call: &Call, event: Handle<Event>, stream: Handle<Stream>) -> Result<()> {
    record_with_flags(call, event, stream, 0)
}

fn record_with_flags(
    call: &Call,
    event: Handle<Event>,
    stream: Handle<Stream>,
    flags: u32,
) -> Result<()> {
    let (stream, event) = (call.stream(stream)?, event.get()?);
    if flags == 0 {
        event.record(&stream)
    } else {
        add_node(call, &stream, Work::Record(event), flags)
    }
}

fn wait(call: &Call, stream: Handle<Stream>, event: Handle<Event>, flags: u32) -> Result<()> {
    let (stream, event) = (call.stream(stream)?, event.get()?);
    if flags == 0 {
        event.order_before(&stream)
    } else {
        add_node(call, &stream, Work::Wait(event), flags)
    }
}

/// The one flag makes the call a node of the graph that is being captured, and not an edge.
fn add_node(call: &Call, stream: &Arc<Stream>, work: Work, flags: u32) -> Result<()> {
    ensure(flags == 1, Status::INVALID_VALUE)?;
    Capture::position_of(stream)?.ok_or(Status::ILLEGAL_STATE)?;
    stream.submit(call, work)
}

fn record_in_context(call: &Call, context: Handle<Context>, event: Handle<Event>) -> Result<()> {
    let context = call.system()?.check_usable().and(context.get())?;
    Capture::forbid_in(&context)?;
    let behind_all = Arc::new(Stream::internal(&context)?);
    context.tails()?.iter().try_for_each(|tail| behind_all.wait(tail))?;
    event.get()?.record(&behind_all)
}

fn wait_in_context(call: &Call, context: Handle<Context>, event: Handle<Event>) -> Result<()> {
    let context = call.system()?.check_usable().and(context.get())?;
    Capture::forbid_in(&context)?;
    context.awaited.lock().extend(event.get()?.point()?);
    Ok(())
}

fn query(call: &Call, event: Handle<Event>) -> Result<()> {
    point_for_host(call, event)?.map_or(Ok(()), |point| call.system()?.query(&point))
}

fn synchronize(call: &Call, event: Handle<Event>) -> Result<()> {
    point_for_host(call, event)?.map_or(Ok(()), |point| call.system()?.synchronize(&point))
}

fn point_for_host(call: &Call, event: Handle<Event>) -> Result<Option<twinhal_machine::Event>> {
    let point = call.system().and(event.get())?.point()?;
    Capture::forbid_by_mode().map(|()| point)
}

fn elapsed_time(
    call: &Call,
    milliseconds: Out<f32>,
    start: Handle<Event>,
    end: Handle<Event>,
) -> Result<()> {
    call.system()?;
    ensure(call.api == Api::Driver || !milliseconds.is_null(), Status::INVALID_VALUE)?;
    match [start.get()?.time(), end.get()?.time()] {
        [Ok(start), Ok(end)] => {
            milliseconds.set(((end.as_secs_f64() - start.as_secs_f64()) * 1e3) as f32)
        }
        [Err(Status::NOT_READY), Err(status)] | [Err(status), _] | [_, Err(status)] => Err(status),
    }
}
