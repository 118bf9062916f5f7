//! What ONNX Runtime's optimizer fuses. `tests/cases/optimizer_operators` has the numbers.

use pellucid::Graph;
use pellucid_onnx::proto;

use crate::protos::*;

fn foreign(node: proto::Node) -> proto::Node {
    proto::Node { domain: "com.microsoft".to_owned(), ..node }
}

/// Gelu would need opset 20, in which Unsqueeze has no attribute.
#[test]
fn writing_one_keeps_the_opset_of_its_model() {
    let gelu = model(|graph| graph.node = vec![foreign(node("Gelu", "x", "y"))]);
    let opset_import = vec![opset("", 11), opset("com.microsoft", 1)];
    let model = load(&proto::Model { opset_import, ..gelu }).unwrap();
    let again = Graph::from_bytes(pellucid_onnx::write_model(model.graph().source())).unwrap();
    assert_eq!(again.source().graph.nodes[0].domain, "com.microsoft");
    assert_eq!(again.interpret(&[("x", &x())]).unwrap().get("y").unwrap().to_f64()[1], 10.0);
}

#[test]
fn what_is_not_computed_is_refused() {
    let statistics = node("SkipLayerNormalization", "x x w", "y mean");
    let batches = with(node("FusedMatMul", "x w", "y"), &[("transBatchA", 1)]);
    for (node, reason) in [(statistics, "output 1"), (batches, "batch axis")] {
        let name = node.name.clone();
        assert_says(load(&model(|graph| graph.node = vec![foreign(node)])), &[&name, reason]);
    }
}
