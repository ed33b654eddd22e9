//! Real machine code, which the driver takes with no length.

use twinhal::{Device, ErrorKind};
use twinhal_conformance::{Case, Outcome, cases};

use crate::kernels::{PTX, add, one};
use crate::raw::Raw;

pub(crate) const CASES: &[Case] =
    cases![a_cubin_runs_from_any_address, every_truncation_of_a_cubin_is_refused];

fn a_cubin_runs_from_any_address(device: &impl Device) -> Outcome {
    let stream = device.stream()?;
    let mut value = stream.zeros::<u32>(1)?;
    let cubin = Raw::load().assemble(PTX);
    assert_eq!(device.load(&cubin)?.kernel_names()?, ["add", "stray"]);
    for offset in 0..4 {
        let shifted = [&[0; 4][..offset], &cubin].concat();
        stream.launch(&add(device, &shifted[offset..])?, one(), (&mut value, 5))?;
    }
    assert_eq!(stream.download(&value)?, [20]);
    Ok(())
}

fn every_truncation_of_a_cubin_is_refused(device: &impl Device) -> Outcome {
    device.stream()?;
    let cubin = Raw::load().assemble(PTX);
    for len in 0..cubin.len() {
        let kind = device.load(&cubin[..len]).err().map(|error| error.kind());
        assert_eq!(kind, Some(ErrorKind::InvalidModule), "{len} of {} bytes", cubin.len());
    }
    add(device, &cubin)?;
    Ok(())
}
