//! Whole graphs: control flow, expansions, the observer, limits and interrupts.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use pellucid_reference::{Cause, Error, Interpreter};
use pellucid_source::{
    Attribute, Declared, Graph, Interrupt, Interrupted, Limits, Model, Node, Port, ValueId,
};
use pellucid_tensor::{DType, Tensor};

use crate::notation::{self, tensor};

/// Builds a model whose values are known by name. `_` is one that is left out.
#[derive(Default)]
struct Builder(Model);

impl Builder {
    fn id(&mut self, name: &str) -> ValueId {
        let known = self.0.values.iter().position(|value| value.name == name);
        known.map_or_else(|| self.0.add_value(name, None), |index| ValueId(index as u32))
    }

    fn ids(&mut self, names: &str) -> Vec<Option<ValueId>> {
        names.split_whitespace().map(|name| (name != "_").then(|| self.id(name))).collect()
    }

    fn constant(&mut self, name: &str, value: &str) {
        self.0.add_value(name, Some(tensor(value)));
    }

    fn node(&mut self, op: &str, inputs: &str, outputs: &str) -> Node {
        let (inputs, outputs) = (self.ids(inputs), self.ids(outputs));
        Node { inputs, outputs, ..notation::node(op, &[], &[]) }
    }

    fn graph(&mut self, inputs: &str, nodes: Vec<Node>, outputs: &str) -> Graph {
        let [inputs, outputs] = [inputs, outputs].map(|names| {
            let port = |name: &str| Port {
                name: name.to_owned(),
                value: self.id(name),
                declared: Declared::default(),
                default: None,
            };
            names.split_whitespace().map(port).collect()
        });
        Graph { inputs, nodes, outputs }
    }

    fn finish(mut self, inputs: &str, nodes: Vec<Node>, outputs: &str) -> Model {
        self.0.graph = self.graph(inputs, nodes, outputs);
        self.0
    }
}

fn with(mut node: Node, name: &str, graph: Graph) -> Node {
    node.attributes.0.insert(name.to_owned(), Attribute::Graph(graph));
    node
}

fn run(interpreter: Interpreter, inputs: &[&str]) -> Result<Vec<Tensor>, Error> {
    let inputs: Vec<_> = inputs.iter().map(|text| Some(tensor(text))).collect();
    interpreter.run(&inputs, &mut |_, _, _, _| {})
}

fn check(model: &Model, inputs: &[&str], outputs: &[&str]) {
    let outputs: Vec<_> = outputs.iter().copied().map(tensor).collect();
    assert_eq!(run(Interpreter::new(model), inputs).unwrap(), outputs);
}

fn observed(model: &Model, inputs: &[Option<Tensor>]) -> Vec<String> {
    let mut seen = Vec::new();
    let mut observer = |node: &Node, id, iterations: &[usize], value: &Tensor| {
        seen.push(format!("{} {} {iterations:?} {:?}", node.op, model[id].name, value.to_f64()));
    };
    Interpreter::new(model).run(inputs, &mut observer).unwrap();
    seen
}

/// Adds `-x`, which it captures, to `x` until the sum reaches `floor`, `trips` times at most.
fn countdown() -> Model {
    let mut b = Builder::default();
    let nodes = vec![b.node("Add", "old step", "new"), b.node("Greater", "new floor", "again")];
    let mut body = b.graph("i go old", nodes, "again new i");
    body.outputs[2].declared = Declared { dtype: Some(DType::I64), shape: Some(vec![]) };
    let repeat = with(b.node("Loop", "trips _ x", "last counts"), "body", body);
    let nodes = vec![b.node("Neg", "x", "step"), repeat];
    b.finish("trips x floor", nodes, "last counts")
}

#[test]
fn a_loop_ends_on_its_count_or_its_condition() {
    check(&countdown(), &["i64[] 2", "3", "-100"], &["-3", "i64 0 1"]);
    check(&countdown(), &["i64[] 9", "3", "-5"], &["-6", "i64 0 1 2"]);
    check(&countdown(), &["i64[] 0", "3", "-5"], &["3", "i64[0]"]);
}

#[test]
fn the_observer_sees_each_iteration() {
    let inputs = ["i64[] 2", "3", "-3"].map(|text| Some(tensor(text)));
    let expected = [
        "Neg step [] [-3.0]",
        "Add new [0] [0.0]",
        "Greater again [0] [1.0]",
        "Add new [1] [-3.0]",
        "Greater again [1] [0.0]",
        "Loop last [] [-3.0]",
        "Loop counts [] [0.0, 1.0]",
    ];
    assert_eq!(observed(&countdown(), &inputs), expected);
}

