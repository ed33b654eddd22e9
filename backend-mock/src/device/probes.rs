//! What a test can learn of its kernels beside their results: coverage, costs, and who wrote an element.

use std::env;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use twinhal::{AsView, Buffer, Device, Error, ErrorKind, Pod, Result};
use twinhal_machine::{Config, Coverage, Metrics, Sources};
use twinhal_ptx::{Event, Kernel, Recorder, WriteLog};

use super::SimulatedDevice;
use super::control::wrong_device;

const VARIABLE: &str = "TWINHAL_COVERAGE";

/// Which recorders a simulator is to have.
#[derive(Clone, Debug, Default)]
pub(super) struct Wanted {
    pub(super) coverage: bool,
    pub(super) metrics: bool,
    pub(super) sources: Sources,
}

#[derive(Debug)]
pub(super) struct Recorders {
    coverage: Option<Arc<Recorder>>,
    metrics: Option<Arc<Recorder>>,
    /// For the file that the environment names.
    file: Option<(PathBuf, Arc<Recorder>)>,
    sources: Sources,
}

impl Recorders {
    pub(super) fn attach(
        Wanted { coverage, metrics, sources }: Wanted,
        config: &mut Config,
    ) -> Self {
        let file = env::var_os(VARIABLE).filter(|path| !path.is_empty());
        let file = file.map(|path| (path.into(), Recorder::for_coverage()));
        let (coverage, metrics) =
            (coverage.then(Recorder::for_coverage), metrics.then(Recorder::for_costs));
        let all = coverage.iter().chain(&metrics).chain(file.iter().map(|(_, recorder)| recorder));
        config.probes.recorders.extend(all.cloned());
        Self { coverage, metrics, file, sources }
    }

    /// Adds what has run to the file that the environment names, if it does, or says why it cannot.
    pub(super) fn write_file(&self) -> Result<(), String> {
        let Some((path, recorder)) = &self.file else { return Ok(()) };
        let coverage = Coverage::new(&recorder.take(), &self.sources);
        coverage.warning().inspect(|warning| eprintln!("twinhal: {warning}"));
        let merged = coverage.merge_into(path).map(drop);
        merged.map_err(|error| format!("cannot write {VARIABLE}'s {}: {error}", path.display()))
    }
}

impl SimulatedDevice {
    /// Runs the queued work, and takes the coverage since the last call, of the modules that were loaded or used in
    /// that time. It needs [`record_coverage`](crate::Builder::record_coverage), and works after a fault too.
    pub fn take_coverage(&self) -> Result<Coverage> {
        let Recorders { coverage, sources, .. } = &self.simulation.recorders;
        Ok(Coverage::new(&self.recorder(coverage, "coverage")?.take(), sources))
    }

    /// The same for what each line has cost. It needs [`record_metrics`](crate::Builder::record_metrics).
    pub fn take_metrics(&self) -> Result<Metrics> {
        let Recorders { metrics, sources, .. } = &self.simulation.recorders;
        Ok(Metrics::new(&self.recorder(metrics, "metrics")?.take(), sources))
    }

    fn recorder<'a>(&self, recorder: &'a Option<Arc<Recorder>>, of: &str) -> Result<&'a Recorder> {
        self.run_ahead();
        recorder.as_deref().ok_or_else(|| {
            Error::new(ErrorKind::InvalidArgument, format!("the simulator records no {of}"))
                .with_help(format!("build it with `Builder::record_{of}`"))
        })
    }

    /// A fault is left for a wait to report.
    fn run_ahead(&self) {
        _ = self.simulation.call(|machine| machine.run_ahead());
    }

    /// Lists what kernels write to element number `index` of `view` from now on, until the result is dropped. Copies,
    /// fills and twins are not listed.
    pub fn watch<V: AsView>(&self, view: V, index: usize) -> Result<Watch<V::Element>> {
        let element = view.as_view().slice(index..index.saturating_add(1))?.share();
        if element.device() != self.as_any() {
            return Err(wrong_device("the view"));
        }
        // Work that is queued already comes before now.
        self.run_ahead();
        let range = element.address()..element.address() + size_of::<V::Element>() as u64;
        let log = Arc::new(Log { range, writes: Mutex::default() });
        self.simulation.machine.watch(Arc::<Log>::downgrade(&log));
        Ok(Watch { device: self.clone(), log, _element: element })
    }
}

/// The writes to one element, from [`SimulatedDevice::watch`]. It keeps the element's buffer alive.
#[derive(Debug)]
pub struct Watch<T: Pod> {
    device: SimulatedDevice,
    log: Arc<Log>,
    _element: Buffer<T>,
}

/// One thread's write to an element.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Write<T> {
    /// What it has stored, or an atomic's operand. Absent if it has written only a part of the element.
    pub value: Option<T>,
    /// Its kernel's name.
    pub kernel: String,
    /// The thread and the line. The action is "write", or an atomic's, such as "atomic add".
    pub event: Event,
}

impl<T: Pod> Watch<T> {
    /// Runs the queued work, and gives the last 1,000 writes, oldest first.
    pub fn writes(&self) -> Vec<Write<T>> {
        self.device.run_ahead();
        let write = |write: &twinhal_ptx::Write| Write {
            value: write.bytes_at(&self.log.range).map(bytemuck::pod_read_unaligned),
            kernel: write.kernel.clone(),
            event: write.event.clone(),
        };
        self.log.writes.lock().latest.iter().map(write).collect()
    }

    /// Runs the queued work, and says how many writes there have been.
    pub fn count(&self) -> u64 {
        self.device.run_ahead();
        self.log.writes.lock().count
    }
}

#[derive(Debug)]
struct Log {
    range: Range<u64>,
    writes: Mutex<WriteLog>,
}

impl twinhal_machine::Watch for Log {
    fn range(&self, _: &Kernel, _: &[u8]) -> Option<Range<u64>> {
        Some(self.range.clone())
    }

    fn record(&self, _: Range<u64>, writes: WriteLog) {
        self.writes.lock().append(writes);
    }
}
