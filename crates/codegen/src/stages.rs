//! Orders a nest's expressions into sweeps along one row.
//!
//! Two things end a sweep: a reduction, whose total the rest needs, and a library routine, which
//! works on a whole strip of scratch. Only their results are kept; anything else is cheap, and is
//! computed again, to the same bits, by each sweep that needs it.

use pellucid_ir::Func;

use crate::nest::{AccessId, Expr, ExprId, Nest, Place, Size};

#[derive(Clone, Copy, Debug)]
pub enum Sink {
    Store(Place, ExprId),
    /// Fills an operand's strip, for a routine to read.
    Spill {
        operand: ExprId,
        call: ExprId,
    },
    /// Sets this reduction's total to its identity.
    Start(ExprId),
    /// Takes this reduction's operand into its total.
    Fold(ExprId),
}

#[derive(Debug)]
pub enum Stage {
    Sweep(Vec<Sink>),
    /// Into the expression's strip, or else straight into this access.
    Call(ExprId, Option<AccessId>),
    Depth(Vec<Stage>),
}

pub struct Stages {
    pub stages: Vec<Stage>,
    /// For each expression, whether it changes along a row.
    pub varies: Vec<bool>,
    /// For each expression, the strip that holds it, if any does.
    pub strips: Vec<Option<usize>>,
    pub strip_count: usize,
}

/// Whether a library routine computes the expression.
pub fn is_call(nest: &Nest, id: ExprId) -> bool {
    match nest.exprs[id] {
        (Expr::Apply(Func::Math(_) | Func::Pow, _), _) => true,
        (Expr::Apply(Func::Rem, _), dtype) => dtype.is_float(),
        _ => false,
    }
}

/// Whether sweeps find the expression already computed.
pub fn is_kept(nest: &Nest, id: ExprId) -> bool {
    is_call(nest, id) || matches!(nest.exprs[id].0, Expr::Reduce(..))
}

/// The access, if the expression is a row of memory that a routine can read in place.
pub fn dense_load(nest: &Nest, id: ExprId) -> Option<usize> {
    let Expr::Load(place) = nest.exprs[id].0 else { return None };
    dense_row(nest, place, id)
}

/// The access, if the place is a dense row of the expression's dtype.
fn dense_row(nest: &Nest, Place { access, offset }: Place, id: ExprId) -> Option<AccessId> {
    let dense = nest.accesses[access].column == Size::Fixed(nest.dtype(id).size() as i64);
    (dense && offset.is_none()).then_some(access)
}

impl Stages {
    pub fn of(nest: &Nest) -> Self {
        let count = nest.exprs.len();
        let mut this = Self {
            stages: Vec::new(),
            varies: Vec::new(),
            strips: vec![None; count],
            strip_count: 0,
        };
        let mut levels: Vec<usize> = Vec::new();
        for (id, (expr, _)) in nest.exprs.iter().enumerate() {
            let moves = |access: usize| nest.accesses[access].column != Size::Fixed(0);
            let inherits = nest.operands(id).iter().any(|&operand| this.varies[operand]);
            this.varies.push(match *expr {
                Expr::Address(access) | Expr::Load(Place { access, .. }) => {
                    moves(access) || inherits
                }
                Expr::Reduce(..) => !nest.reduces_columns,
                Expr::Constant(_) | Expr::Apply(..) => inherits,
            });
            let below = nest.operands(id).iter().map(|&operand| levels[operand]).max();
            levels.push(below.unwrap_or(0) + usize::from(matches!(expr, Expr::Reduce(..))));
        }

        let mut called = vec![false; count];
        for level in 1..=levels.iter().copied().max().unwrap_or(0) {
            let reduces = |&id: &ExprId| matches!(nest.exprs[id].0, Expr::Reduce(..));
            let totals: Vec<_> =
                (0..count).filter(reduces).filter(|&id| levels[id] == level).collect();
            totals.iter().filter(|_| !nest.reduces_columns).for_each(|&id| this.give_strip(id));
            this.stages.push(Stage::Sweep(totals.iter().copied().map(Sink::Start).collect()));
            this.sweep(nest, totals.into_iter().map(Sink::Fold).collect(), true, &mut called);
        }
        let stores = nest.stores.iter().map(|&(place, value)| Sink::Store(place, value));
        let (deep, flat) = stores.partition(|sink| {
            matches!(sink, Sink::Store(place, _)
                if nest.accesses[place.access].depth.iter().any(|&stride| stride != Size::Fixed(0)))
        });
        this.sweep(nest, deep, true, &mut called);
        this.sweep(nest, flat, false, &mut called);
        this
    }

