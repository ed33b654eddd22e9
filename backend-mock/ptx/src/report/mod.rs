//! What a kernel did wrong, and where.

mod finding;
mod reporter;

pub use finding::{Event, Finding, FindingKind, Location, Place, Register, Space};
pub(crate) use reporter::{Actor, Incident, Reporter};
