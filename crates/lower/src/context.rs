//! What an operator's lowering sees of its node.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Deref;

use pellucid_source::{Attribute, Attributes, Graph, Node, domain};

use crate::Cause;
use crate::build::Builder;
use crate::prelude::*;
use crate::table::{self, LAST_OPSET};
use crate::walk::Walk;

/// A node's inputs and attributes, and through `Deref` the [`Builder`].
///
/// A node is refused if it has an attribute that its lowering never asked for, or an input after
/// the last that was asked for.
#[derive(Clone, Copy)]
pub(crate) struct Cx<'a> {
    pub walk: Walk<'a>,
    pub node: &'a Node,
    /// What stands for the node's inputs, where another lowering calls this one.
    pub operands: Option<&'a [Option<Value<'a>>]>,
    pub attributes_read: &'a RefCell<BTreeSet<String>>,
    pub inputs_read: &'a RefCell<BTreeSet<usize>>,
}

/// Lets values outlive the `Cx` variable that made them.
impl<'a> Deref for Cx<'a> {
    type Target = &'a Builder;

    fn deref(&self) -> &&'a Builder {
        &self.walk.builder
    }
}

/// A type that an attribute can be read as.
pub(crate) trait FromAttribute<'a>: Sized {
    fn read(attributes: &'a Attributes, name: &str) -> Result<Option<Self>>;
}

macro_rules! from_attribute {
    ($($type:ty: $getter:ident $(, $convert:expr)?;)*) => {$(
        impl<'a> FromAttribute<'a> for $type {
            fn read(attributes: &'a Attributes, name: &str) -> Result<Option<Self>> {
                let found = attributes.$getter(name)?;
                $(let found = found.map(|x| $convert(name, x)).transpose()?;)?
                Ok(found)
            }
        }
    )*};
}

from_attribute! {
    i64: int;
    f32: float;
    &'a str: string;
    &'a [i64]: ints;
    &'a [f32]: floats;
    &'a [String]: strings;
    &'a Tensor: tensor;
    &'a Graph: graph;
    bool: int, |_, x| Result::Ok(x != 0);
    usize: int, count;
    Vec<i64>: ints, |_, x: &[i64]| Result::Ok(x.to_vec());
    Vec<usize>: ints, |name, x: &[i64]| x.iter().map(|&x| count(name, x)).collect::<Result<_>>();
    DType: int, dtype;
}

fn count(name: &str, value: i64) -> Result<usize> {
    let valid = (0..=i32::MAX.into()).contains(&value);
    ensure(valid, &format!("attribute {name:?} to lie in 0..2^31"), value)?;
    Ok(value as usize)
}

fn dtype(name: &str, code: i64) -> Result<DType> {
    let expected = || format!("attribute {name:?} to be a supported dtype");
    DType::from_onnx_code(code).ok_or_else(|| invalid(expected(), format_args!("ONNX type {code}")))
}

impl<'a> Cx<'a> {
    pub fn opset(self) -> u32 {
        self.node.opset
    }

