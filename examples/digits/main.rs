//! Reads ten handwritten digits with a small model that is built into the program.
//!
//!     cargo run --bin digits -- [--compare]
//!
//! Like any program that embeds pellucid, it obeys the `PELLUCID_*` environment variables. With
//! `--compare`, it runs the same model again with optimization off.

use std::process::ExitCode;

use pellucid::ndarray::{ArrayD, ArrayViewD};
use pellucid::{Model, OptimizeGuard, Result, Tensors};

const MODEL: &[u8] = include_bytes!("model.onnx");
const IMAGES: &[u8] = include_bytes!("input.npy");

fn main() -> ExitCode {
    pellucid_examples::main(|arguments| {
        let model = Model::from_bytes(MODEL)?;
        let file = Tensors::from_bytes(IMAGES)?;
        let images = file.tensors()[0].array::<f32>()?;

        let probabilities = classify(&model, images.view())?;
        if arguments == ["--compare"] {
            let _off = OptimizeGuard::new(false);
            let gaps = (classify(&model, images.view())? - probabilities).abs();
            println!("largest difference: {:e}", gaps.fold(0.0, |most, gap| gap.max(most)));
        }
        Ok(())
    })
}

fn classify(model: &Model, images: ArrayViewD<'_, f32>) -> Result<ArrayD<f32>> {
    let outputs = model.run(&[("image", &images)])?;
    let probabilities = outputs.array::<f32>("probabilities")?;

    let rows = probabilities.rows().into_iter();
    let digits: Vec<_> = rows.map(|row| pellucid_examples::ranked(&row.to_vec())[0]).collect();
    let plan = model.plan_for(&[("image", &images)])?;
    println!(
        "{digits:?} with {} rewrites, {} kernels",
        plan.rewrites().len(),
        plan.kernels().len()
    );
    Ok(probabilities.into_owned())
}
