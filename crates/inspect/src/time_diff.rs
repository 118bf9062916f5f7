//! Two dumps, compared by time.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use itertools::Itertools;
use serde::Serialize;

use crate::inspector::workers;
use crate::tables::Line;
use crate::text::{counted, milliseconds};
use crate::{Block, EventSummary, InspectError, Role, Summary, TableOptions, Total, merge_handles};

/// How times changed from one dump to another. Its JSON is that of `pellucid inspect --against`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TimeComparison {
    /// The time in kernels and between them, without that of recording.
    pub total: TimeChange,
    /// By kernel, in the order of the runs. Kernels that share a node are one row, so the two
    /// sides may have been fused differently.
    pub kernels: Vec<TimeChange>,
    /// By operator, the greatest change first.
    pub operators: Vec<TimeChange>,
    /// By module at every depth, the greatest change first.
    pub module_tree: Vec<TimeChange>,
    #[serde(skip)]
    blocks: [Block; 2],
}

/// The median time of one thing in two dumps; `None` in one that lacks it.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct TimeChange {
    /// The node, the operator or the module.
    pub name: String,
    /// In the earlier dump.
    pub before_ms: Option<f64>,
    /// In the later one.
    pub after_ms: Option<f64>,
}

impl TimeChange {
    /// How much longer it takes now.
    pub fn change_ms(&self) -> f64 {
        self.after_ms.unwrap_or(0.0) - self.before_ms.unwrap_or(0.0)
    }

    fn add(&mut self, side: usize, ms: f64) {
        *[&mut self.before_ms, &mut self.after_ms][side].get_or_insert(0.0) += ms;
    }

    fn ratio(&self) -> String {
        match (self.before_ms, self.after_ms) {
            (Some(before), Some(after)) if before > 0.0 => format!("{:.2}x", after / before),
            _ => String::new(),
        }
    }

    fn line(&self) -> Line {
        let [before, after] =
            [self.before_ms, self.after_ms].map(|ms| ms.map_or("-".to_owned(), milliseconds));
        let change = format!("{:+.4}", self.change_ms());
        let cells = vec![self.name.clone(), before, after, change, self.ratio()];
        Line { cells, keywords: Vec::new(), badness: self.change_ms().abs() }
    }
}

impl Summary {
    /// Compares its times with those of an `earlier` dump. Of each, the block with the most runs
    /// counts. Nodes are paired by name.
    pub fn against(&self, earlier: &Summary) -> Result<TimeComparison, InspectError> {
        let main = |summary: &Summary| {
            summary.main_block().map(|at| summary.blocks[at].clone()).ok_or(InspectError::NoRuns)
        };
        let blocks = [main(earlier)?, main(self)?];
        let [before_ms, after_ms] = blocks.each_ref().map(|block| Some(block.model_ms()));
        Ok(TimeComparison {
            total: TimeChange { name: "total".to_owned(), before_ms, after_ms },
            kernels: kernels(&blocks),
            operators: paired(blocks.each_ref().map(|block| block.operators.clone())),
            module_tree: paired(blocks.each_ref().map(|block| block.module_tree.clone())),
            blocks,
        })
    }
}

fn paired(sides: [Vec<Total>; 2]) -> Vec<TimeChange> {
    let mut changes = BTreeMap::<&str, TimeChange>::new();
    for (side, totals) in sides.iter().enumerate() {
        for Total { name, p50_ms, .. } in totals {
            let change = || TimeChange { name: name.clone(), ..TimeChange::default() };
            changes.entry(name).or_insert_with(change).add(side, *p50_ms);
        }
    }
    let size = |change: &TimeChange| change.change_ms().abs();
    changes.into_values().sorted_by(|a, b| size(b).total_cmp(&size(a))).collect()
}

/// The names by which an event is known in another dump, those that bear its time first.
fn names(event: &EventSummary, block: &Block) -> Vec<String> {
    let handles = [&event.bearers[..], &event.handles].concat();
    let nodes = block.manifest.iter().flat_map(|manifest| workers(&handles, manifest));
    let names = nodes.map(|node| match &*node.name {
        "" => format!("{} (handle {})", node.op, node.handle),
        name => name.to_owned(),
    });
    let own = |_| match event.instruction {
        Some(index) => format!("{} ({index})", event.name),
        None => event.name.clone(),
    };
    names.pad_using(1, own).collect()
}

fn kernels(blocks: &[Block; 2]) -> Vec<TimeChange> {
    let (mut numbers, mut timed) = (HashMap::new(), Vec::new());
    for (side, block) in blocks.iter().enumerate() {
        for event in block.events.iter().filter(|event| event.role != Role::Recording) {
            let (Some(ms), names) = (event.own_ms, names(event, block)) else { continue };
            let number = |name: &String| {
                let next = numbers.len() as u32;
                *numbers.entry(name.clone()).or_insert(next)
            };
            timed.push((names.iter().map(number).collect_vec(), names[0].clone(), side, ms));
        }
    }
    let groups = merge_handles(timed.iter().map(|(numbers, ..)| (numbers, ())));
    let members =
        groups.iter().enumerate().flat_map(|(at, g)| g.handles.iter().map(move |n| (n, at)));
    let group_of: HashMap<_, _> = members.collect();
    let mut changes = vec![TimeChange::default(); groups.len()];
    // From the cheapest kernel up, so that a row ends with the name of its costliest.
    for (numbers, name, side, ms) in timed.into_iter().sorted_by(|a, b| a.3.total_cmp(&b.3)) {
        let change = &mut changes[group_of[&numbers[0]]];
        change.add(side, ms);
        change.name = name;
    }
    changes
}

impl TimeComparison {
    /// The tables of `pellucid inspect --against`, 100 columns wide.
    pub fn to_text(&self, options: &TableOptions) -> String {
        let table = |heading, changes: &[TimeChange]| {
            let headings = [heading, ">before ms", ">after ms", ">change", ">ratio"];
            options.table(&headings, changes.iter().map(TimeChange::line))
        };
        let [before, after] = self.blocks.each_ref().map(|block| {
            format!("{} ms ({})", milliseconds(block.model_ms()), counted(block.runs, "run"))
        });
        let modules = paired(self.blocks.each_ref().map(|block| block.modules_at(options.depth)));
        format!("From {before} to {after}: {}\n", self.total.ratio())
            + &table("kernel of", &self.kernels)
            + &table("operator", &self.operators)
            + &table("module", &modules)
    }
}

impl fmt::Display for TimeComparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_text(&TableOptions::default()))
    }
}
