//! Tensors that share memory, so that an in-place operator is seen through all of them.
//!
//! A storage's contents are a value, which each write replaces. A tensor that was made before the
//! last write is made again, by replaying its views on the new contents. A write through views
//! replays them on the positions of the storage's elements, and scatters to those.

use pellucid_source::ValueId;

use crate::aten::Rule;
use crate::call::{Arg, Output};
use crate::error::{Result, invalid, unsupported};
use crate::value::Value;

/// What a name of the program stands for.
#[derive(Clone, Copy)]
pub(crate) struct Binding<'a> {
    pub value: Value<'a>,
    storage: usize,
    /// The last of the views that lead to it from the whole storage.
    view: Option<usize>,
    /// The storage's contents when `value` was computed.
    seen: ValueId,
}

struct Storage<'a> {
    name: &'a str,
    contents: Value<'a>,
    /// Why it must not be written to.
    protected: Option<&'static str>,
}

/// A call of an operator whose results are views of an argument.
pub(crate) struct ViewCall<'a> {
    pub rule: Rule,
    pub args: Vec<(&'a str, Arg<'a>)>,
    /// The position of that argument. If it is a list, each result is a view of its own item.
    pub source: usize,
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
    pub fn fresh(&mut self, name: &'a str, value: Value<'a>) -> Binding<'a> {
        self.storages.push(Storage { name, contents: value, protected: None });
        Binding { value, storage: self.storages.len() - 1, view: None, seen: value.id }
    }

    pub fn protect(&mut self, binding: Binding, reason: &'static str) {
        self.storages[binding.storage].protected = Some(reason);
    }

    /// What the tensor's storage holds now.
    pub fn contents(&self, binding: Binding) -> Value<'a> {
        self.storages[binding.storage].contents
    }

    /// Another name for the elements of `source`, up to date.
    pub fn same(&self, source: Binding<'a>, value: Value<'a>) -> Binding<'a> {
        Binding { value, seen: self.contents(source).id, ..source }
    }

    /// The results of `call`, each with the tensor that it is a view of.
    pub fn views(
        &mut self,
        call: ViewCall<'a>,
        results: &[(Binding<'a>, Value<'a>)],
    ) -> Vec<Binding<'a>> {
        self.calls.push(call);
        let call = self.calls.len() - 1;
        let view = |(result, &(source, value)): (usize, &(Binding<'a>, Value<'a>))| {
            self.views.push(View { parent: source.view, call, result });
            Binding { view: Some(self.views.len() - 1), ..self.same(source, value) }
        };
        results.iter().enumerate().map(view).collect()
    }

    /// What the tensor holds now.
    pub fn read(&self, binding: Binding<'a>) -> Result<Value<'a>> {
        let contents = self.contents(binding);
        if contents.id == binding.seen {
            return Ok(binding.value);
        }
        Ok(Value { id: self.replay(binding, contents)?.id, ..binding.value })
    }

    /// Replaces the elements of `target` by `new`. For a write through a view, gives the new
    /// contents of the whole storage, which `publish` has made an output under the storage's name.
    pub fn write(
        &mut self,
        target: Binding<'a>,
        new: Value<'a>,
        publish: impl FnOnce(Value<'a>, &str) -> Value<'a>,
    ) -> Result<Option<ValueId>> {
        let Storage { name, contents, protected } = self.storages[target.storage];
        if let Some(reason) = protected {
            return Err(unsupported!("it writes to {name:?}, {reason}"));
        }
        let scatter = |_| contents.overwrite(|positions| self.replay(target, positions), new);
        let whole = target.view.map(scatter).transpose()?.map(|whole| publish(whole, name).id);
        self.storages[target.storage].contents.id = whole.unwrap_or(new.id);
        Ok(whole)
    }

    /// Views only move elements, so `whole` may be of any dtype.
    fn replay(&self, binding: Binding, whole: Value<'a>) -> Result<Value<'a>> {
        let chain = std::iter::successors(binding.view, |&view| self.views[view].parent);
        chain.collect::<Vec<_>>().into_iter().rev().try_fold(
            whole,
            |Value { id, dtype, .. }, view| {
                let View { call, result, .. } = self.views[view];
                let ViewCall { rule, args, source, results } = &self.calls[call];
                whole.emitter.charge(args.iter().map(|(_, arg)| arg.items().len()).sum())?;
                let mut args = args.clone();
                let source = match &mut args[*source].1 {
                    Arg::List(items) => items.get_mut(result),
                    only => Some(only),
                };
                if let Some(Arg::Value(source)) = source {
                    (source.id, source.dtype) = (id, dtype);
                }
                let values = rule.apply(whole.emitter, &args, results)?.results;
                values.get(result).copied().ok_or_else(|| invalid!("a view has too many results"))
            },
        )
    }
}
