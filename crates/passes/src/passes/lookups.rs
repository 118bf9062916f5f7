use itertools::Itertools;
use pellucid_ir::{Func, Graph, NodeId, Op, Type, evaluate};
use pellucid_tensor::{DType, Dim, Tensor};

use crate::Declined::{Because, NoMatch};
use crate::constants::{splat, stored};
use crate::pass::{only_if, require};
use crate::pattern::{is_from_images, map};
use crate::quantized::viewed;
use crate::{Draft, Outcome, Pass};

pub const PASS: Pass = Pass::new(
    "lookups",
    "computes what lies between a dequantizer and a quantizer ahead, for all 256 levels",
    rule,
);

const LEVELS: usize = 256;

/// How many nodes are visited for one table, so that the time stays linear.
const MOST_VISITS: usize = 100;

/// A quantizer of a function of one 8-bit tensor, or of a concatenation of such functions.
fn rule(graph: &Graph, id: NodeId) -> Outcome {
    let dtype = graph[id].ty.dtype;
    let [floats] = map(graph, id, Func::Cast(dtype))?;
    only_if(is_byte(dtype) && graph[floats].ty.dtype == DType::F32)?;
    let table = |part| Search { graph, part, visits: 0 }.of_map(id);
    let (first, mut draft) = (table(0)?, Draft::new(graph));
    let Some(concat) = first.source.concat.map(|concat| &graph[concat]) else {
        let result = first.look_up(graph, &mut draft)?;
        return Ok(draft.finish(result));
    };
    let parts = (0..concat.inputs.len()).map(|part| table(part)?.look_up(graph, &mut draft));
    let parts: Vec<_> = parts.try_collect()?;
    draft.finish_with(concat.op.clone(), &parts)
}

fn is_byte(dtype: DType) -> bool {
    matches!(dtype, DType::U8 | DType::I8)
}

/// A node as a function of an 8-bit tensor.
struct Table {
    source: Source,
    /// One for each byte.
    entries: Tensor,
}

#[derive(Clone, PartialEq)]
struct Source {
    levels: NodeId,
    /// From the outermost inwards.
    views: Vec<NodeId>,
    /// The concatenation on the way, of which the table tells of one part.
    concat: Option<NodeId>,
}

impl Table {
    fn look_up(self, graph: &Graph, draft: &mut Draft) -> Outcome<NodeId> {
        let Self { source: Source { levels, views, .. }, entries } = self;
        if entries == every_level(graph[levels].ty.dtype) {
            return viewed(graph, draft, levels, &views);
        }
        // Only slices spare it work.
        let slices = views.iter().rev().take_while(|&&view| matches!(graph[view].op, Op::Slice(_)));
        let (after, before) = views.split_at(views.len() - slices.count());
        let image = graph[levels].ty.rank() == 4 && is_from_images(graph, levels);
        let operands = [viewed(graph, draft, levels, before)?, draft.constant(entries)];
        let result = draft.add(Op::Lookup { image }, &operands)?;
        viewed(graph, draft, result, after)
    }
}

/// In the order of their bytes.
fn every_level(dtype: DType) -> Tensor {
    Tensor::vector((0..=u8::MAX).collect()).cast(dtype)
}

struct Search<'a> {
    graph: &'a Graph,
    /// The part of a concatenation to follow.
    part: usize,
    visits: usize,
}

impl Search<'_> {
    fn of(&mut self, id: NodeId) -> Outcome<Table> {
        self.visits += 1;
        only_if(self.visits <= MOST_VISITS)?;
        let node = &self.graph[id];
        match node.op {
            Op::Lookup { .. } => self.of_lookup(id),
            ref op if op.is_view() => {
                let mut table = self.of(node.inputs[0])?;
                only_if(table.source.concat.is_none())?;
                table.source.views.insert(0, id);
                Ok(table)
            }
            _ if is_byte(node.ty.dtype) => {
                let source = Source { levels: id, views: Vec::new(), concat: None };
                Ok(Table { source, entries: every_level(node.ty.dtype) })
            }
            Op::Map(_) => self.of_map(id),
            Op::Concat(_) => {
                let mut table = self.of(*node.inputs.get(self.part).ok_or(NoMatch)?)?;
                only_if(table.source.concat.replace(id).is_none()).map(|()| table)
            }
            _ => Err(NoMatch),
        }
    }

    /// An earlier rewrite's, which this one takes in.
    fn of_lookup(&mut self, id: NodeId) -> Outcome<Table> {
        let node = &self.graph[id];
        let Table { source, entries } = self.of(node.inputs[0])?;
        let outer = self.graph.constant(node.inputs[1]).ok_or(NoMatch)?.load()?;
        let bytes = entries.bytes().iter().map(|&byte| outer.bytes()[usize::from(byte)]);
        Ok(Table { source, entries: Tensor::vector(bytes.collect()).cast(node.ty.dtype) })
    }

    fn of_map(&mut self, id: NodeId) -> Outcome<Table> {
        let (graph, mut sources, mut operands) = (self.graph, Vec::new(), Vec::new());
        let node = &graph[id];
        for &x in &node.inputs {
            operands.push(match number(graph, x) {
                Ok(number) => number,
                Err(_) => {
                    only_if(graph[x].ty.shape == node.ty.shape)?;
                    let Table { source, entries } = self.of(x)?;
                    sources.push(source);
                    entries
                }
            });
        }
        require(sources.iter().all_equal(), "it depends on several tensors")?;
        let source = sources.pop().ok_or(NoMatch)?;
        let ty = Type::new(node.ty.dtype, vec![Dim::from(LEVELS)]);
        let entries = evaluate(&node.op, &operands.iter().collect_vec(), &ty);
        let entries = entries.or(Err(Because("it fails for some level")))?.ok_or(NoMatch)?;
        Ok(Table { source, entries })
    }
}

/// The one number that all elements of a constant are, with every bit of it.
fn number(graph: &Graph, id: NodeId) -> Outcome<Tensor> {
    splat(graph, id)?;
    let tensor = stored(graph, id)?.load()?;
    let first = tensor.bytes()[..tensor.dtype().size()].to_vec();
    Tensor::from_bytes(tensor.dtype(), &[], first).or(Err(NoMatch))
}
