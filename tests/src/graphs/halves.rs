//! What `wide-halves` holds in place of 16-bit values.
//!
//! A tap rounds such a value, but a Cast to f32 reads it as any other operator does. So a Cast of
//! each, a *probe*, shows the operands on which the next step is to be judged.

use std::collections::HashMap;

use pellucid::{DType, Tensor};

use super::case::{Case, Id, Kind, Setting, Step, Value};
use super::judge::identical;

impl Case {
    /// The same graph with each probe as a further output, and the probe of each value.
    pub fn probed(&self) -> (Case, HashMap<Id, Id>) {
        let (mut case, mut probes) = (Case { steps: Vec::new(), ..self.clone() }, HashMap::new());
        for step in &self.steps {
            case.steps.push(step.clone());
            for &id in step.outputs.iter().filter(|&&id| self.values[id].tensor.dtype().is_half()) {
                let (probe, tensor) = (case.values.len(), self.values[id].tensor.cast(DType::F32));
                case.values.push(Value { kind: Kind::Computed, tensor });
                case.steps.push(Step {
                    op: "Cast",
                    inputs: vec![Some(id)],
                    attributes: vec![("to", Setting::plain(DType::F32.onnx_code()))],
                    outputs: vec![probe],
                });
                case.outputs.push(probe);
                probes.insert(id, probe);
            }
        }
        (case, probes)
    }
}

/// What the probes showed of each value, which must round to what its tap showed.
pub fn unrounded(
    probes: &HashMap<Id, Id>,
    exact: &HashMap<Id, Tensor>,
) -> Result<HashMap<Id, Tensor>, String> {
    let seen = |(&id, probe): (&Id, &Id)| {
        let wide = exact[probe].clone();
        let agrees = |tap: &Tensor| {
            let pairs = tap.to_f64().into_iter().zip(wide.cast(tap.dtype()).to_f64());
            tap.dtype().is_half() && pairs.into_iter().all(|(a, b)| identical(a, b))
        };
        match exact.get(&id).filter(|tap| !agrees(tap)) {
            Some(tap) => Err(format!("v{id} is {tap:?} in its tap, but {wide:?} in its probe")),
            None => Ok((id, wide)),
        }
    };
    probes.iter().map(seen).collect()
}
