//! What `flush-subnormals` takes for zero, and what it leaves alone.

#![cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]

use std::hint::black_box;

use pellucid::{DType, GraphBuilder, Model, Options, Tensor};

const TINY: f32 = f32::MIN_POSITIVE / 16.0;
const HUGE: f32 = 1.0 / f32::MIN_POSITIVE;

/// The one number that fills `op(x, w) * factor`, where each result has 64 terms.
fn product(op: &str, [x, w, factor]: [f32; 3], passes: &str) -> f32 {
    let filled =
        |shape: &[usize], value| Tensor::new(shape, vec![value; shape.iter().product()]).unwrap();
    let (x, w) = match op {
        "Conv" => (filled(&[1, 64, 600], x), filled(&[32, 64, 1], w)),
        _ => (filled(&[600, 64], x), filled(&[64, 32], w)),
    };
    let mut graph = GraphBuilder::new();
    let (input, weights) = (graph.input("x", DType::F32, x.shape().to_vec()), graph.constant(w));
    let (sums, scale) = (graph.op(op, [input, weights]), graph.input("factor", DType::F32, [1]));
    let y = graph.op("Mul", [sums, scale]);
    let options = Options::new().threads(3).passes(passes.parse().unwrap());
    let model = Model::new(&graph.finish([("y", y)]).unwrap(), &options).unwrap();
    let outputs = model.run(&[("x", &x), ("factor", &Tensor::vector(vec![factor]))]).unwrap();
    let y = outputs.get("y").unwrap().to_f64();
    assert!(y.iter().all(|&each| each == y[0]), "threads differ");
    y[0] as f32
}

#[test]
fn products_flush_weights_activations_and_results_unless_told_not_to() {
    for op in ["MatMul", "Conv"] {
        let small = 2f32.powi(-70);
        for (operands, exact) in [
            ([HUGE, TINY, 1.0], 4.0),
            ([TINY, HUGE, 1.0], 4.0),
            ([small, small, HUGE], 1.0 / 256.0),
        ] {
            assert_eq!(product(op, operands, ""), 0.0, "{op} {operands:?}");
            assert_eq!(product(op, operands, "-flush-subnormals"), exact, "{op} {operands:?}");
        }
    }
}

#[test]
fn epilogues_and_the_host_keep_subnormals() {
    assert_eq!(product("MatMul", [1.0, 1.0 / 64.0, TINY], "").to_bits(), TINY.to_bits());
    assert_eq!((black_box(TINY) * black_box(2.0)).to_bits(), 2 * TINY.to_bits());
}
