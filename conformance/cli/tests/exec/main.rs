//! `twinhal exec`, on C++ programs that nvcc builds under it.

mod foreign;
#[path = "../cli/shell.rs"]
mod shell;
#[cfg(target_os = "linux")]
#[path = "../sources/terminal.rs"]
mod terminal;
mod workbench;

use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::Duration;
use std::{env, fs};

use shell::{Output, Shell};
use twinhal::Platform;
use twinhal::compiler::Compiler;
use twinhal_conformance::{Backend, Case, Outcome, Suite, cases, require};
use twinhal_mock::Simulator;
use workbench::kernels_are_measured_and_traced_in_every_process;

const CASES: &[Case] = cases![
    the_status_is_the_commands_own,
    calls_return_what_they_do_on_an_h100.time_limit(Duration::from_secs(600)),
    calls_with_null_arguments_return_what_they_do_on_an_h100,
    correct_programs_have_no_finding_under_any_seed.time_limit(Duration::from_secs(600)),
    each_bug_in_host_code_is_found_at_its_lines_and_its_fix_is_clean
        .time_limit(Duration::from_secs(600)),
    thrust_sorts_and_scans.time_limit(Duration::from_secs(600)),
    cublas_and_curand_give_their_results_in_stream_order,
    either_release_of_the_runtime_has_its_own_structs,
    errors_have_the_texts_of_nvidias_runtime,
    a_build_that_asks_only_for_machine_code_keeps_its_ptx,
    a_program_that_was_built_without_the_flags_is_told_which_to_add,
    a_call_that_is_not_implemented_fails_the_run_from_any_child,
    correct_programs_for_two_devices_have_no_finding,
    ranks_of_nccl_compute_and_their_bugs_are_found_at_their_lines,
    the_cuda_backend_passes_the_cases_of_collectives_on_four_devices,
    separately_compiled_device_code_is_linked,
    foreign_work_with_no_twin_runs_on_the_libraries,
    the_cuda_backend_passes_the_suite.time_limit(Duration::from_secs(600)),
    kernels_are_measured_and_traced_in_every_process,
    the_manual_lists_what_is_implemented,
];

fn main() -> ExitCode {
    if let [_, command, mistake] = &Vec::from_iter(env::args())[..]
        && command == "call-the-launcher"
    {
        println!("{:?}", foreign::run(mistake).map_err(|error| error.to_string()));
        return ExitCode::SUCCESS;
    }
    let has_exec = cfg!(all(target_os = "linux", target_arch = "x86_64"));
    Suite::of(if has_exec { CASES } else { &[] }).on(Backend::new(Simulator::new())).main()
}

/// A directory with the files that are beside this one.
fn project() -> Outcome<Shell> {
    require("nvcc", Compiler::nvcc())?;
    let shell = Shell::new();
    for file in fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/exec")).unwrap() {
        let file = file.unwrap();
        fs::copy(file.path(), shell.path("").join(file.file_name())).unwrap();
    }
    Ok(shell)
}

/// The command is not one of this suite's workers, and sees the simulated devices.
fn exec(shell: &Shell, line: &str) -> Output {
    Output::of(
        shell
            .command(&format!("exec {line}"))
            .env_remove("CUDA_VISIBLE_DEVICES")
            .env_remove("TWINHAL_WORKER"),
    )
}

/// nvcc's arguments for the program `name`. A toolkit from PyPI has its libraries where nvcc does not look.
fn nvcc(name: &str) -> String {
    let path = env::var_os("PATH").unwrap_or_default();
    let bin = env::split_paths(&path)
        .find(|directory| directory.join("nvcc").exists())
        .unwrap_or_default();
    format!("nvcc -w -L{} {name}.cu -o {name}", bin.join("../lib").display())
}

fn library_flags() -> Outcome<String> {
    let headers = require("nvcc", env::var("TWINHAL_HEADERS").map_err(missing))?;
    Ok(format!("-I{} -lcuda -lcublas -lcublasLt -lcurand -lnccl", headers.replace(':', " -I")))
}

/// Builds one of the programs that have cases, and gives their names.
fn build(shell: &Shell, name: &str) -> Outcome<Vec<String>> {
    exec(shell, &format!("-- {} -arch=sm_90 {}", nvcc(name), library_flags()?)).succeeds();
    Ok(exec(shell, &format!("-- ./{name}")).succeeds().lines().map(str::to_owned).collect())
}

