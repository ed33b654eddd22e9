use twinhal::Device;
use twinhal_conformance::{Case, Outcome, cases};

#[expect(dead_code, reason = "its command line is not used here")]
#[path = "../../quickstart/main.rs"]
mod example;

pub(super) const CASES: &[Case] = cases![the_tour_passes_its_own_checks,];

fn the_tour_passes_its_own_checks(device: &impl Device) -> Outcome {
    Ok(example::tour(device)?)
}
