//! Finding the PTX in what a program loads.

use std::ffi::CStr;
use std::fmt::Display;

use object::elf::FileHeader64;
use object::read::elf::FileHeader;
use object::{LittleEndian as LE, pod};
use twinhal_base::binary::Format;
use twinhal_base::binary::cubin::Cubin;
use twinhal_base::binary::fatbin::Fatbin;
use twinhal_base::resources::record;

use crate::ffi::{In, Result, Status, ensure, unsupported};

/// The start of the `__fatBinC_Wrapper_t` that nvcc's host code passes, which points to a fat binary.
const WRAPPER_MAGIC: [u8; 4] = 0x4662_43B1_u32.to_le_bytes();

/// PTX, a cubin or a fat binary.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Image<'a>(pub &'a [u8]);

impl Image<'_> {
    /// The one at `start`, whose length only its own headers tell.
    pub(crate) fn at(start: In<u8>) -> Result<Self> {
        // Text may end at any byte, and no format's first four have a NUL.
        let prefix = (0..4).map_while(|index| start.at(index).get().ok().filter(|&it| it != 0));
        let prefix = Vec::from_iter(prefix);
        if prefix == WRAPPER_MAGIC {
            return Self::at(start.cast::<In<u8>>().at(1).get()?);
        }
        let length = match Format::of(&prefix) {
            Some(Format::Fatbin) => 16 + start.cast::<usize>().at(1).get()?,
            Some(_) => {
                let header = pod::from_bytes::<FileHeader64<LE>>(start.slice(64)?);
                let (header, _) = header.or(Err(Status::INVALID_IMAGE))?;
                let end = |offset: u64, count: u16, size: u16| {
                    offset + u64::from(count) * u64::from(size)
                };
                let sections = end(header.e_shoff(LE), header.e_shnum(LE), header.e_shentsize(LE));
                sections.max(end(header.e_phoff(LE), header.e_phnum(LE), header.e_phentsize(LE)))
                    as usize
            }
            None => start.cast().text()?.count_bytes(),
        };
        start.slice(length).map(Self)
    }

    /// The fat binaries of the objects that a linker has made the one in a `wrapper` from, if any has.
    pub(crate) fn linked_into(wrapper: In<u8>) -> Result<Vec<Self>> {
        const LINKED: u32 = 2;
        if wrapper.cast::<u32>().at(1).get()? != LINKED {
            return Ok(Vec::new());
        }
        let list = wrapper.cast::<In<In<u8>>>().at(2).get()?;
        (0..)
            .map_while(|index| list.at(index).get().ok().filter(|it| !it.is_null()))
            .map(Self::at)
            .collect()
    }

    /// The PTX that a GPU of this `architecture` would run, or that its machine code was made from. If it
    /// was linked from `objects`, that is theirs.
    pub(crate) fn ptx(self, objects: &[Image<'_>], architecture: u32) -> Result<String> {
        let Contents { mut units, cubin } = self.contents(architecture)?;
        if !objects.is_empty() {
            let each = objects.iter().map(|object| object.units(architecture));
            units = each.collect::<Result<Vec<_>>>()?.concat();
        }
        let mut ptx = match units.len() {
            0 | 1 => units.pop().ok_or_else(|| machine_code(architecture))?,
            _ => twinhal_ptx::link(&units)?,
        };
        // The registers and frames are those of the cubin that a GPU would run.
        if let Some(cubin) = cubin {
            let resources = Cubin::parse(&cubin).and_then(|it| it.resources()).map_err(invalid)?;
            record::append(&mut ptx, architecture, &resources);
        }
        Ok(ptx)
    }

    /// The PTX of each of its translation units.
    pub(crate) fn units(self, architecture: u32) -> Result<Vec<String>> {
        let units = self.contents(architecture)?.units;
        if units.is_empty() { Err(machine_code(architecture)) } else { Ok(units) }
    }

    fn contents(self, architecture: u32) -> Result<Contents> {
        match Format::of(self.0) {
            None => {
                let text = CStr::from_bytes_until_nul(self.0).map_or(self.0, CStr::to_bytes);
                let is_ptx = text.windows(8).any(|word| word == b".version");
                ensure(is_ptx && text.first().is_some_and(u8::is_ascii), Status::INVALID_IMAGE)?;
                ensure(text.is_ascii(), Status::INVALID_PTX)?;
                Ok(Contents {
                    units: vec![String::from_utf8_lossy(text).into_owned()],
                    cubin: None,
                })
            }
            Some(Format::Cubin) => {
                let cubin = Cubin::parse(self.0).map_err(invalid)?;
                ensure(cubin_runs(cubin.architecture(), architecture), Status::NO_BINARY_FOR_GPU)?;
                Ok(Contents { units: cubin.ptx().map_err(invalid)?, cubin: Some(self.0.to_vec()) })
            }
            Some(Format::Fatbin) => {
                let fatbins = Fatbin::parse_all(self.0).map_err(invalid)?;
                let entries = fatbins.iter().flat_map(|fatbin| &fatbin.entries);
                let usable = entries.filter(|entry| match (entry.suffix, entry.is_cubin) {
                    (Some('a'), _) => entry.architecture == architecture,
                    (None, false) => entry.architecture <= architecture,
                    _ => cubin_runs(entry.architecture, architecture),
                });
                let [ptx, cubin] = [false, true].map(|is_cubin| {
                    let of_form = usable.clone().filter(|entry| entry.is_cubin == is_cubin);
                    let best = of_form.max_by_key(|entry| (entry.architecture, entry.suffix))?;
                    Some(best.image().map_err(invalid).and_then(|image| {
                        ensure(Format::of(&image) != Some(Format::Fatbin), Status::INVALID_IMAGE)?;
                        Image(&image).contents(architecture)
                    }))
                });
                match (ptx.transpose()?, cubin.transpose()?) {
                    // PTX has line information, and a cubin's copy of it does not.
                    (Some(ptx), Some(cubin)) => Ok(Contents { units: ptx.units, ..cubin }),
                    (ptx, cubin) => ptx.or(cubin).ok_or(Status::NO_BINARY_FOR_GPU),
                }
            }
            Some(_) => Err(Status::INVALID_IMAGE),
        }
    }
}

/// What an image has for one GPU.
struct Contents {
    /// The PTX of each translation unit.
    units: Vec<String>,
    cubin: Option<Vec<u8>>,
}

fn cubin_runs(built_for: u32, architecture: u32) -> bool {
    built_for / 10 == architecture / 10 && built_for <= architecture
}

fn invalid(_: impl Display) -> Status {
    Status::INVALID_IMAGE
}

fn machine_code(architecture: u32) -> Status {
    unsupported(format_args!(
        "a module that has only machine code\n\
         help: build the program under `twinhal exec`, or give nvcc \
         `-gencode=arch=compute_{architecture},code=compute_{architecture}`"
    ))
}
