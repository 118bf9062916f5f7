//! Records a run for each file of inputs in one dump, with the tensors streamed to `DUMP.bin`.
//!
//!     cargo run --bin record -- examples/digits/model.onnx etdump.etdp examples/digits/input.npy

use std::process::ExitCode;

use pellucid::{FileSink, Level, Model, Run, Tracer};

const USAGE: &str = "usage: record MODEL DUMP INPUTS...";

fn main() -> ExitCode {
    pellucid_examples::main(|arguments| {
        let [model, dump, files @ ..] = arguments else { return Err(USAGE.into()) };
        let model = Model::load(model)?;
        let sink = FileSink::create(format!("{dump}.bin"))?;
        let mut tracer = Tracer::with_sink(Level::Intermediates, sink);
        for file in files {
            let inputs = pellucid_examples::read_inputs(&model, file)?;
            model.run_with(&inputs.as_inputs(), Run::traced(&mut tracer))?;
        }
        Ok(tracer.save(dump)?)
    })
}
