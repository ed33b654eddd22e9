//! A launch that runs in lockstep does just what it does in the interpreter, and one that is given up leaves no trace.

use std::num::NonZero;
use std::sync::Arc;

use fastrand::Rng;
use twinhal_ptx::{Dim3, Module, Probes, Recorder};

use crate::bench::{BYTES, Bench, CHOICES, DEBUG, LANGUAGE, LENGTH, LOCKSTEP, MEMORY, POINTERS};
use crate::bench::{RACE_FREE, RACES, SYNCHRONIZATION, UNDEFINED, module_around};

/// Launches `kernel` both ways, and compares all that it does. Says whether lockstep has come to the end, and whether
/// the launch has no finding.
#[track_caller]
fn compare(
    module: &Module,
    kernel: &str,
    (grid, block): (Dim3, Dim3),
    seed: u64,
    name: &str,
) -> [bool; 2] {
    let [(has_ended, first), (_, second)] = [true, false].map(|lockstep| {
        let mut bench = Bench::of(module.clone());
        let options = &mut bench.options;
        (options.lockstep, options.seed, options.footprint) = (lockstep, seed, true);
        (options.instruction_budget, options.host_threads) = (100_000, NonZero::new(3));
        let mut execution = bench.start(kernel, grid, block).unwrap();
        let (mut probes, recorder) = (Probes::default(), Recorder::for_coverage());
        probes.recorders.extend(seed.is_multiple_of(3).then(|| Arc::clone(&recorder)));
        execution.attach(probes);
        execution.resume(&mut bench.memory, u64::MAX).unwrap();
        let has_ended = execution.has_run_in_lockstep();
        let outcome = execution.finish(&mut bench.memory).unwrap();
        let pieces = (bench.out..bench.out + BYTES).step_by(64);
        let unwritten =
            Vec::from_iter(pieces.map(|at| bench.memory.first_unwritten(at, 64).unwrap()));
        let memory = (bench.read(bench.input, 3 * LENGTH), unwritten, bench.memory.host_bytes());
        (
            has_ended,
            (
                outcome,
                bench.undefined_result(),
                memory,
                format!("{:?}", recorder.take().coverage()),
            ),
        )
    });
    assert!(first == second, "{grid} blocks of {block} with seed {seed} differ in {name}");
    [has_ended, first.0.findings.is_empty()]
}

#[test]
fn every_kernel_with_or_without_a_bug_does_the_same_either_way() {
    let (mut rng, mut in_lockstep) = (Rng::with_seed(0), 0);
    let files = [
        CHOICES,
        DEBUG,
        LANGUAGE,
        LOCKSTEP,
        MEMORY,
        RACE_FREE,
        RACES,
        SYNCHRONIZATION,
        UNDEFINED,
        POINTERS,
    ];
    for module in files.map(|kernels| Module::parse(kernels.ptx).unwrap()) {
        for kernel in module.kernels().filter(|kernel| kernel.parameters.len() == 3) {
            for (grid, block) in [(1, 64), (2, [32, 70, 128][rng.usize(..3)])] {
                let [has_ended, _] = compare(
                    &module,
                    &kernel.name,
                    (grid.into(), block.into()),
                    rng.u64(..8),
                    &kernel.name,
                );
                in_lockstep += u32::from(has_ended);
            }
        }
    }
    assert!(in_lockstep > 10, "{in_lockstep}");
}

/// Writes a random program of index arithmetic, branches, loops, barriers, shuffles and accesses, which may well be wrong.
struct Generator {
    rng: Rng,
    text: String,
    labels: u32,
    /// The size of most of its accesses.
    bytes: u32,
    /// Whether it has shared memory and barriers. Without, several blocks may run as one.
    shares: bool,
}

