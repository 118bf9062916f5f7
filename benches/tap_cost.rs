//! Prints what each level of recording costs over a plain run: `tap-cost [THREADS]`.
//!
//! The levels take turns, so that a change in the machine's speed touches them all alike.

use std::error::Error;
use std::time::Instant;

use pellucid::{DataSink, Inputs, MemorySink, Model};
use pellucid_benches::cost::{Recording, WORKLOADS, load};
use pellucid_benches::median;

const ROUNDS: usize = 15;
const RUNS: usize = 5;

fn main() -> Result<(), Box<dyn Error>> {
    let threads = std::env::args().nth(1).map_or(Ok(1), |count| count.parse())?;
    for workload in WORKLOADS {
        let (model, feed) = load(workload, threads)?;
        let (inputs, [mut plain, others @ ..]) = (feed.as_inputs(), Recording::all());
        println!("{} {}", workload.0, workload.1);
        for mut recording in others {
            let mut measure = |fresh| -> pellucid::Result<String> {
                // Recomputing is slow, and its cost need not be known so closely.
                let rounds = if recording.name == "all" { 1 } else { ROUNDS };
                let (mut bases, mut ratios) = (Vec::new(), Vec::new());
                for _ in 0..rounds {
                    let base = time(&mut plain, &model, &inputs, false)?;
                    ratios.push(time(&mut recording, &model, &inputs, fresh)? / base);
                    bases.push(base * 1e3);
                }
                Ok(format!("{:+7.1}% of {:.2} ms", (median(ratios) - 1.0) * 100.0, median(bases)))
            };
            let (reused, fresh) = (measure(false)?, measure(true)?);
            let (name, size) = (recording.name, recording.sink.used_bytes() as f64 / 1e6);
            println!("  {name:8} {size:5.1} MB  sink reused {reused}  new sink {fresh}");
        }
    }
    Ok(())
}

/// The median seconds of a few runs in a row.
fn time(
    recording: &mut Recording,
    model: &Model,
    inputs: &Inputs<'_>,
    fresh_sink: bool,
) -> pellucid::Result<f64> {
    let timed = |_| {
        if fresh_sink {
            recording.sink = MemorySink::default();
        }
        let start = Instant::now();
        recording.run(model, inputs).map(|_| start.elapsed().as_secs_f64())
    };
    (0..RUNS).map(timed).collect::<Result<_, _>>().map(median)
}
