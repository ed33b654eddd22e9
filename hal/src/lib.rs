//! A hardware-abstraction layer for GPU programs.
