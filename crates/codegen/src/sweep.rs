//! Writes one sweep along a row, vectorized and unrolled.

use cranelift::prelude::*;
use pellucid_ir::Func;
use pellucid_tensor::DType;

use crate::emit::Emitter;
use crate::lanes::{LANES, identity, is_scalar};
use crate::memory::{Address, Span};
use crate::nest::{Expr, ExprId, Place, Size};
use crate::stages::{Sink, Sweep};
use crate::sums::{BLOCK, Total};

/// Vectors in flight in a reduction, which hides the latency of its additions.
const ACCUMULATORS: usize = 4;

/// The columns that the instructions being written work on.
#[derive(Clone, Copy)]
struct Cursor {
    /// Counted from the tile's first column; `None` outside the loop along the row.
    column: Option<Value>,
    /// Added to it.
    ahead: i64,
    /// Whether they are a vector's worth, or one.
    wide: bool,
}

const BEFORE_THE_LOOP: Cursor = Cursor { column: None, ahead: 0, wide: false };

/// What one sweep has in registers, by expression.
struct Registers<'s> {
    /// The expressions that it reads back, and does not compute.
    kept: &'s [ExprId],
    values: Vec<Option<Value>>,
    /// The address of each strip that it uses.
    strips: Vec<Option<Value>>,
}

impl Registers<'_> {
    fn value(&self, id: ExprId) -> Value {
        self.values[id].expect("operands are computed first")
    }
}

/// The part of a sweep that is done at each column.
struct Body {
    exprs: Vec<ExprId>,
    /// The sinks that write to memory.
    writes: Vec<Sink>,
    /// The reductions along the columns, each as its operand and its total.
    folds: Vec<(ExprId, Total)>,
    /// Whether all of it can be done on vectors.
    vectorized: bool,
}

impl Body {
    /// The copies of it in the main loop. Longer bodies would run out of registers.
    fn copies(&self) -> usize {
        match self.exprs.len() {
            _ if !self.vectorized => 1,
            _ if !self.folds.is_empty() => ACCUMULATORS,
            0..=8 => 4,
            9..=20 => 2,
            _ => 1,
        }
    }
}

