//! `d = activation(alpha × a × b + beta × c + bias)`.

use std::sync::LazyLock;
use std::time::Duration;

use twinhal_base::dnn::DataType::F32;
use twinhal_base::dnn::function::{Function, Scalar};
use twinhal_base::dnn::primitive::Primitive;
use twinhal_base::dnn::region::{Anchor, Pointwise, Region, Source};
use twinhal_machine::dnn::{Input, Routine, Workers};
use twinhal_machine::{Emulation, Environment, Error, Result, transfer_time};
use twinhal_ptx::{Finding, FindingKind, Usage};

use super::{Factor, Matrix, Operation};
use crate::overlap::overlaps;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Gemm {
    /// The call, for findings.
    pub name: &'static str,
    /// `a`, `b`, `c` and `d`. Either all or none are of `f64`.
    pub matrices: [Matrix; 4],
    /// `alpha` and `beta`. What one of 0 multiplies is not read.
    pub factors: [Factor; 2],
    /// In the shape of `d`. It and an activation are never used with `f64`.
    pub bias: Option<Matrix>,
    pub activation: Option<Activation>,
    pub tf32: bool,
    /// If each address is that of an array of pointers, the indices of those that are used.
    pub pointers: Option<[usize; 2]>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Activation {
    Relu,
    Gelu,
}

impl Operation for Gemm {
    fn addresses(&self) -> Vec<u64> {
        let matrices = self.matrices.iter().chain(&self.bias).map(|matrix| matrix.address);
        matrices.chain(self.factors.into_iter().filter_map(Factor::address)).collect()
    }

    fn follows_pointers(&self) -> bool {
        self.pointers.is_some()
    }
}

impl Emulation for Gemm {
    fn run(&self, environment: &mut Environment<'_>) -> Result<Duration> {
        let [alpha, beta] = self.factors.map(|factor| factor.get(environment, self.name));
        let (factors, [first, end]) = ([alpha?, beta?], self.pointers.unwrap_or([0, 1]));
        for index in first..end {
            let mut product = *self;
            for matrix in product.matrices.iter_mut().filter(|_| self.pointers.is_some()) {
                let (start, mut pointer) = (matrix.address + 8 * index as u64, [0; 8]);
                environment.memory.read(start, &mut pointer).map_err(|cause| {
                    let detail = format!("an array of pointers has to be on the device: {cause}");
                    let kind = FindingKind::IllegalAddress;
                    Error::Finding(Finding::without_code(kind, self.name.into(), detail).into())
                })?;
                environment.touch(start..start + 8, Usage::READ);
                matrix.address = u64::from_le_bytes(pointer);
            }
            product.check_overlap(environment, factors)?;
            match product.routine(factors) {
                Some((routine, inputs)) => product.run_routine(environment, &routine, &inputs)?,
                None => product.run_in_f64(environment, factors)?,
            }
        }
        Ok(transfer_time(((end - first) * self.matrices[3].shape.iter().product::<usize>()) as u64))
    }
}

impl Gemm {
    fn has_product(&self, alpha: f64) -> bool {
        alpha != 0.0 && self.matrices[0].shape[2] > 0
    }

    /// Only `c` can share memory with `d`, by being `d`.
    fn check_overlap(&self, environment: &Environment<'_>, [alpha, beta]: [f64; 2]) -> Result<()> {
        let [a, b, c, d] = self.matrices;
        let multiplied = [a, b].into_iter().filter(|_| self.has_product(alpha));
        let added = Some(c).filter(|c| beta != 0.0 && c.address != d.address);
        let inputs = multiplied.chain(added).chain(self.bias).flat_map(|input| input.ranges());
        if !environment.config.checks.races || !overlaps(d.ranges(), inputs) {
            return Ok(());
        }
        let detail = "its output overlaps an input or itself, so the result is undefined".into();
        environment.report(Finding::without_code(FindingKind::Race, self.name.into(), detail))
    }

    /// The routine that computes it, and that routine's inputs.
    fn routine(&self, [alpha, beta]: [f64; 2]) -> Option<(Routine, Vec<Matrix>)> {
        let ([a, b, c, d], mut inputs, mut epilogue) = (self.matrices, Vec::new(), Vec::new());
        let mut step = |function, arguments: &[Source]| {
            let arguments = arguments.to_vec();
            epilogue.push(Pointwise { function, arguments, data_type: F32, compute_type: F32 });
            Source::Epilogue(epilogue.len() - 1)
        };
        let scalar = |value: f64| Source::Scalar(Scalar::new(value as f32));
        let (mut sum, mut anchor) = (scalar(0.0), None);
        // cuBLAS's results are column-major, and a routine is quickest on rows.
        if self.has_product(alpha) {
            inputs.extend([b.transposed(), a.transposed()]);
            anchor = Some(Anchor {
                primitive: Primitive::Matmul,
                inputs: 2,
                data_type: F32,
                compute_type: F32,
            });
            sum = step(Function::Mul, &[Source::Anchor, scalar(alpha)]);
        }
        for (term, factor) in [(Some(c).filter(|_| beta != 0.0), beta), (self.bias, 1.0)] {
            let Some(term) = term else { continue };
            let scaled = step(Function::Mul, &[Source::Input(inputs.len()), scalar(factor)]);
            inputs.push(term.transposed());
            sum = step(Function::Add, &[sum, scaled]);
        }
        let last = match self.activation {
            None => Function::Cast,
            Some(Activation::Relu) => Function::Relu,
            Some(Activation::Gelu) => Function::GeluTanh,
        };
        step(last, &[sum]);
        let output = d.transposed().layout()?;
        epilogue.last_mut()?.data_type = output.data_type;
        let layouts = inputs.iter().map(Matrix::layout).collect::<Option<_>>()?;
        let region = Region { anchor, epilogue, inputs: layouts, outputs: vec![output] };
        Some((Routine { region, tf32: self.tf32 }, inputs))
    }

    fn run_routine(
        &self,
        environment: &mut Environment<'_>,
        routine: &Routine,
        inputs: &[Matrix],
    ) -> Result<()> {
        static WORKERS: LazyLock<Result<Workers>> = LazyLock::new(Workers::new);
        let places =
            Vec::from_iter(inputs.iter().map(|it| Input { address: it.address, cache: None }));
        let (workers, output) = (WORKERS.as_ref().map_err(Clone::clone)?, self.matrices[3]);
        for (index, address) in
            workers.run(routine.work(), || routine.run(environment, &places, &[output.address]))?
        {
            inputs[index].report_undefined(environment, self.name, address)?;
        }
        inputs.iter().for_each(|input| input.touch(environment, Usage::READ));
        output.touch(environment, Usage::WRITE);
        Ok(())
    }

    fn run_in_f64(&self, environment: &mut Environment<'_>, [alpha, beta]: [f64; 2]) -> Result<()> {
        let [a, b, c, d] = self.matrices;
        let ([batch, m, k], n) = (a.shape, d.shape[2]);
        let mut result =
            if beta == 0.0 { vec![0.0; batch * m * n] } else { c.load(environment, self.name)? };
        result.iter_mut().for_each(|value| *value *= beta);
        if self.has_product(alpha) {
            let (rows, columns) =
                (a.load(environment, self.name)?, b.transposed().load(environment, self.name)?);
            for (index, value) in result.iter_mut().enumerate() {
                let (row, column) = (index / n, index / (m * n) * n + index % n);
                let terms = rows[row * k..][..k].iter().zip(&columns[column * k..][..k]);
                *value += alpha * terms.map(|(a, b)| a * b).sum::<f64>();
            }
        }
        d.store(environment, &result)
    }
}
