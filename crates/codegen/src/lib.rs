//! Compiles pellucid's loop IR to native code with Cranelift.
