//! The zip file: its program and its weights. Nothing in it is ever unpickled.

use std::collections::HashMap;
use std::rc::Rc;

use pellucid_source::{LimitError, Limits};
use pellucid_tensor::files::{Archive, FileKind, strided_tensor};
use pellucid_tensor::{SharedBytes, Tensor, byte_size};
use serde::de::DeserializeOwned;

use crate::error::{Result, invalid, unsupported};
use crate::schema::{Payload, Payloads, Program, SymInt, Version, Versioned};

const SCHEMA_MAJOR: i64 = 8;

pub(crate) struct Weights {
    archive: Archive,
    limits: Limits,
    /// By the path in the module, such as `conv1.weight`.
    payloads: HashMap<String, Rc<Payload>>,
    storages: HashMap<String, SharedBytes>,
    /// Tied weights are one tensor.
    tensors: HashMap<Rc<Payload>, Tensor>,
    /// The bytes of weights that had to be put into row-major order.
    copied: usize,
}

fn json<T: DeserializeOwned>(bytes: &[u8], member: &str) -> Result<T> {
    serde_json::from_slice(bytes)
        .map_err(|error| invalid!("in {member:?}: {}", error.to_string().escape_debug()))
}

pub(crate) fn open(bytes: SharedBytes, limits: &Limits) -> Result<(Program, Weights)> {
    let kind = FileKind::of(&bytes);
    if kind != FileKind::TorchExport {
        return Err(invalid!("expected {}, found {kind}", FileKind::TorchExport));
    }
    let mut archive = Archive::new(bytes, limits.zip_expansion)?;
    let names = archive.names().to_vec();
    let Some(root) = names.iter().find_map(|name| name.strip_suffix("/archive_format")) else {
        return Err(unsupported!("the archive has an early layout with pickled weights"));
    };
    let order = format!("{root}/byteorder");
    if names.contains(&order) && *archive.read(&order)? != *b"little" {
        return Err(unsupported!("the archive is big-endian"));
    }
    let models = names.iter().filter_map(|name| {
        name.strip_prefix(root)?.strip_prefix("/models/")?.strip_suffix(".json")
    });
    let model = match *models.collect::<Vec<_>>() {
        [only] => only,
        ref several if several.contains(&"model") => "model",
        ref found => return Err(invalid!("expected one exported program, found {found:?}")),
    };

    let member = format!("{root}/models/{model}.json");
    let text = archive.read_checked(&member)?;
    let Version { major, minor } = json::<Versioned>(&text, &member)?.schema_version;
    if major != SCHEMA_MAJOR {
        return Err(invalid!("expected schema version {SCHEMA_MAJOR}, found {major}.{minor}"));
    }
    let program = json(&text, &member)?;

    let mut payloads = HashMap::new();
    for folder in ["weights", "constants"] {
        let member = format!("{root}/data/{folder}/{model}_{folder}_config.json");
        if names.contains(&member) {
            let Payloads { config } = json(&archive.read_checked(&member)?, &member)?;
            payloads.extend(config.into_iter().map(|(path, payload)| {
                let path_name = format!("{root}/data/{folder}/{}", payload.path_name);
                (path, Rc::new(Payload { path_name, ..payload }))
            }));
        } else if names.contains(&format!("{root}/data/{folder}/{model}.pt")) {
            return Err(unsupported!("the archive has an early layout with pickled {folder}"));
        }
    }
    let (storages, tensors) = Default::default();
    Ok((program, Weights { archive, limits: *limits, payloads, storages, tensors, copied: 0 }))
}

impl Weights {
    pub fn tensor(&mut self, path: &str) -> Result<Tensor> {
        let payload = self.payloads.get(path).cloned();
        let payload = payload.ok_or_else(|| invalid!("the weight {path:?} is missing"))?;
        if let Some(tensor) = self.tensors.get(&payload) {
            return Ok(tensor.clone());
        }
        let Some(meta) = payload.tensor_meta.as_ref().filter(|_| !payload.use_pickle) else {
            return Err(unsupported!("the weight {path:?} is pickled"));
        };
        let dtype = meta.dtype(path)?;
        LimitError::check("rank", self.limits.rank, meta.sizes.len())?;
        let faulty = |fault: &dyn std::fmt::Display| invalid!("the weight {path:?}: {fault}");
        let layout = || {
            let shape: Vec<usize> = meta.sizes.iter().map(fixed).collect::<Option<_>>()?;
            let strides: Vec<isize> = meta.strides.iter().map(fixed).collect::<Option<_>>()?;
            (shape.len() == strides.len()).then_some((shape, strides, fixed(&meta.storage_offset)?))
        };
        let (shape, strides, offset) =
            layout().ok_or_else(|| faulty(&"expected a fixed size and stride for each axis"))?;
        if meta.contiguous() != Some(true) {
            let size = byte_size(dtype, &shape).map_err(|error| faulty(&error))?;
            self.copied = self.copied.saturating_add(size);
            LimitError::check("run_memory", self.limits.run_memory, self.copied)?;
        }

        let member = &payload.path_name;
        if !self.storages.contains_key(member) {
            self.storages.insert(member.clone(), self.archive.read(member)?);
        }
        let tensor = strided_tensor(dtype, &shape, &self.storages[member], offset, &strides)
            .map_err(|error| faulty(&error))?;
        self.tensors.insert(payload, tensor.clone());
        Ok(tensor)
    }
}

fn fixed<T: TryFrom<i64>>(value: &SymInt) -> Option<T> {
    value.fixed()?.try_into().ok()
}
