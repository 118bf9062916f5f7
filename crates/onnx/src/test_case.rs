//! Folders in the layout of ONNX's backend tests: `model.onnx`, `test_data_set_N/input_N.pb`,
//! `test_data_set_N/output_N.pb`, and perhaps tolerances in `data.json`.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use pellucid_source::{Kind, Model};
use pellucid_tensor::{SharedBytes, Tensor};
use serde::{Deserialize, Serialize};

use crate::error::invalid;
use crate::write::write_sequence;
use crate::{Error, read_value, write_model, write_tensor};

const MODEL: &str = "model.onnx";
const PROGRAM: &str = "model.pt2";
const TOLERANCE: &str = "data.json";
const DATA_SET: &str = "test_data_set_";

/// An output is right within `atol + rtol * |expected|`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tolerance {
    pub rtol: f64,
    pub atol: f64,
}

impl Default for Tolerance {
    /// That of ONNX's own test runner.
    fn default() -> Self {
        Self { rtol: 1e-3, atol: 1e-7 }
    }
}

/// Inputs, and the outputs that they should give, each in order of its file's number. A name may
/// be empty; then the position decides.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DataSet {
    pub inputs: Vec<(String, Tensor)>,
    pub outputs: Vec<(String, Tensor)>,
}

#[derive(Clone, Debug)]
pub struct TestCase {
    pub tolerance: Tolerance,
    /// At least one, and each has an output.
    pub data_sets: Vec<DataSet>,
}

/// The model of the test in `folder`: `model.onnx`, or else `model.pt2`.
pub fn model_path(folder: &Path) -> PathBuf {
    let mut paths = [MODEL, PROGRAM].into_iter().map(|name| folder.join(name));
    paths.find(|path| path.exists()).unwrap_or_else(|| folder.join(MODEL))
}

/// The test folders at or below `root`, sorted.
pub fn find(root: &Path) -> Result<Vec<PathBuf>, Error> {
    let (mut pending, mut seen, mut found) = (vec![root.to_owned()], HashSet::new(), Vec::new());
    while let Some(folder) = pending.pop() {
        // Symbolic links may lead in a circle.
        if !seen.insert(folder.canonicalize().map_err(in_file(&folder))?) {
            continue;
        }
        match model_path(&folder).exists() {
            true => found.push(folder),
            false => pending.extend(entries(&folder)?.into_iter().filter(|path| path.is_dir())),
        }
    }
    found.sort();
    Ok(found)
}

/// Reads all of a test but its model.
pub fn read(folder: &Path) -> Result<TestCase, Error> {
    let path = folder.join(TOLERANCE);
    let tolerance = match path.exists() {
        true => serde_json::from_slice(&fs::read(&path).map_err(in_file(&path))?)
            .map_err(|error| invalid!("expected rtol and atol: {error}").in_file(&path))?,
        false => Tolerance::default(),
    };
    let mut data_sets = Vec::new();
    for folder in numbered(folder, DATA_SET, "")? {
        let (inputs, outputs) = (tensors(&folder, "input_")?, tensors(&folder, "output_")?);
        if outputs.is_empty() {
            return Err(invalid!("expected output_0.pb, found no output").in_file(&folder));
        }
        data_sets.push(DataSet { inputs, outputs });
    }
    if data_sets.is_empty() {
        return Err(invalid!("expected {DATA_SET}0, found no test data").in_file(folder));
    }
    Ok(TestCase { tolerance, data_sets })
}

/// Writes a test into `folder`, replacing the data sets of one that was there.
pub fn write(folder: &Path, model: &Model, case: &TestCase) -> Result<(), Error> {
    let write = |path: PathBuf, bytes: Vec<u8>| fs::write(&path, bytes).map_err(in_file(&path));
    fs::create_dir_all(folder).map_err(in_file(folder))?;
    for stale in numbered(folder, DATA_SET, "")? {
        fs::remove_dir_all(&stale).map_err(in_file(&stale))?;
    }
    write(folder.join(MODEL), write_model(model))?;
    let tolerance = serde_json::to_vec(&case.tolerance).map_err(io::Error::from)?;
    write(folder.join(TOLERANCE), tolerance)?;
    for (number, data) in case.data_sets.iter().enumerate() {
        let folder = folder.join(format!("{DATA_SET}{number}"));
        fs::create_dir(&folder).map_err(in_file(&folder))?;
        for (stem, tensors) in [("input", &data.inputs), ("output", &data.outputs)] {
            for (number, (name, tensor)) in tensors.iter().enumerate() {
                write(folder.join(format!("{stem}_{number}.pb")), encode(model, name, tensor)?)?;
            }
        }
    }
    Ok(())
}

/// The contents of the `.pb` file of an input or output.
fn encode(model: &Model, name: &str, tensor: &Tensor) -> Result<Vec<u8>, Error> {
    let mut ports = model.graph.inputs.iter().chain(&model.graph.outputs);
    if ports.any(|port| port.name == name && model[port.value].kind == Kind::Sequence) {
        let items = tensor.to_sequence().map_err(|error| invalid!("{name:?}: {error}"))?;
        return Ok(write_sequence(name, &items));
    }
    Ok(write_tensor(name, tensor))
}

fn in_file(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::from(error).in_file(path)
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let entries = fs::read_dir(folder).map_err(in_file(folder))?;
    entries.map(|entry| Ok(entry.map_err(in_file(folder))?.path())).collect()
}

/// The entries that are named by a number between `prefix` and `suffix`, in order of it.
fn numbered(folder: &Path, prefix: &str, suffix: &str) -> Result<Vec<PathBuf>, Error> {
    let number = |path: &PathBuf| -> Option<u64> {
        path.file_name()?.to_str()?.strip_prefix(prefix)?.strip_suffix(suffix)?.parse().ok()
    };
    let mut paths = entries(folder)?;
    paths.retain(|path| number(path).is_some());
    paths.sort_by_key(number);
    Ok(paths)
}

fn tensors(folder: &Path, prefix: &str) -> Result<Vec<(String, Tensor)>, Error> {
    let read = |path: &PathBuf| {
        let bytes = SharedBytes::open(path).map_err(in_file(path))?;
        read_value(bytes).map_err(|error| error.in_file(path))
    };
    numbered(folder, prefix, ".pb")?.iter().map(read).collect()
}
