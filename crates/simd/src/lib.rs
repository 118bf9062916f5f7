//! SIMD microkernels and weight packing for pellucid.
