//! Accesses of every shape and size, beside a model that takes them one byte at a time.
//!
//! The engine has short ways for broadcasts, ranges, tiles and bursts, and for accesses that plainly do not race.
//! None may change a value, a verdict or a footprint.

use std::collections::BTreeSet;
use std::fmt::Write;

use fastrand::Rng;
use twinhal_ptx::{Finding, FindingKind, Outcome};

use crate::bench::{Bench, module_around};

const THREADS: usize = 96;
const BYTES: usize = 8192;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Memory {
    Shared,
    Global,
    ReadOnly,
}

/// Which threads access what: thread `t` has element `(t / width * pitch + t % width * stride ^ swizzle) + start`.
#[derive(Clone, Copy, Debug)]
struct Pattern {
    size: usize,
    width: usize,
    pitch: usize,
    stride: usize,
    swizzle: usize,
    start: usize,
    /// The threads whose numbers have none of these bits, and are below `end`, take part.
    holes: usize,
    end: usize,
}

impl Pattern {
    fn random(rng: &mut Rng) -> Self {
        let mut pick = |choices: &[usize]| choices[rng.usize(..choices.len())];
        let (width, stride) = (pick(&[8, 16, 32, 128]), pick(&[0, 1, 1, 1, 1, 2, 3]));
        Self {
            size: pick(&[1, 2, 4, 4, 4, 8, 16]),
            width,
            pitch: pick(&[0, 1, 24, width * stride, width * stride, width * stride + 1]),
            stride,
            swizzle: pick(&[0, 0, 0, 0, 1, 8]),
            start: pick(&[0, 0, 0, 1, 32, 96]),
            holes: pick(&[0, 0, 0, 0, 1, 16]),
            end: pick(&[THREADS, THREADS, THREADS, 48, 5, 1]),
        }
    }

