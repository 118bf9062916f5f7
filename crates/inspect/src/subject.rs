//! A case, compiled in one way.

use std::sync::Arc;
use std::time::{Duration, Instant};

use pellucid_etdump::{Dump, Writer};
use pellucid_runtime::{Engine, Error, Observer, Options, Plan, Recorder, Run, Tap};
use pellucid_source::ValueId;
use pellucid_tensor::{Tensor, TensorView};

use crate::store::{self, Spool};
use crate::{Case, Inspector, Result};

/// The times of a first run that is shorter are mostly those of touching new memory.
const LONG_RUN: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub struct Subject {
    pub engine: Arc<Engine>,
    pub case: Case,
}

impl Subject {
    pub fn new(case: Case, options: Options) -> Result<Self> {
        Ok(Self { engine: Arc::new(Engine::new(case.model.clone(), options)?), case })
    }

    pub fn options(&self) -> Options {
        self.engine.options().clone()
    }

    /// The same compilation on other inputs.
    pub fn with_inputs(&self, inputs: Vec<Option<Tensor>>) -> Self {
        Self { engine: self.engine.clone(), case: Case { inputs, ..self.case.clone() } }
    }

    fn inputs(&self) -> Vec<Option<TensorView<'_>>> {
        self.case.inputs.iter().map(|input| input.as_ref().map(Tensor::view)).collect()
    }

    pub fn plan(&self) -> Result<Arc<Plan>> {
        Ok(self.engine.plan_for(&self.inputs())?)
    }

    pub fn run(&self) -> Result<Vec<Tensor>> {
        self.run_with(Run::default())
    }

    /// Runs the model, and shows `see` each value.
    pub fn watch(&self, see: impl FnMut(ValueId, TensorView<'_>)) -> Result<Vec<Tensor>> {
        self.observe(&mut Watch(see), &[Tap::All])
    }

    fn observe(&self, observer: &mut dyn Observer, taps: &[Tap]) -> Result<Vec<Tensor>> {
        self.run_with(Run { observer: Some(observer), taps, ..Run::default() })
    }

    fn run_with<'a>(&'a self, run: Run<'a>) -> Result<Vec<Tensor>> {
        self.case.interrupt.check()?;
        let (interrupt, draws) = (Some(&self.case.interrupt), Some(self.case.draws));
        Ok(self.engine.run_unrecorded(&self.inputs(), Run { interrupt, draws, ..run })?)
    }

    /// A plain run, which gives the times and the outputs, then one with these taps.
    pub fn record(&self, taps: &[Tap]) -> Result<Arc<Inspector>> {
        let plain_run = || -> Result<_> {
            let mut writer = Writer::new(Spool::default());
            self.observe(&mut Recorder { writer: &mut writer, outputs: true }, &[])?;
            Ok(writer)
        };
        self.plan()?;
        let start = Instant::now();
        let mut writer = plain_run().map_err(store::explain)?;
        if start.elapsed() < LONG_RUN {
            writer = plain_run()?;
        }
        let recorder = &mut Recorder { writer: &mut writer, outputs: true };
        self.observe(recorder, taps).map_err(store::explain)?;
        let dump = Dump::from_bytes(&writer.to_bytes()?)?;
        Ok(Arc::new(dump.with_source(writer.into_sink()).into()))
    }
}

struct Watch<F>(F);

impl<F: FnMut(ValueId, TensorView<'_>)> Observer for Watch<F> {
    fn value(
        &mut self,
        id: ValueId,
        _kernel: Option<usize>,
        _iteration: &[usize],
        tensor: TensorView<'_>,
    ) -> Result<(), Error> {
        self.0(id, tensor);
        Ok(())
    }
}
