//! A case, compiled in one way.

use std::sync::Arc;

use pellucid_etdump::Writer;
use pellucid_runtime::{Engine, Observer, Options, Plan, Recorder, Run, Tap};
use pellucid_tensor::{Tensor, TensorView};

use crate::{Against, Case, Comparison, DiffOptions, Inspector, Progress, Result};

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

    fn inputs(&self) -> Vec<Option<TensorView<'_>>> {
        self.case.inputs.iter().map(|input| input.as_ref().map(Tensor::view)).collect()
    }

    pub fn plan(&self) -> Result<Arc<Plan>> {
        Ok(self.engine.plan_for(&self.inputs())?)
    }

    pub fn run(&self) -> Result<Vec<Tensor>> {
        self.run_with(Run::default())
    }

    pub fn observe(&self, observer: &mut dyn Observer, taps: &[Tap]) -> Result<Vec<Tensor>> {
        self.run_with(Run { observer: Some(observer), taps, ..Run::default() })
    }

    fn run_with<'a>(&'a self, run: Run<'a>) -> Result<Vec<Tensor>> {
        self.case.interrupt.check()?;
        Ok(self.engine.run(&self.inputs(), Run { interrupt: Some(&self.case.interrupt), ..run })?)
    }

    /// A plain run, then one with every value tapped.
    pub fn record(&self) -> Result<Inspector> {
        // The times of a first run are mostly those of touching new memory.
        self.run()?;
        let mut writer = Writer::default();
        let mut recorder = Recorder { writer: &mut writer, outputs: true };
        self.observe(&mut recorder, &[])?;
        self.observe(&mut recorder, &[Tap::All])?;
        Ok(writer.into_dump()?.into())
    }

    pub fn diff(
        &self,
        against: &Against,
        options: &DiffOptions,
        progress: &mut dyn FnMut(Progress),
    ) -> Result<Comparison> {
        progress(Progress::new("running with every value tapped", 0, 1));
        crate::diff(&self.case, &self.record()?, against, options, progress)
    }
}
