//! Showing the outputs, and comparing them with references and between schedules.

use twinhal::{Buffer, Error, ErrorKind, Result};
use twinhal_conformance::{Number, Tolerance};
use twinhal_mock::SimulatedDevice;

use super::array::{Element, Layout, Place};
use super::operand::{Operands, Storage};
use crate::exit::{print_diagnostic, print_line};

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Checking the answer")]
pub(super) struct Answers {
    /// Compares an output with the array in a file
    #[arg(long = "expect", value_name = "OUTPUT=REFERENCE", value_parser = expectation)]
    expectations: Vec<Expectation>,
    /// The part of its reference by which an element may differ
    #[arg(long, value_name = "X", default_value_t = 0.0, value_parser = tolerance)]
    rtol: f64,
    /// How much more it may differ by
    #[arg(long, value_name = "X", default_value_t = 0.0, value_parser = tolerance)]
    atol: f64,
    /// Prints each output
    #[arg(long)]
    print: bool,
}

/// An output and its reference, for each `=` in the option, as a path may have one too.
#[derive(Clone, Debug)]
struct Expectation(Vec<[Place; 2]>);

/// What an output should hold.
#[derive(Debug)]
pub(super) struct Reference {
    /// The output's position among the others.
    output: usize,
    /// What an error calls it.
    name: String,
    /// How the output is read, and then how `bytes` are.
    layouts: [Layout; 2],
    bytes: Vec<u8>,
}

/// An output that differs from its reference.
#[derive(Debug)]
pub(super) struct WrongAnswer {
    pub message: String,
    /// Its position among the others.
    pub output: usize,
    pub layout: Layout,
    /// The index of the element that differs most.
    pub worst: usize,
}

fn expectation(text: &str) -> Result<Expectation, &'static str> {
    let split = |(at, _): (usize, _)| [&text[..at], &text[at + 1..]].map(Place::new);
    let readings = Vec::from_iter(text.match_indices('=').map(split));
    if readings.is_empty() {
        Err("the form is OUTPUT=REFERENCE")
    } else {
        Ok(Expectation(readings))
    }
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|it| (0.0..f64::INFINITY).contains(it))
        .ok_or("it is a number from 0 on")
}

impl Answers {
    /// All that `--expect` may name.
    pub(super) fn places(&self) -> impl Iterator<Item = &Place> {
        self.expectations.iter().flat_map(|Expectation(pairs)| pairs).flatten()
    }

