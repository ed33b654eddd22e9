//! The flush, as far as it shows without a network card.

use twinhal::diagnostics::{RdmaScope, RdmaTarget};
use twinhal::{Device, ErrorKind};

use crate::{Case, Outcome, cases, refused};

pub(super) const CASES: &[Case] =
    cases![a_flush_works_exactly_where_the_device_says_so, a_flush_cannot_be_captured];

fn a_flush_works_exactly_where_the_device_says_so(device: &impl Device) -> Outcome {
    for scope in [RdmaScope::Owner, RdmaScope::AllDevices] {
        let flushed = device.flush_rdma_writes(RdmaTarget::ThisDevice, scope);
        if device.info().flushes_rdma_writes {
            flushed?;
        } else {
            refused(flushed, ErrorKind::Unsupported, "RDMA");
        }
    }
    Ok(())
}

fn a_flush_cannot_be_captured(device: &impl Device) -> Outcome {
    let flush = |_: &_| device.flush_rdma_writes(RdmaTarget::ThisDevice, RdmaScope::Owner);
    refused(device.stream()?.capture(flush), ErrorKind::Capture, "flush_rdma_writes");
    Ok(())
}
