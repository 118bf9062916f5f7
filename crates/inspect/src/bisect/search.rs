//! Compiling a model with more and fewer rewrites, until the one at fault is found.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use itertools::{Itertools, izip};
use pellucid_etdump::Manifest;
use pellucid_runtime::{Error, OptLimit, Options, PassFilter};
use pellucid_source::{Node, Port};
use pellucid_tensor::{DType, Tensor};

use super::{Bisection, Culprit, Finding, first_failing};
use crate::command::Trial;
use crate::subject::Subject;
use crate::tolerance::quantizes;
use crate::{Against, DiffOptions, Gap, Hunt, InspectError, Progress, Result, Tolerance};

/// A limit that no compilation reaches, and that a script can still compare with a number.
const NO_LIMIT: usize = 1_000_000_000;

impl Hunt<'_> {
    pub fn bisect(&mut self) -> Result<Bisection> {
        let (search, tolerance) = (Search::new(&self.subject)?, self.options.tolerance);
        let unoptimized = search.variant(&search.setting(0))?;
        let ports = &self.subject.case.model.graph.outputs;
        let judge = Judge { search: &search, ports, expected: unoptimized.run()?, tolerance };
        let mut bisection = judge.bisect(&unoptimized, &mut self.progress)?;
        bisection.trials += 1;

        // The user's tolerance is for rewrites; under none at all, the reference always differs.
        (self.progress)(Progress::new("running the reference", 0, 1));
        let case = &unoptimized.case;
        let reference =
            case.interpreter().run(&case.inputs, &mut |_, _, _, _| {}).map_err(Error::from)?;
        if !differences(&reference, &judge.expected, Tolerance::default()).is_empty() {
            let options = DiffOptions::default();
            let found = unoptimized.diff(&Against::Reference, &options, &mut self.progress)?;
            let is_told = bisection.finding == Finding::IllConditioned;
            let is_news = found.first_divergence.is_some() || found.diverges && !is_told;
            bisection.unoptimized_divergence = is_news.then_some(found.verdict);
        }
        Ok(bisection)
    }

    pub fn bisect_command(&mut self, command: &str) -> Result<Bisection> {
        let search = Search::new(&self.subject)?;
        let run = |setting: &Setting, manifests: Option<&Path>| -> Result<Trial> {
            search.subject.case.interrupt.check()?;
            let mut variables = search.variables(setting);
            variables.extend(manifests.map(|path| (Manifest::VARIABLE, path.into())));
            Trial::run(command, &variables)
        };

        // The program may fix other sizes than we do, so its own manifests tell what its rewrites are.
        (self.progress)(Progress::new("running the command", 0, 1));
        let manifests = tempfile::NamedTempFile::new()?;
        let survey = run(&search.setting(search.limit), Some(manifests.path()))?;
        let manifest = search.likeliest(Manifest::read_all(manifests.path())?);
        let mut check = |setting: &Setting| {
            let trial = run(setting, None)?;
            trial.failed.then(|| trial.last_lines()).transpose()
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

/// The position and the gap of each output that is past the tolerance.
fn differences(expected: &[Tensor], found: &[Tensor], tolerance: Tolerance) -> Vec<(usize, Gap)> {
    let agree = |a: &Tensor, b: &Tensor| match tolerance == Tolerance::new(0.0, 0.0) {
        true => a == b,
        false => tolerance.accepts_accumulated(a.view(), b.view()),
    };
    let apart = izip!(0.., expected, found).filter(|(_, a, b)| !agree(a, b));
    apart.map(|(position, a, b)| (position, Gap::between(a.view(), b.view()))).collect()
}

/// Judges a compilation by the outputs of the unoptimized one.
struct Judge<'a> {
    search: &'a Search<'a>,
    ports: &'a [Port],
    expected: Vec<Tensor>,
    tolerance: Tolerance,
}

/// Whether a compilation whose outputs have these gaps is at fault.
type Blames<'a> = &'a dyn Fn(&Subject, &[(usize, Gap)]) -> Result<bool>;

impl Judge<'_> {
    fn bisect(
        &self,
        unoptimized: &Subject,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Bisection> {
        let Self { search, .. } = self;
        let narrow = |blames: Blames, progress: &mut dyn FnMut(Progress)| {
            search.narrow(&search.manifest, &mut |setting| self.check(setting, blames), progress)
        };
        let whole = search.variant(&search.setting(search.limit))?;
        let apart = match whole.run() {
            Ok(outputs) => differences(&self.expected, &outputs, self.tolerance),
            Err(error) if error.fault().is_some() => return narrow(&|_, _| Ok(true), progress),
            Err(error) => return Err(error),
        };
        let mut bisection = Bisection::new(Finding::Passes, search.manifest.rewrites.len(), 0);
        if apart.is_empty() {
            return Ok(bisection);
        } else if !self.tolerance.is_default() {
            return narrow(&|_, _| Ok(true), progress);
        }

        progress(Progress::new("moving the last place", 0, 1));
        let gaps = apart.iter().map(|(position, gap)| (*position, gap)).collect_vec();
        let conditioning = unoptimized.conditioning(&self.expected, &gaps)?;
        let is_chaotic = conditioning.as_ref().is_some_and(|found| found.ill_conditioned);
        if !is_chaotic && !search.rounds_coarsely() {
            let reach = conditioning.iter().flat_map(|found| &found.reach);
            let is_rounding = |(position, gap): &(usize, Gap)| {
                reach.clone().any(|(at, reach)| at == position && gap.relative() <= *reach)
            };
            bisection = narrow(&|_, apart| Ok(!apart.iter().all(is_rounding)), progress)?;
            return Ok(Bisection { conditioning, ..bisection });
        }

        // Any rewrite would change these outputs, so only what `diff` finds is a fault.
        progress(Progress::new("checking each node", 0, 1));
        let options = &DiffOptions::default();
        let found = whole.check(options)?;
        if found.first_divergence.is_some() {
            let blames: Blames =
                &|variant, _| Ok(variant.check(options)?.first_divergence.is_some());
            bisection = narrow(blames, progress)?;
        } else if found.diverges && !is_chaotic {
            bisection = narrow(&|variant, _| Ok(variant.check(options)?.diverges), progress)?;
        } else {
            bisection.evidence = self.lines(&apart);
            if found.diverges || !search.rounds_coarsely() {
                bisection.finding = Finding::IllConditioned;
                bisection.amplifier_lines = found.amplifier_lines();
                bisection.amplifiers = found.amplifiers;
            }
        }
        Ok(Bisection { conditioning, ..bisection })
    }

    fn check(&self, setting: &Setting, blames: Blames) -> Result<Evidence> {
        let variant = self.search.variant(setting)?;
        let apart = match variant.run() {
            Ok(outputs) => differences(&self.expected, &outputs, self.tolerance),
            Err(error) if error.fault().is_some() => return Ok(Some(vec![error.to_string()])),
            Err(error) => return Err(error),
        };
        Ok((!apart.is_empty() && blames(&variant, &apart)?).then(|| self.lines(&apart)))
    }

    fn lines(&self, apart: &[(usize, Gap)]) -> Vec<String> {
        apart.iter().map(|(at, gap)| format!("{:?}: {gap}", self.ports[*at].name)).collect()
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
    limit: usize,
}

impl<'a> Search<'a> {
    fn new(subject: &'a Subject) -> Result<Self> {
        let options = Options { optimize: Some(true), ..subject.options() };
        let manifest =
            Subject::new(subject.case.clone(), options.clone())?.plan()?.manifest().clone();
        let switches = subject.engine.switches();
        if switches.limit.is_per_pass() {
            let message =
                format!("expected one count when bisecting, found \"{}\"", switches.limit);
            return Err(Error::Setting { name: "opt_limit".into(), message }.into());
        }
        let (passes, limit) = (switches.passes.clone(), switches.limit.total().unwrap_or(NO_LIMIT));
        Ok(Self { subject, options, manifest, passes, limit })
    }

    /// The one of a program's compilations that is ours, or else the longest.
    fn likeliest(&self, theirs: Vec<Manifest>) -> Manifest {
        let ours = &*self.manifest;
        let likeness =
            |m: &Manifest| (m.rewrites == ours.rewrites, m.nodes == ours.nodes, m.rewrites.len());
        theirs.into_iter().max_by_key(likeness).unwrap_or_else(|| ours.clone())
    }

    /// Whether the model has a quantizer or a cast to 16 bits, which turns a bit into a step.
    fn rounds_coarsely(&self) -> bool {
        let halves = [DType::F16, DType::BF16].map(|dtype| Some(dtype.onnx_code()));
        let narrows = |node: &Node| {
            node.op == "Cast" && node.attributes.int("to").is_ok_and(|to| halves.contains(&to))
        };
        self.subject.case.model.nodes().into_iter().any(|node| quantizes(node) || narrows(node))
    }

    fn setting(&self, limit: usize) -> Setting {
        Setting { passes: self.passes.clone(), limit }
    }

    fn variant(&self, Setting { passes, limit }: &Setting) -> Result<Subject> {
        let (passes, limit) = (Some(passes.clone()), Some(OptLimit::first(*limit)));
        Subject::new(self.subject.case.clone(), Options { passes, limit, ..self.options.clone() })
    }

    /// The environment in which another program compiles as we would.
    fn variables(&self, Setting { passes, limit }: &Setting) -> Vec<(&'static str, OsString)> {
        let Options { threads, isa, .. } = self.options;
        let mut variables = vec![
            ("PELLUCID_OPTIMIZE", "1".to_owned()),
            ("PELLUCID_PASSES", passes.to_string()),
            ("PELLUCID_OPT_LIMIT", limit.to_string()),
            ("PELLUCID_SEED", self.subject.case.draws.seed.to_string()),
        ];
        variables.extend(threads.map(|count| ("PELLUCID_THREADS", count.to_string())));
        variables.extend(isa.map(|isa| ("PELLUCID_ISA", isa.name().to_owned())));
        variables.into_iter().map(|(name, value)| (name, value.into())).collect()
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
            Ok::<_, InspectError>(check(&self.setting(limit))?.map(|why| evidence = why).is_some())
        };
        // One past the last, so that a command with more rewrites than are known does not mislead.
        let number = first_failing(count + 1, &mut fails, progress)?;
        let rewrite = rewrites.get(number - 1);
        let rewrite = rewrite.ok_or(InspectError::OtherRewrites { known: count })?;

        // Without the pass, another may make the same mistake, so that is tried before it is told.
        let mut known = pellucid_runtime::PASSES.iter().chain(&self.options.extra_passes);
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
        Ok(self.variant(&self.setting(limit))?.plan()?.program().to_string())
    }
}
