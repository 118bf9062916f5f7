//! Finding the first rewrite after which a check fails.

use std::collections::HashSet;
use std::fmt;

use pellucid_etdump::Manifest;
use pellucid_etdump::manifest::Rewrite;
use serde::Serialize;

use crate::Progress;
use crate::text::{at_most, field, node_lines, plain};

/// The most lines of a graph that the text shows; the JSON has all that changed.
const LINES_SHOWN: usize = 24;

/// What a bisection found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Finding {
    /// The check passes with every rewrite made.
    Passes,
    /// The check fails with no rewrite at all.
    FailsUnoptimized,
    /// One rewrite makes it fail.
    Rewrite,
}

/// The first rewrite after which a check fails.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Culprit {
    /// Its position among the rewrites of the compilation, from 1.
    pub number: usize,
    /// The pass that made it.
    pub pass: String,
    /// The source nodes that it touched.
    pub handles: Vec<u32>,
    /// Their operators.
    pub ops: Vec<String>,
    /// The lines of the graph's text that it removed or changed.
    pub before: Vec<String>,
    /// The lines that it put there.
    pub after: Vec<String>,
    /// A setting of the environment with which the check passes.
    pub avoid: String,
    #[serde(skip)]
    nodes: Vec<String>,
}

impl Culprit {
    /// `graphs` are the graph's text just before and just after the rewrite.
    #[doc(hidden)]
    pub fn new(rewrite: &Rewrite, manifest: &Manifest, graphs: [&str; 2], avoid: String) -> Self {
        let Rewrite { number, pass, handles } = rewrite.clone();
        let [before, after] = [[0, 1], [1, 0]].map(|[own, other]| {
            let others: HashSet<_> = graphs[other].lines().collect();
            let lines = graphs[own].lines().filter(|line| !others.contains(line));
            lines.map(|line| line.trim().to_owned()).collect()
        });
        let (ops, nodes) =
            (crate::handles::operators(manifest, &handles), node_lines(manifest, &handles));
        Self { number, pass, handles, ops, before, after, avoid, nodes }
    }
}

/// The result of a bisection. Its JSON is that of `pellucid bisect --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Bisection {
    /// Which of the three outcomes this is.
    pub finding: Finding,
    /// The rewrite at fault, if one is.
    pub culprit: Option<Culprit>,
    /// The rewrites of the whole compilation.
    pub rewrites: usize,
    /// How often the check was made.
    pub trials: usize,
    /// The verdict on the unoptimized run, if that differs from the reference interpreter.
    pub unoptimized_divergence: Option<String>,
    /// The last lines that a command printed, in the failing trial with the fewest rewrites.
    pub command_output: Vec<String>,
}

impl Bisection {
    #[doc(hidden)]
    pub fn new(finding: Finding, rewrites: usize, trials: usize) -> Self {
        let (culprit, unoptimized_divergence, command_output) = Default::default();
        Self { finding, culprit, rewrites, trials, unoptimized_divergence, command_output }
    }
}

impl fmt::Display for Bisection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { rewrites, trials, .. } = self;
        match (&self.culprit, self.finding) {
            (Some(Culprit { number, pass, nodes, before, after, avoid, .. }), _) => {
                write!(f, "The check first fails after rewrite {number} of {rewrites}, ")?;
                writeln!(f, "by the pass {} ({trials} trials).", plain(pass))?;
                f.write_str(&field("nodes", nodes.clone()))?;
                for (label, lines) in [("before", before), ("after", after)] {
                    let lines = lines.iter().map(|line| plain(line)).collect();
                    f.write_str(&field(label, at_most(LINES_SHOWN, lines)))?;
                }
                writeln!(f, "To avoid it: {avoid}")?;
            }
            (None, Finding::Passes) => {
                writeln!(f, "The check passes with all {rewrites} rewrites.")?
            }
            (None, _) => writeln!(f, "No rewrite is at fault: the check fails without any.")?,
        }
        f.write_str(&field("printed", self.command_output.iter().map(|line| plain(line))))?;
        match &self.unoptimized_divergence {
            Some(verdict) => {
                write!(f, "The unoptimized run already differs from the reference.\n{verdict}")
            }
            None => Ok(()),
        }
    }
}

/// Finds a number in `1..=count` at which `fails` holds and before which it does not, given that it
/// holds at `count` and not at 0.
pub fn first_failing<E>(
    count: usize,
    fails: &mut dyn FnMut(usize) -> Result<bool, E>,
    progress: &mut dyn FnMut(Progress),
) -> Result<usize, E> {
    let halvings = |span: usize| span.next_power_of_two().ilog2() as usize;
    let (mut good, mut bad) = (0, count);
    while bad - good > 1 {
        let total = halvings(count);
        progress(Progress::new("bisecting", total - halvings(bad - good), total));
        let middle = good.midpoint(bad);
        *if fails(middle)? { &mut bad } else { &mut good } = middle;
    }
    Ok(bad)
}
