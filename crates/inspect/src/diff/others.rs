//! The other side's values, under the keys of ours.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;
use pellucid_etdump::{Manifest, Run, StoredTensor};
use pellucid_source::ValueId;
use pellucid_tensor::{DType, Tensor};

use super::nodes::Scene;
use super::{Against, Row, engine};
use crate::store::{Key, Store};
use crate::text::{at_most, counted};
use crate::tolerance::is_half_of;
use crate::values::labelled;
use crate::{Case, InspectError, Inspector, Progress, Result};

/// A side other than the reference.
#[derive(Default)]
pub struct Other {
    /// What the verdict calls it.
    pub name: &'static str,
    pub values: Store,
    /// The outputs that it holds apart from its values, by position.
    pub outputs: HashMap<usize, Tensor>,
    /// What the user should know before trusting a comparison with it.
    pub notes: Vec<String>,
    /// For a run of ExecuTorch's, where each value comes from. Only those get a row.
    pub counterparts: HashMap<Key, Counterpart>,
}

/// A tensor of one of ExecuTorch's instructions.
pub struct Counterpart {
    pub name: String,
    pub instruction: Option<usize>,
    pub op: String,
    /// Our nodes whose work the instruction does, with those of the instructions merged into it.
    pub handles: Vec<u32>,
}

/// A value that has a name.
#[derive(Clone, Copy)]
enum Named<'a> {
    Held(&'a Tensor),
    Dumped(&'a Arc<Inspector>, &'a StoredTensor),
}

impl Named<'_> {
    fn dtype(self) -> DType {
        match self {
            Self::Held(tensor) => tensor.dtype(),
            Self::Dumped(_, stored) => stored.dtype,
        }
    }

    fn read(self) -> Result<Tensor> {
        match self {
            Self::Held(tensor) => Ok(tensor.load()?),
            Self::Dumped(inspector, stored) => Ok(inspector.dump().read(stored)?),
        }
    }
}

impl Other {
    /// `None` for the reference. `run` is ours.
    pub fn new(
        against: &Against,
        scene: &Scene<'_>,
        run: &Run,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Option<Self>> {
        Ok(Some(match against {
            Against::Reference | Against::Model(_) => return Ok(None),
            Against::Values(values) => {
                let named = values.iter().map(|(name, t)| (name.clone(), Named::Held(t)));
                Self::by_name(&named.collect_vec(), scene, run)?
            }
            Against::Dump(inspector) => {
                let theirs = inspector.last_with_tensors()?.1;
                // Outputs mostly repeat other tensors, but they end the buffer, so they tell a
                // short one.
                for output in theirs.outputs.iter().filter(|output| !output.is_left_out()) {
                    inspector.dump().read(output)?;
                }
                if let (None, Some(ours)) = (&theirs.manifest, &run.manifest) {
                    return Self::of_executorch(inspector, theirs, scene, ours).map(Some);
                }
                let held = labelled(theirs).into_iter().filter(|v| !v.stored.is_left_out());
                let named = held.map(|value| (value.label, Named::Dumped(inspector, value.stored)));
                Self::by_name(&named.collect_vec(), scene, run)?
            }
            Against::Engine(other) => {
                let values = engine::capture(&**other, scene, progress)?;
                Self { name: "the other engine", values, ..Self::default() }
            }
        }))
    }

    /// Finds named values among those of our run.
    fn by_name(named: &[(String, Named<'_>)], scene: &Scene<'_>, run: &Run) -> Result<Self> {
        let by_name: HashMap<&str, Named> = named.iter().map(|(name, v)| (&**name, *v)).collect();
        let (our_values, mut values) = (labelled(run), Store::default());
        let inner = our_values.iter().map(|value| (&value.label, value.iteration, value.stored));
        let outputs = run.outputs.iter().map(|stored| (&stored.name, &[][..], stored));
        for (label, iteration, ours) in inner.chain(outputs) {
            let Some((id, &theirs)) = ours.value.zip(by_name.get(&**label)) else { continue };
            let key = (ValueId(id), iteration.to_vec());
            match theirs {
                _ if is_half_of(ours.dtype, theirs.dtype())
                    || is_half_of(theirs.dtype(), ours.dtype) =>
                {
                    values.put(key, &theirs.read()?.cast(ours.dtype));
                }
                Named::Held(tensor) => values.hold(key, tensor.clone()),
                Named::Dumped(inspector, stored) => values.link(key, inspector, stored),
            }
        }
        if values.is_empty() {
            let ours = our_values.iter().map(|value| &value.label);
            return Err(nothing_in_common(ours, named.iter().map(|(name, _)| name)));
        }

        let (Case { model, inputs, .. }, mut notes) = (scene.case, Vec::new());
        for (port, fed) in model.graph.inputs.iter().zip(inputs) {
            let theirs = by_name.get(&*port.name).map(|theirs| theirs.read()).transpose()?;
            if theirs.zip(fed.as_ref()).is_some_and(|(theirs, ours)| theirs != *ours) {
                notes.push(format!("The other side had another input {:?}.", port.name));
            }
        }
        let labels = our_values.iter().map(|value| &*value.label);
        let known: HashSet<_> = labels.chain(model.values.iter().map(|v| &*v.name)).collect();
        let is_known = |name: &str| known.contains(name) || known.contains(untripped(name));
        let unknown = named.iter().map(|(name, _)| name).filter(|name| !is_known(name));
        if let [first, rest @ ..] = &unknown.collect_vec()[..] {
            let count = counted(1 + rest.len(), "name");
            notes.push(format!("Not compared: {count} that the model lacks, such as {first:?}."));
        }
        Ok(Self { name: "the other values", values, notes, ..Self::default() })
    }

    /// Adds what this side knows of a row, and tells whether the row is shown.
    pub fn complete(&self, row: &mut Row, key: &Key, manifest: &Manifest) -> bool {
        let Some(theirs) = self.counterparts.get(key) else { return self.counterparts.is_empty() };
        let merged = Row::new(String::new(), theirs.handles.clone(), manifest, None);
        (row.handles, row.ops, row.nodes) = (merged.handles, merged.ops, merged.nodes);
        (row.other, row.instruction) = (Some(theirs.name.clone()), theirs.instruction);
        row.other_ops = vec![theirs.op.clone()];
        true
    }
}

/// A label without its trips.
fn untripped(label: &str) -> &str {
    label.split('@').next().unwrap_or(label)
}

/// The `wanted` values of the reference interpreter's run, and its outputs.
pub fn interpreted(
    case: &Case,
    wanted: impl Fn(&Key) -> bool,
    progress: &mut dyn FnMut(Progress),
) -> Result<Store> {
    let (mut values, mut done, total) = (Store::default(), 0, case.model.nodes().len());
    let outputs = case.interpreter().run(&case.inputs, &mut |_, id, iteration, tensor| {
        let key = (id, iteration.to_vec());
        if wanted(&key) {
            values.put(key, tensor);
        }
        done += 1;
        progress(Progress::new("running the reference", done, total));
    })?;
    for (port, output) in case.model.graph.outputs.iter().zip(outputs) {
        values.hold((port.value, Vec::new()), output);
    }
    values.check().map(|()| values)
}

pub fn nothing_in_common<'a>(
    ours: impl Iterator<Item = &'a String>,
    theirs: impl Iterator<Item = &'a String>,
) -> InspectError {
    let ours = at_most(4, ours.cloned().collect());
    InspectError::NothingInCommon { ours, theirs: at_most(4, theirs.cloned().collect()) }
}
