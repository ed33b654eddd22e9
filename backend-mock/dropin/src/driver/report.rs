//! Findings as the program's user sees them, with the host's calls that they come from.

use std::any::Any;
use std::collections::BTreeSet;
use std::fmt::Write as _;
use std::io::{self, Write as _};
use std::sync::Arc;

use parking_lot::Mutex;
use twinhal_base::demangle;
use twinhal_machine::{
    Access, Command, Config, Conflict, Dumps, Ending, Error, Observer, Origin, RankFinding,
    RankFindingKind, StreamId, root_causes,
};
use twinhal_ptx::{Finding, FindingKind, Footprint, Kernel, Location, Space};

use super::memory::{Kind, Region, Reservation, is_pageable, registered_at, watch};
use super::{System, threads};
use crate::ffi::{Call, Site, Status};
use crate::settings::{CheckSet, Settings};
use crate::verdict::{Reason, pronounce};

pub(super) struct Reporter(pub Arc<Dumps>);

impl Observer for Reporter {
    fn started(&self, stream: StreamId, command: &Command) {
        self.0.record(stream, command);
        threads::note_start(command);
        watch::unprotect();
    }

    fn resumed(&self) {
        threads::note_resumption();
        watch::unprotect();
    }

    fn ended(&self, ending: Ending<'_>) {
        let site = site_of(ending.origin);
        let is_excused = |it: &&Finding| !it.kind.ends_launch() && is_allowed(site, "", None);
        let fault =
            if let Err(Error::Finding(fault)) = ending.outcome { Some(&**fault) } else { None };
        let findings =
            Vec::from_iter(ending.findings.iter().filter(|it| !is_excused(it)).chain(fault));
        for found in root_causes(&findings) {
            // An undefined value is told with the kernel that made it, where later work uses it.
            let is_own = ending.outcome.map_or(true, |footprint| match &footprint.kernel {
                Some(kernel) => demangle::name(&kernel.signature().name) == found.kernel,
                None => found.event.location.ptx_line == 0,
            });
            finding(found, if is_own { "launched" } else { "brought to light" }, site);
        }
        ending.conflicts.iter().for_each(conflict);
        match ending.outcome {
            Ok(footprint) => check_footprint(footprint, site, ending.kernel_on),
            Err(Error::Finding(_)) => {}
            Err(error) => pronounce(error.to_string(), || {
                let message = format!("{error}\n  queued by {site}");
                match status_after(error) {
                    Status::NOT_SUPPORTED => Reason::unsupported(message),
                    _ => Reason::bug("failed_work", message),
                }
                .at(site.line())
            }),
        }
    }

    fn is_kept_waiting(&self) {
        static TOLD: Mutex<BTreeSet<Vec<usize>>> = Mutex::new(BTreeSet::new());
        let site = Call::current_site();
        if TOLD.lock().insert(site.key().to_vec()) {
            _ = writeln!(io::stderr(), "note: {site} is still waiting for a host function to end");
        }
    }

    fn lost(&self, config: &Config, device: usize, cause: Error) -> Error {
        fault(status_after(&cause));
        crate::probes::flush();
        let finding = if let Error::Finding(finding) = &cause { Some(&**finding) } else { None };
        if status_after(&cause) != Status::NOT_SUPPORTED
            && let Some(dump) = self.0.write(config, device, &cause.to_string(), finding)
        {
            _ = writeln!(io::stderr(), "note: {}", dump.note);
            dump.abort_if_asked("note: the settings of core dumps abort the process");
        }
        cause
    }
}

/// What calls give once `cause` has lost the machine.
pub(super) fn status_after(cause: &Error) -> Status {
    use FindingKind::{Assertion, BudgetExceeded, Deadlock, Misaligned, OutputExceeded, Trap};
    match cause {
        Error::Finding(finding) => match finding.kind {
            Misaligned => Status::MISALIGNED_ADDRESS,
            Assertion => Status::ASSERT,
            Trap | OutputExceeded => Status::LAUNCH_FAILED,
            Deadlock | BudgetExceeded => Status::LAUNCH_TIMEOUT,
            _ => Status::ILLEGAL_ADDRESS,
        },
        Error::Engine(error) if error.kind() == twinhal_ptx::ErrorKind::InvalidAddress => {
            Status::ILLEGAL_ADDRESS
        }
        Error::EndlessLoop(_) => Status::LAUNCH_TIMEOUT,
        Error::UnwrittenFlag | Error::DumpRequested => Status::LAUNCH_FAILED,
        _ => Status::NOT_SUPPORTED,
    }
}

pub(super) fn fault(status: Status) {
    _ = System::get().map(|system| system.fault.set(status));
}

