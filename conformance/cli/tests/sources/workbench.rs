//! Coverage, metrics, watches, the trap for NaNs, and how findings are shown.

use std::fs::File;
use std::time::{Duration, SystemTime};

use serde_json::Value;
use twinhal::compiler::{Compiler, Source};
use twinhal::{Argument, Device, Launch, Operand, Platform};
use twinhal_conformance::{Case, Outcome, cases, require};
use twinhal_mock::{Coverage, Simulator};

use crate::project;
use crate::shell::Output;

pub(crate) const CASES: &[Case] = cases![
    coverage_adds_up_over_runs_until_the_source_changes,
    each_target_of_a_switch_is_a_branch,
    metrics_are_json_and_a_limit_on_them_is_a_finding,
    a_wrong_answer_names_its_last_writer_and_a_watch_all_of_them,
    the_math_library_is_trapped_just_where_its_result_is_a_nan,
    a_nan_from_a_matrix_product_or_in_a_branch_is_trapped,
    one_mistake_is_one_report_and_two_are_two,
    a_report_is_coloured_only_if_that_is_asked_for,
];

#[cfg(target_os = "linux")]
pub(crate) const ON_A_TERMINAL: &[Case] =
    cases![long_jobs_show_progress_and_an_interrupted_launch_says_where_it_was];
#[cfg(not(target_os = "linux"))]
pub(crate) const ON_A_TERMINAL: &[Case] = &[];

const CLAMP: &str = r#"#include "limit.h"
extern "C" __global__ void clamp(int *x, int stride) {
    int i = threadIdx.x * stride;
    if (x[i] > 1000) {
        limit(x + i);
    }
}
"#;
const LIMIT: &str = "__device__ void limit(int *x) {\n    atomicMin(x, 1000);\n}\n";

fn coverage_adds_up_over_runs_until_the_source_changes(_: &impl Platform) -> Outcome {
    let shell = project(&[("k.cu", CLAMP), ("limit.h", LIMIT)])?;
    let line = |stride, file| {
        format!(
            "run k.cu --kernel clamp --grid 1 --block 32 --arg out:x:i32[2048]=range --arg i32:{stride} --coverage {file}"
        )
    };
    let never = "\n  never ran: k.cu:5\n  never ran: limit.h:2\n";
    assert!(shell.twinhal(&line(1, "k.info")).succeeds().ends_with(never));
    assert!(shell.twinhal(&line(64, "k.info")).succeeds().ends_with("and 2 of 2 branches\n"));
    assert!(!shell.twinhal(&line(1, "k.info")).succeeds().contains("never"));
    let (coverage, source) = (Coverage::from_lcov(&shell.text("k.info"))?, shell.path("k.cu"));
    assert!(coverage.lines().any(|line| line == (source.to_str().unwrap(), 4, 96)), "{coverage:?}");
    assert!(
        coverage
            .lines()
            .any(|(file, line, count)| (line, count) == (2, 16) && file.ends_with("limit.h"))
    );

    File::options()
        .write(true)
        .open(shell.path("k.info"))?
        .set_modified(SystemTime::now() - Duration::from_secs(3600))?;
    assert!(shell.twinhal(&line(1, "k.info")).succeeds().ends_with(never));
    shell.twinhal(&line(1, "limit.h")).exits_with(2, "cannot add to limit.h: its line 1 is not of");
    assert_eq!(shell.text("limit.h"), LIMIT);
    Ok(())
}

fn each_target_of_a_switch_is_a_branch(_: &impl Platform) -> Outcome {
    let ptx = ".version 8.0 .target sm_80 .address_size 64 .entry k() { .reg .u32 %i;
        mov.u32 %i, %tid.x; and.b32 %i, %i, 1;
        cases: .branchtargets a, b, c;
        brx.idx %i, cases;
        a: ret;
        b: ret;
        c: ret; }";
    let shell = project(&[("k.ptx", ptx)])?;
    let summary =
        shell.twinhal("run k.ptx --kernel k --grid 1 --block 5 --coverage k.info").succeeds();
    assert_eq!(summary, "coverage: 4 of 5 lines and 2 of 3 branches\n  never ran: k.ptx:7\n");
    let coverage = Coverage::from_lcov(&shell.text("k.info"))?;
    assert!(coverage.branches().map(|(_, line, count)| (line, count)).eq([(4, 3), (4, 2), (4, 0)]));
    Ok(())
}

fn metrics_are_json_and_a_limit_on_them_is_a_finding(_: &impl Platform) -> Outcome {
    let shell = project(&[("k.cu", CLAMP), ("limit.h", LIMIT)])?;
    let launch = "run k.cu --kernel clamp --grid 1 --block 32 --arg out:x:i32[64]=range --max-sectors-per-request 4";
    shell.twinhal(&format!("{launch} --arg i32:1")).succeeds();
    let output = shell.twinhal(&format!("{launch} --arg i32:2 --metrics m.json --format github"));
    let output = output.exits_with(
        1,
        "error: k.cu:4 in kernel \"clamp\": 8.0 sectors for each request are more than 4",
    );
    assert!(
        output.stdout.contains("8.0   4.0               4 |     if (x[i] > 1000) {"),
        "{output:#?}"
    );
    assert!(output.stdout.contains("::error title=uncoalesced,file=k.cu,line=4::"));
    let json: Value = serde_json::from_str(&shell.text("m.json"))?;
    let line = json["lines"].as_array().unwrap().iter().find(|it| it["line"] == 4).unwrap();
    assert!(json["version"] == 1 && line["global_sectors"] == 8 && line["global_requests"] == 1);
    Ok(())
}

