//! The buffers that arguments point to.

use twinhal::{
    Argument, Buffer, Device, Error, ErrorKind, Module, Operand, Result, Stream, TensorLayout, View,
};

use super::array::{self, Element, Layout, Place};
use super::spec::{Mode, Pointer, Spec};
use crate::file::{self, Identity};

/// One buffer, with the combined requirements of all the pointers that name it.
#[derive(Debug)]
pub(super) struct Storage<'a> {
    pointers: Vec<&'a Pointer>,
    /// `None` where two are never one: for an array with no file, and for an output to a stream
    /// such as `/dev/null`.
    identity: Option<(Identity, Option<&'a str>)>,
    pub layout: Option<Layout>,
    bytes: usize,
    /// What it starts with, unless that is unwritten.
    contents: Option<Vec<u8>>,
}

/// A device's copy of each storage, and the stream that it is on.
#[derive(Debug)]
pub(super) struct Uploaded(Stream, Vec<Buffer<u8>>);

/// The buffers of one launch.
#[derive(Debug)]
pub(super) struct Operands<'a> {
    pub stream: Stream,
    buffers: Vec<(&'a Storage<'a>, Buffer<u8>)>,
}

impl<'a> Storage<'a> {
    /// Reads the files of all `specs`, each of at most `limit` bytes.
    pub(super) fn of(specs: impl Iterator<Item = &'a Spec>, limit: u64) -> Result<Vec<Self>> {
        let mut all = Vec::<Self>::new();
        for pointer in specs.flat_map(Spec::pointers) {
            let identity = identity(pointer)?;
            match all.iter_mut().find(|it| identity.is_some() && it.identity == identity) {
                Some(storage) => storage.pointers.push(pointer),
                None => {
                    let pointers = vec![pointer];
                    all.push(Self { pointers, identity, layout: None, bytes: 0, contents: None });
                }
            }
        }
        (0..).zip(&mut all).try_for_each(|(number, storage)| storage.load(number, limit))?;
        Ok(all)
    }

    /// Noise has the storage's `number` for a seed, unless it names one.
    fn load(&mut self, number: u64, limit: u64) -> Result<()> {
        let is_read = |it: &&&Pointer| !matches!(it.mode, Mode::Out(_));
        let read = self.pointers.iter().filter(is_read).find_map(|it| it.place.as_ref());
        let array = read.map(|place| place.read(limit)).transpose()?;

        let stated = self.pointers.iter().flat_map(|it| &it.layout);
        let layouts = array.iter().flat_map(|it| &it.layout).chain(stated);
        self.layout = self.one_of(layouts.clone(), "")?.cloned();
        let counted = self.pointers.iter().filter_map(|it| it.mode.bytes());
        let sizes = array.iter().map(|it| it.bytes.len()).chain(layouts.map(Layout::bytes));
        self.bytes = self.one_of(sizes.chain(counted), " bytes")?.unwrap_or(0);
        if self.bytes as u64 > limit {
            let message = format!(
                "{}: cannot allocate {} bytes, which is more than the device has",
                self.name(),
                self.bytes
            );
            return Err(Error::new(ErrorKind::OutOfMemory, message));
        }
        self.output().map(|place| place.header(&self.layout_or(Element::BYTE))).transpose()?;

        let fills = Vec::from_iter(self.pointers.iter().filter_map(|it| it.fill));
        self.contents = match (array, &fills[..]) {
            (array, []) => array.map(|array| array.bytes),
            (None, &[fill]) => Some(self.layout_or(Element::BYTE).generate(fill, number)?),
            _ => return Err(self.conflict("two sets of first values")),
        };
        Ok(())
    }

    /// Fails if `values` are not all equal.
    fn one_of<T>(&self, mut values: impl Iterator<Item = T>, unit: &str) -> Result<Option<T>>
    where
        T: PartialEq + std::fmt::Display,
    {
        let Some(first) = values.next() else { return Ok(None) };
        match values.find(|other| *other != first) {
            Some(other) => Err(self.conflict(&format!("both {first} and {other}{unit}"))),
            None => Ok(Some(first)),
        }
    }

    fn conflict(&self, what: &str) -> Error {
        let why = if self.pointers.len() > 1 {
            "is named twice, so it is one buffer, which "
        } else {
            ""
        };
        Error::new(ErrorKind::InvalidArgument, format!("{} {why}cannot have {what}", self.name()))
    }

    fn name(&self) -> String {
        let Pointer { place, layout, .. } = self.pointers[0];
        let unnamed = || layout.iter().map(Layout::to_string).collect();
        place.as_ref().map_or_else(unnamed, Place::to_string)
    }

    /// Where it is written to, if it is.
    pub(super) fn output(&self) -> Option<&'a Place> {
        self.pointers.iter().find(|it| it.mode != Mode::In)?.place.as_ref()
    }

    pub(super) fn is_at(&self, place: &Place) -> bool {
        self.pointers.iter().any(|it| it.place.as_ref() == Some(place))
    }

    /// Its own, or for raw bytes a vector of `element`.
    pub(super) fn layout_or(&self, element: &'static Element) -> Layout {
        self.layout.clone().unwrap_or_else(|| Layout::flat(element, self.bytes))
    }

    fn element(&self) -> &'static Element {
        self.layout.as_ref().map_or(Element::BYTE, |layout| layout.element)
    }

    fn upload(&self, stream: &Stream) -> Result<Buffer<u8>> {
        let buffer = match &self.contents {
            Some(bytes) => stream.upload(bytes),
            None => stream.alloc(self.bytes),
        };
        buffer.map(|buffer| buffer.named(self.name())).map_err(|error| error.about(self.name()))
    }

    /// Frees the host's copy, after the last upload.
    pub(super) fn forget_contents(&mut self) {
        self.contents = None;
    }
}

