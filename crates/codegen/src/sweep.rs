//! Writes one sweep along a row, vectorized and unrolled.

use cranelift::prelude::*;
use pellucid_ir::{Func, Reduction};
use pellucid_tensor::DType;

use crate::emit::Emitter;
use crate::lanes::{LANES, identity, is_scalar, register_type};
use crate::memory::{Address, Span};
use crate::nest::{Expr, ExprId, Place, Size};
use crate::stages::{Sink, closure, is_call, is_kept};

/// Vectors in flight in a reduction, which hides the latency of its additions.
const ACCUMULATORS: usize = 4;

/// The value of each expression, as far as it is computed.
type Values = Vec<Option<Value>>;

/// The columns that the instructions being written work on.
#[derive(Clone, Copy)]
struct Cursor {
    /// Counted from the tile's first column; `None` outside the loop along the row.
    column: Option<Value>,
    /// Added to it.
    ahead: i64,
    wide: bool,
}

const WHOLE_ROW: Cursor = Cursor { column: None, ahead: 0, wide: false };

impl Emitter<'_> {
    pub fn sweep(&mut self, sinks: &[Sink]) {
        let (nest, varies) = (self.nest, &self.stages.varies);
        let moves = |sink: &Sink| match *sink {
            Sink::Store(Place { access, offset }, value) => {
                nest.accesses[access].column != Size::Fixed(0)
                    || varies[value]
                    || offset.is_some_and(|id| varies[id])
            }
            Sink::Spill { call, .. } => varies[call],
            Sink::Fold(_) => true,
            Sink::Start(id) => varies[id],
        };
        let needed =
            closure(nest, sinks.iter().flat_map(|sink| sink.reads(nest)), |id| is_kept(nest, id));
        let (inner, hoisted): (Vec<_>, Vec<_>) = needed.into_iter().partition(|&id| varies[id]);
        let (looped, once): (Vec<Sink>, Vec<_>) = sinks.iter().partition(|sink| moves(sink));

        let mut sweep =
            Sweep { values: vec![None; nest.exprs.len()], strips: vec![None; nest.exprs.len()] };
        let written = sinks.iter().map(Sink::expr);
        for id in
            inner.iter().chain(&hoisted).copied().filter(|&id| is_kept(nest, id)).chain(written)
        {
            sweep.strips[id] = self.stages.strips[id].map(|_| self.strip(id));
        }
        self.evaluate(&hoisted, WHOLE_ROW, &mut sweep);
        once.iter().for_each(|sink| self.drain(sink, WHOLE_ROW, &sweep, &[]));
        if !looped.is_empty() {
            self.along_row(&looped, &inner, &mut sweep);
        }
    }

    /// The loops along a row: unrolled vectors, single vectors, then single elements.
    fn along_row(&mut self, sinks: &[Sink], exprs: &[ExprId], sweep: &mut Sweep) {
        let nest = self.nest;
        let touched = sinks.iter().map(Sink::expr);
        let vectors = !exprs.iter().copied().chain(touched).any(|id| is_scalar(nest.dtype(id)));
        let folds: Vec<_> = sinks.iter().filter_map(|sink| self.total_of(sink)).collect();
        let unroll = match exprs.len() {
            _ if !vectors => 1,
            _ if !folds.is_empty() => ACCUMULATORS,
            0..=8 => 4,
            9..=20 => 2,
            _ => 1,
        };
        let mut partials = vec![vec![None; nest.exprs.len()]; unroll];
        for partial in &mut partials {
            for &(id, reduction, _) in &folds {
                let variable = self.lanes.builder.declare_var(register_type(nest.dtype(id)));
                let start =
                    self.lanes.constant(nest.dtype(id), identity(reduction, nest.dtype(id)));
                self.lanes.builder.def_var(variable, start);
                partial[id] = Some(variable);
            }
        }

        let mut column = self.lanes.int(0);
        let mut left =
            if let Some(Size::Fixed(columns)) = nest.columns { Some(columns) } else { None };
        let mut pass = |this: &mut Self, copies: usize, wide: bool| {
            let step = if wide { LANES * copies as i64 } else { 1 };
            if left.is_some_and(|left| left < step) {
                return;
            }
            left = left.map(|left| left % step);
            let end = this.lanes.builder.ins().iadd_imm_s(this.width, 1 - step);
            column = this.repeat(column, end, |this, column| {
                for (copy, partial) in (0..).zip(&partials[..copies]) {
                    let cursor = Cursor { column: Some(column), ahead: copy * LANES, wide };
                    this.evaluate(exprs, cursor, sweep);
                    sinks.iter().for_each(|sink| this.drain(sink, cursor, sweep, partial));
                }
                this.lanes.ins().iadd_imm_s(column, step)
            });
        };
        if vectors {
            if unroll > 1 {
                pass(self, unroll, true);
            }
            pass(self, 1, true);
            for &(id, reduction, _) in &folds {
                let variables: Vec<_> = partials.iter().filter_map(|partial| partial[id]).collect();
                for (into, from) in [(0, 1), (2, 3), (0, 2)] {
                    let value = self.lanes.builder.use_var(variables[from]);
                    self.accumulate(variables[into], id, reduction, value);
                }
                let lanes = self.lanes.builder.use_var(variables[0]);
                let folded = self.lanes.fold_lanes(reduction.func(), nest.dtype(id), lanes);
                self.lanes.builder.def_var(variables[0], folded);
            }
        }
        pass(self, 1, false);
        for (id, reduction, total) in folds {
            if let Some(partial) = partials[0][id] {
                let value = self.lanes.builder.use_var(partial);
                self.accumulate(total, id, reduction, value);
            }
        }
    }

    fn total_of(&self, sink: &Sink) -> Option<(ExprId, Reduction, Variable)> {
        let Sink::Fold(id) = *sink else { return None };
        let Expr::Reduce(reduction, _) = self.nest.exprs[id].0 else { return None };
        Some((id, reduction, self.totals[id]?))
    }

    fn accumulate(&mut self, variable: Variable, id: ExprId, reduction: Reduction, value: Value) {
        let before = self.lanes.builder.use_var(variable);
        let after = self.lanes.apply(reduction.func(), self.nest.dtype(id), &[before, value], id);
        self.lanes.builder.def_var(variable, after);
    }

    fn address(&mut self, pointer: Value, stride: Size, dtype: DType, cursor: Cursor) -> Address {
        let Some(column) = cursor.column else {
            return Address { pointer, displacement: 0, span: Span::One };
        };
        if stride == Size::Fixed(dtype.size() as i64) {
            let pointer = self.advance(pointer, column, stride);
            let span = if cursor.wide { Span::Adjacent } else { Span::One };
            return Address {
                pointer,
                displacement: cursor.ahead as i32 * dtype.size() as i32,
                span,
            };
        }
        let column = self.lanes.ins().iadd_imm_s(column, cursor.ahead);
        let pointer = self.advance(pointer, column, stride);
        let span = if cursor.wide { Span::Strided(self.size(stride)) } else { Span::One };
        Address { pointer, displacement: 0, span }
    }

    fn place(&mut self, place: Place, dtype: DType, cursor: Cursor, sweep: &Sweep) -> Address {
        let mut pointer = self.pointers[place.access];
        if let Some(offset) = place.offset {
            pointer = self.lanes.ins().iadd(pointer, sweep.value(offset));
        }
        self.address(pointer, self.nest.accesses[place.access].column, dtype, cursor)
    }

    fn in_strip(&mut self, id: ExprId, cursor: Cursor, sweep: &Sweep) -> Address {
        let dtype = self.nest.dtype(id);
        let strip = sweep.strips[id].expect("a sweep finds its strips first");
        self.address(strip, Size::Fixed(dtype.size() as i64), dtype, cursor)
    }

    fn evaluate(&mut self, exprs: &[ExprId], cursor: Cursor, sweep: &mut Sweep) {
        let nest = self.nest;
        for &id in exprs {
            let dtype = nest.dtype(id);
            let value = match (&nest.exprs[id].0, self.totals[id]) {
                (_, Some(total)) => self.lanes.builder.use_var(total),
                (&Expr::Constant(bits), _) => self.lanes.constant(dtype, bits),
                (&Expr::Address(access), _) => {
                    let (pointer, stride) = (self.pointers[access], nest.accesses[access].column);
                    cursor.column.map_or(pointer, |column| self.advance(pointer, column, stride))
                }
                (&Expr::Load(place), _) => {
                    let address = self.place(place, dtype, cursor, sweep);
                    self.lanes.load(dtype, address)
                }
                (Expr::Apply(func, operands), _) if !is_call(nest, id) => {
                    let values: Vec<_> =
                        operands.iter().map(|&operand| sweep.value(operand)).collect();
                    match (func, &nest.exprs[operands[operands.len() - 1]]) {
                        (Func::Max | Func::Min, &(Expr::Constant(bits), DType::F32))
                            if !f32::from_bits(bits as u32).is_nan() =>
                        {
                            self.lanes.extreme_of_number(*func, dtype, values[0], values[1])
                        }
                        (_, &(_, operand)) => self.lanes.apply(*func, operand, &values, id),
                    }
                }
                (Expr::Apply(..) | Expr::Reduce(..), _) => {
                    let address = self.in_strip(id, cursor, sweep);
                    self.lanes.load(dtype, address)
                }
            };
            sweep.values[id] = Some(value);
        }
    }

    fn drain(&mut self, sink: &Sink, cursor: Cursor, sweep: &Sweep, partials: &[Option<Variable>]) {
        let id = sink.expr();
        let (expr, dtype) = &self.nest.exprs[id];
        let value = match (sink, expr) {
            (Sink::Start(_), &Expr::Reduce(reduction, _)) => {
                let start = self.lanes.constant(*dtype, identity(reduction, *dtype));
                if let Some(total) = self.totals[id] {
                    return self.lanes.builder.def_var(total, start);
                }
                start
            }
            (Sink::Fold(_), &Expr::Reduce(reduction, operand)) => {
                if let Some(partial) = partials[id] {
                    return self.accumulate(partial, id, reduction, sweep.value(operand));
                }
                let address = self.in_strip(id, cursor, sweep);
                let before = self.lanes.load(*dtype, address);
                self.lanes.apply(reduction.func(), *dtype, &[before, sweep.value(operand)], id)
            }
            _ => sweep.value(id),
        };
        let address = match *sink {
            Sink::Store(place, _) => self.place(place, *dtype, cursor, sweep),
            _ => self.in_strip(id, cursor, sweep),
        };
        self.lanes.store(*dtype, address, value);
    }
}

/// What one sweep has in registers.
struct Sweep {
    values: Values,
    /// The start of each strip that it uses, by expression.
    strips: Values,
}

impl Sweep {
    fn value(&self, id: ExprId) -> Value {
        self.values[id].expect("operands are computed first")
    }
}
