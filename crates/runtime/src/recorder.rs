//! Recording a run in a dump.

use std::sync::Arc;
use std::time::Instant;

use pellucid_etdump::profile::Profiler;
use pellucid_etdump::{DataSink, Manifest, Writer};
use pellucid_source::{Draws, ValueId};
use pellucid_tensor::TensorView;

use crate::error::Error;
use crate::taps::Observer;

/// An observer that writes what it is told into a dump.
pub struct Recorder<'a, S> {
    pub writer: &'a mut Writer<S>,
    /// Whether the model's outputs are recorded.
    pub outputs: bool,
}

impl<S: DataSink> Observer for Recorder<'_, S> {
    fn draws(&mut self, draws: Draws) {
        self.writer.set_next_draws(draws);
    }

    fn begin(&mut self, manifest: &Arc<Manifest>) {
        self.writer.begin_run(manifest);
    }

    fn profiler(&mut self, profiler: &Arc<dyn Profiler>) {
        self.writer.profiler(profiler);
    }

    fn symbols(&mut self, values: &[i64]) {
        self.writer.symbols(values);
    }

    fn kernel(&mut self, index: usize, iteration: &[usize], start: Instant, end: Instant) {
        self.writer.kernel(index, iteration, start, end);
    }

    fn value(
        &mut self,
        id: ValueId,
        kernel: Option<usize>,
        iteration: &[usize],
        tensor: TensorView<'_>,
    ) -> Result<(), Error> {
        Ok(self.writer.value(id.0, kernel, iteration, tensor)?)
    }

    fn wants_outputs(&self) -> bool {
        self.outputs
    }

    fn output(&mut self, index: usize, tensor: TensorView<'_>) -> Result<(), Error> {
        Ok(self.writer.output(index, tensor)?)
    }

    fn end(&mut self, start: Instant, end: Instant) {
        self.writer.end_run(start, end);
    }
}
