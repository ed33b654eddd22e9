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
use twinhal_dropin::{CheckSet, Probes, Reason, Settings};
use twinhal_mock::Checks;

use super::Exec;
use super::probes::report_running;
use crate::exit::{Exit, print_diagnostic, print_line};
use crate::findings::{Finding, Location};

const CORE: &[u8] = twinhal_embed::shared_library!(twinhal_dropin);

/// Links the shared runtime, keeps PTX even in cubins, and gives findings their lines on both sides.
const NVCC_FLAGS: &str = "-cudart=shared -lineinfo -g";

impl Exec {
    pub(crate) fn run(self) -> Result<ExitCode> {
        crate::file::refuse_clashes(
            self.probes.files().chain(self.reporting.file()),
            std::iter::empty(),
        )?;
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
        settings.probes.directory = Some(directory.path().into());
        let unready = failed("set up the simulator's libraries");
        twinhal_dropin::install(directory.path(), CORE)
            .and(fs::write(&verdict, ""))
            .map_err(unready)?;
        let (mut own, mut reasons, first_seed) = (0, Vec::new(), settings.seed);
        for seed in (0..self.seeds).map(|count| first_seed.wrapping_add(count)) {
            settings.seed = seed;
            let mut command = self.command(directory.path(), &settings).map_err(unready)?;
            let (status, is_interrupted) =
                wait_for(&mut command, &settings.probes).map_err(|cause| {
                    Error::new(
                        ErrorKind::Io,
                        format!("cannot run {}: {cause}", self.command[0].display()),
                    )
                })?;
            own = status.code().unwrap_or_else(|| 128 + status.signal().unwrap_or(0));
            reasons = Reason::read_all(&verdict).map_err(failed("read the verdict"))?;
            if own != 0 || !reasons.is_empty() || is_interrupted {
                if self.seeds > 1 {
                    print_diagnostic("help", format_args!("`--seed {seed}` runs that schedule"));
                }
                break;
            }
            // Further schedules would multiply the counts, and so pass a limit that one keeps.
            settings.probes.metrics = false;
            settings.probes.watches.clear();
        }
        let excesses =
            self.report_measurements(&settings.probes, own != 0 || !reasons.is_empty())?;
        if own == 0 && !excesses.is_empty() {
            own = Exit::Finding as i32;
        }
        self.reporting.write(&Vec::from_iter(reasons.iter().map(finding).chain(excesses)))?;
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
            probes: self.probes(),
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
/// request to stop is passed on. Also says whether there was one.
fn wait_for(command: &mut Command, probes: &Probes) -> io::Result<(ExitStatus, bool)> {
    let mut signals = Signals::new([SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    let mut child = command.spawn()?;
    let id = child.id().cast_signed();
    let (handle, own_probes) = (signals.handle(), probes.clone());
    let forwarder = thread::spawn(move || {
        let mut has_come = false;
        for signal in signals.forever() {
            has_come = true;
            report_running(&own_probes);
            // SAFETY: they have no preconditions.
            unsafe {
                if matches!(signal, SIGHUP | SIGTERM) || libc::tcgetpgrp(2) != libc::getpgrp() {
                    libc::kill(id, signal);
                }
            }
        }
        has_come
    });
    let status = child.wait()?;
    handle.close();
    let is_interrupted = forwarder.join().unwrap_or(true);
    if status.signal().is_some() && !is_interrupted {
        report_running(probes);
    }
    Ok((status, is_interrupted))
}
