//! A comparison in words, and as a table.

use std::fmt;

use itertools::Itertools;
use pellucid_etdump::Manifest;

use super::{Amplifier, Comparison, Conditioning, Output, Pinned, Row, Side, Unchecked};
use crate::tables::Line;
use crate::text::{self, at_most, counted, field, joined, node_lines, number, plain, source_lines};
use crate::{Gap, TableOptions};

/// What a verdict calls the reference interpreter.
pub const REFERENCE: &str = "the reference";

const AMPLIFIERS_SHOWN: usize = 6;

pub fn verdict(comparison: &Comparison) -> String {
    let Comparison { against, pinned, conditioning, notes, .. } = comparison;
    let manifest = comparison.block.manifest.clone().unwrap_or_default();
    let mut words = match &comparison.first_divergence {
        Some(row) => divergence(comparison, row, &manifest),
        None if comparison.diverges => {
            let checked = comparison.rows.iter().any(|row| row.local.is_some());
            let but = if checked { ", though no node is wrong on its own inputs" } else { "" };
            format!("The outputs disagree with {against}{but}.\n") + &outputs(&comparison.outputs)
        }
        None => agreement(comparison),
    };
    if comparison.outputs.iter().any(|output| output.diverges) {
        words += &comparison.amplifier_lines();
    }
    words.extend(pinned.iter().map(proof));
    words.extend(conditioning.iter().map(Conditioning::to_string));
    words += &unchecked(&comparison.rows);
    if *against == REFERENCE && manifest.nodes.iter().any(|node| node.op.starts_with("aten.")) {
        words += "Both sides read PyTorch's operators alike: only pellucid.torch.compare checks that reading.\n";
    }
    words.extend(notes.iter().map(|note| format!("{note}\n")));
    words.extend(comparison.ranking.iter().map(|ranking| ranking.advice()));
    words
}

fn divergence(comparison: &Comparison, row: &Row, manifest: &Manifest) -> String {
    let place = match row.handles.last().and_then(|&handle| manifest.node(handle)) {
        Some(node) => text::node(node),
        None => plain(row.ops.last().unwrap_or(&row.value)),
    };
    let mut words = format!("The first divergence from {} is at {place}.\n", comparison.against);
    words += &field("value", [format!("{:?}", row.value)]);
    let other = row.other.iter().filter(|other| **other != row.value);
    words += &field("other", other.map(|other| format!("{other:?}")));
    let instruction = |number| format!("{number}, {}", plain(&row.other_ops.join(", ")));
    words += &field("instruction", row.instruction.map(instruction));
    words += &field("local", row.local.iter().map(Gap::to_string));
    words += &field("accumulated", row.accumulated.iter().map(Gap::to_string));
    words += &origin(row, manifest);
    words += match (row.at_fault, &row.local) {
        (Some(Side::Theirs), _) if row.shares_code => {
            "The other side's value is not what the reference makes of that side's inputs. Either may be\n\
             wrong: this run shares the node's code with the reference.\n"
        }
        (Some(Side::Theirs), _) => {
            "This run is true to its model. The other side's value is not what this node makes of that\n\
             side's inputs: it had other weights or model inputs, or it is at fault.\n"
        }
        (None, Some(_)) => {
            "No node is past the tolerance by itself; their errors add up to this.\n"
        }
        _ => "",
    };
    match comparison.rows.iter().filter(|row| row.diverges).count() - 1 {
        0 => {}
        1 => words += "One later value diverges too.\n",
        more => words += &format!("{more} later values diverge too.\n"),
    }
    if comparison.outputs.iter().any(|output| output.diverges) {
        words = words + "The outputs disagree.\n" + &outputs(&comparison.outputs);
    }
    words
}

/// A line for each of the first few outputs that diverge.
fn outputs(outputs: &[Output]) -> String {
    let apart = outputs.iter().filter(|output| output.diverges);
    let lines = apart.map(|output| format!("{:?}: {}", output.value, output.accumulated));
    field("outputs", at_most(4, lines.collect()))
}

fn growth(amplifier: &Amplifier, manifest: &Manifest) -> String {
    let Amplifier { handles, gain, input_error, output_error, flips, .. } = amplifier;
    let [from, to] = [input_error, output_error].map(|error| number(*error));
    let change = match flips {
        Some(count) => format!("an error of {from} flips {}", counted(*count, "element")),
        None if output_error.is_finite() => format!("relative error from {from} to {to}"),
        None => format!("an error of {from} becomes a NaN, an infinity or another shape"),
    };
    let lines = node_lines(manifest, handles).into_iter().chain([change]);
    field(&format!("gain {}", number(*gain)), lines)
}

fn proof(Pinned { values, outputs, agrees }: &Pinned) -> String {
    let error = outputs.iter().map(|output| output.accumulated.relative()).fold(0.0, f64::max);
    let (values, error) = (counted(values.len(), "such value"), number(error));
    let result = if *agrees { "agree" } else { "still disagree" };
    format!(
        "With {values} pinned to the other side's, the outputs {result}: relative error {error}.\n"
    )
}

impl fmt::Display for Conditioning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (moved, error) = (self.moved, number(self.error));
        match self.ill_conditioned {
            true => writeln!(
                f,
                "The model is ill-conditioned on this input: one unit in the last place of its {moved}\n\
                 moves its outputs as far, by a relative error of {error}."
            ),
            false => writeln!(
                f,
                "One unit in the last place of the {moved} moves the outputs by only {error}, so the\n\
                 difference is more than rounding in the {moved} would make."
            ),
        }
    }
}

