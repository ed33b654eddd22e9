//! The files that stand in for NVIDIA's libraries.

mod stub;

use std::collections::BTreeSet;
use std::ffi::{CStr, c_char};
use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

use stub::Stub;
use twinhal_machine::Loan;

use crate::exports::{LIBRARIES, Library};
use crate::ffi::{Call, unsupported};
use crate::{api, driver};

const CORE: &str = Loan::LIBRARY;

/// Writes the libraries into an empty `directory`. `core` is this crate's shared library.
pub fn install(directory: &Path, core: &[u8]) -> io::Result<()> {
    fs::write(directory.join(CORE), core)?;
    for Library { name, releases, exports, .. } in LIBRARIES {
        let (symbols, mut newest) = (Vec::from_iter(exports.split_whitespace()), String::new());
        for &(number, major) in *releases {
            newest = format!("lib{name}.so.{number}");
            let is_versioned = !matches!(*name, "cuda" | "nccl");
            let stub = Stub { soname: &newest, is_versioned, major, symbols: &symbols, core: CORE };
            fs::write(directory.join(&newest), stub.write().map_err(io::Error::other)?)?;
        }
        symlink(newest, directory.join(format!("lib{name}.so")))?;
    }
    Ok(())
}

/// For each library, its title, and the names of its functions that are implemented and that are not.
pub fn support() -> Vec<(&'static str, [Vec<&'static str>; 2])> {
    let of = |library: &Library| {
        let symbols = library.exports.split_whitespace().filter(|it| !it.starts_with('_'));
        let is_implemented =
            |symbol: &&str| library.releases.iter().any(|it| api::find(symbol, it.1).is_some());
        let implemented =
            BTreeSet::from_iter(symbols.clone().filter(is_implemented).map(Call::base_name));
        let others = &symbols.map(Call::base_name).collect() - &implemented;
        (library.title, [implemented, others].map(Vec::from_iter))
    };
    LIBRARIES.iter().map(of).collect()
}

/// A stub calls this when it is loaded. It fills the first of its `slots` with the code for the functions
/// that are not implemented, and each of the others with that of the next of its `symbols`, if there is any.
///
/// # Safety
/// `symbols` are C strings one after another, of which only the last is empty. There are as many `slots`.
#[unsafe(no_mangle)]
unsafe extern "C" fn twinhal_bind(slots: *mut usize, mut symbols: *const c_char, major: u32) {
    driver::intercept();
    // SAFETY: the stub has promised it.
    unsafe {
        slots.write(not_implemented as *const () as usize);
        for index in 1.. {
            let symbol = CStr::from_ptr(symbols);
            if symbol.is_empty() {
                return;
            }
            let code = api::find(&symbol.to_string_lossy(), major);
            slots.add(index).write(code.map_or(0, |code| code as usize));
            symbols = symbols.add(symbol.count_bytes() + 1);
        }
    }
}

/// # Safety
/// `symbol` is a C string that lasts.
unsafe extern "C" fn not_implemented(symbol: *const c_char) -> u32 {
    // SAFETY: the stub has promised it.
    let symbol = unsafe { CStr::from_ptr(symbol) }.to_str().unwrap_or_default();
    let call = Call::new(symbol, false);
    unsupported(format_args!("{}: it is not implemented", call.site())).code(call.api)
}
