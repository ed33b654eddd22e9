//! Reports the uses of undefined values that decide what a kernel does: an address, a branch or printed
//! text.
//!
//! One that is only stored may yet come to nothing. Memory keeps its source, and it is a finding if it
//! [reaches the host](crate::Memory::first_undefined_result).

use crate::exec::{ActiveLanes, ExecResult, MemoryAccess, Observer, WarpEvent};
use crate::lanes::WARP;
use crate::memory::{Cause, Source};
use crate::passes::Burst;
use crate::report::{RawEvent, RawFinding, readable};

#[derive(Debug, Default)]
pub(super) struct DefinednessChecker;

impl Observer for DefinednessChecker {
    fn burst(&mut self, _: &ActiveLanes<'_>, _: &MemoryAccess<'_>, _: &Burst) -> bool {
        true
    }

    #[inline(always)]
    fn warp_event(&mut self, active: &ActiveLanes<'_>, event: &WarpEvent<'_>) -> ExecResult {
        match *event {
            WarpEvent::UndefinedUse { action, lane, source } => {
                report(active, active.event(action, lane), source)
            }
            WarpEvent::UndefinedLoop { pc, lane, source } => {
                let (block, thread) = (active.block.index, active.thread(lane));
                report(active, active.context.past_event("branch", block, thread, pc), source)
            }
            _ => Ok(()),
        }
    }
}

#[cold]
fn report(active: &ActiveLanes<'_>, event: RawEvent, source: Source) -> ExecResult {
    let (context, Source { cause, block, thread, .. }) = (active.context, source);
    let detail = cause.explain(&format!("this {}", event.action));
    let mut finding = RawFinding::new(cause.kind(), event, detail);
    if source.launch == context.launch.serial {
        let first = cause.instruction(|site| context.kernel.sites[site as usize].pc);
        finding.related =
            first.map(|(action, pc)| context.past_event(action, block, thread.into(), pc));
        if let Cause::Unwritten { site, space, address } = cause {
            finding.place = Some(active.place(site, space, address, usize::from(thread) % WARP));
        }
    } else if let Some(earlier) = context.allocations.launches.get(source.launch) {
        finding.detail += &format!(", in an earlier launch of \"{}\"", readable(&earlier.symbol));
        (finding.earlier, finding.place) = (earlier.event(&source), earlier.place(&source));
    }
    active.report(finding)
}
