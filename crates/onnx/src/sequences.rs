//! Sequences that stay inside a model, as PyTorch's exporters write them for lists, `split`,
//! `unbind` and `repeat_interleave`. They are followed at load, and only tensors are left.

mod tensors;

use std::collections::{HashMap, HashSet};

use pellucid_source::{Attribute, Declared, Graph, LimitError, Limits, Model, Node, Port, ValueId};
use pellucid_tensor::{DType, Tensor};
use tensors::{Join, LETTERS, Split, reshape};

use crate::error::{invalid, unsupported};
use crate::spell::{Result, Speller};

/// The operators, with the most inputs that each has.
pub const SEQUENCE_OPERATORS: &[(&str, usize)] = &[
    ("ConcatFromSequence", 1),
    ("SequenceAt", 2),
    ("SequenceConstruct", usize::MAX),
    ("SequenceEmpty", 0),
    ("SequenceErase", 2),
    ("SequenceInsert", 3),
    ("SequenceLength", 1),
    ("SplitToSequence", 2),
];

/// Einsum's first. It changes no other operator that is used here.
const OLDEST_OPSET: u32 = 12;

const LOOPS: &str = "a loop does more with a sequence than append one tensor on each iteration, \
    for ConcatFromSequence";

#[derive(Clone)]
enum Sequence {
    /// Known tensors. The dtype is that of an empty list.
    List(Vec<ValueId>, DType),
    Split(Split),
    /// What a loop's body is given.
    Carried(Join),
    /// A carried sequence with one more tensor, and what the body must give for that.
    Appended {
        to: ValueId,
        outputs: Vec<ValueId>,
    },
    /// What a loop gives. Its value is already the joined tensor.
    Joined(Join),
}

pub(crate) fn eliminate(model: &mut Model, limits: &Limits) -> Result<()> {
    let mut follower = Follower { limits: *limits, ..Follower::default() };
    let mut any = false;
    for node in &model.graph.nodes {
        node.walk(&mut |node| {
            any |= most_inputs(node).is_some();
            follower.look_ahead(node);
        });
    }
    if any {
        let mut graph = std::mem::take(&mut model.graph);
        follower.graph(model, &mut graph)?;
        model.graph = graph;
    }
    Ok(())
}

fn most_inputs(node: &Node) -> Option<usize> {
    let found = SEQUENCE_OPERATORS.iter().find(|operator| operator.0 == node.op);
    found.filter(|_| node.domain.is_empty()).map(|operator| operator.1)
}

#[derive(Default)]
struct Follower {
    sequences: HashMap<ValueId, Sequence>,
    joins: HashMap<ValueId, Join>,
    /// The outputs of Constant nodes that are one integer of rank 0.
    numbers: HashMap<ValueId, i64>,
    /// The outputs of ConstantOfShape nodes that hold only ones.
    ones: HashSet<ValueId>,
    limits: Limits,
    /// The elements of all lists that were read, which count against the limit on nodes.
    elements: usize,
}

fn number(tensor: &Tensor) -> Option<i64> {
    let tensor = Some(tensor).filter(|x| x.shape().is_empty() && x.dtype().is_integer())?;
    tensor.cast(DType::I64).elements().ok()?.first().copied()
}

impl Follower {
    fn look_ahead(&mut self, node: &Node) {
        let int = |name| node.attributes.int(name).ok().flatten();
        match (node.op.as_str(), node.input(0), node.outputs.first()) {
            ("ConcatFromSequence", Some(sequence), _) => {
                let stack = int("new_axis").unwrap_or(0) != 0;
                self.joins.extend(int("axis").map(|axis| (sequence, Join { axis, stack })));
            }
            ("Constant", _, Some(&Some(output))) => {
                let value = node.attributes.tensor("value").ok().flatten().and_then(number);
                self.numbers.extend(value.or(int("value_int")).map(|value| (output, value)));
            }
            ("ConstantOfShape", _, Some(&Some(output))) => {
                let value = node.attributes.tensor("value").ok().flatten();
                self.ones
                    .extend(value.filter(|x| x.len() == 1 && x.to_f64() == [1.0]).map(|_| output));
            }
            _ => {}
        }
    }

