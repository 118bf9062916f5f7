//! What is known of a value before the run, and how to learn the rest.

use std::collections::{BTreeSet, HashSet};

use pellucid_ir::evaluate;
use pellucid_tensor::Symbol;

use super::{Builder, Place, Scope};
use crate::prelude::*;
use crate::{Cause, Error};

/// Larger values are not computed while lowering, nor read as lists.
const LARGEST_EVALUATED: usize = 1 << 16;

/// Each use may copy an expression several times, so one with more parts gives way to a symbol.
const LARGEST_EXPRESSION: usize = 64;

impl Value<'_> {
    /// The same tensor, with a symbol for each size whose expression has grown too large.
    pub fn abbreviated(self) -> Result<Self> {
        let sizes = self.shape().into_iter().enumerate();
        let spans =
            sizes.filter(|(_, size)| size.parts() > LARGEST_EXPRESSION).map(|(axis, size)| {
                Ok((axis, Span::new(0, self.builder.symbol_for(size, Symbol::size)?)))
            });
        let spans = spans.collect::<Result<Vec<_>>>()?;
        if spans.is_empty() { Ok(self) } else { self.slices(spans) }
    }

    /// The tensor, if it is a constant, or small and computed from constants.
    pub fn known(self) -> Option<Tensor> {
        self.builder.evaluate(self.place)
    }

    /// What it is a reshape of, if it is one: the same elements in the same order.
    pub fn unreshaped(mut self) -> Self {
        let Place { depth, mut id } = self.place;
        self.builder.scope(depth, |scope| {
            while let Op::Reshape(_) = scope.graph[id].op {
                id = scope.graph[id].inputs[0];
            }
        });
        self.place.id = id;
        self
    }

    /// The tensor, for what cannot wait until the run, such as a list of axes. If it depends on
    /// the model's inputs, the error asks for them.
    pub fn fixed(self) -> Result<Tensor> {
        self.known().ok_or_else(|| self.needs())
    }

    pub fn fixed_ints(self) -> Result<Vec<i64>> {
        ensure(self.dtype().is_integer(), "integers", self)?;
        Ok(self.fixed()?.cast(DType::I64).elements()?.into_owned())
    }

    /// Its elements, as by [`Self::fixed`]. But where a vector joins constants with values that
    /// only the run can tell, those are `None`, and nothing is asked for.
    pub fn partly_fixed(self) -> Result<Vec<Option<f64>>> {
        let (builder, Place { depth, id }) = (self.builder, self.place);
        let joined = builder.scope(depth, |scope| matches!(scope.graph[id].op, Op::Concat(_)));
        let mut elements = Vec::new();
        if joined && self.rank() == 1 && builder.fixed_size(&self.volume())? <= LARGEST_EVALUATED {
            for Place { depth, id } in builder.sources(self.place) {
                let part = builder.value(depth, id);
                match part.known() {
                    Some(tensor) => elements.extend(tensor.to_f64().into_iter().map(Some)),
                    None => elements.extend(vec![None; builder.fixed_size(&part.volume())?]),
                }
            }
        }
        if elements.iter().any(Option::is_some) {
            return Ok(elements);
        }
        Ok(self.fixed()?.to_f64().into_iter().map(Some).collect())
    }

    /// The error that asks for the inputs on which it depends.
    pub fn needs(self) -> Error {
        self.builder.needs(vec![self.place], BTreeSet::new())
    }

    /// Its integer elements as expressions; `None` for those that only the run can tell.
    pub fn partly(self) -> Result<Vec<Option<Dim>>> {
        ensure(!self.dtype().is_float(), "integers", self)?;
        let len = self.builder.fixed_size(&self.volume())?;
        ensure(len <= LARGEST_EVALUATED, "a short list", self)?;
        if let Some(tensor) = self.known() {
            let tensor = tensor.cast(DType::I64);
            return Ok(tensor.elements::<i64>()?.iter().map(|&x| Some(x.into())).collect());
        }
        let Place { depth, id } = self.place;
        let contents = self.builder.scope(depth, |scope| scope.contents.partly(&scope.graph, id));
        let small = |dim: Option<Dim>| dim.filter(|dim| dim.parts() <= LARGEST_EXPRESSION);
        Ok(contents.unwrap_or_else(|| vec![None; len]).into_iter().map(small).collect())
    }

    /// Its integer elements as expressions, with a new symbol for each that is not known.
    pub fn dims(self) -> Result<Vec<Dim>> {
        self.measure(Symbol::signed)
    }

    /// As [`Self::dims`], for sizes: a negative one ends the run.
    pub fn sizes(self) -> Result<Vec<Dim>> {
        let sizes = self.measure(Symbol::size)?;
        sizes
            .iter()
            .try_for_each(|size| self.builder.check("a size", size, Relation::AtLeast, 0))?;
        Ok(sizes)
    }

    /// Its one integer element, as by [`Self::dims`].
    pub fn one_dim(self) -> Result<Dim> {
        only(self.dims()?, self)
    }

    /// Its one integer element, as by [`Self::sizes`].
    pub fn one_size(self) -> Result<Dim> {
        only(self.sizes()?, self)
    }

    /// Whether it is a small integer tensor whose elements are certain not to be negative.
    pub fn never_negative(self) -> bool {
        self.followed().is_some_and(|dims| dims.iter().all(|dim| dim.bounds().0 >= 0))
    }

    /// Whether it is computed from constants alone, none of which has a NaN or an infinity.
    pub fn is_from_finite_constants(self) -> bool {
        let (mut stack, mut seen) = (vec![self.place], HashSet::new());
        while let Some(place) = stack.pop() {
            let sources = self.builder.sources(place);
            let is_sound =
                self.builder.scope(place.depth, |scope| match &scope.graph[place.id].op {
                    Op::Constant(tensor) => {
                        tensor.load().is_ok_and(|x| x.to_f64().iter().all(|x| x.is_finite()))
                    }
                    Op::Input(_) => !sources.is_empty(),
                    op => op.results().is_none(),
                });
            if !is_sound {
                return false;
            }
            stack.extend(sources.into_iter().filter(|&source| seen.insert(source)));
        }
        true
    }

    /// Its one element, if that is a whole constant, or a known integer that was cast to a float.
    pub fn whole(self) -> Option<Dim> {
        if let Some(tensor) = self.known() {
            let whole = tensor.cast(DType::I64);
            let exact = tensor.len() == 1 && whole.to_f64() == tensor.to_f64();
            return Some(whole.elements::<i64>().ok().filter(|_| exact)?[0].into());
        }
        let mut value = self;
        while matches!(value.dtype(), DType::F32 | DType::F64) {
            let Place { depth, id } = value.place;
            value = self.builder.scope(depth, |scope| match scope.graph[id].op {
                Op::Map(Func::Cast(_)) | Op::Reshape(_) => {
                    Some(self.builder.value(depth, scope.graph[id].inputs[0]))
                }
                _ => None,
            })?;
        }
        only(value.followed()?, self).ok()
    }

    /// The one integer that it repeats, if it is a constant that was broadcast.
    pub fn repeated(self) -> Option<Dim> {
        let Place { depth, id } = self.place;
        let source = self.builder.scope(depth, |scope| match scope.graph[id].op {
            Op::Expand(_) => Some(scope.graph[id].inputs[0]),
            _ => None,
        });
        self.builder.value(depth, source?).whole()
    }

    /// Its one element, if that is an expression of the inputs' sizes.
    pub(super) fn of_sizes(self) -> Option<Dim> {
        only(self.followed()?, self).ok().filter(|dim| self.builder.follows_from_sizes(dim))
    }

    fn followed(self) -> Option<Vec<Dim>> {
        let Place { depth, id } = self.place;
        self.builder.scope(depth, |scope| scope.contents.of(&scope.graph, id))
    }

    fn measure(self, kind: fn(&str) -> Symbol) -> Result<Vec<Dim>> {
        let (builder, partly) = (self.builder, self.partly()?);
        if let Some(dims) = partly.iter().cloned().collect() {
            return Ok(dims);
        }
        let (depth, wide) = (builder.depth(), self.cast(DType::I64)?);
        let list = if partly.len() == 1 { wide } else { wide.flatten()? };
        let mut dims = Vec::new();
        for (index, dim) in partly.iter().enumerate() {
            dims.push(match dim {
                Some(dim) => dim.clone(),
                None => {
                    let element = if partly.len() == 1 { list.item()? } else { list.at(0, index)? };
                    let symbol = builder.fresh(kind);
                    let binder = element.apply(Op::Measure(symbol.clone()))?.place.id;
                    builder
                        .scope(depth, |scope| scope.symbols.insert(symbol.clone(), Some(binder)));
                    symbol.into()
                }
            });
        }
        // Whoever reads it next gets the same symbols, but only within the graph that binds them.
        let id = builder.capture(self.place, depth)?;
        let contents = dims.iter().cloned().map(Some).collect();
        builder.scope(depth, |scope| scope.contents.assume(id, contents));
        Ok(dims)
    }
}

