//! The functions that programs call, by family.
//!
//! Where the driver and the runtime have the same parameters, one handler serves both. Enumerations are
//! taken as integers, since C lets them hold anything.

mod entry;

mod blas;
mod capture;
mod collective;
mod context;
mod device;
mod dump;
mod event;
mod graph;
mod kernel;
mod launch;
mod link;
mod logs;
mod lookup;
mod memory;
mod module;
mod properties;
mod random;
mod registration;
mod stream;
mod tensor_map;
mod value;

use std::collections::HashMap;
use std::sync::LazyLock;

use entry::EntryPoint;

const FAMILIES: &[&[&[EntryPoint]]] = &[
    &[capture::FUNCTIONS, context::FUNCTIONS, device::FUNCTIONS, event::FUNCTIONS],
    &[kernel::FUNCTIONS, launch::FUNCTIONS, lookup::FUNCTIONS, module::FUNCTIONS],
    &[properties::FUNCTIONS, random::FUNCTIONS, registration::FUNCTIONS, stream::FUNCTIONS],
    &[dump::FUNCTIONS, link::FUNCTIONS, tensor_map::FUNCTIONS, value::FUNCTIONS],
    &[collective::FUNCTIONS],
    blas::FAMILIES,
    graph::FAMILIES,
    memory::FAMILIES,
];

/// The code for `symbol` in a library of CUDA's `major` release, if it is implemented.
pub(crate) fn find(symbol: &str, major: u32) -> Option<unsafe extern "C" fn()> {
    static ALL: LazyLock<HashMap<&str, &EntryPoint>> = LazyLock::new(|| {
        FAMILIES.iter().copied().flatten().copied().flatten().map(|it| (it.symbol, it)).collect()
    });
    let plain = symbol.strip_suffix("_ptsz").or(symbol.strip_suffix("_ptds"));
    let name = plain.unwrap_or(symbol);
    let entry = ALL.get(&*format!("{name}@{major}")).or(ALL.get(name))?;
    Some(entry.code[usize::from(plain.is_some())])
}
