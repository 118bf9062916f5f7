//! `pellucid diff`, `bisect` and `reduce`.

use std::fmt::Display;
use std::path::PathBuf;

use pellucid::Model;
use pellucid::inspect::{Against, Comparison, DiffOptions, Finding, Hunt, Tolerance, diff_dumps};
use serde::Serialize;

use crate::flags::ModelFlags;
use crate::inspect::{ReportFlags, busy, open, wrote};
use crate::output::{print, print_json};
use crate::{Result, Status};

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

    /// Its progress bar goes away when it is dropped.
    fn hunt(&self) -> Result<Hunt<'static>> {
        let model = Model::new(&self.model.graph()?, &self.model.engine.options()?.lazy(true))?;
        let hunt = Hunt::new(&model, &self.model.feed(model.inputs())?.as_inputs())?;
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
    /// Compare with the values in an .npz, a .safetensors or a dump, by name [default: the
    /// reference interpreter]
    #[arg(long, value_name = "FILE")]
    against: Option<PathBuf>,
    /// The tensors' bytes of each dump, in order, unless they are where the dump says
    #[arg(long, alias = "debug_output_path", value_name = "FILE")]
    debug_output_path: Vec<PathBuf>,
    #[command(flatten)]
    hunt: HuntFlags,
    /// A dump to compare with the one that is given in place of MODEL
    #[arg(value_name = "OTHER.etdp", conflicts_with_all = ["against", "inputs"], help_heading = None)]
    other: Option<PathBuf>,
    #[command(flatten)]
    report: ReportFlags,
}

impl Diff {
    pub fn run(&self) -> Result<Status> {
        let tables = self.report.tables()?;
        let paths = self.hunt.model.paths()?.reads(&self.against).reads(&self.other);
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
        Ok(if comparison.first_divergence.is_some() { Status::Differs } else { Status::Done })
    }

    fn compare(&self) -> Result<Comparison> {
        let against = match (&self.hunt.model.model, &self.other, &self.against) {
            (Some(first), Some(second), _) => {
                let _bar = busy("comparing the dumps")?;
                let first = open(first, self.debug_output_path.first())?;
                let second = open(second, self.debug_output_path.get(1))?;
                let mut options = DiffOptions::default();
                options.tolerance = self.hunt.tolerance();
                return Ok(diff_dumps(&first, &second, &options)?);
            }
            (.., Some(file)) => match self.debug_output_path.first() {
                None => Against::file(file)?,
                buffer => Against::Values(open(file, buffer)?.tensors()?),
            },
            _ if self.debug_output_path.is_empty() => Against::Reference,
            _ => Err("--debug-output-path: expected a dump for it to belong to, found none")?,
        };
        Ok(self.hunt.hunt()?.diff(&against)?)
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
