//! The values of a run, of which only the few in use are in memory.

use std::collections::{HashMap, VecDeque};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use pellucid_etdump::{DataSink, DataSource, DumpError, Run, SinkError, StoredTensor};
use pellucid_source::ValueId;
use pellucid_tensor::{DType, Tensor};
use tempfile::SpooledTempFile;

use crate::values::labelled;
use crate::{InspectError, Inspector, Result};

/// A spool moves to a temporary file once it holds more bytes.
const LARGEST_IN_MEMORY: usize = 16 << 20;

/// A value is mostly read again by the next few nodes.
const RECENT_VALUES: usize = 6;

/// A value, and the trips of the loops around it.
pub type Key = (ValueId, Vec<usize>);

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Bytes that are written once and read in any order. Clones share them.
#[derive(Clone)]
pub struct Spool(Arc<Mutex<SpooledTempFile>>);

impl Default for Spool {
    fn default() -> Self {
        Self(Arc::new(Mutex::new(SpooledTempFile::new(LARGEST_IN_MEMORY))))
    }
}

impl Spool {
    fn append(&self, bytes: &[u8]) -> io::Result<u64> {
        let mut file = lock(&self.0);
        let offset = file.seek(SeekFrom::End(0))?;
        file.write_all(bytes).map(|()| offset)
    }
}

impl DataSink for Spool {
    fn write(&mut self, bytes: &[u8]) -> Result<u64, SinkError> {
        Ok(self.append(bytes)?)
    }

    fn used_bytes(&self) -> u64 {
        lock(&self.0).seek(SeekFrom::End(0)).unwrap_or_default()
    }
}

impl DataSource for Spool {
    fn read(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let (mut bytes, mut file) = (vec![0; len], lock(&self.0));
        file.seek(SeekFrom::Start(offset))?;
        file.read_exact(&mut bytes).map(|()| bytes)
    }
}

#[derive(Clone)]
enum Slot {
    Held(Tensor),
    Spooled { dtype: DType, shape: Vec<usize>, offset: u64, len: usize },
    Dumped(Arc<Inspector>, StoredTensor),
}

/// Tensors by key. One that cannot be stored or read counts as missing, until
/// [`check`](Self::check) tells why.
#[derive(Default)]
pub struct Store {
    slots: HashMap<Key, Slot>,
    spool: Spool,
    recent: Mutex<VecDeque<(Key, Tensor)>>,
    failure: Mutex<Option<InspectError>>,
}

impl Store {
    /// The values of a run. An output of the model stands for the value that it is.
    pub fn of_run(inspector: &Arc<Inspector>, run: &Run) -> Self {
        let outputs = run.outputs.iter().map(|stored| (&[][..], stored));
        let inner = labelled(run).into_iter().map(|found| (found.iteration, found.stored));
        let mut store = Self::default();
        for (iteration, stored) in inner.chain(outputs) {
            if let Some(id) = stored.value {
                store.link((ValueId(id), iteration.to_vec()), inspector, stored);
            }
        }
        store
    }

    /// The same tensors, but only those whose keys are `wanted`.
    pub fn only(&self, wanted: impl Fn(&Key) -> bool) -> Self {
        let slots = self.slots.iter().filter(|(key, _)| wanted(key));
        let slots = slots.map(|(key, slot)| (key.clone(), slot.clone())).collect();
        Self { slots, spool: self.spool.clone(), ..Self::default() }
    }

    /// Adds a tensor that is in memory, or in its own file, anyway.
    pub fn hold(&mut self, key: Key, tensor: Tensor) {
        self.insert(key, Slot::Held(tensor));
    }

    /// Adds a tensor that stays in its dump.
    pub fn link(&mut self, key: Key, inspector: &Arc<Inspector>, stored: &StoredTensor) {
        self.insert(key, Slot::Dumped(inspector.clone(), stored.clone()));
    }

    /// Adds a copy of a tensor, which leaves memory.
    pub fn put(&mut self, key: Key, tensor: &Tensor) {
        let (dtype, shape, len) = (tensor.dtype(), tensor.shape().to_vec(), tensor.bytes().len());
        match self.spool.append(tensor.bytes()) {
            Ok(offset) => {
                self.insert(key.clone(), Slot::Spooled { dtype, shape, offset, len });
                self.remember(key, tensor);
            }
            Err(error) => self.fail(InspectError::Spool(error)),
        }
    }

    fn insert(&mut self, key: Key, slot: Slot) {
        lock(&self.recent).retain(|(recent, _)| *recent != key);
        self.slots.insert(key, slot);
    }

    pub fn contains(&self, key: &Key) -> bool {
        self.slots.contains_key(key)
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    /// A tensor's dtype and shape, for which nothing is read.
    pub fn type_of(&self, key: &Key) -> Option<(DType, &[usize])> {
        Some(match self.slots.get(key)? {
            Slot::Held(tensor) => (tensor.dtype(), tensor.shape()),
            Slot::Spooled { dtype, shape, .. }
            | Slot::Dumped(_, StoredTensor { dtype, shape, .. }) => (*dtype, shape),
        })
    }

    pub fn get(&self, key: &Key) -> Option<Tensor> {
        if let Some((_, tensor)) = lock(&self.recent).iter().find(|(recent, _)| recent == key) {
            return Some(tensor.clone());
        }
        let tensor = self.read(self.slots.get(key)?).map_err(|error| self.fail(error)).ok()?;
        self.remember(key.clone(), &tensor);
        Some(tensor)
    }

    fn read(&self, slot: &Slot) -> Result<Tensor> {
        match slot {
            Slot::Held(tensor) => Ok(tensor.load()?),
            Slot::Dumped(inspector, stored) => Ok(inspector.dump().read(stored)?),
            Slot::Spooled { dtype, shape, offset, len } => {
                let tensor = |bytes| Tensor::from_bytes(*dtype, shape, bytes);
                let read = self.spool.read(*offset, *len);
                let read = read.and_then(|bytes| tensor(bytes).map_err(io::Error::other));
                read.map_err(InspectError::Spool)
            }
        }
    }

    fn remember(&self, key: Key, tensor: &Tensor) {
        let mut recent = lock(&self.recent);
        recent.truncate(RECENT_VALUES - 1);
        recent.push_front((key, tensor.clone()));
    }

    fn fail(&self, error: InspectError) {
        lock(&self.failure).get_or_insert(error);
    }

    /// The first failure to store or read a tensor.
    pub fn check(&self) -> Result<()> {
        lock(&self.failure).take().map_or(Ok(()), Err)
    }
}

/// Names the temporary file, where a run failed because its spool did.
pub fn explain(error: InspectError) -> InspectError {
    match error {
        InspectError::Engine(pellucid_runtime::Error::Dump(DumpError::Sink(error))) => {
            InspectError::Spool(error)
        }
        error => error,
    }
}
