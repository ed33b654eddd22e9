//! The simulator's speed beside its peers', how its time grows, and what checking costs in memory.
//!
//! ```text
//! cargo bench -p twinhal-ptx --bench simulator [-- TABLE... KERNEL... --cpu-time --interpreter]
//! ```
//!
//! The tables are `pocl`, `numpy`, `printf`, `oclgrind`, `cores`, `scaling`, `probes` and `memory`. Naming kernels
//! leaves the others out of `pocl`, `cores` and `probes`. `--interpreter` tries no launch in lockstep.

mod engine;
mod numpy;
mod oclgrind;
mod pocl;
mod timing;
mod workload;

use std::error::Error;
use std::num::NonZero;
use std::process::Command;
use std::{env, fs, thread};

use pocl::Pocl;
use twinhal_ptx::{Checks, Probes, Recorder};
use workload::{TWINS, Workload};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// Tells a child process which workload to measure the memory of.
const MEMORY_OF: &str = "TWINHAL_BENCH_MEMORY_OF";

/// How many of the kernels the slower tables have.
const FEW: usize = 3;

/// Kernels that strain different parts of sharing a grid, with their sizes.
const LARGE_GRIDS: [(&str, usize); 12] = [
    ("sgemm", 512),
    ("wmma_product", 1024),
    ("reduce", 1 << 23),
    ("radix_sort", 1 << 20),
    ("saxpy", 1 << 24),
    ("transpose", 4096),
    ("histogram", 1 << 22),
    ("scatter_add", 1 << 22),
    ("permute", 1 << 21),
    ("sum_by_last_block", 1 << 24),
    ("look_back_scan", 1 << 22),
    ("bfs", 1 << 19),
];

fn main() -> Result {
    if let Ok(index) = env::var(MEMORY_OF) {
        return memory_of(&large(index.parse()?));
    }
    let tables: [(_, fn() -> Result); 8] = [
        ("pocl", beside_pocl),
        ("numpy", beside_numpy),
        ("printf", printing),
        ("oclgrind", beside_oclgrind),
        ("cores", on_all_cores),
        ("scaling", scaling),
        ("probes", with_probes),
        ("memory", memory),
    ];
    for (_, table) in chosen(&tables) {
        table()?;
        println!();
    }
    Ok(())
}

