//! `fuzz TARGET COUNT` is a long run of the random graphs or of one fuzzer, from the seed `SEED`.

use std::process::ExitCode;

use itertools::Itertools;
use pellucid_tests::{fuzz, graphs};

type Target = (&'static str, fn(u64));

const TARGETS: [Target; 6] = [
    ("graphs", graphs::compare),
    ("onnx", fuzz::onnx),
    ("pt2", fuzz::pt2),
    ("text", fuzz::text),
    ("tensor-files", fuzz::tensor_files),
    ("dumps", fuzz::dumps),
];

fn main() -> ExitCode {
    let chosen = std::env::args().skip(1).collect_tuple().and_then(|(name, count)| {
        Some((TARGETS.iter().find(|target| target.0 == name)?.1, count.parse().ok()?))
    });
    let Some((target, count)) = chosen else {
        eprintln!("usage: fuzz {} COUNT", TARGETS.iter().map(|target| target.0).format("|"));
        return ExitCode::from(2);
    };
    target(count);
    ExitCode::SUCCESS
}
