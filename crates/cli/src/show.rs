//! `pellucid show`.

use std::cmp::Reverse;

use itertools::Itertools;
use pellucid::{Backend, Graph, Handle, Model, Node, Plan, Port};
use serde_json::json;

use crate::flags::ModelFlags;
use crate::output::{plain, print, print_json, table};
use crate::{Result, Status};

#[derive(clap::Args)]
pub struct Args {
    /// Print the model at this stage of compilation, in place of the summary
    #[arg(long, ignore_case = true)]
    stage: Option<Stage>,
    /// Print the optimized graph for Graphviz, with its kernels as clusters
    #[arg(long, conflicts_with_all = ["stage", "json"])]
    dot: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    model: ModelFlags,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Stage {
    /// The file's nodes, even if some are not supported
    Source,
    /// The core graph after all rewrites
    Optimized,
    /// The steps of a run
    Kernels,
    /// Those steps with their buffers, strides and checks
    Schedule,
    /// Cranelift's IR
    Clif,
    /// Machine code
    Asm,
}

impl Args {
    pub fn run(&self) -> Result<Status> {
        let graph = self.model.graph()?;
        if self.stage == Some(Stage::Source) {
            let (inputs, outputs, nodes) = (graph.inputs(), graph.outputs(), graph.nodes());
            match self.json {
                true => print_json(&json!({
                    "name": graph.name(), "inputs": inputs, "outputs": outputs, "nodes": nodes,
                })),
                false => print(nodes.iter().map(source_line).join("\n")),
            }?;
            return Ok(Status::Done);
        }
        let model = self.model.compile(&graph)?;
        let plan = match model.compile()? {
            Some(plan) if self.model.inputs.is_empty() => plan,
            _ => model.plan_for(&self.model.feed(model.inputs())?.as_inputs())?,
        };
        match self.stage {
            _ if self.json => print_json(&self.json(&model, &plan)?),
            _ if self.dot => print(plan.to_dot()),
            Some(Stage::Optimized) => print(&plan),
            Some(Stage::Kernels) => print(kernels(&plan)),
            Some(Stage::Schedule) => print(plan.schedule()),
            Some(stage) => plan.listings()?.iter().try_for_each(|listing| {
                let code = if stage == Stage::Clif { &listing.clif } else { &listing.assembly };
                print(format_args!("; {}\n{code}\n", plain(&listing.kernel)))
            }),
            None => print(summary(&graph, model.inputs(), &plan)),
        }?;
        Ok(Status::Done)
    }

    fn json(&self, model: &Model, plan: &Plan) -> Result<serde_json::Value> {
        let mut description = json!({
            "name": model.graph().name(),
            "inputs": model.inputs(),
            "outputs": plan.outputs(),
            "nodes": model.graph().nodes(),
            "rewrites": plan.rewrites(),
            "kernels": plan.kernels(),
        });
        match self.stage {
            Some(Stage::Optimized) => description["optimized"] = json!(plan.to_string()),
            Some(Stage::Schedule) => description["schedule"] = json!(plan.schedule()),
            Some(Stage::Clif | Stage::Asm) => description["listings"] = json!(plan.listings()?),
            _ => {}
        }
        Ok(description)
    }
}

fn source_line(node: &Node) -> String {
    let (inputs, outputs) = (node.inputs.join(", "), node.outputs.join(", "));
    let notes = [Some(&node.name), node.module.as_ref()].into_iter().flatten();
    let notes = notes.filter(|note| !note.is_empty()).map(|note| format!("  # {note}")).join("");
    plain(&format!("{:>5}  {outputs} = {}({inputs}){notes}", node.handle.0, node.op))
}

fn kernels(plan: &Plan) -> String {
    let rows = plan.kernels().into_iter().enumerate().map(|(index, kernel)| {
        let (backend, handles) = (kernel.backend.to_string(), ranges(&kernel.handles));
        vec![index.to_string(), kernel.name, backend, handles, kernel.ops.join(" ")]
    });
    table(&[">#", "kernel", "backend", "handles", "operators"], rows)
}

/// Such as `1-3,7`.
fn ranges(handles: &[Handle]) -> String {
    let singles = handles.iter().map(|handle| (handle.0, handle.0)).sorted();
    let joined = singles.coalesce(|a, b| if a.1 + 1 == b.0 { Ok((a.0, b.1)) } else { Err((a, b)) });
    joined.map(|(a, b)| if a == b { a.to_string() } else { format!("{a}-{b}") }).join(",")
}

fn summary(graph: &Graph, inputs: &[Port], plan: &Plan) -> String {
    let row = |role: &str, port: &Port| {
        let role = if port.optional { "optional input" } else { role };
        vec![role.to_owned(), port.name.clone(), port.to_string()]
    };
    let outputs = plan.outputs();
    let inputs = inputs.iter().map(|port| row("input", port));
    let ports = inputs.chain(outputs.iter().map(|port| row("output", port)));

    let (nodes, rewrites, kernels) = (graph.nodes(), plan.rewrites(), plan.kernels());
    let generated = kernels.iter().filter(|kernel| kernel.backend == Backend::Cranelift).count();
    [
        table(&["", "name", "type"], ports),
        tally("operator", ">nodes", nodes.iter().map(|node| &node.op)),
        tally("pass", ">rewrites", rewrites.iter().map(|rewrite| &rewrite.pass)),
        format!(
            "{} nodes, {} rewrites, {} kernels ({generated} of them generated code)",
            nodes.len(),
            rewrites.len(),
            kernels.len()
        ),
    ]
    .join("\n\n")
}

/// How often each name occurs, the commonest first.
fn tally<'a>(what: &str, unit: &str, names: impl Iterator<Item = &'a String>) -> String {
    let counts = names.counts().into_iter().sorted_by_key(|&(name, count)| (Reverse(count), name));
    table(&[what, unit], counts.map(|(name, count)| vec![name.clone(), count.to_string()]))
}