fn the_status_is_the_commands_own(_: &impl Platform) -> Outcome {
    let shell = Shell::new();
    shell.write("seven", "echo \"$@\"; exit 7");
    shell.write("killed", "kill -9 $$");
    assert_eq!(exec(&shell, "sh seven --seed -- é").exits_with(7, "").stdout, "--seed -- é\n");
    exec(&shell, "-- sh killed").exits_with(128 + 9, "");
    exec(&shell, "-- ./absent").exits_with(2, "cannot run ./absent");
    Ok(())
}

fn calls_return_what_they_do_on_an_h100(_: &impl Platform) -> Outcome {
    let shell = project()?;
    for program in
        ["statuses", "graph_statuses", "pool_statuses", "library_statuses", "hopper_statuses"]
    {
        let mut printed = String::new();
        for case in build(&shell, program)? {
            let output = exec(&shell, &format!("-- ./{program} {case}"));
            // The program's own status is 0 even after a fault.
            let has_finding = case.starts_with("fault_") || case == "allocation";
            assert_eq!(output.status, i32::from(has_finding), "{output:#?}");
            assert_eq!(case == "allocation", output.stderr.contains("double free"), "{output:#?}");
            printed += &format!("== {case}\n{}exit 0\n", output.stdout);
        }
        let recorded = shell.text(&format!("{program}.txt"));
        let differences =
            Vec::from_iter(printed.lines().zip(recorded.lines()).filter(|(a, b)| a != b));
        assert!(differences.is_empty(), "the simulator's and the H100's: {differences:#?}");
        assert_eq!(printed, recorded);
    }
    Ok(())
}

fn calls_with_null_arguments_return_what_they_do_on_an_h100(_: &impl Platform) -> Outcome {
    let (shell, flags) = (project()?, library_flags()?);
    exec(&shell, &format!("-- cc -w null_statuses.c -o null_statuses -lcudart {flags}")).succeeds();
    shell.write("replay", "./null_statuses <null_statuses.txt");
    let (printed, recorded) =
        (exec(&shell, "sh replay").succeeds(), shell.text("null_statuses.txt"));
    let agrees = |own: &str, recorded: &str| match recorded.ends_with("= crash") {
        true => !own.ends_with("= crash") && !own.ends_with("= 0"),
        false => own == recorded,
    };
    let differences =
        Vec::from_iter(printed.lines().zip(recorded.lines()).filter(|(a, b)| !agrees(a, b)));
    assert!(differences.is_empty(), "the simulator's and the H100's: {differences:#?}");
    assert_eq!(printed.lines().count(), recorded.lines().count());
    Ok(())
}

fn correct_programs_have_no_finding_under_any_seed(_: &impl Platform) -> Outcome {
    let shell = project()?;
    let failures = Vec::from_iter(build(&shell, "programs")?.into_iter().filter_map(|case| {
        let mut outputs =
            (0..3).map(|seed| exec(&shell, &format!("--seed {seed} -- ./programs {case}")));
        outputs
            .find(|it| it.status != 0 || !it.stderr.is_empty())
            .map(|output| (case.clone(), output))
    }));
    assert!(failures.is_empty(), "{failures:#?}");
    assert_eq!(exec(&shell, "./programs output_is_in_order").stdout, "host 1\ndevice 2\nhost 3\n");

    // The hooks leave a preloaded library in its place.
    shell.write("chatty.c", "int puts(const char *it) { return write(1, \"!\", 1); }");
    shell.write("quiet.cu", "#include <cstdio>\nint main() { cudaFree(0), puts(\"\"); }");
    exec(&shell, "cc -w -include unistd.h -shared -fPIC chatty.c -o chatty.so").succeeds();
    exec(&shell, &format!("-- {}", nvcc("quiet"))).succeeds();
    assert_eq!(exec(&shell, "env LD_PRELOAD=./chatty.so ./quiet").succeeds(), "!");
    Ok(())
}

