//! What a run does besides computing its outputs.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use itertools::Itertools;
use pellucid_etdump::Manifest;
use pellucid_runtime::{Observer, State};
use pellucid_source::{Draws, Interrupt, ValueId};

use crate::{DataSink, Error, Handle, Inputs, Location, Model, Plan, Result};
use crate::{Tap, Tensor, TensorView, Tracer};

/// Who looks at a run, and what ends it early; for [`Model::run_with`].
///
/// ```
/// use pellucid::{Error, Interrupted, Model, Run, ndarray::Array4};
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).unwrap();
///
/// let model = Model::load("examples/digits/model.onnx")?;
/// let image = Array4::<f32>::zeros((1, 1, 8, 8));
/// let late = Run::new().deadline(std::time::Instant::now());
/// let result = model.run_with(&[("image", &image)], late);
/// assert!(matches!(result, Err(Error::Interrupted(Interrupted::Deadline))));
/// # Ok::<(), Error>(())
/// ```
#[derive(Default)]
#[must_use]
pub struct Run<'a> {
    observer: Option<Box<dyn Observer + 'a>>,
    taps: &'a [Tap],
    interrupt: Interrupt,
    pub(crate) draws: Option<Draws>,
}

/// A value of the model, as [`Run::watched`] shows it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct TappedValue<'a> {
    /// The node that made it.
    pub handle: Handle,
    /// The model's name for it.
    pub name: &'a str,
    /// Whether these are the bits that the run computed, or were computed on the side.
    pub location: &'a Location,
    /// The trips of the enclosing loops, outermost first.
    pub iteration: &'a [usize],
    /// Its elements, in the model's own shape and layout.
    pub tensor: TensorView<'a>,
}

/// A value of the model, as [`Plan::values`] lists it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct LocatedValue<'a> {
    /// The node that makes it.
    pub handle: Handle,
    /// The model's name for it.
    pub name: &'a str,
    /// Whether a tap gives the run's own bits, a recomputation or nothing, and which pass is why.
    pub location: &'a Location,
}

impl<'a> LocatedValue<'a> {
    fn find(manifest: &'a Manifest, id: ValueId) -> Option<Self> {
        let value = manifest.value(id.0)?;
        Some(Self { handle: Handle(value.handle?), name: &value.name, location: &value.location })
    }
}

impl Plan {
    /// The values that any of `taps` selects, in order of handle. Dead ones, which no run shows,
    /// are among them.
    pub fn values(&self, taps: &[Tap]) -> Result<Vec<LocatedValue<'_>>> {
        let selected = self.plan.selected(taps)?.into_iter();
        let values = selected.filter_map(|id| LocatedValue::find(self.plan.manifest(), id));
        Ok(values.sorted_by_key(|value| value.handle).collect())
    }
}

impl<'a> Run<'a> {
    /// A plain run.
    pub fn new() -> Self {
        Self::default()
    }

    /// A run that `tracer` records.
    pub fn traced<S: DataSink>(tracer: &'a mut Tracer<S>) -> Self {
        let (recorder, taps) = tracer.recorder();
        Self::observed(recorder, taps)
    }

    /// A run that shows `callback` each value that one of `taps` selects, on the calling thread.
    ///
    /// ```
    /// use pellucid::{Model, Run, Tap, ndarray::Array4};
    /// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).unwrap();
    ///
    /// let model = Model::load("examples/digits/model.onnx")?;
    /// let image = Array4::<f32>::zeros((1, 1, 8, 8));
    /// let mut seen = Vec::new();
    /// let run = Run::watched(&[Tap::All], |value| seen.push(value.handle));
    /// model.run_with(&[("image", &image)], run)?;
    /// assert_eq!(seen.len(), model.graph().nodes().len());
    /// # Ok::<(), pellucid::Error>(())
    /// ```
    pub fn watched(taps: &'a [Tap], callback: impl FnMut(TappedValue<'_>) + 'a) -> Self {
        Self::observed(Callback { callback, manifest: None }, taps)
    }

    pub(crate) fn observed(observer: impl Observer + 'a, taps: &'a [Tap]) -> Self {
        Self { observer: Some(Box::new(observer)), taps, ..Self::default() }
    }

    /// Ends the run with an error once this time has come. It is looked at between the tiles of
    /// kernels and at each trip of a loop.
    pub fn deadline(mut self, deadline: Instant) -> Self {
        self.interrupt.deadline = Some(deadline);
        self
    }

    /// Ends the run with an error once any thread sets `flag`.
    pub fn cancel_on(mut self, flag: Arc<AtomicBool>) -> Self {
        self.interrupt.cancelled = Some(flag);
        self
    }

    /// Has random operators draw what they did in another run, such as one that a dump recorded.
    /// The model's own sequence of draws does not advance.
    pub fn draws(mut self, draws: Draws) -> Self {
        self.draws = Some(draws);
        self
    }

    /// For a run that has no room for an observer, which must not be dropped silently.
    pub(crate) fn into_interrupt(self) -> Result<Interrupt> {
        let message = "expected a deadline or a flag alone, found a tracer or a callback".into();
        match self.observer {
            Some(_) => Err(Error::Setting { name: "run".into(), message }),
            None => Ok(self.interrupt),
        }
    }

    pub(crate) fn execute(
        mut self,
        model: &Model,
        inputs: &Inputs<'_>,
        state: Option<&mut State>,
    ) -> Result<Vec<Tensor>> {
        let observer = self.observer.as_deref_mut().map(|observer| observer as &mut dyn Observer);
        let (taps, interrupt) = (self.taps, Some(&self.interrupt));
        let run = pellucid_runtime::Run {
            observer,
            taps,
            interrupt,
            state: state.map(|s| &mut *s),
            draws: self.draws,
        };
        model.graph().bind(inputs, |views| Ok(model.engine().run(views, run)?))
    }
}

impl fmt::Debug for Run<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Run");
        fields.field("taps", &self.taps).field("deadline", &self.interrupt.deadline);
        fields.finish_non_exhaustive()
    }
}

struct Callback<F> {
    callback: F,
    manifest: Option<Arc<Manifest>>,
}

impl<F: FnMut(TappedValue<'_>)> Observer for Callback<F> {
    fn begin(&mut self, manifest: &Arc<Manifest>) {
        self.manifest = Some(manifest.clone());
    }

    fn value(
        &mut self,
        id: ValueId,
        _kernel: Option<usize>,
        iteration: &[usize],
        tensor: TensorView<'_>,
    ) -> Result<(), pellucid_runtime::Error> {
        let value = self.manifest.as_ref().and_then(|manifest| LocatedValue::find(manifest, id));
        if let Some(LocatedValue { handle, name, location }) = value {
            (self.callback)(TappedValue { handle, name, location, iteration, tensor });
        }
        Ok(())
    }
}
