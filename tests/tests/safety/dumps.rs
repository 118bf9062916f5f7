//! Dumps that earlier versions wrote, which every later one must read. Never write them again.

use pellucid::inspect::{Inspector, Tolerance};
use pellucid::{Graph, Tensors};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// From `pellucid run examples/digits/model.onnx --input image.npy --dump-intermediate-outputs`.
#[test]
fn a_dump_of_version_0_1_0_is_read() {
    let folder = format!("{ROOT}/tests/dumps/0.1.0");
    let inspector = Inspector::open(format!("{folder}/etdump.etdp")).unwrap();
    assert_eq!(inspector.dump().runs().len(), 1);
    assert_eq!(inspector.operators(&[1, 3]), ["Conv", "Relu"]);
    let summary = inspector.summary().unwrap();
    assert!(summary.blocks[0].events.iter().any(|event| event.handles == [1, 2, 3]));

    let graph = Graph::load(format!("{ROOT}/examples/digits/model.onnx")).unwrap();
    let image = Tensors::read(format!("{folder}/image.npy")).unwrap();
    let expected = graph.interpret(&[("image", &image.tensors()[0])]).unwrap();
    let stored = Tensors::from_iter(inspector.tensors().unwrap());
    assert!(graph.nodes().iter().all(|node| stored.get(&node.outputs[0]).is_ok()));
    let [expected, stored] = [&expected, &stored].map(|all| all.get("probabilities").unwrap());
    assert!(Tolerance::default().accepts(expected.view(), stored.view()));
}
