//! Finding the node where a NaN or an infinity first appears.

use std::collections::{HashMap, HashSet};
use std::{fmt, iter};

use itertools::Itertools;
use pellucid_runtime::{Engine, Error, Observer, Run, Tap};
use pellucid_source::{self as source, Attribute, Interrupt, ValueId};
use pellucid_tensor::{Element, Tensor, TensorView, with_element};
use serde::Serialize;

use crate::text::{number, plain};
use crate::{Node, Statistics};

/// The node that `Model::check_nan` blames. It displays as a short report.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct NanOrigin {
    /// The node.
    pub node: Node,
    /// The trips of the enclosing loops, outermost first.
    pub iteration: Vec<usize>,
    /// The name of the value that it spoilt, and what that holds.
    pub output: (String, Statistics),
    /// The same of each value that it read.
    pub inputs: Vec<(String, Statistics)>,
}

impl fmt::Display for NanOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Node { handle, name, op, module, .. } = &self.node;
        let what = if self.output.1.nans > 0 { "NaN" } else { "infinity" };
        write!(f, "{what} first appears at {} node {name:?} (handle {handle})", plain(op))?;
        if let Some(module) = module {
            write!(f, "\n  module {}", plain(module))?;
        }
        if !self.iteration.is_empty() {
            write!(f, "\n  iteration {:?}", self.iteration)?;
        }
        let inputs = self.inputs.iter().map(|value| ("input", value));
        for (role, (name, held)) in inputs.chain([("output", &self.output)]) {
            write!(f, "\n  {role} {name:?}: ")?;
            match held.min.is_nan() {
                true => f.write_str("nothing finite")?,
                false => write!(f, "{} to {}", number(held.min), number(held.max))?,
            }
            for (count, what) in [(held.nans, "NaN"), (held.infinities, "infinite")] {
                if count > 0 {
                    write!(f, ", {count} {what}")?;
                }
            }
        }
        Ok(())
    }
}

impl NanOrigin {
    #[doc(hidden)]
    pub fn find(
        engine: &Engine,
        inputs: &[Option<TensorView<'_>>],
        interrupt: &Interrupt,
    ) -> Result<Option<Self>, Error> {
        let source = engine.model();
        let ports = || source.graph.inputs.iter().zip(inputs);
        // Shows `see` the constants and inputs among some values, then the others as a run makes them.
        let watch = |ids: &[ValueId], see: &mut See<'_>| {
            let given = ports()
                .map(|(port, fed)| (port.value, fed.or(port.default.as_ref().map(Tensor::view))));
            let constants =
                ids.iter().map(|&id| (id, source[id].constant.as_ref().map(Tensor::view)));
            for (id, tensor) in given.chain(constants) {
                tensor.into_iter().for_each(|tensor| see(id, &[], tensor));
            }
            let computed = ids.iter().filter(|&&id| source[id].constant.is_none());
            let taps = &[Tap::Values(computed.map(|id| id.0).collect())];
            let (observer, interrupt) = (&mut Watch(see), Some(interrupt));
            engine.run(inputs, Run { observer: Some(observer), taps, interrupt, ..Run::default() })
        };

        let mut first = Sightings::new();
        let all: Vec<_> = (0..source.values.len() as u32).map(ValueId).collect();
        let outputs = watch(&all, &mut |id, iteration, tensor| {
            for fault in Fault::all_in(tensor) {
                first.entry((id, fault)).or_insert_with(|| iteration.to_vec());
            }
        })?;
        let reached: HashSet<_> =
            outputs.iter().flat_map(|output| Fault::all_in(output.view())).collect();

        let fed: HashSet<_> = ports().filter_map(|(port, fed)| fed.map(|_| port.value)).collect();
        // What follows from constants alone may be a mask, and is to blame only for a spoilt output.
        let search = |fault, spares_constants: bool| {
            let mut search =
                Search { first: &first, fault, spares_constants, varying: fed.clone() };
            (spares_constants || reached.contains(&fault))
                .then(|| search.earliest(&source.graph.nodes, 0))?
        };
        let culprit = search(Fault::NotFinite, true)
            .or_else(|| search(Fault::NotFinite, false))
            .or_else(|| search(Fault::Nan, false));
        let Some(Culprit { node, output, iteration }) = culprit else { return Ok(None) };

        // Runs repeat to the bit, so a second one can look closely at just that node and trip.
        let ids: Vec<_> = node.inputs.iter().flatten().copied().chain([output]).collect();
        let mut held = HashMap::new();
        watch(&ids, &mut |id, made, tensor| {
            if iteration.starts_with(made) && ids.contains(&id) {
                held.insert(id, Statistics::of(tensor));
            }
        })?;
        let held = |id: &ValueId| Some((source[*id].name.clone(), held.get(id)?.clone()));
        Ok(Some(Self {
            node: Node::describe(source, node),
            iteration: iteration.to_vec(),
            output: held(&output)
                .ok_or_else(|| Error::Internal("a value came only once".into()))?,
            inputs: node.inputs.iter().flatten().filter_map(held).collect(),
        }))
    }
}

