//! The JSON documents of an archive, with only the fields that are used.

use std::collections::{BTreeMap, HashMap};

use pellucid_tensor::{DType, Tensor};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::error::{Result, unsupported};

#[derive(Deserialize)]
pub struct Versioned {
    pub schema_version: Version,
}

#[derive(Deserialize)]
pub struct Version {
    pub major: i64,
    pub minor: i64,
}

#[derive(Deserialize)]
pub struct Program {
    pub graph_module: GraphModule,
    /// By Python expressions of the symbols, such as `2*s0 + 1`.
    #[serde(default)]
    pub range_constraints: BTreeMap<String, Range>,
    /// Python expressions of the inputs, which tracing took to be true.
    #[serde(default)]
    pub guards_code: Vec<String>,
}

#[derive(Deserialize)]
pub struct Range {
    pub min_val: Option<i64>,
    pub max_val: Option<i64>,
}

#[derive(Deserialize)]
pub struct GraphModule {
    pub graph: Graph,
    pub signature: Signature,
}

#[derive(Deserialize)]
pub struct Graph {
    pub inputs: Vec<Argument>,
    pub outputs: Vec<Argument>,
    pub nodes: Vec<Node>,
    pub tensor_values: HashMap<String, TensorMeta>,
}

#[derive(Deserialize)]
pub struct Node {
    pub name: Option<String>,
    pub target: String,
    pub inputs: Vec<NamedArgument>,
    pub outputs: Vec<Argument>,
    #[serde(default)]
    pub metadata: Metadata,
}

impl Node {
    /// Such as `aten.add.Tensor`.
    pub fn op(&self) -> &str {
        self.target.strip_prefix("torch.ops.").unwrap_or(&self.target)
    }

    pub fn arguments(&self) -> Vec<&Argument> {
        self.inputs.iter().map(|input| &input.arg).collect()
    }
}

#[derive(Default, Deserialize)]
pub struct Metadata {
    pub stack_trace: Option<String>,
    /// `key,path,class` for each enclosing module, joined by `;`.
    pub nn_module_stack: Option<String>,
}

#[derive(Deserialize)]
pub struct NamedArgument {
    pub name: String,
    pub arg: Argument,
}

#[derive(Deserialize)]
pub struct Named {
    pub name: String,
}

/// The unions of the format. Those inside lists are subsets of this one.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(clippy::enum_variant_names)]
pub enum Argument {
    AsNone(IgnoredAny),
    AsTensor(Named),
    AsTensors(Vec<Named>),
    AsInt(i64),
    AsInts(Vec<i64>),
    AsFloat(Float),
    AsFloats(Vec<Float>),
    AsBool(bool),
    AsBools(Vec<bool>),
    AsString(String),
    AsSymInt(Symbolic),
    AsSymInts(Vec<Symbolic>),
    AsSymFloat(Symbolic),
    AsSymFloats(Vec<Symbolic>),
    AsSymBool(Symbolic),
    AsSymBools(Vec<Symbolic>),
    AsOptionalTensor(Box<Argument>),
    AsOptionalTensors(Vec<Argument>),
    AsGraph(Box<Subgraph>),
    AsScalarType(i64),
    AsComplex {
        real: Float,
        imag: Float,
    },
    #[serde(alias = "as_memory_format", alias = "as_layout", alias = "as_device")]
    #[serde(alias = "as_strings", alias = "as_custom_obj", alias = "as_operator")]
    #[serde(alias = "as_nested_tensors", alias = "as_int_lists", alias = "as_float_lists")]
    #[serde(alias = "as_string_to_argument")]
    AsOther(IgnoredAny),
}

/// One of the things that an argument lists.
pub enum Item<'a> {
    Tensor(&'a str),
    /// A Python number that is known only at run time.
    Number(&'a str, DType),
    /// A string is its bytes, and anything else that is no number has no elements.
    Constant(Tensor),
}

impl<'a> Item<'a> {
    pub fn name(&self) -> Option<&'a str> {
        if let Self::Tensor(name) | Self::Number(name, _) = self { Some(name) } else { None }
    }
}

