//! Runs every form on a real GPU and writes the recording.

use rayon::prelude::*;
use twinhal::{Device, Launch, Module, Operand, Platform, Stream};
use twinhal_cuda::Cuda;

use crate::assembler::{self, Batch};
use crate::families::{FAMILIES, Family};
use crate::form::{BLOCK, Form, SCRATCH};
use crate::operands;
use crate::recording::Recording;

/// Forms assembled together: enough to hide the assembler's start, and few enough to keep every
/// core busy.
const BATCH: usize = 48;

#[test]
#[ignore = "rewrites the recording; needs ptxas and a GPU of compute capability 9.0"]
fn every_family_is_recorded() -> twinhal::Result<()> {
    let device = Cuda::new().open(0)?;
    let stream = device.stream()?;
    let origin = format!("{}; {}", device.info().name, assembler::release());
    let assemble = |family: &Family| -> Vec<_> {
        family.forms().par_chunks(BATCH).map(|texts| Batch::assemble(texts, family.cases)).collect()
    };
    let only = std::env::var("TWINHAL_FAMILIES").ok();
    let families = Vec::from_iter(FAMILIES.iter().filter(|it| {
        only.as_ref().is_none_or(|names| names.split(',').any(|name| name == it.name))
    }));
    let assembled: Vec<_> = families.par_iter().copied().map(assemble).collect();
    for (family, batches) in families.into_iter().zip(assembled) {
        let mut results = Vec::new();
        for Batch { forms, cubin } in batches {
            let module = device.load(cubin)?;
            for (index, (form, oldest_target)) in forms.into_iter().enumerate() {
                let outputs = run(&stream, &module, index, &form, family.cases);
                let outputs = outputs.unwrap_or_else(|error| panic!("{}: {error}", form.text));
                results.push((form.text, oldest_target, outputs));
            }
        }
        Recording::save(family, &origin, &results);
    }
    Ok(())
}

fn run(
    stream: &Stream,
    module: &Module,
    index: usize,
    form: &Form,
    cases: usize,
) -> twinhal::Result<Vec<u64>> {
    let kernel = module.untyped(&format!("form{index}"))?;
    let inputs = stream.upload(&operands::generate(&form.inputs, cases))?;
    let outputs = stream.zeros::<u64>(form.outputs.len() * cases)?;
    let scratch = stream.zeros::<u64>(cases * SCRATCH / 8)?;
    let operands = [
        Operand::read(inputs.view()),
        Operand::write(outputs.view()),
        Operand::write(scratch.view()),
    ];
    let launch = Launch::new((cases / BLOCK) as u32, BLOCK as u32);
    // SAFETY: each thread touches one word of each column, and its warp's scratch memory.
    unsafe { stream.launch_unchecked(&kernel, launch, &operands.map(Into::into), &[]) }?;
    stream.download(&outputs)
}
