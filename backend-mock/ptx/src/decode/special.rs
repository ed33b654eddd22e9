//! The names of the special registers.

use super::Decoded;
use crate::ir::{ConstantValue, RESERVED_SHARED, Special};
use crate::isa::Rejection;

#[derive(Clone, Copy, Debug)]
pub(super) enum SpecialRegister {
    Constant(ConstantValue),
    /// The register, and which of its words the name starts at.
    Varying(Special, usize),
}

/// Whether the instruction with this `mnemonic` can name a special register.
pub(super) fn may_be_operand_of(mnemonic: &str) -> bool {
    let mut parts = mnemonic.split('.');
    let is_float = |part: &str| ["f", "bf", "tf", "e"].iter().any(|start| part.starts_with(start));
    matches!(parts.next(), Some("mov" | "cvt")) && !parts.any(|it| it == "pack" || is_float(it))
}

/// Element `axis` of a special register that is a vector.
pub(super) fn vector(name: &str, axis: usize) -> Option<SpecialRegister> {
    Some(match (name, axis) {
        ("%tid", 0..3) => SpecialRegister::Varying(Special::Thread(axis), 0),
        ("%ctaid", 0..3) => SpecialRegister::Varying(Special::Block(axis), 0),
        ("%ntid", 0..3) => SpecialRegister::Constant(ConstantValue::BlockExtent(axis)),
        ("%nctaid", 0..3) => SpecialRegister::Constant(ConstantValue::GridExtent(axis)),
        ("%clusterid", 0..3) => SpecialRegister::Varying(Special::Cluster(axis), 0),
        ("%cluster_ctaid", 0..3) => SpecialRegister::Varying(Special::BlockInCluster(axis), 0),
        ("%nclusterid", 0..3) => SpecialRegister::Constant(ConstantValue::Clusters(axis)),
        ("%cluster_nctaid", 0..3) => SpecialRegister::Constant(ConstantValue::ClusterExtent(axis)),
        (_, 3) => {
            vector(name, 0).and(Some(SpecialRegister::Constant(ConstantValue::Literal(0))))?
        }
        _ => return None,
    })
}

/// The special register called `name`, or `None` if PTX has none.
pub(super) fn scalar(name: &str) -> Option<Decoded<SpecialRegister>> {
    let varying = |register| SpecialRegister::Varying(register, 0);
    let lanes = |below, own, above| varying(Special::LaneMask { below, own, above });
    let uniform = SpecialRegister::Constant;
    let reserved = |address| uniform(ConstantValue::ReservedShared(address));
    let numbered = |prefix: &str, count: u32| {
        name.strip_prefix(prefix).and_then(|n| n.parse().ok()).is_some_and(|n: u32| n < count)
    };
    Some(Ok(match name {
        "%laneid" => varying(Special::Lane),
        "%warpid" => varying(Special::Warp),
        "%smid" => varying(Special::Multiprocessor),
        "%lanemask_eq" => lanes(false, true, false),
        "%lanemask_lt" => lanes(true, false, false),
        "%lanemask_le" => lanes(true, true, false),
        "%lanemask_gt" => lanes(false, false, true),
        "%lanemask_ge" => lanes(false, true, true),
        "%clock" | "%clock64" | "%globaltimer" | "%globaltimer_lo" => varying(Special::Clock),
        "%clock_hi" | "%globaltimer_hi" => SpecialRegister::Varying(Special::Clock, 1),
        "%cluster_ctarank" => varying(Special::RankInCluster),
        "%cluster_nctarank" => uniform(ConstantValue::ClusterSize),
        "%is_explicit_cluster" => uniform(ConstantValue::HasExplicitClusters),
        "%nwarpid" => uniform(ConstantValue::Literal(64)),
        "%gridid" => uniform(ConstantValue::Literal(1)),
        "%nsmid" => uniform(ConstantValue::Multiprocessors),
        "%dynamic_smem_size" => uniform(ConstantValue::DynamicSharedBytes),
        "%total_smem_size" => uniform(ConstantValue::TotalSharedBytes),
        "%reserved_smem_offset_begin" | "%reserved_smem_offset_0" => {
            reserved(RESERVED_SHARED.start)
        }
        "%reserved_smem_offset_1" => reserved(RESERVED_SHARED.end / 2),
        "%reserved_smem_offset_end" | "%reserved_smem_offset_cap" => reserved(RESERVED_SHARED.end),
        "%envreg1" => uniform(ConstantValue::GridWorkspace { upper: true }),
        "%envreg2" => uniform(ConstantValue::GridWorkspace { upper: false }),
        _ if numbered("%envreg", 32) => uniform(ConstantValue::Literal(0)),
        _ if numbered("%pm", 8) || NOT_SIMULATED.iter().any(|start| name.starts_with(start)) => {
            return Some(Err(Rejection::unsupported(format!("`{name:.60}` is not simulated"))));
        }
        _ => return None,
    }))
}

/// How the names of the other special registers start.
const NOT_SIMULATED: &[&str] = &[
    "%aggr_smem_size",
    "%current_graph_exec",
    "%perctamemory",
    "%locality_domain",
    "%pm0_64",
    "%pm1_64",
    "%pm2_64",
    "%pm3_64",
    "%pm4_64",
    "%pm5_64",
    "%pm6_64",
    "%pm7_64",
];
