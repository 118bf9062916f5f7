//! The three operators of tree ensembles: their attributes, and what becomes of their leaves.

use std::collections::HashMap;

use itertools::{Itertools, izip};
use pellucid_source::LimitError;

use super::forest::{Branch, Comparison, Forest, Link};
use super::{TRANSFORMS, both_scores, classes, either, samples, transform, transformed, winner};
use crate::prelude::*;

pub(super) const OPERATORS: &[Operator] = &[
    one("TreeEnsemble", 5, general),
    many("TreeEnsembleClassifier", 1, classify),
    one("TreeEnsembleRegressor", 1, regress),
];

/// The values of `aggregate_function`, in the order of their numbers.
const AGGREGATES: &[&str] = &["AVERAGE", "SUM", "MIN", "MAX"];

/// The values of `nodes_modes`, in the order of their numbers.
const MODES: &[(&str, Comparison)] = &[
    ("BRANCH_LEQ", Comparison::AtMost),
    ("BRANCH_LT", Comparison::Less),
    ("BRANCH_GTE", Comparison::AtLeast),
    ("BRANCH_GT", Comparison::Greater),
    ("BRANCH_EQ", Comparison::Among),
    ("BRANCH_NEQ", Comparison::NotAmong),
    ("BRANCH_MEMBER", Comparison::Among),
];
const MEMBER: usize = 6;

struct Ensemble {
    branches: Vec<Branch>,
    roots: Vec<Link>,
    /// What each leaf gives to which targets.
    leaves: Vec<Vec<(usize, f64)>>,
    /// Whether to compare in f64.
    precise: bool,
}

/// A list attribute of this length.
fn list<T>(name: &str, given: Vec<T>, len: usize) -> Result<Vec<T>> {
    ensure(given.len() == len, &format!("{len} entries in attribute {name:?}"), given.len())?;
    Ok(given)
}

fn indices(cx: Cx, name: &str, len: usize) -> Result<Vec<usize>> {
    list(name, cx.attr(name)?.unwrap_or_default(), len)
}

/// The entry of `choices` with this number.
fn numbered<T: Copy>(name: &str, choices: &[T], number: usize) -> Result<T> {
    let unknown = || invalid(format!("less than {} in attribute {name:?}", choices.len()), number);
    choices.get(number).copied().ok_or_else(unknown)
}

/// Numbers that are a list of floats, or a tensor under a longer name.
fn reals(cx: Cx, name: &str) -> Result<Tensor> {
    let list = Tensor::vector(cx.attr::<&[f32]>(name)?.unwrap_or_default().to_vec());
    Ok(cx.attr::<&Tensor>(&format!("{name}_as_tensor"))?.cloned().unwrap_or(list))
}

/// For each node, whether a NaN takes its true branch.
fn missing_flags(cx: Cx, len: usize) -> Result<Vec<bool>> {
    let mut flags: Vec<i64> = cx.attr("nodes_missing_value_tracks_true")?.unwrap_or_default();
    flags.resize(len, 0);
    Ok(flags.into_iter().map(|flag| flag != 0).collect())
}

impl Ensemble {
    /// From lists of nodes that are known by their tree and their number in it. The attributes of
    /// the leaves' weights start with `stem`.
    fn by_ids(cx: Cx, stem: &str) -> Result<Self> {
        cx.accept(&["nodes_hitrates", "nodes_hitrates_as_tensor"]);
        let modes: &[String] = cx.required("nodes_modes")?;
        let (len, values) = (modes.len(), reals(cx, "nodes_values")?);
        let ids = |name: &str, len| list(name, cx.attr::<Vec<i64>>(name)?.unwrap_or_default(), len);
        let (trees, numbers) = (ids("nodes_treeids", len)?, ids("nodes_nodeids", len)?);
        let (mut links, mut roots, mut counts) = (HashMap::new(), Vec::new(), [0, 0]);
        for (index, mode) in modes.iter().enumerate() {
            let is_leaf = mode == "LEAF";
            let count = &mut counts[usize::from(is_leaf)];
            let link = if is_leaf { Link::Leaf(*count) } else { Link::Branch(*count) };
            *count += 1;
            let id = (trees[index], numbers[index]);
            ensure(links.insert(id, link).is_none(), "each node of a tree once", id)?;
            roots.push((trees[index], link));
        }
        let roots = roots.into_iter().unique_by(|root| root.0).map(|root| root.1).collect();
        let link = |id| links.get(&id).copied().ok_or_else(|| invalid("a node of a tree", id));

        let children =
            izip!(&trees, ids("nodes_truenodeids", len)?, ids("nodes_falsenodeids", len)?);
        let tests =
            izip!(ids("nodes_featureids", len)?, list("nodes_values", values.to_f64(), len)?);
        let nodes = izip!(modes, children, tests, missing_flags(cx, len)?);
        let branches = nodes.filter(|node| node.0 != "LEAF").map(|node| {
            let (mode, (&tree, yes, no), (feature, value), missing_is_true) = node;
            let known = MODES[..MEMBER].iter().find(|known| known.0 == mode);
            Ok(Branch {
                feature: feature
                    .try_into()
                    .map_err(|_| invalid("a feature's position", feature))?,
                comparison: known.ok_or_else(|| invalid("the mode of a node", mode))?.1,
                values: vec![value],
                missing_is_true,
                yes: link((tree, yes))?,
                no: link((tree, no))?,
            })
        });
        let branches = branches.collect::<Result<_>>()?;

        let weights = reals(cx, &format!("{stem}_weights"))?.to_f64();
        let (len, mut leaves) = (weights.len(), vec![Vec::new(); counts[1]]);
        let owners =
            izip!(ids(&format!("{stem}_treeids"), len)?, ids(&format!("{stem}_nodeids"), len)?);
        for (id, target, weight) in
            izip!(owners, indices(cx, &format!("{stem}_ids"), len)?, weights)
        {
            // Old converters give weights to inner nodes too.
            if let Link::Leaf(leaf) = link(id)? {
                leaves[leaf].push((target, weight));
            }
        }
        let precise = [cx.input(0)?.dtype(), values.dtype()].contains(&DType::F64);
        Ok(Self { branches, roots, leaves, precise })
    }

