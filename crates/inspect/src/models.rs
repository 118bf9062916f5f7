//! Comparing a model with the trusted one that it was made from, by quantizing or converting it.

mod hybrid;
mod pairing;
mod ranges;
mod rank;
mod result;
mod traced;

use std::sync::Arc;

use itertools::{Itertools, izip};
use pellucid_runtime::{Engine, Tap};
use pellucid_source::{Node, Port};
use pellucid_tensor::{DType, Tensor};

pub use result::{FloatList, Layer, Overflow, Ranking, Unpaired};

use crate::store::Key;
use crate::subject::Subject;
use crate::text::{at_most, counted};
use crate::tolerance::coarser;
use crate::{Case, Comparison, DiffOptions, Gap, InspectError, Output, Progress, Result, Row};
use pairing::Pairing;
use traced::Traced;

/// `subjects` are one model on each set of inputs. The rows are those of the first.
pub fn diff(
    subjects: &[Subject],
    trusted: &Arc<Engine>,
    options: &DiffOptions,
    progress: &mut dyn FnMut(Progress),
) -> Result<Comparison> {
    let twins: Vec<_> = subjects.iter().map(|subject| twin(subject, trusted)).try_collect()?;
    progress(Progress::new("running both models", 0, 2));
    let recorded = subjects[0].record(&[Tap::All])?;
    progress(Progress::new("running both models", 1, 2));
    let ours = Traced::new(&subjects[0].case, &recorded)?;
    let theirs = Traced::new(&twins[0].case, &twins[0].record(&[Tap::All])?)?;
    let pairing = Pairing::new(&ours, &theirs, progress)?;
    let rows = rows(&pairing, options, progress)?;

    let ends = Ends::new(&pairing, &twins)?;
    let mut outputs = ends.compare(0, &subjects[0].run()?, options);
    let mut notes = vec![summary(&pairing)];
    for (index, subject) in subjects.iter().enumerate().skip(1) {
        let others = ends.compare(index, &subject.run()?, options);
        for (worst, other) in outputs.iter_mut().zip(others) {
            let badness = |output: &Output| (output.diverges, output.accumulated.relative());
            if badness(&other) > badness(worst) {
                *worst = other;
            }
        }
    }
    if subjects.len() > 1 {
        let count = subjects.len();
        notes.push(format!(
            "The rows are of the first of {count} sets of inputs, the outputs of the worst."
        ));
    }
    let ranking =
        options.rank.then(|| rank::rank(&pairing, subjects, &twins, &ends, options, progress));
    let ranking = ranking.transpose()?;
    ours.values.check()?;
    theirs.values.check()?;

    let chosen = subjects[0].chosen(&options.taps)?;
    let rows =
        rows.into_iter().filter(|(key, _)| chosen.as_ref().is_none_or(|ids| ids.contains(&key.0)));
    let block = recorded.block(recorded.last_with_tensors()?.0, &[0], true)?;
    let rows = rows.map(|(_, row)| row).collect();
    let mut comparison = Comparison::new(rows, outputs, block, "the trusted model");
    (comparison.unpaired, comparison.ranking) = (Some(pairing.unpaired()), ranking);
    comparison.notes = notes;
    comparison.conclude();
    Ok(comparison)
}

/// For each of `ports`, the position among `others` of the one with its name, or else of the one
/// that is as far along among those whose names the two do not share.
fn corresponding(ports: &[Port], others: &[Port]) -> Vec<Option<usize>> {
    let named =
        |port: &Port, among: &[Port]| among.iter().position(|other| other.name == port.name);
    let is_left = |port: &Port, among| port.default.is_none() && named(port, among).is_none();
    let mut left = others.iter().positions(|other| is_left(other, ports));
    let next =
        |port: &Port| named(port, others).or_else(|| is_left(port, others).then(|| left.next())?);
    ports.iter().map(next).collect()
}

/// The trusted model on a subject's inputs.
fn twin(subject: &Subject, trusted: &Arc<Engine>) -> Result<Subject> {
    let model = trusted.model().clone();
    let positions = corresponding(&model.graph.inputs, &subject.case.model.graph.inputs);
    let inputs = model.graph.inputs.iter().zip(positions).map(|(port, position)| {
        let fed = subject.case.inputs.get(position?)?.as_ref()?;
        Some(fed.cast(port.declared.dtype.unwrap_or(fed.dtype())))
    });
    let inputs = inputs.collect_vec();
    let views = inputs.iter().map(|input| input.as_ref().map(Tensor::view)).collect_vec();
    let refused = |error| InspectError::Unpairable(format!("the trusted model's {error}"));
    trusted.check_inputs(&views).map_err(refused)?;
    Ok(Subject { engine: trusted.clone(), case: Case { model, inputs, ..subject.case.clone() } })
}

