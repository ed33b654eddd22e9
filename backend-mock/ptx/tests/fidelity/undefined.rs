//! How undefined bytes pass through each instruction.

use rayon::prelude::*;

use crate::families::Family;
use crate::form::{BLOCK, Form, NEWEST};
use crate::operands::{self, mix};
use crate::simulator::Simulation;

/// The reference is the instruction itself: a byte of the result that changes with the bytes that
/// were left out has to be undefined.
#[test]
fn whatever_depends_on_an_undefined_byte_is_undefined() {
    let families = [
        "integer",
        "bits",
        "float",
        "approximate",
        "compare",
        "convert",
        "video",
        "fragment",
        "tensor",
        "warpgroup",
    ];
    let forms: Vec<_> = families.into_iter().flat_map(|name| Family::named(name).forms()).collect();
    let tried: Vec<_> =
        forms.into_par_iter().filter_map(|text| changed_bytes(&Form::new(text))).collect();
    assert!(
        tried.iter().sum::<usize>() > 10 * tried.len(),
        "too few bytes changed to show anything"
    );
}

/// How many bytes of the results changed, or `None` if the form is refused.
fn changed_bytes(form: &Form) -> Option<usize> {
    let simulation = Simulation::new(form, NEWEST, BLOCK).ok()?;
    let inputs = operands::generate(&form.inputs, BLOCK);
    // Sparse enough that most results of a matrix product still depend on no such byte.
    let rarity = if form.inputs.len() > 4 { 256 } else { 6 };
    let unwritten: Vec<_> = (0..size_of_val(&*inputs))
        .filter(|&at| mix(at as u64 + 1).is_multiple_of(rarity))
        .collect();
    let mut others = inputs.clone();
    for &at in &unwritten {
        bytemuck::cast_slice_mut::<_, u8>(&mut others)[at] ^= mix(at as u64) as u8;
    }
    let run = |inputs, unwritten| {
        simulation.run(inputs, unwritten).unwrap_or_else(|error| panic!("{}: {error}", form.text))
    };
    let [first, second, partial] = [run(&inputs, &[]), run(&others, &[]), run(&inputs, &unwritten)];
    let [first, second] =
        [&first, &second].map(|outputs| bytemuck::cast_slice::<_, u8>(&outputs.words));
    let changed = (0..first.len()).filter(|&at| first[at] != second[at]);
    let check = |&at: &usize| {
        assert!(!partial.is_defined(at, 1), "{}: byte {at} counts as defined", form.text)
    };
    Some(changed.inspect(check).count())
}

