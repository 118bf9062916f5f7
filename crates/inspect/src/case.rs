//! A model with inputs for it.

use std::path::Path;
use std::sync::Arc;

use pellucid_onnx::test_case::{self, DataSet, TestCase};
use pellucid_reference::Interpreter;
use pellucid_source::{Draws, Graph, Interrupt, Limits, Model};
use pellucid_tensor::Tensor;

use crate::store::Store;
use crate::{InspectError, Tolerance};

/// A model with inputs for it, one entry for each of its own, and the bounds on its runs.
#[derive(Clone, Debug)]
pub struct Case {
    pub model: Arc<Model>,
    pub inputs: Vec<Option<Tensor>>,
    pub limits: Limits,
    pub interrupt: Interrupt,
    /// What random operators draw, in every run of either side.
    pub draws: Draws,
}

impl Case {
    pub(crate) fn interpreter(&self) -> Interpreter<'_> {
        Interpreter::new(&self.model)
            .limits(self.limits)
            .draws(self.draws)
            .interrupt(self.interrupt.clone())
    }

    /// What each input is fed, or else its default.
    pub(crate) fn input_values(&self) -> Store {
        let mut values = Store::default();
        for (port, fed) in self.model.graph.inputs.iter().zip(&self.inputs) {
            if let Some(tensor) = fed.as_ref().or(port.default.as_ref()) {
                values.hold((port.value, Vec::new()), tensor.clone());
            }
        }
        values
    }

    /// Writes a backend-test folder that expects the reference interpreter's outputs.
    pub fn save(&self, folder: &Path, tolerance: Tolerance) -> Result<(), InspectError> {
        let Graph { inputs, outputs, .. } = &self.model.graph;
        let results = self.interpreter().run(&self.inputs, &mut |_, _, _, _| {})?;
        let bounds = results.iter().map(|result| tolerance.for_tensor(result.view()));
        let (rtol, atol) = bounds.fold((0.0, 0.0), |a, b| (b.0.max(a.0), b.1.max(a.1)));
        let fed = inputs.iter().zip(&self.inputs);
        let data = DataSet {
            inputs: fed.filter_map(|(port, t)| Some((port.name.clone(), t.clone()?))).collect(),
            outputs: outputs.iter().map(|port| port.name.clone()).zip(results).collect(),
        };
        let case =
            TestCase { tolerance: test_case::Tolerance { rtol, atol }, data_sets: vec![data] };
        test_case::write(folder, &self.model, &case).map_err(|e| InspectError::TestCase(e.into()))
    }
}
