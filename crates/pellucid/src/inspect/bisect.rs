//! Compiling a model with more and fewer rewrites, until the one at fault is found.

use std::sync::Arc;

use itertools::Itertools;
use pellucid_etdump::Manifest;
use pellucid_inspect::{Trial, first_failing, is_quantizer};

use super::{Against, Bisection, Culprit, DiffOptions, Finding, Hunt, InspectError, Progress};
use super::{Gap, Subject, Tolerance, is_fault};
use crate::{Error, OptLimit, Options, PassFilter, Result, Run, Tensor, Tensors};

/// A limit that no compilation reaches, and that a script can still compare with a number.
const NO_LIMIT: usize = 1_000_000_000;

impl Hunt<'_> {
    /// Finds the first rewrite after which the outputs differ from those of the unoptimized run,
    /// in about log2(N) compilations. A tolerance of zero finds the first that changes a bit.
    ///
    /// A quantizer turns a change of one bit into a whole step. So under the default tolerance, the
    /// outputs of a model that has one differ only if [`diff`](Self::diff) blames a node too.
    pub fn bisect(&mut self) -> Result<Bisection> {
        let (search, tolerance) = (Search::new(&self.subject)?, self.options.tolerance);
        let unoptimized = search.variant(&search.setting(0))?;
        let expected = unoptimized.run(Run::new())?;
        let quantizes = search.manifest.nodes.iter().any(|node| is_quantizer(&node.op));
        let (options, mut rounding) = (DiffOptions::default(), Vec::new());
        let mut check = |setting: &Setting| {
            let variant = search.variant(setting)?;
            let lines = match variant.run(Run::new()) {
                Ok(outputs) => differences(&expected, &outputs, tolerance),
                Err(error) if is_fault(&error) => return Ok(Some(vec![error.to_string()])),
                Err(error) => return Err(error),
            };
            if lines.is_some() && quantizes && tolerance.is_default() {
                let found = variant.diff(&Against::Reference, &options, &mut |_| {})?;
                if found.first_divergence.is_none() {
                    rounding = lines.unwrap_or_default();
                    return Ok(None);
                }
            }
            Ok(lines)
        };
        let mut bisection = match check(&search.setting(search.limit))? {
            Some(_) => search.narrow(&search.manifest, &mut check, &mut self.progress)?,
            None => Bisection::new(Finding::Passes, search.manifest.rewrites.len(), 0),
        };
        bisection.trials += 1;
        if bisection.finding == Finding::Passes {
            bisection.evidence = rounding;
        }

        // The user's tolerance is for rewrites; under none at all, the reference always differs.
        (self.progress)(Progress::new("running the reference", 0, 1));
        let run = Run::new().interrupted_by(unoptimized.case.interrupt.clone());
        let reference = unoptimized.model.graph().interpret_with(&unoptimized.inputs(), run)?;
        if differences(&reference, &expected, Tolerance::default()).is_some() {
            let found = unoptimized.diff(&Against::Reference, &options, &mut self.progress)?;
            bisection.unoptimized_divergence = found.first_divergence.map(|_| found.verdict);
        }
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
        let survey = run(&search.setting(search.limit), Some(">*"))?;
        let manifest = search.likeliest(survey.compilations()?);
        let mut check = |setting: &Setting| {
            let trial = run(setting, None)?;
            Ok(trial.failed.then(|| trial.last_lines()).transpose()?)
        };
        let mut bisection = Bisection::new(Finding::Passes, manifest.rewrites.len(), 1);
        if survey.failed {
            match check(&search.setting(0))? {
                Some(lines) => {
                    (bisection.finding, bisection.evidence) = (Finding::FailsUnoptimized, lines)
                }
                None => bisection = search.narrow(&manifest, &mut check, &mut self.progress)?,
            }
            bisection.trials += 1 + usize::from(bisection.culprit.is_some());
        }
        bisection.by_command = true;
        Ok(bisection)
    }
}

/// What tells that a check failed; `None` if it passed.
type Evidence = Option<Vec<String>>;

