//! What the reader keeps of an archive, and which archives it refuses.

use std::fs::File;
use std::io::{Cursor, Read, Write};

use pellucid::{Error, Graph, Limits};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::fixture;

const PROGRAM: &str = "models/model.json";
const WEIGHTS: &str = "model_weights_config.json";

/// A fixture as PyTorch stores it, uncompressed, with the members that end in `ending` changed.
fn rewritten(name: &str, ending: &str, mut change: impl FnMut(&mut Vec<u8>)) -> Vec<u8> {
    let mut archive = ZipArchive::new(File::open(fixture(name, "pt2")).unwrap()).unwrap();
    let mut writer = ZipWriter::new(Cursor::new(Vec::new()));
    let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    for index in 0..archive.len() {
        let (mut member, mut bytes) = (archive.by_index(index).unwrap(), Vec::new());
        member.read_to_end(&mut bytes).unwrap();
        let name = member.name().unwrap();
        if name.ends_with(ending) {
            change(&mut bytes);
        }
        writer.start_file(name, stored).unwrap();
        writer.write_all(&bytes).unwrap();
    }
    writer.finish().unwrap().into_inner()
}

fn edited(name: &str, ending: &str, mut edit: impl FnMut(&mut Value)) -> Vec<u8> {
    rewritten(name, ending, |bytes| {
        let mut document = serde_json::from_slice(bytes).unwrap();
        edit(&mut document);
        *bytes = serde_json::to_vec(&document).unwrap();
    })
}

fn nodes(program: &mut Value) -> &mut Vec<Value> {
    program["graph_module"]["graph"]["nodes"].as_array_mut().unwrap()
}

/// Sets an argument of the first node of an operator.
fn with_argument(name: &str, op: &str, argument: &str, value: Value) -> Vec<u8> {
    edited(name, PROGRAM, |program| {
        let target = format!("torch.ops.aten.{op}");
        let node = nodes(program).iter_mut().find(|node| node["target"] == target).unwrap();
        let inputs = node["inputs"].as_array_mut().unwrap();
        inputs.retain(|input| input["name"] != argument);
        inputs.push(json!({"name": argument, "arg": value}));
    })
}

#[track_caller]
fn assert_refused(archive: Vec<u8>, words: &[&str]) {
    let message = Graph::from_bytes(archive).unwrap_err().to_string();
    assert!(words.iter().all(|word| message.contains(word)), "{message}");
}

#[test]
fn each_exported_node_has_one_handle_and_its_own_name() {
    let mut exported = Vec::new();
    let archive = edited("attention", PROGRAM, |program| exported = nodes(program).clone());
    let graph = Graph::from_bytes(archive).unwrap();
    assert_eq!(graph.nodes().len(), exported.len());
    for ((node, exported), handle) in graph.nodes().iter().zip(exported).zip(1..) {
        assert_eq!(node.handle.0, handle);
        assert_eq!(exported["name"], node.name);
        assert!(exported["target"].as_str().unwrap().ends_with(&node.op));
    }
}

#[test]
fn nodes_keep_their_module_and_source_line() {
    let graph = Graph::load(fixture("layers", "pt2")).unwrap();
    let nodes = graph.source().nodes();
    let node = nodes.iter().find(|node| node.name == "relu_").unwrap();
    assert_eq!(node.module.as_deref(), Some("images.0.2"));
    assert!(node.stack_trace.as_ref().unwrap().contains("File \"export.py\", line"));
}

#[test]
fn dynamic_sizes_are_named() {
    let shape = |name| Graph::load(fixture(name, "pt2")).unwrap().inputs()[0].to_string();
    let digitless = |name| shape(name).replace(|letter: char| letter.is_ascii_digit(), "");
    assert_eq!(digitless("attention"), "i[s, s]");
    assert!(shape("control").contains("2*s"), "{}", shape("control"));
}

#[test]
fn tied_weights_share_their_memory() {
    let graph = Graph::load(fixture("attention", "pt2")).unwrap();
    let address = |name: &str| {
        let value = graph.source().values.iter().find(|value| value.name == name).unwrap();
        value.constant.as_ref().unwrap().bytes().as_ptr()
    };
    assert_eq!(address("p_embed_weight"), address("p_head_weight"));
}

#[test]
fn a_pickled_weight_is_refused() {
    let pickle = |weights: &mut Value| weights["config"]["head.bias"]["use_pickle"] = true.into();
    assert_refused(edited("attention", WEIGHTS, pickle), &["head.bias", "pickled"]);
}

