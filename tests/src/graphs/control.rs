//! Recipes for branches and loops, whose bodies are random graphs themselves.

use pellucid::{DType, Tensor};

use super::case::{Id, Kind, Setting};
use super::draw::{Draw, Recipe, step};

pub const RECIPES: &[Recipe] = &[branch, repeat, repeat, scan];

const DEEPEST: usize = 2;

/// A body, whose inputs hold these tensors at first.
fn body(
    d: &mut Draw,
    inputs: Vec<Tensor>,
    build: impl FnOnce(&mut Draw, &[Id]) -> Option<Vec<Id>>,
) -> Option<Setting> {
    (d.depth < DEEPEST).then_some(())?;
    let (outer, pool) = (std::mem::take(&mut d.case.steps), d.pool.len());
    let inputs: Vec<_> = inputs.into_iter().map(|x| d.value(Kind::Computed, x)).collect();
    d.pool.extend(&inputs);
    d.depth += 1;
    let outputs = build(d, &inputs);
    d.depth -= 1;
    d.pool.truncate(pool);
    let steps = std::mem::replace(&mut d.case.steps, outer);
    Some(Setting::Body { inputs, steps, outputs: outputs? })
}

/// Some steps from `x`, and a float of its type that comes of them.
fn next_state(d: &mut Draw, x: Id) -> Option<Id> {
    let (before, count) = (d.pool.len(), d.dice.range(0..=3));
    d.grow(x, count);
    let alike = d.pool[before..].iter().rfind(|&&id| d.type_of(id) == d.type_of(x));
    let y = alike.copied().unwrap_or(x);
    let op = d.dice.word("Tanh Identity Neg");
    step!(d, op(y))
}

fn branch(d: &mut Draw, x: Id) -> Option<Id> {
    let (x, condition) = (d.float(x)?, d.operand(DType::Bool, &[]));
    let mut arm = |name| {
        let doubled = d.dice.chance(0.2);
        let build = |d: &mut Draw, _: &[Id]| {
            let y = next_state(d, x)?;
            Some(vec![if doubled { step!(d, "Concat"(y, x) axis = 0)? } else { y }])
        };
        Some((name, body(d, Vec::new(), build)?))
    };
    let arms = vec![arm("then_branch")?, arm("else_branch")?];
    d.add("If", vec![Some(condition)], arms, 1)
}

/// Two states, which may swap places or grow, and a value that is stacked.
fn repeat(d: &mut Draw, x: Id) -> Option<Id> {
    let x = d.float(x)?;
    let (dtype, shape) = d.type_of(x);
    let other = d.operand(dtype, &shape);
    let trips = Tensor::scalar(d.dice.range(1..=4i64));
    let (trips, go) = (d.leaf(trips), d.maybe(|d| d.number(DType::Bool, 1.0)));
    // With no condition to begin with, runtimes disagree on whether the body's counts.
    let ends_early = go.is_some() && d.dice.flag();
    let first = [Tensor::scalar(0i64), Tensor::scalar(true)];
    let first = first.into_iter().chain([x, other].map(|id| d.tensor(id).clone())).collect();
    let body = body(d, first, |d, inputs| {
        let &[trip, go, a, b] = inputs else { return None };
        // The second state may grow, so the steps that are drawn must not read it.
        d.pool.retain(|&id| id != b);
        let next = next_state(d, a)?;
        let stacked = step!(d, "Sub"(next, a))?;
        let go = match ends_early {
            false => go,
            true => step!(d, "Less"(trip, d.number(DType::I64, 2.0)))?,
        };
        Some(match d.dice.range(0..=3) {
            0 => vec![go, b, a, stacked],
            1 => vec![go, next, step!(d, "Concat"(b, next) axis = -1)?, stacked],
            2 => vec![go, next, next, a],
            _ => vec![go, next, step!(d, "Add"(a, b))?, stacked],
        })
    })?;
    let y = d.add("Loop", vec![Some(trips), go, Some(x), Some(other)], vec![("body", body)], 3)?;
    Some(y + d.dice.range(0..=2))
}

fn scan(d: &mut Draw, x: Id) -> Option<Id> {
    let x = d.float(x)?;
    let (dtype, mut shape) = d.type_of(x);
    let (axis, written) = d.axis(shape.len())?;
    (1..=12).contains(&shape.remove(axis)).then_some(())?;
    let state = d.operand(dtype, &shape);
    let body = body(d, vec![d.tensor(state).clone(); 2], |d, inputs| {
        let sum = step!(d, "Add"(inputs[0], inputs[1]))?;
        Some(vec![step!(d, "Tanh"(next_state(d, sum)?))?, sum])
    })?;
    let attributes = vec![
        ("body", body),
        ("num_scan_inputs", Setting::plain(1)),
        ("scan_input_axes", Setting::plain([written])),
        ("scan_input_directions", Setting::plain([d.dice.range(0..=1i64)])),
    ];
    Some(d.add("Scan", vec![Some(state), Some(x)], attributes, 2)? + d.dice.range(0..=1))
}
