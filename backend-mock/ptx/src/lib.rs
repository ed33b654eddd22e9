//! Parses, runs and checks PTX on the CPU.
