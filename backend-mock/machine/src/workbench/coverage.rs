//! Which lines and branches of kernels have run, in lcov's format.

use std::collections::BTreeMap;
use std::fmt::{self, Write as _};
use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use parking_lot::Mutex;
use twinhal_ptx::Recording;

use super::Sources;
use super::sources::is_installed;

/// Which lines and branches of kernels' sources have run. It displays as a summary.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Coverage {
    files: BTreeMap<String, FileCoverage>,
    /// Whether it leaves out a kernel that has no line information.
    lacks_lines: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct FileCoverage {
    lines: BTreeMap<u32, u64>,
    /// By the line, the branch's line in the PTX, and the way out of it.
    branches: BTreeMap<[u32; 3], u64>,
}

impl Coverage {
    /// It leaves out installed headers, and others that cannot be found.
    #[doc(hidden)]
    pub fn new(recording: &Recording, sources: &Sources) -> Self {
        let (mut named, mut all) = (BTreeMap::<_, (FileCoverage, bool)>::new(), Self::default());
        for ((file, number), line) in recording.coverage() {
            let (own, has_kernel) = named.entry(file).or_default();
            *has_kernel |= line.is_in_kernel;
            own.lines.insert(number, line.count);
            for (branch, ways) in line.branches {
                own.branches
                    .extend((0..).zip(ways).map(|(way, count)| ([number, branch, way], count)));
            }
        }
        for (file, (own, has_kernel)) in named {
            // The math library's functions have no lines either.
            let Some(file) = file.or_else(|| sources.ptx().filter(|_| has_kernel)) else {
                all.lacks_lines |= has_kernel;
                continue;
            };
            match sources.find(&file).and_then(|path| path.canonicalize().ok()) {
                Some(path) if !is_installed(&path) => all.add(path.display().to_string(), own),
                None if has_kernel => all.add(file, own),
                _ => {}
            }
        }
        all
    }

    fn add(&mut self, file: String, other: FileCoverage) {
        fn add_all<K: Ord>(sums: &mut BTreeMap<K, u64>, counts: BTreeMap<K, u64>) {
            for (key, count) in counts {
                let sum = sums.entry(key).or_default();
                *sum = sum.saturating_add(count);
            }
        }
        let own = self.files.entry(file).or_default();
        add_all(&mut own.lines, other.lines);
        add_all(&mut own.branches, other.branches);
    }

    /// Adds the counts of `other`.
    pub fn merge(&mut self, other: Self) {
        self.lacks_lines |= other.lacks_lines;
        other.files.into_iter().for_each(|(file, other)| self.add(file, other));
    }

    /// The file and the number of each line that has code, and how often threads have run it.
    pub fn lines(&self) -> impl Iterator<Item = (&str, u32, u64)> {
        let files = self.files.iter();
        files.flat_map(|(file, own)| {
            own.lines.iter().map(move |(&line, &count)| (&**file, line, count))
        })
    }

    /// The same for each way out of each branch.
    pub fn branches(&self) -> impl Iterator<Item = (&str, u32, u64)> {
        let files = self.files.iter();
        files.flat_map(|(file, own)| {
            own.branches.iter().map(move |(&[line, ..], &count)| (&**file, line, count))
        })
    }

