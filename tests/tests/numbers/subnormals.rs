//! A host that flushes subnormal numbers changes no result, and keeps its setting.

#![cfg(target_arch = "x86_64")]
#![allow(unsafe_code)]

use std::arch::asm;
use std::hint::black_box;

use pellucid::{BackendTest, DType, GraphBuilder, Model, Options, Tensor};

/// Sets this thread's flush-to-zero and denormals-are-zero flags.
fn flush_subnormals() {
    const DEFAULT_AND_BOTH_FLAGS: u32 = 0x9fc0;
    // SAFETY: each test has a thread of its own, and compares only bits from here on.
    unsafe { asm!("ldmxcsr [{}]", in(reg) &DEFAULT_AND_BOTH_FLAGS) };
}

#[test]
fn subnormal_halves_are_widened() {
    flush_subnormals();
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/cases/f16_subnormals_when_host_sets_daz");
    let test = &BackendTest::find(folder).unwrap()[0];
    test.check(&Options::new().optimize(true)).unwrap();
    test.check(&Options::new().optimize(false)).unwrap();
    test.check_reference().unwrap();
}

#[test]
fn subnormal_floats_survive_casts_on_every_thread() {
    let tiny = f32::from_bits(5);
    let (x, wide) =
        (Tensor::vector(vec![tiny; 1 << 18]), Tensor::vector(vec![f64::from(tiny); 1 << 18]));
    let mut graph = GraphBuilder::new();
    let input = graph.input("x", DType::F32, ["n"]);
    let y = graph.node("Cast", [input]).attribute("to", DType::F64.onnx_code()).output();
    let graph = graph.finish([("y", y)]).unwrap();

    flush_subnormals();
    let model = Model::new(&graph, &Options::new().threads(7)).unwrap();
    assert_eq!(model.run(&[("x", &x)]).unwrap().tensors()[0], wide);
    assert_eq!(wide.cast(DType::F32), x);
    assert_eq!((black_box(tiny) * black_box(2.0)).to_bits(), 0, "the host's flags are back");
}
