//! Loads and stores of one element or four, at any alignment and stride.

use cranelift::prelude::types::{I8X16, I32, I32X4, I64X2};
use cranelift::prelude::*;
use pellucid_tensor::DType;

use crate::lanes::{LANES, Lanes, is_scalar, register_type};

/// The elements that a register is filled from or emptied into.
#[derive(Clone, Copy)]
pub enum Span {
    One,
    Adjacent,
    /// This many bytes apart.
    Strided(Value),
}

#[derive(Clone, Copy)]
pub struct Address {
    pub pointer: Value,
    pub displacement: i32,
    pub span: Span,
}

const FLAGS: MemFlagsData = MemFlagsData::new().with_notrap();

impl Lanes<'_> {
    pub fn load(&mut self, dtype: DType, address: Address) -> Value {
        let Address { mut pointer, displacement, span } = address;
        let ty = register_type(dtype);
        let first = |this: &mut Self| this.load_lane(dtype, pointer, displacement);
        let value = match span {
            Span::One if is_scalar(dtype) => first(self),
            Span::One => {
                let lane = first(self);
                self.ins().splat(ty, lane)
            }
            Span::Strided(stride) => {
                let lane = first(self);
                let mut lanes = self.ins().scalar_to_vector(ty, lane);
                for index in 1..LANES as u8 {
                    pointer = self.ins().iadd(pointer, stride);
                    let lane = self.load_lane(dtype, pointer, displacement);
                    lanes = self.ins().insertlane(lanes, lane, index);
                }
                lanes
            }
            Span::Adjacent => self.load_adjacent(dtype, pointer, displacement),
        };
        if dtype == DType::Bool { self.cast(DType::I32, DType::Bool, value) } else { value }
    }

    fn load_lane(&mut self, dtype: DType, pointer: Value, at: i32) -> Value {
        match (dtype.size(), dtype.is_signed_integer()) {
            (1, true) => self.ins().sload8(I32, FLAGS, pointer, at),
            (1, false) => self.ins().uload8(I32, FLAGS, pointer, at),
            (2, true) => self.ins().sload16(I32, FLAGS, pointer, at),
            (2, false) => self.ins().uload16(I32, FLAGS, pointer, at),
            _ => self.ins().load(register_type(dtype).lane_type(), FLAGS, pointer, at),
        }
    }

    fn load_adjacent(&mut self, dtype: DType, pointer: Value, at: i32) -> Value {
        match (dtype.size(), dtype.is_signed_integer()) {
            (1, signed) => {
                let word = self.ins().load(I32, FLAGS, pointer, at);
                let lanes = self.ins().scalar_to_vector(I32X4, word);
                let bytes = self.bitcast(I8X16, lanes);
                (0..2).fold(bytes, |x, _| {
                    if signed { self.ins().swiden_low(x) } else { self.ins().uwiden_low(x) }
                })
            }
            (2, true) => self.ins().sload16x4(FLAGS, pointer, at),
            (2, false) => self.ins().uload16x4(FLAGS, pointer, at),
            _ => self.ins().load(register_type(dtype), FLAGS, pointer, at),
        }
    }

    pub fn store(&mut self, dtype: DType, address: Address, value: Value) {
        let Address { mut pointer, displacement: at, span } = address;
        let value = if dtype == DType::Bool { self.ins().ineg(value) } else { value };
        let packed = match (span, dtype.size()) {
            (Span::One, 8) | (Span::Adjacent, 4) => value,
            (Span::Adjacent, size) => {
                let low_bytes =
                    std::array::from_fn(|byte| (byte / size % 4 * 4 + byte % size) as u8);
                let packed = self.shuffle(value, low_bytes, if size == 1 { I32X4 } else { I64X2 });
                self.ins().extractlane(packed, 0)
            }
            (Span::One, _) => return self.store_lane(dtype, pointer, at, value, 0),
            (Span::Strided(stride), _) => {
                for index in 0..LANES as u8 {
                    self.store_lane(dtype, pointer, at, value, index);
                    pointer = self.ins().iadd(pointer, stride);
                }
                return;
            }
        };
        self.ins().store(FLAGS, packed, pointer, at);
    }

    fn store_lane(&mut self, dtype: DType, pointer: Value, at: i32, lanes: Value, index: u8) {
        let lane = self.ins().extractlane(lanes, index);
        match dtype.size() {
            1 => self.ins().istore8(FLAGS, lane, pointer, at),
            2 => self.ins().istore16(FLAGS, lane, pointer, at),
            _ => self.ins().store(FLAGS, lane, pointer, at),
        };
    }
}
