//! Hunts in a model that draws random numbers, afresh in each of its own runs.

use pellucid::inspect::{Against, Finding, Hunt};
use pellucid::{DType, Graph, GraphBuilder, Level, Model, Run, Tensor, Tracer};

use crate::faults::*;

fn noisy() -> Graph {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F32, [4, WIDTH]);
    let hidden = layer(&mut graph, x, 0);
    let noise = graph.op("RandomNormalLike", [hidden]);
    let difference = graph.node("Sub", [hidden, noise]).name("sub").output();
    let y = layer(&mut graph, difference, 1);
    graph.finish([("y", y)]).unwrap()
}

fn input() -> Tensor {
    noise(&[4, WIDTH], 3)
}

fn hunt(model: &Model) -> Hunt<'static> {
    Hunt::new(model, &[("x", &input())]).unwrap()
}

#[test]
fn every_run_of_a_hunt_draws_the_same() {
    let model = spoiled(&noisy(), &[]);
    let run = || model.run(&[("x", &input())]).unwrap().tensors()[0].clone();
    assert_ne!(run(), run());
    for against in [Against::Reference, Against::from(&spoiled(&noisy(), &[]))] {
        let found = hunt(&model).diff(&against).unwrap();
        assert!(!found.diverges && !found.verdict.contains("Tapping"), "{found}");
    }
    assert_eq!(hunt(&model).bisect().unwrap().finding, Finding::Passes);
}

#[test]
fn each_trip_of_a_loop_is_checked_with_its_own_draws() {
    let mut graph = GraphBuilder::new();
    let x = graph.input("x", DType::F32, [4, WIDTH]);
    let body = graph.subgraph(|body| {
        let [_, more] = [("trip", DType::I64), ("more", DType::Bool)]
            .map(|(name, dtype)| body.input(name, dtype, [0usize; 0]));
        let state = body.input("state", DType::F32, [4, WIDTH]);
        let noise = body.op("RandomUniformLike", [state]);
        [more, body.op("Add", [state, noise])]
    });
    let trips = graph.constant(Tensor::scalar(3i64));
    let y = graph.node("Loop", [Some(trips), None, Some(x)]).attribute("body", body).output();
    let model = spoiled(&graph.finish([("y", y)]).unwrap(), &[]);
    let found = hunt(&model).diff(&Against::Reference).unwrap();
    assert_eq!(found.rows.iter().filter(|row| row.ops == ["RandomUniformLike"]).count(), 3);
    assert!(found.rows.iter().all(|row| row.local.as_ref().unwrap().max_abs == 0.0), "{found}");
}

#[test]
fn a_hunt_repeats_the_last_run_and_blames_no_node_for_other_draws() {
    let (model, mut tracer) = (spoiled(&noisy(), &[]), Tracer::new(Level::Intermediates));
    for _ in 0..2 {
        model.run_with(&[("x", &input())], Run::traced(&mut tracer)).unwrap();
    }
    let last = Against::Dump(std::sync::Arc::new(tracer.into_dump().unwrap().into()));
    assert!(!hunt(&model).diff(&last).unwrap().diverges);
    model.run(&[("x", &input())]).unwrap();
    let found = hunt(&model).diff(&last).unwrap();
    assert!(found.diverges && found.first_divergence.is_none(), "{found}");
    assert!(found.verdict.contains("drew other random numbers at RandomNormalLike"), "{found}");
    assert!(found.pinned.unwrap().agrees);
}

#[test]
fn a_fault_behind_the_noise_is_found() {
    let mut hunt = hunt(&spoiled(&noisy(), &[SWAPPED_OPERANDS]));
    assert_eq!(hunt.diff(&Against::Reference).unwrap().first_divergence.unwrap().node, "sub");
    assert_eq!(hunt.bisect().unwrap().culprit.unwrap().pass, "swapped-operands");
    assert_eq!(hunt.reduce().unwrap().nodes.len(), 1);
}
