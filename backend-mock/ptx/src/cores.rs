//! Shares work among the host's cores.
//!
//! The thread that has some work does it itself, and invites the process's *helpers* to join in. It waits only
//! for those that have. So launches on many threads share the helpers, and a forked child, which has none, gets
//! by without. Unlike a work-stealing pool's, a caller never runs another's work, as it may hold a lock.

use std::num::NonZero;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, OnceLock, PoisonError, RwLock};
use std::thread;
use std::time::{Duration, Instant};

const MAX_THREADS: usize = 256;

/// How long a thread polls before it sleeps. One phase of a wave follows another sooner than a thread wakes.
const PATIENCE: Duration = Duration::from_micros(100);

struct Invitation {
    /// Present for as long as helpers may join in. Each holds the lock for reading while it does.
    work: RwLock<Option<&'static (dyn Fn() + Sync)>>,
    /// How long they poll for the next.
    patience: Duration,
}

/// Each starts when it is first needed. It is absent if the host had no thread to spare.
static HELPERS: [OnceLock<Option<SyncSender<Arc<Invitation>>>>; MAX_THREADS - 1] =
    [const { OnceLock::new() }; MAX_THREADS - 1];

/// How many threads may work at once.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cores {
    count: usize,
    patience: Duration,
}

impl Cores {
    /// So many, or else all that the process may use.
    pub(crate) fn new(threads: Option<NonZero<usize>>) -> Self {
        static ALL: LazyLock<Option<NonZero<usize>>> =
            LazyLock::new(|| thread::available_parallelism().ok());
        let count = threads.or_else(|| *ALL).map_or(1, NonZero::get).min(MAX_THREADS);
        Self { count, patience: PATIENCE }
    }

    /// The same, for a caller that will have more work within about that `time`.
    pub(crate) fn kept_awake(self, time: Duration) -> Self {
        Self { patience: time, ..self }
    }

    pub(crate) fn count(self) -> usize {
        self.count
    }

    /// What `work` makes of each of `items`, in their order.
    pub(crate) fn map<T: Send, R: Send>(
        self,
        items: impl ExactSizeIterator<Item = T> + Send,
        work: impl Fn(T) -> R + Sync,
    ) -> Vec<R> {
        let helpers = items.len().min(self.count).saturating_sub(1);
        let results = Vec::from_iter((0..items.len()).map(|_| Mutex::new(None)));
        let queue = Mutex::new(items.zip(&results));
        share(helpers, self.patience, &|| {
            while let Some((item, result)) = { lock(&queue).next() } {
                *lock(result) = Some(catch_unwind(AssertUnwindSafe(|| work(item))));
            }
        });
        drop(queue);
        let results = results.iter().filter_map(|result| lock(result).take());
        results.map(|result| result.unwrap_or_else(|panic| resume_unwind(panic))).collect()
    }
}

/// A panic under one of these locks is passed on by [`Cores::map`], so poison adds nothing.
#[inline(always)]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Calls `work`, and has up to so many `helpers` call it meanwhile.
fn share(helpers: usize, patience: Duration, work: &(dyn Fn() + Sync)) {
    struct Withdrawal(Arc<Invitation>);

    impl Drop for Withdrawal {
        fn drop(&mut self) {
            let wait = || self.0.work.write().unwrap_or_else(PoisonError::into_inner);
            *poll(PATIENCE, || self.0.work.try_write().ok()).unwrap_or_else(wait) = None;
        }
    }

    // SAFETY: helpers use the reference only under the lock, and it is gone from there before this returns.
    let unbounded =
        unsafe { std::mem::transmute::<&(dyn Fn() + Sync), &'static (dyn Fn() + Sync)>(work) };
    let invitation =
        Withdrawal(Arc::new(Invitation { work: RwLock::new(Some(unbounded)), patience }));
    for helper in HELPERS[..helpers].iter().filter_map(|helper| helper.get_or_init(start).as_ref())
    {
        // One that has a backlog would come too late.
        _ = helper.try_send(Arc::clone(&invitation.0));
    }
    work();
}

fn start() -> Option<SyncSender<Arc<Invitation>>> {
    let (sender, invitations) = sync_channel(4);
    let builder = thread::Builder::new().name("twinhal-ptx".into());
    builder.spawn(move || help(&invitations)).ok().map(|_| sender)
}

fn help(invitations: &Receiver<Arc<Invitation>>) {
    let mut patience = PATIENCE;
    while let Some(invitation) =
        poll(patience, || invitations.try_recv().ok()).or_else(|| invitations.recv().ok())
    {
        patience = invitation.patience;
        if let Ok(Some(work)) = invitation.work.try_read().as_deref() {
            work();
        }
    }
}

/// Repeats an `attempt` for as long as its `patience` lasts, and lets other threads run in between.
fn poll<T>(patience: Duration, mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let outcome = attempt();
        if outcome.is_some() || start.elapsed() > patience {
            return outcome;
        }
        thread::yield_now();
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn items_run_side_by_side_and_their_results_keep_their_order() {
        let (cores, all) = (Cores::new(NonZero::new(4)), Barrier::new(4));
        let squares = cores.map(0..4_u32, |item| (all.wait(), item * item).1);
        assert_eq!(squares, [0, 1, 4, 9]);

        let failure = catch_unwind(|| cores.map(0..99, |item| assert!(item != 50, "at fifty")));
        assert_eq!(failure.unwrap_err().downcast_ref(), Some(&"at fifty"));
        assert_eq!(cores.map(0..1000_u32, |item| item), Vec::from_iter(0..1000));
    }
}