fn a_wrong_answer_names_its_last_writer_and_a_watch_all_of_them(_: &impl Platform) -> Outcome {
    let text = r#"extern "C" __global__ void k(float *y) {
        printf("once\n");
        y[threadIdx.x] = threadIdx.x;
        __syncthreads();
        if (threadIdx.x == 1) y[2] = 7.5f;
    }"#;
    let shell = project(&[("k.cu", text)])?;
    shell.write("range", [0_f32, 1.0, 2.0, 3.0].map(f32::to_le_bytes).concat());
    let run = |options| shell.twinhal(&format!("run k.cu --kernel k --grid 1 {options}"));
    let wrong = run("--block 4 --arg out:y:f32[2,2] --expect y=range --watch y[1,0]");
    let wrong = wrong.exits_with(
        1,
        "is 7.5 and not 2.0\n  write by block (0, 0, 0) thread (1, 0, 0) at k.cu:5\n",
    );
    let writes = "y[1, 0] is written 2 times:
  2.0: write by block (0, 0, 0) thread (2, 0, 0) at k.cu:3
  7.5: write by block (0, 0, 0) thread (1, 0, 0) at k.cu:5\n";
    assert_eq!(wrong.stdout, "once\n".repeat(4) + writes);
    run("--block 1 --arg out:y:f32[4]=zeros --expect y=range")
        .exits_with(1, "no thread has written it");
    run("--block 1 --arg out:y:f32[4] --expect y=range --atol 1e300")
        .exits_with(1, "no thread has written it");
    run("--block 1 --arg out:y:f32[2,2] --watch y[2,0]").exits_with(2, "has no element [2, 0]");
    run("--block 1 --arg out:y:f32[2,2] --watch z[0]")
        .exits_with(2, "no `out:` or `inout:` names z");
    Ok(())
}

fn the_math_library_is_trapped_just_where_its_result_is_a_nan(_: &impl Platform) -> Outcome {
    let compiler = require("nvrtc", Compiler::nvrtc())?;
    let formulas = [
        "x / y",
        "x * y",
        "x - y",
        "sqrtf(x)",
        "rsqrtf(x)",
        "logf(x)",
        "log1pf(x)",
        "log2f(x)",
        "expf(x)",
        "expm1f(x)",
        "powf(x, y)",
        "sinf(x)",
        "tanf(x)",
        "acosf(x)",
        "atan2f(x, y)",
        "tanhf(x)",
        "atanhf(x)",
        "acoshf(x)",
        "erff(x)",
        "erfcf(x)",
        "fmodf(x, y)",
        "hypotf(x, y)",
        "cbrtf(x)",
        "lgammaf(x)",
        "__logf(x)",
        "__fdividef(x, y)",
        "pow((double)x, (double)y)",
        "log((double)x)",
        "exp((double)x)",
        "x > 0 ? sqrtf(x) : 0",
        "y != 0 && y * y < 9 ? x / y : 0",
        "x >= 0 && sqrtf(x) > 1",
    ];
    let kernel = |(index, formula)| {
        format!(
            "extern \"C\" __global__ void k{index}(float *z, float x, float y) {{ *z = {formula}; }}\n"
        )
    };
    let source =
        Source::inline("math.cu", String::from_iter(formulas.iter().enumerate().map(kernel)));
    let device = Simulator::builder().trap_nan().collect_findings().build().open(0)?;
    let (module, stream) =
        (device.load(compiler.compile_for(&device, &source)?.image())?, device.stream()?);
    let (z, mut wrong) = (stream.alloc::<f32>(1)?, Vec::new());
    let values = [0.0, 0.5, 1.0, -1.0, -2.5, 3.0, 1e38, -1e38, f32::INFINITY, f32::NEG_INFINITY];
    for (index, formula) in formulas.iter().enumerate() {
        let kernel = module.untyped(&format!("k{index}"))?;
        let others = if formula.contains("y") { &values[..] } else { &[0.0] };
        for (x, y) in values.into_iter().flat_map(|x| others.iter().map(move |&y| (x, y))) {
            let arguments: [Argument<'_>; 3] =
                [Operand::write(z.slice(..)?).into(), Argument::value(x), Argument::value(y)];
            // SAFETY: it writes one float.
            unsafe { stream.launch_unchecked(&kernel, Launch::linear(1), &arguments[..], &[]) }?;
            let (result, findings) = (stream.download(&z)?[0], device.take_findings());
            if result.is_nan() == findings.is_empty() {
                wrong.push(format!(
                    "{formula} of {x} and {y} is {result}: {:?}",
                    findings.first().map(|it| &it.detail)
                ));
            }
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
    Ok(())
}

fn a_nan_from_a_matrix_product_or_in_a_branch_is_trapped(_: &impl Platform) -> Outcome {
    let text = r#"extern "C" __global__ void k(float4 *y, unsigned a, unsigned b) {
        float4 d = {};
        asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%4}, {%5}, {%0,%1,%2,%3};"
            : "+f"(d.x), "+f"(d.y), "+f"(d.z), "+f"(d.w) : "r"(a), "r"(b));
        y[threadIdx.x] = d;
    }"#;
    let shell = project(&[("k.cu", text)])?;
    let run = |a, b| {
        shell.twinhal(&format!("run k.cu --kernel k --grid 1 --block 32 --arg out:y:512 --arg u32:{a} --arg u32:{b} --trap-nan"))
    };
    let [infinity, one, nan] = ["0x7c00", "0x3c00", "0x7fff"];
    run(infinity, "0").exits_with(1, "k.cu:4: invalid arithmetic");
    run(infinity, one).succeeds();
    run(nan, one).succeeds();

    shell.write("k.cu", "extern \"C\" __global__ void k(int *y, unsigned a, unsigned b) {\n if ((float)a / b > 1) atomicExch(y, 1); }");
    run("0", "0").exits_with(1, "k.cu:2: invalid arithmetic");
    Ok(())
}

