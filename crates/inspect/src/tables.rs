//! A summary as text.

use std::fmt::{self, Write};

use itertools::Itertools;
use pellucid_etdump::RUN_EVENT;
use regex::Regex;

use crate::inspector::bearers;
use crate::text::{elide, number, plain, table};
use crate::{Block, EventSummary, InspectError, Summary, TensorSummary, Total};

/// A kernel's operators leave the rest of the line to its node's name.
const OPERATORS_WIDTH: usize = 24;

/// The order of a table's rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum SortKey {
    /// What needs attention first: the slowest kernels, tensors with NaN, the largest local gaps.
    #[default]
    Worst,
    /// The order of the run.
    Order,
    /// By name.
    Name,
}

/// Which rows tables show, and in which order.
#[derive(Clone, Debug)]
pub struct TableOptions {
    pub(crate) sort: SortKey,
    filter: Option<Regex>,
    rows: usize,
}

impl Default for TableOptions {
    fn default() -> Self {
        Self { sort: SortKey::default(), filter: None, rows: 20 }
    }
}

impl TableOptions {
    /// Sets the order.
    #[must_use]
    pub fn sort(self, sort: SortKey) -> Self {
        Self { sort, ..self }
    }

    /// Keeps the rows in whose names, operators or modules a regular expression is found.
    pub fn filter(self, pattern: &str) -> Result<Self, InspectError> {
        let filter = Regex::new(pattern).map_err(|error| InspectError::Filter(error.into()))?;
        Ok(Self { filter: Some(filter), ..self })
    }

    /// Sets how many rows a table shows at most; 20 by default.
    #[must_use]
    pub fn rows(self, rows: usize) -> Self {
        Self { rows, ..self }
    }

    /// Filters, sorts and cuts the lines, and lays them out. No lines give no text.
    pub(crate) fn table(&self, headings: &[&str], lines: impl Iterator<Item = Line>) -> String {
        let found = |line: &Line| {
            let mut texts = line.cells.iter().chain(&line.keywords);
            self.filter.as_ref().is_none_or(|filter| texts.any(|text| filter.is_match(text)))
        };
        let mut lines = lines.filter(found).collect_vec();
        match self.sort {
            SortKey::Worst => lines.sort_by(|a, b| b.badness.total_cmp(&a.badness)),
            SortKey::Name => {
                let name = headings.iter().position(|heading| !heading.starts_with('>'));
                lines.sort_by_key(|line| name.map(|column| line.cells[column].clone()));
            }
            SortKey::Order => {}
        }
        let more = match lines.len().checked_sub(self.rows) {
            _ if lines.is_empty() => return String::new(),
            None | Some(0) => String::new(),
            Some(count) => format!("… and {count} more\n"),
        };
        let rows = lines.into_iter().take(self.rows).map(|line| line.cells);
        format!("\n{}\n{more}", table(headings, rows))
    }
}

pub(crate) struct Line {
    /// The first that is no number is the name.
    pub cells: Vec<String>,
    /// What a filter finds besides the cells.
    pub keywords: Vec<String>,
    pub badness: f64,
}

impl Summary {
    /// The tables of `pellucid inspect`, 100 columns wide.
    pub fn to_text(&self, options: &TableOptions) -> String {
        let mut text = self.blocks.iter().map(|block| block.to_text(options)).join("\n");
        if self.blocks.is_empty() {
            text += "The dump holds no runs.\n";
        }
        if let Some(overflow) = self.overflow {
            let _ = writeln!(text, "\nwarning: {overflow}");
        }
        text
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_text(&TableOptions::default()))
    }
}

fn milliseconds(ms: Option<f64>) -> String {
    ms.map(|ms| format!("{ms:.4}")).unwrap_or_default()
}

