//! Moves constant factors into the filter of the convolution before them, and joins constant terms.
//!
//! That is all that folding a batch normalization takes: what is left between constants is then
//! computed once, like any other such work.

use crate::Result;
use crate::dnn::DataType;
use crate::dnn::function::Function;
use crate::dnn::graph::{Argument, Network, Node, Operation, Output};
use crate::dnn::primitive::{Pass, Primitive};

/// An equivalent network. Nodes that it no longer needs stay in it, unread.
pub(super) fn fold(network: Network) -> Result<Network> {
    let mut readers = vec![0usize; network.nodes.len()];
    let reads = network.nodes.iter().flat_map(Node::inputs);
    reads.chain(network.outputs.iter().map(Output::value)).for_each(|node| readers[node] += 1);

    let (mut folder, mut moved) = (Folder::default(), Vec::new());
    for (mut node, readers) in network.nodes.into_iter().zip(readers) {
        for argument in &mut node.arguments {
            if let Argument::Node(index) = argument {
                *index = moved[*index];
            }
        }
        let index = match folder.simplify(&node)? {
            Some(simpler) => simpler,
            None => folder.add(node)?,
        };
        folder.facts[index].is_shared = readers > 1;
        moved.push(index);
    }
    for output in network.outputs {
        folder.network.add_output(match output {
            Output::Named { name, layout, value } => {
                Output::Named { name, layout, value: moved[value] }
            }
            Output::Update { input, value } => {
                Output::Update { input: moved[input], value: moved[value] }
            }
        })?;
    }
    Ok(folder.network)
}

#[derive(Default)]
struct Folder {
    network: Network,
    facts: Vec<Facts>,
}

#[derive(Clone, Copy)]
struct Facts {
    is_constant: bool,
    /// Rewriting it for one reader would compute it twice.
    is_shared: bool,
}

impl Folder {
    fn add(&mut self, node: Node) -> Result<usize> {
        let is_constant = !matches!(node.operation, Operation::Input { .. })
            && node.inputs().all(|input| self.facts[input].is_constant);
        self.facts.push(Facts { is_constant, is_shared: false });
        self.network.add(node)
    }

    /// A cheaper way to compute `node`, if there is one.
    fn simplify(&mut self, node: &Node) -> Result<Option<usize>> {
        let Some((function, operand, constant)) = self.with_channel_constant(node) else {
            return Ok(None);
        };
        let (convolution, bias) = match self.with_channel_constant(&self.network.nodes[operand]) {
            Some((Function::Add, convolution, bias)) => (convolution, Some(bias)),
            _ => (operand, None),
        };
        let Some(filter) = self.constant_filter(convolution) else { return Ok(None) };
        // A bias of another type than the result would round the folded one to that type.
        let exact = [node.data_type, DataType::F32];
        if bias.is_some_and(|bias| !exact.contains(&self.network.nodes[bias].data_type)) {
            return Ok(None);
        }
        let (convolution, bias) = match (function, bias) {
            (Function::Add, Some(bias)) => (convolution, self.apply(function, bias, constant)?),
            (Function::Mul, _) => {
                let scaled = self.scale(convolution, filter, constant)?;
                let Some(bias) = bias else { return Ok(Some(scaled)) };
                (scaled, self.apply(function, bias, constant)?)
            }
            _ => return Ok(None),
        };
        self.apply(Function::Add, convolution, bias).map(Some)
    }

    /// Takes apart a function of an unshared tensor and a constant with a number for each channel.
    fn with_channel_constant(&self, node: &Node) -> Option<(Function, usize, usize)> {
        let (&Operation::Pointwise(function), &[Argument::Node(x), Argument::Node(constant)]) =
            (&node.operation, &node.arguments[..])
        else {
            return None;
        };
        let (operand, shape) = (&self.network.nodes[x], &self.network.nodes[constant].shape);
        let lengths = (0..).zip(&operand.shape).map(|(axis, &len)| if axis == 1 { len } else { 1 });
        let fits = self.facts[constant].is_constant
            && !self.facts[x].is_shared
            && operand.data_type == node.data_type
            && lengths.eq(shape.iter().copied());
        fits.then_some((function, x, constant))
    }

    fn constant_filter(&self, index: usize) -> Option<usize> {
        let node = &self.network.nodes[index];
        let Operation::Primitive(Primitive::Convolution { pass: Pass::Forward, .. }) =
            node.operation
        else {
            return None;
        };
        node.inputs().last().filter(|&filter| self.facts[filter].is_constant)
    }

    /// `convolution` with each output channel of its `filter` multiplied by its `factor`.
    fn scale(&mut self, convolution: usize, filter: usize, factor: usize) -> Result<usize> {
        let mut column = self.network.nodes[factor].clone();
        (column.operation, column.arguments) = (Operation::Reshape, vec![Argument::Node(factor)]);
        column.shape.swap(0, 1);
        let column = self.add(column)?;
        let mut convolution = self.network.nodes[convolution].clone();
        convolution.arguments[1] = Argument::Node(self.apply(Function::Mul, filter, column)?);
        self.add(convolution)
    }

    fn apply(&mut self, function: Function, a: usize, b: usize) -> Result<usize> {
        let arguments = vec![Argument::Node(a), Argument::Node(b)];
        self.add(Node::pointwise(function, arguments, self.network.nodes[a].data_type))
    }
}
