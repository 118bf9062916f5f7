use std::fmt::Write;

use pellucid_ir::{Func, Graph, Location, NodeId, Op, Program};
use pellucid_log::graph_debug;
use pellucid_passes::{Declined, Draft, Error, Outcome, Pass, Switches, optimize};
use pellucid_source::{Declared, Handle, Model, Node, Port, ValueId};

use crate::{logged, optimized, switches};

const SILU: &str = "
    %x: f32[n] = input values [0]
    %unused = neg(%x) @1 values [1]
    %gate = sigmoid(%x) @2 values [2]
    %y = mul(%x, %gate) @3 values [3]
    %z = abs(%y) @4 values [4]
    return %z";

#[test]
fn handles_and_values_follow_the_work() {
    let (program, rewrites) = optimized(SILU, &Switches::default());
    insta::assert_snapshot!(program, @"
    %0: f32[n] = input values [0]
    %1: f32[n] = silu(%0) @3 origins [2, 3] values [3] kernel 0
    %2: f32[n] = abs(%1) @4 values [4] kernel 0
    return %2
    # value 1 is gone, since dead-code: no output depends on it
    # value 2 is recomputed, since silu
    ");
    let handles = |index: usize| rewrites[index].handles.iter().map(|h| h.0).collect::<Vec<_>>();
    assert_eq!([handles(0), handles(1), handles(2)], [vec![1], vec![2, 3], vec![2, 3, 4]]);
}

#[test]
fn a_limit_gives_the_first_rewrites() {
    let (_, all) = optimized(SILU, &Switches::default());
    assert_eq!(all.iter().map(|rewrite| rewrite.number).collect::<Vec<_>>(), [1, 2, 3]);
    for limit in 0..=all.len() {
        assert_eq!(optimized(SILU, &switches("", &limit.to_string())).1, all[..limit]);
    }
    let (_, rewrites) = optimized(SILU, &switches("", "silu=0:elementwise-fusion=1"));
    let passes: Vec<_> = rewrites.iter().map(|rewrite| rewrite.pass).collect();
    assert_eq!(passes, ["dead-code", "elementwise-fusion"]);
}

#[test]
fn an_unread_value_that_the_source_needs_is_recomputed() {
    let mut source = Model::default();
    source.graph.nodes = vec![
        Node::new(Handle(1), "Shape", 13, &[ValueId(0)], &[ValueId(1)]),
        Node::new(Handle(2), "Reshape", 13, &[ValueId(0), ValueId(1)], &[ValueId(4)]),
    ];
    let (name, declared) = ("z".into(), Declared::default());
    source.graph.outputs.push(Port { name, value: ValueId(4), declared, default: None });
    let mut program: Program = SILU.parse().unwrap();
    let (_, log) = logged(|| optimize(&mut program, &source, &switches("dead-code", ""), &[]));
    assert_eq!(program.locations[&ValueId(1)], Location::Recomputed { pass: "dead-code" });
    assert!(
        log.contains(r#"pass{name="dead-code"}: pellucid::update: rewrite 1: Shape@1"#),
        "{log}"
    );
}

#[test]
fn subgraphs_are_optimized() {
    let text = format!(
        "%c: bool[] = input
         %x: f32[n] = input
         %if = if(%c, %x) [f32[n]] {{ {SILU} }} {{ %x: f32[n] = input return %x }}
         %y = result(%if) 0
         return %y"
    );
    let (program, rewrites) = optimized(&text, &Switches::default());
    assert_eq!(rewrites.len(), 3);
    assert_eq!(program.locations[&ValueId(2)], Location::Recomputed { pass: "silu" });
}

fn replace_abs(graph: &Graph, id: NodeId, func: Func) -> Outcome {
    let Op::Map(Func::Abs) = graph[id].op else { return Err(Declined::NoMatch) };
    Draft::new(graph).finish_with(Op::Map(func), &graph[id].inputs)
}

#[test]
fn an_extra_pass_runs_before_fusion() {
    let extra = Pass::new("faulty", "", |graph, id| replace_abs(graph, id, Func::Neg));
    let mut program = SILU.parse().unwrap();
    let rewrites =
        optimize(&mut program, &Model::default(), &Switches::default(), &[extra]).unwrap();
    assert_eq!((rewrites[2].pass, rewrites[3].pass), ("faulty", "elementwise-fusion"));
}

#[test]
fn a_patch_of_another_type_is_an_error() {
    let extra = Pass::new("faulty", "", |graph, id| replace_abs(graph, id, Func::IsNan));
    let mut program = SILU.parse().unwrap();
    let result = optimize(&mut program, &Model::default(), &Switches::default(), &[extra]);
    assert!(matches!(result, Err(Error::Rewrite { number: 3, pass: "faulty", .. })), "{result:?}");
}

#[test]
fn a_long_chain_takes_linear_room() {
    const LEN: usize = 3000;
    let mut text = "%0: f32[2, 3, 4] = input\n".to_owned();
    for i in 1..=LEN {
        writeln!(text, "%{i} = transpose(%{}) [1, 2, 0] @{i} values [{i}]", i - 1).unwrap();
    }
    let (program, rewrites) = optimized(&format!("{text}return %{LEN}"), &Switches::default());
    assert_eq!(program.graph.len(), 1);
    assert!(rewrites.iter().map(|rewrite| rewrite.handles.len()).sum::<usize>() < 4 * LEN);
}

#[test]
fn arguments_are_formatted_only_for_a_listener() {
    let mut formatted = 0;
    let mut log = || {
        graph_debug!("nobody's name", "{}", {
            formatted += 1;
            formatted
        });
    };
    log();
    assert!(logged(log).1.contains("pellucid::debug: 1 "));
}
