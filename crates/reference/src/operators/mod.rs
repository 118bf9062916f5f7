//! The table of operators, by domain and name. Each family has a file, which begins with its part
//! of the table.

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
mod microsoft;
mod ml;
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
pub mod sequence;
mod shape;
mod signal;
mod text;
mod torch;
mod unary;
mod window;

pub use random::draws_at_random;
use std::collections::BTreeMap;
use std::sync::LazyLock;

use pellucid_source::{Attribute, Node, domain};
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
    sequence::OPERATORS,
    shape::OPERATORS,
    signal::OPERATORS,
    text::OPERATORS,
    unary::OPERATORS,
];

const DOMAINS: &[(&str, &[&[Operator]])] = &[
    (domain::ONNX, FAMILIES),
    (domain::ML, ml::FAMILIES),
    (domain::MICROSOFT, microsoft::FAMILIES),
    (domain::TORCH, &[torch::OPERATORS]),
];

static TABLE: LazyLock<BTreeMap<(&str, &str), &Operator>> = LazyLock::new(|| {
    let rows = DOMAINS.iter().flat_map(|&(domain, families)| {
        let operators = families.iter().copied().flatten();
        operators.map(move |operator| ((domain, operator.0.name), operator))
    });
    rows.collect()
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

pub fn find(node: &Node) -> Option<&'static Operator> {
    TABLE.get(&node.operator()).copied()
}

pub fn keys() -> impl Iterator<Item = (&'static str, &'static str)> {
    TABLE.keys().copied()
}

pub fn evaluate(call: &Call) -> Result<Vec<Tensor>> {
    let node = call.node;
    let Operator(signature, function) = find(node).ok_or_else(|| {
        Cause::Unsupported(match node.operator() {
            (domain::ONNX, op) => format!("the operator {op:?}"),
            (domain, op) => format!("the operator {op:?} of the domain {domain:?}"),
        })
    })?;
    signature.check(node, call.inputs)?;
    function.apply(call)
}

impl Function {
    fn apply(&self, call: &Call) -> Result<Vec<Tensor>> {
        match self {
            Self::One(function) => Ok(vec![function(call)?]),
            Self::Many(function) => function(call),
        }
    }
}

/// Operators that build on those of the default domain, in its last opset.
impl Call<'_> {
    /// The outputs of `op` on other inputs, with those of this node's attributes that it has.
    pub fn delegate(&self, op: &str, inputs: &[Option<Tensor>]) -> Result<Vec<Tensor>> {
        self.evaluate_as(self.node.clone(), op, inputs)
    }

    /// The first output of `op` with these attributes alone.
    pub fn apply(
        &self,
        op: &str,
        inputs: &[Option<Tensor>],
        attributes: &[(&str, Attribute)],
    ) -> Result<Tensor> {
        let mut node = Node::new(self.node.handle, op, 0, &[], &[]);
        let attributes = attributes.iter().map(|(name, value)| ((*name).to_owned(), value.clone()));
        node.attributes.0.extend(attributes);
        Ok(self.evaluate_as(node, op, inputs)?.swap_remove(0))
    }

    fn evaluate_as(&self, node: Node, op: &str, inputs: &[Option<Tensor>]) -> Result<Vec<Tensor>> {
        let node = &Node { domain: domain::ONNX.into(), op: op.into(), opset: u32::MAX, ..node };
        let unknown = || Cause::Unsupported(format!("the operator {op:?}"));
        find(node).ok_or_else(unknown)?.1.apply(&Call { node, inputs, ..*self })
    }
}
