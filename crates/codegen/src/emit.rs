//! Writes a kernel's function as Cranelift IR, down to the stages of one row:
//!
//! ```text
//! while let Some(tile) = next_tile(feed) {
//!     for row in tile.rows { the stages, some of them inside loops over the depth }
//! }
//! ```

use std::mem::offset_of;

use cranelift::prelude::types::I64;
use cranelift::prelude::*;
use pellucid_simd::{Isa, Tile};

use crate::jit::{Fault, SCRATCH_HEADER, STRIP_ALIGNMENT, STRIP_ELEMENT};
use crate::lanes::Lanes;
use crate::nest::{Access, AccessId, Expr, ExprId, Nest, Size};
use crate::routines::routine;
use crate::stages::{Stage, Stages, dense_load};
use crate::sums::Total;

/// What a kernel returns.
const FINISHED: i64 = 0;
const FAULTED: i64 = 1;

const WORD: usize = size_of::<i64>();

/// Writes the work on one tile.
pub struct Emitter<'a> {
    pub lanes: Lanes<'a>,
    pub nest: &'a Nest,
    pub stages: &'a Stages,
    isa: Isa,
    parameters: Parameters,
    /// The number of columns in the tile.
    pub width: Value,
    /// For each access, its address at the tile's first column, in the current row and depth.
    pub pointers: Vec<Value>,
    /// For each reduction along the columns, its running total.
    pub totals: Vec<Option<Total>>,
}

/// Those of an [`Entry`](crate::Entry).
#[derive(Clone, Copy)]
struct Parameters {
    arguments: Value,
    scratch: Value,
    next_tile: Value,
    feed: Value,
}

/// Writes the body of an [`Entry`](crate::Entry), and gives the builder back.
pub fn emit<'a>(
    mut builder: FunctionBuilder<'a>,
    nest: &'a Nest,
    stages: &'a Stages,
    isa: Isa,
) -> FunctionBuilder<'a> {
    let [entry, fault, fetch, work, done] = std::array::from_fn(|_| builder.create_block());
    builder.append_block_params_for_function_params(entry);
    let [arguments, scratch, next_tile, feed] =
        std::array::from_fn(|index| builder.block_params(entry)[index]);
    let parameters = Parameters { arguments, scratch, next_tile, feed };
    let fault_words: [Value; size_of::<Fault>() / WORD] =
        std::array::from_fn(|_| builder.append_block_param(fault, I64));
    let mut lanes = Lanes { builder, fault };

    lanes.builder.switch_to_block(entry);
    lanes.ins().jump(fetch, &[]);

    lanes.builder.switch_to_block(fetch);
    let tile = lanes.call(parameters.next_tile, &[parameters.feed], 1)[0];
    lanes.ins().brif(tile, work, &[], done, &[]);

    lanes.builder.switch_to_block(work);
    // A microkernel with no epilogue has done everything in `next_tile`.
    if !nest.stores.is_empty() {
        let mut emitter = Emitter::at_tile(lanes, nest, stages, isa, parameters, tile);
        emitter.rows(tile);
        lanes = emitter.lanes;
    }
    lanes.ins().jump(fetch, &[]);

    lanes.builder.switch_to_block(done);
    let status = lanes.int(FINISHED);
    lanes.ins().return_(&[status]);

    lanes.builder.set_cold_block(fault);
    lanes.builder.switch_to_block(fault);
    for (index, word) in fault_words.into_iter().enumerate() {
        lanes.ins().store(MemFlagsData::trusted(), word, scratch, (index * WORD) as i32);
    }
    let status = lanes.int(FAULTED);
    lanes.ins().return_(&[status]);

    lanes.builder.seal_all_blocks();
    lanes.builder
}

impl Parameters {
    fn size(self, lanes: &mut Lanes, size: Size) -> Value {
        match size {
            Size::Fixed(value) => lanes.int(value),
            Size::Argument(index) => {
                let flags = MemFlagsData::trusted().with_readonly();
                lanes.ins().load(I64, flags, self.arguments, (index * WORD) as i32)
            }
        }
    }
}

/// Loads the field of a [`Tile`] that lies at `offset`.
fn tile_field(lanes: &mut Lanes, tile: Value, offset: usize) -> Value {
    lanes.ins().load(I64, MemFlagsData::trusted(), tile, offset as i32)
}

impl<'a> Emitter<'a> {
    /// With its pointers at the tile's first column, in the nest's first row.
    fn at_tile(
        mut lanes: Lanes<'a>,
        nest: &'a Nest,
        stages: &'a Stages,
        isa: Isa,
        parameters: Parameters,
        tile: Value,
    ) -> Self {
        let first_column = tile_field(&mut lanes, tile, offset_of!(Tile, col_start));
        let width = match nest.columns {
            Some(columns) => parameters.size(&mut lanes, columns),
            None => {
                let end_column = tile_field(&mut lanes, tile, offset_of!(Tile, col_end));
                lanes.ins().isub(end_column, first_column)
            }
        };
        let bases = nest.accesses.iter().map(|access| parameters.size(&mut lanes, access.base));
        let pointers = bases.collect();
        let totals = (0..nest.exprs.len()).map(|id| Total::declare(&mut lanes, nest, id)).collect();
        let mut this = Self { lanes, nest, stages, isa, parameters, width, pointers, totals };
        if nest.columns.is_none() {
            this.advance_pointers(first_column, |access| access.column);
        }
        this
    }

    pub fn size(&mut self, size: Size) -> Value {
        self.parameters.size(&mut self.lanes, size)
    }

