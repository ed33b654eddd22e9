//! What a finding says, and which findings are given.

use twinhal_ptx::{Allow, Checks, FindingKind, Launch};

use crate::bench::{BYTES, Bench, MEMORY, RACES, SYNCHRONIZATION, module_around};

/// Writes out of bounds on PTX line 10, and races on line 11.
fn two_bugs() -> Bench {
    Bench::new(&module_around(
        "",
        "st.u32 [%zeros + 16384], 1;\nld.param.u64 %rd0, [zeros]; st.u32 [%rd0], %t;",
    ))
}

fn kinds(bench: &mut Bench, kernel: &str) -> Vec<FindingKind> {
    bench.launch(kernel, 1, 32).findings.iter().map(|finding| finding.kind).collect()
}

#[test]
fn a_race_names_the_buffer_and_both_accesses() {
    let kernel = "blocks_that_store_different_values_to_one_word";
    let mut bench = Bench::new(RACES.ptx);
    let (line, address) = (RACES.marked_line(kernel), bench.out);
    assert_eq!(
        bench.launch(kernel, 2, 1).findings[0].to_string(),
        format!(
            "data race in kernel \"{kernel}\": nothing orders these accesses by different blocks\n  \
             global address {address:#x}: byte 0 of buffer \"out\" (16384 bytes)\n  \
             write by block (0, 0, 0) thread (0, 0, 0) at races.cu:{line}\n  \
             write by block (1, 0, 0) thread (0, 0, 0) at races.cu:{line}"
        )
    );
}

#[test]
fn an_overrun_is_measured_from_the_view_that_it_was_made_through() {
    let finding =
        &Bench::new(MEMORY.ptx).launch("a_write_from_one_view_into_the_next", 1, 1).findings[0];
    let place = finding.place.as_ref().unwrap();
    assert_eq!((place.buffer.as_deref(), place.offset), (Some("zeros"), 16384));
}

#[test]
fn code_inlined_from_a_header_is_reported_at_the_users_line() {
    let kernel = "a_write_past_the_end_inside_a_header";
    let location = &Bench::new(MEMORY.ptx).launch(kernel, 1, 1).findings[0].event.location;
    assert_eq!(
        (location.file.as_deref(), location.line),
        (Some("memory.cu"), MEMORY.marked_line(kernel))
    );
    assert_eq!(location.callees[0].file, "kernel.cuh");
}

#[test]
fn a_use_of_unwritten_memory_says_where_it_was_read() {
    let finding = &Bench::new(MEMORY.ptx)
        .launch("an_address_from_unwritten_shared_memory", 1, 32)
        .findings[0];
    let place = finding.place.as_ref().unwrap();
    assert_eq!(
        (finding.event.thread.x, place.buffer.as_deref(), place.offset),
        (31, Some("s"), 128)
    );
}

#[test]
fn what_is_computed_from_unwritten_memory_is_unwritten() {
    let mut bench = Bench::new(MEMORY.ptx);
    bench.run("unwritten_memory_that_is_only_copied", 1, 32);
    assert_eq!(bench.memory.first_unwritten(bench.zeros, BYTES), Ok(Some(bench.zeros + 32)));
}

#[test]
fn a_failed_assertion_gives_its_condition() {
    let finding = &Bench::new(SYNCHRONIZATION.ptx).launch("a_failed_assertion", 1, 32).findings[0];
    assert!(
        finding.detail.contains("] != 5` is false") && finding.event.thread.x == 5,
        "{finding}"
    );
}

#[test]
fn a_freed_buffer_is_named() {
    let mut bench = Bench::new(&module_around("", "st.u32 [%out], 1;"));
    bench.out = bench.memory.allocate(BYTES, "scratch").unwrap();
    bench.memory.free(bench.out).unwrap();
    let finding = &bench.launch("test", 1, 1).findings[0];
    assert_eq!(finding.kind, FindingKind::UseAfterFree);
    assert_eq!(finding.place.as_ref().unwrap().buffer.as_deref(), Some("scratch"));
}

#[test]
fn a_launch_without_views_may_touch_live_allocations_only_if_it_says_so() {
    let mut bench = Bench::new(&module_around("", "st.u32 [%out], 1;"));
    let (kernel, parameters) = (bench.module.kernel("test").unwrap(), [bench.out.to_le_bytes(); 3]);
    for any_allocation in [false, true] {
        let mut launch = Launch::new(1, 1, parameters.as_flattened(), &[]);
        launch.any_allocation = any_allocation;
        let outcome =
            bench.instance.launch(&mut bench.memory, &kernel, &launch, &bench.options).unwrap();
        assert_eq!(outcome.findings.is_empty(), any_allocation);
    }
}

#[test]
fn a_launch_stops_at_the_first_finding_unless_it_collects() {
    let mut bench = two_bugs();
    assert_eq!(kinds(&mut bench, "test"), [FindingKind::OutOfBounds]);
    bench.options.collect = true;
    assert_eq!(kinds(&mut bench, "test"), [FindingKind::OutOfBounds, FindingKind::Race]);
}

#[test]
fn findings_can_be_allowed_by_line_or_by_kernel() {
    let mut bench = two_bugs();
    bench.options.allow = vec![Allow::Line { file: String::new(), line: 10 }];
    assert_eq!(kinds(&mut bench, "test"), [FindingKind::Race]);
    bench.options.allow = vec![Allow::Kernel("test".into())];
    assert_eq!(kinds(&mut bench, "test"), []);

    let (mut bench, kernel) = (Bench::new(RACES.ptx), "a_missing_syncwarp");
    for (file, found) in [("aces.cu", 1), ("races.cu", 0)] {
        bench.options.allow =
            vec![Allow::Line { file: file.into(), line: RACES.marked_line(kernel) }];
        assert_eq!(kinds(&mut bench, kernel).len(), found);
    }
}

