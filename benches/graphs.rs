//! Whole graphs of any number of layers.

use pellucid::{Dim, Graph};

use crate::Net;

/// A transformer's encoder, on `[batch, length, width]`.
pub fn transformer(layers: usize, width: usize) -> Graph {
    Net::build([Dim::from("batch"), "length".into(), width.into()], |net, x| {
        (0..layers).fold(x, |x, _| {
            let attended = net.attention(x, width, 4);
            let sum = net.op("Add", [x, attended]);
            let x = net.layer_norm(sum, width);
            let wide = net.linear(x, width, 4 * width);
            let active = net.gelu(wide);
            let narrow = net.linear(active, 4 * width, width);
            let sum = net.op("Add", [x, narrow]);
            net.layer_norm(sum, width)
        })
    })
}

/// Residual blocks of convolutions, on `[batch, channels, 28, 28]`.
pub fn resnet(layers: usize, channels: usize) -> Graph {
    Net::build([Dim::from("batch"), channels.into(), 28.into(), 28.into()], |net, x| {
        (0..layers).fold(x, |x, _| {
            let first = net.convolution(x, channels, 3, 1);
            let active = net.op("Relu", [first]);
            let second = net.convolution(active, channels, 3, 1);
            let sum = net.op("Add", [x, second]);
            net.op("Relu", [sum])
        })
    })
}

/// A multilayer perceptron, on `[batch, width]`.
pub fn mlp(layers: usize, width: usize) -> Graph {
    Net::build([Dim::from("batch"), width.into()], |net, x| {
        (0..layers).fold(x, |x, _| {
            let sum = net.linear(x, width, width);
            net.op("Tanh", [sum])
        })
    })
}

/// Elementwise operators on `[batch, width]`, any number of which could share a kernel.
pub fn chain(layers: usize, width: usize) -> Graph {
    Net::build([Dim::from("batch"), width.into()], |net, x| {
        (0..layers).fold(x, |x, _| {
            let product = net.with_weight("Mul", x, &[width]);
            let sum = net.with_weight("Add", product, &[width]);
            net.op("Abs", [sum])
        })
    })
}

/// Branches that all read one `[batch, width]`, and are all alive until they are joined.
pub fn fan(branches: usize, width: usize) -> Graph {
    Net::build([Dim::from("batch"), width.into()], |net, x| {
        let mut branch = |_| {
            let sum = net.linear(x, width, width);
            net.op("Relu", [sum])
        };
        let branches: Vec<_> = (0..branches).map(&mut branch).collect();
        net.graph.node("Concat", branches).attribute("axis", 1).output()
    })
}
