//! Tensors that share memory, so that an in-place operator is seen through all of them.
//!
//! A storage's contents are a value, which each write replaces. A tensor that was made before the
//! last write is made again, by replaying its views on the new contents. A write through views
//! replays them on the positions of the storage's elements, and scatters to those.

use pellucid_source::ValueId;
use pellucid_tensor::DType;

use crate::aten::Rule;
use crate::call::{Arg, Output};
use crate::emit::{Emitter, Operand};
use crate::error::{Result, invalid, unsupported};

/// What a name of the program stands for.
#[derive(Clone, Copy)]
pub(crate) struct Binding<'a> {
    pub operand: Operand<'a>,
    storage: usize,
    /// The last of the views that lead to it from the whole storage.
    view: Option<usize>,
    /// The storage's contents when `operand` was computed.
    seen: ValueId,
}

struct Storage<'a> {
    name: &'a str,
    contents: ValueId,
    /// Why it must not be written to.
    protected: Option<&'static str>,
}

/// A call of an operator whose results are views of its first argument.
pub(crate) struct ViewCall<'a> {
    pub rule: Rule,
    pub args: Vec<(&'a str, Arg<'a>)>,
    pub results: Vec<Output<'a>>,
}

struct View {
    parent: Option<usize>,
    call: usize,
    result: usize,
}

#[derive(Default)]
pub(crate) struct Memory<'a> {
    storages: Vec<Storage<'a>>,
    calls: Vec<ViewCall<'a>>,
    views: Vec<View>,
}

impl<'a> Memory<'a> {
    /// A tensor with a storage of its own.
    pub fn fresh(&mut self, name: &'a str, operand: Operand<'a>) -> Binding<'a> {
        self.storages.push(Storage { name, contents: operand.id, protected: None });
        Binding { operand, storage: self.storages.len() - 1, view: None, seen: operand.id }
    }

    pub fn protect(&mut self, binding: Binding, reason: &'static str) {
        self.storages[binding.storage].protected = Some(reason);
    }

    /// The values that the storages of these tensors hold now.
    pub fn contents(&self, bindings: &[Binding]) -> Vec<ValueId> {
        bindings.iter().map(|binding| self.storages[binding.storage].contents).collect()
    }

    /// Another name for the elements of `source`, up to date.
    pub fn same(&self, source: Binding<'a>, operand: Operand<'a>) -> Binding<'a> {
        Binding { operand, seen: self.storages[source.storage].contents, ..source }
    }

    /// The results of `call` on `source`.
    pub fn views(
        &mut self,
        source: Binding<'a>,
        call: ViewCall<'a>,
        results: &[Operand<'a>],
    ) -> Vec<Binding<'a>> {
        self.calls.push(call);
        let call = self.calls.len() - 1;
        let view = |(result, &operand)| {
            self.views.push(View { parent: source.view, call, result });
            Binding { view: Some(self.views.len() - 1), ..self.same(source, operand) }
        };
        results.iter().enumerate().map(view).collect()
    }

    /// What the tensor holds now.
    pub fn read(&self, binding: Binding<'a>, emitter: &Emitter) -> Result<Operand<'a>> {
        let contents = self.storages[binding.storage].contents;
        if contents == binding.seen {
            return Ok(binding.operand);
        }
        Ok(Operand { id: self.replay(binding, contents, emitter)?, ..binding.operand })
    }

    /// Replaces the elements of `target` by `new`. For a write through a view, gives the new
    /// contents of the whole storage, which `publish` has made an output under the storage's name.
    pub fn write(
        &mut self,
        target: Binding<'a>,
        new: ValueId,
        emitter: &Emitter,
        publish: impl FnOnce(ValueId, &str) -> ValueId,
    ) -> Result<Option<ValueId>> {
        let Storage { name, contents, protected } = self.storages[target.storage];
        if let Some(reason) = protected {
            return Err(unsupported!("it writes to {name:?}, {reason}"));
        }
        let scatter = |_| -> Result<ValueId> {
            let (shape, flat) = (emitter.shape_of(contents), emitter.flatten(contents));
            let positions = emitter.reshape_to(emitter.iota(emitter.measure(flat, 0)), shape);
            let positions = emitter.flatten(self.replay(target, positions, emitter)?);
            let written = emitter.op("ScatterElements", [flat, positions, emitter.flatten(new)]);
            Ok(publish(emitter.reshape_to(written, shape), name))
        };
        let whole = target.view.map(scatter).transpose()?;
        self.storages[target.storage].contents = whole.unwrap_or(new);
        Ok(whole)
    }

    /// Views only move elements, so `whole` may be of any dtype.
    fn replay(&self, binding: Binding, whole: ValueId, emitter: &Emitter) -> Result<ValueId> {
        let chain = std::iter::successors(binding.view, |&view| self.views[view].parent);
        chain.collect::<Vec<_>>().into_iter().rev().try_fold(whole, |id, view| {
            let View { call, result, .. } = self.views[view];
            let ViewCall { rule, args, results } = &self.calls[call];
            emitter.charge(args.iter().map(|(_, arg)| arg.items().len()).sum())?;
            let mut args = args.clone();
            if let Some((_, Arg::Value(source))) = args.first_mut() {
                (source.id, source.dtype) = (id, DType::I64);
            }
            let values = rule.apply(emitter, &args, results)?;
            values.get(result).copied().ok_or_else(|| invalid!("a view has too many results"))
        })
    }
}
