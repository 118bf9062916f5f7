//! Follows the elements of small integer and bool tensors as expressions, so that the arithmetic
//! that exporters do on shapes becomes sizes again.

use pellucid_tensor::{DType, Dim, Tensor};
use rustc_hash::FxHashMap;

use super::numbers::range;
use super::{evaluate, movement};
use crate::{Func, Graph, NodeId, Op, Type, volume};

/// Tensors with more elements are not followed.
const LARGEST: usize = 64;

/// An element that is not known. It spreads through arithmetic.
const UNKNOWN: Dim = Dim::Overflow;

/// What is known of the elements of one graph's nodes, in row-major order; bools are 0 and 1.
///
/// An expression does not wrap: where an i64 would have, evaluating the expression fails.
#[derive(Clone, Debug, Default)]
pub struct Contents {
    /// `None` for a node that is not followed.
    memo: FxHashMap<NodeId, Option<Vec<Dim>>>,
}

impl Contents {
    /// The elements, if all are known.
    pub fn of(&mut self, graph: &Graph, id: NodeId) -> Option<Vec<Dim>> {
        self.partly(graph, id)?.into_iter().collect()
    }

    /// The elements of a small integer or bool tensor, with `None` for each that is not known.
    pub fn partly(&mut self, graph: &Graph, root: NodeId) -> Option<Vec<Option<Dim>>> {
        let mut stack = vec![root];
        while let Some(&id) = stack.last() {
            if !self.memo.contains_key(&id) {
                let (node, depth) = (&graph[id], stack.len());
                let shape = followed_shape(&node.ty);
                if shape.is_some() {
                    stack.extend(node.inputs.iter().filter(|id| !self.memo.contains_key(id)));
                }
                if stack.len() > depth {
                    continue;
                }
                let elements = shape.map(|shape| {
                    let unknown = || vec![UNKNOWN; shape.iter().product()];
                    let elements = self.follow(graph, id, &shape).unwrap_or_else(unknown);
                    elements.into_iter().map(|dim| fit(dim, node.ty.dtype)).collect()
                });
                self.memo.insert(id, elements);
            }
            stack.pop();
        }
        let elements = self.memo.get(&root)?.as_ref()?;
        Some(elements.iter().map(|dim| (*dim != UNKNOWN).then(|| dim.clone())).collect())
    }

    /// Records what is known from elsewhere.
    pub fn assume(&mut self, id: NodeId, elements: Vec<Option<Dim>>) {
        let elements = elements.into_iter().map(|dim| dim.unwrap_or(UNKNOWN));
        self.memo.insert(id, Some(elements.collect()));
    }

    /// To be called for a node that is removed, since its id is given to a later one.
    pub fn forget(&mut self, id: NodeId) {
        self.memo.remove(&id);
    }

    fn follow(&self, graph: &Graph, id: NodeId, shape: &[usize]) -> Option<Vec<Dim>> {
        let node = &graph[id];
        match &node.op {
            Op::Dims(_, dims) => return Some(dims.clone()),
            Op::Measure(symbol) => return Some(vec![symbol.clone().into()]),
            Op::Constant(_) | Op::Iota(_) => {
                let tensor = evaluate(&node.op, &[], &node.ty).ok()??;
                let unsigned = tensor.dtype() == DType::U64;
                let dim = |&x: &i64| if unsigned && x < 0 { UNKNOWN } else { x.into() };
                return Some(tensor.cast(DType::I64).elements().ok()?.iter().map(dim).collect());
            }
            _ => {}
        }

        // Each operand becomes a tensor of positions in one pool, which the evaluator can move.
        let (mut pool, mut operands) = (Vec::new(), Vec::new());
        for (index, input) in node.inputs.iter().enumerate() {
            let elements = self.memo.get(input)?.as_ref()?;
            let numbers: Vec<i64> = match (&node.op, index) {
                (Op::Gather(_) | Op::Scatter(_), 1) => {
                    elements.iter().map(Dim::as_const).collect::<Option<_>>()?
                }
                _ => (pool.len() as i64..).take(elements.len()).collect(),
            };
            pool.extend(elements);
            operands.push(Tensor::new(&graph[*input].ty.fixed_shape()?, numbers).ok()?);
        }
        let look_up = |positions: Tensor| -> Option<Vec<Dim>> {
            let positions = positions.elements::<i64>().ok()?;
            Some(positions.iter().map(|&position| pool[position as usize].clone()).collect())
        };
        match &node.op {
            Op::Map(func) => {
                let full = operands.iter().map(|x| look_up(movement::expand(x, shape).ok()?));
                let full = full.collect::<Option<Vec<_>>>()?;
                let element = |i| apply(*func, node.ty.dtype, full.iter().map(|x| &x[i]).collect());
                Some((0..full[0].len()).map(|i| element(i).unwrap_or(UNKNOWN)).collect())
            }
            Op::Reduce(reduction, _) if shape.iter().all(|&len| len == 1) => {
                let combine = |a, &b| apply(reduction.func(), node.ty.dtype, vec![&a, b]);
                let (&first, rest) = pool.split_first()?;
                Some(vec![rest.iter().try_fold(first.clone(), combine)?])
            }
            op if op.is_view()
                || matches!(op, Op::Concat(_) | Op::Pad(_) | Op::Gather(_) | Op::Scatter(None)) =>
            {
                let ty = Type::new(DType::I64, node.ty.shape.clone());
                look_up(evaluate(op, &operands.iter().collect::<Vec<_>>(), &ty).ok()??)
            }
            _ => None,
        }
    }
}

