//! The softmax is right, has no line that is untested, and is coalesced.

use twinhal::{Device, Launch, Platform, Result};
use twinhal_conformance::Tolerance;
use twinhal_mock::Simulator;

const PTX: &str = include_str!("../kernels/softmax.portable.ptx");

twinhal::kernel!(
    Softmax = "softmax"(x: &[f32], y: &mut [f32], columns: i32, causal: u8)
);

#[test]
fn softmax() -> Result<()> {
    let device =
        Simulator::builder().trap_nan().record_coverage().record_metrics().build().open(0)?;
    // SAFETY: the simulator stops the kernel if it leaves `x` or `y`.
    let kernel = unsafe { device.load(PTX)?.kernel::<Softmax>()? };
    let stream = device.stream()?;
    let scores = Vec::from_iter((0..32 * 64).map(|i| (i * 37 % 101) as f32));
    let x = stream.upload(&scores)?;

    for causal in [false, true] {
        let y = stream.alloc(x.len())?;
        stream.launch(&kernel, Launch::new(32, 32), (&x, &y, 64, u8::from(causal)))?;
        let mut expected = Vec::new();
        for (row, scores) in scores.chunks(64).enumerate() {
            let weight =
                |i: usize| if causal && i > row { 0.0 } else { f64::from(scores[i]).exp() };
            let sum: f64 = (0..64).map(weight).sum();
            expected.extend((0..64).map(|i| weight(i) / sum));
        }
        Tolerance::new(0.0, 1e-6).assert(&stream.download(&y)?, &expected);
    }
    device.take_coverage()?.assert_all_lines_ran();
    device.take_metrics()?.assert_sectors_per_request_at_most(5.0);
    Ok(())
}