type See<'a> = dyn FnMut(ValueId, &[usize], TensorView<'_>) + 'a;

struct Watch<'a, 'b>(&'a mut See<'b>);

impl Observer for Watch<'_, '_> {
    fn value(
        &mut self,
        id: ValueId,
        _kernel: Option<usize>,
        iteration: &[usize],
        tensor: TensorView<'_>,
    ) -> Result<(), Error> {
        self.0(id, iteration, tensor);
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Fault {
    NotFinite,
    Nan,
}

impl Fault {
    fn all_in(tensor: TensorView<'_>) -> impl Iterator<Item = Self> + use<> {
        let (mut not_finite, mut nan) = (false, false);
        with_element!(tensor.dtype(), T => {
            for x in tensor.bytes().chunks_exact(size_of::<T>()).map(|x| T::read(x).to_f64()) {
                not_finite |= !x.is_finite();
                nan |= x.is_nan();
            }
        });
        not_finite.then_some(Self::NotFinite).into_iter().chain(nan.then_some(Self::Nan))
    }

    fn is_in(self, attribute: &Attribute) -> bool {
        let tensor = match attribute {
            Attribute::Float(value) => Tensor::scalar(*value),
            Attribute::Floats(values) => Tensor::vector(values.clone()),
            Attribute::Tensor(tensor) => tensor.clone(),
            _ => return false,
        };
        Self::all_in(tensor.view()).contains(&self)
    }
}

/// The first trip in which a value held a fault. It does not grow with the trips of loops.
type Sightings = HashMap<(ValueId, Fault), Vec<usize>>;

struct Culprit<'a> {
    node: &'a source::Node,
    output: ValueId,
    iteration: &'a [usize],
}

struct Search<'a> {
    first: &'a Sightings,
    fault: Fault,
    spares_constants: bool,
    /// The values that depend on the elements of the model's inputs, or on a loop's trip.
    varying: HashSet<ValueId>,
}

impl<'a> Search<'a> {
    /// The culprit of the earliest trip of the `depth` loops around `nodes`, and of those the
    /// first in order.
    fn earliest(&mut self, nodes: &'a [source::Node], depth: usize) -> Option<Culprit<'a>> {
        let culprits = nodes.iter().filter_map(|node| self.blame(node, depth));
        culprits.min_by_key(|culprit| culprit.iteration.get(..depth))
    }

    fn blame(&mut self, node: &'a source::Node, depth: usize) -> Option<Culprit<'a>> {
        let read = node.dependencies();
        let sizes_alone = matches!(node.op.as_str(), "Shape" | "Size");
        let varies = !sizes_alone && read.iter().any(|id| self.varying.contains(id));
        if varies {
            self.varying.extend(node.outputs.iter().flatten());
        }

        // Nodes that only spell out an operator share its handle, and are not the user's.
        let expansion = node.expansion.as_deref().unwrap_or_default();
        if expansion.iter().any(|inner| inner.handle != node.handle) {
            return self.earliest(expansion, depth);
        }
        let control = iter::once(node).chain(expansion);
        let mut bodies =
            control.flat_map(|n| n.subgraphs().map(move |graph| (n, graph))).peekable();
        if bodies.peek().is_some() {
            let culprits = bodies.filter_map(|(control, graph)| {
                self.varying.extend(graph.inputs.iter().map(|port| port.value));
                self.earliest(&graph.nodes, depth + usize::from(control.op != "If"))
            });
            return culprits.min_by_key(|culprit| culprit.iteration.get(..depth));
        }

        let first = |id: ValueId| self.first.get(&(id, self.fault));
        let spoilt = node.outputs.iter().flatten().filter_map(|&id| Some((first(id)?, id)));
        let (iteration, output) = spoilt.min().filter(|_| varies || !self.spares_constants)?;
        let mut handed = read.iter().any(|&id| first(id).is_some_and(|seen| seen <= iteration));
        node.walk(&mut |node| {
            handed |= node.attributes.0.values().any(|value| self.fault.is_in(value));
        });
        (!handed).then_some(Culprit { node, output, iteration })
    }
}
