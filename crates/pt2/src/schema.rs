//! The JSON documents of an archive, with only the fields that are used.

use std::collections::HashMap;

use pellucid_tensor::DType;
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
    AsOptionalTensor(Box<Argument>),
    AsOptionalTensors(Vec<Argument>),
    AsGraph(Box<Subgraph>),
    #[serde(alias = "as_scalar_type", alias = "as_memory_format", alias = "as_layout")]
    #[serde(alias = "as_device", alias = "as_strings", alias = "as_sym_bools")]
    #[serde(alias = "as_custom_obj", alias = "as_operator", alias = "as_complex")]
    #[serde(alias = "as_nested_tensors", alias = "as_int_lists", alias = "as_float_lists")]
    #[serde(alias = "as_string_to_argument")]
    AsOther(IgnoredAny),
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

impl TensorMeta {
    pub fn dtype(&self, name: &str) -> Result<DType> {
        const STRIDED: i64 = 7;
        if self.layout != STRIDED {
            return Err(unsupported!("{name:?} has a sparse or opaque layout"));
        }
        Ok(match self.dtype {
            1 => DType::U8,
            2 => DType::I8,
            3 => DType::I16,
            4 => DType::I32,
            5 => DType::I64,
            6 => DType::F16,
            7 => DType::F32,
            8 => DType::F64,
            12 => DType::Bool,
            13 => DType::BF16,
            28 => DType::U16,
            34 => DType::U32,
            35 => DType::U64,
            9..=11 => return Err(unsupported!("{name:?} has a complex element type")),
            29..=33 => return Err(unsupported!("{name:?} has a float8 element type")),
            other => return Err(unsupported!("{name:?} has the element type number {other}")),
        })
    }

    /// Whether PyTorch held it in row-major order; `None` where its sizes depend on data.
    pub fn contiguous(&self) -> Option<bool> {
        let mut expected = 1i64;
        for (size, stride) in self.sizes.iter().zip(&self.strides).rev() {
            if size.example()? != 1 && stride.example()? != expected {
                return Some(false);
            }
            expected = expected.checked_mul(size.example()?)?;
        }
        Some(true)
    }
}

#[derive(Deserialize)]
pub struct Signature {
    pub input_specs: Vec<InputSpec>,
    /// Each has one key, its kind.
    pub output_specs: Vec<HashMap<String, IgnoredAny>>,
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
