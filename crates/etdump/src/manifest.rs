//! What a dump says about the model, so that it can be read without the model.

use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};

/// A compiled model, as far as a reader of its dumps needs to know it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Manifest {
    /// The model's name.
    pub model: String,
    /// The settings that it was compiled with, as names and values.
    pub options: Vec<(String, String)>,
    /// In order of handle.
    pub nodes: Vec<Node>,
    /// In order of id.
    pub values: Vec<Value>,
    pub inputs: Vec<Port>,
    pub outputs: Vec<Port>,
    /// Events name a kernel by its index here.
    pub kernels: Vec<Kernel>,
    pub rewrites: Vec<Rewrite>,
}

impl Manifest {
    /// The environment variable that names a file, to which each compilation adds its manifest.
    pub const VARIABLE: &str = "PELLUCID_MANIFESTS";

    /// Adds a line of JSON in one write, so that threads and processes may share the file.
    pub fn append_to(&self, path: &Path) -> io::Result<()> {
        let line = serde_json::to_string(self)? + "\n";
        File::options().create(true).append(true).open(path)?.write_all(line.as_bytes())
    }

    /// What [`append_to`](Self::append_to) wrote, up to where a writer was cut off.
    pub fn read_all(path: &Path) -> io::Result<Vec<Self>> {
        let lines = serde_json::Deserializer::from_reader(BufReader::new(File::open(path)?));
        Ok(lines.into_iter().map_while(Result::ok).collect())
    }

    pub fn node(&self, handle: u32) -> Option<&Node> {
        self.nodes.get(self.nodes.binary_search_by_key(&handle, |node| node.handle).ok()?)
    }

    pub fn value(&self, id: u32) -> Option<&Value> {
        self.values.get(self.values.binary_search_by_key(&id, |value| value.id).ok()?)
    }
}

/// A node of the source graph.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub handle: u32,
    pub name: String,
    pub op: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub module: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stack_trace: Option<String>,
    /// Ids of values.
    pub inputs: Vec<u32>,
    /// Ids of values.
    pub outputs: Vec<u32>,
}

/// A value of the source graph.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Value {
    pub id: u32,
    pub name: String,
    /// The node that makes it; none for an input or a constant.
    pub handle: Option<u32>,
    pub location: Location,
}

/// Where a value's numbers can be had.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Location {
    /// The run computes these very bits.
    Exact,
    /// A rewrite did away with it; it is computed on the side, from the nearest exact values.
    Recomputed {
        /// The pass that did away with it.
        pass: String,
    },
    /// Nothing needs it.
    Gone {
        /// The pass that removed it.
        pass: String,
        /// Why it could.
        reason: String,
    },
}

impl Location {
    /// `exact`, `recomputed` or `gone`.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Exact => "exact",
            Self::Recomputed { .. } => "recomputed",
            Self::Gone { .. } => "gone",
        }
    }
}

/// An input or output of the model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Port {
    pub name: String,
    pub value: u32,
}

/// One step of a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Kernel {
    pub name: String,
    /// The nodes whose work it does. That of the value it outputs last comes last.
    pub handles: Vec<u32>,
    pub ops: Vec<String>,
    pub backend: Backend,
    /// Ids of the values that it stores when nothing is tapped.
    pub values: Vec<u32>,
}

/// What runs a kernel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Backend {
    /// Generated code, which may call microkernels.
    #[default]
    Cranelift,
    /// Plain Rust.
    Host,
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Cranelift => "cranelift",
            Self::Host => "host",
        })
    }
}

/// One change that a pass made to the graph.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rewrite {
    /// Its position among the rewrites of a compilation, from 1.
    pub number: usize,
    /// The pass that made it.
    pub pass: String,
    /// The nodes that it touched.
    pub handles: Vec<u32>,
}
