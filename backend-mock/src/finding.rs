//! The parts of a [`Finding`](crate::Finding): who did what, where in the source, and to which memory.
//! Also the findings about ranks, each of which is the [cause](twinhal::Error::cause) of a communicator's failure.

pub use twinhal_machine::{CallSite, Rank, RankCall, RankFinding, RankFindingKind};
pub use twinhal_ptx::{Dim3, Event, Location, Place, Register, SourceLine, Space};
