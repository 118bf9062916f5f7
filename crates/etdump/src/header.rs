//! The JSON that carries what the ETDump schema has no field for.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use pellucid_source::Draws;
use pellucid_tensor::DType;
use serde::{Deserialize, Serialize};

use crate::Manifest;
use crate::profile::{Profile, Work};

/// Raised only by a change that older readers would misread.
pub const VERSION: u32 = 1;

/// How the JSON starts, which tells it from the name of an ordinary block.
pub const PREFIX: &str = r#"{"pellucid":"#;

#[derive(Serialize, Deserialize)]
pub struct Header {
    #[serde(rename = "pellucid")]
    pub version: u32,
    /// The debug buffer's path, from the dump's folder.
    pub buffer: Option<PathBuf>,
    pub overflow: Option<Overflow>,
    pub manifests: Vec<Arc<Manifest>>,
    /// One for each manifest, or none at all.
    #[serde(default)]
    pub profiles: Vec<Option<Arc<Profile>>>,
    /// What the notes of kernels refer to.
    #[serde(default)]
    pub works: Vec<Arc<Work>>,
    /// One for each block that has events.
    pub runs: Vec<RunNotes>,
}

#[derive(Serialize, Deserialize)]
pub struct RunNotes {
    pub manifest: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub draws: Option<Draws>,
    /// One for each event.
    pub events: Vec<Note>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Note {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<u32>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub iteration: Vec<usize>,
    /// The true dtype, where the event gives a stand-in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dtype: Option<DType>,
    /// The checksum of the tensor's bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub xxh3: Option<u64>,
    /// An index into the header's `works`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub work: Option<usize>,
}

/// What did not fit into a full data sink.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Overflow {
    /// How many tensors were left out.
    pub tensors: usize,
    /// The size that would have held them all.
    pub needed_bytes: u64,
}

impl fmt::Display for Overflow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { tensors, needed_bytes } = self;
        let were = if *tensors == 1 { "tensor was" } else { "tensors were" };
        write!(f, "the debug buffer was full: {tensors} {were} left out; ")?;
        write!(f, "{needed_bytes} bytes would hold them all")
    }
}