    /// From separate lists of branches and leaves, which are known by their positions.
    fn by_positions(cx: Cx) -> Result<Self> {
        cx.accept(&["nodes_hitrates"]);
        let numbers = |name| cx.required::<&Tensor>(name).map(Tensor::to_f64);
        let (modes, weights) = (numbers("nodes_modes")?, numbers("leaf_weights")?);
        let len = modes.len();
        let links = |ids, flags| -> Result<Vec<Link>> {
            let link = |(id, is_leaf)| if is_leaf == 0 { Link::Branch(id) } else { Link::Leaf(id) };
            Ok(izip!(indices(cx, ids, len)?, indices(cx, flags, len)?).map(link).collect())
        };
        let children = izip!(
            links("nodes_truenodeids", "nodes_trueleafs")?,
            links("nodes_falsenodeids", "nodes_falseleafs")?
        );
        // A NaN ends each set.
        let members =
            cx.attr::<&Tensor>("membership_values")?.map(Tensor::to_f64).unwrap_or_default();
        let mut sets = members.split(|member| member.is_nan());
        let tests = izip!(
            indices(cx, "nodes_featureids", len)?,
            list("nodes_splits", numbers("nodes_splits")?, len)?
        );
        let branches = izip!(modes, children, tests, missing_flags(cx, len)?).map(|node| {
            let (mode, (yes, no), (feature, value), missing_is_true) = node;
            let comparison = numbered("nodes_modes", MODES, mode as usize)?.1;
            let values = match mode as usize {
                MEMBER => sets.next().unwrap_or_default().to_vec(),
                _ => vec![value],
            };
            Ok(Branch { feature, comparison, values, missing_is_true, yes, no })
        });
        let targets = indices(cx, "leaf_targetids", weights.len())?;
        Ok(Self {
            branches: branches.collect::<Result<_>>()?,
            roots: cx.required::<Vec<usize>>("tree_roots")?.into_iter().map(Link::Branch).collect(),
            leaves: izip!(targets, weights).map(|weight| vec![weight]).collect(),
            precise: cx.input(0)?.dtype() == DType::F64,
        })
    }