impl Argument {
    pub fn items<'a>(&'a self) -> Vec<Item<'a>> {
        let symbolic = |item: &'a Symbolic, dtype| match item {
            Symbolic::AsName(name) => Item::Number(name, dtype),
            Symbolic::AsInt(value) => Item::Constant(Tensor::scalar(*value)),
            Symbolic::AsFloat(value) => Item::Constant(Tensor::scalar(value.0)),
            Symbolic::AsBool(value) => Item::Constant(Tensor::scalar(*value)),
        };
        let each =
            |items: &'a [Symbolic], dtype| items.iter().map(|x| symbolic(x, dtype)).collect();
        let constant = |tensor| vec![Item::Constant(tensor)];
        match self {
            Self::AsTensor(tensor) => vec![Item::Tensor(&tensor.name)],
            Self::AsTensors(tensors) => tensors.iter().map(|x| Item::Tensor(&x.name)).collect(),
            Self::AsOptionalTensor(item) => item.items(),
            Self::AsOptionalTensors(items) => items.iter().flat_map(Self::items).collect(),
            Self::AsSymInt(item) => vec![symbolic(item, DType::I64)],
            Self::AsSymFloat(item) => vec![symbolic(item, DType::F64)],
            Self::AsSymBool(item) => vec![symbolic(item, DType::Bool)],
            Self::AsSymInts(items) => each(items, DType::I64),
            Self::AsSymFloats(items) => each(items, DType::F64),
            Self::AsSymBools(items) => each(items, DType::Bool),
            Self::AsInts(items) => {
                items.iter().map(|&x| Item::Constant(Tensor::scalar(x))).collect()
            }
            Self::AsInt(value) => constant(Tensor::scalar(*value)),
            Self::AsFloat(value) => constant(Tensor::scalar(value.0)),
            Self::AsBool(value) => constant(Tensor::scalar(*value)),
            Self::AsString(text) => constant(Tensor::vector(text.as_bytes().to_vec())),
            _ => constant(Tensor::vector(Vec::<f32>::new())),
        }
    }

    /// The values that it names.
    pub fn names(&self) -> Vec<&str> {
        self.items().iter().filter_map(Item::name).collect()
    }
}

#[derive(Deserialize)]
pub struct Subgraph {
    pub name: String,
    pub graph: Graph,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
#[allow(clippy::enum_variant_names)]
pub enum Symbolic {
    AsName(String),
    AsInt(i64),
    AsFloat(Float),
    AsBool(bool),
}

/// JSON has no infinity or NaN, so those are strings.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub struct Float(pub f64);

impl TryFrom<serde_json::Value> for Float {
    type Error = &'static str;

    fn try_from(value: serde_json::Value) -> std::result::Result<Self, Self::Error> {
        value.as_f64().or_else(|| value.as_str()?.parse().ok()).map(Self).ok_or("expected a float")
    }
}

#[derive(PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SymInt {
    AsInt(i64),
    AsExpr { expr_str: String, hint: Option<Box<SymInt>> },
}

impl SymInt {
    pub fn fixed(&self) -> Option<i64> {
        if let Self::AsInt(value) = self { Some(*value) } else { None }
    }

    /// Its value for the inputs that the program was exported with.
    pub fn example(&self) -> Option<i64> {
        match self {
            Self::AsInt(value) => Some(*value),
            Self::AsExpr { hint, .. } => hint.as_ref()?.fixed(),
        }
    }
}

#[derive(PartialEq, Eq, Hash, Deserialize)]
pub struct TensorMeta {
    dtype: i64,
    layout: i64,
    pub sizes: Vec<SymInt>,
    pub strides: Vec<SymInt>,
    pub storage_offset: SymInt,
}

