//! What `twinhal exec` costs: one program on the CUDA backend under it, and on `twinhal-mock`.
//!
//! ```text
//! cargo bench -p twinhal-cli --bench exec
//! ```
//!
//! Kernels are timed by the CPU time of all of a process's threads, which a busy host disturbs least.

use std::env;
use std::error::Error;
use std::process::Command;
use std::time::{Duration, Instant};

use cpu_time::ProcessTime;
use twinhal::{Argument, Device, Launch, Operand, Platform};
use twinhal_cuda::Cuda;
use twinhal_mock::Simulator;

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

const PTX: &str = include_str!("../../../backend-mock/ptx/benches/simulator/kernels.ptx");
const ROUNDS: usize = 9;

/// A title, a kernel, the length of its problem, and how often it is launched.
const WORKLOADS: [(&str, &str, usize, usize); 4] = [
    ("saxpy, 2²⁰ floats", "saxpy", 1 << 20, 1),
    ("tiled SGEMM, 256³", "sgemm", 256, 1),
    ("tree reduction, 2²⁰ floats", "reduce", 1 << 20, 1),
    ("1,000 launches of saxpy, 256 floats", "saxpy", 256, 1000),
];

fn main() -> Result {
    match &Vec::from_iter(env::args())[..] {
        [_, backend, work] if backend == "mock" => run(&Simulator::new().open(0)?, work),
        [_, backend, work] if backend == "cuda" => run(&Cuda::new().open(0)?, work),
        _ => print_table(),
    }
}

fn print_table() -> Result {
    println!("| work | through the HAL | under `exec` | ratio |\n|---|--:|--:|--:|");
    let titles = WORKLOADS.map(|(title, ..)| title);
    for work in ["a process that opens a device"].into_iter().chain(titles) {
        let mut best = [Duration::MAX; 2];
        for _ in 0..ROUNDS {
            let (mut direct, mut under_exec) =
                (Command::new(env::current_exe()?), Command::new(env!("CARGO_BIN_EXE_twinhal")));
            direct.args(["mock", work]);
            under_exec.arg("exec").arg(env::current_exe()?).args(["cuda", work]);
            best = [best[0].min(time(direct)?), best[1].min(time(under_exec)?)];
        }
        let [direct, under_exec] = best.map(|time| time.as_secs_f64() * 1e3);
        println!("| {work} | {direct:.1} ms | {under_exec:.1} ms | {:.2} |", under_exec / direct);
    }
    Ok(())
}

/// The seconds that the process prints, or else those that it takes.
fn time(mut command: Command) -> Result<Duration> {
    let start = Instant::now();
    let output = command.output()?;
    assert!(output.status.success(), "{output:?}");
    let printed = str::from_utf8(&output.stdout)?.trim().parse();
    Ok(printed.map_or(start.elapsed(), Duration::from_secs_f64))
}

fn run(device: &impl Device, work: &str) -> Result {
    let Some(&(_, name, n, launches)) = WORKLOADS.iter().find(|(title, ..)| *title == work) else {
        return Ok(());
    };
    let (kernel, stream) = (device.load(PTX)?.untyped(name)?, device.stream()?);
    let len = if name == "sgemm" { n * n } else { n };
    let (ones, result) = (stream.upload(&vec![1_f32; len])?, stream.zeros::<f32>(len)?);
    let (input, output) = (|| Operand::read(ones.view()).into(), Operand::write(result.view()));
    let (count, tiles) = (Argument::value(n as i32), n as u32 / 16);
    let (launch, arguments, first) = match name {
        "saxpy" => {
            let arguments = vec![input(), output.into(), Argument::value(1_f32), count];
            (Launch::linear(n), arguments, launches)
        }
        "sgemm" => {
            (Launch::new((tiles, tiles), (16, 16)), vec![input(), input(), output.into(), count], n)
        }
        _ => (Launch::linear(n), vec![input(), output.into(), count], 256),
    };
    stream.synchronize()?;

    let start = ProcessTime::now();
    for _ in 0..launches {
        // SAFETY: the sizes keep each kernel inside its buffers.
        unsafe { stream.launch_unchecked(&kernel, launch, &arguments, &[])? };
    }
    stream.synchronize()?;
    println!("{}", start.elapsed().as_secs_f64());
    assert_eq!(stream.download(&result)?[0], first as f32);
    Ok(())
}