#[test]
fn an_endless_loop_is_stopped_by_an_interrupt_or_by_memory() {
    let model = countdown();
    let inputs = ["i64[] 9000000000000", "0", "-1"];
    let cancelled = Arc::new(AtomicBool::new(false));
    let interrupt = Interrupt { cancelled: Some(cancelled.clone()), deadline: None };
    let error = Interpreter::new(&model)
        .interrupt(interrupt)
        .run(&inputs.map(|text| Some(tensor(text))), &mut |_, _, iterations, _| {
            cancelled.store(iterations == [5], Ordering::Relaxed)
        });
    assert_eq!(error.unwrap_err().cause, Cause::Interrupted(Interrupted::Cancelled));

    let mut limits = Limits::default();
    limits.run_memory = 1000;
    let error = run(Interpreter::new(&model).limits(limits), &inputs).unwrap_err();
    assert!(matches!(error.cause, Cause::Limit(limit) if limit.name == "run_memory"));
}

#[test]
fn values_are_dropped_after_their_last_use() {
    let mut b = Builder::default();
    let nodes = (0..100).map(|i| b.node("Neg", &format!("v{i}"), &format!("v{}", i + 1))).collect();
    let model = b.finish("v0", nodes, "v100");
    let mut limits = Limits::default();
    limits.run_memory = 64;
    assert_eq!(run(Interpreter::new(&model).limits(limits), &["1 2"]).unwrap(), [tensor("1 2")]);
}

#[test]
fn only_the_chosen_branch_runs_and_its_node_takes_the_blame() {
    let mut b = Builder::default();
    b.constant("six", "i32 6");
    let divide = b.node("Div", "six x", "quotient");
    let (then, otherwise) = (b.graph("", vec![divide], "quotient"), b.graph("", vec![], "x"));
    let branch = with(with(b.node("If", "c", "y"), "then_branch", then), "else_branch", otherwise);
    let model = b.finish("c x", vec![branch], "y x");
    check(&model, &["bool[] 1", "i32 2"], &["i32 3", "i32 2"]);
    check(&model, &["bool[] 0", "i32 0"], &["i32 0", "i32 0"]);
    let error = run(Interpreter::new(&model), &["bool[] 1", "i32 0"]).unwrap_err();
    assert_eq!(error.to_string(), "Div node (handle 1): integer division by zero");

    let mut limits = Limits::default();
    limits.nesting = 0;
    let error = run(Interpreter::new(&model).limits(limits), &["bool[] 0", "i32 0"]).unwrap_err();
    assert!(matches!(error.cause, Cause::Limit(limit) if limit.name == "nesting"));
}

fn running_sum(scan: &str, inputs: &str) -> Model {
    let mut b = Builder::default();
    let add = b.node("Add", "old row", "new");
    let body = b.graph("old row", vec![add], "new new");
    let scan = with(b.node(scan, inputs, "last all"), "body", body);
    b.finish(inputs, vec![scan], "last all")
}

#[test]
fn a_scan_follows_its_axes_and_directions() {
    let scan = "Scan num_scan_inputs=1 scan_input_axes=[1] scan_input_directions=[1] \
                scan_output_axes=[-1] scan_output_directions=[1]";
    let model = running_sum(scan, "start x");
    check(&model, &["0 0", "[2,3] 1 2 3 4 5 6"], &["6 15", "[2,3] 6 5 3 15 11 6"]);
    assert!(run(Interpreter::new(&model), &["0 0", "1 2"]).is_err());
}

#[test]
fn a_scan_of_opset_8_has_a_length_for_each_row() {
    let model = running_sum("Scan@8 num_scan_inputs=1", "lengths start x");
    check(&model, &["i64 3 1", "0 10", "[2,3] 1 2 3 4 5 6"], &["6 14", "[2,3] 1 3 6 14 0 0"]);
}

#[test]
fn an_expansion_computes_its_nodes_outputs() {
    let mut b = Builder::default();
    b.constant("one", "1");
    let mut call = b.node("SquarePlusOne", "x", "_ y");
    call.expansion = Some(vec![b.node("Mul", "x x", "square"), b.node("Add", "square one", "y")]);
    let x = b.id("x");
    let mut model = b.finish("x", vec![call], "y");
    assert!(run(Interpreter::new(&model), &[]).is_err());

    model.graph.inputs[0].default = Some(tensor("3"));
    assert_eq!(observed(&model, &[None]), ["Mul square [] [9.0]", "SquarePlusOne y [] [10.0]"]);
    let value_of = |id| (id == x).then(|| tensor("4"));
    let outputs = Interpreter::new(&model).eval_node(&model.graph.nodes[0], &value_of);
    assert_eq!(outputs.unwrap(), [None, Some(tensor("17"))]);
}