#[test]
fn a_fault_cannot_be_allowed_or_switched_off() {
    let mut bench = Bench::new(MEMORY.ptx);
    (bench.options.allow, bench.options.checks) =
        (vec![Allow::Kernel("a_null_pointer".into())], Checks::NONE);
    assert_eq!(kinds(&mut bench, "a_null_pointer"), [FindingKind::IllegalAddress]);
    assert_eq!(kinds(&mut bench, "a_write_from_one_view_into_the_next"), []);
}

#[test]
fn an_endless_loop_is_blamed_on_a_lane_that_is_in_it() {
    let body = "setp.eq.u32 %p0, %t, 12;\nLOOP: @%p0 bra LOOP;\nret;";
    let event = &Bench::new(&module_around("", body)).launch("test", 1, 32).findings[0].event;
    assert_eq!((event.thread.x, event.location.line), (12, 11));
}

#[test]
fn both_sides_of_a_race_inside_a_function_are_traced_to_the_kernels_line() {
    let function = r#".file 1 "user.cu" .file 2 "library.h" .func put(.reg .b64 a, .reg .b32 v) { .loc 2 9 1 st.u32 [a], v; }"#;
    let body = ".loc 1 5 1 ld.param.u64 %rd0, [out]; call put, (%rd0, %t);";
    let finding = &Bench::new(&module_around(function, body)).launch("test", 1, 2).findings[0];
    assert_eq!(
        finding.related.as_ref().unwrap().location.to_string(),
        "user.cu:5 (inside library.h:9)"
    );
}

#[test]
fn every_header_on_the_way_to_an_access_is_named() {
    let functions = r#".file 1 "user.cu" .file 2 "user.cuh" .file 3 "library.h"
        .func add(.reg .b64 a) { .loc 3 9 1 red.add.u32 [a], 1; }
        .func count(.reg .b64 a) { .loc 2 7 1 call add, (a); }"#;
    let body = ".loc 1 5 1 call count, (%in);";
    let finding = &Bench::new(&module_around(functions, body)).launch("test", 1, 1).findings[0];
    let expected = "user.cu:5 (inside user.cuh:7, then library.h:9)";
    assert_eq!(finding.event.location.to_string(), expected);
}

#[test]
fn a_functor_in_a_librarys_kernel_is_reported_at_its_own_line() {
    let function = r#".file 1 "library.h" .file 2 "user.cu" .func put(.reg .b64 a) { .loc 2 9 1 st.u32 [a], 1; }"#;
    let body = ".loc 1 5 1 call put, (%in);";
    let finding = &Bench::new(&module_around(function, body)).launch("test", 1, 1).findings[0];
    assert_eq!(finding.event.location.to_string(), "user.cu:9, called from library.h:5");
}

#[test]
fn a_kernel_is_reported_by_its_cxx_name_and_allowed_by_any_form_of_it() {
    const SYMBOL: &str = "_ZN2ns4testIfEEvPKiPiS3_";
    let ptx = module_around("", "st.global.u32 [%in], 1;").replace("test", SYMBOL);
    assert_eq!(Bench::new(&ptx).launch(SYMBOL, 1, 1).findings[0].kernel, "ns::test<float>");
    let is_quiet = |name: &str| {
        let mut bench = Bench::new(&ptx);
        bench.options.allow.push(Allow::Kernel(name.into()));
        bench.launch(SYMBOL, 1, 1).findings.is_empty()
    };
    for name in
        [SYMBOL, "ns::test<float>", "ns::test", "ns::test<float>(int const *, int *, int *)"]
    {
        assert!(is_quiet(name), "{name}");
    }
    assert!(!is_quiet("ns::test<int>"));
}

#[test]
fn the_reader_of_unwritten_memory_is_named_although_another_lane_uses_the_value() {
    let body = "ld.u32 %r0, [%out]; shfl.sync.idx.b32 %r1, %r0, 24, 31, -1;
        mad.wide.u32 %rd0, %r1, 4, %in; ld.u32 %r2, [%rd0];";
    let finding = &Bench::new(&module_around("", body)).launch("test", 1, 32).findings[0];
    let reader = finding.related.as_ref().unwrap().thread.x;
    assert_eq!((finding.event.thread.x, reader), (0, 24), "{finding}");
}

#[test]
fn a_value_from_an_absent_lane_is_reported_if_it_comes_out_of_shared_memory_as_a_result() {
    let kinds = |kept: u32| {
        let body = format!(
            "setp.ge.u32 %p0, %t, 20; @%p0 ret; shfl.sync.down.b32 %r0, %t, 1, 31, -1;
            mov.u32 %r1, s; mad.lo.u32 %r1, %t, 4, %r1; st.shared.u32 [%r1], %r0; bar.sync 0;
            ld.shared.u32 %r2, [s+{}]; st.u32 [%out], %r2;",
            4 * kept
        );
        let mut bench = Bench::new(&module_around(".shared .u32 s[32];", &body));
        Vec::from_iter(bench.launch("test", 1, 32).findings.iter().map(|finding| finding.kind))
    };
    assert_eq!(kinds(18), []);
    assert_eq!(kinds(19), [FindingKind::WarpMask]);
}
