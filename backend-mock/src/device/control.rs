//! What a test can do to a simulated device, beyond using it.

use std::mem;
use std::sync::Arc;

use twinhal::backend::mark_reported;
use twinhal::{AsView, Device, Error, ErrorKind, Result};
use twinhal_machine::{RankFault, Work};
use twinhal_ptx::Finding;

use super::{SimulatedDevice, Simulation};
use crate::error::from_machine;
use crate::storage::Disk;
use crate::stream::Stream;

/// Keeps a stream, or the whole simulator, from starting work until it is dropped.
///
/// A wait for that work fails with [`ErrorKind::Deadlock`] if no other thread drops the hold within
/// the simulator's [patience](crate::Builder::patience).
#[derive(Debug)]
#[must_use = "work goes on as soon as the hold is dropped"]
pub struct Hold {
    simulation: Arc<Simulation>,
    inner: Option<twinhal_machine::Hold>,
}

impl Drop for Hold {
    fn drop(&mut self) {
        let inner = self.inner.take();
        if !self.simulation.process.is_current() {
            // In a forked child the machine may be locked for good.
            return mem::forget(inner);
        }
        drop(inner);
        if self.simulation.status().is_ok() {
            super::end::end_again(&self.simulation);
        }
    }
}

impl SimulatedDevice {
    /// Stops all of the simulator's GPUs from starting any work, except through [`step`](Self::step).
    pub fn pause(&self) -> Result<Hold> {
        self.simulation.call(|machine| machine.pause()).map(|hold| self.wrap(hold))
    }

    /// Stops `stream` from starting any work. Other streams go on.
    pub fn hold(&self, stream: &twinhal::Stream) -> Result<Hold> {
        let hold = twinhal::backend::stream_as(stream, |Stream { inner, .. }: &Stream| {
            let is_ours = Arc::ptr_eq(inner.machine(), &self.simulation.machine);
            is_ours.then(|| self.simulation.call(|_| inner.hold()))
        });
        hold.flatten().ok_or_else(|| wrong_device("the stream"))?.map(|hold| self.wrap(hold))
    }

    fn wrap(&self, hold: twinhal_machine::Hold) -> Hold {
        Hold { simulation: Arc::clone(&self.simulation), inner: Some(hold) }
    }

    /// Runs the next command or graph node of the schedule, even while the device is paused.
    /// Returns whether there was one that could run.
    ///
    /// A launch with a [`Concurrent`](twinhal::Concurrent) argument takes several steps if it waits
    /// or runs long.
    pub fn step(&self) -> Result<bool> {
        self.simulation.call(|machine| machine.step()).inspect_err(|_| self.report_loss())
    }

    /// Runs all the work that is queued on its simulator. It fails if the device is lost by then,
    /// or with the oldest failed transfer or host function's panic that no call has returned, which
    /// no later wait repeats.
    ///
    /// It orders nothing for the order check.
    pub fn finish(&self) -> Result<()> {
        self.health()?;
        let finished = self.simulation.call(|machine| machine.synchronize(Work::All));
        finished.inspect_err(|_| self.report_loss())?;
        let oldest = self.simulation.failures.unreported().into_iter().next();
        oldest.map_or(Ok(()), Err).inspect_err(mark_reported)
    }

    /// Passes a loss, if there is one, through a call of the device, which then knows of it too.
    fn report_loss(&self) {
        _ = self.free_memory();
    }

    /// Takes what the checks have found in the work that has run, under
    /// [`collect_findings`](crate::Builder::collect_findings). The one that lost the device, if any,
    /// is last. At most 10,000 are kept.
    pub fn take_findings(&self) -> Vec<Finding> {
        let mut findings = self.simulation.machine.take_findings();
        findings.extend(self.simulation.failures.take_fatal_finding());
        findings
    }

    /// Takes what kernels have printed, under [`keep_output`](crate::Builder::keep_output). Bytes
    /// that are not UTF-8 become U+FFFD, as they do not in
    /// [`take_output_bytes`](Self::take_output_bytes).
    pub fn take_output(&self) -> String {
        String::from_utf8_lossy(&self.take_output_bytes()).into_owned()
    }

    /// Like [`take_output`](Self::take_output), but gives the bytes as they were printed.
    pub fn take_output_bytes(&self) -> Vec<u8> {
        self.simulation.machine.take_output()
    }

    /// The index of the first element that is unwritten, wholly or in part, or that was computed
    /// from something unwritten. It sees only the work that has run, so synchronize first.
    pub fn first_unwritten<V: AsView>(&self, view: V) -> Result<Option<usize>> {
        let view = view.as_view();
        if view.share().device() != self.as_any() {
            return Err(wrong_device("the view"));
        }
        let (start, size) = (view.address(), size_of::<V::Element>() as u64);
        let found = self.simulation.call(|machine| {
            machine.with_memory(|memory| memory.first_unwritten(start, view.len() as u64 * size))
        })?;
        Ok(found.map_err(from_machine)?.map(|address| ((address - start) / size) as usize))
    }

    /// Reports what a download of `view` would, and downloads nothing: a result that is computed from
    /// something undefined. It sees only the work that has run, so synchronize first.
    pub fn check_download<V: AsView>(&self, view: V) -> Result<()> {
        let view = view.as_view();
        if view.share().device() != self.as_any() {
            return Err(wrong_device("the view"));
        }
        let bytes = (view.len() * size_of::<V::Element>()) as u64;
        let checked = self.simulation.call(|machine| machine.check_download(view.address(), bytes));
        checked.inspect_err(|_| self.report_loss())
    }

    /// Gives `fault` to every rank that this GPU is or becomes, in place of an earlier fault of its kind.
    pub fn inject_rank_fault(&self, fault: RankFault) -> Result<()> {
        self.simulation.call(|machine| machine.inject_rank_fault(self.info().ordinal, fault))
    }

    /// The storage of its simulator, for in-memory files, routes and faults.
    pub fn disk(&self) -> &Disk {
        &self.simulation.disk
    }

    /// The host memory that the contents of the simulator's GPUs take now, in bytes.
    pub fn host_bytes(&self) -> Result<u64> {
        self.simulation.call(|machine| machine.with_memory(|memory| memory.host_bytes()))
    }
}

pub(super) fn wrong_device(what: &str) -> Error {
    Error::new(ErrorKind::WrongDevice, format!("{what} belongs to another device"))
}
