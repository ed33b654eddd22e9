//! Scopes, and asynchronous copies as actors. The verdicts are those of the PTX ISA's memory model.

use twinhal_ptx::{ErrorKind, FindingKind};

use crate::bench::{Bench, module_around};

/// One-way and restricted fences came with PTX 8.6.
fn recent_module(declarations: &str, body: &str) -> String {
    module_around(declarations, body).replace(".version 8.4", ".version 8.6")
}

/// Whether `body` has a race, in a grid of four blocks. It must have no other finding.
#[track_caller]
fn races_in_grid(body: &str, cluster: u32) -> bool {
    let verdicts = [0, 1].map(|seed| {
        let mut bench = Bench::new(&recent_module("", body));
        (bench.cluster, bench.options.seed) = (cluster, seed);
        bench.kinds(4, 1)
    });
    assert!(
        verdicts[0] == verdicts[1] && verdicts[0].iter().all(|&kind| kind == FindingKind::Race)
    );
    !verdicts[0].is_empty()
}

/// Block 0 writes `out[0]` and then runs `send`. Block `reader` runs `receive` until `%r1` is set, and
/// then reads `out[0]`.
fn message(send: &str, reader: u32, receive: &str) -> String {
    format!(
        "mov.u32 %r0, %ctaid.x; setp.eq.u32 %p0, %r0, {reader}; @%p0 bra WAIT;
         setp.ne.u32 %p0, %r0, 0; @%p0 ret; st.global.u32 [%out], 7; {send} ret;
         WAIT: {receive} setp.eq.u32 %p1, %r1, 0; @%p1 bra WAIT;
         ld.global.u32 %r2, [%out]; st.global.u32 [%out + 4], %r2;"
    )
}

#[test]
fn a_release_reaches_the_blocks_in_its_scope() {
    // With the blocks in a cluster, the reader, and the narrowest scope that holds it and block 0.
    let scopes = ["cta", "cluster", "gpu", "sys"];
    for (cluster, reader, narrowest) in [(1, 1, 2), (2, 1, 1), (2, 2, 2), (4, 3, 1)] {
        for (rank, scope) in scopes.into_iter().enumerate() {
            let acquire = "ld.acquire.sys.global.u32 %r1, [%zeros];";
            for send in [
                format!("st.release.{scope}.global.u32 [%zeros], 1;"),
                format!("fence.acq_rel.{scope}; st.relaxed.sys.global.u32 [%zeros], 1;"),
            ] {
                let races = races_in_grid(&message(&send, reader, acquire), cluster);
                assert_eq!(
                    races,
                    rank < narrowest,
                    "{send} to block {reader}, {cluster} to a cluster"
                );
            }
        }
    }
}

#[test]
fn atomics_conflict_without_a_race_only_inside_their_scope() {
    let add = |scope| format!("red.{scope}.global.add.u32 [%zeros], 1;");
    assert!(races_in_grid(&add("cta"), 4));
    assert!(races_in_grid(&add("cluster"), 2));
    assert!(!races_in_grid(&add("cluster"), 4));
    assert!(!races_in_grid(&add("gpu"), 1) && !races_in_grid(&add("sys"), 1));
}

#[test]
fn lanes_may_make_one_bulk_store_together_but_not_from_different_sources() {
    for (stride, kinds) in [(0, &[][..]), (16, &[FindingKind::Race])] {
        let body = format!(
            "ld.param.u64 %rd0, [out];
             mov.u32 %r0, tile; mad.lo.u32 %r1, %t, 16, %r0; st.shared.v4.u32 [%r1], {{%t, %t, %t, %t}};
             fence.proxy.async; bar.sync 0; mad.lo.u32 %r1, %t, {stride}, %r0;
             cp.async.bulk.global.shared::cta.bulk_group [%rd0], [%r1], 16;
             cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"
        );
        let module = recent_module(".shared .align 16 .b8 tile[512];", &body);
        assert_eq!(Bench::new(&module).kinds(1, 32), kinds);
    }
}

