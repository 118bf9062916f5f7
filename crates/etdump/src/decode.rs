//! From the FlatBuffer to runs and events.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use flatbuffers::VerifierOptions;
use pellucid_tensor::{DType, Tensor, byte_size, contiguous_strides};
use serde::Deserialize;

use crate::dump::Place;
use crate::header::{Header, Note, PREFIX, VERSION};
use crate::profile::Work;
use crate::wire::{self, ScalarType, ValueType};
use crate::{DumpError, Event, Manifest, Overflow, Run, Span, StoredTensor};

/// Tables may share their parts; this bounds the work that a small file can ask for that way.
const LARGEST_EXPANSION: usize = 16;

/// Strides may repeat elements, up to a tensor of this many bytes.
const LARGEST_BROADCAST: usize = 1 << 20;

pub struct Decoded {
    pub runs: Vec<Run>,
    pub overflow: Option<Overflow>,
    pub buffer: Option<PathBuf>,
}

fn malformed(problem: impl Into<String>) -> DumpError {
    DumpError::Malformed(problem.into())
}

pub fn dump(bytes: &[u8]) -> Result<Decoded, DumpError> {
    let root = verified(bytes)?;
    let blocks = || root.run_data().into_iter().flatten();
    let header = blocks()
        .filter(|block| block.events().is_none())
        .find_map(|block| block.name().filter(|name| name.starts_with(PREFIX)));
    let blocks = blocks().filter(|block| block.events().is_some());
    let Some(header) = header.map(parse_header).transpose()? else {
        let runs = blocks.map(|block| run(block, None, &[], &[])).collect::<Result<_, _>>()?;
        return Ok(Decoded { runs, overflow: None, buffer: None });
    };

    let blocks: Vec<_> = blocks.collect();
    let counts = blocks.iter().map(|block| block.events().map_or(0, |events| events.len()));
    if !counts.eq(header.runs.iter().map(|notes| notes.events.len())) {
        return Err(malformed("its header describes other events than it holds"));
    }
    let runs = blocks.into_iter().zip(&header.runs).map(|(block, notes)| {
        let manifest = header.manifests.get(notes.manifest);
        let manifest = manifest.ok_or_else(|| malformed("a run names a model that it lacks"))?;
        let profile = header.profiles.get(notes.manifest).cloned().flatten();
        let draws = notes.draws;
        Ok(Run { profile, draws, ..run(block, Some(manifest), &notes.events, &header.works)? })
    });
    let runs = runs.collect::<Result<_, DumpError>>()?;
    Ok(Decoded { runs, overflow: header.overflow, buffer: header.buffer })
}

fn verified(bytes: &[u8]) -> Result<wire::ETDump<'_>, DumpError> {
    let (Some(size), Some(b"ED00")) = (bytes.first_chunk(), bytes.get(8..12)) else {
        return Err(malformed("expected the identifier ED00 at byte 8"));
    };
    let (size, found) = (u64::from(u32::from_le_bytes(*size)) + 4, bytes.len());
    if size > found as u64 {
        return Err(malformed(format!("it is cut short: expected {size} bytes, found {found}")));
    }
    let options = VerifierOptions {
        max_tables: found,
        max_apparent_size: found.saturating_mul(LARGEST_EXPANSION),
        ..VerifierOptions::default()
    };
    let root = wire::size_prefixed_root_as_etdump_with_opts(&options, bytes).map_err(|error| {
        malformed(error.to_string().split_whitespace().collect::<Vec<_>>().join(" "))
    })?;
    match root.version() {
        0 => Ok(root),
        found => Err(DumpError::Version { found, known: 0 }),
    }
}

fn parse_header(json: &str) -> Result<Header, DumpError> {
    // The version is read alone first, since the rest of a later one may not parse.
    let mut rest = serde_json::Deserializer::from_str(&json[PREFIX.len()..]);
    let unreadable = |error| malformed(format!("its header cannot be read: {error}"));
    match u32::deserialize(&mut rest).map_err(unreadable)? {
        ..=VERSION => serde_json::from_str(json).map_err(unreadable),
        found => Err(DumpError::Version { found, known: VERSION }),
    }
}

