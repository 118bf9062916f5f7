//! Weights in a file beside the model.

use std::fs;
use std::path::Path;

use pellucid::Model;
use pellucid_onnx::proto;
use prost::Message;

use crate::protos::*;

fn weights() -> Vec<u8> {
    [4f32, 5.0].iter().flat_map(|weight| weight.to_le_bytes()).collect()
}

fn write_model(path: &Path, location: &str, offset: u64) {
    let entry = |key: &str, value: String| proto::Entry { key: key.into(), value: value.into() };
    let model = model(|graph| {
        let w = &mut graph.initializer[0];
        w.external_data =
            vec![entry("location", location.into()), entry("offset", offset.to_string())];
        (w.data_location, w.float_data) = (proto::EXTERNAL, Vec::new());
    });
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, model.encode_to_vec()).unwrap();
}

fn load_in(folder: &Path, location: &str, offset: u64) -> pellucid::Result<Model> {
    write_model(&folder.join("model.onnx"), location, offset);
    Model::load(folder.join("model.onnx"))
}

#[test]
fn data_is_found_below_the_model_at_any_alignment() {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir(folder.path().join("my data")).unwrap();
    fs::write(folder.path().join("my data/w"), [vec![0; 3], weights()].concat()).unwrap();
    assert_eq!(y(&load_in(folder.path(), "my data/w", 3).unwrap()), [4.0, 50.0]);
}

/// The file is sparse, so it takes no room.
#[cfg(unix)]
#[test]
fn data_may_lie_past_four_gigabytes() {
    use std::os::unix::fs::FileExt;
    let folder = tempfile::tempdir().unwrap();
    fs::File::create(folder.path().join("w")).unwrap().write_all_at(&weights(), 5 << 30).unwrap();
    assert_eq!(y(&load_in(folder.path(), "w", 5 << 30).unwrap()), [4.0, 50.0]);
}

#[cfg(unix)]
#[test]
fn the_links_of_a_hugging_face_cache_are_followed() {
    use std::os::unix::fs::symlink;
    let root = tempfile::tempdir().unwrap();
    let (blobs, snapshot) = (root.path().join("blobs"), root.path().join("snapshots/1/onnx"));
    write_model(&blobs.join("a"), "w", 0);
    fs::write(blobs.join("b"), weights()).unwrap();
    fs::create_dir_all(&snapshot).unwrap();
    symlink("../../../blobs/a", snapshot.join("model.onnx")).unwrap();
    symlink("../../../blobs/b", snapshot.join("w")).unwrap();
    assert_eq!(y(&Model::load(snapshot.join("model.onnx")).unwrap()), [4.0, 50.0]);
}

#[test]
fn data_that_cannot_be_had_is_explained() {
    let root = tempfile::tempdir().unwrap();
    let folder = root.path().join("model");
    assert_says(load_in(&folder, "missing.bin", 0), &["model.onnx", "missing.bin"]);
    fs::write(folder.join("w"), weights()).unwrap();
    assert_says(load_in(&folder, "w", 4), &["8 bytes at offset 4", "a file of 8 bytes"]);
    fs::write(folder.join("pointer"), "version https://git-lfs.github.com/spec/v1\n").unwrap();
    assert_says(load_in(&folder, "pointer", 0), &["Git LFS"]);
    fs::write(root.path().join("w"), weights()).unwrap();
    assert_says(load_in(&folder, "../w", 0), &["inside the model's folder"]);
    assert_says(Model::from_bytes(fs::read(folder.join("model.onnx")).unwrap()), &["no folder"]);
}
