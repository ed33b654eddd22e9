//! Control flow, calls, state spaces and printing.

use twinhal_ptx::{ErrorKind, FindingKind, Launch, View};

use crate::bench::{BYTES, Bench, LANGUAGE, module_around};

fn run(kernel: &str) -> Bench {
    let mut bench = Bench::new(LANGUAGE.ptx);
    bench.run(kernel, 1, 32);
    bench
}

fn run_ptx(declarations: &str, body: &str) -> Bench {
    let mut bench = Bench::new(&module_around(declarations, body));
    bench.run("test", 1, 32);
    bench
}

#[test]
fn lanes_recurse_to_different_depths() {
    run("recursion").expect_out(32, |t| [0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55, 89][t as usize % 12]);
}

#[test]
fn endless_recursion_overflows_the_stack() {
    let findings = Bench::new(LANGUAGE.ptx).launch("endless_recursion", 1, 1).findings;
    assert_eq!(findings[0].kind, FindingKind::StackOverflow);
}

#[test]
fn lanes_call_different_functions_through_one_pointer() {
    run("function_pointers").expect_out(32, |t| [2 * t, t * t, -t][t as usize % 3]);
}

#[test]
fn structs_and_pointers_to_locals_pass_through_calls() {
    run("structs_and_local_pointers_in_calls")
        .expect_out(32, |t| 102_030 + t * [10_000, 100, 1][t as usize % 3] + 2 * t + 1);
}

#[test]
fn a_mask_of_one_bit_starts_at_its_position() {
    run_ptx("", "bmsk.clamp.b32 %r0, %t, 1; st.u32 [%out], %r0;").expect_out(32, |t| 1 << t);
}

#[test]
fn vector_registers_are_parameters_and_results() {
    let functions = "
        .func (.reg .u32 sum) total(.reg .v2 .u16 pair) {
            .reg .u16 s; add.u16 s, pair.x, pair.y; cvt.u32.u16 sum, s; ret;
        }
        .func (.reg .v2 .u16 ordered) sort(.reg .v2 .u16 pair) {
            .reg .pred p; mov.v2.u16 ordered, pair;
            setp.le.u16 p, pair.x, pair.y; @p ret;
            mov.u16 ordered.x, pair.y; mov.u16 ordered.y, pair.x;
        }
        .func (.reg .u64 last) wide(.reg .v2 .u64 pair) { mov.u64 last, pair.y; }";
    let run = |body: &str| {
        let pair = ".reg .v2 .u16 v; cvt.u16.u32 v.x, %t; mov.u16 v.y, 4;";
        run_ptx(functions, &format!("{pair} {body} st.u32 [%out], %r0;"))
    };
    run("call (%r0), total, (v);").expect_out(32, |t| t + 4);
    run("call (v), sort, (v); mov.b32 %r0, {v.x, v.y};")
        .expect_out(32, |t| t.min(4) | t.max(4) << 16);
    run(".reg .v2 .u64 w; mov.u64 w.x, 1; cvt.u64.u32 w.y, %t;
        call (%rd0), wide, (w); cvt.u32.u64 %r0, %rd0;")
    .expect_out(32, |t| t);
}

#[test]
fn a_vector_register_crosses_a_call_laid_out_as_in_memory() {
    let functions = ".func (.reg .v4 .u8 bytes) split(.reg .b32 word) {
        .reg .b32 r; .local .b32 x; st.local.b32 [x], word; ld.local.v4.u8 bytes, [x];
    }";
    let body = ".reg .v2 .u16 v; cvt.u16.u32 v.x, %t; mov.u16 v.y, 0x1234;
        call (%r0), split, (v); st.u32 [%out], %r0;";
    run_ptx(functions, body).expect_out(32, |t| 0x1234_0000 + t);
}

#[test]
fn one_generic_load_reaches_a_different_space_in_each_lane() {
    run("generic_addresses").expect_out(32, |t| [t, 100 + t, 200 + t, 300][t as usize % 4]);
}

#[test]
fn each_lane_allocates_its_own_amount_of_stack() {
    run("stack_allocation").expect_out(32, |t| t / 2);
}

#[test]
fn vectors_of_narrow_elements_are_extended_and_packed() {
    let bench = run("narrow_vectors");
    assert_eq!(bench.read(bench.out + 8, 2), [0x0000_ff81, 0xffff_0081u32 as i32]);
}