    /// Reads those that are expected. Raw bytes on either side take the other's type.
    pub(super) fn references(&self, all: &[Storage<'_>], limit: u64) -> Result<Vec<Reference>> {
        let invalid = |message| Error::new(ErrorKind::InvalidArgument, message);
        let outputs = Vec::from_iter(all.iter().filter(|it| it.output().is_some()));
        let read = |Expectation(readings): &Expectation| {
            let mut named = readings.iter().filter_map(|reading @ [place, _]| {
                Some((outputs.iter().position(|it| it.is_at(place))?, reading))
            });
            let absent = || invalid(format!("no `out:` or `inout:` names {}", readings[0][0]));
            let (output, [place, source]) = named.next().ok_or_else(absent)?;
            let storage = outputs[output];
            let (array, flat) = (source.read(limit)?, storage.layout_or(Element::BYTE));
            let own = storage.layout.as_ref().or(array.layout.as_ref()).unwrap_or(&flat);
            let other = array.layout.as_ref().unwrap_or(own);
            let [found, expected] = match [flat.bytes(), array.bytes.len()] {
                _ if own.shape() != other.shape() => [own, other].map(Layout::to_string),
                sizes if sizes != [own.bytes(), other.bytes()] => {
                    sizes.map(|it| format!("{it} bytes"))
                }
                _ => {
                    let (name, layouts) = (source.to_string(), [own.clone(), other.clone()]);
                    return Ok(Reference { output, name, layouts, bytes: array.bytes });
                }
            };
            Err(invalid(format!("{place} is {found}, and its reference {source} is {expected}")))
        };
        self.expectations.iter().map(read).collect()
    }

    /// Prints the outputs if that is asked for, and warns of NaNs that no reference will judge.
    pub(super) fn show(&self, operands: &Operands<'_>, references: &[Reference]) -> Result<()> {
        for (output, (place, storage, buffer)) in operands.outputs().enumerate() {
            let layout = storage.layout_or(Element::BYTE);
            let seeks_nans =
                layout.element.is_float() && references.iter().all(|it| it.output != output);
            if !self.print && !seeks_nans {
                continue;
            }
            let bytes = operands.stream.download(buffer)?;
            if self.print {
                print_line(format_args!("{place}: {layout}\n{}", layout.format(&bytes)))?;
            }
            let mut nans =
                layout.numbers(&bytes).enumerate().filter(|(_, it)| it.to_f64().is_nan());
            if seeks_nans && let Some((first, _)) = nans.next() {
                let (count, total) = (1 + nans.count(), bytes.len() / layout.element.size);
                let first = layout.position(first);
                let text =
                    format!("{place}: {count} of {total} elements are NaN; the first is {first:?}");
                print_diagnostic("warning", text);
            }
        }
        Ok(())
    }

    /// One for each output that has a reference and an undefined element, whose garbage may be close enough by chance.
    pub(super) fn find_garbage(
        device: &SimulatedDevice,
        operands: &Operands<'_>,
        references: &[Reference],
    ) -> Result<Vec<WrongAnswer>> {
        let (outputs, mut wrong) = (Vec::from_iter(operands.outputs()), Vec::new());
        for Reference { output, name, layouts: [layout, _], .. } in references {
            let (place, _, buffer) = outputs[*output];
            if let Some(worst) =
                device.first_unwritten(buffer)?.map(|byte| byte / layout.element.size)
            {
                let message =
                    format!("{place} is not {name}: {:?} is undefined", layout.position(worst));
                wrong.push(WrongAnswer { message, output: *output, layout: layout.clone(), worst });
            }
        }
        Ok(wrong)
    }

    /// One for each output that differs from its reference.
    /// `is_garbage` excuses the bytes of an element, and `context` follows the output's name.
    pub(super) fn compare(
        &self,
        operands: &Operands<'_>,
        references: &[Reference],
        context: &str,
        is_garbage: impl Fn(&Buffer<u8>, std::ops::Range<usize>) -> bool,
    ) -> Result<Vec<WrongAnswer>> {
        let (outputs, mut wrong) = (Vec::from_iter(operands.outputs()), Vec::new());
        for Reference { output, name, layouts: [own, other], bytes } in references {
            let (place, _, buffer) = outputs[*output];
            let (found, size) = (operands.stream.download(buffer)?, own.element.size);
            let excuse = |(index, (found, expected)): (usize, (Number, Number))| {
                let is_excused =
                    found != expected && is_garbage(buffer, index * size..(index + 1) * size);
                (if is_excused { expected } else { found }, expected)
            };
            let pairs = own.numbers(&found).zip(other.numbers(bytes)).enumerate().map(excuse);
            if let Some(mismatch) = Tolerance::new(self.rtol, self.atol).compare(pairs) {
                let text = mismatch.describe(format_args!("{:?}", own.position(mismatch.worst)));
                let message = format!("{place}{context} is not {name}: {text}");
                wrong.push(WrongAnswer {
                    message,
                    output: *output,
                    layout: own.clone(),
                    worst: mismatch.worst,
                });
            }
        }
        Ok(wrong)
    }
}

impl Reference {
    /// One for each output of `operands`, with what it holds.
    pub(super) fn of_outputs(operands: &Operands<'_>, name: &str) -> Result<Vec<Self>> {
        let outputs = operands.outputs().enumerate().map(|(output, (_, storage, buffer))| {
            let layouts = [(); 2].map(|()| storage.layout_or(Element::BYTE));
            Ok(Self {
                output,
                name: name.into(),
                layouts,
                bytes: operands.stream.download(buffer)?,
            })
        });
        outputs.collect()
    }
}
