//! The driver's own dumps, from a child process that faults.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::{env, io};

use twinhal::diagnostics::{Omit, Scope};
use twinhal::{Device, Error, ErrorKind, Platform};
use twinhal_conformance::{Case, Outcome, cases, refused, require};
use twinhal_cuda::Cuda;

use crate::kernels::{PTX, one};

pub(crate) const CASES: &[Case] = cases![
    a_host_dump_aborts_the_process_and_cuda_gdb_opens_the_dump,
    a_fault_is_reported_when_the_environment_asks_for_the_dump,
];

/// Makes this program [`fault`]. It holds the path of the dump, or is empty.
pub(crate) const FAULT: &str = "TWINHAL_TEST_FAULT";

twinhal::kernel!(Stray = "stray"(value: &mut [u32]));

/// Runs a kernel that faults, with dumps to `file` unless that is empty.
pub(crate) fn fault(file: &Path) -> twinhal::Result<()> {
    let cuda = Cuda::new();
    if file != Path::new("") {
        let dumps = cuda.core_dumps(Scope::Process)?;
        let mut settings = dumps.settings()?;
        (settings.on_exception, settings.omit, settings.file) =
            (true, Omit::LIGHTWEIGHT, Some(file.into()));
        dumps.set(&settings)?;
    }
    let device = cuda.open(0)?;
    // SAFETY: the store is aimed where no memory is, so it faults before it can change anything.
    let (stream, stray) = (device.stream()?, unsafe { device.load(PTX)?.kernel::<Stray>() }?);
    let mut value = stream.zeros(1)?;
    stream.launch(&stray, one(), (&mut value,))?;
    refused(stream.synchronize(), ErrorKind::DeviceLost, "illegal address");
    Ok(())
}

fn run_child(directory: &Path, variables: &[(&str, &str)]) -> io::Result<ExitStatus> {
    let mut child = Command::new(env::current_exe()?);
    Ok(child.current_dir(directory).envs(variables.iter().copied()).output()?.status)
}

fn a_host_dump_aborts_the_process_and_cuda_gdb_opens_the_dump(_: &impl Platform) -> Outcome {
    let directory = tempfile::tempdir()?;
    assert_eq!(run_child(directory.path(), &[(FAULT, "dump")])?.signal(), Some(libc::SIGABRT));

    let mut debugger = Command::new("cuda-gdb");
    debugger.current_dir(&directory).args([
        "-batch",
        "-ex",
        "target cudacore dump",
        "-ex",
        "backtrace",
    ]);
    let absent =
        |error| Error::new(ErrorKind::Unavailable, format!("cannot run cuda-gdb: {error}"));
    let output = require("cuda-gdb", debugger.output().map_err(absent))?;
    let report = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    for words in ["CUDA Exception: Warp", "stray", "kernels.cu:3"] {
        assert!(report.contains(words), "no {words:?} in {report}");
    }
    Ok(())
}

fn a_fault_is_reported_when_the_environment_asks_for_the_dump(_: &impl Platform) -> Outcome {
    let directory = tempfile::tempdir()?;
    let variables = [
        (FAULT, ""),
        ("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1"),
        ("CUDA_COREDUMP_GENERATION_FLAGS", "skip_abort,skip_global_memory"),
        ("CUDA_COREDUMP_FILE", "dump"),
    ];
    assert!(run_child(directory.path(), &variables)?.success());
    assert!(directory.path().join("dump").exists());
    Ok(())
}