/// The dtype with this number. That of a complex type is its parts'.
pub fn scalar_type(number: i64) -> Option<DType> {
    Some(match number {
        1 => DType::U8,
        2 => DType::I8,
        3 => DType::I16,
        4 => DType::I32,
        5 => DType::I64,
        6 | 9 => DType::F16,
        7 | 10 => DType::F32,
        8 | 11 => DType::F64,
        12 => DType::Bool,
        13 => DType::BF16,
        28 => DType::U16,
        34 => DType::U32,
        35 => DType::U64,
        _ => return None,
    })
}

impl TensorMeta {
    pub fn dtype(&self, name: &str) -> Result<DType> {
        const STRIDED: i64 = 7;
        if self.layout != STRIDED {
            return Err(unsupported!("{name:?} has a sparse or opaque layout"));
        }
        scalar_type(self.dtype).ok_or_else(|| match self.dtype {
            29..=33 => unsupported!("{name:?} has a float8 element type"),
            other => unsupported!("{name:?} has the element type number {other}"),
        })
    }

    pub fn is_complex(&self) -> bool {
        (9..=11).contains(&self.dtype)
    }

    /// How many elements it had when the program was exported.
    pub fn example_count(&self) -> Option<i64> {
        self.sizes.iter().try_fold(1i64, |count, size| count.checked_mul(size.example()?))
    }

    /// Whether the two read the same places of one storage, in the same shape.
    pub fn same_elements(&self, other: &Self) -> bool {
        let mut axes = self.sizes.iter().zip(self.strides.iter().zip(&other.strides));
        (&self.sizes, &self.storage_offset) == (&other.sizes, &other.storage_offset)
            && axes.all(|(size, (a, b))| size.fixed() == Some(1) || a == b)
    }

    /// Whether PyTorch held it in row-major order; `None` where its sizes depend on data.
    pub fn contiguous(&self) -> Option<bool> {
        self.dense_in(&Vec::from_iter(0..self.sizes.len()))
    }

    pub fn channels_last(&self) -> bool {
        let order = Vec::from_iter([0].into_iter().chain(2..self.sizes.len()).chain([1]));
        self.dense_in(&order) == Some(true)
    }

    /// Its axes from the outermost in memory, if it had neither gaps nor overlaps.
    pub fn dense_order(&self) -> Option<Vec<usize>> {
        let mut order = Vec::from_iter(0..self.sizes.len());
        order.sort_by_key(|&axis| {
            std::cmp::Reverse(self.strides.get(axis).and_then(SymInt::example))
        });
        self.dense_in(&order)?.then_some(order)
    }

    fn dense_in(&self, order: &[usize]) -> Option<bool> {
        let mut expected = 1i64;
        for &axis in order.iter().rev() {
            let size = self.sizes.get(axis)?.example()?;
            if size != 1 && self.strides.get(axis)?.example()? != expected {
                return Some(false);
            }
            expected = expected.checked_mul(size.max(1))?;
        }
        Some(true)
    }
}

#[derive(Deserialize)]
pub struct Signature {
    pub input_specs: Vec<InputSpec>,
    pub output_specs: Vec<OutputSpec>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OutputSpec {
    UserOutput(IgnoredAny),
    UserInputMutation(IgnoredAny),
    #[serde(alias = "parameter_mutation")]
    BufferMutation {
        #[serde(alias = "buffer_name", alias = "parameter_name")]
        path: String,
    },
    #[serde(alias = "gradient_to_parameter", alias = "gradient_to_user_input", alias = "token")]
    LossOutput(IgnoredAny),
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InputSpec {
    UserInput(IgnoredAny),
    ConstantInput(IgnoredAny),
    #[serde(alias = "buffer", alias = "tensor_constant")]
    Parameter {
        #[serde(alias = "parameter_name", alias = "buffer_name", alias = "tensor_constant_name")]
        path: String,
    },
    #[serde(alias = "token")]
    CustomObj(IgnoredAny),
}

#[derive(Deserialize)]
pub struct Payloads {
    pub config: HashMap<String, Payload>,
}

#[derive(PartialEq, Eq, Hash, Deserialize)]
pub struct Payload {
    pub path_name: String,
    pub use_pickle: bool,
    pub tensor_meta: Option<TensorMeta>,
}
