//! Finding the node where a NaN or an infinity first appears.

use std::collections::{HashMap, HashSet};
use std::fmt;

use pellucid_inspect::text::{number, plain};
use pellucid_runtime::Observer;
use pellucid_source::{self as source, Attribute, ValueId};
use serde::Serialize;

use crate::{Inputs, Model, Node, Result, Run, Statistics, Tap, TensorView};

/// The node that [`Model::check_nan`] blames. It displays as a short report.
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

pub(crate) fn origin(
    model: &Model,
    inputs: &Inputs<'_>,
    run: Run<'_>,
) -> Result<Option<NanOrigin>> {
    let (graph, mut seen) = (model.graph(), Seen::default());
    let run = Run::observed(&mut seen, &[Tap::All]).interrupted_by(run.into_interrupt()?);
    let outputs = run.execute(model, inputs, None)?;

    let source = graph.source();
    let mut fed = HashSet::new();
    graph.bind(inputs, |views| {
        for (port, view) in source.graph.inputs.iter().zip(views) {
            fed.extend(view.map(|_| port.value));
            let tensor = view.or(port.default.as_ref().map(|default| default.view()));
            tensor.into_iter().for_each(|tensor| seen.record(port.value, &[], tensor));
        }
        Ok(())
    })?;

    let search = |fault| {
        let mut search =
            Search { source, seen: &seen, fault, varying: fed.clone(), spoilt: HashSet::new() };
        search.first(&source.graph.nodes, 0)
    };
    let spoilt_output = || outputs.iter().any(|output| Statistics::of(output.view()).nans > 0);
    let found = search(Fault::NotFinite).or_else(|| spoilt_output().then(|| search(Fault::Nan))?);
    Ok(found.map(|Culprit { node, output, sighting }| {
        let held = |id: ValueId| {
            Some((source[id].name.clone(), seen.at(source, id, &sighting.iteration)?))
        };
        NanOrigin {
            node: graph.describe(node),
            iteration: sighting.iteration.clone(),
            output: (source[output].name.clone(), sighting.statistics.clone()),
            inputs: node.inputs.iter().flatten().copied().filter_map(held).collect(),
        }
    }))
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Fault {
    NotFinite,
    Nan,
}

impl Fault {
    fn is_in(self, statistics: &Statistics) -> bool {
        statistics.nans > 0 || (self == Self::NotFinite && statistics.infinities > 0)
    }

    fn is_in_attribute(self, attribute: &Attribute) -> bool {
        let is_fault = |x: &f32| x.is_nan() || (self == Self::NotFinite && x.is_infinite());
        match attribute {
            Attribute::Float(value) => is_fault(value),
            Attribute::Floats(values) => values.iter().any(is_fault),
            Attribute::Tensor(tensor) => self.is_in(&Statistics::of(tensor.view())),
            _ => false,
        }
    }
}

#[derive(Clone)]
struct Sighting {
    iteration: Vec<usize>,
    statistics: Statistics,
}

/// What the values of a run held. It does not grow with the trips of loops.
#[derive(Default)]
struct Seen {
    /// Of each value, the last trip that matters: none after the first with any fault.
    latest: HashMap<ValueId, Sighting>,
    first: HashMap<(ValueId, Fault), Sighting>,
    /// The trip of a loop in which a fault was first seen.
    frozen: Option<Vec<usize>>,
}

impl Seen {
    fn record(&mut self, id: ValueId, iteration: &[usize], tensor: TensorView<'_>) {
        let sighting =
            Sighting { iteration: iteration.to_vec(), statistics: Statistics::of(tensor) };
        for fault in [Fault::NotFinite, Fault::Nan] {
            if fault.is_in(&sighting.statistics) {
                self.first.entry((id, fault)).or_insert_with(|| sighting.clone());
                self.frozen =
                    self.frozen.take().or((!iteration.is_empty()).then(|| iteration.to_vec()));
            }
        }
        if !self.latest.contains_key(&id)
            || self.frozen.as_deref().is_none_or(|last| iteration <= last)
        {
            self.latest.insert(id, sighting);
        }
    }

    /// What a value held in this trip, if that is known.
    fn at(&self, source: &source::Model, id: ValueId, iteration: &[usize]) -> Option<Statistics> {
        let sighting = self.latest.get(&id).filter(|seen| iteration.starts_with(&seen.iteration));
        let constant = || Some(Statistics::of(source[id].constant.as_ref()?.view()));
        sighting.map(|sighting| sighting.statistics.clone()).or_else(constant)
    }
}

impl Observer for &mut Seen {
    fn value(
        &mut self,
        id: ValueId,
        _kernel: Option<usize>,
        iteration: &[usize],
        tensor: TensorView<'_>,
    ) -> Result<(), pellucid_runtime::Error> {
        self.record(id, iteration, tensor);
        Ok(())
    }
}

struct Culprit<'a> {
    node: &'a source::Node,
    output: ValueId,
    sighting: &'a Sighting,
}

struct Search<'a> {
    source: &'a source::Model,
    seen: &'a Seen,
    fault: Fault,
    /// The values that depend on the elements of the model's inputs.
    varying: HashSet<ValueId>,
    /// Inputs of subgraphs that may have been handed the fault.
    spoilt: HashSet<ValueId>,
}

impl<'a> Search<'a> {
    /// The culprit of the earliest trip of the `depth` loops around `nodes`, and of those the
    /// first in order.
    fn first(&mut self, nodes: &'a [source::Node], depth: usize) -> Option<Culprit<'a>> {
        let culprits = nodes.iter().filter_map(|node| self.blame(node, depth));
        culprits.min_by_key(|culprit| culprit.sighting.iteration.get(..depth))
    }

    fn blame(&mut self, node: &'a source::Node, depth: usize) -> Option<Culprit<'a>> {
        let read = node.dependencies();
        let sizes_alone = matches!(node.op.as_str(), "Shape" | "Size");
        let varies = !sizes_alone && read.iter().any(|id| self.varying.contains(id));
        if varies {
            self.varying.extend(node.outputs.iter().flatten());
        }
        let mut nested = None;
        for graph in node.subgraphs() {
            let ports = || graph.inputs.iter().map(|port| port.value);
            self.varying.extend(ports().filter(|_| varies));
            if node.inputs.iter().flatten().any(|&id| self.holds_fault(id, &[usize::MAX])) {
                self.spoilt.extend(ports());
            }
            nested = nested.or(self.first(&graph.nodes, depth + usize::from(node.op != "If")));
        }
        if node.subgraphs().next().is_some() || (!varies && self.fault == Fault::NotFinite) {
            return nested;
        }

        let spoilt = |&id: &ValueId| Some((id, self.seen.first.get(&(id, self.fault))?));
        let (output, sighting) = node.outputs.iter().flatten().find_map(spoilt)?;
        let mut handed = read.iter().any(|&id| self.holds_fault(id, &sighting.iteration));
        node.walk(&mut |node| {
            handed |= node.attributes.0.values().any(|value| self.fault.is_in_attribute(value));
        });
        (!handed).then_some(Culprit { node, output, sighting })
    }

    fn holds_fault(&self, id: ValueId, by_iteration: &[usize]) -> bool {
        let constant = self.source[id].constant.as_ref();
        self.spoilt.contains(&id)
            || self
                .seen
                .first
                .get(&(id, self.fault))
                .is_some_and(|seen| *seen.iteration <= *by_iteration)
            || constant.is_some_and(|constant| self.fault.is_in(&Statistics::of(constant.view())))
    }
}
