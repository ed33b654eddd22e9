//! The checks. They are told what the executor does, and answer with verdicts. None of them changes
//! what an instruction computes.

pub(crate) mod bounds;
pub(crate) mod definedness;
pub(crate) mod divergence;
pub(crate) mod races;
