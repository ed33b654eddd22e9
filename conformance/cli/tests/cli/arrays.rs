//! `run`'s arguments. NumPy and safetensors wrote the files in `arrays/`.

use std::fs;
use std::path::Path;

use safetensors::SafeTensors;
use twinhal::bytemuck::cast_slice;

use crate::shell::{Output, Shell};

/// Its arguments are two inputs and their sum, each of 24 `u32`.
pub(crate) const ADD: &str = "run basic.ptx --kernel add --grid 1 --block 24";

/// `apply(struct { u8 shift; struct { u32 *from; } inner; u16 index; u32 *to; })` stores
/// `(from[index] + bias[1]) << shift`.
const STRUCT: &str = "\
.version 7.0
.target sm_70
.address_size 64
.const .align 4 .b32 bias[2];
.entry apply(.param .align 8 .b8 all[32]) {
  .reg .b64 %from, %to; .reg .b32 %x, %shift, %index, %bias;
  ld.param.u8 %shift, [all]; ld.param.u64 %from, [all + 8];
  ld.param.u16 %index, [all + 16]; ld.param.u64 %to, [all + 24];
  mad.wide.u32 %from, %index, 4, %from; ld.u32 %x, [%from];
  ld.const.u32 %bias, [bias + 4]; add.u32 %x, %x, %bias; shl.b32 %x, %x, %shift; st.u32 [%to], %x;
}
";

pub(crate) fn shell() -> Shell {
    let shell = Shell::new();
    let saved = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cli/arrays");
    for file in fs::read_dir(saved).unwrap().map(Result::unwrap) {
        fs::copy(file.path(), shell.path("").join(file.file_name())).unwrap();
    }
    shell
}

pub(crate) fn add(shell: &Shell, [a, b, sum]: [&str; 3], options: &str) -> Output {
    shell.twinhal(&format!("{ADD} --arg {a} --arg {b} --arg {sum} --arg u32:24 {options}"))
}

/// The elements of one of the recorded `.npy` files.
fn elements(shell: &Shell, name: &str) -> Vec<u8> {
    let file = shell.read(name).unwrap();
    file[file.len() - 96..].into()
}

#[test]
fn every_form_of_an_array_has_the_same_elements() {
    let shell = shell();
    shell.write("raw", elements(&shell, "plain.npy"));
    for form in ["plain.npy", "fortran.npy", "big-endian.npy", "two.safetensors:layer.0:x", "raw"] {
        add(&shell, ["in:plain.npy", &format!("in:{form}"), "out:sum:96"], "").succeeds();
        assert_eq!(shell.read("sum").unwrap(), elements(&shell, "doubled.npy"), "{form}");
    }
}

#[test]
fn an_npy_output_has_its_type_and_shape() {
    let shell = shell();
    add(&shell, ["in:plain.npy", "in:plain.npy", "out:süm.npy:u32[2,3,4]"], "").succeeds();
    add(&shell, ["in:plain.npy", "in:plain.npy", "inout:fortran.npy"], "").succeeds();
    let [expected, out, inout] = ["doubled.npy", "süm.npy", "fortran.npy"].map(|name| {
        let file = shell.read(name).unwrap();
        let file = npyz::NpyFile::new(&file[..]).unwrap();
        (file.dtype(), file.order(), file.shape().to_vec(), file.into_vec::<u32>().unwrap())
    });
    assert_eq!([&out, &inout], [&expected; 2]);
}

#[test]
fn a_safetensors_file_keeps_its_other_tensors_and_its_metadata() {
    let shell = shell();
    let (x, sum) = ("in:two.safetensors:layer.0:x", "out:./two.safetensors:sum:u32[24]");
    add(&shell, [x, &x.replace("in:", "inout:"), sum], "").succeeds();
    let file = shell.read("two.safetensors").unwrap();
    let all = SafeTensors::deserialize(&file).unwrap();
    let data = ["layer.0:x", "sum", "other"].map(|name| all.tensor(name).unwrap().data().to_vec());
    let ones = vec![0, 0x3c, 0, 0x3c];
    assert_eq!(data, [elements(&shell, "plain.npy"), elements(&shell, "doubled.npy"), ones]);
    assert_eq!(
        SafeTensors::read_metadata(&file).unwrap().1.metadata().as_ref().unwrap()["format"],
        "np"
    );
}

