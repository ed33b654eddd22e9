//! The kernels of `hopper.cu`: the correct ones against a GPU, and the others against docs/hopper.md.

use twinhal::compiler::Source;
use twinhal::{Device, Launch, Platform};
use twinhal_conformance::Outcome;
use twinhal_mock::{Finding, Simulator};

use crate::element::Element::I32;
use crate::job::Job;
use crate::recording;

const TEXT: &str = include_str!("hopper.cu");
const LEN: usize = 8192;
const SEEDS: u64 = 8;

fn compile() -> Outcome<Vec<u8>> {
    recording::compile(&Source::inline("hopper.cu", TEXT).option("-arch=sm_90a").line_info(true))
}

fn job(kernel: &str) -> Job {
    let permutation: Vec<_> = (0..LEN).map(|i| ((i * 197 + 31) % LEN) as i32).collect();
    Job::new(kernel, Launch::new(2, 256)).table(&permutation).zeroed(I32, LEN / 2).scratch(LEN * 4)
}

/// Each kernel, and whether it is correct.
fn kernels() -> impl Iterator<Item = (&'static str, bool)> {
    TEXT.lines().filter_map(|line| {
        let arguments = line.strip_prefix("ALONE(").or(line.strip_prefix("PAIRED("))?;
        Some((arguments.split_once(',')?.0, arguments.ends_with("NONE)")))
    })
}

/// The kind and the line that the comments give `kernel`.
fn expected(kernel: &str) -> Option<(&'static str, u32)> {
    (1..).zip(TEXT.lines()).find_map(|(line, text)| {
        let mut marks = text.split_once(" // ")?.1.split(", ").filter_map(|it| it.split_once(": "));
        marks.find(|(_, names)| names.split(' ').any(|name| name == kernel)).map(|it| (it.0, line))
    })
}

pub(super) fn hopper_kernels_match_the_gpu(platform: &impl Platform) -> Outcome {
    let jobs =
        |name: &str| Vec::from_iter(kernels().any(|it| it == (name, true)).then(|| job(name)));
    recording::replay(platform, "hopper", compile, jobs).map(drop)
}

pub(super) fn hopper_bugs_are_found_with_their_kind_and_line(_: &impl Device) -> Outcome {
    let (ptx, mut failures) = (compile()?, Vec::new());
    let page = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/hopper.md"))?;
    for seed in 0..SEEDS {
        for (kernel, is_correct) in kernels() {
            let device = Simulator::builder().seed(seed).build().open(0)?;
            let finding = match job(kernel).run(&device, &device.load(&ptx)?) {
                Ok(_) => None,
                Err(error) => Some(error.cause::<Finding>().cloned().ok_or(error)?),
            };
            let agrees = |(kind, line): (&str, u32)| {
                finding.as_ref().is_some_and(|finding| {
                    let mut events = finding.related.iter().chain([&finding.event]);
                    let names_line = |it: &twinhal_mock::finding::Event| {
                        let at = &it.location;
                        at.line == line || at.callers.iter().any(|caller| caller.line == line)
                    };
                    format!("{:?}", finding.kind) == kind && events.any(names_line)
                })
            };
            let verdict = finding.as_ref().map_or("nothing".into(), |it| it.kind.to_string());
            if if is_correct { finding.is_some() } else { !expected(kernel).is_some_and(agrees) } {
                let finding = finding.map_or(verdict, |it| it.to_string());
                failures.push(format!("{kernel}, seed {seed}, {:?}: {finding}", expected(kernel)));
            } else if !page.contains(&format!("| {} | {verdict} |", kernel.replace('_', " "))) {
                failures.push(format!("{kernel}: `{verdict}` is not what is published"));
            }
        }
        assert!(failures.is_empty(), "{}", failures.join("\n"));
    }
    Ok(())
}
