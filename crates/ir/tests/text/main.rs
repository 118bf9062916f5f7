//! The text form, the verifier and the drawing.

use itertools::Itertools;
use pellucid_ir::{Graph, Location, Program, dot, verify};
use pellucid_source::{Model, ValueId};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

const EVERY_OPERATION: &str = include_str!("every_operation.txt");

fn without_comments(text: &str) -> String {
    text.lines().filter(|line| !line.trim_start().starts_with('#')).join("\n")
}

#[test]
fn every_operation_prints_as_it_parses() {
    let program: Program = EVERY_OPERATION.parse().unwrap();
    verify(&program).unwrap();
    assert_eq!(without_comments(&program.to_string()), without_comments(EVERY_OPERATION));
}

#[test]
fn the_alternate_form_has_whole_constants() {
    let text = format!("%0: u8[20] = constant {:?}\nreturn %0\n", (0..20).collect_vec());
    let graph: Graph = text.parse().unwrap();
    assert_eq!(format!("{graph:#}"), text);
    assert!(graph.to_string().contains("[0, 1, 2, 3, ...]"));
}

#[test]
fn an_error_names_the_line() {
    let error = |text: &str| text.parse::<Graph>().unwrap_err().to_string();
    let input = "%x: f32[2] = input\n";
    assert_eq!(
        error(&format!("{input}%y = neg(%z)")),
        "line 2: expected an earlier node, found \"z)\""
    );
    assert_eq!(
        error(&format!("{input}%y: f32[3] = neg(%x)")),
        "line 2: expected the type f32[2], found f32[3]"
    );
    assert!(error("%x: f32[9999999999] = constant [1.0, ...]").contains("fewer repeated"));
    assert!(error(&format!("%x = iota {}", "min(".repeat(100_000))).contains("nesting"));
}

#[test]
fn mutated_text_never_panics() {
    let cases = std::env::var("PELLUCID_FUZZ_CASES").map_or(500, |count| count.parse().unwrap());
    let pieces = EVERY_OPERATION.split_inclusive([' ', '[', '(', ',', ':', '\n']).collect_vec();
    let numbers =
        ["0", "-1", "4294967296", "9223372036854775807", "18446744073709551615", "n*n", "é"];
    for seed in 0..cases {
        let mut rng = StdRng::seed_from_u64(seed);
        let mut text = pieces.iter().map(|&piece| piece.to_owned()).collect_vec();
        for _ in 0..rng.random_range(1..4) {
            let at = rng.random_range(0..text.len());
            text[at] = match rng.random_range(0..4) {
                0 => String::new(),
                1 => pieces.choose(&mut rng).unwrap().to_string(),
                _ => text[at].replacen(char::is_numeric, numbers.choose(&mut rng).unwrap(), 1),
            };
        }
        if let Ok(program) = text.concat().parse::<Program>() {
            let _ = verify(&program);
            let printed = without_comments(&program.to_string());
            let again =
                printed.parse::<Program>().map(|again| without_comments(&again.to_string()));
            assert_eq!(again, Ok(printed), "seed {seed}");
        }
    }
}

#[test]
fn the_verifier_refuses_illegal_kernels_and_layouts() {
    let cases = [
        ("%a = neg(%x) kernel 0 %y = transpose(%a) [1, 0] kernel 0", "never shares"),
        ("%a = neg(%x) kernel 0 %y = matmul(%a, %x) kernel 0", "whole buffer"),
        ("%a = softmax(%x) 0 kernel 0 %y = softmax(%a) 1 kernel 0", "different shapes or axes"),
        ("%a = matmul(%x, %x) kernel 0 %y = matmul(%x, %x) kernel 0", "microkernel of its own"),
        ("%a = neg(%x) kernel 0 %b = abs(%a) %y = add(%a, %b) kernel 0", "before the kernel runs"),
        ("%y = neg(%x) layout [0, 0]", "orders the axes"),
        ("%y = transpose(%x) [1, 0] layout [1, 0]", "no buffer"),
    ];
    for (nodes, problem) in cases {
        let program = format!("%x: f32[2, 2] = input {nodes} return %y").parse().unwrap();
        let error = verify(&program).unwrap_err().to_string();
        assert!(error.contains(problem), "{nodes}: {error}");
    }
}

#[test]
fn the_verifier_refuses_damaged_programs() {
    let program: Program = "%x: f32[2] = input %y = neg(%x) values [1] return %y".parse().unwrap();
    let (x, y) = (program.graph.inputs[0], program.graph.outputs[0]);
    let refuses = |damage: &dyn Fn(&mut Program), problem: &str| {
        let mut program = program.clone();
        damage(&mut program);
        let error = verify(&program).unwrap_err().to_string();
        assert!(error.contains(problem), "{error}");
    };
    refuses(&|p| p.graph[y].ty.shape.clear(), "the type f32[2]");
    refuses(&|p| p.graph[x].position = 9, "come before it");
    refuses(&|p| p.graph[y].inputs[0] = y, "no cycle");
    refuses(&|p| p.locations.clear(), "located exactly");
    refuses(&|p| p.locations.extend([(ValueId(7), Location::Exact)]), "listed by a node");
}

#[test]
fn a_drawing_has_clusters_and_keeps_names_as_text() {
    let mut source = Model::default();
    source.add_value("\"]; x -> y [label=\"\\N&lt;\n", None);
    let drawing = dot(&EVERY_OPERATION.parse().unwrap(), &source);
    assert!(drawing.contains("subgraph cluster_nk0 { label=\"kernel\"; n5; n6; }"), "{drawing}");
    assert!(drawing.contains(r#"\"]; x -> y [label=\"\\N&amp;lt;�""#), "{drawing}");
}

#[test]
fn a_coefficient_past_64_bits_prints_as_it_parses() {
    let text = "%0: f32[n] = input\n%1: i64[1] = dims [-9223372036854775809*n+9223372036854775809]\nreturn %1\n";
    assert_eq!(text.parse::<Graph>().unwrap().to_string(), text);
}
