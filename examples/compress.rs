//! A data sink of one's own, which compresses each tensor, and the source that reads them back.
//!
//!     cargo run --bin compress -- examples/digits/model.onnx examples/digits/input.npy

use std::io::{self, Read};
use std::process::ExitCode;

use flate2::Compression;
use flate2::bufread::{ZlibDecoder, ZlibEncoder};
use pellucid::dump::{DataSource, Dump};
use pellucid::{DataSink, Level, Model, Run, SinkError, Tracer};

const USAGE: &str = "usage: compress MODEL INPUTS";

/// A zlib stream for each tensor, so that each can be read alone.
#[derive(Default)]
struct Compressed(Vec<u8>);

impl DataSink for Compressed {
    fn write(&mut self, bytes: &[u8]) -> Result<u64, SinkError> {
        let offset = self.used_bytes();
        ZlibEncoder::new(bytes, Compression::fast()).read_to_end(&mut self.0)?;
        Ok(offset)
    }

    fn used_bytes(&self) -> u64 {
        self.0.len() as u64
    }
}

impl DataSource for Compressed {
    fn read(&self, offset: u64, len: usize) -> io::Result<Vec<u8>> {
        let stream = self.0.get(offset as usize..).ok_or(io::ErrorKind::UnexpectedEof)?;
        let mut bytes = Vec::new();
        ZlibDecoder::new(stream).take(len as u64).read_to_end(&mut bytes)?;
        Ok(bytes)
    }
}

fn main() -> ExitCode {
    pellucid_examples::main(|arguments| {
        let [model, inputs] = arguments else { return Err(USAGE.into()) };
        let model = Model::load(model)?;
        let inputs = pellucid_examples::read_inputs(&model, inputs)?;

        let mut tracer = Tracer::with_sink(Level::Intermediates, Compressed::default());
        model.run_with(&inputs.as_inputs(), Run::traced(&mut tracer))?;
        let (events, sink) = (tracer.to_bytes()?, tracer.into_sink());
        let stored = sink.used_bytes();

        // Each tensor that is read is held to the checksum of what the sink was given.
        let (dump, mut bytes) = (Dump::from_bytes(&events)?.with_source(sink), 0);
        for tensor in dump.runs().iter().flat_map(|run| run.tensors()) {
            bytes += dump.read(tensor)?.bytes().len();
        }
        println!("read {bytes} bytes of tensors back from {stored}");
        Ok(())
    })
}
