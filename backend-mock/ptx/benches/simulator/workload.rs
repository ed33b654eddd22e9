//! The kernels' launches, described once for the simulator and for its peers.

use bytemuck::Pod;
use fastrand::Rng;

pub(crate) struct Workload {
    pub(crate) kernel: &'static str,
    pub(crate) grid: [u32; 2],
    pub(crate) block: [u32; 2],
    pub(crate) parameters: Vec<Parameter>,
    /// What the buffers that are written hold.
    pub(crate) results: Elements,
}

pub(crate) enum Parameter {
    Input(Vec<u8>),
    Updated(Vec<u8>),
    /// So many bytes.
    Output(usize),
    Float(f32),
    Int(usize),
}

#[derive(Clone, Copy)]
pub(crate) enum Elements {
    Integers,
    Floats,
    Halves,
}

use Elements::{Floats, Halves, Integers};
use Parameter::{Float, Input, Int, Output, Updated};

/// The kernels that have a twin in OpenCL, each with a small size and a large one.
pub(crate) const TWINS: [(&str, [usize; 2]); 22] = [
    ("saxpy", [1 << 14, 1 << 20]),
    ("sgemm", [64, 256]),
    ("reduce", [1 << 14, 1 << 20]),
    ("stencil", [128, 1024]),
    ("transpose", [128, 1024]),
    ("histogram", [1 << 14, 1 << 20]),
    ("scatter_add", [1 << 12, 1 << 18]),
    ("scan", [1 << 12, 1 << 18]),
    ("radix_sort", [1 << 10, 1 << 16]),
    ("bitonic_sort", [1 << 11, 1 << 17]),
    ("sparse_product", [1 << 10, 1 << 16]),
    ("bfs", [1 << 11, 1 << 17]),
    ("n_body", [128, 1024]),
    ("modular_power", [1 << 11, 1 << 17]),
    ("softmax", [8, 512]),
    ("quantized_product", [16, 1024]),
    ("attention", [128, 1024]),
    ("convolution", [64, 512]),
    ("binary_search", [1 << 11, 1 << 17]),
    ("collatz", [1 << 10, 1 << 16]),
    ("column_variance", [128, 1024]),
    ("rotate_pairs", [1 << 12, 1 << 18]),
];

impl Workload {
    /// `n` is the number of elements, rows or vertices, or the side of a square.
    pub(crate) fn new(kernel: &'static str, n: usize) -> Self {
        let mut data = Data(Rng::with_seed(0));
        let linear = |threads: usize, block: usize| ([threads / block, 1], [block, 1]);
        let square = |[x, y]: [usize; 2]| ([n / x, n / y], [x, y]);
        let ((grid, block), results, parameters) = match kernel {
            "saxpy" => (
                linear(n, 256),
                Floats,
                vec![Input(data.floats(n)), Updated(data.floats(n)), Float(3.0), Int(n)],
            ),
            "sgemm" => {
                let [a, b] = [(); 2].map(|()| Input(data.floats(n * n)));
                (square([16, 16]), Floats, vec![a, b, Output(4 * n * n), Int(n)])
            }
            "reduce" => {
                (linear(n, 256), Floats, vec![Input(data.floats(n)), Output(n / 64), Int(n)])
            }
            "stencil" | "transpose" => (
                ([n / 32, if kernel == "stencil" { n / 8 } else { n / 32 }], [32, 8]),
                Floats,
                vec![Input(data.floats(n * n)), Output(4 * n * n), Int(n)],
            ),
            "histogram" => {
                (linear(n / 16, 256), Integers, vec![Input(data.bytes(n)), zeros(256), Int(n)])
            }
            "scatter_add" => {
                (linear(n, 256), Integers, vec![Input(data.below(n / 4, n)), zeros(n / 4), Int(n)])
            }
            "scan" | "radix_sort" => {
                (linear(n, 256), Integers, vec![Input(data.bytes(4 * n)), Output(4 * n)])
            }
            "bitonic_sort" => (linear(n / 2, 256), Integers, vec![Updated(data.bytes(4 * n))]),
            "sparse_product" => {
                let (starts, columns, entries) = data.graph(n);
                let [values, x] = [entries, n].map(|count| Input(data.floats(count)));
                (linear(n, 128), Floats, vec![starts, columns, values, x, Output(4 * n)])
            }
            "bfs" => {
                let (starts, edges, _) = data.graph(n);
                (linear(n / 4, 128), Integers, vec![starts, edges, zeros(n), zeros(1)])
            }
            "n_body" => {
                (linear(n, 64), Floats, vec![Input(data.floats(4 * n)), Output(4 * n), Int(n)])
            }
            "modular_power" => {
                (linear(n, 256), Integers, vec![Input(data.bytes(8 * n)), Output(8 * n)])
            }
            "softmax" => (
                linear(128 * n, 128),
                Halves,
                vec![Input(data.halves(1024 * n)), Output(2048 * n), Int(1024)],
            ),
            "quantized_product" => {
                let [weights, x] = [2048 * n, 4096].map(|count| Input(data.bytes(count)));
                let scales = Input(data.halves(128 * n));
                (linear(128 * n, 128), Floats, vec![weights, scales, x, Output(4 * n), Int(128)])
            }
            "attention" => {
                let [q, k, v] = [(); 3].map(|()| Input(data.floats(16 * n)));
                (linear(n, 64), Floats, vec![q, k, v, Output(64 * n), Int(n)])
            }
            "convolution" => {
                let filter = Input(bytes_of((0..25).map(|i| (i % 3) as f32)));
                let parameters = vec![Input(data.bytes(n * n)), filter, Output(n * n), Int(n)];
                (square([16, 16]), Integers, parameters)
            }
            "binary_search" => {
                let sorted = Input(bytes_of((0..n as u32).map(|i| 3 * i)));
                let keys = Input(data.below(3 * n, n));
                (linear(n, 256), Integers, vec![sorted, keys, Output(4 * n), Int(n)])
            }
            "collatz" => (linear(n, 128), Integers, vec![Output(4 * n)]),
            "column_variance" => {
                (linear(n, 64), Floats, vec![Input(data.floats(n * n)), Output(4 * n), Int(n)])
            }
            "rotate_pairs" => (
                linear(n, 256),
                Floats,
                vec![Updated(data.floats(4 * n)), Input(data.floats(96)), Int(48)],
            ),
            "wmma_product" => {
                let [a, b] = [(); 2].map(|()| Input(data.halves(n * n)));
                (([n / 64, n / 16], [32, 4]), Floats, vec![a, b, Output(4 * n * n), Int(n)])
            }
            "permute" => {
                let mut places = Vec::from_iter(0..n as u32);
                data.0.shuffle(&mut places);
                (linear(n, 256), Integers, vec![Input(bytes_of(places.into_iter())), Output(4 * n)])
            }
            "look_back_scan" => (
                linear(n / 4, 256),
                Integers,
                vec![Input(data.bytes(4 * n)), Output(4 * n), zeros(n / 512), zeros(1)],
            ),
            "sum_by_last_block" => (
                linear(n / 16, 256),
                Integers,
                vec![Input(data.bytes(4 * n)), Output(n / 1024), zeros(1)],
            ),
            "print_lines" => (linear(n, 256), Integers, Vec::new()),
            _ => unreachable!("there is no kernel {kernel}"),
        };
        let [grid, block] = [grid, block].map(|axes| axes.map(|axis| axis as u32));
        Self { kernel, grid, block, parameters, results }
    }