    /// What to warn of, if it leaves out a kernel.
    pub fn warning(&self) -> Option<&'static str> {
        self.lacks_lines.then_some(
            "coverage leaves out kernels with no line information; compile them with `--line-info` or `-lineinfo`",
        )
    }

    /// # Panics
    /// If a line has never run, or there is none, or a kernel has no line information.
    #[track_caller]
    pub fn assert_all_lines_ran(&self) {
        self.warning().inspect(|warning| panic!("{warning}"));
        assert!(!self.files.is_empty() && self.lines().all(|(.., count)| count > 0), "{self}");
    }

    /// A tracefile, as `genhtml` and most services read it.
    pub fn to_lcov(&self) -> String {
        let mut text = String::new();
        for (file, FileCoverage { lines, branches }) in &self.files {
            _ = writeln!(text, "TN:\nSF:{}", file.replace(['\n', '\r'], "?"));
            for ([line, branch, way], count) in branches {
                let has_run = lines.get(line).is_some_and(|&count| count > 0);
                let count = if has_run { count.to_string() } else { "-".into() };
                _ = writeln!(text, "BRDA:{line},{branch},{way},{count}");
            }
            let hit = branches.values().filter(|&&count| count > 0).count();
            _ = writeln!(text, "BRF:{}\nBRH:{hit}", branches.len());
            lines.iter().for_each(|(line, count)| _ = writeln!(text, "DA:{line},{count}"));
            let hit = lines.values().filter(|&&count| count > 0).count();
            _ = writeln!(text, "LF:{}\nLH:{hit}\nend_of_record", lines.len());
        }
        text
    }

    /// Reads what [`to_lcov`](Self::to_lcov) writes, and refuses whatever else, which a merge would lose.
    pub fn from_lcov(text: &str) -> io::Result<Self> {
        let (mut all, mut open) = (Self::default(), None::<(&str, FileCoverage)>);
        let mut read = |line| {
            let (key, value) = str::split_once(line, ':').unwrap_or((line, ""));
            match (key, &Vec::from_iter(value.split(','))[..]) {
                ("TN", [""]) | ("BRF" | "BRH" | "LF" | "LH", [_]) => {}
                ("SF", _) if open.is_none() => open = Some((value, FileCoverage::default())),
                ("DA", [line, count]) => {
                    _ = open.as_mut()?.1.lines.insert(line.parse().ok()?, count.parse().ok()?)
                }
                ("BRDA", [line, branch, way, count]) => {
                    let key = [line.parse().ok()?, branch.parse().ok()?, way.parse().ok()?];
                    open.as_mut()?
                        .1
                        .branches
                        .insert(key, if *count == "-" { 0 } else { count.parse().ok()? });
                }
                ("end_of_record", _) => open.take().map(|(file, own)| all.add(file.into(), own))?,
                _ => return None,
            }
            Some(())
        };
        let cause = match text.lines().position(|line| read(line).is_none()) {
            Some(index) => format!("its line {} is not of a kernel's coverage", index + 1),
            None if open.is_some() => "its last record is cut short".into(),
            None => return Ok(all),
        };
        Err(io::Error::new(io::ErrorKind::InvalidData, cause))
    }

    /// Adds it to the tracefile at `path`, which other threads and processes may be doing too, and gives the sum.
    /// What that has of a source which has changed since is dropped.
    pub fn merge_into(self, path: &Path) -> io::Result<Self> {
        static WRITING: Mutex<()> = Mutex::new(());
        let _writing = WRITING.lock();
        if fs::metadata(path).is_ok_and(|it| !it.is_file()) {
            return File::options()
                .append(true)
                .open(path)?
                .write_all(self.to_lcov().as_bytes())
                .map(|()| self);
        }
        let mut file =
            File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        lock(&file)?;
        let (mut text, written) = (Vec::new(), file.metadata()?.modified()?);
        file.read_to_end(&mut text)?;
        let mut all = Self::from_lcov(&String::from_utf8_lossy(&text))?;
        let has_changed = |source: &str| {
            fs::metadata(source).and_then(|it| it.modified()).is_ok_and(|it| it > written)
        };
        all.files.retain(|source, _| !has_changed(source));
        all.merge(self);
        let text = all.to_lcov();
        file.rewind().and_then(|()| file.write_all(text.as_bytes()))?;
        file.set_len(text.len() as u64).map(|()| all)
    }
}

/// Keeps other processes from the `file` until it is closed.
#[cfg(unix)]
fn lock(file: &File) -> io::Result<()> {
    use std::os::fd::AsRawFd;
    // SAFETY: the descriptor is open.
    while unsafe { libc::flock(file.as_raw_fd(), libc::LOCK_EX) } != 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    Ok(())
}

#[cfg(not(unix))]
fn lock(_: &File) -> io::Result<()> {
    Ok(())
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let share = |all: &mut dyn Iterator<Item = (&str, u32, u64)>| {
            let (hit, total) = all
                .fold((0, 0), |(hit, total), (.., count)| (hit + u64::from(count > 0), total + 1));
            format!("{hit} of {total}")
        };
        write!(
            f,
            "coverage: {} lines and {} branches",
            share(&mut self.lines()),
            share(&mut self.branches())
        )?;
        let directory = std::env::current_dir().unwrap_or_default();
        for (file, own) in &self.files {
            let lines = Vec::from_iter(own.lines.iter().map(|(&line, &count)| (line, count > 0)));
            let runs =
                lines.chunk_by(|a, b| a.1 == b.1).filter(|run| !run[0].1).map(|run| match run {
                    [(first, _), .., (last, _)] => format!("{first}-{last}"),
                    _ => run[0].0.to_string(),
                });
            let (runs, file) = (Vec::from_iter(runs), Path::new(file));
            if !runs.is_empty() {
                let file = file.strip_prefix(&directory).unwrap_or(file).display();
                write!(f, "\n  never ran: {file}:{}", runs.join(", "))?;
            }
        }
        Ok(())
    }
}