#[test]
fn what_cannot_be_read_as_it_is_meant_is_refused_by_name() {
    let shell = shell();
    let plain = shell.read("plain.npy").unwrap();
    shell.write("raw.npy", [0; 96]);
    shell.write("short.npy", &plain[..plain.len() - 1]);
    shell.write("nested.npy", [&b"\x93NUMPY\x01\x00\x00\x04"[..], &[b'('; 1024]].concat());
    shell.write("text.safetensors", "text");
    for (input, output, words) in [
        ("in:raw.npy", "out:y:96", "raw.npy: it is not a .npy file"),
        ("in:short.npy", "out:y:96", "95 bytes of data, and u32[2,3,4] takes 96"),
        ("in:nested.npy", "out:y:96", "structs"),
        ("in:structs.npy", "out:y:96", "structs"),
        ("in:complex.npy", "out:y:96", "`<c8` is not a real number"),
        ("in:plain.npy:f32[24]", "out:y:96", "cannot have both u32[2,3,4] and f32[24]"),
        ("in:plain.npy[20..25]", "out:y:96", "has 24 elements, so no 20..25"),
        ("in:two.safetensors", "out:y:96", r#"the first are ["layer.0:x", "other"]"#),
        ("in:plain.npy", "out:y.npy:bf16[48]", "NumPy has no `bf16`"),
        ("in:plain.npy", "out:y.safetensors:u32[24]", "name a tensor"),
        ("in:plain.npy", "out:text.safetensors:y:u32[24]", "text.safetensors: "),
        ("in:plain.npy", "out:plain.npy:u32[2,3,4]=zeros", "two sets of first values"),
        ("u32[99999999999]=zeros", "out:y:96", "more than the device has"),
    ] {
        add(&shell, [input, "in:plain.npy", output], "").exits_with(2, words);
    }
    assert_eq!((shell.text("text.safetensors"), shell.read("y")), ("text".into(), None));
}

#[test]
fn inputs_can_be_generated() {
    let shell = shell();
    let sum = |a, b| {
        add(&shell, [a, b, "out:sum:96"], "").succeeds();
        twinhal::bytemuck::pod_collect_to_vec::<u8, u32>(&shell.read("sum").unwrap())
    };
    assert_eq!(sum("u32[24]=zeros", "u32[4,8]=range[8..]"), Vec::from_iter(8..32));
    let [same, again] = [(); 2].map(|()| sum("u32[24]=noise@5", "u32[24]=noise@5"));
    assert!(
        same == again && same.iter().all(|x| x % 2 == 0 && *x < 200) && same[1..] != same[..23]
    );
    assert!(sum("u32[24]=noise", "u32[24]=noise").iter().any(|x| x % 2 == 1));
}

#[test]
fn a_struct_holds_pointers_and_a_view_is_its_own_bounds() {
    let shell = shell();
    shell.write("struct.ptx", STRUCT);
    let apply = |index: u16, bias: &str| {
        let fields = format!("{{u8:1;{{inout:x[8..16]}};u16:{index};inout:x[..4]}}");
        shell.write("x", cast_slice(&[1u32, 2, 3, 4, 5]));
        let kernel = "run struct.ptx --kernel apply --grid 1 --block 1";
        shell.twinhal(&format!("{kernel} --arg {fields} --set bias={bias}"))
    };
    for (bias, expected) in [("u32[2]=range", 10u32), ("{u8:0;u32:100}", 208)] {
        apply(1, bias).succeeds();
        assert_eq!(shell.read("x").unwrap(), cast_slice::<_, u8>(&[expected, 2, 3, 4, 5]));
    }
    apply(2, "u64:0").exits_with(1, "out-of-bounds");
    apply(1, "u32:0").exits_with(2, "variable `bias` has 8 bytes, and its value has 4");
}

#[test]
fn a_tensor_map_and_a_cluster_reach_the_kernel() {
    let shell = Shell::new();
    let load = |map: &str| {
        shell.twinhal(&format!(
            "run hopper.ptx --kernel load_box --grid 1 --block 1 --arg {map}:u32[3,8]=range \
             --arg i32:4 --arg i32:2 --arg out:box:32 --arg u32:8"
        ))
    };
    load("map[2,4]").succeeds();
    assert_eq!(shell.read("box").unwrap(), cast_slice::<u32, u8>(&[20, 21, 22, 23, 0, 0, 0, 0]));
    load("map[2,16]/32").exits_with(2, "swizzle");

    let ring = "run hopper.ptx --kernel ring --grid 2 --block 1 --arg out:ring:8 --cluster";
    shell.twinhal(&format!("{ring} 2")).succeeds();
    assert_eq!(shell.read("ring").unwrap(), cast_slice::<u32, u8>(&[0x10201, 0x10200]));
    shell.twinhal(&format!("{ring} 3")).exits_with(2, "cluster");
}
