use std::io::{self, Read};

use flate2::Compression;
use flate2::read::{ZlibDecoder, ZlibEncoder};
use pellucid_etdump::{BufferSink, DataSource, FileSink, SinkError};

use super::*;

/// Checks that a sink of the size named by a smaller one, and of no less, holds everything.
fn check_overflow<S: DataSink>(sink: impl Fn(u64) -> S, folder: &Path) {
    let filled = |size| {
        let mut writer = Writer::new(sink(size));
        record(&mut writer, &ramp(0.0, 25)).unwrap();
        writer
    };
    let mut writer = filled(150);
    writer.save(folder.join("a.etdp")).unwrap();
    let dump = Dump::open(folder.join("a.etdp")).unwrap();
    let overflow = dump.overflow().unwrap();
    assert_eq!((overflow.tensors, writer.overflow()), (1, Some(overflow)));

    let tensors: Vec<_> = dump.runs()[0].tensors().collect();
    assert_eq!(dump.read(tensors[0]).unwrap(), ramp(0.0, 25));
    assert!(tensors[1].is_left_out() && tensors[1].shape == [25]);
    assert!(matches!(dump.read(tensors[2]), Err(DumpError::LeftOut { .. })));
    assert_eq!(filled(overflow.needed_bytes).overflow(), None);
    assert!(filled(overflow.needed_bytes - 1).overflow().is_some());
}

#[test]
fn a_full_sink_marks_tensors_and_tells_the_size_needed() {
    let folder = tempfile::tempdir().unwrap();
    check_overflow(|size| BufferSink::new(size as usize).unwrap(), folder.path());
    let file = |size| FileSink::create(folder.path().join("a.bin")).unwrap().with_cap(size);
    check_overflow(file, folder.path());
}

#[test]
fn a_buffer_sink_is_aligned_and_reused_in_place() {
    let mut sink = BufferSink::new(256).unwrap();
    let address = sink.bytes().unwrap().as_ptr().addr();
    assert_eq!([sink.write(&[1]).unwrap(), sink.write(&[2; 192]).unwrap()], [0, 64]);
    sink.clear();
    assert_eq!(sink.write(&[3; 256]).unwrap(), 0);
    assert_eq!((sink.bytes().unwrap().as_ptr().addr(), address % 64), (address, 0));
    assert!(BufferSink::new(usize::MAX).is_err());
}

#[test]
fn a_failing_sink_is_an_error_value() {
    struct FullDisk;
    impl DataSink for FullDisk {
        fn write(&mut self, _: &[u8]) -> Result<u64, SinkError> {
            Err(io::Error::from(io::ErrorKind::StorageFull).into())
        }
        fn used_bytes(&self) -> u64 {
            0
        }
    }
    let failure = record(&mut Writer::new(FullDisk), &ramp(0.0, 2));
    assert!(matches!(failure, Err(DumpError::Sink(e)) if e.kind() == io::ErrorKind::StorageFull));
}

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
        let mut bytes = vec![0; len];
        ZlibDecoder::new(&self.0[offset as usize..]).read_exact(&mut bytes)?;
        Ok(bytes)
    }
}

#[test]
fn a_compressing_sink_is_read_back_through_a_source() {
    let tensor = Tensor::vector(vec![1.0f32; 4096]);
    let mut writer = Writer::new(Compressed::default());
    record(&mut writer, &tensor).unwrap();
    assert!(writer.sink().used_bytes() < 4096);
    let dump = Dump::from_bytes(&writer.to_bytes().unwrap()).unwrap();
    assert_eq!(all_tensors(&dump.with_source(writer.into_sink())).unwrap(), vec![tensor; 3]);
}