fn identity(pointer: &Pointer) -> Result<Option<(Identity, Option<&str>)>> {
    let Some(Place { path, tensor }) = &pointer.place else { return Ok(None) };
    let verb = match pointer.mode {
        Mode::InOut if file::is_stream(path) => {
            let message =
                format!("`inout:` needs a regular file, and {} is a stream", path.display());
            return Err(Error::new(ErrorKind::InvalidArgument, message)
                .with_help("copy it to a file first, or pass `in:` and `out:`"));
        }
        Mode::Out(_) if file::is_stream(path) => return Ok(None),
        Mode::Out(_) => "write",
        Mode::In | Mode::InOut => "read",
    };
    let identity = Identity::of(path).map_err(|error| file::failure(verb, path, error))?;
    Ok(Some((identity, tensor.as_deref())))
}

impl Uploaded {
    pub(super) fn new(device: &impl Device, storage: &[Storage<'_>]) -> Result<Self> {
        let stream = device.stream()?;
        let buffers = storage.iter().map(|it| it.upload(&stream)).collect::<Result<_>>()?;
        Ok(Self(stream, buffers))
    }
}

impl<'a> Operands<'a> {
    pub(super) fn new(Uploaded(stream, buffers): Uploaded, storage: &'a [Storage<'a>]) -> Self {
        Self { stream, buffers: storage.iter().zip(buffers).collect() }
    }

    /// Adds the operands that a struct points to to `extra`.
    pub(super) fn argument<'b>(
        &'b self,
        spec: &Spec,
        extra: &mut Vec<Operand<'b>>,
    ) -> Result<Argument<'b>> {
        match spec {
            Spec::Value(value) => Ok(value.argument.clone()),
            Spec::Pointer(pointer) => Ok(self.view(pointer)?.1.into()),
            Spec::Struct(_) | Spec::Map(..) => Ok(Argument::bytes(&self.bytes(spec, extra)?)),
        }
    }

    /// Gives the variable `name` a value, or the elements of an array.
    pub(super) fn set<'b>(
        &'b self,
        module: &Module,
        (name, spec): &(String, Spec),
        extra: &mut Vec<Operand<'b>>,
    ) -> Result<()> {
        let variable = module.variable::<u8>(name)?;
        let source = match spec {
            Spec::Pointer(pointer) if pointer.mode == Mode::In => self.view(pointer)?.0.share(),
            _ => self.stream.upload(&self.bytes(spec, extra)?)?,
        };
        if source.len() != variable.len() {
            let (own, given) = (variable.len(), source.len());
            let message = format!("variable `{name}` has {own} bytes, and its value has {given}");
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        self.stream.copy(&source, &variable).map(drop)
    }

    /// As a C compiler lays them out.
    fn bytes<'b>(&'b self, spec: &Spec, extra: &mut Vec<Operand<'b>>) -> Result<Vec<u8>> {
        match spec {
            Spec::Value(value) => Ok(value.bytes.clone()),
            Spec::Pointer(pointer) => {
                let (view, operand) = self.view(pointer)?;
                extra.push(operand);
                Ok(view.address().to_le_bytes().into())
            }
            Spec::Map(pointer, tile, swizzle) => {
                let (view, operand) = self.view(pointer)?;
                extra.push(operand);
                let storage = self.buffer(pointer).0;
                let layout = storage.layout_or(Element::BYTE);
                let sizes = Vec::from_iter(layout.shape().iter().rev().map(|&size| size as u64));
                let tile = Vec::from_iter(tile.iter().rev().copied());
                (layout.element.map)(view, &TensorLayout::tiled(&sizes, &tile).swizzle(*swizzle))
                    .map_err(|error| error.about(storage.name()))
            }
            Spec::Struct(fields) => {
                let mut bytes = Vec::new();
                for field in fields {
                    bytes.resize(bytes.len().next_multiple_of(field.alignment()), 0);
                    bytes.extend(self.bytes(field, extra)?);
                }
                bytes.resize(bytes.len().next_multiple_of(spec.alignment()), 0);
                Ok(bytes)
            }
        }
    }

    fn buffer(&self, pointer: &Pointer) -> &(&'a Storage<'a>, Buffer<u8>) {
        let is_its = |it: &Storage<'_>| it.pointers.iter().any(|&it| std::ptr::eq(it, pointer));
        let found = self.buffers.iter().find(|(storage, _)| is_its(storage));
        found.expect("each pointer has a buffer")
    }

    fn view(&self, pointer: &Pointer) -> Result<(View<'_, u8>, Operand<'_>)> {
        let (storage, buffer) = self.buffer(pointer);
        let (element, (start, end)) = (storage.element(), pointer.part);
        let len = buffer.len() / element.size;
        let end = end.unwrap_or(len);
        if start > end || end > len {
            let message = format!("{} has {len} elements, so no {start}..{end}", storage.name());
            return Err(Error::new(ErrorKind::InvalidArgument, message));
        }
        let view = buffer.slice(start * element.size..end * element.size)?;
        Ok((view, (element.operand)(view, pointer.mode != Mode::In)?))
    }

    pub(super) fn outputs(&self) -> impl Iterator<Item = (&Place, &Storage<'_>, &Buffer<u8>)> {
        self.buffers
            .iter()
            .filter_map(|(storage, buffer)| Some((storage.output()?, *storage, buffer)))
    }

    /// Writes all the outputs to their files, or none.
    pub(super) fn save(&self) -> Result<()> {
        let outputs = self.outputs();
        array::save(
            &self.stream,
            outputs.map(|(to, it, from)| (to, it.layout_or(Element::BYTE), from)),
        )
    }
}
