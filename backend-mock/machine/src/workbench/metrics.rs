//! What each line of some kernels has cost.

use std::collections::BTreeMap;
use std::fmt::{self, Write as _};

use serde::{Deserialize, Serialize};
use twinhal_ptx::{Cost, Recording};

use super::Sources;

/// That of the JSON.
const VERSION: u32 = 1;

/// What each line of some kernels has cost, in all their launches. It displays as an annotated listing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Metrics {
    /// In order, and each once.
    lines: Vec<LineCost>,
}

/// What one line has cost in one kernel, with the code of other files that it has called.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LineCost {
    /// The kernel's name, as in the source.
    pub kernel: String,
    /// The source file, if the PTX has line information.
    pub file: Option<String>,
    /// The line of that file, or else of the PTX.
    pub line: u32,
    /// The counts.
    #[serde(flatten)]
    pub cost: Cost,
}

impl LineCost {
    /// What is wrong with it, if its requests to global memory take more than so many `sectors` on average.
    pub fn excess_of_sectors(&self, sectors: f64) -> Option<String> {
        let own = self.cost.sectors_per_request();
        (own > sectors)
            .then(|| format!("{self}: {own:.1} sectors for each request are more than {sectors}"))
    }

    /// What is wrong with it, if it has more than so many bank `conflicts`.
    pub fn excess_of_conflicts(&self, conflicts: u64) -> Option<String> {
        let own = self.cost.bank_conflicts;
        (own > conflicts).then(|| format!("{self}: {own} bank conflicts are more than {conflicts}"))
    }
}

/// Its place.
impl fmt::Display for LineCost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}:{} in kernel \"{}\"",
            self.file.as_deref().unwrap_or("PTX"),
            self.line,
            self.kernel
        )
    }
}

impl FromIterator<LineCost> for Metrics {
    /// Sums up those of one line and kernel.
    fn from_iter<I: IntoIterator<Item = LineCost>>(lines: I) -> Self {
        let mut sums = BTreeMap::<_, Cost>::new();
        for LineCost { kernel, file, line, cost } in lines {
            *sums.entry((kernel, file, line)).or_default() += cost;
        }
        let line = |((kernel, file, line), cost)| LineCost { kernel, file, line, cost };
        Self { lines: sums.into_iter().map(line).collect() }
    }
}

impl Metrics {
    #[doc(hidden)]
    pub fn new(recording: &Recording, sources: &Sources) -> Self {
        let lines = recording.costs().map(|(kernel, location, cost)| {
            let file = location.file.or_else(|| sources.ptx());
            let file =
                file.map(|file| sources.find(&file).map_or(file, |it| it.display().to_string()));
            LineCost { kernel, file, line: location.line, cost }
        });
        lines.collect()
    }

    /// The lines that have run, by kernel, file and number.
    pub fn lines(&self) -> &[LineCost] {
        &self.lines
    }

    /// Those of the kernel with this name alone.
    #[must_use]
    pub fn of_kernel(&self, name: &str) -> Self {
        self.lines.iter().filter(|line| line.kernel == name).cloned().collect()
    }

    /// The sum of all its lines.
    pub fn total(&self) -> Cost {
        total(&self.lines)
    }

    /// # Panics
    /// If a line's requests to global memory take more than so many `sectors` on average, or no line has run. A warp
    /// that reads neighbouring floats takes 4, and one that reads a column of them 32.
    #[track_caller]
    pub fn assert_sectors_per_request_at_most(&self, sectors: f64) {
        self.assert_none(|line| line.excess_of_sectors(sectors));
    }

    /// # Panics
    /// If a line has a bank conflict, or no line has run.
    #[track_caller]
    pub fn assert_no_bank_conflicts(&self) {
        self.assert_none(|line| line.excess_of_conflicts(0));
    }

    #[track_caller]
    fn assert_none(&self, excess: impl Fn(&LineCost) -> Option<String>) {
        assert!(!self.lines.is_empty(), "the metrics have no launch of a kernel");
        let excesses = Vec::from_iter(self.lines.iter().filter_map(excess));
        assert!(excesses.is_empty(), "{}\n{self}", excesses.join("\n"));
    }

    /// `{"version": 1, "lines": […]}`, in which each line has the fields of [`LineCost`] and [`Cost`].
    pub fn to_json(&self) -> String {
        format!("{:#}", serde_json::json!({ "version": VERSION, "lines": self.lines }))
    }
}

fn total(lines: &[LineCost]) -> Cost {
    let mut sum = Cost::default();
    lines.iter().for_each(|line| sum += line.cost);
    sum
}

fn row(cost: &Cost, line: &str, text: &str) -> String {
    let mut row = format!("{:>12} {:>5.1}", cost.instructions, cost.lanes_per_instruction());
    _ = match cost.global_requests {
        0 => write!(row, "{:25}", ""),
        requests => {
            let ideal = cost.ideal_sectors as f64 / requests as f64;
            write!(row, " {requests:>10} {:>7.1} {ideal:>5.1}", cost.sectors_per_request())
        }
    };
    let conflicts =
        if cost.shared_requests > 0 { cost.bank_conflicts.to_string() } else { String::new() };
    let text = text.replace('\t', "    ").replace(char::is_control, "?");
    format!("{row} {conflicts:>9} {line:>5} | {text}").trim_end().to_owned()
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows = Vec::new();
        for lines in self.lines.chunk_by(|a, b| a.kernel == b.kernel) {
            rows.push(format!("kernel \"{}\"", lines[0].kernel));
            for lines in lines.chunk_by(|a, b| a.file == b.file) {
                let file = lines[0].file.as_deref();
                let source =
                    file.and_then(|file| Sources::default().read(file)).unwrap_or_default();
                let source = Vec::from_iter(source.lines());
                rows.push(format!(
                    "instructions lanes   requests sectors ideal conflicts  line | {}",
                    file.unwrap_or("PTX")
                ));
                for LineCost { line, cost, .. } in lines {
                    let text = source.get((*line as usize).wrapping_sub(1)).unwrap_or(&"");
                    rows.push(row(cost, &line.to_string(), text));
                }
            }
            rows.push(row(&total(lines), "all", ""));
        }
        f.write_str(&rows.join("\n"))
    }
}
