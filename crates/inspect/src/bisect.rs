//! Finding the first rewrite after which a check fails.

mod changes;
mod search;

use std::fmt;

use pellucid_etdump::Manifest;
use pellucid_etdump::manifest::Rewrite;
use serde::Serialize;

use crate::text::{FIELD_WIDTH, at_most, counted, elide, field, node_lines, plain};
use crate::{Amplifier, Conditioning, Progress};

/// The most lines of a graph that the text shows; the JSON has all that changed.
const LINES_SHOWN: usize = 16;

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
    /// The outputs differ, but no more than the model makes of any rounding, and no node is wrong.
    IllConditioned,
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
    fn new(rewrite: &Rewrite, manifest: &Manifest, graphs: [&str; 2], avoid: String) -> Self {
        let Rewrite { number, pass, handles } = rewrite.clone();
        let [before, after] = changes::changed_lines(graphs);
        let (ops, nodes) =
            (crate::handles::operators(manifest, &handles), node_lines(manifest, &handles));
        Self { number, pass, handles, ops, before, after, avoid, nodes }
    }
}

/// The result of a bisection. Its JSON is that of `pellucid bisect --json`.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Bisection {
    /// Which outcome this is.
    pub finding: Finding,
    /// The rewrite at fault, if one is.
    pub culprit: Option<Culprit>,
    /// The rewrites of the whole compilation.
    pub rewrites: usize,
    /// How often the check was made.
    pub trials: usize,
    /// The verdict on the unoptimized run, if that differs from the reference interpreter.
    pub unoptimized_divergence: Option<String>,
    /// How the check failed with the fewest rewrites: the outputs that differed, or the last lines
    /// that the command printed. With no culprit, the outputs that differ by rounding alone.
    pub evidence: Vec<String>,
    /// How far the unoptimized outputs move by themselves, if the optimized ones differ from them.
    pub conditioning: Option<Conditioning>,
    /// For an ill-conditioned model, the nodes that make it so.
    pub amplifiers: Vec<Amplifier>,
    #[serde(skip)]
    amplifier_lines: String,
    #[serde(skip)]
    by_command: bool,
}

impl Bisection {
    fn new(finding: Finding, rewrites: usize, trials: usize) -> Self {
        Self {
            finding,
            culprit: None,
            rewrites,
            trials,
            unoptimized_divergence: None,
            evidence: Vec::new(),
            conditioning: None,
            amplifiers: Vec::new(),
            amplifier_lines: String::new(),
            by_command: false,
        }
    }
}

impl fmt::Display for Bisection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (rewrites, trials) = (self.rewrites, counted(self.trials, "trial"));
        let lines = |label, lines: &[String]| {
            let lines = lines.iter().map(|line| elide(&plain(line), FIELD_WIDTH)).collect();
            field(label, at_most(LINES_SHOWN, lines))
        };
        let (fails, passes, label) = match self.by_command {
            true => ("The command first fails", "The command passes", "printed"),
            false => {
                ("The outputs first differ", "The outputs stay within the tolerance", "outputs")
            }
        };
        match (&self.culprit, self.finding) {
            (Some(Culprit { number, pass, nodes, before, after, avoid, .. }), _) => {
                write!(f, "{fails} after rewrite {number} of {rewrites}, ")?;
                writeln!(f, "by the pass {} ({trials}).", plain(pass))?;
                f.write_str(&field("nodes", nodes.clone()))?;
                let [before, after] = changes::shortened([before, after]);
                let parts = [(label, &self.evidence), ("before", &before), ("after", &after)];
                parts.iter().try_for_each(|(label, part)| f.write_str(&lines(*label, part)))?;
                writeln!(f, "To avoid it: {avoid}")?;
            }
            (None, Finding::Passes) if !self.evidence.is_empty() => {
                writeln!(
                    f,
                    "None of the {rewrites} rewrites is at fault: each node is right on its own inputs."
                )?;
                f.write_str(&lines(label, &self.evidence))?;
                writeln!(
                    f,
                    "That is rounding, which quantizers or halves amplify; give --rtol to find where it begins."
                )?;
            }
            (None, Finding::IllConditioned) => {
                writeln!(
                    f,
                    "The outputs differ, but none of the {rewrites} rewrites is at fault: each node is right."
                )?;
                f.write_str(&lines(label, &self.evidence))?;
                self.conditioning.iter().try_for_each(|conditioning| conditioning.fmt(f))?;
                f.write_str(&self.amplifier_lines)?;
                writeln!(f, "Give --rtol to find the first rewrite that rounds otherwise.")?;
            }
            (None, Finding::Passes) => writeln!(f, "{passes} with all {rewrites} rewrites.")?,
            (None, _) => {
                writeln!(f, "No rewrite is at fault: the command fails without any.")?;
                f.write_str(&lines(label, &self.evidence))?;
            }
        }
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
