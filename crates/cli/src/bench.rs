//! `pellucid bench`.

use std::hint::black_box;
use std::time::{Duration, Instant};

use serde::Serialize;

use crate::flags::{ModelFlags, seconds};
use crate::output::{print, print_json, table};
use crate::{Result, Status};

const FEWEST_RUNS: usize = 3;

#[derive(clap::Args)]
pub struct Args {
    /// How long to go on running; there are three runs at least
    #[arg(long, value_name = "S", default_value = "2", value_parser = seconds)]
    seconds: Duration,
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
        let inputs = feed.as_inputs();
        let start = Instant::now();
        model.run(&inputs)?;
        let first_run_ms = milliseconds(start.elapsed());

        // A run's time includes dropping its outputs. Millions of times must not swell the peak.
        let (mut times, start) = (Vec::<f32>::new(), Instant::now());
        let mut last = Duration::ZERO;
        while times.len() < FEWEST_RUNS || last < self.seconds {
            black_box(model.run(&inputs)?);
            let now = start.elapsed();
            times.push(milliseconds(now - last) as f32);
            last = now;
        }
        times.sort_unstable_by(f32::total_cmp);

        let report = Report {
            load_ms,
            first_run_ms,
            median_ms: (times[times.len() / 2] + times[(times.len() - 1) / 2]) as f64 / 2.0,
            min_ms: times[0].into(),
            runs: times.len(),
            compilations: model.compilations(),
            peak_rss_mb: peak_rss_mb(),
        };
        if self.json { print_json(&report) } else { print(report.table()) }?;
        Ok(Status::Done)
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
