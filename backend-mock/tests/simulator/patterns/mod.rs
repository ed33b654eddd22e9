//! The sectors and bank conflicts of many patterns of access, beside what Nsight Compute has counted on an H100.

use std::collections::BTreeMap;
use std::panic::catch_unwind;

use twinhal::{Argument, Device, Launch, Operand, Platform, Result};
use twinhal_mock::{Metrics, Simulator};

fn measure(kernel: &str) -> Result<Metrics> {
    let device = Simulator::builder().record_metrics().build().open(0)?;
    let (stream, kernel) =
        (device.stream()?, device.load(include_str!("patterns.ptx"))?.untyped(kernel)?);
    let (input, output) = (stream.zeros::<u8>(4 << 16)?, stream.zeros::<u8>(4 << 16)?);
    let arguments: [Argument<'_>; 2] =
        [Operand::read(input.slice(..)?).into(), Operand::write(output.slice(..)?).into()];
    // SAFETY: the simulator stops a kernel that leaves its operands.
    unsafe { stream.launch_unchecked(&kernel, Launch::new(4, 256), &arguments[..], &[]) }?;
    stream.synchronize().and_then(|()| device.take_metrics())
}

/// Each kernel's row of the recording, by the names of the columns.
fn recorded() -> Vec<BTreeMap<&'static str, &'static str>> {
    let mut rows = include_str!("h100.csv").lines().map(|row| row.split(','));
    let names = rows.next().unwrap();
    rows.map(|row| names.clone().zip(row).collect()).collect()
}

#[test]
fn each_count_is_within_5_percent_of_nsight_computes() -> Result<()> {
    let (rows, mut differences) = (recorded(), Vec::new());
    assert_eq!(rows.len(), include_str!("patterns.ptx").matches(".entry").count());
    for row in rows {
        let count = |name: &str| row[name].parse::<f64>().unwrap();
        let global = |what| {
            let each = ["ld", "st", "red", "atom"]
                .map(|op| format!("l1tex__t_{what}_pipe_lsu_mem_global_op_{op}.sum"));
            each.iter().map(|name| count(name)).sum::<f64>()
        };
        let conflicts = count("l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum");
        let (kernel, cost) = (row["Kernel Name"], measure(row["Kernel Name"])?.total());
        for (what, own, gpus) in [
            ("requests", cost.global_requests, global("requests")),
            ("sectors", cost.global_sectors, global("sectors")),
            ("conflicts", cost.bank_conflicts, conflicts),
        ] {
            if (own as f64 - gpus).abs() > 0.05 * gpus {
                differences.push(format!("{kernel}: {own} {what}, and {gpus} on the H100"));
            }
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
    Ok(())
}

#[test]
fn the_assertions_tell_three_transposes_apart() -> Result<()> {
    let passes = |kernel| -> Result<_> {
        let metrics = measure(kernel)?;
        let is_coalesced = catch_unwind(|| metrics.assert_sectors_per_request_at_most(4.0)).is_ok();
        Ok([is_coalesced, catch_unwind(|| metrics.assert_no_bank_conflicts()).is_ok()])
    };
    assert_eq!(passes("naive_transpose")?, [false, true]);
    assert_eq!(passes("tiled_transpose")?, [true, false]);
    assert_eq!(passes("padded_transpose")?, [true, true]);
    Ok(())
}