/// Reports that a call would never return on a GPU.
pub(super) fn hang(cause: &Error) -> Status {
    let message = match cause {
        Error::CallBlocked { .. } => format!("deadlock: {cause}"),
        _ => format!("deadlock: loading a module waits for host functions, and {cause}"),
    };
    let site = Call::current_site();
    let message = format!("{message}\n  called by {site}");
    pronounce(message.clone(), || Reason::bug("deadlock", message).at(site.line()));
    Status::LAUNCH_TIMEOUT
}

/// Reports a mistake that a call also returns an error for, which programs often do not look at.
pub(crate) fn mistake(site: &Site, kernel: Option<&Kernel>, what: &str, help: &str) {
    let symbol = kernel.map_or("", |kernel| &kernel.signature().name);
    if !is_allowed(site, symbol, None) {
        pronounce(format!("{what} {:?}", site.key()), || {
            let message = format!("{what}\n  called by {site}\nhelp: {help}");
            Reason::bug("wrong_call", message).at(site.line())
        });
    }
}

/// Reports why ranks have failed, unless the program has aborted one.
pub(super) fn ranks(finding: &RankFinding) -> Status {
    let sites =
        finding.calls.iter().filter_map(|it| (&*it.site as &dyn Any).downcast_ref::<Site>());
    if finding.kind != RankFindingKind::DeadRank {
        let key =
            format!("{:?} {:?}", finding.kind, BTreeSet::from_iter(sites.clone().map(Site::key)));
        pronounce(key, || {
            Reason::bug(finding.kind.id(), finding.to_string()).at(sites.filter_map(Site::line))
        });
    }
    Status::ILLEGAL_STATE
}

/// Explains the host's fault at `address`, if that is CUDA's. The process then gets its signal.
pub(super) fn stray_access(address: u64, writes: bool, site: impl FnOnce() -> Site) {
    let registered = registered_at(address).and_then(Region::at);
    let Some(region) = registered.clone().or_else(|| Region::ever_at(address)) else { return };
    let (what, help) = match region.host {
        _ if registered.is_some() => ("use after free of", "unregister it before it is freed"),
        Some(host) if host == region.range.start => ("use after free of", "free it later"),
        Some(_) => ("host access to the devices' address of", "use the host's own address"),
        None => ("host access to", "copy it to the host, or use pinned or managed memory"),
    };
    let (site, address) = (site(), Region::device_address(address));
    if !is_allowed(&site, "", None) {
        pronounce(format!("{what} {:?}", site.key()), || {
            let (access, history) = (describe(&site, writes, &None), history(address));
            let message = format!("{what} {}\n  {access}{history}\nhelp: {help}", place(address));
            Reason::bug("forbidden_access", message).at(site.line())
        });
    }
}

/// `relation` says what the call at `site` has done to it.
fn finding(finding: &Finding, relation: &str, site: &Site) {
    let key = format!("{:?}", (finding.kind, &finding.kernel, finding.event.location.ptx_line));
    pronounce(key, || {
        let global = finding.place.as_ref().filter(|place| place.space == Space::Global);
        // An access that is out of bounds is told with the buffer that it should have been in.
        let start = global.map(|place| place.address.wrapping_sub(place.offset as u64));
        let mut finding = finding.clone();
        if let Some((place, region)) = finding.place.as_mut().zip(start.and_then(Region::ever_at))
            && place.buffer.as_ref().is_some_and(|label| label.is_empty())
        {
            place.buffer = Some(region.kind.to_string());
        }
        let source = match start {
            Some(start) if finding.kind == FindingKind::IllegalAddress && is_pageable(start) => {
                "\nhelp: that is the host's pageable memory; use device, pinned or managed memory"
                    .into()
            }
            _ => start.map(history).unwrap_or_default(),
        };
        let message = format!("{finding}\n  {relation} by {site}{source}");
        let events = [finding.event].into_iter().chain(finding.related);
        Reason::bug(finding.kind.id(), message).at(events.map(|it| it.location)).at(site.line())
    });
}

