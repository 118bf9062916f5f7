//! Builds core graphs from terse steps.
//!
//! Steps broadcast as ONNX does, and add nothing where they would change nothing. A node always
//! goes to the innermost graph being built, which captures outer values as it needs them.

mod arithmetic;
mod control;
mod known;
mod movement;

use std::borrow::Cow;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::fmt;

pub(crate) use arithmetic::{Operand, broadcast_shape};
pub(crate) use control::Step;
pub(crate) use known::or_guess;
use pellucid_ir::Contents;
use pellucid_ir::{Check, Graph, NodeId, Shape, TypeError};
use pellucid_source::{Handle, LimitError, Limits, ValueId};
use pellucid_tensor::Symbol;

use crate::Binding;
use crate::prelude::*;
use crate::sequence::Form;

/// The core nodes that may be made for each source node that [`Limits`] allows.
const NODES_PER_SOURCE_NODE: usize = 8;

/// A node of one of the graphs being built.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Place {
    depth: usize,
    id: NodeId,
}

/// A graph being built.
#[derive(Default)]
struct Scope {
    graph: Graph,
    values: HashMap<ValueId, NodeId>,
    sequences: HashMap<ValueId, Form<Place>>,
    /// The nodes that stand here for those of the enclosing graph.
    captured: HashMap<NodeId, NodeId>,
    /// The enclosing graph's node for each input that is an argument.
    arguments: BTreeMap<NodeId, NodeId>,
    /// The symbols that belong to this graph, and the node that binds each once there is one.
    symbols: BTreeMap<Symbol, Option<NodeId>>,
    /// The symbols that stand for large expressions.
    abbreviations: HashMap<Dim, Dim>,
    checks: std::collections::HashSet<Check>,
    contents: Contents,
    evaluated: HashMap<NodeId, Option<Tensor>>,
}

pub(crate) struct Builder {
    pub limits: Limits,
    /// The main graph, then each subgraph that is open.
    scopes: RefCell<Vec<Scope>>,
    /// For each input of the main graph, its position among the model's.
    fed: Vec<usize>,
    input_symbols: BTreeSet<Symbol>,
    assumed: HashMap<Dim, i64>,
    /// As [`Lowered::presumed`](crate::Lowered::presumed).
    pub presumed: RefCell<BTreeSet<Dim>>,
    handle: Cell<Option<Handle>>,
    nodes_made: Cell<usize>,
    symbols_made: Cell<usize>,
    /// The source values that were lowered as sequences, in any graph.
    pub sequences_made: RefCell<BTreeSet<ValueId>>,
}

/// A tensor of a graph being built. It prints as its type.
#[derive(Clone, Copy)]
pub(crate) struct Value<'a> {
    pub builder: &'a Builder,
    place: Place,
}

impl Builder {
    pub fn new(bindings: &[Binding], assumed: &[(Dim, i64)], limits: Limits) -> Self {
        let (mut fed, mut input_symbols) = (Vec::new(), BTreeSet::new());
        for (index, binding) in bindings.iter().enumerate() {
            if let Binding::Typed(ty) = binding {
                fed.push(index);
                input_symbols.extend(ty.shape.iter().flat_map(Dim::symbols));
            }
        }
        let scopes = RefCell::new(vec![Scope::default()]);
        let (presumed, handle, nodes_made, symbols_made, sequences_made) = Default::default();
        let assumed = assumed.iter().cloned().collect();
        Self {
            limits,
            scopes,
            fed,
            input_symbols,
            assumed,
            presumed,
            handle,
            nodes_made,
            symbols_made,
            sequences_made,
        }
    }

    /// The main graph, with these outputs.
    pub fn finish(&self, outputs: &[Value]) -> Result<Graph> {
        self.set_outputs(outputs)?;
        Ok(self.scope(0, |scope| std::mem::take(&mut scope.graph)))
    }

    /// Attributes the nodes that `build` makes to a source node.
    pub fn on_behalf_of<T>(&self, handle: Option<Handle>, build: impl FnOnce() -> T) -> T {
        let outer = self.handle.replace(handle);
        let built = build();
        self.handle.set(outer);
        built
    }