    pub fn optional(self, index: usize) -> Result<Option<Value<'a>>> {
        self.inputs_read.borrow_mut().insert(index);
        match self.operands {
            Some(operands) => Ok(operands.get(index).copied().flatten()),
            None => self.node.input(index).map(|id| self.walk.value(id)).transpose(),
        }
    }

    pub fn input(self, index: usize) -> Result<Value<'a>> {
        let missing = || invalid(format!("input {index}"), format_args!("none"));
        self.optional(index)?.ok_or_else(missing)
    }

    /// An input that may be a sequence.
    pub fn data(self, index: usize) -> Result<Data<'a>> {
        self.inputs_read.borrow_mut().insert(index);
        match self.node.input(index) {
            Some(id) => self.walk.data(id),
            None => self.input(index).map(Data::Tensor),
        }
    }

    /// The first `N` inputs.
    pub fn inputs<const N: usize>(self) -> Result<[Value<'a>; N]> {
        let mut inputs = [self.input(0)?; N];
        for (index, input) in inputs.iter_mut().enumerate() {
            *input = self.input(index)?;
        }
        Ok(inputs)
    }

    /// The inputs from this one on.
    pub fn variadic(self, first: usize) -> Result<Vec<Value<'a>>> {
        (first..self.node.inputs.len()).map(|index| self.input(index)).collect()
    }

    /// Whether the node has this output.
    pub fn wants(self, output: usize) -> bool {
        self.node.outputs.get(output).is_some_and(Option::is_some)
    }

    pub fn attr<T: FromAttribute<'a>>(self, name: &str) -> Result<Option<T>> {
        self.accept(&[name]);
        T::read(&self.node.attributes, name)
    }

    pub fn required<T: FromAttribute<'a>>(self, name: &str) -> Result<T> {
        let missing = || invalid(format!("attribute {name:?}"), format_args!("none"));
        self.attr(name)?.ok_or_else(missing)
    }

    pub fn int(self, name: &str, default: i64) -> Result<i64> {
        Ok(self.attr(name)?.unwrap_or(default))
    }

    pub fn float(self, name: &str, default: f32) -> Result<f32> {
        Ok(self.attr(name)?.unwrap_or(default))
    }

    pub fn flag(self, name: &str, default: bool) -> Result<bool> {
        Ok(self.attr(name)?.unwrap_or(default))
    }

    /// A string attribute that is one of `choices`, of which the first is the default.
    pub fn choice(self, name: &str, choices: &[&'static str]) -> Result<&'static str> {
        let found: &str = self.attr(name)?.unwrap_or(choices[0]);
        let unknown = || invalid(format!("attribute {name:?} to be one of {choices:?}"), found);
        choices.iter().copied().find(|&choice| choice == found).ok_or_else(unknown)
    }

    /// Lets the node have these attributes, which have no effect here.
    pub fn accept(self, names: &[&str]) {
        let present = names.iter().filter(|name| self.node.attributes.0.contains_key(**name));
        self.attributes_read.borrow_mut().extend(present.map(|&name| name.to_owned()));
    }
}

/// Lowerings that build on those of the default domain, in its last opset.
impl<'a> Cx<'a> {
    /// The outputs of `op` on other operands, with this node's attributes and wanted outputs.
    pub fn delegate(
        self,
        op: &str,
        operands: &[impl Into<Option<Value<'a>>> + Copy],
    ) -> Result<Vec<Value<'a>>> {
        self.lower_as(self.node.clone(), op, operands)
    }

    /// The first output of `op` with these attributes alone.
    pub fn call(
        self,
        op: &str,
        operands: &[impl Into<Option<Value<'a>>> + Copy],
        attributes: &[(&str, Attribute)],
    ) -> Result<Value<'a>> {
        let mut node = Node::new(self.node.handle, op, LAST_OPSET, &[], &[]);
        let attributes = attributes.iter().map(|(name, value)| ((*name).to_owned(), value.clone()));
        node.attributes.0.extend(attributes);
        let attributes_read = RefCell::default();
        let outputs = Cx { attributes_read: &attributes_read, ..self }.lower_as(
            node,
            op,
            &operands.iter().map(|&operand| operand.into()).collect::<Vec<_>>(),
        )?;
        Ok(self.walk.builder.adopt(outputs[0]))
    }

    fn lower_as(
        self,
        mut node: Node,
        op: &str,
        operands: &[impl Into<Option<Value<'a>>> + Copy],
    ) -> Result<Vec<Value<'a>>> {
        (node.domain, node.op, node.opset) = (domain::ONNX.to_owned(), op.to_owned(), LAST_OPSET);
        node.inputs = vec![None; operands.len()];
        let operands: Vec<_> = operands.iter().map(|&operand| operand.into()).collect();
        let inputs_read = RefCell::default();
        let cx = Cx { node: &node, operands: Some(&operands), inputs_read: &inputs_read, ..self };
        let outputs = match table::find(&node).map(|operator| &operator.lowering) {
            Some(table::Lowering::One(lower)) => vec![lower(cx)?],
            Some(table::Lowering::Many(lower)) => lower(cx)?,
            _ => return Err(Cause::Operator.into()),
        };
        Ok(outputs.into_iter().map(|output| self.walk.builder.adopt(output)).collect())
    }
}
