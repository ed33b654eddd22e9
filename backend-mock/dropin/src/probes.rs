//! What a process leaves for `twinhal exec` of its coverage, its costs, its watches and its slow launches.

use std::collections::VecDeque;
use std::fs::{self, OpenOptions};
use std::io::{self, IsTerminal, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process;
use std::sync::{Arc, OnceLock};
use std::time::UNIX_EPOCH;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use twinhal_machine::{Config, Coverage, LineCost, Machine, Metrics, Sources, Watch};
use twinhal_ptx::{Kernel, Monitor, Progress, Recorder, WriteLog};

/// How the names of its files start.
const MEASURED: &str = "measured-";
const RUNNING: &str = "running-";

static PROBES: OnceLock<Attached> = OnceLock::new();

/// What observes the kernels of each process.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Probes {
    /// Where the processes leave their [`Measurement`]s, and say what is [`running`](Self::take_running).
    pub directory: Option<PathBuf>,
    /// Whether lines and branches are counted.
    pub coverage: bool,
    /// Whether their costs are.
    pub metrics: bool,
    /// Whether a NaN that is made from numbers is a finding.
    pub traps_nan: bool,
    /// The elements whose writes are listed.
    pub watches: Vec<WatchedElement>,
}

/// Some bytes that an argument of a kernel points to, in each of its launches.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WatchedElement {
    /// The kernel's symbol or C++ name.
    pub kernel: String,
    /// The parameter's position, from 0.
    pub parameter: usize,
    /// How far they are from that pointer.
    pub bytes: Range<u64>,
}

/// What a process has measured.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Measurement {
    /// Its coverage, as a tracefile.
    pub lcov: String,
    /// Its metrics.
    pub costs: Vec<LineCost>,
    /// For each watch.
    pub writes: Vec<Writes>,
}

/// What one watch has seen.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Writes {
    /// How many launches it has applied to.
    pub launches: u64,
    /// How many writes they have made.
    pub count: u64,
    /// The last of those: the element's bytes if all were written, and the thread and line.
    pub latest: VecDeque<(Option<Vec<u8>>, String)>,
}

impl Probes {
    /// Takes what the processes have measured.
    pub fn take_measurements(&self) -> io::Result<Vec<Measurement>> {
        let texts = self.take_files(MEASURED)?;
        texts
            .iter()
            .flat_map(|text| text.lines())
            .map(|line| Ok(serde_json::from_str(line)?))
            .collect()
    }

    /// Takes a sentence for each launch that was running or waiting a moment ago.
    pub fn take_running(&self) -> Vec<String> {
        self.take_files(RUNNING).unwrap_or_default()
    }

    fn take_files(&self, prefix: &str) -> io::Result<Vec<String>> {
        let Some(directory) = &self.directory else { return Ok(Vec::new()) };
        let is_one = |path: &PathBuf| {
            path.file_name().is_some_and(|it| it.to_string_lossy().starts_with(prefix))
        };
        let mut paths =
            Vec::from_iter(fs::read_dir(directory)?.flatten().map(|it| it.path()).filter(is_one));
        paths.sort();
        paths
            .iter()
            .map(|path| fs::read_to_string(path).inspect(|_| _ = fs::remove_file(path)))
            .collect()
    }

    /// Makes the machine of this process, with these probes.
    pub(crate) fn attach(
        &self,
        mut config: Config,
        new: impl FnOnce(Config) -> Arc<Machine>,
    ) -> Arc<Machine> {
        let Some(directory) = self.directory.clone() else { return new(config) };
        let watcher = |(index, element): (usize, &WatchedElement)| {
            // A later process may get the same number.
            let now = UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
            let name = format!("{now:020}-{}-{index}", process::id());
            let mut measured = Measurement::default();
            measured.writes.resize_with(index + 1, Writes::default);
            let (element, directory, measured) =
                (element.clone(), directory.clone(), measured.into());
            Arc::new(Watcher { element, directory, name, measured })
        };
        let attached = PROBES.get_or_init(|| Attached {
            coverage: self.coverage.then(Recorder::for_coverage),
            metrics: self.metrics.then(Recorder::for_costs),
            watchers: self.watches.iter().enumerate().map(watcher).collect(),
            directory: directory.clone(),
        });
        config.probes.recorders.extend(attached.coverage.iter().chain(&attached.metrics).cloned());
        config.probes.traps_nan = self.traps_nan;
        config.probes.monitor = Some(Arc::new(Announcer(directory)));
        let machine = new(config);
        attached
            .watchers
            .iter()
            .for_each(|watcher| machine.watch(Arc::<Watcher>::downgrade(watcher)));
        machine
    }
}