fn each_bug_in_host_code_is_found_at_its_lines_and_its_fix_is_clean(_: &impl Platform) -> Outcome {
    let (shell, mut failures) = (project()?, Vec::new());
    let source = shell.text("bugs.cu");
    let cases = build(&shell, "bugs")?;
    for (case, seed) in cases.iter().flat_map(|case| [(case, 0), (case, 1)]) {
        let expected = expected_report(&source, "bugs.cu", case).unwrap();
        let [buggy, fixed] = ["", "fixed"]
            .map(|it| exec(&shell, &format!("--devices 2 --seed {seed} ./bugs {case} {it}")));
        let is_found =
            buggy.status == 1 && expected.iter().all(|words| buggy.stderr.contains(words));
        if !is_found || fixed.status != 0 {
            failures.push(format!("{case}, seed {seed}: {expected:?}\n{buggy:#?}\n{fixed:#?}"));
        }
    }
    assert!(failures.is_empty() && cases.len() >= 20, "{}", failures.join("\n"));

    let output = exec(&shell, "./bugs kernel_writes_freed_memory");
    assert_eq!(output.stderr.matches("error:").count(), 1, "{output:#?}");
    // On an H100 it hangs.
    shell.write("left.cu", "#include <pthread.h>\nint main() { cudaFree(0), pthread_exit(0); }");
    exec(&shell, &format!("-- {}", nvcc("left"))).succeeds();
    exec(&shell, "./left").exits_with(1, "the process never ends");
    exec(&shell, "./bugs accumulator_is_never_cleared").exits_with(1, "to light by cudaMemcpy");

    shell.write("crash", "ulimit -c 0; ./bugs host_reads_device_memory; echo $?");
    assert_eq!(exec(&shell, "sh crash").exits_with(1, "host access").stdout, "139\n");

    let case = "./bugs kernel_reads_what_another_stream_writes";
    exec(&shell, case).exits_with(1, "written by kernel \"fill\" at ");
    let annotation = "::error title=unordered_access,file=bugs.cu,line=11::unordered access";
    let output = exec(&shell, &format!("--format github {case}")).exits_with(1, "");
    assert!(output.stdout.starts_with(annotation), "{output:#?}");
    for option in ["--allow fill", "--allow bugs.cu:9", "--checks none"] {
        exec(&shell, &format!("{option} {case}")).succeeds();
    }
    exec(&shell, &format!("--allow bugs.cu:8 {case}")).exits_with(1, "unordered access");
    Ok(())
}

fn thrust_sorts_and_scans(_: &impl Platform) -> Outcome {
    let shell = project()?;
    exec(&shell, &format!("-- {} -arch=sm_80", nvcc("thrust"))).succeeds();
    exec(&shell, "./thrust").succeeds();
    Ok(())
}

fn cublas_and_curand_give_their_results_in_stream_order(_: &impl Platform) -> Outcome {
    let shell = project()?;
    for case in build(&shell, "libraries")? {
        exec(&shell, &format!("--devices 2 ./libraries {case} fixed")).succeeds();
    }
    exec(&shell, "./libraries a_product_is_on_its_handles_stream")
        .exits_with(1, "read by cublasSgemm at ");
    exec(&shell, "./libraries a_beta_of_0_reads_nothing").exits_with(1, "never written");
    exec(&shell, "./libraries the_host_waits_for_a_product")
        .exits_with(1, "written by cublasSgemmEx at ");
    exec(&shell, "./libraries products_in_groups").exits_with(1, "array of pointers");
    exec(&shell, "./libraries a_product_does_not_overwrite_its_input").exits_with(1, "overlaps");
    for case in ["a_product_needs_peer_access", "a_generator_needs_peer_access"] {
        exec(&shell, &format!("--devices 2 ./libraries {case}")).exits_with(1, "no peer access");
    }
    exec(&shell, "env NVIDIA_TF32_OVERRIDE=0 ./libraries tf32_unless_the_environment_forbids_it")
        .succeeds();
    Ok(())
}

fn either_release_of_the_runtime_has_its_own_structs(_: &impl Platform) -> Outcome {
    let shell = project()?;
    let [newer, older] = ["TWINHAL_HEADERS", "TWINHAL_OLDEST_NVRTC"].map(env::var);
    let (newer, older) =
        require("nvcc", newer.and_then(|newer| Ok((newer, older?))).map_err(missing))?;
    let newer = newer.split(':').next().unwrap_or_default();
    // Each is linked with NVIDIA's own library, whose versions it then asks of ours.
    for flags in [
        format!("-I{newer} {newer}/../lib/libcudart.so.13"),
        format!(
            "-I{older}/../../cuda_nvcc/include -I{older}/../../cuda_runtime/include \
                 {older}/../../cuda_runtime/lib/libcudart.so.12"
        ),
    ] {
        exec(&shell, &format!("-- cc properties.c {flags} -o properties")).succeeds();
        assert_eq!(exec(&shell, "--profile t4 ./properties").succeeds(), "Tesla T4\n");
    }
    Ok(())
}