#[test]
fn only_the_major_schema_version_must_match() {
    let version = |major: i32| {
        edited("control", PROGRAM, |p| p["schema_version"] = json!({"major": major, "minor": 99}))
    };
    assert_refused(version(9), &["schema version 8", "found 9.99"]);
    assert_refused(version(7), &["found 7.99"]);
    Graph::from_bytes(version(8)).unwrap();
}

#[test]
fn all_unknown_operators_are_listed_at_once() {
    let archive = edited("arithmetic", PROGRAM, |program| {
        nodes(program)[1]["target"] = "torch.ops.aten.digamma.default".into();
        nodes(program)[4]["target"] = "torch.ops.mine.add.default".into();
    });
    let Err(Error::Unsupported { nodes, .. }) = Graph::from_bytes(archive) else { panic!() };
    let found = Vec::from_iter(nodes.iter().map(|node| (node.handle.0, node.op.as_str())));
    assert_eq!(found, [(2, "aten.digamma.default"), (5, "mine.add.default")]);
}

#[test]
fn training_mode_is_refused() {
    let on = || json!({"as_bool": true});
    assert_refused(with_argument("attention", "dropout.default", "train", on()), &["eval()"]);
    assert_refused(with_argument("layers", "batch_norm.default", "training", on()), &["eval()"]);
}

#[test]
fn an_argument_that_no_rule_reads_is_refused() {
    let archive = with_argument("layers", "conv2d.default", "novel", json!({"as_int": 3}));
    assert_refused(archive, &["aten.conv2d.default", "\"novel\""]);
}

#[test]
fn a_weight_must_lie_within_its_storage() {
    let shift = |weights: &mut Value| {
        weights["config"]["part"]["tensor_meta"]["storage_offset"] = json!({"as_int": 2});
    };
    assert_refused(edited("attention", WEIGHTS, shift), &["\"part\""]);
    let cut = |bytes: &mut Vec<u8>| bytes.truncate(4);
    assert_refused(rewritten("attention", "weight_0", cut), &["the weight"]);
}

#[test]
fn a_big_endian_archive_is_refused() {
    let archive = rewritten("control", "byteorder", |bytes| *bytes = b"big".to_vec());
    assert_refused(archive, &["big-endian"]);
}

#[test]
fn a_truncated_file_is_refused() {
    let mut archive = std::fs::read(fixture("control", "pt2")).unwrap();
    archive.truncate(archive.len() / 2);
    assert_refused(archive, &["truncated"]);
}

#[test]
fn limits_hold() {
    type Lower = fn(&mut Limits);
    let lowerings: [(&str, Lower); 3] = [
        ("nodes", |limits| limits.nodes = 5),
        ("rank", |limits| limits.rank = 0),
        ("nesting", |limits| limits.nesting = 0),
    ];
    for (name, lower) in lowerings {
        let mut limits = Limits::default();
        lower(&mut limits);
        let error = Graph::load_with(fixture("control", "pt2"), &limits).unwrap_err();
        assert!(matches!(&error, Error::Limit(limit) if limit.name == name), "{error}");
    }
}

fn scramble(value: &mut Value, rng: &mut StdRng) {
    const NUMBERS: [i64; 8] = [0, 1, -1, 2, 7, -9, i64::MAX, i64::MIN];
    match value {
        Value::Array(items) if !items.is_empty() => match rng.random_range(0..items.len()) {
            index if rng.random_ratio(1, 4) => drop(items.remove(index)),
            index => scramble(&mut items[index], rng),
        },
        Value::Object(fields) if !fields.is_empty() => {
            let index = rng.random_range(0..fields.len());
            scramble(fields.values_mut().nth(index).unwrap(), rng);
        }
        Value::Number(_) => *value = NUMBERS[rng.random_range(0..NUMBERS.len())].into(),
        Value::Bool(flag) => *flag = !*flag,
        _ => {}
    }
}

#[test]
fn damaged_arguments_give_errors_and_no_panic() {
    let (mut rng, mut refused) = (StdRng::seed_from_u64(0), 0);
    for name in ["movement", "layers", "in_place"].repeat(15) {
        let archive = edited(name, PROGRAM, |program| {
            for _ in 0..6 {
                let index = rng.random_range(0..nodes(program).len());
                let inputs = nodes(program)[index]["inputs"].as_array_mut().unwrap();
                inputs.iter_mut().for_each(|input| scramble(&mut input["arg"], &mut rng));
            }
        });
        refused += usize::from(Graph::from_bytes(archive).is_err());
    }
    assert!(refused > 0);
}
