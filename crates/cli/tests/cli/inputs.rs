//! What the commands make of models and inputs, good and bad.

use pellucid::{DType, Dim, GraphBuilder, Tensor, Tensors};

use crate::support::Folder;

/// With `pick.onnx`: `y = table[ids]`, for `table` of `f32[rows]` and `ids` of `i32[n]`.
fn folder() -> Folder {
    let (folder, mut graph) = (Folder::new(), GraphBuilder::new());
    let table = graph.input("table", DType::F32, ["rows"]);
    let ids = graph.input("ids", DType::I32, ["n"]);
    let y = graph.op("Gather", [table, ids]);
    folder.write("pick.onnx", graph.finish([("y", y)]).unwrap().to_onnx());
    save(&folder, "table.npy", [("", table_of_three())]);
    save(&folder, "ids.npy", [("", Tensor::vector(vec![2i32, 0]))]);
    folder
}

fn table_of_three() -> Tensor {
    Tensor::vector(vec![0.5f32, 1.5, 2.5])
}

fn save<const N: usize>(folder: &Folder, file: &str, tensors: [(&str, Tensor); N]) {
    Tensors::from_iter(tensors).write(folder.path(file)).unwrap();
}

#[test]
fn a_name_that_numpy_made_up_counts_only_if_an_input_has_it() {
    let (folder, mut graph) = (Folder::new(), GraphBuilder::new());
    let [a, b] = ["arr_1", "x"].map(|name| graph.input(name, DType::F32, [1]));
    let y = graph.op("Sub", [a, b]);
    folder.write("sub.onnx", graph.finish([("y", y)]).unwrap().to_onnx());
    let number = |x: f32| Tensor::vector(vec![x]);
    save(&folder, "in.npz", [("arr_0", number(1.0)), ("arr_1", number(5.0))]);
    folder.run("run sub.onnx --input in.npz --output y.npz").exits(0);
    assert_eq!(Tensors::read(folder.path("y.npz")).unwrap().tensors(), [number(4.0)]);
}

#[test]
fn inputs_come_by_key_by_name_or_in_order() {
    let folder = folder();
    let both = || [("ids", Tensor::vector(vec![2i32, 0])), ("table", table_of_three())];
    save(&folder, "both.npz", both());
    save(&folder, "lr=0.1.safetensors", both());
    for (inputs, output) in [
        ("--input both.npz", "y.npz"),
        ("--input lr=0.1.safetensors", "y.safetensors"),
        ("--input ids=ids.npy --input table=both.npz", "y.npz"),
        ("--input ids.npy --input table=table.npy", "y.npz"),
        ("--input table.npy --input ids.npy --reference", "y.npz"),
    ] {
        let outcome = folder.run(&format!("run pick.onnx {inputs} --output {output}")).exits(0);
        assert!(!outcome.stderr.contains("input"), "{}", outcome.stderr);
        let expected = Tensors::from_iter([("y", Tensor::vector(vec![2.5f32, 0.5]))]);
        assert_eq!(Tensors::read(folder.path(output)).unwrap(), expected);
        std::fs::remove_file(folder.path(output)).unwrap();
    }
}

#[test]
fn a_near_dtype_is_converted_with_a_notice_unless_that_loses_a_value() {
    let folder = folder();
    let run = |table: f64, id: i64| {
        save(
            &folder,
            "in.npz",
            [("table", Tensor::vector(vec![table])), ("ids", Tensor::vector(vec![id]))],
        );
        folder.run("run pick.onnx --input in.npz")
    };
    let outcome = run(0.25, 0).exits(0);
    assert!(outcome.stderr.contains("f64 to f32") && outcome.stderr.contains("i64 to i32"));
    assert!(outcome.stdout.contains("0.25"));
    run(0.25, 1 << 32).fails_with(&["\"ids\"", "i32", "i64"]);
    run(1e300, 0).fails_with(&["\"table\"", "f32", "f64"]);
}

