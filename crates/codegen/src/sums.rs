//! Keeps the rounding error of a sum of floats from growing with its length.
//!
//! Terms are added plainly only in blocks of [`BLOCK`]. The blocks' sums go into the total by
//! Kahan's compensated summation: what each addition rounds away joins the next block. So the error
//! is that of one block, for a few instructions a block, and the order still follows from the loops
//! alone.

use cranelift::prelude::types::I64;
use cranelift::prelude::*;
use pellucid_ir::{Func, Reduction};
use pellucid_tensor::DType;

use crate::emit::Emitter;
use crate::lanes::{LANES, Lanes, identity, is_scalar, register_type};
use crate::memory::Address;
use crate::nest::{ExprId, Nest};
use crate::stages::{Stage, StripSum};

/// The most terms that one lane adds before they go into the total.
pub const BLOCK: i64 = 64;

/// A reduction along the columns, in registers.
#[derive(Clone, Copy)]
pub struct Total {
    pub value: Variable,
    /// For a sum of floats, what the last addition to `value` rounded away.
    lost: Option<Variable>,
    reduction: Reduction,
    dtype: DType,
}

impl Total {
    /// The total of an expression, if that is a reduction along the columns.
    pub fn declare(lanes: &mut Lanes, nest: &Nest, id: ExprId) -> Option<Self> {
        let reduction = nest.reduction(id).filter(|_| nest.reduces_columns)?;
        let dtype = nest.dtype(id);
        let mut variable = || lanes.builder.declare_var(register_type(dtype));
        let (value, lost) = (variable(), nest.is_float_sum(id).then(variable));
        Some(Self { value, lost, reduction, dtype })
    }

    /// A plain total of the same reduction, at its identity.
    pub fn partial(self, lanes: &mut Lanes) -> Self {
        let value = lanes.builder.declare_var(register_type(self.dtype));
        let partial = Self { value, lost: None, ..self };
        partial.start(lanes);
        partial
    }

    pub fn is_compensated(self) -> bool {
        self.lost.is_some()
    }

    /// The same total without compensation, for a row that is a single block.
    pub fn plain(self) -> Self {
        Self { lost: None, ..self }
    }

    pub fn start(self, lanes: &mut Lanes) {
        let identity = lanes.constant(self.dtype, identity(self.reduction, self.dtype));
        for variable in [self.value].into_iter().chain(self.lost) {
            lanes.builder.def_var(variable, identity);
        }
    }

    pub fn add(self, lanes: &mut Lanes, term: Value) {
        let before = lanes.builder.use_var(self.value);
        let after = match self.lost {
            None => lanes.combine(self.reduction.func(), self.dtype, before, term),
            Some(variable) => {
                let lost_before = lanes.builder.use_var(variable);
                let term = lanes.combine(Func::Add, self.dtype, term, lost_before);
                let (after, lost) = lanes.add_with_loss(self.dtype, before, term);
                lanes.builder.def_var(variable, lost);
                after
            }
        };
        lanes.builder.def_var(self.value, after);
    }

    pub fn merge(self, lanes: &mut Lanes, other: Self) {
        let term = lanes.builder.use_var(other.value);
        self.add(lanes, term);
    }

    /// Combines the four lanes into each of them.
    pub fn merge_lanes(self, lanes: &mut Lanes) {
        let apart = lanes.builder.use_var(self.value);
        let merged = lanes.fold_lanes(self.reduction.func(), self.dtype, apart);
        lanes.builder.def_var(self.value, merged);
    }
}

impl Lanes<'_> {
    /// `total + term`, and what that rounded away. Nothing is lost from an infinity or a NaN.
    fn add_with_loss(&mut self, dtype: DType, total: Value, term: Value) -> (Value, Value) {
        let sum = self.combine(Func::Add, dtype, total, term);
        let added = self.combine(Func::Sub, dtype, sum, total);
        let lost = self.combine(Func::Sub, dtype, term, added);

        let magnitude = self.ins().fabs(lost);
        let infinity = self.constant(dtype, identity(Reduction::Min, dtype));
        let is_finite = self.combine(Func::Less, dtype, magnitude, infinity);
        let zero = self.constant(dtype, 0);
        (sum, self.select(dtype, is_finite, lost, zero))
    }
}

impl Emitter<'_> {
    /// Runs the stages at each depth, where they add a term to the strip of each sum.
    pub fn sum_through_depth(&mut self, stages: &[Stage], sums: &[StripSum]) {
        let counter = self.lanes.builder.declare_var(I64);
        let zero = self.lanes.int(0);
        self.lanes.builder.def_var(counter, zero);
        self.through_depth(0, &|this| {
            this.run(stages);
            let before = this.lanes.builder.use_var(counter);
            let terms = this.lanes.ins().iadd_imm_s(before, 1);
            this.lanes.builder.def_var(counter, terms);
            let in_block = this.lanes.ins().band_imm_s(terms, BLOCK - 1);
            let block_is_full = this.lanes.ins().icmp_imm_s(IntCC::Equal, in_block, 0);
            this.when(block_is_full, |this| {
                sums.iter().for_each(|&sum| this.end_block(sum, terms));
            });
        });

        // A short sum, such as a pool's, never touches its second strip.
        let terms = self.lanes.builder.use_var(counter);
        let is_long = self.lanes.ins().icmp_imm_s(IntCC::SignedGreaterThanOrEqual, terms, BLOCK);
        self.when(is_long, |this| sums.iter().for_each(|&sum| this.end_sum(sum)));
    }

    /// Moves the current block into the earlier ones, and starts the next with what that lost.
    fn end_block(&mut self, sum: StripSum, terms: Value) {
        let dtype = self.nest.dtype(sum.id);
        let is_first = self.lanes.ins().icmp_imm_s(IntCC::Equal, terms, BLOCK);
        let is_first = self.lanes.mask(DType::I64, is_first);
        self.for_each_column(sum, |lanes, current, earlier| {
            let (zero, stored) = (lanes.constant(dtype, 0), lanes.load(dtype, earlier));
            let total = lanes.select(dtype, is_first, zero, stored);
            let block = lanes.load(dtype, current);
            let (total, lost) = lanes.add_with_loss(dtype, total, block);
            lanes.store(dtype, earlier, total);
            lanes.store(dtype, current, lost);
        });
    }

    /// Leaves the result in the sum's own strip.
    fn end_sum(&mut self, sum: StripSum) {
        let dtype = self.nest.dtype(sum.id);
        self.for_each_column(sum, |lanes, current, earlier| {
            let (total, block) = (lanes.load(dtype, earlier), lanes.load(dtype, current));
            let result = lanes.combine(Func::Add, dtype, total, block);
            lanes.store(dtype, current, result);
        });
    }

    /// Writes a loop along both strips of a sum. A strip is padded, so vectors need no tail.
    fn for_each_column(&mut self, sum: StripSum, body: impl FnOnce(&mut Lanes, Address, Address)) {
        let dtype = self.nest.dtype(sum.id);
        let strips = [self.strip_of(sum.id), self.strip(sum.earlier_blocks)];
        let (start, wide) = (self.lanes.int(0), !is_scalar(dtype));
        self.repeat(start, self.width, |this, column| {
            let [current, earlier] = strips.map(|strip| this.in_row(strip, dtype, column, wide));
            body(&mut this.lanes, current, earlier);
            this.lanes.ins().iadd_imm_s(column, if wide { LANES } else { 1 })
        });
    }
}
