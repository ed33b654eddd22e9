//! What a kernel did wrong, and where.

mod finding;
mod host;
mod reporter;
mod symbol;

pub use finding::{Event, Finding, FindingKind, Place, Register};
pub(crate) use host::HostLines;
pub(crate) use reporter::{Findings, RawEvent, RawFinding, Reporter, is_allowed};
pub(crate) use symbol::{is_named, readable};
