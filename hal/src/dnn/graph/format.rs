//! The stored form of a graph.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{Graph, Network, Node, Output};
use crate::Result;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename = "Graph")]
struct Stored {
    /// First, so that a newer graph is refused for its version and not for an unknown operation.
    #[serde(deserialize_with = "known_version")]
    version: u32,
    nodes: Vec<Node>,
    outputs: Vec<Output>,
}

fn known_version<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u32, D::Error> {
    match u32::deserialize(deserializer)? {
        VERSION => Ok(VERSION),
        other => Err(D::Error::custom(format_args!(
            "the graph has format version {other}, and this twinhal reads {VERSION}"
        ))),
    }
}

impl Stored {
    fn check(self) -> Result<Network> {
        let mut network = Network::default();
        for (index, node) in self.nodes.into_iter().enumerate() {
            let stored = (node.data_type, node.shape.clone());
            network.add(node).map_err(|error| error.about(format_args!("node {index}")))?;
            let inferred = (network.nodes[index].data_type, network.nodes[index].shape.clone());
            ensure!(stored == inferred, "node {index} is stored as {stored:?} but is {inferred:?}");
        }
        self.outputs.into_iter().try_for_each(|output| network.add_output(output))?;
        Ok(network)
    }
}

impl Serialize for Graph {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Network { nodes, outputs, .. } = self.snapshot();
        Stored { version: VERSION, nodes, outputs }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Graph {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Stored::deserialize(deserializer)?.check().map(Self::of).map_err(D::Error::custom)
    }
}
