//! The ways to record a run whose cost is measured, and the zoo's workloads for it.

use std::path::Path;

use pellucid::{Inputs, Level, MemorySink, Model, Options, Result, Run, Tap, Tensors, Tracer};

/// A model of the zoo, and one of its inputs.
pub const WORKLOADS: [(&str, &str); 2] = [("minilm", "b1s128"), ("resnet18", "b1")];

pub fn load((model, inputs): (&str, &str), threads: usize) -> Result<(Model, Tensors)> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/zoo").join(model);
    let model = Options::new().threads(threads).load(folder.join("model.onnx"))?;
    Ok((model, Tensors::read(folder.join(format!("{inputs}.in.npz")))?))
}

pub struct Recording {
    pub name: &'static str,
    level: Option<Level>,
    /// Its memory serves one run after another.
    pub sink: MemorySink,
}

impl Recording {
    /// The first records nothing.
    pub fn all() -> [Self; 5] {
        let tapping = |tap| Some(Level::Taps(vec![tap]));
        [
            ("plain", None),
            ("timings", Some(Level::Timings)),
            ("kernels", tapping(Tap::Kernels)),
            ("exact", tapping(Tap::Exact)),
            ("all", Some(Level::Intermediates)),
        ]
        .map(|(name, level)| Self { name, level, sink: MemorySink::default() })
    }

    pub fn run(&mut self, model: &Model, inputs: &Inputs<'_>) -> Result<Tensors> {
        let Some(level) = self.level.clone() else { return model.run(inputs) };
        self.sink.clear();
        model.run_with(inputs, Run::traced(&mut Tracer::with_sink(level, &mut self.sink)))
    }
}