/// The size, or `guess` where only the data can tell it. The caller has the run check that.
pub(crate) fn or_guess(size: Result<usize>, guess: usize) -> Result<usize> {
    match size {
        Err(Error { cause: Cause::Invalid { .. }, .. }) => Ok(guess),
        size => size,
    }
}

fn only(dims: Vec<Dim>, value: Value) -> Result<Dim> {
    let [dim] = dims.try_into().map_err(|_| invalid("one element", value))?;
    Ok(dim)
}

impl Builder {
    /// The expression, or a symbol for it if it has grown too large.
    pub fn abbreviated(&self, dim: Dim) -> Result<Dim> {
        let small = dim.parts() <= LARGEST_EXPRESSION;
        if small { Ok(dim) } else { self.symbol_for(dim, Symbol::signed) }
    }

    /// Equal expressions get the same symbol, so that sizes which agree still do.
    fn symbol_for(&self, size: Dim, kind: fn(&str) -> Symbol) -> Result<Dim> {
        let known = |scope: &Scope| scope.abbreviations.get(&size).cloned();
        if let Some(symbol) = self.scopes.borrow().iter().find_map(known) {
            return Ok(symbol);
        }
        let value = self.scalar(DType::I64, &size)?;
        let symbol = only(value.measure(kind)?, value)?;
        self.scope(self.depth(), |scope| scope.abbreviations.insert(size, symbol.clone()));
        Ok(symbol)
    }

