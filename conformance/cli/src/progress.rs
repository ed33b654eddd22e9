//! Shows on a terminal how far a long job is, and remembers where its kernels are.

use std::collections::BTreeMap;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};
use twinhal_ptx::{Monitor, Progress};

/// They are drawn on standard error, and only if that is a terminal.
static BARS: LazyLock<MultiProgress> = LazyLock::new(MultiProgress::new);

static LAUNCHES: Mutex<BTreeMap<u64, (ProgressBar, Progress)>> = Mutex::new(BTreeMap::new());

/// A bar for so many `items`, which goes when it is dropped.
pub(crate) fn bar(count: u64, items: &str) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{elapsed:>4} [{bar:20}] {pos}/{len} {prefix} {wide_msg}");
    let bar = ProgressBar::with_draw_target(Some(count), indicatif::ProgressDrawTarget::hidden())
        .with_style(style.expect("the template is valid").progress_chars("=> "))
        .with_prefix(items.to_owned())
        .with_finish(ProgressFinish::AndClear);
    BARS.add(bar)
}

/// Runs `print` with the bars out of its way.
pub(crate) fn aside<R>(print: impl FnOnce() -> R) -> R {
    BARS.suspend(print)
}

fn launches() -> MutexGuard<'static, BTreeMap<u64, (ProgressBar, Progress)>> {
    LAUNCHES.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Takes away all bars for good, and gives where each slow launch was a moment ago.
pub(crate) fn stop() -> Vec<Progress> {
    _ = BARS.clear();
    BARS.set_draw_target(indicatif::ProgressDrawTarget::hidden());
    launches().values().map(|(_, progress)| progress.clone()).collect()
}

/// Gives each slow launch a bar.
#[derive(Debug)]
pub(crate) struct Launches;

impl Monitor for Launches {
    fn update(&self, launch: u64, progress: Option<Progress>) {
        let mut launches = launches();
        let earlier = launches.remove(&launch);
        let Some(progress) = progress else { return };
        let bar = earlier.map_or_else(|| bar(progress.blocks, "blocks"), |(bar, _)| bar);
        bar.set_position(progress.started_blocks);
        bar.set_message(format!("of \"{}\", at {}", progress.kernel, progress.thread.location));
        launches.insert(launch, (bar, progress));
    }
}