#[test]
fn a_struct_parameter_can_be_indexed() {
    let mut bench = Bench::new(LANGUAGE.ptx);
    let kernel = bench.module.kernel("struct_parameter").unwrap();
    let layout: Vec<_> = kernel.signature().parameters.iter().map(|p| (p.offset, p.size)).collect();
    assert_eq!(layout, [(0, 1), (8, 24)]);
    let entries = [5i16, -6, 7, 8, 9, 0, 0, 0].map(i16::to_le_bytes);
    let parameters =
        [&(-3i64).to_le_bytes(), &bench.out.to_le_bytes(), entries.as_flattened()].concat();
    let views = [View::new("out", bench.out, BYTES, true).at_parameter(8)];
    let launch = Launch::new(1, 10, &parameters, &views);
    let outcome =
        bench.instance.launch(&mut bench.memory, &kernel, &launch, &bench.options).unwrap();
    assert_eq!(outcome.findings, []);
    bench.expect_out(10, |t| [2, -9, 4, 5, 6][t as usize % 5]);
}

#[test]
fn module_variables_start_initialized_and_are_shared_with_the_host() {
    let mut bench = Bench::new(LANGUAGE.ptx);
    let [calls, weights] = ["calls", "weights"].map(|name| bench.instance.variable(name).unwrap());
    assert_eq!(weights.end - weights.start, 12);
    bench.memory.write(weights.start + 10, &100i16.to_le_bytes()).unwrap();
    bench
        .run("module_variables", 1, 6)
        .expect_out(6, |t| 10 + t + [1, 2, 0, -4, 0, 100][t as usize]);
    assert_eq!(bench.read(calls.start, 1), [16]);
}

#[test]
fn printf_formats_as_c_does() {
    let output = Bench::new(LANGUAGE.ptx).launch("printing", 1, 2).output;
    let floats = "1.500000|   -0.12|1.234568e+04|0.0001|1e+06|1E-10|0x1.8p-1|  1|inf\n";
    let integers = |t, c| format!("{t}|    7|ff  |010|+1099511627776|{c}|tru|%|-0042|-1\n");
    let expected = integers(0, 'A') + &integers(-1, 'B') + floats + floats;
    assert_eq!(String::from_utf8(output).unwrap(), expected);
}

/// A kernel in which every thread prints `format` with the arguments 0xe9 and the string `ff 80`.
fn printing(format: &str) -> Bench {
    let declarations = format!(
        ".extern .func (.param .b32 count) vprintf(.param .b64 format, .param .b64 arguments); \
         .global .b8 format[] = {{{}0}}; .global .b8 text[] = {{255, 128, 0}};",
        String::from_iter(format.bytes().map(|byte| format!("{byte}, ")))
    );
    let body = ".local .align 8 .b8 packed[16];
                cvta.global.u64 %rd0, format; cvta.local.u64 %rd1, packed; cvta.global.u64 %rd2, text;
                st.local.u32 [packed], 0xe9; st.local.u64 [packed + 8], %rd2;
                call (%r0), vprintf, (%rd0, %rd1);";
    Bench::new(&module_around(&declarations, body))
}

#[test]
fn lanes_print_in_order_each_with_its_own_format_and_arguments() {
    let declarations = ".extern .func (.param .b32 n) vprintf(.param .b64 format, .param .b64 arguments); \
                        .global .b8 formats[] = {37, 100, 44, 0, 37, 120, 59, 0};";
    let body = "div.u32 %r1, %t, 3; and.b32 %r1, %r1, 1; cvta.global.u64 %rd0, formats;
                mad.wide.u32 %rd0, %r1, 4, %rd0; call (%r0), vprintf, (%rd0, %in);";
    let output = Bench::new(&module_around(declarations, body)).launch("test", 1, 32).output;
    let line = |t: u32| if t % 6 < 3 { format!("{t},") } else { format!("{t:x};") };
    assert_eq!(String::from_utf8(output).unwrap(), String::from_iter((0..32).map(line)));
}

#[test]
fn printf_keeps_bytes_that_are_not_text() {
    assert_eq!(printing("%c|%s").launch("test", 1, 1).output, b"\xe9|\xff\x80");
}

#[test]
fn printing_past_the_limit_ends_the_launch_and_loses_nothing_printed() {
    const LIMIT: usize = 64 << 20;
    let blocks = (LIMIT / 4096 / 32) as u32;
    let outcome = printing("%4096c").launch("test", blocks, 32);
    assert_eq!((outcome.output.len(), outcome.findings), (LIMIT, vec![]));
    let outcome = printing("%4096c").launch("test", blocks + 1, 32);
    assert_eq!(outcome.findings[0].kind, FindingKind::OutputExceeded);
    assert!(outcome.output.len() > LIMIT && outcome.output.len().is_multiple_of(4096));
}

#[test]
fn more_calls_of_printf_than_the_buffer_holds_end_the_launch() {
    let mut bench = printing("%c");
    bench.options.limits.printf_bytes = 1 << 20;
    assert_eq!(bench.kinds(128, 32), []);
    assert_eq!(bench.kinds(129, 32), [FindingKind::OutputExceeded]);
}

