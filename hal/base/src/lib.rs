//! What twinhal's safe layer and its simulator both need.
//!
//! It is published because they depend on it. Programs use `twinhal`, as anything here may change
//! in any release.

#[cfg(feature = "assembler")]
pub mod assembler;
pub mod binary;
pub mod collective;
pub mod demangle;
pub mod disk_cache;
pub mod dnn;
pub mod dtype;
pub mod early_exits;
pub mod resources;
pub mod tensor_map;
#[cfg(feature = "assembler")]
pub mod toolkit;
pub mod vector_clock;
