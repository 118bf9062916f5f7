//! The schedule of a whole model: its inputs, caches and outputs.

use pellucid_ir::{Graph, NodeId};
use pellucid_source::ValueId;
use rustc_hash::FxHashMap;

use crate::builder::Builder;
use crate::data::{COPY, CacheId, Error, Input, Output, Schedule, Source};
use crate::values::Values;
use crate::view::{Base, View};
use crate::{caches, moves, walk};

/// What a schedule is for, besides its graph.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// The position of each of the graph's inputs among the model's.
    pub positions: &'a [usize],
    /// The values to observe. They add stores to kernels, and change nothing else.
    pub tapped: &'a [ValueId],
    /// The outputs that a decoder carries, each with the model's input that it becomes.
    pub carried: &'a [(usize, usize)],
}

/// The graph has passed [`verify`](pellucid_ir::verify).
pub fn schedule(graph: &Graph, request: Request<'_>) -> Result<Schedule, Error> {
    let mut builder = Builder::default();
    builder.tapped.extend(request.tapped);
    let mut inputs = Vec::new();
    for (ty, &index) in graph.input_types().zip(request.positions) {
        let (pointer, shape) = (builder.frame.register(), builder.frame.bind_shape(&ty.shape));
        builder.schedule.inputs.push(Input { index, shape, source: Source::Caller(pointer) });
        inputs.push(View::dense(Base::Pointer(pointer), ty, None));
    }
    let mut values = Values::new(graph, inputs, 0);
    walk::enter(&mut builder, graph);
    let caches = plan_caches(&mut builder, &mut values, request);
    walk::nodes(&mut builder, &mut values)?;
    for (index, &id) in graph.outputs.iter().enumerate() {
        let pointer = |&cache: &CacheId| Base::Pointer(builder.schedule.caches[cache].pointer);
        let output = match caches.get(&index) {
            Some(cache) if pointer(cache).memory() == values[id].base.memory() => {
                Output::Cache(*cache)
            }
            _ => returned(&mut builder, &mut values, id)?,
        };
        builder.schedule.outputs.push(output);
    }
    walk::all_checked(&builder, &[])?;
    Ok(builder.finish())
}

/// The cache of each output that can be carried in place.
fn plan_caches(
    builder: &mut Builder,
    values: &mut Values<'_>,
    request: Request<'_>,
) -> FxHashMap<usize, CacheId> {
    let mut planned = FxHashMap::default();
    for &(output, input) in request.carried {
        let Some(position) = request.positions.iter().position(|&own| own == input) else {
            continue;
        };
        let (past, present) = (values.graph.inputs[position], values.graph.outputs[output]);
        let cache = caches::growing(builder, values, past, present);
        if let Some(cache) = cache.or_else(|| caches::fixed(builder, values, past, present)) {
            builder.schedule.inputs[position].source = Source::Cache(cache);
            planned.insert(output, cache);
        }
    }
    if !planned.is_empty() {
        builder.begin_epoch();
    }
    planned
}

/// A buffer that holds just this value, in row-major order, for the caller to keep.
fn returned(builder: &mut Builder, values: &mut Values<'_>, id: NodeId) -> Result<Output, Error> {
    let mut view = values[id].clone();
    if builder.filled_by(&view).is_none() {
        builder.advance(values.graph[id].handle);
        view = moves::copy_of(builder, &view, None);
        values.end_kernel_as(COPY.into(), builder, &[id], &[]);
    }
    let Base::Buffer(buffer) = view.base else { return Err(Error("a copy in no buffer".into())) };
    builder.schedule.buffers[buffer].escapes = true;
    Ok(Output::Buffer(buffer, builder.operand(&view)))
}
