//! Operators that take graphs: blocks, branches and loops.

use pellucid_source::{Attribute, Graph, Node, ValueId};
use pellucid_tensor::DType;

use crate::alias::Binding;
use crate::error::{Result, invalid, unsupported};
use crate::reader::{Reader, Scope};
use crate::schema::Argument::{self, AsBool, AsGraph};
use crate::schema::{self, Item, Subgraph};
use crate::value::Value;

const NO_GRAD: &str = "higher_order.wrap_with_set_grad_enabled";
const AUTOCAST: &str = "higher_order.wrap_with_autocast";
const COND: &str = "higher_order.cond";
const WHILE: &str = "higher_order.while_loop";
const MAP: &str = "higher_order.map_impl";
const SCAN: &str = "higher_order.scan";

pub(crate) const HIGHER_ORDER: &[&str] = &[NO_GRAD, AUTOCAST, COND, WHILE, MAP, SCAN];

/// The nodes of a subgraph, and what it returns.
type Body<'a> = (Vec<Node>, Vec<Value<'a>>);

fn graph(inputs: &[Value], (nodes, outputs): Body) -> Graph {
    let ports = |values: &[Value]| values.iter().map(|value| value.port("")).collect();
    Graph { inputs: ports(inputs), nodes, outputs: ports(&outputs) }
}

impl<'a> Reader<'a> {
    pub(crate) fn higher_order(
        &mut self,
        mut node: Node,
        exported: &'a schema::Node,
        scope: &mut Scope<'a>,
        nodes: &mut Vec<Node>,
    ) -> Result<Node> {
        let first = self.emitter.begin(node.handle);
        let mut site = Site { reader: self, node: &node, exported, scope };
        let results = match (exported.op(), &exported.arguments()[..]) {
            (NO_GRAD, [_, AsGraph(body), operands @ ..])
            | (AUTOCAST, [_, _, AsBool(false), _, AsGraph(body), operands @ ..]) => {
                let (first, outputs) = site.block(body, operands, nodes)?;
                node.outputs = outputs.into_iter().map(Some).collect();
                return self.complete(node, first);
            }
            (AUTOCAST, _) => return Err(unsupported!("autocast is enabled")),
            (COND, [predicate, AsGraph(yes), AsGraph(no), operands @ ..]) => {
                site.cond(predicate, [yes, no], operands)?
            }
            (WHILE, [AsGraph(test), AsGraph(body), carried, others @ ..]) => {
                site.repeat(test, body, carried, others)?
            }
            (MAP, [AsGraph(body), lines, others @ ..]) => site.scan(body, &[], lines, others)?,
            (SCAN, [AsGraph(body), carried, lines, others @ ..]) => {
                site.scan(body, &[carried], lines, others)?
            }
            _ => {
                return Err(unsupported!(
                    "its arguments have another form than PyTorch 2.15 gives them"
                ));
            }
        };
        node.outputs = results.iter().map(|result| Some(result.id)).collect();
        self.complete(node, first)
    }
}

/// One call of such an operator.
struct Site<'a, 's> {
    reader: &'s mut Reader<'a>,
    node: &'s Node,
    exported: &'a schema::Node,
    scope: &'s mut Scope<'a>,
}

