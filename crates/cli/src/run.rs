//! `pellucid run`.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use itertools::Itertools;
use pellucid::{
    FileSink, Graph, Inputs, Level, LocatedValue, Location, Model, NanOrigin, Plan, Run,
};
use pellucid::{Statistics, Tap, Tensors, Tracer};
use pellucid_tensor::files::Format;
use serde_json::json;

use crate::flags::{ModelFlags, seconds};
use crate::output::{notice, number, print, print_json, progress, table};
use crate::{Result, Status};

/// The elements of an output are printed if it has no more than these.
const SHOWN_ELEMENTS: usize = 10;

/// The names that ExecuTorch's runner writes, and its tools look for.
const DEFAULT_DUMP: &str = "etdump.etdp";
const DEFAULT_BUFFER: &str = "debug_output.bin";

#[derive(clap::Args)]
pub struct Args {
    /// Write the outputs to an .npz or .safetensors file, keyed by name
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Run this many times; a dump gets a block for each
    #[arg(long, value_name = "N", default_value = "1")]
    runs: NonZeroUsize,
    /// Use the reference interpreter
    #[arg(long, conflicts_with_all = ["DumpFlags", "check_nan"])]
    reference: bool,
    /// Name the first node that makes a NaN or an infinity, and exit 1 if there is one
    #[arg(long)]
    check_nan: bool,
    /// End a run that takes longer than this
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelFlags,
    #[command(flatten)]
    dump: DumpFlags,
}

#[derive(clap::Args, Default, PartialEq)]
#[command(next_help_heading = "Dump")]
struct DumpFlags {
    /// Write an ETDump, with timings alone unless more is asked [default: etdump.etdp]
    #[arg(long, alias = "etdump_path", value_name = "FILE")]
    etdump_path: Option<PathBuf>,
    /// Also record the model's outputs
    #[arg(long, alias = "dump_outputs")]
    dump_outputs: bool,
    /// Also record every intermediate value, and the outputs
    #[arg(long, alias = "dump_intermediate_outputs")]
    dump_intermediate_outputs: bool,
    /// Where the tensors' bytes go [default: the dump's name with .bin added; for etdump.etdp,
    /// debug_output.bin]
    #[arg(long, alias = "debug_output_path", value_name = "FILE")]
    debug_output_path: Option<PathBuf>,
    /// A cap on those bytes
    #[arg(long, alias = "debug_buffer_size", value_name = "BYTES")]
    debug_buffer_size: Option<u64>,
    /// Record only these values: handle:10-20, op:Softmax, name:REGEX, module:REGEX, kernels
    /// or exact; repeatable
    #[arg(long = "tap", value_name = "SELECTOR")]
    taps: Vec<Tap>,
}

impl Args {
    pub fn run(&self) -> Result<Status> {
        let records = self.dump != DumpFlags::default();
        let records_tensors = self.dump.level() != Level::Timings;
        self.model
            .paths()?
            .writes_tensors("--output", self.output.as_ref())?
            .writes("--etdump-path", records.then(|| self.dump.path()))
            .writes("--debug-output-path", records_tensors.then(|| self.dump.buffer()))
            .check()?;
        let graph = self.model.graph()?;
        if let Some(path) = &self.output {
            Format::holding(path, graph.outputs().len())?;
        }
        let model = (!self.reference).then(|| self.model.compile(&graph)).transpose()?;
        let feed = self.model.feed(model.as_ref().map_or(graph.inputs(), Model::inputs))?;
        let inputs = &feed.as_inputs();
        let outputs = match &model {
            None => self.interpret(&graph, inputs)?,
            Some(model) if records => self.record(model, inputs)?,
            Some(model) => self.repeat(|| model.run_with(inputs, self.timed(Run::new())))?,
        };
        if self.check_nan {
            for (name, _) in feed.iter().filter(|(_, fed)| Statistics::of(fed.view()).nans > 0) {
                notice(format_args!(
                    "warning: input {name:?} holds NaN, which no node is blamed for"
                ));
            }
        }
        if let Some(path) = &self.output {
            outputs.write(path)?;
        }
        let origin = match model.filter(|_| self.check_nan) {
            Some(model) => model.check_nan_with(inputs, self.timed(Run::new()))?,
            None => None,
        };
        self.report(&outputs, origin.as_ref())?;
        Ok(if origin.is_some() { Status::Differs } else { Status::Done })
    }

    /// With the draws that the runs of a compiled model would have.
    fn interpret(&self, graph: &Graph, inputs: &Inputs<'_>) -> Result<Tensors> {
        let seed = self.model.engine.seed;
        let recorded = self.model.recorded()?.and_then(|run| run.draws).filter(|_| seed.is_none());
        let mut draws = recorded.map_or_else(|| pellucid::first_draws(seed), Ok)?;
        self.repeat(|| {
            let run = self.timed(Run::new().draws(draws));
            draws.run += 1;
            graph.interpret_with(inputs, run)
        })
    }

