//! `build`, and `check` and `run` on `.cu` files and on what nvcc makes of them.

#[path = "sources/mistakes/mod.rs"]
mod mistakes;
#[path = "sources/resources.rs"]
mod resources;
#[path = "cli/shell.rs"]
mod shell;
#[cfg(target_os = "linux")]
#[path = "sources/terminal.rs"]
mod terminal;
#[path = "sources/workbench.rs"]
mod workbench;

use std::process::{Command, ExitCode};

use shell::Shell;
use twinhal::Platform;
use twinhal::compiler::Compiler;
use twinhal_conformance::{Backend, Case, Outcome, Suite, cases, require};
use twinhal_mock::Simulator;

const CASES: &[Case] = cases![
    run_passes_on_directories_and_macros_and_instantiates_the_kernel,
    a_finding_names_the_users_line_through_an_inlined_header,
    host_code_falls_to_nvcc,
    build_writes_the_locators_layout_and_no_path_of_this_machine,
    build_can_check_that_its_files_are_up_to_date,
    a_failed_build_writes_nothing,
    built_ptx_tells_a_skipped_barrier_from_a_return,
    an_exclusive_scan_of_narrow_integers_may_have_an_unwritten_last_input,
    a_division_of_128_bits_by_zero_is_found,
    a_seed_gives_the_same_random_kernels_with_any_number_of_jobs,
    build_leaves_no_cubin_of_an_earlier_build,
    build_takes_an_architecture_with_a_suffix,
    a_source_line_is_allowed_by_any_path_of_its_file,
    kernels_are_found_in_objects_archives_libraries_and_executables,
    the_latest_ptx_that_the_profile_runs_is_taken_from_a_fat_binary,
];

fn main() -> ExitCode {
    Suite::of(
        &[CASES, mistakes::CASES, resources::CASES, workbench::CASES, workbench::ON_A_TERMINAL]
            .concat(),
    )
    .on(Backend::new(Simulator::new()))
    .main()
}

/// A directory with `files` in it.
fn project(files: &[(&str, &str)]) -> Outcome<Shell> {
    require("nvrtc", Compiler::nvrtc())?;
    let shell = Shell::new();
    files.iter().for_each(|(name, text)| shell.write(name, text));
    Ok(shell)
}

const STORE: &str = "extern \"C\" __global__ void store(int *x) { *x = 1; }";

fn run_passes_on_directories_and_macros_and_instantiates_the_kernel(_: &impl Platform) -> Outcome {
    let text = "#include <base.h>
        template <int N> __global__ void put(char *x) { *x = BASE + A + B + N; }";
    let shell = project(&[("put.cu", text), ("headers/base.h", "#define BASE 100")])?;
    let launch = "--kernel put<2> --grid 1 --block 1 --arg out:x:1";
    shell.twinhal(&format!("run put.cu -Iheaders -D A=20 -DB {launch}")).succeeds();
    assert_eq!(shell.read("x"), Some(vec![123]));
    Ok(())
}

fn a_finding_names_the_users_line_through_an_inlined_header(_: &impl Platform) -> Outcome {
    let text = "#include <cuda_fp16.h>
        __global__ void add(half *x) {
            atomicAdd(x + 2, half(1));
        }";
    let shell = project(&[("src/add.cu", text), ("x", "0123")])?;
    shell
        .twinhal("run src/add.cu --kernel add --grid 1 --block 1 --arg inout:x")
        .exits_with(1, "error: src/add.cu:3: out-of-bounds");
    Ok(())
}

fn host_code_falls_to_nvcc(_: &impl Platform) -> Outcome {
    let shell = project(&[("host.cu", &format!("#include <iostream>\n{STORE}"))])?;
    shell.twinhal("check host.cu --compiler nvrtc").exits_with(2, "--compiler nvcc");
    require("nvcc", Compiler::nvcc())?;
    assert!(shell.twinhal("check host.cu").succeeds().contains("host.cu: store"));
    Ok(())
}

fn build_writes_the_locators_layout_and_no_path_of_this_machine(_: &impl Platform) -> Outcome {
    let half = "#include <cuda_fp16.h>\n__global__ void k(half *x) { *x = hsqrt(*x); }";
    let shell = project(&[("src/a.cu", half), ("b.cu", STORE)])?;
    let written = shell.twinhal("build src/a.cu b.cu --arch 90,80 --out k --line-info").succeeds();
    let forms = ["portable.ptx", "sm_80.cubin", "sm_90.cubin"];
    let expected = ["a", "b"].map(|name| forms.map(|form| format!("k/{name}.{form}")));
    assert_eq!(written.lines().collect::<Vec<_>>(), expected.concat());
    assert!(shell.twinhal("check k/b.sm_90.cubin").succeeds().contains("store: machine code"));

    let ptx = shell.text("k/a.portable.ptx");
    assert!(ptx.contains(".target sm_80") && ptx.contains("\"src/a.cu\""), "{ptx}");
    assert!(!ptx.contains("\"/"), "{ptx}");
    Ok(())
}

