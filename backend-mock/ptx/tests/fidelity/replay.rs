//! Compares the simulator's results for every form with the recording.

use std::collections::HashMap;

use rayon::prelude::*;

use crate::families::Family;
use crate::form::{Form, NEWEST, TARGETS};
use crate::operands;
use crate::recording::{Entry, Recording, digest, full_results};
use crate::simulator::Simulation;

enum Verdict {
    Same,
    RefusedByBoth,
    Wrong(String),
}

/// Panics unless the simulator agrees with the GPU on every form.
pub(crate) fn check(family: &Family) {
    let recording = Recording::load(family);
    let forms: Vec<_> = family.forms().into_iter().map(Form::new).collect();
    let mut inputs = HashMap::new();
    for form in &forms {
        inputs
            .entry(&form.inputs)
            .or_insert_with(|| operands::generate(&form.inputs, family.cases));
    }
    let compare = |form: &Form| {
        compare(form, family.cases, &inputs[&form.inputs], recording.entry(&form.text))
    };
    let verdicts: Vec<_> = forms.par_iter().map(compare).collect();

    let (mut same, mut results, mut refused, mut wrong) = (0, 0, 0, Vec::new());
    for (form, verdict) in forms.iter().zip(verdicts) {
        match verdict {
            Verdict::Same => {
                (same, results) = (same + 1, results + form.outputs.len() * family.cases)
            }
            Verdict::RefusedByBoth => refused += 1,
            Verdict::Wrong(how) => wrong.push(format!("{}\n    {how}", form.text)),
        }
    }
    println!(
        "{}: {same} forms and {results} results equal, {refused} refused by both",
        family.name
    );
    assert!(wrong.is_empty(), "{} forms differ from the GPU:\n{}", wrong.len(), wrong.join("\n"));
}

fn compare(form: &Form, cases: usize, inputs: &[u64], recorded: Option<Entry>) -> Verdict {
    let target = recorded.map_or(NEWEST, |entry| entry.oldest_target);
    let (simulation, recorded) = match (Simulation::new(form, target, cases), recorded) {
        (Ok(simulation), Some(entry)) => (simulation, entry.digest),
        (Ok(_), None) => {
            return Verdict::Wrong("ptxas refuses it, and the simulator does not".into());
        }
        (Err(_), None) => return Verdict::RefusedByBoth,
        (Err(error), _) => return Verdict::Wrong(error.to_string()),
    };
    if let Some(&older) = TARGETS.iter().take_while(|&&older| older != target).last()
        && Simulation::new(form, older, cases).is_ok()
    {
        return Verdict::Wrong(format!(
            "it needs sm_{target}, and the simulator takes it for sm_{older}"
        ));
    }
    // A division by zero gives an undefined value, which still has the GPU's bits.
    let divides = ["div.u", "div.s", "rem."].iter().any(|opcode| form.text.contains(opcode));
    Verdict::Wrong(match simulation.run(inputs, &[]) {
        Ok(outputs) if !divides && !outputs.is_defined(0, size_of_val(&*outputs.words)) => {
            "an output is undefined".into()
        }
        Ok(outputs) if digest(&outputs.words) == recorded => return Verdict::Same,
        Ok(outputs) => first_difference(cases, inputs, &outputs.words, recorded),
        Err(error) => error.to_string(),
    })
}

fn first_difference(cases: usize, inputs: &[u64], simulated: &[u64], recorded: u64) -> String {
    let Some(real) = full_results(recorded) else {
        return "the results differ; record them in this working tree to see where".into();
    };
    let at = real
        .iter()
        .zip(simulated)
        .position(|(real, simulated)| real != simulated)
        .expect("digests differ");
    let operands: Vec<_> = inputs.iter().skip(at % cases).step_by(cases).collect();
    format!(
        "case {} on {operands:x?}: output {} is {:x} on the GPU and {:x} here",
        at % cases,
        at / cases,
        real[at],
        simulated[at]
    )
}
