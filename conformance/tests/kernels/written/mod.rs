//! Kernels written for these tests, all launched in the one way that `kernel.h` describes.

mod hopper;
mod layouts;
mod verdicts;

use hopper::{hopper_bugs_are_found_with_their_kind_and_line, hopper_kernels_match_the_gpu};
use layouts::no_layout_or_build_confuses_a_skip_with_a_return;
use twinhal::compiler::Source;
use twinhal::{Launch, Platform};
use twinhal_conformance::{Case, Outcome, cases};
use verdicts::every_planted_bug_is_found_with_its_kind_thread_and_line;
use verdicts::no_schedule_makes_a_correct_idiom_look_like_a_bug;

use crate::element::Element::I32;
use crate::job::Job;
use crate::recording;

pub(crate) const CASES: &[Case] = cases![
    cub_primitives_match_the_gpu,
    cooperative_groups_match_the_gpu,
    correct_idioms_match_the_gpu,
    hopper_kernels_match_the_gpu,
];
/// These make simulators of their own.
pub(crate) const VERDICTS: &[Case] = cases![
    every_planted_bug_is_found_with_its_kind_thread_and_line,
    no_schedule_makes_a_correct_idiom_look_like_a_bug,
    no_layout_or_build_confuses_a_skip_with_a_return,
    hopper_bugs_are_found_with_their_kind_and_line,
];

const IDIOMS: &str = include_str!("idioms.cu");
const LEN: usize = 512;

fn compile(name: &str, text: &str) -> Outcome<Vec<u8>> {
    let source = Source::inline(format!("{name}.cu"), text);
    recording::compile(&source.header("kernel.h", include_str!("kernel.h")).line_info(true))
}

fn job(kernel: &str) -> Job {
    let permutation: Vec<_> = (0..LEN).map(|i| ((i * 197 + 31) % LEN) as i32).collect();
    let job = Job::new(kernel, Launch::new(2, 64).shared(256).cooperative());
    job.table(&permutation).zeroed(I32, LEN).scratch(LEN * 4)
}

fn replay(platform: &impl Platform, name: &str, text: &str) -> Outcome {
    // The libraries' headers bring kernels of their own, which have mangled names.
    let jobs = |kernel: &str| Vec::from_iter((!kernel.starts_with("_Z")).then(|| job(kernel)));
    recording::replay(platform, name, || compile(name, text), jobs).map(drop)
}

fn cub_primitives_match_the_gpu(platform: &impl Platform) -> Outcome {
    replay(platform, "cub", include_str!("cub.cu"))
}

fn cooperative_groups_match_the_gpu(platform: &impl Platform) -> Outcome {
    replay(platform, "groups", include_str!("groups.cu"))
}

fn correct_idioms_match_the_gpu(platform: &impl Platform) -> Outcome {
    replay(platform, "idioms", IDIOMS)
}