#[test]
fn a_cluster_must_divide_the_grid() {
    for cluster in [0, 3] {
        let mut bench = Bench::new(&module_around("", ""));
        bench.cluster = cluster;
        assert_eq!(bench.try_launch("test", 4, 1).unwrap_err().kind(), ErrorKind::InvalidLaunch);
    }
}

/// Whether `body` has a race in a block of two warps. `%r0` points to the thread's own shared word, and
/// `%r7` to an mbarrier for all 64 threads.
#[track_caller]
fn races_in_block(body: &str) -> bool {
    let body = format!(
        "mov.u32 %r0, s; mad.lo.u32 %r0, %t, 4, %r0; mov.u32 %r7, m; ld.param.u64 %rd7, [in];
         setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [%r7], 64; bar.sync 0; {body}"
    );
    let mut bench =
        Bench::new(&recent_module(".shared .align 8 .u32 s[256]; .shared .b64 m;", &body));
    let kinds = bench.kinds(1, 64);
    assert!(kinds.iter().all(|&kind| kind == FindingKind::Race), "{kinds:?}");
    !kinds.is_empty()
}

const COPY: &str = "cp.async.ca.shared.global [%r0], [%in], 4;";
const WAIT: &str = "cp.async.wait_all;";

/// Reads the word of the thread whose number differs in `bit`.
fn read(bit: u32) -> String {
    format!(
        "xor.b32 %r1, %t, {bit}; mov.u32 %r2, s; mad.lo.u32 %r1, %r1, 4, %r2; ld.shared.u32 %r3, [%r1];"
    )
}

#[test]
fn a_wait_completes_a_copy_for_its_own_thread_and_barriers_pass_that_on() {
    // With the narrowest reader for which each is not enough: 0 is the thread, 1 its warp, 32 its block.
    let orders = [
        (String::new(), 0),
        ("bar.sync 0;".into(), 0),
        (WAIT.into(), 1),
        (format!("bar.sync 0; {WAIT}"), 1),
        (format!("{WAIT} shfl.sync.bfly.b32 %r4, %t, 1, 31, -1;"), 1),
        (format!("{WAIT} bar.warp.sync -1;"), 32),
        (format!("{WAIT} bar.sync 0;"), 64),
        (format!("{WAIT} bar.sync 1, 64;"), 64),
    ];
    for (order, first_racing) in orders {
        for bit in [0, 1, 32] {
            let body = format!("{COPY} {order} {}", read(bit));
            assert_eq!(races_in_block(&body), bit >= first_racing, "{body}");
        }
    }
}

#[test]
fn a_wait_leaves_the_latest_groups_in_flight() {
    let start = format!(
        "{COPY} cp.async.commit_group; cp.async.ca.shared.global [%r0 + 256], [%in], 4;
         cp.async.commit_group; cp.async.wait_group 1; bar.sync 0;"
    );
    assert!(!races_in_block(&format!("{start} ld.shared.u32 %r3, [s];")));
    assert!(races_in_block(&format!("{start} ld.shared.u32 %r3, [s + 256];")));
}

#[test]
fn a_wait_by_some_lanes_completes_only_their_copies() {
    let start = format!("{COPY} setp.lt.u32 %p1, %t, 5; @%p1 {WAIT} bar.sync 0;");
    assert!(!races_in_block(&format!("{start} ld.shared.u32 %r3, [s + 16];")));
    assert!(races_in_block(&format!("{start} ld.shared.u32 %r3, [s + 20];")));
}

#[test]
fn a_copy_that_arrives_at_an_mbarrier_is_complete_only_for_those_who_wait_there() {
    let arrive = format!("{COPY} cp.async.mbarrier.arrive.noinc.shared.b64 [%r7];");
    let wait = "SPIN: mbarrier.test_wait.parity.shared.b64 %p1, [%r7], 0; @!%p1 bra SPIN;";
    assert!(!races_in_block(&format!("{arrive} {wait} {}", read(32))));
    assert!(races_in_block(&format!("{arrive} {}", read(0))));
    assert!(races_in_block(&format!("{arrive} bar.sync 0; {}", read(32))));
}

