//! A platform under test, and what is declared about it.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use twinhal::Platform;

use super::subject::{AnyPlatform, Erased};

/// A platform to run cases on, with the exceptions that its author declares.
///
/// Where the platform is unavailable every case is skipped with the reason, unless its
/// [name](Platform::name) is in the comma-separated list `TWINHAL_REQUIRE`: then every case fails.
pub struct Backend {
    pub(super) name: String,
    pub(super) platform: AnyPlatform,
    pub(super) libraries: BTreeMap<String, String>,
    pub(super) ranks_share_a_device: bool,
    declarations: Vec<Declaration>,
}

#[derive(Debug)]
pub(super) struct Declaration {
    pub(super) prefix: String,
    pub(super) expectation: Expectation,
    pub(super) reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Expectation {
    Unsupported,
    Failure,
}

impl Backend {
    /// Runs cases on the first device of `platform`, and expects all to pass.
    pub fn new(platform: impl Platform + 'static) -> Self {
        Self {
            name: platform.name().to_owned(),
            platform: Arc::new(Erased(platform)),
            libraries: BTreeMap::new(),
            ranks_share_a_device: false,
            declarations: Vec::new(),
        }
    }

    /// Gives it a name other than the platform's. The backends of a suite need distinct names.
    #[must_use]
    pub fn named(mut self, name: impl Into<String>) -> Self {
        self.name = name.into();
        self
    }

    /// Notes the version of a library that it uses, for the report.
    #[must_use]
    pub fn library(mut self, name: impl Into<String>, version: impl fmt::Display) -> Self {
        self.libraries.insert(name.into(), version.to_string());
        self
    }

    /// If the platform has fewer than the four devices that the cases of collectives need, runs their ranks as
    /// processes that all open the first. They get the environment with which NCCL allows that, over loopback.
    #[must_use]
    pub fn ranks_share_a_device(mut self) -> Self {
        self.ranks_share_a_device = true;
        self
    }

    /// Skips the cases whose names start with `prefix`, such as `dnn::`.
    #[must_use]
    pub fn unsupported(self, prefix: impl Into<String>, reason: impl Into<String>) -> Self {
        self.declare(prefix.into(), Expectation::Unsupported, reason.into())
    }

    /// Expects each case whose name starts with `prefix` to fail. One that passes is a failure.
    #[must_use]
    pub fn expect_failure(self, prefix: impl Into<String>, reason: impl Into<String>) -> Self {
        self.declare(prefix.into(), Expectation::Failure, reason.into())
    }

    fn declare(mut self, prefix: String, expectation: Expectation, reason: String) -> Self {
        self.declarations.push(Declaration { prefix, expectation, reason });
        self
    }

    /// The most specific declaration about the case `name`.
    pub(super) fn declaration(&self, name: &str) -> Option<&Declaration> {
        let matching = self.declarations.iter().filter(|found| name.starts_with(&found.prefix));
        matching.max_by_key(|found| found.prefix.len())
    }

    pub(super) fn declared_prefixes(&self) -> impl Iterator<Item = &str> {
        self.declarations.iter().map(|declaration| declaration.prefix.as_str())
    }
}

impl fmt::Debug for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Backend").field(&self.name).finish()
    }
}
