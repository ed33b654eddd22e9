//! How fast files reach the GPU, beside KvikIO, safetensors and the disk itself.
//!
//! `cargo bench -p twinhal-cuda --bench storage -- FOLDER [PART]...` makes its files in `FOLDER`.
//! The parts are `cached`, `scattered`, `safetensors`, `peers`, `disk`, `cufile` and `huge`; by
//! default all run. Every figure is a median, and the bytes of the last round are checked.

#[cfg(target_os = "linux")]
mod measure;
#[cfg(target_os = "linux")]
mod sample;

#[cfg(target_os = "linux")]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut arguments = std::env::args().skip(1).filter(|argument| !argument.starts_with('-'));
    let folder = arguments.next().map_or_else(std::env::temp_dir, Into::into);
    let wanted: Vec<_> = arguments.collect();
    let bench = measure::Bench::new(&folder)?;
    for (name, part) in measure::PARTS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            part(&bench).unwrap_or_else(|error| println!("{name}: not measured: {error}"));
        }
    }
    Ok(())
}

#[cfg(not(target_os = "linux"))]
fn main() {
    println!("not measured: this benchmark needs Linux");
}
