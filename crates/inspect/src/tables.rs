//! A summary as text.

use std::fmt::{self, Write};

use itertools::Itertools;
use regex::Regex;

use crate::inspector::bearers;
use crate::text::{WIDTH, columns, elide, joined, milliseconds, number, percent, plain, table};
use crate::times::BETWEEN;
use crate::{Block, EventSummary, InspectError, Role, Summary, TensorSummary, Total};

/// A run's parts whose medians add up to less or more than this share of it have been disturbed.
const STEADY: f64 = 0.02;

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
    /// Tensors by their greatest absolute value; other rows as for `Worst`.
    Magnitude,
}

/// Which rows tables show, and in which order.
#[derive(Clone, Debug)]
pub struct TableOptions {
    pub(crate) sort: SortKey,
    filter: Option<Regex>,
    rows: usize,
    pub(crate) depth: Option<usize>,
}

impl Default for TableOptions {
    fn default() -> Self {
        Self { sort: SortKey::default(), filter: None, rows: 20, depth: None }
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

    /// Sets how many parts of a module's path are kept in the totals. By default a path ends at
    /// its first number, so that each layer is one row.
    #[must_use]
    pub fn depth(self, depth: usize) -> Self {
        Self { depth: Some(depth), ..self }
    }

    /// Filters, sorts and cuts the lines, and lays them out. No lines give no text.
    pub(crate) fn table(&self, headings: &[&str], lines: impl Iterator<Item = Line>) -> String {
        let found = |line: &Line| {
            let mut texts = line.cells.iter().chain(&line.keywords);
            self.filter.as_ref().is_none_or(|filter| texts.any(|text| filter.is_match(text)))
        };
        let mut lines = lines.filter(found).collect_vec();
        match self.sort {
            SortKey::Worst | SortKey::Magnitude => {
                lines.sort_by(|a, b| b.badness.total_cmp(&a.badness))
            }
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

/// A tensor with no finite element has no range.
fn finite(value: f64) -> String {
    if value.is_nan() { "-".to_owned() } else { number(value) }
}

impl Block {
    fn to_text(&self, options: &TableOptions) -> String {
        let parts =
            [Self::times, Self::origins, Self::work, Self::totals].map(|part| part(self, options));
        self.heading() + &parts.concat() + &self.tensors(options) + &self.findings()
    }

    fn heading(&self) -> String {
        let runs = match self.runs {
            1 => format!("run {}", self.first_run),
            count => format!("median of {count} runs"),
        };
        let parts = |ms| format!(" ({ms:.4} in kernels, {:.4} between)", self.between_ms);
        let parts = self.kernels_ms.map(parts).unwrap_or_default();
        let times = format!(": {} ms{parts}, {runs}", milliseconds(self.p50_ms));
        let model = self.manifest.as_ref().map_or("", |manifest| &manifest.model);
        let title = plain(format!("{} {model}", self.name).trim_end());
        format!("{title:.0$}{times}\n", WIDTH.saturating_sub(times.len()))
    }

    fn times(&self, options: &TableOptions) -> String {
        let listed = |event: &&EventSummary| match event.role {
            Role::Value => false,
            // Where there are kernels, what their calls add is one row.
            Role::Call => self.kernels_ms.is_none(),
            _ => true,
        };
        let mut lines = self.in_order().filter(listed).map(|e| self.event_line(e)).collect_vec();
        if self.is_foreign && self.kernels_ms.is_some() {
            let (name, role, ms) = (BETWEEN.to_owned(), Role::Between, self.between_ms);
            let (p50_ms, share) = (Some(ms), Some(self.share(ms)));
            let rest = EventSummary { name, role, p50_ms, share, ..EventSummary::default() };
            lines.push(self.event_line(&rest));
        }
        let headings = [">#", "node", "operators", ">p10 ms", ">p50 ms", ">p90 ms", ">share"];
        let mut text = options.table(&headings, lines.into_iter());
        let sum = self.model_ms() + self.recording_ms;
        if (sum - self.p50_ms).abs() > STEADY * self.p50_ms {
            let _ = writeln!(text, "The medians add up to {sum:.4} ms, because the runs vary.");
        }
        text
    }

    /// The events, with each delegate's call before the operators in it.
    fn in_order(&self) -> impl Iterator<Item = &EventSummary> {
        let place = |(index, event): &(usize, &EventSummary)| {
            let delegate = event.parent.filter(|&at| self.events[at].role == Role::Delegate);
            (delegate.unwrap_or(*index), delegate.is_some())
        };
        self.events.iter().enumerate().sorted_by_key(place).map(|(_, event)| event)
    }

    fn work(&self, options: &TableOptions) -> String {
        let headings = [">#", "algorithm", "reads", ">MFLOP", ">MB", ">GFLOP/s", ">GB/s", ">limit"];
        let mut text = options.table(&headings, self.events.iter().flat_map(|e| self.work_line(e)));
        if let Some(peaks) = self.peaks.filter(|_| !text.is_empty()) {
            let _ = writeln!(
                text,
                "limit: the share of this machine's {:.0} GFLOP/s ({:.0} in bytes) or {:.1} GB/s, \
                 whichever is nearer",
                peaks.gflops, peaks.integer_gops, peaks.gbps
            );
        }
        text
    }

    /// What a record says of each instruction.
    fn origins(&self, options: &TableOptions) -> String {
        let known = |event: &&EventSummary| self.is_foreign && !event.bearers.is_empty();
        let lines = self.in_order().filter(known).map(|event| Line {
            cells: vec![
                event.instruction.iter().join(""),
                event.handles.iter().join(","),
                joined(&event.ops),
                event.modules.join(","),
                event.sources.iter().map(|path| path.rsplit('/').next().unwrap_or(path)).join(","),
            ],
            keywords: self.keywords(&event.handles),
            badness: event.share.unwrap_or(0.0),
        });
        options.table(&[">#", "handles", "operators", "module", "source"], lines)
    }

    fn totals(&self, options: &TableOptions) -> String {
        let table = |heading, totals: &[Total]| {
            options.table(&[heading, ">p50 ms", ">share"], totals.iter().map(total_line))
        };
        table("operator", &self.operators) + &table("module", &self.modules_at(options.depth))
    }

    fn findings(&self) -> String {
        if self.findings.is_empty() {
            return self.peaks.map_or("", |_| "\nNo cause of slowness stands out.\n").to_owned();
        }
        let cold = match (self.runs, self.first_run) {
            (1, 0) => " A first run is cold: record more.",
            _ => "",
        };
        let rows = self.findings.iter().map(|found| {
            vec![format!("{} ms", milliseconds(found.ms)), percent(found.share), plain(&found.text)]
        });
        let rows = columns(rows, |column| column < 2);
        format!("\nFindings, each with the time at stake.{cold}\n{rows}\n")
    }

    fn tensors(&self, options: &TableOptions) -> String {
        let inner = self.events.iter().flat_map(|e| e.tensors.iter().map(move |t| (t, Some(e))));
        let outputs = self.outputs.iter().map(|tensor| (tensor, None));
        let tensors = outputs.chain(inner).unique_by(|(tensor, _)| (&tensor.name, tensor.handle));
        let tensors = tensors.collect_vec();
        let headings =
            ["tensor", "operator", "type", ">min", ">max", ">mean", ">NaN", ">inf", ">sub"];
        let lines = tensors.iter().map(|&(t, event)| self.tensor_line(t, event, options.sort));
        let mut text = options.table(&headings, lines);
        if !tensors.is_empty() && !self.is_foreign {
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
        let ops = joined(ops.filter(|op| *op != "Constant"));
        let instruction = event.instruction.map(|index| index.to_string()).unwrap_or_default();
        let name = match (event.role, name) {
            (Role::Between | Role::Delegate, Some(name)) => format!("{}: {name}", event.name),
            _ => name.unwrap_or(&event.name).clone(),
        };
        let mut cells = vec![instruction, name, elide(&ops, OPERATORS_WIDTH)];
        let times = [event.p10_ms, event.p50_ms, event.p90_ms];
        cells.extend(times.map(|ms| ms.map(milliseconds).unwrap_or_default()));
        cells.push(event.share.map(percent).unwrap_or_default());
        let keywords = [self.keywords(&event.handles), vec![ops]].concat();
        Line { cells, keywords, badness: event.share.unwrap_or(0.0) }
    }

    fn work_line(&self, event: &EventSummary) -> Option<Line> {
        let work = &event.work;
        // The dtypes, and the operands after these, are in the JSON and the report.
        let shapes = work.inputs.iter().filter_map(|ty| Some(&ty[ty.find('[')?..]));
        let mut shapes = shapes.filter(|shape| *shape != "[]").take(2);
        let cells = vec![
            event.instruction?.to_string(),
            work.algorithm.clone()?,
            shapes.join(" ") + if work.shapes_vary { " …" } else { "" },
            format!("{:.2}", work.flops? as f64 / 1e6),
            format!("{:.2}", work.bytes? as f64 / 1e6),
            format!("{:.1}", work.gflops?),
            format!("{:.1}", work.gbps?),
            format!("{:.0}%", 100.0 * work.efficiency()?),
        ];
        Some(Line { cells, keywords: self.keywords(&event.handles), badness: event.share? })
    }

    fn tensor_line(
        &self,
        tensor: &TensorSummary,
        event: Option<&EventSummary>,
        sort: SortKey,
    ) -> Line {
        let node = self.manifest.as_ref().zip(tensor.handle).and_then(|(m, handle)| m.node(handle));
        let op =
            node.map(|node| &node.op).or_else(|| event.map(|e| e.ops.first().unwrap_or(&e.name)));
        let mark = if tensor.location == "recomputed" { "~" } else { "" };
        let mut cells = vec![
            format!("{}{mark}", tensor.name),
            op.cloned().unwrap_or_default(),
            format!("{}[{}]", tensor.dtype, tensor.shape.iter().join(",")),
        ];
        let mut badness = if op.is_some_and(|op| op == "Constant") { -8.0 } else { 0.0 };
        if let Some(found) = &tensor.statistics {
            cells.extend([found.min, found.max, found.mean].map(finite));
            let counts = [found.nans, found.infinities, found.subnormals];
            cells.extend(counts.map(|count| count.to_string()));
            badness += counts.iter().fold(0.0, |rank, &count| 2.0 * rank + f64::from(count > 0));
        } else {
            cells.extend(["left out", "", "", "", "", ""].map(String::from));
        }
        if sort == SortKey::Magnitude {
            badness = tensor.statistics.as_ref().map_or(-1.0, |found| found.magnitude());
        }
        Line { cells, keywords: self.keywords(tensor.handle.as_slice()), badness }
    }
}

fn total_line(total: &Total) -> Line {
    let cells = vec![total.name.clone(), milliseconds(total.p50_ms), percent(total.share)];
    Line { cells, keywords: Vec::new(), badness: total.p50_ms }
}
