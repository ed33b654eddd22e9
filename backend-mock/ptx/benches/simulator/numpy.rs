//! Timing a product of matrices in NumPy.

use std::process::Command;

use crate::Result;

/// The median seconds of a product of two `n × n` matrices of `f32`, on the wall's clock.
pub(crate) fn product_seconds(n: usize) -> Result<f64> {
    let script = format!(
        "import numpy, timeit; a, b = numpy.random.rand(2, {n}, {n}).astype('f4')\n\
         print(sorted(timeit.repeat(lambda: a @ b, number=1, repeat=15))[7])"
    );
    let output = Command::new("python3").args(["-c", &script]).output()?;
    if !output.status.success() {
        let message = String::from_utf8_lossy(&output.stderr);
        return Err(message.lines().last().unwrap_or("python3 has failed").into());
    }
    Ok(String::from_utf8(output.stdout)?.trim().parse()?)
}
