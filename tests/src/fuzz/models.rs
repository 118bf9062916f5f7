//! Damaged models, which are loaded, compiled, run, tapped and interpreted.

use std::collections::HashMap;
use std::path::Path;
use std::time::{Duration, Instant};

use pellucid::{DType, Dim, Graph, Model, Options, Port, Run, Tap, Tensor, Tensors};
use pellucid_onnx::proto;
use prost::Message;

use super::{Outcome, damage, files, fuzz, in_repository, keep, limits, read, refused};
use crate::dice::{Dice, filled};
use crate::graphs::Case;
use crate::heap::rehoused;

/// It ends endless loops, and decides nothing.
const DEADLINE: Duration = Duration::from_millis(300);
const LARGEST_INPUT: usize = 1 << 17;

/// Starts from random graphs, the example, and any backend tests in the folder `CORPUS`.
pub fn onnx(count: u64) {
    let mut samples = files(&in_repository("examples/digits"), "onnx");
    samples.extend(std::env::var_os("CORPUS").iter().flat_map(|dir| files(dir.as_ref(), "onnx")));
    let from_files = if samples.len() > 1 { 0.6 } else { 0.03 };
    fuzz("onnx", count, |dice| {
        let (mut bytes, inputs) = if dice.chance(from_files) {
            let path = dice.pick(&samples);
            (read(&path), recorded_inputs(&path))
        } else {
            let case = Case::draw_small(dice.range(0..=u64::MAX));
            (case.graph().map_err(|error| error.to_string())?.to_onnx(), case.inputs())
        };
        if dice.chance(0.8) {
            let mut model = proto::Model::decode(&bytes[..]).map_err(|error| error.to_string())?;
            super::onnx::damage(&mut model, dice);
            bytes = model.encode_to_vec();
        } else if dice.chance(0.6) {
            damage::bytes(&mut bytes, dice);
        }
        exercise(bytes, &inputs, dice)
    });
}

fn recorded_inputs(model: &Path) -> Tensors {
    let path = |index| model.with_file_name(format!("test_data_set_0/input_{index}.pb"));
    let files: Vec<_> = (0..).map_while(|index| Tensors::read(path(index)).ok()).collect();
    files.iter().flat_map(Tensors::iter).map(|(name, tensor)| (name, tensor.clone())).collect()
}

pub fn pt2(count: u64) {
    let samples = files(&in_repository("crates/pt2/tests/fixtures"), "pt2");
    let weight = |name: &str| match name {
        _ if name.ends_with("model.json") => 200,
        _ if name.ends_with(".json") => 20,
        _ => 1,
    };
    fuzz("pt2", count, |dice| {
        let mut bytes = read(dice.pick(&samples));
        if dice.chance(0.85) {
            bytes =
                damage::member(&bytes, dice, weight, damage::text).map_err(|e| e.to_string())?;
        } else {
            damage::bytes(&mut bytes, dice);
        }
        exercise(bytes, &Tensors::default(), dice)
    });
}

fn exercise(bytes: Vec<u8>, known: &Tensors, dice: &mut Dice) -> Outcome {
    keep(&bytes);
    let graph = match Graph::from_bytes_with(bytes, &limits()) {
        Ok(graph) => graph,
        Err(error) => return refused("not loaded", error),
    };
    let mut sizes = HashMap::new();
    let input = |port: &Port| Some((port.name.clone(), input(port, known, &mut sizes, dice)?));
    let inputs: Tensors = graph.inputs().iter().filter_map(input).collect();
    let (inputs, soon) = (inputs.as_inputs(), || Instant::now() + DEADLINE);
    if let Err(error) = graph.interpret_with(&inputs, Run::new().deadline(soon())) {
        refused("not interpreted", error)?;
    }
    let options = Options::new().limits(limits()).optimize(dice.chance(0.8));
    let model = match Model::new(&graph, &options.threads(dice.range(1..=2))) {
        Ok(model) => model,
        Err(error) => return refused("not compiled", error),
    };
    let run = if dice.chance(0.2) { Run::watched(&[Tap::All], |_| {}) } else { Run::new() };
    model
        .run_with(&inputs, run.deadline(soon()))
        .map_or_else(|e| refused("not run", e), |_| Ok("run"))
}

/// The known tensor, if it still fits, or another that does; either way with wild integers at times.
fn input(
    port: &Port,
    known: &Tensors,
    sizes: &mut HashMap<String, usize>,
    dice: &mut Dice,
) -> Option<Tensor> {
    let known = known.get(&port.name).ok();
    let old = known.map_or(&[][..], Tensor::shape);
    let size = |(axis, dim): (usize, &Dim)| match dim {
        Dim::Named(name) => *sizes.entry(name.clone()).or_insert_with(|| {
            old.get(axis).copied().filter(|_| dice.chance(0.8)).unwrap_or_else(|| dice.range(0..=5))
        }),
        Dim::Fixed(size) => *size,
        _ => 1,
    };
    let shape =
        port.shape.as_ref().map_or(old.to_vec(), |d| d.iter().enumerate().map(size).collect());
    let dtype = port.dtype.unwrap_or(DType::F32);
    let len = shape.iter().try_fold(1usize, |len, &size| len.checked_mul(size))?;
    if len == 0 {
        return Tensor::from_bytes(dtype, &shape, Vec::new()).ok();
    }
    let mut tensor = match known {
        _ if len > LARGEST_INPUT => return None,
        Some(known) if known.shape() == shape => known.cast(dtype),
        _ if dtype.is_integer() => dice.uniform(dtype, &shape, 0.0..=2.9),
        _ => dice.tensor(dtype, &shape, true),
    };
    if len <= 16 && dice.chance(0.2) {
        let (victim, mut old) = (dice.range(0..=len - 1), tensor.to_f64().into_iter().enumerate());
        tensor = filled(dtype, &shape, || match old.next() {
            Some((index, old)) if index != victim => old as i64,
            _ => damage::number(1, dice),
        });
    }
    Some(rehoused(&tensor))
}
