//! The reference's cases and those of `cases.txt`, as they are and varied.

use itertools::{Itertools, iproduct};
use pellucid_tensor::{DType, Tensor};

use crate::damage::damaged;
use crate::harness::{Known, Verdict, assert_all, interpret, ways};
use crate::notation::{self, Case};

fn cases() -> impl Iterator<Item = Case> {
    // The reference also knows how opset 6 broadcast.
    let shared = notation::cases().filter(|case| case.node.opset != 6);
    shared.chain(notation::parse(include_str!("cases.txt")))
}

fn valid() -> impl Iterator<Item = Case> {
    cases().filter(|case| case.expected.is_ok())
}

fn agrees(verdict: &Verdict) -> bool {
    *verdict == Verdict::Agrees
}

fn is_harmless(verdict: &Verdict) -> bool {
    !matches!(verdict, Verdict::Differs(_) | Verdict::Panics)
}

#[test]
fn each_case_agrees_whatever_is_known_of_its_inputs() {
    let ways = ways().filter(|way| way.optimize || way.known == Known::Ranks);
    assert_all(iproduct!(valid(), ways), agrees);
}

#[test]
fn what_the_reference_refuses_is_refused() {
    let invalid = cases().filter(|case| case.expected.is_err());
    assert_all(iproduct!(invalid, ways()), |verdict| *verdict == Verdict::BothRefuse);
}

#[test]
fn every_operator_has_a_reference() {
    let lowered = pellucid_lower::operators().map(|op| (op.domain, op.name)).collect_vec();
    assert_eq!(lowered, pellucid_reference::operators());
}

/// The case with its `f32` inputs in another dtype.
fn retyped(mut case: Case, dtype: DType) -> Option<Case> {
    case.inputs.first()?.as_ref().filter(|first| first.dtype() == DType::F32)?;
    let floats = case.inputs.iter_mut().flatten().filter(|x| x.dtype() == DType::F32);
    floats.for_each(|x| *x = x.cast(dtype));
    Some(case)
}

#[test]
fn other_dtypes_agree() {
    use DType::*;
    // Each case gets every float, and a signed and an unsigned integer of the widths in turn.
    let widths = [[I8, U64], [I16, U32], [I32, U16], [I64, U8]].into_iter().cycle();
    let cases = valid().zip(widths).flat_map(|(case, [signed, unsigned])| {
        [F16, BF16, F64, signed, unsigned].map(|dtype| retyped(case.clone(), dtype))
    });
    let cases = cases.flatten();
    assert_all(cases.filter(|case| interpret(case).is_ok()).zip(ways().cycle()), agrees);
}

/// The case with one axis of all its inputs cut to no element, or to one.
fn shrunk(mut case: Case, axis: usize, len: usize) -> Option<Case> {
    let old = *case.inputs.first()?.as_ref()?.shape().get(axis).filter(|&&old| old > len)?;
    for input in case.inputs.iter_mut().flatten().filter(|x| x.shape().get(axis) == Some(&old)) {
        let mut shape = input.shape().to_vec();
        shape[axis] = len;
        let bytes = input.bytes()[..input.bytes().len() / old * len].to_vec();
        *input = Tensor::from_bytes(input.dtype(), &shape, bytes).unwrap();
    }
    Some(case)
}

/// Shrinking these can break a rule of ONNX that only the compiler enforces.
const FRAGILE: &[&str] = &["Einsum", "GroupNormalization", "InstanceNormalization", "PRelu", "Pad"];

#[test]
fn empty_axes_and_axes_of_one_element_agree() {
    let shrink = |fragile: bool| {
        let cases = valid().filter(move |case| FRAGILE.contains(&&*case.node.op) == fragile);
        let cases = iproduct!(cases, 0..4, 0..2).filter_map(|(case, i, len)| shrunk(case, i, len));
        cases.filter(|case| interpret(case).is_ok()).zip(ways().cycle())
    };
    assert_all(shrink(false), agrees);
    assert_all(shrink(true), is_harmless);
}

/// Operators to which an opset gave further inputs: that opset, and how many they had before.
const GAINED_INPUTS: &[(&str, u32, usize)] = &[
    ("Clip", 11, 1),
    ("Pad", 11, 1),
    ("ReduceLogSumExp", 18, 1),
    ("ReduceMax", 18, 1),
    ("ReduceMin", 18, 1),
    ("ReduceSum", 13, 1),
    ("Resize", 11, 2),
    ("Slice", 10, 1),
    ("Split", 13, 1),
    ("Squeeze", 13, 1),
    ("TopK", 10, 1),
    ("Upsample", 9, 1),
];

/// Whether the node's opset lacks its operator, or some of its inputs.
fn is_too_new(case: &Case) -> bool {
    let (node, inputs) = (&case.node, case.inputs.len());
    let mut operators = pellucid_lower::operators();
    operators.any(|known| (known.domain, known.name) == node.operator() && node.opset < known.since)
        || GAINED_INPUTS
            .iter()
            .any(|&(op, since, had)| op == node.op && node.opset < since && inputs > had)
}

/// A node that is too new for an opset may be refused. Any other means what the reference says.
#[test]
fn other_opsets_agree() {
    let standard = valid().filter(|case| case.node.domain.is_empty());
    let cases = iproduct!(standard, [7, 10, 12, 17, 20]).filter_map(|(mut case, opset)| {
        let newest = interpret(&case);
        case.node.opset = opset;
        (opset == 7 || interpret(&case) != newest).then_some(case)
    });
    let (too_new, others): (Vec<_>, Vec<_>) = cases.partition(is_too_new);
    assert_all(too_new.into_iter().zip(ways().cycle()), is_harmless);
    assert_all(others.into_iter().zip(ways().cycle()), |verdict| {
        matches!(verdict, Verdict::Agrees | Verdict::BothRefuse)
    });
}

#[test]
#[ignore = "compiles some 50,000 nodes"]
fn damaged_nodes_are_refused_or_agree() {
    let cases = valid().flat_map(|case| damaged(&case));
    assert_all(cases.zip(ways().cycle()), is_harmless);
}
