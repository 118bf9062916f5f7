//! External data stays inside the model's folder.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;

use pellucid::{Model, Result, Tensor};
use pellucid_onnx::proto;
use prost::Message;

use crate::limits::{graph, message};

const WEIGHT: [u8; 4] = 7.0f32.to_le_bytes();

fn write(path: &Path, bytes: &[u8]) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

/// A model that multiplies by a number from another file.
fn model(entries: &[(&str, &str)]) -> Vec<u8> {
    let mut model = message(&graph(|graph, x| {
        let weight = graph.constant(Tensor::scalar(0.0f32));
        graph.op("Mul", [x, weight])
    }));
    let weight = &mut model.graph.as_mut().unwrap().initializer[0];
    let entry = |&(key, value): &(&str, &str)| proto::Entry {
        key: key.into(),
        value: value.to_owned().into(),
    };
    (weight.raw_data, weight.data_location) = (None, proto::EXTERNAL);
    weight.external_data = entries.iter().map(entry).collect();
    model.encode_to_vec()
}

fn weight_of(path: &Path) -> Result<Vec<f64>> {
    Ok(Model::load(path)?.run(&[("x", &Tensor::vector(vec![1.0f32]))])?.get("y")?.to_f64())
}

#[test]
fn a_location_cannot_leave_the_folder() {
    let root = tempfile::tempdir().unwrap();
    let (outside, folder) = (root.path().join("outside.bin"), root.path().join("model"));
    for path in [&outside, &folder.join("below/inside.bin"), &root.path().join("model2/w.bin")] {
        write(path, &WEIGHT);
    }
    symlink(&outside, folder.join("link.bin")).unwrap();
    symlink(root.path(), folder.join("up")).unwrap();
    symlink("../model2/w.bin", folder.join("sibling.bin")).unwrap();
    symlink("below/inside.bin", folder.join("harmless.bin")).unwrap();
    let load = |location: &str| {
        write(&folder.join("model.onnx"), &model(&[("location", location)]));
        weight_of(&folder.join("model.onnx"))
    };
    for location in ["below/inside.bin", "./below/inside.bin", "harmless.bin"] {
        assert_eq!(load(location).unwrap(), [7.0]);
    }
    let absolute = outside.to_str().unwrap();
    for location in [
        "../outside.bin",
        "below/../../outside.bin",
        absolute,
        "link.bin",
        "up/outside.bin",
        "sibling.bin",
    ] {
        let error = load(location).unwrap_err().to_string();
        assert!(error.contains("inside the model's folder") && error.contains(location), "{error}");
    }
    for location in ["", "below", "missing.bin", "a\0b"] {
        load(location).expect_err(location);
    }
    Model::from_bytes(model(&[("location", "Cargo.toml"), ("length", "4")])).unwrap_err();
}

#[test]
fn a_range_cannot_leave_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    write(&folder.path().join("w.bin"), &[&[0], &WEIGHT[..]].concat());
    let load = |offset, length| {
        write(&path, &model(&[("location", "w.bin"), ("offset", offset), ("length", length)]));
        weight_of(&path)
    };
    assert_eq!(load("1", "4").unwrap(), [7.0]);
    let largest = "18446744073709551615";
    for (offset, length) in [("2", "4"), ("1", "3"), ("-1", "4"), (largest, "4"), ("1", largest)] {
        load(offset, length).expect_err(offset);
    }
}

#[test]
fn the_links_of_a_hugging_face_cache_are_followed_into_its_blobs_only() {
    let cache = tempfile::tempdir().unwrap();
    let repository = cache.path().join("hub/models--owner--name");
    let snapshot = repository.join("snapshots/0123abcd/onnx");
    write(&repository.join("blobs/aaaa"), &model(&[("location", "model.onnx_data")]));
    write(&repository.join("blobs/bbbb"), &WEIGHT);
    write(&cache.path().join("outside.bin"), &WEIGHT);
    fs::create_dir_all(&snapshot).unwrap();
    let (path, data) = (snapshot.join("model.onnx"), snapshot.join("model.onnx_data"));
    symlink("../../../blobs/aaaa", &path).unwrap();
    symlink("../../../blobs/bbbb", &data).unwrap();
    assert_eq!(weight_of(&path).unwrap(), [7.0]);

    fs::remove_file(&data).unwrap();
    symlink(cache.path().join("outside.bin"), &data).unwrap();
    assert!(weight_of(&path).unwrap_err().to_string().contains("inside the model's folder"));
}
