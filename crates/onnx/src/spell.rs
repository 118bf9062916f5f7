//! Spelling a node out in operators of the default domain.

use pellucid_source::{Attribute, Attributes, Model, Node, ValueId};
use pellucid_tensor::Tensor;

use crate::Error;
use crate::error::{invalid, unsupported};

pub(crate) type Result<T> = std::result::Result<T, Error>;

pub(crate) struct Speller<'a> {
    pub model: &'a mut Model,
    pub node: &'a Node,
    /// That of the nodes that are made next.
    pub opset: u32,
    /// Those that have not been taken yet.
    pub attributes: Attributes,
    pub nodes: Vec<Node>,
}

impl<'a> Speller<'a> {
    /// Refuses a node with more than `most` inputs.
    pub fn new(model: &'a mut Model, node: &'a Node, opset: u32, most: usize) -> Result<Self> {
        if node.inputs.len() > most {
            return Err(invalid!("expected at most {most} inputs, found {}", node.inputs.len()));
        }
        Ok(Self { model, node, opset, attributes: node.attributes.clone(), nodes: Vec::new() })
    }

    /// The expansion, whose `results` become `outputs`. An attribute that is left is refused.
    pub fn finish(
        mut self,
        results: &[Option<ValueId>],
        outputs: &[Option<ValueId>],
    ) -> Result<Vec<Node>> {
        if let Some(name) = self.attributes.0.keys().next() {
            return Err(unsupported!("the attribute {name:?} is given"));
        }
        for (index, &output) in outputs.iter().enumerate() {
            let Some(output) = output else { continue };
            let result = results.get(index).copied().flatten();
            self.copy(result.ok_or_else(|| unsupported!("output {index} is asked for"))?, output);
        }
        Ok(self.nodes)
    }

    pub fn copy(&mut self, from: ValueId, to: ValueId) {
        self.nodes.push(Node::new(self.node.handle, "Identity", self.opset, &[from], &[to]));
    }

    pub fn input(&self, index: usize) -> Result<ValueId> {
        self.node.input(index).ok_or_else(|| invalid!("expected input {index}, found none"))
    }

    pub fn int(&mut self, name: &str) -> Result<Option<i64>> {
        let value = self.attributes.int(name).map_err(|error| invalid!("{error}"))?;
        self.attributes.0.remove(name);
        Ok(value)
    }

    pub fn flag(&mut self, name: &str) -> Result<bool> {
        Ok(self.int(name)?.unwrap_or(0) != 0)
    }

    pub fn constant(&mut self, tensor: Tensor) -> ValueId {
        self.model.add_value("", Some(tensor))
    }

    pub fn ints(&mut self, numbers: &[i64]) -> ValueId {
        self.constant(Tensor::vector(numbers.to_vec()))
    }

    pub fn many(
        &mut self,
        op: &str,
        inputs: &[impl Into<Option<ValueId>> + Copy],
        attributes: Attributes,
        count: usize,
    ) -> Vec<ValueId> {
        let outputs: Vec<_> = (0..count).map(|_| self.model.add_value("", None)).collect();
        let node = Node::new(self.node.handle, op, self.opset, &[], &outputs);
        let inputs = inputs.iter().map(|&input| input.into()).collect();
        self.nodes.push(Node { inputs, attributes, ..node });
        outputs
    }

    pub fn op(&mut self, op: &str, inputs: &[impl Into<Option<ValueId>> + Copy]) -> ValueId {
        self.many(op, inputs, Attributes::default(), 1)[0]
    }

    pub fn with(
        &mut self,
        op: &str,
        inputs: &[ValueId],
        name: &str,
        value: impl Into<Attribute>,
    ) -> ValueId {
        self.many(op, inputs, Attributes([(name.to_owned(), value.into())].into()), 1)[0]
    }
}
