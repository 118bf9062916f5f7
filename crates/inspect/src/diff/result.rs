//! What a comparison finds.

use pellucid_etdump::{Location, Manifest};
use pellucid_tensor::{DType, Tensor};
use serde::Serialize;

use super::verdict;
use crate::text::float;
use crate::{Block, Gap, Ranking, Tolerance, Unpaired};

/// One of the two sides of a comparison.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Side {
    /// The run under test.
    Ours,
    /// The values that it is compared with.
    Theirs,
}

/// The code that the compiler and the reference share for a node, in which a fault would not show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Unchecked {
    /// All of it: the compiled model calls the reference's operator.
    Host,
    /// Its spelling in other operators. The kernels of those are checked.
    Expansion,
}

/// One value of the model, on both sides.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Row {
    /// Its name, with `@N` for its trip in each loop around it.
    pub value: String,
    /// The name of the value that it was compared with.
    pub other: Option<String>,
    /// Those trips, outermost first.
    pub iteration: Vec<usize>,
    /// The node that outputs it, last; before that, the nodes that a fault seen here could be in,
    /// because their own values could not be checked.
    pub handles: Vec<u32>,
    /// The operators of those nodes.
    pub ops: Vec<String>,
    /// Their names.
    pub nodes: Vec<String>,
    /// The operators that made the other value, if it is another model's or ExecuTorch's.
    pub other_ops: Vec<String>,
    /// The instruction of ExecuTorch's that made it.
    pub instruction: Option<usize>,
    /// The name of the node that outputs it.
    pub node: String,
    /// That node's module.
    pub module: Option<String>,
    /// `exact` or `recomputed`.
    pub location: &'static str,
    /// What this node alone adds: the gap from the reference operator on the same side's inputs.
    /// Against values from elsewhere, it is that of the side that is further off.
    pub local: Option<Gap>,
    /// The gap between the two sides.
    pub accumulated: Option<Gap>,
    /// Whether the difference arises here, and is past the tolerance.
    pub diverges: bool,
    /// The side that the reference operator disagrees with, if the value diverges.
    pub at_fault: Option<Side>,
    /// Why the node was not checked, unless it was.
    pub unchecked: Option<Unchecked>,
    /// Whether the reference shares code with the node, and so is no judge between two sides.
    #[serde(skip)]
    pub(crate) shares_code: bool,
}

impl Row {
    pub(crate) fn new(
        value: String,
        handles: Vec<u32>,
        manifest: &Manifest,
        id: Option<u32>,
    ) -> Self {
        let nodes = || handles.iter().filter_map(|&handle| manifest.node(handle));
        let location = id.and_then(|id| manifest.value(id)).map(|value| &value.location);
        Self {
            value,
            other: None,
            iteration: Vec::new(),
            ops: crate::handles::operators(manifest, &handles),
            nodes: nodes().map(|node| node.name.clone()).collect(),
            other_ops: Vec::new(),
            instruction: None,
            node: nodes().next_back().map(|node| node.name.clone()).unwrap_or_default(),
            module: nodes().next_back().and_then(|node| node.module.clone()),
            location: location.unwrap_or(&Location::Exact).name(),
            handles,
            local: None,
            accumulated: None,
            diverges: false,
            at_fault: None,
            unchecked: None,
            shares_code: false,
        }
    }
}

/// An output of the model that both sides have.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Output {
    /// Its name.
    pub value: String,
    /// The gap between the two sides.
    pub accumulated: Gap,
    /// Whether that is past the tolerance, by more than the steps of quantizers explain.
    pub diverges: bool,
    /// Whether it is past the tolerance only by such steps.
    pub quantized: bool,
    /// Its position among the model's outputs.
    #[serde(skip)]
    pub(crate) position: usize,
    /// The dtype whose tolerance it has.
    #[serde(skip)]
    pub(crate) precision: DType,
}

