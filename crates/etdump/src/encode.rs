//! From a writer's log to the FlatBuffer.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use flatbuffers::{FLATBUFFERS_MAX_BUFFER_SIZE, FlatBufferBuilder, WIPOffset};
use pellucid_tensor::{DType, contiguous_strides};
use serde_json::json;
use xxhash_rust::xxh3::xxh3_64;

use crate::header::{Header, Note, RunNotes, VERSION};
use crate::manifest::Kernel;
use crate::profile::Work;
use crate::wire::{self, ScalarType, ValueType};
use crate::writer::{Log, Place, Record, Written};
use crate::{DumpError, Manifest, RUN_EVENT};

type Encoded<'a> = (WIPOffset<wire::Event<'a>>, Note);

/// The builder panics at its limit, so work stops well before, leaving room for any one event.
const LARGEST_DUMP: usize = FLATBUFFERS_MAX_BUFFER_SIZE - (256 << 20);

/// `memory` is the debug buffer, if the sink keeps it; `buffer` is the name of its file.
pub fn dump(
    log: &Log,
    memory: Option<&[u8]>,
    buffer: Option<PathBuf>,
) -> Result<Vec<u8>, DumpError> {
    let starts = log.records.iter().filter_map(|record| match record {
        Record::Kernel { start, .. } | Record::End { start, .. } => Some(*start),
        _ => None,
    });
    let epoch = starts.min().unwrap_or_else(Instant::now);
    let mut encoder = Encoder { builder: FlatBufferBuilder::new(), log, memory, epoch };
    let plans: Vec<_> = log.manifests.iter().map(|manifest| Plan::new(manifest)).collect();

    let (mut blocks, mut runs, mut works) = (Vec::new(), Vec::new(), Works::default());
    for (number, &(manifest, first)) in log.runs.iter().enumerate() {
        let end = log.runs.get(number + 1).map_or(log.records.len(), |next| next.1);
        // The stock Inspector breaks on a block whose list of events is empty.
        if first < end {
            let (block, mut events) =
                encoder.run(number, &plans[manifest], &log.records[first..end])?;
            for (record, note) in (first..).zip(&mut events) {
                note.work = works.of(log, manifest, record);
            }
            blocks.push(block);
            runs.push(RunNotes { manifest, draws: log.draws[number], events });
        }
    }

    // JSON cannot hold a name that is not Unicode; such a buffer must be named to the reader.
    let buffer = buffer.filter(|name| name.to_str().is_some());
    let manifests = log.manifests.clone();
    let profile = |index| Some(Arc::new(log.profilers.get(&index)?.profile()));
    let (profiles, works) = ((0..manifests.len()).map(profile).collect(), works.all);
    let overflow = log.overflow();
    let header = Header { version: VERSION, buffer, overflow, manifests, profiles, works, runs };
    let header = serde_json::to_string(&header).expect("the header is plain data");
    encoder.make_room(header.len())?;
    let builder = &mut encoder.builder;
    let name = Some(builder.create_string(&header));
    blocks.push(wire::RunData::create(builder, &wire::RunDataArgs { name, ..Default::default() }));
    let run_data = Some(builder.create_vector(&blocks));
    let root = wire::ETDump::create(builder, &wire::ETDumpArgs { version: 0, run_data });
    wire::finish_size_prefixed_etdump_buffer(builder, root);
    Ok(builder.finished_data().to_vec())
}

/// The work of the kernels that ran, each kind of it once.
#[derive(Default)]
struct Works {
    all: Vec<Arc<Work>>,
    indices: HashMap<Arc<Work>, usize>,
    /// By manifest, kernel and values of the symbols.
    known: HashMap<[usize; 3], Option<usize>>,
}

impl Works {
    /// The index of a record's work.
    fn of(&mut self, log: &Log, manifest: usize, record: usize) -> Option<usize> {
        let &Record::Kernel { index: kernel, .. } = &log.records[record] else { return None };
        let symbols = log.symbols.partition_point(|&(from, _)| from <= record).checked_sub(1)?;
        *self.known.entry([manifest, kernel, symbols]).or_insert_with(|| {
            let work = log.profilers.get(&manifest)?.work(kernel, &log.symbols[symbols].1)?;
            Some(*self.indices.entry(Arc::new(work)).or_insert_with_key(|work| {
                self.all.push(work.clone());
                self.all.len() - 1
            }))
        })
    }
}