/// A tensor with no finite element has no range.
fn finite(value: f64) -> String {
    if value.is_nan() { "-".to_owned() } else { number(value) }
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

impl Block {
    fn to_text(&self, options: &TableOptions) -> String {
        let model = self.manifest.as_ref().filter(|manifest| !manifest.model.is_empty());
        let model = model.map(|m| format!(" {:.25}", plain(&m.model))).unwrap_or_default();
        let runs = match self.runs {
            1 => format!("run {}", self.first_run),
            count => format!("median of {count} runs"),
        };
        let ms = milliseconds(Some(self.p50_ms));
        let kernels =
            self.kernels_ms.map(|ms| format!(" ({ms:.4} in kernels)")).unwrap_or_default();
        let mut text = format!("{:.20}{model}: {ms} ms{kernels}, {runs}\n", plain(&self.name));

        // ExecuTorch's `OPERATOR_CALL` only repeats the event before it.
        let repeats = |event: &EventSummary| [RUN_EVENT, "OPERATOR_CALL"].contains(&&*event.name);
        let timed = self.events.iter().filter(|event| event.p50_ms.is_some() && !repeats(event));
        let headings = [">#", "node", "operators", ">p10 ms", ">p50 ms", ">p90 ms", ">share"];
        text += &options.table(&headings, timed.map(|event| self.event_line(event)));
        for (heading, totals) in [("operator", &self.operators), ("module", &self.modules)] {
            text += &options.table(&[heading, ">p50 ms", ">share"], totals.iter().map(total_line));
        }

        let inner = self.events.iter().flat_map(|e| e.tensors.iter().map(move |t| (t, Some(e))));
        let outputs = self.outputs.iter().map(|tensor| (tensor, None));
        let tensors = outputs.chain(inner).unique_by(|(tensor, _)| (&tensor.name, tensor.handle));
        let tensors = tensors.collect_vec();
        let headings = ["tensor", "operator", "type", ">min", ">max", ">mean", ">NaN", ">inf"];
        text += &options.table(&headings, tensors.iter().map(|&(t, e)| self.tensor_line(t, e)));
        if !tensors.is_empty() && self.manifest.is_some() {
            let all = tensors.len();
            let recomputed = tensors.iter().filter(|(t, _)| t.location == "recomputed").count();
            let (exact, gone) = (all - recomputed, self.gone.len());
            let _ = writeln!(text, "{exact} exact, {recomputed} recomputed (~), {gone} gone");
            let lines = self.gone.iter().map(|value| Line {
                cells: vec![value.name.clone(), value.pass.clone(), value.reason.clone()],
                keywords: Vec::new(),
                badness: 0.0,
            });
            text += &options.table(&["gone", "pass", "reason"], lines);
        }
        text
    }

    fn keywords(&self, handles: &[u32]) -> Vec<String> {
        let nodes = handles.iter().filter_map(|&handle| self.manifest.as_ref()?.node(handle));
        nodes.flat_map(|n| [&n.name, &n.op].into_iter().chain(&n.module)).cloned().collect()
    }

    fn event_line(&self, event: &EventSummary) -> Line {
        let nodes = self.manifest.iter().flat_map(|manifest| bearers(&event.handles, manifest));
        let nodes = nodes.collect_vec();
        let name = nodes.iter().map(|node| &node.name).find(|name| !name.is_empty());
        // What comes before a product only gives its operands their shapes.
        let ops = event.ops.iter().skip_while(|op| nodes.first().is_some_and(|n| n.op != **op));
        let ops = ops.filter(|op| *op != "Constant").unique().join("+");
        let instruction = event.instruction.map(|index| index.to_string()).unwrap_or_default();
        let mut cells =
            vec![instruction, name.unwrap_or(&event.name).clone(), elide(&ops, OPERATORS_WIDTH)];
        cells.extend([event.p10_ms, event.p50_ms, event.p90_ms].map(milliseconds));
        cells.push(event.share.map(percent).unwrap_or_default());
        let keywords = [self.keywords(&event.handles), vec![ops]].concat();
        Line { cells, keywords, badness: event.share.unwrap_or(0.0) }
    }

    fn tensor_line(&self, tensor: &TensorSummary, event: Option<&EventSummary>) -> Line {
        let node = self.manifest.as_ref().zip(tensor.handle).and_then(|(m, handle)| m.node(handle));
        let op =
            node.map(|node| &node.op).or_else(|| event.map(|e| e.ops.first().unwrap_or(&e.name)));
        let mark = if tensor.location == "recomputed" { "~" } else { "" };
        let mut cells = vec![
            format!("{}{mark}", tensor.name),
            op.cloned().unwrap_or_default(),
            format!("{}[{}]", tensor.dtype, tensor.shape.iter().join(",")),
        ];
        let mut badness = if op.is_some_and(|op| op == "Constant") { -4.0 } else { 0.0 };
        if let Some(found) = &tensor.statistics {
            cells.extend([found.min, found.max, found.mean].map(finite));
            cells.extend([found.nans, found.infinities].map(|count| count.to_string()));
            badness += f64::from(2 * u8::from(found.nans > 0) + u8::from(found.infinities > 0));
        } else {
            cells.extend(["left out", "", "", "", ""].map(String::from));
        }
        Line { cells, keywords: self.keywords(tensor.handle.as_slice()), badness }
    }
}

fn total_line(total: &Total) -> Line {
    let cells = vec![total.name.clone(), milliseconds(Some(total.p50_ms)), percent(total.share)];
    Line { cells, keywords: Vec::new(), badness: total.p50_ms }
}
