//! Ending on Ctrl-C without leaving temporary files, or some outputs written and others not. It says where each
//! slow launch was.

use std::io;
use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The directories to remove if a signal ends the process.
static TEMPORARY: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Delays such a signal until the guard is dropped. Add directories to remove through the guard.
pub(crate) fn defer() -> MutexGuard<'static, Vec<PathBuf>> {
    TEMPORARY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Makes a write past `ulimit -f` return an error, which is clearer than dying of SIGXFSZ.
pub(crate) fn ignore_file_size_signal() {
    // SAFETY: ignoring a signal installs no handler.
    #[cfg(unix)]
    unsafe {
        libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
    }
}

/// Takes over the signals that end a process, for as long as it runs.
#[cfg(unix)]
pub(crate) fn handle_signals() -> io::Result<()> {
    use std::sync::atomic::{AtomicBool, Ordering};

    use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

    static IS_DONE: AtomicBool = AtomicBool::new(false);
    if IS_DONE.swap(true, Ordering::Relaxed) {
        return Ok(());
    }
    // As under `nohup`, a signal that is ignored stays so.
    let is_ignored = |signal| {
        // SAFETY: all zeros are a valid `sigaction`, and with no new action the call only reads.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            action.sa_sigaction == libc::SIG_IGN
        }
    };
    let handled = [SIGHUP, SIGINT, SIGQUIT, SIGTERM].into_iter();
    let mut signals = signal_hook::iterator::Signals::new(handled.filter(|&it| !is_ignored(it)))?;
    std::thread::Builder::new().spawn(move || {
        if let Some(signal) = signals.forever().next() {
            let directories = defer();
            crate::progress::stop().into_iter().for_each(crate::exit::print_interruption);
            directories.iter().for_each(|directory| _ = std::fs::remove_dir_all(directory));
            _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    })?;
    Ok(())
}

#[cfg(not(unix))]
pub(crate) fn handle_signals() -> io::Result<()> {
    Ok(())
}