/// How the stock Inspector shows a kernel.
struct Label {
    id: String,
    metadata: String,
}

impl Label {
    fn new((index, kernel): (usize, &Kernel)) -> Self {
        let Kernel { name, handles, ops, .. } = kernel;
        let number = format!("k{index} ");
        let name = name.strip_prefix(&number).unwrap_or(name);
        let metadata = json!({"debug_handles": handles, "ops": ops}).to_string();
        Self { id: format!("{number}{name} {}", json!(handles)), metadata }
    }
}

struct Plan<'a> {
    manifest: &'a Manifest,
    labels: Vec<Label>,
    /// The kernel that outputs each value, for those that are not inside of one.
    stored_by: HashMap<u32, usize>,
}

impl<'a> Plan<'a> {
    fn new(manifest: &'a Manifest) -> Self {
        let kernels = || manifest.kernels.iter().enumerate();
        let stored = kernels().flat_map(|(index, k)| k.values.iter().map(move |&id| (id, index)));
        Self { manifest, labels: kernels().map(Label::new).collect(), stored_by: stored.collect() }
    }
}

struct Encoder<'a> {
    builder: FlatBufferBuilder<'a>,
    log: &'a Log,
    memory: Option<&'a [u8]>,
    epoch: Instant,
}

impl<'a> Encoder<'a> {
    fn make_room(&self, bytes: usize) -> Result<(), DumpError> {
        let fits = self.builder.unfinished_data().len() + bytes <= LARGEST_DUMP;
        if fits { Ok(()) } else { Err(DumpError::TooLarge) }
    }

    fn run(
        &mut self,
        number: usize,
        plan: &Plan<'_>,
        records: &[Record],
    ) -> Result<(WIPOffset<wire::RunData<'a>>, Vec<Note>), DumpError> {
        let (mut events, mut notes) = (Vec::new(), Vec::new());
        for record in records {
            self.make_room(size_of::<u32>() * records.len())?;
            let (event, note) = self.record(plan, record);
            events.push(event);
            notes.push(note);
        }
        // The stock Inspector demands equal tensors of runs that share an index.
        let has_tensors = |record| matches!(record, &Record::Value { .. } | &Record::Output { .. });
        let args = wire::RunDataArgs {
            name: Some(self.builder.create_string("Execute")),
            bundled_input_index: if records.iter().any(has_tensors) { number as i32 } else { -1 },
            allocators: None,
            events: Some(self.builder.create_vector(&events)),
        };
        Ok((wire::RunData::create(&mut self.builder, &args), notes))
    }

    fn record(&mut self, plan: &Plan<'_>, record: &Record) -> Encoded<'a> {
        let Plan { manifest, labels, stored_by } = plan;
        match record {
            Record::Kernel { index, iteration, start, end } => {
                let iteration = self.log.iterations[iteration.clone()].to_vec();
                let label = labels.get(*index);
                let id = in_iteration(label.map_or("kernel", |label| &label.id), &iteration);
                let metadata = label.map(|label| label.metadata.as_bytes());
                let args = wire::ProfileEventArgs {
                    instruction_id: *index as i32,
                    delegate_debug_id_str: Some(self.builder.create_string(&id)),
                    delegate_debug_metadata: metadata.map(|json| self.builder.create_vector(json)),
                    ..Default::default()
                };
                (self.profile_event(args, *start, *end), Note { iteration, ..Note::default() })
            }
            Record::End { start, end } => {
                let name = Some(self.builder.create_string(RUN_EVENT));
                let args = wire::ProfileEventArgs { name, chain_index: -1, ..Default::default() };
                (self.profile_event(args, *start, *end), Note::default())
            }
            Record::Value { id, kernel, iteration, tensor } => {
                let iteration = self.log.iterations[iteration.clone()].to_vec();
                let name = manifest.value(*id).map_or("", |value| &value.name);
                let stored_by = stored_by.get(id).copied();
                let label = match stored_by {
                    Some(index) => in_iteration(&labels[index].id, &iteration),
                    None => in_iteration(&format!("v{id} {name}"), &iteration),
                };
                let args = wire::DebugEventArgs {
                    instruction_id: stored_by.or(*kernel).map_or(-1, |index| index as i32),
                    delegate_debug_id_str: Some(self.builder.create_string(&label)),
                    name: Some(self.builder.create_string(name)),
                    ..Default::default()
                };
                let (event, note) = self.debug_event(args, tensor, false);
                (event, Note { value: Some(*id), iteration, ..note })
            }
            Record::Output { index, tensor } => {
                let port = manifest.outputs.get(*index);
                let args = wire::DebugEventArgs {
                    chain_index: u64::MAX,
                    name: port.map(|port| self.builder.create_string(&port.name)),
                    ..Default::default()
                };
                let (event, note) = self.debug_event(args, tensor, true);
                (event, Note { value: port.map(|port| port.value), ..note })
            }
        }
    }

    fn profile_event(
        &mut self,
        args: wire::ProfileEventArgs<'a>,
        start: Instant,
        end: Instant,
    ) -> WIPOffset<wire::Event<'a>> {
        let [start_time, end_time] =
            [start, end].map(|time| time.duration_since(self.epoch).as_nanos() as u64);
        let args = wire::ProfileEventArgs { start_time, end_time, ..args };
        let profile_event = Some(wire::ProfileEvent::create(&mut self.builder, &args));
        let args = wire::EventArgs { profile_event, ..Default::default() };
        wire::Event::create(&mut self.builder, &args)
    }

