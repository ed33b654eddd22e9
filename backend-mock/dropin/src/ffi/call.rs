//! A call that is in progress.

use std::cell::{Cell, OnceCell};
use std::sync::Arc;

use super::{Result, Site, Status};

thread_local! {
    static CURRENT: Cell<&str> = const { Cell::new("a call") };
}

/// Which interface a function belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Api {
    Driver,
    /// It and the libraries initialize the driver and the device's primary context by themselves.
    Runtime,
    Blas,
    Random,
    Collective,
}

#[derive(Debug)]
pub(crate) struct Call {
    /// The function, without the suffixes that headers add.
    pub name: &'static str,
    pub api: Api,
    /// Whether the null stream is the thread's own, and not the legacy one.
    pub is_per_thread: bool,
    /// Whether it has the meaning of CUDA 12, where that differs.
    is_from_cuda_12: bool,
    site: OnceCell<Arc<Site>>,
}

impl Call {
    pub(crate) fn new(symbol: &'static str, is_per_thread: bool) -> Self {
        let (name, is_from_cuda_12) = (Self::base_name(symbol), symbol.ends_with("@12"));
        CURRENT.set(name);
        Self {
            name,
            api: Self::api_of(name),
            is_per_thread,
            is_from_cuda_12,
            site: OnceCell::new(),
        }
    }

    /// What stands for the call by which a program has queued foreign work on its own simulator.
    pub(crate) fn foreign() -> Self {
        Self { name: Site::FOREIGN, ..Self::new("cuda", false) }
    }

    /// The name by which programs know `symbol`.
    pub(crate) fn base_name(symbol: &str) -> &str {
        let symbol = symbol.trim_start_matches('_');
        symbol.split(['_', '@']).next().unwrap_or(symbol)
    }

    /// What a launch gives for a grid or a block that no GPU has room for.
    pub(crate) fn invalid_configuration(&self) -> Status {
        if self.is_from_cuda_12 { Status::INVALID_CONFIGURATION } else { Status::INVALID_VALUE }
    }

    /// For what the driver checks before the rest of its arguments, and the runtime does not.
    pub(crate) fn if_driver<T>(&self, check: Result<T>) -> Result<()> {
        if self.api == Api::Driver { check.map(drop) } else { Ok(()) }
    }

    pub(crate) fn api_of(name: &str) -> Api {
        let prefixes = [
            ("cuda", Api::Runtime),
            ("cublas", Api::Blas),
            ("curand", Api::Random),
            ("nccl", Api::Collective),
        ];
        prefixes.iter().find(|(prefix, _)| name.starts_with(prefix)).map_or(Api::Driver, |it| it.1)
    }

    /// Where the program has made the latest call of this thread, for code that is not given that.
    pub(crate) fn current_site() -> Site {
        Site::here(CURRENT.get())
    }

    /// Where the program has made it.
    pub(crate) fn site(&self) -> Arc<Site> {
        Arc::clone(self.site.get_or_init(|| Arc::new(Site::here(self.name))))
    }
}
