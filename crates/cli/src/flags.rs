//! The flags that the commands share.

use std::path::{Path, PathBuf};
use std::time::Duration;

use pellucid::inspect::{Inspector, RecordedRun};
use pellucid::{Graph, Isa, Limits, Model, OptLimit, Options, PassFilter, Port, Tensors};

use crate::output::notice;
use crate::paths::Paths;
use crate::{Result, inputs, random};

// Copies of those in examples/digits, because a package holds only its own folder.
const DIGITS_MODEL: &[u8] = include_bytes!("../digits/model.onnx");
const DIGITS_INPUT: &[u8] = include_bytes!("../digits/input.npy");

/// How models are compiled. Each flag beats its environment variable.
#[derive(clap::Args)]
#[command(next_help_heading = "Compilation")]
pub struct EngineFlags {
    /// Whether the graph is rewritten at all: on or off [env: PELLUCID_OPTIMIZE]
    #[arg(long, value_name = "SWITCH", value_parser = switch)]
    optimize: Option<bool>,
    /// The same as --optimize off
    #[arg(long, conflicts_with = "optimize")]
    no_optimize: bool,
    /// Only these passes (a,b), or all but these (-a,-b) [env: PELLUCID_PASSES]
    #[arg(long, value_name = "LIST", allow_hyphen_values = true)]
    passes: Option<PassFilter>,
    /// Only the first N rewrites, or of each pass (a=N:b=M) [env: PELLUCID_OPT_LIMIT]
    #[arg(long, value_name = "N")]
    opt_limit: Option<OptLimit>,
    /// Threads for one run [env: PELLUCID_THREADS]
    #[arg(long, value_name = "N")]
    threads: Option<usize>,
    /// The widest instruction set: portable, avx2, avx512, amx or neon [env: PELLUCID_ISA]
    #[arg(long)]
    isa: Option<Isa>,
    /// Fix a named dimension of the inputs; repeatable
    #[arg(long = "dim", value_name = "NAME=SIZE", value_parser = named_size)]
    dims: Vec<(String, usize)>,
    /// Change a limit: nodes, rank, nesting, run_memory or zip_expansion; repeatable
    /// [env: PELLUCID_LIMITS]
    #[arg(long = "limit", value_name = "NAME=N")]
    limits: Vec<String>,
    /// The seed of random operators that have none of their own [env: PELLUCID_SEED]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// Name the kernels for Linux perf [env: PELLUCID_PERF_MAP]
    #[arg(long)]
    perf_map: bool,
}

impl EngineFlags {
    pub fn limits(&self) -> Result<Limits> {
        Ok(Limits::from_environment()?.with("--limit", &self.limits.join(","))?)
    }

    pub fn options(&self) -> Result<Options> {
        let mut options = Options::new().limits(self.limits()?);
        options = self.dims.iter().fold(options, |options, (name, size)| options.dim(name, *size));
        options = self.optimize.into_iter().fold(options, Options::optimize);
        options = self.no_optimize.then_some(false).into_iter().fold(options, Options::optimize);
        options = self.passes.iter().cloned().fold(options, Options::passes);
        options = self.opt_limit.iter().cloned().fold(options, Options::opt_limit);
        options = self.threads.into_iter().fold(options, Options::threads);
        options = self.seed.into_iter().fold(options, Options::seed);
        options = self.isa.into_iter().fold(options, Options::isa);
        Ok(if self.perf_map { options.perf_map(true) } else { options })
    }
}

/// A model, its inputs and how it is compiled.
#[derive(clap::Args)]
pub struct ModelFlags {
    /// An .onnx or .pt2 file [default: a built-in classifier of digits, with its input]
    pub model: Option<PathBuf>,
    /// An .npz, .npy, .safetensors or .pb file, or a dump of PELLUCID_DUMP's; repeatable
    /// [default: seeded random inputs]
    #[arg(long = "input", value_name = "[NAME=]FILE")]
    pub inputs: Vec<PathBuf>,
    /// Which of that dump's runs to make again, numbered from 0 [default: 0]
    #[arg(long, value_name = "N", requires = "inputs")]
    run: Option<usize>,
    #[command(flatten)]
    pub engine: EngineFlags,
}

