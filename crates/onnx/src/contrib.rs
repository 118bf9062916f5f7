//! The operators that ONNX Runtime's quantizer and optimizer write, spelled out in ONNX's own.

mod fused;
mod quantized;

use pellucid_source::{Model, Node, ValueId};

use crate::spell::{Result, Speller};

const DOMAIN: &str = "com.microsoft";

/// A name, the most inputs, and a spelling. That gives the node's outputs, and takes each attribute
/// that it understands.
type Operator = (&'static str, usize, fn(&mut Speller) -> Result<Vec<Option<ValueId>>>);

fn of_the_domain() -> impl Iterator<Item = &'static Operator> {
    fused::OPERATORS.iter().chain(quantized::OPERATORS)
}

pub(crate) fn find(node: &Node) -> Option<&'static Operator> {
    match node.domain.as_str() {
        DOMAIN => of_the_domain().find(|operator| node.op == operator.0),
        "" => fused::unofficial(node),
        _ => None,
    }
}

/// The nodes that do the work of `node` in a model of `opset`, if it is one of these operators.
pub(crate) fn expand(model: &mut Model, node: &Node, opset: u32) -> Result<Option<Vec<Node>>> {
    let Some(&(_, most, spell)) = find(node) else { return Ok(None) };
    let mut speller = Speller::new(model, node, opset, most)?;
    let results = spell(&mut speller)?;
    speller.finish(&results, &node.outputs).map(Some)
}
