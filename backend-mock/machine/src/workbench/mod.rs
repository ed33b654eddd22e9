//! What the engine's findings and [probes](twinhal_ptx::Probes) tell, beside the source that they are about.

mod causes;
mod coverage;
mod excerpt;
mod metrics;
mod sources;

pub use causes::root_causes;
pub use coverage::Coverage;
pub use excerpt::Style;
pub use metrics::{LineCost, Metrics};
pub use sources::Sources;
