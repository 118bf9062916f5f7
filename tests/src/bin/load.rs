//! Shows memory over `RUNS` runs of one model by 8 threads, over `LOADS` loads and drops, and around
//! one huge input. It fails if an output has other bits than on one thread, or if memory grows. It
//! needs Linux.

use std::error::Error;
use std::fs;

use pellucid::{DType, Model, Options};
use pellucid_tests::dice::filled;
use pellucid_tests::load::{self, Requests, THREADS};
use pellucid_tests::{heap, seeds::setting};

const ROUNDS: u64 = 10;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let (runs, loads) = (setting("RUNS", 100_000), setting("LOADS", 1000));
    let graph = load::graph()?;
    let (file, requests) = (graph.to_onnx(), Requests::new(&graph, 100)?);
    let options = Options::new().threads(2);

    let model = options.load_bytes(file.clone())?;
    rounds(&format!("runs on {THREADS} threads"), runs, |count, round| {
        Ok(requests.serve_together(&model, count as usize, round))
    })?;
    spike(&model)?;
    drop(model);
    rounds("loads, each with 3 runs", loads, |count, round| {
        let load = |n| Ok(requests.serve(&options.load_bytes(file.clone())?, 3, round * count + n));
        (0..count).map(load).sum()
    })
}

/// One input is 100 times the usual size.
fn spike(model: &Model) -> Result<()> {
    const ALLOWED_KIB: usize = 50 << 10;
    let resident_after = |batch: usize| {
        model.run(&[("ids", &filled(DType::I64, &[batch, 256], || 1))])?;
        resident_kib()
    };
    let [before, during, after] = [resident_after(32)?, resident_after(3200)?, resident_after(32)?];
    println!("resident KiB: {before} as usual, {during} after a huge input, {after} one run later");
    (after <= before + ALLOWED_KIB).then_some(()).ok_or("its memory was not given back".into())
}

/// `work` gives the number of wrong results.
fn rounds(what: &str, total: u64, work: impl Fn(u64, u64) -> Result<usize>) -> Result<()> {
    println!(
        "{what:>24} {:>8} {:>10} {:>12} {:>10}",
        "wrong", "heap KiB", "resident KiB", "code KiB"
    );
    let (mut wrong, mut samples) = (0, Vec::new());
    for round in 1..=ROUNDS {
        wrong += work(total / ROUNDS, round)?;
        let sample = [heap::live_bytes() >> 10, resident_kib()?, generated_kib()?];
        let [heap, resident, code] = sample;
        println!("{:>24} {wrong:>8} {heap:>10} {resident:>12} {code:>10}", total / ROUNDS * round);
        samples.push(sample);
    }
    // Workspaces come and go with the number of runs that overlap, so the halves' peaks are compared.
    let (early, late) = samples.split_at(samples.len() / 2);
    let peak = |samples: &[[usize; 3]], column: usize| samples.iter().map(|x| x[column]).max();
    let grows = |column| peak(late, column) > peak(early, column).map(|peak| peak + peak / 10);
    match (wrong, (0..3).any(grows)) {
        (0, false) => Ok(()),
        (0, true) => Err("memory grew by over a tenth in the second half".into()),
        _ => Err(format!("{wrong} results were wrong").into()),
    }
}

fn resident_kib() -> Result<usize> {
    let status = fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).ok_or("no VmRSS")?;
    Ok(line.trim_end_matches("kB").trim().parse()?)
}

/// The executable memory that is no file's.
fn generated_kib() -> Result<usize> {
    let mut bytes = 0;
    for line in fs::read_to_string("/proc/self/maps")?.lines() {
        let fields: Vec<_> = line.split([' ', '-']).filter(|field| !field.is_empty()).collect();
        if line.contains(" r-xp ") && !line.contains('/') && !line.contains("[v") {
            bytes += usize::from_str_radix(fields[1], 16)? - usize::from_str_radix(fields[0], 16)?;
        }
    }
    Ok(bytes >> 10)
}
