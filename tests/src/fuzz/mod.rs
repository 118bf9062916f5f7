//! Damaged files. A reader may take or refuse each, but must not panic, crash, hang, blame itself,
//! or ask for memory far beyond its limits.

mod damage;
mod models;
mod onnx;
mod readers;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use pellucid::{Error, Limits};

use crate::dice::Dice;
use crate::heap::{self, Side};
use crate::seeds::try_seeds;

pub use models::{onnx, pt2};
pub use readers::{dumps, tensor_files, text};

/// The limits on memory are low, so that a size which is not checked stands out.
const MEMORY: usize = 4 << 20;
const LARGEST_REQUEST: usize = 32 * MEMORY;

fn limits() -> Limits {
    let mut limits = Limits::default();
    (limits.run_memory, limits.zip_expansion) = (MEMORY, MEMORY);
    limits
}

/// How far a damaged file got, or what went wrong.
type Outcome = Result<&'static str, String>;

fn refused(stage: &'static str, error: Error) -> Outcome {
    match error {
        Error::Internal(_) => Err(format!("{stage}: {error}")),
        _ => Ok(stage),
    }
}

fn fuzz(name: &'static str, count: u64, mut attempt: impl FnMut(&mut Dice) -> Outcome) {
    let mut outcomes = BTreeMap::<_, usize>::new();
    let failed = try_seeds(name, count, |seed| {
        let side = if seed % 2 == 0 { Side::Back } else { Side::Front };
        let (outcome, largest) =
            heap::largest_request(|| heap::guarded(side, || attempt(&mut Dice::new(seed))));
        *outcomes.entry(outcome?).or_default() += 1;
        if largest > LARGEST_REQUEST {
            Err(format!("{largest} bytes were asked for"))
        } else {
            Ok(())
        }
    });
    eprintln!("{name}: {outcomes:?}");
    failed.assert_none();
    let tried: usize = outcomes.values().sum();
    assert!(
        tried < 100 || outcomes.len() > 1,
        "the damage is too slight or too heavy to test much"
    );
}

/// With `KEEP` set to a path, each damaged file is written there before it is read.
fn keep(bytes: &[u8]) {
    if let Some(path) = std::env::var_os("KEEP") {
        std::fs::write(path, bytes).expect("a path to write to");
    }
}

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// The files at or below a folder that have this extension, in order.
fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).expect("a folder of samples");
    let below = |path: PathBuf| match path.is_dir() {
        true => files(&path, extension),
        false => {
            Vec::from_iter(path.extension().is_some_and(|own| own == extension).then_some(path))
        }
    };
    entries.map(|entry| entry.expect("a readable folder").path()).sorted().flat_map(below).collect()
}

fn read(path: impl AsRef<Path>) -> Vec<u8> {
    std::fs::read(path).expect("a readable sample")
}
