//! Weights that stay in their encoding give the bits that their f32 values would.

use pellucid::{DType, Dim, Graph, GraphBuilder, Isa, Model, Options, Tensor, Value};

use crate::fixtures::waves;

#[derive(Clone, Copy, Debug)]
enum Stored {
    Halves(DType),
    /// With a scale and a zero point for each index of this axis.
    Integers(DType, i64),
    Gguf,
}

impl Stored {
    fn weights(self, graph: &mut GraphBuilder, shape: &[usize]) -> Value {
        let bytes = |len: usize| (0..len).map(|index| (index * index % 251) as u8).collect();
        let count = shape.iter().product();
        match self {
            Self::Halves(dtype) => {
                let halves = graph.constant(waves(shape, 1).cast(dtype));
                graph.node("Cast", [halves]).attribute("to", 1).output()
            }
            Self::Integers(dtype, axis) => {
                let channels = shape[axis as usize];
                let levels = Tensor::from_bytes(dtype, shape, bytes(count)).unwrap();
                let zeros = Tensor::from_bytes(dtype, &[channels], bytes(channels)).unwrap();
                let inputs = [levels, waves(&[channels], 2), zeros].map(|x| graph.constant(x));
                graph.node("DequantizeLinear", inputs).attribute("axis", axis).output()
            }
            Self::Gguf => {
                let mut blocks: Vec<u8> = bytes(count / 32 * 18);
                // Each block starts with its scale, an f16.
                blocks.chunks_mut(18).for_each(|block| block[1] = 0x2c);
                let blocks = graph.constant(Tensor::vector(blocks));
                let shape: Vec<_> = shape.iter().map(|&len| len as i64).collect();
                let node = graph.node("DequantizePacked", [blocks]).attribute("shape", shape);
                node.attribute("format", "gguf:q4_0").output()
            }
        }
    }

    /// What the reference interpreter makes of them.
    fn in_f32(self, shape: &[usize]) -> Tensor {
        let mut graph = GraphBuilder::with_opset(29);
        let weights = self.weights(&mut graph, shape);
        graph.finish([("w", weights)]).unwrap().interpret(&[]).unwrap().tensors()[0].clone()
    }
}

const ENCODINGS: [Stored; 6] = [
    Stored::Halves(DType::F16),
    Stored::Halves(DType::BF16),
    Stored::Integers(DType::I8, 0),
    Stored::Integers(DType::U8, 0),
    Stored::Integers(DType::U8, 1),
    Stored::Gguf,
];

/// Holds `layer(x, weights)` on each of `inputs` to the same layer with f32 weights.
fn check(shape: &[usize], inputs: &[Tensor], layer: fn(&mut GraphBuilder, Value, Value) -> Value) {
    let build = |weights: &dyn Fn(&mut GraphBuilder) -> Value| -> Graph {
        let mut graph = GraphBuilder::with_opset(29);
        let sizes = inputs[0].shape()[1..].iter().map(|&len| Dim::from(len));
        let x = graph.input("x", inputs[0].dtype(), [Dim::from("n")].into_iter().chain(sizes));
        let weights = weights(&mut graph);
        let y = layer(&mut graph, x, weights);
        graph.finish([("y", y)]).unwrap()
    };
    for stored in ENCODINGS {
        if matches!(stored, Stored::Gguf) && !shape[shape.len() - 1].is_multiple_of(32) {
            continue;
        }
        let encoded = build(&|graph| stored.weights(graph, shape));
        let plain = build(&|graph| graph.constant(stored.in_f32(shape)));
        for isa in [Isa::Portable, Isa::Avx2, Isa::Avx512] {
            let [encoded, plain] = [&encoded, &plain]
                .map(|graph| Model::new(graph, &Options::new().isa(isa)).unwrap());
            let plan = encoded.compile().unwrap().unwrap();
            assert!(plan.to_string().contains("decode"), "{stored:?}\n{plan}");
            assert!(!plan.schedule().contains("decode all"), "{stored:?}\n{}", plan.schedule());
            for x in inputs {
                let [found, expected] = [&encoded, &plain].map(|m| m.run(&[("x", x)]).unwrap());
                assert_eq!(found, expected, "{stored:?} with {isa} on {:?}", x.shape());
            }
        }
    }
}

#[test]
fn products_read_encoded_weights() {
    let rows = |depth| [1, 2, 7, 80].map(|rows| waves(&[rows, depth], 0));
    check(&[37, 64], &rows(37), |graph, x, w| graph.op("MatMul", [x, w]));
    check(&[45, 544], &rows(544), |graph, x, w| {
        graph.node("Gemm", [x, w]).attribute("transB", 1).output()
    });
}

#[test]
fn convolutions_read_encoded_weights() {
    let images = [waves(&[2, 6, 5, 9], 0)];
    check(&[21, 6, 3, 2], &images, |graph, x, w| {
        graph.node("Conv", [x, w]).attribute("pads", [1, 0, 1, 1]).output()
    });
    check(&[6, 1, 3, 3], &images, |graph, x, w| {
        graph.node("Conv", [x, w]).attribute("group", 6).output()
    });
}

#[test]
fn gathers_read_encoded_weights() {
    let ids = Tensor::new(&[2, 2], vec![4i64, -1, 0, 4]).unwrap();
    check(&[9, 64], &[ids], |graph, ids, table| graph.op("Gather", [table, ids]));
}
