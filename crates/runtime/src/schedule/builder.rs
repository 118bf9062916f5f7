//! Walks a graph in order, and keeps track of where each value lies.

use itertools::Itertools;
use pellucid_ir::{Domain, Graph, KernelId, NodeId, Op, Type, volume};
use pellucid_source::{Handle, ValueId};
use pellucid_tensor::Dim;
use rustc_hash::{FxHashMap, FxHashSet};

use super::compiler::{Compiler, contents};
use super::sizes::Scope;
use super::slots::{self, Life};
use super::view::{Base, View, estimate};
use super::{
    Address, Buffer, BufferId, Growth, Input, Kernel, Launch, Operand, Register, Schedule, Step,
};
use crate::Error;

/// A kernel's name lists this many of its operations.
const NAMED_OPERATIONS: usize = 6;

pub struct Builder<'a> {
    pub compiler: &'a mut Compiler,
    tapped: &'a FxHashSet<ValueId>,
    pub schedule: Schedule,
    pub scope: Scope,
    /// Those of the graph or subgraph that is being scheduled.
    pub steps: Vec<Step>,
    /// The node that is being scheduled.
    pub handle: Option<Handle>,
    /// The name and the launches of the kernel that is being put together.
    pub name: String,
    pub launches: Vec<Launch>,
    lives: Vec<Life>,
    /// Advances with each node. Buffers that are used at the same time never share memory.
    clock: usize,
    constants: FxHashMap<usize, Register>,
}

/// One graph, as far as it has been scheduled.
pub struct Walk<'g> {
    pub graph: &'g Graph,
    pub views: FxHashMap<NodeId, View>,
    /// The results of operations that have several.
    pub results: FxHashMap<NodeId, Vec<View>>,
    pub outputs: FxHashSet<NodeId>,
    /// Concatenations whose first operand is already where it belongs.
    pub appended: FxHashMap<NodeId, View>,
    /// Views whose origins some kernel has been offered.
    offered: FxHashSet<NodeId>,
    /// The origins that some kernel has, or will have because it does their work.
    attributed: FxHashSet<Handle>,
}

impl<'g> Walk<'g> {
    pub fn new(graph: &'g Graph, inputs: Vec<View>) -> Self {
        let nodes = graph.ids().map(|id| &graph[id]);
        let workers = nodes.filter(|node| !node.op.is_view() && !node.inputs.is_empty());
        Self {
            graph,
            views: graph.inputs.iter().copied().zip(inputs).collect(),
            results: FxHashMap::default(),
            outputs: graph.outputs.iter().copied().collect(),
            appended: FxHashMap::default(),
            offered: FxHashSet::default(),
            attributed: workers.flat_map(|node| node.origins.iter().copied()).collect(),
        }
    }

    pub fn operands(&self, id: NodeId) -> Vec<View> {
        self.graph[id].inputs.iter().map(|input| self.views[input].clone()).collect()
    }

    /// The origins of some nodes, and those of the views that they read which no other kernel has.
    /// Those of the last node come last.
    fn handles(&mut self, members: &[NodeId]) -> Vec<Handle> {
        let graph = self.graph;
        let mut handles = Vec::new();
        for &member in members {
            for mut id in graph[member].inputs.iter().copied() {
                while graph[id].op.is_view() && self.offered.insert(id) {
                    handles
                        .extend(graph[id].origins.iter().filter(|&&h| self.attributed.insert(h)));
                    id = graph[id].inputs[0];
                }
            }
            self.attributed.extend(&graph[member].origins);
            handles.extend(&graph[member].origins);
        }
        let last = members.last().and_then(|&id| graph[id].origins.last());
        handles
            .into_iter()
            .sorted_by_key(|&handle: &Handle| (Some(&handle) == last, handle))
            .dedup()
            .collect()
    }
}

impl<'a> Builder<'a> {
    pub fn new(compiler: &'a mut Compiler, tapped: &'a FxHashSet<ValueId>) -> Self {
        let mut this = Self {
            compiler,
            tapped,
            schedule: Schedule::default(),
            scope: Scope::default(),
            steps: Vec::new(),
            handle: None,
            name: String::new(),
            launches: Vec::new(),
            lives: Vec::new(),
            clock: 0,
            constants: FxHashMap::default(),
        };
        this.size(&Dim::ZERO);
        this
    }

    /// `positions` are those of the graph's inputs among the model's.
    pub fn main(
        mut self,
        graph: &Graph,
        positions: &[usize],
        pairs: &[(usize, usize)],
    ) -> Result<Schedule, Error> {
        let mut inputs = Vec::new();
        for (ty, &index) in graph.input_types().zip(positions) {
            let (pointer, shape) = (self.register(0), self.bind_shape(&ty.shape));
            self.schedule.inputs.push(Input { index, pointer, shape });
            inputs.push(View::dense(Base::Pointer(pointer), ty, None));
        }
        let mut walk = Walk::new(graph, inputs);
        self.enter(graph);
        let grown = self.grow(&mut walk, positions, pairs);
        self.nodes(&mut walk)?;
        for (index, &id) in graph.outputs.iter().enumerate() {
            let output =
                (!grown.contains(&index)).then(|| self.output(&mut walk, id)).transpose()?;
            self.schedule.outputs.push(output);
        }
        self.schedule.slots = slots::assign(&mut self.schedule.buffers, &self.lives);
        Ok(Schedule { steps: self.steps, ..self.schedule })
    }