impl<'a> Site<'a, '_> {
    fn operands(&mut self, arguments: &[&'a Argument]) -> Result<Vec<Binding<'a>>> {
        let bind = |item| match item {
            Item::Tensor(name) | Item::Number(name, _) => self.scope.find(name),
            Item::Constant(tensor) => {
                Ok(self.reader.memory.fresh("", self.reader.emitter.constant(tensor)))
            }
        };
        arguments.iter().flat_map(|argument| argument.items()).map(bind).collect()
    }

    /// Goes back to the node's own expansion, after its subgraphs, and reads its operands there.
    fn resume(&self, operands: &[Binding<'a>]) -> Result<Vec<Value<'a>>> {
        self.reader.emitter.begin(self.node.handle);
        operands.iter().map(|&operand| self.reader.read(operand)).collect()
    }

    fn results(&mut self) -> Result<Vec<Value<'a>>> {
        let described = self.reader.all_described(&self.exported.outputs, self.scope)?;
        described.into_iter().map(|output| self.reader.declare(output, self.scope)).collect()
    }

    /// The scope of a subgraph whose inputs are `operands`.
    fn enter(&self, graph: &'a schema::Graph, operands: &[Binding<'a>]) -> Result<Scope<'a>> {
        let inputs = Vec::from_iter(graph.inputs.iter().flat_map(Argument::items));
        if inputs.len() != operands.len() {
            return Err(invalid!("expected {} operands, found {}", inputs.len(), operands.len()));
        }
        let mut scope = Scope::new(graph);
        (scope.prefix, scope.depth) = (self.scope.prefix.clone(), self.scope.depth + 1);
        for (input, &operand) in inputs.iter().zip(operands) {
            input.name().map_or(Ok(()), |name| scope.define(name, Some(operand)))?;
        }
        Ok(scope)
    }

    /// A `no_grad` or disabled `autocast` block. Its nodes go before it, into the same graph. Gives
    /// the first id of the node's own expansion, and its outputs.
    fn block(
        &mut self,
        body: &'a Subgraph,
        operands: &[&'a Argument],
        nodes: &mut Vec<Node>,
    ) -> Result<(ValueId, Vec<ValueId>)> {
        let operands = self.operands(operands)?;
        let mut inner = self.enter(&body.graph, &operands)?;
        self.reader.nodes(&mut inner, nodes)?;

        let (emitter, mut outputs) = (self.reader.emitter, Vec::new());
        let first = emitter.begin(self.node.handle);
        let results = self.exported.outputs.iter().flat_map(Argument::names);
        for (name, inner_name) in results.zip(body.graph.outputs.iter().flat_map(Argument::names)) {
            let mut binding = inner.find(inner_name)?;
            if name != inner_name {
                let value =
                    emitter.publish(self.reader.read(binding)?, &self.scope.qualified(name), first);
                outputs.push(value.id);
                binding = self.reader.memory.same(binding, value);
            }
            self.scope.define(name, Some(binding))?;
        }
        Ok((first, outputs))
    }

    /// Reads a subgraph that must not write to its operands.
    fn body(&mut self, subgraph: &'a Subgraph, operands: &[Binding<'a>]) -> Result<Body<'a>> {
        let (mut inner, mut nodes) = (self.enter(&subgraph.graph, operands)?, Vec::new());
        inner.prefix = self.scope.qualified(&subgraph.name) + ".";
        let contents = |reader: &Reader| {
            Vec::from_iter(operands.iter().map(|&x| reader.memory.contents(x).id))
        };
        let before = contents(self.reader);
        self.reader.nodes(&mut inner, &mut nodes)?;
        let outputs = self.reader.returned(&subgraph.graph.outputs, &inner, &mut nodes)?;
        if contents(self.reader) != before {
            return Err(unsupported!("its subgraph {:?} writes to an operand", subgraph.name));
        }
        Ok((nodes, outputs.into_iter().map(|(_, value)| value).collect()))
    }

    /// The first inputs of a loop's body, as it describes them, and then the other operands.
    fn inputs(
        &mut self,
        body: &'a Subgraph,
        count: usize,
        others: &[&'a Argument],
    ) -> Result<Vec<Binding<'a>>> {
        let (reader, scope) = (&mut *self.reader, Scope::new(&body.graph));
        let described = reader.all_described(&body.graph.inputs, &scope)?;
        let own = described
            .get(..count)
            .ok_or_else(|| invalid!("expected a body with {count} inputs or more"))?;
        let mut inputs = Vec::new();
        for input in own {
            let value = input.held_by(reader.emitter, reader.emitter.fresh(input.dtype, 0).id);
            inputs.push(reader.memory.fresh(input.name, value));
        }
        Ok([inputs, self.operands(others)?].concat())
    }

    fn cond(
        &mut self,
        predicate: &'a Argument,
        [yes, no]: [&'a Subgraph; 2],
        operands: &[&'a Argument],
    ) -> Result<Vec<Value<'a>>> {
        let (predicate, operands) = (self.operands(&[predicate])?, self.operands(operands)?);
        let branches = [self.body(yes, &operands)?, self.body(no, &operands)?];
        let [predicate] = *self.resume(&predicate)? else {
            return Err(invalid!("expected one predicate"));
        };
        let results = self.results()?;
        self.reader.emitter.if_node(
            predicate.cast(DType::Bool),
            branches.map(|body| graph(&[], body)),
            &results,
        );
        Ok(results)
    }

    /// ONNX tests after each iteration and PyTorch before. So that each subgraph is read once, an
    /// iteration tests first, and runs the body only if that passes.
    fn repeat(
        &mut self,
        test: &'a Subgraph,
        body: &'a Subgraph,
        carried: &'a Argument,
        others: &[&'a Argument],
    ) -> Result<Vec<Value<'a>>> {
        let (emitter, carried) = (self.reader.emitter, self.operands(&[carried])?);
        let inputs = self.inputs(body, carried.len(), others)?;
        let ((mut nodes, verdict), body) = (self.body(test, &inputs)?, self.body(body, &inputs)?);
        let [verdict] = *verdict else { return Err(invalid!("expected one condition")) };
        let (starts, current) = (
            self.resume(&carried)?,
            Vec::from_iter(inputs.iter().take(carried.len()).map(|x| x.value)),
        );

        let (mut iteration, _) = emitter.graph(&emitter.loop_inputs(&current), || {
            let again = verdict.cast(DType::Bool).reshape(&[]);
            let next = Vec::from_iter(current.iter().map(|x| emitter.fresh(x.dtype, x.rank)));
            emitter.if_node(
                again,
                [graph(&[], body), graph(&[], (Vec::new(), current.clone()))],
                &next,
            );
            [vec![again], next].concat()
        });
        nodes.append(&mut iteration.nodes);
        let results = self.results()?;
        emitter.loop_node(Graph { nodes, ..iteration }, &starts, &results);
        Ok(results)
    }

    /// Runs the body on each row of `lines`, and stacks what it gives after the carried values.
    fn scan(
        &mut self,
        body: &'a Subgraph,
        carried: &[&'a Argument],
        lines: &'a Argument,
        others: &[&'a Argument],
    ) -> Result<Vec<Value<'a>>> {
        let (carried, lines) = (self.operands(carried)?, self.operands(&[lines])?);
        let own = [carried, lines.clone()].concat();
        let inputs = self.inputs(body, own.len(), others)?;
        let body = graph(
            &Vec::from_iter(inputs.iter().take(own.len()).map(|x| x.value)),
            self.body(body, &inputs)?,
        );
        let (starts, results) =
            (Vec::from_iter(self.resume(&own)?.into_iter().map(Some)), self.results()?);
        let with =
            [("body", Attribute::Graph(body)), ("num_scan_inputs", (lines.len() as i64).into())];
        self.reader.emitter.node("Scan", &starts, &with, &results);
        Ok(results)
    }
}
