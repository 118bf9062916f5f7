//! Recording runs in an ETDump.

use std::fmt;
use std::path::Path;

use pellucid_etdump::{Dump, Writer};
use pellucid_runtime::{Observer, Recorder};

use crate::{DataSink, MemorySink, Overflow, Result, Tap};

/// How much of a run is recorded. Each level has the times of all kernels.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Level {
    /// No tensor.
    #[default]
    Timings,
    /// The model's outputs.
    Outputs,
    /// The outputs and every intermediate value, those inside fused kernels too.
    Intermediates,
    /// Only the values that any of these selects. [`Tap::Outputs`] adds the outputs.
    Taps(Vec<Tap>),
}

/// Records runs in an ETDump, ExecuTorch's format. Tensor bytes go to a [`DataSink`].
///
/// ```
/// use pellucid::{Level, Model, Run, Tracer, ndarray::Array4};
/// # std::env::set_current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../..")).unwrap();
/// # let folder = tempfile::tempdir().unwrap();
/// # let path = folder.path().join("digits.etdp");
///
/// let model = Model::load("examples/digits/model.onnx")?;
/// let image = Array4::<f32>::zeros((1, 1, 8, 8));
/// let mut tracer = Tracer::new(Level::Intermediates);
/// let traced = model.run_with(&[("image", &image)], Run::traced(&mut tracer))?;
/// tracer.save(&path)?;
/// assert_eq!(traced, model.run(&[("image", &image)])?);
/// # Ok::<(), pellucid::Error>(())
/// ```
pub struct Tracer<S = MemorySink> {
    writer: Writer<S>,
    level: Level,
}

impl Tracer {
    /// A tracer that keeps tensor bytes in memory until it is saved.
    pub fn new(level: Level) -> Self {
        Self::with_sink(level, MemorySink::default())
    }

    /// Ends the tracer, and reads what it recorded without going through a file.
    pub fn into_dump(self) -> Result<Dump> {
        Ok(self.writer.into_dump()?)
    }
}

impl<S: DataSink> Tracer<S> {
    /// A tracer whose tensor bytes go to `sink`. Lend it `&mut sink` to use the same memory for
    /// one dump after another.
    pub fn with_sink(level: Level, sink: S) -> Self {
        Self { writer: Writer::new(sink), level }
    }

    /// Changes what the next runs record.
    pub fn set_level(&mut self, level: Level) {
        self.level = level;
    }

    /// How many runs were recorded.
    pub fn runs(&self) -> usize {
        self.writer.runs()
    }

    /// What was left out, if the sink was ever full. The runs and the dump are sound all the same.
    pub fn overflow(&self) -> Option<Overflow> {
        self.writer.overflow()
    }

    /// The sink.
    pub fn sink(&self) -> &S {
        self.writer.sink()
    }

    /// Ends the tracer, and gives the sink back.
    pub fn into_sink(self) -> S {
        self.writer.into_sink()
    }

    /// The dump of all runs so far, without the tensor bytes, which the sink has.
    pub fn to_bytes(&mut self) -> Result<Vec<u8>> {
        Ok(self.writer.to_bytes()?)
    }

    /// Writes the dump of all runs so far; more may follow. Tensor bytes that are in memory go
    /// beside it, under its name with `.bin` added.
    pub fn save(&mut self, path: impl AsRef<Path>) -> Result<()> {
        Ok(self.writer.save(path)?)
    }

    /// Like [`save`](Self::save), but tensor bytes that are in memory go to `buffer`.
    pub fn save_with_buffer(
        &mut self,
        path: impl AsRef<Path>,
        buffer: impl AsRef<Path>,
    ) -> Result<()> {
        Ok(self.writer.save_with_buffer(path, buffer)?)
    }

    pub(crate) fn recorder(&mut self) -> (impl Observer + '_, &[Tap]) {
        let (taps, outputs): (&[Tap], _) = match &self.level {
            Level::Timings => (&[], false),
            Level::Outputs => (&[], true),
            Level::Intermediates => (&[Tap::All], true),
            Level::Taps(taps) => (taps, taps.contains(&Tap::Outputs) || taps.contains(&Tap::All)),
        };
        (Recorder { writer: &mut self.writer, outputs }, taps)
    }
}

impl<S: DataSink> fmt::Debug for Tracer<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Tracer");
        fields.field("level", &self.level).field("runs", &self.runs()).finish_non_exhaustive()
    }
}
