//! Writes and reads ETDump, ExecuTorch's file of timings and tensors.
//!
//! A [`Writer`] records runs, and hands tensor bytes to a [`DataSink`]. A [`Dump`] reads them back,
//! or reads what ExecuTorch wrote. `docs/dumps.md` describes the encoding.

mod decode;
mod dump;
mod encode;
mod error;
mod header;
pub mod manifest;
pub mod profile;
mod sink;
#[allow(warnings, unsafe_code, unsafe_op_in_unsafe_fn)]
#[allow(clippy::all, clippy::undocumented_unsafe_blocks)]
#[path = "etdump_generated.rs"]
mod wire;
mod writer;

pub use dump::{DataSource, Dump, Event, Run, Span, StoredTensor};
pub use error::DumpError;
pub use header::Overflow;
pub use manifest::{Location, Manifest};
pub use sink::{BufferSink, DataSink, FileSink, MemorySink, SinkError};
pub use writer::Writer;

/// The debug buffer's name in ExecuTorch's runner, and in ours for a dump under that one's name.
pub const DEFAULT_BUFFER_NAME: &str = "debug_output.bin";

/// The name of the event that spans a whole run.
pub const RUN_EVENT: &str = "Method::execute";
