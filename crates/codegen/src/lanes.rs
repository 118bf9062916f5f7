//! Arithmetic on values in registers.
//!
//! A dtype of up to 32 bits is always a vector of four 32-bit lanes: integers extended, a bool as
//! a mask, f16 and bf16 as their bits. A single element fills all four lanes, so a loop's body and
//! its tail run the same instructions. A 64-bit dtype is a scalar, and is only handled singly.

use cranelift::codegen::ir::BlockArg;
use cranelift::prelude::types::{F32X4, F64, I8X16, I32, I32X4, I64};
use cranelift::prelude::*;
use pellucid_ir::{Func, Reduction};
use pellucid_tensor::{DType, Element, with_element};

pub const LANES: i64 = 4;

pub struct Lanes<'a> {
    pub builder: FunctionBuilder<'a>,
    /// Ends the kernel. It takes the expression at fault and the two operands that it had.
    pub fault: Block,
}

pub fn is_scalar(dtype: DType) -> bool {
    dtype.size() == 8
}

pub fn register_type(dtype: DType) -> Type {
    match dtype {
        DType::F32 => F32X4,
        DType::F64 => F64,
        DType::I64 | DType::U64 => I64,
        _ => I32X4,
    }
}

/// The bits of the value that a reduction starts from.
pub fn identity(reduction: Reduction, dtype: DType) -> u64 {
    let value = match reduction {
        Reduction::Sum => 0.0,
        Reduction::Product => 1.0,
        Reduction::Max if dtype == DType::Bool => 0.0,
        Reduction::Max => f64::NEG_INFINITY,
        Reduction::Min => f64::INFINITY,
    };
    match dtype {
        DType::F32 => (value as f32).to_bits().into(),
        DType::F64 => value.to_bits(),
        _ => with_element!(dtype, T => T::from_f64(value).to_i128() as u64),
    }
}