#[test]
fn copies_to_one_word_race_unless_they_copy_the_same_value() {
    let copy_from = |source| {
        format!(
            "and.b32 %r1, %t, 31; setp.eq.u32 %p1, %r1, 0; @%p1 cp.async.ca.shared.global [s], [{source}], 4;"
        )
    };
    for between in ["", "bar.sync 0;"] {
        assert!(!races_in_block(&format!("{} {between} {WAIT}", copy_from("%rd7"))));
        assert!(races_in_block(&format!("{} {between} {WAIT}", copy_from("%in"))));
    }
    let all = "cp.async.ca.shared.global [s], [%rd7], 4;";
    assert!(!races_in_block(&format!("{all} {WAIT} ld.shared.u32 %r3, [s];")));
}

#[test]
fn the_source_of_a_copy_is_in_use_until_the_wait_even_if_its_thread_has_just_written_it() {
    let start = "st.global.u32 [%out], 1; cp.async.ca.shared.global [%r0], [%out], 4;";
    assert!(races_in_block(&format!("{start} st.global.u32 [%out], 2; {WAIT}")));
    assert!(!races_in_block(&format!("{start} {WAIT} st.global.u32 [%out], 2;")));
}

#[test]
fn a_proxy_fence_is_no_wait_and_no_barrier() {
    assert!(races_in_block(&format!("{COPY} fence.proxy.async; {}", read(0))));
    assert!(races_in_block(&format!(
        "st.shared.u32 [%r0], 1; fence.proxy.async.shared::cta; {}",
        read(1)
    )));
}

#[test]
fn fences_that_face_the_wrong_way_order_nothing() {
    for (sender, receiver, races) in [("release", "acquire", false), ("acquire", "release", true)] {
        let send = format!("fence.{sender}.gpu; st.relaxed.gpu.global.u32 [%zeros], 1;");
        let receive = format!("ld.relaxed.gpu.global.u32 %r1, [%zeros]; fence.{receiver}.gpu;");
        assert_eq!(races_in_grid(&message(&send, 1, &receive), 1), races);
    }
}

#[test]
fn a_restricted_fence_orders_only_the_accesses_that_it_names() {
    const SHARED: &str = "fence.release.sync_restrict::shared::cta.cluster;";
    const INIT: &str = "fence.mbarrier_init.release.cluster;";
    // What thread 0 writes, and how thread 32 uses it.
    let data = [
        ("mbarrier.init.shared.b64 [s + 8], 1;", "mbarrier.arrive.shared.b64 _, [s + 8];"),
        ("st.shared.u32 [s + 8], 1;", "ld.shared.u32 %r3, [s + 8];"),
        ("st.global.u32 [%out], 1;", "ld.global.u32 %r3, [%out + -128];"),
    ];
    for (fence, ordered) in [("", 0), (INIT, 1), (SHARED, 2), ("fence.release.cluster;", 3)] {
        for (rank, (write, read)) in data.into_iter().enumerate() {
            let body = format!(
                "@%p0 {write} {fence} mbarrier.arrive.relaxed.cta.shared.b64 _, [%r7];
                 SPIN: mbarrier.test_wait.parity.relaxed.cta.shared.b64 %p1, [%r7], 0; @!%p1 bra SPIN;
                 fence.acquire.cluster; setp.eq.u32 %p2, %t, 32; @%p2 {read}"
            );
            assert_eq!(races_in_block(&body), rank >= ordered, "{body}");
        }
    }
}

