//! The zip file: its program and its weights. Nothing in it is ever executed.

use std::collections::HashMap;
use std::rc::Rc;

use pellucid_source::{LimitError, Limits};
use pellucid_tensor::files::{Archive, FileKind, strided_tensor};
use pellucid_tensor::{SharedBytes, Tensor, byte_size};
use serde::de::DeserializeOwned;

use crate::error::{Result, invalid, unsupported};
use crate::pickle;
use crate::schema::{Payload, Payloads, Program, SymInt, TensorMeta, Version, Versioned};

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

/// Where a tensor's elements lie in its storage.
pub(crate) struct Layout {
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
    pub offset: usize,
}

impl Layout {
    fn of(meta: &TensorMeta) -> Option<Self> {
        Some(Self {
            shape: meta.sizes.iter().map(fixed).collect::<Option<_>>()?,
            strides: meta.strides.iter().map(fixed).collect::<Option<_>>()?,
            offset: fixed(&meta.storage_offset)?,
        })
    }

    /// That of the parts of a complex tensor, which are a new last axis.
    fn of_parts(mut self) -> Option<Self> {
        self.strides =
            self.strides.iter().map(|stride| stride.checked_mul(2)).collect::<Option<_>>()?;
        self.shape.push(2);
        self.strides.push(1);
        Some(Self { offset: self.offset.checked_mul(2)?, ..self })
    }
}

impl Weights {
    fn payload(&self, path: &str) -> Result<Rc<Payload>> {
        self.payloads.get(path).cloned().ok_or_else(|| invalid!("the weight {path:?} is missing"))
    }

    /// Whether the two lie in one storage.
    pub fn share_storage(&self, a: &str, b: &str) -> Result<bool> {
        Ok(self.payload(a)?.path_name == self.payload(b)?.path_name)
    }

    /// `None` for one that is pickled, as a subclass of `Tensor` is.
    pub fn tensor(&mut self, path: &str) -> Result<Option<Tensor>> {
        let payload = self.payload(path)?;
        let Some(meta) = payload.tensor_meta.as_ref().filter(|_| !payload.use_pickle) else {
            return Ok(None);
        };
        if !self.tensors.contains_key(&payload) {
            let storage = self.storage(&payload.path_name)?;
            let tensor = self.read(path, meta, Layout::of(meta), &storage)?;
            self.tensors.insert(payload.clone(), tensor);
        }
        Ok(self.tensors.get(&payload).cloned())
    }

    /// The plain tensor that these attributes lead to from a pickled weight. `None` if they lead
    /// to another subclass.
    pub fn inner(
        &mut self,
        path: &str,
        attributes: &[&str],
        meta: &TensorMeta,
    ) -> Result<Option<Tensor>> {
        let mut archive = Archive::new(self.storage(&self.payload(path)?.path_name)?, 0)?;
        let root = archive.names().iter().find_map(|name| name.strip_suffix("/data.pkl"));
        let unknown = || unsupported!("the weight {path:?} is pickled in an unknown way");
        let root = root.ok_or_else(unknown)?.to_owned();
        let description = archive.read_checked(&format!("{root}/data.pkl"))?;
        let Some((key, layout)) = pickle::find(&description, attributes).ok_or_else(unknown)?
        else {
            return Ok(None);
        };
        self.read(path, meta, Some(layout), &archive.read(&format!("{root}/data/{key}"))?).map(Some)
    }

    fn storage(&mut self, member: &str) -> Result<SharedBytes> {
        if !self.storages.contains_key(member) {
            self.storages.insert(member.to_owned(), self.archive.read(member)?);
        }
        Ok(self.storages[member].clone())
    }

    fn read(
        &mut self,
        path: &str,
        meta: &TensorMeta,
        layout: Option<Layout>,
        storage: &SharedBytes,
    ) -> Result<Tensor> {
        let dtype = meta.dtype(path)?;
        let faulty = |fault: &dyn std::fmt::Display| invalid!("the weight {path:?}: {fault}");
        let layout = if meta.is_complex() { layout.and_then(Layout::of_parts) } else { layout };
        let Layout { shape, strides, offset } = layout
            .filter(|layout| layout.shape.len() == layout.strides.len())
            .ok_or_else(|| faulty(&"expected a fixed size and stride for each axis"))?;
        LimitError::check("rank", self.limits.rank, shape.len())?;
        let size = byte_size(dtype, &shape).map_err(|error| faulty(&error))?;
        if meta.contiguous() != Some(true) || size > storage.len() {
            self.copied = self.copied.saturating_add(size);
            LimitError::check("run_memory", self.limits.run_memory, self.copied)?;
        }
        strided_tensor(dtype, &shape, storage, offset, &strides).map_err(|error| faulty(&error))
    }
}

fn fixed<T: TryFrom<i64>>(value: &SymInt) -> Option<T> {
    value.fixed()?.try_into().ok()
}
