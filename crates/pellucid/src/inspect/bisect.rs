//! Compiling a model with more and fewer rewrites, until the one at fault is found.

use std::sync::Arc;

use pellucid_etdump::Manifest;
use pellucid_etdump::manifest::Rewrite;
use pellucid_inspect::{Trial, first_failing};

use super::{Against, Bisection, Culprit, DiffOptions, Finding, Hunt, InspectError, Progress};
use super::{Subject, Tolerance, is_fault};
use crate::{Error, OptLimit, Options, PassFilter, Result, Run, Tensors};

/// A limit that no compilation reaches, and that a script can still compare with a number.
const NO_LIMIT: usize = 1_000_000_000;

impl Hunt<'_> {
    /// Finds the first rewrite after which the outputs differ from those of the unoptimized run,
    /// in about log2(N) compilations. A tolerance of zero finds the first that changes a bit.
    pub fn bisect(&mut self) -> Result<Bisection> {
        let (search, tolerance) = (Search::new(&self.subject)?, self.options.tolerance);
        let unoptimized = search.variant(&search.setting(0))?;
        let expected = unoptimized.run(Run::new())?;
        let mut fails = |setting: &Setting| match search.variant(setting)?.run(Run::new()) {
            Ok(outputs) => Ok(!agree(&expected, &outputs, tolerance)),
            Err(error) if is_fault(&error) => Ok(true),
            Err(error) => Err(error),
        };
        let rewrites = &search.manifest.rewrites;
        let mut bisection = match fails(&search.setting(rewrites.len()))? {
            true => search.narrow(rewrites, &mut fails, &mut self.progress)?,
            false => Bisection::new(Finding::Passes, rewrites.len(), 0),
        };
        bisection.trials += 1;

        // The user's tolerance is for rewrites; under none at all, the reference always differs.
        let options = DiffOptions::default();
        let comparison = unoptimized.diff(&Against::Reference, &options, &mut self.progress)?;
        bisection.unoptimized_divergence = comparison.first_divergence.map(|_| comparison.verdict);
        Ok(bisection)
    }

    /// Finds the first rewrite after which a shell command fails. It is run with
    /// `PELLUCID_OPT_LIMIT` set, so it may be any program that compiles this model.
    pub fn bisect_command(&mut self, command: &str) -> Result<Bisection> {
        let search = Search::new(&self.subject)?;
        let run = |setting: &Setting, log: Option<&str>| -> Result<Trial> {
            search.subject.case.interrupt.check()?;
            let mut variables = search.variables(setting);
            variables.extend(log.map(|log| ("PELLUCID_LOG", log.to_owned())));
            Ok(Trial::run(command, &variables)?)
        };

        // The program may fix other sizes than we do, so its own log tells what its rewrites are.
        (self.progress)(Progress::new("running the command", 0, 1));
        let survey = run(&search.setting(NO_LIMIT), Some(">*"))?;
        let ours = &search.manifest.rewrites;
        let logged = survey.compilations()?.into_iter();
        let logged = logged.max_by_key(|theirs| (theirs == ours, theirs.len()));
        let rewrites = logged.as_ref().unwrap_or(ours);
        if !survey.failed {
            return Ok(Bisection::new(Finding::Passes, rewrites.len(), 1));
        }

        let mut failure = None;
        let mut fails = |setting: &Setting| {
            let trial = run(setting, None)?;
            if trial.failed && setting.limit != NO_LIMIT {
                failure = Some(trial.last_lines()?);
            }
            Ok(trial.failed)
        };
        let mut bisection = match fails(&search.setting(0))? {
            true => Bisection::new(Finding::FailsUnoptimized, rewrites.len(), 0),
            false => search.narrow(rewrites, &mut fails, &mut self.progress)?,
        };
        bisection.trials += 2;
        bisection.command_output = failure.unwrap_or_default();
        Ok(bisection)
    }
}

fn agree(expected: &Tensors, found: &Tensors, tolerance: Tolerance) -> bool {
    let mut pairs = expected.tensors().iter().zip(found.tensors());
    match tolerance == Tolerance::new(0.0, 0.0) {
        true => expected == found,
        false => pairs.all(|(a, b)| tolerance.accepts_accumulated(a.view(), b.view())),
    }
}

