//! Running the command on a terminal.

use std::fs::File;
use std::io::Read;
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::ptr;

/// Gives `command` a terminal for standard error, interrupts it once it has shown `words`, and returns all that it shows.
pub(crate) fn interrupt_after(mut command: Command, words: &str) -> String {
    let (mut own, mut other) = (0, 0);
    let mut size = libc::winsize { ws_row: 24, ws_col: 200, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the pointers are valid or null, and nothing else has the two new descriptors.
    let (mut screen, terminal) = unsafe {
        assert_eq!(
            libc::openpty(&mut own, &mut other, ptr::null_mut(), ptr::null_mut(), &raw mut size),
            0
        );
        (File::from_raw_fd(own), OwnedFd::from_raw_fd(other))
    };
    // A shell's background job ignores interrupts, and the child would too.
    // SAFETY: `signal` is safe to call between `fork` and `exec`.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGINT, libc::SIG_DFL);
            Ok(())
        });
    }
    let mut child = command.stderr(terminal).env("TERM", "xterm").spawn().unwrap();
    drop(command);
    let (mut shown, mut piece, mut is_interrupted) = (String::new(), [0; 4096], false);
    while let Ok(length @ 1..) = screen.read(&mut piece) {
        shown += &String::from_utf8_lossy(&piece[..length]);
        if !is_interrupted && shown.contains(words) {
            // SAFETY: the process is this test's child, and has not been waited for.
            is_interrupted = unsafe { libc::kill(child.id() as i32, libc::SIGINT) } == 0;
        }
    }
    assert!(!child.wait().unwrap().success() && is_interrupted, "{shown:?}");
    shown
}
