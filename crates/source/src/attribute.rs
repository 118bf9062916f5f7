//! A node's attributes, and typed access to them.

use std::collections::BTreeMap;

use pellucid_tensor::Tensor;

use crate::Graph;

#[derive(Clone, Debug)]
pub enum Attribute {
    Int(i64),
    Float(f32),
    String(String),
    Ints(Vec<i64>),
    Floats(Vec<f32>),
    Strings(Vec<String>),
    Tensor(Tensor),
    Graph(Graph),
}

impl Attribute {
    fn kind(&self) -> &'static str {
        match self {
            Self::Int(_) => "an integer",
            Self::Float(_) => "a float",
            Self::String(_) => "a string",
            Self::Ints(_) => "a list of integers",
            Self::Floats(_) => "a list of floats",
            Self::Strings(_) => "a list of strings",
            Self::Tensor(_) => "a tensor",
            Self::Graph(_) => "a graph",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("expected attribute {name:?} to be {expected}, found {found}")]
pub struct AttributeError {
    pub name: String,
    pub expected: &'static str,
    pub found: &'static str,
}

/// Attributes by name. A getter gives `None` for one that is absent, and fails on another kind.
#[derive(Clone, Debug, Default)]
pub struct Attributes(pub BTreeMap<String, Attribute>);

macro_rules! getters {
    ($($method:ident -> $type:ty, $expected:literal, $pattern:pat => $value:expr;)*) => {
        impl Attributes {$(
            pub fn $method(&self, name: &str) -> Result<Option<$type>, AttributeError> {
                match self.0.get(name) {
                    None => Ok(None),
                    Some($pattern) => Ok(Some($value)),
                    Some(other) => Err(AttributeError {
                        name: name.to_owned(),
                        expected: $expected,
                        found: other.kind(),
                    }),
                }
            }
        )*}
    };
}

getters! {
    int -> i64, "an integer", Attribute::Int(value) => *value;
    float -> f32, "a float", Attribute::Float(value) => *value;
    string -> &str, "a string", Attribute::String(value) => value;
    ints -> &[i64], "a list of integers", Attribute::Ints(value) => value;
    floats -> &[f32], "a list of floats", Attribute::Floats(value) => value;
    strings -> &[String], "a list of strings", Attribute::Strings(value) => value;
    tensor -> &Tensor, "a tensor", Attribute::Tensor(value) => value;
    graph -> &Graph, "a graph", Attribute::Graph(value) => value;
}

macro_rules! conversions {
    ($($variant:ident: $type:ty),*) => {$(
        impl From<$type> for Attribute {
            fn from(value: $type) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

conversions!(Int: i64, Int: i32, Int: bool, Float: f32, String: &str, String: String);
conversions!(Ints: Vec<i64>, Ints: &[i64], Floats: Vec<f32>, Strings: Vec<String>, Tensor: Tensor);
