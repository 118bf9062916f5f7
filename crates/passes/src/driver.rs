//! Running the passes: numbering, switches, limits, logs and verification.

use std::cell::OnceCell;
use std::collections::BTreeMap;

use itertools::Itertools;
use pellucid_ir::{Graph, Location, Node, NodeId, Op, Program, VerifyError, verify};
use pellucid_log::{graph_debug, graph_dump, graph_update};
use pellucid_source::{Handle, Interrupt, Interrupted, Model, ValueId};
use pellucid_tensor::DType;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::apply::{apply, listed_handles};
use crate::liveness::live_values;
use crate::passes::{CHOOSE, FUSE, SIMPLIFY};
use crate::patch::Edit;
use crate::{Declined, Pass, Patch, Switches};

/// Simplifications make room for each other, so they repeat until nothing changes, or this often.
const ROUNDS: usize = 6;

/// One change that a pass made.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rewrite {
    /// From 1, and the same in every process.
    pub number: usize,
    pub pass: &'static str,
    /// The source nodes that it touched, in ascending order.
    pub handles: Vec<Handle>,
}

/// A fault in a pass, or in the program that it was given.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("rewrite {number} is unsound, and PELLUCID_PASSES=-{pass} avoids it: {problem}")]
    Rewrite { number: usize, pass: &'static str, problem: String },
    #[error("the optimized graph is malformed: {0}")]
    Verify(#[from] VerifyError),
    #[error(transparent)]
    Interrupted(#[from] Interrupted),
}

/// Makes the rewrites that `switches` allow. The `extra` passes run once, just before fusion.
/// Afterwards each node has a position of its own.
pub fn optimize(
    program: &mut Program,
    source: &Model,
    switches: &Switches,
    extra: &[Pass],
) -> Result<Vec<Rewrite>, Error> {
    let _span = tracing::debug_span!(target: "pellucid", "optimize").entered();
    let mut driver = Driver {
        source,
        switches,
        order: program.graph.renumber(),
        rewrites: Vec::new(),
        counts: FxHashMap::default(),
        lost: BTreeMap::new(),
        rounded: BTreeMap::new(),
        declined: BTreeMap::new(),
        operators: OnceCell::new(),
        live: OnceCell::new(),
    };
    for _ in 0..ROUNDS {
        let before = driver.rewrites.len();
        SIMPLIFY.iter().try_for_each(|pass| driver.run(pass, &mut program.graph))?;
        if driver.rewrites.len() == before {
            break;
        }
    }
    for pass in [CHOOSE, extra, FUSE].into_iter().flatten() {
        driver.run(pass, &mut program.graph)?;
    }
    // Several nodes may have held a value, as the copies of a weight in subgraphs do.
    let exact = program.graph.exact_values();
    program.locations.extend(driver.lost.into_iter().filter(|(value, _)| !exact.contains(value)));
    program.rounded.extend(driver.rounded);
    program.declined = driver.declined;
    verify(program)?;
    Ok(driver.rewrites)
}

struct Driver<'a> {
    source: &'a Model,
    switches: &'a Switches,
    /// Of the main graph's nodes.
    order: Vec<NodeId>,
    rewrites: Vec<Rewrite>,
    counts: FxHashMap<&'static str, usize>,
    lost: BTreeMap<ValueId, Location>,
    rounded: BTreeMap<ValueId, DType>,
    declined: BTreeMap<(&'static str, Handle), &'static str>,
    operators: OnceCell<FxHashMap<Handle, &'a str>>,
    live: OnceCell<FxHashSet<ValueId>>,
}

impl Driver<'_> {
    fn allows(&self, pass: &Pass) -> bool {
        let own = self.counts.get(pass.name).copied().unwrap_or(0);
        self.switches.passes.allows(pass.name)
            && self.switches.limit.allows(pass.name, self.rewrites.len(), own)
    }

    fn run(&mut self, pass: &Pass, graph: &mut Graph) -> Result<(), Error> {
        if !self.allows(pass) {
            return Ok(());
        }
        Interrupt::check_thread()?;
        let _span = tracing::debug_span!(target: "pellucid", "pass", name = pass.name).entered();
        let before = self.rewrites.len();
        graph_dump!(pass.name, "before:\n{graph}");
        let order = std::mem::take(&mut self.order);
        self.order = self.sweep(pass, graph, order)?;
        match self.rewrites.len() - before {
            0 => graph_dump!(pass.name, "after: no change"),
            count => graph_dump!(pass.name, "after {count} rewrites:\n{graph}"),
        }
        Ok(())
    }

    /// Shows the rule each node in `order`, and returns the new order.
    fn sweep(
        &mut self,
        pass: &Pass,
        graph: &mut Graph,
        order: Vec<NodeId>,
    ) -> Result<Vec<NodeId>, Error> {
        let mut rule = pass.start(graph);
        let (before, mut allowed) = (self.rewrites.len(), self.allows(pass));
        for &id in &order {
            if !graph.contains(id) {
                continue;
            }
            for subgraph in graph[id].op.subgraphs_mut() {
                let order = subgraph.renumber();
                self.sweep(pass, subgraph, order)?;
                allowed = self.allows(pass);
            }
            // A pinned node binds a symbol, which no replacement would do. A loop is only rebuilt.
            let mut again = !graph[id].pinned || matches!(graph[id].op, Op::Loop(_));
            while allowed && again {
                match rule(graph, id) {
                    Ok(Patch(edit)) => {
                        again = matches!(edit, Edit::Fuse { .. });
                        self.rewrite(pass, graph, id, edit)?;
                        allowed = self.allows(pass);
                    }
                    Err(Declined::NoMatch) => break,
                    Err(Declined::Because(reason)) => {
                        let (op, sources) = (graph[id].op.name(), || self.name_node(&graph[id]));
                        graph_debug!(pass.name, "declined {op} of {}: {reason}", sources());
                        self.declined.extend(graph[id].handle.map(|at| ((pass.name, at), reason)));
                        break;
                    }
                }
            }
        }
        Ok(if self.rewrites.len() == before { order } else { graph.renumber() })
    }

    fn rewrite(
        &mut self,
        pass: &Pass,
        graph: &mut Graph,
        id: NodeId,
        edit: Edit,
    ) -> Result<(), Error> {
        Interrupt::check_thread()?;
        let (number, pass) = (self.rewrites.len() + 1, pass.name);
        let unread = matches!(edit, Edit::Remove);
        let (op, ty) = (graph[id].op.name(), graph[id].ty.clone());
        let applied =
            apply(graph, id, edit).map_err(|problem| Error::Rewrite { number, pass, problem })?;
        self.rounded.extend(applied.rounded);
        for &handle in &applied.handles {
            self.declined.remove(&(pass, handle));
        }
        for value in applied.lost {
            let live = || self.live.get_or_init(|| live_values(&self.source.graph));
            let location = match unread && !live().contains(&value) {
                true => Location::Gone { pass, reason: "no output depends on it" },
                false => Location::Recomputed { pass },
            };
            self.lost.insert(value, location);
        }
        graph_update!(pass, "rewrite {number}: {}; at {op} {ty}", self.name(&applied.handles));
        *self.counts.entry(pass).or_default() += 1;
        self.rewrites.push(Rewrite { number, pass, handles: applied.handles });
        Ok(())
    }

    fn name_node(&self, node: &Node) -> String {
        self.name(&listed_handles(node).sorted().dedup().collect_vec())
    }

    /// Source nodes as the log names them, such as `Conv@1, Relu@2`.
    fn name(&self, handles: &[Handle]) -> String {
        let operators = self.operators.get_or_init(|| {
            self.source.nodes().into_iter().map(|node| (node.handle, node.op.as_str())).collect()
        });
        let name =
            |handle| format!("{}@{handle}", operators.get(handle).unwrap_or(&"").escape_debug());
        if handles.is_empty() { "a weight".into() } else { handles.iter().map(name).join(", ") }
    }
}
