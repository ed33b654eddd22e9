//! What a word can point to, for the [points-to analysis](super::points_to).

use smallvec::SmallVec;

use crate::isa::Space;

/// A pointer to more objects than this is taken to point anywhere.
const MAX_OBJECTS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Object {
    /// A shared variable, by its index. Those of dynamic size are all at one address, and have none.
    Shared(Option<u32>),
    /// The local array that starts at an offset in the frame of a context, or else the rest of that frame.
    Frame { context: u32, array: Option<u32> },
}

impl Object {
    pub(super) fn space(self) -> Space {
        if let Self::Shared(_) = self { Space::Shared } else { Space::Local }
    }
}

/// An object with the offset in it, or in its frame, if there is only one.
pub(super) type Place = (Object, Option<i32>);

/// What a word can point to, as the first of a pointer.
#[derive(Clone, Debug, Default)]
pub(super) struct Targets {
    pub global: bool,
    pub unknown: bool,
    pub places: SmallVec<[Place; 1]>,
}

impl Targets {
    pub(super) fn global() -> Self {
        Self { global: true, ..Self::default() }
    }

    pub(super) fn unknown() -> Self {
        Self { unknown: true, ..Self::default() }
    }

    pub(super) fn at(object: Object, offset: Option<i32>) -> Self {
        Self { places: [(object, offset)].into(), ..Self::default() }
    }

    pub(super) fn is_empty(&self) -> bool {
        !self.global && !self.may_be_on_chip()
    }

    pub(super) fn may_be_on_chip(&self) -> bool {
        self.unknown || !self.places.is_empty()
    }

    pub(super) fn places_in(&self, space: Space) -> impl Iterator<Item = Place> {
        self.places.iter().copied().filter(move |(object, _)| object.space() == space)
    }

    pub(super) fn plus(mut self, distance: Option<i32>) -> Self {
        for (_, offset) in &mut self.places {
            *offset = offset.zip(distance).map(|(a, b)| a.wrapping_add(b));
        }
        self
    }

    /// Says whether that has added anything.
    pub(super) fn add(&mut self, other: &Self) -> bool {
        let (flags, mut has_grown) = ((self.global, self.unknown), false);
        for &(object, offset) in &other.places {
            match self.places.iter().position(|place| place.0 == object) {
                Some(at) if self.places[at].1 == offset => {}
                Some(at) => has_grown |= self.places[at].1.take().is_some(),
                None if self.places.len() == MAX_OBJECTS => self.unknown = true,
                None => {
                    self.places.push((object, offset));
                    has_grown = true;
                }
            }
        }
        (self.global, self.unknown) = (self.global || other.global, self.unknown || other.unknown);
        has_grown || flags != (self.global, self.unknown)
    }

    pub(super) fn or(mut self, other: &Self) -> Self {
        self.add(other);
        self
    }
}
