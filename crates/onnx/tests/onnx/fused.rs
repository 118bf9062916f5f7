//! What ONNX Runtime's optimizer fuses. `tests/cases/optimizer_operators` has the numbers.

use pellucid::Graph;
use pellucid_onnx::proto;

use crate::protos::*;

fn foreign(node: proto::Node) -> proto::Node {
    proto::Node { domain: "com.microsoft".to_owned(), ..node }
}

#[test]
fn it_is_read_and_written_as_it_is() {
    let gelu = model(|graph| graph.node = vec![foreign(node("Gelu", "x", "y"))]);
    let opset_import = vec![opset("", 11), opset("com.microsoft", 1)];
    let model = load(&proto::Model { opset_import, ..gelu }).unwrap();
    let again = Graph::from_bytes(pellucid_onnx::write_model(model.graph().source())).unwrap();
    let node = &again.source().graph.nodes[0];
    assert_eq!((node.operator(), node.expansion.is_none()), (("com.microsoft", "Gelu"), true));
    assert_eq!(again.interpret(&[("x", &x())]).unwrap().get("y").unwrap().to_f64()[1], 10.0);
}
