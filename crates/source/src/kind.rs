//! Values that are not plain tensors, and which operators take and give them.

use std::fmt;

use serde::Serialize;

use crate::domain::{ML, ONNX};
use crate::file::{Result, invalid, unsupported};
use crate::{Graph, Model, Node, Value, ValueId};

/// What the tensor that stands for a value means.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Kind {
    /// Itself.
    #[default]
    Tensor,
    /// A sequence of tensors, as `Tensor::from_sequence` packs it.
    Sequence,
    /// A classifier's labels. Its elements are positions among these names.
    Labels(Vec<String>),
    /// What ZipMap gives. Each row is a map, whose keys are these numbers.
    MapsByNumber(Vec<i64>),
    /// The same, with names as the keys.
    MapsByName(Vec<String>),
}

impl Kind {
    /// Whether it is a plain tensor.
    pub fn is_tensor(&self) -> bool {
        *self == Self::Tensor
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tensor => "a tensor",
            Self::Sequence => "a sequence",
            Self::Labels(_) => "strings",
            Self::MapsByNumber(_) | Self::MapsByName(_) => "a sequence of maps",
        })
    }
}

impl Model {
    /// Gives each value its kind, from those of the inputs. A node is refused if it reads a kind
    /// that its operator does not take.
    pub fn infer_kinds(&mut self) -> Result<()> {
        Kinds(&mut self.values).nodes(&self.graph.nodes)
    }
}

struct Kinds<'a>(&'a mut [Value]);

impl Kinds<'_> {
    fn of(&self, id: Option<ValueId>) -> &Kind {
        id.map_or(&Kind::Tensor, |id| &self.0[id.0 as usize].kind)
    }

    fn set(&mut self, ids: impl Iterator<Item = Option<ValueId>>, kinds: Vec<Kind>) {
        for (id, kind) in ids.zip(kinds) {
            if let Some(id) = id {
                self.0[id.0 as usize].kind = kind;
            }
        }
    }

    fn nodes(&mut self, nodes: &[Node]) -> Result<()> {
        for node in nodes {
            let outputs = self.outputs(node).map_err(|error| error.at(node.reference()))?;
            self.set(node.outputs.iter().copied(), outputs);
        }
        Ok(())
    }

    /// The kinds of a subgraph's outputs. Inputs after the given ones are tensors.
    fn graph(&mut self, graph: &Graph, inputs: Vec<Kind>) -> Result<Vec<Kind>> {
        self.set(graph.inputs.iter().map(|port| Some(port.value)), inputs);
        self.nodes(&graph.nodes)?;
        let outputs = graph.outputs.iter().map(|port| match self.of(Some(port.value)) {
            kind @ (Kind::Tensor | Kind::Sequence) => Ok(kind.clone()),
            kind => Err(unsupported!("a subgraph gives {kind}")),
        });
        outputs.collect()
    }

    /// The kinds of a node's first outputs. The rest stay as they are.
    fn outputs(&mut self, node: &Node) -> Result<Vec<Kind>> {
        if let Some(expansion) = &node.expansion {
            return self.nodes(expansion).map(|()| Vec::new());
        }
        self.check_inputs(node)?;
        let names = || node.attributes.strings("classlabels_strings").ok().flatten();
        let names = || names().filter(|names| !names.is_empty()).map(<[String]>::to_vec);
        Ok(match node.operator() {
            (ONNX, "Identity") => vec![self.of(node.input(0)).clone()],
            (ONNX, "If" | "Loop" | "Scan" | "SequenceMap") => self.control(node)?,
            (
                ONNX,
                "SequenceConstruct" | "SequenceEmpty" | "SequenceErase" | "SequenceInsert"
                | "SplitToSequence",
            ) => vec![Kind::Sequence],
            (ML, "LinearClassifier" | "SVMClassifier" | "TreeEnsembleClassifier") => {
                names().map(Kind::Labels).into_iter().collect()
            }
            (ML, "ZipMap") => {
                let numbers = node.attributes.ints("classlabels_int64s").ok().flatten();
                let by_number = || Kind::MapsByNumber(numbers.unwrap_or_default().to_vec());
                vec![names().map_or_else(by_number, Kind::MapsByName)]
            }
            _ => Vec::new(),
        })
    }

    fn check_inputs(&self, node: &Node) -> Result<()> {
        for (index, &input) in node.inputs.iter().enumerate() {
            let found = self.of(input);
            let expected = match (node.operator(), index) {
                ((ONNX, "Identity"), _) => found,
                // These take sequences too, and are refused as operators.
                ((ONNX, op), _) if op.starts_with("Optional") => found,
                ((ONNX, "Loop"), 2..) | ((ONNX, "SequenceMap"), 1..)
                    if *found == Kind::Sequence =>
                {
                    found
                }
                (
                    (
                        ONNX,
                        "ConcatFromSequence" | "SequenceAt" | "SequenceErase" | "SequenceInsert"
                        | "SequenceLength" | "SequenceMap",
                    ),
                    0,
                ) => &Kind::Sequence,
                _ => &Kind::Tensor,
            };
            match found {
                _ if found == expected => {}
                Kind::Tensor | Kind::Sequence => {
                    return Err(invalid!("expected {expected} as input {index}, found {found}"));
                }
                _ => return Err(unsupported!("input {index} is {found}")),
            }
        }
        Ok(())
    }

    fn control(&mut self, node: &Node) -> Result<Vec<Kind>> {
        let inputs = node.inputs.iter().filter(|_| node.op == "Loop");
        let inputs: Vec<_> = inputs.map(|&id| self.of(id).clone()).collect();
        let results = node.subgraphs().map(|graph| self.graph(graph, inputs.clone()));
        let results = results.collect::<Result<Vec<_>>>()?;
        // What each subgraph must give. A Loop's body gives a condition, then what it carries.
        let expected = match &*node.op {
            "If" => results.first().map_or(&[][..], Vec::as_slice),
            _ => inputs.get(1..).unwrap_or_default(),
        };
        for (index, found) in results.iter().flat_map(|kinds| kinds.iter().enumerate()) {
            let expected = expected.get(index).unwrap_or(&Kind::Tensor);
            if found != expected {
                return Err(invalid!(
                    "expected {expected} as a subgraph's output {index}, found {found}"
                ));
            }
        }
        Ok(match &*node.op {
            "If" => expected.to_vec(),
            "SequenceMap" => vec![Kind::Sequence; node.outputs.len()],
            _ => expected.iter().skip(1).cloned().collect(),
        })
    }
}
