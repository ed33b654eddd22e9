//! What is refused, when, and with which line.

use twinhal_ptx::{ErrorKind, Module};

use crate::bench::{Bench, LANGUAGE, MEMORY, RACES, SYNCHRONIZATION, module_around};

/// A seeded source of choices.
pub(crate) struct Dice(pub u64);

impl Dice {
    pub(crate) fn below(&mut self, limit: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % limit
    }
}

#[test]
fn invalid_ptx_fails_the_module_with_its_line_and_cause() {
    for (body, cause) in [
        ("frobnicate.u32 %r0, %r1;", "unknown instruction"),
        ("add.u32 %r0, %r1, %r8;", "`%r8` is not declared"),
        ("add.u32 %r0, %r1;", "takes 3 operands"),
        ("add.u32 %r0, %r1, %rd0;", "the register has 64 bits"),
        ("add.fast.u32 %r0, %r1, %r2;", "`.fast`"),
        ("add.f32 %r0, %r1, 1;", "expected a float"),
        (".reg .f32 %f; add.s32 %r0, %r1, %f;", "expected an integer"),
        ("ld.global.u32 %r0, [%r1];", "needs 64 bits"),
        ("add.u32 1, %r1, %r2;", "not a register"),
        ("mov.u32 %r0, 1\nret;", "expected `;`"),
        ("mov.u32 %r0, 1 / 0;", "`/`"),
        ("mov.u64 %rd0, 99999999999999999999;", "expected a number"),
        ("@%r0 ret;", "expected a predicate"),
        ("bra NOWHERE;", "`NOWHERE` is not declared"),
        ("TWICE: TWICE: ret;", "declared twice"),
        ("ld.shared.u32 %r0, [in];", "another state space"),
        ("st.param.u32 [in], 1;", "cannot be written"),
        ("bar.sync 16;", "0 to 15"),
        ("shfl.up.b32 %r0, %r1, 1, 0;", "`.sync`"),
        (".shared .align 3 .b8 odd[4];", "power of two"),
        ("mov.u32 %r0, é;", "unexpected character"),
        ("/* unfinished", "never ends"),
    ] {
        let error = Module::parse(&module_around("", body)).unwrap_err();
        assert_eq!((error.kind(), error.line()), (ErrorKind::InvalidPtx, Some(10)), "{error}");
        assert!(error.message().contains(cause), "{error}");
    }
}

#[test]
fn text_that_is_not_ptx_is_refused() {
    for text in ["", "hello", "\u{7f}ELF\0\0", ".version 8.0", ".version 8.0 .target debug"] {
        assert_eq!(Module::parse(text).unwrap_err().kind(), ErrorKind::InvalidPtx);
    }
}

#[test]
fn what_is_not_simulated_fails_only_the_kernels_that_reach_it() {
    let declarations = ".global .texref image; .extern .func elsewhere(); .entry usable() { ret; }";
    for (body, name) in [
        ("tcgen05.fence::before_thread_sync;", "tcgen05"),
        ("multimem.st.b32 [%out], %r0;", "multimem"),
        ("tex.1d.v4.s32.s32 {%r0, %r1, %r2, %r3}, [image, {%r4}];", "tex.1d"),
        ("call elsewhere;", "elsewhere"),
    ] {
        let module = Module::parse(&module_around(declarations, body)).unwrap();
        let error = module.kernel("test").unwrap_err();
        let kind = if name == "elsewhere" { ErrorKind::Unresolved } else { ErrorKind::Unsupported };
        assert_eq!((error.kind(), error.line()), (kind, Some(10)), "{error}");
        assert!(error.message().contains(name), "{error}");
        assert_eq!(module.kernel("usable").unwrap().signature().name, "usable");
        assert_eq!(module.kernel("absent").unwrap_err().kind(), ErrorKind::NotFound);
    }
}

#[test]
fn line_endings_marks_and_accents_change_nothing() {
    let text = module_around("// Größe", "/* naïve */ st.u32 [%out + 16384], 1;");
    let outcome = |text: &str| Bench::new(text).launch("test", 1, 1);
    assert_eq!(outcome(&text).findings[0].event.location.line, 10);
    assert_eq!(outcome(&format!("\u{feff}{}\0", text.replace('\n', "\r\n"))), outcome(&text));
}

