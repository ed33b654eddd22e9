//! Starting the command where the libraries exist.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus};
use std::{env, fs, io, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;
use twinhal::{Error, ErrorKind, Result};
use twinhal_dropin::{CheckSet, Reason, Settings};
use twinhal_mock::Checks;

use super::Exec;
use crate::exit::{print_diagnostic, print_line};
use crate::findings::{Finding, Location};

const CORE: &[u8] = twinhal_embed::shared_library!(twinhal_dropin);

/// Links the shared runtime, keeps PTX even in cubins, and gives findings their lines on both sides.
const NVCC_FLAGS: &str = "-cudart=shared -lineinfo -g";

impl Exec {
    pub(crate) fn run(self) -> Result<ExitCode> {
        if self.list {
            return print_list().map(|()| ExitCode::SUCCESS);
        }
        let mut settings = self.settings()?;
        let failed = |what: &'static str| {
            move |cause| Error::new(ErrorKind::Io, format!("cannot {what}: {cause}"))
        };
        let directory = tempfile::Builder::new().prefix("twinhal-exec-").tempdir();
        let directory = directory.map_err(failed("make a temporary directory"))?;
        let verdict = settings.verdict.insert(directory.path().join("verdict")).clone();
        let installed =
            twinhal_dropin::install(directory.path(), CORE).and(fs::write(&verdict, ""));
        let mut command = (installed.and_then(|()| self.command(directory.path(), &settings)))
            .map_err(failed("set up the simulator's libraries"))?;
        let status = wait_for(&mut command).map_err(|cause| {
            Error::new(ErrorKind::Io, format!("cannot run {}: {cause}", self.command[0].display()))
        })?;
        let own = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0));
        let reasons = Reason::read_all(&verdict).map_err(failed("read the verdict"))?;
        self.reporting.write(&Vec::from_iter(reasons.iter().map(finding)))?;
        let Some(verdict) = reasons.iter().map(|reason| reason.verdict).max() else {
            return Ok(ExitCode::from(own as u8));
        };
        // A test runner may have hidden what its child printed.
        let (mut note, mut seen) =
            (format!("the status is {} because of:", verdict as u8), HashSet::new());
        let decisive = reasons.iter().filter(|reason| reason.verdict == verdict);
        for line in decisive.filter_map(|reason| reason.message.lines().next()) {
            if seen.insert(line) {
                note = note + "\n  " + line;
            }
        }
        print_diagnostic("note", note);
        Ok(ExitCode::from(verdict as u8))
    }

    fn settings(&self) -> Result<Settings> {
        let simulation = &self.simulation;
        Ok(Settings {
            devices: self.devices.into(),
            properties: simulation.profile.load()?.properties(),
            seed: simulation.seed.unwrap_or(0),
            checks: match simulation.checks() {
                Checks::NONE => CheckSet::None,
                Checks::STRICT => CheckSet::Strict,
                _ => CheckSet::All,
            },
            allow: simulation.allow.clone(),
            instruction_budget: simulation.instruction_budget,
            verdict: None,
        })
    }

    fn command(&self, libraries: &Path, settings: &Settings) -> io::Result<Command> {
        let mut command = Command::new(&self.command[0]);
        command.args(&self.command[1..]).envs([settings.to_variable()?]);
        // The loader reads the first, and the linker the second.
        for name in ["LD_LIBRARY_PATH", "LIBRARY_PATH"] {
            command.env(name, join([Some(libraries.into()), env::var_os(name)], ":"));
        }
        let flags = [env::var_os("NVCC_APPEND_FLAGS"), Some(NVCC_FLAGS.into())];
        command.env("NVCC_APPEND_FLAGS", join(flags, " "));
        // Build scripts that do not find it ask `nvidia-smi`.
        let architecture = settings.properties.architecture.to_string().into();
        command.env("CUDA_COMPUTE_CAP", env::var_os("CUDA_COMPUTE_CAP").unwrap_or(architecture));
        Ok(command)
    }
}

fn finding(Reason { kind, message, lines, .. }: &Reason) -> Finding {
    let locations = lines.iter().map(|(file, line)| Location::new(file, *line)).collect();
    Finding { kind: kind.clone(), message: message.clone(), locations }
}

fn print_list() -> Result<()> {
    print_line(
        "# The calls that `twinhal exec` implements\n\nThis page is what `twinhal exec --list` prints.",
    )?;
    for (title, lists) in twinhal_dropin::support() {
        print_line(format_args!("\n## {title}"))?;
        for (label, names) in ["Implemented", "Not implemented"].into_iter().zip(lists) {
            let lines = Vec::from_iter(names.chunks(4).map(|names| names.join(" ") + "\n"));
            print_line(format_args!(
                "\n{label}: {}\n\n```text\n{}```",
                names.len(),
                lines.concat()
            ))?;
        }
    }
    Ok(())
}

fn join(parts: [Option<OsString>; 2], separator: &str) -> OsString {
    Vec::from_iter(parts.into_iter().flatten().filter(|it| !it.is_empty()))
        .join(OsStr::new(separator))
}

/// Outlives the command, so that the libraries do. A terminal signals both processes, and any other
/// request to stop is passed on.
fn wait_for(command: &mut Command) -> io::Result<ExitStatus> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    let mut child = command.spawn()?;
    let id = child.id().cast_signed();
    thread::spawn(move || {
        for signal in signals.forever() {
            // SAFETY: they have no preconditions.
            unsafe {
                if matches!(signal, SIGHUP | SIGTERM) || libc::tcgetpgrp(2) != libc::getpgrp() {
                    libc::kill(id, signal);
                }
            }
        }
    });
    child.wait()
}
