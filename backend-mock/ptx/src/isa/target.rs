//! The architecture that introduced each instruction.
//!
//! The driver refuses a module that uses an instruction newer than its `.target`, even on a GPU
//! that has it.

use super::Mnemonic;

impl Mnemonic<'_> {
    /// The lowest `.target` that has this instruction, such as 80 for `sm_80`, or 0 if all do. No
    /// modifier may have been taken yet.
    pub(crate) fn oldest_target(&self) -> u32 {
        let by_modifier = self.remaining().iter().map(|&modifier| match modifier {
            "cluster" | "shared::cluster" | "try_wait" | "expect_tx" | "complete_tx" => 90,
            "proxy::readonly" | "bulk" | "tensormap" | "tensormap::generic" => 90,
            "L2::cache_hint" | "L2::256B" | "L2::evict_last" | "L2::evict_normal" => 80,
            "L2::64B" | "L2::128B" => 75,
            "relaxed" | "acquire" | "release" | "acq_rel" | "weak" | "b128" => 70,
            _ if modifier.starts_with("L1::") => 70,
            _ => 0,
        });
        by_modifier.fold(self.oldest_target_of_form(), u32::max)
    }

    /// Whether `target`, such as `sm_90a`, lacks this instruction for want of its suffix or for being too new.
    pub(crate) fn is_foreign_to(&self, target: &str) -> bool {
        match self.opcode {
            "wgmma" => !target.ends_with("_90a"),
            "setmaxnreg" => !target.ends_with(['a', 'f']),
            "tensormap" => self.has("replace") && !target.ends_with(['a', 'f']),
            _ => false,
        }
    }

    fn oldest_target_of_form(&self) -> u32 {
        let modifiers = self.remaining();
        let (has, any) = (|name| self.has(name), |names| self.has_any(names));
        let (f16, bf16) = (|| any(&["f16", "f16x2"]), || any(&["bf16", "bf16x2"]));
        match self.opcode {
            "elect" | "stmatrix" | "griddepcontrol" | "mapa" | "getctarank" => 90,
            "wgmma" | "setmaxnreg" | "tensormap" => 90,
            "st" | "red" if has("async") => 90,
            "mbarrier" if has("relaxed") => 90,
            "redux" | "mbarrier" | "cp" | "createpolicy" | "applypriority" => 80,
            "ldmatrix" | "movmatrix" => 75,
            "match" | "nanosleep" | "bmsk" | "szext" => 70,
            "dp2a" | "dp4a" => 61,
            "alloca" | "stacksave" | "stackrestore" => 52,
            "lop3" if any(&["and", "or"]) => 70,
            "cvta" | "isspacep" if has("param") => 70,
            "fence" if has("async") => 90,
            "fence" => 70,
            "membar" if has("proxy") => 60,

            "add" | "min" | "max" if any(&["u16x2", "s16x2", "relu"]) => 90,
            "add" | "sub" | "mul" | "set" | "setp" | "ex2" | "tanh" | "atom" | "red" if bf16() => {
                90
            }
            "fma" if has("oob") => 90,
            "min" | "max" if has("xorsign") => 86,
            "min" | "max" if f16() || bf16() || has("NaN") => 80,
            "fma" | "abs" | "neg" if bf16() || has("relu") => 80,
            "tanh" => 75,
            "ex2" if f16() => 75,
            "add" | "sub" | "mul" | "fma" | "abs" | "neg" | "set" | "setp" if f16() => 53,

            "atom" | "red" if any(&["v2", "v4", "v8", "b128"]) => 90,
            "atom" | "red" if any(&["f16", "b16"]) => 70,
            "atom" | "red" if any(&["f16x2", "f64", "cta", "gpu", "sys"]) => 60,

            "cvt" if has("pack") => {
                if any(&["u2", "s2", "u4", "s4"]) {
                    75
                } else {
                    72
                }
            }
            "cvt" if has("tf32") && !has("rna") || has("bf16") && !has("f32") => 90,
            "cvt" if has("ftz") && modifiers.ends_with(&["f32", "bf16"]) => 90,
            "cvt" if any(&["e4m3x2", "e5m2x2"]) => 89,
            "cvt" if any(&["bf16", "bf16x2", "f16x2", "tf32", "relu"]) => 80,
            "cvt" if has("satfinite") => 70,

            "mma" if has("f64") && !has("m8n8k4") => 90,
            "mma" if any(&["e4m3", "e5m2"]) => 89,
            "mma" | "wmma" if any(&["bf16", "tf32", "f64", "and"]) => 80,
            "mma" if has("m8n8k4") => 70,
            "mma" if any(&["m16n8k8", "m8n8k16", "m8n8k32", "m8n8k128"]) => 75,
            "mma" => 80,
            "wmma" if has("m16n16k8") => 80,
            "wmma" if any(&["m8n8k32", "m8n8k128"]) => 75,
            "wmma" if any(&["s8", "u8", "s32"]) => 72,
            "wmma" => 70,
            _ => 0,
        }
    }
}
