//! A model with its options, and the plans that have been compiled for it.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use pellucid_codegen::Listing;
use pellucid_etdump::Manifest;
use pellucid_log::{graph_debug, graph_dump};
use pellucid_lower::{Cause, Lowered};
use pellucid_passes::Switches;
use pellucid_source::{Declared, Draws, Interrupt, Model};
use pellucid_tensor::{KeepSubnormals, Tensor, TensorView, check_reads};
use smallvec::SmallVec;

use crate::capture::Capture;
use crate::draws::Sequence;
use crate::error::Error;
use crate::execute::{Context, Fed, Pool};
use crate::inputs::{self, Argument, Arguments, Specialization};
use crate::link::Linker;
use crate::lock::lock;
use crate::options::{Options, Settings};
use crate::plan::Plan;
use crate::profile::PlanProfiler;
use crate::selector::Tap;
use crate::state::State;
use crate::taps::{Observer, Watcher};

/// Plans that are kept, where a model has to be specialized on its inputs.
const MOST_PLANS: usize = 32;

type Feed<'a> = SmallVec<[Option<Fed<'a>>; 4]>;

/// What choosing a plan needs to know of the inputs. It is inlined and does not collect, so that
/// the list is never moved.
#[inline(always)]
fn arguments<'a>(fed: &Feed<'a>) -> SmallVec<[Option<Argument<'a>>; 4]> {
    let argument = |fed| match fed {
        Fed::Dense(view) => Argument::from(view),
        Fed::Cache(cache) => Argument { dtype: cache.dtype, shape: &cache.shape, view: None },
    };
    let mut arguments = SmallVec::new();
    fed.iter().for_each(|fed| arguments.push(fed.map(argument)));
    arguments
}

pub struct Engine {
    model: Arc<Model>,
    options: Options,
    settings: Settings,
    declared: Vec<Declared>,
    /// The most recently used comes first.
    plans: Mutex<Vec<Arc<Plan>>>,
    /// Held while compiling, so that threads which need the same plan compile it once.
    linker: Mutex<Linker>,
    compilations: AtomicUsize,
    pool: Arc<Pool>,
    draws: Sequence,
    capture: Option<Capture>,
}

/// What a run does besides computing the outputs.
#[derive(Default)]
pub struct Run<'a> {
    pub observer: Option<&'a mut dyn Observer>,
    /// The values that the observer is shown: those that any of these selects.
    pub taps: &'a [Tap],
    pub interrupt: Option<&'a Interrupt>,
    pub state: Option<&'a mut State>,
    /// What random operators draw, in place of the model's next draws.
    pub draws: Option<Draws>,
}

impl Engine {
    /// Checks the options and the operators. It compiles nothing yet.
    pub fn new(model: Arc<Model>, options: Options) -> Result<Self, Error> {
        let settings = Settings::resolve(&options)?;
        let nodes = pellucid_lower::unsupported(&model);
        if !nodes.is_empty() {
            return Err(Error::Unsupported { nodes });
        }
        pellucid_reference::check_signatures(&model)?;
        Ok(Self {
            declared: inputs::declared(&model, &options.dims)?,
            plans: Mutex::default(),
            linker: Mutex::new(Linker::new(settings.isa, settings.perf_map)?),
            compilations: AtomicUsize::new(0),
            pool: Pool::shared(settings.threads),
            draws: Sequence::new(&model, options.seed, options.first_run)?,
            capture: Capture::from_environment()?,
            model,
            options,
            settings,
        })
    }

