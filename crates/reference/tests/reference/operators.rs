//! Single operators, on the cases of `cases.txt` and on damaged copies of them.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pellucid_reference::{eval_operator, operators, supports};
use pellucid_source::{Attribute, Limits, ValueId};
use pellucid_tensor::{DType, Tensor};

use crate::notation::{Case, cases, node};

/// Floats may differ in the seventh digit, as the cases give no more. Zeros keep their sign.
fn agrees(found: &Tensor, expected: &Tensor) -> bool {
    let close = |(a, b): (f64, f64)| match (a, b) {
        (0.0, 0.0) => a.is_sign_negative() == b.is_sign_negative(),
        _ if b.is_finite() => (a - b).abs() <= 1e-6 * b.abs() + 1e-14,
        _ => a == b || a.is_nan() && b.is_nan(),
    };
    found == expected
        || found.dtype().is_float()
            && (found.dtype(), found.shape()) == (expected.dtype(), expected.shape())
            && found.to_f64().into_iter().zip(expected.to_f64()).all(close)
}

#[test]
fn cases_give_what_they_expect() {
    let failures = cases().filter_map(|case| {
        let found = eval_operator(&case.node, &case.inputs, &Limits::default());
        let passes = match (&found, &case.expected) {
            (Ok(found), Ok(expected)) => found.iter().zip(expected).all(|(a, b)| agrees(a, b)),
            (Err(error), Err(message)) => error.to_string().contains(message),
            _ => false,
        };
        (!passes).then(|| format!("{}\n    found {found:?}\n", case.line))
    });
    let failures: String = failures.collect();
    assert!(failures.is_empty(), "\n{failures}");
}

#[test]
fn every_operator_has_a_case() {
    let covered: Vec<_> = cases().filter(|c| c.expected.is_ok()).map(|c| c.node.op).collect();
    let mut missing = operators();
    assert!(missing.iter().all(|op| supports(op)) && !supports("SequenceAt"));
    missing.retain(|&op| !covered.iter().any(|name| name == op));
    assert_eq!(missing, ["If", "Loop", "Scan"]);
}

#[test]
fn random_numbers_have_their_distribution() {
    for (text, mean, variance) in [
        ("RandomUniform shape=[20000] low=1.0 high=4.0", 2.5, 0.75),
        ("RandomNormal shape=[20000] mean=1.0 scale=2.0", 1.0, 4.0),
    ] {
        let node = node(text, &[], &[ValueId(0)]);
        let draw = || eval_operator(&node, &[], &Limits::default()).unwrap();
        assert_eq!(draw(), draw());
        let values = draw()[0].to_f64();
        let moment = |power| values.iter().map(|x| (x - mean).powi(power)).sum::<f64>() / 20000.0;
        assert!(moment(1).abs() < 0.05 && (moment(2) / variance - 1.0).abs() < 0.05, "{text}");
    }
}

#[test]
fn gguf_blocks_decode() {
    // Every byte is 0b0011_1100, so every f16 is 1.05859375. These are multiples of it.
    for (format, len, bytes, first, at_64) in [
        ("q4_1", 32, 20, 13.0, 13.0),
        ("q5_0", 32, 22, -4.0, -4.0),
        ("q8_0", 32, 34, 60.0, 60.0),
        ("iq4_nl", 32, 18, 53.0, 53.0),
        ("q2_k", 256, 84, -3.0, 33.0),
        ("q3_k", 256, 110, 80.0, 84.0),
        ("q4_k", 256, 144, 660.0, 660.0),
        ("q5_k", 256, 176, 660.0, 1620.0),
        ("q6_k", 256, 210, -1200.0, 1140.0),
    ] {
        let text = format!("DequantizePacked format=gguf:{format} shape=[256]");
        let blocks = Tensor::vector(vec![0b0011_1100u8; 256 / len * bytes]);
        let node = node(&text, &[], &[ValueId(0)]);
        let values = eval_operator(&node, &[Some(blocks)], &Limits::default()).unwrap()[0].to_f64();
        assert_eq!([values[0], values[64]], [first, at_64].map(|n| n * 1.05859375), "{format}");
    }
}

const EXTREMES: [i64; 7] = [0, 1, -1, 3, 1 << 40, i64::MAX, i64::MIN];

