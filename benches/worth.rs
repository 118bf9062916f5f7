//! Prints how many times as long a workload takes without each pass: `worth INPUTS.npz...`.
//!
//! The model is the `model.onnx` beside the inputs. Two compilations of it take turns in one
//! process, because a shared machine's speed changes more from second to second than most passes
//! are worth. `nothing` compares two like compilations, and so shows the noise that is left.

use std::collections::BTreeSet;
use std::error::Error;
use std::path::Path;
use std::time::{Duration, Instant};

use pellucid::{Inputs, Model, Options, Tensors};
use pellucid_benches::median;

const LEAST_ROUNDS: usize = 9;
const LEAST_TIME: Duration = Duration::from_secs(2);
/// Long enough for a tiny model to warm its caches.
const TURN: Duration = Duration::from_millis(5);

fn main() -> Result<(), Box<dyn Error>> {
    let options = || Options::new().threads(1).optimize(true);
    for file in std::env::args().skip(1) {
        let (path, feed) = (Path::new(&file).with_file_name("model.onnx"), Tensors::read(&file)?);
        let (full, inputs) = (options().load(&path)?, feed.as_inputs());
        let rewrites = full.plan_for(&inputs)?.rewrites();
        let mut settings = vec![("nothing", options()), ("every pass", options().optimize(false))];
        for pass in rewrites.iter().map(|rewrite| &*rewrite.pass).collect::<BTreeSet<_>>() {
            settings.push((pass, options().passes(format!("-{pass}").parse()?)));
        }
        println!("{file}");
        for (name, options) in settings {
            println!("  without {name:22} {:.2}", slowdown(&options.load(&path)?, &full, &inputs)?);
        }
    }
    Ok(())
}

/// The median over rounds of the time of `model` over that of `base`.
fn slowdown(model: &Model, base: &Model, inputs: &Inputs<'_>) -> pellucid::Result<f64> {
    model.run(inputs)?;
    base.run(inputs)?;
    let (start, mut ratios) = (Instant::now(), Vec::new());
    while ratios.len() < LEAST_ROUNDS || start.elapsed() < LEAST_TIME {
        ratios.push(seconds_per_run(model, inputs)? / seconds_per_run(base, inputs)?);
    }
    Ok(median(ratios))
}

fn seconds_per_run(model: &Model, inputs: &Inputs<'_>) -> pellucid::Result<f64> {
    let (start, mut runs) = (Instant::now(), 0.0);
    while start.elapsed() < TURN {
        model.run(inputs)?;
        runs += 1.0;
    }
    Ok(start.elapsed().as_secs_f64() / runs)
}
