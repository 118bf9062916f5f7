//! The lowering's tests also hold the evaluator to the reference, on every operator.

use rustc_hash::FxHashMap;

use super::*;
use crate::{Graph, NodeId};

const PRELUDE: &str = "
    %x: i64[2, 3] = constant [1, -2, 3, -4, 5, -6]
    %at: i64[2] = constant [-1, 0]
    %zero: i64[] = constant [0]
    %nine: i64[] = constant [9]
    %data: i64[2] = input
    %sizes: i64[2] = dims [n, 2*m]
    %small: i8[] = constant [-128]
";

fn graph(nodes: &str) -> (Graph, NodeId) {
    let graph: Graph =
        format!("{PRELUDE}{}\nreturn %y", nodes.replace("; ", "\n")).parse().unwrap();
    let output = graph.outputs[0];
    (graph, output)
}

fn value(nodes: &str) -> Result<Option<Vec<f64>>> {
    let (graph, output) = graph(nodes);
    let mut values = FxHashMap::<NodeId, Tensor>::default();
    for id in graph.order() {
        let operands: Option<Vec<_>> = graph[id].inputs.iter().map(|id| values.get(id)).collect();
        let Some(operands) = operands else { continue };
        let value = evaluate(&graph[id].op, &operands, &graph[id].ty)?;
        values.extend(value.map(|value| (id, value)));
    }
    Ok(values.get(&output).map(Tensor::to_f64))
}

#[test]
fn constants_are_computed() {
    let cases: &[(&str, &[i32])] = &[
        ("%y = transpose(%x) [1, 0]", &[1, -4, -2, 5, 3, -6]),
        ("%y = slice(%x) [1:1, 2:2:-2]", &[-6, -4]),
        ("%y = windows(%x) 1 (2, 1, 1) count 2", &[1, -2, -2, 3, -4, 5, 5, -6]),
        ("%y = pad(%at, %nine) [(1, 2)]", &[9, -1, 0, 9, 9]),
        ("%y = gather(%x, %at) 1", &[3, 1, -6, -4]),
        ("%y = scatter(%x, %at, %x) with max", &[1, 5, 3, 1, 5, 3]),
        ("%y = reduce(%x) sum [0]", &[-3, 3, -3]),
        ("%none = slice(%at) [0:0]; %y = reduce(%none) sum [0]", &[0]),
        ("%t = transpose(%x) [1, 0]; %y = matmul(%x, %t)", &[14, -32, -32, 77]),
        ("%y = div(%nine, %x)", &[9, -4, 3, -2, 1, -1]),
        ("%y = pow(%at, %nine)", &[-1, 0]),
        ("%y = neg(%small)", &[-128]),
    ];
    for (nodes, expected) in cases {
        let expected = expected.iter().map(|&x| f64::from(x)).collect();
        assert_eq!(value(nodes), Ok(Some(expected)), "{nodes}");
    }
}

#[test]
fn what_the_run_would_refuse_has_no_value() {
    assert_eq!(value("%y = div(%x, %zero)"), Err(EvalError::DivisionByZero));
    assert_eq!(value("%y = gather(%x, %nine) 0"), Err(EvalError::Index { index: 9, size: 2 }));
    assert_eq!(value("%y = neg(%sizes)"), Ok(None));
}

#[test]
fn sizes_are_followed_as_expressions() {
    for (nodes, expected) in [
        ("%y = gather(%sizes, %at) 0", "[Some(2*m), Some(n)]"),
        ("%y = mul(%sizes, %at)", "[Some(-n), Some(0)]"),
        ("%y = concat(%sizes, %data) 0", "[Some(n), Some(2*m), None, None]"),
        ("%y = reduce(%sizes) sum [0]", "[Some(2*m+n)]"),
        ("%y = less(%sizes, %zero)", "[Some(0), Some(0)]"),
        // Twice a size may not fit.
        ("%y = cast(%sizes) i32", "[Some(n), None]"),
    ] {
        let (graph, output) = graph(nodes);
        let found = Contents::default().partly(&graph, output).unwrap();
        assert_eq!(format!("{found:?}"), expected, "{nodes}");
    }
}