    /// `[samples, targets]`, in f64, so that votes which tie still do in any order. A target that no leaf gives to is 0.
    fn scores<'a>(mut self, cx: Cx<'a>, targets: usize, aggregate: &str) -> Result<Value<'a>> {
        let beyond = self.weights().find(|weight| weight.0 >= targets);
        ensure(beyond.is_none() && targets > 0, &format!("weights for {targets} targets"), beyond)?;
        let dtype = if self.precise { DType::F64 } else { DType::F32 };
        let (reduction, neutral, combine): (_, _, fn(f64, f64) -> f64) = match aggregate {
            "MIN" => (Reduction::Min, f64::INFINITY, f64::min),
            "MAX" => (Reduction::Max, f64::NEG_INFINITY, f64::max),
            _ => (Reduction::Sum, 0.0, |a, b| a + b),
        };
        let (trees, limit) = (self.roots.len(), cx.limits.run_memory);
        let mut forest = Forest::new(&self.branches, self.leaves.len(), dtype)?;
        // Boosting grows each tree for one target. Then a leaf needs no row of them all.
        let (groups, width) = match self.roots_by_target(targets) {
            Some(groups) => (groups, 1),
            None => (vec![std::mem::take(&mut self.roots)], targets),
        };
        let longest = groups.iter().map(Vec::len).max().unwrap_or(0);
        LimitError::check("run_memory", limit, (groups.len() * longest).saturating_mul(64))?;
        let bare = Link::Leaf(self.leaves.len());
        let roots =
            groups.iter().flat_map(|group| (0..longest).map(|at| *group.get(at).unwrap_or(&bare)));
        let leaves = forest.reach(samples(cx.input(0)?)?.cast(dtype)?, &roots.collect_vec())?;

        LimitError::check("run_memory", limit, (forest.len() * width).saturating_mul(8))?;
        let mut table = vec![neutral; forest.len() * width];
        for (row, leaf) in table.chunks_mut(width).zip(forest.leaves()) {
            for &(target, weight) in
                leaf.and_then(|leaf| self.leaves.get(leaf)).into_iter().flatten()
            {
                row[target % width] = combine(row[target % width], weight);
            }
        }
        let shape = if width == 1 { vec![forest.len()] } else { vec![forest.len(), width] };
        let leaves = leaves.split_axis(1, &[groups.len().into(), longest.into()])?;
        let weights = cx.constant(Tensor::new(&shape, table)?)?.gather(0, leaves)?;
        let scores = weights.reduce(reduction, &[2])?.reshape(&[leaves.dim(0)?, targets.into()])?;
        match aggregate {
            "AVERAGE" => scores.div(trees),
            "SUM" => Ok(scores),
            _ => scores.equal(neutral)?.select(0, scores),
        }
    }

    fn weights(&self) -> impl Iterator<Item = (usize, f64)> + Clone {
        self.leaves.iter().flatten().copied()
    }

    /// The trees of each target, unless one gives to several.
    fn roots_by_target(&self, targets: usize) -> Option<Vec<Vec<Link>>> {
        let mut groups = vec![Vec::new(); Some(targets).filter(|&n| n <= self.roots.len())?];
        let mut owners = vec![None; self.branches.len()];
        for (tree, &root) in self.roots.iter().enumerate() {
            let (mut pending, mut target) = (vec![root], None);
            while let Some(link) = pending.pop() {
                match link {
                    Link::Leaf(leaf) => {
                        let mut weights = self.leaves.get(leaf)?.iter();
                        weights
                            .all(|weight| *target.get_or_insert(weight.0) == weight.0)
                            .then_some(())?;
                    }
                    Link::Branch(at) => match owners.get_mut(at)?.replace(tree) {
                        None => pending.extend([self.branches[at].yes, self.branches[at].no]),
                        Some(owner) => (owner == tree).then_some(())?,
                    },
                }
            }
            groups[target.unwrap_or(0)].push(root);
        }
        Some(groups)
    }
}

/// Adds the attribute `base_values`, which may stop short of the last targets.
fn with_base<'a>(cx: Cx<'a>, scores: Value<'a>) -> Result<Value<'a>> {
    let base = cx.constant(reals(cx, "base_values")?.cast(scores.dtype()))?.flatten()?;
    if base.dim(0)? == Dim::ZERO {
        return Ok(scores);
    }
    cx.check("the number of base values", base.dim(0)?, Relation::AtMost, scores.dim(1)?)?;
    scores.add(base.pad(&[(Dim::ZERO, scores.dim(1)? - base.dim(0)?)], 0)?)
}

fn general(cx: Cx) -> Result<Value> {
    let choice =
        |name, choices, default| numbered(name, choices, cx.attr(name)?.unwrap_or(default));
    let aggregate = choice("aggregate_function", AGGREGATES, 1)?;
    let scores = Ensemble::by_positions(cx)?.scores(cx, cx.required("n_targets")?, aggregate)?;
    transformed(scores, choice("post_transform", TRANSFORMS, 0)?)?.cast(cx.input(0)?.dtype())
}

fn regress(cx: Cx) -> Result<Value> {
    let aggregate = cx.choice("aggregate_function", &["SUM", "AVERAGE", "MIN", "MAX"])?;
    let scores =
        Ensemble::by_ids(cx, "target")?.scores(cx, cx.required("n_targets")?, aggregate)?;
    transformed(with_base(cx, scores)?, transform(cx)?)?.cast(DType::F32)
}

fn classify(cx: Cx) -> Result<Vec<Value>> {
    let (classes, transform) = (classes(cx, "classlabels_int64s")?, transform(cx)?);
    let (count, ensemble) = (cx.fixed_size(&classes.dim(0)?)?, Ensemble::by_ids(cx, "class")?);
    // Of two classes, the converters score only the second, under either's number.
    let scored =
        ensemble.weights().map(|weight| weight.0).all_equal_value().ok().filter(|_| count == 2);
    let is_probability = ensemble.weights().all(|weight| weight.1 >= 0.0);
    let decide = |score: Value<'_>| {
        either(classes, cx.adopt(score).greater(if is_probability { 0.5 } else { 0.0 })?)
    };
    if scored == Some(0) && reals(cx, "base_values")?.len() < 2 {
        let score = with_base(cx, ensemble.scores(cx, 1, "SUM")?)?.cast(DType::F32)?;
        return Ok(vec![decide(score)?, both_scores(score, is_probability, transform)?]);
    }
    let scores = with_base(cx, ensemble.scores(cx, count, "SUM")?)?.cast(DType::F32)?;
    let label = match scored {
        Some(class) => decide(scores.slice(1, class, 1)?)?,
        None => winner(classes, scores)?,
    };
    Ok(vec![label, transformed(scores, transform)?])
}