fn differences(expected: &Tensors, found: &Tensors, tolerance: Tolerance) -> Evidence {
    let agree = |a: &Tensor, b: &Tensor| match tolerance == Tolerance::new(0.0, 0.0) {
        true => a == b,
        false => tolerance.accepts_accumulated(a.view(), b.view()),
    };
    let pairs = expected.iter().zip(found.tensors()).filter(|((_, a), b)| !agree(a, b));
    let lines =
        pairs.map(|((name, a), b)| format!("{name:?}: {}", Gap::between(a.view(), b.view())));
    Some(lines.collect_vec()).filter(|lines| !lines.is_empty())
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
    limit: usize,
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
        let limit = match switch("opt_limit") {
            "" => NO_LIMIT,
            limit => limit.parse().map_err(|_| {
                setting("opt_limit", format!("expected one count when bisecting, found {limit:?}"))
            })?,
        };
        let passes = options.engine.passes.clone().map_or_else(|| switch("passes").parse(), Ok);
        let passes = passes.map_err(|error| setting("passes", error.to_string()))?;
        Ok(Self { subject, options, manifest, passes, limit })
    }

    /// The one of a program's compilations that is ours, or else the longest.
    fn likeliest(&self, logged: Vec<Manifest>) -> Manifest {
        let ours = Manifest::clone(&self.manifest);
        let is_our_model = |theirs: &Manifest| {
            theirs.nodes.iter().all(|node| ours.node(node.handle).is_some_and(|n| n.op == node.op))
        };
        let likeness =
            |m: &Manifest| (m.rewrites == ours.rewrites, is_our_model(m), m.rewrites.len());
        match logged.into_iter().max_by_key(likeness) {
            Some(theirs) if is_our_model(&theirs) => Manifest { rewrites: theirs.rewrites, ..ours },
            theirs => theirs.unwrap_or(ours),
        }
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

    /// Finds the culprit among the rewrites of `manifest`, given that the check passes with none of
    /// them and fails with all.
    fn narrow(
        &self,
        manifest: &Manifest,
        check: &mut dyn FnMut(&Setting) -> Result<Evidence>,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Bisection> {
        let rewrites = &manifest.rewrites;
        let (count, mut trials, mut evidence) = (rewrites.len(), 0, Vec::new());
        let mut check = |setting: &Setting| {
            trials += 1;
            check(setting)
        };
        let mut fails = |limit| {
            Ok::<_, Error>(check(&self.setting(limit))?.map(|why| evidence = why).is_some())
        };
        // One past the last, so that a command with more rewrites than are known does not mislead.
        let number = first_failing(count + 1, &mut fails, progress)?;
        let rewrite = rewrites.get(number - 1);
        let rewrite = rewrite.ok_or(InspectError::OtherRewrites { known: count })?;

        // Without the pass, another may make the same mistake, so that is tried before it is told.
        let mut known = pellucid_runtime::PASSES.iter().chain(&self.options.engine.extra_passes);
        let pass = known.find(|pass| pass.name == rewrite.pass);
        let without = pass.map(|pass| self.passes.clone().without(pass.name));
        let avoid = match without.map(|passes| Setting { passes, limit: self.limit }) {
            Some(setting) if check(&setting)?.is_none() => {
                format!("PELLUCID_PASSES={}", setting.passes)
            }
            _ => format!("PELLUCID_OPT_LIMIT={}", number - 1),
        };

        let [before, after] = match *rewrites == self.manifest.rewrites {
            true => [self.graph(number - 1)?, self.graph(number)?],
            false => Default::default(),
        };
        let mut bisection = Bisection::new(Finding::Rewrite, count, trials);
        bisection.evidence = evidence;
        bisection.culprit = Some(Culprit::new(rewrite, manifest, [&before, &after], avoid));
        Ok(bisection)
    }

    fn graph(&self, limit: usize) -> Result<String> {
        let variant = self.variant(&self.setting(limit))?;
        Ok(variant.model.plan_for(&variant.inputs())?.to_string())
    }
}