/// What makes a profile event and a debug event belong together.
#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    Kernel { index: usize, iteration: &'a [usize] },
    Alone { position: usize },
    Foreign { instruction: i32, chain: i128, id_int: i32, id_str: &'a str },
}

/// The fields that both kinds of event have.
struct Identity<'a> {
    name: &'a str,
    instruction: i32,
    chain: i128,
    id_int: i32,
    id_str: &'a str,
}

macro_rules! identity {
    ($event:expr) => {
        Identity {
            name: $event.name().unwrap_or_default(),
            instruction: $event.instruction_id(),
            chain: $event.chain_index().into(),
            id_int: $event.delegate_debug_id_int(),
            id_str: $event.delegate_debug_id_str().unwrap_or_default(),
        }
    };
}

impl<'a> Identity<'a> {
    fn instruction(&self) -> Option<usize> {
        usize::try_from(self.instruction).ok().filter(|_| self.chain >= 0)
    }

    fn key(&self, note: Option<&'a Note>, position: usize) -> Key<'a> {
        let Self { instruction, chain, id_int, id_str, .. } = *self;
        match (note, self.instruction()) {
            (Some(note), Some(index)) => Key::Kernel { index, iteration: &note.iteration },
            (Some(_), None) => Key::Alone { position },
            (None, _) => Key::Foreign { instruction, chain, id_int, id_str },
        }
    }

    fn event(&self, manifest: Option<&Arc<Manifest>>, note: Option<&Note>) -> Event {
        let instruction = self.instruction();
        let name = match manifest {
            Some(manifest) => {
                let kernel = instruction.and_then(|index| manifest.kernels.get(index));
                kernel.map_or(self.name, |kernel| &kernel.name).to_owned()
            }
            None if self.id_int != -1 => self.id_int.to_string(),
            None if !self.id_str.is_empty() => self.id_str.to_owned(),
            None => self.name.to_owned(),
        };
        let iteration = note.map(|note| note.iteration.clone()).unwrap_or_default();
        Event { name, instruction, iteration, ..Event::default() }
    }
}

/// The events with one key.
#[derive(Default)]
struct Group {
    timed: Vec<Event>,
    untimed: Option<Event>,
}

impl Group {
    /// ExecuTorch times an instruction twice, from within and without; both get its tensors.
    fn into_events(mut self, timed_twice: bool) -> Vec<Event> {
        match self.untimed {
            Some(untimed) if self.timed.is_empty() => self.timed.push(untimed),
            Some(untimed) => (self.timed.iter_mut().rev().take(1 + usize::from(timed_twice)))
                .for_each(|event| event.tensors.clone_from(&untimed.tensors)),
            None => {}
        }
        self.timed
    }
}

fn run(
    block: wire::RunData<'_>,
    manifest: Option<&Arc<Manifest>>,
    notes: &[Note],
    works: &[Arc<Work>],
) -> Result<Run, DumpError> {
    let (mut groups, mut outputs) = (Vec::<Group>::new(), Vec::new());
    let mut positions = HashMap::new();
    for (position, event) in block.events().into_iter().flatten().enumerate() {
        let note = notes.get(position);
        let mut group = |key| {
            let index = *positions.entry(key).or_insert(groups.len());
            groups.resize_with(groups.len().max(index + 1), Group::default);
            index
        };
        if let Some(profile) = event.profile_event() {
            let identity = identity!(profile);
            let index = group(identity.key(note, position));
            let span = Some(span(profile.start_time(), profile.end_time())?);
            let work = note.and_then(|note| works.get(note.work?)).cloned();
            groups[index].timed.push(Event { span, work, ..identity.event(manifest, note) });
        } else if let Some(debug) = event.debug_event() {
            let identity = identity!(debug);
            let value = debug.debug_entry().ok_or_else(|| malformed("a debug event is empty"))?;
            let is_output = value.output().is_some_and(|flag| flag.value());
            let stored = if is_output {
                &mut outputs
            } else {
                let index = group(identity.key(note, position));
                let untimed = &mut groups[index].untimed;
                &mut untimed.get_or_insert_with(|| identity.event(manifest, note)).tensors
            };
            for mut tensor in tensors(value, note)? {
                tensor.name = match (manifest, is_output) {
                    (Some(_), _) => identity.name.to_owned(),
                    (None, true) => format!("output_{}", stored.len()),
                    (None, false) => format!("{}_{}", foreign_name(&identity), stored.len()),
                };
                stored.push(tensor);
            }
        }
    }
    let events = groups.into_iter().flat_map(|group| group.into_events(manifest.is_none()));
    let name = block.name().unwrap_or_default().to_owned();
    Ok(Run {
        name,
        manifest: manifest.cloned(),
        exported: None,
        draws: None,
        profile: None,
        events: events.collect(),
        outputs,
    })
}

/// Names the tensors of ExecuTorch, which has no names for them, after where they were made.
fn foreign_name(identity: &Identity<'_>) -> String {
    let mut name = format!("instruction_{}", identity.instruction);
    if identity.chain != 0 {
        name += &format!("_chain_{}", identity.chain);
    }
    if identity.id_int != -1 {
        name += &format!("_id_{}", identity.id_int);
    } else if !identity.id_str.is_empty() {
        name += &format!("_{:.64}", identity.id_str);
    }
    name
}

fn span(start: u64, end: u64) -> Result<Span, DumpError> {
    // Some of ExecuTorch's platforms have a clock of 32 bits, which wraps.
    let wrapped = || Some(u64::from((end as u32).wrapping_sub(u32::try_from(start).ok()?)));
    let duration_ns = (end.checked_sub(start).or_else(wrapped))
        .ok_or_else(|| malformed(format!("an event starts at {start} and ends at {end}")))?;
    Ok(Span { start_ns: start, duration_ns })
}

/// The tensors in a value, yet unnamed. A number counts as a tensor of rank 0.
fn tensors(value: wire::Value<'_>, note: Option<&Note>) -> Result<Vec<StoredTensor>, DumpError> {
    let number = |tensor: Option<Tensor>| {
        let tensor = tensor?;
        let (name, dtype, place) = (String::new(), tensor.dtype(), Place::Inline(tensor));
        Some(Ok(vec![StoredTensor { name, value: None, dtype, shape: Vec::new(), place }]))
    };
    let found = match value.val() {
        ValueType::Tensor => value.tensor().map(|t| Ok(vec![tensor(t, note, false)?])),
        ValueType::TensorList => value.tensor_list().map(|list| {
            list.tensors().into_iter().flatten().map(|t| tensor(t, None, false)).collect()
        }),
        ValueType::Null => {
            Some(value.tensor().into_iter().map(|t| tensor(t, note, true)).collect())
        }
        ValueType::Int => number(value.int_value().map(|x| Tensor::scalar(x.value()))),
        ValueType::Bool => number(value.bool_value().map(|x| Tensor::scalar(x.value()))),
        ValueType::Float => number(value.float_value().map(|x| Tensor::scalar(x.value()))),
        ValueType::Double => number(value.double_value().map(|x| Tensor::scalar(x.value()))),
        // The schema has no field for a string's text.
        ValueType::String => Some(Ok(Vec::new())),
        _ => None,
    };
    found.ok_or_else(|| malformed(format!("a value of type {:?} has no contents", value.val())))?
}

fn tensor(
    tensor: wire::Tensor<'_>,
    note: Option<&Note>,
    left_out: bool,
) -> Result<StoredTensor, DumpError> {
    let written = dtype(tensor.scalar_type())?;
    let dtype = note.and_then(|note| note.dtype).unwrap_or(written);
    let sizes: Vec<i64> = tensor.sizes().into_iter().flatten().collect();
    let strides: Vec<i64> = tensor.strides().into_iter().flatten().collect();
    let offset = tensor.offset();
    let place = |shape: &[usize]| {
        let dense = byte_size(dtype, shape).ok().filter(|_| dtype.size() == written.size())?;
        if left_out {
            return Some(Place::LeftOut);
        } else if dense == 0 {
            return Tensor::from_bytes(dtype, shape, Vec::new()).ok().map(Place::Inline);
        }
        let (offset, xxh3) = (u64::try_from(offset).ok()?, note.and_then(|note| note.xxh3));
        let strides: Vec<isize> = convert(&strides)?;
        if strides.is_empty() || strides == contiguous_strides(shape) {
            return Some(Place::Buffer { offset, len: dense, strides: None, xxh3 });
        }
        let len = extent(shape, &strides)?.checked_mul(dtype.size())?;
        let place = Place::Buffer { offset, len, strides: Some(strides), xxh3 };
        (dense <= len.max(LARGEST_BROADCAST)).then_some(place)
    };
    let shape = convert(&sizes);
    let Some((place, shape)) = shape.as_deref().and_then(place).zip(shape) else {
        let layout = format!("sizes {sizes:?}, strides {strides:?} and offset {offset}");
        return Err(malformed(format!("a tensor of {dtype} has {layout}")));
    };
    let value = note.and_then(|note| note.value);
    Ok(StoredTensor { name: String::new(), value, dtype, shape, place })
}

fn convert<T: TryFrom<i64>>(numbers: &[i64]) -> Option<Vec<T>> {
    numbers.iter().map(|&number| number.try_into().ok()).collect()
}

/// The elements from the first to the last of a strided tensor that is not empty.
fn extent(shape: &[usize], strides: &[isize]) -> Option<usize> {
    let first = (shape.len() == strides.len()).then_some(1usize)?;
    shape.iter().zip(strides).try_fold(first, |extent, (&size, &stride)| {
        extent.checked_add((size - 1).checked_mul(usize::try_from(stride).ok()?)?)
    })
}

fn dtype(scalar_type: ScalarType) -> Result<DType, DumpError> {
    Ok(match scalar_type {
        ScalarType::Bool => DType::Bool,
        ScalarType::U8 => DType::U8,
        ScalarType::I8 => DType::I8,
        ScalarType::U16 | ScalarType::Bits16 => DType::U16,
        ScalarType::I16 => DType::I16,
        ScalarType::U32 => DType::U32,
        ScalarType::I32 => DType::I32,
        ScalarType::U64 => DType::U64,
        ScalarType::I64 => DType::I64,
        ScalarType::F16 => DType::F16,
        ScalarType::BF16 => DType::BF16,
        ScalarType::F32 => DType::F32,
        ScalarType::F64 => DType::F64,
        ScalarType(code) => return Err(malformed(format!("unknown scalar type {code}"))),
    })
}

#[cfg(test)]
mod tests {
    use flatbuffers::FlatBufferBuilder;

