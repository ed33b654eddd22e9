//! What a kernel did wrong, and where.

mod finding;

pub use finding::{Event, Finding, FindingKind, Location, Place, Space};
