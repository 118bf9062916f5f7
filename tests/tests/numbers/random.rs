//! Random operators draw afresh, unless a seed or a dump says what to draw.

use itertools::Itertools;
use pellucid::{Draws, Graph, GraphBuilder, Level, Model, Options, Run, Tap, Tensor, Tracer};

/// Noise from two nodes that are alike, and from one with a seed of its own.
fn noise() -> Graph {
    let mut graph = GraphBuilder::new();
    let outputs = ["first", "second", "seeded"].map(|name| {
        let node = graph.node("RandomNormal", [None; 0]).attribute("shape", [4]);
        (name, if name == "seeded" { node.attribute("seed", 3.0f32) } else { node }.output())
    });
    graph.finish(outputs).unwrap()
}

/// The outputs of a new model's first three runs.
fn three_runs(options: Options) -> Vec<Vec<Tensor>> {
    let model = Model::new(&noise(), &options).unwrap();
    (0..3).map(|_| model.run(&[]).unwrap().tensors().to_vec()).collect()
}

#[test]
fn without_a_seed_only_a_node_with_its_own_repeats_its_sequence() {
    let [a, b] = [(); 2].map(|()| three_runs(Options::new()));
    assert!(a.iter().flatten().all_unique());
    for (a, b) in a.iter().zip(&b) {
        assert!(a[0] != b[0] && a[1] != b[1] && a[2] == b[2]);
    }
}

#[test]
fn with_a_seed_the_sequence_of_runs_repeats() {
    let runs = three_runs(Options::new().seed(7));
    assert!(runs.iter().flatten().all_unique());
    assert_eq!(runs, three_runs(Options::new().seed(7).optimize(false)));
    assert_ne!(runs[0][0], three_runs(Options::new().seed(8))[0][0]);
    let third = Run::new().draws(Draws { seed: 7, run: 2 });
    assert_eq!(noise().interpret_with(&[], third).unwrap().tensors(), runs[2]);
}

#[test]
fn taps_change_no_draw() {
    let model = Model::new(&noise(), &Options::new().seed(7)).unwrap();
    for plain in three_runs(Options::new().seed(7)) {
        let mut seen = Vec::new();
        let run = Run::watched(&[Tap::All], |value| seen.push(value.tensor.to_tensor()));
        assert_eq!(model.run_with(&[], run).unwrap().tensors(), plain);
        assert_eq!(seen, plain);
    }
}

#[test]
fn a_dump_tells_how_to_draw_the_same_again() {
    let [recorded, other] = [(); 2].map(|()| Model::new(&noise(), &Options::new()).unwrap());
    recorded.run(&[]).unwrap();
    let mut tracer = Tracer::new(Level::Timings);
    let outputs = recorded.run_with(&[], Run::traced(&mut tracer)).unwrap();
    let draws = tracer.into_dump().unwrap().runs()[0].draws.unwrap();
    assert_eq!(other.run_with(&[], Run::new().draws(draws)).unwrap(), outputs);
    assert_eq!(three_runs(Options::new().seed(draws.seed))[1], outputs.tensors());
}