    pub fn lookup(&self, source: ValueId) -> Option<Value<'_>> {
        let scopes = self.scopes.borrow();
        let mut scopes = scopes.iter().enumerate().rev();
        scopes.find_map(|(depth, scope)| Some(self.value(depth, *scope.values.get(&source)?)))
    }

    /// Makes `value` the source value; only a named one can be tapped.
    pub fn define(&self, source: ValueId, value: Value, named: bool) -> Result<()> {
        let id = self.capture(value.place, self.depth())?;
        self.scope(self.depth(), |scope| {
            scope.values.insert(source, id);
            scope.graph[id].values.extend(named.then_some(source));
        });
        Ok(())
    }

    pub fn lookup_sequence(&self, source: ValueId) -> Option<Sequence<'_>> {
        let scopes = self.scopes.borrow();
        let found = scopes.iter().rev().find_map(|scope| scope.sequences.get(&source))?;
        Some(found.map(|place| Value { builder: self, place }))
    }

    /// Makes `sequence` the source value. No node holds it whole.
    pub fn define_sequence(&self, source: ValueId, sequence: &Sequence) -> Result<()> {
        if let Form::List(items, _) = sequence {
            self.count_nodes(items.len())?;
        }
        self.sequences_made.borrow_mut().insert(source);
        let held = sequence.map(|value| value.place);
        self.scope(self.depth(), |scope| scope.sequences.insert(source, held));
        Ok(())
    }

    /// The same value, for as long as the builder lives.
    pub fn adopt(&self, value: Value) -> Value<'_> {
        Value { builder: self, place: value.place }
    }

    /// Adds exactly this node.
    pub fn emit(&self, op: Op, operands: &[Value]) -> Result<Value<'_>> {
        let depth = self.depth();
        let operands = operands.iter().map(|operand| self.capture(operand.place, depth));
        let operands = operands.collect::<Result<Vec<_>>>()?;
        Ok(self.value(depth, self.add(depth, op, &operands, self.handle.get())?))
    }

    /// Adds a node that has several results, and one node for each of them.
    pub fn emit_many(&self, op: Op, operands: &[Value]) -> Result<Vec<Value<'_>>> {
        let types = op.results().unwrap_or_default().to_vec();
        let node = self.emit(op, operands)?;
        let Place { depth, id } = node.place;
        self.scope(depth, |scope| {
            for symbol in types.iter().flat_map(|ty| &ty.shape).filter_map(Dim::as_symbol) {
                if let Some(binder @ None) = scope.symbols.get_mut(symbol) {
                    *binder = Some(id);
                    scope.graph[id].pinned = true;
                }
            }
        });
        (0..types.len()).map(|index| self.emit(Op::Result(index), &[node])).collect()
    }

    pub fn constant(&self, tensor: Tensor) -> Result<Value<'_>> {
        self.emit(Op::Constant(tensor), &[])
    }

    /// An i64 vector of these elements.
    pub fn vector(&self, dims: &[Dim]) -> Result<Value<'_>> {
        self.emit(Op::Dims(vec![dims.len()], dims.to_vec()), &[])
    }

    /// The i64 vector `0..len`.
    pub fn iota(&self, len: impl Into<Dim>) -> Result<Value<'_>> {
        self.emit(Op::Iota(len.into()), &[])
    }

    /// `0..len` along `axis` of a tensor of `rank` whose other sizes are 1.
    pub fn iota_along(&self, len: impl Into<Dim>, axis: usize, rank: usize) -> Result<Value<'_>> {
        self.iota(len)?.along(axis, rank)
    }

    /// A size that the next node with several results will bind.
    pub fn fresh_size(&self) -> Dim {
        self.fresh(Symbol::size).into()
    }

    /// Refuses the node now, or the run later, unless the relation holds.
    pub fn check(
        &self,
        what: impl Into<Cow<'static, str>>,
        found: impl Into<Dim>,
        relation: Relation,
        expected: impl Into<Dim>,
    ) -> Result<()> {
        let check = Check::new(what, found, relation, expected);
        match check.decided() {
            Some(true) => {}
            Some(false) => return Err(TypeError::Size(Box::new(check)).into()),
            None => self.scope(self.depth(), |scope| scope.check(check, self.handle.get())),
        }
        Ok(())
    }

    fn fresh(&self, kind: fn(&str) -> Symbol) -> Symbol {
        loop {
            let number = self.symbols_made.replace(self.symbols_made.get() + 1);
            let symbol = kind(&format!("n{number}"));
            if !self.input_symbols.contains(&symbol) {
                self.scope(self.depth(), |scope| scope.symbols.insert(symbol.clone(), None));
                return symbol;
            }
        }
    }

    fn depth(&self) -> usize {
        self.scopes.borrow().len() - 1
    }

    fn scope<T>(&self, depth: usize, f: impl FnOnce(&mut Scope) -> T) -> T {
        f(&mut self.scopes.borrow_mut()[depth])
    }

    fn value(&self, depth: usize, id: NodeId) -> Value<'_> {
        Value { builder: self, place: Place { depth, id } }
    }

    fn count_nodes(&self, count: usize) -> Result<()> {
        let made = self.nodes_made.replace(self.nodes_made.get() + count);
        if made / NODES_PER_SOURCE_NODE > Limits::default().nodes {
            LimitError::check("nodes", self.limits.nodes, made / NODES_PER_SOURCE_NODE)?;
        }
        Ok(())
    }

    fn add(
        &self,
        depth: usize,
        op: Op,
        operands: &[NodeId],
        handle: Option<Handle>,
    ) -> Result<NodeId> {
        self.count_nodes(1)?;
        self.scope(depth, |scope| {
            let known = scope.graph.checks.len();
            let id = scope.graph.add(op, operands, handle)?;
            for (check, handle) in scope.graph.checks.split_off(known) {
                scope.check(check, handle);
            }
            Ok(id)
        })
    }

    /// The node that stands for `place` in the graph at `depth`. Constants are repeated there, so
    /// that they can be packed and folded.
    fn capture(&self, place: Place, depth: usize) -> Result<NodeId> {
        if place.depth >= depth {
            return Ok(place.id);
        }
        let outer = self.capture(place, depth - 1)?;
        if let Some(id) = self.scope(depth, |scope| scope.captured.get(&outer).copied()) {
            return Ok(id);
        }
        let (op, contents) = self.scope(depth - 1, |scope| {
            let node = &scope.graph[outer];
            let op = match node.op {
                Op::Constant(_) | Op::Dims(..) => node.op.clone(),
                _ => Op::Input(node.ty.clone()),
            };
            (op, scope.contents.partly(&scope.graph, outer))
        });
        let is_argument = matches!(op, Op::Input(_));
        let id = self.add(depth, op, &[], None)?;
        self.scope(depth, |scope| {
            scope.captured.insert(outer, id);
            scope.arguments.extend(is_argument.then_some((id, outer)));
            contents.into_iter().for_each(|contents| scope.contents.assume(id, contents));
        });
        Ok(id)
    }

    fn set_outputs(&self, outputs: &[Value]) -> Result<()> {
        let outputs = outputs.iter().map(|output| self.capture(output.place, self.depth()));
        let outputs = outputs.collect::<Result<_>>()?;
        self.scope(self.depth(), |scope| scope.graph.outputs = outputs);
        Ok(())
    }
}

