//! What calls return.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString};
use std::fmt::Display;
use std::sync::LazyLock;

use super::Api;
use crate::verdict::{Reason, pronounce};

pub(crate) type Result<T, E = Status> = std::result::Result<T, E>;

/// A failure, as a `CUresult` and as a `cudaError_t`. The two mostly agree. The libraries have fewer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Status {
    driver: u32,
    runtime: u32,
}

impl Status {
    pub(crate) const INVALID_VALUE: Self = Self::new(1);
    pub(crate) const OUT_OF_MEMORY: Self = Self::new(2);
    pub(crate) const NOT_INITIALIZED: Self = Self::new(3);
    pub(crate) const INVALID_CONFIGURATION: Self = Self { driver: 1, runtime: 9 };
    /// Only cuBLAS has it.
    pub(crate) const MAPPING_ERROR: Self = Self::new(11);
    pub(crate) const INVALID_PITCH: Self = Self { driver: 1, runtime: 12 };
    pub(crate) const INVALID_SYMBOL: Self = Self { driver: 500, runtime: 13 };
    pub(crate) const INVALID_DIRECTION: Self = Self { driver: 1, runtime: 21 };
    pub(crate) const MISSING_CONFIGURATION: Self = Self { driver: 1, runtime: 52 };
    pub(crate) const INVALID_DEVICE_FUNCTION: Self = Self { driver: 400, runtime: 98 };
    pub(crate) const NO_DEVICE: Self = Self::new(100);
    pub(crate) const INVALID_DEVICE: Self = Self::new(101);
    /// Only cuRAND has it.
    pub(crate) const LENGTH_NOT_MULTIPLE: Self = Self::new(105);
    pub(crate) const INVALID_IMAGE: Self = Self::new(200);
    pub(crate) const INVALID_CONTEXT: Self = Self::new(201);
    pub(crate) const NO_BINARY_FOR_GPU: Self = Self::new(209);
    pub(crate) const UNSUPPORTED_LIMIT: Self = Self::new(215);
    pub(crate) const INVALID_PTX: Self = Self::new(218);
    pub(crate) const FILE_NOT_FOUND: Self = Self::new(301);
    pub(crate) const OPERATING_SYSTEM: Self = Self::new(304);
    pub(crate) const INVALID_HANDLE: Self = Self::new(400);
    pub(crate) const ILLEGAL_STATE: Self = Self::new(401);
    pub(crate) const NOT_FOUND: Self = Self::new(500);
    pub(crate) const NOT_READY: Self = Self::new(600);
    pub(crate) const ILLEGAL_ADDRESS: Self = Self::new(700);
    pub(crate) const LAUNCH_OUT_OF_RESOURCES: Self = Self::new(701);
    pub(crate) const LAUNCH_TIMEOUT: Self = Self::new(702);
    pub(crate) const PEER_ACCESS_ALREADY_ENABLED: Self = Self::new(704);
    pub(crate) const PEER_ACCESS_NOT_ENABLED: Self = Self::new(705);
    pub(crate) const CONTEXT_IS_DESTROYED: Self = Self::new(709);
    pub(crate) const ASSERT: Self = Self::new(710);
    pub(crate) const HOST_MEMORY_ALREADY_REGISTERED: Self = Self::new(712);
    pub(crate) const HOST_MEMORY_NOT_REGISTERED: Self = Self::new(713);
    pub(crate) const MISALIGNED_ADDRESS: Self = Self::new(716);
    pub(crate) const LAUNCH_FAILED: Self = Self::new(719);
    pub(crate) const COOPERATIVE_LAUNCH_TOO_LARGE: Self = Self::new(720);
    pub(crate) const INVALID_CLUSTER_SIZE: Self = Self::new(912);
    pub(crate) const NOT_PERMITTED: Self = Self::new(800);
    pub(crate) const NOT_SUPPORTED: Self = Self::new(801);
    pub(crate) const CAPTURE_UNSUPPORTED: Self = Self::new(900);
    pub(crate) const CAPTURE_INVALIDATED: Self = Self::new(901);
    pub(crate) const CAPTURE_MERGE: Self = Self::new(902);
    pub(crate) const CAPTURE_UNMATCHED: Self = Self::new(903);
    pub(crate) const CAPTURE_UNJOINED: Self = Self::new(904);
    pub(crate) const CAPTURE_ISOLATION: Self = Self::new(905);
    pub(crate) const CAPTURE_IMPLICIT: Self = Self::new(906);
    pub(crate) const CAPTURED_EVENT: Self = Self::new(907);
    pub(crate) const CAPTURE_WRONG_THREAD: Self = Self::new(908);
    pub(crate) const GRAPH_EXEC_UPDATE_FAILURE: Self = Self::new(910);
    pub(crate) const UNKNOWN: Self = Self::new(999);

