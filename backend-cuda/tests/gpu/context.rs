//! Living beside other contexts and processes.

use twinhal::{Device, ErrorKind, Platform};
use twinhal_conformance::{Case, Outcome, cases, refused};
use twinhal_cuda::Cuda;

use crate::kernels::{PTX, add, one};
use crate::raw::Raw;

pub(crate) const CASES: &[Case] = cases![
    calls_and_drops_leave_another_context_current,
    a_forked_child_is_refused_and_its_parent_goes_on.isolated(),
];

fn calls_and_drops_leave_another_context_current(device: &impl Device) -> Outcome {
    let (raw, first) = (Raw::load(), device.stream()?);
    let mut value = first.upload(&[40_u32])?;
    first.synchronize()?;
    raw.in_new_context(|foreign| {
        let (stream, kernel) = (device.stream()?, add(device, PTX)?);
        assert_eq!(raw.current_context(), foreign);
        stream.launch(&kernel, one(), (&mut value, 1))?;
        let (graph, _) = stream.capture(|s| s.launch(&kernel, one(), (&mut value, 1)))?;
        stream.replay(&graph)?;
        assert_eq!(stream.download(&value)?, [42]);
        assert_eq!(raw.current_context(), foreign);
        drop((value, graph, kernel, stream, first, device.pinned::<u8>(1)?));
        assert_eq!(raw.current_context(), foreign);
        Ok(())
    })
}

fn a_forked_child_is_refused_and_its_parent_goes_on(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    let (buffer, kernel) = (stream.upload(&[7_u32])?, add(device, PTX)?);
    // SAFETY: the child only makes calls that fail before any lock, and leaves with `_exit`.
    let child = unsafe { libc::fork() };
    if child == 0 {
        refused(Cuda::new().availability(), ErrorKind::Forked, "fork");
        refused(stream.alloc::<u8>(1), ErrorKind::Forked, "fork");
        drop((buffer, kernel, stream));
        // SAFETY: it ends the process.
        unsafe { libc::_exit(42) };
    }
    let mut status = 0;
    // SAFETY: it writes one integer.
    assert_eq!(unsafe { libc::waitpid(child, &mut status, 0) }, child);
    assert!(libc::WIFEXITED(status) && libc::WEXITSTATUS(status) == 42, "status {status}");
    assert_eq!(stream.download(&buffer)?, [7]);
    Ok(())
}
