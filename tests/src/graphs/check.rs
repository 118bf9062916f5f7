//! Compiling and running a graph in several ways, which must all be right and agree.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use itertools::Itertools;
use pellucid::{
    Error, Graph, Isa, Location, Model, Options, PassFilter, Run, Tap, Tensor, Tensors,
};

use super::case::{Case, Id, by_id};
use super::halves;
use super::judge::Judge;
use crate::dice::Dice;

/// The passes that may change a result's rounding.
const REGROUPING: &[&str] = &[
    "attention",
    "fold-scales",
    "gelu",
    "hard-swish",
    "layer-norm",
    "rms-norm",
    "silu",
    "wide-halves",
];

/// With only smaller tensors, kernels stay on one thread, so a model with more would show nothing.
const LEAST_SHARED: usize = 2000;

/// How a graph is compiled.
#[derive(Clone, Debug)]
pub struct Setup {
    seed: u64,
    optimize: bool,
    passes: Option<String>,
    limit: Option<usize>,
    isa: Isa,
    threads: usize,
}

/// What the graphs so far have covered.
#[derive(Default)]
pub struct Tally {
    pub graphs: usize,
    /// Sets of inputs that were compared, and that the reference refuses.
    pub compared: usize,
    pub refused: usize,
    pub values: usize,
    pub operators: BTreeMap<&'static str, usize>,
    pub rewrites: BTreeMap<String, usize>,
}

impl Setup {
    pub fn draw(seed: u64) -> Self {
        let mut dice = Dice::new(!seed);
        let (sign, share) = dice.pick(&[("-", 0.1), ("-", 0.3), ("", 0.1), ("", 0.5)]);
        let chosen = pellucid::passes().into_iter().filter(|_| dice.chance(share));
        let passes = chosen.map(|pass| format!("{sign}{}", pass.name)).join(",");
        let isas: Vec<_> = Isa::ALL.into_iter().filter(|isa| isa.is_available()).collect();
        Self {
            seed,
            optimize: dice.chance(0.92),
            passes: (dice.chance(0.3) && !passes.is_empty()).then_some(passes),
            limit: dice.chance(0.15).then(|| dice.range(1..=20)),
            isa: dice.pick(&isas),
            threads: dice.pick(&[2, 2, 3, 5]),
        }
    }

    pub fn options(&self) -> Options {
        let mut options = Options::new().optimize(self.optimize).isa(self.isa);
        if let Some(passes) = &self.passes {
            options = options.passes(passes.parse().expect("names of passes"));
        }
        if let Some(limit) = self.limit {
            options = options.opt_limit(limit.to_string().parse().expect("a number"));
        }
        options
    }

    fn widens_halves(&self) -> bool {
        let passes: PassFilter = self.passes.as_deref().unwrap_or("").parse().expect("names");
        self.optimize && passes.allows("wide-halves")
    }

    pub fn check(&self, case: &Case, tally: &mut Tally) -> Result<(), String> {
        let (ref case, probes) = match self.widens_halves() {
            true => case.probed(),
            false => (case.clone(), HashMap::new()),
        };
        let graph = case.graph().map_err(failed("building"))?;
        let compile = |threads| Model::new(&graph, &self.options().threads(threads));
        let alone = compile(1).map_err(failed("compiling"))?;
        let shared = match case.values.iter().any(|value| value.tensor.len() >= LEAST_SHARED) {
            true => compile(self.threads).map_err(failed("compiling"))?,
            false => alone.clone(),
        };
        let mut dice = Dice::new(self.seed);
        let last = case.steps.len() as u32;
        let some = (1..=last).filter(|_| dice.chance(0.3)).map(|n| Tap::Handles(n..=n)).collect();
        let subject = Subject { case, graph: &graph, alone, shared, some, probes };

        let inputs = case.inputs();
        let first = subject.check(&inputs, tally)?;
        let resized = case.resized_inputs(&mut dice);
        let shapes = resized.tensors().iter().map(|x| format!("{:?}", x.shape())).join(" ");
        let second = match case.accepts(&resized) {
            true => subject.check(&resized, tally).map(drop),
            false => subject.survives(&resized, tally),
        };
        second.map_err(|fault| format!("{fault}, on the shapes {shapes}"))?;
        let again = subject.alone.run(&inputs.as_inputs()).map_err(failed("running again"))?;
        same("running again", &first, &again)?;

        tally.graphs += 1;
        case.steps.iter().for_each(|step| *tally.operators.entry(step.op).or_default() += 1);
        Ok(())
    }
}