    const fn new(code: u32) -> Self {
        Self { driver: code, runtime: code }
    }

    pub(crate) fn code(self, api: Api) -> u32 {
        match (api, self) {
            (Api::Driver, _) => self.driver,
            (Api::Runtime, _) => self.runtime,
            (Api::Blas, Self::NOT_INITIALIZED | Self::INVALID_HANDLE) => 1,
            (Api::Blas, Self::OUT_OF_MEMORY) => 3,
            (Api::Blas, Self::INVALID_VALUE) => 7,
            (Api::Blas, Self::MAPPING_ERROR) => 11,
            (Api::Blas, Self::NOT_SUPPORTED) => 15,
            (Api::Blas, _) => 13,
            (Api::Random, Self::NOT_INITIALIZED | Self::INVALID_HANDLE) => 101,
            (Api::Random, Self::OUT_OF_MEMORY) => 102,
            (Api::Random, Self::INVALID_VALUE) => 104,
            (Api::Random, Self::LENGTH_NOT_MULTIPLE) => 105,
            (Api::Random, Self::NOT_SUPPORTED) => 999,
            (Api::Random, _) => 202,
            (Api::Collective, Self::NOT_SUPPORTED) => 3,
            (Api::Collective, Self::INVALID_VALUE | Self::INVALID_HANDLE) => 4,
            (Api::Collective, Self::ILLEGAL_STATE) => 5,
            (Api::Collective, Self::NOT_READY) => 7,
            (Api::Collective, _) => 1,
        }
    }

    /// The name that the header gives `code`, and a text.
    ///
    /// Programs match on the runtime's texts, so the table has those of the statuses that they meet, and
    /// the driver shares them. Any other is its name in plain words.
    pub(crate) fn describe(api: Api, code: u32) -> Option<[&'static CStr; 2]> {
        static TEXTS: LazyLock<BTreeMap<(Api, u32), [CString; 2]>> = LazyLock::new(|| {
            let lines = include_str!("status.txt").lines().filter_map(|line| line.split_once(' '));
            let given =
                |(code, rest): (&'static str, &'static str)| Some((code, rest.split_once(' ')?.1));
            let given = BTreeMap::from_iter(lines.clone().filter_map(given));
            let entry = |(code, rest): (&str, &str)| {
                let name = rest.split(' ').next()?;
                let text = given.get(code).filter(|_| api_of_status(name) != Api::Blas);
                let text = text.map_or_else(|| in_words(name), |&text| text.into());
                let texts = [CString::new(name).ok()?, CString::new(text).ok()?];
                Some(((api_of_status(name), code.parse().ok()?), texts))
            };
            lines.filter_map(entry).collect()
        });
        TEXTS.get(&(api, code)).map(|texts| texts.each_ref().map(|it| &**it))
    }
}

fn api_of_status(name: &str) -> Api {
    match name.split_once('_') {
        Some(("CUDA", _)) => Api::Driver,
        Some(_) => Api::Blas,
        None => Api::Runtime,
    }
}

fn in_words(name: &str) -> String {
    if let Some(rest) = name.strip_prefix("CUDA_").or(name.strip_prefix("CUBLAS_STATUS_")) {
        return rest.trim_start_matches("ERROR_").replace('_', " ").to_lowercase();
    }
    let rest = name.trim_start_matches("cuda").trim_start_matches("Error");
    let spaced =
        rest.chars().flat_map(|it| it.is_uppercase().then_some(' ').into_iter().chain([it]));
    spaced.collect::<String>().trim_start().to_lowercase()
}

pub(crate) fn ensure(condition: bool, otherwise: Status) -> Result<()> {
    if condition { Ok(()) } else { Err(otherwise) }
}

/// Fails the run, because the program asks for something that is valid and not simulated.
pub(crate) fn unsupported(what: impl Display) -> Status {
    let message = format!("twinhal exec cannot simulate {what}");
    pronounce(message.clone(), || Reason::unsupported(message));
    Status::NOT_SUPPORTED
}