/// Two floats in a dtype that holds both.
fn comparable([expected, found]: [&Tensor; 2]) -> [Tensor; 2] {
    let dtypes = [expected.dtype(), found.dtype()];
    let common = match dtypes {
        [a, b] if a == b || a.is_float() != b.is_float() => {
            return [expected.clone(), found.clone()];
        }
        [a, _] if a.is_float() && !dtypes.contains(&DType::F64) => DType::F32,
        _ => DType::F64,
    };
    [expected.cast(common), found.cast(common)]
}

fn rows(
    pairing: &Pairing<'_>,
    options: &DiffOptions,
    progress: &mut dyn FnMut(Progress),
) -> Result<Vec<(Key, Row)>> {
    let (Pairing { ours, theirs, .. }, mut rows) = (pairing, Vec::new());
    for (step, key) in ours.steps.values() {
        ours.case.interrupt.check()?;
        let Some(partner) = pairing.partners.get(&key) else { continue };
        let Some((expected, found)) = theirs.real(partner).zip(ours.real(&key)) else { continue };
        progress(Progress::new("comparing the values", rows.len(), pairing.partners.len()));
        let precision = coarser(pairing.precision, expected.dtype());
        let [expected, found] = comparable([&expected, &found]);
        let pair = [expected.view(), found.view()];
        let gap = Gap::with_metrics(pair[0], pair[1], &options.metrics);
        let mut row =
            Row::new(ours.label(&key), vec![step.node.handle.0], &ours.manifest, Some(key.0.0));
        row.iteration.clone_from(&key.1);
        row.other = Some(theirs.label(partner));
        row.other_ops.extend(theirs.maker(partner).map(|step| step.node.op.clone()));
        row.diverges = !options.tolerance.accumulated(precision).covers(&gap, pair);
        row.accumulated = Some(gap);
        rows.push((key, row));
    }
    Ok(rows)
}

/// The trusted model's outputs, as those of ours should be.
struct Ends<'a> {
    ports: &'a [Port],
    /// For each set of inputs, a tensor for each of our outputs that the trusted model has.
    expected: Vec<Vec<Option<Tensor>>>,
    precision: DType,
}

impl<'a> Ends<'a> {
    fn new(pairing: &Pairing<'a>, twins: &[Subject]) -> Result<Self> {
        let ports = &pairing.ours.case.model.graph.outputs;
        let positions = corresponding(ports, &pairing.theirs.case.model.graph.outputs);
        let arranged =
            |all: Vec<Tensor>| positions.iter().map(|at| Some(all[(*at)?].clone())).collect();
        let expected = twins.iter().map(|twin| twin.run().map(arranged)).try_collect()?;
        Ok(Self { ports, expected, precision: pairing.precision })
    }

    /// Judges the outputs of a run on one of the sets of inputs.
    fn compare(&self, set: usize, found: &[Tensor], options: &DiffOptions) -> Vec<Output> {
        let pairs = izip!(0.., self.ports, &self.expected[set], found);
        let judge =
            |(position, port, expected, found): (usize, &Port, &Option<Tensor>, &Tensor)| {
                let precision =
                    coarser(found.dtype(), coarser(self.precision, expected.as_ref()?.dtype()));
                let [expected, found] = comparable([expected.as_ref()?, found]);
                Some(Output::new(
                    (position, &port.name),
                    [&expected, &found],
                    precision,
                    options.tolerance,
                ))
            };
        pairs.filter_map(judge).collect()
    }
}

/// Whether a node is a matrix product or a convolution.
fn is_product(node: &Node) -> bool {
    let op = node.op.to_lowercase();
    let is_aten = |word: &str| ["linear", "mm", "bmm", "addmm"].contains(&word);
    ["matmul", "gemm", "conv", "einsum"].iter().any(|word| op.contains(word))
        || op.split('.').skip(1).any(is_aten)
}

/// What was paired, and what was not.
fn summary(pairing: &Pairing<'_>) -> String {
    let (theirs, Unpaired { ours: own, theirs: lone }) = (pairing.theirs, pairing.unpaired());
    let products = theirs.candidates().filter(|(step, _)| is_product(step.node));
    let products = products.map(|(_, key)| pairing.inverse.contains_key(&key)).collect_vec();
    let (all, paired) =
        (theirs.candidates().count(), products.iter().filter(|&&paired| paired).count());
    let mut words = format!(
        "Paired: {} of the trusted model's {}, with {paired} of its {} products and convolutions.",
        all - lone.len(),
        counted(all, "value"),
        products.len(),
    );
    for (names, whose) in [(lone, "the trusted model's"), (own, "this model's")] {
        if !names.is_empty() {
            let shown = at_most(3, names.iter().map(|name| format!("{name:?}")).collect());
            words += &format!("\nNot paired: {} of {whose}: {}.", names.len(), shown.join(", "));
        }
    }
    words
}
