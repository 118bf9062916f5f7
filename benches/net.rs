//! The layers of neural networks, spelled out as exporters do.

use pellucid::{DType, Dim, Graph, GraphBuilder, Tensor, Value};

/// Numbers within `-scale` and `scale` that differ with the seed.
pub fn waves(shape: &[usize], seed: usize, scale: f32) -> Tensor {
    let wave = |index| (index as f32 * 0.7 + seed as f32 * 1.3).sin() * scale;
    let elements = (0..shape.iter().product::<usize>()).map(wave).collect();
    Tensor::new(shape, elements).expect("there is an element for each position")
}

/// A graph from `x` to `y`, in which no two weights are the same.
pub struct Net {
    pub graph: GraphBuilder,
    weights: usize,
}

impl Net {
    pub fn build(
        shape: impl IntoIterator<Item: Into<Dim>>,
        body: impl FnOnce(&mut Self, Value) -> Value,
    ) -> Graph {
        let mut net = Self { graph: GraphBuilder::new(), weights: 0 };
        let x = net.graph.input("x", DType::F32, shape);
        let y = body(&mut net, x);
        net.graph.finish([("y", y)]).expect("the graph is well formed")
    }

    pub fn op<const N: usize>(&mut self, op: &str, inputs: [Value; N]) -> Value {
        self.graph.op(op, inputs)
    }

    /// Small enough that a sum over `terms` of them keeps its scale.
    pub fn weight(&mut self, shape: &[usize], terms: usize) -> Value {
        self.weights += 1;
        self.graph.constant(waves(shape, self.weights, (terms as f32).sqrt().recip()))
    }

    pub fn with_weight(&mut self, op: &str, x: Value, shape: &[usize]) -> Value {
        let weight = self.weight(shape, 1);
        self.op(op, [x, weight])
    }

    pub fn with_constant(&mut self, op: &str, x: Value, constant: Tensor) -> Value {
        let constant = self.graph.constant(constant);
        self.op(op, [x, constant])
    }

    pub fn linear(&mut self, x: Value, inputs: usize, outputs: usize) -> Value {
        let weight = self.weight(&[inputs, outputs], inputs);
        let product = self.op("MatMul", [x, weight]);
        self.with_weight("Add", product, &[outputs])
    }

    /// A square window that keeps the picture's size, and a batch norm.
    pub fn convolution(&mut self, x: Value, channels: usize, side: usize, groups: usize) -> Value {
        let read = channels / groups;
        let weight = self.weight(&[channels, read, side, side], read * side * side);
        let conv = self.graph.node("Conv", [x, weight]).attribute("group", groups as i64);
        let conv = conv.attribute("pads", [side as i64 / 2; 4]).output();
        let [scale, bias, mean] = [(); 3].map(|()| self.weight(&[channels], 1));
        let variance = self.graph.constant(Tensor::vector(vec![1.5f32; channels]));
        self.op("BatchNormalization", [conv, scale, bias, mean, variance])
    }

    pub fn gelu(&mut self, x: Value) -> Value {
        let scaled = self.with_constant("Div", x, Tensor::scalar(std::f32::consts::SQRT_2));
        let erf = self.op("Erf", [scaled]);
        let gate = self.with_constant("Add", erf, Tensor::scalar(1.0f32));
        let gated = self.op("Mul", [x, gate]);
        self.with_constant("Mul", gated, Tensor::scalar(0.5f32))
    }

    pub fn layer_norm(&mut self, x: Value, width: usize) -> Value {
        let last = || Tensor::vector(vec![-1i64]);
        let mean = self.with_constant("ReduceMean", x, last());
        let centred = self.op("Sub", [x, mean]);
        let squares = self.with_constant("Pow", centred, Tensor::scalar(2.0f32));
        let variance = self.with_constant("ReduceMean", squares, last());
        let positive = self.with_constant("Add", variance, Tensor::scalar(1e-5f32));
        let deviation = self.op("Sqrt", [positive]);
        let normal = self.op("Div", [centred, deviation]);
        let scaled = self.with_weight("Mul", normal, &[width]);
        self.with_weight("Add", scaled, &[width])
    }

    /// Of `[batch, length, width]` to itself.
    pub fn attention(&mut self, x: Value, width: usize, heads: usize) -> Value {
        let [q, k, v] = [[0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3]].map(|order| {
            let whole = self.linear(x, width, width);
            let shape = vec![0, 0, heads as i64, (width / heads) as i64];
            let split = self.with_constant("Reshape", whole, Tensor::vector(shape));
            self.graph.node("Transpose", [split]).attribute("perm", order).output()
        });
        let scores = self.op("MatMul", [q, k]);
        let scaled =
            self.with_constant("Div", scores, Tensor::scalar(((width / heads) as f32).sqrt()));
        let weights = self.op("Softmax", [scaled]);
        let mixed = self.op("MatMul", [weights, v]);
        let joined = self.graph.node("Transpose", [mixed]).attribute("perm", [0, 2, 1, 3]).output();
        let shape = self.op("Shape", [x]);
        let whole = self.op("Reshape", [joined, shape]);
        self.linear(whole, width, width)
    }
}
