//! Tensors, allocators, and values that are no plain tensors.

use std::cell::Cell;
use std::ptr::null_mut;

use pellucid_source::Attribute;

use crate::client::*;

#[test]
fn a_tensor_must_fit_its_memory() {
    let mut data = [0f32; 4];
    let data = data.as_mut_ptr().cast();
    let make = |data, sizes: [i64; 2]| {
        try_get!(CreateTensorWithDataAsOrtValue(cpu(), data, 16, sizes.as_ptr(), 2, FLOAT))
    };
    assert_eq!(make(data, [2, 3]), invalid("f32[2, 3] needs 24 bytes, found 16"));
    assert_eq!(make(null_mut(), [2, 2]), invalid("f32[2, 2] needs 16 bytes, found 0"));
    assert_eq!(make(data, [-2, -2]), invalid("expected no negative size, found [-2, -2]"));
    assert!(make(data, [1 << 62, 4]).is_err());

    let value = make(data, [2, 2]).unwrap();
    let at = |place: &[i64]| try_get!(TensorAt(value, place.as_ptr(), place.len()));
    assert_eq!(at(&[1, 0]), Ok(data.wrapping_byte_add(8)));
    assert!([&[0, 2][..], &[-1, 0], &[1]].into_iter().all(|place| at(place).is_err()));
}

#[test]
fn memory_that_cannot_be_had_is_an_error() {
    assert_eq!(try_get!(AllocatorAlloc(allocator(), usize::MAX)).unwrap_err().0, ORT_FAIL);
    let huge = try_get!(CreateTensorAsOrtValue(allocator(), &(1 << 60), 1, FLOAT));
    assert_eq!(huge.unwrap_err().0, ORT_FAIL);
}

#[test]
fn a_callers_allocator_gets_back_what_it_gave() {
    thread_local!(static BLOCKS: Cell<i32> = const { Cell::new(0) });
    extern "system" fn allocate(_: *mut OrtAllocator, size: usize) -> *mut c_void {
        BLOCKS.set(BLOCKS.get() + 1);
        get!(AllocatorAlloc(allocator(), size))
    }
    extern "system" fn free(_: *mut OrtAllocator, block: *mut c_void) {
        BLOCKS.set(BLOCKS.get() - 1);
        call!(AllocatorFree(allocator(), block)).unwrap();
    }
    let own = &raw mut *Box::leak(Box::new(OrtAllocator {
        Alloc: Some(allocate),
        Free: Some(free),
        ..items(allocator(), 1)[0]
    }));

    let made = get!(CreateTensorAsOrtValue(own, &3, 1, FLOAT));
    let block = allocate(own, 12);
    assert!(
        try_get!(CreateTensorWithDataAndDeleterAsOrtValue(own, block, 12, &4, 1, FLOAT)).is_err()
    );
    let adopted = get!(CreateTensorWithDataAndDeleterAsOrtValue(own, block, 12, &3, 1, FLOAT));
    assert_eq!((BLOCKS.get(), elements::<f32>(made)), (2, vec![0.0; 3]));
    c!(ReleaseValue(made));
    c!(ReleaseValue(adopted));
    assert_eq!(BLOCKS.get(), 0);
}

#[test]
fn a_sequence_goes_in_and_comes_out() {
    let (mut graph, x) = graph();
    let declared = pellucid_source::Declared { dtype: Some(pellucid::DType::F32), shape: None };
    let (list, longer) = (graph.input("list", declared), graph.value("longer", None));
    graph.model.values[list.0 as usize].kind = pellucid::Kind::Sequence;
    graph.node("SequenceInsert", [Some(list), Some(x)], &[longer]);
    graph.output("longer", longer);
    let session = session(&pellucid_onnx::write_model(&graph.model));
    let sequence = ONNXType::ONNX_TYPE_SEQUENCE;
    assert_eq!(get!(GetOnnxTypeFromTypeInfo(get!(SessionGetInputTypeInfo(session, 1)))), sequence);

    let (first, x) = (tensor(&[7.0], &[1, 1]), tensor(&[1.0, 2.0], &[1, 2]));
    let list = get!(CreateValue(&first.cast_const(), 1, sequence));
    let longer = run(session, &[(c"x", x), (c"list", list)], c"longer").unwrap();
    let item = |index| try_get!(GetValue(longer, index, allocator())).map(elements::<f32>);
    assert_eq!(get!(GetValueCount(longer)), 2);
    assert_eq!([item(0), item(1)], [Ok(vec![7.0]), Ok(vec![1.0, 2.0])]);
    assert!(item(2).is_err() && item(-1).is_err());
    assert!(run(session, &[(c"x", x), (c"list", x)], c"longer").is_err());
}

fn strings(value: *mut OrtValue) -> (String, [usize; 2]) {
    let (mut text, mut offsets) = (vec![0u8; get!(GetStringTensorDataLength(value))], [9; 2]);
    let (room, len) = (text.as_mut_ptr().cast(), text.len());
    assert!(call!(GetStringTensorContent(value, room, len - 1, offsets.as_mut_ptr(), 2)).is_err());
    call!(GetStringTensorContent(value, room, len, offsets.as_mut_ptr(), 2)).unwrap();
    (String::from_utf8(text).unwrap(), offsets)
}

#[test]
fn a_classifier_gives_strings_and_maps() {
    let (mut graph, x) = graph();
    let [label, scores, maps] = ["label", "scores", "maps"].map(|name| graph.value(name, None));
    let names = Attribute::from(vec!["cat".to_owned(), "horse".to_owned()]);
    for (op, input, outputs) in
        [("LinearClassifier", x, &[label, scores][..]), ("ZipMap", scores, &[maps])]
    {
        let node = graph.node(op, [Some(input)], outputs);
        (node.domain, node.opset) = ("ai.onnx.ml".into(), 1);
        node.attributes.0.insert("classlabels_strings".into(), names.clone());
    }
    let classifier = &mut graph.model.graph.nodes[0].attributes.0;
    classifier.insert("coefficients".into(), vec![1.0f32, 0.0, 0.0, 1.0].into());
    classifier.insert("intercepts".into(), vec![0.0f32, 0.0].into());
    graph.output("label", label);
    graph.output("maps", maps);
    let session = session(&pellucid_onnx::write_model(&graph.model));

    let label = get!(CastTypeInfoToTensorInfo(get!(SessionGetOutputTypeInfo(session, 0))));
    assert_eq!(get!(GetTensorElementType(label)), STRING);
    let maps = get!(CastTypeInfoToSequenceTypeInfo(get!(SessionGetOutputTypeInfo(session, 1))));
    let map = get!(CastTypeInfoToMapTypeInfo(get!(GetSequenceElementType(maps))));
    assert_eq!(get!(GetMapKeyType(map)), STRING);

    let inputs = [(c"x", tensor(&[1.0, 2.0, 4.0, 3.0], &[2, 2]))];
    assert_eq!(strings(run(session, &inputs, c"label").unwrap()), ("horsecat".into(), [0, 5]));
    let second = get!(GetValue(run(session, &inputs, c"maps").unwrap(), 1, allocator()));
    assert_eq!(strings(get!(GetValue(second, 0, allocator()))), ("cathorse".into(), [0, 3]));
    assert_eq!(elements::<f32>(get!(GetValue(second, 1, allocator()))), [4.0, 3.0]);
}