    /// `pointer + index * stride`.
    pub fn advance(&mut self, pointer: Value, index: Value, stride: Size) -> Value {
        let distance = match stride {
            Size::Fixed(0) => return pointer,
            Size::Fixed(1) => index,
            Size::Fixed(bytes @ (2 | 4 | 8)) => {
                self.lanes.ins().ishl_imm_u(index, i64::from(bytes.ilog2()))
            }
            _ => {
                let stride = self.size(stride);
                self.lanes.ins().imul(index, stride)
            }
        };
        self.lanes.ins().iadd(pointer, distance)
    }

    fn advance_pointers(&mut self, index: Value, stride: impl Fn(&Access) -> Size) {
        for (id, access) in self.nest.accesses.iter().enumerate() {
            self.pointers[id] = self.advance(self.pointers[id], index, stride(access));
        }
    }

    /// Runs the stages on each row of the tile. A tile counts its rows through all the row axes.
    fn rows(&mut self, tile: Value) {
        let Some((&innermost_len, outer_lens)) = self.nest.rows.split_last() else {
            return self.run(&self.stages.stages);
        };
        let first_row = tile_field(&mut self.lanes, tile, offset_of!(Tile, row_start));
        let end_row = tile_field(&mut self.lanes, tile, offset_of!(Tile, row_end));
        if outer_lens.is_empty() {
            return self.innermost_rows(first_row, end_row);
        }
        // Dividing finds the outer indices once for each run of rows along the innermost axis.
        self.repeat(first_row, end_row, |this, row| {
            let len = this.size(innermost_len);
            let (mut outer, start) = this.div_rem(row, len);
            for axis in (1..outer_lens.len()).rev() {
                let len = this.size(outer_lens[axis]);
                let (quotient, index) = this.div_rem(outer, len);
                this.advance_pointers(index, |access| access.rows[axis]);
                outer = quotient;
            }
            this.advance_pointers(outer, |access| access.rows[0]);

            let row_at_zero = this.lanes.ins().isub(row, start);
            let end_of_tile = this.lanes.ins().isub(end_row, row_at_zero);
            let end = this.lanes.ins().smin(end_of_tile, len);
            this.innermost_rows(start, end);
            this.lanes.ins().iadd(row_at_zero, end)
        });
    }

    fn innermost_rows(&mut self, start: Value, end: Value) {
        let axis = self.nest.rows.len() - 1;
        self.for_each(start, end, |this, row| {
            this.advance_pointers(row, |access| access.rows[axis]);
            this.run(&this.stages.stages);
        });
    }

    /// The quotient and the remainder. A tile has a row only if no axis is empty.
    fn div_rem(&mut self, index: Value, len: Value) -> (Value, Value) {
        let quotient = self.lanes.ins().udiv(index, len);
        let whole = self.lanes.ins().imul(quotient, len);
        (quotient, self.lanes.ins().isub(index, whole))
    }

    pub fn run(&mut self, stages: &[Stage]) {
        for stage in stages {
            match stage {
                Stage::Sweep(sweep) => self.sweep(sweep),
                &Stage::Call { id, target } => self.call_routine(id, target),
                Stage::Depth { stages, sums } if sums.is_empty() => {
                    self.through_depth(0, &|this| this.run(stages));
                }
                Stage::Depth { stages, sums } => self.sum_through_depth(stages, sums),
            }
        }
    }

    /// Writes the loops over the depth axes from `axis` on, around `body`.
    pub fn through_depth(&mut self, axis: usize, body: &dyn Fn(&mut Self)) {
        let Some(&len) = self.nest.depth.get(axis) else { return body(self) };
        let (start, end) = (self.lanes.int(0), self.size(len));
        self.for_each(start, end, |this, index| {
            this.advance_pointers(index, |access| access.depth[axis]);
            this.through_depth(axis + 1, body);
        });
    }

    /// The address of a strip, in scratch that is laid out as `Code::scratch_bytes` says.
    pub fn strip(&mut self, number: usize) -> Value {
        let bytes = self.lanes.builder.ins().imul_imm_s(self.width, STRIP_ELEMENT as i64);
        let padded = self.lanes.ins().iadd_imm_s(bytes, STRIP_ALIGNMENT as i64);
        let pitch = self.lanes.ins().band_imm_s(padded, -(STRIP_ALIGNMENT as i64));
        let start = self.advance(self.parameters.scratch, pitch, Size::Fixed(number as i64));
        self.lanes.ins().iadd_imm_s(start, SCRATCH_HEADER as i64)
    }

    pub fn strip_of(&mut self, id: ExprId) -> Value {
        self.strip(self.stages.strips[id].expect("the stages give a strip to what is kept"))
    }

    fn call_routine(&mut self, id: ExprId, target: Option<AccessId>) {
        let (Expr::Apply(func, operands), dtype) = &self.nest.exprs[id] else {
            unreachable!("only a function is a routine")
        };
        let routine = routine(self.isa, *func, *dtype);
        let first = self.row_in_memory(operands[0], dense_load(self.nest, operands[0]));
        let result = self.row_in_memory(id, target);
        let count = if self.stages.varies[id] { self.width } else { self.lanes.int(1) };
        let mut arguments = vec![first, result, count];
        if let Some(selector) = routine.selector {
            arguments.push(self.lanes.int(selector as i64));
        }
        if let Some(&second) = operands.get(1) {
            arguments.push(self.row_in_memory(second, dense_load(self.nest, second)));
        }
        let address = self.lanes.int(routine.address as i64);
        self.lanes.call(address, &arguments, 0);
    }

    /// The address of the current row of an access, or else of the expression's strip.
    fn row_in_memory(&mut self, id: ExprId, access: Option<AccessId>) -> Value {
        match access {
            Some(access) => self.pointers[access],
            None => self.strip_of(id),
        }
    }
}