impl ModelFlags {
    /// The files that these flags have a command read.
    pub fn paths(&self) -> Result<Paths> {
        let inputs = self.inputs.iter().map(|argument| inputs::split(argument).1);
        Ok(Paths::within(self.engine.limits()?).reads(&self.model).reads(inputs))
    }

    /// The run to make again, if the input is a dump.
    pub fn recorded(&self) -> Result<Option<RecordedRun>> {
        match (&self.inputs[..], self.run) {
            ([dump], run) if Inspector::is_dump(dump) => {
                let found = Inspector::open(dump)?.recorded_run(run.unwrap_or(0));
                Ok(Some(found.map_err(|error| format!("{}: {error}", dump.display()))?))
            }
            (_, Some(_)) => Err("--run: expected a dump as the only --input")?,
            _ => Ok(None),
        }
    }

    /// Which of this dump's runs is made again, if it is the input.
    pub fn run_of(&self, dump: &Path) -> Option<usize> {
        let is_input = |input| same_file::is_same_file(input, dump).unwrap_or(false);
        self.inputs.iter().any(is_input).then(|| self.run.unwrap_or(0))
    }

    pub fn options(&self) -> Result<Options> {
        Ok(self.recorded()?.iter().try_fold(self.engine.options()?, Options::repeating)?)
    }

    pub fn graph(&self) -> Result<Graph> {
        let limits = self.engine.limits()?;
        Ok(match &self.model {
            Some(path) => Graph::load_with(path, &limits)?,
            None => Graph::from_bytes_with(DIGITS_MODEL, &limits)?,
        })
    }

    pub fn load(&self) -> Result<Model> {
        match &self.model {
            Some(path) => self.options()?.load(path).map_err(|error| self.blame(error)),
            None => self.compile(&self.graph()?),
        }
    }

    pub fn compile(&self, graph: &Graph) -> Result<Model> {
        Model::new(graph, &self.options()?).map_err(|error| self.blame(error))
    }

    /// Names the model in an error that is its fault, unless that names it already.
    fn blame(&self, error: pellucid::Error) -> Box<dyn std::error::Error> {
        let path = self.model.as_ref().map(|path| path.display().to_string()).unwrap_or_default();
        match error {
            pellucid::Error::Setting { .. } => error.into(),
            _ if error.to_string().starts_with(&path) => error.into(),
            _ => format!("{path}: {error}").into(),
        }
    }

    /// What is fed to a model with these inputs.
    pub fn feed(&self, ports: &[Port]) -> Result<Tensors> {
        if let Some(recorded) = self.recorded()? {
            return Ok(recorded.inputs.into_iter().collect());
        }
        if !self.inputs.is_empty() {
            return inputs::read(&self.inputs, ports, &self.engine.limits()?);
        }
        if self.model.is_none() && self.engine.dims.is_empty() {
            notice("no MODEL: using the built-in classifier of digits, with its input");
            let image = Tensors::from_bytes(DIGITS_INPUT)?.tensors().to_vec();
            return Ok(ports.iter().map(|port| &port.name).zip(image).collect());
        }
        let inputs = random::inputs(ports, &self.engine.dims, &self.engine.limits()?)?;
        notice(format_args!("no --input: using seeded random inputs ({})", random::list(&inputs)));
        Ok(inputs)
    }
}

fn switch(text: &str) -> Result<bool, &'static str> {
    pellucid::parse_switch(text).ok_or("expected 1, true, on, yes, 0, false, off or no")
}

fn named_size(text: &str) -> Result<(String, usize), &'static str> {
    let pair = text
        .trim_end_matches(',')
        .rsplit_once('=')
        .and_then(|(name, n)| Some((name.to_owned(), n.parse().ok()?)));
    pair.ok_or("expected a name, `=` and a whole number")
}

pub fn seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.ok_or("expected a number of seconds, 0 or more")
}
