//! Gives sizes their registers, and decides when each is evaluated and checked.

use std::collections::BTreeSet;

use pellucid_ir::{Check, Relation};
use pellucid_source::Handle;
use pellucid_tensor::{Dim, Symbol};
use rustc_hash::FxHashMap;

use super::builder::Builder;
use super::{Bind, Epoch, Register, Step};

/// What is known at one place of a schedule. What a subgraph adds does not outlast it.
#[derive(Clone, Default)]
pub struct Scope {
    bound: BTreeSet<Symbol>,
    sizes: FxHashMap<Dim, Register>,
    /// Where new sizes are evaluated.
    epoch: usize,
    /// Checks whose symbols are not all bound yet.
    pub pending: Vec<(Check, Option<Handle>)>,
}

impl Builder<'_> {
    pub fn register(&mut self, initial: i64) -> Register {
        self.schedule.frame.push(initial);
        self.schedule.frame.len() - 1
    }

    pub fn size(&mut self, dim: &Dim) -> Register {
        if let Some(&register) = self.scope.sizes.get(dim) {
            return register;
        }
        let register = self.register(dim.as_const().unwrap_or(0));
        if dim.as_const().is_none() {
            self.schedule.epochs[self.scope.epoch].sizes.push((register, dim.clone(), self.handle));
        }
        self.scope.sizes.insert(dim.clone(), register);
        register
    }

    pub fn knows(&self, dim: &Dim) -> bool {
        dim.symbols().is_subset(&self.scope.bound)
    }

    /// The register that a step must set to give the symbol its value.
    pub fn bind_symbol(&mut self, symbol: &Symbol) -> Register {
        let register = match self.schedule.symbols.get(symbol) {
            Some(&register) => register,
            None => self.register(0),
        };
        self.schedule.symbols.insert(symbol.clone(), register);
        self.scope.bound.insert(symbol.clone());
        self.scope.sizes.insert(symbol.clone().into(), register);
        register
    }

    /// How to take the sizes of a tensor that should have this shape. An epoch must follow.
    pub fn bind_shape(&mut self, shape: &[Dim]) -> Vec<Bind> {
        let bind = |dim: &Dim| match dim.as_symbol() {
            Some(symbol) if !self.knows(dim) => Bind::Set(self.bind_symbol(symbol)),
            None if dim.as_const().is_none() => {
                // It may mention a symbol that is bound beside it, so it is compared afterwards.
                let found = self.fresh_symbol();
                let check = Check::new("a size", found.clone(), Relation::Equal, dim);
                self.scope.pending.push((check, self.handle));
                Bind::Set(self.bind_symbol(&found))
            }
            _ => Bind::Expect(self.size(dim)),
        };
        shape.iter().map(bind).collect()
    }

    /// A symbol that the graph does not have.
    pub fn fresh_symbol(&mut self) -> Symbol {
        Symbol::size(&format!("\0{}", self.register(0)))
    }

    /// From here on, sizes may use the symbols that were just bound.
    pub fn begin_epoch(&mut self) {
        let pending = std::mem::take(&mut self.scope.pending).into_iter();
        let (checks, pending) =
            pending.partition(|(check, _)| self.knows(&check.found) && self.knows(&check.expected));
        (self.scope.pending, self.scope.epoch) = (pending, self.schedule.epochs.len());
        self.schedule.epochs.push(Epoch { checks, sizes: Vec::new() });
        self.steps.push(Step::Evaluate(self.scope.epoch));
    }
}