    use super::*;
    use crate::Dump;

    /// Reads a tensor of bytes with this layout from the buffer 0, 1, 2, ...
    fn read(sizes: &[i64], strides: &[i64], offset: i64) -> Result<Vec<u8>, DumpError> {
        let mut builder = FlatBufferBuilder::new();
        let args = wire::TensorArgs {
            scalar_type: ScalarType::U8,
            sizes: Some(builder.create_vector(sizes)),
            strides: Some(builder.create_vector(strides)),
            offset,
        };
        let root = wire::Tensor::create(&mut builder, &args);
        builder.finish_minimal(root);
        let root = flatbuffers::root::<wire::Tensor>(builder.finished_data()).unwrap();
        let dump = Dump::from_bytes(&crate::Writer::default().to_bytes()?)?;
        let dump = dump.with_buffer((0..16).collect());
        Ok(dump.read(&tensor(root, None, false)?)?.bytes().to_vec())
    }

    #[test]
    fn strides_are_honoured() {
        assert_eq!(read(&[2, 3], &[1, 2], 4).unwrap(), [4, 6, 8, 5, 7, 9]);
        assert_eq!(read(&[2, 2], &[0, 8], 1).unwrap(), [1, 9, 1, 9]);
    }

    #[test]
    fn impossible_layouts_are_refused() {
        assert!(matches!(read(&[2], &[16], 0), Err(DumpError::Mismatch { .. })));
        for (sizes, strides, offset) in [
            (&[-1i64][..], &[1i64][..], 0),
            (&[2], &[-1], 4),
            (&[2], &[1], -1),
            (&[2, 2], &[1], 0),
            (&[1 << 40], &[0], 0),
            (&[i64::MAX, 4], &[4, 1], 0),
        ] {
            assert!(matches!(read(sizes, strides, offset), Err(DumpError::Malformed(_))));
        }
    }

    #[test]
    fn a_later_format_is_refused_by_its_number() {
        let refusal = parse_header(r#"{"pellucid":2,"all":"new"}"#).err();
        assert!(matches!(refusal, Some(DumpError::Version { found: 2, known: 1 })));
    }
}
