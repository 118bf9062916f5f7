//! The domain `com.microsoft`: what ONNX Runtime's quantizers and optimizers write.

use crate::prelude::*;

pub(crate) const OPERATORS: &[&[Operator]] = &[];
