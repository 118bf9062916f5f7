//! Writes a kernel's outer loops as Cranelift IR: over tiles, rows and depth.

use cranelift::codegen::ir::BlockArg;
use cranelift::prelude::types::I64;
use cranelift::prelude::*;
use pellucid_simd::Isa;
use pellucid_tensor::DType;

use crate::jit::{SCRATCH_HEADER, STRIP_ALIGNMENT, STRIP_ELEMENT};
use crate::lanes::{Lanes, register_type};
use crate::nest::{Access, AccessId, Expr, ExprId, Nest, Size};
use crate::routines::routine;
use crate::stages::{Stage, Stages, dense_load};

pub struct Emitter<'a> {
    pub lanes: Lanes<'a>,
    pub nest: &'a Nest,
    pub stages: &'a Stages,
    isa: Isa,
    arguments: Value,
    scratch: Value,
    /// The number of columns in the tile.
    pub width: Value,
    /// For each access, its address at the tile's first column.
    pub pointers: Vec<Value>,
    /// For each reduction along the columns, its running total.
    pub totals: Vec<Option<Variable>>,
}

/// Writes the body of an [`Entry`](crate::Entry), and gives the builder back.
pub fn emit<'a>(
    mut builder: FunctionBuilder<'a>,
    nest: &'a Nest,
    stages: &'a Stages,
    isa: Isa,
) -> FunctionBuilder<'a> {
    let [entry, fault, fetch, body, done] = [(); 5].map(|()| builder.create_block());
    builder.append_block_params_for_function_params(entry);
    builder.switch_to_block(entry);
    let [arguments, scratch, next_tile, feed] =
        [0, 1, 2, 3].map(|n| builder.block_params(entry)[n]);
    let fault_report = [(); 3].map(|()| builder.append_block_param(fault, I64));
    let total = |(expr, dtype): &(Expr, DType)| {
        let is_total = nest.reduces_columns && matches!(expr, Expr::Reduce(..));
        is_total.then(|| builder.declare_var(register_type(*dtype)))
    };
    let totals = nest.exprs.iter().map(total).collect();
    let lanes = Lanes { builder, fault };
    let (width, pointers) = (scratch, Vec::new());
    let mut this =
        Emitter { lanes, nest, stages, isa, arguments, scratch, width, pointers, totals };

    this.lanes.ins().jump(fetch, &[]);
    this.lanes.builder.switch_to_block(fetch);
    let tile = this.call(next_tile, &[feed], 1)[0];
    this.lanes.ins().brif(tile, body, &[], done, &[]);
    this.lanes.builder.switch_to_block(body);
    if !nest.stores.is_empty() {
        this.tile(tile);
    }
    this.lanes.ins().jump(fetch, &[]);

    let mut builder = this.lanes.builder;
    builder.set_cold_block(fault);
    for (block, status) in [(done, 0), (fault, 1)] {
        builder.switch_to_block(block);
        for (at, &word) in (0..).step_by(8).zip(fault_report.iter().filter(|_| status != 0)) {
            builder.ins().store(MemFlagsData::trusted(), word, scratch, at);
        }
        let status = builder.ins().iconst(I64, status);
        builder.ins().return_(&[status]);
    }
    builder.seal_all_blocks();
    builder
}