    fn address(self, t: usize) -> Option<usize> {
        let element = (t / self.width * self.pitch + t % self.width * self.stride) ^ self.swizzle;
        (t & self.holes == 0 && t < self.end).then_some((element + self.start) * self.size)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Action {
    Load,
    Store,
    Add,
}

#[derive(Clone, Debug)]
enum Statement {
    /// The action at each of some offsets, in elements.
    Access(Action, Pattern, Vec<usize>),
    SyncWarp,
    SyncBlock,
}

fn random_program(rng: &mut Rng, memory: Memory) -> Vec<Statement> {
    let mut pattern = Pattern::random(rng);
    let statement = |_| {
        if rng.u8(..3) == 0 {
            pattern = Pattern::random(rng);
        }
        match rng.u8(..if memory == Memory::ReadOnly { 4 } else { 12 }) {
            0..2 => Statement::Access(Action::Load, pattern, vec![0]),
            2..4 => {
                Statement::Access(Action::Load, pattern, (0..4).map(|_| rng.usize(..40)).collect())
            }
            4..7 => Statement::Access(Action::Store, pattern, vec![0]),
            7 => Statement::Access(Action::Add, Pattern { size: 4, ..pattern }, vec![0]),
            8 => Statement::SyncWarp,
            _ => Statement::SyncBlock,
        }
    };
    (0..6).map(statement).collect()
}

fn initial_word(index: usize) -> u32 {
    (index as u32).wrapping_mul(0x9e37_79b1)
}

/// What thread `t` stores is this plus `(t + 1) * 0x01010101`, so no byte of it is another thread's.
fn salt(statement: usize, word: usize) -> u32 {
    (0..4).map(|byte| ((3 * statement + word) as u32 >> byte & 1) << (8 * byte + 7)).sum()
}

/// Each statement has a line of its own. A thread leaves in `out` a hash of what it has loaded.
fn kernel(program: &[Statement], memory: Memory) -> String {
    let (space, base) = match memory {
        Memory::Shared => ("shared", "mov.u64 %rd0, s;"),
        Memory::Global => ("global", "ld.param.u64 %rd0, [zeros];"),
        Memory::ReadOnly => ("global", "ld.param.u64 %rd0, [in];"),
    };
    let mut text = format!(".reg .b32 %hash, %v<16>; mov.u32 %hash, 0; {base}");
    if memory == Memory::Shared {
        text += "mov.u32 %r0, %t; FILL: mul.lo.u32 %r1, %r0, 0x9e3779b1; mad.wide.u32 %rd1, %r0, 4, %rd0;";
        let words = BYTES / 4;
        write!(
            text,
            "st.shared.u32 [%rd1], %r1; add.u32 %r0, %r0, {THREADS}; setp.lt.u32 %p0, %r0, {words};"
        )
        .unwrap();
        text += "@%p0 bra FILL; bar.sync 0;";
    }
    for (number, statement) in program.iter().enumerate() {
        text += "\n";
        text += &match statement {
            Statement::Access(action, pattern, offsets) => {
                accesses(number, space, *action, *pattern, offsets)
            }
            Statement::SyncWarp => "bar.warp.sync -1;".into(),
            Statement::SyncBlock => "bar.sync 0;".into(),
        };
    }
    module_around(
        &format!(".shared .align 16 .b8 s[{BYTES}];"),
        &(text + "\nst.global.u32 [%out], %hash;"),
    )
}

fn accesses(
    number: usize,
    space: &str,
    action: Action,
    pattern: Pattern,
    offsets: &[usize],
) -> String {
    let Pattern { size, width, pitch, stride, swizzle, start, holes, end } = pattern;
    let mut text = format!(
        "and.b32 %r0, %t, {holes}; setp.ne.u32 %p0, %r0, 0; setp.ge.or.u32 %p0, %t, {end}, %p0; @%p0 bra END{number}; \
         div.u32 %r0, %t, {width}; rem.u32 %r1, %t, {width}; mul.lo.u32 %r1, %r1, {stride}; \
         mad.lo.u32 %r0, %r0, {pitch}, %r1; xor.b32 %r0, %r0, {swizzle}; add.u32 %r0, %r0, {start}; \
         mad.wide.u32 %rd1, %r0, {size}, %rd0;"
    );
    let (ty, words) =
        (["u8", "u16", "u32", "v2.u32", "v4.u32"][size.ilog2() as usize], size.div_ceil(4));
    for offset in offsets {
        let registers = Vec::from_iter((0..words).map(|word| format!("%v{word}")));
        let value =
            if words == 1 { registers[0].clone() } else { format!("{{{}}}", registers.join(", ")) };
        let address = format!("[%rd1 + {}]", offset * size);
        let each = |line: &dyn Fn(usize) -> String| String::from_iter((0..words).map(line));
        let own = each(&|word| {
            format!("mad.lo.u32 %v{word}, %t, 0x01010101, {};", salt(number, word) + 0x0101_0101)
        });
        let hash = each(&|word| format!("mad.lo.u32 %hash, %hash, 31, %v{word};"));
        text += &match action {
            Action::Load => format!("ld.{space}.{ty} {value}, {address}; {hash}"),
            Action::Store => format!("{own} st.{space}.{ty} {address}, {value};"),
            Action::Add => format!("red.{space}.add.u32 {address}, 1;"),
        };
    }
    text + &format!("END{number}:")
}

#[derive(Default)]
struct Model {
    hashes: Vec<u32>,
    bytes: Vec<u8>,
    /// For each byte, the statements and threads that have accessed it.
    accesses: Vec<Vec<(usize, usize, Action)>>,
}

impl Model {
    fn run(program: &[Statement]) -> Self {
        let bytes = (0..BYTES / 4).flat_map(|index| initial_word(index).to_le_bytes()).collect();
        let mut model = Self { hashes: vec![0; THREADS], bytes, accesses: vec![Vec::new(); BYTES] };
        for (number, statement) in program.iter().enumerate() {
            let Statement::Access(action, pattern, offsets) = statement else { continue };
            for (t, start) in (0..THREADS).filter_map(|t| Some((t, pattern.address(t)?))) {
                for address in offsets.iter().map(|offset| start + offset * pattern.size) {
                    model.access((number, t, *action), address, pattern.size);
                }
            }
        }
        model
    }

    fn access(
        &mut self,
        access @ (number, t, action): (usize, usize, Action),
        address: usize,
        size: usize,
    ) {
        self.accesses[address..][..size].iter_mut().for_each(|list| list.push(access));
        for (word, bytes) in self.bytes[address..][..size].chunks_mut(4).enumerate() {
            let old = bytes.iter().rfold(0, |all, &byte| all << 8 | u32::from(byte));
            let new = match action {
                Action::Load => old,
                Action::Store => (t as u32 + 1) * 0x0101_0101 + salt(number, word),
                Action::Add => old.wrapping_add(1),
            };
            bytes.copy_from_slice(&new.to_le_bytes()[..bytes.len()]);
            if action == Action::Load {
                self.hashes[t] = self.hashes[t].wrapping_mul(31).wrapping_add(old);
            }
        }
    }

    /// The pairs of a statement and a thread that race at a byte.
    fn races_at(
        &self,
        byte: usize,
        program: &[Statement],
    ) -> impl Iterator<Item = [(usize, usize); 2]> {
        let list = &self.accesses[byte];
        let pairs =
            list.iter().enumerate().flat_map(|(at, a)| list[at + 1..].iter().map(move |b| (a, b)));
        pairs.filter_map(move |(&(from, a, first), &(to, b, second))| {
            let orders = |statement: &Statement| match statement {
                Statement::SyncBlock => true,
                Statement::SyncWarp => a / 32 == b / 32,
                Statement::Access(..) => false,
            };
            let conflicts = a != b && (first != second || first == Action::Store);
            (conflicts && !program[from..to].iter().any(orders)).then_some([(from, a), (to, b)])
        })
    }
}

/// The bytes from `start` on that a launch has read or else written.
fn footprint(outcome: &Outcome, start: u64, writes: bool) -> BTreeSet<usize> {
    let patches = outcome.footprint.patches.iter().filter(|patch| patch.usage.writes == writes);
    let covered = patches.flat_map(|patch| {
        patch
            .range
            .clone()
            .filter(|&address| patch.coverage.first_in(address..address + 1).is_some())
    });
    covered
        .filter_map(|address| usize::try_from(address.checked_sub(start)?).ok())
        .filter(|&at| at < BYTES)
        .collect()
}

#[test]
fn random_accesses_have_the_values_races_and_footprints_of_the_model() {
    const PROGRAMS: u64 = 900;
    let mut racy = 0;
    for (seed, lockstep) in (0..PROGRAMS).flat_map(|seed| [(seed, false), (seed, true)]) {
        let memory =
            [Memory::Shared, Memory::Global, Memory::Shared, Memory::ReadOnly][seed as usize % 4];
        let program = random_program(&mut Rng::with_seed(seed), memory);
        let (model, text) = (Model::run(&program), kernel(&program, memory));
        let mut bench = Bench::new(&text);
        let start = if memory == Memory::ReadOnly { bench.input } else { bench.zeros };
        bench.memory.write(start, &Model::run(&[]).bytes).unwrap();
        (bench.options.seed, bench.options.footprint) = (seed, true);
        bench.options.lockstep = lockstep;
        let outcome = bench.launch("test", 1, THREADS as u32);

        if let Some(finding @ Finding { event, related, place, .. }) = outcome.findings.first() {
            assert_eq!(finding.kind, FindingKind::Race, "{finding}\n{text}");
            let sides = [related.as_ref().unwrap(), event];
            let sides =
                sides.map(|side| (side.location.ptx_line as usize - 11, side.thread.x as usize));
            let mut races = model.races_at(place.as_ref().unwrap().offset as usize, &program);
            assert!(races.any(|[a, b]| sides == [a, b] || sides == [b, a]), "{finding}\n{text}");
            racy += u64::from(lockstep);
            continue;
        }
        assert_eq!(
            (0..BYTES).find_map(|byte| model.races_at(byte, &program).next()),
            None,
            "{text}"
        );
        bench.expect_out(THREADS as i32, |t| model.hashes[t as usize] as i32);
        if memory != Memory::Shared {
            let words = bench.read(start, BYTES / 4);
            assert!(words.iter().flat_map(|word| word.to_le_bytes()).eq(model.bytes), "{text}");
            for writes in [false, true] {
                let is_such = |&(.., action): &(_, _, Action)| (action != Action::Load) == writes;
                let touched = (0..BYTES).filter(|&byte| model.accesses[byte].iter().any(is_such));
                assert_eq!(footprint(&outcome, start, writes), touched.collect(), "{text}");
            }
        }
    }
    assert!((PROGRAMS / 5..PROGRAMS * 3 / 5).contains(&racy), "{racy} programs race");
}

/// The first finding of three loads from `%r0`, on lines 11 to 13, and a branch on their sum.
fn finding_of_burst(offsets: [usize; 3]) -> Option<Finding> {
    let loads =
        (1..).zip(offsets).map(|(to, offset)| format!("\nld.shared.u32 %r{to}, [%r0 + {offset}];"));
    let body = format!(
        "mov.u32 %r0, s; mad.lo.u32 %r0, %t, 4, %r0; st.shared.u32 [%r0], 1; st.shared.u32 [%r0 + 256], 1; {}
         ld.shared.u32 %r4, [%r0]; add.u32 %r1, %r1, %r2; add.u32 %r1, %r1, %r3; add.u32 %r1, %r1, %r4;
         setp.eq.u32 %p0, %r1, 4; @%p0 st.global.u32 [%out], 1;",
        String::from_iter(loads)
    );
    let mut bench = Bench::new(&module_around(".shared .u32 s[96];", &body));
    bench.launch("test", 1, 32).findings.into_iter().next()
}

#[test]
fn a_finding_names_the_one_load_of_a_burst_that_is_wrong() {
    assert_eq!(finding_of_burst([0, 256, 0]), None);

    let Finding { kind, event, .. } = finding_of_burst([0, 256, 260]).unwrap();
    assert_eq!((kind, event.location.ptx_line, event.thread.x), (FindingKind::OutOfBounds, 13, 31));

    let Finding { kind, related, .. } = finding_of_burst([0, 128, 256]).unwrap();
    assert_eq!((kind, related.unwrap().location.ptx_line), (FindingKind::UnwrittenUse, 12));
}

#[test]
fn a_store_races_with_a_row_that_many_blocks_have_read_whichever_block_makes_it() {
    for (blocks, writer) in [(2, 0), (2, 1), (9000, 0), (9000, 4500), (9000, 8999), (9000, 9000)] {
        let body = format!(
            "ld.global.u32 %r0, [%zeros]; mov.u32 %r1, %ctaid.x; setp.eq.u32 %p0, %r1, {writer};
             add.u32 %r0, %r0, 1; @%p0 st.global.u32 [%zeros], %r0;"
        );
        let expected = Vec::from_iter((writer < blocks).then_some(FindingKind::Race));
        assert_eq!(Bench::new(&module_around("", &body)).kinds(blocks, 32), expected, "{writer}");
    }
}

#[test]
fn words_that_threads_swap_race_with_nothing_but_a_plain_access() {
    let swap = "atom.global.cas.b32 %r0, [%zeros], 0, 1; setp.eq.u32 %p0, %r0, 0; @%p0 st.global.u32 [%out], 1;";
    let last = "mov.u32 %r1, %ctaid.x; setp.eq.u32 %p1, %r1, 7; @%p1";
    for plain in ["", "ld.global.u32 %r2, [%zeros];", "st.global.u32 [%zeros], 2;"] {
        let body = if plain.is_empty() { swap.into() } else { format!("{swap} {last} {plain}") };
        let expected = Vec::from_iter((!plain.is_empty()).then_some(FindingKind::Race));
        assert_eq!(Bench::new(&module_around("", &body)).kinds(8, 32), expected, "{plain}");
    }
}