/// The switches of one trial.
struct Setting {
    passes: PassFilter,
    limit: usize,
}

struct Search<'a> {
    subject: &'a Subject,
    options: Options,
    /// Of the compilation with every rewrite.
    manifest: Arc<Manifest>,
    passes: PassFilter,
}

impl<'a> Search<'a> {
    fn new(subject: &'a Subject) -> Result<Self> {
        let options = subject.options().optimize(true);
        let whole = Subject::new(subject.case.clone(), options.clone())?;
        let views = whole.case.inputs.iter().map(|input| Some(input.as_ref()?.view()));
        let manifest = whole.model.engine().plan_for(&Vec::from_iter(views))?.manifest().clone();

        // The manifest has the switches with the environment filled in.
        let switch = |name| {
            let found = manifest.options.iter().find(|option| option.0 == name);
            found.map_or("", |option| &option.1)
        };
        let setting = |name: &str, message| Error::Setting { name: name.into(), message };
        if let limit = switch("opt_limit")
            && limit.contains('=')
        {
            let message = format!("expected one count or none when bisecting, found {limit:?}");
            return Err(setting("opt_limit", message));
        }
        let passes = options.engine.passes.clone().map_or_else(|| switch("passes").parse(), Ok);
        let passes = passes.map_err(|error| setting("passes", error.to_string()))?;
        Ok(Self { subject, options, manifest, passes })
    }

    fn setting(&self, limit: usize) -> Setting {
        Setting { passes: self.passes.clone(), limit }
    }

    fn variant(&self, Setting { passes, limit }: &Setting) -> Result<Subject> {
        let options = self.options.clone().passes(passes.clone());
        Subject::new(self.subject.case.clone(), options.opt_limit(OptLimit::first(*limit)))
    }

    fn variables(&self, Setting { passes, limit }: &Setting) -> Vec<(&'static str, String)> {
        let engine = &self.options.engine;
        let mut variables = vec![
            ("PELLUCID_OPTIMIZE", "1".to_owned()),
            ("PELLUCID_PASSES", passes.to_string()),
            ("PELLUCID_OPT_LIMIT", limit.to_string()),
        ];
        variables.extend(engine.threads.map(|count| ("PELLUCID_THREADS", count.to_string())));
        variables.extend(engine.isa.map(|isa| ("PELLUCID_ISA", isa.name().to_owned())));
        variables
    }

    /// Finds the culprit among `rewrites`, given that the check passes with none of them and fails
    /// with no limit.
    fn narrow(
        &self,
        rewrites: &[Rewrite],
        fails: &mut dyn FnMut(&Setting) -> Result<bool>,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Bisection> {
        let (count, mut trials) = (rewrites.len(), 0);
        let mut fails = |setting: &Setting| {
            trials += 1;
            fails(setting)
        };
        let number = first_failing(count + 1, &mut |limit| fails(&self.setting(limit)), progress)?;
        let rewrite = rewrites.get(number - 1);
        let rewrite = rewrite.ok_or(InspectError::OtherRewrites { known: count })?;

        // Without the pass, another may make the same mistake, so that is tried before it is told.
        let mut known = pellucid_runtime::PASSES.iter().chain(&self.options.engine.extra_passes);
        let pass = known.find(|pass| pass.name == rewrite.pass);
        let without = pass.map(|pass| self.passes.clone().without(pass.name));
        let avoid = match without.map(|passes| Setting { passes, limit: NO_LIMIT }) {
            Some(setting) if !fails(&setting)? => format!("PELLUCID_PASSES={}", setting.passes),
            _ => format!("PELLUCID_OPT_LIMIT={}", number - 1),
        };

        let [before, after] = match rewrites == self.manifest.rewrites {
            true => [self.graph(number - 1)?, self.graph(number)?],
            false => Default::default(),
        };
        let mut bisection = Bisection::new(Finding::Rewrite, count, trials);
        bisection.culprit = Some(Culprit::new(rewrite, &self.manifest, [&before, &after], avoid));
        Ok(bisection)
    }

    fn graph(&self, limit: usize) -> Result<String> {
        let variant = self.variant(&self.setting(limit))?;
        Ok(variant.model.plan_for(&variant.inputs())?.to_string())
    }
}
