//! One launch with seeded arguments, which runs alike on every device.

use twinhal::bytemuck::cast_slice;
use twinhal::{
    Argument, Device, Launch, Module, Operand, Pod, Result, TensorLayout, TensorMap, f16,
};

use crate::element::{Element, Random};

pub(crate) struct Job {
    /// Names the results in a recording.
    pub(crate) name: String,
    kernel: String,
    launch: Launch,
    parameters: Vec<Parameter>,
    random: Random,
}

enum Parameter {
    Value(Vec<u8>),
    Input(Vec<u8>),
    /// A result, which starts with these bytes.
    Updated(Element, Vec<u8>),
    /// A result of this many elements, which starts unwritten.
    Output(Element, usize),
    /// Scratch memory of this many unwritten bytes, which is not compared.
    Scratch(usize),
    /// A tensor map of `f16`, in place of the pointer that the parameter inside would be.
    Mapped(TensorLayout, Box<Parameter>),
}

/// The methods that add parameters are called in the kernel's order.
impl Job {
    pub(crate) fn new(kernel: &str, launch: Launch) -> Self {
        let (name, random) = (kernel.to_owned(), Random::seeded(kernel));
        Self { kernel: name.clone(), name, launch, parameters: Vec::new(), random }
    }

    /// Tells this job from another of the same kernel.
    pub(crate) fn variant(mut self, variant: &str) -> Self {
        self.name = format!("{} {variant}", self.name);
        self
    }

    /// One scalar for each of `values`.
    pub(crate) fn values<T: Pod>(self, values: &[T]) -> Self {
        values
            .iter()
            .fold(self, |job, value| job.with(Parameter::Value(cast_slice(&[*value]).into())))
    }

    /// One `size_t` for each of `sizes`.
    pub(crate) fn sizes(self, sizes: &[usize]) -> Self {
        self.values(sizes)
    }

    /// One `int` for each of `numbers`.
    pub(crate) fn ints(self, numbers: &[usize]) -> Self {
        self.values(&numbers.iter().map(|&number| number as i32).collect::<Vec<_>>())
    }

    /// A random scalar.
    pub(crate) fn scalar(mut self, element: Element) -> Self {
        let bytes = element.random(&mut self.random);
        self.with(Parameter::Value(bytes))
    }

    /// An input that holds `data`.
    pub(crate) fn table<T: Pod>(self, data: &[T]) -> Self {
        self.with(Parameter::Input(cast_slice(data).into()))
    }

    /// An input of random elements.
    pub(crate) fn input(mut self, element: Element, len: usize) -> Self {
        let bytes = self.generate(len, |random| element.random(random));
        self.with(Parameter::Input(bytes))
    }

    /// An input of random whole numbers below `bound`.
    pub(crate) fn indices(mut self, element: Element, len: usize, bound: usize) -> Self {
        let bytes = self.generate(len, |random| element.encode(random.below(bound as u64) as f64));
        self.with(Parameter::Input(bytes))
    }

    /// An input of random bytes, in which every aligned `f16` and `f32` is finite.
    pub(crate) fn packed(mut self, len: usize) -> Self {
        let pair =
            |random: &mut Random| (random.below(1 << 16) as u16 & 0xBFFF).to_le_bytes().into();
        let bytes = self.generate(len / 2, pair);
        self.with(Parameter::Input(bytes))
    }

    /// A result that starts with random elements.
    pub(crate) fn updated(mut self, element: Element, len: usize) -> Self {
        let bytes = self.generate(len, |random| element.random(random));
        self.with(Parameter::Updated(element, bytes))
    }

    /// A result that starts with zeros.
    pub(crate) fn zeroed(self, element: Element, len: usize) -> Self {
        self.with(Parameter::Updated(element, vec![0; len * element.size()]))
    }

    /// A result that the kernel has to write all of.
    pub(crate) fn output(self, element: Element, len: usize) -> Self {
        self.with(Parameter::Output(element, len))
    }

    /// Unwritten bytes for the kernel to use as it likes.
    pub(crate) fn scratch(self, bytes: usize) -> Self {
        self.with(Parameter::Scratch(bytes))
    }

    /// Passes the last parameter, which has `f16` elements, as a tensor map.
    pub(crate) fn mapped(mut self, layout: TensorLayout) -> Self {
        let last = self.parameters.pop().expect("a parameter");
        self.with(Parameter::Mapped(layout, Box::new(last)))
    }

    fn generate(&mut self, len: usize, one: impl Fn(&mut Random) -> Vec<u8>) -> Vec<u8> {
        (0..len).flat_map(|_| one(&mut self.random)).collect()
    }

    fn with(mut self, parameter: Parameter) -> Self {
        self.parameters.push(parameter);
        self
    }

    /// Launches the kernel, and gives each of its results.
    pub(crate) fn run(
        &self,
        device: &impl Device,
        module: &Module,
    ) -> Result<Vec<(Element, Vec<u8>)>> {
        let stream = device.stream()?;
        let unmapped = || {
            self.parameters
                .iter()
                .map(|it| if let Parameter::Mapped(_, inner) = it { inner } else { it })
        };
        let buffers = unmapped().map(|parameter| match parameter {
            Parameter::Value(_) | Parameter::Mapped(..) => stream.alloc::<u8>(0),
            Parameter::Input(bytes) | Parameter::Updated(_, bytes) => stream.upload(bytes),
            Parameter::Output(element, len) => stream.alloc(len * element.size()),
            Parameter::Scratch(bytes) => stream.alloc(*bytes),
        });
        let buffers = buffers.collect::<Result<Vec<_>>>()?;
        let parameters = || unmapped().zip(&buffers);
        let (mut arguments, mut extra) = (Vec::new(), Vec::new());
        for (outer, (parameter, buffer)) in self.parameters.iter().zip(parameters()) {
            let is_input = matches!(parameter, Parameter::Input(_));
            let operand = if is_input { Operand::read } else { Operand::write }(buffer.view());
            arguments.push(match outer {
                Parameter::Value(bytes) => Argument::bytes(bytes),
                Parameter::Mapped(layout, _) => {
                    extra.push(operand);
                    Argument::bytes(
                        TensorMap::new(&buffer.view().cast::<f16>()?, layout)?.as_bytes(),
                    )
                }
                _ => operand.into(),
            });
        }
        let kernel = module.untyped(&self.kernel)?;
        // SAFETY: each job's sizes keep its kernel inside its buffers, as the simulator confirms.
        unsafe { stream.launch_unchecked(&kernel, self.launch, &arguments, &extra)? };
        let results = parameters().filter_map(|(parameter, buffer)| match *parameter {
            Parameter::Updated(element, _) | Parameter::Output(element, _) => {
                Some(stream.download(buffer).map(|bytes| (element, bytes)))
            }
            _ => None,
        });
        results.collect()
    }
}
