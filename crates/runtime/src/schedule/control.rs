//! Operations with several results: `Host`, `If` and `Loop`. Subgraphs are scheduled into the
//! same frame and slots, so they read what they capture where it lies.

use itertools::Itertools;
use pellucid_ir::{Graph, NodeId, Op, Type};
use pellucid_tensor::Dim;

use super::builder::{Builder, Walk};
use super::view::{Base, View};
use super::{BufferId, Loop, Operand, Receiver, Register, Step};
use crate::Error;

impl Builder<'_> {
    pub fn control(&mut self, walk: &mut Walk<'_>, id: NodeId) -> Result<(), Error> {
        let (node, operands) = (&walk.graph[id], walk.operands(id));
        let types = node.op.results().unwrap_or_default();
        // Their lives begin before a subgraph's, and their symbols are bound after it.
        let buffers = types.iter().map(|ty| self.buffer(ty)).collect_vec();
        let results = |this: &mut Self| {
            this.handle = node.handle;
            types.iter().zip(&buffers).map(|(ty, &buffer)| this.receiver(buffer, ty)).collect_vec()
        };
        let step = match &node.op {
            Op::If(branch) => {
                let [yes, no] = branch
                    .branches
                    .each_ref()
                    .map(|graph| self.subgraph(graph, &[], &operands[1..]));
                let (bodies, results) = ([yes?, no?], results(self));
                let branches = bodies.map(|Body { mut steps, outputs, .. }| {
                    steps.extend(
                        outputs
                            .into_iter()
                            .zip(results.clone())
                            .map(|(from, to)| Step::Copy { from, to }),
                    );
                    steps
                });
                Step::If { condition: self.address(&operands[0]), branches }
            }
            Op::Loop(repeat) => {
                let (carried, captured) = operands[2..].split_at(repeat.carried);
                let scanned = &repeat.results[repeat.carried..];
                let types = repeat.body.input_types().take(1 + repeat.carried).collect_vec();
                let Body { inputs, steps: body, outputs } =
                    self.subgraph(&repeat.body, &types, captured)?;
                Step::Loop(Box::new(Loop {
                    trips: self.address(&operands[0]),
                    condition: self.address(&operands[1]),
                    initial: carried.iter().map(|view| self.operand(view)).collect(),
                    inputs,
                    body,
                    outputs,
                    empty_shapes: scanned.iter().map(|ty| self.empty_shape(ty)).collect(),
                    results: results(self),
                }))
            }
            Op::Host(host) => {
                self.name = host.node.op.to_lowercase();
                let stored = walk
                    .graph
                    .consumers(id)
                    .sorted_by_key(|&id| walk.graph[id].position)
                    .collect_vec();
                let index = self.end_kernel(walk, &[id], &stored);
                let inputs = operands.iter().map(|view| self.operand(view)).collect();
                Step::Host { index, node: host.node.clone(), inputs, results: results(self) }
            }
            op => return Err(Error::internal(format!("{} has one result", op.name()))),
        };
        // All that a subgraph reads is read again by its next iteration.
        for view in &operands {
            self.address(view);
        }
        buffers.iter().for_each(|&buffer| self.touch(buffer));
        self.steps.push(step);
        self.begin_epoch();
        let views = types
            .iter()
            .zip(&buffers)
            .map(|(ty, &buffer)| View::dense(Base::Buffer(buffer), ty, None));
        walk.results.insert(id, views.collect());
        Ok(())
    }

    fn empty_shape(&mut self, scanned: &Type) -> Vec<Register> {
        let size =
            |(axis, dim)| self.size(if axis > 0 && self.knows(dim) { dim } else { &Dim::ZERO });
        scanned.shape.iter().enumerate().map(size).collect()
    }

    fn receiver(&mut self, buffer: BufferId, ty: &Type) -> Receiver {
        Receiver { dtype: ty.dtype, buffer, shape: self.bind_shape(&ty.shape), handle: self.handle }
    }

    /// The graph's first inputs, of the types `fed`, are filled by the step that runs it.
    fn subgraph(&mut self, graph: &Graph, fed: &[&Type], captured: &[View]) -> Result<Body, Error> {
        let (scope, steps) = (self.scope.clone(), std::mem::take(&mut self.steps));
        let receive = |this: &mut Self, ty: &Type| {
            let buffer = this.buffer(ty);
            (this.receiver(buffer, ty), View::dense(Base::Buffer(buffer), ty, None))
        };
        let (inputs, mut views): (Vec<_>, Vec<_>) = fed.iter().map(|ty| receive(self, ty)).unzip();
        for (ty, view) in graph.input_types().skip(fed.len()).zip(captured) {
            if *ty == view.ty() {
                views.push(view.clone());
                continue;
            }
            let (from, (to, copy)) = (self.operand(view), receive(self, ty));
            self.steps.push(Step::Copy { from, to });
            views.push(copy);
        }
        let mut walk = Walk::new(graph, views);
        self.enter(graph);
        self.nodes(&mut walk)?;
        let outputs = graph.outputs.iter().map(|id| self.operand(&walk.views[id])).collect();
        self.scope = scope;
        Ok(Body { inputs, steps: std::mem::replace(&mut self.steps, steps), outputs })
    }
}

struct Body {
    inputs: Vec<Receiver>,
    steps: Vec<Step>,
    outputs: Vec<Operand>,
}
