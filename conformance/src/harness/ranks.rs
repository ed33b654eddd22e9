//! Running a case on several ranks: threads with a device each, or else processes that share one.

use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use tempfile::TempDir;
use twinhal::collective::{Communicator, Options, Reduction, UniqueId};
use twinhal::{AnyDevice, Device, Error, ErrorKind, Platform, Result, Stream};

use super::outcome::Reason;
use super::worker::{Verdict, Worker};
use super::{Outcome, Stop, Subject, require, skip};
use crate::report::Status;

pub(crate) const RANKS: usize = 4;

/// Well within a case's time limit, so that a hang is told as one.
const TIMEOUT: Duration = Duration::from_secs(25);

/// In a worker that is a rank, they hold which one, and the file that has the id.
const RANK_VARIABLE: &str = "TWINHAL_RANK";
const ID_VARIABLE: &str = "TWINHAL_RANK_ID";

/// What [`Subject::on_ranks`] gives each rank. It is also that rank's [`Device`].
///
/// It may serve later cases too, so a case leaves no calls of `world` on other streams than `stream`.
#[derive(Debug)]
#[non_exhaustive]
pub struct Rank {
    /// A stream of its device, which is waited for at the end of the case.
    pub stream: Stream,
    /// The communicator of all the ranks.
    pub world: Communicator,
    /// Its rank there.
    pub index: usize,
}

impl Rank {
    fn new(world: Communicator) -> Result<Self> {
        let rank = Self { stream: world.device().stream()?, index: world.rank(), world };
        rank.meet().map(|()| rank)
    }

    /// Waits until every rank has come here.
    pub fn meet(&self) -> Result<()> {
        let token = self.stream.zeros::<u32>(1)?;
        self.world.on(&self.stream).all_reduce(&token, &token, Reduction::Sum)?;
        self.stream.synchronize()
    }

    /// If the rank is a process, passes the case and ends that with no drops. The case has to be isolated.
    /// A thread can only abort its `communicator`.
    pub(crate) fn die(&self, communicator: &Communicator) -> Outcome {
        if env::var_os(RANK_VARIABLE).is_some() {
            Verdict::from(Ok(())).tell();
            #[cfg(unix)]
            // SAFETY: it only ends the process.
            unsafe {
                libc::_exit(0)
            };
        }
        Ok(communicator.abort()?)
    }

    fn run(&self, body: fn(&Self) -> Outcome) -> Outcome {
        body(self)?;
        Ok(self.stream.synchronize()?)
    }
}

impl Device for Rank {
    fn as_any(&self) -> &AnyDevice {
        self.world.device()
    }
}

impl Subject {
    /// Runs `body` on each of four ranks, as the whole of a case. They are threads with a device each, or else
    /// [processes](crate::Backend::ranks_share_a_device). If they can be neither, the case is skipped.
    pub fn on_ranks(&self, body: fn(&Rank) -> Outcome) -> Outcome {
        if let (Ok(rank), Some(id)) = (env::var(RANK_VARIABLE), env::var_os(ID_VARIABLE)) {
            static OWN: OnceLock<Result<Rank>> = OnceLock::new();
            let index = rank.parse()?;
            let own = OWN.get_or_init(|| self.join(index, Path::new(&id)));
            return require("nccl", own.as_ref().map_err(Error::clone))?.run(body);
        }
        match self.devices()?.len() {
            RANKS.. => self.on_threads(body),
            // Each process has a machine of its own there.
            _ if self.ranks_share_a_device && env::var_os("TWINHAL_EXEC").is_none() => {
                self.on_processes()
            }
            count => skip(format!("{RANKS} ranks need as many devices, and there are {count}")),
        }
    }

    fn on_threads(&self, body: fn(&Rank) -> Outcome) -> Outcome {
        let devices = (0..RANKS).map(|ordinal| self.open(ordinal)).collect::<Result<Vec<_>>>()?;
        let worlds = require("nccl", Options::new().timeout(TIMEOUT).all(&devices))?;
        let outcomes = at_once(worlds, |world| Rank::new(world)?.run(body));
        let finished = devices.iter().map(twinhal::backend::finish).fold(Ok(()), Result::and);
        worst(outcomes).and_then(|()| Ok(finished?))
    }

    fn on_processes(&self) -> Outcome {
        static IDLE: Mutex<Vec<Worker>> = Mutex::new(Vec::new());
        let mut idle = IDLE.lock().expect("nothing panics with the lock");
        let (mut workers, directory) = (std::mem::take(&mut *idle), TempDir::new()?);
        if workers.len() < RANKS {
            let start = |rank| start_rank(&self.backend, rank, directory.path().join("id"));
            workers = (0..RANKS).map(start).collect::<std::io::Result<_>>()?;
        }
        let results = at_once(workers, |worker| worker.run(&self.case, 2 * TIMEOUT));
        let (verdicts, survivors): (Vec<_>, Vec<_>) = results.into_iter().unzip();
        idle.extend(survivors.into_iter().flatten());
        worst(verdicts.into_iter().map(|Verdict { status, detail }| match status {
            Status::Passed => Ok(()),
            Status::Skipped => skip(detail.unwrap_or_default()),
            _ => Err(Stop(Reason::Failed(detail.unwrap_or_default()))),
        }))
    }

    /// Rank 0 leaves the id in a file, or why it has none.
    fn join(&self, rank: usize, path: &Path) -> Result<Rank> {
        let (device, start) = (self.open(0)?, Instant::now());
        if rank == 0 {
            let id = UniqueId::new(&device);
            let partial = path.with_extension("partial");
            fs::write(&partial, id.as_ref().map_or_else(Error::to_string, UniqueId::to_string))?;
            fs::rename(partial, path)?;
            id?;
        }
        while !path.exists() && start.elapsed() < TIMEOUT {
            thread::sleep(Duration::from_millis(5));
        }
        let text = fs::read_to_string(path)?;
        let id = text.parse().map_err(|_| Error::new(ErrorKind::Unsupported, text))?;
        Rank::new(Options::new().timeout(TIMEOUT).join(&device, &id, rank, RANKS)?)
    }
}

/// NCCL lets ranks share a GPU only if it takes them to be on different machines. They talk over loopback.
fn start_rank(backend: &str, rank: usize, id: PathBuf) -> std::io::Result<Worker> {
    let variables = [
        (RANK_VARIABLE, rank.to_string().into()),
        (ID_VARIABLE, id.into()),
        ("NCCL_HOSTID", format!("twinhal-rank-{rank}").into()),
        ("NCCL_SOCKET_IFNAME", "lo".into()),
        ("NCCL_IB_DISABLE", "1".into()),
    ];
    Worker::start_with(backend, &variables)
}

fn at_once<T: Send, R: Send>(items: Vec<T>, run: impl Fn(T) -> R + Sync) -> Vec<R> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(items.into_iter().map(|item| scope.spawn(|| run(item))));
        threads
            .into_iter()
            .map(|it| it.join().unwrap_or_else(|panic| resume_unwind(panic)))
            .collect()
    })
}

/// Every rank's failure, as the first to fail makes the others do so. Otherwise the first skip.
fn worst(outcomes: impl IntoIterator<Item = Outcome>) -> Outcome {
    let (mut failures, mut skipped) = (Vec::new(), Ok(()));
    for (rank, outcome) in outcomes.into_iter().enumerate() {
        match outcome {
            Err(Stop(Reason::Failed(detail))) => failures.push(format!("rank {rank}: {detail}")),
            other => skipped = skipped.and(other),
        }
    }
    if failures.is_empty() { skipped } else { Err(Stop(Reason::Failed(failures.join("\n")))) }
}