fn build_can_check_that_its_files_are_up_to_date(_: &impl Platform) -> Outcome {
    let shell = project(&[("a.cu", STORE)])?;
    let check = "build a.cu --arch 80,90 --out k --check --no-cache";
    shell.twinhal(check).exits_with(1, "a.portable.ptx is missing");
    shell.twinhal("build a.cu --arch 80,90 --out k").succeeds();
    shell.twinhal(check).succeeds();
    shell.write("a.cu", STORE.replace('1', "2"));
    shell.twinhal(check).exits_with(1, "a.sm_90.cubin is missing or out of date");
    Ok(())
}

fn built_ptx_tells_a_skipped_barrier_from_a_return(_: &impl Platform) -> Outcome {
    let text = "static __global__ void skips(int *out) {
            int t = threadIdx.x, v = 1; if (t < 40) { __syncthreads(); v = t * 3; } out[t] = v;
        }
        __global__ void returns(int *out) {
            int t = threadIdx.x; out += t; if (t >= 40) { *out = 1; return; } __syncthreads(); *out = t * 3;
        }
        __global__ void both(int *out, int staying) {
            int t = threadIdx.x; out[t] = 1; if (t >= 48) return; if (t < staying) { __syncthreads(); out[t] = 2; }
        }";
    let shell = project(&[("k.cu", text)])?;
    for compiler in ["nvrtc", "nvcc"] {
        if compiler == "nvcc" {
            require("nvcc", Compiler::nvcc())?;
        }
        let build = format!("build k.cu --arch 80 --out . --compiler {compiler}");
        shell.twinhal(&format!("{build} --instantiate skips")).succeeds();
        let run = "run k.portable.ptx --grid 1 --block 64 --arg out:x:256 --kernel";
        shell.twinhal(&format!("{run} skips")).exits_with(1, "barrier divergence");
        shell.twinhal(&format!("{run} returns")).succeeds();
        shell.twinhal(&format!("{run} both --arg i32:40")).exits_with(1, "thread (40, 0, 0) skips");
        shell.twinhal(&format!("{run} both --arg i32:48")).succeeds();
    }
    Ok(())
}

fn an_exclusive_scan_of_narrow_integers_may_have_an_unwritten_last_input(
    _: &impl Platform,
) -> Outcome {
    let text = "#include <cub/warp/warp_scan.cuh>
        template <typename Number> __device__ Number scan(Number *sizes, bool is_inclusive) {
            __shared__ typename cub::WarpScan<Number>::TempStorage storage;
            if (threadIdx.x < 31) sizes[threadIdx.x] = 3;
            Number sum, size = ((volatile Number *)sizes)[threadIdx.x];
            cub::WarpScan<Number> scan(storage);
            is_inclusive ? scan.InclusiveSum(size, sum) : scan.ExclusiveSum(size, sum);
            return sum;
        }
        __global__ void k(unsigned char *bytes, short *shorts, short *sums, int inclusive) {
            sums[threadIdx.x] = scan(bytes, inclusive == 8) + scan(shorts, inclusive == 16);
        }";
    let shell = project(&[("k.cu", text)])?;
    let sums = Vec::from_iter((0..32_u16).flat_map(|thread| (6 * thread).to_le_bytes()));
    for options in ["", "--option -G"] {
        let arguments = "--arg out:a:32 --arg out:b:64 --arg out:sums:64 --arg";
        let run = format!("run k.cu {options} --kernel k --grid 1 --block 32 {arguments}");
        shell.twinhal(&format!("{run} i32:0")).exits_with(0, "");
        assert_eq!(shell.read("sums").as_ref(), Some(&sums));
        for bits in [8, 16] {
            shell.twinhal(&format!("{run} i32:{bits}")).exits_with(1, "never written");
        }
    }
    Ok(())
}

fn a_division_of_128_bits_by_zero_is_found(_: &impl Platform) -> Outcome {
    let text = "__global__ void k(__int128 *out, long long a, unsigned long long b) {
            *out = ((__int128)1 << 100) / a + ((unsigned __int128)1 << 100) % b;
        }";
    let shell = project(&[("k.cu", text)])?;
    for options in ["", "--option -G"] {
        let run = |a: i64, b: u64| {
            let arguments = format!("--arg out:x:16 --arg i64:{a} --arg u64:{b}");
            let launch = format!("--kernel k --grid 1 --block 1 {arguments}");
            shell.twinhal(&format!("run k.cu --option=--device-int128 {options} {launch}"))
        };
        run(-7, 1000).succeeds();
        let expected = (1_i128 << 100) / -7 + (1 << 100) % 1000;
        assert_eq!(shell.read("x"), Some(expected.to_le_bytes().into()));
        run(0, 1000).exits_with(1, "k.cu:2: division by zero");
        run(-7, 0).exits_with(1, "k.cu:2: division by zero");
    }
    Ok(())
}