/// The nodes in which a fault would not have shown.
fn unchecked(rows: &[Row]) -> String {
    let kinds = [
        (Unchecked::Host, "that the reference itself computes"),
        (Unchecked::Expansion, "that both sides spell out alike, but for their kernels"),
    ];
    let lines = kinds.into_iter().filter_map(|(kind, why)| {
        let rows = rows.iter().filter(|row| row.unchecked == Some(kind));
        let nodes = rows.filter_map(|row| row.handles.last().zip(row.ops.last())).unique();
        let ops = nodes.map(|(_, op)| plain(op)).collect_vec();
        let names = at_most(4, ops.iter().unique().cloned().collect()).join(", ");
        let count = counted(ops.len(), "node");
        (!ops.is_empty()).then(|| format!("Not checked: {count} {why}: {names}.\n"))
    });
    lines.collect()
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

fn agreement(Comparison { rows, outputs, against, .. }: &Comparison) -> String {
    let compared = rows.iter().filter(|row| row.accumulated.is_some()).count();
    let mut words = format!("No divergence from {against} in {}.\n", counted(compared, "value"));
    let mut largest = |label: &str, gaps: Vec<(&String, &Gap)>| {
        let worst = gaps.into_iter().max_by(|a, b| a.1.relative().total_cmp(&b.1.relative()));
        let line = |(name, gap): (&String, &Gap)| match gap.relative() {
            0.0 => "no difference at all".to_owned(),
            error => format!("relative error at most {}, in {name:?}", number(error)),
        };
        words += &field(label, worst.map(line));
    };
    largest(
        "local",
        rows.iter().filter_map(|row| Some((&row.value, row.local.as_ref()?))).collect(),
    );
    largest("outputs", outputs.iter().map(|output| (&output.value, &output.accumulated)).collect());
    if outputs.iter().any(|output| output.quantized) {
        words += "That is past the tolerance only by the steps of quantizers that rounded the other way.\n";
    }
    words
}

impl Comparison {
    pub(crate) fn amplifier_lines(&self) -> String {
        let manifest = self.block.manifest.clone().unwrap_or_default();
        let shown = self.amplifiers.iter().take(AMPLIFIERS_SHOWN);
        match shown.map(|amplifier| growth(amplifier, &manifest)).join("") {
            lines if lines.is_empty() => lines,
            lines => format!("The error grew most at:\n{lines}"),
        }
    }

    /// The tables and the verdict of `pellucid diff`.
    pub fn to_text(&self, options: &TableOptions) -> String {
        let has_local = self.rows.iter().any(|row| row.local.is_some());
        let is_other = |row: &Row| {
            row.instruction.is_some() || row.other.as_ref().is_some_and(|other| *other != row.value)
        };
        let has_other = self.rows.iter().any(is_other);
        let columns = [
            ("value", true),
            ("operator", true),
            ("other", has_other),
            (">local", has_local),
            (">accum.", true),
            (">SNR dB", true),
            (">largest", true),
            ("", true),
        ];
        let headings =
            columns.iter().filter(|column| column.1).map(|column| column.0).collect_vec();
        let lines = self.rows.iter().map(line).map(|mut line| {
            let mut shown = columns.iter().map(|column| column.1);
            line.cells.retain(|_| shown.next() == Some(true));
            line
        });
        let kinds = "local: what the node adds; accumulated: with what it inherits. ";
        let legend =
            format!("Relative errors. {}~: recomputed.", if has_local { kinds } else { "" });
        let table = options.table(&headings, lines);
        let layers = self.ranking.iter().map(|ranking| ranking.table(options)).join("");
        format!("{legend}\n{table}{layers}\n{}", self.verdict)
    }
}

fn line(row: &Row) -> Line {
    let cell = |gap: &Option<Gap>, measure: fn(&Gap) -> f64| match gap {
        Some(gap) if gap.mismatch.is_some() => "mismatch".to_owned(),
        Some(gap) => number(measure(gap)),
        None => "-".to_owned(),
    };
    let other = match row.instruction {
        Some(number) => {
            format!("#{number} {}", row.other_ops.join("+").replace("native_call_", ""))
        }
        None => row.other.clone().unwrap_or_default(),
    };
    let remark = match row.unchecked {
        _ if row.diverges => "DIVERGES",
        Some(_) => "unchecked",
        None => "",
    };
    let cells = vec![
        format!("{}{}", row.value, if row.location == "recomputed" { "~" } else { "" }),
        match row.instruction {
            Some(_) => joined(&row.ops),
            None => row.ops.last().cloned().unwrap_or_default(),
        },
        other,
        cell(&row.local, Gap::relative),
        cell(&row.accumulated, Gap::relative),
        cell(&row.accumulated, |gap| gap.snr),
        cell(&row.accumulated, |gap| gap.max_abs),
        remark.to_owned(),
    ];
    let badness = row.local.as_ref().or(row.accumulated.as_ref()).map_or(0.0, Gap::relative);
    Line { cells, keywords: row.module.iter().chain([&row.node]).cloned().collect(), badness }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_text(&TableOptions::default()))
    }
}