impl Scope {
    fn check(&mut self, check: Check, handle: Option<Handle>) {
        if self.checks.insert(check.clone()) {
            self.graph.checks.push((check, handle));
        }
    }
}

impl<'a> Value<'a> {
    fn read<T>(self, f: impl FnOnce(&Type) -> T) -> T {
        f(&self.builder.scopes.borrow()[self.place.depth].graph[self.place.id].ty)
    }

    pub fn ty(self) -> Type {
        self.read(Type::clone)
    }

    pub fn dtype(self) -> DType {
        self.read(|ty| ty.dtype)
    }

    pub fn rank(self) -> usize {
        self.read(Type::rank)
    }

    pub fn shape(self) -> Shape {
        self.read(|ty| ty.shape.clone())
    }

    /// The shape, which must have `N` axes.
    pub fn shape_n<const N: usize>(self) -> Result<[Dim; N]> {
        self.shape().try_into().map_err(|_| invalid(format!("a tensor of rank {N}"), self))
    }

    /// The size of an axis; a negative one counts from the end.
    pub fn dim(self, axis: impl Axis) -> Result<Dim> {
        let axis = self.axis(axis)?;
        Ok(self.read(|ty| ty.shape[axis].clone()))
    }

    /// The number of elements.
    pub fn volume(self) -> Dim {
        self.read(|ty| volume(&ty.shape))
    }

    pub fn axis(self, axis: impl Axis) -> Result<usize> {
        axis.among(self.rank())
    }

    /// Distinct axes, in the order given.
    pub fn axes(self, axes: &[impl Axis]) -> Result<Vec<usize>> {
        distinct_axes(axes, self.rank())
    }

    /// Adds exactly this node, with this as its one operand.
    pub fn apply(self, op: Op) -> Result<Self> {
        self.builder.emit(op, &[self])
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.ty())
    }
}

/// The number of an axis; a negative one counts from the end.
pub(crate) trait Axis: Copy + fmt::Debug {
    fn number(self) -> i64;

    fn among(self, rank: usize) -> Result<usize> {
        let (axis, rank) = (self.number(), rank as i64);
        if !(-rank..rank).contains(&axis) {
            return Err(invalid(format!("an axis of a tensor of rank {rank}"), axis));
        }
        Ok(axis.rem_euclid(rank) as usize)
    }
}

macro_rules! axis {
    ($($type:ty),*) => {$(
        impl Axis for $type {
            fn number(self) -> i64 {
                Dim::from(self).as_const().unwrap_or(i64::MAX)
            }
        }
    )*};
}

axis!(i32, i64, usize);

fn distinct_axes(axes: &[impl Axis], rank: usize) -> Result<Vec<usize>> {
    let found = axes.iter().map(|axis| axis.among(rank)).collect::<Result<Vec<_>>>()?;
    ensure(BTreeSet::from_iter(&found).len() == found.len(), "distinct axes", axes)?;
    Ok(found)
}
