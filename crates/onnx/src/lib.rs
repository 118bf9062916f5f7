//! Reads ONNX files into pellucid's source graph.
