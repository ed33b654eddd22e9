//! The `__device__` and `__constant__` variables of a module.

use twinhal::{Device, ErrorKind, Launch, Module, Result, Stream, kernel};

use super::samples::FEATURES;
use crate::{Case, Outcome, cases, refused};

pub(super) const CASES: &[Case] = cases![
    variables_start_with_their_initializers,
    kernels_and_copies_see_the_same_variables,
    each_load_of_a_module_has_its_own_variables,
    a_variable_is_ordered_with_the_launches_of_its_module,
    an_unknown_or_mistyped_variable_is_refused,
];

kernel!(Weigh = "weigh"());

/// Adds the four `weights` to `tally`.
fn weigh(stream: &Stream, module: &Module) -> Result<()> {
    // SAFETY: the kernel touches only its module's variables.
    let kernel = unsafe { module.kernel::<Weigh>() }?;
    stream.launch(&kernel, Launch::linear(4), ()).map(drop)
}

fn variables_start_with_their_initializers(device: &impl Device) -> Outcome {
    let (stream, module) = (device.stream()?, device.load(FEATURES)?);
    assert_eq!(stream.download(module.variable::<u32>("tally")?)?, [7]);
    assert_eq!(stream.download(module.variable::<u32>("weights")?)?, [1, 2, 3, 4]);
    Ok(())
}

fn kernels_and_copies_see_the_same_variables(device: &impl Device) -> Outcome {
    let (stream, module) = (device.stream()?, device.load(FEATURES)?);
    stream.upload_into(&[100u32, 200], module.variable("weights")?.slice(..2)?)?;
    weigh(&stream, &module)?;
    let tally = module.variable::<u32>("tally")?;
    drop(module);
    assert_eq!(stream.download(&tally)?, [314]);
    Ok(())
}

fn each_load_of_a_module_has_its_own_variables(device: &impl Device) -> Outcome {
    let (stream, used, fresh) = (device.stream()?, device.load(FEATURES)?, device.load(FEATURES)?);
    weigh(&stream, &used)?;
    assert_eq!(stream.download(used.variable::<u32>("tally")?)?, [17]);
    assert_eq!(stream.download(fresh.variable::<u32>("tally")?)?, [7]);
    Ok(())
}

fn a_variable_is_ordered_with_the_launches_of_its_module(device: &impl Device) -> Outcome {
    let (first, second, module) = (device.stream()?, device.stream()?, device.load(FEATURES)?);
    let tally = module.variable::<u32>("tally")?;
    weigh(&first, &module)?;
    refused(second.download(&tally), ErrorKind::Unordered, "module");
    second.wait_for(&first)?;
    assert_eq!(second.download(&tally)?, [17]);
    Ok(())
}

fn an_unknown_or_mistyped_variable_is_refused(device: &impl Device) -> Outcome {
    let module = device.load(FEATURES)?;
    refused(module.variable::<u32>("absent"), ErrorKind::NotFound, "absent");
    refused(module.variable::<u32>("weigh"), ErrorKind::NotFound, "weigh");
    refused(module.variable::<u64>("tally"), ErrorKind::InvalidArgument, "tally");
    Ok(())
}