impl Output {
    pub(crate) fn new(
        (position, name): (usize, &str),
        [expected, found]: [&Tensor; 2],
        precision: DType,
        tolerance: Tolerance,
    ) -> Self {
        let pair = [expected.view(), found.view()];
        let accumulated = Gap::between(pair[0], pair[1]);
        let diverges = !tolerance.accumulated(precision).covers(&accumulated, pair);
        let value = name.to_owned();
        Self { value, accumulated, diverges, quantized: false, position, precision }
    }
}

/// A node that is right on its own inputs, but magnifies the difference in them.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Amplifier {
    /// The value that it outputs.
    pub value: String,
    /// The node.
    pub handles: Vec<u32>,
    /// Its operator.
    pub ops: Vec<String>,
    /// `output_error` over `input_error`, or over the rounding of the dtype if that is more.
    #[serde(serialize_with = "float")]
    pub gain: f64,
    /// The largest relative error among its inputs.
    #[serde(serialize_with = "float")]
    pub input_error: f64,
    /// That of its output. For whole numbers, it is the root of the share that differs.
    #[serde(serialize_with = "float")]
    pub output_error: f64,
    /// For a rounding or a comparison, the elements that came out otherwise.
    pub flips: Option<usize>,
}

/// A run in which the amplifiers' values were replaced by the other side's.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Pinned {
    /// The values that were replaced.
    pub values: Vec<String>,
    /// That run's outputs against the other side's.
    pub outputs: Vec<Output>,
    /// Whether they all agree, which proves that the disagreement enters through those values.
    pub agrees: bool,
}

/// How far the outputs move by themselves, when numbers move by one unit in the last place.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Conditioning {
    /// `inputs`, or where those are all whole numbers, `weights`.
    pub moved: &'static str,
    /// The largest relative error that this gave to an output on which the sides disagree.
    #[serde(serialize_with = "float")]
    pub error: f64,
    /// Whether each such output moved about as far as the sides are apart.
    pub ill_conditioned: bool,
    /// For each such output's position, the relative error that this movement accounts for.
    #[serde(skip)]
    pub(crate) reach: Vec<(usize, f64)>,
}

/// The result of a comparison. Its JSON is that of `pellucid diff --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Comparison {
    /// Whether any row or any output diverges.
    pub diverges: bool,
    /// In the order of the model.
    pub rows: Vec<Row>,
    /// The first row that diverges. There is none if the outputs differ with no node to blame.
    pub first_divergence: Option<Row>,
    /// The outputs that both sides have.
    pub outputs: Vec<Output>,
    /// The nodes whose growth of the error reaches an output, the greatest gain first.
    pub amplifiers: Vec<Amplifier>,
    /// The proof of the amplifiers, if the outputs differ with no node to blame.
    pub pinned: Option<Pinned>,
    /// Measured in that case too.
    pub conditioning: Option<Conditioning>,
    /// Between two models, the values that have no counterpart.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unpaired: Option<Unpaired>,
    /// The layers by their effect on the outputs, if that was asked for.
    #[serde(flatten)]
    pub ranking: Option<Ranking>,
    /// The finding in words.
    pub verdict: String,
    #[serde(skip)]
    pub(crate) block: Block,
    /// What the verdict calls the other side.
    #[serde(skip)]
    pub(crate) against: &'static str,
    /// The verdict's last lines.
    #[serde(skip)]
    pub(crate) notes: Vec<String>,
}

impl Comparison {
    /// Its verdict is written by [`conclude`](Self::conclude).
    pub(crate) fn new(
        rows: Vec<Row>,
        outputs: Vec<Output>,
        block: Block,
        against: &'static str,
    ) -> Self {
        let first_divergence = rows.iter().find(|row| row.diverges).cloned();
        Self {
            diverges: first_divergence.is_some() || outputs.iter().any(|output| output.diverges),
            rows,
            first_divergence,
            outputs,
            amplifiers: Vec::new(),
            pinned: None,
            conditioning: None,
            unpaired: None,
            ranking: None,
            verdict: String::new(),
            block,
            against,
            notes: Vec::new(),
        }
    }

    pub(crate) fn conclude(&mut self) {
        self.verdict = verdict::verdict(self);
    }

    pub(crate) fn with_note(mut self, note: String) -> Self {
        self.notes.push(note);
        self.conclude();
        self
    }
}
