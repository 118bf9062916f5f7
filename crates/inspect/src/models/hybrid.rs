//! The model with some of its layers replaced by the trusted model's.

use std::collections::{BTreeSet, HashMap, HashSet};

use itertools::Itertools;
use pellucid_source::{Handle, Model, Node, ValueId};
use pellucid_tensor::DType;

use super::pairing::Pairing;
use super::ranges::{F16_OVERFLOW, Ranges};
use super::traced::{Traced, is_dequantize, is_quantize};
use crate::store::Key;
use crate::surgery;

/// One in which `Cast` and the quantizers take every dtype that they are given here.
const OPSET: u32 = 21;

fn key(id: ValueId) -> Key {
    (id, Vec::new())
}

/// What the trusted model does to get the partner of one of our values from values that we have.
pub struct Cone {
    /// Positions in its main graph.
    pub nodes: BTreeSet<usize>,
    /// Our value for each of its own that those nodes start from.
    pub sources: HashMap<ValueId, ValueId>,
}

pub struct Splicer<'a> {
    pub pairing: &'a Pairing<'a>,
    ranges: &'a Ranges,
    /// For each side, the position in its main graph of the node that makes a value.
    positions: [HashMap<ValueId, usize>; 2],
}

impl<'a> Splicer<'a> {
    pub fn new(pairing: &'a Pairing<'a>, ranges: &'a Ranges) -> Self {
        let positions = [pairing.ours, pairing.theirs].map(|side| {
            let nodes = side.case.model.graph.nodes.iter().enumerate();
            nodes
                .flat_map(|(at, node)| node.outputs.iter().flatten().map(move |&id| (id, at)))
                .collect()
        });
        Self { pairing, ranges, positions }
    }

    /// The partner of one of our values, if the two models can be joined there: both are in the
    /// main graphs, and ours can hold the other's numbers.
    pub fn joint(&self, id: ValueId) -> Option<ValueId> {
        let Pairing { ours, theirs, partners, .. } = self.pairing;
        let partner = partners.get(&key(id))?.0;
        let is_outer = |side: &Traced, positions: &HashMap<_, _>, id| {
            positions.contains_key(&id) || side.maker(&key(id)).is_none()
        };
        let overflows = ours.dtype(id) == Some(DType::F16)
            && self.ranges.largest.get(&partner).is_some_and(|&largest| largest >= F16_OVERFLOW);
        (is_outer(ours, &self.positions[0], id)
            && is_outer(theirs, &self.positions[1], partner)
            && !overflows)
            .then_some(partner)
    }

    /// `id` must be a joint.
    pub fn cone(&self, id: ValueId) -> Cone {
        let Pairing { theirs, partners, inverse, frontiers, .. } = self.pairing;
        let mut cone = Cone { nodes: BTreeSet::new(), sources: HashMap::new() };
        let mut pending = vec![partners[&key(id)].0];
        while let Some(wanted) = pending.pop() {
            // What our own layer reads, or else the last that we have of it.
            let earlier = inverse.get(&key(wanted)).into_iter().flatten().rev();
            let earlier = earlier
                .filter(|other| self.positions[0].get(&other.0) < self.positions[0].get(&id));
            let mut held = frontiers[&key(id)].iter().chain(earlier).map(|other| other.0);
            if let Some(source) = held.find(|&other| self.joint(other) == Some(wanted)) {
                cone.sources.insert(wanted, source);
            } else if let Some(&position) = self.positions[1].get(&wanted)
                && cone.nodes.insert(position)
            {
                pending.extend(theirs.case.model.graph.nodes[position].dependencies());
            }
        }
        cone
    }

    /// The dequantized values that a quantizer would not write were these layers left out, because
    /// no other quantized node reads or makes what they are made of.
    pub fn needless_pairs(&self, layers: &HashSet<ValueId>) -> Vec<ValueId> {
        let ours = self.pairing.ours;
        let is_quantized = |node: &Node| {
            let is_dequantized =
                |id: &&ValueId| ours.maker(&key(**id)).is_some_and(|s| is_dequantize(s.node));
            let read = node.inputs.iter().flatten().filter(is_dequantized).collect_vec();
            let mut readers = node.outputs.iter().flatten().flat_map(|&id| ours.readers(&key(id)));
            read.iter().any(|id| !ours.varying.contains(id))
                || !read.is_empty() && readers.any(|reader| is_quantize(reader.node))
        };
        let is_left_out =
            |node: &&Node| node.outputs.iter().flatten().any(|id| layers.contains(id));
        let needless = |node: &Node| {
            let (id, quantizer) = (node.outputs[0]?, ours.maker(&key(node.input(0)?))?.node);
            let float = quantizer.input(0).filter(|_| is_quantize(quantizer))?;
            self.joint(id).and(self.joint(float))?;
            let touching = ours.maker(&key(float)).into_iter().chain(ours.readers(&key(id)));
            let quantized =
                touching.map(|step| step.node).filter(|node| is_quantized(node)).collect_vec();
            (!quantized.is_empty() && quantized.iter().all(is_left_out)).then_some(id)
        };
        ours.case
            .model
            .graph
            .nodes
            .iter()
            .filter(|node| is_dequantize(node))
            .filter_map(needless)
            .collect()
    }

