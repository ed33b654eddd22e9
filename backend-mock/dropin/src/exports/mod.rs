//! NVIDIA's libraries, and the names of their public functions.

#[derive(Debug)]
pub(crate) struct Library {
    /// What the manual calls it.
    pub title: &'static str,
    /// The file's name without `lib` and `.so`.
    pub name: &'static str,
    /// For each release, the number after `.so` and CUDA's major version. The linker gets the last.
    pub releases: &'static [(u32, u32)],
    /// The functions that NVIDIA's has, in any of those.
    pub exports: &'static str,
}

pub(crate) const LIBRARIES: &[Library] = &[
    Library {
        title: "The driver API",
        name: "cuda",
        releases: &[(1, 13)],
        exports: include_str!("cuda.txt"),
    },
    Library {
        title: "The runtime API",
        name: "cudart",
        releases: &[(12, 12), (13, 13)],
        exports: include_str!("cudart.txt"),
    },
    Library {
        title: "cuBLAS",
        name: "cublas",
        releases: &[(12, 12), (13, 13)],
        exports: include_str!("cublas.txt"),
    },
    Library {
        title: "cuBLASLt",
        name: "cublasLt",
        releases: &[(12, 12), (13, 13)],
        exports: include_str!("cublaslt.txt"),
    },
    Library {
        title: "cuRAND",
        name: "curand",
        releases: &[(10, 13)],
        exports: include_str!("curand.txt"),
    },
    Library {
        title: "NCCL",
        name: "nccl",
        releases: &[(2, 13)],
        exports: include_str!("nccl.txt"),
    },
];

/// Whether NVIDIA's driver has this function.
pub(crate) fn is_in_driver(symbol: &str) -> bool {
    LIBRARIES[0].exports.split_whitespace().any(|it| it == symbol)
}
