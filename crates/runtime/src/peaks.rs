//! What this machine can reach, to judge kernels by.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use pellucid_etdump::profile::Peaks;
use pellucid_simd::{Isa, float_rate, integer_rate, read_all};

use crate::execute::Pool;
use crate::lock::lock;

/// More than the caches of a core hold, as a model's weights mostly are.
const STREAMED: usize = 24 << 20;

/// Measured once in a process for each instruction set and number of threads. It takes some 20 ms.
pub(crate) fn peaks(isa: Isa, pool: &Pool) -> Peaks {
    static KNOWN: Mutex<Vec<((Isa, usize), Peaks)>> = Mutex::new(Vec::new());
    let (mut known, key) = (lock(&KNOWN), (isa, pool.threads()));
    if let Some(&(_, peaks)) = known.iter().find(|(other, _)| *other == key) {
        return peaks;
    }
    let cores = std::thread::available_parallelism().map_or(1, usize::from).min(pool.threads());
    let [gflops, integer_gops] =
        [float_rate(isa), integer_rate(isa)].map(|rate| rate * cores as f64);
    let peaks = Peaks { gflops, integer_gops, gbps: streaming_rate(isa, pool) };
    known.push((key, peaks));
    peaks
}

fn streaming_rate(isa: Isa, pool: &Pool) -> f64 {
    const PIECE: usize = 1 << 18;
    let pieces = vec![vec![1.0f32; PIECE]; STREAMED / size_of::<[f32; PIECE]>()];
    let seconds = |_| {
        let (start, next) = (Instant::now(), AtomicUsize::new(0));
        let outcome = pool.run(&|_| {
            while let Some(piece) = pieces.get(next.fetch_add(1, Ordering::Relaxed)) {
                read_all(isa, piece);
            }
        });
        outcome.map_or(f64::INFINITY, |()| start.elapsed().as_secs_f64())
    };
    STREAMED as f64 / (0..3).map(seconds).fold(f64::INFINITY, f64::min).max(1e-9) / 1e9
}