struct Attached {
    coverage: Option<Arc<Recorder>>,
    metrics: Option<Arc<Recorder>>,
    watchers: Vec<Arc<Watcher>>,
    directory: PathBuf,
}

/// Leaves what has been measured since the last call, as the process may be about to end.
pub(crate) fn flush() {
    let Some(Attached { coverage, metrics, directory, .. }) = PROBES.get() else { return };
    if coverage.is_none() && metrics.is_none() {
        return;
    }
    let (mut measured, sources) = (Measurement::default(), Sources::default());
    if let Some(coverage) = coverage.as_ref().map(|it| Coverage::new(&it.take(), &sources)) {
        coverage.warning().inspect(|warning| _ = writeln!(io::stderr(), "warning: {warning}"));
        measured.lcov = coverage.to_lcov();
    }
    if let Some(recorder) = metrics {
        measured.costs = Metrics::new(&recorder.take(), &sources).lines().to_vec();
    }
    let append = |path: &Path| {
        let line = serde_json::to_string(&measured)? + "\n";
        OpenOptions::new().create(true).append(true).open(path)?.write_all(line.as_bytes())
    };
    append(&directory.join(format!("{MEASURED}{:010}", process::id())))
        .unwrap_or_else(warn_of_loss);
}

fn warn_of_loss(error: io::Error) {
    _ = writeln!(io::stderr(), "warning: cannot keep what this process has measured: {error}");
}

/// Writes the file with that `prefix` and `name` so that no reader finds a part of it.
fn replace(directory: &Path, prefix: &str, name: &str, text: &str) -> io::Result<()> {
    let draft = directory.join(name);
    fs::write(&draft, text)
        .and_then(|()| fs::rename(draft, directory.join(format!("{prefix}{name}"))))
}

/// It rewrites a file of its own after each launch, as a test that finds a wrong value often aborts.
#[derive(Debug)]
struct Watcher {
    element: WatchedElement,
    directory: PathBuf,
    name: String,
    /// Its own writes are the last in this.
    measured: Mutex<Measurement>,
}

impl Watch for Watcher {
    fn range(&self, kernel: &Kernel, arguments: &[u8]) -> Option<Range<u64>> {
        let WatchedElement { kernel: name, parameter, bytes } = &self.element;
        let parameter =
            kernel.signature().parameters.get(*parameter).filter(|_| kernel.is_named(name))?;
        let value = arguments.get(parameter.offset as usize..)?.get(..parameter.size as usize)?;
        let pointer = u64::from_le_bytes(*value.first_chunk()?);
        Some(pointer.checked_add(bytes.start)?..pointer.checked_add(bytes.end)?)
    }

    fn record(&self, range: Range<u64>, log: WriteLog) {
        let measured = &mut *self.measured.lock();
        let Some(Writes { launches, count, latest }) = measured.writes.last_mut() else { return };
        (*launches, *count) = (*launches + 1, *count + log.count);
        let describe = |write: &twinhal_ptx::Write| {
            (
                write.bytes_at(&range).map(Vec::from),
                format!("{}, in launch {launches}", write.event),
            )
        };
        latest.extend(log.latest.iter().map(describe));
        latest.drain(..latest.len().saturating_sub(WriteLog::KEPT));
        let text = serde_json::to_string(measured).map_err(io::Error::from);
        text.and_then(|text| replace(&self.directory, MEASURED, &self.name, &text))
            .unwrap_or_else(warn_of_loss);
    }
}

/// Keeps a file for each slow launch, and a line on a terminal. It is the process that draws that, as the line has
/// to be gone before the program prints anything more.
#[derive(Debug)]
struct Announcer(PathBuf);

impl Monitor for Announcer {
    fn update(&self, launch: u64, progress: Option<Progress>) {
        let (name, text) =
            (format!("{:010}-{launch}", process::id()), progress.map(|it| it.to_string()));
        // All that is lost is a note.
        _ = match &text {
            Some(text) => replace(&self.0, RUNNING, &name, text),
            None => fs::remove_file(self.0.join(format!("{RUNNING}{name}"))),
        };
        if io::stderr().is_terminal() {
            // It saves the cursor, writes without wrapping, and goes back.
            let text = text.unwrap_or_default().replace(char::is_control, "?");
            _ = io::stderr()
                .write_all(format!("\x1b7\x1b[K\x1b[?7l{text}\x1b[?7h\x1b8").as_bytes());
        }
    }
}
