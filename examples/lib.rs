//! What the example programs share.

use std::process::ExitCode;

use pellucid::{Model, Tensors};

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Calls `program` with the command line's arguments, and reports its error.
pub fn main(program: impl FnOnce(&[String]) -> Result<()>) -> ExitCode {
    match program(&std::env::args().skip(1).collect::<Vec<_>>()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::from(2)
        }
    }
}

/// The positions of the scores, the highest first.
pub fn ranked(scores: &[f32]) -> Vec<usize> {
    let mut positions: Vec<_> = (0..scores.len()).collect();
    positions.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
    positions
}

/// The tensors of a file. One that has no name, as in an `.npy` file, is the model's first input.
pub fn read_inputs(model: &Model, path: &str) -> Result<Tensors> {
    let (file, first) = (Tensors::read(path)?, model.inputs().first());
    let named = file.iter().map(|(name, tensor)| match (name, first) {
        ("" | "arr_0", Some(port)) => (&*port.name, tensor.clone()),
        _ => (name, tensor.clone()),
    });
    Ok(named.collect())
}

/// Runs the code of the manual as tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/embedding.md")]
#[doc = include_str!("../docs/passes.md")]
#[doc = include_str!("../docs/safety.md")]
mod manual {}
