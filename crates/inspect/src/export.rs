//! A dump in the formats of other tools.

use std::path::Path;

use pellucid_tensor::files;
use serde_json::json;

use crate::error::write_file;
use crate::inspector::describe;
use crate::{InspectError, Inspector};

impl Inspector {
    /// Writes [`tensors`](Self::tensors) to an `.npz` or `.safetensors` file, and tells how many.
    pub fn extract(&self, path: impl AsRef<Path>) -> Result<usize, InspectError> {
        let tensors = self.tensors()?;
        files::write(path.as_ref(), tensors.iter().map(|(name, t)| (name.as_str(), t.view())))?;
        Ok(tensors.len())
    }

    /// Writes the timed events in the Trace Event format, which Perfetto opens.
    pub fn save_trace(&self, path: impl AsRef<Path>) -> Result<(), InspectError> {
        let mut events = Vec::new();
        for (number, run) in self.runs() {
            for (event, span) in run.events.iter().filter_map(|e| Some((e, e.span?))) {
                let about = describe(event, run);
                events.push(json!({
                    "name": event.name, "cat": run.name, "ph": "X", "pid": 1, "tid": 1,
                    "ts": span.start_ns as f64 / 1e3, "dur": span.duration_ns as f64 / 1e3,
                    "args": {
                        "run": number, "iteration": event.iteration,
                        "handles": about.handles, "ops": about.ops, "nodes": about.nodes,
                    },
                }));
            }
        }
        let trace = json!({"traceEvents": events, "displayTimeUnit": "ns"});
        write_file(path.as_ref(), &trace.to_string())
    }
}
