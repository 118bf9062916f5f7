//! Many threads on one model, with inputs of mixed shapes.

use std::thread;

use pellucid::{DType, Dim, Graph, GraphBuilder, Level, Model, Options, Result, Run};
use pellucid::{Tensor, Tensors, Tracer};

use crate::dice::{Dice, filled};

pub const THREADS: usize = 8;

const WIDTH: usize = 48;
const WORDS: usize = 700;

/// A small encoder, with a gather, a convolution, attention, a norm, and a kernel on the host.
pub fn graph() -> Result<Graph> {
    let (mut graph, mut dice) = (GraphBuilder::new(), Dice::new(0));
    let ids = graph.input("ids", DType::I64, [Dim::from("batch"), Dim::from("length")]);
    let [table, filters, scale, vocabulary] =
        [&[WORDS, WIDTH][..], &[WIDTH, WIDTH, 3], &[WIDTH], &[WIDTH, WORDS]]
            .map(|shape| graph.constant(dice.uniform(DType::F32, shape, -0.5..=0.5)));
    let words = graph.op("Gather", [table, ids]);
    let x = graph.node("Transpose", [words]).attribute("perm", [0, 2, 1]).output();
    let x = graph.node("Conv", [x, filters]).attribute("pads", [1, 1]).output();
    let x = graph.op("Gelu", [x]);
    let x = graph.node("Transpose", [x]).attribute("perm", [0, 2, 1]).output();
    let attention = graph.node("Attention", [x, words, x]).attribute("q_num_heads", 3);
    let x = attention.attribute("kv_num_heads", 3).output();
    let x = graph.op("Add", [x, words]);
    let hidden = graph.op("LayerNormalization", [x, scale]);
    let time = graph.constant(Tensor::vector(vec![1i64]));
    let pooled = graph.op("ReduceMean", [hidden, time]);
    let logits = graph.op("MatMul", [pooled, vocabulary]);
    let scores = graph.op("Softmax", [logits]);
    let three = graph.constant(Tensor::vector(vec![3i64]));
    let best = graph.node("TopK", [scores, three]).outputs(2)[1];
    graph.finish([("hidden", hidden), ("scores", scores), ("best", best)])
}

/// Inputs, each with what a model of its own makes of it on one thread.
pub struct Requests(Vec<(Tensor, Tensors)>);

impl Requests {
    pub fn new(graph: &Graph, count: usize) -> Result<Self> {
        let (model, mut dice) = (Model::new(graph, &Options::new().threads(1))?, Dice::new(1));
        let request = |_| {
            let shape = [dice.range(1..=4), dice.range(1..=45)];
            let ids = filled(DType::I64, &shape, || dice.range(0..=WORDS as i64 - 1));
            Ok((ids.clone(), model.run(&[("ids", &ids)])?))
        };
        (0..count).map(request).collect::<Result<_>>().map(Self)
    }

    /// Makes `runs` runs, some traced and some that must fail. Gives the number that went wrong.
    pub fn serve(&self, model: &Model, runs: usize, seed: u64) -> usize {
        let (mut dice, mut kept) = (Dice::new(seed), None);
        let is_wrong = |_: &usize| {
            if dice.chance(0.01) {
                let unknown = filled(DType::I64, &[2, 30], || WORDS as i64);
                if model.run(&[("ids", &unknown)]).is_ok() {
                    return true;
                }
            }
            let (ids, expected) = &self.0[dice.range(0..=self.0.len() - 1)];
            let mut tracer = dice.chance(0.02).then(|| Tracer::new(Level::Intermediates));
            let run = tracer.as_mut().map_or_else(Run::new, Run::traced);
            let Ok(outputs) = model.run_with(&[("ids", ids)], run) else { return true };
            // Outputs that the caller holds must outlast later runs.
            let wrong =
                outputs != *expected || kept.as_ref().is_some_and(|(old, then)| old != *then);
            kept = dice.flag().then_some((outputs, expected));
            wrong
        };
        (0..runs).filter(is_wrong).count()
    }

    /// Like [`serve`](Self::serve), shared among [`THREADS`] threads.
    pub fn serve_together(&self, model: &Model, runs: usize, seed: u64) -> usize {
        thread::scope(|scope| {
            let spawn = |number: usize| {
                let share = (runs + number) / THREADS;
                scope.spawn(move || self.serve(model, share, seed << 8 | number as u64))
            };
            let threads: Vec<_> = (0..THREADS).map(spawn).collect();
            threads.into_iter().map(|thread| thread.join().expect("no panic")).sum()
        })
    }
}