fn a_seed_gives_the_same_random_kernels_with_any_number_of_jobs(_: &impl Platform) -> Outcome {
    let shell = project(&[])?;
    let fuzz = |options: &str| shell.twinhal(&format!("fuzz --backend mock {options}")).succeeds();
    let text = fuzz("--kernels 12 --seed 7 --jobs 1");
    let counts = text.lines().last().unwrap_or_default().split(' ');
    assert_eq!(counts.filter_map(|word| word.parse::<u32>().ok()).sum::<u32>(), 12, "{text}");
    assert_eq!(text, fuzz("--kernels 12 --seed 7 --jobs 3"));
    shell.write("k.cu", fuzz("--kernels 1 --seed 7 --print"));
    assert!(shell.twinhal("check k.cu --option -w").succeeds().contains("k.cu: kernel_7: "));
    Ok(())
}

fn a_failed_build_writes_nothing(_: &impl Platform) -> Outcome {
    let shell = project(&[("a.cu", STORE), ("b.cu", "\nwrong"), ("other/a.cu", STORE)])?;
    for (files, words) in [("b.cu", "b.cu(2)"), ("other/a.cu", "both"), ("c.cu", "no such file")] {
        shell.twinhal(&format!("build a.cu {files} --arch 80 --out k")).exits_with(2, words);
    }
    shell.twinhal("build a.cu --arch 80,7 --out k").exits_with(2, "sm_7");
    for (option, words) in [
        ("-dlto", "does not compile to PTX for sm_90"),
        ("-rdc=true", "need a linker"),
        ("-dc", "need a linker"),
        ("-Xptxas=-c", "does not compile to a cubin for sm_90"),
        ("-arch=sm_80", "does not compile to PTX for sm_90"),
        ("-arch=sm_90a", "--arch sm_90a"),
    ] {
        shell
            .twinhal(&format!("build a.cu --arch 90 --out k --option {option}"))
            .exits_with(2, words);
    }
    shell.write("k/a.sm_90.cubin/in the way", "");
    shell.twinhal("build a.cu --arch 90 --out k").exits_with(2, "a.sm_90.cubin");
    assert_eq!(shell.read("k/a.portable.ptx"), None);
    Ok(())
}

fn build_leaves_no_cubin_of_an_earlier_build(_: &impl Platform) -> Outcome {
    let bystanders = ["k/b.sm_90.cubin", "k/a.sm_90.old.cubin"];
    let shell = project(&[("a.cu", STORE), (bystanders[0], ""), (bystanders[1], "")])?;
    shell.twinhal("build a.cu --arch 80,90 --out k").succeeds();
    let check = "build a.cu --arch 80 --out k --check";
    shell.twinhal(check).exits_with(1, "a.sm_90.cubin is left from another build");
    assert!(shell.read("k/a.sm_90.cubin").is_some());
    shell.twinhal("build a.cu --arch 80 --out k").exits_with(0, "removed k/a.sm_90.cubin");
    assert_eq!(shell.read("k/a.sm_90.cubin"), None);
    shell.twinhal(check).succeeds();
    shell.twinhal("build a.cu --arch 80 --out k --ptx-only").exits_with(0, "removed");
    assert_eq!(shell.read("k/a.sm_80.cubin"), None);
    assert!(bystanders.iter().all(|name| shell.read(name).is_some()));
    Ok(())
}

fn build_takes_an_architecture_with_a_suffix(_: &impl Platform) -> Outcome {
    let shell = project(&[(
        "a.cu",
        &format!("#ifndef __CUDA_ARCH_FEAT_SM90_ALL\n#error\n#endif\n{STORE}"),
    )])?;
    let written = shell.twinhal("build a.cu --arch 90a --out k").succeeds();
    assert_eq!(written, "k/a.portable.ptx\nk/a.sm_90a.cubin\n");
    assert!(shell.text("k/a.portable.ptx").contains(".target sm_90a"));
    shell.twinhal("build a.cu --arch 90b --out k").exits_with(2, "not an architecture");
    Ok(())
}