    fn timed<'a>(&self, run: Run<'a>) -> Run<'a> {
        let deadline = self.timeout.and_then(|timeout| Instant::now().checked_add(timeout));
        deadline.into_iter().fold(run, Run::deadline)
    }

    fn repeat(&self, mut run: impl FnMut() -> pellucid::Result<Tensors>) -> Result<Tensors> {
        for _ in progress(self.runs.get()).wrap_iter(1..self.runs.get()) {
            run()?;
        }
        Ok(run()?)
    }

    fn record(&self, model: &Model, inputs: &Inputs<'_>) -> Result<Tensors> {
        let flags = &self.dump;
        let (path, buffer) = (flags.path(), flags.buffer());
        explain_taps(&model.plan_for(inputs)?, &flags.taps)?;
        let sink = FileSink::create(&buffer)?.with_cap(flags.debug_buffer_size.unwrap_or(u64::MAX));
        let mut tracer = Tracer::with_sink(flags.level(), sink);
        let outputs = self.repeat(|| model.run_with(inputs, self.timed(Run::traced(&mut tracer))));

        // What a run recorded before it failed is what tells why.
        if tracer.runs() > 0 {
            tracer.save(path)?;
            match pellucid::DataSink::used_bytes(tracer.sink()) {
                0 => notice(format_args!("wrote {}", path.display())),
                bytes => notice(format_args!(
                    "wrote {}, and {bytes} bytes of tensors to {}",
                    path.display(),
                    buffer.display()
                )),
            }
        }
        if let Some(overflow) = tracer.overflow() {
            notice(format_args!("warning: {overflow}"));
        }
        outputs
    }

    fn report(&self, outputs: &Tensors, origin: Option<&NanOrigin>) -> Result<()> {
        let summaries = outputs.iter().map(|(name, t)| (name, t, Statistics::of(t.view())));
        if self.json {
            let outputs = summaries.map(|(name, tensor, statistics)| {
                let (dtype, shape) = (tensor.dtype(), tensor.shape());
                json!({"name": name, "dtype": dtype, "shape": shape, "statistics": statistics})
            });
            return print_json(&json!({"outputs": outputs.collect_vec(), "nan_origin": origin}));
        }
        let rows = summaries.map(|(name, tensor, held)| {
            let ty = format!("{}{:?}", tensor.dtype(), tensor.shape());
            let figures = [held.min, held.max, held.mean, held.nans as f64, held.infinities as f64];
            [name.to_owned(), ty].into_iter().chain(figures.map(number)).collect()
        });
        print(table(&["output", "type", ">min", ">max", ">mean", ">nan", ">inf"], rows))?;
        for (name, tensor) in outputs.iter().filter(|(_, tensor)| tensor.len() <= SHOWN_ELEMENTS) {
            print(format_args!(
                "{name:?} = [{}]",
                tensor.to_f64().into_iter().map(number).join(", ")
            ))?;
        }
        match origin {
            Some(origin) => print(origin),
            None if self.check_nan => {
                print("no node makes a NaN or an infinity from finite inputs")
            }
            None => Ok(()),
        }
    }
}

/// Tells why a selector gives fewer values than it seems to ask for.
fn explain_taps(plan: &Plan, taps: &[Tap]) -> Result<()> {
    for tap in taps {
        if plan.values(std::slice::from_ref(tap))?.is_empty() {
            notice(format_args!("warning: --tap {tap} selects no value"));
        }
    }
    for LocatedValue { handle, name, location, .. } in plan.values(taps)? {
        if let Location::Gone { pass, reason } = location {
            notice(format_args!("{name:?} (handle {handle}) was removed by {pass}: {reason}"));
        }
    }
    Ok(())
}

impl DumpFlags {
    fn path(&self) -> &Path {
        self.etdump_path.as_deref().unwrap_or(Path::new(DEFAULT_DUMP))
    }

    fn buffer(&self) -> PathBuf {
        match &self.debug_output_path {
            Some(buffer) => buffer.clone(),
            None if self.path().ends_with(DEFAULT_DUMP) => {
                self.path().with_file_name(DEFAULT_BUFFER)
            }
            None => self.path().with_added_extension("bin"),
        }
    }

    fn level(&self) -> Level {
        match self {
            Self { taps, .. } if !taps.is_empty() => {
                let outputs = self.dump_outputs || self.dump_intermediate_outputs;
                Level::Taps(taps.iter().cloned().chain(outputs.then_some(Tap::Outputs)).collect())
            }
            Self { dump_intermediate_outputs: true, .. } => Level::Intermediates,
            Self { dump_outputs: true, .. } => Level::Outputs,
            _ => Level::Timings,
        }
    }
}