/// Each row is a form, then its inputs and its output, most significant byte first, where `??` is
/// an undefined byte.
const MASKED: &[(&str, &[&str], &str)] = &[
    ("and.b32 =b32, $b32, 0xffff", &["????1234"], "00001234"),
    ("and.b32 =b32, $b32, $b32", &["????1234", "00ff00ff"], "00??0034"),
    ("or.b32 =b32, $b32, 0xff00", &["1234??78"], "1234ff78"),
    ("xor.b16 =b16, $b16, 1", &["??10"], "??11"),
    ("lop3.b32 =b32, $b32, 0x0f0f, 0x6400, 0xea", &["????1234"], "00006604"),
    ("shl.b32 =b32, $b32, 8", &["??3456??"], "3456??00"),
    ("shr.u32 =u32, $u32, 16", &["1234????"], "00001234"),
    ("shr.s32 =s32, $s32, 16", &["??3456??"], "??????34"),
    ("shr.u64 =u64, $u64, $u32", &["0000000000000001", "000000??"], "????????????????"),
    ("shf.r.wrap.b32 =b32, $b32, $b32, 16", &["1234????", "????5678"], "56781234"),
    ("bfe.u32 =u32, $u32, 8, 8", &["????12??"], "00000012"),
    ("bfi.b32 =b32, $b32, $b32, 8, 8", &["??????56", "1234??78"], "12345678"),
    ("prmt.b32 =b32, $b32, $b32, 0x5410", &["????5678", "????1234"], "12345678"),
    ("brev.b32 =b32, $b32", &["??000001"], "800000??"),
    ("szext.wrap.s32 =s32, $s32, 8", &["??????80"], "ffffff80"),
    ("selp.b32 =b32, $b32, $b32, $pred", &["????????", "12??5678", "00000000"], "12??5678"),
    ("slct.b32.s32 =b32, $b32, $b32, $s32", &["12345678", "????????", "00000001"], "12345678"),
    ("and.pred =pred, $pred, $pred", &["????????", "00000000"], "00000000"),
    ("add.u32 =u32, $u32, 1", &["??000001"], "??000002"),
    ("mul.lo.u32 =u32, $u32, $u32", &["????????", "00000000"], "00000000"),
    ("mad.lo.u32 =u32, $u32, 0, 7", &["????????"], "00000007"),
    ("mul24.lo.u32 =u32, $u32, 2", &["??000003"], "00000006"),
    ("dp2a.lo.u32.u32 =u32, $u32, $u32, 0", &["00010002", "????0304"], "0000000b"),
    ("add.u16x2 =b32, $b32, $b32", &["????0001", "00000002"], "????0003"),
    (
        "vadd4.u32.u32.u32.sat =b32, $b32, $b32, $b32",
        &["01??02ff", "01010101", "????????"],
        "02??03ff",
    ),
    ("cvt.u16.u32 =u16, $u32", &["????1234"], "1234"),
    ("cvt.u32.u8 =u32, $b16", &["??12"], "00000012"),
    ("cvt.u64.u32 =u64, $u32", &["????????"], "00000000????????"),
    ("cvt.f32.f16 =f32, $b32", &["????3c00"], "3f800000"),
    ("cvt.rn.f16x2.f32 =b32, $f32, $f32", &["????????", "3f800000"], "????3c00"),
    ("cvt.rn.f16x2.e4m3x2 =b32, $b16", &["??38"], "????3c00"),
    ("cvt.rn.satfinite.e4m3x2.f16x2 =b16, $b32", &["3c00????"], "38??"),
    (
        "cvt.pack.sat.u8.s32.b32 =b32, $s32, $s32, $b32",
        &["00000100", "????????", "????1234"],
        "1234ff??",
    ),
    ("add.rn.f16x2 =b32, $b32, $b32", &["3c00????", "3c003c00"], "4000????"),
    ("set.eq.u32.f16x2 =b32, $b32, $b32", &["3c00????", "3c003c00"], "ffff????"),
    ("copysign.f32 =f32, $f32, $f32", &["80??????", "3f800000"], "bf800000"),
    ("mul.rn.f32 =f32, $f32, $f32", &["????????", "00000000"], "????????"),
];

#[test]
fn undefined_bytes_that_are_masked_out_leave_no_trace() {
    let wrong: Vec<_> = (MASKED.iter())
        .map(|&(text, inputs, expected)| (text, expected, output(text, inputs, expected.len() / 2)))
        .filter(|(_, expected, found)| expected != found)
        .collect();
    assert!(wrong.is_empty(), "form, expected, found: {wrong:#?}");
}

fn output(text: &str, inputs: &[&str], length: usize) -> String {
    let (mut words, mut unwritten) = (vec![0; inputs.len() * BLOCK], Vec::new());
    for (column, input) in inputs.iter().enumerate() {
        words[column * BLOCK] = u64::from_str_radix(&input.replace('?', "0"), 16).unwrap();
        let bytes = input.as_bytes().rchunks(2).enumerate();
        unwritten
            .extend(bytes.filter(|(_, byte)| byte == b"??").map(|(at, _)| column * BLOCK * 8 + at));
    }
    let outputs = Simulation::new(&Form::new(text.into()), NEWEST, BLOCK)
        .unwrap()
        .run(&words, &unwritten)
        .unwrap();
    let byte = |at| match outputs.is_defined(at, 1) {
        true => format!("{:02x}", outputs.words[0].to_le_bytes()[at]),
        false => "??".into(),
    };
    (0..length).rev().map(byte).collect()
}
