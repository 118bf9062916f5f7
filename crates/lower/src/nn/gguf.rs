//! Weights in GGUF's quantization formats.

use pellucid_ir::{Encoding, Format};

use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[one("DequantizePacked", 29, dequantize_packed)];

fn dequantize_packed(cx: Cx) -> Result<Value> {
    let (x, name) = (cx.input(0)?, cx.required::<&str>("format")?);
    let format = Format::named(name).filter(|_| name.starts_with("gguf:"));
    let format = format.ok_or_else(|| invalid("a supported format", name))?;
    let dtype = cx.attr("output_dtype")?.unwrap_or(DType::F32);
    ensure(x.rank() == 1 && dtype.is_float(), "a vector of bytes to decode to floats", x)?;
    let encoding = Encoding { format, shape: cx.required("shape")?, parameters: Vec::new() };
    x.apply(Op::Decode(Box::new(encoding)))?.cast(dtype)
}