    /// Begins a graph whose inputs have been bound.
    pub fn enter(&mut self, graph: &Graph) {
        self.scope.pending.extend(graph.checks.iter().unique_by(|(check, _)| check).cloned());
        self.begin_epoch();
    }

    /// Lays out in place each carried input that its output appends to. Returns those outputs.
    fn grow(
        &mut self,
        walk: &mut Walk<'_>,
        positions: &[usize],
        pairs: &[(usize, usize)],
    ) -> Vec<usize> {
        let (graph, mut grown) = (walk.graph, Vec::new());
        for (pair, &(output, input)) in pairs.iter().enumerate() {
            let Some(position) = positions.iter().position(|&position| position == input) else {
                continue;
            };
            let (past, present) = (graph.inputs[position], graph.outputs[output]);
            let (&Op::Concat(axis), ty) = (&graph[present].op, &graph[present].ty) else {
                continue;
            };
            if graph[present].inputs[0] != past || !self.knows(&ty.shape[axis]) {
                continue;
            }
            let (pointer, length, symbol) =
                (self.register(0), self.size(&ty.shape[axis]), self.fresh_symbol());
            let capacity = self.bind_symbol(&symbol);
            self.schedule.growths.push(Growth { pair, input, axis, pointer, length, capacity });
            let mut room = ty.clone();
            room.shape[axis] = symbol.into();
            let room = View::dense(Base::Pointer(pointer), &room, None);
            walk.views.insert(past, room.narrow(axis, &Dim::ZERO, &graph[past].ty.shape[axis]));
            walk.appended.insert(present, room.narrow(axis, &Dim::ZERO, &ty.shape[axis]));
            grown.push(output);
        }
        if !grown.is_empty() {
            self.steps.push(Step::Grow);
            self.begin_epoch();
        }
        grown
    }

    /// A buffer that holds just this value, in plain order, for the caller to keep.
    fn output(&mut self, walk: &mut Walk<'_>, id: NodeId) -> Result<(BufferId, Operand), Error> {
        let mut view = walk.views[&id].clone();
        let whole = |buffer: BufferId| self.lives[buffer].bytes <= estimate(&bytes(&view.ty()));
        if !matches!(view.base, Base::Buffer(buffer) if whole(buffer) && view.offset == Dim::ZERO && view.is_dense(None))
        {
            self.begin_kernel(walk.graph, &[id]);
            self.name = "copy".into();
            view = self.copy_of(&view, None)?;
            self.end_kernel(walk, &[id], &[]);
        }
        let Base::Buffer(buffer) = view.base else {
            return Err(Error::internal("a copy is in no buffer"));
        };
        self.schedule.buffers[buffer].escapes = true;
        Ok((buffer, self.operand(&view)))
    }

    pub fn nodes(&mut self, walk: &mut Walk<'_>) -> Result<(), Error> {
        let (graph, order) = (walk.graph, walk.graph.order());
        let kernels: std::collections::HashMap<KernelId, Vec<NodeId>> =
            order.iter().filter_map(|&id| Some((graph[id].kernel?, id))).into_group_map();
        for id in order {
            let members =
                graph[id].kernel.map_or(std::slice::from_ref(&id), |kernel| &kernels[&kernel]);
            if members.last() == Some(&id) {
                self.begin_kernel(graph, members);
                self.unit(walk, members)?;
            }
        }
        Ok(())
    }

    /// Schedules one kernel, or one node that needs none.
    fn unit(&mut self, walk: &mut Walk<'_>, members: &[NodeId]) -> Result<(), Error> {
        let (id, node) = (members[0], &walk.graph[members[0]]);
        if Domain::of(walk.graph, id).is_some() {
            return self.fused(walk, members);
        }
        let view = match &node.op {
            Op::Host(_) | Op::If(_) | Op::Loop(_) => return self.control(walk, id),
            Op::Input(_) => walk.views[&id].clone(),
            Op::Result(index) => walk.results[&node.inputs[0]][*index].clone(),
            Op::Constant(tensor) => View::dense(Base::Constant(tensor.clone()), &node.ty, None),
            Op::Dims(_, dims) => {
                let (view, sizes) = (
                    self.allocate(&node.ty, None),
                    dims.iter().map(|dim| self.size(dim)).collect(),
                );
                let [pointer, _] = self.address(&view);
                self.steps.push(Step::WriteSizes { pointer, sizes });
                view
            }
            Op::Measure(symbol) => {
                let view = walk.views[&node.inputs[0]].clone();
                let (from, to) = (self.address(&view), self.bind_symbol(symbol));
                self.steps.push(Step::Measure {
                    from,
                    symbol: symbol.clone(),
                    to,
                    handle: node.handle,
                });
                self.begin_epoch();
                view
            }
            op if op.is_view() => {
                let operand = &walk.views[&node.inputs[0]];
                match operand.apply(op, &node.ty.shape) {
                    Some(view) => view,
                    None => match contents(operand) {
                        Some(tensor) => View::dense(Base::Constant(tensor), &node.ty, None),
                        None => View::dense(self.copy_of(operand, None)?.base, &node.ty, None),
                    },
                }
            }
            _ => self.movement(walk, id)?,
        };
        let kernel = (!self.launches.is_empty()).then(|| self.end_kernel(walk, members, members));
        self.observe(&node.values, kernel, &view);
        walk.views.insert(id, view);
        Ok(())
    }

