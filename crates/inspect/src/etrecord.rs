//! ExecuTorch's ETRecord, which tells what each instruction of a dump was made from.
//!
//! It is a zip file. Only its JSON is read: the exported program's graph, the edge graph that this
//! was lowered to, and the edge graph's debug handles for each instruction. Nothing is unpickled.

mod annotate;
mod events;
mod program;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use itertools::Itertools;
use pellucid_source::Limits;
use pellucid_tensor::Opener;
use pellucid_tensor::files::{Archive, FormatError};
use regex::bytes::{Captures, Regex};
use serde::Deserialize;
use serde::de::DeserializeOwned;

pub(crate) use annotate::{DELEGATE_CALL, groups, results};
pub(crate) use events::describe;

use crate::{InspectError, Result};
use program::{Exported, Program};

/// What an ETRecord says of a program. [`Inspector::with_record`](crate::Inspector::with_record)
/// joins it to a dump.
pub struct EtRecord {
    path: PathBuf,
    /// `forward` comes first.
    methods: Vec<Method>,
}

struct Method {
    program: Program,
    instructions: HashMap<usize, Origin>,
    delegates: HashMap<usize, Delegate>,
}

/// What an instruction or a delegate's event was made from.
struct Origin {
    /// Those of the exported program, in ascending order.
    handles: Vec<u32>,
    /// The edge graph's operators.
    edge_ops: Vec<String>,
}

struct Delegate {
    /// How many of the tensors that a call logs are outputs. They follow its inputs.
    outputs: Option<usize>,
    /// Its own events, by name.
    events: HashMap<String, Origin>,
}

/// One debug handle of the edge graph, several, or none.
#[derive(Deserialize)]
#[serde(untagged)]
enum Handles {
    One(Option<i64>),
    Many(Vec<Option<i64>>),
}

#[derive(Deserialize)]
struct DelegateEntry {
    delegate_map: Option<HashMap<String, Handles>>,
}

/// By method, then by instruction.
type Table<T> = BTreeMap<String, HashMap<usize, T>>;

impl EtRecord {
    /// Reads the file that `generate_etrecord` or `ETRecord.save` wrote.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, InspectError> {
        let path = path.as_ref();
        let bytes = Opener::default().open(path).map_err(FormatError::from);
        let archive = bytes.and_then(|bytes| Archive::new(bytes, Limits::default().zip_expansion));
        let methods = archive.and_then(read).map_err(|error| error.in_file(path))?;
        Ok(Self { path: path.to_owned(), methods })
    }
}

fn member<T: DeserializeOwned>(
    archive: &mut Archive,
    name: &str,
) -> Result<Option<T>, FormatError> {
    if !archive.names().iter().any(|own| own == name) {
        return Ok(None);
    }
    let malformed =
        |error| FormatError::unexpected("the JSON of an ETRecord", error).in_member(name);
    serde_json::from_slice(&standard(&archive.read_checked(name)?)).map_err(malformed)
}

/// Python writes floats that JSON lacks, such as a mask's `-Infinity`. None of them is needed here.
fn standard(json: &[u8]) -> Cow<'_, [u8]> {
    static STRING_OR_FLOAT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s-u)"(?:[^"\\]|\\.)*"|-?Infinity|NaN"#).expect("the pattern is valid")
    });
    STRING_OR_FLOAT.replace_all(json, |found: &Captures| match &found[0] {
        string @ [b'"', ..] => string.to_vec(),
        _ => b"null".to_vec(),
    })
}

fn read(mut archive: Archive) -> Result<Vec<Method>, FormatError> {
    let lacks =
        |what: &str| FormatError::unexpected("an ETRecord", format!("a zip file with no {what}"));
    let handles: Table<Handles> =
        member(&mut archive, "debug_handle_map")?.ok_or_else(|| lacks("debug_handle_map"))?;
    let mut delegates: Table<DelegateEntry> =
        member(&mut archive, "delegate_map")?.unwrap_or_default();
    let outputs: Table<usize> =
        member(&mut archive, "instruction_id_to_num_outs_map")?.unwrap_or_default();
    let exported: Option<Exported> = member(&mut archive, "exported_program")?;
    let graph_id: Option<u64> = member(&mut archive, "export_graph_id")?;

    let mut methods = Vec::new();
    for (name, handles) in handles.into_iter().sorted_by_key(|(name, _)| name != "forward") {
        // A record of one method may not name it.
        let own = member(&mut archive, &format!("edge_dialect_exported_program/{name}"))?;
        let edge = match own {
            None if methods.is_empty() => member(&mut archive, "edge_dialect_exported_program")?,
            own => own,
        };
        let Some(edge) = edge else { continue };
        let program =
            Program::new(&name, exported.as_ref().filter(|_| methods.is_empty()), graph_id, &edge);
        let origin = |handles: Handles| match handles {
            Handles::One(handle) => program.origin(handle),
            Handles::Many(handles) => program.origin(handles.into_iter().flatten()),
        };
        let delegate = |(instruction, entry): (usize, DelegateEntry)| {
            let events =
                entry.delegate_map.into_iter().flatten().map(|(id, handles)| (id, origin(handles)));
            let outputs = outputs.get(&name).and_then(|counts| counts.get(&instruction).copied());
            (instruction, Delegate { outputs, events: events.collect() })
        };
        let delegates = delegates.remove(&name).into_iter().flatten().map(delegate).collect();
        let instructions = handles.into_iter().map(|(at, handles)| (at, origin(handles))).collect();
        methods.push(Method { program, instructions, delegates });
    }
    if methods.is_empty() { Err(lacks("edge_dialect_exported_program")) } else { Ok(methods) }
}

impl fmt::Debug for EtRecord {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EtRecord").field("path", &self.path).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn floats_that_json_lacks_are_dropped_and_strings_are_kept() {
        let standard = super::standard(br#"{"a\"NaN": [-Infinity, NaN, "Infinity", -1.0]}"#);
        assert_eq!(*standard, *br#"{"a\"NaN": [null, null, "Infinity", -1.0]}"#);
    }
}
