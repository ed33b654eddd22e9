//! Where in the program a call was made. Taking one is cheap, and only a report reads debug information.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, fmt, ptr};

use twinhal_ptx::Location;

use super::Trace;
use super::imports::{is_in_c_library, object_of};

/// Parts of the paths and names of code that only passes a call on.
const WRAPPERS: [&str; 6] = ["/include/", "/cudarc-", "/rustc/", "cudaLaunch", "thrust::", "cub::"];
/// The crates that do, for a program with no debug information.
const WRAPPING_CRATES: [&str; 4] = ["cudarc", "core", "alloc", "std"];

#[derive(Debug)]
pub(crate) struct Site {
    /// The function that was called, or else what the program did.
    pub name: &'static str,
    /// It is greater in later calls.
    pub sequence: u64,
    trace: Trace,
}

/// A function of the program, and the line in it if the program has debug information.
#[derive(Debug)]
pub(crate) struct Caller {
    function: String,
    pub line: Option<Location>,
}

impl Site {
    /// The name of the program's own load or store.
    pub(crate) const HOST: &str = "the host";
    /// That of one in a host function, whose sequence number is that of its submission.
    pub(crate) const HOST_FUNCTION: &str = "a host function";
    /// That of a store that has been noticed only in the call at this site.
    pub(crate) const HOST_EARLIER: &str = "the host, before its call";
    /// The name of what follows foreign work on its stream.
    pub(crate) const FOREIGN: &str = "the end of the foreign work";

    pub(crate) fn next_sequence() -> u64 {
        static CALLS: AtomicU64 = AtomicU64::new(0);
        CALLS.fetch_add(1, Ordering::Relaxed)
    }

    pub(crate) fn new(name: &'static str, trace: Trace) -> Self {
        Self { name, sequence: Self::next_sequence(), trace }
    }

    pub(crate) fn here(name: &'static str) -> Self {
        Self::new(name, Trace::here())
    }

    /// What all the calls from one place have in common.
    pub(crate) fn key(&self) -> &[usize] {
        self.trace.frames()
    }

    /// Whether the host has used the memory itself, and not through a stream.
    pub(crate) fn is_host_access(&self) -> bool {
        [Self::HOST, Self::HOST_EARLIER, "cuMemUnmap", "cuMemFree", "cudaFree"].contains(&self.name)
    }

    /// The executable or library that has made the call.
    pub(crate) fn calling_file(&self) -> Option<String> {
        let own = object_of(Self::here as *const () as usize).dli_fbase;
        let file = self.key().iter().map(|&it| object_of(it)).find(|it| it.dli_fbase != own)?;
        // SAFETY: `getauxval` has no preconditions, and a file that is loaded has a name.
        unsafe {
            if file.dli_fbase == object_of(libc::getauxval(libc::AT_PHDR) as usize).dli_fbase {
                return Some(env::current_exe().ok()?.display().to_string());
            }
            file.dli_fname.as_ref().map(|name| CStr::from_ptr(name).to_string_lossy().into_owned())
        }
    }

    pub(crate) fn line(&self) -> Option<Location> {
        self.caller()?.line
    }

    /// The innermost code that is the program's own.
    fn caller(&self) -> Option<Caller> {
        // The C library is on the stack of a signal handler, and may be what has touched memory.
        let own = object_of(Self::here as *const () as usize).dli_fbase;
        let is_skipped = |frame| object_of(frame).dli_fbase == own || is_in_c_library(frame);
        let mut callers = Vec::new();
        for &frame in self.key().iter().filter(|&&frame| !is_skipped(frame)) {
            backtrace::resolve(ptr::with_exposed_provenance_mut(frame), |symbol| {
                let function = symbol.name().map(|name| format!("{name:#}")).unwrap_or_default();
                let place = symbol.filename().zip(symbol.lineno());
                let line =
                    place.map(|(file, line)| Location::on_host(file.display().to_string(), line));
                callers.push(Caller { function, line });
            });
        }
        // `<<<…>>>` calls a host function of the kernel's name, which calls a stub.
        let stub = callers.iter().rposition(|it| it.function.contains("__device_stub_"));
        callers.drain(..stub.map_or(0, |stub| callers.len().min(stub + 2)));
        let own = callers.iter().position(|it| !it.is_wrapper()).unwrap_or(0);
        callers.into_iter().nth(own)
    }
}

impl Caller {
    fn is_wrapper(&self) -> bool {
        let text = self.line.as_ref().and_then(|line| line.file.as_ref()).unwrap_or(&self.function);
        let path = text.trim_start_matches('<').split_once("::");
        WRAPPERS.iter().any(|part| text.contains(part))
            || path.is_some_and(|(first, _)| WRAPPING_CRATES.contains(&first))
    }
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name)?;
        match self.caller() {
            Some(Caller { line: Some(line), .. }) => write!(f, " at {line}"),
            Some(Caller { function, .. }) => write!(f, " in `{function}`"),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Caller;

    #[test]
    fn a_wrapper_is_known_by_the_whole_name_of_its_crate() {
        let is_wrapper = |name: &str| Caller { function: name.into(), line: None }.is_wrapper();
        assert!(is_wrapper("alloc::sync::Arc<T,A>::drop_slow"));
        assert!(is_wrapper("<cudarc::driver::CudaSlice<T> as core::ops::Drop>::drop"));
        assert!(!is_wrapper("candle_core::tensor::Tensor::to_device"));
        assert!(!is_wrapper("<model::Cache as core::ops::Drop>::drop"));
    }
}
