//! `pellucid diff`, `bisect` and `reduce`.

use std::fmt::Display;
use std::path::PathBuf;

use itertools::Itertools;
use pellucid::inspect::{
    Against, Comparison, DiffOptions, Finding, Hunt, Inspector, Tolerance, diff_dumps,
};
use pellucid::{Graph, Model, Port, Tap, Tensors};
use serde::Serialize;

use crate::flags::ModelFlags;
use crate::inspect::{ReportFlags, busy, open, with_record, wrote};
use crate::output::{print, print_json};
use crate::{Result, Status, inputs};

/// What the three commands work on.
#[derive(clap::Args)]
struct HuntFlags {
    /// Relative tolerance [default: by dtype]
    #[arg(long, value_parser = bound)]
    rtol: Option<f64>,
    /// Absolute tolerance [default: rtol times each tensor's root mean square]
    #[arg(long, value_parser = bound)]
    atol: Option<f64>,
    #[command(flatten)]
    model: ModelFlags,
}

fn bound(text: &str) -> Result<f64, &'static str> {
    let number = text.parse().ok().filter(|number| (0.0..f64::INFINITY).contains(number));
    number.ok_or("expected a finite number, 0 or more")
}

impl HuntFlags {
    fn tolerance(&self) -> Tolerance {
        let mut tolerance = Tolerance::default();
        (tolerance.rtol, tolerance.atol) = (self.rtol, self.atol);
        tolerance
    }

    fn compiled(&self, graph: &Graph) -> Result<Model> {
        Ok(Model::new(graph, &self.model.options()?.lazy(true))?)
    }

    fn hunt(&self) -> Result<Hunt<'static>> {
        let model = self.compiled(&self.model.graph()?)?;
        self.start(Hunt::new(&model, &self.model.feed(model.inputs())?.as_inputs())?)
    }

    /// A hunt on each set of inputs.
    fn hunt_on_all(&self) -> Result<Hunt<'static>> {
        let model = self.compiled(&self.model.graph()?)?;
        let sets = self.sets(model.inputs())?;
        let hunt = Hunt::new(&model, &sets[0].as_inputs())?;
        self.start(sets[1..].iter().try_fold(hunt, |hunt, set| hunt.also(&set.as_inputs()))?)
    }

    /// The `--input` files as one set of inputs or, if they repeat an input, as several of equally
    /// many files.
    fn sets(&self, ports: &[Port]) -> Result<Vec<Tensors>> {
        let (files, limits) = (&self.model.inputs, self.model.engine.limits()?);
        let is_whole = |set: &Tensors| {
            set.iter().map(|(name, _)| name).all_unique()
                && ports.iter().all(|port| port.optional || set.get(&port.name).is_ok())
        };
        for size in (1..files.len()).filter(|&size| files.len().is_multiple_of(size)) {
            let sets = files.chunks(size).map(|files| inputs::read(files, ports, &limits));
            if let Some(sets) = sets.map(|set| set.ok().filter(is_whole)).collect() {
                return Ok(sets);
            }
        }
        Ok(vec![self.model.feed(ports)?])
    }

    /// Its progress bar goes away when it is dropped.
    fn start(&self, hunt: Hunt<'static>) -> Result<Hunt<'static>> {
        let bar = busy("compiling")?;
        Ok(hunt.tolerance(self.tolerance()).on_progress(move |progress| {
            bar.update(|state| {
                state.set_len(progress.total as u64);
                state.set_pos(progress.done as u64);
            });
            bar.set_message(progress.stage);
        }))
    }
}

fn report(result: &(impl Display + Serialize), json: bool) -> Result<()> {
    if json { print_json(result) } else { print(result) }
}

#[derive(clap::Args)]
#[command(override_usage = "pellucid diff [OPTIONS] [MODEL]
       pellucid diff [OPTIONS] TRUSTED.etdp OTHER.etdp")]
pub struct Diff {
    /// Compare with a trusted .onnx or .pt2 model, or with the values in an .npz, a .safetensors
    /// or a dump [default: the reference interpreter]
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
    /// Rank the layers by their effect on the outputs, against a trusted model
    #[arg(long, requires = "against")]
    rank: bool,
    /// Compare only these values, and the outputs: handle:10-20, op:Softmax, name:REGEX,
    /// module:REGEX, kernels or exact; repeatable
    #[arg(long = "tap", value_name = "SELECTOR")]
    taps: Vec<Tap>,
    /// The tensors' bytes of each dump, in order, unless they are where the dump says
    #[arg(long, alias = "debug_output_path", value_name = "FILE")]
    debug_output_path: Vec<PathBuf>,
    /// The ETRecord of each dump of ExecuTorch's, in order
    #[arg(long, value_name = "FILE")]
    etrecord: Vec<PathBuf>,
    #[command(flatten)]
    hunt: HuntFlags,
    /// A dump to compare with the one that is given in place of MODEL
    #[arg(value_name = "OTHER.etdp", conflicts_with_all = ["against", "inputs", "taps"], help_heading = None)]
    other: Option<PathBuf>,
    #[command(flatten)]
    report: ReportFlags,
}

