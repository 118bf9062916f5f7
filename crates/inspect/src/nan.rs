//! Finding the node where a NaN or an infinity first appears.

mod scores;

use std::collections::{HashMap, HashSet};
use std::{fmt, iter};

use itertools::Itertools;
use pellucid_reference::Interpreter;
use pellucid_runtime::{Engine, Error, Observer, Run, Tap};
use pellucid_source::{self as source, Attribute, Interrupt, ValueId};
use pellucid_tensor::{Element, Tensor, TensorView, with_element};
use serde::Serialize;

use crate::text::{number, plain};
use crate::{Node, Statistics};
use scores::Scores;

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
            let defaults = ports().filter(|(_, fed)| fed.is_none());
            let defaults = defaults.map(|(port, _)| (port.value, port.default.as_ref()));
            for (id, weight) in
                defaults.chain(ids.iter().map(|&id| (id, source[id].constant.as_ref())))
            {
                if let Some(weight) = weight {
                    see(id, &[], weight.load()?.view());
                }
            }
            for (port, fed) in ports() {
                fed.iter().for_each(|&fed| see(port.value, &[], fed));
            }
            let computed = ids.iter().filter(|&&id| source[id].constant.is_none());
            let taps = &[Tap::Values(computed.map(|id| id.0).collect())];
            let draws = Some(engine.latest_draws());
            let (observer, interrupt) = (&mut Watch(see), Some(interrupt));
            engine.run_unrecorded(
                inputs,
                Run { observer: Some(observer), taps, interrupt, draws, ..Run::default() },
            )
        };

        let fed: HashSet<_> = ports().filter_map(|(port, fed)| fed.map(|_| port.value)).collect();
        let scores = Scores::of(source, &engine.plan_for(inputs)?.program().locations);
        let mut ids: Vec<_> = (0..source.values.len() as u32).map(ValueId).collect();
        ids.retain(|id| !scores.contains(id));
        let mut first = Sightings::new();
        let outputs =
            watch(&ids, &mut |id, iteration, tensor| note(&mut first, id, iteration, tensor))?;
        scores.presume(&mut first);

        // Runs repeat to the bit, so later ones can look closely at just one node and trip.
        let look_at =
            |ids: &[ValueId], iteration: &[usize], see: &mut dyn FnMut(ValueId, TensorView<'_>)| {
                watch(ids, &mut |id, made, tensor| {
                    if iteration.starts_with(made) && ids.contains(&id) {
                        see(id, tensor);
                    }
                })
            };
        let interpreter = Interpreter::new(source).limits(engine.options().limits);
        let interpreter = interpreter.interrupt(interrupt.clone());
        // What each block of the scores that were recomputed holds, by value and trip.
        let mut blocks = HashMap::<_, Vec<_>>::new();
        let Culprit { node, output, iteration } = loop {
            let Some(suspect) = Culprit::find(source, &first, &fed, &outputs) else {
                return Ok(None);
            };
            let (recipe, iteration) = (scores.read_by(suspect.node), &suspect.iteration);
            if recipe.values().all(|id| blocks.contains_key(&(id, iteration.clone()))) {
                break suspect;
            }
            let mut operands = HashMap::new();
            look_at(&recipe.operands, iteration, &mut |id, tensor| {
                operands.insert(id, tensor.to_tensor());
            })?;
            blocks.extend(recipe.values().map(|id| ((id, iteration.clone()), Vec::new())));
            recipe.evaluate(&interpreter, operands, &mut |id, block| {
                note(&mut first, id, iteration, block);
                blocks.entry((id, iteration.clone())).or_default().push(Statistics::of(block));
            })?;
        };

        let ids = node.inputs.iter().flatten().copied().chain([output]);
        let (recomputed, ids): (Vec<_>, Vec<_>) = ids.partition(|id| scores.contains(id));
        let whole = |id| Some((id, scores::joined(blocks.get(&(id, iteration.clone()))?)?));
        let mut held: HashMap<_, _> = recomputed.into_iter().filter_map(whole).collect();
        look_at(&ids, &iteration, &mut |id, tensor| {
            held.insert(id, Statistics::of(tensor));
        })?;
        let held = |id: &ValueId| Some((source[*id].name.clone(), held.get(id)?.clone()));
        Ok(Some(Self {
            node: Node::describe(source, node),
            iteration,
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
            Attribute::Tensor(tensor) => tensor.load().unwrap_or_else(|_| tensor.clone()),
            _ => return false,
        };
        Self::all_in(tensor.view()).contains(&self)
    }
}

/// The first trip in which a value held a fault. It does not grow with the trips of loops.
type Sightings = HashMap<(ValueId, Fault), Vec<usize>>;

fn note(first: &mut Sightings, id: ValueId, iteration: &[usize], tensor: TensorView<'_>) {
    for fault in Fault::all_in(tensor) {
        first.entry((id, fault)).or_insert_with(|| iteration.to_vec());
    }
}

struct Culprit<'a> {
    node: &'a source::Node,
    output: ValueId,
    iteration: Vec<usize>,
}

impl<'a> Culprit<'a> {
    fn find(
        model: &'a source::Model,
        first: &Sightings,
        fed: &HashSet<ValueId>,
        outputs: &[Tensor],
    ) -> Option<Self> {
        let reached: HashSet<_> =
            outputs.iter().flat_map(|output| Fault::all_in(output.view())).collect();
        // What follows from constants alone may be a mask, and is to blame only for a spoilt output.
        let search = |fault, spares_constants: bool| {
            let mut search = Search { first, fault, spares_constants, varying: fed.clone() };
            (spares_constants || reached.contains(&fault))
                .then(|| search.earliest(&model.graph.nodes, 0))?
        };
        search(Fault::NotFinite, true)
            .or_else(|| search(Fault::NotFinite, false))
            .or_else(|| search(Fault::Nan, false))
    }

    /// The trips of the `depth` loops around it.
    fn trips(&self, depth: usize) -> Option<Vec<usize>> {
        self.iteration.get(..depth).map(<[usize]>::to_vec)
    }
}

struct Search<'a> {
    first: &'a Sightings,
    fault: Fault,
    spares_constants: bool,
    /// The values that depend on the elements of the model's inputs, or on a loop's trip.
    varying: HashSet<ValueId>,
}

impl Search<'_> {
    /// The culprit of the earliest trip of the `depth` loops around `nodes`, and of those the
    /// first in order.
    fn earliest<'a>(&mut self, nodes: &'a [source::Node], depth: usize) -> Option<Culprit<'a>> {
        let culprits = nodes.iter().filter_map(|node| self.blame(node, depth));
        culprits.min_by_key(|culprit| culprit.trips(depth))
    }

    fn blame<'a>(&mut self, node: &'a source::Node, depth: usize) -> Option<Culprit<'a>> {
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
            return culprits.min_by_key(|culprit| culprit.trips(depth));
        }

        let first = |id: ValueId| self.first.get(&(id, self.fault));
        let spoilt = node.outputs.iter().flatten().filter_map(|&id| Some((first(id)?, id)));
        let (iteration, output) = spoilt.min().filter(|_| varies || !self.spares_constants)?;
        let mut handed = read.iter().any(|&id| first(id).is_some_and(|seen| seen <= iteration));
        node.walk(&mut |node| {
            handed |= node.attributes.0.values().any(|value| self.fault.is_in(value));
        });
        (!handed).then_some(Culprit { node, output, iteration: iteration.clone() })
    }
}