    pub fn model(&self) -> &Arc<Model> {
        &self.model
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The switches in force: those of the options, or else of the environment.
    pub fn switches(&self) -> &Switches {
        &self.settings.switches
    }

    /// The type of each input, with the options' dimensions filled in.
    pub fn declared(&self) -> &[Declared] {
        &self.declared
    }

    /// The draws of the last run, or of the first if there has been none. A hunt repeats them.
    pub fn latest_draws(&self) -> Draws {
        self.draws.latest()
    }

    /// How many plans have been compiled.
    pub fn compilations(&self) -> usize {
        self.compilations.load(Ordering::Relaxed)
    }

    pub fn check_inputs(&self, inputs: &[Option<TensorView<'_>>]) -> Result<(), Error> {
        self.check(&arguments(&self.feed(inputs, None)))
    }

    /// The plan for any inputs of the declared types; `None` if it depends on the inputs.
    pub fn compile(&self) -> Result<Option<Arc<Plan>>, Error> {
        let Some(general) = Specialization::general(&self.model, &self.declared, None) else {
            return Ok(None);
        };
        let mut linker = lock(&self.linker);
        match self.cached(|specialization| specialization.same_as(&general)) {
            Some(plan) => Ok(Some(plan)),
            None => self.build(&mut linker, general, None),
        }
    }

    /// The plan that a run on these inputs uses.
    pub fn plan_for(&self, inputs: &[Option<TensorView<'_>>]) -> Result<Arc<Plan>, Error> {
        let arguments = arguments(&self.feed(inputs, None));
        self.check(&arguments)?;
        self.plan(&arguments, None)
    }

    /// The generated code of a plan, under the name of each kernel that has any.
    pub fn listings(&self, plan: &Plan) -> Result<Vec<(String, Listing)>, Error> {
        let (mut linker, schedule) = (lock(&self.linker), plan.schedule());
        let mut listings = Vec::new();
        for (index, kernel) in schedule.kernels.iter().enumerate() {
            for &nest in &kernel.nests {
                let listing = linker.listing(&schedule.nests[nest].0)?;
                listings.push((format!("k{index} {}", kernel.name), listing));
            }
        }
        Ok(listings)
    }

    /// `inputs` go by position; one that is `None` or missing has its default or is carried.
    #[inline]
    pub fn run(
        &self,
        inputs: &[Option<TensorView<'_>>],
        mut run: Run<'_>,
    ) -> Result<Vec<Tensor>, Error> {
        let Some(capture) = &self.capture else { return self.run_unrecorded(inputs, run) };
        run.draws.get_or_insert_with(|| self.draws.advance());
        capture.run(self, inputs, run)
    }

    /// A run that `PELLUCID_DUMP` neither records nor counts, as those of a hunt are.
    pub fn run_unrecorded(
        &self,
        inputs: &[Option<TensorView<'_>>],
        run: Run<'_>,
    ) -> Result<Vec<Tensor>, Error> {
        // Helper threads start during a run, and inherit its flags.
        let _subnormals = KeepSubnormals::new();
        let Run { mut observer, taps, interrupt, state, draws } = run;
        let draws = draws.unwrap_or_else(|| self.draws.advance());
        if let (Some(observer), Some(_)) = (&mut observer, self.draws.seed()) {
            observer.draws(draws);
        }
        let interrupt = interrupt.or(Interrupt::of_thread());
        let context = Context {
            model: &self.model,
            limits: &self.options.limits,
            isa: self.settings.isa,
            pool: &self.pool,
            keep_memory: self.options.keep_memory.unwrap_or(true),
            interrupt,
            draws,
        };
        let fed = self.feed(inputs, state.as_deref());
        let (arguments, input) = (arguments(&fed), |index: usize| fed[index]);
        let plan = self.plan(&arguments, interrupt)?;
        let outputs = if observer.is_none() && state.is_none() {
            plan.plain.run(input, &context, None)
        } else {
            let taps = if observer.is_some() { taps } else { &[] };
            let pairs = state.as_deref().map_or(&[][..], State::pairs);
            let variant = plan.variant(&self.linker, taps, pairs)?;
            let mut watcher = None;
            if let Some(observer) = observer {
                let interpreter = context.interpreter();
                let manifest = plan.manifest_of(&variant);
                let (model, selection) = (&self.model, &variant.selection);
                let profiler = Arc::new(PlanProfiler {
                    plan: plan.clone(),
                    executable: variant.executable.clone(),
                    isa: self.settings.isa,
                    pool: self.pool.clone(),
                });
                let begun =
                    Watcher::begin(observer, model, manifest, profiler, selection, interpreter);
                watcher = Some(begun?);
            }
            variant.executable.run(input, &context, watcher.as_mut().map(|watcher| watcher as _))
        };
        // The schedule refuses bad inputs quickly; naming them is left until it has.
        let outputs = outputs.map_err(|error| self.check(&arguments).err().unwrap_or(error))?;
        drop(arguments);
        drop(fed);
        Ok(match state {
            Some(state) => state.advance(outputs),
            None => outputs.tensors,
        })
    }

    /// What each input is given. One that the caller feeds replaces what is carried.
    #[inline(always)]
    fn feed<'a>(&self, inputs: &[Option<TensorView<'a>>], state: Option<&'a State>) -> Feed<'a> {
        let given = |index| inputs.get(index).copied().flatten().map(Fed::Dense);
        let mut fed = Feed::new();
        (0..self.declared.len()).for_each(|index| fed.push(given(index)));
        for (input, carried) in state.into_iter().flat_map(State::inputs) {
            fed[input].get_or_insert(carried);
        }
        fed
    }

    fn check(&self, arguments: &Arguments<'_>) -> Result<(), Error> {
        inputs::check(&self.model, &self.declared, arguments, &self.options.limits)
    }

    fn cached(&self, fits: impl Fn(&Specialization) -> bool) -> Option<Arc<Plan>> {
        let (optimize, _) = self.settings.optimize();
        let mut plans = lock(&self.plans);
        let found = plans
            .iter()
            .position(|plan| plan.optimized == optimize && fits(&plan.specialization))?;
        plans[..=found].rotate_right(1);
        let plan = plans[0].clone();
        drop(plans);
        graph_debug!("executor", "plan cache hit: optimize={optimize}");
        Some(plan)
    }

    fn plan(
        &self,
        arguments: &Arguments<'_>,
        interrupt: Option<&Interrupt>,
    ) -> Result<Arc<Plan>, Error> {
        let cached = || self.cached(|specialization| specialization.admits(arguments));
        if let Some(plan) = cached() {
            return Ok(plan);
        }
        self.check(arguments)?;
        let mut linker = lock(&self.linker);
        let plan =
            match (cached(), Specialization::general(&self.model, &self.declared, Some(arguments)))
            {
                (None, Some(general)) => {
                    let interrupt = interrupt.cloned().unwrap_or_default();
                    interrupt.guard(|| self.build(&mut linker, general, Some(arguments)))?
                }
                (plan, _) => plan,
            };
        plan.ok_or_else(|| Error::internal("no plan fits inputs that were checked"))
    }

    /// Compiles a plan and keeps it, unless a weight could not be read for it.
    fn build(
        &self,
        linker: &mut Linker,
        specialization: Specialization,
        arguments: Option<&Arguments<'_>>,
    ) -> Result<Option<Arc<Plan>>, Error> {
        let Some(plan) = check_reads(|| self.compile_plan(linker, specialization, arguments))?
        else {
            return Ok(None);
        };
        self.compilations.fetch_add(1, Ordering::Relaxed);
        if let Some(path) = &self.settings.manifests {
            let unwritable = |error| Error::setting(Manifest::VARIABLE, error);
            plan.manifest().append_to(path).map_err(unwritable)?;
        }
        let mut plans = lock(&self.plans);
        plans.insert(0, plan.clone());
        plans.truncate(MOST_PLANS);
        Ok(Some(plan))
    }

    fn compile_plan(
        &self,
        linker: &mut Linker,
        mut specialization: Specialization,
        arguments: Option<&Arguments<'_>>,
    ) -> Result<Option<Arc<Plan>>, Error> {
        let _span =
            tracing::debug_span!(target: "pellucid", "compile", model = %self.model.name).entered();
        let _subnormals = KeepSubnormals::new();
        let ((optimize, _), switches) = (self.settings.optimize(), &self.settings.switches);
        graph_debug!("executor", "plan cache miss: optimize={optimize}");
        let (passes, limit) = (switches.passes.to_string(), switches.limit.to_string());
        graph_debug!("executor", "compiling with {}", self.settings);
        let mut program = loop {
            let Lowered { program, presumed } = pellucid_lower::lower(
                &self.model,
                &specialization.bindings,
                &specialization.assumed,
                &self.options.limits,
            );
            let is_for_all_sizes = presumed.is_empty();
            if !specialization.presume(presumed, arguments) {
                continue;
            }
            let error = match program {
                Ok(program) => break program,
                Err(error) => error,
            };
            let narrowed = match (&error.cause, arguments) {
                (Cause::Needs { .. } | Cause::Undecided(_), None) => return Ok(None),
                (Cause::Type(_) | Cause::Invalid { .. }, None) if !is_for_all_sizes => {
                    return Ok(None);
                }
                (Cause::Needs { values, shapes }, Some(arguments)) => {
                    specialization.narrow(values, shapes, arguments)
                }
                (Cause::Undecided(dim), Some(arguments)) => specialization.assume(dim, arguments),
                _ => false,
            };
            if !narrowed {
                return Err(error.into());
            }
            graph_debug!("executor", "specializing: {error}");
        };
        graph_dump!("executor", "lowered graph:\n{program}");
        let mut rewrites = Vec::new();
        if optimize {
            let optimized = pellucid_passes::optimize(
                &mut program,
                &self.model,
                switches,
                &self.options.extra_passes,
            );
            rewrites = optimized?;
            graph_dump!("executor", "optimized graph:\n{program}");
        } else {
            pellucid_ir::verify(&program).map_err(Error::internal)?;
        }
        let options = [
            ("optimize", optimize.to_string()),
            ("passes", passes),
            ("opt_limit", limit),
            ("threads", self.settings.threads.to_string()),
            ("isa", self.settings.isa.name().to_owned()),
        ];
        let seed = self.draws.seed().map(|seed| ("seed", seed.to_string()));
        let options = options.into_iter().chain(seed);
        let dims =
            self.options.dims.iter().map(|(name, len)| (format!("dim {name}"), len.to_string()));
        let options = options.map(|(name, value)| (name.to_owned(), value)).chain(dims).collect();
        let model = self.model.clone();
        let plan = Plan::new(model, specialization, optimize, program, rewrites, options, linker)?;
        Ok(Some(Arc::new(plan)))
    }
}