    fn number(&self, model: &Model, id: ValueId) -> Option<i64> {
        self.numbers.get(&id).copied().or_else(|| number(model[id].constant.as_ref()?))
    }

    fn sequence(&mut self, id: ValueId) -> Result<Sequence> {
        let found = self.sequences.get(&id);
        let found = found.ok_or_else(|| invalid!("expected a sequence, found a tensor"))?;
        if let Sequence::List(items, _) = found {
            self.elements += items.len();
            LimitError::check("nodes", self.limits.nodes, self.elements)?;
        }
        Ok(found.clone())
    }

    fn only_tensors(&self, model: &Model, ids: impl IntoIterator<Item = ValueId>) -> Result<()> {
        match ids.into_iter().find(|id| self.sequences.contains_key(id)) {
            Some(id) => Err(unsupported!("the sequence {:?} is passed on", model[id].name)),
            None => Ok(()),
        }
    }

    fn graph(&mut self, model: &mut Model, graph: &mut Graph) -> Result<()> {
        self.nodes(model, &mut graph.nodes)?;
        self.only_tensors(model, graph.outputs.iter().map(|port| port.value))
    }

    fn nodes(&mut self, model: &mut Model, nodes: &mut [Node]) -> Result<()> {
        let mut follow =
            |node: &mut Node| self.node(model, node).map_err(|e| e.at(node.reference()));
        nodes.iter_mut().try_for_each(&mut follow)
    }

    fn node(&mut self, model: &mut Model, node: &mut Node) -> Result<()> {
        let reads = node.inputs.iter().flatten().any(|id| self.sequences.contains_key(id));
        let passes = reads && node.domain.is_empty();
        if let Some(expansion) = &mut node.expansion {
            self.nodes(model, expansion)?;
            if !reads && !node.outputs.iter().flatten().any(|id| self.sequences.contains_key(id)) {
                return Ok(());
            }
        } else if passes && node.op == "Loop" {
            node.expansion = Some(self.repeat(model, node)?);
        } else if let Some(most) =
            most_inputs(node).or((passes && node.op == "Identity").then_some(1))
        {
            let speller = Speller::new(model, node, node.opset.max(OLDEST_OPSET), most)?;
            node.expansion = Some(self.operator(speller)?);
        } else {
            self.only_tensors(model, node.inputs.iter().flatten().copied())?;
            for attribute in node.attributes.0.values_mut() {
                if let Attribute::Graph(graph) = attribute {
                    self.graph(model, graph)?;
                }
            }
            return Ok(());
        }
        let tensors = |id: ValueId| match self.sequences.get(&id) {
            None | Some(Sequence::Joined(_)) => vec![Some(id)],
            Some(Sequence::Appended { outputs, .. }) => outputs.iter().copied().map(Some).collect(),
            Some(_) => Vec::new(),
        };
        node.outputs = node.outputs.iter().flatten().copied().flat_map(tensors).collect();
        node.inputs.clear();
        node.inputs = node.dependencies().into_iter().map(Some).collect();
        Ok(())
    }

    fn operator(&mut self, mut s: Speller) -> Result<Vec<Node>> {
        let [Some(output)] = *s.node.outputs else {
            return Err(invalid!("expected one output, found {}", s.node.outputs.len()));
        };
        if let "ConcatFromSequence" | "SequenceAt" | "SequenceLength" = s.node.op.as_str() {
            let result = self.read(&mut s)?;
            return s.finish(&[Some(result)], &[Some(output)]);
        }
        let sequence = self.make(&mut s, output)?;
        self.sequences.insert(output, sequence);
        s.finish(&[], &[])
    }