fn a_source_line_is_allowed_by_any_path_of_its_file(_: &impl Platform) -> Outcome {
    let shell = project(&[("k.cu", "__global__ void k(int *x) {\n*x = threadIdx.x; }")])?;
    let run = "run k.cu --kernel k --grid 1 --block 64 --arg out:x:4 --allow";
    shell.write("other/k.cu", "");
    for file in ["k.cu", "./k.cu", "other/../k.cu", &shell.path("k.cu").to_string_lossy()] {
        shell.twinhal(&format!("{run} {file}:2")).succeeds();
    }
    shell.twinhal(&format!("{run} ./other/k.cu:2")).exits_with(1, "data race");
    Ok(())
}

/// Runs each of `lines`, which start with nvcc or a tool that comes with its host compiler.
fn make(shell: &Shell, lines: &[&str]) -> Outcome {
    require("nvcc", Compiler::nvcc())?;
    for line in lines {
        let (tool, arguments) = line.split_once(' ').expect("a tool has arguments");
        let mut command = Command::new(tool);
        shell::Output::of(command.args(arguments.split(' ')).current_dir(shell.path(".")))
            .succeeds();
    }
    Ok(())
}

fn kernels_are_found_in_objects_archives_libraries_and_executables(_: &impl Platform) -> Outcome {
    let source = |name: &str, value: u8| {
        format!(
            "extern \"C\" __global__ void {name}(char *x) {{ *x = {value}; }}
            static __global__ void own(char *x) {{ *x = {value} + 10; }}
            void *own_of_{name} = (void *)own;"
        )
    };
    let (a, b) = (source("a", 1), source("b", 2));
    let shell = project(&[("a.cu", &a), ("b.cu", &b), ("main.c", "int main() {}")])?;
    make(
        &shell,
        &[
            "nvcc -arch=sm_80 -Xcompiler=-fPIC -c a.cu b.cu",
            "nvcc -arch=sm_80 -dc a.cu -o relocatable.o",
            "nvcc -arch=sm_80 -dlink --cudadevrt=none relocatable.o -o linked.o",
            "ar rc linked.a linked.o relocatable.o",
            "gcc -c main.c",
            "ar rc k.a main.o a.o b.o",
            "gcc -shared a.o b.o -o k.so",
            "gcc main.o a.o b.o -o k -Wl,--unresolved-symbols=ignore-all",
        ],
    )?;
    let run = |what: &str| shell.twinhal(&format!("run {what} --grid 1 --block 1 --arg out:x:1"));
    let written = |what: &str| {
        run(what).succeeds();
        shell.read("x").expect("the run wrote it")[0]
    };
    assert_eq!([written("b.o --kernel b"), written("relocatable.o --kernel a")], [2, 1]);
    for (file, second) in [("k.a", "k.a(b.o)[2]"), ("k.so", "k.so[2]"), ("k", "k[2]")] {
        let listing = shell.twinhal(&format!("check {file}")).succeeds();
        assert!(listing.contains(&format!("{second}: b: a parameter of 8 bytes")), "{listing}");
        assert_eq!(written(&format!("{file} --kernel b")), 2);
        run(&format!("{file} --kernel own")).exits_with(2, second).exits_with(2, "--module");
        assert_eq!(written(&format!("{file} --kernel own --module 2")), 12);
    }
    shell.twinhal("check linked.o").exits_with(2, "add PTX");
    assert!(shell.twinhal("check linked.a").succeeds().contains("(relocatable.o)[2]: a: "));
    run("k --kernel c").exits_with(2, "no module has a kernel `c`");
    run("k --kernel a --module 3").exits_with(2, "no module 3");
    shell.twinhal("check main.o").exits_with(2, "main.o: it has no CUDA kernels");
    shell.twinhal("run a.o --kernel a --grid 1 --block 1 --arg null").exits_with(1, "a.o (PTX):");
    Ok(())
}

fn the_latest_ptx_that_the_profile_runs_is_taken_from_a_fat_binary(_: &impl Platform) -> Outcome {
    let shell = project(&[("k.cu", "__global__ void k(char *x) { *x = __CUDA_ARCH__ / 10; }")])?;
    let forms =
        ["80", "90a", "86"].map(|sm| format!("-gencode=arch=compute_{sm},code=compute_{sm}"));
    make(&shell, &[&format!("nvcc -fatbin k.cu {}", forms.join(" "))])?;
    let run = "run k.fatbin --kernel k --grid 1 --block 1 --arg out:x:1 --profile";
    for (profile, architecture) in [("a100", 80), ("rtx-4090", 86), ("h100", 90)] {
        shell.twinhal(&format!("{run} {profile}")).succeeds();
        assert_eq!(shell.read("x"), Some(vec![architecture]));
    }
    shell.twinhal(&format!("{run} t4")).exits_with(2, "PTX for sm_90a").exits_with(2, "compute_75");
    Ok(())
}
