//! The instruction forms that are compared with the GPU: a file of patterns for each family.
//!
//! `pattern` explains the angle brackets, and `form` the operands. The patterns are generous on
//! purpose: whatever `ptxas` refuses is recorded as refused, and the simulator has to refuse it
//! too.

use crate::pattern;

pub(crate) struct Family {
    pub(crate) name: &'static str,
    /// How many threads run each form, each on its own operands.
    pub(crate) cases: usize,
    patterns: &'static str,
}

impl Family {
    pub(crate) fn named(name: &str) -> &'static Self {
        FAMILIES.iter().find(|family| family.name == name).expect("a family of this name")
    }

    pub(crate) fn forms(&self) -> Vec<String> {
        self.patterns.lines().flat_map(pattern::expand).collect()
    }
}

macro_rules! families {
    ($($name:literal: $cases:literal,)*) => {
        &[$(Family {
            name: $name,
            cases: $cases,
            patterns: include_str!(concat!("families/", $name, ".txt")),
        }),*]
    };
}

pub(crate) const FAMILIES: &[Family] = families! {
    "integer": 2048,
    "bits": 2048,
    "float": 4096,
    "approximate": 2048,
    "contraction": 2048,
    "compare": 1280,
    "convert": 2048,
    "literal": 256,
    "video": 1280,
    "warp": 2048,
    "atomic": 1280,
    "fragment": 128,
    "tensor": 512,
    "warpgroup": 256,
    "bulk": 256,
};