    /// The operators that give a sequence.
    fn make(&mut self, s: &mut Speller, output: ValueId) -> Result<Sequence> {
        let op = s.node.op.as_str();
        let first_tensor =
            usize::from(matches!(op, "Identity" | "SequenceErase" | "SequenceInsert"));
        self.only_tensors(s.model, s.node.inputs.iter().skip(first_tensor).flatten().copied())?;
        match op {
            "SequenceEmpty" => {
                let dtype = s.int("dtype")?.and_then(DType::from_onnx_code);
                return Ok(Sequence::List(Vec::new(), dtype.unwrap_or(DType::F32)));
            }
            "SequenceConstruct" => {
                let items = s.node.inputs.iter().flatten().copied().collect();
                return Ok(Sequence::List(items, DType::F32));
            }
            "SplitToSequence" => {
                let (axis, keep) = (s.int("axis")?.unwrap_or(0), s.int("keepdims")? != Some(0));
                // Both exporters write `unbind` with a size of 1, and expect the axis to go.
                let sizes = s.node.input(1).filter(|&id| self.number(s.model, id) != Some(1));
                let keep_axis = keep || sizes.is_some();
                let sizes = sizes.filter(|id| !self.ones.contains(id));
                return Ok(Sequence::Split(Split { x: s.input(0)?, axis, sizes, keep_axis }));
            }
            _ => {}
        }
        Ok(match (op, self.sequence(s.input(0)?)?) {
            ("Identity", same @ (Sequence::List(..) | Sequence::Split(_))) => same,
            ("SequenceInsert", Sequence::List(mut items, dtype)) => {
                let position = self.position(s, 2, items.len(), 1)?;
                items.insert(position, s.input(1)?);
                Sequence::List(items, dtype)
            }
            ("SequenceErase", Sequence::List(mut items, dtype)) => {
                items.remove(self.position(s, 1, items.len(), 0)?);
                Sequence::List(items, dtype)
            }
            ("SequenceInsert", Sequence::Carried(join)) if s.node.input(2).is_none() => {
                Sequence::Appended { to: s.input(0)?, outputs: join.append(s, output)? }
            }
            (_, Sequence::Split(_)) => return Err(unsupported!("it changes a split's parts")),
            _ => return Err(unsupported!("{LOOPS}")),
        })
    }

    /// The input `index` as one of `len + spare` positions, by default the last.
    fn position(&self, s: &Speller, index: usize, len: usize, spare: usize) -> Result<usize> {
        let (len, end) = (len as i64, (len + spare) as i64);
        let given = s.node.input(index).map_or(Some(end - 1), |id| self.number(s.model, id));
        let given = given.ok_or_else(|| unsupported!("the position is not a constant"))?;
        match (-len..end).contains(&given) {
            true => Ok((if given < 0 { given + len } else { given }) as usize),
            false => Err(invalid!("expected a position among {len} tensors, found {given}")),
        }
    }

    /// The operators that give a tensor.
    fn read(&mut self, s: &mut Speller) -> Result<ValueId> {
        let (op, id) = (s.node.op.as_str(), s.input(0)?);
        self.only_tensors(s.model, s.node.input(1))?;
        let join = match op {
            "ConcatFromSequence" => {
                let axis =
                    s.int("axis")?.ok_or_else(|| invalid!("expected an axis, found none"))?;
                Some(Join { axis, stack: s.flag("new_axis")? })
            }
            _ => None,
        };
        Ok(match (op, join, self.sequence(id)?) {
            (_, Some(join), Sequence::List(items, _)) => join.of(s, &items),
            (_, Some(join), Sequence::Joined(done)) if join == done => id,
            (_, Some(_), Sequence::Split(_)) => {
                return Err(unsupported!("it joins a split's parts"));
            }
            ("SequenceLength", _, Sequence::List(items, _)) => {
                s.constant(Tensor::scalar(items.len() as i64))
            }
            ("SequenceLength", _, Sequence::Split(split)) => {
                let count = split.count(s);
                reshape(s, count, &[])
            }
            (_, _, Sequence::List(items, _)) if self.number(s.model, s.input(1)?).is_some() => {
                items[self.position(s, 1, items.len(), 0)?]
            }
            (_, _, Sequence::List(items, _)) => {
                let x = Join { axis: 0, stack: true }.of(s, &items);
                Split { x, axis: 0, sizes: None, keep_axis: false }.at(s, s.input(1)?)
            }
            (_, _, Sequence::Split(split)) => split.at(s, s.input(1)?),
            _ => return Err(unsupported!("{LOOPS}")),
        })
    }

