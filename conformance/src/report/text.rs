//! Reports for people.

use std::fmt::{self, Display, Formatter};

use super::{CaseResult, Report, Status, Tally};

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        for run in &self.runs {
            for case in run.cases.iter().filter(|case| case.status == Status::Failed) {
                let detail = case.detail.as_deref().unwrap_or_default();
                writeln!(f, "---- {}::{} ----\n{detail}\n", run.backend, case.name)?;
            }
        }
        write!(f, "twinhal {}", self.twinhal)?;
        self.commit.iter().try_for_each(|commit| write!(f, ", commit {commit}"))?;
        for run in &self.runs {
            write!(f, "\n{}: {}", run.backend, Tally::of(&run.cases))?;
            run.environment().iter().try_for_each(|(name, value)| write!(f, "; {name} {value}"))?;
        }
        write!(f, "\n{}", self.tally())
    }
}

impl Display for CaseResult {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} ... {}", self.name, self.status)?;
        match self.detail.as_deref().and_then(|detail| detail.lines().next()) {
            Some(reason) if self.status != Status::Failed => write!(f, ": {reason}"),
            _ => Ok(()),
        }
    }
}

impl Display for Status {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Passed => "passed",
            Self::Failed => "FAILED",
            Self::Skipped => "skipped",
            Self::FailedAsExpected => "failed as expected",
        })
    }
}

impl Display for Tally {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{} passed, {} failed, {} skipped", self.passed, self.failed, self.skipped)
    }
}
