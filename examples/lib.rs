//! What the example programs share, none of which concerns pellucid.

use std::process::ExitCode;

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

/// Runs the code of the manual as tests.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/embedding.md")]
#[doc = include_str!("../docs/passes.md")]
mod manual {}
