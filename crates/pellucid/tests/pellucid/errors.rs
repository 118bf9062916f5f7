//! Each mistake has its own variant, and a message that says what was expected and what was found.

use pellucid::ndarray::Array2;
use pellucid::{DType, Error, GraphBuilder, Inputs, Model, Options, Tensor};

use crate::fixtures::{compile, difference, waves};

#[test]
fn a_bad_input_is_named_by_the_compiled_model_and_by_the_interpreter() {
    let graph = difference();
    let (model, good) = (compile(&graph), waves(&[3, 2], 0));
    let (doubles, wide, flat) = (Array2::<f64>::zeros((3, 2)), waves(&[3, 4], 0), waves(&[6], 0));
    let cases: [(&Inputs, _); 6] = [
        (&[("a", &good)], r#"input "b": expected f32[n, 2], found nothing"#),
        (&[("c", &good)], r#"input "c": expected one of the names ["a", "b"], found "c""#),
        (&[("a", &good), ("a", &good)], r#"input "a": expected one tensor, found two"#),
        (&[("a", &good), ("b", &doubles)], r#"input "b": expected f32[n, 2], found f64[3, 2]"#),
        (&[("a", &wide), ("b", &good)], r#"input "a": expected f32[n, 2], found f32[3, 4]"#),
        (&[("a", &flat), ("b", &good)], r#"input "a": expected f32[n, 2], found f32[6]"#),
    ];
    for (inputs, message) in cases {
        for error in [model.run(inputs).unwrap_err(), graph.interpret(inputs).unwrap_err()] {
            assert!(matches!(error, Error::Input { .. }), "{error:?}");
            assert_eq!(error.to_string(), message);
        }
    }
    model.run(&[("a", &good), ("b", &good)]).unwrap();
    assert_eq!(model.compilations(), 1);
}

#[test]
fn an_output_has_one_name_and_one_type() {
    let x = waves(&[1, 2], 0);
    let outputs = compile(&difference()).run(&[("a", &x), ("b", &x)]).unwrap();
    let message = outputs.get("z").unwrap_err().to_string();
    assert_eq!(message, r#"expected one of the names ["y"], found "z""#);
    assert!(matches!(outputs.array::<i64>("y"), Err(Error::Tensor(_))));
}

#[test]
fn a_missing_file_is_told_from_a_malformed_one() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("model.onnx");
    let missing = Model::load(&file).unwrap_err();
    assert!(matches!(missing, Error::Io { path: Some(path), .. } if path == file));
    std::fs::write(&file, "not a model").unwrap();
    let malformed = Model::load(&file).unwrap_err();
    assert!(matches!(malformed, Error::Format { path: Some(path), .. } if path == file));
    assert!(matches!(Model::from_bytes([]), Err(Error::Format { path: None, .. })));
}

#[test]
fn all_unsupported_operators_are_listed_at_once() {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F32, [2]);
    let y =
        ["Frobnicate", "Relu", "Twiddle", "Frobnicate"].iter().fold(x, |x, op| graph.op(op, [x]));
    let error = Model::new(&graph.finish([("y", y)]).unwrap(), &Options::new()).unwrap_err();
    let Error::Unsupported { nodes, message, .. } = error else { panic!("{error:?}") };
    assert_eq!(nodes.iter().map(|node| node.handle.0).collect::<Vec<_>>(), [1, 3, 4]);
    assert!(message.contains("Frobnicate") && message.contains("Twiddle"), "{message}");
}

#[test]
fn a_node_that_cannot_work_on_its_values_is_named() {
    let mut graph = GraphBuilder::new();
    let (table, index) = (graph.constant(waves(&[4], 0)), graph.input("index", DType::I64, [1]));
    let y = graph.node("Gather", [table, index]).name("lookup").output();
    let model = compile(&graph.finish([("y", y)]).unwrap());
    let error = model.run(&[("index", &Tensor::vector(vec![4i64]))]).unwrap_err();
    assert!(matches!(&error, Error::Node { node: Some(node), .. } if node.name == "lookup"));
}

#[test]
fn a_senseless_option_is_named() {
    for (options, option, words) in [
        (Options::new().threads(0), "threads", "from 1 to"),
        (Options::new().dim("m", 1), "dim", r#"["n"], found "m""#),
        (Options::new().dim("n", usize::MAX), "dim", &usize::MAX.to_string()),
    ] {
        let error = Model::new(&difference(), &options).unwrap_err();
        assert!(matches!(&error, Error::Setting { name, .. } if name == option), "{error:?}");
        assert!(error.to_string().contains(words), "{error}");
    }
}
