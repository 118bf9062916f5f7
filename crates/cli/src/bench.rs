//! `pellucid bench`.

use std::hint::black_box;
use std::time::{Duration, Instant};

use itertools::Itertools;
use pellucid::{Model, Tensors};
use serde::Serialize;

use crate::flags::{ModelFlags, seconds};
use crate::output::{print, print_json, table};
use crate::{Result, Status};

const FEWEST_RUNS: usize = 3;
const MOST_KEPT: usize = 1 << 15;

#[derive(clap::Args)]
pub struct Args {
    /// How long to go on running; there are three runs at least
    #[arg(long, value_name = "S", default_value = "2", value_parser = seconds)]
    seconds: Duration,
    /// Time a decoder's step, with this output carried to this input; a `*` in both stands for
    /// the same text; repeatable
    #[arg(long, value_name = "OUTPUT=INPUT", value_parser = carried)]
    carry: Vec<(String, String)>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelFlags,
}

#[derive(Serialize)]
struct Report {
    load_ms: f64,
    first_run_ms: f64,
    median_ms: f64,
    min_ms: f64,
    runs: usize,
    compilations: usize,
    peak_rss_mb: Option<f64>,
}

impl Args {
    pub fn run(&self) -> Result<Status> {
        let start = Instant::now();
        let model = self.model.load()?;
        let load_ms = milliseconds(start.elapsed());

        let feed = self.model.feed(model.inputs())?;
        let mut run = self.runner(&model, &feed)?;
        let start = Instant::now();
        run()?;
        let first_run_ms = milliseconds(start.elapsed());

        // A run's time includes dropping its outputs.
        let (mut times, start) = (Times::default(), Instant::now());
        let mut last = Duration::ZERO;
        while times.count < FEWEST_RUNS || last < self.seconds {
            black_box(run()?);
            let now = start.elapsed();
            times.push(now - last);
            last = now;
        }

        let report = Report {
            load_ms,
            first_run_ms,
            median_ms: milliseconds(times.median()),
            min_ms: milliseconds(times.least.unwrap_or_default()),
            runs: times.count,
            compilations: model.compilations(),
            peak_rss_mb: peak_rss_mb(),
        };
        if self.json { print_json(&report) } else { print(report.table()) }?;
        Ok(Status::Done)
    }

    /// What runs the model on `feed`. A decoder's caches are cut back after each step, so that every
    /// step is the same.
    fn runner<'a>(&self, model: &'a Model, feed: &'a Tensors) -> Result<Runner<'a>> {
        let mut inputs = feed.as_inputs();
        if self.carry.is_empty() {
            return Ok(Box::new(move || model.run(&inputs)));
        }
        let pairs = self.carry.iter().map(|(output, input)| pairs(model, output, input));
        let pairs: Vec<_> = pairs.flatten_ok().try_collect()?;
        let mut decoder = model.decoder(pairs.iter().map(|(output, input)| (output, input)))?;
        let carried =
            feed.iter().filter(|(name, _)| pairs.iter().any(|pair| pair.1 == *name)).collect_vec();
        Ok(Box::new(move || {
            let outputs = decoder.step(&inputs)?;
            for (name, tensor) in &carried {
                // What cannot be cut back goes on being fed.
                if decoder.rewind(name, tensor.shape()) {
                    inputs.retain(|input| input.0 != *name);
                }
            }
            Ok(outputs)
        }))
    }
}

type Runner<'a> = Box<dyn FnMut() -> pellucid::Result<Tensors> + 'a>;

fn carried(text: &str) -> Result<(String, String), &'static str> {
    let (output, input) = text.split_once('=').ok_or("expected an output, `=` and an input")?;
    Ok((output.to_owned(), input.to_owned()))
}

/// Each output that fits the pattern `output`, with its input.
fn pairs(model: &Model, output: &str, input: &str) -> Result<Vec<(String, String)>> {
    let Some((before, after)) = output.split_once('*') else {
        return Ok(vec![(output.to_owned(), input.to_owned())]);
    };
    let pair = |name: &String| {
        let text = name.strip_prefix(before)?.strip_suffix(after)?;
        Some((name.clone(), input.replacen('*', text, 1)))
    };
    let pairs = model.outputs().iter().filter_map(|port| pair(&port.name)).collect_vec();
    if pairs.is_empty() {
        Err(format!("--carry: expected an output like {output:?}, found none"))?;
    }
    Ok(pairs)
}

/// The times of runs. Millions of them would swell the peak of memory, so an even sample is kept.
#[derive(Default)]
struct Times {
    count: usize,
    least: Option<Duration>,
    kept: Vec<Duration>,
    halvings: u32,
}

impl Times {
    fn push(&mut self, time: Duration) {
        if self.kept.len() == MOST_KEPT {
            self.kept = self.kept.iter().copied().step_by(2).collect();
            self.halvings += 1;
        }
        if self.count.trailing_zeros() >= self.halvings {
            self.kept.push(time);
        }
        self.count += 1;
        self.least = Some(self.least.map_or(time, |least| least.min(time)));
    }

    fn median(&mut self) -> Duration {
        self.kept.sort_unstable();
        (self.kept[self.kept.len() / 2] + self.kept[(self.kept.len() - 1) / 2]) / 2
    }
}

impl Report {
    fn table(&self) -> String {
        let row = vec![
            format!("{:.1}", self.load_ms),
            format!("{:.3}", self.first_run_ms),
            format!("{:.4}", self.median_ms),
            format!("{:.4}", self.min_ms),
            self.runs.to_string(),
            self.peak_rss_mb.map_or("unknown".to_owned(), |peak| format!("{peak:.1}")),
        ];
        table(&[">load ms", ">first run ms", ">median ms", ">min ms", ">runs", ">peak MB"], [row])
    }
}

fn milliseconds(duration: Duration) -> f64 {
    duration.as_secs_f64() * 1e3
}

/// Linux's own figure; that of `getrusage` would include the process that started this one.
fn peak_rss_mb() -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
    Some(peak.trim_end_matches("kB").trim().parse::<f64>().ok()? / 1024.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_of_many_times_is_that_of_an_even_sample() {
        let mut times = Times::default();
        (1..=200_000).rev().map(Duration::from_nanos).for_each(|time| times.push(time));
        assert_eq!((times.count, times.least), (200_000, Some(Duration::from_nanos(1))));
        assert_eq!(times.kept.len(), 25_000);
        assert_eq!(times.median(), Duration::from_nanos(100_004));
    }
}