fn one_mistake_is_one_report_and_two_are_two(_: &impl Platform) -> Outcome {
    for (body, kinds) in [
        // Each thread also reads what has yet to be written, and branches on it.
        ("tile[i] = i; if (tile[63 - i] > 9) atomicAdd(x + i, 1);", &["race"][..]),
        ("tile[i] = i;\n int v = tile[63 - i];\n x[i] = v;", &["race"]),
        ("if (x[i + 1] > 0) atomicAdd(y + i, 1);", &["out_of_bounds"]),
        ("x[i * 100000000ll] = 1;", &["out_of_bounds"]),
        (
            "int v = tile[i];\n if (v > 0) atomicAdd(x, 1);\n if (v > 5) atomicAdd(y, 1);",
            &["unwritten_use"],
        ),
        (
            "tile[i] = i;\n if (i % 2) __syncthreads();\n x[i] = tile[63 - i];",
            &["barrier_divergence"],
        ),
        ("x[i + 1] = 1;\n y[0] = i;", &["out_of_bounds", "race"]),
    ] {
        let text = format!(
            "extern \"C\" __global__ void k(int *x, int *y) {{\n __shared__ volatile int tile[64]; int i = threadIdx.x;\n {body} }}"
        );
        let launch = "--grid 1 --block 64 --arg out:x:i32[64]=range --arg out:y:i32[64]=range";
        let output = project(&[("k.cu", &text)])?
            .twinhal(&format!("run k.cu --kernel k {launch} --format json"));
        let json: Value = serde_json::from_str(&output.stdout)?;
        let found =
            Vec::from_iter(json["findings"].as_array().unwrap().iter().map(|it| &it["kind"]));
        assert_eq!(found, kinds, "{body}\n{}", output.stderr);
    }
    Ok(())
}

fn a_report_is_coloured_only_if_that_is_asked_for(_: &impl Platform) -> Outcome {
    let shell = project(&[(
        "k.cu",
        "extern \"C\" __global__ void k(int *x) {\n\tx[1] = 1; // é \x1b[2J\n}",
    )])?;
    let line = "run k.cu --kernel k --grid 1 --block 1 --arg out:x:4 --format json";
    let plain =
        shell.twinhal(line).exits_with(1, "2 |     x[1] = 1; // é").exits_with(1, "^^^ write");
    assert!(!plain.stderr.contains('\x1b'), "{plain:?}");
    let coloured =
        Output::of(shell.command(line).env("CLICOLOR_FORCE", "1").env_remove("NO_COLOR"));
    assert!(coloured.stderr.starts_with('\x1b') && coloured.stdout == plain.stdout, "{coloured:?}");
    Ok(())
}

#[cfg(target_os = "linux")]
fn long_jobs_show_progress_and_an_interrupted_launch_says_where_it_was(
    _: &impl Platform,
) -> Outcome {
    let text = "extern \"C\" __global__ void k(unsigned *x, unsigned y) {\n for (; y; y = y * 5 | 1);\n *x = y; }";
    let shell = project(&[("k.cu", text)])?;
    let line = "run k.cu --kernel k --grid 1 --block 1 --arg out:x:4 --arg u32:1 --instruction-budget 1000000000000";
    let shown =
        crate::terminal::interrupt_after(shell.command(line), "1/1 blocks of \"k\", at k.cu:2");
    assert!(
        shown.contains("interrupted: kernel \"k\" is at k.cu:2 in block (0, 0, 0)"),
        "{shown:?}"
    );
    crate::terminal::interrupt_after(
        shell.command("fuzz --backend mock --programs 99999"),
        "/99999 programs",
    );
    Ok(())
}
