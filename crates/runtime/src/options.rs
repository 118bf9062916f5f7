//! Options, and how the environment fills in those that were left open.

use std::fmt::{self, Display};
use std::path::PathBuf;

use pellucid_etdump::Manifest;
use pellucid_passes::{OptLimit, PASSES, Pass, PassFilter, Switches, without_trailing_comma};
use pellucid_simd::Isa;
use pellucid_source::Limits;
use pellucid_tensor::Symbol;

use crate::error::Error;
use crate::setting::thread_setting;

const MOST_THREADS: usize = 1024;

/// Where a setting came from, as the log says it.
const OPTIONS: &str = "the options";
const DEFAULT: &str = "the default";

/// `None` leaves a choice to the thread's setting, then to the environment.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub optimize: Option<bool>,
    pub passes: Option<PassFilter>,
    pub limit: Option<OptLimit>,
    pub threads: Option<usize>,
    pub isa: Option<Isa>,
    /// Sizes for symbolic dimensions of the inputs.
    pub dims: Vec<(String, usize)>,
    pub limits: Limits,
    pub seed: Option<u64>,
    /// Where in the seed's sequence the first run draws.
    pub first_run: u64,
    pub perf_map: Option<bool>,
    /// Whether a run's memory is kept for the next, as it is unless this is `Some(false)`.
    pub keep_memory: Option<bool>,
    pub extra_passes: Vec<Pass>,
}

/// The options of an engine, with the environment as it was when the engine was made.
pub(crate) struct Settings {
    explicit: Option<bool>,
    variable: Option<bool>,
    pub switches: Switches,
    pub threads: usize,
    pub isa: Isa,
    pub perf_map: bool,
    /// Where `bisect` wants the manifest of each compilation.
    pub manifests: Option<PathBuf>,
    /// The settings that no thread changes, and where each came from.
    described: String,
}

impl Settings {
    pub fn resolve(options: &Options) -> Result<Self, Error> {
        pellucid_log::read_environment(PASSES.iter().map(|pass| pass.name))
            .map_err(|error| Error::setting("PELLUCID_LOG", error))?;
        let available = || std::thread::available_parallelism().map_or(1, usize::from);
        if let Some(count) = options.threads {
            threads(&count.to_string()).map_err(|why| Error::setting("threads", why))?;
        }
        let largest = Symbol::LARGEST_SIZE as usize;
        if let Some((name, size)) = options.dims.iter().find(|dim| dim.1 > largest) {
            let message = format!("expected at most {largest} for {name:?}, found {size}");
            return Err(Error::setting("dim", message));
        }
        let (threads, threads_origin) = choose(&options.threads, "PELLUCID_THREADS", threads)?;
        let (passes, passes_origin) = choose(&options.passes, "PELLUCID_PASSES", str::parse)?;
        let (limit, limit_origin) = choose(&options.limit, "PELLUCID_OPT_LIMIT", str::parse)?;
        let (isa, isa_origin) = choose(&options.isa, "PELLUCID_ISA", str::parse)?;
        let (perf_map, _) = choose(&options.perf_map, "PELLUCID_PERF_MAP", switch)?;

        let (threads, isa) = (threads.unwrap_or_else(available), Isa::best(isa));
        let (passes, limit) = (passes.unwrap_or_default(), limit.unwrap_or_default());
        let or = |text: String, empty: &str| if text.is_empty() { empty.to_owned() } else { text };
        let described = format!(
            "passes={} (from {passes_origin}), limit={} (from {limit_origin}), \
             threads={threads} (from {threads_origin}), isa={isa} (from {isa_origin})",
            or(passes.to_string(), "all"),
            or(limit.to_string(), "none"),
        );
        Ok(Self {
            explicit: options.optimize,
            variable: if options.optimize.is_none() { optimize_variable()? } else { None },
            switches: Switches { passes, limit },
            threads,
            isa,
            perf_map: perf_map.unwrap_or(false),
            manifests: variable(Manifest::VARIABLE, str::parse)?,
            described,
        })
    }

    /// Whether to optimize on this thread, and what says so.
    pub fn optimize(&self) -> (bool, &'static str) {
        match (self.explicit, thread_setting(), self.variable) {
            (Some(enabled), ..) => (enabled, OPTIONS),
            (_, Some(enabled), _) => (enabled, "the thread's setting"),
            (.., Some(enabled)) => (enabled, "PELLUCID_OPTIMIZE"),
            _ => (true, DEFAULT),
        }
    }
}

/// Each setting in force on this thread, and where it came from.
impl Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (optimize, origin) = self.optimize();
        write!(f, "optimize={optimize} (from {origin}), {}", self.described)
    }
}

/// Reads `1`, `true`, `on` or `yes`, and `0`, `false`, `off` or `no`, in any case.
pub fn parse_switch(text: &str) -> Option<bool> {
    match without_trailing_comma(text).to_ascii_lowercase().as_str() {
        "1" | "true" | "on" | "yes" => Some(true),
        "0" | "false" | "off" | "no" => Some(false),
        _ => None,
    }
}

fn switch(text: &str) -> Result<bool, String> {
    parse_switch(text)
        .ok_or_else(|| format!("expected 1, true, on, yes, 0, false, off or no, found {text:?}"))
}

fn threads(text: &str) -> Result<usize, String> {
    let count = text.parse().ok().filter(|count| (1..=MOST_THREADS).contains(count));
    count.ok_or_else(|| format!("expected a number from 1 to {MOST_THREADS}, found {text:?}"))
}

pub(crate) fn seed_variable() -> Result<Option<u64>, Error> {
    variable("PELLUCID_SEED", |text| {
        text.parse().map_err(|_| format!("expected a number from 0 to 2^64 - 1, found {text:?}"))
    })
}

pub(crate) fn optimize_variable() -> Result<Option<bool>, Error> {
    variable("PELLUCID_OPTIMIZE", switch)
}

/// The option, or else the variable, and which of them it was.
fn choose<T: Clone, E: Display>(
    option: &Option<T>,
    name: &'static str,
    parse: fn(&str) -> Result<T, E>,
) -> Result<(Option<T>, &'static str), Error> {
    if option.is_some() {
        return Ok((option.clone(), OPTIONS));
    }
    let value = variable(name, parse)?;
    let origin = if value.is_some() { name } else { DEFAULT };
    Ok((value, origin))
}

/// An empty variable counts as unset.
pub(crate) fn variable<T, E: Display>(
    name: &str,
    parse: fn(&str) -> Result<T, E>,
) -> Result<Option<T>, Error> {
    let text = std::env::var_os(name).unwrap_or_default();
    match without_trailing_comma(&text.to_string_lossy()) {
        "" => Ok(None),
        text => parse(text).map(Some).map_err(|error| Error::setting(name, error)),
    }
}
