//! The domains whose operators pellucid knows. An operator is known by its domain and its name.

/// ONNX's default domain.
pub const ONNX: &str = "";
/// ONNX's operators for classical machine learning.
pub const ML: &str = "ai.onnx.ml";
/// ONNX Runtime's own operators.
pub const MICROSOFT: &str = "com.microsoft";