/// Those of `all` that the command line names, or else all.
fn chosen<T: Copy>(all: &[(&'static str, T)]) -> Vec<(&'static str, T)> {
    let named = all.iter().filter(|(name, _)| env::args().any(|word| word == *name));
    let named = Vec::from_iter(named.copied());
    if named.is_empty() { all.to_vec() } else { named }
}

fn large(index: usize) -> Workload {
    let (kernel, [_, size]) = TWINS[index];
    Workload::new(kernel, size)
}

fn median_seconds(workload: &Workload, checks: Checks) -> Result<f64> {
    timing::median(|| Ok(engine::run(workload, checks)?.0))
}

fn beside_pocl() -> Result {
    let pocl = Pocl::open().map_err(|error| format!("cannot start PoCL: {error}"))?;
    println!("| kernel | small: PoCL | unchecked | checked | large: PoCL | unchecked | checked |");
    println!("|---|--:|--:|--:|--:|--:|--:|");
    let (kernels, mut products) = (chosen(&TWINS), [[1.0; 2]; 2]);
    for &(kernel, sizes) in &kernels {
        print!("| `{kernel}` |");
        for (size, products) in sizes.into_iter().zip(&mut products) {
            let workload = Workload::new(kernel, size);
            let (theirs, expected) = pocl.run(&workload)?;
            print!(" {:.3} ms |", theirs * 1e3);
            for (checks, product) in [Checks::NONE, Checks::ALL].into_iter().zip(products) {
                let ours = timing::median(|| {
                    let (seconds, written) = engine::run(&workload, checks)?;
                    assert!(workload.results.agree(&written, &expected), "{kernel} is wrong");
                    Ok(seconds)
                })?;
                print!(" {:.1}× |", ours / theirs);
                *product *= ours / theirs;
            }
        }
        println!();
    }
    let means = products.map(|size| size.map(|all: f64| all.powf(1.0 / kernels.len() as f64)));
    let cells = means.map(|[unchecked, checked]| format!(" | {unchecked:.1}× | {checked:.1}× |"));
    println!("| geometric mean |{}", cells.concat());
    Ok(())
}

fn beside_numpy() -> Result {
    println!("| `wmma` product | NumPy | unchecked | checked |\n|---|--:|--:|--:|");
    for n in [256, 1024] {
        let theirs =
            numpy::product_seconds(n).map_err(|error| format!("cannot run NumPy: {error}"))?;
        print!("| {n}³ | {:.2} ms |", theirs * 1e3);
        let workload = Workload::new("wmma_product", n);
        for checks in [Checks::NONE, Checks::ALL] {
            print!(" {:.0}× |", median_seconds(&workload, checks)? / theirs);
        }
        println!();
    }
    Ok(())
}

fn printing() -> Result {
    const LINES: usize = 8192;
    let seconds = median_seconds(&Workload::new("print_lines", LINES), Checks::ALL)?;
    println!("A line of `printf` takes {:.2} µs.", seconds * 1e6 / LINES as f64);
    Ok(())
}

fn beside_oclgrind() -> Result {
    println!("| kernel | checks | Oclgrind | twinhal | ratio |\n|---|---|---|---|---|");
    for workload in (0..FEW).map(large) {
        for (name, checks) in [("all", Checks::ALL), ("none", Checks::NONE)] {
            let theirs = oclgrind::seconds(&workload, checks == Checks::ALL)
                .map_err(|error| format!("cannot run oclgrind-kernel: {error}"))?;
            let ours = median_seconds(&workload, checks)?;
            let (kernel, ratio) = (workload.kernel, theirs / ours);
            let ours = ours * 1e3;
            println!("| `{kernel}` | {name} | {theirs:.2} s | {ours:.1} ms | {ratio:.0}× |");
        }
    }
    Ok(())
}

fn on_all_cores() -> Result {
    let cores = thread::available_parallelism()?;
    println!("| kernel | size | one thread | {cores} threads | ratio |\n|---|--:|--:|--:|--:|");
    for (kernel, size) in chosen(&LARGE_GRIDS) {
        let (workload, mut first) = (Workload::new(kernel, size), None);
        let mut seconds = |threads| {
            timing::median(|| {
                let (seconds, written) = engine::run_on(&workload, Checks::ALL, Some(threads))?;
                assert!(
                    *first.get_or_insert_with(|| written.clone()) == written,
                    "{kernel} varies"
                );
                Ok(seconds)
            })
        };
        let (one, all) = (seconds(NonZero::<usize>::MIN)? * 1e3, seconds(cores)? * 1e3);
        println!("| `{kernel}` | {size} | {one:.0} ms | {all:.1} ms | {:.1}× |", one / all);
    }
    Ok(())
}

fn scaling() -> Result {
    println!("| blocks | `saxpy`, µs a block | `reduce`, µs a block |\n|---|---|---|");
    for blocks in [4096, 16_384, 65_536, 262_144] {
        print!("| {blocks} |");
        for kernel in ["saxpy", "reduce"] {
            let seconds = median_seconds(&Workload::new(kernel, 256 * blocks), Checks::ALL)?;
            print!(" {:.1} |", seconds * 1e6 / blocks as f64);
        }
        println!();
    }
    Ok(())
}

/// The runs with and without each probe alternate, and the quickest of each counts.
fn with_probes() -> Result {
    println!(
        "| kernel | checked | with coverage | metrics | the trap for NaNs |\n|---|--:|--:|--:|--:|"
    );
    let (kernels, mut products) = (chosen(&TWINS), [1.0; 3]);
    for &(kernel, [_, size]) in &kernels {
        let (workload, mut probes) =
            (Workload::new(kernel, size), [(); 4].map(|()| Probes::default()));
        probes[1].recorders.push(Recorder::for_coverage());
        probes[2].recorders.push(Recorder::for_costs());
        probes[3].traps_nan = true;
        let mut least = [f64::INFINITY; 4];
        for round in 0..9 {
            for (least, probes) in
                least.iter_mut().zip(&probes).take(if round == 0 { 4 } else { 2 })
            {
                let (seconds, _) =
                    engine::run_with(&workload, Checks::ALL, NonZero::new(1), probes.clone())?;
                *least = least.min(seconds);
            }
        }
        print!("| `{kernel}` | {:.1} ms |", least[0] * 1e3);
        for (product, seconds) in products.iter_mut().zip(&least[1..]) {
            print!(" {:.2}× |", seconds / least[0]);
            *product *= seconds / least[0];
        }
        println!();
    }
    let means = products.map(|all: f64| format!(" {:.2}× |", all.powf(1.0 / kernels.len() as f64)));
    println!("| geometric mean | |{}", means.concat());
    Ok(())
}

/// Each row has a process of its own, as an allocator keeps what an earlier row has freed.
fn memory() -> Result {
    println!("| kernel | its buffers | peak added by checks | ratio |\n|---|---|---|---|");
    for index in 0..FEW {
        let status = Command::new(env::current_exe()?)
            .args(env::args().skip(1))
            .env(MEMORY_OF, index.to_string())
            .status()?;
        assert!(status.success());
    }
    Ok(())
}

fn memory_of(workload: &Workload) -> Result {
    // The peak only ever rises, so the run without checks goes first.
    let peak = |checks| -> Result<f64> {
        engine::run(workload, checks)?;
        let status = fs::read_to_string("/proc/self/status")?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        Ok(line.ok_or("the system tells no peak")?.trim().parse::<f64>()? / 1024.0)
    };
    let plain = peak(Checks::NONE)?;
    let (added, buffers) =
        (peak(Checks::ALL)? - plain, workload.bytes() as f64 / f64::from(1 << 20));
    let (kernel, ratio) = (workload.kernel, added / buffers);
    println!("| `{kernel}` | {buffers:.2} MiB | {added:.2} MiB | {ratio:.1}× |");
    Ok(())
}
