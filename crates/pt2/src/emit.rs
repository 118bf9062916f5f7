//! Building the ONNX nodes of an expansion.

use std::cell::{Cell, RefCell};

use pellucid_source::{Attribute, Builder, Graph, Handle, LimitError, Limits, Node, ValueId};
use pellucid_tensor::{DType, Tensor};

use crate::error::Result;
use crate::value::{Int, Term, Value};

/// As old as will do, so that other engines read a model that is cut out of a program.
const OPSET: u32 = 23;
const LATER_OPSET: u32 = 29;
const LATER_OPERATORS: &[&str] = &["BitCast", "CumProd", "Expm1", "Log1p", "LogCumSumExp"];

pub(crate) type Attributes<'a> = &'a [(&'a str, Attribute)];

pub(crate) struct Emitter {
    /// Its open graph holds the expansion so far.
    pub builder: RefCell<Builder>,
    pub limits: Limits,
    /// That of the exported node which is being spelled out.
    handle: Cell<Handle>,
    count: Cell<usize>,
}

impl Emitter {
    pub fn new(limits: &Limits) -> Self {
        let builder = RefCell::new(Builder::new(OPSET));
        Self { builder, limits: *limits, handle: Cell::new(Handle(0)), count: Cell::new(0) }
    }

    /// Counts nodes against the limit, beside those that were emitted.
    pub fn charge(&self, nodes: usize) -> Result<()> {
        self.count.set(self.count.get().saturating_add(nodes));
        Ok(LimitError::check("nodes", self.limits.nodes.min(1 << 28), self.count.get())?)
    }

    /// Starts the expansion of a node, and gives the first id that it will make.
    pub fn begin(&self, handle: Handle) -> ValueId {
        self.handle.set(handle);
        ValueId(self.builder.borrow().model.values.len() as u32)
    }

    pub fn take(&self) -> Vec<Node> {
        self.builder.borrow_mut().take_expansion(self.handle.get())
    }

    /// Makes `value` an output of the expansion under `name`, copying it if it cannot be one
    /// itself. `first` is the first id that the expansion made.
    pub fn publish<'a>(&'a self, value: Value<'a>, name: &str, first: ValueId) -> Value<'a> {
        let taken = {
            let known = &self.builder.borrow().model[value.id];
            value.id < first || known.constant.is_some() || !known.name.is_empty()
        };
        let id = if taken { value.map("Identity").id } else { value.id };
        name.clone_into(&mut self.builder.borrow_mut().model.values[id.0 as usize].name);
        Value { id, ..value }
    }

    /// A value that a node or a graph is yet to define.
    pub fn fresh(&self, dtype: DType, rank: usize) -> Value<'_> {
        Value::new(self, self.builder.borrow_mut().value("", None), dtype, rank)
    }

    /// `op` has its domain before a dot, unless that is the default one.
    pub fn node(&self, op: &str, inputs: &[Option<Value>], with: Attributes, outputs: &[Value]) {
        let (domain, op) = op.rsplit_once('.').unwrap_or(("", op));
        let inputs = inputs.iter().map(|input| input.map(|input| input.id));
        let outputs = Vec::from_iter(outputs.iter().map(|output| output.id));
        let mut builder = self.builder.borrow_mut();
        let node = builder.node(op, inputs, &outputs);
        node.attributes.0.extend(with.iter().map(|(name, value)| ((*name).into(), value.clone())));
        if !domain.is_empty() {
            (node.domain, node.opset) = (domain.to_owned(), 1);
        } else if LATER_OPERATORS.contains(&op) {
            node.opset = LATER_OPSET;
        }
        self.count.set(self.count.get().saturating_add(1));
    }

    /// A subgraph of what `build` emits, whose outputs it gives.
    pub fn graph<'a>(
        &'a self,
        inputs: &[Value],
        build: impl FnOnce() -> Vec<Value<'a>>,
    ) -> (Graph, Vec<Value<'a>>) {
        let outer = self.builder.borrow_mut().open();
        let outputs = build();
        let nodes = self.take();
        self.builder.borrow_mut().close(outer);
        let ports = |values: &[Value]| values.iter().map(|value| value.port("")).collect();
        (Graph { inputs: ports(inputs), nodes, outputs: ports(&outputs) }, outputs)
    }

    /// `build(condition)`, for a condition that the run decides.
    pub fn branch<'a>(&'a self, condition: Value, build: impl Fn(bool) -> Value<'a>) -> Value<'a> {
        let [(yes, _), (no, like)] =
            [true, false].map(|side| self.graph(&[], || vec![build(side)]));
        let result = self.fresh(like[0].dtype, like[0].rank);
        self.if_node(condition, [yes, no], &[result]);
        result
    }

    pub fn if_node(&self, condition: Value, [yes, no]: [Graph; 2], results: &[Value]) {
        let with = [("then_branch", Attribute::Graph(yes)), ("else_branch", Attribute::Graph(no))];
        self.node("If", &[Some(condition)], &with, results);
    }

    /// Replaces the carried values by what `step` gives, at least once, and until the condition
    /// that it also gives is false.
    pub fn repeat<'a, const N: usize>(
        &'a self,
        carried: [Value<'a>; N],
        step: impl FnOnce([Value<'a>; N]) -> (Value<'a>, [Value<'a>; N]),
    ) -> [Value<'a>; N] {
        let alike = || carried.map(|value| self.fresh(value.dtype, value.rank));
        let (inner, results) = (alike(), alike());
        let (body, _) = self.graph(&self.loop_inputs(&inner), || {
            let (again, next) = step(inner);
            [&[again], &next[..]].concat()
        });
        self.loop_node(body, &carried, &results);
        results
    }

    /// The inputs of a loop's body: the iteration, the condition, and the carried values.
    pub fn loop_inputs<'a>(&'a self, carried: &[Value<'a>]) -> Vec<Value<'a>> {
        [&[self.fresh(DType::I64, 0), self.fresh(DType::Bool, 0)], carried].concat()
    }

    pub fn loop_node(&self, body: Graph, carried: &[Value], results: &[Value]) {
        let mut inputs = vec![None, Some(self.number(1, DType::Bool))];
        inputs.extend(carried.iter().copied().map(Some));
        self.node("Loop", &inputs, &[("body", Attribute::Graph(body))], results);
    }

    /// Ends the run unless all of `condition` is true. The error says "expected `what` to hold".
    pub fn assert(&self, what: &str, condition: Value) {
        let all = condition.cast(DType::Bool).reduce_all("ReduceMin");
        self.node("torch.Assert", &[Some(all)], &[("what", what.into())], &[]);
    }

    /// Ends the run unless an integer lies within these bounds.
    pub fn assert_within(&self, what: &str, int: Int, min: Option<i64>, max: Option<i64>) {
        let bounds = [("min", min), ("max", max)].map(|(name, bound)| Some((name, bound?.into())));
        let mut with = Vec::from_iter(bounds.into_iter().flatten());
        if !with.is_empty() {
            with.push(("what", what.into()));
            self.node("torch.Assert", &[Some(self.int(int))], &with, &[]);
        }
    }

    pub fn constant(&self, tensor: Tensor) -> Value<'_> {
        let (dtype, rank) = (tensor.dtype(), tensor.shape().len());
        Value::new(self, self.builder.borrow_mut().value("", Some(tensor)), dtype, rank)
    }

    pub fn number<'a>(&'a self, number: impl Term<'a>, dtype: DType) -> Value<'a> {
        number.value(self, dtype)
    }

    pub fn int<'a>(&'a self, int: impl Term<'a>) -> Value<'a> {
        int.value(self, DType::I64)
    }

    /// A tensor of rank 1.
    pub fn list<'a>(&'a self, ints: &[Int<'a>]) -> Value<'a> {
        if let Some(values) = ints.iter().map(|int| int.fixed()).collect() {
            return self.constant(Tensor::vector::<i64>(values));
        }
        let part = |&int: &Int<'a>| match int {
            Int::Fixed(_) => self.list(&[int]),
            Int::Value(value) => value.unsqueeze(0),
        };
        self.concat(&Vec::from_iter(ints.iter().map(part)), 0)
    }

    pub fn axes(&self, axes: &[usize]) -> Value<'_> {
        self.constant(Tensor::vector(axes.iter().map(|&axis| axis as i64).collect()))
    }

    pub fn range<'a>(&'a self, [start, end, step]: [Int<'a>; 3]) -> Value<'a> {
        self.int(start).op("Range", &[self.int(end), self.int(step)], &[]).with_rank(1)
    }

    /// `0, 1, ...` up to `count`.
    pub fn iota<'a>(&'a self, count: impl Into<Int<'a>>) -> Value<'a> {
        self.range([0.into(), count.into(), 1.into()])
    }

    /// The parts have one dtype.
    pub fn concat<'a>(&'a self, parts: &[Value<'a>], axis: usize) -> Value<'a> {
        match parts {
            [] => self.list(&[]),
            [only] => *only,
            [first, rest @ ..] => first.along("Concat", rest, axis),
        }
    }

    pub fn stack<'a>(&'a self, parts: &[Value<'a>], axis: usize) -> Value<'a> {
        self.concat(&Vec::from_iter(parts.iter().map(|part| part.unsqueeze(axis))), axis)
    }
}
