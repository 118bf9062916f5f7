//! The domains whose operators pellucid knows. An operator is known by its domain and its name.

/// ONNX's default domain.
pub const ONNX: &str = "";
/// ONNX's operators for classical machine learning.
pub const ML: &str = "ai.onnx.ml";
/// ONNX Runtime's own operators.
pub const MICROSOFT: &str = "com.microsoft";
/// The nodes of a `.pt2` file, and what spells them out where ONNX has no operator for it.
pub const TORCH: &str = "torch";
