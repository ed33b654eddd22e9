use twinhal::backend::cubin_parameters;
use twinhal::{Device, ErrorKind, Fault, Kernel, Launch, Platform, Result};
use twinhal_mock::{Profile, SimulatedDevice, Simulator};

use crate::kernels::{Store, bind};

twinhal::kernel!(Scale = "scale"(by: u8, x: &[f32], bias: Option<&[f32]>, y: &mut [f32]));

/// Compiled for sm_90 from `scale.cu`.
const CUBIN: &[u8] = include_bytes!("scale.cubin");

fn scale(device: &SimulatedDevice) -> Result<Kernel<Scale>> {
    // SAFETY: only its twin runs, which is safe code.
    unsafe { device.load(CUBIN)?.kernel() }
}

#[test]
fn a_twin_stands_in_for_machine_code() -> Result<()> {
    let simulator = Simulator::builder().twin::<Scale>("scale", |launch, (by, x, bias, y)| {
        for i in 0..launch.threads() as usize {
            y[i] = f32::from(by) * x[i] + bias.map_or(0.0, |bias| bias[0]);
        }
    });
    let device = simulator.build().open(0)?;
    let (stream, scale) = (device.stream()?, scale(&device)?);
    let (x, y) = (stream.upload(&[1.0, 2.0, 0.5])?, stream.zeros(3)?);
    stream.launch(&scale, Launch::linear(2), (3, &x, None, &y))?;
    stream.launch(&scale, Launch::linear(3), (2, &y, Some(x.slice(2..)?), &y))?;
    assert_eq!(stream.download(&y)?, [6.5, 12.5, 0.5]);

    let module = device.load(CUBIN)?;
    assert_eq!(module.kernel_names()?, ["no_twin", "scale"]);
    assert_eq!(module.untyped("no_twin").unwrap_err().kind(), ErrorKind::Unsupported);
    Ok(())
}

#[test]
fn a_cubin_with_no_twin_is_refused() -> Result<()> {
    let error = scale(&Simulator::new().open(0)?).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::IncompatibleModule);
    Ok(())
}

#[test]
fn a_cubin_cut_short_anywhere_is_refused_as_damaged() -> Result<()> {
    let device = Simulator::new().open(0)?;
    for len in 0..CUBIN.len() {
        assert_eq!(
            device.load(&CUBIN[..len]).unwrap_err().kind(),
            ErrorKind::InvalidModule,
            "{len}"
        );
    }
    Ok(())
}

#[test]
fn a_twin_that_panics_loses_the_device() -> Result<()> {
    let simulator = Simulator::builder().twin::<Scale>("scale", |_, (_, x, _, y)| y[0] = x[1]);
    let device = simulator.build().open(0)?;
    let stream = device.stream()?;
    let x = stream.zeros(1)?;
    stream.launch(&scale(&device)?, Launch::linear(1), (1, &x, None, &x))?;
    assert_eq!(stream.synchronize().unwrap_err().fault(), Some(Fault::Trap));
    Ok(())
}

#[test]
fn a_kernel_that_can_be_simulated_runs_itself_and_not_its_twin() -> Result<()> {
    let simulator = Simulator::builder().twin::<Store>("store", |_, (out, _, _)| out[0] = 99);
    let device = simulator.build().open(0)?;
    let stream = device.stream()?;
    let out = stream.zeros(1)?;
    stream.launch(&bind::<Store>(&device)?, Launch::linear(1), (&out, 0, 1))?;
    assert_eq!(stream.download(&out)?, [1]);
    Ok(())
}

#[test]
fn a_twin_does_not_make_a_cubin_for_another_architecture_load() -> Result<()> {
    let simulator = Simulator::builder().profile(Profile::a100()).twin::<Scale>("scale", |_, _| {});
    let error = scale(&simulator.build().open(0)?).unwrap_err();
    assert!(error.kind() == ErrorKind::IncompatibleModule && error.message().contains("sm_90"));
    Ok(())
}

#[test]
fn a_twin_stands_in_for_unsupported_ptx_only_with_its_real_parameters() -> Result<()> {
    twinhal::kernel!(Right = "paused"(out: &mut [u32]));
    twinhal::kernel!(Wrong = "paused"(out: &mut [u32], extra: u32));
    const PTX: &str = ".version 8.0\n.target sm_90\n.address_size 64\n\
        .visible .entry paused(.param .u64 out) { brkpt; ret; }";

    let device =
        Simulator::builder().twin::<Right>("paused", |_, (out,)| out[0] = 7).build().open(0)?;
    let stream = device.stream()?;
    let out = stream.alloc(1)?;
    // SAFETY: only its twin runs, which is safe code.
    stream.launch(&unsafe { device.load(PTX)?.kernel::<Right>()? }, Launch::linear(1), (&out,))?;
    assert_eq!(stream.download(&out)?, [7]);

    let device = Simulator::builder().twin::<Wrong>("paused", |_, _| {}).build().open(0)?;
    assert_eq!(
        device.load(PTX)?.untyped("paused").unwrap_err().kind(),
        ErrorKind::SignatureMismatch
    );
    Ok(())
}

#[test]
fn a_device_function_in_a_cubin_is_not_a_kernel() -> Result<()> {
    /// A symbol's kind and flags, if it is a kernel.
    const KERNEL: [u8; 2] = [0x12, 0x10];
    assert_eq!(twinhal::backend::cubin_kernels(CUBIN)?, ["no_twin", "scale"]);
    let mut cubin = CUBIN.to_vec();
    let kind = cubin.windows(2).position(|bytes| bytes == KERNEL).unwrap();
    cubin[kind + 1] = 0;
    assert_eq!(twinhal::backend::cubin_kernels(&cubin)?, ["scale"]);
    Ok(())
}

#[test]
fn a_twin_stands_in_for_machine_code_only_with_its_real_parameters() -> Result<()> {
    twinhal::kernel!(Wrong = "scale"(by: u32, x: &[f32], bias: &[f32], y: &mut [f32]));
    let device = Simulator::builder().twin::<Wrong>("scale", |_, _| {}).build().open(0)?;
    let error = device.load(CUBIN)?.untyped("scale").unwrap_err();
    assert_eq!(error.kind(), ErrorKind::SignatureMismatch);
    assert!(error.message().contains("[1, 8, 8, 8]"), "{error}");
    Ok(())
}

/// `large.cubin` is compiled from `large.cu`.
#[test]
fn the_parameters_of_a_cubins_kernels_are_read_whatever_their_size() -> Result<()> {
    let places = |cubin, kernel| -> Result<Vec<_>> {
        Ok(cubin_parameters(cubin, kernel)?.iter().map(|it| (it.offset, it.size)).collect())
    };
    assert_eq!(places(CUBIN, "scale")?, [(0, 1), (8, 8), (16, 8), (24, 8)]);
    assert_eq!(places(CUBIN, "no_twin")?, []);
    assert_eq!(places(include_bytes!("large.cubin"), "large")?, [(0, 1), (1, 5000), (5008, 8)]);
    Ok(())
}

#[test]
fn a_cubin_with_any_byte_changed_gives_parameters_or_is_refused_as_damaged() {
    let mut cubin = CUBIN.to_vec();
    for (at, &original) in CUBIN.iter().enumerate() {
        for byte in [0, 4, 0x17, 0xFF, original] {
            cubin[at] = byte;
            let kind = cubin_parameters(&cubin, "scale").err().map(|error| error.kind());
            assert!(matches!(kind, None | Some(ErrorKind::InvalidModule)), "{byte} at {at}");
        }
    }
}
