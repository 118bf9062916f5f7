//! Operations with several results: `Host`, `If` and `Loop`. Subgraphs are scheduled into the
//! same frame and slots, so they read what they capture where it lies.

use std::mem::{replace, take};

use itertools::{Itertools, izip};
use pellucid_ir::{Graph, Host, If, NodeId, Type};
use pellucid_microkernel::Operand;
use pellucid_tensor::Dim;

use crate::builder::Builder;
use crate::data::{BufferId, Carried, Error, Home, Loop, Receiver, Scanned, Step};
use crate::values::Values;
use crate::view::{Base, View};
use crate::{caches, walk};

pub fn host(
    builder: &mut Builder,
    values: &mut Values<'_>,
    id: NodeId,
    host: &Host,
) -> Result<(), Error> {
    let (graph, results) = (values.graph, Results::new(builder, &host.results));
    let stored = graph.consumers(id).sorted_by_key(|&id| graph[id].position).collect_vec();
    let index = values.end_kernel_as(host.node.op.to_lowercase(), builder, &[id], &stored);
    let inputs = values.operands(id).iter().map(|view| builder.operand(view)).collect();
    let receivers = results.receivers(builder);
    let step = Step::Host { index, node: host.node.clone(), inputs, results: receivers };
    results.finish(builder, values, id, step);
    Ok(())
}

pub fn branch(
    builder: &mut Builder,
    values: &mut Values<'_>,
    id: NodeId,
    branch: &If,
) -> Result<(), Error> {
    let (operands, results) = (values.operands(id), Results::new(builder, &branch.results));
    let [yes, no] = [0, 1].map(|which| {
        let graph = &branch.branches[which];
        nested(builder, (id, which), |builder| {
            let mut inner = enter(builder, graph, Vec::new(), &operands[1..]);
            walk::nodes(builder, &mut inner)?;
            Ok(graph.outputs.iter().map(|&id| builder.operand(&inner[id])).collect_vec())
        })
    });
    let (bodies, receivers) = ([yes?, no?], results.receivers(builder));
    let branches = bodies.map(|(mut steps, outputs)| {
        steps.extend(izip!(outputs, receivers.clone()).map(|(from, to)| Step::Copy { from, to }));
        steps
    });
    let step = Step::If { condition: builder.address(&operands[0]), branches };
    results.finish(builder, values, id, step);
    Ok(())
}

pub fn repeat(
    builder: &mut Builder,
    values: &mut Values<'_>,
    id: NodeId,
    repeat: &pellucid_ir::Loop,
) -> Result<(), Error> {
    let (operands, results) = (values.operands(id), Results::new(builder, &repeat.results));
    let (initial, captured) = operands[2..].split_at(repeat.carried);
    let (steps, body) = nested(builder, (id, 0), |builder| body(builder, repeat, captured))?;

    let empty_shapes = repeat.results[repeat.carried..].iter().map(|stacked| {
        let known = |dim: &&Dim| builder.frame.knows(dim);
        let slice =
            stacked.shape[1..].iter().map(|dim| Some(dim).filter(known).unwrap_or(&Dim::ZERO));
        let shape = [&Dim::ZERO].into_iter().chain(slice).cloned().collect_vec();
        builder.frame.sizes(&shape)
    });
    let empty_shapes = empty_shapes.collect_vec();
    let initial = initial.iter().map(|view| builder.operand(view)).collect_vec();
    let mut receivers = results.receivers(builder);
    let scanned = izip!(body.slices, empty_shapes, receivers.split_off(repeat.carried))
        .map(|(slice, empty_shape, result)| Scanned { slice, empty_shape, result });
    let carried = izip!(initial, body.homes, receivers).map(|(initial, home, result)| Carried {
        initial,
        home,
        result,
    });
    let step = Step::Loop(Box::new(Loop {
        trips: builder.address(&operands[0]),
        condition: builder.address(&operands[1]),
        counter: body.counter,
        carried: carried.collect(),
        body: steps,
        again: body.again.address,
        scanned: scanned.collect(),
    }));
    results.finish(builder, values, id, step);
    Ok(())
}

/// What the step of a loop gives its body, and takes from it.
struct Body {
    counter: Receiver,
    homes: Vec<Home>,
    again: Operand,
    slices: Vec<Operand>,
}