#[test]
fn an_acquire_fence_for_shared_memory_acquires_no_global_memory() {
    let send = "st.release.gpu.global.u32 [%zeros], 1;";
    for (restriction, races) in [("", false), (".sync_restrict::shared::cluster", true)] {
        let receive =
            format!("ld.relaxed.gpu.global.u32 %r1, [%zeros]; fence.acquire{restriction}.cluster;");
        assert_eq!(races_in_grid(&message(send, 1, &receive), 2), races);
    }
}

#[test]
fn a_lock_with_no_acquire_guards_no_global_memory_even_within_a_block() {
    for (acquire, races) in [("", true), ("fence.acq_rel.cta;", false)] {
        let body = format!(
            "and.b32 %r1, %t, 31; setp.ne.u32 %p1, %r1, 0; @%p1 ret; ld.param.u64 %rd0, [zeros];
             LOCK: atom.global.cas.b32 %r1, [%rd0], 0, 1; setp.ne.u32 %p1, %r1, 0; @%p1 bra LOCK; {acquire}
             ld.global.u32 %r2, [%rd0 + 4]; add.u32 %r2, %r2, 1; st.global.u32 [%rd0 + 4], %r2;
             membar.gl; atom.global.exch.b32 %r1, [%rd0], 0;"
        );
        assert_eq!(races_in_block(&body), races);
    }
}

#[test]
fn the_locks_of_peterson_and_dekker_need_an_acquire_after_their_wait_and_nothing_more() {
    // `%r0` is the block's number and `%r1` the other's, `%rd0` and `%rd1` point to their flags, and
    // `%zeros + 8` to the turn.
    const PETERSON: [&str; 2] = [
        "st.relaxed.gpu.u32 [%rd0], 1; fence.sc.gpu; st.relaxed.gpu.u32 [%zeros + 8], %r1; fence.sc.gpu;
         WAIT: ld.relaxed.gpu.u32 %r2, [%rd1]; ld.relaxed.gpu.u32 %r3, [%zeros + 8];
         setp.ne.u32 %p0, %r2, 0; setp.eq.and.u32 %p0, %r3, %r1, %p0; @%p0 bra WAIT;",
        "",
    ];
    const DEKKER: [&str; 2] = [
        "TRY: st.relaxed.gpu.u32 [%rd0], 1; fence.sc.gpu;
         LOOK: ld.relaxed.gpu.u32 %r2, [%rd1]; setp.eq.u32 %p0, %r2, 0; @%p0 bra ENTER;
         ld.relaxed.gpu.u32 %r3, [%zeros + 8]; setp.eq.u32 %p0, %r3, %r0; @%p0 bra LOOK;
         st.relaxed.gpu.u32 [%rd0], 0;
         WAIT: ld.relaxed.gpu.u32 %r3, [%zeros + 8]; setp.ne.u32 %p0, %r3, %r0; @%p0 bra WAIT;
         bra TRY; ENTER:",
        "st.relaxed.gpu.u32 [%zeros + 8], %r1;",
    ];
    for ([enter, leave], seed) in
        [PETERSON, DEKKER].into_iter().flat_map(|lock| (0..16).map(move |seed| (lock, seed)))
    {
        let bench = |acquire| {
            let body = format!(
                "mov.u32 %r0, %ctaid.x; xor.b32 %r1, %r0, 1; mov.u32 %r4, 0;
                 mad.wide.u32 %rd0, %r0, 4, %zeros; mad.wide.u32 %rd1, %r1, 4, %zeros;
                 ROUND: {enter} {acquire}
                 ld.global.u32 %r5, [%zeros + 128]; add.u32 %r5, %r5, 1; st.global.u32 [%zeros + 128], %r5;
                 fence.sc.gpu; {leave} st.relaxed.gpu.u32 [%rd0], 0;
                 add.u32 %r4, %r4, 1; setp.lt.u32 %p1, %r4, 20; @%p1 bra ROUND;"
            );
            let mut bench = Bench::new(&module_around("", &body));
            (bench.cooperative, bench.options.seed) = (true, seed);
            bench
        };
        let mut correct = bench("fence.acq_rel.gpu;");
        correct.run("test", 2, 1);
        assert_eq!(correct.read(correct.zeros + 128, 1), [40]);
        assert_eq!(bench("").kinds(2, 1), [FindingKind::Race], "seed {seed}");
    }
}

