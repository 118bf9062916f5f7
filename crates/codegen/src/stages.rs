//! Orders a nest's expressions into sweeps along one row.
//!
//! Two things end a sweep: a reduction, whose total the rest needs, and a library routine, which
//! works on a whole strip. Their results are kept, and so is what a depth loop would otherwise
//! derive from the totals on every iteration. Anything else is cheap, and is computed again, to the
//! same bits, by each sweep that needs it.

use pellucid_ir::Func;

use crate::nest::{Access, AccessId, Expr, ExprId, Nest, Place, Size};

/// Where a sweep puts a value.
#[derive(Clone, Copy, Debug)]
pub enum Sink {
    Store(Place, ExprId),
    /// Fills the expression's strip, or only the first element of it.
    Spill {
        id: ExprId,
        whole_row: bool,
    },
    /// Sets this reduction's total to its identity.
    Start(ExprId),
    /// Takes this reduction's operand into its total.
    Fold(ExprId),
}

/// One loop along the row.
#[derive(Debug)]
pub struct Sweep {
    pub sinks: Vec<Sink>,
    /// All that the sinks need, operands first.
    pub exprs: Vec<ExprId>,
    /// Those of `exprs` that an earlier stage has left in a strip or in a total.
    pub kept: Vec<ExprId>,
}

#[derive(Debug)]
pub enum Stage {
    Sweep(Sweep),
    /// A routine writes the expression into its strip, or else straight to the target.
    Call {
        id: ExprId,
        target: Option<AccessId>,
    },
    /// The stages run at each depth, and add a term to each of `sums`.
    Depth {
        stages: Vec<Stage>,
        sums: Vec<StripSum>,
    },
}

/// A sum of floats that has a total for each column.
#[derive(Clone, Copy, Debug)]
pub struct StripSum {
    /// Its own strip has the terms of the current block, and in the end the result.
    pub id: ExprId,
    /// The strip for the total of the blocks before.
    pub earlier_blocks: usize,
}

pub struct Stages {
    pub stages: Vec<Stage>,
    /// For each expression, whether it changes along a row.
    pub varies: Vec<bool>,
    /// For each expression, the number of the strip that holds it, if any does.
    pub strips: Vec<Option<usize>>,
    pub strip_count: usize,
}

impl Stages {
    pub fn of(nest: &Nest) -> Self {
        let mut planner = Planner::new(nest);
        let mut stages = Vec::new();
        for level in 1..=planner.levels.iter().copied().max().unwrap_or(0) {
            stages.extend(planner.reduce(level));
        }
        let (deep, flat): (Vec<_>, Vec<_>) =
            nest.stores.iter().partition(|(place, _)| nest.accesses[place.access].has_depth());
        let sinks = |stores: Vec<(Place, ExprId)>| -> Vec<Sink> {
            stores.into_iter().map(|(place, value)| Sink::Store(place, value)).collect()
        };
        stages.extend(planner.at_each_depth(sinks(deep), Vec::new()));
        stages.extend(planner.with_calls(sinks(flat)));
        let Planner { varies, strips, strip_count, .. } = planner;
        Self { stages, varies, strips, strip_count }
    }
}

struct Planner<'a> {
    nest: &'a Nest,
    varies: Vec<bool>,
    /// For each expression, whether it changes with the depth.
    deep: Vec<bool>,
    /// For each expression, the length of the longest chain of reductions that leads to it.
    levels: Vec<usize>,
    /// For each expression, whether the next stage finds it in a strip or in a total.
    kept: Vec<bool>,
    strips: Vec<Option<usize>>,
    strip_count: usize,
}