#[test]
fn a_path_is_read_with_its_escapes() {
    let text = module_around(r#".file 1 "C:\\caf\303\251.cu""#, ".loc 1 7 1\ntrap;");
    let location = &Bench::new(&text).launch("test", 1, 1).findings[0].event.location;
    assert_eq!(location.to_string(), r"C:\café.cu:7");
}

#[test]
fn deep_nesting_and_huge_sizes_are_refused() {
    for body in [
        "{".repeat(100_000),
        format!("mov.u32 %r0, {};", "(".repeat(100_000)),
        format!("mov.u32 %r0, {}1;", "-".repeat(100_000)),
        ".global .b8 huge[1099511627776][2];".to_owned(),
        ".local .b8 huge[4000000000];".to_owned(),
    ] {
        let error = Module::parse(&module_around("", &body)).unwrap_err();
        assert_eq!((error.kind(), error.line()), (ErrorKind::InvalidPtx, Some(10)), "{error}");
    }
}

#[test]
fn a_huge_family_of_registers_costs_only_what_is_used() {
    let body = ".reg .u32 %x<4000000000>; mov.u32 %x3999999999, %t; st.u32 [%out], %x3999999999;";
    Bench::new(&module_around("", body)).run("test", 1, 32).expect_out(32, |t| t);
}

/// Set `MUTATIONS` for a longer run.
#[test]
fn mutated_modules_never_panic_or_hang() {
    let rounds = std::env::var("MUTATIONS").map_or(600, |rounds| rounds.parse().unwrap());
    let (mut launched, mut refused) = (0, 0);
    for round in 0..rounds {
        let mut dice = Dice(round);
        let text = [LANGUAGE, MEMORY, RACES, SYNCHRONIZATION][dice.below(4)].ptx;
        let (text, kernel) = mutate(text, &mut dice);
        if round % 4 == 0 {
            _ = twinhal_ptx::link(&[&module_around("", ""), &text]).map(|it| Module::parse(&it));
        }
        if let Err(error) = Module::parse(&text) {
            assert!(
                error.line().is_some_and(|line| line as usize <= text.lines().count() + 1),
                "{error}"
            );
            refused += 1;
            continue;
        }
        let mut bench = Bench::new(&text);
        (bench.options.instruction_budget, bench.options.collect) = (20_000, true);
        launched += u64::from(bench.try_launch(kernel, 2, 40).is_ok());
    }
    assert!(
        launched > rounds / 8 && refused > rounds / 8,
        "{launched} ran and {refused} were refused"
    );
}

/// Damages one kernel of `text`, and gives its name.
fn mutate<'a>(text: &'a str, dice: &mut Dice) -> (String, &'a str) {
    const ODDITIES: [&str; 12] = [
        "0",
        "-1",
        "3",
        "31",
        "4294967295",
        "9223372036854775807",
        "0f7F800000",
        "_",
        "{",
        "[0]",
        "\"",
        "%tid.x",
    ];
    let mut kernels: Vec<String> = text.split(".entry ").map(str::to_owned).collect();
    let chosen = 1 + dice.below(kernels.len() - 1);
    let name = text.split(".entry ").nth(chosen).unwrap().split('(').next().unwrap();
    let target = if dice.below(8) == 0 { 0 } else { chosen };
    let original = kernels[target].clone();
    let lines: Vec<&str> =
        original.lines().filter(|line| line.contains(';') || line.contains(':')).collect();
    let words: Vec<&str> = original
        .split(|c: char| !c.is_alphanumeric() && !"%_$".contains(c))
        .filter(|word| !word.is_empty())
        .collect();
    for _ in 0..1 + dice.below(3) {
        let (line, other) = (lines[dice.below(lines.len())], lines[dice.below(lines.len())]);
        let own: Vec<_> = words.iter().filter(|word| line.contains(**word)).collect();
        let word = own.get(dice.below(own.len().max(1))).map_or("", |word| **word);
        let similar: Vec<_> =
            words.iter().filter(|other| other.get(..2) == word.get(..2)).collect();
        let changed = match dice.below(8) {
            0 => String::new(),
            1 => format!("{other}\n{line}"),
            2 => line[..dice.below(line.len())].to_owned(),
            3 => line.replacen(word, words[dice.below(words.len())], 1),
            4 | 5 => line.replacen(word, ODDITIES[dice.below(ODDITIES.len())], 1),
            _ => line.replacen(
                word,
                similar.get(dice.below(similar.len().max(1))).map_or("", |word| **word),
                1,
            ),
        };
        kernels[target] = kernels[target].replacen(line, &changed, 1);
    }
    (kernels.join(".entry "), name)
}

/// The targets and versions are the oldest for which `ptxas` 13.0 takes each instruction.
#[test]
fn an_instruction_is_refused_by_a_version_or_a_target_older_than_itself() {
    for (instruction, [older_target, target], [older_version, version]) in [
        ("ld.acquire.gpu.u32 %r0, [%in]", [61, 70], ["5.0", "6.0"]),
        ("nanosleep.u32 5", [61, 70], ["6.1", "6.2"]),
        ("tanh.approx.f32 %r0, %r1", [72, 75], ["6.5", "7.0"]),
        ("ld.global.L2::128B.u32 %r0, [%in]", [72, 75], ["7.3", "7.4"]),
        ("bmsk.clamp.b32 %r0, %r1, %r2", [61, 70], ["7.5", "7.6"]),
        ("mbarrier.init.shared::cta.b64 [%r0], 1", [75, 80], ["7.7", "7.8"]),
        ("mbarrier.try_wait.parity.shared.b64 %p0, [%r0], 0", [89, 90], ["7.7", "7.8"]),
        ("elect.sync %r0|%p0, -1", [89, 90], ["7.8", "8.0"]),
    ] {
        let parse = |target: u32, version: &str| {
            let text = module_around("", &format!("{instruction};")).replace("8.4", version);
            Module::parse(&text.replace("sm_90", &format!("sm_{target}")))
        };
        parse(target, version).unwrap();
        let refusal = |target, version| parse(target, version).unwrap_err().to_string();
        assert!(refusal(older_target, version).contains(&format!("needs `.target sm_{target}`")));
        assert!(refusal(target, older_version).contains(&format!("needs `.version {version}`")));
    }
}

#[test]
fn a_refusal_names_the_kernel_the_instruction_and_the_line() {
    let module =
        Module::parse(&module_around(".file 1 \"stop.cu\"", ".loc 1 7 3\nbrkpt;")).unwrap();
    assert_eq!(
        module.kernel("test").unwrap_err().to_string(),
        "line 11: kernel `test`: `brkpt`: a debugger is not simulated (stop.cu:7)"
    );
}