#[test]
fn a_wrong_input_is_named_with_what_was_expected_and_found() {
    let folder = folder();
    for (line, words) in [
        ("pick.onnx --input table=table.npy", &["\"ids\"", "i32[n]", "nothing"][..]),
        ("pick.onnx --input table.npy", &["\"table\", \"ids\"", "NAME=FILE"]),
        ("pick.onnx --input tabel=table.npy", &["\"tabel\"", "\"table\""]),
        ("pick.onnx --input table.npy --input table.npy", &["\"ids\"", "i32[n]", "f32[3]"]),
        ("digits.onnx --input table.npy", &["\"image\"", "f32[batch, 1, 8, 8]", "f32[3]"]),
        ("digits.onnx --input digits.npy --dim batch=2", &["f32[2, 1, 8, 8]", "f32[10, 1, 8, 8]"]),
        ("digits.onnx --input absent.npy", &["absent.npy"]),
        ("digits.onnx --input digits.onnx", &["digits.onnx"]),
    ] {
        for command in ["run", "bench", "show"] {
            folder.run(&format!("{command} {line}")).fails_with(words);
        }
    }
}

#[test]
fn a_file_that_is_no_model_is_named_for_what_it_is() {
    let folder = Folder::new();
    folder.write("empty.onnx", "");
    folder.write("lfs.onnx", "version https://git-lfs.github.com/spec/v1\nsize 1\n");
    folder.write("cut.onnx", &std::fs::read(folder.path("digits.onnx")).unwrap()[..9000]);
    for (file, words) in [
        ("absent.onnx", "os error 2"),
        ("empty.onnx", "empty"),
        ("lfs.onnx", "Git LFS"),
        ("digits.npy", "NumPy"),
        ("cut.onnx", "ONNX"),
        (".", "directory"),
    ] {
        for command in ["run", "bench", "show"] {
            folder
                .run(&format!("{command} {file}"))
                .fails_with(&[&format!("error: {file}: "), words]);
        }
    }
}

#[test]
fn with_no_input_they_are_random_but_the_same_each_time() {
    let folder = Folder::new();
    let [first, second] = [(); 2].map(|()| folder.run("run digits.onnx --dim batch=3").exits(0));
    assert!(first.stderr.contains("seeded random inputs (image: f32[3, 1, 8, 8])"));
    assert_eq!(first.stdout, second.stdout);
    folder.run("run digits.onnx --dim batch=2000000000").fails_with(&["\"image\"", "too large"]);
}

#[test]
fn a_random_mask_covers_the_cache_and_the_new_tokens() {
    let (folder, mut graph) = (Folder::new(), GraphBuilder::new());
    graph.input("ids", DType::I64, ["b", "new"]);
    graph.input("past", DType::F32, [Dim::from("b"), 2.into(), "seen".into(), 4.into()]);
    let mask = graph.input("attention_mask", DType::I64, ["b", "total"]);
    let y = graph.op("ReduceSum", [mask]);
    folder.write("step.onnx", graph.finish([("y", y)]).unwrap().to_onnx());
    folder.run("run step.onnx --dim new=3 --dim seen=5 --output y.npz").exits(0);
    assert_eq!(Tensors::read(folder.path("y.npz")).unwrap().tensors()[0].to_f64(), [8.0]);
}

#[test]
fn with_no_model_the_built_in_one_runs_and_leaves_a_dump() {
    let folder = Folder::new();
    let outcome = folder.run("run --dump-intermediate-outputs").exits(0);
    assert!(outcome.stdout.contains("f32[10, 10]") && outcome.stderr.contains("built-in"));
    assert_eq!(&std::fs::read(folder.path("etdump.etdp")).unwrap()[8..12], b"ED00");
    folder.run("run --input absent.npy").fails_with(&["absent.npy"]);
}

#[test]
fn the_built_in_model_is_a_copy_of_the_example() {
    let read = |folder: &str, file| std::fs::read(format!("{folder}/{file}")).unwrap();
    for file in ["model.onnx", "input.npy"] {
        assert!(read("digits", file) == read("../../examples/digits", file), "copy {file} again");
    }
}