    /// A size that cannot wait until the run, such as that of a convolution's window. If it
    /// depends on the model's inputs, the error asks for them.
    pub fn fixed_size(&self, size: &Dim) -> Result<usize> {
        match size {
            Dim::Expr(_) => Err(self.needs(Vec::new(), size.symbols())),
            _ => size.as_usize().ok_or_else(|| invalid("a size", size)),
        }
    }

    /// The value of an expression on which the graph's structure depends, such as whether a size is
    /// 1. Unlike [`Self::fixed_size`], it leaves the inputs' sizes free among those that agree.
    pub fn decided(&self, dim: &Dim) -> Result<usize> {
        match self.assumed.get(dim) {
            Some(&value) => self.fixed_size(&value.into()),
            None if self.follows_from_sizes(dim) => Err(Cause::Undecided(dim.clone()).into()),
            None => self.fixed_size(dim),
        }
    }

    /// As [`Self::decided`], but `None` where the inputs' sizes do not tell.
    pub fn decided_by_sizes(&self, dim: &Dim) -> Result<Option<usize>> {
        let tells = dim.as_const().is_some() || self.follows_from_sizes(dim);
        tells.then(|| self.decided(dim)).transpose()
    }

    /// For an expression that is nearly always at least `least`, and means something else below.
    /// Gives it back, and leaves inputs that make it less to another program; in that one, it gives
    /// the constant. `None` where the inputs' sizes do not tell.
    pub fn presume_at_least(&self, dim: &Dim, least: i64) -> Option<Dim> {
        let margin = dim - least;
        match self.assumed.get(&margin) {
            Some(&value @ ..0) => return Some(Dim::from(value) + least),
            _ if !self.follows_from_sizes(dim) => return None,
            _ => self.presumed.borrow_mut().insert(margin),
        };
        Some(dim.clone())
    }

    fn follows_from_sizes(&self, dim: &Dim) -> bool {
        matches!(dim, Dim::Expr(_)) && dim.symbols().is_subset(&self.input_symbols)
    }

    /// Where the value at `place` comes from: the operands, or the enclosing graph's node.
    fn sources(&self, Place { depth, id }: Place) -> Vec<Place> {
        self.scope(depth, |scope| match scope.arguments.get(&id) {
            Some(&outer) => vec![Place { depth: depth - 1, id: outer }],
            None => scope.graph[id].inputs.iter().map(|&id| Place { depth, id }).collect(),
        })
    }

