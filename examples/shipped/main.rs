//! A program with no kernel in it: it is shipped with a `kernels` folder, and needs no compiler.
//!
//! ```text
//! cargo build --release --example shipped
//! twinhal build examples/shipped/squares.cu --arch 80,90 --out target/release/examples/kernels
//! target/release/examples/shipped [--backend cuda]
//! ```

use clap::Parser;
use twinhal::artifact::{Loaded, Locator};
use twinhal::{Device, ErrorKind, Launch, Result, kernel};
use twinhal_examples::Backend;

kernel!(Squares = "squares"(out: &mut [u32], n: u32) requires n as usize <= out.len());

/// Prints some squares, and says which of its kernel's images it used
#[derive(Parser)]
struct Options {
    #[arg(long, default_value = "mock")]
    backend: Backend,
}

fn main() -> Result<()> {
    let (loaded, squares) = squares(&Options::parse().backend.open()?)?;
    for (candidate, error) in &loaded.rejected {
        if error.kind() != ErrorKind::NotFound {
            println!("passed over {candidate}: {}", error.message());
        }
    }
    println!("used {}\n{squares:?}", loaded.candidate);
    Ok(())
}

pub(crate) fn squares(device: &impl Device) -> Result<(Loaded, Vec<u32>)> {
    let loaded = Locator::new().load(device, "squares")?;
    // SAFETY: the kernel writes only the first `n` elements, and `requires` says they are there.
    let kernel = unsafe { loaded.module.kernel::<Squares>()? };
    let stream = device.stream()?;
    let out = stream.alloc(8)?;
    stream.launch(&kernel, Launch::linear(8), (&out, 8))?;
    Ok((loaded, stream.download(&out)?))
}
