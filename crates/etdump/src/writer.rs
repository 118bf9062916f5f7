//! Recording runs.

use std::collections::HashMap;
use std::fmt;
use std::io::{self, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use pellucid_source::Draws;
use pellucid_tensor::files::{Staged, commit_together};
use pellucid_tensor::{DType, TensorView};
use xxhash_rust::xxh3::xxh3_64;

use crate::profile::Profiler;
use crate::{DataSink, Dump, DumpError, Manifest, MemorySink, Overflow, SinkError, encode};

/// Records runs, and makes a dump of them on request, as often as asked.
///
/// A run that ends in an error stays in the dump, with what it recorded until then.
pub struct Writer<S = MemorySink> {
    sink: S,
    log: Log,
    /// The newest record of each value of this run, so that an output is not stored again.
    written: HashMap<u32, usize>,
    next_draws: Option<Draws>,
}

/// Everything but the tensors' bytes.
#[derive(Default)]
pub(crate) struct Log {
    pub manifests: Vec<Arc<Manifest>>,
    /// By the index of their manifests.
    pub profilers: HashMap<usize, Arc<dyn Profiler>>,
    /// The values of a plan's symbols, each with the number of records before they took them.
    pub symbols: Vec<(usize, Vec<i64>)>,
    /// Each run's manifest and first record.
    pub runs: Vec<(usize, usize)>,
    /// For each run, what its random operators drew.
    pub draws: Vec<Option<Draws>>,
    pub records: Vec<Record>,
    /// What the records' iterations are ranges of.
    pub iterations: Vec<usize>,
    left_out: usize,
    needed_bytes: u64,
}

pub(crate) enum Record {
    Kernel { index: usize, iteration: Range<usize>, start: Instant, end: Instant },
    Value { id: u32, kernel: Option<usize>, iteration: Range<usize>, tensor: Box<Written> },
    Output { index: usize, tensor: Box<Written> },
    End { start: Instant, end: Instant },
}

#[derive(Clone)]
pub(crate) struct Written {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub place: Place,
}

#[derive(Clone)]
pub(crate) enum Place {
    Empty,
    LeftOut,
    /// The checksum of bytes that stay in memory is put off, so that the run does not pay for it.
    Sink {
        offset: u64,
        len: usize,
        xxh3: Option<u64>,
    },
}

impl Log {
    pub fn overflow(&self) -> Option<Overflow> {
        let overflow = Overflow { tensors: self.left_out, needed_bytes: self.needed_bytes };
        (self.left_out > 0).then_some(overflow)
    }

    #[inline]
    fn keep(&mut self, iteration: &[usize]) -> Range<usize> {
        let start = self.iterations.len();
        self.iterations.extend_from_slice(iteration);
        start..self.iterations.len()
    }
}

impl Default for Writer {
    fn default() -> Self {
        Self::new(MemorySink::default())
    }
}

impl Writer {
    /// Ends the writer, and reads what it recorded without going through a file.
    pub fn into_dump(mut self) -> Result<Dump, DumpError> {
        Ok(Dump::from_bytes(&self.to_bytes()?)?.with_buffer(self.sink.into_bytes()))
    }
}

impl<S: DataSink> Writer<S> {
    /// A writer whose tensor bytes go to `sink`.
    pub fn new(sink: S) -> Self {
        let needed_bytes = sink.used_bytes();
        Self {
            sink,
            log: Log { needed_bytes, ..Log::default() },
            written: HashMap::new(),
            next_draws: None,
        }
    }

    /// Notes what the random operators of the next run draw.
    #[doc(hidden)]
    pub fn set_next_draws(&mut self, draws: Draws) {
        self.next_draws = Some(draws);
    }

    /// Starts a run of the plan that `manifest` describes.
    #[doc(hidden)]
    pub fn begin_run(&mut self, manifest: &Arc<Manifest>) {
        let Log { manifests, runs, records, .. } = &mut self.log;
        let known = manifests.iter().rposition(|known| Arc::ptr_eq(known, manifest));
        let index = known.unwrap_or_else(|| {
            manifests.push(manifest.clone());
            manifests.len() - 1
        });
        runs.push((index, records.len()));
        self.log.draws.push(self.next_draws.take());
        self.written.clear();
    }

    /// Names who knows the work of this run's kernels.
    #[doc(hidden)]
    pub fn profiler(&mut self, profiler: &Arc<dyn Profiler>) {
        if let Some(&(manifest, _)) = self.log.runs.last() {
            self.log.profilers.entry(manifest).or_insert_with(|| profiler.clone());
        }
    }

    /// Records the values of the plan's symbols, for the kernels that are recorded from now on.
    #[doc(hidden)]
    pub fn symbols(&mut self, values: &[i64]) {
        if self.log.symbols.last().is_none_or(|(_, last)| last != values) {
            self.log.symbols.push((self.log.records.len(), values.to_vec()));
        }
    }

    /// Records a kernel's time. `iteration` counts the trips of enclosing loops, outermost first.
    #[doc(hidden)]
    #[inline]
    pub fn kernel(&mut self, index: usize, iteration: &[usize], start: Instant, end: Instant) {
        let iteration = self.log.keep(iteration);
        self.log.records.push(Record::Kernel { index, iteration, start, end });
    }

    /// Records a source value, and the kernel that computed it. A full sink is no error.
    #[doc(hidden)]
    pub fn value(
        &mut self,
        id: u32,
        kernel: Option<usize>,
        iteration: &[usize],
        tensor: TensorView<'_>,
    ) -> Result<(), DumpError> {
        let (tensor, iteration) = (self.store(tensor)?, self.log.keep(iteration));
        self.written.insert(id, self.log.records.len());
        self.log.records.push(Record::Value { id, kernel, iteration, tensor });
        Ok(())
    }

    /// Records one of the model's outputs.
    #[doc(hidden)]
    pub fn output(&mut self, index: usize, tensor: TensorView<'_>) -> Result<(), DumpError> {
        let Log { manifests, runs, records, .. } = &self.log;
        let port = runs.last().and_then(|&(manifest, _)| manifests[manifest].outputs.get(index));
        let tensor = match port.and_then(|port| records.get(*self.written.get(&port.value)?)) {
            Some(Record::Value { tensor, .. }) => tensor.clone(),
            _ => self.store(tensor)?,
        };
        self.log.records.push(Record::Output { index, tensor });
        Ok(())
    }

    /// Records the time of the whole run.
    #[doc(hidden)]
    pub fn end_run(&mut self, start: Instant, end: Instant) {
        self.log.records.push(Record::End { start, end });
    }

    fn store(&mut self, tensor: TensorView<'_>) -> Result<Box<Written>, DumpError> {
        let place = if tensor.is_empty() { Place::Empty } else { self.place(tensor.bytes())? };
        Ok(Box::new(Written { dtype: tensor.dtype(), shape: tensor.shape().to_vec(), place }))
    }

    fn place(&mut self, bytes: &[u8]) -> Result<Place, DumpError> {
        let aligned = self.log.needed_bytes.next_multiple_of(self.sink.alignment().max(1));
        self.log.needed_bytes = aligned + bytes.len() as u64;
        match self.sink.write(bytes) {
            Ok(offset) => {
                let xxh3 = self.sink.bytes().is_none().then(|| xxh3_64(bytes));
                Ok(Place::Sink { offset, len: bytes.len(), xxh3 })
            }
            Err(SinkError::Full) => {
                self.log.left_out += 1;
                Ok(Place::LeftOut)
            }
            Err(SinkError::Io(error)) => Err(DumpError::Sink(error)),
        }
    }

    /// How many runs were recorded.
    pub fn runs(&self) -> usize {
        self.log.runs.len()
    }

    /// What was left out, if the sink was ever full.
    pub fn overflow(&self) -> Option<Overflow> {
        self.log.overflow()
    }

    /// The sink.
    pub fn sink(&self) -> &S {
        &self.sink
    }

    /// Ends the writer, and gives the sink back.
    pub fn into_sink(self) -> S {
        self.sink
    }

    /// The dump of all runs so far, without the tensors' bytes, which the sink has.
    pub fn to_bytes(&mut self) -> Result<Vec<u8>, DumpError> {
        let buffer = self.sink.flush().map_err(DumpError::Sink)?;
        encode::dump(&self.log, self.sink.bytes(), buffer)
    }

    /// Writes the dump of all runs so far. Tensor bytes that are in memory go beside it, under
    /// its name with `.bin` added.
    pub fn save(&mut self, path: impl AsRef<Path>) -> Result<(), DumpError> {
        self.save_with_buffer(&path, path.as_ref().with_added_extension("bin"))
    }

    /// Like [`save`](Self::save), but tensor bytes that are in memory go to `buffer`.
    pub fn save_with_buffer(
        &mut self,
        path: impl AsRef<Path>,
        buffer: impl AsRef<Path>,
    ) -> Result<(), DumpError> {
        let (path, buffer) = (path.as_ref(), buffer.as_ref());
        let mut dump = Staged::create(path).map_err(DumpError::at(path))?;
        let in_memory = self.sink.bytes().filter(|bytes| !bytes.is_empty());
        let copy = in_memory.map(|bytes| Staged::with_contents(buffer, bytes));
        let mut copy = copy.transpose().map_err(DumpError::at(buffer))?;

        let stored = match copy.as_mut().or(self.sink.staged().map_err(DumpError::Sink)?) {
            Some(staged) if staged.collides_with(&dump) => {
                let error = io::Error::other("the dump and its debug buffer need a file each");
                return Err(DumpError::at(path)(error));
            }
            Some(staged) => Some(staged.path().to_owned()),
            None => self.sink.flush().map_err(DumpError::Sink)?,
        };
        let name = stored.as_ref().map(|stored| seen_from(dump.path(), stored));
        let bytes = encode::dump(&self.log, self.sink.bytes(), name)?;

        // Both are whole before either has its name, so a failure leaves the earlier pair.
        let dump = dump.write_all(&bytes).and_then(|()| dump.ready());
        let dump = dump.map_err(DumpError::at(path))?;
        let buffer = match copy.as_mut().or(self.sink.staged().map_err(DumpError::Sink)?) {
            Some(staged) => staged.ready().map_err(DumpError::at(&stored.unwrap_or_default()))?,
            None => None,
        };
        commit_together(buffer.into_iter().chain(dump)).map_err(DumpError::at(path))
    }
}

/// A buffer in or below the dump's folder gets a relative name, so that the pair can move.
fn seen_from(dump: &Path, buffer: &Path) -> PathBuf {
    dump.parent().and_then(|folder| buffer.strip_prefix(folder).ok()).unwrap_or(buffer).to_owned()
}

impl<S> fmt::Debug for Writer<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").field("runs", &self.log.runs.len()).finish_non_exhaustive()
    }
}
