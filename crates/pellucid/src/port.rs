//! What a model says about its inputs and outputs.

use std::fmt;

use itertools::Itertools;
use pellucid_source::Declared;
use pellucid_tensor::Symbol;
use serde::Serialize;

use crate::{DType, Kind};

/// The size of an axis.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(untagged)]
#[non_exhaustive]
pub enum Dim {
    /// Always this.
    Fixed(usize),
    /// Anything, but the same wherever the name appears. A new size compiles nothing.
    Named(String),
}

impl Dim {
    fn of(dim: &pellucid_tensor::Dim) -> Self {
        match (dim.as_usize(), dim.as_symbol()) {
            (Some(size), _) => Self::Fixed(size),
            (_, Some(symbol)) => Self::Named(symbol.name.to_string()),
            _ => Self::Named(dim.to_string()),
        }
    }

    pub(crate) fn declare(self) -> pellucid_tensor::Dim {
        match self {
            Self::Fixed(size) => size.into(),
            Self::Named(name) => Symbol::size(&name).into(),
        }
    }
}

impl From<usize> for Dim {
    fn from(size: usize) -> Self {
        Self::Fixed(size)
    }
}

impl From<&str> for Dim {
    fn from(name: &str) -> Self {
        Self::Named(name.to_owned())
    }
}

impl fmt::Display for Dim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(size) => size.fmt(f),
            Self::Named(name) => name.escape_debug().fmt(f),
        }
    }
}

/// An input or output of a model. It displays as its type, such as `f32[batch, 10]`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Port {
    /// The name by which it is fed or fetched.
    pub name: String,
    /// `None` where the file does not say.
    pub dtype: Option<DType>,
    /// `None` where the file does not even give the rank.
    pub shape: Option<Vec<Dim>>,
    /// Whether it is an input with a default, which need not be fed.
    pub optional: bool,
    /// What its tensor stands for, such as a sequence.
    #[serde(skip_serializing_if = "Kind::is_tensor")]
    pub kind: Kind,
}

impl Port {
    pub(crate) fn new(
        model: &pellucid_source::Model,
        port: &pellucid_source::Port,
        declared: &Declared,
    ) -> Self {
        let kind = model[port.value].kind.clone();
        let shape = declared.shape.as_ref().filter(|_| kind != Kind::Sequence);
        Self {
            name: port.name.clone(),
            dtype: declared.dtype,
            shape: shape.map(|shape| shape.iter().map(Dim::of).collect()),
            optional: port.default.is_some(),
            kind,
        }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.kind == Kind::Sequence {
            f.write_str("a sequence of ")?;
        }
        f.write_str(self.dtype.map_or("?", DType::name))?;
        match &self.shape {
            Some(shape) => write!(f, "[{}]", shape.iter().format(", ")),
            None => f.write_str("[..]"),
        }
    }
}
