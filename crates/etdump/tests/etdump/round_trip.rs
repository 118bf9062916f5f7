use std::fs;

use pellucid_etdump::{FileSink, RUN_EVENT};
use pellucid_tensor::DType;

use super::*;

fn reread(writer: &mut Writer) -> Dump {
    let dump = Dump::from_bytes(&writer.to_bytes().unwrap()).unwrap();
    dump.with_buffer(writer.sink().bytes().unwrap().to_vec())
}

#[test]
fn events_come_back_with_their_times_and_names() {
    let mut writer = Writer::default();
    record(&mut writer, &ramp(0.0, 3)).unwrap();
    let dump = reread(&mut writer);
    let [run] = dump.runs() else { panic!("expected one run") };
    let times: Vec<_> =
        run.events.iter().map(|e| (&*e.name, e.span.unwrap().duration_ns)).collect();
    assert_eq!(times, [("neg+relu", 700), (RUN_EVENT, 900)]);
    let names: Vec<_> = run.tensors().map(|t| (&*t.name, t.value.unwrap())).collect();
    assert_eq!(names, [("t", 1), ("y", 2), ("y", 2)]);
    assert_eq!(run.manifest, Some(manifest()));
}

#[test]
fn every_dtype_and_shape_keeps_its_bits() {
    let values = Tensor::new(&[2, 2], vec![1.5, f32::NAN, -0.0, 200.0]).unwrap();
    let empty = Tensor::new::<f32>(&[2, 0], vec![]).unwrap();
    for tensor in [values, empty, Tensor::scalar(3.0f32)] {
        for &dtype in DType::ALL {
            let (mut writer, tensor) = (Writer::default(), tensor.cast(dtype));
            record(&mut writer, &tensor).unwrap();
            assert_eq!(all_tensors(&reread(&mut writer)).unwrap(), vec![tensor; 3]);
        }
    }
}

#[test]
fn iterations_stay_apart() {
    let (mut writer, now) = (Writer::default(), Instant::now());
    writer.begin_run(&manifest());
    for trip in 0..3 {
        writer.kernel(0, &[1, trip], now, now);
        writer.value(2, Some(0), &[1, trip], ramp(trip as f32, 1).view()).unwrap();
    }
    let dump = reread(&mut writer);
    assert_eq!(dump.runs()[0].events.len(), 3);
    for (trip, event) in dump.runs()[0].events.iter().enumerate() {
        assert_eq!(event.iteration, [1, trip]);
        assert_eq!(dump.read(&event.tensors[0]).unwrap(), ramp(trip as f32, 1));
    }
}

#[test]
fn runs_keep_their_own_manifests() {
    let (mut writer, now) = (Writer::default(), Instant::now());
    let plans = [manifest(), Arc::new(Manifest::default())];
    for plan in [0, 1, 0] {
        writer.begin_run(&plans[plan]);
        writer.end_run(now, now);
    }
    let dump = reread(&mut writer);
    let models: Vec<_> = dump.runs().iter().map(|r| &*r.manifest.as_ref().unwrap().model).collect();
    assert_eq!(models, ["small", "", "small"]);
}

#[test]
fn a_writer_goes_on_after_a_save_and_the_pair_can_move() {
    let root = tempfile::tempdir().unwrap();
    let (old, new) = (root.path().join("old"), root.path().join("new"));
    fs::create_dir(&old).unwrap();
    let mut writer = Writer::new(FileSink::create(old.join("tensors.bin")).unwrap());
    for (name, first) in [("a.etdp", 0.0), ("b.etdp", 9.0)] {
        record(&mut writer, &ramp(first, 5)).unwrap();
        writer.save(old.join(name)).unwrap();
    }
    fs::rename(&old, &new).unwrap();
    assert_eq!(fs::read_dir(&new).unwrap().count(), 3);
    let read = |name| all_tensors(&Dump::open(new.join(name)).unwrap()).unwrap();
    assert_eq!(read("a.etdp"), vec![ramp(0.0, 5); 3]);
    assert_eq!(read("b.etdp")[3..], vec![ramp(9.0, 5); 3]);
}

#[test]
fn a_missing_short_or_foreign_buffer_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    let (path, buffer) = (folder.path().join("a.etdp"), folder.path().join("a.etdp.bin"));
    let mut writer = Writer::default();
    record(&mut writer, &ramp(0.0, 5)).unwrap();
    writer.save(&path).unwrap();
    let read = || all_tensors(&Dump::open(&path).unwrap());
    assert_eq!(read().unwrap().len(), 3);

    let bytes = fs::read(&buffer).unwrap();
    for wrong in [&bytes[..bytes.len() - 1], &vec![0; bytes.len()]] {
        fs::write(&buffer, wrong).unwrap();
        assert!(matches!(read(), Err(DumpError::Mismatch { .. })));
    }
    fs::remove_file(&buffer).unwrap();
    assert!(read().unwrap_err().to_string().contains("a.etdp.bin"));
}

#[test]
fn an_unfinished_dump_leaves_the_earlier_pair_alone() {
    let folder = tempfile::tempdir().unwrap();
    let (path, buffer) = (folder.path().join("a.etdp"), folder.path().join("a.bin"));
    let mut first = Writer::new(FileSink::create(&buffer).unwrap());
    record(&mut first, &ramp(0.0, 5000)).unwrap();
    first.save(&path).unwrap();

    let mut second = Writer::new(FileSink::create(&buffer).unwrap());
    record(&mut second, &ramp(7.0, 5000)).unwrap();
    assert!(second.save(folder.path().join("no/such/folder.etdp")).is_err());
    assert_eq!(all_tensors(&Dump::open(&path).unwrap()).unwrap()[0], ramp(0.0, 5000));
    drop(second);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}

#[test]
#[cfg(target_os = "linux")]
fn a_dump_that_cannot_be_written_leaves_the_earlier_buffer_alone() {
    let folder = tempfile::tempdir().unwrap();
    let buffer = folder.path().join("a.bin");
    fs::write(&buffer, "earlier").unwrap();
    let mut writer = Writer::new(FileSink::create(&buffer).unwrap());
    record(&mut writer, &ramp(7.0, 5)).unwrap();
    writer.save("/dev/full").unwrap_err();
    assert_eq!(fs::read(&buffer).unwrap(), b"earlier");
    writer.save(folder.path().join("a.etdp")).unwrap();
    let dump = Dump::open(folder.path().join("a.etdp")).unwrap();
    assert_eq!(all_tensors(&dump).unwrap()[0], ramp(7.0, 5));
}
