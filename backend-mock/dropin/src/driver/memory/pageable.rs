//! The pageable memory that a graph copies, which it uses when the copy runs and not in the call.

use std::ops::Range;
use std::time::Duration;

use twinhal_machine::{Emulation, Environment, Error, Result};
use twinhal_ptx::{Finding, FindingKind, Usage};

use super::host::{is_mapped, is_writable};
use super::watch::{self, Effect, Use};

/// One end of a copy. It runs just before that, and tells the order check of the host's addresses.
#[derive(Debug)]
pub(crate) struct PageableEnd {
    rows: Vec<Range<u64>>,
    usage: Usage,
    /// What a launch has to watch, if anything.
    pub watched: Option<Use>,
}

impl PageableEnd {
    /// There is at least one of the `rows`, and they ascend.
    pub(super) fn new(rows: Vec<Range<u64>>, effect: Effect) -> Self {
        let span = rows[0].start..rows[rows.len() - 1].end;
        let is_watched = watch::prepare(&span, is_writable(span.clone()));
        let watched = is_watched.then(|| Use::of_pageable(span, effect, rows.len() == 1));
        let usage = if effect == Effect::Reads { Usage::READ } else { Usage::WRITE };
        Self { rows, usage, watched }
    }
}

impl Emulation for PageableEnd {
    fn run(&self, environment: &mut Environment<'_>) -> Result<Duration> {
        self.watched.iter().for_each(watch::end);
        if let Some(Range { start, .. }) = self.rows.iter().find(|&row| !is_mapped(row.clone())) {
            let detail = format!("its pageable memory at {start:#x} has been freed");
            let (kind, name) = (FindingKind::IllegalAddress, "memcpy node".into());
            return Err(Error::Finding(Finding::without_code(kind, name, detail).into()));
        }
        self.rows.iter().for_each(|row| environment.touch(row.clone(), self.usage));
        Ok(Duration::ZERO)
    }
}