    /// Our model, in which the trusted model's nodes make these values.
    pub fn hybrid(&self, layers: &HashSet<ValueId>) -> Model {
        let replaced: HashSet<_> =
            layers.iter().copied().chain(self.needless_pairs(layers)).collect();
        let mut model = Model::clone(&self.pairing.ours.case.model);
        let handles = model.nodes().last().map_or(0, |node| node.handle.0);
        let nodes = std::mem::take(&mut model.graph.nodes);
        let mut builder = Builder { splicer: self, model, handles, trusted: HashMap::new() };
        let mut stand_ins = HashMap::new();
        for mut node in nodes {
            surgery::map_reads(&mut node, &mut |id| stand_ins.get(&id).copied().unwrap_or(id));
            let made = node.outputs.iter().flatten().copied().collect_vec();
            builder.model.graph.nodes.push(node);
            for id in made.into_iter().filter(|id| replaced.contains(id)) {
                stand_ins.insert(id, builder.replace(id));
            }
        }
        for port in &mut builder.model.graph.outputs {
            port.value = stand_ins.get(&port.value).copied().unwrap_or(port.value);
        }
        builder.model
    }
}

struct Builder<'a> {
    splicer: &'a Splicer<'a>,
    model: Model,
    /// The last that was given out.
    handles: u32,
    /// For each of our values that was replaced, its partner as the trusted nodes made it.
    trusted: HashMap<ValueId, ValueId>,
}

impl Builder<'_> {
    /// Adds the cone of one of our values, and gives what stands for that value from now on.
    fn replace(&mut self, id: ValueId) -> ValueId {
        let Pairing { ours, theirs, partners, .. } = self.splicer.pairing;
        let (cone, partner) = (self.splicer.cone(id), partners[&key(id)].0);
        let mut copies = HashMap::new();
        for (wanted, source) in cone.sources.into_iter().sorted() {
            let value = self.trusted.get(&source).copied().unwrap_or_else(|| {
                let grid = ours.grids.get(&source);
                let float =
                    grid.map(|grid| self.on_grid("DequantizeLinear", source, grid.operands));
                self.cast(float.unwrap_or(source), theirs.dtype(wanted))
            });
            copies.insert(wanted, value);
        }
        for position in cone.nodes {
            let mut node = theirs.case.model.graph.nodes[position].clone();
            let model = &mut self.model;
            surgery::map_definitions(&mut node, &mut |id| {
                *copies.entry(id).or_insert_with(|| model.add_value("", None))
            });
            surgery::map_reads(&mut node, &mut |id| {
                *copies.entry(id).or_insert_with(|| model.add_value("", theirs.fixed(id)))
            });
            self.add(node);
        }
        let made = copies[&partner];
        self.trusted.insert(id, made);
        match ours.grids.get(&id) {
            Some(grid) => self.on_grid("QuantizeLinear", made, grid.operands),
            None => self.cast(made, ours.dtype(id)),
        }
    }

    fn on_grid(
        &mut self,
        op: &str,
        x: ValueId,
        (step, zero): (ValueId, Option<ValueId>),
    ) -> ValueId {
        let y = self.model.add_value("", None);
        let inputs = [x, step].into_iter().chain(zero).collect_vec();
        self.add(Node::new(Handle(0), op, OPSET, &inputs, &[y]));
        y
    }

    fn cast(&mut self, x: ValueId, dtype: Option<DType>) -> ValueId {
        let Some(dtype) = dtype else { return x };
        let y = self.model.add_value("", None);
        let mut node = Node::new(Handle(0), "Cast", OPSET, &[x], &[y]);
        node.attributes.0.insert("to".into(), dtype.onnx_code().into());
        self.add(node);
        y
    }

    fn add(&mut self, mut node: Node) {
        self.handles += 1;
        surgery::walk(&mut node, &mut |node| node.handle = Handle(self.handles));
        self.model.graph.nodes.push(node);
    }
}
