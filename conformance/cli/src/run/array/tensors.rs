//! Tensors in safetensors files.

use std::collections::BTreeMap;

use safetensors::SafeTensors;
use safetensors::tensor::TensorView;
use twinhal::Result;

use super::element::ELEMENTS;
use super::{Array, Layout, invalid};

/// The names that an error lists.
const MAX_LISTED: usize = 20;

/// With no `name`, an error lists those that there are.
pub(super) fn decode(file: &[u8], name: Option<&str>) -> Result<Array> {
    let all = SafeTensors::deserialize(file).map_err(invalid)?;
    let Some(tensor) = name.and_then(|name| all.tensor(name).ok()) else {
        let mut names = all.names();
        names.sort_unstable();
        let listed = &names[..names.len().min(MAX_LISTED)];
        let help =
            format!("name one as FILE:NAME; of its {}, the first are {listed:?}", names.len());
        return Err(invalid("there is no such tensor").with_help(help));
    };
    let element = ELEMENTS.iter().find(|it| it.safetensors == tensor.dtype());
    let unknown = || invalid(format!("its type {} is not supported", tensor.dtype()));
    let layout = Layout::new(element.ok_or_else(unknown)?, tensor.shape().into())?;
    Ok(Array { layout: Some(layout), bytes: tensor.data().into() })
}

/// A file with the `new` tensors, and all else that the `old` one has.
pub(super) fn encode(old: Option<&[u8]>, new: &[(&str, Layout, Vec<u8>)]) -> Result<Vec<u8>> {
    let (mut tensors, mut metadata) = (BTreeMap::new(), None);
    if let Some(old) = old {
        tensors.extend(SafeTensors::deserialize(old).map_err(invalid)?.tensors());
        metadata = SafeTensors::read_metadata(old).map_err(invalid)?.1.metadata().clone();
    }
    for (name, Layout { element, shape }, bytes) in new {
        let tensor = TensorView::new(element.safetensors, shape.clone(), bytes).map_err(invalid)?;
        tensors.insert((*name).to_owned(), tensor);
    }
    safetensors::serialize(tensors, metadata).map_err(invalid)
}
