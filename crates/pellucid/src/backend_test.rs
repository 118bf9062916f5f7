//! Checking models against stored inputs and outputs.

use std::path::{Path, PathBuf};

use pellucid_inspect::Tolerance;
use pellucid_onnx::test_case::{self, DataSet};

use crate::{Error, Graph, Inputs, Kind, Model, Options, Port, Result};
use crate::{Tensor, TensorView, Tensors};

/// A folder in the layout of ONNX's backend tests: `model.onnx` or `model.pt2`, and
/// `test_data_set_N` folders of `input_N.pb` and `output_N.pb`.
///
/// Tensors go by name, or else by position. Dtypes, shapes and integers must be equal. Floats must
/// agree within the `rtol` and `atol` of the folder's `data.json`, by default 1e-3 and 1e-7, and
/// NaN equals NaN.
#[derive(Clone, Debug)]
pub struct BackendTest {
    folder: PathBuf,
}

/// Why a [`BackendTest`] did not pass.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TestFailure {
    /// The model was refused, or could not be loaded or run.
    #[error(transparent)]
    Error(#[from] Error),
    /// The model ran, and an output is wrong in the way that this says.
    #[error("{0}")]
    Wrong(String),
}

impl BackendTest {
    /// The tests at or below `root`, sorted.
    pub fn find(root: impl AsRef<Path>) -> Result<Vec<Self>> {
        Ok(test_case::find(root.as_ref())?.into_iter().map(|folder| Self { folder }).collect())
    }

    /// Its folder.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Checks the compiled model.
    pub fn check(&self, options: &Options) -> Result<(), TestFailure> {
        let graph =
            Graph::load_with(test_case::model_path(&self.folder), &options.limits_in_force()?)?;
        let model = Model::new(&graph, options)?;
        self.check_by(&graph, |inputs| model.run(inputs))
    }

    /// Checks the reference interpreter.
    pub fn check_reference(&self) -> Result<(), TestFailure> {
        let graph = Graph::load(test_case::model_path(&self.folder))?;
        self.check_by(&graph, |inputs| graph.interpret(inputs))
    }

    fn check_by(
        &self,
        graph: &Graph,
        run: impl Fn(&Inputs<'_>) -> Result<Tensors>,
    ) -> Result<(), TestFailure> {
        let case = test_case::read(&self.folder).map_err(Error::from)?;
        let tolerance = Tolerance::new(case.tolerance.rtol, case.tolerance.atol);
        for DataSet { inputs, outputs } in &case.data_sets {
            let actual = run(&Tensors::from_iter(named(inputs, graph.inputs())).as_inputs())?;
            for (name, expected) in named(outputs, graph.outputs()) {
                if let Some(problem) = difference(&expected, actual.get(name)?, tolerance) {
                    return Err(TestFailure::Wrong(format!("output {name:?}: {problem}")));
                }
            }
        }
        Ok(())
    }
}

/// Keeps the stored names if the model knows them all. Otherwise position decides, among the ports
/// that must be fed unless there is a tensor for each.
fn named<'a>(
    tensors: &'a [(String, Tensor)],
    ports: &'a [Port],
) -> impl Iterator<Item = (&'a str, Tensor)> {
    let port = |name: &str| ports.iter().find(|port| port.name == name);
    let known = tensors.iter().all(|(name, _)| port(name).is_some());
    let mut ports = ports.iter().filter(|port| !port.optional || tensors.len() == ports.len());
    tensors.iter().map(move |(name, tensor)| {
        let name = ports.next().filter(|_| !known).map_or(name, |port| &port.name).as_str();
        // The file of an empty sequence does not give its dtype.
        let is_empty = || tensor.to_sequence().is_ok_and(|items| items.is_empty());
        let empty = port(name).filter(|port| port.kind == Kind::Sequence && is_empty());
        (name, tensor.cast(empty.and_then(|port| port.dtype).unwrap_or(tensor.dtype())))
    })
}

fn difference(expected: &Tensor, actual: &Tensor, tolerance: Tolerance) -> Option<String> {
    let describe = |tensor: &Tensor| format!("{}{:?}", tensor.dtype(), tensor.shape());
    if describe(expected) != describe(actual) {
        return Some(format!("expected {}, found {}", describe(expected), describe(actual)));
    }
    let dtype = expected.dtype();
    let accepts = |expected, actual| {
        if dtype.is_float() { tolerance.accepts(expected, actual) } else { expected == actual }
    };
    if accepts(expected.view(), actual.view()) {
        return None;
    }
    let pairs = elements(expected).zip(elements(actual)).enumerate();
    let mut wrong = pairs.filter(|&(_, (expected, actual))| !accepts(expected, actual));
    let (index, (want, got)) = wrong.next()?;
    Some(format!(
        "{} of {} elements differ; at {index} expected {want:?}, found {got:?}",
        1 + wrong.count(),
        expected.len(),
    ))
}

fn elements(tensor: &Tensor) -> impl Iterator<Item = TensorView<'_>> {
    let elements = tensor.bytes().chunks_exact(tensor.dtype().size());
    elements.filter_map(|bytes| TensorView::from_bytes(tensor.dtype(), &[], bytes).ok())
}
