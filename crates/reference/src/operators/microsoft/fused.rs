//! Products, convolutions and activations that ONNX Runtime's graph optimizer fuses.

use pellucid_tensor::{DType, Tensor};

use super::add_input;
use crate::call::{Call, required};
use crate::error::{Cause, Result, ensure};
use crate::number::{Number, like, tensor};
use crate::operators::matmul::Dense;
use crate::operators::unary::{
    elu, leaky_relu, sigmoid, softplus, softsign, swish, thresholded_relu,
};
use crate::operators::{Operator, one};

const CONV: &str =
    "auto_pad dilations group kernel_shape pads strides activation activation_params";
const GEMM: &str =
    "alpha beta transA transB activation activation_alpha activation_beta activation_gamma";

pub const OPERATORS: &[Operator] = &[
    one("BiasGelu", 2, "", |c| gelu(c, "none")),
    one("FastGelu", 2, "", |c| gelu(c, "tanh")),
    one("FusedConv", 4, CONV, conv),
    one("FusedGemm", 3, GEMM, gemm),
    one("FusedMatMul", 2, "alpha transA transB transBatchA transBatchB", matmul),
    one("Gelu", 1, "", |c| gelu(c, "none")),
    one("QuickGelu", 1, "alpha", quick_gelu),
    one("TransposeMatMul", 2, "alpha transA transB", matmul),
];

fn gelu(call: &Call, approximation: &str) -> Result<Tensor> {
    let x = call.float_input(0)?;
    let mut sum = Dense::read(call, x)?;
    add_input(call, &mut sum, 1)?;
    let sum = Some(Tensor::new(&sum.shape, sum.values)?);
    Ok(call.apply("Gelu", &[sum], &[("approximate", approximation.into())])?.cast(x.dtype()))
}

fn quick_gelu(call: &Call) -> Result<Tensor> {
    let (x, alpha) = (call.float_input(0)?, call.float("alpha", 1.702)?);
    like(x, &call.floats(x)?.into_iter().map(|x| swish(x, alpha)).collect::<Vec<_>>())
}

/// `op` of the first three inputs, not yet rounded.
fn linear(call: &Call, op: &str) -> Result<Dense<f64>> {
    let x = call.float_input(0)?;
    let wide = |index| -> Result<_> {
        call.fit(call.input_like(index, x)?.shape(), DType::F64.size())?;
        Ok(call.input(index)?.cast(DType::F64))
    };
    let bias = call.optional(2).map(|_| wide(2)).transpose()?;
    Dense::read(call, &call.delegate(op, &[Some(wide(0)?), Some(wide(1)?), bias])?[0])
}

/// Applies the activation that the attribute names, and rounds.
fn activated(call: &Call, mut y: Dense<f64>, parameters: [Option<f32>; 3]) -> Result<Tensor> {
    let [alpha, beta, gamma] = parameters.map(|parameter| parameter.map(f64::from));
    let or = |parameter: Option<f64>, default: f32| parameter.unwrap_or(default.into());
    let both = || required("activation_params", alpha.zip(beta));
    let (function, (a, b)): (fn(f64, f64, f64) -> f64, _) =
        match call.node.attributes.string("activation")? {
            None => (|x, _, _| x, (0.0, 0.0)),
            Some("Clip") => (|x, low, high| x.greater(low).lesser(high), both()?),
            Some("Elu") => (|x, a, _| elu(x, a), (or(alpha, 1.0), 0.0)),
            Some("HardSigmoid") => {
                (|x, a, b| (a * x + b).clamp(0.0, 1.0), (or(alpha, 0.2), or(beta, 0.5)))
            }
            Some("HardSwish") => (|x, _, _| x * (x / 6.0 + 0.5).clamp(0.0, 1.0), (0.0, 0.0)),
            Some("LeakyRelu") => (|x, a, _| leaky_relu(x, a), (or(alpha, 0.01), 0.0)),
            Some("ParametricSoftplus") => (|x, a, b| a * softplus(b * x), both()?),
            Some("Relu") => (|x, _, _| x.greater(0.0), (0.0, 0.0)),
            Some("ScaledTanh") => (|x, a, b| a * (b * x).tanh(), both()?),
            Some("Selu") => (|x, a, g| g * elu(x, a), (or(alpha, 1.6732632), or(gamma, 1.050701))),
            Some("Sigmoid") => (|x, _, _| sigmoid(x), (0.0, 0.0)),
            Some("Softplus") => (|x, _, _| softplus(x), (0.0, 0.0)),
            Some("Softsign") => (|x, _, _| softsign(x), (0.0, 0.0)),
            Some("Tanh") => (|x, _, _| x.tanh(), (0.0, 0.0)),
            Some("ThresholdedRelu") => (|x, a, _| thresholded_relu(x, a), (or(alpha, 1.0), 0.0)),
            Some(name) => return Err(Cause::Unsupported(format!("the activation {name:?}"))),
        };
    y.values.iter_mut().for_each(|y| *y = function(*y, a, b));
    tensor(call.input(0)?.dtype(), &y.shape, &y.values)
}

fn conv(call: &Call) -> Result<Tensor> {
    let mut y = linear(call, "Conv")?;
    add_input(call, &mut y, 3)?;
    let parameters = call.node.attributes.floats("activation_params")?.unwrap_or_default();
    activated(call, y, std::array::from_fn(|index| parameters.get(index).copied()))
}

fn gemm(call: &Call) -> Result<Tensor> {
    let parameter = |name| call.node.attributes.float(&format!("activation_{name}"));
    let parameters = [parameter("alpha")?, parameter("beta")?, parameter("gamma")?];
    activated(call, linear(call, "Gemm")?, parameters)
}

fn matmul(call: &Call) -> Result<Tensor> {
    let first = call.float_input(0)?;
    let operand = |index, letter| {
        let x = call.input_like(index, first)?;
        let rank = x.shape().len();
        let mut order: Vec<_> = (0..rank).collect();
        if call.flag(&format!("transBatch{letter}"), false)? {
            ensure!(rank > 2, "expected a batch axis to transpose, found shape {:?}", x.shape());
            order[..rank - 1].rotate_left(1);
        }
        if call.flag(&format!("trans{letter}"), false)? && rank > 1 {
            order.swap(rank - 2, rank - 1);
        }
        Dense::<f64>::read(call, &call.permute(x, &order)?)
    };
    let (mut y, alpha) =
        (operand(0, 'A')?.product(call, &operand(1, 'B')?)?, call.float("alpha", 1.0)?);
    y.values.iter_mut().for_each(|y| *y *= alpha);
    tensor(first.dtype(), &y.shape, &y.values)
}
