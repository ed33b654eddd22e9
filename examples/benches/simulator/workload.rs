//! The three kernels' launches, described once for the simulator and for Oclgrind.

use twinhal::Launch;

pub(crate) struct Workload {
    pub(crate) title: &'static str,
    pub(crate) kernel: &'static str,
    pub(crate) launch: Launch,
    pub(crate) parameters: Vec<Parameter>,
    /// What the one buffer that is written ends up holding.
    pub(crate) expected: Vec<f32>,
}

pub(crate) enum Parameter {
    Input(Vec<f32>),
    Updated(Vec<f32>),
    Output(usize),
    Float(f32),
    Int(usize),
}

use Parameter::{Float, Input, Int, Output, Updated};

/// Small whole numbers, whose sums are exact in any order.
fn numbers(len: usize, period: usize) -> Vec<f32> {
    (0..len).map(|i| (i % period) as f32).collect()
}

impl Workload {
    pub(crate) const ALL: [fn() -> Self; 3] =
        [|| Self::saxpy(4096), || Self::sgemm(256), || Self::reduce(4096)];

    pub(crate) fn saxpy(blocks: usize) -> Self {
        let n = blocks * 256;
        let (x, y) = (numbers(n, 7), numbers(n, 11));
        Self {
            title: "saxpy",
            kernel: "saxpy",
            launch: Launch::linear(n),
            expected: x.iter().zip(&y).map(|(x, y)| 3.0 * x + y).collect(),
            parameters: vec![Input(x), Updated(y), Float(3.0), Int(n)],
        }
    }

    fn sgemm(n: usize) -> Self {
        let (a, b) = (numbers(n * n, 7), numbers(n * n, 11));
        let product = |at| (0..n).map(|k| a[at / n * n + k] * b[k * n + at % n]).sum();
        Self {
            title: "tiled SGEMM",
            kernel: "sgemm",
            launch: Launch::new((n as u32 / 16, n as u32 / 16), (16, 16)),
            expected: (0..n * n).map(product).collect(),
            parameters: vec![Input(a), Input(b), Output(n * n), Int(n)],
        }
    }

    pub(crate) fn reduce(blocks: usize) -> Self {
        let x = numbers(blocks * 256, 7);
        Self {
            title: "tree reduction",
            kernel: "reduce",
            launch: Launch::linear(x.len()),
            expected: x.chunks(256).map(|block| block.iter().sum()).collect(),
            parameters: vec![Input(x), Output(blocks), Int(blocks * 256)],
        }
    }

    /// The bytes of all its buffers.
    pub(crate) fn bytes(&self) -> usize {
        let len = |parameter: &Parameter| match parameter {
            Input(data) | Updated(data) => data.len(),
            Output(len) => *len,
            Float(_) | Int(_) => 0,
        };
        self.parameters.iter().map(len).sum::<usize>() * size_of::<f32>()
    }
}
