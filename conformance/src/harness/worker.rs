//! The child process that runs cases, and the parent's handle to it.
//!
//! The parent writes a case's name as a line. The child answers with a marked line of JSON, among
//! whatever else the case prints.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{self, Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use serde::{Deserialize, Serialize};

use twinhal::backend::finish;

use super::outcome::Reason;
use super::{Backend, Case, Outcome, Stop, Subject};
use crate::report::Status;

/// Holds the name of the backend that a worker serves.
const WORKER_VARIABLE: &str = "TWINHAL_WORKER";
const VERDICT_PREFIX: &str = "\u{1e}twinhal verdict ";

/// How much of a case's output is kept for its report, in bytes.
const MAX_OUTPUT_BYTES: usize = 64 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Verdict {
    pub(super) status: Status,
    pub(super) detail: Option<String>,
}

impl Verdict {
    pub(super) fn new(status: Status, detail: String) -> Self {
        Self { status, detail: Some(detail) }
    }

    /// Answers the parent.
    pub(super) fn tell(&self) {
        let json = serde_json::to_string(self).expect("a verdict is plain data");
        // Not `println!`, which a test harness may capture.
        _ = writeln!(io::stdout(), "\n{VERDICT_PREFIX}{json}");
    }
}

impl From<Outcome> for Verdict {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Ok(()) => Self { status: Status::Passed, detail: None },
            Err(Stop(Reason::Failed(detail))) => Self::new(Status::Failed, detail),
            Err(Stop(Reason::Skipped(reason))) => Self::new(Status::Skipped, reason),
        }
    }
}

/// If this process is a worker, runs the cases that its parent names, and then exits.
pub(super) fn serve_if_asked(backends: &[Backend], cases: &[Case]) {
    let Ok(name) = env::var(WORKER_VARIABLE) else { return };
    let backend = backends.iter().find(|backend| backend.name == name);
    let backend = backend.expect("a worker builds the same suite as its parent");
    // While one device is open, opening one for each case does not start the driver again.
    let mut anchor = None;
    for name in io::stdin().lines().map_while(Result::ok) {
        let case = cases.iter().find(|case| case.name() == name);
        let case = case.expect("a worker builds the same suite as its parent");
        if !case.is_isolated {
            anchor.get_or_insert_with(|| backend.platform.open(0));
        }
        let run = || {
            let subject = Subject::new(backend, *case);
            (case.body)(&subject)?;
            // The platform outlives the case, so no drop would find what it has left queued.
            let device = subject.opened().or(anchor.iter().flatten().next());
            device.map_or(Ok(()), finish).map_err(|failure| {
                Stop(Reason::Failed(format!("no call reported this failure: {failure}")))
            })
        };
        // The panic hook has printed the message, which the parent collects.
        let verdict = catch_unwind(AssertUnwindSafe(run))
            .map_or(Verdict { status: Status::Failed, detail: None }, Verdict::from);
        verdict.tell();
    }
    process::exit(0);
}

/// A running worker. Dropping it ends the process.
#[derive(Debug)]
pub(super) struct Worker {
    child: Child,
    lines: Receiver<String>,
}

impl Worker {
    pub(super) fn start(backend: &str) -> io::Result<Self> {
        Self::start_with(backend, &[])
    }

    pub(super) fn start_with(backend: &str, variables: &[(&str, OsString)]) -> io::Result<Self> {
        let (output, writer) = io::pipe()?;
        let child = Command::new(env::current_exe()?)
            .args(env::args_os().skip(1))
            .env(WORKER_VARIABLE, backend)
            .envs(variables.iter().cloned())
            .stdin(Stdio::piped())
            .stdout(writer.try_clone()?)
            .stderr(writer)
            .spawn()?;
        let (sender, lines) = mpsc::sync_channel(64);
        let worker = Self { child, lines };
        thread::Builder::new().spawn(move || {
            let mut lines = BufReader::new(output).split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| sender.send(String::from_utf8_lossy(&line).into_owned()))
        })?;
        Ok(worker)
    }

    /// Runs `case`. The worker is returned for reuse unless the case failed, which may have damaged it.
    pub(super) fn run(mut self, case: &Case, limit: Duration) -> (Verdict, Option<Self>) {
        let mut output = String::new();
        let answer = self.ask(case, limit, &mut output);
        let verdict = answer.unwrap_or_else(|problem| Verdict::new(Status::Failed, problem));
        if verdict.status != Status::Failed {
            return (verdict, Some(self));
        }
        let detail = format!("{}\n{}", output.trim(), verdict.detail.unwrap_or_default());
        (Verdict::new(Status::Failed, detail.trim().to_owned()), None)
    }

    fn ask(
        &mut self,
        case: &Case,
        limit: Duration,
        output: &mut String,
    ) -> Result<Verdict, String> {
        if let Some(input) = &mut self.child.stdin {
            // If the worker is gone, the end of its output says so below.
            _ = writeln!(input, "{}", case.name());
        }
        let start = Instant::now();
        loop {
            let left = limit.checked_sub(start.elapsed()).ok_or(RecvTimeoutError::Timeout);
            let line = left.and_then(|left| self.lines.recv_timeout(left));
            let line = line.map_err(|silence| match silence {
                RecvTimeoutError::Timeout => format!("it did not finish within {limit:?}"),
                RecvTimeoutError::Disconnected => match self.child.wait() {
                    Ok(status) => format!("its process ended early ({status})"),
                    Err(error) => format!("its process ended early ({error})"),
                },
            })?;
            match line.strip_prefix(VERDICT_PREFIX) {
                Some(json) => return serde_json::from_str(json).map_err(|error| error.to_string()),
                None if output.len() < MAX_OUTPUT_BYTES => output.extend([line.as_str(), "\n"]),
                None => {}
            }
        }
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // A worker exits when its input closes, which lets tools such as sanitizers report on it.
        // One that is stuck gets no longer than this.
        const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
        drop(self.child.stdin.take());
        let start = Instant::now();
        while let Some(left) = EXIT_TIMEOUT.checked_sub(start.elapsed())
            && self.lines.recv_timeout(left).is_ok()
        {}
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