fn filled(dtype: DType, shape: &[usize], value: f64) -> Option<Tensor> {
    let len = pellucid_tensor::byte_size(DType::F64, shape).ok()? / 8;
    Some(Tensor::new(shape, vec![value; len]).unwrap().cast(dtype))
}

/// Shapes of other ranks and sizes, among them empty ones with a vast axis.
fn reshapings(shape: &[usize]) -> Vec<Vec<usize>> {
    let mut shapes = vec![vec![], vec![0], [shape, &[1]].concat(), [&[2], shape].concat()];
    shapes.extend(shape.get(1..).map(<[usize]>::to_vec));
    for axis in 0..shape.len() {
        let with = |len| [&shape[..axis], &[len], &shape[axis + 1..]].concat();
        shapes.extend([0, 1, shape[axis] + 1].map(with));
        for other in (0..shape.len()).filter(|&other| other != axis) {
            let mut vast = with(0);
            vast[other] = 1 << 40;
            shapes.push(vast);
        }
    }
    shapes
}

fn damaged_inputs(input: &Tensor) -> Vec<Option<Tensor>> {
    let (dtype, shape) = (input.dtype(), input.shape());
    let mut inputs = vec![None];
    inputs.extend(reshapings(shape).iter().map(|shape| filled(dtype, shape, 1.0)));
    inputs.extend([DType::Bool, DType::U64, DType::I8, DType::F16].map(|to| Some(input.cast(to))));
    let values =
        EXTREMES.map(|n| n as f64).into_iter().chain([f64::NAN, 1e-30, 1e30, f64::INFINITY]);
    for value in values {
        inputs.extend([dtype, DType::F64].map(|dtype| filled(dtype, shape, value)));
    }
    inputs
}

fn damaged_attributes(attribute: &Attribute) -> Vec<Attribute> {
    let mut attributes = vec!["?".into(), Attribute::Ints(vec![]), Attribute::Float(f32::NAN)];
    for value in EXTREMES {
        attributes.push(match attribute {
            Attribute::Ints(values) => vec![value; values.len()].into(),
            Attribute::Floats(values) => vec![value as f32; values.len()].into(),
            Attribute::Float(_) => (value as f32).into(),
            _ => value.into(),
        });
    }
    attributes
}

/// Copies of a case with one thing wrong, or with one size changed in all its inputs.
fn damaged(case: &Case) -> Vec<Case> {
    let mut copies = Vec::new();
    let mut change = |edit: &dyn Fn(&mut Case)| {
        let mut copy = case.clone();
        edit(&mut copy);
        copies.push(copy);
    };
    for (index, input) in case.inputs.iter().enumerate() {
        for input in input.iter().flat_map(damaged_inputs) {
            change(&|case| case.inputs[index] = input.clone());
        }
    }
    for (name, attribute) in &case.node.attributes.0 {
        change(&|case| drop(case.node.attributes.0.remove(name)));
        for attribute in damaged_attributes(attribute) {
            change(&|case| drop(case.node.attributes.0.insert(name.clone(), attribute.clone())));
        }
    }
    for (empty, vast) in (0..4).flat_map(|empty| (0..5).map(move |vast| (empty, vast))) {
        change(&|case| {
            for input in case.inputs.iter_mut().flatten().filter(|x| x.shape().len() > empty) {
                let mut shape = input.shape().to_vec();
                shape.get_mut(vast).into_iter().for_each(|len| *len = 1 << 40);
                shape[empty] = 0;
                *input = filled(input.dtype(), &shape, 0.0).unwrap_or(input.clone());
            }
        });
    }
    copies
}

#[test]
fn damaged_nodes_never_panic() {
    let mut limits = Limits::default();
    limits.run_memory = 1 << 16;
    let mut panics = String::new();
    for case in cases().filter(|case| case.expected.is_ok()).flat_map(|case| damaged(&case)) {
        let Case { node, inputs, line, .. } = &case;
        match catch_unwind(AssertUnwindSafe(|| eval_operator(node, inputs, &limits))) {
            Ok(Ok(outputs)) => assert_eq!(outputs.len(), node.outputs.len(), "{line}"),
            Ok(Err(error)) => assert_eq!(error.node, Some(node.reference()), "{line}"),
            Err(_) => panics += &format!("{} {:?} {inputs:?}\n", node.op, node.attributes.0),
        }
    }
    assert!(panics.is_empty(), "\n{panics}");
}
