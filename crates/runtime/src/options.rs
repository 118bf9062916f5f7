//! Options, and how the environment fills in those that were left open.

use std::fmt::Display;
use std::str::FromStr;

use pellucid_passes::{OptLimit, Pass, PassFilter, Switches};
use pellucid_simd::Isa;
use pellucid_source::Limits;

use crate::Error;
use crate::setting::thread_setting;

const MOST_THREADS: usize = 1024;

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
    pub perf_map: Option<bool>,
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
}

impl Settings {
    pub fn resolve(options: &Options) -> Result<Self, Error> {
        pellucid_passes::log::check_environment()
            .map_err(|error| Error::setting("PELLUCID_LOG", error.0))?;
        let available = || std::thread::available_parallelism().map_or(1, usize::from);
        let threads = match options.threads {
            Some(count) => {
                Some(threads(&count.to_string()).map_err(|why| Error::setting("threads", why))?)
            }
            None => variable("PELLUCID_THREADS", threads)?,
        };
        Ok(Self {
            explicit: options.optimize,
            variable: if options.optimize.is_none() { optimize_variable()? } else { None },
            switches: Switches {
                passes: or_variable(&options.passes, "PELLUCID_PASSES", FromStr::from_str)?
                    .unwrap_or_default(),
                limit: or_variable(&options.limit, "PELLUCID_OPT_LIMIT", FromStr::from_str)?
                    .unwrap_or_default(),
            },
            threads: threads.unwrap_or_else(available),
            isa: Isa::best(or_variable(&options.isa, "PELLUCID_ISA", FromStr::from_str)?),
            perf_map: or_variable(&options.perf_map, "PELLUCID_PERF_MAP", switch)?.unwrap_or(false),
        })
    }

    /// Whether to optimize on this thread, and what says so.
    pub fn optimize(&self) -> (bool, &'static str) {
        match (self.explicit, thread_setting(), self.variable) {
            (Some(enabled), ..) => (enabled, "the options"),
            (_, Some(enabled), _) => (enabled, "the thread's setting"),
            (.., Some(enabled)) => (enabled, "PELLUCID_OPTIMIZE"),
            _ => (true, "the default"),
        }
    }
}

/// Reads `1`, `true`, `on` or `yes`, and `0`, `false`, `off` or `no`, in any case.
pub fn parse_switch(text: &str) -> Option<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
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

pub(crate) fn optimize_variable() -> Result<Option<bool>, Error> {
    variable("PELLUCID_OPTIMIZE", switch)
}

fn or_variable<T: Clone, E: Display>(
    option: &Option<T>,
    name: &str,
    parse: fn(&str) -> Result<T, E>,
) -> Result<Option<T>, Error> {
    if option.is_some() { Ok(option.clone()) } else { variable(name, parse) }
}

/// An empty variable counts as unset.
fn variable<T, E: Display>(
    name: &str,
    parse: fn(&str) -> Result<T, E>,
) -> Result<Option<T>, Error> {
    let text = std::env::var_os(name).unwrap_or_default();
    match text.to_string_lossy().trim() {
        "" => Ok(None),
        text => parse(text).map(Some).map_err(|error| Error::setting(name, error)),
    }
}
