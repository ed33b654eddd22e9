//! Following the writes to an element of an output.

use std::fmt;

use twinhal::{Buffer, Error, ErrorKind, Pod, Result};
use twinhal_conformance::Number;
use twinhal_mock::finding::Event;
use twinhal_mock::{SimulatedDevice, Watch};

use super::array::{Element, Layout, Place};
use super::operand::Operands;

/// An element of an output, as `--watch` names it.
#[derive(Clone, Debug)]
pub(super) struct Watched {
    place: Place,
    position: Vec<usize>,
}

pub(super) fn watched(text: &str) -> Result<Watched, &'static str> {
    let parse = || {
        let (place, position) = text.strip_suffix(']')?.rsplit_once('[')?;
        let position = position
            .split_terminator(',')
            .map(|it| it.trim().parse().ok())
            .collect::<Option<_>>()?;
        Some(Watched { place: Place::new(place), position })
    };
    parse().ok_or("the form is OUTPUT[INDEX], with an index for each axis, such as y.npy[3,63]")
}

impl fmt::Display for Watched {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.place, self.position)
    }
}

impl Watched {
    pub(super) fn start(
        &self,
        device: &SimulatedDevice,
        operands: &Operands<'_>,
    ) -> Result<Box<dyn Writes>> {
        let invalid = |message| Error::new(ErrorKind::InvalidArgument, message);
        let absent = || invalid(format!("no `out:` or `inout:` names {}", self.place));
        let (_, storage, buffer) =
            operands.outputs().find(|(_, it, _)| it.is_at(&self.place)).ok_or_else(absent)?;
        let layout = storage.layout_or(Element::BYTE);
        let axes = || layout.shape().iter().zip(&self.position);
        if self.position.len() != layout.shape().len() || axes().any(|(len, at)| at >= len) {
            return Err(invalid(format!(
                "{} is {layout}, so it has no element {:?}",
                self.place, self.position
            )));
        }
        start(device, buffer, &layout, axes().fold(0, |index, (len, at)| index * len + at))
    }
}

/// A watch on an element of any size.
pub(super) trait Writes {
    /// How many there have been, and the last of them with their values.
    fn get(&self) -> (u64, Vec<(Option<Number>, Event)>);
}

impl<T: Pod> Writes for (Watch<T>, &'static Element) {
    fn get(&self) -> (u64, Vec<(Option<Number>, Event)>) {
        let decode = |value: T| (self.1.decode)(twinhal::bytemuck::bytes_of(&value));
        (
            self.0.count(),
            self.0.writes().into_iter().map(|it| (it.value.map(decode), it.event)).collect(),
        )
    }
}

pub(super) fn start(
    device: &SimulatedDevice,
    buffer: &Buffer<u8>,
    layout: &Layout,
    index: usize,
) -> Result<Box<dyn Writes>> {
    let (bytes, element) = (buffer.slice(..)?, layout.element);
    Ok(match element.size {
        1 => Box::new((device.watch(bytes, index)?, element)),
        2 => Box::new((device.watch(bytes.cast::<u16>()?, index)?, element)),
        4 => Box::new((device.watch(bytes.cast::<u32>()?, index)?, element)),
        _ => Box::new((device.watch(bytes.cast::<u64>()?, index)?, element)),
    })
}