impl Generator {
    fn program(rng: Rng, shares: bool) -> String {
        let mut generator = Self { rng, text: String::new(), labels: 0, bytes: 4, shares };
        generator.bytes = generator.pick(&[1, 2, 4, 4, 4, 8, 16]);
        (0..8).for_each(|_| generator.statement(2));
        let fill = if shares {
            "mov.u32 %r3, s; mad.lo.u32 %r3, %own, 16, %r3; st.shared.v4.u32 [%r3], {%own, %x, %y, %b}; bar.sync 0;"
        } else {
            ""
        };
        let body = format!(
            ".reg .b32 %v<6>, %x, %y, %z, %b, %own, %all, %n, %i<3>, %e<4>, %hash; .reg .b64 %w<2>, %a<999>, %hashes;
             mov.u32 %x, %tid.x; mov.u32 %y, %tid.y; mov.u32 %z, %tid.z;
             mov.u32 %b, %ctaid.z; mov.u32 %r0, %nctaid.y; mov.u32 %r1, %ctaid.y; mad.lo.u32 %b, %b, %r0, %r1;
             mov.u32 %r0, %nctaid.x; mov.u32 %r1, %ctaid.x; mad.lo.u32 %b, %b, %r0, %r1;
             mov.u32 %r0, %ntid.x; mov.u32 %r1, %ntid.y; mov.u32 %r2, %ntid.z; mad.lo.u32 %own, %z, %r1, %y;
             mad.lo.u32 %own, %own, %r0, %x; mul.lo.u32 %n, %r0, %r1; mul.lo.u32 %n, %n, %r2; mad.lo.u32 %all, %b, %n, %own;
             mov.u32 %v0, %x; mov.u32 %v1, %y; mov.u32 %v2, %all; mov.u32 %v3, %b; mov.u32 %v4, 3; mov.u32 %hash, 0;
             mov.u64 %w0, 5; cvt.u64.u32 %w1, %own;
             {fill}
             {}
             mov.b64 {{%e0, %e1}}, %w0; mov.b64 {{%e2, %e3}}, %w1; {}
             ld.param.u64 %hashes, [out]; mad.wide.u32 %hashes, %all, 4, %hashes; st.global.u32 [%hashes + 7168], %hash;",
            generator.text,
            ["v0", "v1", "v2", "v3", "v4", "e0", "e1", "e2", "e3"].map(|it| format!("mad.lo.u32 %hash, %hash, 31, %{it};")).concat(),
        );
        module_around(".shared .align 16 .b8 s[4096];", &body)
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// `%v5` starts unassigned.
    fn variable(&mut self) -> String {
        format!("%v{}", if self.rng.u8(..100) == 0 { 5 } else { self.rng.u8(..5) })
    }

    fn operand(&mut self) -> String {
        match self.rng.u8(..4) {
            0 | 1 => self.variable(),
            2 => self.pick(&["%x", "%y", "%z", "%b", "%own", "%all"]).into(),
            _ => self
                .pick(&["0", "1", "2", "7", "31", "40", "-1", "-9", "0x7ffffff0", "0x4000000"])
                .into(),
        }
    }

    /// Sets `%p0`.
    fn condition(&mut self) {
        let (relation, ty) = (
            self.pick(&["eq", "ne", "lt", "le", "gt", "ge"]),
            self.pick(&["s32", "u32", "s64", "u64"]),
        );
        let [a, b] = match ty {
            "s64" | "u64" if self.rng.bool() => ["%w0".into(), "%w1".into()],
            "s64" | "u64" => {
                [format!("%w{}", self.rng.u8(..2)), self.pick(&["0", "20", "-3"]).into()]
            }
            _ => [self.variable(), self.operand()],
        };
        self.text += &format!("setp.{relation}.{ty} %p0, {a}, {b};\n");
    }

    fn guard(&mut self) -> &'static str {
        if self.rng.u8(..5) > 0 {
            return "";
        }
        self.condition();
        self.pick(&["@%p0", "@!%p0"])
    }

    fn statement(&mut self, depth: u32) {
        self.labels += 1;
        let (label, to) = (self.labels, self.variable());
        let line = match self.rng.u8(..24) {
            0..10 => self.arithmetic(),
            10..16 => self.access(),
            16 | 17 if depth > 0 => {
                self.condition();
                self.text += &format!("@%p0 bra ELSE{label};\n");
                (0..2).for_each(|_| self.statement(depth - 1));
                self.text += &format!("bra END{label}; ELSE{label}:\n");
                self.statement(depth - 1);
                format!("END{label}:")
            }
            18 if depth > 0 => {
                let count = self.operand();
                self.text += &format!("and.b32 %i{depth}, {count}, 3; LOOP{label}:\n");
                (0..2).for_each(|_| self.statement(depth - 1));
                let leave = self.guard();
                let leave =
                    if leave.is_empty() { "".into() } else { format!("{leave} bra END{label};") };
                format!(
                    "{leave} sub.s32 %i{depth}, %i{depth}, 1; setp.gt.s32 %p0, %i{depth}, 0; @%p0 bra LOOP{label}; END{label}:"
                )
            }
            19 | 20 if self.shares && (depth == 2 || self.rng.u8(..4) == 0) => "bar.sync 0;".into(),
            21 => {
                let (mode, from) = (self.pick(&["bfly", "down", "idx"]), self.variable());
                format!("shfl.sync.{mode}.b32 {to}, {from}, 3, 31, -1;")
            }
            22 if self.rng.u8(..3) == 0 => {
                self.condition();
                "@%p0 ret;".into()
            }
            _ => return,
        };
        self.text += &(line + "\n");
    }