impl Emitter<'_> {
    pub fn size(&mut self, size: Size) -> Value {
        match size {
            Size::Fixed(value) => self.lanes.int(value),
            Size::Argument(index) => {
                let flags = MemFlagsData::trusted().with_readonly();
                self.lanes.builder.ins().load(I64, flags, self.arguments, 8 * index as i32)
            }
        }
    }

    /// `pointer + index * stride`.
    pub fn advance(&mut self, pointer: Value, index: Value, stride: Size) -> Value {
        let distance = match stride {
            Size::Fixed(0) => return pointer,
            Size::Fixed(1) => index,
            Size::Fixed(bytes @ (2 | 4 | 8)) => {
                self.lanes.ins().ishl_imm_u(index, i64::from(bytes.trailing_zeros()))
            }
            _ => {
                let stride = self.size(stride);
                self.lanes.ins().imul(index, stride)
            }
        };
        self.lanes.ins().iadd(pointer, distance)
    }

    fn advance_all(&mut self, index: Value, stride: impl Fn(&Access) -> Size) {
        for (number, access) in self.nest.accesses.iter().enumerate() {
            self.pointers[number] = self.advance(self.pointers[number], index, stride(access));
        }
    }

    fn call(&mut self, address: Value, arguments: &[Value], results: usize) -> Vec<Value> {
        let mut signature = Signature::new(self.lanes.builder.func.signature.call_conv);
        signature.params = vec![AbiParam::new(I64); arguments.len()];
        signature.returns = vec![AbiParam::new(I64); results];
        let signature = self.lanes.builder.import_signature(signature);
        let call = self.lanes.ins().call_indirect(signature, address, arguments);
        self.lanes.builder.inst_results(call).to_vec()
    }

    /// Runs `body` from `start` while the index is below `end`. It returns the next index, and so
    /// does this. The addresses are as before afterwards.
    pub fn repeat(
        &mut self,
        start: Value,
        end: Value,
        body: impl FnOnce(&mut Self, Value) -> Value,
    ) -> Value {
        let [inside, after] = [(); 2].map(|()| self.lanes.builder.create_block());
        let [index, last] =
            [inside, after].map(|block| self.lanes.builder.append_block_param(block, I64));
        let branch = |this: &mut Self, index| {
            let more = this.lanes.ins().icmp(IntCC::SignedLessThan, index, end);
            let index = [BlockArg::Value(index)];
            this.lanes.ins().brif(more, inside, &index, after, &index);
        };
        branch(self, start);
        self.lanes.builder.switch_to_block(inside);
        let pointers = self.pointers.clone();
        let next = body(self, index);
        self.pointers = pointers;
        branch(self, next);
        self.lanes.builder.seal_block(inside);
        self.lanes.builder.seal_block(after);
        self.lanes.builder.switch_to_block(after);
        last
    }

    fn tile(&mut self, tile: Value) {
        let nest = self.nest;
        let [first_row, end_row, first_column, end_column] =
            [0, 8, 16, 24].map(|at| self.lanes.ins().load(I64, MemFlagsData::trusted(), tile, at));
        self.pointers = nest.accesses.iter().map(|access| self.size(access.base)).collect();
        self.width = match nest.columns {
            Some(columns) => self.size(columns),
            None => {
                self.advance_all(first_column, |access| access.column);
                self.lanes.ins().isub(end_column, first_column)
            }
        };
        let Some(last) = nest.rows.len().checked_sub(1) else {
            return self.stages(&self.stages.stages);
        };
        let rows = |this: &mut Self, start, end| {
            this.repeat(start, end, |this, row| {
                this.advance_all(row, |access| access.rows[last]);
                this.stages(&this.stages.stages);
                this.lanes.ins().iadd_imm_s(row, 1)
            });
        };
        if last == 0 {
            return rows(self, first_row, end_row);
        }
        // Dividing finds the indices once for each run along the last axis.
        self.repeat(first_row, end_row, |this, row| {
            let len = this.size(nest.rows[last]);
            let (start, mut rest) = this.div_rem(row, len);
            for axis in (1..last).rev() {
                let (len, index) = (this.size(nest.rows[axis]), rest);
                let (index, quotient) = this.div_rem(index, len);
                this.advance_all(index, |access| access.rows[axis]);
                rest = quotient;
            }
            this.advance_all(rest, |access| access.rows[0]);
            let origin = this.lanes.ins().isub(row, start);
            let left = this.lanes.ins().isub(end_row, origin);
            let end = this.lanes.ins().smin(left, len);
            rows(this, start, end);
            this.lanes.ins().iadd(origin, end)
        });
    }

    /// The remainder, then the quotient. A tile has a row only if no axis is empty.
    fn div_rem(&mut self, index: Value, len: Value) -> (Value, Value) {
        let quotient = self.lanes.ins().udiv(index, len);
        let whole = self.lanes.ins().imul(quotient, len);
        (self.lanes.ins().isub(index, whole), quotient)
    }

    fn stages(&mut self, stages: &[Stage]) {
        for stage in stages {
            match stage {
                Stage::Sweep(sinks) => self.sweep(sinks),
                &Stage::Call(id, target) => self.call_routine(id, target),
                Stage::Depth(stages) => self.depth(0, stages),
            }
        }
    }

    fn depth(&mut self, axis: usize, stages: &[Stage]) {
        let Some(&len) = self.nest.depth.get(axis) else { return self.stages(stages) };
        let (start, end) = (self.lanes.int(0), self.size(len));
        self.repeat(start, end, |this, index| {
            this.advance_all(index, |access| access.depth[axis]);
            this.depth(axis + 1, stages);
            this.lanes.ins().iadd_imm_s(index, 1)
        });
    }

    pub fn strip(&mut self, id: ExprId) -> Value {
        let number = self.stages.strips[id].unwrap_or_default() as i64;
        let bytes = self.lanes.builder.ins().imul_imm_s(self.width, STRIP_ELEMENT as i64);
        let pitch = self.lanes.ins().bor_imm_s(bytes, STRIP_ALIGNMENT as i64 - 1);
        let pitch = self.lanes.ins().iadd_imm_s(pitch, 1);
        let start = self.advance(self.scratch, pitch, Size::Fixed(number));
        self.lanes.ins().iadd_imm_s(start, SCRATCH_HEADER as i64)
    }

    fn call_routine(&mut self, id: ExprId, target: Option<AccessId>) {
        let (Expr::Apply(func, operands), dtype) = &self.nest.exprs[id] else { return };
        let routine = routine(self.isa, *func, *dtype);
        let mut operands = operands.iter().map(|&operand| match dense_load(self.nest, operand) {
            Some(access) => self.pointers[access],
            None => self.strip(operand),
        });
        let (first, second) = (operands.next(), operands.next());
        let count = if self.stages.varies[id] { self.width } else { self.lanes.int(1) };
        let selector = routine.selector.map(|selector| self.lanes.int(selector as i64));
        let result = match target {
            Some(access) => self.pointers[access],
            None => self.strip(id),
        };
        let arguments = [first, Some(result), Some(count), selector, second];
        let address = self.lanes.int(routine.address as i64);
        self.call(address, &arguments.into_iter().flatten().collect::<Vec<_>>(), 0);
    }
}
