//! Names generated code for `perf`, which looks for it in a map file of the process.

use std::fs::File;
use std::io::Write;

use pellucid_codegen::Code;

use crate::error::Error;

pub(crate) fn announce(code: &Code, name: &str) -> Result<(), Error> {
    let path = format!("/tmp/perf-{}.map", std::process::id());
    let line = format!("{:x} {:x} {name}\n", code.entry as usize, code.bytes);
    let file = File::options().create(true).append(true).open(&path);
    file.and_then(|mut file| file.write_all(line.as_bytes()))
        .map_err(|error| Error::setting("perf map", format!("{path}: {error}")))
}