    /// A Loop that carries tensors in place of sequences, and the nodes that join them after it.
    fn repeat(&mut self, model: &mut Model, node: &mut Node) -> Result<Vec<Node>> {
        let mut attributes = std::mem::take(&mut node.attributes);
        let Some(Attribute::Graph(body)) = attributes.0.get_mut("body") else {
            return Err(invalid!("expected a body, found none"));
        };
        let (mut inputs, mut outputs) = (node.inputs.clone(), node.outputs.clone());
        if body.inputs.len() != inputs.len() || body.outputs.len() + 1 < inputs.len() {
            return Err(invalid!("expected a body that takes and gives each carried value"));
        }
        outputs.resize(body.outputs.len().saturating_sub(1), None);
        let mut lists = Vec::new();
        for (index, input) in inputs.iter().enumerate().skip(2) {
            let Some(input) = input.filter(|id| self.sequences.contains_key(id)) else { continue };
            let join = outputs[index - 2].and_then(|id| Some((id, *self.joins.get(&id)?)));
            let (Sequence::List(items, dtype), Some((output, join))) =
                (self.sequence(input)?, join)
            else {
                return Err(unsupported!("{LOOPS}"));
            };
            if join.axis.unsigned_abs() >= LETTERS.len() as u64 {
                return Err(invalid!("expected an axis to join along, found {}", join.axis));
            }
            self.sequences.insert(body.inputs[index].value, Sequence::Carried(join));
            lists.push((index, items, dtype, output, join));
        }
        self.nodes(model, &mut body.nodes)?;

        let mut s = Speller::new(model, node, node.opset.max(OLDEST_OPSET), usize::MAX)?;
        let mut after = Vec::new();
        for (index, items, dtype, output, join) in lists.into_iter().rev() {
            let given = match self.sequences.get(&body.outputs[index - 1].value) {
                Some(Sequence::Appended { to, outputs }) if *to == body.inputs[index].value => {
                    outputs
                }
                _ => return Err(unsupported!("{LOOPS}")),
            };
            let [carried, scanned] = [(); 2].map(|()| s.model.add_value("", None));
            let before = (!items.is_empty()).then(|| join.of(&mut s, &items));
            if let [flat, _] = **given {
                let empty = s.constant(Tensor::vector(Vec::<f32>::new()).cast(dtype));
                inputs[index] = Some(before.map_or(empty, |x| join.flatten(&mut s, x).0));
                (body.outputs[index - 1], outputs[index - 2]) =
                    (port(s.model, flat), Some(carried));
            } else {
                inputs.remove(index);
                body.inputs.remove(index);
                body.outputs.remove(index - 1);
                outputs.remove(index - 2);
            }
            body.outputs.extend(given.last().map(|&id| port(s.model, id)));
            outputs.push(Some(scanned));
            after.push((join, before, carried, scanned, output));
        }
        self.only_tensors(s.model, body.outputs.iter().map(|port| port.value))?;
        self.only_tensors(s.model, inputs.iter().flatten().copied())?;
        s.nodes.push(Node { inputs, outputs, attributes, ..node.clone() });
        for (join, before, carried, scanned, output) in after {
            let joined = join.finish(&mut s, before, carried, scanned);
            s.copy(joined, output);
            self.sequences.insert(output, Sequence::Joined(join));
        }
        s.finish(&[], &[])
    }
}

fn port(model: &Model, value: ValueId) -> Port {
    Port { name: model[value].name.clone(), value, declared: Declared::default(), default: None }
}
