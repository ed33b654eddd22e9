//! What can be asked about cuDNN, cuBLASLt, cuFile and NCCL.

use std::path::Path;

use twinhal::storage::Report;
use twinhal::{Result, Version};

use super::{Cuda, CudaDevice};
use crate::context::Context;
use crate::dnn::{CublasLt, Cudnn};
use crate::storage;

impl Cuda {
    /// The version of the cuFile library that is found. This works without a GPU.
    pub fn cufile_version(&self) -> Result<Version> {
        storage::cufile_version(&self.directories)
    }

    /// What [`Storage::report`](twinhal::storage::Storage::report) tells of the first GPU. It
    /// answers on a machine with no GPU, driver or cuFile too.
    pub fn storage_report(&self, path: Option<&Path>) -> Report {
        let context = self.load().and_then(|d| d.device_count().and_then(|_| Context::of(d, 0)));
        Report::new(storage::conditions(&self.directories, context, path))
    }

    /// The version of the cuDNN library that is found. This works without a GPU or a driver, and
    /// fails as [`Cudnn::on`] does.
    pub fn cudnn_version(&self) -> Result<Version> {
        Cudnn::version_in(&self.directories)
    }

    /// The version of the NCCL library that is found. This works without a GPU or a driver.
    pub fn nccl_version(&self) -> Result<Version> {
        crate::collective::version_in(&self.directories)
    }

    /// The version of the newest cuBLASLt library that is found. This works without a GPU or a driver.
    pub fn cublaslt_version(&self) -> Result<Version> {
        CublasLt::version_in(&self.directories)
    }
}

impl Cudnn {
    /// cuDNN on the GPU of `device`.
    ///
    /// Fails with [`Unsupported`](twinhal::ErrorKind::Unsupported), and the reason, if the library is missing, is not
    /// version 9, or lacks one of its files or functions.
    pub fn on(device: &CudaDevice) -> Result<Self> {
        Self::of(device.context())
    }
}
