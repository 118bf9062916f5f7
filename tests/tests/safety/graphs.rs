use pellucid::{DType, Dim, Model, Options, Tensor};
use pellucid_tests::dice::filled;

use crate::limits::{graph, ints};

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

#[test]
fn a_vector_of_any_length_is_normalized() {
    let graph = graph(|graph, x| graph.op("LpNormalization", [x]));
    let model = Model::new(&graph, &Options::new()).unwrap();
    for exponent in [-100, 0, 100] {
        let x = Tensor::vector([3.0, -4.0].map(|x| x * 2f32.powi(exponent)).to_vec());
        let outputs = model.run(&[("x", &x)]).unwrap();
        assert_eq!(outputs.get("y").unwrap(), &Tensor::vector(vec![0.6f32, -0.8]), "{exponent}");
    }
}

#[test]
fn a_loop_of_no_trips_keeps_sizes_that_are_expressions() {
    let graph = graph(|graph, x| {
        let twice = graph.node("Concat", [x, x]).attribute("axis", 0).output();
        let shape = ints(graph, &[1, -1, 1]);
        let batch = graph.op("Reshape", [twice, shape]);
        let steps = graph.input("steps", DType::F32, [Dim::from("steps"), 1.into(), 1.into()]);
        let sequence = graph.op("Add", [batch, steps]);
        let weight = graph.constant(filled(DType::F32, &[1, 1, 1], || 1.0));
        graph.node("RNN", [sequence, weight, weight]).attribute("hidden_size", 1).output()
    });
    let (x, steps) = (Tensor::vector(vec![1f32; 3]), filled(DType::F32, &[0, 1, 1], || 0.0));
    let model = Model::new(&graph, &Options::new()).unwrap();
    let outputs = model.run(&[("x", &x), ("steps", &steps)]).unwrap();
    assert_eq!(outputs.get("y").unwrap().shape(), [0, 1, 6, 1]);
}