fn errors_have_the_texts_of_nvidias_runtime(_: &impl Platform) -> Outcome {
    let shell = project()?;
    let headers = require("nvcc", env::var("TWINHAL_HEADERS").map_err(missing))?;
    let directory = format!("{}/../lib", headers.split(':').next().unwrap_or_default());
    exec(&shell, &format!("-- cc texts.c {directory}/libcudart.so.13 -o texts")).succeeds();
    let nvidias = Output::of(Command::new(shell.path("texts")).env("LD_LIBRARY_PATH", directory));
    assert_eq!(exec(&shell, "./texts").succeeds(), nvidias.succeeds());
    Ok(())
}

fn missing(_: env::VarError) -> twinhal::Error {
    twinhal::Error::new(twinhal::ErrorKind::NotFound, "`.ci/install` gives the headers")
}

const STORE: &str = "__global__ void store(int *x) { *x = 7; }
    int main() {
        int *x;
        if (cudaMallocManaged(&x, 4)) return 0;
        store<<<1, 1>>>(x);
        return cudaDeviceSynchronize() ? 0 : *x;
    }";

fn a_build_that_asks_only_for_machine_code_keeps_its_ptx(_: &impl Platform) -> Outcome {
    let shell = project()?;
    shell.write("store.cu", STORE);
    exec(&shell, &format!("-- {} -gencode=arch=compute_90a,code=sm_90a", nvcc("store"))).succeeds();
    exec(&shell, "./store").exits_with(7, "");
    Ok(())
}

fn a_program_that_was_built_without_the_flags_is_told_which_to_add(_: &impl Platform) -> Outcome {
    let shell = project()?;
    shell.write("store.cu", STORE);
    for (flags, advice) in [
        ("-arch=sm_90", "`-cudart=shared`"),
        ("-cudart=shared -gencode=arch=compute_90,code=sm_90", "code=compute_90`"),
    ] {
        exec(&shell, &format!("-- env -u NVCC_APPEND_FLAGS {} {flags}", nvcc("store"))).succeeds();
        let output = exec(&shell, "./store").exits_with(2, advice);
        assert_eq!(output.stderr.matches("error:").count(), 1, "{output:#?}");
    }
    Ok(())
}

fn a_call_that_is_not_implemented_fails_the_run_from_any_child(_: &impl Platform) -> Outcome {
    let shell = project()?;
    shell.write("array.cu", "#include <cstdio>\nint main() { printf(\"%d\", cudaFreeArray(0)); }");
    shell.write("script", "./array; exit 0");
    exec(&shell, &format!("-- {}", nvcc("array"))).succeeds();
    let output = exec(&shell, "sh script").exits_with(2, "cudaFreeArray at ");
    assert_eq!(output.stdout, "801");
    Ok(())
}

fn correct_programs_for_two_devices_have_no_finding(_: &impl Platform) -> Outcome {
    let shell = project()?;
    for case in build(&shell, "devices")? {
        exec(&shell, &format!("--devices 2 ./devices {case} fixed")).succeeds();
    }
    exec(&shell, "--devices 2 ./devices devices_take_turns_with_a_managed_variable")
        .exits_with(1, "unordered access to byte 0 of 4 bytes of variable \"total\"");
    exec(&shell, "./devices a_kernel_uses_a_peers_memory").exits_with(3, "cudaSetDevice(1)");
    Ok(())
}

fn ranks_of_nccl_compute_and_their_bugs_are_found_at_their_lines(_: &impl Platform) -> Outcome {
    let shell = project()?;
    let source = shell.text("ranks.cu");
    for case in build(&shell, "ranks")? {
        exec(&shell, &format!("--devices 4 ./ranks {case} fixed")).succeeds();
        let Some(expected) = expected_report(&source, "ranks.cu", &case) else { continue };
        let output = exec(&shell, &format!("--devices 4 ./ranks {case}")).exits_with(1, "");
        assert!(expected.iter().all(|it| output.stderr.contains(it)), "{expected:?} {output:#?}");
    }
    Ok(())
}

fn the_cuda_backend_passes_the_cases_of_collectives_on_four_devices(_: &impl Platform) -> Outcome {
    let twinhal = env!("CARGO_BIN_EXE_twinhal");
    let line = format!("--devices 4 -- {twinhal} conformance --backend cuda collective::");
    let output = exec(&Shell::new(), &line).succeeds();
    assert!(output.contains(" passed, 0 failed, 0 skipped"), "{output}");
    Ok(())
}