    fn debug_event(
        &mut self,
        args: wire::DebugEventArgs<'a>,
        tensor: &Written,
        output: bool,
    ) -> Encoded<'a> {
        let (val, offset, xxh3) = match tensor.place {
            Place::Empty => (ValueType::Tensor, -1, None),
            Place::LeftOut => (ValueType::Null, -1, None),
            Place::Sink { offset, len, xxh3 } => {
                let bytes = || self.memory?.get(usize::try_from(offset).ok()?..)?.get(..len);
                (ValueType::Tensor, offset as i64, xxh3.or_else(|| bytes().map(xxh3_64)))
            }
        };
        let (scalar_type, dtype) = scalar_type(tensor.dtype);
        let builder = &mut self.builder;
        let sizes = tensor.shape.iter().map(|&size| size as i64);
        let sizes = Some(builder.create_vector_from_iter(sizes));
        let strides = contiguous_strides(&tensor.shape).into_iter().map(|stride| stride as i64);
        let strides = Some(builder.create_vector_from_iter(strides));
        let tensor = wire::TensorArgs { scalar_type, sizes, strides, offset };
        let value = wire::ValueArgs {
            val,
            tensor: Some(wire::Tensor::create(builder, &tensor)),
            output: output.then(|| wire::Bool::create(builder, &wire::BoolArgs { value: true })),
            ..Default::default()
        };
        let debug_entry = Some(wire::Value::create(builder, &value));
        let args = wire::DebugEventArgs { debug_entry, ..args };
        let debug_event = Some(wire::DebugEvent::create(builder, &args));
        let args = wire::EventArgs { debug_event, ..Default::default() };
        (wire::Event::create(builder, &args), Note { dtype, xxh3, ..Note::default() })
    }
}

/// Of events with one label, the stock Inspector keeps only the last.
fn in_iteration(label: &str, iteration: &[usize]) -> String {
    iteration.iter().fold(label.to_owned(), |label, trip| format!("{label} @{trip}"))
}

/// The type to write, and the true dtype if the stock Inspector needs a stand-in for it.
fn scalar_type(dtype: DType) -> (ScalarType, Option<DType>) {
    match dtype {
        DType::Bool => (ScalarType::Bool, None),
        DType::U8 => (ScalarType::U8, None),
        DType::I8 => (ScalarType::I8, None),
        DType::U16 => (ScalarType::U16, None),
        DType::I16 => (ScalarType::I16, None),
        DType::I32 => (ScalarType::I32, None),
        DType::I64 => (ScalarType::I64, None),
        DType::F16 => (ScalarType::F16, None),
        DType::F32 => (ScalarType::F32, None),
        DType::F64 => (ScalarType::F64, None),
        DType::BF16 => (ScalarType::I16, Some(dtype)),
        DType::U32 => (ScalarType::I32, Some(dtype)),
        DType::U64 => (ScalarType::I64, Some(dtype)),
        _ => (ScalarType::U8, Some(dtype)),
    }
}
