//! Parses, runs and checks PTX on the CPU.
#![allow(dead_code, unused_imports)]

mod alu;
mod isa;
mod lanes;
mod tensor;
