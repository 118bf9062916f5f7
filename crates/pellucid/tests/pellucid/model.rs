//! Loading, compiling and running.

use pellucid::ndarray::{Array2, array, s};
use pellucid::{Backend, Decoder, Error, Graph, Model, Options, Plan, Tensor, Tensors};

use crate::fixtures::{assert_near, compile, difference, digit_images, digits, waves};

#[test]
fn the_digits_are_read_as_the_interpreter_reads_them() {
    let (graph, images) = (digits(), digit_images());
    let outputs = compile(&graph).run(&[("image", &images)]).unwrap();
    let expected = graph.interpret(&[("image", &images)]).unwrap();
    assert_near(&outputs.tensors()[0], &expected.tensors()[0]);
    let probabilities = outputs.array::<f32>("probabilities").unwrap();
    assert!((0..10).all(|digit| probabilities[[digit, digit]] > 0.5), "{probabilities}");
}

#[test]
fn a_path_and_its_bytes_give_the_same_model() {
    let folder = tempfile::tempdir().unwrap();
    let (path, bytes) = (folder.path().join("no extension"), difference().to_onnx());
    std::fs::write(&path, &bytes).unwrap();
    let (a, b) = (array![[3.0f32, 1.0]], array![[1.0f32, 3.0]]);
    for model in [Model::load(&path), Model::from_bytes(bytes)] {
        let outputs = model.unwrap().run(&[("b", &b), ("a", &a.view())]).unwrap();
        assert_eq!(outputs.get("y").unwrap().to_f64(), [2.0, 0.0]);
    }
}

#[test]
fn arrays_are_read_in_any_layout() {
    let model = compile(&difference());
    let (a, zero) = (array![[1.0f32, 2.0], [3.0, 4.0]], array![0.0f32]);
    let b = zero.broadcast((2, 2)).unwrap();
    let wide = array![[1.0f32, 9.0, 2.0], [3.0, 9.0, 4.0]];
    for view in [a.t(), a.slice(s![..;-1, ..]), wide.slice(s![.., ..;2])] {
        let outputs = model.run(&[("a", &view), ("b", &b)]).unwrap();
        assert_eq!(outputs.array::<f32>("y").unwrap(), view.into_dyn());
    }
}

#[test]
fn one_compilation_serves_every_size() {
    let graph = digits();
    let model = compile(&graph);
    assert_eq!(model.compilations(), 1);
    for batch in [3, 1, 0, 5] {
        let images = waves(&[batch, 1, 8, 8], batch);
        let [found, expected] =
            [model.run(&[("image", &images)]), graph.interpret(&[("image", &images)])];
        assert_near(&found.unwrap().tensors()[0], &expected.unwrap().tensors()[0]);
    }
    assert_eq!(model.compilations(), 1);
}

#[test]
fn a_lazy_model_compiles_when_it_is_asked_to() {
    let model = Model::new(&difference(), &Options::new().lazy(true)).unwrap();
    assert_eq!(model.compilations(), 0);
    let plan = model.compile().unwrap().unwrap();
    assert_eq!(plan.outputs()[0].to_string(), "f32[n, 2]");
    assert_eq!(plan.kernels().iter().map(|k| k.backend).collect::<Vec<_>>(), [Backend::Cranelift]);
    let x = waves(&[4, 2], 0);
    model.run(&[("a", &x), ("b", &x)]).unwrap();
    assert_eq!(model.compilations(), 1);
}

#[test]
fn a_fixed_dimension_is_binding() {
    let model = Model::new(&difference(), &Options::new().dim("n", 3)).unwrap();
    let run = |rows| model.run(&[("a", &waves(&[rows, 2], 0)), ("b", &waves(&[rows, 2], 1))]);
    assert_eq!(run(3).unwrap().tensors()[0].shape(), [3, 2]);
    assert_eq!(
        run(4).unwrap_err().to_string(),
        r#"input "a": expected f32[3, 2], found f32[4, 2]"#
    );
}

#[test]
fn outputs_outlive_later_runs_and_the_model() {
    let (model, zeros) = (compile(&difference()), Array2::<f32>::zeros((1, 2)));
    let run = |x: f32| model.run(&[("a", &array![[x, x]]), ("b", &zeros)]).unwrap();
    let outputs = [1.0, 2.0, 3.0].map(run);
    drop(model);
    assert_eq!(outputs.map(|outputs| outputs.tensors()[0].to_f64()[1]), [1.0, 2.0, 3.0]);
}

#[test]
fn threads_that_share_a_lazy_model_compile_it_once() {
    let model = Model::new(&digits(), &Options::new().lazy(true)).unwrap();
    let images = digit_images();
    let run = || model.run(&[("image", &images)]).unwrap();
    let results = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(run)).map(|thread| thread.join().unwrap())
    });
    assert!(results.iter().all(|outputs| *outputs == results[0]));
    assert_eq!(model.compilations(), 1);
}

#[test]
fn the_main_types_cross_threads() {
    fn shared<T: Send + Sync + 'static>() {}
    shared::<(Model, Graph, Plan, Options, Decoder, Tensor, Tensors, Error)>();
}
