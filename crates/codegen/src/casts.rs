//! Conversions between dtypes, in registers.

use cranelift::prelude::types::{F32, F32X4, F64, I32, I32X4, I64};
use cranelift::prelude::*;
use pellucid_ir::{Func, Reduction};
use pellucid_tensor::DType;

use crate::lanes::{Lanes, identity, is_scalar};

const SIGN: u32 = 1 << 31;
const INFINITY: u32 = 0xff << 23;

impl Lanes<'_> {
    /// As `Tensor::cast`. An f16 or a bf16 only goes to or from f32.
    pub fn cast(&mut self, from: DType, to: DType, x: Value) -> Value {
        use DType::{BF16, Bool, F16};
        match (from, to) {
            _ if from == to => x,
            (F16, _) => self.widen_f16(x),
            (_, F16) => self.narrow_f16(x),
            (BF16, _) => {
                let bits = self.shift_lanes(x, 16);
                self.bitcast(F32X4, bits)
            }
            (_, BF16) => self.narrow_bf16(x),
            (_, Bool) => {
                let zero = self.constant(from, 0);
                let is_zero = self.combine(Func::Equal, from, x, zero);
                self.ins().bnot(is_zero)
            }
            (Bool, _) => {
                let bit = self.ins().ineg(x);
                self.cast(DType::I32, to, bit)
            }
            (DType::F32, DType::F64) => {
                let lane = self.ins().extractlane(x, 0);
                self.ins().fpromote(F64, lane)
            }
            (DType::F64, DType::F32) => {
                let lane = self.ins().fdemote(F32, x);
                self.ins().splat(F32X4, lane)
            }
            _ if from.is_float() => self.float_to_integer(from, to, x),
            _ if to.is_float() => self.integer_to_float(from, to, x),
            _ => self.resize_integer(from, to, x),
        }
    }

    fn resize_integer(&mut self, from: DType, to: DType, x: Value) -> Value {
        match (is_scalar(from), is_scalar(to)) {
            (true, true) => x,
            (false, false) => self.wrap(to, x),
            (true, false) => {
                let lane = self.ins().ireduce(I32, x);
                let lanes = self.ins().splat(I32X4, lane);
                self.wrap(to, lanes)
            }
            (false, true) => {
                let lane = self.ins().extractlane(x, 0);
                match from.is_signed_integer() {
                    true => self.ins().sextend(I64, lane),
                    false => self.ins().uextend(I64, lane),
                }
            }
        }
    }

    fn integer_to_float(&mut self, from: DType, to: DType, x: Value) -> Value {
        if !is_scalar(from) && !is_scalar(to) {
            return match from {
                DType::U32 => self.ins().fcvt_from_uint(F32X4, x),
                _ => self.ins().fcvt_from_sint(F32X4, x),
            };
        }
        let wide = self.resize_integer(from, DType::I64, x);
        let ty = if is_scalar(to) { F64 } else { F32 };
        let float = match from {
            DType::U64 => self.ins().fcvt_from_uint(ty, wide),
            _ => self.ins().fcvt_from_sint(ty, wide),
        };
        if is_scalar(to) { float } else { self.ins().splat(F32X4, float) }
    }

    fn float_to_integer(&mut self, from: DType, to: DType, x: Value) -> Value {
        if from == DType::F32 && to.size() < 4 {
            return self.f32_to_narrow(to, x);
        }
        let (x, ty, wide) = match is_scalar(from) || is_scalar(to) {
            true => (self.cast(from, DType::F64, x), I64, DType::I64),
            false => (x, I32X4, DType::I32),
        };
        if to.size() == wide.size() {
            return match to.is_signed_integer() {
                true => self.ins().fcvt_to_sint_sat(ty, x),
                false => self.ins().fcvt_to_uint_sat(ty, x),
            };
        }
        let integer = self.ins().fcvt_to_sint_sat(ty, x);
        let least = self.constant(wide, identity(Reduction::Max, to));
        let greatest = self.constant(wide, identity(Reduction::Min, to));
        let raised = self.ins().smax(integer, least);
        let clamped = self.ins().smin(raised, greatest);
        self.resize_integer(wide, to, clamped)
    }

    /// Saturates while it is still a float, which takes half the instructions.
    fn f32_to_narrow(&mut self, to: DType, mut x: Value) -> Value {
        // Adding this leaves a small integer in the low bits.
        const SHIFT: f32 = 1.5 * (1 << 23) as f32;
        if to.is_signed_integer() {
            let is_number = self.ins().fcmp(FloatCC::Ordered, x, x);
            let is_number = self.bitcast(F32X4, is_number);
            x = self.ins().band(x, is_number);
        }
        // The bound comes first, so it is also what a NaN gives.
        for (func, reduction) in [(Func::Max, Reduction::Max), (Func::Min, Reduction::Min)] {
            let bound = self.fill(F32X4, (identity(reduction, to) as i64 as f32).to_bits());
            x = self.extreme_of_number(func, DType::F32, bound, x);
        }
        let (whole, shift) = (self.ins().trunc(x), self.fill(F32X4, SHIFT.to_bits()));
        let shifted = self.ins().fadd(whole, shift);
        let (shifted, shift) = (self.bitcast(I32X4, shifted), self.bitcast(I32X4, shift));
        self.ins().isub(shifted, shift)
    }

    /// Left for a positive count, right for a negative one.
    fn shift_lanes(&mut self, x: Value, count: i64) -> Value {
        let amount = self.int(count.abs());
        if count > 0 { self.ins().ishl(x, amount) } else { self.ins().ushr(x, amount) }
    }

    fn and(&mut self, x: Value, bits: u32) -> Value {
        let bits = self.fill(I32X4, bits);
        self.ins().band(x, bits)
    }

    /// `yes` where `x`, which is not negative, exceeds `bound`.
    fn where_above(&mut self, x: Value, bound: u32, yes: Value, no: Value) -> Value {
        let bound = self.fill(I32X4, bound);
        let above = self.ins().icmp(IntCC::SignedGreaterThan, x, bound);
        self.ins().bitselect(above, yes, no)
    }

    /// Drops the low `count` bits, rounding to even.
    fn round_off(&mut self, bits: Value, count: i64) -> Value {
        let kept = self.shift_lanes(bits, -count);
        let (odd, half) = (self.and(kept, 1), self.fill(I32X4, (1 << (count - 1)) - 1));
        let bias = self.ins().iadd(odd, half);
        let sum = self.ins().iadd(bits, bias);
        self.shift_lanes(sum, -count)
    }

    fn narrow_bf16(&mut self, x: Value) -> Value {
        let bits = self.bitcast(I32X4, x);
        let (magnitude, rounded) = (self.and(bits, !SIGN), self.round_off(bits, 16));
        let nan = self.fill(I32X4, 0x7fc0);
        self.where_above(magnitude, INFINITY, nan, rounded)
    }

    fn widen_f16(&mut self, x: Value) -> Value {
        let magnitude = self.and(x, 0x7fff);
        let placed = self.shift_lanes(magnitude, 13);
        let (bias, exponent) = (self.fill(I32X4, 112 << 23), self.fill(I32X4, INFINITY));
        let (normal, special) = (self.ins().iadd(placed, bias), self.ins().bor(placed, exponent));
        // A subnormal counts units of 2^-24. Multiplying an f32 subnormal instead would be slow.
        let units = self.ins().fcvt_from_sint(F32X4, magnitude);
        let unit = self.fill(F32X4, (127 - 24) << 23);
        let subnormal = self.ins().fmul(units, unit);
        let subnormal = self.bitcast(I32X4, subnormal);
        let finite = self.where_above(magnitude, 0x3ff, normal, subnormal);
        let unsigned = self.where_above(magnitude, 0x7bff, special, finite);
        let sign = self.and(x, 0x8000);
        let sign = self.shift_lanes(sign, 16);
        let bits = self.ins().bor(unsigned, sign);
        self.bitcast(F32X4, bits)
    }

    fn narrow_f16(&mut self, x: Value) -> Value {
        let bits = self.bitcast(I32X4, x);
        let magnitude = self.and(bits, !SIGN);
        // The last bit of 0.5 is worth an f16's least subnormal, so the addition does the rounding.
        let (float, half) = (self.bitcast(F32X4, magnitude), self.fill(F32X4, 0.5f32.to_bits()));
        let sum = self.ins().fadd(float, half);
        let sum = self.bitcast(I32X4, sum);
        let subnormal = self.and(sum, 0x7ff);
        let bias = self.fill(I32X4, 112 << 23);
        let rebiased = self.ins().isub(magnitude, bias);
        let (normal, infinity) = (self.round_off(rebiased, 13), self.fill(I32X4, 0x7c00));
        let normal = self.ins().umin(normal, infinity);
        let number = self.where_above(magnitude, (113 << 23) - 1, normal, subnormal);
        let nan = self.fill(I32X4, 0x7e00);
        let unsigned = self.where_above(magnitude, INFINITY, nan, number);
        let sign = self.and(bits, SIGN);
        let sign = self.shift_lanes(sign, -16);
        self.ins().bor(unsigned, sign)
    }
}
