//! A rank of a communicator, and its calls as the machine's.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;

use twinhal::backend::Command;
use twinhal::backend::collective::{CollectiveCall, Membership};
use twinhal::{Error, Result};
use twinhal_machine::{self as machine, Machine, Rank};

use crate::error::from_machine;

pub(crate) struct Member {
    pub(crate) machine: Arc<Machine>,
    pub(crate) rank: Rank,
}

impl Drop for Member {
    fn drop(&mut self) {
        // On a machine that is lost, no rank waits.
        _ = self.machine.leave(self.rank);
    }
}

/// Tells the other ranks of `command`, if it is a collective, before it is submitted or `is_captured`.
pub(crate) fn announce_command(command: &Command<'_>, is_captured: bool) -> Result<()> {
    if let Command::Collective(calls) = command { announce(calls, is_captured) } else { Ok(()) }
}

pub(crate) fn announce(calls: &[CollectiveCall], are_captured: bool) -> Result<()> {
    let Some(first) = calls.first() else { return Ok(()) };
    let machine = &first.member.handle.get::<Member>()?.machine;
    let translated = translate_calls(calls)?;
    let ranks = Vec::from_iter(translated.iter().map(|call| call.rank));
    let announced =
        machine.announce(&translated, are_captured).and_then(|()| machine.await_ranks(&ranks));
    announced.map_err(|error| failure_of(calls.iter().map(|it| &it.member.membership), error))
}

/// The error that `members` have been failed with, so that returning it counts as its report.
pub(crate) fn failure_of<'a>(
    members: impl IntoIterator<Item = &'a Membership>,
    error: machine::Error,
) -> Error {
    let known = members.into_iter().find_map(|member| member.health.check().err());
    known
        .filter(|_| matches!(error, machine::Error::Ranks(_)))
        .unwrap_or_else(|| from_machine(error))
}

pub(crate) fn translate(calls: &[CollectiveCall]) -> Result<machine::Command> {
    Ok(machine::Command::Collective(translate_calls(calls)?.into()))
}

fn translate_calls(calls: &[CollectiveCall]) -> Result<Vec<machine::CollectiveCall>> {
    let translate = |call: &CollectiveCall| {
        let CollectiveCall { operation, dtype, count, input, output, site, .. } = *call;
        let (rank, site) = (call.member.handle.get::<Member>()?.rank, Arc::new(Site(site)));
        Ok(machine::CollectiveCall { rank, operation, dtype, count, input, output, site })
    };
    calls.iter().map(translate).collect()
}

#[derive(Debug)]
pub(crate) struct Site(pub(crate) &'static Location<'static>);

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the call at {}:{}", self.0.file(), self.0.line())
    }
}