#[test]
fn loads_can_be_stale_however_many_addresses_the_launch_has_written() {
    // Block 0 writes 32,768 other words before it sends a message to block 1.
    let run = |seed: u64, fence: &str| {
        let body = format!(
            "mov.u32 %r0, %ctaid.x; setp.ne.u32 %p0, %r0, 0; @%p0 bra WAIT;
             mov.u64 %rd0, many; mad.wide.u32 %rd0, %t, 4, %rd0; mov.u32 %r1, 0;
             FILL: st.relaxed.gpu.global.u32 [%rd0], 1; add.u64 %rd0, %rd0, 128;
             add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 1024; @%p1 bra FILL;
             st.relaxed.gpu.global.u32 [%zeros], 7; {fence} st.relaxed.gpu.global.u32 [%zeros+128], 1; ret;
             WAIT: ld.acquire.gpu.global.u32 %r1, [%zeros+128]; setp.eq.u32 %p1, %r1, 0; @%p1 bra WAIT;
             ld.relaxed.gpu.global.u32 %r2, [%zeros]; st.global.u32 [%out], %r2;"
        );
        let mut bench = Bench::new(&recent_module(".global .u32 many[32768];", &body));
        bench.options.seed = seed;
        bench.run("test", 2, 32);
        bench.read(bench.out, 32)
    };
    assert!(run(0, "").contains(&0));
    assert!((0..4).all(|seed| run(seed, "fence.acq_rel.gpu;") == [7; 32]));
}

#[test]
fn a_load_can_miss_a_write_however_many_accesses_both_blocks_make_in_between() {
    let sweep = |label: &str, access: &str| {
        format!(
            "mov.u64 %rd0, many; mad.wide.u32 %rd0, %t, 4, %rd0; mov.u32 %r1, 0;
             {label}: {access} add.u64 %rd0, %rd0, 128; add.u32 %r1, %r1, 1; setp.lt.u32 %p1, %r1, 256; @%p1 bra {label};"
        )
    };
    let fill = sweep("FILL", "st.relaxed.gpu.global.u32 [%rd0], 1;");
    let scan = sweep("SCAN", "ld.relaxed.gpu.global.u32 %r3, [%rd0];");
    for (fence, is_missed) in [("", true), ("fence.acq_rel.gpu;", false)] {
        let body = format!(
            "mov.u32 %r0, %ctaid.x; setp.ne.u32 %p0, %r0, 0; @%p0 bra WAIT;
             st.relaxed.gpu.global.u32 [%zeros], 7; {fill} {fence} st.relaxed.gpu.global.u32 [%zeros+128], 1; ret;
             WAIT: ld.acquire.gpu.global.u32 %r1, [%zeros+128]; setp.eq.u32 %p1, %r1, 0; @%p1 bra WAIT;
             {scan} ld.relaxed.gpu.global.u32 %r2, [%zeros]; st.global.u32 [%out], %r2;"
        );
        for seed in 0..2 {
            let mut bench = Bench::new(&recent_module(".global .u32 many[8192];", &body));
            bench.options.seed = seed;
            bench.run("test", 2, 32);
            assert_eq!(bench.read(bench.out, 32).contains(&0), is_missed);
        }
    }
}