    /// The bytes of all its buffers.
    pub(crate) fn bytes(&self) -> usize {
        self.parameters.iter().map(Parameter::buffer_bytes).sum()
    }
}

impl Parameter {
    /// The size of its buffer, or 0 if it is a value.
    pub(crate) fn buffer_bytes(&self) -> usize {
        match self {
            Input(data) | Updated(data) => data.len(),
            Output(bytes) => *bytes,
            Float(_) | Int(_) => 0,
        }
    }

    pub(crate) fn value(&self) -> Option<[u8; 4]> {
        match *self {
            Float(value) => Some(value.to_le_bytes()),
            Int(value) => Some((value as i32).to_le_bytes()),
            _ => None,
        }
    }

    pub(crate) fn is_written(&self) -> bool {
        matches!(self, Updated(_) | Output(_))
    }
}

impl Elements {
    /// Whether two results are the same, but for how floats are rounded on the way.
    pub(crate) fn agree(self, ours: &[u8], theirs: &[u8]) -> bool {
        fn all<T: Pod>(results: [&[u8]; 2], agree: fn(T, T) -> bool) -> bool {
            let [a, b] = results.map(bytemuck::pod_collect_to_vec);
            a.len() == b.len() && a.into_iter().zip(b).all(|(a, b)| agree(a, b))
        }
        match self {
            Integers => ours == theirs,
            Floats => all([ours, theirs], |a: f32, b| (a - b).abs() <= 1e-4 * b.abs()),
            Halves => all([ours, theirs], |a: u16, b| a.abs_diff(b) <= 1),
        }
    }
}

fn bytes_of<T: Pod>(values: impl Iterator<Item = T>) -> Vec<u8> {
    bytemuck::cast_slice(&Vec::from_iter(values)).to_vec()
}

fn zeros(words: usize) -> Parameter {
    Updated(vec![0; 4 * words])
}

/// Makes random inputs. Floats are positive, so that no sum cancels.
struct Data(Rng);

impl Data {
    fn bytes(&mut self, count: usize) -> Vec<u8> {
        (0..count).map(|_| self.0.u8(..)).collect()
    }

    fn below(&mut self, limit: usize, count: usize) -> Vec<u8> {
        bytes_of((0..count).map(|_| self.0.u32(..limit as u32)))
    }

    fn floats(&mut self, count: usize) -> Vec<u8> {
        bytes_of((0..count).map(|_| self.0.f32()))
    }

    /// From 1/8 to 4.
    fn halves(&mut self, count: usize) -> Vec<u8> {
        bytes_of((0..count).map(|_| self.0.u16(0x3000..0x4400)))
    }

    /// Compressed sparse rows of 4 to 12 entries: their starts, their columns, and how many those are.
    fn graph(&mut self, rows: usize) -> (Parameter, Parameter, usize) {
        let mut starts = vec![0];
        (0..rows).for_each(|row| starts.push(starts[row] + self.0.u32(4..=12)));
        let entries = starts[rows] as usize;
        (Input(bytes_of(starts.into_iter())), Input(self.below(rows, entries)), entries)
    }
}
