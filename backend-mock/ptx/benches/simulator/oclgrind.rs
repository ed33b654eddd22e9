//! Timing a launch on Oclgrind, through its `oclgrind-kernel` command.

use std::fmt::Write;
use std::process::Command;
use std::time::Instant;
use std::{fs, io};

use crate::workload::{Parameter, Workload};

/// The seconds that the launch takes. Those of a launch of one block, which is nearly all starting,
/// compiling and reading the data, are taken off.
pub(crate) fn seconds(workload: &Workload, checked: bool) -> io::Result<f64> {
    Ok(run(workload, workload.grid, checked)? - run(workload, [1, 1], checked)?)
}

fn run(workload: &Workload, grid: [u32; 2], checked: bool) -> io::Result<f64> {
    let directory = tempfile::tempdir()?;
    fs::write(directory.path().join("kernels.cl"), include_str!("kernels.cl"))?;
    fs::write(directory.path().join("launch.sim"), description(workload, grid))?;
    let checks = ["--data-races", "--uninitialized"].into_iter().filter(|_| checked);
    let start = Instant::now();
    let mut command = Command::new("oclgrind-kernel");
    let output = command.args(checks).arg("launch.sim").current_dir(&directory).output()?;
    if !output.status.success() || !output.stderr.is_empty() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr)));
    }
    Ok(start.elapsed().as_secs_f64())
}

fn description(workload: &Workload, grid: [u32; 2]) -> String {
    let [x, y] = workload.block;
    let mut text =
        format!("kernels.cl\n{}\n{} {} 1\n{x} {y} 1\n", workload.kernel, grid[0] * x, grid[1] * y);
    for parameter in &workload.parameters {
        _ = match parameter {
            // Its speed does not depend on the values.
            Parameter::Input(data) | Parameter::Updated(data) => {
                writeln!(text, "<size={} fill=1>", data.len())
            }
            Parameter::Output(bytes) => writeln!(text, "<size={bytes} noinit>"),
            Parameter::Float(value) => writeln!(text, "<size=4> {value}"),
            Parameter::Int(value) => writeln!(text, "<size=4> {value}"),
        };
    }
    text
}
