//! `twinhal doctor`.

use std::fmt::{self, Display, Formatter};
use std::path::{Path, PathBuf};

use serde::Serialize;
use twinhal::compiler::Compiler;
use twinhal::{DeviceInfo, Platform, Result, storage};
use twinhal_cuda::Cuda;
use twinhal_mock::{Profile, Simulator};

use crate::exit::{Exit, print_line};
use crate::file::Transaction;

/// Tells which backends, devices and libraries this machine has, and what to do about the rest
#[derive(Debug, clap::Args)]
pub(crate) struct Doctor {
    /// A file or directory whose filesystem is checked for direct storage
    path: Option<PathBuf>,
    /// Prints JSON
    #[arg(long)]
    json: bool,
    /// Records the first GPU in a file, for the simulator to imitate
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
}

impl Doctor {
    pub(crate) fn run(self) -> Result<Exit> {
        let diagnosis = Diagnosis::of_this_machine(self.path.as_deref());
        if self.json {
            print_line(
                serde_json::to_string_pretty(&diagnosis).expect("a diagnosis is plain data"),
            )?;
        } else {
            print_line(diagnosis.to_string().trim_end())?;
        }
        if let Some(path) = &self.profile {
            let devices = Cuda::new().devices().map_err(|error| error.about("no GPU to record"))?;
            let mut files = Transaction::default();
            files.write(path, Profile::of(&devices[0]).to_json());
            files.commit()?;
        }
        Ok(Exit::Success)
    }
}

/// A library that is loaded at run time.
struct Library {
    name: &'static str,
    /// Whether only the CUDA backend uses it.
    is_for_cuda: bool,
    version: fn() -> Result<String>,
}

const LIBRARIES: &[Library] = &[
    Library {
        name: "libcuda",
        is_for_cuda: true,
        version: || Ok(Cuda::new().driver()?.version.to_string()),
    },
    Library {
        name: "cuDNN",
        is_for_cuda: true,
        version: || Ok(Cuda::new().cudnn_version()?.to_string()),
    },
    Library {
        name: "cuBLASLt",
        is_for_cuda: true,
        version: || Ok(Cuda::new().cublaslt_version()?.to_string()),
    },
    Library {
        name: "cuFile",
        is_for_cuda: true,
        version: || Ok(Cuda::new().cufile_version()?.to_string()),
    },
    Library {
        name: "NCCL",
        is_for_cuda: true,
        version: || Ok(Cuda::new().nccl_version()?.to_string()),
    },
    Library {
        name: "NVRTC",
        is_for_cuda: false,
        version: || Ok(Compiler::nvrtc()?.version().to_string()),
    },
    Library {
        name: "nvcc",
        is_for_cuda: false,
        version: || Ok(Compiler::nvcc()?.version().to_string()),
    },
];

/// The names and versions of the libraries that `backend` can use here.
pub(crate) fn library_versions(backend: &str) -> impl Iterator<Item = (String, String)> {
    let used = LIBRARIES.iter().filter(move |library| !library.is_for_cuda || backend == "cuda");
    used.filter_map(|library| Some((library.name.to_owned(), (library.version)().ok()?)))
}

#[derive(Serialize)]
struct Diagnosis {
    /// The version of this layout.
    version: u32,
    twinhal: &'static str,
    backends: Vec<Part<Vec<DeviceInfo>>>,
    libraries: Vec<Part<String>>,
    storage: storage::Report,
}

/// Something that a machine may have.
#[derive(Serialize)]
struct Part<T> {
    name: &'static str,
    available: bool,
    #[serde(flatten)]
    state: State<T>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum State<T> {
    Present { found: T },
    Absent { reason: String, help: Option<String> },
}

impl Diagnosis {
    fn of_this_machine(path: Option<&Path>) -> Self {
        let (mock, cuda) = (Simulator::new(), Cuda::new());
        Self {
            version: 1,
            twinhal: env!("CARGO_PKG_VERSION"),
            backends: vec![
                Part::new(mock.name(), mock.devices()),
                Part::new(cuda.name(), cuda.devices()),
            ],
            libraries: LIBRARIES.iter().map(|l| Part::new(l.name, (l.version)())).collect(),
            storage: cuda.storage_report(path),
        }
    }
}

impl<T> Part<T> {
    fn new(name: &'static str, found: Result<T>) -> Self {
        let available = found.is_ok();
        let state = match found {
            Ok(found) => State::Present { found },
            Err(error) => State::Absent {
                reason: error.message().to_owned(),
                help: error.help().map(str::to_owned),
            },
        };
        Self { name, available, state }
    }

    /// Writes its name, and beside that its description or why it is absent.
    fn write(&self, f: &mut Formatter<'_>, describe: impl FnOnce(&T) -> String) -> fmt::Result {
        let text = match &self.state {
            State::Present { found } => describe(found),
            State::Absent { reason, help: None } => format!("unavailable: {reason}"),
            State::Absent { reason, help: Some(help) } => {
                format!("unavailable: {reason}\nhelp: {help}")
            }
        };
        let names = [self.name].into_iter().chain(std::iter::repeat(""));
        names.zip(text.lines()).try_for_each(|(name, line)| writeln!(f, "  {name:8} {line}"))
    }
}

impl Display for Diagnosis {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "twinhal {}\n\nbackends", self.twinhal)?;
        for backend in &self.backends {
            backend.write(f, |devices| devices.iter().map(describe).collect())?;
        }
        writeln!(f, "\nlibraries")?;
        self.libraries.iter().try_for_each(|library| library.write(f, String::clone))?;
        writeln!(f, "\ndirect storage")?;
        self.storage.to_string().lines().try_for_each(|line| writeln!(f, "  {line}"))
    }
}

fn describe(device: &DeviceInfo) -> String {
    let DeviceInfo { ordinal, name, compute_capability, ptx_version, .. } = device;
    let gibibytes = device.total_memory as f64 / f64::from(1 << 30);
    let ptx = ptx_version.map_or("of any version".to_owned(), |newest| format!("up to {newest}"));
    format!("{ordinal}: {name}, sm_{}, {gibibytes:.1} GiB, PTX {ptx}\n", compute_capability.sm())
}