pub(super) fn conflict(Conflict { address, accesses }: &Conflict) {
    let is_excused = |Access { origin, kernel, .. }: &Access| match kernel {
        Some((kernel, at)) => is_allowed(site_of(origin), &kernel.signature().name, Some(at)),
        None => is_allowed(site_of(origin), "", None),
    };
    let is_poll = |access: &Access| watch::is_poll(site_of(&access.origin));
    if accesses.iter().any(|access| is_excused(access) || is_poll(access)) {
        return;
    }
    let mut accesses = accesses.each_ref();
    accesses.sort_by_key(|access| site_of(&access.origin).sequence);
    // Its accesses are noted as the host's, which later work in its stream is not ordered after.
    if site_of(&accesses[0].origin).name == Site::HOST_FUNCTION {
        return;
    }
    let key = accesses.map(|it| (site_of(&it.origin).key(), it.kernel.as_ref().map(|it| &it.1)));
    pronounce(format!("{key:?}"), || {
        let [first, second] =
            accesses.map(|it| describe(site_of(&it.origin), it.writes, &it.kernel));
        let help = match accesses.map(|access| site_of(&access.origin)) {
            _ if Reservation::is_aliased(*address) => {
                "that memory has several addresses; work that uses one has to end before work uses another"
            }
            [a, b] if a.sequence == b.sequence => "add an edge between the graph's two nodes",
            [a, b] if [a.name, b.name].contains(&Site::FOREIGN) => {
                "give the library the stream that the closure is passed"
            }
            [_, b] if b.is_host_access() => "wait for the work on the host first",
            _ => "make the second wait for the first, with an event or by using one stream",
        };
        let (place, history) = (place(*address), history(*address));
        let message =
            format!("unordered access to {place}\n  {first}\n  {second}{history}\nhelp: {help}");
        let [earlier, later] = accesses.map(|it| lines(site_of(&it.origin), &it.kernel));
        Reason::bug("unordered_access", message).at(later).at(earlier)
    });
}

/// Finds accesses to memory that the machine still has, and a device could not use.
fn check_footprint(footprint: &Footprint, site: &Site, kernel_on: Option<usize>) {
    let mut region: Option<Arc<Region>> = None;
    for patch in &footprint.patches {
        let start = patch.range.start;
        region = region.filter(|it| it.range.contains(&start)).or_else(|| Region::ever_at(start));
        let Some(region) = &region else { continue };
        let misuse = region.misuse_by(site).map(|what| (start, what));
        let Some((address, what)) = misuse.or_else(|| region.first_forbidden(patch, kernel_on))
        else {
            continue;
        };
        let kernel = (footprint.kernel.as_ref())
            .map(|kernel| (kernel.clone(), patch.coverage.location(kernel, address)));
        let key = format!("{what} {:?}", (site.key(), kernel.as_ref().map(|it| &it.1)));
        pronounce(key, || {
            let access = describe(site, patch.usage.writes, &kernel);
            let message = format!("{what} {}\n  {access}{}", place(address), history(address));
            Reason::bug("forbidden_access", message).at(lines(site, &kernel))
        });
        if misuse.is_none() && !matches!(region.kind, Kind::Lent(_)) {
            fault(Status::ILLEGAL_ADDRESS);
        }
    }
}

fn describe(site: &Site, writes: bool, kernel: &Option<(Kernel, Location)>) -> String {
    let action = if writes { "written" } else { "read" };
    let Some((kernel, location)) = kernel else { return format!("{action} by {site}") };
    let name = demangle::name(&kernel.signature().name);
    format!("{action} by kernel \"{name}\" at {location}, launched by {site}")
}

/// Those that [`describe`] names, the host's first.
fn lines(site: &Site, kernel: &Option<(Kernel, Location)>) -> Vec<Location> {
    site.line().into_iter().chain(kernel.iter().map(|it| it.1.clone())).collect()
}

fn place(address: u64) -> String {
    let Some(region) = Region::ever_at(address) else {
        let kind = if is_pageable(address) { "pageable memory at" } else { "address" };
        return format!("{kind} {address:#x}");
    };
    let (offset, length) = (address - region.range.start, region.len());
    format!("byte {offset} of {length} bytes of {}", region.kind)
}

/// Lines that say where the memory at `address` comes from.
fn history(address: u64) -> String {
    let mut text = String::new();
    let is_allocated = |it: &Arc<Region>| !matches!(it.kind, Kind::Lent(_) | Kind::Variable(_));
    if let Some(region) = Region::ever_at(address).filter(is_allocated) {
        _ = write!(text, "\n  allocated by {}", region.site);
        region.latest_free().inspect(|site| _ = write!(text, "\n  freed by {site}"));
    }
    text
}

fn is_allowed(site: &Site, symbol: &str, location: Option<&Location>) -> bool {
    let Ok(system) = System::get() else { return false };
    let covers = |allow: &twinhal_ptx::Allow| {
        let caller = site.line().unwrap_or_else(|| Location::on_host(String::new(), 0));
        location.into_iter().chain([&caller]).any(|location| allow.covers(symbol, location))
    };
    Settings::get().checks == CheckSet::None || system.machine.config().allow.iter().any(covers)
}

fn site_of(origin: &Origin) -> &Site {
    origin.downcast_ref().expect("every origin is a site")
}
