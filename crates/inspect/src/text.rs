//! Numbers and names as text, for people and for JSON.

use comfy_table::{CellAlignment, ContentArrangement, Table, presets};
use itertools::Itertools;
use pellucid_etdump::Manifest;
use pellucid_etdump::manifest::Node;
use serde::{Serialize, Serializer};

use crate::inspector::workers;

pub(crate) const WIDTH: usize = 100;
const GUTTER: usize = 2;
const LABEL_WIDTH: usize = 13;

/// What is left of a line beside the label of a [`field`].
pub(crate) const FIELD_WIDTH: usize = WIDTH - GUTTER - LABEL_WIDTH;

/// A float that JSON holds as "nan", "inf" or "-inf" unless it is finite.
#[derive(Serialize)]
pub struct Float(#[serde(serialize_with = "float")] pub f64);

pub fn float<S: Serializer>(value: &f64, serializer: S) -> Result<S::Ok, S::Error> {
    match value.is_finite() {
        true => serializer.serialize_f64(*value),
        false => serializer.serialize_str(&number(*value)),
    }
}

/// About four significant digits.
pub fn number(value: f64) -> String {
    match value.abs() {
        size if size.is_nan() => "nan".to_owned(),
        size if size < 1e5 && size.fract() == 0.0 => format!("{value}"),
        size @ 0.01..1e5 => {
            format!("{value:.*}", (3.0 - size.log10().floor()).clamp(0.0, 4.0) as usize)
        }
        _ => format!("{value:.2e}"),
    }
}

pub(crate) fn milliseconds(ms: f64) -> String {
    format!("{ms:.4}")
}

pub(crate) fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

/// Such as `1 trial` or `2 trials`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Text from a model, with nothing left in it that a terminal would act on.
pub fn plain(text: &str) -> String {
    let escaped = |c: char| match c {
        '"' | '\'' | '\\' => c.to_string(),
        _ => c.escape_debug().to_string(),
    };
    text.chars().map(escaped).collect()
}

/// Keeps what tells names apart: their end, and their first number, which is mostly a layer's.
pub fn elide(text: &str, width: usize) -> String {
    let chars = text.chars().collect_vec();
    let (len, head) = (chars.len(), width * 2 / 5);
    if len <= width {
        return text.to_owned();
    }
    let part = |from, to| String::from_iter(&chars[from..to]);
    let tail = len - (width - head - 1);
    let number_end =
        (1..len).find(|&i| chars[i - 1].is_ascii_digit() && !chars[i].is_ascii_digit());
    match number_end.filter(|&end| head > 1 && head < end && end <= tail) {
        Some(end) if len - end + head <= width => format!("…{}", part(len + 1 - width, len)),
        Some(end) => format!("…{}…{}", part(end + 1 - head, end), part(tail, len)),
        None => format!("{}…{}", part(0, head), part(tail, len)),
    }
}

/// A table of at most 100 columns. A heading that starts with `>` is that of numbers, which are
/// aligned to the right and never cut.
pub fn table(headings: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let numeric = |column: usize| headings[column].starts_with('>');
    let headings = headings.iter().map(|heading| heading.trim_start_matches('>').to_owned());
    let cells = rows.into_iter().map(|row| row.iter().map(|cell| plain(cell)).collect_vec());
    let rows = std::iter::once(headings.collect_vec()).chain(cells).collect_vec();

    let longest = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let mut widths =
        (0..rows[0].len()).map(|c| longest(c).unwrap_or(0).clamp(1, WIDTH)).collect_vec();
    for _ in WIDTH..widths.iter().map(|width| width + GUTTER).sum() {
        let widest = (0..widths.len()).filter(|&c| !numeric(c)).max_by_key(|&c| widths[c]);
        widest.into_iter().for_each(|column| widths[column] = widths[column].max(4) - 1);
    }

    let cut = |row: &Vec<String>| row.iter().zip(&widths).map(|(c, &w)| elide(c, w)).collect();
    columns(rows.iter().map(cut), numeric)
}

/// Lays cells out in at most 100 columns, and wraps those that are too long.
pub(crate) fn columns(
    rows: impl Iterator<Item = Vec<String>>,
    numeric: impl Fn(usize) -> bool,
) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_width(WIDTH as u16);
    table.set_content_arrangement(ContentArrangement::Dynamic).add_rows(rows);
    for (index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, GUTTER as u16));
        if numeric(index) {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// Such as `conv2d+relu`: PyTorch's operators go without their namespace and overload.
pub(crate) fn joined<'a>(ops: impl IntoIterator<Item = &'a String>) -> String {
    let short = |op: &'a String| op.strip_prefix("aten.").and_then(|op| op.split('.').next());
    ops.into_iter().map(|op| short(op).unwrap_or(op)).unique().join("+")
}

/// Such as `Conv "stem" (handle 1)`.
pub fn node(node: &Node) -> String {
    match node.name.as_str() {
        "" => format!("{} (handle {})", plain(&node.op), node.handle),
        name => format!("{} {name:?} (handle {})", plain(&node.op), node.handle),
    }
}

/// A line for each of the first few nodes that do any work.
pub fn node_lines(manifest: &Manifest, handles: &[u32]) -> Vec<String> {
    at_most(8, workers(handles, manifest).into_iter().map(node).collect())
}

pub fn at_most(count: usize, mut lines: Vec<String>) -> Vec<String> {
    if lines.len() > count {
        let more = lines.drain(count - 1..).count();
        lines.push(format!("and {more} more"));
    }
    lines
}

/// Lines beside a label, such as `  module       encoder.0`.
pub fn field(label: &str, lines: impl IntoIterator<Item = String>) -> String {
    let labels = std::iter::once(label).chain(std::iter::repeat(""));
    labels.zip(lines).map(|(label, line)| format!("  {label:<LABEL_WIDTH$}{line}\n")).collect()
}

/// The innermost frame of a Python stack trace, outside PyTorch itself if there is one.
pub fn source_lines(stack_trace: &str) -> Vec<String> {
    let lines = stack_trace.lines().map(str::trim).filter(|line| !line.is_empty()).collect_vec();
    let is_frame = |line: &&str| line.starts_with("File ");
    let own = lines.iter().rposition(|line| is_frame(line) && !line.contains("/torch/"));
    let frame = own.or_else(|| lines.iter().rposition(is_frame)).unwrap_or(0);
    let code = lines.get(frame + 1).filter(|line| !is_frame(line));
    lines.get(frame).into_iter().chain(code).map(|line| plain(line)).collect()
}
