//! Making a failing graph small.

use pellucid::Dim;

use super::case::{Case, Kind};

/// Takes smaller graphs for as long as one of them fails.
pub fn shrink(
    mut case: Case,
    mut fault: String,
    fails: impl Fn(&Case) -> Option<String>,
) -> (Case, String) {
    let failing = |case: Case| fails(&case).map(|fault| (case, fault));
    while let Some(smaller) = candidates(&case).into_iter().find_map(failing) {
        (case, fault) = smaller;
    }
    (case, fault)
}

/// The graph up to one step, without one output, and with one step's results as inputs.
fn candidates(case: &Case) -> Vec<Case> {
    let with_outputs = |outputs| without_dead_steps(Case { outputs, ..case.clone() });
    let heads = case.steps.iter().map(|step| with_outputs(step.outputs.clone()));
    let fewer = (0..case.outputs.len())
        .map(|index| with_outputs([&case.outputs[..index], &case.outputs[index + 1..]].concat()));
    let tails = (0..case.steps.len()).rev().map(|index| {
        let mut case = case.clone();
        for id in case.steps.remove(index).outputs {
            let value = &mut case.values[id];
            value.kind =
                Kind::Input(value.tensor.shape().iter().copied().map(Dim::Fixed).collect());
        }
        case
    });
    let size = |case: &Case| (case.steps.len(), case.outputs.len());
    let is_smaller = |other: &Case| !other.outputs.is_empty() && size(other) < size(case);
    heads.chain(fewer).chain(tails).filter(is_smaller).collect()
}

fn without_dead_steps(mut case: Case) -> Case {
    let mut needed = case.outputs.clone();
    for index in (0..case.steps.len()).rev() {
        match case.steps[index].outputs.iter().any(|id| needed.contains(id)) {
            true => needed.extend(case.steps[index].reads()),
            false => drop(case.steps.remove(index)),
        }
    }
    case
}
