//! Platforms and devices.

mod platform;

use crate::Case;

pub(crate) fn cases() -> Vec<Case> {
    [platform::CASES].concat()
}