fn body(
    builder: &mut Builder,
    repeat: &pellucid_ir::Loop,
    captured: &[View],
) -> Result<Body, Error> {
    let graph = &repeat.body;
    let fed = graph.input_types().take(1 + repeat.carried).map(|ty| receive(builder, ty));
    let (mut buffers, fed): (Vec<_>, Vec<_>) = fed.unzip();
    let counter = buffers.remove(0);
    let mut inner = enter(builder, graph, fed.clone(), captured);
    let (next, scanned) = graph.outputs[1..].split_at(repeat.carried);
    let grow = |(&past, &present)| caches::growing(builder, &mut inner, past, present);
    let caches = graph.inputs[1..].iter().zip(next).map(grow).collect_vec();
    if caches.iter().any(Option::is_some) {
        builder.begin_epoch();
    }
    walk::nodes(builder, &mut inner)?;

    let homes_memory: Vec<_> = fed.iter().map(|view| view.base.memory()).collect();
    let mut homes = Vec::new();
    for (buffer, own, cache, &next) in izip!(buffers, &fed[1..], caches, next) {
        // A home is read by the next iteration, so it shares its slot with nothing in the body.
        builder.touch(buffer.buffer);
        let next = &inner[next];
        let stays =
            next.base.memory() == own.base.memory() && next.is_plain() && next.ty() == own.ty();
        homes.push(match cache {
            Some(cache) => Home::Cache { cache, shape: buffer.shape },
            None if stays => Home::Buffer { buffer, next: None },
            // Homes are overwritten one by one, so what lies in one is first set aside.
            None if homes_memory.contains(&next.base.memory()) => {
                Home::Buffer { buffer, next: Some(set_aside(builder, next)) }
            }
            None => Home::Buffer { buffer, next: Some(builder.operand(next)) },
        });
    }
    let again = builder.operand(&inner[graph.outputs[0]]);
    let slices = scanned.iter().map(|&id| builder.operand(&inner[id])).collect();
    Ok(Body { counter, homes, again, slices })
}

/// Copies a value to a buffer of its own.
fn set_aside(builder: &mut Builder, view: &View) -> Operand {
    let (from, (to, copy)) = (builder.operand(view), receive(builder, &view.ty()));
    builder.steps.push(Step::Copy { from, to });
    builder.begin_epoch();
    builder.operand(&copy)
}

/// A buffer that a step fills, and the value in it.
fn receive(builder: &mut Builder, ty: &Type) -> (Receiver, View) {
    let buffer = builder.buffer(ty);
    (builder.receiver(buffer, ty), View::dense(Base::Buffer(buffer), ty, None))
}

/// The steps that `schedule` makes. The sizes that it comes to know are forgotten after it.
fn nested<T>(
    builder: &mut Builder,
    subgraph: (NodeId, usize),
    schedule: impl FnOnce(&mut Builder) -> Result<T, Error>,
) -> Result<(Vec<Step>, T), Error> {
    let (known, handle) = (builder.frame.known.clone(), builder.frame.handle);
    let outer_steps = take(&mut builder.steps);
    builder.within.push(subgraph);
    let made = schedule(builder)?;
    builder.within.pop();
    walk::all_checked(builder, &known.pending)?;
    (builder.frame.known, builder.frame.handle) = (known, handle);
    Ok((replace(&mut builder.steps, outer_steps), made))
}

/// Begins a subgraph. `inputs` are the buffers that its step fills, which are the latest made.
fn enter<'g>(
    builder: &mut Builder,
    graph: &'g Graph,
    mut inputs: Vec<View>,
    captured: &[View],
) -> Values<'g> {
    let first_buffer = builder.schedule.buffers.len() - inputs.len();
    for (ty, view) in graph.input_types().skip(inputs.len()).zip(captured) {
        if *ty == view.ty() {
            inputs.push(view.clone());
        } else {
            // The copy binds or checks the sizes that the subgraph spells in another way.
            let (from, (to, copy)) = (builder.operand(view), receive(builder, ty));
            builder.steps.push(Step::Copy { from, to });
            inputs.push(copy);
        }
    }
    walk::enter(builder, graph);
    Values::new(graph, inputs, first_buffer)
}

/// The buffers of a node's results. Their lives begin before those of its subgraphs.
struct Results<'a> {
    types: &'a [Type],
    buffers: Vec<BufferId>,
}

impl<'a> Results<'a> {
    fn new(builder: &mut Builder, types: &'a [Type]) -> Self {
        Self { types, buffers: types.iter().map(|ty| builder.buffer(ty)).collect() }
    }

    /// Binds their symbols, which the subgraphs must not have seen.
    fn receivers(&self, builder: &mut Builder) -> Vec<Receiver> {
        izip!(&self.buffers, self.types).map(|(&buffer, ty)| builder.receiver(buffer, ty)).collect()
    }

    fn finish(self, builder: &mut Builder, values: &mut Values<'_>, id: NodeId, step: Step) {
        // All that a subgraph reads is read again by its next iteration.
        let operands =
            values.graph[id].inputs.iter().filter_map(|&input| match values[input].base {
                Base::Buffer(buffer) => Some(buffer),
                Base::Pointer(_) | Base::Constant(_) | Base::Encoded(_) => None,
            });
        operands.chain(self.buffers.iter().copied()).for_each(|buffer| builder.touch(buffer));
        builder.steps.push(step);
        builder.begin_epoch();
        let view = |(buffer, ty)| View::dense(Base::Buffer(buffer), ty, None);
        values.results.insert(id, izip!(self.buffers, self.types).map(view).collect());
    }
}
