//! One of two models, with every value of a run of it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;
use pellucid_etdump::Manifest;
use pellucid_source::{Node, ValueId};
use pellucid_tensor::{DType, Tensor};

use crate::diff::{Step, Steps};
use crate::store::{Key, Store};
use crate::tolerance::is_quantizer;
use crate::values::label;
use crate::{Case, Inspector, Result};

/// How whole numbers stand for floats: `(level - zero) * step`.
#[derive(Clone, Copy)]
pub struct Grid {
    /// The values that hold the step and the zero point.
    pub operands: (ValueId, Option<ValueId>),
    pub step: f64,
    pub zero: f64,
    /// That of the levels.
    pub dtype: DType,
}

impl Grid {
    /// The least and the greatest float that is rounded, and not clipped.
    pub fn range(&self) -> [f64; 2] {
        let count = 2f64.powi(8 * self.dtype.size() as i32);
        let least = if self.dtype.is_signed_integer() { -count / 2.0 } else { 0.0 };
        [least - 0.5, least + count - 0.5].map(|level| (level - self.zero) * self.step)
    }
}

pub struct Traced<'a> {
    pub case: &'a Case,
    pub manifest: Arc<Manifest>,
    pub steps: Steps<'a>,
    /// The inputs too.
    pub values: Store,
    /// The values that depend on an input.
    pub varying: HashSet<ValueId>,
    pub grids: HashMap<ValueId, Grid>,
    makers: HashMap<Key, usize>,
    readers: HashMap<Key, Vec<usize>>,
}

pub fn is_quantize(node: &Node) -> bool {
    node.op == "QuantizeLinear"
}

pub fn is_dequantize(node: &Node) -> bool {
    node.op == "DequantizeLinear"
}

impl<'a> Traced<'a> {
    pub fn new(case: &'a Case, recorded: &Arc<Inspector>) -> Result<Self> {
        let run = recorded.last_with_tensors()?.1;
        let (mut values, mut varying) = (Store::of_run(recorded, run), HashSet::new());
        for (port, fed) in case.model.graph.inputs.iter().zip(&case.inputs) {
            varying.extend(fed.as_ref().map(|_| port.value));
            if let Some(tensor) = fed.as_ref().or(port.default.as_ref()) {
                values.hold((port.value, Vec::new()), tensor.clone());
            }
        }
        let steps = Steps::new(&case.model, &values);
        let (grids, makers, readers) = Default::default();
        let manifest = run.manifest.clone().unwrap_or_default();
        let mut this = Self { case, manifest, steps, values, varying, grids, makers, readers };
        for (index, step) in this.steps.all.iter().enumerate() {
            if step.nested || step.sources.iter().any(|source| this.varying.contains(&source.0)) {
                this.varying.extend(step.made().map(|key| key.0));
            }
            for source in &step.sources {
                this.readers.entry(source.clone()).or_default().push(index);
            }
            this.makers.extend(step.made().map(|key| (key, index)));
            if let Some((key, grid)) = step.made().next().zip(this.grid_of(step)) {
                this.grids.insert(key.0, grid);
            }
        }
        Ok(this)
    }

    /// The grid of a step's first output: the one that it quantizes to, or that of what it moves.
    fn grid_of(&self, step: &Step<'_>) -> Option<Grid> {
        let (node, dtype) = (step.node, self.values.type_of(&step.made().next()?)?.0);
        if !dtype.is_integer() || dtype.size() > 2 {
            return None;
        } else if !is_quantizer(&node.op) {
            return self.grids.get(&node.input(0)?).copied().filter(|grid| grid.dtype == dtype);
        }
        let number = |id: ValueId| self.fixed(id).filter(|tensor| tensor.len() == 1);
        let at = |position: usize| {
            let operands = (node.input(position)?, node.input(position + 1));
            let step = number(operands.0).filter(|step| step.dtype().is_float())?.to_f64()[0];
            let zero = operands.1.map_or(Some(0.0), |id| Some(number(id)?.to_f64()[0]))?;
            Some(Grid { operands, step, zero, dtype })
        };
        // The output's scale and zero point follow those of the inputs, in all but one operator.
        match &*node.op {
            "QuantizeLinear" => at(1),
            "QLinearConcat" => at(0),
            _ => (1..node.inputs.len().saturating_sub(1)).rev().find_map(at),
        }
    }

    /// A value that depends on no input.
    pub fn fixed(&self, id: ValueId) -> Option<Tensor> {
        let computed =
            || self.values.get(&(id, Vec::new())).filter(|_| !self.varying.contains(&id));
        self.case.model[id].constant.clone().or_else(computed)
    }

    /// A value as the floats that it stands for.
    pub fn real(&self, key: &Key) -> Option<Tensor> {
        let tensor = self.values.get(key)?;
        let Some(Grid { step, zero, .. }) = self.grids.get(&key.0) else { return Some(tensor) };
        let floats = tensor.to_f64().into_iter().map(|level| ((level - zero) * step) as f32);
        Tensor::new(tensor.shape(), floats.collect()).ok()
    }

    pub fn dtype(&self, id: ValueId) -> Option<DType> {
        Some(self.values.type_of(&(id, Vec::new()))?.0)
    }

    pub fn label(&self, key: &Key) -> String {
        label(&self.case.model[key.0].name, &key.1)
    }

    pub fn maker(&self, key: &Key) -> Option<&Step<'a>> {
        Some(&self.steps.all[*self.makers.get(key)?])
    }

    pub fn readers(&self, key: &Key) -> impl Iterator<Item = &Step<'a>> + use<'_, 'a> {
        self.readers.get(key).into_iter().flatten().map(|&index| &self.steps.all[index])
    }

    /// The values that may have a counterpart: floats, and levels that no node turns into floats.
    pub fn candidates(&self) -> impl Iterator<Item = (&Step<'a>, Key)> {
        self.steps.values().filter(|(_, key)| {
            let Some((dtype, shape)) = self.values.type_of(key) else { return false };
            let is_dequantized = || {
                self.readers(key).map(|step| is_dequantize(step.node)).all_equal_value() == Ok(true)
            };
            self.varying.contains(&key.0)
                && !shape.contains(&0)
                && (dtype.is_float() || self.grids.contains_key(&key.0) && !is_dequantized())
        })
    }
}
