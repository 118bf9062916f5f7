//! Loading, options, and what a session says about its model.

use std::ptr::{null, null_mut};

use crate::client::*;

fn shape(info: *mut OrtTypeInfo) -> Vec<(i64, String)> {
    let info = get!(CastTypeInfoToTensorInfo(info));
    let rank = get!(GetDimensionsCount(info));
    let (mut sizes, mut names) = (vec![0; rank], vec![null(); rank]);
    call!(GetDimensions(info, sizes.as_mut_ptr(), rank)).unwrap();
    call!(GetSymbolicDimensions(info, names.as_mut_ptr(), rank)).unwrap();
    sizes.into_iter().zip(names.into_iter().map(text)).collect()
}

#[test]
fn inputs_with_defaults_are_listed_apart() {
    let session = session(&arithmetic());
    assert_eq!([get!(SessionGetInputCount(session)), get!(SessionGetOutputCount(session))], [1, 3]);
    assert_eq!(get!(SessionGetOverridableInitializerCount(session)), 1);
    assert_eq!(text(get!(SessionGetOverridableInitializerName(session, 0, allocator()))), "scale");
    assert_eq!(text(get!(SessionGetOutputName(session, 1, allocator()))), "product");
    let beyond = try_get!(SessionGetInputName(session, 1, allocator()));
    assert_eq!(beyond, invalid("expected an index below 1, found 1"));

    let expected = [(-1, "batch".to_owned()), (2, String::new())];
    assert_eq!(shape(get!(SessionGetInputTypeInfo(session, 0))), expected);
    assert_eq!(shape(get!(SessionGetOutputTypeInfo(session, 0))), expected);
}

#[test]
fn a_named_size_is_fixed_where_the_model_has_it() {
    let options = get!(CreateSessionOptions());
    call!(AddFreeDimensionOverrideByName(options, c"batch".as_ptr(), 5)).unwrap();
    call!(AddFreeDimensionOverrideByName(options, c"of another model".as_ptr(), 7)).unwrap();
    let session = load(&arithmetic(), get!(CloneSessionOptions(options))).unwrap();
    assert_eq!(shape(get!(SessionGetInputTypeInfo(session, 0)))[0].0, 5);
    assert_eq!(shape(get!(SessionGetOutputTypeInfo(session, 0)))[0].0, 5);
    assert!(run(session, &[(c"x", tensor(&[1.0, 2.0], &[1, 2]))], c"sum").is_err());
}

#[test]
fn an_added_initializer_replaces_the_files() {
    let options = get!(CreateSessionOptions());
    call!(AddInitializer(options, c"bias".as_ptr(), tensor(&[100.0, 200.0], &[2]))).unwrap();
    call!(AddInitializer(options, c"scale".as_ptr(), tensor(&[5.0], &[]))).unwrap();
    let session = load(&arithmetic(), options).unwrap();
    let inputs = [(c"x", tensor(&[1.0, 2.0], &[1, 2]))];
    assert_eq!(elements::<f32>(run(session, &inputs, c"sum").unwrap()), [101.0, 202.0]);
    assert_eq!(elements::<f32>(run(session, &inputs, c"product").unwrap()), [5.0, 10.0]);

    call!(AddInitializer(options, c"bias".as_ptr(), tensor(&[1.0], &[1]))).unwrap();
    let expected = r#"initializer "bias": expected f32[2], found f32[1]"#;
    assert_eq!(load(&arithmetic(), options), invalid(expected));
}

#[test]
fn a_hint_is_kept_and_a_switch_that_changes_results_is_refused() {
    let (options, hint) = (get!(CreateSessionOptions()), c"session.disable_prepacking".as_ptr());
    call!(AddSessionConfigEntry(options, hint, c"1".as_ptr())).unwrap();
    let (mut size, mut room) = (1, [9 as c_char; 2]);
    let read = |room: *mut c_char, size| call!(GetSessionConfigEntry(options, hint, room, size));
    assert!(read(room.as_mut_ptr(), &raw mut size).is_err());
    assert_eq!((size, room), (2, [9, 9]));
    read(room.as_mut_ptr(), &raw mut size).unwrap();
    assert_eq!(text(room.as_ptr()), "1");

    let (pairs, mut keys, mut values) =
        (get!(GetSessionOptionsConfigEntries(options)), null(), null());
    c!(GetKeyValuePairs(pairs, &mut keys, &mut values, &mut size));
    assert_eq!((size, text(items(keys, 1)[0])), (1, text(hint)));

    let switch = c"session.set_denormal_as_zero".as_ptr();
    call!(AddSessionConfigEntry(options, switch, c"0".as_ptr())).unwrap();
    let refusal = call!(AddSessionConfigEntry(options, switch, c"1".as_ptr()));
    assert_eq!(refusal.unwrap_err().0, ORT_NOT_IMPLEMENTED);
}

#[test]
fn each_failure_to_load_has_its_code() {
    assert_eq!(load(b"\xff\xff\xff", null()).unwrap_err().0, ORT_INVALID_PROTOBUF);

    let (mut graph, x) = graph();
    let y = graph.value("y", None);
    graph.node("Unheard", [Some(x)], &[y]);
    graph.output("y", y);
    let (code, message) = load(&pellucid_onnx::write_model(&graph.model), null()).unwrap_err();
    assert!(code == ORT_NOT_IMPLEMENTED && message.contains("Unheard"), "{code:?}: {message}");

    let options = get!(CreateSessionOptions());
    call!(SessionOptionsSetLoadCancellationFlag(options, true)).unwrap();
    assert_eq!(load(&arithmetic(), options).unwrap_err().0, ORT_MODEL_LOAD_CANCELED);
}

#[test]
fn a_model_is_loaded_from_a_path() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("modèle.onnx");
    let name = format!("{}\0", path.display());
    #[cfg(windows)]
    let name: Vec<u16> = name.encode_utf16().collect();
    let env = get!(CreateEnv(OrtLoggingLevel::ORT_LOGGING_LEVEL_WARNING, null()));
    let load = || try_get!(CreateSession(env, name.as_ptr().cast(), null()));
    assert_eq!(load().unwrap_err().0, ORT_NO_SUCHFILE);
    std::fs::write(path, arithmetic()).unwrap();
    assert_eq!(get!(SessionGetOutputCount(load().unwrap())), 3);
}

#[test]
fn metadata_outlives_its_session() {
    // Protocol buffers merge: these are `model_version`, `doc_string` and one of `metadata_props`.
    let fields = b"\x28\x07\x32\x05about\x72\x0b\x0a\x03key\x12\x04text";
    let session = session(&[&arithmetic()[..], fields].concat());
    let metadata = get!(SessionGetModelMetadata(session));
    c!(ReleaseSession(session));

    assert_eq!(get!(ModelMetadataGetVersion(metadata)), 7);
    assert_eq!(text(get!(ModelMetadataGetDescription(metadata, allocator()))), "about");
    let mut keys = null_mut();
    assert_eq!(get!(ModelMetadataGetCustomMetadataMapKeys(metadata, allocator(), &mut keys)), 1);
    let look_up = |key| get!(ModelMetadataLookupCustomMetadataMap(metadata, allocator(), key));
    assert_eq!(text(look_up(items(keys, 1)[0].cast_const())), "text");
    assert!(look_up(c"other".as_ptr()).is_null());
}
