//! The simulator's speed beside Oclgrind's, how its time grows, and what checking costs in memory.
//!
//! ```text
//! cargo bench -p twinhal-examples --bench simulator [-- oclgrind | scaling | memory]
//! ```

mod oclgrind;
mod workload;

use std::error::Error;
use std::process::Command;
use std::time::Instant;
use std::{env, fs};

use twinhal::{Argument, Device, Operand, Platform};
use twinhal_mock::{Checks, Simulator};
use workload::{Parameter, Workload};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// Tells a child process which workload to measure the memory of.
const MEMORY_OF: &str = "TWINHAL_BENCH_MEMORY_OF";

fn main() -> Result {
    if let Ok(index) = env::var(MEMORY_OF) {
        return memory_of(&Workload::ALL[index.parse::<usize>()?]());
    }
    let chosen: Vec<_> = env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let tables: [(_, fn() -> Result); 3] =
        [("oclgrind", beside_oclgrind), ("scaling", scaling), ("memory", memory)];
    for (name, table) in tables {
        if chosen.is_empty() || chosen.iter().any(|word| word == name) {
            table()?;
            println!();
        }
    }
    Ok(())
}

/// The seconds from submitting the launch to its end, on a new simulator. The result is checked.
fn seconds(workload: &Workload, checks: Checks) -> Result<f64> {
    let device = Simulator::builder().checks(checks).build().open(0)?;
    let kernel = device.load(include_str!("kernels.ptx"))?.untyped(workload.kernel)?;
    let stream = device.stream()?;
    let buffers = workload.parameters.iter().map(|parameter| match parameter {
        Parameter::Input(data) | Parameter::Updated(data) => stream.upload(data),
        Parameter::Output(len) => stream.alloc(*len),
        Parameter::Float(_) | Parameter::Int(_) => stream.alloc(0),
    });
    let buffers = buffers.collect::<twinhal::Result<Vec<_>>>()?;
    let mut result = &buffers[0];
    let arguments: Vec<_> = (workload.parameters.iter().zip(&buffers))
        .map(|(parameter, buffer)| match *parameter {
            Parameter::Input(_) => Operand::read(buffer.view()).into(),
            Parameter::Updated(_) | Parameter::Output(_) => {
                result = buffer;
                Operand::write(buffer.view()).into()
            }
            Parameter::Float(value) => Argument::value(value),
            Parameter::Int(value) => Argument::value(value as i32),
        })
        .collect();
    stream.synchronize()?;

    let start = Instant::now();
    // SAFETY: each workload's sizes keep its kernel inside its buffers.
    unsafe { stream.launch_unchecked(&kernel, workload.launch, &arguments, &[])? };
    stream.synchronize()?;
    let seconds = start.elapsed().as_secs_f64();
    assert!(stream.download(result)? == workload.expected, "{} is wrong", workload.title);
    Ok(seconds)
}

fn median_seconds(workload: &Workload, checks: Checks, runs: usize) -> Result<f64> {
    let mut times = (0..runs).map(|_| seconds(workload, checks)).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times[runs / 2])
}

fn beside_oclgrind() -> Result {
    println!("| kernel | checks | Oclgrind | twinhal | ratio |\n|---|---|---|---|---|");
    for workload in Workload::ALL.map(|make| make()) {
        for (name, checks) in [("all", Checks::ALL), ("none", Checks::NONE)] {
            let theirs = oclgrind::seconds(&workload, checks == Checks::ALL)
                .map_err(|error| format!("cannot run oclgrind-kernel: {error}"))?;
            let ours = median_seconds(&workload, checks, 15)?;
            let (title, ratio) = (workload.title, theirs / ours);
            println!("| {title} | {name} | {theirs:.2} s | {:.1} ms | {ratio:.0}× |", ours * 1e3);
        }
    }
    Ok(())
}

fn scaling() -> Result {
    println!("| blocks | saxpy, µs a block | tree reduction, µs a block |\n|---|---|---|");
    for blocks in [4096, 16_384, 65_536, 262_144] {
        print!("| {blocks} |");
        for make in [Workload::saxpy, Workload::reduce] {
            print!(
                " {:.1} |",
                median_seconds(&make(blocks), Checks::ALL, 3)? * 1e6 / blocks as f64
            );
        }
        println!();
    }
    Ok(())
}

/// Each row has a process of its own, as an allocator keeps what an earlier row has freed.
fn memory() -> Result {
    println!("| kernel | its buffers | peak added by checks | ratio |\n|---|---|---|---|");
    for index in 0..Workload::ALL.len() {
        let status =
            Command::new(env::current_exe()?).env(MEMORY_OF, index.to_string()).status()?;
        assert!(status.success());
    }
    Ok(())
}

fn memory_of(workload: &Workload) -> Result {
    // The peak only ever rises, so the run without checks goes first.
    let peak = |checks| -> Result<f64> {
        seconds(workload, checks)?;
        let status = fs::read_to_string("/proc/self/status")?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        Ok(line.ok_or("the system tells no peak")?.trim().parse::<f64>()? / 1024.0)
    };
    let plain = peak(Checks::NONE)?;
    let (added, buffers) =
        (peak(Checks::ALL)? - plain, workload.bytes() as f64 / f64::from(1 << 20));
    println!(
        "| {} | {buffers:.2} MiB | {added:.2} MiB | {:.1}× |",
        workload.title,
        added / buffers
    );
    Ok(())
}
