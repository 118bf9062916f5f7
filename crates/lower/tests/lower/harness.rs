//! Runs one node through the compiler, and compares it with the reference.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pellucid::{AsTensor, Graph, Options};
use pellucid_source::{Declared, Limits, Model, Port};
use pellucid_tensor::{DType, Dim, Symbol, Tensor};

use crate::notation::Case;

/// How much the compiler knows of a node's inputs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Known {
    /// All are constants, so the core graph's evaluator computes the node.
    Values,
    Shapes,
    /// The first has a symbol for each size, and the others are constants.
    Weights,
    /// Every size is a symbol of its own, even one that turns out to be 0 or 1.
    Ranks,
}

#[derive(Clone, Copy, Debug)]
pub struct Way {
    pub known: Known,
    pub optimize: bool,
}

pub fn ways() -> impl Iterator<Item = Way> + Clone {
    let known = [Known::Values, Known::Shapes, Known::Weights, Known::Ranks];
    known.into_iter().flat_map(|known| [true, false].map(|optimize| Way { known, optimize }))
}

fn limits() -> Limits {
    let mut limits = Limits::default();
    limits.run_memory = 1 << 22;
    limits
}

pub fn interpret(case: &Case) -> Result<Vec<Tensor>, String> {
    pellucid_reference::eval_operator(&case.node, &case.inputs, &limits())
        .map_err(|error| error.to_string())
}

fn graph(case: &Case, known: Known) -> Graph {
    let (mut model, mut node) = (Model::default(), case.node.clone());
    for (index, input) in case.inputs.iter().enumerate() {
        node.inputs.push(input.as_ref().map(|tensor| {
            let name = index.to_string();
            if known == Known::Values || known == Known::Weights && index > 0 {
                return model.add_value(&name, Some(tensor.clone()));
            }
            let size = |(axis, &len): (usize, &usize)| match known {
                Known::Shapes => Dim::from(len),
                _ => Symbol::size(&format!("x{index}_{axis}")).into(),
            };
            let shape = Some(tensor.shape().iter().enumerate().map(size).collect());
            let declared = Declared { dtype: Some(tensor.dtype()), shape };
            let value = model.add_value(&name, None);
            model.graph.inputs.push(Port { name, value, declared, default: None });
            value
        }));
    }
    for (index, output) in node.outputs.iter_mut().enumerate() {
        let name = format!("y{index}");
        let value = *output.insert(model.add_value(&name, None));
        let declared = Declared::default();
        model.graph.outputs.push(Port { name, value, declared, default: None });
    }
    model.graph.nodes.push(node);
    Graph::from_source(model, &limits())
}

fn run(case: &Case, way: Way) -> pellucid::Result<Vec<Tensor>> {
    let graph = graph(case, way.known);
    let options = Options::new().optimize(way.optimize).threads(1).limits(limits());
    let fed = |name: &str| case.inputs[name.parse::<usize>().unwrap()].as_ref().unwrap();
    let inputs = graph.inputs().iter().map(|port| (&*port.name, fed(&port.name) as &dyn AsTensor));
    let model = pellucid::Model::new(&graph, &options)?;
    Ok(model.run(&inputs.collect::<Vec<_>>())?.tensors().to_vec())
}

/// Integers are equal. Floats agree to a few steps of their dtype, at the tensor's scale.
pub fn agrees(found: &Tensor, expected: &Tensor) -> bool {
    let step = match expected.dtype() {
        _ if (found.dtype(), found.shape()) != (expected.dtype(), expected.shape()) => {
            return false;
        }
        DType::BF16 => 2e-2,
        DType::F16 => 3e-3,
        DType::F32 => 4e-6,
        // Attributes are f32.
        DType::F64 => 2e-7,
        _ => return found == expected,
    };
    let (found, expected) = (found.to_f64(), expected.to_f64());
    let scale = expected.iter().map(|x| x.abs()).filter(|&x| x < 1e30).fold(1e-30, f64::max);
    found.into_iter().zip(expected).all(|(a, b)| {
        a == b
            || a.is_nan() && b.is_nan()
            || b.is_finite() && (a - b).abs() <= step * scale.max(b.abs())
    })
}

/// How the compiled node stands to the reference.
#[derive(Debug, PartialEq)]
pub enum Verdict {
    Agrees,
    BothRefuse,
    OnlyCompilerRefuses(String),
    OnlyReferenceRefuses(String),
    Differs(String),
    Panics,
}

pub fn judge(case: &Case, way: Way) -> Verdict {
    let Ok(found) = catch_unwind(AssertUnwindSafe(|| run(case, way))) else {
        return Verdict::Panics;
    };
    match (found, interpret(case)) {
        (Ok(a), Ok(b)) if a.iter().zip(&b).all(|(a, b)| agrees(a, b)) => Verdict::Agrees,
        (Ok(a), Ok(b)) => Verdict::Differs(format!("found {a:?}, expected {b:?}")),
        (Err(error), Ok(_)) => Verdict::OnlyCompilerRefuses(error.to_string()),
        (Ok(_), Err(error)) => Verdict::OnlyReferenceRefuses(error),
        (Err(_), Err(_)) => Verdict::BothRefuse,
    }
}

/// Fails with a list of the runs whose verdict is not allowed.
pub fn assert_all(runs: impl Iterator<Item = (Case, Way)>, allowed: impl Fn(&Verdict) -> bool) {
    let (mut count, mut failures) = (0, String::new());
    for (case, way) in runs {
        count += 1;
        let verdict = judge(&case, way);
        if !allowed(&verdict) {
            let Case { line, node, inputs, .. } = &case;
            let (opset, attributes) = (node.opset, &node.attributes.0);
            failures += &format!("{line}\n  {way:?} @{opset} {attributes:?} {inputs:?}\n");
            failures += &format!("  {verdict:?}\n");
        }
    }
    assert!(count > 0 && failures.is_empty(), "of {count} runs:\n{failures}");
}
