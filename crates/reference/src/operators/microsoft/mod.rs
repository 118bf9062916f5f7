//! The domain `com.microsoft`: what ONNX Runtime's quantizers and optimizers write.

use super::Operator;

pub const FAMILIES: &[&[Operator]] = &[];
