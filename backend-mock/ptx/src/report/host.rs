//! The lines of the host's program that a launch comes from.

use std::panic::Location;

use super::Finding;
use crate::isa::Space;
use crate::launch::Launch;

type Site = &'static Location<'static>;

#[derive(Clone, Debug, Default)]
pub(crate) struct HostLines {
    launch: Option<Site>,
    /// Where each view starts, and where its buffer was allocated.
    views: Vec<(u64, Site)>,
}

impl HostLines {
    pub(crate) fn of(launch: &Launch<'_>) -> Self {
        let views = launch.views.iter().filter_map(|view| Some((view.address, view.site?)));
        Self { launch: launch.site, views: views.collect() }
    }

    pub(crate) fn add_to(&self, finding: &mut Finding) {
        let global = finding.place.as_ref().filter(|place| place.space == Space::Global);
        let start = global.map(|place| place.address.wrapping_sub(place.offset as u64));
        let view = self.views.iter().find(|(address, _)| Some(*address) == start);
        finding.allocated_at = view.map(|&(_, site)| site.into());
        finding.launched_at = self.launch.map(Into::into);
    }
}
