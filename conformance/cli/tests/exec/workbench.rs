//! Coverage, metrics, watches, seeds and the trap for NaNs, over a command's processes.

use twinhal::Platform;
use twinhal_conformance::Outcome;

use crate::{exec, nvcc, project};

pub(crate) fn kernels_are_measured_and_traced_in_every_process(_: &impl Platform) -> Outcome {
    let shell = project()?;
    exec(&shell, &format!("-- {}", nvcc("workbench"))).succeeds();
    exec(&shell, "--coverage one.info -- ./workbench 2 1")
        .exits_with(0, "never ran: workbench.cu:7\n");
    shell.write("both", "./workbench 2 1 & ./workbench -1 2; wait");
    let both =
        exec(&shell, "--coverage two.info --metrics m.json --max-sectors-per-request 5 -- sh both");
    both.exits_with(1, "workbench.cu:5 in kernel \"divide\": 5.3 sectors for each request");
    assert!(
        shell.text("two.info").contains("\nDA:7,64\n")
            && shell.text("m.json").contains("\"version\": 1")
    );

    exec(&shell, "--max-bank-conflicts 0 -- true").exits_with(1, "have checked nothing");
    exec(&shell, "--metrics once.json -- ./workbench 2 1").exits_with(0, "kernel \"divide\"");
    exec(&shell, "--seeds 3 --metrics first.json --watch divide:1:f32[40] -- ./workbench 2 1")
        .exits_with(0, "written 2 times");
    assert_eq!(shell.text("first.json"), shell.text("once.json"));

    let watched =
        exec(&shell, "--watch divide:1:f32[40] --watch absent:1:u8[0] -- ./workbench 2 1");
    let watched = watched
        .exits_with(0, "written 2 times:\n  20.0: write by block (0, 0, 0) thread (8, 0, 0)");
    watched.exits_with(0, "\n  30.0: write").exits_with(0, "no launch of a kernel `absent`");

    exec(&shell, "--watch absent:1:u8[0] --watch divide:1:f32[40] -- ./workbench 2 1 abort")
        .exits_with(134, "written 2 times:");

    exec(&shell, "-- ./workbench 0 1").succeeds();
    exec(&shell, "--trap-nan -- ./workbench 0 1")
        .exits_with(1, "from 0.0 / 0.0")
        .exits_with(1, "^^^ computed");

    shell.write("third", "echo >> runs; [ $(wc -l < runs) != 3 ]");
    exec(&shell, "--seed 10 --seeds 5 -- sh third").exits_with(1, "`--seed 12` runs that schedule");

    #[cfg(target_os = "linux")]
    {
        let mut endless =
            shell.command("exec --instruction-budget 1000000000000 -- ./workbench 2 0");
        endless.env_remove("CUDA_VISIBLE_DEVICES").env_remove("TWINHAL_WORKER");
        let shown = crate::terminal::interrupt_after(endless, "1 of 1 blocks have started");
        assert!(shown.contains("interrupted: kernel \"divide\" is at "), "{shown:?}");
    }
    Ok(())
}
