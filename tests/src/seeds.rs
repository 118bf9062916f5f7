//! Running a test on many seeds.

use std::panic::{AssertUnwindSafe, catch_unwind};

/// A test stops after this many failures.
const MOST_FAILURES: usize = 20;

/// The number in an environment variable, or a default.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect("a number"))
}

/// Tries `count` seeds from `SEED` on, or `COUNT` of them, and panics if any fails.
pub fn try_seeds(name: &str, count: u64, mut test: impl FnMut(u64) -> Result<(), String>) {
    let (first, count) = (setting("SEED", 0), setting("COUNT", count));
    let mut failed = Vec::new();
    for seed in first..first + count {
        if let Err(report) = caught(|| test(seed)) {
            eprintln!("{name} fails with SEED={seed} COUNT=1: {report}\n");
            failed.push(seed);
        }
        if failed.len() == MOST_FAILURES {
            break;
        }
    }
    assert!(failed.is_empty(), "{name} fails with the seeds {failed:?}");
    eprintln!("{name}: {count} seeds from {first} pass");
}

/// Turns a panic into a failure.
pub fn caught<T>(test: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(test)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        Err(format!("panic: {}", text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("?")))
    })
}