    pub fn begin_kernel(&mut self, graph: &Graph, members: &[NodeId]) {
        self.clock += 1;
        self.handle = members.iter().find_map(|&id| graph[id].handle);
        let more = (members.len() > NAMED_OPERATIONS).then_some("..");
        self.name = members
            .iter()
            .take(NAMED_OPERATIONS)
            .map(|&id| graph[id].op.name())
            .chain(more)
            .join("+");
    }

    /// Makes a kernel of the launches so far, and returns its index.
    pub fn end_kernel(
        &mut self,
        walk: &mut Walk<'_>,
        members: &[NodeId],
        stored: &[NodeId],
    ) -> usize {
        let (index, launches) = (self.schedule.kernels.len(), std::mem::take(&mut self.launches));
        self.schedule.kernels.push(Kernel {
            name: std::mem::take(&mut self.name),
            handles: walk.handles(members),
            values: stored.iter().flat_map(|&id| walk.graph[id].values.iter().copied()).collect(),
            code: launches.iter().map(|launch| launch.code.clone()).collect(),
        });
        if !launches.is_empty() {
            self.steps.push(Step::Kernel { index, launches });
        }
        index
    }

    pub fn is_tapped(&self, values: &[ValueId]) -> bool {
        values.iter().any(|value| self.tapped.contains(value))
    }

    pub fn observe(&mut self, values: &[ValueId], kernel: Option<usize>, view: &View) {
        if self.is_tapped(values) {
            let values =
                values.iter().copied().filter(|value| self.tapped.contains(value)).collect();
            let tensor = self.operand(view);
            self.steps.push(Step::Observe { values, kernel, tensor });
        }
    }

    /// A buffer whose life begins now.
    pub fn buffer(&mut self, ty: &Type) -> BufferId {
        let pointer = self.register(0);
        self.schedule.buffers.push(Buffer { pointer, slot: 0, escapes: false });
        self.lives.push(Life { first: self.clock, last: self.clock, bytes: estimate(&bytes(ty)) });
        self.lives.len() - 1
    }

    pub fn allocate(&mut self, ty: &Type, layout: Option<&[usize]>) -> View {
        let (buffer, bytes) = (self.buffer(ty), self.size(&bytes(ty)));
        self.steps.push(Step::Allocate { buffer, bytes });
        View::dense(Base::Buffer(buffer), ty, layout)
    }

    /// Keeps a buffer alive until now.
    pub fn touch(&mut self, buffer: BufferId) {
        self.lives[buffer].last = self.clock;
    }

    pub fn address(&mut self, view: &View) -> Address {
        let base = match &view.base {
            &Base::Pointer(register) => register,
            &Base::Buffer(buffer) => {
                self.touch(buffer);
                self.schedule.buffers[buffer].pointer
            }
            Base::Constant(tensor) => {
                let address = tensor.bytes().as_ptr() as usize;
                self.schedule.constants.push(tensor.clone());
                let register = self
                    .constants
                    .get(&address)
                    .copied()
                    .unwrap_or_else(|| self.register(address as i64));
                *self.constants.entry(address).or_insert(register)
            }
        };
        [base, self.size(&(&view.offset * view.dtype.size()))]
    }

    pub fn operand(&mut self, view: &View) -> Operand {
        Operand {
            dtype: view.dtype,
            address: self.address(view),
            shape: view.shape.iter().map(|len| self.size(len)).collect(),
            strides: view.strides.iter().map(|stride| self.size(stride)).collect(),
        }
    }

    /// The same elements in dense memory of this layout, copied if they are not.
    pub fn dense(&mut self, view: &View, layout: Option<&[usize]>) -> Result<View, Error> {
        if view.is_dense(layout) { Ok(view.clone()) } else { self.copy_of(view, layout) }
    }

    fn copy_of(&mut self, view: &View, layout: Option<&[usize]>) -> Result<View, Error> {
        let copy = self.allocate(&view.ty(), layout);
        self.copy(view, &copy)?;
        Ok(copy)
    }
}

fn bytes(ty: &Type) -> Dim {
    volume(&ty.shape) * ty.dtype.size()
}
