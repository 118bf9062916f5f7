//! What a comparison of two models finds, besides its rows.

use serde::Serialize;
use serde_json::json;

use crate::TableOptions;
use crate::tables::Line;
use crate::text::{at_most, counted, field, number, plain};

/// The floats of two models that depend on the inputs, and have no counterpart.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Unpaired {
    /// Those of the model under test, by name.
    pub ours: Vec<String>,
    /// Those of the trusted model.
    pub theirs: Vec<String>,
}

/// Nodes of the trusted model that the other does in one go.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Layer {
    /// Their names, as a quantizer's list of nodes to exclude takes them.
    pub nodes: Vec<String>,
    /// Their handles in the trusted model.
    pub handles: Vec<u32>,
    /// Their operators.
    pub ops: Vec<String>,
    /// The value that the layer makes in the model under test.
    pub value: String,
    /// The share of the outputs' squared error that goes when this layer alone is the trusted one.
    /// It is negative if the error grows.
    pub effect: f64,
    /// The largest share of the trusted numbers that a quantizer at its input or output clips.
    pub clipped: f64,
}

/// The shortest list that was found of nodes to leave in float.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct FloatList {
    /// For `nodes_to_exclude` of ONNX Runtime's quantizer, or `node_block_list` of its converter.
    pub nodes: Vec<String>,
    /// How many layers those are.
    pub layers: usize,
    /// The share of the outputs' squared error that went when all of them were the trusted ones.
    pub effect: f64,
    /// Whether the outputs then came within the tolerance or, if none was given, half of that error
    /// went. If not, the list has every layer.
    pub enough: bool,
}

/// A value of the trusted model that is too large for `f16`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Overflow {
    /// Its name.
    pub value: String,
    /// The node that makes it; none for an input or a weight.
    pub handle: Option<u32>,
    /// That node's name.
    pub node: Option<String>,
    /// Its operator.
    pub op: Option<String>,
    /// The largest magnitude in it.
    pub largest: f64,
}

/// Which layers make a model differ from the trusted one.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Ranking {
    /// The greatest effect first.
    pub layers: Vec<Layer>,
    /// Which of them to leave in float.
    pub keep_in_float: FloatList,
    /// In the order of the trusted model.
    pub overflows: Vec<Overflow>,
}

impl Ranking {
    pub(crate) fn table(&self, options: &TableOptions) -> String {
        let line = |layer: &Layer| {
            let name = layer.nodes.first().unwrap_or(&layer.value).clone();
            let clipped =
                if layer.clipped > 0.0 { number(100.0 * layer.clipped) } else { "0".into() };
            let cells =
                vec![name, layer.ops.join("+"), format!("{:.1}", 100.0 * layer.effect), clipped];
            Line { cells, keywords: layer.nodes.clone(), badness: layer.effect }
        };
        options
            .table(&["layer", "operators", ">effect %", ">clipped %"], self.layers.iter().map(line))
    }

    /// The last lines of the verdict.
    pub(crate) fn advice(&self) -> String {
        let place = |overflow: &Overflow| {
            format!("{:?} reaches {}", overflow.value, number(overflow.largest))
        };
        let mut words = match self.overflows.len() {
            0 => "No value of the trusted model would overflow f16.\n".to_owned(),
            count => {
                let places = at_most(8, self.overflows.iter().map(place).collect());
                format!("{} of the trusted model would overflow f16.\n", counted(count, "value"))
                    + &field("overflows", places)
            }
        };
        let FloatList { nodes, layers, effect, enough } = &self.keep_in_float;
        let (count, effect) = (counted(*layers, "layer"), 100.0 * effect);
        words += &match (layers, enough) {
            (0, true) => return words + "No layer needs to be left in float.\n",
            (_, true) => format!(
                "Leaving {count} in float removes {effect:.0}% of the outputs' squared error."
            ),
            _ => format!(
                "Even all {count} in float are not enough: they remove {effect:.0}% of the squared error."
            ),
        };
        let list =
            nodes.iter().map(|name| plain(&json!(name).to_string())).collect::<Vec<_>>().join(", ");
        words + &format!("\nFor ONNX Runtime's nodes_to_exclude or node_block_list:\n[{list}]\n")
    }
}
