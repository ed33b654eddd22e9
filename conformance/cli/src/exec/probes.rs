//! Gathers what the command's processes have measured.

use std::io::{self, Write};

use twinhal::{Error, ErrorKind, Result};
use twinhal_dropin::{Probes, WatchedElement};
use twinhal_mock::Coverage;

use super::Exec;
use crate::exit::print_diagnostic;
use crate::findings::Finding;
use crate::probes::list_writes;

impl Exec {
    pub(super) fn probes(&self) -> Probes {
        let element = |watch: &super::Watched| WatchedElement {
            kernel: watch.kernel.clone(),
            parameter: watch.parameter - 1,
            bytes: watch.offset..watch.offset + watch.element.size as u64,
        };
        Probes {
            directory: None,
            coverage: self.probes.needs_coverage(),
            metrics: self.probes.needs_metrics(),
            traps_nan: self.probes.trap_nan,
            watches: self.watches.iter().map(element).collect(),
        }
    }

    /// It prints on standard error, as standard output is the command's. Gives the lines that pass a limit.
    pub(super) fn report_measurements(
        &self,
        probes: &Probes,
        has_failed: bool,
    ) -> Result<Vec<Finding>> {
        let failed =
            |cause| Error::new(ErrorKind::Io, format!("cannot read what was measured: {cause}"));
        let (all, mut coverage) =
            (probes.take_measurements().map_err(failed)?, Coverage::default());
        for measured in &all {
            coverage.merge(Coverage::from_lcov(&measured.lcov).map_err(failed)?);
        }
        for (index, watch) in self.watches.iter().enumerate() {
            let writes = || all.iter().filter_map(|measured| measured.writes.get(index));
            let latest = writes().flat_map(|writes| &writes.latest);
            let latest =
                Vec::from_iter(latest.map(|(bytes, event)| {
                    (bytes.as_deref().map(watch.element.decode), event.clone())
                }));
            if writes().all(|writes| writes.launches == 0) {
                let (kernel, number) = (&watch.kernel, watch.parameter);
                print_diagnostic(
                    "warning",
                    format_args!(
                        "no launch of a kernel `{kernel}` had a pointer for argument {number}"
                    ),
                );
            } else {
                print_diagnostic(
                    "note",
                    list_writes(&watch.text, writes().map(|writes| writes.count).sum(), &latest),
                );
            }
        }
        let metrics = all.into_iter().flat_map(|measured| measured.costs).collect();
        self.probes.report(coverage, &metrics, has_failed, |text| {
            _ = writeln!(io::stderr(), "{text}");
            Ok(())
        })
    }
}

/// Says where the kernels were that a signal has come in the middle of.
pub(super) fn report_running(probes: &Probes) {
    probes.take_running().into_iter().for_each(crate::exit::print_interruption);
}
