//! The operators of the domain `com.microsoft` that ONNX Runtime's quantizer writes, spelled out in
//! those of the default domain. Most dequantize, compute in floats and quantize.

use pellucid_source::{Attribute, Attributes, Model, Node, ValueId};
use pellucid_tensor::{DType, Tensor};

use crate::Error;
use crate::error::{invalid, unsupported};

const DOMAIN: &str = "com.microsoft";

type Result<T> = std::result::Result<T, Error>;

/// It gives the node's outputs, and takes each attribute that it understands.
type Spelling = fn(&mut Speller) -> Result<Vec<ValueId>>;

/// Each with the most inputs that it has.
const OPERATORS: &[(&str, usize, Spelling)] = &[
    ("DequantizeLinear", 3, |s| s.unchanged()),
    ("DynamicQuantizeLSTM", 12, lstm),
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

/// The operators of the domain `com.microsoft` that can be read, in alphabetical order.
pub fn contrib_operators() -> impl Iterator<Item = &'static str> {
    OPERATORS.iter().map(|operator| operator.0)
}

/// The nodes of `opset` that do the work of `node`, if it is one of these operators.
pub(crate) fn expand(model: &mut Model, node: &Node, opset: u32) -> Result<Option<Vec<Node>>> {
    let found = OPERATORS.iter().find(|operator| node.domain == DOMAIN && node.op == operator.0);
    let Some(&(_, most, spell)) = found else { return Ok(None) };
    if node.inputs.len() > most {
        return Err(invalid!("expected at most {most} inputs, found {}", node.inputs.len()));
    }
    let attributes = node.attributes.clone();
    let mut speller = Speller { model, node, opset, attributes, nodes: Vec::new() };
    let results = spell(&mut speller)?;
    if let Some(name) = speller.attributes.0.keys().next() {
        return Err(unsupported!("the attribute {name:?} is given"));
    }
    if node.outputs.len() > results.len() {
        let (most, found) = (results.len(), node.outputs.len());
        return Err(invalid!("expected at most {most} outputs, found {found}"));
    }
    let mut nodes = speller.nodes;
    for (&result, output) in results.iter().zip(&node.outputs) {
        nodes.extend(output.map(|to| Node::new(node.handle, "Identity", opset, &[result], &[to])));
    }
    Ok(Some(nodes))
}

struct Speller<'a> {
    model: &'a mut Model,
    node: &'a Node,
    opset: u32,
    /// Those that have not been taken yet.
    attributes: Attributes,
    nodes: Vec<Node>,
}

impl Speller<'_> {
    fn input(&self, index: usize) -> Result<ValueId> {
        self.node.input(index).ok_or_else(|| invalid!("expected input {index}, found none"))
    }

    fn int(&mut self, name: &str) -> Result<Option<i64>> {
        let value = self.attributes.int(name).map_err(|error| invalid!("{error}"))?;
        self.attributes.0.remove(name);
        Ok(value)
    }

    fn constant(&mut self, tensor: Tensor) -> ValueId {
        self.model.add_value("", Some(tensor))
    }

    fn many(
        &mut self,
        op: &str,
        inputs: Vec<Option<ValueId>>,
        attributes: Attributes,
        count: usize,
    ) -> Vec<ValueId> {
        let outputs: Vec<_> = (0..count).map(|_| self.model.add_value("", None)).collect();
        let node = Node::new(self.node.handle, op, self.opset, &[], &outputs);
        self.nodes.push(Node { inputs, attributes, ..node });
        outputs
    }

    fn op(&mut self, op: &str, inputs: &[impl Into<Option<ValueId>> + Copy]) -> ValueId {
        let inputs = inputs.iter().map(|&input| input.into()).collect();
        self.many(op, inputs, Attributes::default(), 1)[0]
    }

    fn with(&mut self, op: &str, x: ValueId, name: &str, value: impl Into<Attribute>) -> ValueId {
        self.many(op, vec![Some(x)], Attributes([(name.to_owned(), value.into())].into()), 1)[0]
    }

    /// The node that takes the attributes that are left.
    fn main(&mut self, op: &str, inputs: &[impl Into<Option<ValueId>> + Copy]) -> ValueId {
        let attributes = std::mem::take(&mut self.attributes);
        self.many(op, inputs.iter().map(|&input| input.into()).collect(), attributes, 1)[0]
    }

    fn unchanged(&mut self) -> Result<Vec<ValueId>> {
        Ok(vec![self.main(&self.node.op, &self.node.inputs)])
    }

    fn float(&mut self, x: ValueId) -> ValueId {
        self.with("Cast", x, "to", DType::F32.onnx_code())
    }

    /// An input that is followed by its scale and zero point.
    fn dequantize(&mut self, index: usize) -> Result<ValueId> {
        let (x, scale) = (self.input(index)?, self.input(index + 1)?);
        Ok(self.op("DequantizeLinear", &[Some(x), Some(scale), self.node.input(index + 2)]))
    }

    /// The output, whose scale is input `scale`. The zero point after it also gives the dtype.
    fn quantize(&mut self, y: ValueId, scale: usize) -> Result<Vec<ValueId>> {
        let zero = self.node.input(scale + 1);
        let zero = zero.ok_or_else(|| unsupported!("the output's zero point is left out"))?;
        Ok(vec![self.op("QuantizeLinear", &[y, self.input(scale)?, zero])])
    }
}

