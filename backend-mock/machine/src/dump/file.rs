//! The dump itself: a JSON file that says what faulted, and what led up to it.

use std::fmt::Display;
use std::io::{self, Write};
use std::{fs, process};

use serde_json::{Map, Value, json};
use twinhal_ptx::{Event, Finding};

use super::Dumps;
use crate::{Address, Command, Config, Launch, StreamId};

const FORMAT_VERSION: u32 = 1;
const MAX_RECENT_COMMANDS: usize = 32;

/// What has become of a dump.
#[derive(Debug)]
#[must_use = "the process may have to abort"]
pub struct Dumped {
    /// Where it is, or why it could not be written.
    pub note: String,
    aborts: bool,
}

impl Dumped {
    /// Aborts the process where the driver would. Nothing else gets to say why, so it prints `cause`.
    pub fn abort_if_asked(&self, cause: impl Display) {
        if self.aborts {
            _ = writeln!(io::stderr(), "{cause}");
            process::abort();
        }
    }
}

impl Dumps {
    /// Notes that `command` starts.
    pub fn record(&self, stream: StreamId, command: &Command) {
        if self.is_dumping(stream.device)
            && let Some(mut entry) = describe(command)
        {
            entry["stream"] = stream.number.into();
            let mut recent = self.recent_commands.lock();
            if recent.len() == MAX_RECENT_COMMANDS {
                recent.pop_front();
            }
            recent.push_back(entry);
        }
    }

    /// Writes the dump for a fault, if those of `device` are on.
    pub fn write(
        &self,
        config: &Config,
        device: usize,
        message: &str,
        fault: Option<&Finding>,
    ) -> Option<Dumped> {
        let settings =
            self.is_dumping(device).then(|| self.scopes.lock().in_force(device).clone())?;
        let file = match &*settings.file {
            "" => format!("twinhal-core-{}.json", process::id()),
            file => file.to_owned(),
        };
        let dump = json!({
            "version": FORMAT_VERSION,
            "device": { "name": config.properties.name, "ordinal": device },
            "seed": config.seed,
            "message": message,
            "fault": fault.map(finding),
            "recent_commands": *self.recent_commands.lock(),
        });
        let note = match fs::write(&file, format!("{dump:#}\n")) {
            Ok(()) => format!("the core dump is in {file}"),
            Err(error) => format!("the core dump could not be written to {file}: {error}"),
        };
        Some(Dumped { note, aborts: settings.aborts() })
    }
}

fn finding(finding: &Finding) -> Value {
    let registers =
        finding.registers.iter().map(|register| (register.name.clone(), hex(register.value)));
    let mut fault = event(&finding.event);
    fault["kind"] = finding.kind.id().into();
    fault["kernel"] = finding.kernel.as_str().into();
    fault["registers"] = registers.collect::<Map<_, _>>().into();
    fault["related"] = finding.related.as_ref().map(event).into();
    fault["memory"] = (finding.place.as_ref())
        .map(|place| {
            json!({
                "space": place.space.to_string(),
                "address": hex(place.address),
                "buffer": place.buffer,
                "offset": place.offset,
            })
        })
        .into();
    fault
}

fn event(Event { action, block, thread, location, .. }: &Event) -> Value {
    json!({
        "action": action,
        "block": [block.x, block.y, block.z],
        "thread": [thread.x, thread.y, thread.z],
        "file": location.file,
        "line": location.line,
        "ptx_line": location.ptx_line,
    })
}

/// The entry for a command, unless it is only bookkeeping.
fn describe(command: &Command) -> Option<Value> {
    let copy =
        |from, to, bytes| json!({ "command": "copy", "from": from, "to": to, "bytes": bytes });
    Some(match *command {
        Command::Memcpy(ref memcpy) => {
            copy(address(memcpy.from()), address(memcpy.to()), memcpy.bytes())
        }
        Command::Upload { to, ref data } => copy("host".into(), hex(to), data.len() as u64),
        Command::Memset { ref target, .. } => {
            json!({ "command": "fill", "to": hex(target.start), "bytes": target.end - target.start })
        }
        Command::Launch(ref launch) => ptx_launch(launch),
        Command::Emulation(ref work) => work.describe(),
        Command::Collective(ref calls) => {
            let calls = Vec::from_iter(calls.iter().map(|call| call.operation.to_string()));
            json!({ "command": "collective", "calls": calls })
        }
        Command::Host(_) => json!({ "command": "host function" }),
        Command::If { flag } => json!({ "command": "if", "flag": hex(flag) }),
        Command::While { flag } => json!({ "command": "while", "flag": hex(flag) }),
        _ => return None,
    })
}

fn ptx_launch(Launch { kernel, grid, block, shared_bytes, views, .. }: &Launch) -> Value {
    let operands = (views.iter().flatten())
        .map(|view| (Some(view.name).filter(|name| !name.is_empty()), view.address, view.length));
    let shape = [grid, block].map(|extent| [extent.x, extent.y, extent.z]);
    describe_launch(Some(&kernel.code().signature().name), shape, *shared_bytes, operands)
}

/// The entry for a launch with this grid and block. An operand is a name, an address and a size.
pub fn describe_launch(
    kernel: Option<&str>,
    [grid, block]: [[u32; 3]; 2],
    shared_bytes: u32,
    operands: impl Iterator<Item = (Option<&'static str>, u64, u64)>,
) -> Value {
    let operands = operands
        .map(|(name, start, bytes)| json!({ "name": name, "address": hex(start), "bytes": bytes }));
    json!({
        "command": "launch",
        "kernel": kernel,
        "grid": grid,
        "block": block,
        "shared_bytes": shared_bytes,
        "operands": operands.collect::<Vec<_>>(),
    })
}

fn address(address: Address) -> Value {
    match address {
        Address::Device(address) => hex(address),
        Address::Host(_) => "host".into(),
    }
}

/// As text, since many readers of JSON round integers past 2⁵³.
fn hex(bits: u64) -> Value {
    format!("{bits:#x}").into()
}
