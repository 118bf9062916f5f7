//! What ONNX Runtime's quantizer writes. Most dequantize, compute in floats and quantize.

use pellucid_source::{Attribute, ValueId};
use pellucid_tensor::{DType, Tensor};

use super::Operator;
use crate::error::unsupported;
use crate::spell::{Result, Speller};

type Outputs = Result<Vec<Option<ValueId>>>;

pub(super) const OPERATORS: &[Operator] = &[
    ("DequantizeLinear", 3, |s| s.unchanged()),
    ("DynamicQuantizeLSTM", 12, lstm),
    ("DynamicQuantizeMatMul", 5, dynamic_matmul),
    ("MatMulIntegerToFloat", 7, |s| {
        let a = (s.input(0)?, s.input(2)?, s.node.input(4));
        scaled_matmul(s, a, (s.input(1)?, s.input(3)?, s.node.input(5)), 6)
    }),
    ("QGemm", 9, gemm),
    ("QLinearAdd", 8, |s| in_floats(s, "Add", 2)),
    ("QLinearAveragePool", 5, |s| pool(s, "AveragePool")),
    ("QLinearConcat", usize::MAX, concat),
    ("QLinearGlobalAveragePool", 5, |s| pool(s, "GlobalAveragePool")),
    ("QLinearLeakyRelu", 5, |s| in_floats(s, "LeakyRelu", 1)),
    ("QLinearMul", 8, |s| in_floats(s, "Mul", 2)),
    ("QLinearSigmoid", 5, |s| in_floats(s, "Sigmoid", 1)),
    ("QLinearSoftmax", 5, softmax),
    ("QLinearWhere", 9, select),
    ("QuantizeLinear", 3, |s| s.unchanged()),
];

impl Speller<'_> {
    fn unchanged(&mut self) -> Outputs {
        Ok(vec![Some(self.main(&self.node.op, &self.node.inputs))])
    }

    fn float(&mut self, x: ValueId) -> ValueId {
        self.with("Cast", &[x], "to", DType::F32.onnx_code())
    }

    /// An input that is followed by its scale and zero point.
    fn dequantize(&mut self, index: usize) -> Result<ValueId> {
        let (x, scale) = (self.input(index)?, self.input(index + 1)?);
        Ok(self.op("DequantizeLinear", &[Some(x), Some(scale), self.node.input(index + 2)]))
    }

    /// The output, whose scale is input `scale`. The zero point after it also gives the dtype.
    fn quantize(&mut self, y: ValueId, scale: usize) -> Outputs {
        let zero = self.node.input(scale + 1);
        let zero = zero.ok_or_else(|| unsupported!("the output's zero point is left out"))?;
        Ok(vec![Some(self.op("QuantizeLinear", &[y, self.input(scale)?, zero]))])
    }
}

fn in_floats(s: &mut Speller, op: &str, operands: usize) -> Outputs {
    let inputs = (0..operands).map(|index| s.dequantize(3 * index)).collect::<Result<Vec<_>>>()?;
    let y = s.main(op, &inputs);
    s.quantize(y, 3 * operands)
}

fn pool(s: &mut Speller, op: &str) -> Outputs {
    if s.flag("channels_last")? {
        return Err(unsupported!("the attribute \"channels_last\" is set"));
    }
    in_floats(s, op, 1)
}

fn softmax(s: &mut Speller) -> Outputs {
    let opset = s.int("opset")?.unwrap_or(s.opset.into());
    if (opset < 13) != (s.opset < 13) {
        return Err(unsupported!("it follows opset {opset} in a model of opset {}", s.opset));
    }
    s.attributes.0.entry("axis".to_owned()).or_insert(Attribute::Int(-1));
    in_floats(s, "Softmax", 1)
}

fn concat(s: &mut Speller) -> Outputs {
    let parts = (2..s.node.inputs.len()).step_by(3).map(|index| s.dequantize(index));
    let parts = parts.collect::<Result<Vec<_>>>()?;
    let y = s.main("Concat", &parts);
    s.quantize(y, 0)
}

fn select(s: &mut Speller) -> Outputs {
    let inputs = [s.input(0)?, s.dequantize(1)?, s.dequantize(4)?];
    let y = s.op("Where", &inputs);
    s.quantize(y, 7)
}

fn gemm(s: &mut Speller) -> Outputs {
    let mut operand = |index, flag| -> Result<ValueId> {
        let x = s.input(index)?;
        Ok(if s.flag(flag)? { s.op("Transpose", &[x]) } else { x })
    };
    let (a, b) = (operand(0, "transA")?, operand(3, "transB")?);
    let sums = s.op("MatMulInteger", &[Some(a), Some(b), s.node.input(2), s.node.input(5)]);
    let (sums, alpha) = (s.plus(sums, 6), s.real("alpha")?);
    let alpha = s.constant(Tensor::scalar(alpha.unwrap_or(1.0)));
    let scale = s.op("Mul", &[alpha, s.input(1)?]);
    let factors = [s.float(sums), s.op("Mul", &[scale, s.input(4)?])];
    let y = s.op("Mul", &factors);
    if s.node.input(7).is_some() { s.quantize(y, 7) } else { Ok(vec![Some(y)]) }
}

/// Only the weights are quantized: the inputs and the state stay floats.
fn lstm(s: &mut Speller) -> Outputs {
    let mut inputs: Vec<_> = (0..8).map(|index| s.node.input(index)).collect();
    for (weights, scale) in [(1, 8), (2, 10)] {
        // Weights are `[directions, inputs, gates]`, with a scale for each direction or gate.
        let shape = s.ints(&[0, 1, -1]);
        let [scale, zero] = [s.input(scale)?, s.input(scale + 1)?]
            .map(|parameter| s.op("Reshape", &[parameter, shape]));
        let levels = [s.input(weights)?, zero].map(|x| s.float(x));
        let centered = s.op("Sub", &levels);
        let real = s.op("Mul", &[centered, scale]);
        inputs[weights] = Some(s.with("Transpose", &[real], "perm", vec![0i64, 2, 1]));
    }
    let attributes = std::mem::take(&mut s.attributes);
    Ok(s.many("LSTM", &inputs, attributes, 3).into_iter().map(Some).collect())
}

fn dynamic_matmul(s: &mut Speller) -> Outputs {
    let a = s.many("DynamicQuantizeLinear", &[s.input(0)?], Default::default(), 3);
    scaled_matmul(s, (a[0], a[1], Some(a[2])), (s.input(1)?, s.input(2)?, s.node.input(3)), 4)
}

/// Levels, their scale and their zero point.
type Quantized = (ValueId, ValueId, Option<ValueId>);

fn scaled_matmul(s: &mut Speller, a: Quantized, b: Quantized, bias: usize) -> Outputs {
    let sums = s.op("MatMulInteger", &[Some(a.0), Some(b.0), a.2, b.2]);
    let factors = [s.float(sums), s.op("Mul", &[a.1, b.1])];
    let y = s.op("Mul", &factors);
    Ok(vec![Some(s.plus(y, bias))])
}
