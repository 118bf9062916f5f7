//! Damage to an ONNX model that leaves it a protobuf message, and so reaches the compiler.

use pellucid_onnx::proto::{Attribute, Graph, Model, Node, Tensor, ValueInfo};

use super::damage::number;
use crate::dice::Dice;

const INT64: i32 = 7;
const FLOATS: &[f32] = &[0.0, -0.0, -1.0, 1e-40, 0.3, 1e9, 3e38, f32::INFINITY, f32::NAN];

pub fn damage(model: &mut Model, dice: &mut Dice) {
    for _ in 0..dice.pick(&[1, 1, 1, 2, 2, 4]) {
        match (dice.range(0..=19), &mut model.graph) {
            (0, _) => {
                model.opset_import.iter_mut().for_each(|set| set.version = dice.range(0..=30))
            }
            (1..=5, _) if !model.functions.is_empty() => {
                let name = dice.pick(&model.functions).name;
                let body = one_of(&mut model.functions, dice).map(|function| &mut function.node);
                if let Some(node) = body.and_then(|body| one_of(body, dice)) {
                    node.op_type = name;
                }
            }
            (_, Some(main)) => drop((0..8).find_map(|_| graph(main, dice))),
            (_, None) => {}
        }
    }
}

fn one_of<'a, T>(items: &'a mut [T], dice: &mut Dice) -> Option<&'a mut T> {
    items.get_mut(dice.index(items.len())?)
}

/// Changes one element of a list, or its length.
fn list<T: Clone>(
    items: &mut Vec<T>,
    dice: &mut Dice,
    change: impl Fn(&mut T, &mut Dice),
) -> Option<()> {
    let index = dice.index(items.len())?;
    match dice.range(0..=11) {
        0 => drop(items.remove(index)),
        1 => items.insert(index, items[index].clone()),
        2 => items.reverse(),
        3 => {
            change(&mut items[index], dice);
            *items = vec![items[index].clone(); items.len()];
        }
        _ => change(&mut items[index], dice),
    }
    Some(())
}

fn integer(value: &mut i64, dice: &mut Dice) {
    *value = number(*value, dice);
}

/// `None` if there was nothing of the chosen kind to damage.
fn graph(graph: &mut Graph, dice: &mut Dice) -> Option<()> {
    let inputs = graph.input.iter().map(|input| &input.name);
    let read = graph.node.iter().flat_map(|node| node.input.iter().chain(&node.output));
    let names: Vec<_> = inputs.chain(read).cloned().chain([String::new()]).collect();
    let rename = |name: &mut String, dice: &mut Dice| *name = dice.pick(&names);
    match dice.range(0..=19) {
        0..=6 => attribute(one_of(&mut one_of(&mut graph.node, dice)?.attribute, dice)?, dice),
        7..=10 => tensor(one_of(&mut graph.initializer, dice)?, dice),
        11..=14 => port(one_of(&mut graph.input, dice)?, dice),
        15 | 16 => list(&mut one_of(&mut graph.node, dice)?.input, dice, rename),
        17 => list(&mut one_of(&mut graph.node, dice)?.output, dice, |name, _| name.clear()),
        18 => list(&mut graph.node, dice, operator),
        _ => list(&mut graph.output, dice, |output, dice| rename(&mut output.name, dice)),
    }
}

fn operator(node: &mut Node, dice: &mut Dice) {
    let (domain, op) = dice.pick(&pellucid_reference::operators());
    (node.domain, node.op_type) = (domain.into(), op.into());
    node.attribute.retain(|_| dice.chance(0.3));
}

fn attribute(attribute: &mut Attribute, dice: &mut Dice) -> Option<()> {
    match attribute {
        _ if dice.chance(0.02) => attribute.kind = dice.range(0..=15),
        Attribute { g: Some(body), .. } => graph(body, dice)?,
        Attribute { t: Some(value), .. } => tensor(value, dice)?,
        Attribute { i: Some(value), .. } => integer(value, dice),
        Attribute { f: Some(value), .. } => *value = dice.pick(FLOATS),
        Attribute { s: Some(text), .. } => {
            let mut bytes = text.to_vec();
            super::damage::bytes(&mut bytes, dice);
            *text = bytes.into();
        }
        Attribute { ints, floats, strings, .. } => list(ints, dice, integer)
            .or_else(|| list(floats, dice, |value, dice| *value = dice.pick(FLOATS)))
            .or_else(|| list(strings, dice, |text, _| text.clear()))?,
    }
    Some(())
}

pub fn tensor(tensor: &mut Tensor, dice: &mut Dice) -> Option<()> {
    let Tensor { dims, data_type, raw_data, int64_data, float_data, .. } = tensor;
    match (dice.range(0..=9), raw_data) {
        (0, _) => *data_type = dice.range(0..=26),
        (1, _) => list(dims, dice, integer)?,
        (2, raw) => {
            // No data is needed for an empty tensor, however long its other axes are.
            list(dims, dice, integer);
            dims.insert(dice.range(0..=dims.len()), 0);
            (*raw, *int64_data, *float_data) = Default::default();
        }
        (_, Some(raw)) if *data_type == INT64 => {
            let mut numbers = raw.as_chunks().0.iter().map(|x| i64::from_le_bytes(*x)).collect();
            list(&mut numbers, dice, integer)?;
            if let [len] = &mut dims[..] {
                *len = numbers.len() as i64;
            }
            *raw = numbers.into_iter().flat_map(i64::to_le_bytes).collect();
        }
        (_, Some(raw)) => {
            let mut bytes = raw.to_vec();
            *one_of(bytes.as_chunks_mut().0, dice)? = dice.pick(FLOATS).to_le_bytes();
            *raw = bytes.into();
        }
        (_, None) => list(int64_data, dice, integer)?,
    }
    Some(())
}

fn port(port: &mut ValueInfo, dice: &mut Dice) -> Option<()> {
    let declared = port.value_type.as_mut()?.tensor.as_mut()?;
    match dice.range(0..=9) {
        0 | 1 => declared.elem_type = dice.range(0..=17),
        2 => declared.shape = None,
        _ => list(&mut declared.shape.as_mut()?.dim, dice, |dim, dice| {
            let size = number(dim.dim_value.unwrap_or(1), dice);
            (dim.dim_value, dim.dim_param) = (dice.chance(0.7).then_some(size), None);
        })?,
    }
    Some(())
}
