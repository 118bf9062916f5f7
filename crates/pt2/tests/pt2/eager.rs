//! Every node's value against eager PyTorch's: interpreted, compiled, and optimized.

use std::collections::HashMap;

use pellucid::{DType, Graph, Model, Options, Run, Tap, Tensor, Tensors};
use pellucid_reference::Interpreter;

use crate::fixture;

pub fn agrees(expected: &Tensor, found: &Tensor) -> bool {
    let tolerance = match expected.dtype() {
        DType::F64 => 1e-12,
        DType::F32 => 1e-5,
        DType::F16 => 1e-3,
        DType::BF16 => 8e-3,
        _ => return expected == found,
    };
    let values = expected.to_f64();
    let scale = values.iter().map(|x| x.abs()).filter(|&x| x < 1e30).fold(0.0, f64::max);
    let close = |(a, b): (&f64, f64)| match a.is_finite() {
        true => (a - b).abs() <= tolerance * (a.abs() + scale),
        false => *a == b || (a.is_nan() && b.is_nan()),
    };
    (expected.dtype(), expected.shape()) == (found.dtype(), found.shape())
        && values.iter().zip(found.to_f64()).all(close)
}

/// The faults among `found`, which must have each of the `required` values.
fn faults(eager: &Tensors, found: &HashMap<String, Tensor>, required: &[&str]) -> Vec<String> {
    let fault = |(name, expected): (&str, &Tensor)| match found.get(name) {
        Some(found) if agrees(expected, found) => None,
        Some(found) => Some(format!("{name}: expected {expected:?}, found {found:?}")),
        None => required.contains(&name).then(|| format!("{name} is missing")),
    };
    eager.iter().filter_map(fault).collect()
}

fn check(name: &str) {
    let graph = Graph::load(fixture(name, "pt2")).unwrap();
    let eager = Tensors::read(fixture(name, "safetensors")).unwrap();
    let inputs = graph.inputs().iter().map(|port| (&port.name, eager.get(&port.name).unwrap()));
    let inputs: Tensors = inputs.map(|(name, tensor)| (name, tensor.clone())).collect();

    let computed = eager.iter().map(|(name, _)| name).filter(|name| inputs.get(name).is_err());
    let computed = Vec::from_iter(computed);
    let (source, mut found) = (graph.source(), HashMap::new());
    let by_position = Vec::from_iter(inputs.tensors().iter().cloned().map(Some));
    let mut keep = |_: &_, id, _: &[usize], tensor: &Tensor| {
        found.insert(source[id].name.clone(), tensor.clone());
    };
    Interpreter::new(source).run(&by_position, &mut keep).unwrap();
    assert_eq!(faults(&eager, &found, &computed), [""; 0], "interpreted");

    let returned =
        source.graph.outputs.iter().map(|port| source[port.value].name.as_str()).collect();
    for (optimize, required) in [(false, computed), (true, returned)] {
        let model = Model::new(&graph, &Options::new().optimize(optimize)).unwrap();
        let mut found = HashMap::new();
        let run = Run::watched(&[Tap::All], |value| {
            found.insert(value.name.to_owned(), value.tensor.to_tensor());
        });
        model.run_with(&inputs.as_inputs(), run).unwrap();
        assert_eq!(faults(&eager, &found, &required), [""; 0], "optimize: {optimize}");
    }
}

macro_rules! programs {
    ($($name:ident)*) => { $(#[test] fn $name() { check(stringify!($name)) })* };
}

programs! {
    arithmetic arithmetic_core attention attention_core cells cells_core control control_core
    in_place in_place_core layers layers_core movement movement_core
}

#[test]
fn a_write_through_a_view_reaches_the_outputs() {
    let model = Model::load(fixture("in_place", "pt2")).unwrap();
    let functional = Model::load(fixture("in_place_core", "pt2")).unwrap();
    let eager = Tensors::read(fixture("in_place_core", "safetensors")).unwrap();
    let outputs = model.run(&[("x", eager.get("x").unwrap())]).unwrap();
    assert_eq!(outputs.tensors().len(), 6);
    for (port, found) in functional.outputs().iter().zip(outputs.tensors()) {
        // A value that is returned twice has its position added to its name.
        let name = port.name.split('.').next().unwrap();
        assert!(agrees(eager.get(name).unwrap(), found), "{name}");
    }
}