impl Emitter<'_> {
    pub fn sweep(&mut self, sweep: &Sweep) {
        let none = vec![None; self.nest.exprs.len()];
        let mut registers = Registers { kept: &sweep.kept, values: none.clone(), strips: none };
        for id in sweep.kept.iter().copied().chain(sweep.sinks.iter().map(Sink::expr)) {
            registers.strips[id] = self.stages.strips[id].map(|number| self.strip(number));
        }
        let (exprs, constant_exprs): (Vec<_>, Vec<_>) =
            sweep.exprs.iter().partition(|&&id| self.stages.varies[id]);
        let (sinks, constant_sinks): (Vec<Sink>, Vec<_>) =
            sweep.sinks.iter().partition(|sink| self.moves(sink));

        self.evaluate(&constant_exprs, BEFORE_THE_LOOP, &mut registers);
        constant_sinks.iter().for_each(|sink| self.write(sink, BEFORE_THE_LOOP, &registers));
        if !sinks.is_empty() {
            let body = self.body(exprs, sinks);
            self.along_row(body, &mut registers);
        }
    }

    /// Whether the sink has work to do at each column.
    fn moves(&self, sink: &Sink) -> bool {
        let varies = &self.stages.varies;
        match *sink {
            Sink::Store(Place { access, offset }, value) => {
                self.nest.accesses[access].column != Size::Fixed(0)
                    || varies[value]
                    || offset.is_some_and(|id| varies[id])
            }
            Sink::Spill { whole_row, .. } => whole_row,
            Sink::Start(id) => varies[id],
            Sink::Fold(_) => true,
        }
    }

    fn body(&self, exprs: Vec<ExprId>, sinks: Vec<Sink>) -> Body {
        let mut touched = exprs.iter().copied().chain(sinks.iter().map(Sink::expr));
        let vectorized = !touched.any(|id| is_scalar(self.nest.dtype(id)));
        let (mut writes, mut folds) = (Vec::new(), Vec::new());
        for sink in sinks {
            match (sink, self.totals[sink.expr()]) {
                (Sink::Fold(id), Some(total)) => folds.push((self.nest.operands(id)[0], total)),
                _ => writes.push(sink),
            }
        }
        Body { exprs, writes, folds, vectorized }
    }

    /// Goes along the row in one piece, or in blocks if it is long and its terms are summed.
    fn along_row(&mut self, mut body: Body, registers: &mut Registers) {
        let block = if body.vectorized { BLOCK * LANES * ACCUMULATORS as i64 } else { BLOCK };
        let is_short = self.fixed_width().is_some_and(|width| width <= block);
        if is_short && self.nest.depth.is_empty() {
            body.folds.iter_mut().for_each(|(_, total)| *total = total.plain());
        }
        let start = self.lanes.int(0);
        if is_short || !body.folds.iter().any(|(_, total)| total.is_compensated()) {
            return self.along_columns(&body, start, self.width, registers);
        }
        self.repeat(start, self.width, |this, start| {
            let end_of_block = this.lanes.ins().iadd_imm_s(start, block);
            let end = this.lanes.builder.ins().smin(end_of_block, this.width);
            this.along_columns(&body, start, end, registers);
            end
        });
    }

    fn fixed_width(&self) -> Option<i64> {
        if let Some(Size::Fixed(width)) = self.nest.columns { Some(width) } else { None }
    }

    /// Up to three loops, each of which goes on where the last stopped: unrolled vectors, single
    /// vectors, then single elements. Each copy of the body has partial totals of its own.
    fn along_columns(&mut self, body: &Body, start: Value, end: Value, registers: &mut Registers) {
        let partials: Vec<Vec<Total>> = (0..body.copies())
            .map(|_| body.folds.iter().map(|(_, total)| total.partial(&mut self.lanes)).collect())
            .collect();
        let mut column = start;
        let mut columns_left = self.fixed_width();
        let mut write_loop = |this: &mut Self, copies: usize, wide: bool| {
            let step = if wide { LANES * copies as i64 } else { 1 };
            if columns_left.is_some_and(|left| left < step) {
                return;
            }
            columns_left = columns_left.map(|left| left % step);
            let end_of_whole_steps = this.lanes.ins().iadd_imm_s(end, 1 - step);
            column = this.repeat(column, end_of_whole_steps, |this, column| {
                for (copy, partials) in (0..).zip(&partials[..copies]) {
                    let cursor = Cursor { column: Some(column), ahead: copy * LANES, wide };
                    this.copy_of_body(body, cursor, partials, registers);
                }
                this.lanes.ins().iadd_imm_s(column, step)
            });
        };
        if body.vectorized {
            if body.copies() > 1 {
                write_loop(self, body.copies(), true);
            }
            write_loop(self, 1, true);
            self.merge_into_first(&partials);
        }
        write_loop(self, 1, false);
        for ((_, total), &partial) in body.folds.iter().zip(&partials[0]) {
            total.merge(&mut self.lanes, partial);
        }
    }

    fn copy_of_body(
        &mut self,
        body: &Body,
        cursor: Cursor,
        partials: &[Total],
        registers: &mut Registers,
    ) {
        self.evaluate(&body.exprs, cursor, registers);
        body.writes.iter().for_each(|sink| self.write(sink, cursor, registers));
        for (&(operand, _), partial) in body.folds.iter().zip(partials) {
            partial.add(&mut self.lanes, registers.value(operand));
        }
    }

    /// Combines the copies' partial totals in pairs, and then their lanes.
    fn merge_into_first(&mut self, partials: &[Vec<Total>]) {
        for (fold, &a) in partials[0].iter().enumerate() {
            let [b, c, d] = [1, 2, 3].map(|copy| partials[copy][fold]);
            for (into, from) in [(a, b), (c, d), (a, c)] {
                into.merge(&mut self.lanes, from);
            }
            a.merge_lanes(&mut self.lanes);
        }
    }

    fn evaluate(&mut self, exprs: &[ExprId], cursor: Cursor, registers: &mut Registers) {
        for &id in exprs {
            registers.values[id] = Some(match registers.kept.contains(&id) {
                true => self.read_back(id, cursor, registers),
                false => self.compute(id, cursor, registers),
            });
        }
    }

    fn read_back(&mut self, id: ExprId, cursor: Cursor, registers: &Registers) -> Value {
        if let Some(total) = self.totals[id] {
            return self.lanes.builder.use_var(total.value);
        }
        let address = self.in_strip(id, cursor, registers);
        self.lanes.load(self.nest.dtype(id), address)
    }

    fn compute(&mut self, id: ExprId, cursor: Cursor, registers: &Registers) -> Value {
        let nest = self.nest;
        match &nest.exprs[id] {
            &(Expr::Constant(bits), dtype) => self.lanes.constant(dtype, bits),
            &(Expr::Address(access), _) => {
                let (pointer, stride) = (self.pointers[access], nest.accesses[access].column);
                cursor.column.map_or(pointer, |column| self.advance(pointer, column, stride))
            }
            &(Expr::Load(place), dtype) => {
                let address = self.in_place(place, dtype, cursor, registers);
                self.lanes.load(dtype, address)
            }
            (Expr::Apply(func, operands), _) => {
                let values: Vec<_> = operands.iter().map(|&id| registers.value(id)).collect();
                match (*func, &nest.exprs[operands[operands.len() - 1]]) {
                    (Func::Max | Func::Min, &(Expr::Constant(bound), DType::F32))
                        if !f32::from_bits(bound as u32).is_nan() =>
                    {
                        self.lanes.extreme_of_number(*func, DType::F32, values[0], values[1])
                    }
                    (func, &(_, dtype)) => self.lanes.apply(func, dtype, &values, id),
                }
            }
            (Expr::Reduce(..), _) => unreachable!("a reduction is kept"),
        }
    }

    fn write(&mut self, sink: &Sink, cursor: Cursor, registers: &Registers) {
        let (id, dtype) = (sink.expr(), self.nest.dtype(sink.expr()));
        let value = match (sink, &self.nest.exprs[id].0) {
            (Sink::Start(_), &Expr::Reduce(reduction, _)) => match self.totals[id] {
                Some(total) => return total.start(&mut self.lanes),
                None => self.lanes.constant(dtype, identity(reduction, dtype)),
            },
            (Sink::Fold(_), &Expr::Reduce(reduction, operand)) => {
                let before = self.read_back(id, cursor, registers);
                self.lanes.combine(reduction.func(), dtype, before, registers.value(operand))
            }
            _ => registers.value(id),
        };
        let address = match *sink {
            Sink::Store(place, _) => self.in_place(place, dtype, cursor, registers),
            _ => self.in_strip(id, cursor, registers),
        };
        self.lanes.store(dtype, address, value);
    }

    fn in_place(
        &mut self,
        place: Place,
        dtype: DType,
        cursor: Cursor,
        registers: &Registers,
    ) -> Address {
        let mut row = self.pointers[place.access];
        if let Some(offset) = place.offset {
            row = self.lanes.ins().iadd(row, registers.value(offset));
        }
        self.address(row, self.nest.accesses[place.access].column, dtype, cursor)
    }

    fn in_strip(&mut self, id: ExprId, cursor: Cursor, registers: &Registers) -> Address {
        let dtype = self.nest.dtype(id);
        let strip = registers.strips[id].expect("a sweep finds its strips first");
        self.address(strip, Size::dense(dtype), dtype, cursor)
    }

    /// The element of a dense row at a column, or the vector that starts there.
    pub fn in_row(&mut self, row: Value, dtype: DType, column: Value, wide: bool) -> Address {
        let cursor = Cursor { column: Some(column), ahead: 0, wide };
        self.address(row, Size::dense(dtype), dtype, cursor)
    }

    fn address(&mut self, row: Value, stride: Size, dtype: DType, cursor: Cursor) -> Address {
        let Some(column) = cursor.column else {
            return Address { pointer: row, displacement: 0, span: Span::One };
        };
        if stride == Size::dense(dtype) {
            return Address {
                pointer: self.advance(row, column, stride),
                displacement: cursor.ahead as i32 * dtype.size() as i32,
                span: if cursor.wide { Span::Adjacent } else { Span::One },
            };
        }
        let column = self.lanes.ins().iadd_imm_s(column, cursor.ahead);
        Address {
            pointer: self.advance(row, column, stride),
            displacement: 0,
            span: if cursor.wide { Span::Strided(self.size(stride)) } else { Span::One },
        }
    }
}
