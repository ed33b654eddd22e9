//! The version of PTX that introduced each instruction and architecture.
//!
//! The driver refuses a module that uses anything newer than its `.version`.

use std::fmt;

use super::Mnemonic;

/// The version of the PTX language that a module is written in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version {
    /// The number before the dot.
    pub major: u32,
    /// The number after it.
    pub minor: u32,
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.major, self.minor)
    }
}

/// 7.8 for 78.
pub(super) fn version(tenths: u32) -> Version {
    Version { major: tenths / 10, minor: tenths % 10 }
}

/// The lowest `.version` that knows a `.target` such as `sm_90a`, whose number is `architecture`.
pub(crate) fn oldest_version_for(target: &str, architecture: u32) -> Version {
    version(match architecture {
        ..50 => 0,
        50 => 40,
        51..=52 => 41,
        53..60 => 42,
        60..70 => 50,
        70..72 => 60,
        72..75 => 61,
        75..80 => 63,
        80..86 => 70,
        86 => 71,
        87 => 74,
        88 | 110 => 90,
        90 if target.ends_with('a') => 80,
        89..100 => 78,
        103 | 121 => 88,
        107 => 94,
        120 => 87,
        100.. => 86,
    })
}

impl Mnemonic<'_> {
    /// The lowest `.version` that has this instruction for `architecture`, or an older one if every
    /// version with such a target has it. No modifier may have been taken yet.
    pub(crate) fn oldest_version(&self, architecture: u32) -> Version {
        let by_modifier = self.remaining().iter().map(|&modifier| match modifier {
            "proxy::readonly" => 94,
            "mmio" if self.has_any(&["acquire", "release"]) => 93,
            "volatile" if self.has("local") => 91,
            "sp::ordered_metadata" => 85,
            "param::entry" | "param::func" => 83,
            "b128" if self.has("sys") => 84,
            "b128" => 83,
            "mmio" => 82,
            "oob" => 81,
            "u16x2" | "s16x2" | "expect_tx" | "complete_tx" => 80,
            "shared::cta" if self.opcode != "cp" => 78,
            "proxy" => 75,
            "xorsign" => 72,
            "sp" | "parity" => 71,
            _ if modifier.starts_with("L1::") || modifier.starts_with("L2::") => 74,
            _ => 0,
        });
        version(by_modifier.fold(self.oldest_version_of_form(architecture), u32::max))
    }

    fn oldest_version_of_form(&self, architecture: u32) -> u32 {
        let (has, any) = (|name| self.has(name), |names| self.has_any(names));
        let f16 = || any(&["f16", "f16x2"]);
        match self.opcode {
            "wgmma" if has("u8") && has("s8") => 84,
            "wgmma" if has("sp") => 82,
            "elect" | "wgmma" | "setmaxnreg" => 80,
            "tensormap" => 83,
            "fence" if has("tensormap::generic") => 83,
            "st" | "red" if has("async") => 81,
            "cp" if has("bulk") && self.loads_to_own_block() => 86,
            "cp" if has("bulk") => 80,
            "barrier" if has("cluster") && any(&["acquire", "release", "relaxed"]) => 80,
            "movmatrix" => 78,
            "bmsk" | "szext" => 76,
            "createpolicy" | "applypriority" => 74,
            "alloca" | "stacksave" | "stackrestore" => 73,
            "tanh" => 70,
            "ldmatrix" => 65,
            "activemask" | "nanosleep" => 62,
            "bar" | "barrier" if has("cta") => 78,
            "barrier" | "fns" | "brx" => 60,
            "bar" | "shfl" | "vote" if has("warp") || has("sync") && self.opcode != "bar" => 60,
            "cvta" | "isspacep" if has("param") => 77,
            "fence" if has("async") => 80,
            "mbarrier" if has("relaxed") => 86,
            "mbarrier" if any(&["acquire", "release"]) => 80,

            "lop3" if any(&["and", "or"]) => 82,
            "lop3" => 43,
            "min" | "max" if has("relu") => 80,
            "ex2" if f16() => 70,
            "abs" if f16() => 65,
            "set" if f16() && any(&["u16", "s16", "u32", "s32"]) && self.compares_halves() => 65,
            "neg" if f16() => 60,
            "add" | "sub" | "mad" if has("cc") && any(&["u64", "s64"]) => 43,

            "atom" | "red" if any(&["v2", "v4", "v8"]) => 81,
            "atom" | "red" if any(&["f16", "b16"]) => 63,
            "atom" | "red" if has("f16x2") => 62,

            "cvt" if any(&["e4m3x2", "e5m2x2"]) && architecture >= 90 => 78,
            "cvt" if any(&["e4m3x2", "e5m2x2"]) => 81,
            "cvt" if has("satfinite") && has("tf32") && !has("rna") => 86,
            "cvt" if has("satfinite") => 81,
            "cvt" if self.remaining().ends_with(&["f32", "bf16"]) => 71,
            "cvt" if has("pack") => 65,

            "mma" if any(&["e4m3", "e5m2"]) && any(&["f16", "m16n8k16"]) => 87,
            "mma" if any(&["e4m3", "e5m2"]) => 84,
            "mma" | "wmma" if has("and") => 71,
            "mma" if has("b1") => 70,
            "mma" if has("m8n8k4") => 64,
            "mma" => 65,
            "wmma" if has("aligned") => 63,
            _ => 0,
        }
    }

    fn loads_to_own_block(&self) -> bool {
        self.remaining().windows(2).any(|pair| pair == ["shared::cta", "global"])
    }

    fn compares_halves(&self) -> bool {
        matches!(self.remaining().last(), Some(&("f16" | "f16x2")))
    }
}