#[test]
fn an_indexed_branch_sends_each_lane_to_its_target() {
    let body = "targets: .branchtargets A, B, C;
                rem.u32 %r0, %t, 3;
                brx.idx %r0, targets;
                C: mov.u32 %r1, 30; bra END;
                A: mov.u32 %r1, 10; bra END;
                B: mov.u32 %r1, 20;
                END: activemask.b32 %r2; add.u32 %r1, %r1, %r2; st.u32 [%out], %r1;";
    run_ptx("", body).expect_out(32, |t| 10 * (t % 3 + 1) - 1);
}

#[test]
fn lanes_meet_again_after_code_that_is_out_of_line() {
    let body = "setp.lt.u32 %p0, %t, 7; @%p0 bra COLD;
                JOIN: activemask.b32 %r0; st.u32 [%out], %r0; ret;
                COLD: st.u32 [%zeros], 1; bra JOIN;";
    run_ptx("", body).expect_out(32, |_| -1);
}

#[test]
fn inner_scopes_have_their_own_registers_and_labels() {
    let body = "mov.u32 %r0, 1;
                { .reg .u32 %r0; mov.u32 %r0, 5; bra SKIP; trap; SKIP: mov.u32 %r1, %r0; }
                { bra SKIP; trap; SKIP: add.u32 %r1, %r1, %r0; }
                st.u32 [%out], %r1;";
    run_ptx("", body).expect_out(32, |_| 6);
}

#[test]
fn functions_take_and_return_registers() {
    let function = ".func (.reg .u32 q, .reg .u32 r) divide(.reg .u32 a, .reg .u32 b) { div.u32 q, a, b; rem.u32 r, a, b; }";
    let body =
        "call (%r0, %r1), divide, (%t, 5); mad.lo.u32 %r0, %r0, 10, %r1; st.u32 [%out], %r0;";
    run_ptx(function, body).expect_out(32, |t| t / 5 * 10 + t % 5);
}

#[test]
fn vector_registers_have_named_elements() {
    let body = ".reg .v2 .u32 %v; mov.v2.u32 %v, {%t, 7}; mov.v2.u32 %v, {%v.y, %v.x};
                sub.u32 %r0, %v.g, %v.r; st.u32 [%out], %r0;";
    run_ptx("", body).expect_out(32, |t| t - 7);
}

#[test]
fn constant_expressions_follow_c() {
    let table = ".const .s32 table[] = {1 + 2 * 3, -7 / 2, 1 << 4 | 0b11, 010, 3 > 2 ? WARP_SZ : 0, ~0 & 0xF0U, (.s64) -1 >> 70};";
    let body = "rem.u32 %r0, %t, 7; mov.u64 %rd0, table; mad.wide.u32 %rd0, %r0, 4, %rd0;
                ld.const.u32 %r0, [%rd0]; st.u32 [%out], %r0;";
    run_ptx(table, body).expect_out(7, |t| [7, -3, 19, 8, 32, 240, -1][t as usize]);
}

#[test]
fn a_value_survives_a_loop_that_reuses_other_registers() {
    let body = "mov.u32 %r0, 0;
                LOOP: setp.eq.u32 %p0, %r0, 0; @%p0 mov.u32 %r1, %t; add.u32 %r2, %r1, %r0; st.u32 [%out], %r2;
                mul.lo.u32 %r3, %r0, 77; mul.lo.u32 %r4, %r3, 3; st.u32 [%zeros], %r4;
                add.u32 %r0, %r0, 1; setp.lt.u32 %p1, %r0, 3; @%p1 bra LOOP;";
    run_ptx("", body).expect_out(32, |t| t + 2);
}

#[test]
fn a_launch_that_does_not_fit_the_kernel_is_refused() {
    for (directive, grid, block, cause) in
        [("", 0, 64, "grid"), ("", 1, 2000, "1024 threads"), (".reqntid 64", 1, 32, "requires")]
    {
        let mut bench =
            Bench::new(&module_around("", "").replace("out) {", &format!("out) {directive} {{")));
        let error = bench.try_launch("test", grid, block).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidLaunch);
        assert!(error.message().contains(cause), "{error}");
    }
}

#[test]
fn reserved_shared_memory_starts_as_zeros() {
    let body = "mov.u32 %r0, %reserved_smem_offset_1; atom.shared.add.u32 %r1, [%r0 + 8], 2; st.u32 [%out], %r1;";
    run_ptx("", body).expect_out(32, |t| 2 * t);
}

#[test]
fn recursion_that_never_loops_is_still_held_to_the_budget() {
    let function = ".func fork(.reg .u32 n) {
        .reg .pred p; setp.eq.u32 p, n, 0; @p ret; sub.u32 n, n, 1; call fork, (n); call fork, (n);
    }";
    let findings =
        Bench::new(&module_around(function, "call fork, (60);")).launch("test", 1, 1).findings;
    assert_eq!(findings[0].kind, FindingKind::BudgetExceeded);
}