impl<'a> Planner<'a> {
    fn new(nest: &'a Nest) -> Self {
        let count = nest.exprs.len();
        let mut levels: Vec<usize> = Vec::new();
        for id in 0..count {
            let below = nest.operands(id).iter().map(|&operand| levels[operand]).max();
            levels.push(below.unwrap_or(0) + usize::from(nest.reduction(id).is_some()));
        }
        Self {
            nest,
            varies: changes(nest, |access| access.column != Size::Fixed(0), !nest.reduces_columns),
            deep: changes(nest, Access::has_depth, false),
            levels,
            kept: (0..count).map(|id| nest.reduction(id).is_some()).collect(),
            strips: vec![None; count],
            strip_count: 0,
        }
    }

    /// The stages that compute all the reductions of a level together.
    fn reduce(&mut self, level: usize) -> Vec<Stage> {
        let nest = self.nest;
        let totals: Vec<_> = (0..nest.exprs.len())
            .filter(|&id| nest.reduction(id).is_some() && self.levels[id] == level)
            .collect();
        let mut sums = Vec::new();
        if !nest.reduces_columns {
            for &id in &totals {
                self.give_strip(id);
                if nest.is_float_sum(id) {
                    sums.push(StripSum { id, earlier_blocks: self.new_strip() });
                }
            }
        }
        let mut stages = vec![self.sweep(totals.iter().copied().map(Sink::Start).collect())];
        stages.extend(self.at_each_depth(totals.into_iter().map(Sink::Fold).collect(), sums));
        stages
    }

    fn at_each_depth(&mut self, sinks: Vec<Sink>, sums: Vec<StripSum>) -> Vec<Stage> {
        if self.nest.depth.is_empty() || sinks.is_empty() {
            return self.with_calls(sinks);
        }
        let mut stages = self.hoist_from_depth(&sinks);
        // What is computed inside a depth loop is gone after it.
        let kept_outside = self.kept.clone();
        stages.push(Stage::Depth { stages: self.with_calls(sinks), sums });
        self.kept = kept_outside;
        stages
    }

    /// Keeps what the sinks derive from the totals of each column, such as an inverse deviation.
    fn hoist_from_depth(&mut self, sinks: &[Sink]) -> Vec<Stage> {
        let nest = self.nest;
        if nest.reduces_columns {
            return Vec::new();
        }
        let mut invariants = self.needed(sinks, |id| self.kept[id] || !self.deep[id]);
        invariants.retain(|&id| self.levels[id] > 0 && !self.deep[id] && !self.kept[id]);
        invariants.iter().for_each(|&id| self.give_strip(id));
        let spills = invariants.iter().map(|&id| Sink::Spill { id, whole_row: true });
        let stages = self.with_calls(spills.collect());
        invariants.iter().for_each(|&id| self.kept[id] = true);
        stages
    }

    /// A sweep, after the calls that it needs.
    fn with_calls(&mut self, sinks: Vec<Sink>) -> Vec<Stage> {
        let mut stages = Vec::new();
        for id in self.needed(&sinks, |id| self.kept[id]) {
            if is_call(self.nest, id) && !self.kept[id] {
                stages.push(self.spill_operands(id));
                stages.push(Stage::Call { id, target: None });
                self.give_strip(id);
                self.kept[id] = true;
            }
        }
        match (stages.last_mut(), self.sole_dense_store(&sinks)) {
            (Some(Stage::Call { id, target }), Some((access, stored))) if *id == stored => {
                *target = Some(access);
            }
            _ => stages.push(self.sweep(sinks)),
        }
        stages
    }

    /// The sweep that puts a routine's operands where it can read them. It reads each for as many
    /// elements as it writes.
    fn spill_operands(&mut self, call: ExprId) -> Stage {
        let (nest, whole_row) = (self.nest, self.varies[call]);
        let mut sinks = Vec::new();
        for &id in nest.operands(call) {
            let in_strip = is_call(nest, id) && self.varies[id] == whole_row;
            if !in_strip && dense_load(nest, id).is_none() {
                self.give_strip(id);
                sinks.push(Sink::Spill { id, whole_row });
            }
        }
        self.sweep(sinks)
    }