struct Subject<'a> {
    case: &'a Case,
    graph: &'a Graph,
    alone: Model,
    shared: Model,
    some: Vec<Tap>,
    probes: HashMap<Id, Id>,
}

impl Subject<'_> {
    fn check(&self, inputs: &Tensors, tally: &mut Tally) -> Result<Tensors, String> {
        let feed = inputs.as_inputs();
        let outputs = self.alone.run(&feed).map_err(failed("running"))?;
        same("more threads", &outputs, &self.shared.run(&feed).map_err(failed("more threads"))?)?;
        let all = self.watch(&self.alone, inputs, &[Tap::All], &outputs)?;
        for (id, tensor) in self.watch(&self.shared, inputs, &self.some, &outputs)? {
            if all.get(&id) != Some(&tensor) {
                return Err(format!("v{id} depends on the taps: {tensor:?}, {:?}", all.get(&id)));
            }
        }

        let mut exact = all;
        exact.extend(by_id(inputs));
        for (&id, output) in self.case.outputs.iter().zip(outputs.tensors()) {
            if let Some(seen) = exact.insert(id, output.clone()).filter(|seen| seen != output) {
                return Err(format!("v{id} is {seen:?} in its tap, but {output:?} as an output"));
            }
        }
        let rewrites = self.alone.plan_for(&feed).map_err(failed("planning"))?.rewrites();
        let fired = |pass: &&str| rewrites.iter().any(|rewrite| rewrite.pass == *pass);
        let (regrouped, winograd) = (REGROUPING.iter().any(fired), fired(&"winograd"));
        let unrounded = halves::unrounded(&self.probes, &exact)?;
        let (case, flushed) = (self.case, fired(&"flush-subnormals"));
        tally.values += Judge { case, exact, unrounded, regrouped, winograd, flushed }.judge()?;
        tally.compared += 1;
        rewrites.into_iter().for_each(|one| *tally.rewrites.entry(one.pass).or_default() += 1);
        Ok(outputs)
    }

    /// The exact values that taps show, in a run that must give these outputs.
    fn watch(
        &self,
        model: &Model,
        inputs: &Tensors,
        taps: &[Tap],
        outputs: &Tensors,
    ) -> Result<HashMap<Id, Tensor>, String> {
        let nodes = self.graph.nodes().into_iter().zip(&self.case.steps);
        let ids: HashMap<_, _> =
            nodes.flat_map(|(node, step)| node.outputs.into_iter().zip(&step.outputs)).collect();
        let mut seen = HashMap::new();
        let run = Run::watched(taps, |value| {
            if let (Location::Exact, Some(&&id)) = (value.location, ids.get(value.name)) {
                seen.insert(id, value.tensor.to_tensor());
            }
        });
        let what = format!("the taps {taps:?}");
        same(&what, outputs, &model.run_with(&inputs.as_inputs(), run).map_err(failed(&what))?)?;
        Ok(seen)
    }

    /// Inputs that the reference refuses may be taken, since the step at fault may be dead.
    fn survives(&self, inputs: &Tensors, tally: &mut Tally) -> Result<(), String> {
        tally.refused += 1;
        match self.alone.run(&inputs.as_inputs()) {
            Err(error @ Error::Internal(_)) => Err(error.to_string()),
            _ => Ok(()),
        }
    }
}

fn failed(what: &str) -> impl Fn(Error) -> String {
    move |error| format!("{what}: {error}")
}

fn same(what: &str, plain: &Tensors, other: &Tensors) -> Result<(), String> {
    let Some(((name, a), (_, b))) = plain.iter().zip(other.iter()).find(|(a, b)| a != b) else {
        return Ok(());
    };
    let at = a.bytes().iter().zip(b.bytes()).take_while(|(a, b)| a == b).count() / a.dtype().size();
    let [a, b] = [a, b].map(|tensor| tensor.to_f64().get(at).copied());
    Err(format!("with {what}, element {at} of {name} changes from {a:?} to {b:?}"))
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { graphs, compared, refused, values, operators, rewrites } = self;
        writeln!(f, "{graphs} graphs, {values} values judged in {compared} sets of inputs")?;
        writeln!(f, "{refused} more sets that the reference refuses")?;
        writeln!(f, "{} operators: {operators:?}", operators.len())?;
        write!(f, "{} passes: {rewrites:?}", rewrites.len())
    }
}
