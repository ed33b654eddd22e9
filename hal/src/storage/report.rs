//! What a machine has of the things that the routes need.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One thing that a route needs, and whether it is there.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Condition {
    /// What is needed, such as `kernel module`.
    pub name: String,
    /// Whether it is there.
    pub met: bool,
    /// What was found.
    pub diagnostic: String,
    /// What to do, if it is not met.
    pub remedy: Option<String>,
}

impl Condition {
    /// For backends: a condition that is met.
    pub fn met(name: impl Into<String>, diagnostic: impl Into<String>) -> Self {
        Self { name: name.into(), met: true, diagnostic: diagnostic.into(), remedy: None }
    }

    /// For backends: a condition that is not met.
    pub fn unmet(
        name: impl Into<String>,
        diagnostic: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { met: false, remedy: Some(remedy.into()), ..Self::met(name, diagnostic) }
    }
}

/// The conditions of direct storage. It displays as a table.
///
/// [`Route::Staged`](super::Route::Staged) needs none of them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Report {
    /// Each condition, met or not.
    pub conditions: Vec<Condition>,
}

impl Report {
    /// For backends: a report of these conditions.
    pub fn new(conditions: Vec<Condition>) -> Self {
        Self { conditions }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = self.conditions.iter().map(|condition| condition.name.len()).max().unwrap_or(0);
        let indent = format!("\n{:1$}", "", width + 7);
        for Condition { name, met, diagnostic, remedy } in &self.conditions {
            let verdict = if *met { "yes" } else { "no" };
            write!(f, "{name:width$}  {verdict:3}  {}", diagnostic.replace('\n', &indent))?;
            if let Some(remedy) = remedy {
                write!(f, "{indent}help: {remedy}")?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
