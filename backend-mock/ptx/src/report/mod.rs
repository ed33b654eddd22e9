//! What a kernel did wrong, and where.

mod finding;
mod reporter;

pub use finding::{Event, Finding, FindingKind, Location, Place, Space};
pub(crate) use reporter::{Actor, Incident, Reporter};
