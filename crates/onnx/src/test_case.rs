//! Folders in the layout of ONNX's backend tests: `model.onnx`, `test_data_set_N/input_N.pb`,
//! `test_data_set_N/output_N.pb`, and perhaps tolerances in `data.json`.

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};
use std::{fs, io};

use pellucid_source::{Kind, Model};
use pellucid_tensor::files::{Staged, commit_together};
use pellucid_tensor::{SharedBytes, Tensor, check_reads};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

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

/// What [`write()`] puts in `data.json`.
#[derive(Default, Serialize, Deserialize)]
struct Written {
    #[serde(flatten)]
    tolerance: Tolerance,
    /// Of each file by its path in the folder, to tell that nobody else has written it since. That
    /// of `data.json` is the tolerance's.
    checksums: BTreeMap<String, String>,
}

fn checksum(bytes: &[u8]) -> String {
    format!("{:016x}", xxh3_64(bytes))
}

impl Tolerance {
    /// It is of fewer digits than a number may lose by being read back.
    fn checksum(self) -> String {
        checksum(format!("{:.9e} {:.9e}", self.rtol, self.atol).as_bytes())
    }
}

/// The files of the test in `folder`, which [`write()`] would replace. It is an error if one of them
/// is not as `write` left it.
pub fn replaceable_files(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    if !folder.exists() {
        return Ok(Vec::new());
    }
    let foreign = |path: &Path| {
        let message = "it is in the way, and was not written by pellucid; choose another folder";
        in_file(path)(io::Error::new(io::ErrorKind::AlreadyExists, message))
    };
    let read = |path: &Path| path.is_file().then(|| SharedBytes::open(path).ok()).flatten();
    let written = read(&folder.join(TOLERANCE)).and_then(|text| serde_json::from_slice(&text).ok());
    let Written { tolerance, checksums } = written.unwrap_or_default();

    let mut files = [MODEL, PROGRAM, TOLERANCE].map(|name| folder.join(name)).to_vec();
    files.retain(|path| path.symlink_metadata().is_ok());
    for data_set in numbered(folder, DATA_SET, "")? {
        if checksums.is_empty() || data_set.is_symlink() {
            return Err(foreign(&data_set));
        }
        files.extend(entries(&data_set)?);
    }
    let own: BTreeMap<_, _> =
        checksums.iter().map(|(name, sum)| (folder.join(name), sum)).collect();
    let is_own = |path: &&PathBuf| {
        let found = || match path.ends_with(TOLERANCE) {
            true => Some(tolerance.checksum()),
            false => read(path).map(|bytes| checksum(&bytes)),
        };
        !path.is_symlink() && own.get(*path).is_some_and(|&sum| found().as_ref() == Some(sum))
    };
    match files.iter().find(|path| !is_own(path)) {
        Some(path) => Err(foreign(path)),
        None => Ok(files),
    }
}

/// Writes a test into `folder`, whole or not at all. It replaces only one that it wrote itself.
pub fn write(folder: &Path, model: &Model, case: &TestCase) -> Result<(), Error> {
    let mut stale: HashSet<_> = replaceable_files(folder)?.into_iter().collect();
    let mut files = check_reads(|| -> Result<_, Error> {
        let mut files = vec![(MODEL.to_owned(), write_model(model))];
        for (set, data) in case.data_sets.iter().enumerate() {
            for (stem, tensors) in [("input", &data.inputs), ("output", &data.outputs)] {
                for (number, (name, tensor)) in tensors.iter().enumerate() {
                    let path = format!("{DATA_SET}{set}/{stem}_{number}.pb");
                    files.push((path, encode(model, name, tensor)?));
                }
            }
        }
        Ok(files)
    })?;
    let checksums = files.iter().map(|(name, bytes)| (name.clone(), checksum(bytes)));
    let checksums = checksums.chain([(TOLERANCE.to_owned(), case.tolerance.checksum())]).collect();
    let written = serde_json::to_vec(&Written { tolerance: case.tolerance, checksums });
    files.push((TOLERANCE.to_owned(), written.map_err(io::Error::from)?));

    let mut ready = Vec::new();
    for (name, bytes) in files {
        let path = folder.join(name);
        let stage = || {
            fs::create_dir_all(path.parent().unwrap_or(folder))?;
            Staged::with_contents(&path, &bytes)?.ready()
        };
        ready.extend(stage().map_err(in_file(&path))?);
        stale.remove(&path);
    }
    commit_together(ready).map_err(in_file(folder))?;
    stale.iter().try_for_each(|path| fs::remove_file(path).map_err(in_file(path)))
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
