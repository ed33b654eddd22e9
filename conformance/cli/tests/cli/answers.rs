//! `run`'s ways to show and judge its outputs.

use crate::arrays::{add, shell};

const DOUBLE: [&str; 3] = ["in:plain.npy", "in:plain.npy", "out:y.npy:u32[2,3,4]"];

/// `last` stores the index of the block that is last to arrive, and writes nothing after it.
const LAST: &str = "\
.version 7.0
.target sm_70
.address_size 64
.entry last(.param .u64 out) {
  .reg .b64 %a; .reg .b32 %block;
  ld.param.u64 %a, [out]; mov.u32 %block, %ctaid.x; st.relaxed.gpu.u32 [%a], %block;
}
";

#[test]
fn a_wrong_answer_names_its_worst_element_and_writes_nothing() {
    let shell = shell();
    let words = "y.npy is not doubles.npy: 1 of 24 elements differ; the worst is [1, 0, 2], \
        which is 473453680 and not 473454680.0";
    for tolerance in ["", "--atol 999", "--rtol 2e-6"] {
        add(&shell, DOUBLE, &format!("--expect y.npy=doubles.npy {tolerance}"))
            .exits_with(1, words);
    }
    assert_eq!(shell.read("y.npy"), None);
    for tolerance in ["--atol 1000", "--rtol 3e-6", "--rtol 2e-6 --atol 100"] {
        add(&shell, DOUBLE, &format!("--expect y.npy=doubles.npy {tolerance}")).succeeds();
    }
}

#[test]
fn raw_bytes_take_the_type_of_the_other_side_and_shapes_have_to_agree() {
    let shell = shell();
    let raw = [DOUBLE[0], DOUBLE[1], "out:y:96"];
    add(&shell, raw, "--expect y=doubled.npy").succeeds();
    let swept = [DOUBLE[0], DOUBLE[1], "out:rate=1.npy:u32[2,3,4]"];
    add(&shell, swept, "--expect rate=1.npy=doubled.npy").succeeds();
    add(&shell, raw, "--expect y=rate=1.npy").succeeds();
    add(&shell, raw, "--expect y=plain.npy").exits_with(1, "23 of 24 elements differ");
    add(&shell, DOUBLE, "--expect y.npy=y").succeeds();
    add(&shell, raw, "--expect y=doubles.npy").exits_with(2, "y is 96 bytes");
    add(&shell, raw, "--expect plain.npy=y").exits_with(2, "no `out:` or `inout:` names plain.npy");
    add(&shell, [DOUBLE[0], DOUBLE[1], "out:y:u32[4,6]"], "--expect y=doubled.npy")
        .exits_with(2, "y is u32[4,6], and its reference doubled.npy is u32[2,3,4]");
}

#[test]
fn an_output_is_printed_by_rows_and_a_large_one_without_its_middle() {
    let shell = shell();
    let print =
        |output| add(&shell, ["u32[24]=range", "u32[24]=zeros", output], "--print").succeeds();
    assert_eq!(
        print("out:y:u32[2,2,6]"),
        "y: u32[2,2,6]\n[[[0, 1, 2, 3, 4, 5],\n  [6, 7, 8, 9, 10, 11]],\n \
         [[12, 13, 14, 15, 16, 17],\n  [18, 19, 20, 21, 22, 23]]]\n"
    );
    assert_eq!(print("out:y:u32[2000]=range"), "y: u32[2000]\n[0, 1, 2, ..., 1997, 1998, 1999]\n");
}

#[test]
fn nans_in_an_output_get_a_warning() {
    let shell = shell();
    shell.write("x", [[0; 4], [0xff; 4]].repeat(12).concat());
    add(&shell, ["in:x", "u32[24]=zeros", "out:y:f32[4,6]"], "")
        .exits_with(0, "warning: y: 12 of 24 elements are NaN; the first is [0, 1]");
}

#[test]
fn outputs_that_differ_between_schedules_are_a_finding_but_unwritten_bytes_are_not() {
    let shell = shell();
    shell.write("last.ptx", LAST);
    let last = |options| {
        shell.twinhal(&format!("run last.ptx --kernel last --block 1 --arg out:y:u32[2] {options}"))
    };
    last("--grid 8 --seeds 4").exits_with(1, "y with seed 1 is not as with seed 0: 1 of 2");
    last("--grid 8 --seeds 4 --atol 7").exits_with(0, "never written");
    last("--grid 1 --seeds 4").exits_with(0, "never written");
}
