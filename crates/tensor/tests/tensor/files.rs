//! Tensor files as NumPy and PyTorch save them; `fixtures/make.py` writes these.

use std::path::{Path, PathBuf};

use pellucid_tensor::files::{self, Tensors};
use pellucid_tensor::{DType, SharedBytes, Tensor};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/tensor/fixtures").join(name)
}

fn read(name: &str) -> Tensors {
    files::read(&fixture(name), usize::MAX).unwrap()
}

fn counting() -> Tensor {
    Tensor::new(&[2, 3, 4], (0..24u8).map(f32::from).collect()).unwrap()
}

fn named(name: &str, tensor: Tensor) -> (Option<String>, Tensor) {
    (Some(name.to_owned()), tensor)
}

#[test]
fn every_layout_of_an_array_gives_the_same_tensor() {
    let arrays = ["fortran.npy", "big_endian.npy", "big_endian_fortran.npy", "version_3.npy"];
    for name in arrays {
        assert_eq!(read(name), [(None, counting())], "{name}");
    }
    assert_eq!(read("unnamed.npz"), [named("arr_0", counting())]);
}

#[test]
fn a_compressed_archive_holds_scalars_empty_arrays_and_bools() {
    let expected = [
        named("layer/x", counting()),
        named("scalar", Tensor::scalar(-7i64)),
        named("empty", Tensor::new(&[0, 3, 4], Vec::<f32>::new()).unwrap()),
        named("mask", Tensor::vector(vec![true, false])),
    ];
    assert_eq!(read("compressed.npz"), expected);
    let error = files::read(&fixture("compressed.npz"), 100).unwrap_err();
    assert!(error.to_string().contains("`zip_expansion` is 100"), "{error}");
}

#[test]
fn safetensors_keep_bf16() {
    let expected = [named("x", counting().cast(DType::BF16)), named("scalar", Tensor::scalar(3i8))];
    assert_eq!(read("torch.safetensors"), expected);
}

#[test]
fn other_files_are_named_for_what_they_are() {
    for (name, found) in [
        ("objects.npy", "an object array"),
        ("text.npy", "<U1"),
        ("complex.npy", "<c16"),
        ("checkpoint.pt", "a pickled checkpoint"),
        ("old_checkpoint.pt", "a pickled checkpoint"),
        ("make.py", "found text"),
    ] {
        let error = files::read(&fixture(name), usize::MAX).unwrap_err().to_string();
        assert!(error.contains(name) && error.contains(found), "{error}");
    }
}

#[test]
fn a_truncated_file_is_refused() {
    for name in ["fortran.npy", "compressed.npz", "torch.safetensors"] {
        let bytes = std::fs::read(fixture(name)).unwrap();
        for len in 0..bytes.len() {
            let start = SharedBytes::new(bytes[..len].to_vec());
            assert!(files::read_bytes(start, usize::MAX).is_err(), "{len} bytes of {name}");
        }
    }
}

#[test]
fn what_is_written_reads_back() {
    let folder = tempfile::tempdir().unwrap();
    for (name, &dtype) in ["a.npz", "a.safetensors"]
        .into_iter()
        .flat_map(|name| DType::ALL.iter().map(move |dtype| (name, dtype)))
    {
        let (path, tensor) = (folder.path().join(name), counting().cast(dtype));
        files::write(&path, [("é/x", tensor.view())]).unwrap();
        let widened = dtype == DType::BF16 && name == "a.npz";
        let expected = if widened { counting() } else { tensor };
        assert_eq!(files::read(&path, 0).unwrap(), [named("é/x", expected)], "{name}");
    }
}