    fn arithmetic(&mut self) -> String {
        let (guard, to, from, [a, b]) =
            (self.guard(), self.variable(), self.variable(), [self.operand(), self.operand()]);
        let (sign, [wide, other]) = (self.pick(&["s", "u"]), [self.rng.u8(..2), self.rng.u8(..2)]);
        let instruction = match self.rng.u8(..14) {
            0..3 => format!(
                "{}.{sign}32 {to}, {from}, {a};",
                self.pick(&["add", "sub", "mul.lo", "min", "div"])
            ),
            3 => format!("{}.b32 {to}, {from}, {a};", self.pick(&["shl", "shl", "and", "xor"])),
            4 => format!("mad.lo.s32 {to}, {from}, {a}, {b};"),
            5 => format!("mov.u32 {to}, {a};"),
            6 => format!("mul.wide.{sign}32 %w{wide}, {from}, {a};"),
            7 => format!("mad.wide.{sign}32 %w{wide}, {from}, {a}, %w{other};"),
            8 => format!("cvt.{sign}64.{sign}32 %w{wide}, {from};"),
            9 => format!("cvt.u32.u64 {to}, %w{wide};"),
            10 => format!("{}.s64 %w{wide}, %w0, %w1;", self.pick(&["add", "sub", "mul.lo"])),
            11 => format!("shl.b64 %w{wide}, %w{other}, {};", self.pick(&[2, 31, 40, 64])),
            12 => format!(
                "add.s64 %w{wide}, %w{other}, {};",
                self.pick(&["-20", "0xffffffe0", "0x7fffffffffffffe0"])
            ),
            _ => format!("mov.b64 %w{wide}, {{{to}, {from}}};"),
        };
        format!("{guard} {instruction}")
    }

    fn access(&mut self) -> String {
        let (guard, value) = (self.guard(), self.variable());
        let memories = [
            ("shared", "s"),
            ("shared", "s"),
            ("global", "in"),
            ("global", "zeros"),
            ("global", "zeros"),
            ("global", "out"),
        ];
        let (space, base) = self.pick(&memories[if self.shares { 0 } else { 2 }..]);
        let own = if space == "shared" { "%own" } else { "%all" };
        let index = match self.rng.u8(..12) {
            0..6 => format!("mov.u32 %r0, {own};"),
            6 => format!("add.u32 %r0, {own}, {};", self.pick(&[1, -1, 32, 200])),
            7 => format!("xor.b32 %r0, {own}, {};", self.pick(&[1, 8, 32])),
            8 => format!("mul.lo.u32 %r0, {own}, 2;"),
            9 => format!("mad.lo.u32 %r0, %y, {}, %x;", self.pick(&[0, 16, 40])),
            10 => format!("mov.u32 %r0, {};", self.pick(&["%b", "%y", "%z"])),
            _ => format!("and.b32 %r0, {value}, 63;"),
        };
        let bytes = if self.rng.u8(..8) == 0 { self.pick(&[1, 4, 8]) } else { self.bytes };
        let start = match space {
            "shared" => format!("mov.u64 %rd0, {base};"),
            _ => format!("ld.param.u64 %rd0, [{base}];"),
        };
        let (ty, words) = match bytes {
            8 => ("v2.u32", "{%e0, %e1}"),
            16 => ("v4.u32", "{%e0, %e1, %e2, %e3}"),
            _ => (["u8", "u16", "u32"][bytes.ilog2() as usize], "%e0"),
        };
        let action = match self.rng.u8(..if base == "in" { 5 } else { 11 }) {
            0..5 if base != "out" || self.rng.bool() => {
                let cache = if space == "global" && self.rng.u8(..6) == 0 { ".nc" } else { "" };
                format!(
                    "{guard} ld.{space}{cache}.{ty} {words}, [%rd0]; mad.lo.u32 %hash, %hash, 31, %e0; add.u32 %hash, %hash, %e{};",
                    (bytes - 1) / 4
                )
            }
            10 => format!(
                "{guard} red.{space}.{}.u32 [%rd0], {value};",
                self.pick(&["add", "add", "add", "max"])
            ),
            _ => format!("{guard} st.{space}.{ty} [%rd0], {words};"),
        };
        format!(
            "mov.u32 %e0, {value}; mov.u32 %e1, %hash; mov.u32 %e2, %x; mov.u32 %e3, 9;
             {index} {start} mad.wide.s32 %rd0, %r0, {bytes}, %rd0; {action}"
        )
        .replace("%rd0", &format!("%a{}", self.labels))
    }
}

