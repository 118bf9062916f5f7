//! Reads ONNX files into pellucid's source graph, and writes them.

#![forbid(unsafe_code)]

mod contrib;
mod external;
mod load;
mod order;
mod origin;
#[doc(hidden)]
pub mod proto;
mod sequences;
mod spell;
mod tensors;
pub mod test_case;
mod write;

use std::path::Path;

use bytes::Bytes;
use pellucid_source::{Limits, Model, file as error};
use pellucid_tensor::files::FileKind;
use pellucid_tensor::{SharedBytes, Tensor};
use prost::Message;

pub use error::{Error, ErrorKind};
pub use write::{write_model, write_tensor};

use external::ExternalData;
use tensors::TensorReader;

/// Loads a model, with the external data beside it.
pub fn load(path: &Path, limits: &Limits) -> Result<Model, Error> {
    let load = || load_opened(SharedBytes::open(path)?, path, limits);
    load().map_err(|error| error.in_file(path))
}

/// Like [`load`], when the file has been read already.
pub fn load_opened(bytes: SharedBytes, path: &Path, limits: &Limits) -> Result<Model, Error> {
    load_model(bytes, ExternalData::beside(path), limits)
}

/// Loads a model whose external data, if it has any, is in `folder`. Weights stay slices of
/// `bytes`.
pub fn load_bytes(
    bytes: SharedBytes,
    folder: Option<&Path>,
    limits: &Limits,
) -> Result<Model, Error> {
    load_model(bytes, ExternalData::new(folder), limits)
}

fn load_model(bytes: SharedBytes, external: ExternalData, limits: &Limits) -> Result<Model, Error> {
    const EXPECTED: &str = "an ONNX model";
    let model: proto::Model = decode(&bytes, EXPECTED)?;
    let Some(graph) = &model.graph else {
        return Err(wrong_file(&bytes, EXPECTED, "a file with no graph"));
    };
    load::model(&model, graph, TensorReader::new(bytes, external, limits), limits)
}

/// Reads the contents of a `.pb` file: a name, perhaps empty, and a tensor.
pub fn read_tensor(bytes: SharedBytes) -> Result<(String, Tensor), Error> {
    const EXPECTED: &str = "an ONNX tensor";
    let proto: proto::Tensor = decode(&bytes, EXPECTED)?;
    if proto.data_type == 0 {
        return Err(wrong_file(&bytes, EXPECTED, "a file with no element type"));
    }
    let tensor =
        TensorReader::new(bytes, ExternalData::new(None), &Limits::default()).dense(&proto)?;
    Ok((proto.name, tensor))
}

fn decode<M: Message + Default>(bytes: &SharedBytes, expected: &'static str) -> Result<M, Error> {
    M::decode(Bytes::from_owner(bytes.clone())).map_err(|error| {
        let error = error.to_string();
        let reason = error.rsplit(": ").next().unwrap_or_default();
        wrong_file(bytes, expected, &format!("a truncated, damaged or foreign file ({reason})"))
    })
}

fn wrong_file(bytes: &[u8], expected: &'static str, otherwise: &str) -> Error {
    let found = match FileKind::of(bytes) {
        FileKind::Unknown => otherwise.to_owned(),
        kind => kind.to_string(),
    };
    ErrorKind::WrongFile { expected, found }.into()
}