fn in_floats(s: &mut Speller, op: &str, operands: usize) -> Result<Vec<ValueId>> {
    let inputs = (0..operands).map(|index| s.dequantize(3 * index)).collect::<Result<Vec<_>>>()?;
    let y = s.main(op, &inputs);
    s.quantize(y, 3 * operands)
}

fn pool(s: &mut Speller, op: &str) -> Result<Vec<ValueId>> {
    if s.int("channels_last")?.unwrap_or(0) != 0 {
        return Err(unsupported!("the attribute \"channels_last\" is set"));
    }
    in_floats(s, op, 1)
}

fn softmax(s: &mut Speller) -> Result<Vec<ValueId>> {
    let opset = s.int("opset")?.unwrap_or(s.opset.into());
    if (opset < 13) != (s.opset < 13) {
        return Err(unsupported!("it follows opset {opset} in a model of opset {}", s.opset));
    }
    s.attributes.0.entry("axis".to_owned()).or_insert(Attribute::Int(-1));
    in_floats(s, "Softmax", 1)
}

fn concat(s: &mut Speller) -> Result<Vec<ValueId>> {
    let parts = (2..s.node.inputs.len()).step_by(3).map(|index| s.dequantize(index));
    let parts = parts.collect::<Result<Vec<_>>>()?;
    let y = s.main("Concat", &parts);
    s.quantize(y, 0)
}

fn select(s: &mut Speller) -> Result<Vec<ValueId>> {
    let inputs = [s.input(0)?, s.dequantize(1)?, s.dequantize(4)?];
    let y = s.op("Where", &inputs);
    s.quantize(y, 7)
}

fn gemm(s: &mut Speller) -> Result<Vec<ValueId>> {
    let mut operand = |index, flag| -> Result<ValueId> {
        let x = s.input(index)?;
        Ok(if s.int(flag)?.unwrap_or(0) == 0 { x } else { s.op("Transpose", &[x]) })
    };
    let (a, b) = (operand(0, "transA")?, operand(3, "transB")?);
    let mut sums = s.op("MatMulInteger", &[Some(a), Some(b), s.node.input(2), s.node.input(5)]);
    if let Some(bias) = s.node.input(6) {
        sums = s.op("Add", &[sums, bias]);
    }
    let alpha = s.attributes.float("alpha").map_err(|error| invalid!("{error}"))?;
    s.attributes.0.remove("alpha");
    let alpha = s.constant(Tensor::scalar(alpha.unwrap_or(1.0)));
    let scale = s.op("Mul", &[alpha, s.input(1)?]);
    let factors = [s.float(sums), s.op("Mul", &[scale, s.input(4)?])];
    let y = s.op("Mul", &factors);
    if s.node.input(7).is_some() { s.quantize(y, 7) } else { Ok(vec![y]) }
}

/// Only the weights are quantized: the inputs and the state stay floats.
fn lstm(s: &mut Speller) -> Result<Vec<ValueId>> {
    let mut inputs: Vec<_> = (0..8).map(|index| s.node.input(index)).collect();
    for (weights, scale) in [(1, 8), (2, 10)] {
        // Weights are `[directions, inputs, gates]`, with a scale for each direction or gate.
        let shape = s.constant(Tensor::vector(vec![0i64, 1, -1]));
        let [scale, zero] = [s.input(scale)?, s.input(scale + 1)?]
            .map(|parameter| s.op("Reshape", &[parameter, shape]));
        let levels = [s.input(weights)?, zero].map(|x| s.float(x));
        let centered = s.op("Sub", &levels);
        let real = s.op("Mul", &[centered, scale]);
        inputs[weights] = Some(s.with("Transpose", real, "perm", vec![0i64, 2, 1]));
    }
    let attributes = std::mem::take(&mut s.attributes);
    Ok(s.many("LSTM", inputs, attributes, 3))
}
