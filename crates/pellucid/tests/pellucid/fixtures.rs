//! Models and inputs that several tests use.

use pellucid::{DType, Dim, Graph, GraphBuilder, Model, Options, Tensor, Tensors};

pub fn digits() -> Graph {
    Graph::from_bytes(include_bytes!("../../../../examples/digits/model.onnx")).unwrap()
}

/// The digits 0 to 9, in order.
pub fn digit_images() -> Tensor {
    let file = Tensors::from_bytes(include_bytes!("../../../../examples/digits/input.npy"));
    file.unwrap().tensors()[0].clone()
}

/// `y = relu(a - b)`, for `a` and `b` of `f32[n, 2]`.
pub fn difference() -> Graph {
    let mut graph = GraphBuilder::new();
    let [a, b] = ["a", "b"].map(|name| graph.input(name, DType::F32, [Dim::from("n"), 2.into()]));
    let difference = graph.op("Sub", [a, b]);
    let y = graph.op("Relu", [difference]);
    graph.finish([("y", y)]).unwrap()
}

pub fn compile(graph: &Graph) -> Model {
    Model::new(graph, &Options::new()).unwrap()
}

/// Numbers within -1 and 1 that differ with the seed.
pub fn waves(shape: &[usize], seed: usize) -> Tensor {
    let wave = |index| (index as f32 * 0.7 + seed as f32 * 1.3).sin();
    Tensor::new(shape, (0..shape.iter().product::<usize>()).map(wave).collect()).unwrap()
}

#[track_caller]
pub fn assert_near(found: &Tensor, expected: &Tensor) {
    assert_eq!((found.dtype(), found.shape()), (expected.dtype(), expected.shape()));
    for (found, expected) in found.to_f64().into_iter().zip(expected.to_f64()) {
        assert!((found - expected).abs() <= 1e-5 * (1.0 + expected.abs()), "{found} != {expected}");
    }
}