/// The comment before a `case` of `file`, if there is one, and the lines in it that are marked.
fn expected_report(source: &str, file: &str, case: &str) -> Option<Vec<String>> {
    let lines = Vec::from_iter(source.lines().zip(1..));
    let start = lines.iter().position(|(line, _)| line.starts_with(&format!("CASE({case})")))?;
    let body = lines[start..].iter().take_while(|(line, _)| *line != "}");
    let marked = body.filter(|(line, _)| line.ends_with("// here"));
    let comment = lines[start - 1].0.strip_prefix("// ")?.to_owned();
    Some(marked.map(|it| format!("{file}:{}\n", it.1)).chain([comment]).collect())
}

fn separately_compiled_device_code_is_linked(_: &impl Platform) -> Outcome {
    let shell = project()?;
    shell.write(
        "callee.cu",
        "#include <cstdio>
        __device__ int base = 100;
        __device__ int twice(int *x) { printf(\"callee \"); return 2 * *x; }",
    );
    shell.write(
        "caller.cu",
        "#include <cstdio>
        extern __device__ int base, twice(int *);
        __global__ void kernel(int *x) { printf(\"%d\", base + twice(x)); }
        int main(int count, char **) {
            int *x;
            cudaMallocManaged(&x, 4), *x = 3;
            kernel<<<1, 1>>>(x + count - 1);
            return cudaDeviceSynchronize();
        }",
    );
    for target in ["-gencode=arch=compute_90,code=sm_90", "-arch=sm_90"] {
        exec(&shell, &format!("-- {} callee.cu -rdc=true {target}", nvcc("caller"))).succeeds();
        assert_eq!(exec(&shell, "./caller").succeeds(), "callee 106");
    }
    exec(&shell, "./caller past-the-end").exits_with(1, "callee.cu:3");
    Ok(())
}

fn foreign_work_with_no_twin_runs_on_the_libraries(_: &impl Platform) -> Outcome {
    let shell = project()?;
    exec(&shell, &format!("-- {} -arch=sm_90 -shared -Xcompiler=-fPIC", nvcc("launcher")))
        .succeeds();
    let program = env::current_exe()?;
    let run = |mistake| exec(&shell, &format!("{} call-the-launcher {mistake}", program.display()));
    assert_eq!(run("none").succeeds(), "Ok([3, 4, 5, 6, 5])\n");
    for (mistake, status, words) in [
        ("overrun", 1, "operands do not declare to byte 16"),
        ("access", 1, "operands do not declare to byte 0"),
        ("stream", 1, "the stream that the closure is passed"),
        ("unwritten", 0, "reaches the host"),
    ] {
        let output = run(mistake).exits_with(status, "");
        assert!(output.stdout.starts_with("Err(") && output.stdout.contains(words), "{output:#?}");
    }
    Ok(())
}

fn the_cuda_backend_passes_the_suite(_: &impl Platform) -> Outcome {
    /// The kernels with which cases cause a fault on purpose.
    const PLANTED: [&str; 6] =
        ["store_at", "halt", "insist", "recursion", "misaligned_shared", "misaligned_local"];
    const NEEDS: [&str; 5] = ["cuDNN", "cuFile", "nvidia-fs", "machine code", "4 ranks"];
    let line = format!("-- {} conformance --backend cuda", env!("CARGO_BIN_EXE_twinhal"));
    let output = exec(&project()?, &line).exits_with(1, "the status is 1 because of:");
    assert!(output.stdout.contains(" passed, 0 failed, "), "{}", output.stdout);
    for skip in output.stdout.lines().filter(|line| line.contains(" ... skipped")) {
        assert!(NEEDS.iter().any(|need| skip.contains(need)), "{skip}");
    }
    for finding in output.stderr.lines().skip(1) {
        assert!(PLANTED.iter().any(|it| finding.contains(&format!("kernel {it:?}"))), "{finding}");
    }
    Ok(())
}

fn the_manual_lists_what_is_implemented(_: &impl Platform) -> Outcome {
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../docs/exec-calls.md");
    let is_current = fs::read_to_string(page)? == Shell::new().twinhal("exec --list").succeeds();
    assert!(is_current, "run `twinhal exec --list >docs/exec-calls.md`");
    Ok(())
}
