//! A comparison in words, and as a table.

use std::fmt;

use itertools::Itertools;
use pellucid_etdump::Manifest;

use super::{Comparison, Row, Side};
use crate::tables::Line;
use crate::text::{self, at_most, counted, field, node_lines, number, plain, source_lines};
use crate::{Block, Gap, TableOptions};

pub fn verdict(rows: &[Row], block: &Block, against: &str) -> String {
    let Some(row) = rows.iter().find(|row| row.diverges) else {
        return agreement(rows, block, against);
    };
    let manifest = block.manifest.clone().unwrap_or_default();
    let place = match row.handles.last().and_then(|&handle| manifest.node(handle)) {
        Some(node) => text::node(node),
        None => plain(row.ops.last().unwrap_or(&row.value)),
    };
    let mut words = format!("The first divergence from {against} is at {place}.\n");
    words += &field("value", [format!("{:?}", row.value)]);
    words += &field("local", row.local.iter().map(Gap::to_string));
    words += &field("accumulated", row.accumulated.iter().map(Gap::to_string));
    words += &origin(row, &manifest);
    words += match (row.at_fault, &row.local) {
        (Some(Side::Theirs), _) => {
            "This run is true to its model. The other side's value is not what this node makes of that\n\
             side's inputs: it had other weights or model inputs, or it is at fault.\n"
        }
        (None, Some(_)) => {
            "No node is past the tolerance by itself; their errors add up to this.\n"
        }
        _ => "",
    };
    match rows.iter().filter(|row| row.diverges).count() - 1 {
        0 => words,
        1 => words + "One later value diverges too.\n",
        more => words + &format!("{more} later values diverge too.\n"),
    }
}

/// Where a row's nodes come from, and what was done to them.
fn origin(row: &Row, manifest: &Manifest) -> String {
    let mut words = String::new();
    if let [unchecked @ .., _] = &row.handles[..]
        && !unchecked.is_empty()
    {
        let heading = "the fault may also be in these nodes, whose own values were not seen:";
        words += &field("group", [heading.to_owned()]);
        words += &field("", node_lines(manifest, unchecked));
    }
    if let Some(node) = row.handles.last().and_then(|&handle| manifest.node(handle)) {
        words += &field("module", node.module.as_deref().map(plain));
        words += &field("source", node.stack_trace.iter().flat_map(|trace| source_lines(trace)));
    }
    let touches = |handles: &[u32]| handles.iter().any(|handle| row.handles.contains(handle));
    let kernels = manifest.kernels.iter().filter(|kernel| touches(&kernel.handles));
    let kernels = kernels.map(|k| plain(&format!("{:.70} ({})", k.name, k.backend)));
    words += &field("kernel", at_most(3, kernels.collect()));
    let rewrites = manifest.rewrites.iter().filter(|rewrite| touches(&rewrite.handles));
    let by_pass = rewrites.chunk_by(|rewrite| &rewrite.pass);
    let lines = by_pass.into_iter().map(|(pass, rewrites)| {
        let numbers = rewrites.map(|rewrite| format!("#{}", rewrite.number)).collect();
        format!("{} {}", plain(pass), at_most(8, numbers).join(" "))
    });
    words + &field("rewrites", at_most(12, lines.collect()))
}

fn agreement(rows: &[Row], block: &Block, against: &str) -> String {
    let compared = rows.iter().filter(|row| row.accumulated.is_some()).count();
    let mut words = format!("No divergence from {against} in {}.\n", counted(compared, "value"));
    let mut largest = |label: &str, gaps: Vec<(&Row, &Gap)>| {
        let worst = gaps.into_iter().max_by(|a, b| a.1.relative().total_cmp(&b.1.relative()));
        let line = |(row, gap): (&Row, &Gap)| match gap.relative() {
            0.0 => "no difference at all".to_owned(),
            error => format!("relative error at most {}, in {:?}", number(error), row.value),
        };
        words += &field(label, worst.map(line));
    };
    largest("local", rows.iter().filter_map(|row| Some((row, row.local.as_ref()?))).collect());
    let outputs = rows.iter().filter(|row| block.outputs.iter().any(|port| port.name == row.value));
    largest("outputs", outputs.filter_map(|row| Some((row, row.accumulated.as_ref()?))).collect());
    words
}

impl Comparison {
    /// The table and the verdict of `pellucid diff`.
    pub fn to_text(&self, options: &TableOptions) -> String {
        let headings = ["value", "operator", ">local", ">accum.", ">SNR dB", ">largest", ""];
        let count = self.rows.len();
        let lines = self.rows.iter().enumerate().map(|(index, row)| line(row, count - index));
        let legend = "Relative errors. local: what the node adds; accumulated: with what it inherits. \
            ~: recomputed.";
        let table = options.table(&headings, lines);
        format!("{legend}\n{table}\n{}", self.verdict)
    }
}

fn line(row: &Row, earliness: usize) -> Line {
    let cell = |gap: &Option<Gap>, measure: fn(&Gap) -> f64| match gap {
        Some(gap) if gap.mismatch.is_some() => "mismatch".to_owned(),
        Some(gap) => number(measure(gap)),
        None => "-".to_owned(),
    };
    let cells = vec![
        format!("{}{}", row.value, if row.location == "recomputed" { "~" } else { "" }),
        row.ops.last().cloned().unwrap_or_default(),
        cell(&row.local, Gap::relative),
        cell(&row.accumulated, Gap::relative),
        cell(&row.accumulated, |gap| gap.snr),
        cell(&row.accumulated, |gap| gap.max_abs),
        if row.diverges { "DIVERGES" } else { "" }.to_owned(),
    ];
    // Rows that diverge lead, in the order of the model.
    let error = row.local.as_ref().or(row.accumulated.as_ref()).map_or(0.0, Gap::relative);
    let badness = if row.diverges { 1.0 + earliness as f64 } else { error.min(1.0) };
    Line { cells, keywords: row.module.iter().chain([&row.node]).cloned().collect(), badness }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_text(&TableOptions::default()))
    }
}