impl Diff {
    pub fn run(&self) -> Result<Status> {
        let tables = self.report.tables()?;
        let paths =
            self.hunt.model.paths()?.reads(&self.against).reads(&self.other).reads(&self.etrecord);
        paths.reads(&self.debug_output_path).writes("--html", self.report.html.as_ref()).check()?;
        let comparison = self.compare()?;
        if let Some(path) = &self.report.html {
            comparison.save_html(path)?;
            wrote(path);
        }
        match self.report.json {
            true => print_json(&comparison),
            false => print(comparison.to_text(&tables)),
        }?;
        Ok(if comparison.diverges { Status::Differs } else { Status::Done })
    }

    fn compare(&self) -> Result<Comparison> {
        let (mut buffers, mut records) = (self.debug_output_path.iter(), self.etrecord.iter());
        let mut dump = |path: &PathBuf| -> Result<_> {
            let inspector = open(path, buffers.next())?;
            let record = if inspector.is_of_executorch() { records.next() } else { None };
            with_record(inspector, record)
        };
        let (first, against) = match (&self.hunt.model.model, &self.other, &self.against) {
            (Some(first), Some(second), _) => {
                (Some(dump(first)?), Against::Dump(dump(second)?.into()))
            }
            (.., Some(file)) if Inspector::is_dump(file) => {
                let replayed = self.hunt.model.run_of(file);
                let theirs = replayed.into_iter().try_fold(dump(file)?, Inspector::only_run)?;
                (None, Against::Dump(theirs.into()))
            }
            (.., Some(file)) if Against::is_model(file) => {
                let graph = Graph::load_with(file, &self.hunt.model.engine.limits()?)?;
                (None, Against::from(&self.hunt.compiled(&graph)?))
            }
            (.., Some(file)) => (None, Against::file(file)?),
            _ => (None, Against::Reference),
        };
        if buffers.next().is_some() {
            Err("--debug-output-path: expected a dump for it to belong to, found none")?;
        } else if records.next().is_some() {
            Err("--etrecord: expected a dump of ExecuTorch's for it to belong to, found none")?;
        }
        if let (Some(first), Against::Dump(second)) = (first, &against) {
            let (_bar, mut options) = (busy("comparing the dumps")?, DiffOptions::default());
            options.tolerance = self.hunt.tolerance();
            return Ok(diff_dumps(&first, second, &options)?);
        }
        let hunt = self.hunt.hunt_on_all()?.rank(self.rank);
        Ok(self.taps.iter().cloned().fold(hunt, Hunt::tap).diff(&against)?)
    }
}

#[derive(clap::Args)]
pub struct Bisect {
    /// A shell command that fails when the fault shows; it is run with PELLUCID_OPT_LIMIT set
    #[arg(long, value_name = "CMD", conflicts_with_all = ["rtol", "atol"])]
    command: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    hunt: HuntFlags,
}

impl Bisect {
    pub fn run(&self) -> Result<Status> {
        let bisection = match &self.command {
            Some(command) => self.hunt.hunt()?.bisect_command(command)?,
            None => self.hunt.hunt()?.bisect()?,
        };
        report(&bisection, self.json)?;
        let clean = bisection.finding == Finding::Passes;
        let clean = clean && bisection.unoptimized_divergence.is_none();
        Ok(if clean { Status::Done } else { Status::Differs })
    }
}

#[derive(clap::Args)]
pub struct Reduce {
    /// The backend-test folder to write
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// A shell command that fails on a backend-test folder, which is its $1 or else its last
    /// argument [default: diff]
    #[arg(long, value_name = "CMD")]
    command: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    hunt: HuntFlags,
}

impl Reduce {
    pub fn run(&self) -> Result<Status> {
        self.hunt.model.paths()?.check_writes_test("--out", &self.out)?;
        let reduction = match &self.command {
            Some(command) => self.hunt.hunt()?.reduce_command(command)?,
            None => self.hunt.hunt()?.reduce()?,
        };
        reduction.save(&self.out)?;
        wrote(&self.out);
        report(&reduction, self.json)?;
        Ok(Status::Done)
    }
}