    /// The access and the expression, if the sinks are the nest's only store and fill a dense row.
    fn sole_dense_store(&self, sinks: &[Sink]) -> Option<(AccessId, ExprId)> {
        let &[Sink::Store(place, id)] = sinks else { return None };
        let access = dense_row(self.nest, place, id)?;
        (self.nest.stores.len() == 1 && self.varies[id]).then_some((access, id))
    }

    fn sweep(&self, sinks: Vec<Sink>) -> Stage {
        let exprs = self.needed(&sinks, |id| self.kept[id]);
        let kept = exprs.iter().copied().filter(|&id| self.kept[id]).collect();
        Stage::Sweep(Sweep { sinks, exprs, kept })
    }

    /// All that the sinks read, operands first, not looking past the expressions that are `leaves`.
    fn needed(&self, sinks: &[Sink], leaves: impl Fn(ExprId) -> bool) -> Vec<ExprId> {
        let mut needed = vec![false; self.nest.exprs.len()];
        sinks.iter().flat_map(|sink| sink.reads(self.nest)).for_each(|id| needed[id] = true);
        for id in (0..needed.len()).rev() {
            if needed[id] && !leaves(id) {
                self.nest.operands(id).iter().for_each(|&operand| needed[operand] = true);
            }
        }
        (0..needed.len()).filter(|&id| needed[id]).collect()
    }

    fn give_strip(&mut self, id: ExprId) {
        if self.strips[id].is_none() {
            self.strips[id] = Some(self.new_strip());
        }
    }

    fn new_strip(&mut self) -> usize {
        self.strip_count += 1;
        self.strip_count - 1
    }
}

/// For each expression, whether it changes along a loop, given which accesses and totals do.
fn changes(nest: &Nest, moves: impl Fn(&Access) -> bool, totals_change: bool) -> Vec<bool> {
    let mut changes: Vec<bool> = Vec::new();
    for (id, (expr, _)) in nest.exprs.iter().enumerate() {
        let inherits = nest.operands(id).iter().any(|&operand| changes[operand]);
        changes.push(match *expr {
            Expr::Address(access) | Expr::Load(Place { access, .. }) => {
                inherits || moves(&nest.accesses[access])
            }
            Expr::Reduce(..) => totals_change,
            Expr::Constant(_) | Expr::Apply(..) => inherits,
        });
    }
    changes
}

/// Whether a library routine computes the expression.
fn is_call(nest: &Nest, id: ExprId) -> bool {
    match nest.exprs[id] {
        (Expr::Apply(Func::Math(_) | Func::Pow, _), _) => true,
        (Expr::Apply(Func::Rem, _), dtype) => dtype.is_float(),
        _ => false,
    }
}

/// The access, if the expression is a row of memory that a routine can read in place.
pub fn dense_load(nest: &Nest, id: ExprId) -> Option<AccessId> {
    let Expr::Load(place) = nest.exprs[id].0 else { return None };
    dense_row(nest, place, id)
}

/// The access, if the place is a dense row of the expression's dtype.
fn dense_row(nest: &Nest, Place { access, offset }: Place, id: ExprId) -> Option<AccessId> {
    let dense = nest.accesses[access].column == Size::dense(nest.dtype(id));
    (dense && offset.is_none()).then_some(access)
}

impl Sink {
    /// The expression whose value it writes.
    pub fn expr(&self) -> ExprId {
        match *self {
            Self::Store(_, id) | Self::Spill { id, .. } | Self::Start(id) | Self::Fold(id) => id,
        }
    }

    /// The expressions that a sweep computes for it.
    fn reads(&self, nest: &Nest) -> Vec<ExprId> {
        match *self {
            Self::Store(place, value) => place.offset.into_iter().chain([value]).collect(),
            Self::Spill { id, .. } => vec![id],
            Self::Start(_) => Vec::new(),
            Self::Fold(id) => nest.operands(id).to_vec(),
        }
    }
}