fn followed_shape(ty: &Type) -> Option<Vec<usize>> {
    if ty.dtype.is_float() {
        return None;
    }
    let shape = ty.fixed_shape()?;
    (volume(&ty.shape).as_usize()? <= LARGEST && shape.iter().all(|&n| n <= LARGEST))
        .then_some(shape)
}

/// Forgets an element that might have wrapped.
fn fit(dim: Dim, dtype: DType) -> Dim {
    let ((low, high), (least, greatest)) = (dim.bounds(), range(dtype));
    let fits = matches!(dtype, DType::I64 | DType::Bool) || (least <= low && high <= greatest);
    if fits { dim } else { UNKNOWN }
}

/// 1 where `a < b`, and otherwise 0.
fn less(a: &Dim, b: &Dim) -> Dim {
    match () {
        () if b.never_exceeds(a) => Dim::ZERO,
        () if a.bounds().1 < b.bounds().0 => Dim::ONE,
        () => (b - a).maximum(&Dim::ZERO).minimum(&Dim::ONE),
    }
}

fn differs(a: &Dim, b: &Dim) -> Dim {
    less(a, b).maximum(&less(b, a))
}

/// Division towards zero, by a divisor whose sign is known.
fn quotient(a: &Dim, b: &Dim) -> Option<Dim> {
    match b.bounds() {
        (0, 0) => None,
        (0.., _) => a.div_exact(b).or_else(|| {
            let part = |a: &Dim| a.maximum(&Dim::ZERO).div_floor(b);
            Some(part(a) - part(&-a))
        }),
        (_, ..0) => Some(-quotient(a, &-b)?),
        _ => None,
    }
}

fn apply(func: Func, result: DType, operands: Vec<&Dim>) -> Option<Dim> {
    let logical = result == DType::Bool;
    Some(match (func, &operands[..]) {
        (Func::Select, &[&Dim::Const(flag), yes, no]) => if flag != 0 { yes } else { no }.clone(),
        _ if operands.contains(&&UNKNOWN) => return None,
        (Func::Select, &[flag, yes, no]) => flag * (yes - no) + no,
        (Func::Cast(_), &[a]) if logical => differs(a, &Dim::ZERO),
        (Func::Cast(_), &[a]) => a.clone(),
        (Func::Neg, &[a]) => -a,
        (Func::Abs, &[a]) => a.maximum(&-a),
        (Func::Not, &[a]) if logical => Dim::ONE - a,
        (Func::Add, &[a, b]) => a + b,
        (Func::Sub, &[a, b]) => a - b,
        (Func::Mul, &[a, b]) => a * b,
        (Func::Div, &[a, b]) => quotient(a, b)?,
        (Func::Rem, &[a, b]) => a - quotient(a, b)? * b,
        (Func::Pow, &[a, &Dim::Const(power @ 0..=4)]) => (0..power).map(|_| a).product(),
        (Func::Max, &[a, b]) => a.maximum(b),
        (Func::Min, &[a, b]) => a.minimum(b),
        (Func::And, &[a, b]) if logical => a.minimum(b),
        (Func::Or, &[a, b]) if logical => a.maximum(b),
        (Func::Xor, &[a, b]) if logical => differs(a, b),
        (Func::Equal, &[a, b]) => Dim::ONE - differs(a, b),
        (Func::Less, &[a, b]) => less(a, b),
        (Func::LessEqual, &[a, b]) => Dim::ONE - less(b, a),
        (Func::WrapIndex, &[a, b]) => super::wrap_index(a.as_const()?, b.as_const()?).ok()?.into(),
        _ => return None,
    })
}