impl<'a> Lanes<'a> {
    pub fn ins(&mut self) -> impl InstBuilder<'_> + use<'_, 'a> {
        self.builder.ins()
    }

    pub fn int(&mut self, value: i64) -> Value {
        self.ins().iconst(I64, value)
    }

    /// The same 32 bits in each lane.
    pub fn fill(&mut self, ty: Type, bits: u32) -> Value {
        let bytes = bits.to_le_bytes().repeat(LANES as usize);
        let constant = self.builder.func.dfg.constants.insert(bytes.into());
        self.ins().vconst(ty, constant)
    }

    pub fn constant(&mut self, dtype: DType, bits: u64) -> Value {
        let lane = match dtype {
            DType::F64 => return self.ins().f64const(Ieee64::with_bits(bits)),
            DType::I64 | DType::U64 => return self.int(bits as i64),
            DType::Bool => u32::from(bits != 0).wrapping_neg(),
            DType::I8 => bits as i8 as u32,
            DType::I16 => bits as i16 as u32,
            _ => bits as u32,
        };
        self.fill(register_type(dtype), lane)
    }

    pub fn bitcast(&mut self, ty: Type, x: Value) -> Value {
        if self.builder.func.dfg.value_type(x) == ty {
            return x;
        }
        let flags = MemFlagsData::new().with_endianness(codegen::ir::Endianness::Little);
        self.ins().bitcast(ty, flags, x)
    }

    /// Picks bytes of a vector.
    pub fn shuffle(&mut self, x: Value, bytes: [u8; 16], to: Type) -> Value {
        let mask = self.builder.func.dfg.immediates.push(bytes.as_slice().into());
        let x = self.bitcast(I8X16, x);
        let shuffled = self.ins().shuffle(x, x, mask);
        self.bitcast(to, shuffled)
    }

    /// Drops the bits that a narrow integer does not have.
    pub fn wrap(&mut self, dtype: DType, x: Value) -> Value {
        let spare = 32 - 8 * dtype.size() as i64;
        if spare <= 0 {
            return x;
        }
        if !dtype.is_signed_integer() {
            let mask = self.fill(I32X4, u32::MAX >> spare);
            return self.ins().band(x, mask);
        }
        let spare = self.int(spare);
        let high = self.ins().ishl(x, spare);
        self.ins().sshr(high, spare)
    }

    /// A bool from the result of comparing two values of `dtype`.
    pub fn mask(&mut self, dtype: DType, compared: Value) -> Value {
        if !is_scalar(dtype) {
            return compared;
        }
        let lane = self.ins().bmask(I32, compared);
        self.ins().splat(I32X4, lane)
    }

    pub fn select(&mut self, dtype: DType, mask: Value, yes: Value, no: Value) -> Value {
        if is_scalar(dtype) {
            let condition = self.ins().extractlane(mask, 0);
            return self.ins().select(condition, yes, no);
        }
        let mask = self.bitcast(register_type(dtype), mask);
        self.ins().bitselect(mask, yes, no)
    }

    /// `dtype` is that of the last operand. `site` names the expression if it can fail.
    pub fn apply(&mut self, func: Func, dtype: DType, operands: &[Value], site: usize) -> Value {
        let (a, b) = (operands[0], operands[operands.len() - 1]);
        match func {
            Func::Cast(to) => self.cast(dtype, to, a),
            Func::Bitcast(to) => {
                let bits = self.bitcast(register_type(to), a);
                self.wrap(to, bits)
            }
            Func::Select => self.select(dtype, a, operands[1], b),
            _ if dtype.is_float() => self.float(func, dtype, a, b),
            _ => self.integer(func, dtype, a, b, site),
        }
    }

    /// Applies a function of two operands that cannot fail.
    pub fn combine(&mut self, func: Func, dtype: DType, a: Value, b: Value) -> Value {
        self.apply(func, dtype, &[a, b], 0)
    }

    /// `Max` or `Min` of floats, right unless only `b` is NaN: one instruction on x86.
    pub fn extreme_of_number(&mut self, func: Func, dtype: DType, a: Value, b: Value) -> Value {
        let (low, high) = if func == Func::Max { (a, b) } else { (b, a) };
        let beats = self.ins().fcmp(FloatCC::LessThan, low, high);
        if is_scalar(dtype) {
            self.ins().select(beats, b, a)
        } else {
            self.select(dtype, beats, b, a)
        }
    }

    fn float(&mut self, func: Func, dtype: DType, a: Value, b: Value) -> Value {
        let mut compare = |condition| {
            let compared = self.ins().fcmp(condition, a, b);
            self.mask(dtype, compared)
        };
        match func {
            Func::IsNan => compare(FloatCC::Unordered),
            Func::Equal => compare(FloatCC::Equal),
            Func::Less => compare(FloatCC::LessThan),
            Func::LessEqual => compare(FloatCC::LessThanOrEqual),
            Func::Neg => self.ins().fneg(a),
            Func::Abs => self.ins().fabs(a),
            Func::Sqrt => self.ins().sqrt(a),
            Func::Floor => self.ins().floor(a),
            Func::Ceil => self.ins().ceil(a),
            Func::Round => self.ins().nearest(a),
            Func::Add | Func::Mul => {
                // Of two NaNs, the first is the result. Cranelift would swap the operands to fold
                // a load into the instruction, but cannot see through a bitcast.
                let ty = self.builder.func.dfg.value_type(a);
                let a = self.ins().bitcast(ty, MemFlagsData::new(), a);
                if func == Func::Add { self.ins().fadd(a, b) } else { self.ins().fmul(a, b) }
            }
            Func::Sub => self.ins().fsub(a, b),
            Func::Div => self.ins().fdiv(a, b),
            Func::Max | Func::Min => {
                let extreme = self.extreme_of_number(func, dtype, a, b);
                let is_nan = self.ins().fcmp(FloatCC::Unordered, b, b);
                if is_scalar(dtype) {
                    return self.ins().select(is_nan, b, extreme);
                }
                // A lane of all ones is a NaN.
                let is_nan = self.bitcast(F32X4, is_nan);
                self.ins().bor(extreme, is_nan)
            }
            _ => unreachable!("the core graph has no {func:?} of floats but as a routine"),
        }
    }

    fn integer(&mut self, func: Func, dtype: DType, a: Value, b: Value, site: usize) -> Value {
        let signed = dtype.is_signed_integer();
        let mut compare = |condition: IntCC| {
            let compared =
                self.ins().icmp(if signed { condition } else { condition.unsigned() }, a, b);
            self.mask(dtype, compared)
        };
        let unwrapped = match func {
            Func::Equal => return compare(IntCC::Equal),
            Func::Less => return compare(IntCC::SignedLessThan),
            Func::LessEqual => return compare(IntCC::SignedLessThanOrEqual),
            Func::And => return self.ins().band(a, b),
            Func::Or => return self.ins().bor(a, b),
            Func::Xor => return self.ins().bxor(a, b),
            Func::Max if signed => return self.ins().smax(a, b),
            Func::Min if signed => return self.ins().smin(a, b),
            Func::Max => return self.ins().umax(a, b),
            Func::Min => return self.ins().umin(a, b),
            Func::Not if dtype == DType::Bool => return self.ins().bnot(a),
            Func::Not => self.ins().bnot(a),
            Func::Neg => self.ins().ineg(a),
            Func::Abs if signed => self.ins().iabs(a),
            Func::Abs => a,
            Func::Add => self.ins().iadd(a, b),
            Func::Sub => self.ins().isub(a, b),
            Func::Mul => self.ins().imul(a, b),
            Func::Div | Func::Rem => self.divide(func, signed, a, b, site),
            Func::ShiftLeft | Func::ShiftRight => self.shift(func, signed, a, b),
            Func::WrapIndex => {
                let negative = self.ins().sshr_imm_u(a, 63);
                let size = self.ins().band(negative, b);
                let index = self.ins().iadd(a, size);
                let outside = self.ins().icmp(IntCC::UnsignedGreaterThanOrEqual, index, b);
                self.fail_if(outside, site, a, b);
                index
            }
            _ => unreachable!("the core graph has no {func:?} of integers but as a routine"),
        };
        self.wrap(dtype, unwrapped)
    }

    /// Of 64-bit integers. The instruction traps on 0, and on the least integer over -1.
    fn divide(&mut self, func: Func, signed: bool, a: Value, b: Value, site: usize) -> Value {
        let zero = self.ins().icmp_imm_s(IntCC::Equal, b, 0);
        self.fail_if(zero, site, a, b);
        if !signed {
            return if func == Func::Div { self.ins().udiv(a, b) } else { self.ins().urem(a, b) };
        }
        let negates = self.ins().icmp_imm_s(IntCC::Equal, b, -1);
        let (one, negated) = (self.int(1), self.ins().ineg(a));
        let (a, b) = (self.ins().select(negates, negated, a), self.ins().select(negates, one, b));
        if func == Func::Div { self.ins().sdiv(a, b) } else { self.ins().srem(a, b) }
    }

    /// Of 64-bit integers. The instruction takes the count modulo 64.
    fn shift(&mut self, func: Func, signed: bool, a: Value, count: Value) -> Value {
        let (shifted, emptied) = match (func, signed) {
            (Func::ShiftLeft, _) => (self.ins().ishl(a, count), self.int(0)),
            (_, false) => (self.ins().ushr(a, count), self.int(0)),
            (_, true) => (self.ins().sshr(a, count), self.ins().sshr_imm_u(a, 63)),
        };
        let within = self.ins().icmp_imm_u(IntCC::UnsignedLessThan, count, 64);
        self.ins().select(within, shifted, emptied)
    }

    fn fail_if(&mut self, condition: Value, site: usize, a: Value, b: Value) {
        let (fault, rest) = (self.fault, self.builder.create_block());
        let arguments = [self.int(site as i64), a, b].map(BlockArg::Value);
        self.ins().brif(condition, fault, &arguments, rest, &[]);
        self.builder.seal_block(rest);
        self.builder.switch_to_block(rest);
    }

    /// Combines the four lanes into each of them.
    pub fn fold_lanes(&mut self, func: Func, dtype: DType, mut x: Value) -> Value {
        let ty = register_type(dtype);
        for distance in [8, 4] {
            let swapped = self.shuffle(x, std::array::from_fn(|byte| byte as u8 ^ distance), ty);
            x = self.combine(func, dtype, x, swapped);
        }
        self.shuffle(x, std::array::from_fn(|byte| byte as u8 % 4), ty)
    }
}
