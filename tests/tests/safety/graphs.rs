use pellucid::{DType, Model, Options, Tensor};

use crate::limits::graph;

#[test]
fn random_graphs_match_the_reference() {
    pellucid_tests::graphs::compare(40);
}

/// Which of two NaNs comes out must not depend on whether an operand is in a register.
#[test]
fn operands_keep_their_order() {
    let x = Tensor::vector(vec![f32::NAN; 37]);
    for op in ["Add", "Mul"] {
        let graph = graph(|graph, x| {
            let other = graph.input("other", DType::F32, ["n"]);
            let negated = graph.op("Neg", [other]);
            graph.op(op, [x, negated])
        });
        for optimize in [true, false] {
            let model = Model::new(&graph, &Options::new().optimize(optimize)).unwrap();
            assert_eq!(
                model.run(&[("x", &x), ("other", &x)]).unwrap().get("y").unwrap(),
                &x,
                "{op}"
            );
        }
    }
}
