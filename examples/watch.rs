//! Prints the range of each chosen value while a model runs, with no file in between.
//!
//!     cargo run --bin watch -- examples/digits/model.onnx examples/digits/input.npy op:Relu

use std::process::ExitCode;

use pellucid::{Model, Run, Statistics, Tap, TappedValue};

const USAGE: &str = "usage: watch MODEL INPUTS SELECTOR...";

fn main() -> ExitCode {
    pellucid_examples::main(|arguments| {
        let [model, inputs, selectors @ ..] = arguments else { return Err(USAGE.into()) };
        let taps: Vec<Tap> = selectors.iter().map(|text| text.parse()).collect::<Result<_, _>>()?;
        let model = Model::load(model)?;
        let inputs = pellucid_examples::read_inputs(&model, inputs)?;
        model.run_with(&inputs.as_inputs(), Run::watched(&taps, show))?;
        Ok(())
    })
}

/// The tensor is borrowed from the run; `to_tensor` would keep it.
fn show(TappedValue { handle, name, location, tensor, .. }: TappedValue<'_>) {
    let (Statistics { min, max, .. }, shape) = (Statistics::of(tensor), tensor.shape());
    println!("{handle:>4} {name:?} {shape:?}: {min:.3} to {max:.3}, {}", location.name());
}
