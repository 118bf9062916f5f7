//! Schedules of graphs in text form. `INSTA_UPDATE=always cargo test` blesses new snapshots.
//!
//! A case may begin with `tap: VALUE` or `carry: OUTPUT INPUT, ..`.

use itertools::Itertools;
use pellucid_ir::{Check, Graph, Program, Relation, verify};
use pellucid_schedule::{Error, Request, Schedule, Step, schedule};
use pellucid_source::ValueId;
use pellucid_tensor::{Dim, Symbol};

fn scheduled(
    graph: &Graph,
    tapped: &[ValueId],
    carried: &[(usize, usize)],
) -> Result<Schedule, Error> {
    schedule(graph, Request { positions: &(0..graph.inputs.len()).collect_vec(), tapped, carried })
}

fn cases() -> impl Iterator<Item = (&'static str, Graph, Schedule)> {
    include_str!("cases.txt").split("== ").skip(1).map(|case| {
        let (title, mut text) = case.split_once('\n').unwrap();
        let mut numbers = |prefix: &str| {
            let line = text.strip_prefix(prefix).and_then(|rest| rest.split_once('\n'));
            let (numbers, rest) = line.unwrap_or(("", text));
            text = rest;
            numbers
                .split([' ', ','])
                .filter_map(|number| number.parse().ok())
                .collect::<Vec<usize>>()
        };
        let tapped = numbers("tap:").into_iter().map(|id| ValueId(id as u32)).collect_vec();
        let carried = numbers("carry:").into_iter().tuples().collect_vec();
        let program: Program = text.parse().unwrap_or_else(|error| panic!("{title}: {error}"));
        verify(&program).unwrap();
        let schedule = scheduled(&program.graph, &tapped, &carried).unwrap();
        (title, program.graph, schedule)
    })
}

#[test]
fn schedules_print_as_they_did() {
    let text = cases().map(|(title, _, schedule)| format!("== {title}\n{schedule}")).join("\n");
    insta::with_settings!({
        snapshot_path => ".", prepend_module_to_snapshot => false, omit_expression => true
    }, { insta::assert_snapshot!("cases", text) });
}

/// What type inference leaves for run time, asked afresh of each node.
fn inferred(graph: &Graph) -> Vec<Check> {
    let of_node = |id| {
        let node = &graph[id];
        let (_, checks) = graph.infer(&node.op, &node.inputs).unwrap();
        checks.into_iter().chain(node.op.subgraphs().iter().flat_map(inferred))
    };
    graph.ids().flat_map(of_node).collect()
}

fn emitted(schedule: &Schedule, steps: &[Step]) -> Vec<Check> {
    let of_step = |step: &Step| match step {
        Step::Evaluate(epoch) => {
            schedule.epochs[*epoch].checks.iter().map(|c| c.0.clone()).collect()
        }
        Step::If { branches, .. } => branches.iter().flat_map(|b| emitted(schedule, b)).collect(),
        Step::Loop(repeat) => emitted(schedule, &repeat.body),
        _ => Vec::new(),
    };
    steps.iter().flat_map(of_step).collect()
}

#[test]
fn every_inferred_check_is_emitted() {
    let mut count = 0;
    for (title, graph, schedule) in cases() {
        let emitted = emitted(&schedule, &schedule.steps);
        for check in inferred(&graph) {
            assert!(emitted.contains(&check), "{title}: {check}");
            count += 1;
        }
    }
    assert!(count >= 4, "the cases infer only {count} checks");
}

/// These two run in every compilation, so they extend the test above to every graph.
#[test]
fn a_check_cannot_be_lost_on_the_way() {
    let text = "%x: f32[n] = input\n%y = reshape(%x) [4]\nreturn %y";
    let mut program: Program = text.parse().unwrap();
    program.graph.checks.clear();
    assert!(verify(&program).unwrap_err().to_string().contains("lacks the check"));

    let unbound = Dim::from(Symbol::size("never"));
    program.graph.checks.push((Check::new("a size", unbound, Relation::AtMost, 3), None));
    let refusal = scheduled(&program.graph, &[], &[]).err().unwrap();
    assert!(refusal.to_string().contains("get no value"), "{refusal}");
}
