//! How long something takes.

use std::sync::LazyLock;
use std::time::Instant;

use cpu_time::ProcessTime;

use crate::Result;

static COUNTS_CPU: LazyLock<bool> =
    LazyLock::new(|| std::env::args().any(|word| word == "--cpu-time"));

/// The seconds that `work` takes: on the wall's clock, or with `--cpu-time` on all cores together.
pub(crate) fn timed<T>(work: impl FnOnce() -> Result<T>) -> Result<(f64, T)> {
    let (wall, cpu) = (Instant::now(), ProcessTime::now());
    let result = work()?;
    Ok((if *COUNTS_CPU { cpu.elapsed() } else { wall.elapsed() }.as_secs_f64(), result))
}

/// The median of up to 15 runs: as many as take a tenth of a second, and at least three.
pub(crate) fn median(mut seconds: impl FnMut() -> Result<f64>) -> Result<f64> {
    let mut times = Vec::new();
    while times.len() < 3 || times.len() < 15 && times.iter().sum::<f64>() < 0.1 {
        times.push(seconds()?);
    }
    times.sort_by(f64::total_cmp);
    Ok(times[times.len() / 2])
}
