//! The table of operators. Each family has a file, which begins with its part of the table.

mod attention;
mod binary;
mod conv;
mod einsum;
mod generate;
mod gguf;
mod indexing;
mod linear_attention;
mod loss;
mod matmul;
mod movement;
mod normalization;
mod packing;
mod pool;
mod quantize;
mod random;
mod recurrent;
mod reduce;
mod resize;
mod sampling;
mod search;
mod shape;
mod signal;
mod text;
mod unary;
mod window;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use pellucid_source::Node;
use pellucid_tensor::Tensor;

use crate::call::Call;
use crate::error::{Cause, Result, ensure};

const FAMILIES: &[&[Operator]] = &[
    attention::OPERATORS,
    binary::OPERATORS,
    conv::OPERATORS,
    einsum::OPERATORS,
    generate::OPERATORS,
    gguf::OPERATORS,
    indexing::OPERATORS,
    linear_attention::OPERATORS,
    loss::OPERATORS,
    matmul::OPERATORS,
    movement::OPERATORS,
    normalization::OPERATORS,
    packing::OPERATORS,
    pool::OPERATORS,
    quantize::OPERATORS,
    random::OPERATORS,
    recurrent::OPERATORS,
    reduce::OPERATORS,
    resize::OPERATORS,
    sampling::OPERATORS,
    search::OPERATORS,
    shape::OPERATORS,
    signal::OPERATORS,
    text::OPERATORS,
    unary::OPERATORS,
];

static BY_NAME: LazyLock<BTreeMap<&str, &Operator>> = LazyLock::new(|| {
    FAMILIES.iter().copied().flatten().map(|operator| (operator.0.name, operator)).collect()
});

/// The input count of a variadic operator.
pub const ANY: usize = usize::MAX;

/// What an operator understands. A node with anything more is refused.
pub struct Signature {
    pub name: &'static str,
    most_inputs: usize,
    /// Their names, separated by spaces.
    attributes: &'static str,
}

impl Signature {
    pub const fn new(name: &'static str, most_inputs: usize, attributes: &'static str) -> Self {
        Self { name, most_inputs, attributes }
    }

    pub fn check(&self, node: &Node, inputs: &[Option<impl Sized>]) -> Result<()> {
        let domain = &node.domain;
        if !domain.is_empty() {
            return Err(Cause::Unsupported(format!("the domain {domain:?}")));
        }
        // `consumed_inputs` was a hint about memory in opset 1.
        let known = || self.attributes.split_whitespace().chain(["consumed_inputs"]);
        if let Some(name) = node.attributes.0.keys().find(|n| known().all(|k| k != *n)) {
            return Err(Cause::Unsupported(format!("the attribute {name:?}")));
        }
        let most = self.most_inputs;
        let inputs = inputs.iter().rposition(Option::is_some).map_or(0, |last| last + 1);
        ensure!(inputs <= most, "expected at most {most} inputs, found {inputs}");
        Ok(())
    }
}

type One = fn(&Call) -> Result<Tensor>;
type Many = fn(&Call) -> Result<Vec<Tensor>>;

enum Function {
    One(One),
    Many(Many),
}

pub struct Operator(pub Signature, Function);

/// A line of the table, for an operator with one output.
const fn one(name: &'static str, inputs: usize, attributes: &'static str, f: One) -> Operator {
    Operator(Signature::new(name, inputs, attributes), Function::One(f))
}

/// A line of the table, for an operator with several outputs.
const fn many(name: &'static str, inputs: usize, attributes: &'static str, f: Many) -> Operator {
    Operator(Signature::new(name, inputs, attributes), Function::Many(f))
}

pub fn find(op: &str) -> Option<&'static Operator> {
    BY_NAME.get(op).copied()
}

pub fn names() -> impl Iterator<Item = &'static str> {
    BY_NAME.keys().copied()
}

pub fn evaluate(call: &Call) -> Result<Vec<Tensor>> {
    let node = call.node;
    let Operator(signature, function) = find(&node.op).ok_or_else(|| {
        Cause::Unsupported(match node.domain.as_str() {
            "" => format!("the operator {:?}", node.op),
            domain => format!("the operator {:?} of the domain {domain:?}", node.op),
        })
    })?;
    signature.check(node, call.inputs)?;
    match function {
        Function::One(function) => Ok(vec![function(call)?]),
        Function::Many(function) => function(call),
    }
}
