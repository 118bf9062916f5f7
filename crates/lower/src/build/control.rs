//! Branches and loops.

use pellucid_ir::{If, Loop, NodeId};
use pellucid_source::LimitError;

use super::{Builder, Place, Scope};
use crate::Cause;
use crate::prelude::*;

/// What one iteration of a loop gives.
pub(crate) struct Step<'a> {
    /// Whether to go on; `None` is always.
    pub condition: Option<Value<'a>>,
    pub carried: Vec<Value<'a>>,
    /// Stacked along a new first axis.
    pub scanned: Vec<Value<'a>>,
}

impl Scope {
    /// Whether `dim` has a meaning outside this graph.
    fn exports(&self, dim: &Dim) -> bool {
        dim.symbols().iter().all(|symbol| !self.symbols.contains_key(symbol))
    }
}

impl Builder {
    /// Builds a subgraph whose outputs are what `build` gives. It is boxed, because the callers'
    /// frames are on the stack once for each level of nesting.
    fn subgraph<'a>(
        &'a self,
        build: impl FnOnce() -> Result<Vec<Value<'a>>>,
    ) -> Result<Box<Scope>> {
        LimitError::check("nesting", self.limits.nesting + 1, self.depth() + 1)?;
        self.scopes.borrow_mut().push(Scope::default());
        let built = build().and_then(|outputs| self.set_outputs(&outputs));
        let scope = self.scopes.borrow_mut().pop().unwrap_or_default();
        built.map(|()| Box::new(scope))
    }

    fn values(&self, ids: impl IntoIterator<Item = NodeId>) -> Vec<Value<'_>> {
        ids.into_iter().map(|id| self.value(self.depth(), id)).collect()
    }

    /// Whether `dim` still has a meaning after the graph that is being built.
    pub fn outlasts_graph(&self, dim: &Dim) -> bool {
        self.scope(self.depth(), |scope| scope.exports(dim))
    }

    /// Which way a branch goes, if that is known before the run.
    pub fn taken(&self, condition: Value) -> Result<Option<bool>> {
        ensure(condition.dtype() == DType::Bool, "a bool as the condition", condition)?;
        let condition = condition.item()?;
        let known = condition.known().map(|known| known.bytes() != [0]);
        Ok(known.or_else(|| Some(*self.assumed.get(&condition.of_sizes()?)? != 0)))
    }

    /// The outputs of `build(true)` or of `build(false)`. Where the condition is known, only that
    /// branch is built, in line.
    pub fn branch<'a>(
        &'a self,
        condition: Value<'a>,
        build: impl Fn(bool) -> Result<Vec<Value<'a>>>,
    ) -> Result<Vec<Value<'a>>> {
        if let Some(taken) = self.taken(condition)? {
            return build(taken);
        }
        let condition = condition.item()?;
        let of_sizes = condition.of_sizes();
        // A branch may make sense only for the inputs that lead to it.
        let (mut branches, results) = self.branches(build).map_err(|error| {
            let needs = of_sizes.map_or_else(|| condition.needs(), |x| Cause::Undecided(x).into());
            let curable = matches!(error.cause, Cause::Type(_) | Cause::Invalid { .. });
            let asks = matches!(needs.cause, Cause::Needs { .. } | Cause::Undecided(_));
            if curable && asks { needs } else { error }
        })?;
        let arguments = self.values(branches[1].arguments.values().copied());
        for argument in &arguments[branches[0].arguments.len()..] {
            branches[0].graph.add(Op::Input(argument.ty()), &[], None)?;
        }
        let op = Op::If(Box::new(If { branches: branches.map(|scope| scope.graph), results }));
        self.emit_many(op, &[vec![condition], arguments].concat())
    }

    /// The second branch's arguments start with all those of the first.
    fn branches<'a>(
        &'a self,
        build: impl Fn(bool) -> Result<Vec<Value<'a>>>,
    ) -> Result<([Box<Scope>; 2], Vec<Type>)> {
        let depth = self.depth();
        let yes = self.subgraph(|| build(true))?;
        let no = self.subgraph(|| {
            for &id in yes.arguments.values() {
                self.capture(Place { depth, id }, depth + 1)?;
            }
            build(false)
        })?;
        let [a, b] = [&yes, &no].map(|scope| scope.graph.output_types().collect::<Vec<_>>());
        let kind = |ty: &&Type| (ty.dtype, ty.rank());
        if !a.iter().map(kind).eq(b.iter().map(kind)) {
            let [a, b] = [a, b].map(|types| itertools::join(types, ", "));
            let expected = "branches whose outputs agree in dtype and rank";
            return Err(invalid(expected, format_args!("({a}) and ({b})")));
        }
        // Equal sizes mention no symbol of either branch.
        let merge = |(a, b): (&Dim, &Dim)| if a == b { a.clone() } else { self.fresh_size() };
        let results = a.iter().zip(b).map(|(a, b)| {
            Type::new(a.dtype, a.shape.iter().zip(&b.shape).map(merge).collect::<Vec<_>>())
        });
        let results = results.collect();
        Ok(([yes, no], results))
    }

    /// Runs `body(iteration, carried)` at most `trips` times, while the condition holds. Gives the
    /// last carried values, then the scanned ones.
    ///
    /// The body may use any outer value, but none of its own may outlive it. It is built again
    /// whenever a carried size turns out to change.
    pub fn repeat<'a>(
        &'a self,
        trips: Value<'a>,
        condition: Option<Value<'a>>,
        carried: &[Value<'a>],
        body: impl Fn(Value<'a>, &[Value<'a>]) -> Result<Step<'a>>,
    ) -> Result<Vec<Value<'a>>> {
        let holds = |condition: Option<Value>| {
            condition.is_none_or(|condition| condition.known().is_some_and(|x| x.bytes() == [1]))
        };
        let flag = |condition: Option<Value<'a>>| match condition {
            Some(condition) => condition.item(),
            None => self.scalar(DType::Bool, 1),
        };
        // The carried shapes, with `None` for each size that changes.
        let mut shapes: Vec<Vec<_>> =
            carried.iter().map(|value| value.shape().into_iter().map(Some).collect()).collect();
        let typed = |dtype: DType, shape: &[Option<Dim>]| {
            let sizes = shape.iter().map(|dim| dim.clone().unwrap_or_else(|| self.fresh_size()));
            Type::new(dtype, sizes.collect::<Vec<_>>())
        };
        let (scope, counted) = loop {
            let (mut settled, mut counted) = (true, holds(condition));
            let scope = self.subgraph(|| {
                let iteration = self.emit(Op::Input(Type::scalar(DType::I64)), &[])?;
                let inputs = carried.iter().zip(&shapes);
                let inputs =
                    inputs.map(|(x, shape)| self.emit(Op::Input(typed(x.dtype(), shape)), &[]));
                let inputs = inputs.collect::<Result<Vec<_>>>()?;
                let step = body(iteration, &inputs)?;
                let kind = |value: &Value| (value.dtype(), value.rank());
                let kept = inputs.iter().map(kind).eq(step.carried.iter().map(kind));
                let expected = "carried values that keep their dtype and rank";
                ensure(kept, expected, [&inputs, &step.carried])?;
                for (shape, output) in shapes.iter_mut().zip(&step.carried) {
                    for (dim, new) in shape.iter_mut().zip(output.shape()) {
                        settled &= dim.take_if(|old| *old != new).is_none();
                    }
                }
                counted &= holds(step.condition);
                Ok([vec![flag(step.condition)?], step.carried, step.scanned].concat())
            })?;
            if settled {
                break (scope, counted);
            }
        };

        let trips = trips.item()?;
        let count = trips.partly()?.pop().flatten().filter(|_| counted);
        let count = count.map_or_else(|| self.fresh_size(), |count| count.maximum(&Dim::ZERO));
        let mut results: Vec<_> =
            carried.iter().zip(&shapes).map(|(x, shape)| typed(x.dtype(), shape)).collect();
        for ty in scope.graph.output_types().skip(1 + carried.len()) {
            let sizes = ty.shape.iter().map(|dim| scope.exports(dim).then(|| dim.clone()));
            let shape: Vec<_> = [Some(count.clone())].into_iter().chain(sizes).collect();
            results.push(typed(ty.dtype, &shape));
        }
        let arguments = self.values(scope.arguments.into_values());
        let operands = [&[trips, flag(condition)?], carried, &arguments].concat();
        let op = Loop { body: scope.graph, carried: carried.len(), results };
        self.emit_many(Op::Loop(Box::new(op)), &operands)
    }
}
