//! A device in the child of a `fork`.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};

use twinhal::{Device, ErrorKind, Platform};

use crate::{Case, Outcome, cases, refused};

pub(super) const CASES: &[Case] =
    cases![a_forked_child_is_refused_and_the_parent_goes_on.isolated(),];

fn a_forked_child_is_refused_and_the_parent_goes_on(platform: &impl Platform) -> Outcome {
    let device = platform.open(0)?;
    let stream = device.stream()?;
    let (kept, host) = (stream.upload(&[1u32, 2])?, device.pinned::<u32>(2)?);
    stream.synchronize()?;

    // SAFETY: the child makes no call that needs another thread, and leaves through `_exit`.
    let child = unsafe { libc::fork() };
    if child == 0 {
        let checks = catch_unwind(AssertUnwindSafe(move || {
            refused(platform.availability(), ErrorKind::Forked, "fork");
            refused(platform.open(0), ErrorKind::Forked, "fork");
            refused(host.read(), ErrorKind::Forked, "fork");
            assert!(refused(stream.alloc::<u32>(1), ErrorKind::Forked, "fork").is_fatal());
            drop((kept, host, stream, device));
        }));
        // SAFETY: it ends the child without running the exit handlers of the parent's libraries.
        unsafe { libc::_exit(checks.is_err().into()) }
    }
    let mut status = 0;
    // SAFETY: `status` is a valid place for the result.
    if child < 0 || unsafe { libc::waitpid(child, &mut status, 0) } < 0 {
        return Err(io::Error::last_os_error().into());
    }
    assert_eq!(status, 0, "the child failed");
    stream.copy(&kept, &host)?;
    assert_eq!(*host.read()?, [1, 2]);
    Ok(())
}