    fn evaluate(&self, root: Place) -> Option<Tensor> {
        let memo = |at: Place| self.scope(at.depth, |scope| scope.evaluated.get(&at.id).cloned());
        let mut stack = vec![root];
        while let Some(&place) = stack.last() {
            let Place { depth, id } = place;
            let result = match memo(place).or_else(|| self.evaluate_leaf(place)) {
                Some(result) => result,
                None => {
                    let sources = self.sources(place);
                    let operands: Vec<_> = sources.iter().map(|&source| memo(source)).collect();
                    let hopeless = operands.iter().any(|operand| matches!(operand, Some(None)));
                    if !hopeless && operands.iter().any(Option::is_none) {
                        stack.extend(sources);
                        continue;
                    }
                    let operands = operands.iter().map(|operand| operand.as_ref()?.as_ref());
                    let operands: Option<Vec<_>> = operands.collect();
                    // What fails here fails again in the run, if that gets so far.
                    self.scope(depth, |scope| match (&scope.graph[id].op, &operands?[..]) {
                        (Op::Input(_), &[outer]) => Some(outer.clone()),
                        (op, operands) => evaluate(op, operands, &scope.graph[id].ty).ok()?,
                    })
                }
            };
            self.scope(depth, |scope| scope.evaluated.insert(id, result));
            stack.pop();
        }
        memo(root).flatten()
    }

    /// The answer, where it does not take the operands' values.
    fn evaluate_leaf(&self, Place { depth, id }: Place) -> Option<Option<Tensor>> {
        self.scope(depth, |scope| {
            let node = &scope.graph[id];
            if let Op::Constant(tensor) = &node.op {
                return Some(Some(tensor.clone()));
            }
            let small = volume(&node.ty.shape).as_usize().is_some_and(|n| n <= LARGEST_EVALUATED);
            let Some(shape) = node.ty.fixed_shape().filter(|_| small) else { return Some(None) };
            let dims = scope.contents.of(&scope.graph, id)?;
            let elements = dims.iter().map(Dim::as_const).collect::<Option<Vec<_>>>();
            Some(elements.and_then(|x| Some(Tensor::new(&shape, x).ok()?.cast(node.ty.dtype))))
        })
    }

    /// Asks for the model's inputs on which these nodes and symbols depend.
    fn needs(&self, mut stack: Vec<Place>, mut symbols: BTreeSet<Symbol>) -> Error {
        let hopeless = || {
            let found = format_args!("one that only the run can tell");
            invalid("a value that follows from the model's inputs by plain operators", found)
        };
        let (mut seen, mut free) = (HashSet::new(), BTreeSet::new());
        let mut values = BTreeSet::new();
        loop {
            for symbol in std::mem::take(&mut symbols) {
                let binder = (0..=self.depth()).find_map(|depth| {
                    let binder = self.scope(depth, |scope| scope.symbols.get(&symbol).copied())?;
                    Some(binder.map(|id| Place { depth, id }))
                });
                match binder {
                    Some(Some(place)) => stack.push(place),
                    Some(None) => return hopeless(),
                    None => drop(free.insert(symbol)),
                }
            }
            let Some(place @ Place { depth, id }) = stack.pop() else { break };
            if !seen.insert(place) {
                continue;
            }
            let sources = self.sources(place);
            let scopes = self.scopes.borrow();
            let graph = &scopes[depth].graph;
            let mut dims: Vec<&Dim> = graph[id].ty.shape.iter().collect();
            match &graph[id].op {
                Op::Input(_) if depth == 0 => {
                    values.extend(graph.inputs.iter().position(|&i| i == id).map(|i| self.fed[i]));
                    dims.clear();
                }
                Op::Input(_) if sources.is_empty() => return hopeless(),
                Op::Host(_)
                | Op::Loop(_)
                | Op::Conv(_)
                | Op::Attention { .. }
                | Op::Splice { .. } => {
                    return hopeless();
                }
                Op::Dims(_, elements) => dims.extend(elements),
                Op::Slice(spans) => dims.extend(spans.iter().flat_map(|s| [&s.start, &s.step])),
                Op::Pad(pads) => dims.extend(pads.iter().map(|(before, _)| before)),
                _ => {}
            }
            symbols.extend(dims.into_iter().flat_map(Dim::symbols));
            stack.extend(sources);
        }
        let shapes: Vec<_> = self.scope(0, |scope| {
            let mentions = |ty: &Type| ty.shape.iter().any(|dim| !dim.symbols().is_disjoint(&free));
            let inputs = scope.graph.input_types().zip(&self.fed);
            inputs.filter(|(ty, i)| mentions(ty) && !values.contains(i)).map(|(_, &i)| i).collect()
        });
        if values.is_empty() && shapes.is_empty() {
            return hopeless();
        }
        Cause::Needs { values: values.into_iter().collect(), shapes }.into()
    }
}
