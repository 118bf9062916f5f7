//! Single operators, on the cases of `cases.txt` and on damaged copies of them.

use std::panic::{AssertUnwindSafe, catch_unwind};

use pellucid_reference::{eval_operator, operators};
use pellucid_source::{Limits, ValueId};
use pellucid_tensor::Tensor;

use crate::damage::damaged;
use crate::notation::{Case, cases, node, parse};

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

/// ONNX Runtime computes in f32, so its floats may be off by a few steps at the tensor's scale.
fn is_near(found: &Tensor, expected: &Tensor) -> bool {
    let scale = expected.to_f64().into_iter().fold(0.0, |scale, x| x.abs().max(scale));
    let close = |(a, b): (f64, f64)| (a - b).abs() <= 4e-6 * scale;
    found == expected
        || found.dtype().is_float()
            && (found.dtype(), found.shape()) == (expected.dtype(), expected.shape())
            && found.to_f64().into_iter().zip(expected.to_f64()).all(close)
}

#[test]
fn cases_give_what_they_expect() {
    assert_expected(include_str!("cases.txt"), agrees);
}

#[test]
fn cases_give_what_onnx_runtime_does() {
    assert_expected(include_str!("onnxruntime.txt"), is_near);
}

fn assert_expected(table: &'static str, agrees: fn(&Tensor, &Tensor) -> bool) {
    let failures = parse(table).filter_map(|case| {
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
    let covered: Vec<_> = cases().filter(|c| c.expected.is_ok()).map(|c| c.node).collect();
    let mut missing = operators();
    missing.retain(|&operator| !covered.iter().any(|node| node.operator() == operator));
    // These are tested in whole models, and an assertion has no result to expect.
    missing.retain(|(_, op)| !op.contains("Sequence"));
    assert_eq!(missing, [("", "If"), ("", "Loop"), ("", "Scan"), ("torch", "Assert")]);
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