    /// Adds a sweep, after the calls that it needs.
    fn sweep(&mut self, nest: &Nest, sinks: Vec<Sink>, deep: bool, called: &mut Vec<bool>) {
        if sinks.is_empty() {
            return;
        }
        // What is computed inside a depth loop is gone after it.
        let deep = deep && !nest.depth.is_empty();
        let called = if deep { &mut called.clone() } else { called };
        let roots = sinks.iter().flat_map(|sink| sink.reads(nest));
        let stops = |id: ExprId| called[id] || matches!(nest.exprs[id].0, Expr::Reduce(..));
        let mut stages = Vec::new();
        for id in closure(nest, roots, stops) {
            if !is_call(nest, id) || std::mem::replace(&mut called[id], true) {
                continue;
            }
            // A routine reads all its operands for as many elements as it writes.
            let ready = |operand| {
                dense_load(nest, operand).is_some()
                    || is_call(nest, operand) && self.varies[operand] == self.varies[id]
            };
            let spilled: Vec<_> =
                nest.operands(id).iter().copied().filter(|&x| !ready(x)).collect();
            spilled.iter().chain([&id]).for_each(|&id| self.give_strip(id));
            stages.push(Stage::Sweep(
                spilled.into_iter().map(|operand| Sink::Spill { operand, call: id }).collect(),
            ));
            stages.push(Stage::Call(id, None));
        }
        match (stages.last_mut(), &sinks[..]) {
            (Some(Stage::Call(call, target)), &[Sink::Store(place, id)])
                if *call == id
                    && self.varies[id]
                    && nest.stores.len() == 1
                    && dense_row(nest, place, id).is_some() =>
            {
                *target = Some(place.access)
            }
            _ => stages.push(Stage::Sweep(sinks)),
        }
        if deep { self.stages.push(Stage::Depth(stages)) } else { self.stages.extend(stages) }
    }

    fn give_strip(&mut self, id: ExprId) {
        if self.strips[id].is_none() {
            self.strips[id] = Some(self.strip_count);
            self.strip_count += 1;
        }
    }
}

impl Sink {
    /// The expression whose value it writes.
    pub fn expr(&self) -> ExprId {
        match *self {
            Self::Store(_, id)
            | Self::Spill { operand: id, .. }
            | Self::Start(id)
            | Self::Fold(id) => id,
        }
    }

    /// The expressions that a sweep computes for it.
    pub fn reads(&self, nest: &Nest) -> Vec<ExprId> {
        match *self {
            Self::Store(place, value) => place.offset.into_iter().chain([value]).collect(),
            Self::Spill { operand, .. } => vec![operand],
            Self::Start(_) => Vec::new(),
            Self::Fold(id) => nest.operands(id).to_vec(),
        }
    }
}

/// The roots and all that they read, operands first, not looking past those that `stops`.
pub fn closure(
    nest: &Nest,
    roots: impl IntoIterator<Item = ExprId>,
    stops: impl Fn(ExprId) -> bool,
) -> Vec<ExprId> {
    let mut needed = vec![false; nest.exprs.len()];
    roots.into_iter().for_each(|id| needed[id] = true);
    for id in (0..needed.len()).rev() {
        if needed[id] && !stops(id) {
            nest.operands(id).iter().for_each(|&operand| needed[operand] = true);
        }
    }
    (0..needed.len()).filter(|&id| needed[id]).collect()
}