#[test]
fn random_programs_do_the_same_either_way() {
    let programs =
        std::env::var("TWINHAL_LOCKSTEP_PROGRAMS").map_or(1500, |count| count.parse().unwrap());
    let (mut in_lockstep, mut clean) = (0, 0);
    for seed in 0..programs {
        let mut rng = Rng::with_seed(seed);
        let blocks = [
            [64, 1, 1],
            [128, 1, 1],
            [70, 1, 1],
            [32, 3, 1],
            [16, 4, 1],
            [8, 4, 2],
            [5, 7, 2],
            [1, 64, 1],
        ];
        let shares = seed % 8 > 0;
        let shape = match shares {
            true => ([rng.u32(1..5), 1, 1].into(), blocks[rng.usize(..blocks.len())].into()),
            false => (
                [[64, 1, 1], [65, 1, 1], [5, 7, 2]][rng.usize(..3)].into(),
                [[32, 1, 1], [8, 4, 1]][rng.usize(..2)].into(),
            ),
        };
        let text = Generator::program(rng, shares);
        let [has_ended, is_clean] =
            compare(&Module::parse(&text).unwrap(), "test", shape, seed, &text);
        (in_lockstep, clean) = (in_lockstep + u64::from(has_ended), clean + u64::from(is_clean));
    }
    println!("Of {programs} programs, {clean} have no finding, and {in_lockstep} end in lockstep.");
    assert!(in_lockstep > programs / 4 && clean < programs * 3 / 4, "{in_lockstep} and {clean}");
}

/// Whether a large grid ends in lockstep, and whether it has no finding. `%r0` is a thread's number in the grid, and `%rd0` points
/// to its byte of `zeros`.
fn on_all_cores(body: &str) -> [bool; 2] {
    let text = module_around(
        "",
        &format!(
            "mov.u32 %r1, %ctaid.x; mad.lo.u32 %r0, %r1, 64, %t; ld.param.u64 %rd1, [zeros]; mad.wide.u32 %rd0, %r0, 1, %rd1;
             mov.u32 %r7, 100; WORK: sub.u32 %r7, %r7, 1; setp.ne.u32 %p3, %r7, 0; @%p3 bra WORK; {body}"
        ),
    );
    compare(&Module::parse(&text).unwrap(), "test", (256.into(), 64.into()), 0, body)
}

#[test]
fn one_thread_that_touches_the_byte_of_a_distant_block_sends_the_whole_grid_to_the_interpreter() {
    let own = "ld.global.u8 %r2, [%rd0]; add.u32 %r2, %r2, %r0; st.global.u8 [%rd0], %r2;";
    let update =
        "and.b32 %r2, %r0, 4095; mad.wide.u32 %rd2, %r2, 4, %rd1; red.global.add.u32 [%rd2], %r0;";
    let greatest = "and.b32 %r2, %r0, 3; mad.wide.u32 %rd2, %r2, 4, %rd1; sub.s32 %r2, 9000, %r0; red.global.max.s32 [%rd2 + 8000], %r2;";
    for usual in [own, update, greatest] {
        assert_eq!(on_all_cores(usual), [true; 2]);
        for (stray, thread) in
            ["ld.global.u8 %r3, [%rd1 + 8000];", "st.global.u8 [%rd1 + 8000], 1;"]
                .into_iter()
                .flat_map(|it| [(it, 100), (it, 15000)])
        {
            assert_eq!(
                on_all_cores(&format!("{usual} setp.eq.u32 %p0, %r0, {thread}; @%p0 {stray}")),
                [false; 2]
            );
        }
    }
}

#[test]
fn a_read_through_another_pointer_into_a_pool_races_with_a_write() {
    let text = module_around(
        "",
        "ld.global.u32 %r0, [%in]; add.u32 %r0, %r0, 1; st.global.u32 [%out], %r0;",
    );
    for (distance, expected) in
        [(256, [true, true]), (0, [true, true]), (252, [false, false]), (4, [false, false])]
    {
        let Bench { module, mut memory, instance, options, input, .. } = Bench::new(&text);
        let arguments = [input, input, input + distance].map(u64::to_le_bytes);
        let mut launch = twinhal_ptx::Launch::new(1, 64, arguments.as_flattened(), &[]);
        launch.any_allocation = true;
        let mut execution = instance
            .start(&mut memory, &module.kernel("test").unwrap(), &launch, &options)
            .unwrap();
        execution.resume(&mut memory, u64::MAX).unwrap();
        let has_ended = execution.has_run_in_lockstep();
        assert_eq!(
            [has_ended, execution.finish(&mut memory).unwrap().findings.is_empty()],
            expected,
            "{distance}"
        );
    }
}
