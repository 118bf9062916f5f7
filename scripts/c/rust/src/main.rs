//! A client of the `ort` crate, which loads the library that `ORT_DYLIB_PATH` names.
//!
//!     client MODEL FOLDER_OF_NPY_FILES

use std::error::Error;

use ort::memory::MemoryInfo;
use ort::session::builder::GraphOptimizationLevel;
use ort::session::{RunOptions, Session};
use ort::value::{DynValue, Tensor};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let [_, model, folder] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: client MODEL FOLDER_OF_NPY_FILES".into());
    };
    let environment = ort::init().with_name("client").build()?;
    let mut session = Session::builder(&environment)?
        .with_optimization_level(GraphOptimizationLevel::Level3)?
        .with_intra_threads(2)?
        .commit_from_file(model)?;
    println!("{}: a model by {:?}", ort::info(), session.metadata()?.producer());

    let mut inputs = Vec::new();
    for input in session.inputs() {
        println!("{}: {}", input.name(), input.dtype());
        inputs.push((input.name().to_owned(), read(folder, input.name())?));
    }
    let name = session.outputs()[0].name().to_owned();
    let expected = read(folder, &name)?;
    let feed = || inputs.iter().map(|(name, value)| (name.as_str(), value)).collect::<Vec<_>>();
    require_close("Rust", &session.run(feed())?[0], &expected)?;

    let mut binding = session.create_binding()?;
    for (name, value) in &inputs {
        binding.bind_input(name, value)?;
    }
    binding.bind_output_to_device(&name, &MemoryInfo::default())?;
    require_close("Rust, bound", &session.run_binding(&binding)?[0], &expected)?;

    let options = RunOptions::new()?;
    options.terminate()?;
    assert!(session.run_with_options(feed(), &options).is_err());
    Ok(())
}

/// An .npy file of f32 or i64.
fn read(folder: &str, name: &str) -> Result<DynValue> {
    let file = std::fs::read(format!("{folder}/{name}.npy"))?;
    let (header, data) = file[10..].split_at(u16::from_le_bytes([file[8], file[9]]).into());
    let header = str::from_utf8(header)?;
    let sizes = header.split(['(', ')']).nth(1).ok_or("no shape")?.split(',');
    let shape: Vec<i64> = sizes.filter_map(|size| size.trim().parse().ok()).collect();
    Ok(if header.contains("<f4") {
        let elements: Vec<_> = data.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        Tensor::from_array((shape, elements))?.into_dyn()
    } else {
        let elements: Vec<_> = data.as_chunks().0.iter().copied().map(i64::from_le_bytes).collect();
        Tensor::from_array((shape, elements))?.into_dyn()
    })
}

/// No element may be off by more than 1e-4 of the largest.
fn require_close(what: &str, found: &DynValue, expected: &DynValue) -> Result<()> {
    let (shape, found) = found.try_extract_tensor::<f32>()?;
    let (expected_shape, expected) = expected.try_extract_tensor::<f32>()?;
    assert_eq!(shape, expected_shape);
    let errors = found.iter().zip(expected).map(|(found, expected)| (found - expected).abs());
    let largest = expected.iter().fold(0.0, |most, element| element.abs().max(most));
    let error = errors.max_by(f32::total_cmp).ok_or("no element")? / largest;
    println!("{what}: error {error:.1e}");
    assert!(error <= 1e-4);
    Ok(())
}
