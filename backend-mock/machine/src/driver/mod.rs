//! What callers hold, as they would a driver's handles, and the threads that run the schedule.

mod graph;
mod host;
mod limit;
mod machine;
mod module;
mod order;
mod pool;
mod ranks;
mod step;
mod stream;
mod wait;

pub use graph::Graph;
pub use machine::{Machine, Observer};
pub use module::Module;
pub use order::Ending;
pub use pool::MemoryPool;
pub use stream::{Hold, Stream};
pub use wait::Work;