/// Of all the reorderings within a block, this is the one that an H100 has shown.
#[test]
fn a_store_can_go_before_that_of_a_warp_whose_later_store_to_shared_memory_it_follows() {
    let body = "ld.param.u64 %rd0, [zeros]; setp.eq.u32 %p0, %t, 0; setp.eq.u32 %p1, %t, 32;
        @%p0 st.relaxed.gpu.global.u32 [%rd0], 1; @%p0 st.relaxed.cta.shared.u32 [s], 2;
        @%p1 st.relaxed.cta.shared.u32 [s], 1; @%p1 st.relaxed.gpu.global.u32 [%rd0], 2;
        bar.sync 0; ld.shared.u32 %r0, [s]; @%p0 st.global.u32 [%rd0 + 4], %r0;";
    assert!((0..32).any(|seed| {
        let mut bench = Bench::new(&recent_module(".shared .u32 s;", body));
        bench.options.seed = seed;
        bench.run("test", 1, 64);
        bench.read(bench.zeros, 2) == [1, 1]
    }));
}

#[test]
fn an_access_that_is_overtaken_keeps_the_operands_that_it_had() {
    // Each access is followed by arithmetic that changes the registers of its address and its value.
    let body = "mov.u32 %r0, %t; mov.u32 %r1, 0; mov.u32 %r4, 0; mov.u64 %rd0, %zeros;
         AGAIN: st.relaxed.gpu.global.u32 [%rd0], %r0; add.u64 %rd0, %rd0, 256; add.u32 %r0, %r0, 64;
         atom.relaxed.gpu.global.add.u32 %r2, [%rd0], %r0; add.u64 %rd0, %rd0, 256; add.u32 %r0, %r0, 64;
         ld.relaxed.gpu.global.u32 %r3, [%rd0 + -512];
         red.relaxed.gpu.global.add.u32 [%rd0], %r0; add.u64 %rd0, %rd0, 256; add.u32 %r0, %r0, 64;
         ld.relaxed.gpu.global.u32 %r5, [%rd0 + -256];
         add.u32 %r4, %r4, %r2; add.u32 %r4, %r4, %r3; add.u32 %r4, %r4, %r5;
         add.u32 %r1, %r1, 1; setp.lt.u32 %p0, %r1, 2; @%p0 bra AGAIN; st.global.u32 [%out], %r4;";
    let mut bench = Bench::new(&recent_module("", body));
    for seed in 0..16 {
        bench = Bench::of(bench.module);
        bench.options.seed = seed;
        bench.run("test", 1, 64).expect_out(64, |thread| 4 * thread + 128 + 192 + 320);
        assert_eq!(bench.read(bench.zeros, 384), Vec::from_iter(0..384), "seed {seed}");
    }
}

#[test]
fn a_store_follows_what_its_thread_has_read_with_another_size_or_through_a_barrier() {
    let wait = "WAIT: ld.relaxed.gpu.global.v2.u32 {%r1, %r2}, [%rd0]; setp.eq.u32 %p1, %r2, 0; @%p1 bra WAIT;";
    let reset = "st.relaxed.gpu.global.u32 [%rd0 + 4], 2;";
    for readers in [
        format!("setp.ne.u32 %p1, %t, 0; @%p1 ret; {wait} {reset}"),
            format!(
                "setp.ne.u32 %p1, %t, 0; @%p1 bra MEET; WAIT: ld.relaxed.gpu.global.u32 %r2, [%rd0 + 4];
                 setp.eq.u32 %p1, %r2, 0; @%p1 bra WAIT; MEET: bar.sync 0; setp.eq.u32 %p1, %t, 32; @%p1 {reset}"
            ),
    ] {
        let body = format!(
            "ld.param.u64 %rd0, [zeros]; mov.u32 %r0, %ctaid.x; setp.ne.u32 %p0, %r0, 0; @%p0 bra READ;
             setp.eq.u32 %p1, %t, 0; @%p1 st.relaxed.gpu.global.u32 [%rd0 + 4], 1; ret; READ: {readers}"
        );
        for seed in 0..16 {
            let mut bench = Bench::new(&recent_module("", &body));
            bench.options.seed = seed;
            bench.run("test", 2, 64);
            assert_eq!(bench.read(bench.zeros, 2), [0, 2], "seed {seed}");
        }
    }
}
