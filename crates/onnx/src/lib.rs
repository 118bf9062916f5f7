//! Reads ONNX files into pellucid's source graph, and writes them.

#![forbid(unsafe_code)]

mod external;
mod four_bit;
mod load;
mod order;
mod origin;
mod outline;
#[doc(hidden)]
pub mod proto;
mod tensors;
pub mod test_case;
mod write;

use std::path::Path;

use bytes::Bytes;
use pellucid_source::{Limits, Model, file as error};
use pellucid_tensor::files::FileKind;
use pellucid_tensor::{DType, Opener, SharedBytes, Tensor, check_reads};
use prost::Message;

pub use error::{Error, ErrorKind};
pub use write::{write_model, write_tensor};

use external::ExternalData;
use tensors::TensorReader;

/// Loads a model, with the external data beside it.
pub fn load(path: &Path, limits: &Limits) -> Result<Model, Error> {
    let opener = Opener::default();
    let load = || -> Result<_, Error> {
        let model = load_opened(opener.open(path)?, path, &opener, limits)?;
        opener.seal()?;
        Ok(model)
    };
    load().map_err(|error| error.in_file(path))
}

/// Like [`load`], when `opener` has opened the file already, and is to be sealed later.
pub fn load_opened(
    bytes: SharedBytes,
    path: &Path,
    opener: &Opener,
    limits: &Limits,
) -> Result<Model, Error> {
    load_model(bytes, ExternalData::beside(path, opener), limits)
}

/// Loads a model whose external data, if it has any, is in `folder`. Large weights stay slices
/// of `bytes`.
pub fn load_bytes(
    bytes: SharedBytes,
    folder: Option<&Path>,
    limits: &Limits,
) -> Result<Model, Error> {
    let opener = Opener::default();
    let model = load_model(bytes, ExternalData::new(folder, &opener), limits)?;
    opener.seal()?;
    Ok(model)
}

fn load_model(bytes: SharedBytes, external: ExternalData, limits: &Limits) -> Result<Model, Error> {
    const EXPECTED: &str = "an ONNX model";
    check_reads(|| {
        let model: proto::Model = decode(&bytes, outline::Message::Model, EXPECTED)?;
        let Some(graph) = &model.graph else {
            return Err(wrong_file(&bytes, EXPECTED, "a file with no graph"));
        };
        load::model(&model, graph, TensorReader::new(bytes, external, limits), limits)
    })
}

/// Reads the contents of a `.pb` file: a name, perhaps empty, and a tensor.
pub fn read_tensor(bytes: SharedBytes) -> Result<(String, Tensor), Error> {
    const EXPECTED: &str = "an ONNX tensor";
    let proto: proto::Tensor = decode(&bytes, outline::Message::Tensor, EXPECTED)?;
    if proto.data_type == 0 {
        return Err(wrong_file(&bytes, EXPECTED, "a file with no element type"));
    }
    let external = ExternalData::new(None, &Opener::default());
    let tensor = TensorReader::new(bytes, external, &Limits::default()).dense(&proto)?;
    Ok((proto.name, tensor))
}

/// Reads a `.pb` file of a test, which holds a tensor or a sequence of them. Nothing in it says
/// which. A sequence of no tensors has no dtype there, and is given `f32`.
pub(crate) fn read_value(bytes: SharedBytes) -> Result<(String, Tensor), Error> {
    read_tensor(bytes.clone()).or_else(|error| {
        let sequence = proto::Sequence::decode(&bytes[..]).ok();
        let sequence = sequence.filter(|sequence| sequence.elem_type == proto::TENSORS);
        let sequence = sequence.ok_or(error)?;
        let external = ExternalData::new(None, &Opener::default());
        let mut reader = TensorReader::new(bytes, external, &Limits::default());
        let items = sequence.tensor_values.iter().map(|item| reader.dense(item));
        let items = items.collect::<Result<Vec<_>, _>>()?;
        let packed = Tensor::from_sequence(items.first().map_or(DType::F32, Tensor::dtype), &items);
        Ok((sequence.name, packed.map_err(|error| error::invalid!("{error}"))?))
    })
}

fn decode<M: Message + Default>(
    bytes: &SharedBytes,
    message: outline::Message,
    expected: &'static str,
) -> Result<M, Error> {
    let damaged = |reason: &str| {
        wrong_file(bytes, expected, &format!("a truncated, damaged or foreign file ({reason})"))
    };
    let outline = outline::of(bytes, message).map_err(damaged)?;
    M::decode(Bytes::from(outline))
        .map_err(|error| damaged(error.to_string().rsplit(": ").next().unwrap_or_default()))
}

fn wrong_file(bytes: &SharedBytes, expected: &'static str, otherwise: &str) -> Error {
    let found = match FileKind::of(bytes) {
        FileKind::Unknown => otherwise.to_owned(),
        kind => kind.to_string(),
    };
    ErrorKind::WrongFile { expected, found }.into()
}
