//! `pellucid inspect`, and the flags of its tables.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use pellucid::DumpError;
use pellucid::inspect::{EtRecord, InspectError, Inspector, SortKey, TableOptions};

use crate::output::{notice, print, print_json, progress};
use crate::paths::Paths;
use crate::{Result, Status};

#[derive(clap::Args)]
pub struct Args {
    /// An ETDump, from `pellucid run` or from ExecuTorch
    dump: PathBuf,
    /// The file of the tensors' bytes [default: the one that the dump names, or debug_output.bin]
    #[arg(long, alias = "debug_output_path", value_name = "FILE")]
    debug_output_path: Option<PathBuf>,
    /// The ETRecord of a dump of ExecuTorch's, for its handles, names and source lines
    #[arg(long, value_name = "FILE")]
    etrecord: Option<PathBuf>,
    /// Look at this run alone; runs are numbered from 0
    #[arg(long, value_name = "N")]
    run: Option<usize>,
    /// Times alone, for which the tensors' bytes are not needed
    #[arg(long)]
    timings: bool,
    /// Compare the times with those of an earlier dump
    #[arg(long, value_name = "DUMP", conflicts_with_all = ["html", "extract", "trace"])]
    against: Option<PathBuf>,
    /// Total modules by the first N parts of their paths [default: up to the first number]
    #[arg(long, value_name = "N")]
    depth: Option<NonZero<usize>>,
    /// Write the last run's tensors to an .npz or .safetensors file, keyed by name
    #[arg(long, value_name = "FILE")]
    extract: Option<PathBuf>,
    /// Write a JSON trace that Perfetto opens
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    #[command(flatten)]
    report: ReportFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Report")]
pub struct ReportFlags {
    /// Write one self-contained page
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Print JSON, with every row
    #[arg(long)]
    pub json: bool,
    /// The order of the rows
    #[arg(long, value_name = "KEY", default_value = "worst", ignore_case = true)]
    sort: Sort,
    /// Only the rows with a match in a name, an operator or a module
    #[arg(long, value_name = "REGEX")]
    filter: Option<String>,
    /// The most rows of each table
    #[arg(long, value_name = "N", default_value = "20")]
    rows: usize,
    /// Every row
    #[arg(long, conflicts_with = "rows")]
    all: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Sort {
    /// The slowest kernels, tensors with NaN and the largest errors first
    Worst,
    /// The order of the run
    Order,
    Name,
    /// The tensors with the greatest absolute values first
    Magnitude,
}

impl ReportFlags {
    pub fn tables(&self) -> Result<TableOptions> {
        let options = TableOptions::default().rows(if self.all { usize::MAX } else { self.rows });
        let options = options.sort(match self.sort {
            Sort::Worst => SortKey::Worst,
            Sort::Order => SortKey::Order,
            Sort::Name => SortKey::Name,
            Sort::Magnitude => SortKey::Magnitude,
        });
        Ok(self.filter.iter().try_fold(options, |options, pattern| options.filter(pattern))?)
    }
}

pub fn open(dump: &Path, buffer: Option<&PathBuf>) -> Result<Inspector, InspectError> {
    buffer.map_or_else(|| Inspector::open(dump), |buffer| Inspector::open_with_buffer(dump, buffer))
}

pub fn with_record(inspector: Inspector, record: Option<&PathBuf>) -> Result<Inspector> {
    let Some(path) = record else { return Ok(inspector) };
    Ok(inspector.with_record(&EtRecord::open(path)?)?)
}

/// A bar for work of unknown length, until it is given one.
pub fn busy(stage: &'static str) -> Result<ProgressBar> {
    let style = ProgressStyle::with_template("{spinner} {msg:32} {wide_bar} {elapsed}")?;
    let bar = progress(1).with_style(style).with_message(stage);
    bar.enable_steady_tick(Duration::from_millis(200));
    Ok(bar)
}

pub fn wrote(path: &Path) {
    notice(format_args!("wrote {}", path.display()));
}

impl Args {
    pub fn run(&self) -> Result<Status> {
        let tables = self.report.tables()?;
        let tables = self.depth.iter().fold(tables, |tables, depth| tables.depth(depth.get()));
        Paths::default()
            .reads([&self.dump])
            .reads(&self.debug_output_path)
            .reads(&self.etrecord)
            .writes_tensors("--extract", self.extract.as_ref())?
            .writes("--trace", self.trace.as_ref())
            .writes("--html", self.report.html.as_ref())
            .check()?;
        let bar = busy("reading the dump")?;
        let inspector = open(&self.dump, self.debug_output_path.as_ref())?;
        let inspector = with_record(inspector, self.etrecord.as_ref())?;
        let inspector = self.run.into_iter().try_fold(inspector, Inspector::only_run)?;
        if let Some(earlier) = &self.against {
            let times = inspector.timings()?.against(&Inspector::open(earlier)?.timings()?)?;
            drop(bar);
            if self.report.json { print_json(&times) } else { print(times.to_text(&tables)) }?;
            return Ok(Status::Done);
        }
        let summary = match if self.timings { inspector.timings() } else { inspector.summary() } {
            Err(error @ InspectError::Dump(DumpError::MissingBuffer(_))) => Err(format!(
                "{error}; name it with --debug-output-path, or do without it with --timings"
            ))?,
            summary => summary?,
        };
        drop(bar);
        if let Some(path) = &self.extract {
            let count = inspector.extract(path)?;
            notice(format_args!("wrote {count} tensors to {}", path.display()));
        }
        if let Some(path) = &self.trace {
            inspector.save_trace(path)?;
            wrote(path);
        }
        if let Some(path) = &self.report.html {
            summary.save_html(path)?;
            wrote(path);
        }
        if self.report.json { print_json(&summary) } else { print(summary.to_text(&tables)) }?;
        Ok(Status::Done)
    }
}
